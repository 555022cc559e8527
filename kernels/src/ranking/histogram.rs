//! Histograms of scores that need no range in advance, and merge exactly.
//!
//! A bin is the scores that share their leading bits, so bins narrow toward 0. From 0.5 to 1 the
//! bits are those of `1 - score`, so they narrow toward 1 as well.

use serde::Deserialize;

use crate::sorting::sorted::Sorted;
use crate::sorting::steps::{Point, own_mass};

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
    let mut merged = collapse(bins.into_iter(), bits);
    merged.shrink_to_fit();
    merged
}

/// What to assume of the order inside a bin that holds more than one score.
#[derive(Clone, Copy, Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
pub enum Order {
    Tied,
    Best,
    Worst,
}

/// The path through the cutoffs. A point inside a bin has no cutoff.
pub fn path(bins: &[Bin], order: Order) -> Vec<Point> {
    let mut points = vec![Point::ORIGIN];
    for &[low, high, positives, negatives] in bins {
        let Point { tp, fp, .. } = points[points.len() - 1];
        let split = low < high && order != Order::Tied;
        let cutoff = if split { f64::NAN } else { low };
        let mut add = |tp, fp| points.push(Point { cutoff, tp, fp });
        match order {
            Order::Best if split => add(tp + positives, fp),
            Order::Worst if split => add(tp, fp + negatives),
            _ => {}
        }
        add(tp + positives, fp + negatives);
    }
    points
}
