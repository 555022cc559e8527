//! Co-moments: made from rows, and merged.

use std::ops::Range;

use polars_core::prelude::*;
use rayon::prelude::*;
use serde::Deserialize;

use crate::counting::comoments::{MOST, Shape};
use crate::input::columns::{BLOCK, Numbers, blocks};
use crate::input::layout::{Cases, Layout, flatten, floats, lists};
use crate::system::abi::Kernel;
use crate::system::cpu::vectorised;

/// Inputs: the terms; or with `merge`, a list column of states. A row without weight is left out.
#[derive(Deserialize)]
pub struct CoMoments {
    layout: Layout,
    squared: Vec<bool>,
    /// Whether a row is one unit with a weight. Otherwise any weight counts units.
    case_weights: bool,
    merge: bool,
}

struct Rows<'a> {
    cases: &'a Cases,
    terms: Vec<Numbers>,
}

impl Rows<'_> {
    /// A table of `width` sums for each group, to which `add` adds each row with weight.
    #[inline(always)]
    fn part(
        &self,
        rows: Range<usize>,
        width: usize,
        add: &impl Fn(&mut [f64], usize, &[[f64; BLOCK]], usize, f64),
    ) -> Vec<f64> {
        let mut table = vec![0.0; self.cases.groups.sizes.len() * width];
        let (mut terms, mut weights) = (vec![[0.0; BLOCK]; self.terms.len()], [1.0; BLOCK]);
        for block in blocks(rows) {
            for (column, values) in self.terms.iter().zip(&mut terms) {
                column.floats(block.start, &mut values[..block.len()]);
            }
            if let Some(weight) = &self.cases.weight {
                weight.floats(block.start, &mut weights[..block.len()]);
            }
            for (row, &group) in self.cases.groups.of_block(block).iter().enumerate() {
                if weights[row] > 0.0 {
                    let sums = &mut table[group as usize * width..][..width];
                    add(sums, group as usize, &terms, row, weights[row]);
                }
            }
        }
        table
    }

    /// The parts depend on the data alone, so the sums are the same at any thread count.
    fn sum(
        &self,
        width: usize,
        add: impl Fn(&mut [f64], usize, &[[f64; BLOCK]], usize, f64) + Sync,
    ) -> Vec<f64> {
        let (rows, slots) = (
            self.cases.groups.rows,
            self.cases.groups.sizes.len() * width,
        );
        let stride = rows.div_ceil(16).max(slots).max(1 << 15);
        let part = |i: usize| {
            vectorised(
                #[inline(always)]
                || self.part(i * stride..rows.min((i + 1) * stride), width, &add),
            )
        };
        let parts: Vec<_> = (0..rows.div_ceil(stride))
            .into_par_iter()
            .map(part)
            .collect();
        let mut table = vec![0.0; slots];
        for part in parts {
            table
                .iter_mut()
                .zip(part)
                .for_each(|(sum, own)| *sum += own);
        }
        table
    }

    /// The mean of each term in each group.
    fn means(&self) -> Vec<f64> {
        let width = self.terms.len() + 1;
        let sums = self.sum(width, |sums, _, terms, row, weight| {
            sums[0] += weight;
            (sums[1..].iter_mut().zip(terms)).for_each(|(sum, term)| *sum += weight * term[row]);
        });
        let groups = sums.chunks(width);
        groups
            .flat_map(|sums| {
                sums[1..]
                    .iter()
                    .map(|sum| if sums[0] > 0.0 { sum / sums[0] } else { 0.0 })
            })
            .collect()
    }

    fn products<const N: usize>(&self, shape: &Shape, origins: &[f64], cases: bool) -> Vec<f64> {
        self.sum(
            shape.sums(),
            #[inline(always)]
            |sums, group, terms, row, weight| {
                let origins = &origins[group * terms.len()..];
                let distances = terms.iter().zip(origins).map(|(term, at)| term[row] - at);
                let (weight, times) = if cases { (weight, 1.0) } else { (1.0, weight) };
                shape.add::<N>(sums, distances, weight, times);
            },
        )
    }
}

impl CoMoments {
    fn of_rows(&self, cases: &Cases, shape: &Shape) -> PolarsResult<Vec<f64>> {
        let terms = (0..shape.terms()).map(|i| cases.numbers(i));
        let rows = Rows {
            cases,
            terms: terms.collect::<PolarsResult<_>>()?,
        };
        let origins = rows.means();
        let products = match shape.width {
            2 => Rows::products::<2>,
            3 => Rows::products::<3>,
            4 => Rows::products::<4>,
            5 => Rows::products::<5>,
            _ => Rows::products::<MOST>,
        };
        let sums = products(&rows, shape, &origins, self.case_weights);
        let state = |&group: &usize| {
            let origins = &origins[group * shape.terms()..][..shape.terms()];
            origins
                .iter()
                .chain(&sums[group * shape.sums()..][..shape.sums()])
        };
        Ok(cases.shown.iter().flat_map(state).copied().collect())
    }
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

impl Kernel for CoMoments {
    fn dtype(&self, inputs: &[Field]) -> PolarsResult<DataType> {
        let state = Field::new("state".into(), DataType::Float64.implode());
        self.layout.dtype(inputs, vec![state])
    }

    fn run(&self, inputs: &[Series]) -> PolarsResult<Series> {
        let width = self
            .squared
            .iter()
            .map(|&s| 1 + usize::from(s))
            .sum::<usize>();
        polars_ensure!(width + 2 <= MOST, ComputeError: "too many terms");
        let (cases, shape) = (
            self.layout.open(inputs)?,
            Shape::new(&self.squared, self.case_weights),
        );
        let states = match self.merge {
            true => merged(&cases, &shape),
            false => self.of_rows(&cases, &shape),
        }?;
        let lengths = vec![shape.terms() + shape.sums(); cases.shown.len()];
        cases.finish(vec![lists(floats("state", states), &lengths)?])
    }
}
