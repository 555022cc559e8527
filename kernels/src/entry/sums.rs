//! Weighted sums for every resample. Polars adds up the observed rows itself.

use polars_core::prelude::*;
use serde::Deserialize;

use crate::input::layout::{Layout, float_fields, floats, lists, transpose};
use crate::system::abi::Kernel;

/// Inputs: `terms` columns without nulls.
#[derive(Deserialize)]
pub struct Sums {
    layout: Layout,
    terms: usize,
}

fn dot(values: &[f64], weights: &[f64]) -> f64 {
    let ((values, rest), (weights, others)) = (values.as_chunks::<8>(), weights.as_chunks::<8>());
    let mut lanes = [0.0; 8];
    for (values, weights) in values.iter().zip(weights) {
        (0..8).for_each(|i| lanes[i] += values[i] * weights[i]);
    }
    lanes.iter().sum::<f64>() + rest.iter().zip(others).map(|(v, w)| v * w).sum::<f64>()
}

impl Sums {
    fn fields(&self) -> Vec<Field> {
        float_fields((0..self.terms).map(|i| format!("sum{i}")))
    }
}

impl Kernel for Sums {
    fn dtype(&self, inputs: &[Field]) -> PolarsResult<DataType> {
        self.layout.dtype(inputs, self.fields())
    }

    fn run(&self, inputs: &[Series]) -> PolarsResult<Series> {
        let cases = self.layout.open(inputs)?;
        polars_ensure!(cases.is_resampled(), ComputeError: "expected resamples");
        let terms = (0..self.terms).map(|i| Ok(cases.numbers(i)?.to_vec()));
        let terms: Vec<Vec<f64>> = terms.collect::<PolarsResult<_>>()?;
        let sums = |_, _, weights: &[f64]| terms.iter().map(|term| dot(term, weights)).collect();
        cases.finish(transpose(
            &self.fields(),
            &cases.each(&cases.weights(), sums),
        ))
    }
}

/// Input: any column. Gives a list with the number of times that each row is drawn.
#[derive(Deserialize)]
pub struct Draws {
    layout: Layout,
}

impl Kernel for Draws {
    fn dtype(&self, inputs: &[Field]) -> PolarsResult<DataType> {
        let times = Field::new("times".into(), DataType::Float64.implode());
        self.layout.dtype(inputs, vec![times])
    }

    fn run(&self, inputs: &[Series]) -> PolarsResult<Series> {
        let cases = self.layout.open(inputs)?;
        polars_ensure!(cases.is_resampled(), ComputeError: "expected resamples");
        let drawn = cases.each(&cases.weights(), |_, _, times| times.to_vec());
        let lengths = vec![cases.groups.rows; drawn.len()];
        cases.finish(vec![lists(floats("times", drawn.concat()), &lengths)?])
    }
}
