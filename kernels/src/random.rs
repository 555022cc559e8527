//! Random numbers that are the same on every platform and with every version of every dependency.

const STEP: u64 = 0x9E37_79B9_7F4A_7C15;

/// SplitMix64's finaliser: a fixed scrambling of 64 bits.
pub fn mix(value: u64) -> u64 {
    let z = value.wrapping_add(STEP);
    let z = (z ^ (z >> 30)).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    let z = (z ^ (z >> 27)).wrapping_mul(0x94D0_49BB_1331_11EB);
    z ^ (z >> 31)
}

/// A uniform number below `limit`, from 64 random bits.
pub fn below(bits: u64, limit: usize) -> usize {
    ((u128::from(bits) * limit as u128) >> 64) as usize
}

pub struct Stream(u64);

impl Stream {
    pub fn new(seed: u64, number: u64) -> Self {
        Self(mix(mix(seed) ^ number))
    }

    pub fn below(&mut self, limit: usize) -> usize {
        self.0 = self.0.wrapping_add(STEP);
        below(mix(self.0), limit)
    }

    pub fn shuffle<T>(&mut self, items: &mut [T]) {
        for last in (1..items.len()).rev() {
            items.swap(last, self.below(last + 1));
        }
    }
}
