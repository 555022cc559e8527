//! Numbers read off the path through the cutoffs. All share one walk.

use serde::Deserialize;

use crate::sorting::steps::{Mass, Path, Point, each};

#[derive(Clone, Copy, Deserialize)]
#[serde(tag = "name", content = "at", rename_all = "snake_case")]
pub enum Measure {
    /// The area under the ROC curve, up to a false-positive rate.
    Area(f64),
    AveragePrecision,
    /// The least that average precision can be, where a point without a cutoff ends a step of
    /// positives that need not be tied.
    PrecisionFloor,
    /// The widest gap between the true- and false-positive rates.
    Gap,
    /// Precision among the top share of the weight.
    TopShare(f64),
    /// Precision among the top so much weight.
    TopCount(f64),
}

/// Measures, each with the name of its field in the result.
#[derive(Deserialize)]
#[serde(from = "Vec<(String, Measure)>")]
pub struct Measures {
    pub names: Vec<String>,
    pub all: Vec<Measure>,
}

impl From<Vec<(String, Measure)>> for Measures {
    fn from(named: Vec<(String, Measure)>) -> Self {
        let (names, all) = named.into_iter().unzip();
        Self { names, all }
    }
}

/// Adds `term` over the steps, in four lanes so that the additions overlap.
fn sum(points: &[Point], term: impl Fn(&Point, &Point) -> f64) -> f64 {
    let (before, rest_before) = points[..points.len() - 1].as_chunks::<4>();
    let (after, rest_after) = points[1..].as_chunks::<4>();
    let mut lanes = [0.0; 4];
    for (a, b) in before.iter().zip(after) {
        (0..4).for_each(|i| lanes[i] += term(&a[i], &b[i]));
    }
    let rest = rest_before.iter().zip(rest_after).map(|(a, b)| term(a, b));
    lanes.iter().sum::<f64>() + rest.sum::<f64>()
}

/// A power of two near `1 / total`. It keeps products of weights in range and loses no digits.
fn unit(total: f64) -> f64 {
    f64::from_bits(2046u64.saturating_sub(total.to_bits() >> 52).max(1) << 52)
}

/// How much of the step from `from` to `to` lies below `limit`.
fn share_below(limit: f64, from: f64, to: f64) -> f64 {
    match (to <= limit, from < limit) {
        (true, _) => 1.0,
        (false, true) => (limit - from) / (to - from),
        (false, false) => 0.0,
    }
}

fn precision_step(a: &Point, b: &Point) -> f64 {
    (b.tp - a.tp) * (b.tp / b.depth().max(f64::from_bits(1)))
}

impl Measure {
    fn depth(self, end: Point) -> f64 {
        match self {
            Self::TopShare(share) => share * end.depth(),
            Self::TopCount(count) => count.min(end.depth()),
            _ => end.depth(),
        }
    }

    fn part(self, points: &[Point], end: Point) -> f64 {
        let unit = unit(end.tp);
        match self {
            Self::Area(1.0) => sum(points, |a, b| (b.fp - a.fp) * ((a.tp + b.tp) * unit)),
            Self::Area(rate) => sum(points, |a, b| {
                let share = share_below(rate * end.fp, a.fp, b.fp);
                share * (b.fp - a.fp) * ((2.0 * a.tp + share * (b.tp - a.tp)) * unit)
            }),
            Self::AveragePrecision => sum(points, precision_step),
            Self::PrecisionFloor => sum(points, |a, b| match b.cutoff.is_nan() && a.fp > 0.0 {
                true => (b.tp - a.tp) - a.fp * ((b.tp - a.tp) / a.depth()).ln_1p(),
                false => precision_step(a, b),
            }),
            Self::Gap => {
                let gaps = points
                    .iter()
                    .map(|p| (p.tp * unit * end.fp - p.fp * (end.tp * unit)).abs());
                gaps.fold(0.0, |widest, gap| if gap > widest { gap } else { widest })
            }
            Self::TopShare(_) | Self::TopCount(_) => {
                let depth = self.depth(end);
                sum(points, |a, b| {
                    (b.tp - a.tp) * share_below(depth, a.depth(), b.depth())
                })
            }
        }
    }

    fn join(self, a: f64, b: f64) -> f64 {
        match self {
            Self::Gap => a.max(b),
            _ => a + b,
        }
    }

    fn finish(self, total: f64, end: Point) -> f64 {
        let pairs = end.tp * unit(end.tp) * end.fp;
        match self {
            Self::Area(_) => total / (2.0 * pairs),
            Self::AveragePrecision | Self::PrecisionFloor => total / end.tp,
            Self::Gap => total / pairs,
            Self::TopShare(_) | Self::TopCount(_) => total / self.depth(end),
        }
    }
}

/// As `measure`, from points that start at the origin.
pub fn measure_points(points: &[Point], measures: &[Measure]) -> Vec<f64> {
    let end = points[points.len() - 1];
    let values = measures.iter().map(|m| m.finish(m.part(points, end), end));
    [end.tp, end.fp].into_iter().chain(values).collect()
}

/// The weight of positives, that of negatives, and then each measure; NaN where it is undefined.
pub fn measure<const W: usize>(path: &Path<W, impl Mass<W>>, measures: &[Measure]) -> Vec<f64> {
    let end = path.end();
    let parts = each(path.buckets.len(), |stretch| {
        let mut parts = vec![0.0; measures.len()];
        path.walk(stretch, |points| {
            for (part, measure) in parts.iter_mut().zip(measures) {
                *part = measure.join(*part, measure.part(points, end));
            }
        });
        parts
    });
    let values = measures.iter().enumerate().map(|(i, measure)| {
        let total = parts.iter().fold(0.0, |a, part| measure.join(a, part[i]));
        measure.finish(total, end)
    });
    [end.tp, end.fp].into_iter().chain(values).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use polars_core::prelude::*;

    use crate::input::columns::Numbers;
    use crate::input::groups::Groups;
    use crate::sampling::random::mix;
    use crate::sorting::sorted::{Payload, Rows, Sorted};
    use crate::sorting::steps::own_mass;

    fn measured(labels: &[f64], scores: &[f64], measures: &[Measure]) -> Vec<f64> {
        let column = |values: &[f64]| Numbers::new(&Series::new("".into(), values)).unwrap();
        let rows = Rows {
            label: Some(&column(labels)),
            score: &column(scores),
            weight: None,
        };
        let sorted = Sorted::<1>::new(&Groups::single(labels.len()), rows, Payload::Weight);
        measure(&Path::new(&sorted, 0, own_mass), measures)
    }

    #[test]
    fn a_small_case_gives_the_exact_fractions() {
        use Measure::*;
        let (labels, scores) = ([1.0, 0.0, 1.0, 0.0, 0.0], [0.9, 0.7, 0.6, -0.3, -1.0]);
        let found = measured(
            &labels,
            &scores,
            &[Area(1.0), AveragePrecision, Gap, TopCount(2.0)],
        );
        let exact = [2.0, 3.0, 5.0 / 6.0, 5.0 / 6.0, 2.0 / 3.0, 0.5];
        assert!(
            found.iter().zip(exact).all(|(a, b)| (a - b).abs() < 1e-15),
            "{found:?}"
        );
    }

    #[test]
    fn the_area_is_the_share_of_pairs_won_with_ties_as_half() {
        // Enough rows for several buckets, on few enough scores to count the pairs by score.
        let (mut counts, mut labels, mut scores) = ([[0.0; 2]; 500], Vec::new(), Vec::new());
        for row in 0..100_000 {
            let label = usize::from(mix(row).is_multiple_of(3));
            let level = mix(row + (1 << 32)) as usize % 400 + 100 * label;
            counts[level][label] += 1.0;
            labels.push(label as f64);
            scores.push((level as f64 - 250.0) / 8.0);
        }
        let (mut won, mut below) = (0.0, 0.0);
        for [negatives, positives] in counts {
            won += positives * (below + negatives / 2.0);
            below += negatives;
        }
        let found = measured(&labels, &scores, &[Measure::Area(1.0)]);
        assert_eq!(found[1], below);
        assert!((found[2] - won / (below * (100_000.0 - below))).abs() < 1e-14);
    }

    #[test]
    fn rows_without_a_score_are_left_out_and_one_class_is_undefined() {
        let found = measured(&[1.0, 0.0], &[0.5, f64::NAN], &[Measure::Area(1.0)]);
        assert_eq!(found[..2], [1.0, 0.0]);
        assert!(found[2].is_nan());
    }
}
