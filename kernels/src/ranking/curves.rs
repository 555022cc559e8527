//! The points of a curve: all of them, those at given cutoffs, or a few that keep its shape.

use std::collections::BinaryHeap;

use rayon::prelude::*;
use serde::Deserialize;

use crate::sorting::sorted::is_tied;
use crate::sorting::steps::{Mass, Path, Point, each};
use crate::system::memory::{pieces, zeroed};

/// The curve whose shape thinning should keep.
#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Shape {
    Roc,
    Pr,
    Gains,
}

impl Shape {
    fn place(self, point: Point, end: Point) -> (f64, f64) {
        let recall = point.tp / end.tp;
        match self {
            Self::Roc => (point.fp / end.fp, recall),
            Self::Pr if point.depth() == 0.0 => (0.0, 1.0),
            Self::Pr => (recall, point.tp / point.depth()),
            Self::Gains => (point.depth() / end.depth(), recall),
        }
    }
}

/// The curves of all groups, one after another, as cutoffs, `tp` and `fp`.
pub struct Curves {
    pub lengths: Vec<usize>,
    pub columns: [Vec<f64>; 3],
}

impl Curves {
    pub fn from_points(groups: Vec<Vec<Point>>) -> Self {
        let column = |get: fn(&Point) -> f64| groups.iter().flatten().map(get).collect();
        Self {
            lengths: groups.iter().map(Vec::len).collect(),
            columns: [column(|p| p.cutoff), column(|p| p.tp), column(|p| p.fp)],
        }
    }

    /// Every point. There can be one per row, so each is written once, in its final place.
    pub fn whole<const W: usize>(paths: &[Path<W, impl Mass<W>>]) -> Self {
        let stretches = |(group, path): (usize, &Path<W, _>)| {
            let buckets = (0..path.buckets.len()).map(move |i| (group, Some(i)));
            std::iter::once((group, None)).chain(buckets)
        };
        let stretches: Vec<_> = paths.iter().enumerate().flat_map(stretches).collect();
        let size = |&(group, stretch): &(usize, Option<usize>)| {
            let items = stretch.map_or(&[][..], |i| paths[group].buckets[i].items);
            1 + items.windows(2).filter(|p| !is_tied(&p[0], &p[1])).count()
        };
        let sizes: Vec<usize> = stretches.par_iter().map(size).collect();
        let mut lengths = vec![0; paths.len()];
        for (&(group, _), size) in stretches.iter().zip(&sizes) {
            lengths[group] += size;
        }
        let mut columns = [(); 3].map(|()| zeroed::<f64>(sizes.iter().sum()));
        let [cutoff, tp, fp] = columns.each_mut().map(|c| pieces(c, sizes.iter().copied()));
        let tasks = (stretches, cutoff, tp, fp).into_par_iter();
        tasks.for_each(|((group, stretch), cutoff, tp, fp)| {
            let mut row = 0;
            let mut write = |points: &[Point]| {
                for point in points {
                    (cutoff[row], tp[row], fp[row]) = (point.cutoff, point.tp, point.fp);
                    row += 1;
                }
            };
            match stretch {
                Some(i) => paths[group].walk(i, |run| write(&run[1..])),
                None => write(&[Point::ORIGIN]),
            }
        });
        Self { lengths, columns }
    }
}

/// The counts at each of `cutoffs`, which fall.
pub fn at<const W: usize>(path: &Path<W, impl Mass<W>>, cutoffs: &[f64]) -> Vec<Point> {
    let mut found = Vec::with_capacity(cutoffs.len());
    let mut settle = |point: Point, above: Option<f64>| {
        let open = cutoffs[found.len()..].iter();
        let settled = open.take_while(|&&cutoff| above.is_none_or(|score| cutoff > score));
        found.extend(settled.map(|&cutoff| Point { cutoff, ..point }));
    };
    path.steps(|before, after| settle(before, Some(after.cutoff)));
    settle(path.end(), None);
    found
}

/// Both ends of each step that crosses a line of a fine grid: a few thousand candidates.
fn candidates<const W: usize>(path: &Path<W, impl Mass<W>>, lines: f64) -> Vec<Point> {
    let end = path.end();
    let scale = |total: f64| if total > 0.0 { lines / total } else { 0.0 };
    let (per_tp, per_fp) = (scale(end.tp), scale(end.fp));
    // The bits of a float grow as its logarithm, which keeps the top rows, where precision swings.
    let cell =
        |p: &Point| (p.tp * per_tp + p.fp * per_fp) as i64 + (p.depth().to_bits() >> 46) as i64;
    let found = each(path.buckets.len(), |stretch| {
        let mut found = Vec::new();
        path.walk(stretch, |run| {
            if cell(&run[0]) != cell(&run[run.len() - 1]) {
                let crossing = run.windows(2).filter(|p| cell(&p[0]) != cell(&p[1]));
                crossing.for_each(|ends| found.extend_from_slice(ends));
            }
        });
        found
    });
    let mut points = [vec![Point::ORIGIN], found.concat(), vec![end]].concat();
    points.dedup_by(|a, b| (a.tp, a.fp) == (b.tp, b.fp));
    points
}

/// At most `limit` points, with both ends: the one furthest from the line so far is added next.
pub fn thin<const W: usize>(
    path: &Path<W, impl Mass<W>>,
    shape: Shape,
    limit: usize,
) -> Vec<Point> {
    let points = candidates(path, (8.0 * limit as f64).max(4096.0));
    if points.len() <= limit {
        return points;
    }
    let places: Vec<_> = points.iter().map(|&p| shape.place(p, path.end())).collect();
    let furthest = |from: usize, to: usize| {
        let ((x0, y0), (x1, y1)) = (places[from], places[to]);
        let slope = (y1 - y0) / (x1 - x0);
        let error = |i: usize| (places[i].1 - y0 - slope * (places[i].0 - x0)).abs();
        let errors = (from + 1..to).map(|i| (error(i), i));
        let errors = errors.filter(|(error, _)| error.is_finite() && *error > 1e-12);
        errors
            .map(|(error, i)| (error.to_bits(), i, from, to))
            .max()
    };
    let mut kept = vec![0, points.len() - 1];
    let mut queue: BinaryHeap<_> = furthest(0, points.len() - 1).into_iter().collect();
    while kept.len() < limit
        && let Some((_, i, from, to)) = queue.pop()
    {
        kept.push(i);
        queue.extend(furthest(from, i).into_iter().chain(furthest(i, to)));
    }
    kept.sort_unstable();
    kept.into_iter().map(|i| points[i]).collect()
}
