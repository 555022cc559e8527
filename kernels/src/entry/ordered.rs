//! Other statistics that need rows in order.

use polars_core::prelude::*;
use serde::Deserialize;

use crate::input::columns::Numbers;
use crate::input::layout::{Cases, Layout, float_fields, floats, transpose};
use crate::ranking::list::{List, Measure};
use crate::ranking::quantile::quantile;
use crate::sorting::sorted::{Payload, Rows, Sorted, is_tied};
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

/// Inputs: grade, score, and perhaps whether each item was retrieved.
#[derive(Deserialize)]
pub struct RankedList {
    layout: Layout,
    measures: Vec<(String, Measure)>,
}

impl RankedList {
    fn fields(&self) -> Vec<Field> {
        float_fields(self.measures.iter().map(|(name, _)| name.as_str()))
    }
}

impl Kernel for RankedList {
    fn dtype(&self, inputs: &[Field]) -> PolarsResult<DataType> {
        self.layout.dtype(inputs, self.fields())
    }

    fn run(&self, inputs: &[Series]) -> PolarsResult<Series> {
        let cases = self.layout.open(inputs)?;
        let (grades, sorted) = (cases.numbers(0)?.to_vec(), sort(&cases, 1)?);
        let retrieved = cases.columns.get(2).map(Numbers::new).transpose()?;
        let retrieved = retrieved.map(|column| column.to_vec());
        let of = |_, group, weights: &[f64]| {
            let mut list = List::default();
            for bucket in sorted.buckets(group) {
                for tie in bucket.items.chunk_by(is_tied) {
                    for row in tie.iter().map(|item| item[1] as usize) {
                        list.judge(grades[row], weights[row]);
                        if retrieved.as_ref().is_none_or(|all| all[row] == 1.0) {
                            list.rank(grades[row], weights[row]);
                        }
                    }
                    list.end_tie();
                }
            }
            self.measures
                .iter()
                .map(|each| list.measure(each.1))
                .collect()
        };
        cases.finish(transpose(&self.fields(), &cases.each(&cases.weights(), of)))
    }
}
