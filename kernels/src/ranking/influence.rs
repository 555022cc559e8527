//! Each row's influence on a ranking measure: the measure's derivative in that row's weight.

use crate::sorting::sorted::{Sorted, is_positive, is_tied};
use crate::sorting::steps::{Mass, Path, Point, by_label, each};

/// Says, step after step of one stretch, the influence of a negative and of a positive there.
trait Steps: FnMut(Point, Point) -> [f64; 2] {}
impl<F: FnMut(Point, Point) -> [f64; 2]> Steps for F {}

/// What is made of the influences in a stretch.
trait Reader: Sync {
    type Found: Send;
    fn read(&self, stretch: usize, steps: impl Steps) -> Self::Found;
}

/// Gives its function the number and the influence of each row.
struct EachRow<'a, M, S>(&'a Path<'a, 2, M>, S);

impl<M: Mass<2>, S: Fn(usize, f64) + Sync> Reader for EachRow<'_, M, S> {
    type Found = ();

    fn read(&self, stretch: usize, mut steps: impl Steps) {
        let Self(path, store) = self;
        let mut ties = path.buckets[stretch].items.chunk_by(is_tied);
        path.walk(stretch, |run| {
            for (step, tie) in run.windows(2).zip(&mut ties) {
                let values = steps(step[0], step[1]);
                for item in tie {
                    store(item[1] as usize, values[usize::from(is_positive(item))]);
                }
            }
        });
    }
}

/// Sums their squares over the negatives and over the positives. Weights count cases.
struct Squares<'a, const W: usize, M>(&'a Path<'a, W, M>);

impl<const W: usize, M: Mass<W>> Reader for Squares<'_, W, M> {
    type Found = [f64; 2];

    fn read(&self, stretch: usize, mut steps: impl Steps) -> [f64; 2] {
        let mut sums = [0.0; 2];
        self.0.walk(stretch, |run| {
            for step in run.windows(2) {
                let [negative, positive] = steps(step[0], step[1]);
                sums[0] += (step[1].fp - step[0].fp) * negative * negative;
                sums[1] += (step[1].tp - step[0].tp) * positive * positive;
            }
        });
        sums
    }
}

/// For each stretch, the sums of `term` over its steps.
fn sums<const N: usize, const W: usize>(
    path: &Path<W, impl Mass<W>>,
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
fn of_area<const W: usize, R: Reader>(path: &Path<W, impl Mass<W>>, reader: &R) -> Vec<R::Found> {
    let (per_tp, per_fp) = (1.0 / path.end().tp, 1.0 / path.end().fp);
    let above = |a: Point, b: Point| (a.tp + b.tp) / 2.0 * per_tp;
    let parts = sums(path, |a, b| [(b.fp - a.fp) * per_fp * above(a, b)]);
    let area: f64 = parts.iter().map(|[part]| part).sum();
    each(path.buckets.len(), |stretch| {
        reader.read(stretch, |a: Point, b: Point| {
            let below = 1.0 - (a.fp + b.fp) / 2.0 * per_fp;
            [(above(a, b) - area) * per_fp, (below - area) * per_tp]
        })
    })
}

/// A row changes the precision at every positive that scores no higher than it does.
fn of_precision<const W: usize, R: Reader>(
    path: &Path<W, impl Mass<W>>,
    reader: &R,
) -> Vec<R::Found> {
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
        reader.read(stretch, |a: Point, b: Point| {
            let own = (b.tp / b.depth() - value) * per_tp;
            let (values, step) = ([below[0], below[1] + own], terms(a, b));
            below = [below[0] - step[1], below[1] - step[2]];
            values
        })
    })
}

#[derive(Clone, Copy, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Smooth {
    Area,
    AveragePrecision,
}

impl Smooth {
    fn read<const W: usize, R: Reader>(
        self,
        path: &Path<W, impl Mass<W>>,
        reader: &R,
    ) -> Vec<R::Found> {
        match self {
            Self::Area => of_area(path, reader),
            Self::AveragePrecision => of_precision(path, reader),
        }
    }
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
    measure.read(&path, &EachRow(&path, store));
}

/// The sums of the squared influences of the negative cases and of the positive ones.
pub fn squares<const W: usize>(path: &Path<W, impl Mass<W>>, measure: Smooth) -> Vec<f64> {
    let parts = measure.read(path, &Squares(path));
    (0..2)
        .map(|i| parts.iter().map(|part| part[i]).sum())
        .collect()
}
