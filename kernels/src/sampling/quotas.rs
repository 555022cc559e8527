//! How many rows each part gets.

use std::cmp::Reverse;

use crate::sampling::random::mix;

/// The whole rows that each part is owed out of `size`, and the remainders, in units of the total.
fn divide(size: usize, ratios: &[u64]) -> (Vec<usize>, Vec<i128>) {
    let total: i128 = ratios.iter().map(|&ratio| i128::from(ratio)).sum();
    let owed = ratios.iter().map(|&ratio| i128::from(ratio) * size as i128);
    owed.map(|owed| ((owed / total) as usize, owed % total))
        .unzip()
}

/// Gives the rows left over to the largest remainders, and among equals to the least `rank`.
fn round<R: Ord>(size: usize, ratios: &[u64], rank: impl Fn(usize) -> R) -> Vec<usize> {
    let (mut counts, remainders) = divide(size, ratios);
    let mut parts: Vec<usize> = (0..ratios.len()).collect();
    parts.sort_by_key(|&part| (Reverse(remainders[part]), rank(part)));
    let left = size - counts.iter().sum::<usize>();
    parts[..left].iter().for_each(|&part| counts[part] += 1);
    counts
}

pub fn largest_remainder(size: usize, ratios: &[u64]) -> Vec<usize> {
    round(size, ratios, |part| part)
}

/// The counts of each stratum. Each is its share rounded up or down, by largest remainder except
/// where that would take the parts' totals from theirs.
pub fn stratified(sizes: &[usize], ratios: &[u64], seed: u64) -> Vec<Vec<usize>> {
    let wanted = largest_remainder(sizes.iter().sum(), ratios);
    let mut excess: Vec<i64> = wanted.iter().map(|&count| -(count as i64)).collect();
    for &size in sizes {
        let floors = divide(size, ratios).0;
        (excess.iter_mut().zip(floors)).for_each(|(excess, n)| *excess += n as i64);
    }
    let mut table = Vec::with_capacity(sizes.len());
    for &size in sizes {
        let (counts, floors) = (round(size, ratios, |p| excess[p]), divide(size, ratios).0);
        (0..ratios.len()).for_each(|p| excess[p] += (counts[p] - floors[p]) as i64);
        table.push(counts);
    }
    // Strata that could round `to` up instead of `from`, those that it disturbs least first.
    let movable = |table: &[Vec<usize>], from: usize, to: usize| {
        let cost = |(stratum, counts): (usize, &Vec<usize>)| {
            let (floors, remainders) = divide(sizes[stratum], ratios);
            let free =
                counts[from] > floors[from] && counts[to] == floors[to] && remainders[to] > 0;
            let order = (
                remainders[from] - remainders[to],
                mix(mix(seed) ^ stratum as u64),
            );
            free.then_some((order, stratum))
        };
        let mut found: Vec<_> = table.iter().enumerate().filter_map(cost).collect();
        found.sort_unstable();
        found
            .into_iter()
            .map(|(_, stratum)| stratum)
            .collect::<Vec<_>>()
    };
    let parts = ratios.len();
    for from in 0..parts {
        for to in 0..parts {
            // Directly if possible, and else by way of a third part.
            for via in std::iter::once(to).chain((0..parts).filter(|&p| p != from && p != to)) {
                let needed = excess[from].min(-excess[to]);
                if needed <= 0 {
                    break;
                }
                let mut legs = vec![(from, via, movable(&table, from, via))];
                if via != to {
                    legs.push((via, to, movable(&table, via, to)));
                }
                let moves = legs
                    .iter()
                    .fold(needed as usize, |n, leg| n.min(leg.2.len()));
                for (from, to, strata) in legs {
                    for &stratum in &strata[..moves] {
                        table[stratum][from] -= 1;
                        table[stratum][to] += 1;
                    }
                }
                excess[from] -= moves as i64;
                excess[to] += moves as i64;
            }
        }
    }
    table
}

/// The part of each of some units in order, cut where the parts come nearest to their shares.
/// No part is empty if there are enough units.
pub fn in_order(sizes: &[usize], ratios: &[u64]) -> Vec<u16> {
    let wanted = largest_remainder(sizes.iter().sum(), ratios);
    let (mut part, mut boundary, mut before) = (0, wanted[0], 0);
    let place = |(unit, &size): (usize, &usize)| {
        let later = ratios.len() - 1 - part;
        let due = 2 * before + size > 2 * boundary || sizes.len() - unit <= later;
        if unit > 0 && later > 0 && due {
            part += 1;
            boundary += wanted[part];
        }
        before += size;
        part as u16
    };
    sizes.iter().enumerate().map(place).collect()
}
