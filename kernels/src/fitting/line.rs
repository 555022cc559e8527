//! The line of the actuals on the predictions: by least squares, or logistic on their logits.

use rayon::prelude::*;

use super::Case;
use crate::system::cpu::vectorised;

const MOST_STEPS: usize = 200;

/// With more cases than this, a logistic fit starts from that of every sixteenth.
const MANY: usize = 1 << 14;

fn add<const N: usize>(a: [f64; N], b: [f64; N]) -> [f64; N] {
    std::array::from_fn(|i| a[i] + b[i])
}

/// Added up in fixed pieces, so that the thread count cannot change the result.
fn sums<const N: usize>(
    cases: &[Case],
    of_piece: impl Fn(&[Case]) -> [f64; N] + Sync + Send,
) -> [f64; N] {
    let pieces: Vec<_> = cases.par_chunks(1 << 14).map(of_piece).collect();
    pieces.into_iter().fold([0.0; N], add)
}

/// Good to a few units in the last place. Unlike the library's, it vectorises.
#[inline(always)]
fn exp(x: f64) -> f64 {
    const ROUNDER: f64 = 1.5 * (1u64 << 52) as f64;
    // The logarithm of 2 in two parts, the first of which multiplies exactly.
    const LN_2: [f64; 2] = [0.693_147_180_369_123_8, 1.908_214_929_270_587_7e-10];
    let x = x.clamp(-708.0, 708.0);
    let shifted = x * std::f64::consts::LOG2_E + ROUNDER;
    let rest = x - (shifted - ROUNDER) * LN_2[0] - (shifted - ROUNDER) * LN_2[1];
    let mut series = 1.0;
    for k in [13., 12., 11., 10., 9., 8., 7., 6., 5., 4., 3., 2., 1.] {
        series = 1.0 + series * (rest * (1.0 / k));
    }
    series * f64::from_bits(shifted.to_bits().wrapping_add(1023) << 52)
}

/// It is fitted about the mean prediction, `centre`, where its height is `level`.
#[derive(Clone, Copy)]
pub struct Line {
    logistic: bool,
    pub centre: f64,
    pub level: f64,
    pub slope: f64,
    /// The inverse of the information: of the level, of both, and of the slope.
    pub inverse: [f64; 3],
}

impl Line {
    /// None where the predictions are constant, or where no finite logistic line is best.
    pub fn fit(cases: &[Case], logistic: bool) -> Option<Self> {
        if !is_determined(cases, logistic) {
            return None;
        }
        let terms = |c: &Case| [c.weight, c.weight * c.predicted, c.weight * c.actual];
        let [weight, predicted, actual] =
            sums(cases, |own| own.iter().map(terms).fold([0.0; 3], add));
        let mean = actual / weight;
        let line = Self {
            logistic,
            centre: predicted / weight,
            level: if logistic {
                (mean / (1.0 - mean)).ln()
            } else {
                mean
            },
            slope: 0.0,
            inverse: [0.0; 3],
        };
        let fewer = || Self::fit(&cases.iter().step_by(16).copied().collect::<Vec<_>>(), true);
        if let Some(rough) = (logistic && cases.len() > MANY).then(fewer).flatten() {
            let level = rough.level + rough.slope * (line.centre - rough.centre);
            let start = Self {
                level,
                slope: rough.slope,
                ..line
            };
            if let Some(found) = start.climbed(cases, weight, 8) {
                return Some(found);
            }
        }
        line.climbed(cases, weight, MOST_STEPS)
    }

    fn climbed(self, cases: &[Case], weight: f64, steps: usize) -> Option<Self> {
        let (mut line, logistic) = (self, self.logistic);
        let reach = cases.iter().map(|c| (c.predicted - line.centre).abs());
        let reach = reach.fold(0.0, f64::max);
        let mut trust = 8.0;
        let mut last = (0.0, 0.0);
        for _ in 0..steps {
            let (gradient, step) = line.newton(cases, weight);
            // A step that passed far beyond the top of the likelihood is taken half back.
            let slant = gradient.0 * last.0 + gradient.1 * last.1;
            let size = step.0.abs() + step.1.abs() * reach;
            let taken = last.0.abs() + last.1.abs() * reach;
            if logistic && taken > 0.5 && slant < 0.0 && (size > taken / 2.0 || size.is_nan()) {
                last = (last.0 / 2.0, last.1 / 2.0);
                (line.level, line.slope) = (line.level - last.0, line.slope - last.1);
                trust = taken / 2.0;
                continue;
            }
            let share = if logistic {
                (trust / size).min(1.0)
            } else {
                1.0
            };
            last = (share * step.0, share * step.1);
            (line.level, line.slope) = (line.level + last.0, line.slope + last.1);
            trust *= 2.0;
            // The next step would be about the square of this one.
            if !logistic || size < 1e-6 {
                return Some(line);
            }
        }
        None
    }

    /// The sums of `terms`, which is given each case and its fitted actual.
    fn sums<const N: usize>(
        &self,
        cases: &[Case],
        terms: impl Fn(&Case, f64) -> [f64; N] + Sync,
    ) -> [f64; N] {
        sums(cases, |piece| {
            vectorised(
                #[inline(always)]
                || {
                    let (mut total, mut fitted) = ([0.0; N], [0.0; 256]);
                    for run in piece.chunks(fitted.len()) {
                        for (height, case) in fitted.iter_mut().zip(run) {
                            *height = self.level + self.slope * (case.predicted - self.centre);
                        }
                        if self.logistic {
                            for height in &mut fitted[..run.len()] {
                                *height = 1.0 / (1.0 + exp(-*height));
                            }
                        }
                        for (case, &mean) in run.iter().zip(&fitted) {
                            total = add(total, terms(case, mean));
                        }
                    }
                    total
                },
            )
        })
    }

    /// The gradient and Newton's step, for the level and the slope. It sets `inverse`.
    fn newton(&mut self, cases: &[Case], weight: f64) -> ((f64, f64), (f64, f64)) {
        let terms = |case: &Case, mean: f64| {
            let spread = if self.logistic {
                mean * (1.0 - mean)
            } else {
                1.0
            };
            let x = case.predicted - self.centre;
            let (error, spread) = (case.weight * (case.actual - mean), case.weight * spread);
            [error, error * x, spread, spread * x, spread * x * x]
        };
        let [g0, g1, a, b, c] = self.sums(cases, terms).map(|sum| sum / weight);
        let [i00, i01, i11] = [c, -b, a].map(|part| part / (a * c - b * b));
        self.inverse = [i00, i01, i11].map(|part| part / weight);
        ((g0, g1), (i00 * g0 + i01 * g1, i01 * g0 + i11 * g1))
    }

    pub fn intercept(&self) -> f64 {
        self.level - self.slope * self.centre
    }

    /// The sums of the squares, cubes and fourth powers of the cases' influences on the slope,
    /// and then on the intercept.
    pub fn influence_powers(&self, cases: &[Case]) -> [f64; 6] {
        let [i00, i01, i11] = self.inverse;
        self.sums(cases, |case, mean| {
            let x = case.predicted - self.centre;
            let error = case.weight * (case.actual - mean);
            let s = (i01 + i11 * x) * error;
            let i = (i00 + i01 * x) * error - self.centre * s;
            [s * s, s.powi(3), s.powi(4), i * i, i.powi(3), i.powi(4)]
        })
    }
}

/// The predictions must vary, and for a logistic line those of the two classes must overlap.
fn is_determined(cases: &[Case], logistic: bool) -> bool {
    let mut ends = [(f64::INFINITY, f64::NEG_INFINITY); 2];
    for case in cases {
        let (low, high) = &mut ends[usize::from(logistic && case.actual == 1.0)];
        (*low, *high) = (low.min(case.predicted), high.max(case.predicted));
    }
    match logistic {
        true => ends[0].0 < ends[1].1 && ends[1].0 < ends[0].1,
        false => ends[0].0 < ends[0].1,
    }
}

#[cfg(test)]
mod tests {
    use super::super::cases;
    use super::*;

    #[test]
    fn two_predictions_are_fitted_exactly() {
        let low = [(1.0, 0.0), (0.0, 0.0), (0.0, 0.0), (0.0, 0.0)];
        let given = cases(&[&low[..], &[(1.0, 2.0), (0.0, 2.0)]].concat());
        let line = Line::fit(&given, true).unwrap();
        assert!((line.intercept() + 3_f64.ln()).abs() < 1e-10);
        assert!((line.slope - 3_f64.ln() / 2.0).abs() < 1e-10);
        assert!((Line::fit(&given, false).unwrap().slope - 0.125).abs() < 1e-14);
    }

    #[test]
    fn the_exponential_is_the_library_s() {
        for x in (-70_000..70_000).map(|i| f64::from(i) * 0.0101) {
            assert!((exp(x) / x.exp() - 1.0).abs() < 1e-15, "{x}");
        }
    }

    #[test]
    fn classes_that_only_touch_have_no_line() {
        let given = cases(&[(0.0, 0.0), (0.0, 1.0), (1.0, 1.0), (1.0, 2.0)]);
        assert!(Line::fit(&given, true).is_none());
    }
}
