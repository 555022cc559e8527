//! Deals whole clusters to parts, keeping each part near its share of every stratum.

use crate::sampling::quotas::largest_remainder;
use crate::sampling::random::Stream;

/// Changes to try. A random deal is off by few clusters, so this need not grow with their number.
const TRIES: usize = 300_000;

/// The strata of one cluster, with its number of rows in each.
pub type Cluster = Vec<(usize, f64)>;

/// For each part, its rows beyond its share: in each stratum, and last in all together.
struct Excess {
    of_part: Vec<Vec<f64>>,
    totals: Vec<f64>,
}

impl Excess {
    /// Adds or removes a cluster, and gives the change in the chi-squared distance from the shares.
    fn change(&mut self, part: usize, cluster: &Cluster, sign: f64) -> f64 {
        let all = (self.totals.len() - 1, cluster.iter().map(|c| c.1).sum());
        let step = |&(stratum, rows): &(usize, f64)| {
            let excess = &mut self.of_part[part][stratum];
            *excess += sign * rows;
            sign * rows * (2.0 * *excess - sign * rows) / self.totals[stratum]
        };
        cluster.iter().chain([&all]).map(step).sum()
    }

    fn shift(&mut self, cluster: &Cluster, from: usize, to: usize) -> f64 {
        self.change(from, cluster, -1.0) + self.change(to, cluster, 1.0)
    }
}

/// A random deal, improved by moves and swaps. No part is empty if there are enough clusters.
pub fn deal(clusters: &[Cluster], strata: usize, ratios: &[u64], seed: u64) -> Vec<u16> {
    let (count, parts) = (clusters.len(), ratios.len());
    let mut random = Stream::new(seed, 0);
    let shares = largest_remainder(count.saturating_sub(parts), ratios);
    let hands = shares.iter().enumerate();
    let rest = hands.flat_map(|(part, &share)| std::iter::repeat_n(part, share));
    let mut part_of: Vec<usize> = (0..parts).chain(rest).take(count).collect();
    random.shuffle(&mut part_of);

    let mut totals = vec![0.0; strata + 1];
    for &(stratum, rows) in clusters.iter().flatten() {
        totals[stratum] += rows;
        totals[strata] += rows;
    }
    let whole: f64 = ratios.iter().map(|&ratio| ratio as f64).sum();
    let owed = |&ratio: &u64| totals.iter().map(|n| -n * ratio as f64 / whole).collect();
    let of_part = ratios.iter().map(owed).collect();
    let (mut excess, mut held) = (Excess { of_part, totals }, vec![0; parts]);
    for (cluster, &part) in clusters.iter().zip(&part_of) {
        excess.change(part, cluster, 1.0);
        held[part] += 1;
    }
    for attempt in 0..TRIES.min(200 * count * count.min(TRIES)) {
        let (one, other) = (random.below(count), random.below(count));
        let (from, to, swap) = (part_of[one], part_of[other], attempt % 2 == 1);
        if from == to || (!swap && held[from] == 1) {
            continue;
        }
        let back = if swap { &clusters[other] } else { &Vec::new() };
        if excess.shift(&clusters[one], from, to) + excess.shift(back, to, from) >= -1e-12 {
            excess.shift(&clusters[one], to, from);
            excess.shift(back, from, to);
        } else if swap {
            part_of.swap(one, other);
        } else {
            (part_of[one], held[from], held[to]) = (to, held[from] - 1, held[to] + 1);
        }
    }
    part_of.into_iter().map(|part| part as u16).collect()
}
