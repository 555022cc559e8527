//! Kaplan and Meier's estimate of the chance of still being followed.
//!
//! An event comes before a censoring at the same time, as in R.

use super::Subject;

/// The weight of the rows at one time.
#[derive(Clone, Copy, Default)]
pub struct Step {
    pub censored: f64,
    /// That of all rows at later times.
    pub later: f64,
    /// The chance of being followed until just before this time.
    pub followed: f64,
}

impl Step {
    /// What is still followed once this time's events are over.
    pub fn survivors(&self) -> f64 {
        self.later + self.censored
    }
}

pub struct Censoring {
    /// One for each distinct time, and one beyond the last.
    pub steps: Vec<Step>,
    pub total: f64,
}

impl Censoring {
    pub fn new(subjects: &[Subject], times: usize) -> Self {
        let mut steps = vec![Step::default(); times + 1];
        for each in subjects {
            let step = &mut steps[each.step as usize];
            step.later += each.weight;
            step.censored += each.weight * f64::from(!each.has_event);
        }
        let mut total = 0.0;
        for step in steps.iter_mut().rev() {
            total += std::mem::replace(&mut step.later, total);
        }
        let mut followed = 1.0;
        for step in &mut steps {
            step.followed = followed;
            if step.censored > 0.0 {
                followed *= step.later / step.survivors();
            }
        }
        Self { steps, total }
    }

    /// Adds to each row's derivative what its weight does by way of the estimate.
    ///
    /// `slopes` are those of a figure in the logarithm of each step's `followed`.
    pub fn add_influence(&self, mut slopes: Vec<f64>, subjects: &[Subject], out: &mut [f64]) {
        let mut sum = 0.0;
        for (slope, step) in slopes.iter_mut().zip(&self.steps).rev() {
            let own = *slope;
            *slope = if step.later > 0.0 {
                sum / step.later
            } else {
                0.0
            };
            sum += own;
        }
        // For an event at each step, and for a censoring.
        let (mut so_far, mut by_step) = (0.0, Vec::with_capacity(slopes.len()));
        for (slope, step) in slopes.iter().zip(&self.steps) {
            let before = so_far;
            if step.survivors() > 0.0 {
                so_far += slope * step.censored / step.survivors();
            }
            by_step.push([so_far - slope, before]);
        }
        for (each, out) in subjects.iter().zip(out) {
            *out += by_step[each.step as usize][usize::from(each.has_event)];
        }
    }
}

/// About how much larger the first part's cumulative hazard of censoring is than the second's, and
/// the variance of that: the pooled hazard times Peto's log hazard ratio, so that its test is the
/// log-rank test. It reads the first `steps`, for as long as both parts have rows left.
pub fn hazard_gap(parts: [&[Subject]; 2], times: usize, steps: usize) -> (f64, f64) {
    let [first, second] = parts.map(|part| Censoring::new(part, times));
    let total = first.total + second.total;
    let every = parts.into_iter().flatten();
    let typical_weight: f64 = every.map(|s| s.weight * (s.weight / total)).sum();
    let (mut hazard, mut excess, mut information) = (0.0, 0.0, 0.0);
    for (a, b) in first.steps.iter().zip(&second.steps).take(steps) {
        if a.survivors() > 0.0 && b.survivors() > 0.0 {
            let (censored, left) = (a.censored + b.censored, a.survivors() + b.survivors());
            let share = a.survivors() / left;
            hazard += censored / left;
            excess += a.censored - censored * share;
            information += censored * share * (1.0 - share);
        }
    }
    if information == 0.0 {
        return (0.0, 0.0);
    }
    let variance = hazard * hazard * typical_weight / information;
    (hazard * excess / information, variance)
}
