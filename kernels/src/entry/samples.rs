//! A figure for each row's list of draws from a predicted distribution.

use polars_core::prelude::*;
use rayon::prelude::*;
use serde::Deserialize;

use crate::input::columns::Numbers;
use crate::input::layout::{flatten, floats};
use crate::system::abi::Kernel;
use crate::system::memory::starts;

/// Inputs: draws, and for `Crps` the actual. Gives NaN for a list that is empty or lacks a value,
/// and infinity for one that holds an infinity.
#[derive(Clone, Copy, Deserialize)]
#[serde(tag = "figure", rename_all = "snake_case")]
pub enum Samples {
    /// The largest size of a draw, which shows at little cost whether a list is sound.
    Reach,
    Quantile {
        level: f64,
    },
    Crps,
}

fn reach(draws: &[f64]) -> f64 {
    // Without its sign, the bits of a float sort as its size does, with NaN above infinity.
    let largest = draws.iter().map(|draw| draw.abs().to_bits()).max();
    largest.map_or(f64::NAN, f64::from_bits)
}

/// Interpolated between the two nearest draws.
fn quantile(draws: &mut [f64], level: f64) -> f64 {
    let place = level * (draws.len() - 1) as f64;
    let (_, &mut below, rest) = draws.select_nth_unstable_by(place as usize, f64::total_cmp);
    let above = rest.iter().copied().reduce(f64::min).unwrap_or(below);
    below + place.fract() * (above - below)
}

/// An integer that sorts as the float does, and the reverse.
fn ordered(bits: i64) -> i64 {
    bits ^ ((bits >> 63) as u64 >> 1) as i64
}

/// The fair form (Ferro 2014), as a mean of pinball losses so that no term is negative.
fn crps(draws: &[f64], actual: f64, errors: &mut Vec<i64>) -> f64 {
    errors.clear();
    errors.extend(draws.iter().map(|x| ordered((x - actual).to_bits() as i64)));
    errors.sort_unstable();
    let others = (draws.len() - 1) as f64;
    let loss = |(place, &bits): (usize, &i64)| {
        let (error, below) = (f64::from_bits(ordered(bits) as u64), place as f64);
        error.abs() * if error > 0.0 { others - below } else { below }
    };
    2.0 * errors.iter().enumerate().map(loss).sum::<f64>() / others / draws.len() as f64
}

impl Kernel for Samples {
    fn dtype(&self, _: &[Field]) -> PolarsResult<DataType> {
        Ok(DataType::Float64)
    }

    fn run(&self, inputs: &[Series]) -> PolarsResult<Series> {
        let (values, lengths) = flatten(&inputs[0])?;
        let (values, starts) = (Numbers::new(&values)?, starts(lengths.iter().copied()));
        let absent = Numbers::new(&inputs[0].is_null().into_series())?.to_vec();
        let actual = Numbers::new(inputs.get(1).unwrap_or(&floats("", vec![])))?.to_vec();
        let of_row = |(draws, errors): &mut (Vec<f64>, Vec<i64>), row: usize| {
            draws.resize(if absent[row] == 0.0 { lengths[row] } else { 0 }, 0.0);
            values.floats(starts[row], draws);
            match (*self, reach(draws)) {
                (Self::Quantile { level }, reach) if reach.is_finite() => quantile(draws, level),
                (Self::Crps, reach) if reach.is_finite() => crps(draws, actual[row], errors),
                (_, reach) => reach,
            }
        };
        let rows = (0..lengths.len()).into_par_iter().with_min_len(256);
        Ok(floats(
            "",
            rows.map_init(Default::default, of_row).collect(),
        ))
    }
}
