//! Weighted quantiles.

use crate::sorting::sorted::Sorted;
use crate::sorting::steps::Path;

/// The value with `level` of the weight below it, or the midpoint where two share that claim. So
/// whole weights act as repeated rows, and level 0.5 is the usual median.
pub fn quantile(sorted: &Sorted<2>, group: usize, weights: &[f64], level: f64) -> f64 {
    let path = Path::new(sorted, group, |item: &[u64; 2]| {
        (weights[item[1] as usize], 0.0)
    });
    let total = path.end().tp;
    // Sums of fractional weights meet the target only to within rounding.
    let (above, slack) = ((1.0 - level) * total, 1e-13 * total);
    let (mut high, mut low) = (f64::NAN, f64::NAN);
    path.steps(|before, after| {
        if after.tp > before.tp && after.tp >= above - slack && before.tp <= above + slack {
            high = high.max(after.cutoff);
            low = after.cutoff;
        }
    });
    high.midpoint(low)
}
