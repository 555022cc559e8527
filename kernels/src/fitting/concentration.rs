//! How much of an amount the highest predictions hold.

use super::Case;

/// Twice the area between the Lorenz curve and the diagonal. The predictions fall.
pub fn gini(cases: &[Case]) -> f64 {
    let (mut area, mut amount, mut weight) = (0.0, 0.0, 0.0);
    for tie in cases.chunk_by(|a, b| a.predicted == b.predicted) {
        let width: f64 = tie.iter().map(|case| case.weight).sum();
        let rise: f64 = tie.iter().map(|case| case.weight * case.actual).sum();
        area += width * (2.0 * amount + rise);
        (amount, weight) = (amount + rise, weight + width);
    }
    area / amount / weight - 1.0
}
