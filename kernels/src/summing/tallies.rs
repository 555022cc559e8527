//! What is kept of each group as blocks go by: a few floats for each statistic, side by side.

use serde::Deserialize;

use super::program::{Lane, ONES, Register, fill, pick};
use crate::counting::comoments::{MOST, Shape};
use crate::input::columns::BLOCK;

/// The numbers are those of registers. Null rows are left out.
#[derive(Clone, Deserialize)]
#[serde(tag = "tally", content = "of", rename_all = "snake_case")]
pub enum Request {
    Sum(usize),
    /// The sum of a condition that most blocks never meet.
    Rare(usize),
    /// Above 0 in some group if any row is null, NaN, or outside a closed range.
    Outside(usize, f64, f64),
    Min(usize),
    Max(usize),
    /// A term, and its weight.
    Variance(usize, usize),
    /// Terms, their weight, which terms are squared too, and whether the weights are of cases.
    CoMoments(Vec<usize>, usize, Vec<bool>, bool),
}

pub struct Tally {
    pub request: Request,
    /// Where its floats start among those of a group, and how many there are.
    pub start: usize,
    pub width: usize,
    pub shape: Option<Shape>,
}

/// One block's rows, and the table that they are added to.
pub struct Target<'a> {
    pub table: &'a mut [f64],
    /// For each row, where the floats of its group start.
    pub places: &'a [u32],
    pub is_one_group: bool,
}

const LANES: usize = 16;

/// In lanes, so that it vectorises and rounding errors grow slowly.
#[inline(always)]
fn folded(values: &[f64], zero: f64, join: impl Fn(f64, f64) -> f64) -> f64 {
    let (mut lanes, (whole, rest)) = ([zero; LANES], values.as_chunks::<LANES>());
    for chunk in whole {
        (0..LANES).for_each(|i| lanes[i] = join(lanes[i], chunk[i]));
    }
    lanes.iter().chain(rest).fold(zero, |a, &b| join(a, b))
}

#[inline(always)]
fn total(values: &[f64]) -> f64 {
    folded(values, 0.0, |a, b| a + b)
}

/// The values, with `filler` for nulls.
#[inline(always)]
fn filled<'a>(register: &'a Register, filler: f64, spare: &'a mut Lane) -> &'a Lane {
    if !register.has_nulls {
        return &register.values;
    }
    let valid = register.valid();
    fill(spare, |i| pick(valid[i] == 1.0, register.values[i], filler));
    spare
}

/// These pass over a NaN in `b`, as Polars does.
#[inline(always)]
fn lower(a: f64, b: f64) -> f64 {
    pick(b < a, b, a)
}

#[inline(always)]
fn higher(a: f64, b: f64) -> f64 {
    pick(b > a, b, a)
}

/// Chan's update of a weight, an origin, the mean's distance from it, and the sum of squares.
/// The mean itself would lose the digits that matter under a large offset.
#[inline(always)]
fn pool(state: &mut [f64], [weight, origin, shift, squares]: [f64; 4]) {
    if weight == 0.0 {
        return;
    }
    if state[0] == 0.0 {
        state[1] = origin;
    }
    let (distance, both) = (origin - state[1] + shift - state[2], state[0] + weight);
    let step = distance * (weight / both);
    state[3] += squares + state[0] * distance * step;
    (state[0], state[2]) = (both, state[2] + step);
}

impl Target<'_> {
    #[inline(always)]
    fn join(&mut self, at: usize, values: &Lane, zero: f64, join: impl Fn(f64, f64) -> f64) {
        let values = &values[..self.places.len()];
        if self.is_one_group {
            let state = &mut self.table[self.places[0] as usize + at];
            *state = join(*state, folded(values, zero, &join));
            return;
        }
        let table = &mut self.table[at..];
        for (&place, &value) in self.places.iter().zip(values) {
            table[place as usize] = join(table[place as usize], value);
        }
    }

    /// Each row is visited once for all of them, since its group's floats may be far from the cache.
    #[inline(always)]
    fn scatter<const N: usize>(&mut self, at: usize, lanes: &[&Lane]) {
        let lanes: [&Lane; N] = std::array::from_fn(|k| lanes[k]);
        for (i, &place) in self.places.iter().enumerate().take(BLOCK) {
            let state = &mut self.table[place as usize + at..][..N];
            (0..N).for_each(|k| state[k] += lanes[k][i]);
        }
    }

    /// Adds the rows to the first float of their groups, and `sums` to those that follow.
    #[inline(always)]
    pub fn add_up(&mut self, sums: &[usize], registers: &[Register], spares: &mut [Lane]) {
        let each = sums
            .iter()
            .zip(spares)
            .map(|(&x, spare)| filled(&registers[x], 0.0, spare));
        if self.is_one_group {
            let state = &mut self.table[self.places[0] as usize..];
            state[0] += self.places.len() as f64;
            for (sum, values) in state[1..].iter_mut().zip(each) {
                *sum += total(&values[..self.places.len()]);
            }
            return;
        }
        let lanes: Vec<_> = [&ONES].into_iter().chain(each).collect();
        for (i, some) in lanes.chunks(6).enumerate() {
            match some.len() {
                1 => self.scatter::<1>(6 * i, some),
                2 => self.scatter::<2>(6 * i, some),
                3 => self.scatter::<3>(6 * i, some),
                4 => self.scatter::<4>(6 * i, some),
                5 => self.scatter::<5>(6 * i, some),
                _ => self.scatter::<6>(6 * i, some),
            }
        }
    }

    #[inline(always)]
    fn variance(&mut self, at: usize, term: &Register, weight: &Register, spare: &mut Lane) {
        let (x, rows, mut w) = (&term.values, self.places.len(), [0.0; BLOCK]);
        let (p, q) = (term.valid(), weight.valid());
        fill(&mut w, |i| pick(p[i] * q[i] == 1.0, weight.values[i], 0.0));
        if !self.is_one_group {
            for (i, &place) in self.places.iter().enumerate() {
                pool(
                    &mut self.table[place as usize + at..][..4],
                    [w[i], x[i], 0.0, 0.0],
                );
            }
            return;
        }
        let heaviest = folded(&w[..rows], f64::NEG_INFINITY, higher);
        let origin = x[w.iter().position(|&w| w == heaviest).unwrap_or(0)];
        let sum = total(&w[..rows]);
        fill(spare, |i| pick(w[i] == 0.0, 0.0, w[i] * (x[i] - origin)));
        let shift = total(&spare[..rows]) / sum;
        fill(spare, |i| {
            pick(w[i] == 0.0, 0.0, w[i] * (x[i] - origin - shift).powi(2))
        });
        let state = &mut self.table[self.places[0] as usize + at..][..4];
        pool(state, [sum, origin, shift, total(&spare[..rows])]);
    }

    /// The state starts with the origins, which are set beforehand.
    #[inline(always)]
    fn comoments<const N: usize>(&mut self, tally: &Tally, registers: &[Register]) {
        let (Request::CoMoments(terms, weight, squared, of_cases), Some(shape)) =
            (&tally.request, &tally.shape)
        else {
            return;
        };
        let (weight, rows) = (&registers[*weight], self.places.len());
        let (valid, table) = (weight.valid(), &mut self.table[tally.start..]);
        let is_used = |i: usize| (valid[i] == 1.0) & (weight.values[i] > 0.0);
        let (mut coordinates, mut times) = ([[1.0; BLOCK]; N], [0.0; BLOCK]);
        let mut next = 1 + usize::from(*of_cases);
        if *of_cases {
            fill(&mut times, |i| pick(is_used(i), 1.0, 0.0));
            fill(&mut coordinates[1], |i| {
                pick(is_used(i), weight.values[i], 0.0)
            });
        } else {
            fill(&mut times, |i| pick(is_used(i), weight.values[i], 0.0));
        }
        for (term, (&register, &is_squared)) in terms.iter().zip(squared).enumerate() {
            let (mut distances, x) = ([0.0; BLOCK], &registers[register].values);
            if self.is_one_group {
                distances.fill(table[self.places[0] as usize + term]);
            } else {
                let places = distances.iter_mut().zip(self.places);
                places.for_each(|(origin, &place)| *origin = table[place as usize + term]);
            }
            for i in 0..BLOCK {
                distances[i] = pick(is_used(i), x[i] - distances[i], 0.0);
            }
            for from in [usize::from(*of_cases), next]
                .into_iter()
                .take(1 + usize::from(is_squared))
            {
                let (known, rest) = coordinates.split_at_mut(next);
                fill(&mut rest[0], |i| known[from][i] * distances[i]);
                next += 1;
            }
        }
        let table = &mut table[terms.len()..];
        if self.is_one_group {
            let sums = table[self.places[0] as usize..].iter_mut();
            let mut product = [0.0; BLOCK];
            for (sum, factors) in sums.zip(shape.products()) {
                let [a, b, c, d] = factors.map(|k| &coordinates[k]);
                fill(&mut product, |i| times[i] * a[i] * b[i] * c[i] * d[i]);
                *sum += total(&product[..rows]);
            }
            return;
        }
        for (i, &place) in self.places.iter().enumerate().take(BLOCK) {
            let row: [f64; N] =
                std::array::from_fn(|k| if k == 0 { 1.0 } else { coordinates[k][i] });
            shape.add(&mut table[place as usize..][..shape.sums()], &row, times[i]);
        }
    }
}

impl Tally {
    pub fn new(request: &Request, start: usize) -> Self {
        let (width, shape) = match request {
            Request::Variance(..) => (4, None),
            Request::CoMoments(_, _, squared, of_cases) => {
                let shape = Shape::new(squared, *of_cases);
                (shape.terms() + shape.sums(), Some(shape))
            }
            _ => (1, None),
        };
        let request = request.clone();
        Self {
            request,
            start,
            width,
            shape,
        }
    }

    /// Its floats before any row.
    pub fn zero(&self) -> f64 {
        match self.request {
            Request::Min(_) => f64::INFINITY,
            Request::Max(_) => f64::NEG_INFINITY,
            _ => 0.0,
        }
    }

    #[inline(always)]
    pub fn add(&self, target: &mut Target, registers: &[Register], spare: &mut Lane) {
        let (at, zero, plus) = (self.start, self.zero(), |a: f64, b: f64| a + b);
        match self.request {
            Request::Sum(_) => {} // See `add_up`.
            Request::Outside(x, low, high) => {
                let values = &registers[x].values[..target.places.len()];
                let is_inside = values
                    .iter()
                    .fold(true, |all, &v| all & (v >= low) & (v <= high));
                if !is_inside || registers[x].has_nulls {
                    target.table[target.places[0] as usize + at] += 1.0;
                }
            }
            Request::Rare(x) => {
                let values = filled(&registers[x], zero, spare);
                if total(values) != 0.0 {
                    target.join(at, values, zero, plus);
                }
            }
            Request::Min(x) => target.join(at, filled(&registers[x], zero, spare), zero, lower),
            Request::Max(x) => target.join(at, filled(&registers[x], zero, spare), zero, higher),
            Request::Variance(x, w) => target.variance(at, &registers[x], &registers[w], spare),
            Request::CoMoments(..) => match self.shape.as_ref().map_or(0, |shape| shape.width) {
                2 => target.comoments::<2>(self, registers),
                3 => target.comoments::<3>(self, registers),
                4 => target.comoments::<4>(self, registers),
                5 => target.comoments::<5>(self, registers),
                _ => target.comoments::<MOST>(self, registers),
            },
        }
    }

    /// Adds the floats of later rows of one group to those of earlier ones.
    pub fn merge(&self, state: &mut [f64], later: &[f64]) {
        let (state, later) = (&mut state[self.start..][..self.width], &later[self.start..]);
        match self.request {
            Request::Min(_) => state[0] = lower(state[0], later[0]),
            Request::Max(_) => state[0] = higher(state[0], later[0]),
            Request::Variance(..) => pool(state, [later[0], later[1], later[2], later[3]]),
            _ => {
                let origins = self.shape.as_ref().map_or(0, Shape::terms);
                let sums = state.iter_mut().zip(later).skip(origins);
                sums.for_each(|(sum, more)| *sum += more);
            }
        }
    }

    /// NaN for the extreme or the variance of no rows.
    pub fn value(&self, group: &[f64]) -> f64 {
        let state = &group[self.start..];
        match self.request {
            Request::Variance(..) => state[3] / state[0],
            Request::Min(_) | Request::Max(_) if state[0] == self.zero() => f64::NAN,
            _ => state[0],
        }
    }
}
