//! Walks down a group's sorted scores, counting what each cutoff calls positive.

use rayon::prelude::*;

use crate::sorting::sorted::{Bucket, Sorted, is_positive, is_tied};

/// The weight of positives and of negatives that score at least `cutoff`.
#[derive(Clone, Copy, Default)]
pub struct Point {
    pub cutoff: f64,
    pub tp: f64,
    pub fp: f64,
}

impl Point {
    pub const ORIGIN: Self = Self {
        cutoff: f64::INFINITY,
        tp: 0.0,
        fp: 0.0,
    };

    pub fn depth(&self) -> f64 {
        self.tp + self.fp
    }
}

/// What an item adds to `tp` and to `fp`. An item of one word has no weight, and must count as 1.
pub trait Mass<const W: usize>: Fn(&[u64; W]) -> (f64, f64) + Sync {}
impl<const W: usize, F: Fn(&[u64; W]) -> (f64, f64) + Sync> Mass<W> for F {}

/// Gives `weight` to the side of the item's label, without a branch.
pub fn by_label<const W: usize>(item: &[u64; W], weight: f64) -> (f64, f64) {
    let mask = u64::from(is_positive(item)).wrapping_neg();
    let bits = weight.to_bits();
    (f64::from_bits(bits & mask), f64::from_bits(bits & !mask))
}

/// The mass of an item that carries its own weight, or none.
pub fn own_mass<const W: usize>(item: &[u64; W]) -> (f64, f64) {
    match item.get(1) {
        Some(&bits) => by_label(item, f64::from_bits(bits)),
        None => [(0.0, 1.0), (1.0, 0.0)][usize::from(is_positive(item))],
    }
}

/// One group's path through the cutoffs, in stretches that can be walked independently.
pub struct Path<'a, const W: usize, M> {
    pub buckets: Vec<Bucket<'a, W>>,
    /// The point before each bucket, and then the last one.
    marks: Vec<Point>,
    mass: M,
}

impl<'a, const W: usize, M: Mass<W>> Path<'a, W, M> {
    pub fn new(sorted: &'a Sorted<W>, group: usize, mass: M) -> Self {
        let buckets = sorted.buckets(group);
        // Summed in the order of `walk`, so that a stretch ends exactly where the next begins.
        let total = |bucket: &Bucket<W>| {
            if W == 1 {
                // Without weights, whole numbers add up exactly in any order, and faster.
                let positives = bucket.items.iter().filter(|item| is_positive(item)).count();
                return (positives as f64, (bucket.items.len() - positives) as f64);
            }
            let masses = bucket.items.iter().map(&mass);
            masses.fold((0.0, 0.0), |sum, mass| (sum.0 + mass.0, sum.1 + mass.1))
        };
        let totals = each(buckets.len(), |i| total(&buckets[i]));
        let mut marks = Vec::with_capacity(buckets.len() + 1);
        let mut mark = Point::ORIGIN;
        marks.push(mark);
        for (bucket, (tp, fp)) in buckets.iter().zip(totals) {
            mark = Point {
                cutoff: bucket.items.last().map_or(mark.cutoff, |i| bucket.score(i)),
                tp: mark.tp + tp,
                fp: mark.fp + fp,
            };
            marks.push(mark);
        }
        Self {
            buckets,
            marks,
            mass,
        }
    }

    pub fn end(&self) -> Point {
        self.marks[self.buckets.len()]
    }

    /// Shows `visit` the points of one stretch, a point per distinct score, in short runs. Each run
    /// begins with the point before it.
    pub fn walk(&self, stretch: usize, mut visit: impl FnMut(&[Point])) {
        const RUN: usize = 128;
        let (bucket, start) = (&self.buckets[stretch], self.marks[stretch]);
        let mut points = [Point::default(); RUN + 2];
        let (mut tp, mut fp) = (0.0, 0.0);
        points[0] = start;
        for (i, run) in bucket.items.chunks(RUN).enumerate() {
            let mut count = 1;
            let mut add = |item: &[u64; W], ends_tie: bool| {
                let mass = (self.mass)(item);
                (tp, fp) = (tp + mass.0, fp + mass.1);
                points[count] = Point {
                    cutoff: bucket.score(item),
                    tp: start.tp + tp,
                    fp: start.fp + fp,
                };
                count += usize::from(ends_tie);
            };
            for pair in run.windows(2) {
                add(&pair[0], !is_tied(&pair[0], &pair[1]));
            }
            let (last, next) = (&run[run.len() - 1], bucket.items.get((i + 1) * RUN));
            add(last, next.is_none_or(|next| !is_tied(last, next)));
            visit(&points[..count]);
            points[0] = points[count - 1];
        }
    }

    /// Shows `visit` every step of the path in order, as the points before and after it.
    pub fn steps(&self, mut visit: impl FnMut(Point, Point)) {
        for stretch in 0..self.buckets.len() {
            self.walk(stretch, |run| {
                run.windows(2).for_each(|p| visit(p[0], p[1]))
            });
        }
    }
}

/// `work` for each stretch: in parallel where there are enough to pay for it.
pub fn each<T: Send>(stretches: usize, work: impl Fn(usize) -> T + Sync + Send) -> Vec<T> {
    match stretches {
        ..=32 => (0..stretches).map(work).collect(),
        _ => (0..stretches).into_par_iter().map(work).collect(),
    }
}
