//! How far the values of a column have moved from a reference.

use polars_core::prelude::*;
use rayon::prelude::*;
use serde::Deserialize;

use crate::counting::two_samples::{Comparison, Sample, compare};
use crate::input::columns::Numbers;
use crate::input::layout::{flatten, floats, lists, record};
use crate::system::abi::Kernel;
use crate::system::memory::starts;

const LISTS: [&str; 3] = ["edges", "reference", "count"];

/// Inputs: a list of reference values for each group, and a list of others.
#[derive(Deserialize)]
pub struct TwoSamples {
    bins: usize,
}

impl Kernel for TwoSamples {
    fn dtype(&self, _: &[Field]) -> PolarsResult<DataType> {
        let list = |name: &str| Field::new(name.into(), DataType::Float64.implode());
        let mut fields = LISTS.map(list).to_vec();
        fields.push(Field::new("ks".into(), DataType::Float64));
        Ok(DataType::Struct(fields))
    }

    fn run(&self, inputs: &[Series]) -> PolarsResult<Series> {
        polars_ensure!(
            inputs.len() == 2 && inputs[0].len() == inputs[1].len() && self.bins > 0,
            ComputeError: "expected two columns of lists, and some bins"
        );
        let mut sides = Vec::new();
        for input in inputs {
            let (values, lengths) = flatten(input)?;
            polars_ensure!(values.len() < 1 << 31, ComputeError: "over 2^31 rows");
            sides.push((Numbers::new(&values)?, starts(lengths.into_iter())));
        }
        let of_group = |group: usize| {
            let [reference, other] = [&sides[0], &sides[1]].map(|(column, starts)| Sample {
                column,
                rows: starts[group]..starts[group + 1],
            });
            compare(&reference, &other, self.bins)
        };
        let groups: Vec<Comparison> = (0..inputs[0].len()).into_par_iter().map(of_group).collect();
        let mut columns = Vec::new();
        for (place, name) in LISTS.into_iter().enumerate() {
            let each = groups.iter();
            let each: Vec<&[f64]> = each
                .map(|g| [&g.edges, &g.counts[0], &g.counts[1]][place].as_slice())
                .collect();
            let lengths: Vec<usize> = each.iter().map(|values| values.len()).collect();
            columns.push(lists(floats(name, each.concat()), &lengths)?);
        }
        columns.push(floats("ks", groups.iter().map(|g| g.distance).collect()));
        record(groups.len(), &columns)
    }
}
