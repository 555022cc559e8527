//! Score histograms: made from rows, merged, and measured.

use polars_core::prelude::*;
use rayon::prelude::*;
use serde::Deserialize;

use super::ranks;
use crate::input::columns::Numbers;
use crate::input::layout::{Cases, Layout, flatten, floats, lists, record, transpose};
use crate::ranking::histogram::{Bin, Order, merge, of_rows, path};
use crate::ranking::measures::{Measure, Measures, measure_points};
use crate::sorting::sorted::Payload;
use crate::system::abi::Kernel;
use crate::system::memory::starts;

const COLUMNS: [&str; 4] = ["low", "high", "positives", "negatives"];

fn fields() -> Vec<Field> {
    let field = |name: &str| Field::new(name.into(), DataType::Float64.implode());
    COLUMNS.map(field).into()
}

fn columns(groups: Vec<Vec<Bin>>) -> PolarsResult<Vec<Series>> {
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

/// Histograms as the four list columns that hold them, one a row.
struct Stored {
    values: Vec<Numbers>,
    lengths: Vec<usize>,
    starts: Vec<usize>,
}

impl Stored {
    fn new(columns: &[Series]) -> PolarsResult<Self> {
        polars_ensure!(columns.len() == COLUMNS.len(), ComputeError: "expected four lists");
        let (mut values, mut lengths) = (Vec::new(), Vec::new());
        for column in columns {
            let (flat, own) = flatten(column)?;
            polars_ensure!(values.is_empty() || own == lengths, ShapeMismatch: "ragged histogram");
            values.push(Numbers::new(&flat)?);
            lengths = own;
        }
        Ok(Self {
            values,
            starts: starts(lengths.iter().copied()),
            lengths,
        })
    }

    /// The bins of some rows, end to end.
    fn read(&self, rows: &[u32]) -> Vec<Bin> {
        let rows = rows.iter().map(|&row| row as usize);
        let mut bins = vec![[0.0; 4]; rows.clone().map(|row| self.lengths[row]).sum()];
        let (mut first, mut buffer) = (0, Vec::new());
        for row in rows {
            buffer.resize(self.lengths[row], 0.0);
            for (i, column) in self.values.iter().enumerate() {
                column.floats(self.starts[row], &mut buffer);
                (bins[first..].iter_mut().zip(&buffer)).for_each(|(bin, &v)| bin[i] = v);
            }
            first += buffer.len();
        }
        bins
    }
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
            ranks::sort::<W>(cases, Payload::Weight)?,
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
        cases.finish(columns(match cases.weight {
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
        let (stored, members) = (Stored::new(&cases.columns)?, cases.groups.members());
        let of = |&group: &usize| merge(stored.read(&members[group]), bits);
        cases.finish(columns(cases.shown.par_iter().map(of).collect())?)
    }
}

/// Inputs: the four lists of histograms. Gives the measures of each, as `Ranks` does.
#[derive(Deserialize)]
pub struct BinnedRanks {
    measures: Measures,
    order: Order,
}

impl Kernel for BinnedRanks {
    fn dtype(&self, _: &[Field]) -> PolarsResult<DataType> {
        Ok(DataType::Struct(ranks::fields(&self.measures)))
    }

    fn run(&self, inputs: &[Series]) -> PolarsResult<Series> {
        let stored = Stored::new(inputs)?;
        let least = |&measure| match (measure, self.order) {
            (Measure::AveragePrecision, Order::Worst) => Measure::PrecisionFloor,
            _ => measure,
        };
        let measures: Vec<_> = self.measures.all.iter().map(least).collect();
        let of = |row| measure_points(&path(&stored.read(&[row]), self.order), &measures);
        let count = stored.lengths.len();
        let rows: Vec<_> = (0..count as u32).into_par_iter().map(of).collect();
        record(count, &transpose(&ranks::fields(&self.measures), &rows))
    }
}
