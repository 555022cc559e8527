//! Running totals by place, in a tree so wide that a query reads one number from each level.

use std::ops::Range;

use crate::system::cpu::vectorised;

const BITS: usize = 4;
const WIDTH: usize = 1 << BITS;

/// For each place in a node, 1 in the places after it.
static AFTER: [[f64; WIDTH]; WIDTH] = {
    let mut table = [[0.0; WIDTH]; WIDTH];
    let mut i = 0;
    while i < WIDTH * WIDTH {
        table[i / WIDTH][i % WIDTH] = (i % WIDTH > i / WIDTH) as u8 as f64;
        i += 1;
    }
    table
};

pub struct PrefixSums {
    levels: Vec<Vec<[f64; WIDTH]>>,
}

impl PrefixSums {
    /// For the places up to `last`.
    pub fn new(last: usize) -> Self {
        let depth = last.max(1).ilog2() as usize / BITS + 1;
        let nodes = |level: usize| vec![[0.0; WIDTH]; (last >> (BITS * (level + 1))) + 1];
        Self {
            levels: (0..depth).map(nodes).collect(),
        }
    }

    #[inline(always)]
    fn add(&mut self, mut place: usize, amount: f64) {
        for level in &mut self.levels {
            let (node, after) = (&mut level[place >> BITS], &AFTER[place % WIDTH]);
            for i in 0..WIDTH {
                node[i] += after[i] * amount;
            }
            place >>= BITS;
        }
    }

    #[inline(always)]
    fn before(&self, mut place: usize) -> f64 {
        let mut sum = 0.0;
        for level in &self.levels {
            sum += level[place >> BITS][place % WIDTH];
            place >>= BITS;
        }
        sum
    }

    /// Walks runs of tied items. Each is told the amount before its place among the runs so far,
    /// in which its own run counts half. `held` is an item's place, and any amount that it adds.
    pub fn walk(
        mut self,
        runs: impl Iterator<Item = Range<usize>>,
        held: impl Fn(usize) -> (usize, f64),
        mut tell: impl FnMut(usize, f64),
    ) {
        vectorised(
            #[inline(always)]
            || {
                for run in runs {
                    if run.len() == 1 {
                        let (place, amount) = held(run.start);
                        tell(run.start, self.before(place));
                        self.add(place, amount);
                        continue;
                    }
                    self.add_halves(run.clone(), &held);
                    for i in run.clone() {
                        tell(i, self.before(held(i).0));
                    }
                    self.add_halves(run, &held);
                }
            },
        )
    }

    #[inline(always)]
    fn add_halves(&mut self, run: Range<usize>, held: impl Fn(usize) -> (usize, f64)) {
        for (place, amount) in run.map(held) {
            self.add(place, amount / 2.0);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sums_what_lies_before_at_every_depth() {
        for last in [0, 1, 15, 16, 255, 256, 5000] {
            let mut sums = PrefixSums::new(last);
            (0..=last).for_each(|place| sums.add(place, place as f64));
            for place in 0..=last {
                assert_eq!(sums.before(place), (0..place).sum::<usize>() as f64);
            }
        }
    }
}
