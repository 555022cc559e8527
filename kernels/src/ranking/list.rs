//! Measures of one ranked list. Ties give the mean over their orders (McSherry and Najork 2008).

use serde::Deserialize;

use crate::ranking::places::Worth;

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Name {
    Precision,
    /// Of a share of the list.
    SharePrecision,
    Recall,
    Hit,
    ReciprocalRank,
    AveragePrecision,
    Linear,
    Exponential,
}

#[derive(Clone, Copy, Deserialize)]
pub struct Measure {
    name: Name,
    /// The depth, if it is not the whole list.
    at: Option<f64>,
}

/// Items of one score, some of which are relevant.
#[derive(Clone, Copy, Default)]
struct Tie {
    /// The weight before it, its own, and that of its relevant items.
    start: f64,
    size: f64,
    relevant: f64,
    /// Linear and exponential.
    gains: [f64; 2],
}

impl Tie {
    /// The weight of its relevant items above `depth`.
    fn found(&self, depth: f64) -> f64 {
        self.relevant * ((depth - self.start) / self.size).min(1.0)
    }

    /// The chance that a relevant item lies above `depth`, and the first one's reciprocal rank.
    fn first(&self, depth: f64) -> (f64, f64) {
        let (mut passed, mut unseen, mut hit, mut reciprocal) = (0.0, 1.0, 0.0, 0.0);
        while passed < self.size && self.start + passed < depth && unseen > 1e-17 {
            // Far down a huge tie, neighbouring places are taken together.
            let places = f64::floor(passed / 1e6).max(1.0);
            let left = self.size - passed - (places - 1.0) / 2.0;
            let each = (self.relevant / left).min(1.0);
            let chance = if left <= 1.0 {
                1.0
            } else {
                -(places * (-each).ln_1p()).exp_m1()
            };
            let counted = unseen * chance * ((depth - self.start - passed) / places).min(1.0);
            hit += counted;
            reciprocal += counted / (self.start + passed + (places + 1.0) / 2.0);
            (unseen, passed) = (unseen * (1.0 - chance), passed + places);
        }
        (hit, reciprocal)
    }

    /// The sum of the precisions at its relevant items, after `earlier` others.
    fn precisions(&self, depth: f64, earlier: f64) -> f64 {
        let end = depth.min(self.start + self.size);
        // The chance that another of its items is relevant, given that one is.
        let other = match self.size > 1.0 {
            true => ((self.relevant - 1.0) / (self.size - 1.0)).max(0.0),
            false => self.relevant / self.size,
        };
        let reciprocals = Worth::Reciprocal.between(self.start, end);
        let sum =
            other * (end - self.start) + (earlier + 1.0 - other * (self.start + 1.0)) * reciprocals;
        // Not `clamp`, which panics on the NaN that an infinite weight gives.
        f64::max(sum * self.relevant / self.size, 0.0).min(self.found(depth))
    }
}

#[derive(Default)]
pub struct List {
    ties: Vec<Tie>,
    /// The tie that is being filled.
    open: Tie,
    /// The grade and weight of each relevant item, ranked or not.
    grades: Vec<(f64, f64)>,
}

fn gains(grade: f64) -> [f64; 2] {
    [
        grade,
        if grade == 1.0 {
            1.0
        } else {
            grade.exp2() - 1.0
        },
    ]
}

impl List {
    pub fn clear(&mut self) {
        self.ties.clear();
        self.grades.clear();
        self.open = Tie::default();
    }

    /// An item that was judged, and perhaps not retrieved.
    pub fn judge(&mut self, grade: f64, weight: f64) {
        if grade > 0.0 && weight > 0.0 {
            self.grades.push((grade, weight));
        }
    }

    /// The next item down the list. It ties with those since `end_tie`.
    pub fn rank(&mut self, grade: f64, weight: f64) {
        self.open.size += weight;
        if grade > 0.0 && weight > 0.0 {
            self.open.relevant += weight;
            let gains = gains(grade);
            (0..2).for_each(|i| self.open.gains[i] += gains[i] * weight);
        }
    }

    pub fn end_tie(&mut self) {
        if self.open.relevant > 0.0 {
            self.ties.push(self.open);
        }
        self.open = Tie {
            start: self.open.start + self.open.size,
            ..Tie::default()
        };
    }

    fn normalised_gain(&mut self, depth: f64, kind: usize) -> f64 {
        let earned =
            |from: f64, size: f64| Worth::Logarithmic.between(from, depth.min(from + size));
        let ties = self.ties.iter().take_while(|tie| tie.start < depth);
        let gain: f64 = ties
            .map(|t| t.gains[kind] / t.size * earned(t.start, t.size))
            .sum();
        self.grades.sort_unstable_by(|a, b| b.0.total_cmp(&a.0));
        let (mut best, mut start) = (0.0, 0.0);
        for alike in self.grades.chunk_by(|a, b| a.0 == b.0) {
            if start >= depth {
                break;
            }
            let size: f64 = alike.iter().map(|item| item.1).sum();
            (best, start) = (
                best + gains(alike[0].0)[kind] * earned(start, size),
                start + size,
            );
        }
        if best.is_finite() {
            gain / best
        } else {
            f64::NAN
        }
    }

    /// NaN where it divides by the relevant items, and there are none.
    pub fn measure(&mut self, measure: Measure) -> f64 {
        let (length, at) = (self.open.start, measure.at.unwrap_or(f64::INFINITY));
        let depth = if let Name::SharePrecision = measure.name {
            at * length
        } else {
            at
        };
        let ties = || self.ties.iter().take_while(|tie| tie.start < depth);
        let found = || ties().map(|tie| tie.found(depth)).sum::<f64>();
        let relevant = || self.grades.iter().map(|item| item.1).sum::<f64>();
        let first = || ties().next().map_or((0.0, 0.0), |tie| tie.first(depth));
        let value = match measure.name {
            Name::SharePrecision if length == 0.0 => 0.0,
            Name::Precision | Name::SharePrecision => found() / depth,
            Name::Recall => found() / relevant(),
            Name::Hit => first().0,
            Name::ReciprocalRank => first().1,
            Name::AveragePrecision => {
                let add = |(sum, earlier), tie: &Tie| {
                    (sum + tie.precisions(depth, earlier), earlier + tie.relevant)
                };
                ties().fold((0.0, 0.0), add).0 / relevant()
            }
            Name::Linear => self.normalised_gain(depth, 0),
            Name::Exponential => self.normalised_gain(depth, 1),
        };
        // An empty sum is -0.
        value + 0.0
    }
}
