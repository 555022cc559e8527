//! Isotonic regression by pooling adjacent violators, and the walk of the cumulative errors.

use super::Case;

/// Neighbouring predictions that get one fitted value.
#[derive(Clone, Copy)]
pub struct Block {
    pub low: f64,
    pub high: f64,
    pub weight: f64,
    /// The weighted sum of its actuals.
    amount: f64,
}

impl Block {
    pub fn observed(&self) -> f64 {
        self.amount / self.weight
    }
}

/// From the lowest predictions up. The predictions of `cases` fall.
pub fn blocks(cases: &[Case]) -> Vec<Block> {
    let mut blocks: Vec<Block> = Vec::new();
    for tie in cases.chunk_by(|a, b| a.predicted == b.predicted).rev() {
        let mut block = Block {
            low: tie[0].predicted,
            high: tie[0].predicted,
            weight: tie.iter().map(|case| case.weight).sum(),
            amount: tie.iter().map(|case| case.weight * case.actual).sum(),
        };
        while let Some(last) = blocks.pop_if(|last| last.observed() >= block.observed()) {
            block.low = last.low;
            block.weight += last.weight;
            block.amount += last.amount;
        }
        blocks.push(block);
    }
    blocks
}

/// Kuiper's statistic: the largest total error over any one range of predictions.
pub fn excursion(cases: &[Case]) -> f64 {
    let (mut total, mut least, mut most) = (0.0, 0.0_f64, 0.0_f64);
    let error = |case: &Case| case.weight * (case.actual - case.predicted);
    for tie in cases.chunk_by(|a, b| a.predicted == b.predicted) {
        total += tie.iter().map(error).sum::<f64>();
        (least, most) = (least.min(total), most.max(total));
    }
    most - least
}

#[cfg(test)]
mod tests {
    use super::super::cases;
    use super::*;

    #[test]
    fn violators_and_ties_are_pooled() {
        let given = cases(&[(1.0, 0.9), (0.0, 0.7), (1.0, 0.4), (0.0, 0.4), (0.0, 0.1)]);
        let found = blocks(&given).into_iter();
        let found: Vec<_> = found.map(|b| (b.low, b.high, b.observed())).collect();
        let expected = [(0.1, 0.1, 0.0), (0.4, 0.7, 1.0 / 3.0), (0.9, 0.9, 1.0)];
        assert_eq!(found, expected);
        assert!((excursion(&given) - 0.7).abs() < 1e-12);
    }
}
