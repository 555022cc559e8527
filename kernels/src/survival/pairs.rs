//! The pairs of an event and a row that outlasted it, and the share that the risks put in order.

use std::ops::Range;

use super::prefix_sums::PrefixSums;

/// A row in one word, since the work is bound by memory. Its place is the number of distinct times
/// of an event that it outlasted.
#[derive(Clone, Copy)]
pub struct Placed(pub u32);

impl Placed {
    pub fn new(place: u32, is_case: bool) -> Self {
        Self(place << 2 | u32::from(is_case) << 1)
    }

    /// Saying whether its risk equals that of the row before.
    pub fn tied(self, is_tied: bool) -> Self {
        Self(self.0 | u32::from(is_tied))
    }

    fn place(self) -> usize {
        (self.0 >> 2) as usize
    }

    pub fn is_case(self) -> bool {
        self.0 & 2 != 0
    }
}

/// Rows from the highest risk down.
pub struct Pairs {
    pub rows: Vec<Placed>,
    pub weights: Option<Vec<f64>>,
    /// By place, what multiplies the pairs of an event.
    pub factors: Option<Vec<f64>>,
    pub last: usize,
}

impl Pairs {
    fn weight(&self, i: usize) -> f64 {
        self.weights.as_ref().map_or(1.0, |weights| weights[i])
    }

    fn factor(&self, i: usize) -> f64 {
        let factor = self.factors.as_ref().map(|by| by[self.rows[i].place()]);
        f64::from(self.rows[i].is_case()) * factor.unwrap_or(1.0)
    }

    fn ties(&self) -> impl DoubleEndedIterator<Item = Range<usize>> {
        let runs = self.rows.chunk_by(|_, next| next.0 & 1 == 1);
        runs.map(|run| {
            let start = (run.as_ptr().addr() - self.rows.as_ptr().addr()) / size_of::<Placed>();
            start..start + run.len()
        })
    }

    /// By place, the weight of the events before it and of the rows after it; and of all pairs.
    fn margins(&self) -> (Vec<[f64; 2]>, f64) {
        let mut margins = vec![[0.0; 2]; self.last + 1];
        for (i, row) in self.rows.iter().enumerate() {
            let own = &mut margins[row.place()];
            *own = [
                own[0] + self.weight(i) * self.factor(i),
                own[1] + self.weight(i),
            ];
        }
        let (mut earlier, mut later, mut pairs) = (0.0, 0.0, 0.0);
        for own in &mut margins {
            pairs += earlier * own[1];
            earlier += std::mem::replace(&mut own[0], earlier);
        }
        for own in margins.iter_mut().rev() {
            later += std::mem::replace(&mut own[1], later);
        }
        (margins, pairs)
    }

    /// The weight of the pairs in order. Each row is told that of the riskier events before it.
    fn agreeing(&self, mut tell: impl FnMut(usize, f64)) -> f64 {
        let mut sum = 0.0;
        let held = |i: usize| (self.rows[i].place(), self.weight(i) * self.factor(i));
        PrefixSums::new(self.last).walk(self.ties(), held, |i, riskier| {
            sum += self.weight(i) * riskier;
            tell(i, riskier);
        });
        sum
    }

    /// The share in order, and the weight of all pairs.
    pub fn concordance(&self) -> (f64, f64) {
        let (agreeing, pairs) = rayon::join(|| self.agreeing(|_, _| ()), || self.margins().1);
        (agreeing / pairs, pairs)
    }

    /// Fills `out` with the derivative in each row's weight. Gives the part that it has as an event.
    pub fn influence(&self, out: &mut [f64]) -> Vec<f64> {
        let safer = || {
            let mut found = vec![0.0; self.rows.len()];
            let held = |i: usize| (self.last - self.rows[i].place(), self.weight(i));
            PrefixSums::new(self.last).walk(self.ties().rev(), held, |i, sum| found[i] = sum);
            found
        };
        let riskier = || (self.agreeing(|i, sum| out[i] = sum), self.margins());
        let ((agreeing, (margins, pairs)), mut as_event) = rayon::join(riskier, safer);
        let value = agreeing / pairs;
        for (i, (out, own)) in out.iter_mut().zip(&mut as_event).enumerate() {
            let [earlier, later] = margins[self.rows[i].place()];
            *own = self.factor(i) * (*own - value * later) / pairs;
            *out = (*out - value * earlier) / pairs + *own;
        }
        as_event
    }
}
