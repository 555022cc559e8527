//! Sums over the places of a list, which weights can make fractional or very many.

/// What a place is worth.
#[derive(Clone, Copy)]
pub enum Worth {
    /// The discount of cumulative gain.
    Logarithmic,
    Reciprocal,
}

/// The logarithmic integral, less a constant, by its power series in `ln x`.
fn log_integral(x: f64) -> f64 {
    let (log, mut term, mut sum) = (x.ln(), 1.0, 0.0);
    for k in 1..4096 {
        term *= log / f64::from(k);
        sum += term / f64::from(k);
        if term < sum * 1e-18 {
            break;
        }
    }
    log.ln() + sum
}

impl Worth {
    fn of(self, place: f64) -> f64 {
        match self {
            Self::Logarithmic => 1.0 / (place + 1.0).log2(),
            Self::Reciprocal => 1.0 / place,
        }
    }

    /// The sum up to a place, less a constant, by the Euler-Maclaurin formula.
    fn up_to(self, place: f64) -> f64 {
        match self {
            Self::Logarithmic => {
                let x = place + 1.5;
                std::f64::consts::LN_2 * (log_integral(x) + 1.0 / (24.0 * x * x.ln().powi(2)))
            }
            Self::Reciprocal => (place + 0.5).ln() + 1.0 / (24.0 * (place + 0.5).powi(2)),
        }
    }

    /// Of the whole places `first..=last`.
    fn of_whole(self, first: f64, last: f64) -> f64 {
        const DIRECT: f64 = 1024.0;
        let count = (last - first + 1.0).clamp(0.0, DIRECT);
        let direct: f64 = (0..count as u32)
            .map(|i| self.of(first + f64::from(i)))
            .sum();
        if last < first + DIRECT {
            return direct;
        }
        direct + self.up_to(last) - self.up_to(first + DIRECT - 1.0)
    }

    /// Earned between two depths, where place `i` covers depths from `i - 1` to `i`.
    pub fn between(self, from: f64, to: f64) -> f64 {
        let (first, last) = (from.floor() + 1.0, to.ceil());
        if last <= first {
            return (to - from) * self.of(first);
        }
        (first - from) * self.of(first)
            + self.of_whole(first + 1.0, last - 1.0)
            + (to - last + 1.0) * self.of(last)
    }
}
