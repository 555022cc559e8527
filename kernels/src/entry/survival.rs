//! Measures of times to an event. The inputs of each are the event, the time and the risk.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use polars_core::prelude::*;
use rayon::prelude::*;
use serde::Deserialize;

use super::{ordered, ranks};
use crate::input::columns::Numbers;
use crate::input::layout::{Cases, Layout, float_fields, floats, transpose};
use crate::sorting::sorted::{Bucket, Payload, Sorted, is_positive, is_tied};
use crate::survival::Subject;
use crate::survival::measures::{Cohort, FIGURES, Measure};
use crate::survival::pairs::{Pairs, Placed};
use crate::system::abi::Kernel;
use crate::system::memory::zeroed;

/// The word of a row that lacks a time, an event or any weight.
const LEFT_OUT: u32 = u32::MAX;

/// Both orders of the rows, and a word for each row that carries the one over to the other.
struct Orders {
    by_time: Sorted<2>,
    by_risk: Sorted<2>,
    /// Each row is in one group, so no two threads write the same one.
    words: Vec<AtomicU32>,
}

impl Orders {
    fn new(cases: &Cases) -> PolarsResult<Self> {
        let rows = cases.groups.rows;
        polars_ensure!(rows < 1 << 30, ComputeError: "over 2^30 rows");
        Ok(Self {
            by_time: ranks::sort(cases, Payload::Row)?,
            by_risk: ordered::sort(cases, 2)?,
            words: (0..rows).into_par_iter().map(|_| LEFT_OUT.into()).collect(),
        })
    }

    /// Stores the word for a censoring or an event, which `words` gives for each time and its rows.
    fn along_time(&self, group: usize, mut words: impl FnMut(f64, &[[u64; 2]]) -> [u32; 2]) {
        for bucket in self.by_time.buckets(group).iter().rev() {
            for tie in bucket.items.chunk_by(is_tied).rev() {
                let words = words(bucket.score(&tie[0]), tie);
                for item in tie {
                    let word = words[usize::from(is_positive(item))];
                    self.words[item[1] as usize].store(word, Relaxed);
                }
            }
        }
    }

    /// From the highest risk down, what `made` gives for each row's number, word and risk, and
    /// whether that equals the one before.
    fn along_risk<T: Send>(
        &self,
        group: usize,
        made: impl Fn(usize, u32, f64, bool) -> T + Sync,
    ) -> Vec<T> {
        let of_bucket = |bucket: &Bucket<2>| {
            let (mut found, mut before) = (Vec::with_capacity(bucket.items.len()), f64::NAN);
            for item in bucket.items {
                let (row, risk) = (item[1] as usize, bucket.score(item));
                let word = self.words[row].load(Relaxed);
                if word != LEFT_OUT {
                    found.push(made(row, word, risk, risk == before));
                    before = risk;
                }
            }
            found
        };
        let parts: Vec<_> = self
            .by_risk
            .buckets(group)
            .par_iter()
            .map(of_bucket)
            .collect();
        let mut all = Vec::with_capacity(parts.iter().map(Vec::len).sum());
        parts.into_iter().for_each(|part| all.extend(part));
        all
    }

    fn rows(&self, group: usize) -> Vec<u32> {
        self.along_risk(group, |row, _, _, _| row as u32)
    }

    /// The subjects, and the distinct times.
    fn subjects(&self, group: usize, weights: Option<&[f64]>) -> (Vec<Subject>, Vec<f64>) {
        let mut times = Vec::new();
        self.along_time(group, |time, _| {
            let step = times.len() as u32;
            times.push(time);
            [2 * step, 2 * step + 1]
        });
        let subject = |row: usize, word: u32, risk: f64, _| Subject {
            risk,
            weight: weights.map_or(1.0, |weights| weights[row]),
            step: word / 2,
            has_event: word % 2 == 1,
        };
        (self.along_risk(group, subject), times)
    }

    /// Harrell's concordance needs no estimate of the censoring, which would triple its time.
    fn pairs(&self, group: usize, weights: Option<&[f64]>) -> Pairs {
        let mut last = 0;
        self.along_time(group, |_, tie| {
            let place = last;
            last += u32::from(tie.iter().any(is_positive));
            [Placed::new(last, false).0, Placed::new(place, true).0]
        });
        Pairs {
            rows: self.along_risk(group, |_, word, _, is_tied| Placed(word).tied(is_tied)),
            weights: weights.map(|weights| self.along_risk(group, |row, _, _, _| weights[row])),
            factors: None,
            last: last as usize,
        }
    }
}

/// As `FIGURES`, without those of the censoring.
fn harrell(pairs: &Pairs) -> Vec<f64> {
    let (value, weight) = pairs.concordance();
    let events = pairs.rows.iter().filter(|row| row.is_case()).count();
    let mut figures = vec![value, value, weight, events as f64, pairs.rows.len() as f64];
    figures.resize(FIGURES.len(), f64::NAN);
    figures
}

#[derive(Deserialize)]
pub struct Survival {
    layout: Layout,
    measure: Measure,
    at: Option<f64>,
}

impl Kernel for Survival {
    fn dtype(&self, inputs: &[Field]) -> PolarsResult<DataType> {
        self.layout.dtype(inputs, float_fields(FIGURES))
    }

    fn run(&self, inputs: &[Series]) -> PolarsResult<Series> {
        let (cases, at) = (self.layout.open(inputs)?, self.at.unwrap_or(f64::INFINITY));
        let (orders, weights) = (
            Orders::new(&cases)?,
            cases.weight.as_ref().map(Numbers::to_vec),
        );
        let found: Vec<_> = if cases.is_resampled() {
            let ((subjects, times), rows) = (orders.subjects(0, None), orders.rows(0));
            cases.each(&cases.weights(), |_, _, weights| {
                let drawn = subjects.iter().zip(&rows).map(|(&each, &row)| Subject {
                    weight: weights[row as usize],
                    ..each
                });
                let drawn: Vec<_> = drawn.filter(|each| each.weight > 0.0).collect();
                Cohort::new(&drawn, &times, at).figures(self.measure)
            })
        } else {
            let of = |&group: &usize| {
                if self.measure == Measure::Harrell {
                    return harrell(&orders.pairs(group, weights.as_deref()));
                }
                let (subjects, times) = orders.subjects(group, weights.as_deref());
                Cohort::new(&subjects, &times, at).figures(self.measure)
            };
            cases.shown.par_iter().map(of).collect()
        };
        cases.finish(transpose(&float_fields(FIGURES), &found))
    }
}

/// For each row, the measure's derivative in its weight; or without one, its weight for censoring.
#[derive(Deserialize)]
pub struct SurvivalRows {
    layout: Layout,
    measure: Option<Measure>,
    at: Option<f64>,
}

impl Kernel for SurvivalRows {
    fn dtype(&self, _: &[Field]) -> PolarsResult<DataType> {
        Ok(DataType::Float64)
    }

    fn run(&self, inputs: &[Series]) -> PolarsResult<Series> {
        let (cases, at) = (self.layout.open(inputs)?, self.at.unwrap_or(f64::INFINITY));
        let (orders, weights) = (
            Orders::new(&cases)?,
            cases.weight.as_ref().map(Numbers::to_vec),
        );
        let of = |group: usize| {
            if self.measure == Some(Measure::Harrell) {
                let pairs = orders.pairs(group, weights.as_deref());
                let mut out = zeroed(pairs.rows.len());
                pairs.influence(&mut out);
                return out;
            }
            let (subjects, times) = orders.subjects(group, weights.as_deref());
            let cohort = Cohort::new(&subjects, &times, at);
            match self.measure {
                Some(measure) => cohort.influence(measure),
                None => subjects.iter().map(|s| cohort.inverse_chance(s)).collect(),
            }
        };
        let each = |&group: &usize| (of(group), orders.rows(group));
        let found: Vec<(Vec<f64>, _)> = cases.shown.par_iter().map(each).collect();
        let mut values = zeroed(cases.groups.rows);
        for (own, rows) in found {
            for (value, row) in own.into_iter().zip(rows) {
                values[row as usize] = value;
            }
        }
        Ok(floats("", values))
    }
}
