//! Two samples against each other: their counts in bins, and the Kolmogorov-Smirnov distance.
//!
//! Both are exact. Values are first counted in fine buckets, and only the few buckets that could
//! hold a quantile or the largest gap are sorted.

use crate::input::columns::{BLOCK, Numbers, blocks};
use std::ops::Range;

const BUCKETS: usize = 1 << 15;
const SAMPLED: usize = 2048;

pub struct Sample<'a> {
    pub column: &'a Numbers,
    pub rows: Range<usize>,
}

impl Sample<'_> {
    /// Visits every value that is not null or NaN.
    #[inline(always)]
    fn each(&self, mut visit: impl FnMut(f64)) {
        let mut buffer = [0.0; BLOCK];
        for block in blocks(self.rows.clone()) {
            let values = &mut buffer[..block.len()];
            self.column.floats(block.start, values);
            // Adding 0 makes -0 the same value as 0.
            let known = values.iter().filter(|value| !value.is_nan());
            known.for_each(|value| visit(value + 0.0));
        }
    }
}

/// Maps values to buckets, keeping their order.
struct Buckets {
    count: usize,
    start: f64,
    scale: f64,
    /// The bits of a positive float are nearly its logarithm, which spreads out a skewed sample.
    by_bits: bool,
}

impl Buckets {
    fn fitting(sample: &Sample) -> Self {
        let count = (sample.rows.len() / 16).clamp(1, BUCKETS);
        let step = sample.rows.len().div_ceil(SAMPLED).max(16);
        let read = |row| {
            let mut value = [0.0];
            sample.column.floats(row, &mut value);
            value[0]
        };
        let seen = sample.rows.clone().step_by(step).map(read);
        let span = |(low, high): (f64, f64), value: f64| (low.min(value), high.max(value));
        let finite = seen.filter(|value| value.is_finite());
        let (low, high) = finite.fold((f64::INFINITY, f64::NEG_INFINITY), span);
        let mut buckets = Self {
            count,
            start: 0.0,
            scale: 0.0,
            by_bits: low > 0.0,
        };
        let scale = count as f64 / (buckets.position(high) - buckets.position(low));
        if low < high && scale.is_normal() {
            (buckets.start, buckets.scale) = (buckets.position(low), scale);
        }
        buckets
    }

    #[inline(always)]
    fn position(&self, value: f64) -> f64 {
        match self.by_bits {
            true => value.to_bits() as i64 as f64,
            false => value,
        }
    }

    #[inline(always)]
    fn of(&self, value: f64) -> usize {
        let place = (self.position(value) - self.start) * self.scale;
        (place as u32 as usize).min(self.count - 1)
    }

    fn counts(&self, sample: &Sample) -> Vec<u32> {
        let mut counts = vec![0; self.count];
        sample.each(|value| counts[self.of(value)] += 1);
        counts
    }

    fn sorted(&self, sample: &Sample, marked: &[bool]) -> Vec<f64> {
        let mut values = Vec::new();
        sample.each(|value| {
            if marked[self.of(value)] {
                values.push(value);
            }
        });
        values.sort_unstable_by(f64::total_cmp);
        values
    }
}

pub struct Comparison {
    /// Rising. A bin holds the values above one edge, up to and including the next.
    pub edges: Vec<f64>,
    /// Of the reference and of the other sample: one more than there are edges.
    pub counts: [Vec<f64>; 2],
    pub distance: f64,
}

/// How many values of each sample lie at or below some point.
type Below = [usize; 2];

struct Walk {
    totals: Below,
    bins: usize,
    below: Below,
    distance: f64,
    edges: Vec<(f64, Below)>,
}

impl Walk {
    fn gap(&self, reference: usize, other: usize) -> f64 {
        reference as f64 / self.totals[0] as f64 - other as f64 / self.totals[1] as f64
    }

    /// Whether one of the reference's quantiles lies among its next `count` values.
    fn meets_quantile(&self, count: usize) -> bool {
        let passed = |below: usize| (below * self.bins / self.totals[0].max(1)).min(self.bins - 1);
        passed(self.below[0] + count) > passed(self.below[0])
    }

    fn advance(&mut self, counts: Below) {
        self.below = [self.below[0] + counts[0], self.below[1] + counts[1]];
        let gap = self.gap(self.below[0], self.below[1]);
        self.distance = self.distance.max(gap.abs());
    }

    /// A value that is as common as a bin gets a bin of its own.
    fn advance_over(&mut self, value: f64, counts: Below) {
        let is_edge = self.meets_quantile(counts[0]);
        let is_common = counts[0] > 1 && counts[0] * self.bins >= self.totals[0];
        if is_common && value > f64::NEG_INFINITY {
            self.edges.push((value.next_down(), self.below));
        }
        self.advance(counts);
        if is_edge || is_common {
            self.edges.push((value, self.below));
        }
    }
}

/// The bins are the reference's quantiles. The distance is NaN where a sample has no values.
pub fn compare(reference: &Sample, other: &Sample, bins: usize) -> Comparison {
    let buckets = Buckets::fitting(reference);
    let (first, second) = rayon::join(|| buckets.counts(reference), || buckets.counts(other));
    let sizes = first.iter().zip(&second);
    let sizes: Vec<Below> = sizes.map(|(&a, &b)| [a as usize, b as usize]).collect();
    let totals = [0, 1].map(|side| sizes.iter().map(|size| size[side]).sum());
    let start = || Walk {
        totals,
        bins,
        below: [0, 0],
        distance: 0.0,
        edges: Vec::new(),
    };

    let mut walk = start();
    sizes.iter().for_each(|&size| walk.advance(size));
    let least = walk.distance;
    walk = start();
    let mark = |&size: &Below| {
        let [a, b] = walk.below;
        let reach = walk.gap(a + size[0], b).max(-walk.gap(a, b + size[1]));
        let matters = reach > least || walk.meets_quantile(size[0]) || size[0] * bins >= totals[0];
        walk.advance(size);
        matters
    };
    let marked: Vec<bool> = sizes.iter().map(mark).collect();

    let (first, second) = rayon::join(
        || buckets.sorted(reference, &marked),
        || buckets.sorted(other, &marked),
    );
    let mut rest = [first.as_slice(), second.as_slice()];
    walk = start();
    for (&size, &is_marked) in sizes.iter().zip(&marked) {
        if !is_marked {
            walk.advance(size);
            continue;
        }
        let mut own = [0, 1].map(|side| rest[side].split_off(..size[side]).unwrap_or_default());
        while let Some(value) = own.iter().flat_map(|s| s.first()).copied().reduce(f64::min) {
            let counts = own.map(|values| values.iter().take_while(|&&v| v == value).count());
            own = [0, 1].map(|side| &own[side][counts[side]..]);
            walk.advance_over(value, counts);
        }
    }

    let counts = [0, 1].map(|side| {
        let ends = walk.edges.iter().map(|(_, below)| below[side]);
        let ends: Vec<usize> = [0].into_iter().chain(ends).chain([totals[side]]).collect();
        ends.windows(2)
            .map(|pair| (pair[1] - pair[0]) as f64)
            .collect()
    });
    Comparison {
        edges: walk.edges.iter().map(|&(edge, _)| edge).collect(),
        counts,
        distance: if totals.contains(&0) {
            f64::NAN
        } else {
            walk.distance
        },
    }
}
