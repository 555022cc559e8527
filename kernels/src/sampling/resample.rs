//! How often each sampled unit appears in a resample. It depends on the seed and the resample's
//! number alone, so separate calls, models and threads all see the same resamples.

use rand::rngs::Xoshiro256PlusPlus;
use rand::{Rng, SeedableRng};
use rand_distr::{Distribution, Poisson};
use serde::Deserialize;

use crate::sampling::random::{below, mix};

#[derive(Clone, Copy, Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
pub enum Scheme {
    Bootstrap,
    /// Resample `i` of `count` leaves out about one unit in `count`.
    Jackknife,
}

#[derive(Clone, Copy, Deserialize)]
pub struct Resamples {
    pub scheme: Scheme,
    pub seed: u64,
    pub first: u64,
    pub count: usize,
    pub units: usize,
}

impl Resamples {
    /// Fills `counts` for resample `index`. A unit with a frequency stands for that many cases.
    pub fn draw(&self, index: usize, frequencies: Option<&[f64]>, counts: &mut [f64]) {
        let number = self.first.wrapping_add(index as u64);
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(mix(mix(self.seed) ^ number));
        if self.scheme == Scheme::Jackknife {
            for (unit, count) in counts.iter_mut().enumerate() {
                let block = match self.count < self.units {
                    true => below(mix(unit as u64), self.count),
                    false => unit,
                };
                *count = f64::from(block != index) * frequencies.map_or(1.0, |f| f[unit]);
            }
        } else if let Some(frequencies) = frequencies {
            for (count, &cases) in counts.iter_mut().zip(frequencies) {
                *count = Poisson::new(cases).map_or(0.0, |law| law.sample(&mut rng));
            }
        } else {
            counts.fill(0.0);
            for _ in 0..counts.len() {
                counts[below(rng.next_u64(), counts.len())] += 1.0;
            }
        }
    }
}
