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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_is_splitmix64() {
        let outputs = [0, 1, 2].map(|i: u64| mix(STEP.wrapping_mul(i)));
        let published = [
            0xE220_A839_7B1D_CDAF,
            0x6E78_9E6A_A1B9_65F4,
            0x06C4_5D18_8009_454F,
        ];
        assert_eq!(outputs, published);
    }

    #[test]
    fn a_draw_spans_its_range_and_no_more() {
        assert_eq!(
            [0, 1 << 63, u64::MAX].map(|bits| below(bits, 10)),
            [0, 5, 9]
        );
    }

    #[test]
    fn every_order_is_as_likely() {
        let mut seen = std::collections::HashMap::new();
        for number in 0..24_000 {
            let mut items = [0, 1, 2, 3];
            Stream::new(7, number).shuffle(&mut items);
            *seen.entry(items).or_insert(0.0) += 1.0;
        }
        let chi_squared: f64 = seen
            .values()
            .map(|n: &f64| (n - 1000.0).powi(2) / 1000.0)
            .sum();
        // The 99.9th percentile with 23 degrees of freedom.
        assert!(seen.len() == 24 && chi_squared < 49.7, "{chi_squared}");
    }
}
