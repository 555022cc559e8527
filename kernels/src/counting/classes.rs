//! One-against-the-rest counts for every class of an open set of labels.

use foldhash::{HashMap, HashMapExt};

#[derive(Clone, Copy, Default)]
pub struct Class {
    pub code: usize,
    pub tp: f64,
    pub fp: f64,
    pub fn_: f64,
    pub tn: f64,
    rows: usize,
}

/// The classes seen among rows of `(actual, predicted, weight)`, in the order of their codes.
pub fn count(rows: impl Iterator<Item = (usize, usize, f64)>) -> Vec<Class> {
    let mut seen: HashMap<usize, Class> = HashMap::new();
    let (mut total, mut used) = (0.0, 0);
    for (actual, predicted, weight) in rows.filter(|row| row.2 > 0.0) {
        (total, used) = (total + weight, used + 1);
        let class = seen.entry(actual).or_default();
        class.rows += 1;
        if actual == predicted {
            class.tp += weight;
        } else {
            class.fn_ += weight;
            let other = seen.entry(predicted).or_default();
            other.rows += 1;
            other.fp += weight;
        }
    }
    let finish = |(code, class): (usize, Class)| {
        // Subtraction leaves dust where there are no true negatives, which would hide a 0/0.
        let rest = (total - class.tp - class.fp - class.fn_).max(0.0);
        let tn = if class.rows == used { 0.0 } else { rest };
        Class { code, tn, ..class }
    };
    let mut classes: Vec<Class> = seen.into_iter().map(finish).collect();
    classes.sort_unstable_by_key(|class| class.code);
    classes
}
