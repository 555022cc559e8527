//! How often each sampled unit appears in a resample. It depends on the seed and the resample's
//! number alone, so separate calls, models and threads all see the same resamples.

use rand::rngs::Xoshiro256PlusPlus;
use rand::{Rng, SeedableRng};
use rand_distr::{Binomial, Distribution, Poisson};
use serde::Deserialize;

#[derive(Clone, Copy, Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
pub enum Scheme {
    Bootstrap,
    /// With `OutOfBag`, two parts that share no case.
    InBag,
    OutOfBag,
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

/// SplitMix64's finaliser: a fixed scrambling of 64 bits.
pub fn mix(value: u64) -> u64 {
    let z = value.wrapping_add(0x9E37_79B9_7F4A_7C15);
    let z = (z ^ (z >> 30)).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    let z = (z ^ (z >> 27)).wrapping_mul(0x94D0_49BB_1331_11EB);
    z ^ (z >> 31)
}

/// A uniform number below `limit`, from 64 random bits.
pub fn below(bits: u64, limit: usize) -> usize {
    ((u128::from(bits) * limit as u128) >> 64) as usize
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
                *count = self.draw_cases(cases, &mut rng);
            }
        } else {
            counts.fill(0.0);
            for _ in 0..counts.len() {
                counts[below(rng.next_u64(), counts.len())] += 1.0;
            }
            if self.scheme == Scheme::OutOfBag {
                counts.iter_mut().for_each(|n| *n = f64::from(*n == 0.0));
            }
        }
    }

    fn draw_cases(&self, cases: f64, rng: &mut impl Rng) -> f64 {
        if self.scheme == Scheme::Bootstrap {
            return Poisson::new(cases).map_or(0.0, |law| law.sample(rng));
        }
        let law = Binomial::new(cases as u64, (-1f64).exp());
        let left_out = law.map_or(0.0, |law| law.sample(rng) as f64);
        match self.scheme {
            Scheme::OutOfBag => left_out,
            _ => cases - left_out,
        }
    }
}
