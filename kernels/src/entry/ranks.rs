//! Measures of how well scores rank positives above negatives.

use polars_core::prelude::*;
use rayon::prelude::*;
use serde::Deserialize;

use crate::abi::Kernel;
use crate::layout::{Cases, Layout, float_fields, floats, transpose};
use crate::measures::{Measure, measure};
use crate::placements::placements;
use crate::sorted::{Payload, Rows, Sorted};
use crate::steps::{Path, by_label, own_mass};

pub fn fields(measures: &[Measure]) -> Vec<Field> {
    let names = (0..measures.len()).map(|i| format!("measure{i}"));
    float_fields(
        ["positives".to_owned(), "negatives".to_owned()]
            .into_iter()
            .chain(names),
    )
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
    measures: Vec<Measure>,
}

impl Ranks {
    fn by_group<const W: usize>(&self, cases: &Cases) -> PolarsResult<Vec<Vec<f64>>> {
        let sorted = sort::<W>(cases, Payload::Weight)?;
        let of = |&group: &usize| measure(&Path::new(&sorted, group, own_mass), &self.measures);
        Ok(cases.shown.par_iter().map(of).collect())
    }

    fn by_resample(&self, cases: &Cases) -> PolarsResult<Vec<Vec<f64>>> {
        let sorted = sort::<2>(cases, Payload::Row)?;
        Ok(cases.each(&cases.weights(), |_, group, weights| {
            let mass = |item: &[u64; 2]| by_label(item, weights[item[1] as usize]);
            measure(&Path::new(&sorted, group, mass), &self.measures)
        }))
    }
}

impl Kernel for Ranks {
    fn dtype(&self, inputs: &[Field]) -> PolarsResult<DataType> {
        self.layout.dtype(inputs, fields(&self.measures))
    }

    fn run(&self, inputs: &[Series]) -> PolarsResult<Series> {
        let cases = self.layout.open(inputs)?;
        let rows = match (cases.is_resampled(), &cases.weight) {
            (true, _) => self.by_resample(&cases),
            (false, Some(_)) => self.by_group::<2>(&cases),
            (false, None) => self.by_group::<1>(&cases),
        }?;
        cases.finish(transpose(&fields(&self.measures), &rows))
    }
}

/// Inputs: label, score, of one group. Gives a value per row.
#[derive(Deserialize)]
pub struct Placements {
    layout: Layout,
}

impl Kernel for Placements {
    fn dtype(&self, _: &[Field]) -> PolarsResult<DataType> {
        Ok(DataType::Float64)
    }

    fn run(&self, inputs: &[Series]) -> PolarsResult<Series> {
        let cases = self.layout.open(inputs)?;
        polars_ensure!(cases.groups.sizes.len() == 1, ComputeError: "expected one group");
        let weights = cases.weight.as_ref().map(|weight| weight.to_vec());
        let sorted = sort(&cases, Payload::Row)?;
        Ok(floats(
            "",
            placements(&sorted, cases.groups.rows, weights.as_deref()),
        ))
    }
}
