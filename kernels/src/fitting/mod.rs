//! Fits of what happened on what was predicted.

pub mod concentration;
pub mod isotonic;
pub mod line;

#[derive(Clone, Copy)]
pub struct Case {
    pub actual: f64,
    pub predicted: f64,
    pub weight: f64,
}

#[cfg(test)]
fn cases(pairs: &[(f64, f64)]) -> Vec<Case> {
    let case = |&(actual, predicted): &(f64, f64)| Case {
        actual,
        predicted,
        weight: 1.0,
    };
    pairs.iter().map(case).collect()
}
