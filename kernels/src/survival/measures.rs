//! Concordance, and the AUC and the Brier score at a time. Subjects come from the highest risk down.

use serde::Deserialize;

use super::Subject;
use super::censoring::{Censoring, hazard_gap};
use super::pairs::{Pairs, Placed};

#[derive(Clone, Copy, Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
pub enum Measure {
    Harrell,
    Uno,
    Auc,
    Brier,
}

/// `order` is the concordance or the AUC, and `pairs` their weight. `events` and `others` count
/// rows. `incidence` is the chance of an event by the time, `followed` the least chance of being
/// followed that a weight rests on, and `last` the latest time. `imbalance` is the logarithm of how
/// much likelier the safer half is to be followed than the riskier, beside its variance.
pub const FIGURES: [&str; 10] = [
    "value",
    "order",
    "pairs",
    "events",
    "others",
    "incidence",
    "followed",
    "last",
    "imbalance",
    "imbalance_variance",
];

pub struct Cohort<'a> {
    subjects: &'a [Subject],
    times: &'a [f64],
    censoring: Censoring,
    /// The number of steps up to the time that is asked about.
    within: usize,
    /// The step from which rows are known to have outlasted that time.
    beyond: usize,
}

fn ties(subjects: &[Subject]) -> impl DoubleEndedIterator<Item = &[Subject]> {
    subjects.chunk_by(|a, b| a.risk == b.risk)
}

impl<'a> Cohort<'a> {
    /// `times` are distinct, and rise.
    pub fn new(subjects: &'a [Subject], times: &'a [f64], at: f64) -> Self {
        let censoring = Censoring::new(subjects, times.len());
        let within = times.partition_point(|&time| time <= at);
        // Where the follow-up ends at that very time, those censored then are the ones who lasted.
        let ends_then =
            within > 0 && times[within - 1] == at && censoring.steps[within - 1].later == 0.0;
        Self {
            subjects,
            times,
            censoring,
            within,
            beyond: within - usize::from(ends_then),
        }
    }

    fn is_case(&self, each: &Subject) -> bool {
        each.has_event && (each.step as usize) < self.within
    }

    /// The step whose censoring weights a row, if its state at the time is known.
    fn weighed_at(&self, each: &Subject) -> Option<usize> {
        match each.step as usize {
            step if self.is_case(each) => Some(step),
            step => (step >= self.beyond).then_some(self.beyond),
        }
    }

    /// One over its chance of being followed for long enough; 0 if it was not.
    pub fn inverse_chance(&self, each: &Subject) -> f64 {
        let inverse = |step: usize| 1.0 / self.censoring.steps[step].followed;
        self.weighed_at(each).map_or(0.0, inverse)
    }

    fn pairs(&self, is_uno: bool) -> Pairs {
        let (subjects, steps) = (self.subjects, &self.censoring.steps);
        let mut places = vec![0u32; steps.len() + 1];
        for each in subjects {
            places[each.step as usize + 1] |= u32::from(self.is_case(each));
        }
        let with_events = steps.iter().zip(&places[1..]).filter(|(_, has)| **has == 1);
        let factors = with_events.map(|(step, _)| step.followed.powi(-2));
        let factors = is_uno.then(|| factors.chain([0.0]).collect());
        (1..places.len()).for_each(|i| places[i] += places[i - 1]);
        let placed = |(i, each): (usize, &Subject)| {
            let place = places[each.step as usize + usize::from(!each.has_event)];
            Placed::new(place, self.is_case(each)).tied(i > 0 && subjects[i - 1].risk == each.risk)
        };
        Pairs {
            rows: subjects.iter().enumerate().map(placed).collect(),
            weights: Some(subjects.iter().map(|each| each.weight).collect()),
            factors,
            last: places[steps.len()] as usize,
        }
    }

    fn concordance_influence(&self, is_uno: bool, out: &mut [f64]) {
        let as_event = self.pairs(is_uno).influence(out);
        if is_uno {
            let mut slopes = vec![0.0; self.censoring.steps.len()];
            for (each, own) in self.subjects.iter().zip(as_event) {
                slopes[each.step as usize] -= 2.0 * each.weight * own;
            }
            self.censoring.add_influence(slopes, self.subjects, out);
        }
    }

    /// The weight of the cases among some rows, and of those known to have lasted.
    fn masses(&self, subjects: &[Subject]) -> [f64; 2] {
        let mut masses = [0.0; 2];
        for each in subjects {
            masses[usize::from(!self.is_case(each))] += each.weight * self.inverse_chance(each);
        }
        masses
    }

    /// `out` holds each row's derivative for fixed censoring, less any part that all share.
    fn allow_for_censoring(&self, out: &mut [f64]) {
        let mut slopes = vec![0.0; self.censoring.steps.len()];
        for (each, own) in self.subjects.iter().zip(&*out) {
            slopes[self.weighed_at(each).unwrap_or(0)] -= each.weight * own;
        }
        self.censoring.add_influence(slopes, self.subjects, out);
    }

    fn auc(&self, out: Option<&mut [f64]>) -> (f64, f64) {
        let (mut area, mut seen) = (0.0, [0.0; 2]);
        for tie in ties(self.subjects) {
            let [cases, others] = self.masses(tie);
            area += others * (seen[0] + cases / 2.0);
            seen = [seen[0] + cases, seen[1] + others];
        }
        let (all, value) = (seen, area / seen[0] / seen[1]);
        if let Some(out) = out {
            let (mut seen, mut rows) = ([0.0; 2], out.iter_mut());
            for tie in ties(self.subjects) {
                let [cases, others] = self.masses(tie);
                let of_case = (1.0 - (seen[1] + others / 2.0) / all[1] - value) / all[0];
                let of_other = ((seen[0] + cases / 2.0) / all[0] - value) / all[1];
                for (each, out) in tie.iter().zip(&mut rows) {
                    let own = if self.is_case(each) {
                        of_case
                    } else {
                        of_other
                    };
                    *out = own * self.inverse_chance(each);
                }
                seen = [seen[0] + cases, seen[1] + others];
            }
            self.allow_for_censoring(out);
        }
        (value, all[0] * all[1])
    }

    fn brier(&self, out: Option<&mut [f64]>) -> f64 {
        let total = self.censoring.total;
        let loss = |each: &Subject| {
            (f64::from(self.is_case(each)) - each.risk).powi(2) * self.inverse_chance(each) / total
        };
        let value = self.subjects.iter().map(|s| s.weight * loss(s)).sum();
        if let Some(out) = out {
            for (each, out) in self.subjects.iter().zip(&mut *out) {
                *out = loss(each);
            }
            self.allow_for_censoring(out);
            out.iter_mut().for_each(|own| *own -= value / total);
        }
        value
    }

    /// The derivative of the value in each row's weight.
    pub fn influence(&self, measure: Measure) -> Vec<f64> {
        let mut out = vec![0.0; self.subjects.len()];
        match measure {
            Measure::Auc => _ = self.auc(Some(&mut out)),
            Measure::Brier => _ = self.brier(Some(&mut out)),
            _ => self.concordance_influence(measure == Measure::Uno, &mut out),
        }
        out
    }

    /// The difference in the cumulative hazard of censoring between the halves, and its variance.
    fn imbalance(&self) -> (f64, f64) {
        let (subjects, middle) = (self.subjects, self.subjects.len() / 2);
        let Some(median) = subjects.get(middle).map(|each| each.risk) else {
            return (0.0, 0.0);
        };
        let above = subjects.partition_point(|each| each.risk > median);
        let through = subjects.partition_point(|each| each.risk >= median);
        let is_nearer = middle - above <= through.saturating_sub(middle);
        let cut = if is_nearer { above } else { through };
        if cut == 0 || cut == subjects.len() {
            return (0.0, 0.0);
        }
        hazard_gap(subjects.split_at(cut).into(), self.times.len(), self.beyond)
    }

    /// As `FIGURES`.
    pub fn figures(&self, measure: Measure) -> Vec<f64> {
        let events = self.subjects.iter().filter(|s| self.is_case(s)).count();
        let inverses = || self.subjects.iter().map(|each| self.inverse_chance(each));
        let ((order, pairs), others) = match measure {
            Measure::Auc | Measure::Brier => {
                let known = inverses().filter(|&inverse| inverse > 0.0).count();
                (self.auc(None), known - events)
            }
            _ => {
                let pairs = self.pairs(measure == Measure::Uno);
                (pairs.concordance(), self.subjects.len())
            }
        };
        let value = match measure {
            Measure::Brier => self.brier(None),
            _ => order,
        };
        let incidence = self.masses(self.subjects)[0] / self.censoring.total;
        let followed = 1.0 / inverses().fold(1.0, f64::max);
        let last = self.times.last().copied().unwrap_or(f64::NAN);
        let (events, others) = (events as f64, others as f64);
        let (imbalance, variance) = self.imbalance();
        vec![
            value, order, pairs, events, others, incidence, followed, last, imbalance, variance,
        ]
    }
}
