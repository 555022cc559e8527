//! The sum of a term in each of a few bins, in one pass.

use polars_core::prelude::*;
use serde::Deserialize;

use crate::input::layout::{Layout, floats, lists};
use crate::system::abi::Kernel;

/// Inputs: the number of each row's bin, and its term. A row without a bin is left out.
#[derive(Deserialize)]
pub struct BinnedSums {
    layout: Layout,
    bins: usize,
}

impl Kernel for BinnedSums {
    fn dtype(&self, inputs: &[Field]) -> PolarsResult<DataType> {
        let sums = Field::new("sums".into(), DataType::Float64.implode());
        self.layout.dtype(inputs, vec![sums])
    }

    fn run(&self, inputs: &[Series]) -> PolarsResult<Series> {
        let cases = self.layout.open(inputs)?;
        let (places, terms) = (cases.numbers(0)?.to_vec(), cases.numbers(1)?.to_vec());
        let members = cases.groups.members();
        let groups = cases.each(&cases.weights(), |_, group, weights| {
            let mut sums = vec![0.0; self.bins];
            for row in members[group].iter().map(|&row| row as usize) {
                if (0.0..self.bins as f64).contains(&places[row]) && weights[row] > 0.0 {
                    sums[places[row] as usize] += terms[row] * weights[row];
                }
            }
            sums
        });
        let lengths = vec![self.bins; groups.len()];
        cases.finish(vec![lists(floats("sums", groups.concat()), &lengths)?])
    }
}
