//! Numbers each row's group.

use polars_core::prelude::*;
use rayon::prelude::*;
use serde::Deserialize;

use crate::input::groups::Groups;
use crate::system::abi::Kernel;
use crate::system::memory::{starts, zeroed};

/// Inputs: keys. Gives each row the place of its group among those that have rows, sorted.
#[derive(Deserialize)]
pub struct GroupNumbers {
    keys: usize,
}

impl Kernel for GroupNumbers {
    fn dtype(&self, _: &[Field]) -> PolarsResult<DataType> {
        Ok(DataType::Int64)
    }

    fn run(&self, inputs: &[Series]) -> PolarsResult<Series> {
        let rows = inputs.first().map_or(0, |key| key.len());
        polars_ensure!(
            inputs.len() == self.keys && rows < 1 << 31 && inputs.iter().all(|k| k.len() == rows),
            ShapeMismatch: "expected columns of one length, under 2^31"
        );
        let groups = Groups::from_keys(inputs, rows)?;
        let places = starts(groups.sizes.iter().map(|&size| usize::from(size > 0)));
        let mut numbers = zeroed::<i64>(rows);
        let each = numbers.par_iter_mut().with_min_len(1 << 15).enumerate();
        each.for_each(|(row, number)| *number = places[groups.of(row)] as i64);
        Ok(Int64Chunked::from_vec("".into(), numbers).into_series())
    }
}
