//! Figures of rows whose actual and prediction are lists of items.

use polars_core::prelude::*;
use rayon::prelude::*;
use serde::Deserialize;

use super::classes::{class_lists, dtype_of_classes};
use crate::counting::classes::count_sets;
use crate::input::items::Items;
use crate::input::layout::{Layout, floats};
use crate::ranking::list::{List, Measure};
use crate::system::abi::Kernel;

/// A figure for each row. Inputs: one list column, or the actual and the predicted.
#[derive(Clone, Copy, Deserialize)]
#[serde(tag = "figure", rename_all = "snake_case")]
pub enum Lists {
    /// How many different items there are, or -1 with a null among them.
    Distinct,
    /// How many different items both have.
    Overlap,
    /// An item counts where it first appears.
    Ranked { measure: Measure },
}

impl Kernel for Lists {
    fn dtype(&self, _: &[Field]) -> PolarsResult<DataType> {
        Ok(DataType::Float64)
    }

    fn run(&self, inputs: &[Series]) -> PolarsResult<Series> {
        let items = Items::new(inputs)?;
        // Nulls have the lowest code.
        let null = items.values.has_nulls().then_some(&0);
        let of_row = |(own, found, list): &mut (Vec<usize>, Vec<bool>, List), row| {
            items.set(0, row, own);
            found.clear();
            found.resize(own.len(), false);
            let mut is_new_hit = |code| match own.binary_search(&code) {
                Ok(place) => !std::mem::replace(&mut found[place], true),
                Err(_) => false,
            };
            match *self {
                Self::Distinct if null.is_some() && own.first() == null => -1.0,
                Self::Distinct => own.len() as f64,
                Self::Overlap => items.list(1, row).filter(|&code| is_new_hit(code)).count() as f64,
                Self::Ranked { measure } => {
                    list.clear();
                    list.judge(1.0, own.len() as f64);
                    for code in items.list(1, row) {
                        list.rank(f64::from(u8::from(is_new_hit(code))), 1.0);
                        list.end_tie();
                    }
                    list.measure(measure)
                }
            }
        };
        let rows = (0..inputs[0].len()).into_par_iter().with_min_len(1024);
        Ok(floats(
            "",
            rows.map_init(Default::default, of_row).collect(),
        ))
    }
}

/// Inputs: actual and predicted lists of labels. Gives what `Classes` does.
#[derive(Deserialize)]
pub struct LabelSets {
    layout: Layout,
}

impl Kernel for LabelSets {
    fn dtype(&self, inputs: &[Field]) -> PolarsResult<DataType> {
        let own = self.layout.first_dtype(inputs)?;
        dtype_of_classes(&self.layout, inputs, own.leaf_dtype().clone())
    }

    fn run(&self, inputs: &[Series]) -> PolarsResult<Series> {
        let cases = self.layout.open(inputs)?;
        let (items, members) = (Items::new(&cases.columns)?, cases.groups.members());
        let groups = cases.each(&cases.weights(), |_, group, weights| {
            let rows = members[group].iter().map(|&row| row as usize);
            let used = rows.filter(|&row| !items.is_absent(0, row) && !items.is_absent(1, row));
            count_sets(used.map(|row| (row, weights[row])), |side, row, out| {
                items.set(side, row, out)
            })
        });
        cases.finish(vec![class_lists(&groups, &items.values, &items.codes)?])
    }
}
