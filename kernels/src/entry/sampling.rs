//! Assigns rows to parts. Each kernel gives a value per row.

use polars_core::prelude::*;
use rayon::prelude::*;
use serde::Deserialize;

use crate::input::columns::Numbers;
use crate::input::groups::Groups;
use crate::sampling::clusters;
use crate::sampling::quotas::{in_order, stratified};
use crate::sampling::random::{Stream, mix};
use crate::system::abi::Kernel;
use crate::system::memory::{pieces, starts, zeroed};

fn group(keys: &[Series]) -> PolarsResult<Groups> {
    let rows = keys.first().map_or(0, |key| key.len());
    polars_ensure!(
        !keys.is_empty() && rows < 1 << 31 && keys.iter().all(|key| key.len() == rows),
        ShapeMismatch: "expected columns of one length, under 2^31"
    );
    Groups::from_keys(keys, rows)
}

/// Lays out a deck for each stratum, shuffles it, and deals it to the stratum's rows in order.
fn shuffled<T: Copy + Default + Send>(
    strata: &Groups,
    seed: u64,
    lay_out: impl Fn(usize, &mut [T]) + Sync,
) -> Vec<T> {
    let mut cards = zeroed::<T>(strata.rows);
    let decks = pieces(&mut cards, strata.sizes.iter().copied())
        .into_iter()
        .enumerate();
    // Strata are numbered among those present, since the gaps depend on the type of their keys.
    let decks: Vec<_> = decks.filter(|(_, deck)| !deck.is_empty()).collect();
    decks
        .into_par_iter()
        .enumerate()
        .for_each(|(number, (stratum, deck))| {
            lay_out(stratum, deck);
            Stream::new(seed, number as u64).shuffle(deck);
        });
    let mut next = starts(strata.sizes.iter().copied());
    let deal = |row| {
        let place = &mut next[strata.of(row)];
        *place += 1;
        cards[*place - 1]
    };
    (0..strata.rows).map(deal).collect()
}

/// The groups that have rows, and the place of every group among those.
fn present(groups: &Groups) -> (Vec<usize>, Vec<usize>) {
    let sizes = groups.sizes.iter().copied();
    let places = starts(sizes.clone().map(|size| usize::from(size > 0)));
    (sizes.filter(|&size| size > 0).collect(), places)
}

/// Inputs: the keys of strata. Gives each row's place in a shuffle of its stratum.
#[derive(Deserialize)]
pub struct Shuffle {
    seed: u64,
}

impl Kernel for Shuffle {
    fn dtype(&self, _: &[Field]) -> PolarsResult<DataType> {
        Ok(DataType::UInt32)
    }

    fn run(&self, inputs: &[Series]) -> PolarsResult<Series> {
        let count_up = |_, deck: &mut [u32]| (0..).zip(deck).for_each(|(i, card)| *card = i);
        let places = shuffled(&group(inputs)?, self.seed, count_up);
        Ok(UInt32Chunked::from_vec("".into(), places).into_series())
    }
}

/// Inputs: the keys of `units` that stay whole, then those of strata. Gives each row's part.
#[derive(Deserialize)]
pub struct Deal {
    ratios: Vec<u64>,
    seed: u64,
    units: usize,
    /// Whether units are dealt in their order, not at random.
    ordered: bool,
}

impl Deal {
    fn rows(&self, strata: &Groups) -> Vec<u16> {
        let (sizes, places) = present(strata);
        let quotas = stratified(&sizes, &self.ratios, self.seed);
        shuffled(strata, self.seed, |stratum, deck| {
            let hands = pieces(deck, quotas[places[stratum]].iter().copied());
            (0..).zip(hands).for_each(|(part, hand)| hand.fill(part));
        })
    }

    fn whole_units(&self, inputs: &[Series]) -> PolarsResult<Vec<u16>> {
        let units = group(&inputs[..self.units])?;
        let (sizes, places) = present(&units);
        let parts = if self.ordered {
            in_order(&sizes, &self.ratios)
        } else {
            let (strata, cells) = (group(&inputs[self.units..])?, group(inputs)?);
            let (stratum_sizes, stratum_places) = present(&strata);
            let mut contents = vec![Vec::new(); sizes.len()];
            for (&size, &row) in cells.sizes.iter().zip(&cells.witnesses) {
                if size > 0 {
                    let stratum = stratum_places[strata.of(row as usize)];
                    contents[places[units.of(row as usize)]].push((stratum, size as f64));
                }
            }
            clusters::deal(&contents, stratum_sizes.len(), &self.ratios, self.seed)
        };
        Ok((0..units.rows)
            .map(|row| parts[places[units.of(row)]])
            .collect())
    }
}

impl Kernel for Deal {
    fn dtype(&self, _: &[Field]) -> PolarsResult<DataType> {
        Ok(DataType::UInt16)
    }

    fn run(&self, inputs: &[Series]) -> PolarsResult<Series> {
        let sound = self.ratios.len() < 1 << 16 && self.ratios.iter().any(|&ratio| ratio > 0);
        polars_ensure!(sound && self.units <= inputs.len(), ComputeError: "bad ratios or units");
        let parts = match self.units {
            0 => self.rows(&group(inputs)?),
            _ => self.whole_units(inputs)?,
        };
        Ok(UInt16Chunked::from_vec("".into(), parts).into_series())
    }
}

/// Inputs: text or numbers. Gives a fraction below 1 that depends on them and the seed alone.
#[derive(Deserialize)]
pub struct Fraction {
    seed: u64,
}

const NULL: i64 = i64::MIN;

fn words(column: &Series) -> PolarsResult<Vec<u64>> {
    if let Ok(text) = column.str() {
        let word = |text: &str| {
            text.bytes()
                .fold(1, |word, byte| mix(word ^ u64::from(byte)))
        };
        return Ok(text
            .iter()
            .map(|text| text.map_or(NULL as u64, word))
            .collect());
    }
    let (numbers, mut whole) = (Numbers::new(column)?, vec![0; column.len()]);
    numbers.integers(0, &mut whole, NULL);
    let mut words: Vec<u64> = whole.iter().map(|&value| value as u64).collect();
    if column.dtype().is_float() {
        // A whole float counts as its integer, so a key keeps its part when a null widens the type.
        let mut values = vec![0.0; column.len()];
        numbers.floats(0, &mut values);
        for ((word, &integer), value) in words.iter_mut().zip(&whole).zip(values) {
            if value.is_nan() {
                *word = NULL as u64;
            } else if integer as f64 != value {
                *word = value.to_bits();
            }
        }
    }
    Ok(words)
}

impl Kernel for Fraction {
    const PARALLEL: bool = false;

    fn dtype(&self, _: &[Field]) -> PolarsResult<DataType> {
        Ok(DataType::Float64)
    }

    fn run(&self, inputs: &[Series]) -> PolarsResult<Series> {
        let mut hashes = vec![mix(self.seed); inputs.first().map_or(0, |column| column.len())];
        for column in inputs {
            polars_ensure!(column.len() == hashes.len(), ShapeMismatch: "keys differ in length");
            (hashes.iter_mut().zip(words(column)?)).for_each(|(h, word)| *h = mix(*h ^ mix(word)));
        }
        let fractions = hashes
            .iter()
            .map(|hash| (hash >> 11) as f64 / (1u64 << 53) as f64);
        Ok(Float64Chunked::from_vec("".into(), fractions.collect()).into_series())
    }
}
