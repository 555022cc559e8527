//! Measures of how well scores rank positives above negatives.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use polars_core::prelude::*;
use rayon::prelude::*;
use serde::Deserialize;

use crate::input::layout::{Cases, Layout, float_fields, floats, transpose};
use crate::ranking::influence::{Smooth, influence, squares};
use crate::ranking::knots::Scored;
use crate::ranking::measures::{Measures, measure, measure_points};
use crate::sorting::sorted::{Payload, Rows, Sorted};
use crate::sorting::steps::{Path, by_label, own_mass};
use crate::system::abi::Kernel;
use crate::system::memory::zeroed;

pub fn fields(measures: &Measures) -> Vec<Field> {
    let names = measures.names.iter().map(String::as_str);
    float_fields(["positives", "negatives"].into_iter().chain(names))
}

/// Sorts inputs of label and score.
pub fn sort<const W: usize>(cases: &Cases, payload: Payload) -> PolarsResult<Sorted<W>> {
    let rows = Rows {
        label: Some(&cases.numbers(0)?),
        score: &cases.numbers(1)?,
        weight: cases.weight.as_ref(),
    };
    Ok(Sorted::new(&cases.groups, rows, payload))
}

/// Inputs: label, score.
#[derive(Deserialize)]
pub struct Ranks {
    layout: Layout,
    measures: Measures,
    /// For each: the names of the sums of its squared influences, over negatives and positives.
    #[serde(default)]
    squares: Vec<([String; 2], Smooth)>,
}

impl Ranks {
    fn fields(&self) -> Vec<Field> {
        let squares = self
            .squares
            .iter()
            .flat_map(|(names, _)| names.iter().map(String::as_str));
        [fields(&self.measures), float_fields(squares)].concat()
    }

    fn by_counting(&self, cases: &Cases) -> PolarsResult<Option<Vec<Vec<f64>>>> {
        let (label, score) = (&cases.numbers(0)?, &cases.numbers(1)?);
        let scored = Scored {
            groups: &cases.groups,
            label,
            score,
        };
        let paths = self.squares.is_empty().then(|| scored.paths()).flatten();
        Ok(paths.map(|paths| {
            let of = |&group: &usize| measure_points(&paths[group], &self.measures.all);
            cases.shown.par_iter().map(of).collect()
        }))
    }

    fn by_group<const W: usize>(&self, cases: &Cases) -> PolarsResult<Vec<Vec<f64>>> {
        let of_all = |cases: &Cases| {
            let sorted = sort::<W>(cases, Payload::Weight)?;
            let of = |&group: &usize| {
                let path = Path::new(&sorted, group, own_mass);
                let mut found = measure(&path, &self.measures.all);
                found.extend(self.squares.iter().flat_map(|&(_, of)| squares(&path, of)));
                found
            };
            Ok(cases.shown.par_iter().map(of).collect::<Vec<_>>())
        };
        let Some(batches) = cases.batches() else {
            return of_all(cases);
        };
        let results: Vec<_> = batches
            .par_iter()
            .map(|batch| of_all(&cases.part(batch)?))
            .collect::<PolarsResult<_>>()?;
        Ok(results.into_iter().flatten().collect())
    }

    fn by_resample(&self, cases: &Cases) -> PolarsResult<Vec<Vec<f64>>> {
        let sorted = sort::<2>(cases, Payload::Row)?;
        Ok(cases.each(&cases.weights(), |_, group, weights| {
            let mass = |item: &[u64; 2]| by_label(item, weights[item[1] as usize]);
            measure(&Path::new(&sorted, group, mass), &self.measures.all)
        }))
    }
}

impl Kernel for Ranks {
    fn dtype(&self, inputs: &[Field]) -> PolarsResult<DataType> {
        self.layout.dtype(inputs, self.fields())
    }

    fn run(&self, inputs: &[Series]) -> PolarsResult<Series> {
        let cases = self.layout.open(inputs)?;
        let rows = match (cases.is_resampled(), &cases.weight) {
            (true, _) => self.by_resample(&cases),
            (false, Some(_)) => self.by_group::<2>(&cases),
            (false, None) => {
                (self.by_counting(&cases)?).map_or_else(|| self.by_group::<1>(&cases), Ok)
            }
        }?;
        cases.finish(transpose(&self.fields(), &rows))
    }
}

/// Inputs: label, score. Gives a value per row, which is 0 for a row that is left out.
#[derive(Deserialize)]
pub struct Influence {
    layout: Layout,
    measure: Smooth,
}

impl Kernel for Influence {
    fn dtype(&self, _: &[Field]) -> PolarsResult<DataType> {
        Ok(DataType::Float64)
    }

    fn run(&self, inputs: &[Series]) -> PolarsResult<Series> {
        let cases = self.layout.open(inputs)?;
        let weights = cases.weight.as_ref().map(|weight| weight.to_vec());
        let sorted = sort(&cases, Payload::Row)?;
        let mut values = zeroed::<f64>(cases.groups.rows);
        // SAFETY: an AtomicU64 has the size and alignment of an f64 on the 64-bit targets of
        // Polars, any bits are valid for both, and `values` is not used while this is.
        let shared = unsafe { &*(std::ptr::from_mut(values.as_mut_slice()) as *const [AtomicU64]) };
        let store = |row: usize, value: f64| shared[row].store(value.to_bits(), Relaxed);
        let of =
            |&group: &usize| influence(&sorted, group, weights.as_deref(), self.measure, &store);
        cases.shown.par_iter().for_each(of);
        Ok(floats("", values))
    }
}
