//! Discounted cumulative gain, with tied rows sharing their places.

use crate::sorting::sorted::Sorted;
use crate::sorting::steps::Path;

fn discount(place: f64) -> f64 {
    1.0 / (place + 1.0).log2()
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

/// The discounts of the whole places `first..=last`. Long runs, which large weights give, are
/// summed by the Euler-Maclaurin formula.
fn whole_places(first: f64, last: f64) -> f64 {
    const DIRECT: f64 = 1024.0;
    let count = (last - first + 1.0).clamp(0.0, DIRECT);
    let direct: f64 = (0..count as u32)
        .map(|i| discount(first + f64::from(i)))
        .sum();
    if last < first + DIRECT {
        return direct;
    }
    let primitive = |x: f64| log_integral(x) + 1.0 / (24.0 * x * x.ln().powi(2));
    direct + std::f64::consts::LN_2 * (primitive(last + 1.5) - primitive(first + DIRECT + 0.5))
}

/// The discount earned between two depths, where place `i` covers depths from `i - 1` to `i`.
fn between(from: f64, to: f64) -> f64 {
    let (first, last) = (from.floor() + 1.0, to.ceil());
    if last <= first {
        return (to - from) * discount(first);
    }
    (first - from) * discount(first)
        + whole_places(first + 1.0, last - 1.0)
        + (to - last + 1.0) * discount(last)
}

/// The gain of the top `depth` of a group's weight.
pub fn discounted(
    sorted: &Sorted<2>,
    group: usize,
    gains: &[f64],
    weights: &[f64],
    depth: f64,
) -> f64 {
    let mass = |item: &[u64; 2]| {
        let row = item[1] as usize;
        (weights[row] * gains[row], weights[row])
    };
    let mut total = 0.0;
    Path::new(sorted, group, mass).steps(|a, b| {
        if b.tp != a.tp && a.fp < depth && b.fp > a.fp {
            total += (b.tp - a.tp) / (b.fp - a.fp) * between(a.fp, b.fp.min(depth));
        }
    });
    total
}
