//! Each row's influence on a ranking measure: the measure's derivative in that row's weight.

use crate::sorting::sorted::{Sorted, is_positive, is_tied};
use crate::sorting::steps::{Mass, Path, Point, by_label, each};

/// Gives `store` each row of a stretch, with what `of_step` says of its negatives and positives.
fn spread(
    path: &Path<2, impl Mass<2>>,
    stretch: usize,
    store: &impl Fn(usize, f64),
    mut of_step: impl FnMut(Point, Point) -> [f64; 2],
) {
    let mut ties = path.buckets[stretch].items.chunk_by(is_tied);
    path.walk(stretch, |run| {
        for (step, tie) in run.windows(2).zip(&mut ties) {
            let values = of_step(step[0], step[1]);
            for item in tie {
                store(item[1] as usize, values[usize::from(is_positive(item))]);
            }
        }
    });
}

/// For each stretch, the sums of `term` over its steps.
fn sums<const N: usize>(
    path: &Path<2, impl Mass<2>>,
    term: impl Fn(Point, Point) -> [f64; N] + Sync,
) -> Vec<[f64; N]> {
    each(path.buckets.len(), |stretch| {
        let mut sums = [0.0; N];
        path.walk(stretch, |run| {
            for step in run.windows(2) {
                let terms = term(step[0], step[1]);
                (0..N).for_each(|i| sums[i] += terms[i]);
            }
        });
        sums
    })
}

/// DeLong's placement values, less the area, over the weight of the row's class.
fn of_area(path: &Path<2, impl Mass<2>>, store: &(impl Fn(usize, f64) + Sync)) {
    let (per_tp, per_fp) = (1.0 / path.end().tp, 1.0 / path.end().fp);
    let above = |a: Point, b: Point| (a.tp + b.tp) / 2.0 * per_tp;
    let parts = sums(path, |a, b| [(b.fp - a.fp) * per_fp * above(a, b)]);
    let area: f64 = parts.iter().map(|[part]| part).sum();
    each(path.buckets.len(), |stretch| {
        spread(path, stretch, store, |a, b| {
            let below = 1.0 - (a.fp + b.fp) / 2.0 * per_fp;
            [(above(a, b) - area) * per_fp, (below - area) * per_tp]
        })
    });
}

/// A row changes the precision at every positive that scores no higher than it does.
fn of_precision(path: &Path<2, impl Mass<2>>, store: &(impl Fn(usize, f64) + Sync)) {
    let per_tp = 1.0 / path.end().tp;
    // What a step adds to the measure, and to the slopes of a negative and a positive above it.
    let terms = |a: Point, b: Point| {
        let (recall, per_row) = ((b.tp - a.tp) * per_tp, 1.0 / b.depth());
        let precision = b.tp * per_row;
        let slopes = [-precision, 1.0 - precision].map(|change| recall * change * per_row);
        [recall * precision, slopes[0], slopes[1]]
    };
    let parts = sums(path, terms);
    let value: f64 = parts.iter().map(|part| part[0]).sum();
    each(path.buckets.len(), |stretch| {
        let rest = |i: usize| parts[stretch..].iter().map(|part| part[i]).sum::<f64>();
        let mut below = [rest(1), rest(2)];
        spread(path, stretch, store, |a, b| {
            let own = (b.tp / b.depth() - value) * per_tp;
            let (values, step) = ([below[0], below[1] + own], terms(a, b));
            below = [below[0] - step[1], below[1] - step[2]];
            values
        })
    });
}

#[derive(Clone, Copy, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Smooth {
    Area,
    AveragePrecision,
}

/// Gives `store` the number and the influence of each row of one group.
pub fn influence(
    sorted: &Sorted<2>,
    group: usize,
    weights: Option<&[f64]>,
    measure: Smooth,
    store: &(impl Fn(usize, f64) + Sync),
) {
    let weight = |item: &[u64; 2]| weights.map_or(1.0, |weights| weights[item[1] as usize]);
    let path = Path::new(sorted, group, |item: &[u64; 2]| {
        by_label(item, weight(item))
    });
    match measure {
        Smooth::Area => of_area(&path, store),
        Smooth::AveragePrecision => of_precision(&path, store),
    }
}
