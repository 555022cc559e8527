//! Columns that hold a list of items in each row, with equal items numbered alike.

use polars_core::prelude::*;

use crate::input::columns::Numbers;
use crate::input::groups::Groups;
use crate::input::layout::flatten;
use crate::system::memory::starts;

pub struct Items {
    /// Those of all the columns, one after another.
    pub values: Series,
    pub codes: Groups,
    /// Where each list starts, column after column.
    starts: Vec<usize>,
    absent: Vec<Vec<f64>>,
}

impl Items {
    pub fn new(columns: &[Series]) -> PolarsResult<Self> {
        let (mut values, mut lengths) = flatten(&columns[0])?;
        for column in &columns[1..] {
            polars_ensure!(column.len() == columns[0].len(), ShapeMismatch: "lists differ in number");
            let (more, sizes) = flatten(column)?;
            values.append(&more)?;
            lengths.extend(sizes);
        }
        polars_ensure!(values.len() < 1 << 31, ComputeError: "over 2^31 items in lists");
        let nulls = |column: &Series| Ok(Numbers::new(&column.is_null().into_series())?.to_vec());
        Ok(Self {
            codes: Groups::from_keys(std::slice::from_ref(&values), values.len())?,
            values,
            starts: starts(lengths.into_iter()),
            absent: columns.iter().map(nulls).collect::<PolarsResult<_>>()?,
        })
    }

    pub fn is_absent(&self, column: usize, row: usize) -> bool {
        self.absent[column][row] == 1.0
    }

    /// The codes of one list, in its order. A null list has none.
    pub fn list(&self, column: usize, row: usize) -> impl ExactSizeIterator<Item = usize> {
        let at = column * self.absent[0].len() + row;
        let end = self.starts[at + usize::from(!self.is_absent(column, row))];
        (self.starts[at]..end).map(|item| self.codes.of(item))
    }

    /// The same, sorted and without repeats.
    pub fn set(&self, column: usize, row: usize, out: &mut Vec<usize>) {
        out.clear();
        out.extend(self.list(column, row));
        out.sort_unstable();
        out.dedup();
    }
}
