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
    finished(seen, total, used)
}

/// The same for `(row, weight)`, where `set` gives a row's actual (0) or predicted (1) classes.
pub fn count_sets(
    rows: impl Iterator<Item = (usize, f64)>,
    set: impl Fn(usize, usize, &mut Vec<usize>),
) -> Vec<Class> {
    let mut seen: HashMap<usize, Class> = HashMap::new();
    let (mut total, mut used, mut actual, mut predicted) = (0.0, 0, Vec::new(), Vec::new());
    for (row, weight) in rows.filter(|row| row.1 > 0.0) {
        (total, used) = (total + weight, used + 1);
        set(0, row, &mut actual);
        set(1, row, &mut predicted);
        for code in &actual {
            let class = seen.entry(*code).or_default();
            class.rows += 1;
            match predicted.binary_search(code) {
                Ok(_) => class.tp += weight,
                Err(_) => class.fn_ += weight,
            }
        }
        for code in predicted
            .iter()
            .filter(|code| actual.binary_search(code).is_err())
        {
            let class = seen.entry(*code).or_default();
            class.rows += 1;
            class.fp += weight;
        }
    }
    finished(seen, total, used)
}

fn finished(seen: HashMap<usize, Class>, total: f64, used: usize) -> Vec<Class> {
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
