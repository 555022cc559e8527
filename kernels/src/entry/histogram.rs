//! Score histograms: made from rows, and merged.

use polars_core::prelude::*;
use rayon::prelude::*;
use serde::Deserialize;

use crate::abi::Kernel;
use crate::columns::Numbers;
use crate::histogram::{Bin, merge, of_rows};
use crate::layout::{Cases, Layout, flatten, floats, lists};
use crate::memory::starts;
use crate::sorted::Payload;

const COLUMNS: [&str; 4] = ["low", "high", "positives", "negatives"];

fn fields() -> Vec<Field> {
    let field = |name: &str| Field::new(name.into(), DataType::Float64.implode());
    COLUMNS.map(field).into()
}

fn columns(groups: &[Vec<Bin>]) -> PolarsResult<Vec<Series>> {
    let lengths: Vec<_> = groups.iter().map(Vec::len).collect();
    let column = |(i, name): (usize, &str)| {
        let mut values = Vec::with_capacity(lengths.iter().sum());
        groups
            .iter()
            .for_each(|bins| values.extend(bins.iter().map(|bin| bin[i])));
        lists(floats(name, values), &lengths)
    };
    COLUMNS.into_iter().enumerate().map(column).collect()
}

fn checked(bits: u32) -> PolarsResult<u32> {
    polars_ensure!(bits <= 52, ComputeError: "too many bits");
    Ok(bits)
}

/// Inputs: label, score. Gives four lists, highest scores first.
#[derive(Deserialize)]
pub struct Histogram {
    layout: Layout,
    bits: u32,
}

impl Histogram {
    fn groups<const W: usize>(&self, cases: &Cases) -> PolarsResult<Vec<Vec<Bin>>> {
        let (sorted, bits) = (
            super::ranks::sort::<W>(cases, Payload::Weight)?,
            checked(self.bits)?,
        );
        let of = |&group: &usize| of_rows(&sorted, group, bits);
        Ok(cases.shown.par_iter().map(of).collect())
    }
}

impl Kernel for Histogram {
    fn dtype(&self, inputs: &[Field]) -> PolarsResult<DataType> {
        self.layout.dtype(inputs, fields())
    }

    fn run(&self, inputs: &[Series]) -> PolarsResult<Series> {
        let cases = self.layout.open(inputs)?;
        cases.finish(columns(&match cases.weight {
            Some(_) => self.groups::<2>(&cases),
            None => self.groups::<1>(&cases),
        }?)?)
    }
}

/// Inputs: the four lists of histograms, one histogram a row. Gives one for each group of rows.
#[derive(Deserialize)]
pub struct MergeHistograms {
    layout: Layout,
    bits: u32,
}

impl Kernel for MergeHistograms {
    fn dtype(&self, inputs: &[Field]) -> PolarsResult<DataType> {
        self.layout.dtype(inputs, fields())
    }

    fn run(&self, inputs: &[Series]) -> PolarsResult<Series> {
        let (cases, bits) = (self.layout.open(inputs)?, checked(self.bits)?);
        let (mut values, mut lengths) = (Vec::new(), Vec::new());
        for i in 0..COLUMNS.len() {
            let (flat, own) = flatten(cases.column(i)?)?;
            polars_ensure!(i == 0 || own == lengths, ShapeMismatch: "ragged histogram");
            values.push(Numbers::new(&flat)?);
            lengths = own;
        }
        let (starts, members) = (starts(lengths.iter().copied()), cases.groups.members());
        let of = |&group: &usize| {
            let (mut bins, mut buffer) = (Vec::<Bin>::new(), Vec::new());
            for row in members[group].iter().map(|&row| row as usize) {
                let first = bins.len();
                bins.resize(first + lengths[row], [0.0; 4]);
                buffer.resize(lengths[row], 0.0);
                for (i, column) in values.iter().enumerate() {
                    column.floats(starts[row], &mut buffer);
                    (bins[first..].iter_mut().zip(&buffer)).for_each(|(bin, &v)| bin[i] = v);
                }
            }
            merge(bins, bits)
        };
        cases.finish(columns(
            &cases.shown.par_iter().map(of).collect::<Vec<_>>(),
        )?)
    }
}
