//! Other statistics that need rows in order.

use polars_core::prelude::*;
use serde::Deserialize;

use crate::input::layout::{Cases, Layout, float_fields, floats};
use crate::ranking::gain::discounted;
use crate::ranking::quantile::quantile;
use crate::sorting::sorted::{Payload, Rows, Sorted};
use crate::system::abi::Kernel;

/// The row numbers of each group, by one of the inputs.
pub fn sort(cases: &Cases, input: usize) -> PolarsResult<Sorted<2>> {
    let rows = Rows {
        score: &cases.numbers(input)?,
        label: None,
        weight: cases.weight.as_ref(),
    };
    Ok(Sorted::new(&cases.groups, rows, Payload::Row))
}

/// Input: values.
#[derive(Deserialize)]
pub struct Quantile {
    layout: Layout,
    level: f64,
}

impl Kernel for Quantile {
    fn dtype(&self, inputs: &[Field]) -> PolarsResult<DataType> {
        self.layout.dtype(inputs, float_fields(["value"]))
    }

    fn run(&self, inputs: &[Series]) -> PolarsResult<Series> {
        let cases = self.layout.open(inputs)?;
        let sorted = sort(&cases, 0)?;
        let of = |_, group, weights: &[f64]| quantile(&sorted, group, weights, self.level);
        cases.finish(vec![floats("value", cases.each(&cases.weights(), of))])
    }
}

/// Inputs: gain, score.
#[derive(Deserialize)]
pub struct Gain {
    layout: Layout,
    depth: f64,
}

impl Kernel for Gain {
    fn dtype(&self, inputs: &[Field]) -> PolarsResult<DataType> {
        self.layout.dtype(inputs, float_fields(["value"]))
    }

    fn run(&self, inputs: &[Series]) -> PolarsResult<Series> {
        let cases = self.layout.open(inputs)?;
        let (gains, sorted) = (cases.numbers(0)?.to_vec(), sort(&cases, 1)?);
        let of = |_, group, w: &[f64]| discounted(&sorted, group, &gains, w, self.depth);
        cases.finish(vec![floats("value", cases.each(&cases.weights(), of))])
    }
}
