//! The line of the actuals on the predictions: by least squares, or logistic on their logits.

use rayon::prelude::*;

use super::Case;

const MOST_STEPS: usize = 200;

/// Added up in fixed pieces, so that the thread count cannot change the result.
fn sums<const N: usize>(cases: &[Case], terms: impl Fn(&Case) -> [f64; N] + Sync) -> [f64; N] {
    let add = |a: [f64; N], b: [f64; N]| std::array::from_fn(|i| a[i] + b[i]);
    let of_piece = |piece: &[Case]| piece.iter().map(&terms).fold([0.0; N], add);
    let pieces: Vec<_> = cases.par_chunks(1 << 14).map(of_piece).collect();
    pieces.into_iter().fold([0.0; N], add)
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
        let [weight, predicted, actual] = sums(cases, |c| {
            [c.weight, c.weight * c.predicted, c.weight * c.actual]
        });
        let mean = actual / weight;
        let mut line = Self {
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
        let reach = cases.iter().map(|c| (c.predicted - line.centre).abs());
        let reach = reach.fold(0.0, f64::max);
        let mut trust = 8.0;
        let mut last = (0.0, 0.0);
        for _ in 0..MOST_STEPS {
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

    /// The fitted actual, and its slope in the line's height.
    fn mean(&self, case: &Case) -> (f64, f64) {
        let height = self.level + self.slope * (case.predicted - self.centre);
        if !self.logistic {
            return (height, 1.0);
        }
        let chance = 1.0 / (1.0 + (-height).exp());
        (chance, chance * (1.0 - chance))
    }

    /// The gradient and Newton's step, for the level and the slope. It sets `inverse`.
    fn newton(&mut self, cases: &[Case], weight: f64) -> ((f64, f64), (f64, f64)) {
        let terms = |case: &Case| {
            let ((mean, spread), x) = (self.mean(case), case.predicted - self.centre);
            let (error, spread) = (case.weight * (case.actual - mean), case.weight * spread);
            [error, error * x, spread, spread * x, spread * x * x]
        };
        let [g0, g1, a, b, c] = sums(cases, terms).map(|sum| sum / weight);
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
        sums(cases, |case| {
            let x = case.predicted - self.centre;
            let error = case.weight * (case.actual - self.mean(case).0);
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
    fn classes_that_only_touch_have_no_line() {
        let given = cases(&[(0.0, 0.0), (0.0, 1.0), (1.0, 1.0), (1.0, 2.0)]);
        assert!(Line::fit(&given, true).is_none());
    }
}
