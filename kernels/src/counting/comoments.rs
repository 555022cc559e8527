//! Sums of every product of four coordinates of a row. The first coordinate is 1, so they include
//! the sums of all lower orders. From them follow the variance, skew and kurtosis of any smooth
//! function of the rows' sums.
//!
//! The other coordinates are the row's weight, if it has one, and that times each term's distance
//! from an origin, and perhaps its square. A state is the origins and then the sums.

/// Which coordinates there are.
pub struct Shape {
    /// For each term, whether its square is a coordinate too.
    squared: Vec<bool>,
    /// The place of the weight: 0 where it is the constant.
    weight: usize,
    pub width: usize,
    /// Every `i <= j <= k <= l`, in order.
    products: Vec<[usize; 4]>,
}

impl Shape {
    pub fn new(squared: &[bool], weighted: bool) -> Self {
        let weight = usize::from(weighted);
        let width = 1 + weight + squared.iter().map(|&s| 1 + usize::from(s)).sum::<usize>();
        let every = (0..width.pow(4)).map(|at| digits(at, width));
        Self {
            squared: squared.to_vec(),
            weight,
            width,
            products: every.filter(|product| product.is_sorted()).collect(),
        }
    }

    pub fn terms(&self) -> usize {
        self.squared.len()
    }

    pub fn sums(&self) -> usize {
        self.products.len()
    }

    pub fn products(&self) -> &[[usize; 4]] {
        &self.products
    }

    /// From a state about 0, the mean of each term. False if any is so far from 0, beside the
    /// term's spread, that the sums of its powers have lost digits.
    pub fn means(&self, state: &[f64], means: &mut [f64]) -> bool {
        let sums = &state[self.terms()..];
        let pair = |i: usize, j: usize| sums[self.products.partition_point(|p| p < &[0, 0, i, j])];
        let (w, mut at, mut is_near) = (self.weight, self.weight + 1, true);
        for (mean, &squared) in means.iter_mut().zip(&self.squared) {
            *mean = if pair(0, w) > 0.0 {
                pair(0, at) / pair(0, w)
            } else {
                0.0
            };
            let offset = *mean * *mean * pair(w, w);
            let spread = pair(at, at) - 2.0 * *mean * pair(w, at) + offset;
            is_near &=
                offset <= 16.0 * spread && sums.iter().take(self.sums()).all(|s| s.is_finite());
            at += 1 + usize::from(squared);
        }
        is_near
    }

    /// Adds a row of coordinates that stands for `times` units.
    #[inline(always)]
    pub fn add<const N: usize>(&self, sums: &mut [f64], row: &[f64; N], times: f64) {
        // A width known when compiling lets these loops be unrolled.
        let (width, mut at) = (if N < MOST { N } else { self.width }, 0);
        for i in 0..width {
            for j in i..width {
                for k in j..width {
                    let three = times * row[i] * row[j] * row[k];
                    for l in k..width {
                        sums[at + l - k] += three * row[l];
                    }
                    at += width - k;
                }
            }
        }
    }

    /// For each coordinate about origins that are `shifts` lower: what it is made of now.
    fn moved(&self, shifts: impl Iterator<Item = f64>) -> Vec<Vec<(usize, f64)>> {
        let mut parts: Vec<_> = (0..=self.weight).map(|i| vec![(i, 1.0)]).collect();
        for (shift, &squared) in shifts.zip(&self.squared) {
            let at = parts.len();
            parts.push(vec![(at, 1.0), (self.weight, shift)]);
            if squared {
                parts.push(vec![
                    (at + 1, 1.0),
                    (at, 2.0 * shift),
                    (self.weight, shift * shift),
                ]);
            }
        }
        parts
    }

    /// One state from several, about the origins of the one with most units.
    pub fn merge(&self, states: &[&[f64]]) -> Vec<f64> {
        let terms = self.terms();
        let largest = states.iter().max_by(|a, b| a[terms].total_cmp(&b[terms]));
        self.about(largest.map_or(&[], |state| &state[..terms]), states)
    }

    /// One state from several, about some origins.
    pub fn about(&self, origins: &[f64], states: &[&[f64]]) -> Vec<f64> {
        let (terms, width) = (self.terms(), self.width);
        let mut merged = origins.to_vec();
        merged.resize(terms + self.sums(), 0.0);
        let place = |product: [usize; 4]| product.iter().fold(0, |at, i| at * width + i);
        let mut full = vec![0.0; width.pow(4)];
        for state in states.iter().filter(|state| state[terms] != 0.0) {
            let (origins, sums) = merged.split_at_mut(terms);
            let parts = self.moved(state.iter().zip(&*origins).map(|(own, new)| own - new));
            for (&product, &sum) in self.products.iter().zip(&state[terms..]) {
                full[place(product)] = sum;
            }
            for (sum, &[i, j, k, l]) in sums.iter_mut().zip(&self.products) {
                for (&(a, p), &(b, q)) in pairs(&parts[i], &parts[j]) {
                    for (&(c, r), &(d, s)) in pairs(&parts[k], &parts[l]) {
                        let mut product = [a, b, c, d];
                        product.sort_unstable();
                        *sum += p * q * r * s * full[place(product)];
                    }
                }
            }
        }
        merged
    }
}

/// The most coordinates.
pub const MOST: usize = 12;

fn digits(at: usize, base: usize) -> [usize; 4] {
    [3, 2, 1, 0].map(|power| at / base.pow(power) % base)
}

fn pairs<'a, T>(first: &'a [T], second: &'a [T]) -> impl Iterator<Item = (&'a T, &'a T)> {
    first
        .iter()
        .flat_map(move |a| second.iter().map(move |b| (a, b)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn state(shape: &Shape, rows: &[[f64; 3]], origins: [f64; 2]) -> Vec<f64> {
        let mut sums = vec![0.0; shape.sums()];
        for &[weight, a, b] in rows {
            let (a, b) = (a - origins[0], b - origins[1]);
            let row = [1.0, weight, weight * a, weight * b, weight * b * b];
            shape.add(&mut sums, &row, 1.0);
        }
        [origins.to_vec(), sums].concat()
    }

    #[test]
    fn parts_about_other_origins_merge_to_the_whole() {
        let shape = Shape::new(&[false, true], true);
        let rows = [[1.0, 3.0, -2.0], [2.0, 5.0, 4.0], [3.0, -1.0, 1.0]];
        let parts = [
            state(&shape, &rows[..1], [7.0, -3.0]),
            state(&shape, &rows[1..], [1.0, 2.0]),
        ];
        assert_eq!(
            shape.merge(&[&parts[0], &parts[1]]),
            state(&shape, &rows, [1.0, 2.0])
        );
    }
}
