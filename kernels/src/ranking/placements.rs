//! DeLong's placement values: each row's own share of the area under the ROC curve.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::sorting::sorted::{Sorted, is_positive, is_tied};
use crate::sorting::steps::{Path, by_label, each};

/// For a positive, the share of negatives that it outscores; for a negative, the share of positives
/// that outscore it. Ties count half. Rows that were left out get NaN.
pub fn placements(sorted: &Sorted<2>, rows: usize, weights: Option<&[f64]>) -> Vec<f64> {
    let weight = |item: &[u64; 2]| weights.map_or(1.0, |weights| weights[item[1] as usize]);
    let path = Path::new(sorted, 0, |item: &[u64; 2]| by_label(item, weight(item)));
    let end = path.end();
    let out: Vec<_> = (0..rows)
        .map(|_| AtomicU64::new(f64::NAN.to_bits()))
        .collect();
    each(path.buckets.len(), |stretch| {
        let mut ties = path.buckets[stretch].items.chunk_by(is_tied);
        path.walk(stretch, |run| {
            for (step, tie) in run.windows(2).zip(&mut ties) {
                let shares = [
                    (step[0].tp + step[1].tp) / (2.0 * end.tp),
                    1.0 - (step[0].fp + step[1].fp) / (2.0 * end.fp),
                ];
                for item in tie {
                    let share = shares[usize::from(is_positive(item))];
                    out[item[1] as usize].store(share.to_bits(), Relaxed);
                }
            }
        });
    });
    out.into_iter()
        .map(|bits| f64::from_bits(bits.into_inner()))
        .collect()
}
