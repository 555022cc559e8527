//! Histograms of scores that need no range in advance, and merge exactly.
//!
//! A bin is the scores that share their leading bits, so bins narrow toward 0. From 0.5 to 1 the
//! bits are those of `1 - score`, so they narrow toward 1 as well.

use crate::sorted::Sorted;
use crate::steps::own_mass;

/// The lowest and highest score seen, and the weight of positives and of negatives.
pub type Bin = [f64; 4];

/// `bits` is log2 of the number of bins in each doubling.
fn code(score: f64, bits: u32) -> u64 {
    let near_one = (0.5..1.0).contains(&score);
    let value = if near_one { 1.0 - score } else { score + 0.0 };
    value.to_bits() >> (52 - bits) << 1 | u64::from(near_one)
}

/// Joins the neighbours that share a bin, among entries whose scores fall.
fn collapse(entries: impl Iterator<Item = Bin>, bits: u32) -> Vec<Bin> {
    let (mut bins, mut last) = (Vec::<Bin>::new(), 0);
    for entry in entries {
        let code = code(entry[0], bits);
        match bins.last_mut() {
            Some(bin) if code == last => {
                *bin = [
                    entry[0],
                    bin[1].max(entry[1]),
                    bin[2] + entry[2],
                    bin[3] + entry[3],
                ];
            }
            _ => bins.push(entry),
        }
        last = code;
    }
    bins
}

pub fn of_rows<const W: usize>(sorted: &Sorted<W>, group: usize, bits: u32) -> Vec<Bin> {
    let buckets = sorted.buckets(group);
    let entries = buckets.iter().flat_map(|bucket| {
        bucket.items.iter().map(|item| {
            let (score, (positive, negative)) = (bucket.score(item), own_mass(item));
            [score, score, positive, negative]
        })
    });
    collapse(entries, bits)
}

/// One histogram from several laid end to end. The stable sort merges them as runs.
pub fn merge(mut bins: Vec<Bin>, bits: u32) -> Vec<Bin> {
    bins.sort_by(|a, b| b[0].total_cmp(&a[0]));
    collapse(bins.into_iter(), bits)
}
