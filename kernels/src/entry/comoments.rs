//! Merges states of co-moments.

use polars_core::prelude::*;
use rayon::prelude::*;
use serde::Deserialize;

use crate::counting::comoments::Shape;
use crate::input::columns::Numbers;
use crate::input::layout::{Cases, Layout, flatten, floats, lists};
use crate::system::abi::Kernel;

/// Input: a list column of states.
#[derive(Deserialize)]
pub struct MergeCoMoments {
    layout: Layout,
    squared: Vec<bool>,
    /// Whether a row is one unit with a weight. Otherwise any weight counts units.
    case_weights: bool,
}

fn merged(cases: &Cases, shape: &Shape) -> PolarsResult<Vec<f64>> {
    let (size, (values, lengths)) = (shape.terms() + shape.sums(), flatten(cases.column(0)?)?);
    polars_ensure!(lengths.iter().all(|&n| n == size), ShapeMismatch: "ragged co-moments");
    let (values, members) = (Numbers::new(&values)?.to_vec(), cases.groups.members());
    let of = |&group: &usize| {
        let state = |&row: &u32| &values[row as usize * size..][..size];
        shape.merge(&members[group].iter().map(state).collect::<Vec<_>>())
    };
    Ok(cases.shown.par_iter().flat_map_iter(of).collect())
}

impl Kernel for MergeCoMoments {
    fn dtype(&self, inputs: &[Field]) -> PolarsResult<DataType> {
        let state = Field::new("state".into(), DataType::Float64.implode());
        self.layout.dtype(inputs, vec![state])
    }

    fn run(&self, inputs: &[Series]) -> PolarsResult<Series> {
        let (cases, shape) = (
            self.layout.open(inputs)?,
            Shape::new(&self.squared, self.case_weights),
        );
        let lengths = vec![shape.terms() + shape.sums(); cases.shown.len()];
        cases.finish(vec![lists(
            floats("state", merged(&cases, &shape)?),
            &lengths,
        )?])
    }
}
