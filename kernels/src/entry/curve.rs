//! Counts at every cutoff.

use polars_core::prelude::*;
use rayon::prelude::*;
use serde::Deserialize;

use super::ranks;
use crate::input::layout::{Cases, Layout, floats, lists, transpose};
use crate::ranking::curves::{Curves, Shape, at, thin};
use crate::ranking::measures::{Measures, measure};
use crate::sorting::sorted::Payload;
use crate::sorting::steps::{Path, own_mass};
use crate::system::abi::Kernel;

const COLUMNS: [&str; 3] = ["cutoff", "tp", "fp"];

/// Inputs: label, score. Gives what `Ranks` does, and three lists, highest cutoff first.
#[derive(Deserialize)]
pub struct Curve {
    layout: Layout,
    /// Highest first.
    cutoffs: Option<Vec<f64>>,
    thin: Option<(Shape, usize)>,
    measures: Measures,
}

impl Curve {
    fn columns<const W: usize>(&self, cases: &Cases) -> PolarsResult<Vec<Series>> {
        let sorted = ranks::sort::<W>(cases, Payload::Weight)?;
        let path = |&group: &usize| Path::new(&sorted, group, own_mass);
        let paths: Vec<_> = cases.shown.par_iter().map(path).collect();
        let each = paths.par_iter();
        let curves = match (&self.cutoffs, self.thin) {
            (Some(cutoffs), _) => Curves::from_points(each.map(|p| at(p, cutoffs)).collect()),
            (None, Some((shape, limit))) => {
                Curves::from_points(each.map(|p| thin(p, shape, limit)).collect())
            }
            (None, None) => Curves::whole(&paths),
        };
        let measured = |path: &Path<W, _>| match self.measures.all.is_empty() {
            true => vec![path.end().tp, path.end().fp],
            false => measure(path, &self.measures.all),
        };
        let measured: Vec<_> = paths.par_iter().map(measured).collect();
        let mut columns = transpose(&ranks::fields(&self.measures), &measured);
        for (name, values) in COLUMNS.into_iter().zip(curves.columns) {
            columns.push(lists(floats(name, values), &curves.lengths)?);
        }
        Ok(columns)
    }
}

impl Kernel for Curve {
    fn dtype(&self, inputs: &[Field]) -> PolarsResult<DataType> {
        let mut fields = ranks::fields(&self.measures);
        fields.extend(COLUMNS.map(|name| Field::new(name.into(), DataType::Float64.implode())));
        self.layout.dtype(inputs, fields)
    }

    fn run(&self, inputs: &[Series]) -> PolarsResult<Series> {
        let cases = self.layout.open(inputs)?;
        cases.finish(match cases.weight {
            Some(_) => self.columns::<2>(&cases),
            None => self.columns::<1>(&cases),
        }?)
    }
}
