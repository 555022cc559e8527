//! The path through the cutoffs without a sort of every row, for rare positives or few scores.
//!
//! Only some scores are sorted, the knots. Every row is then counted at a knot or between two.

use std::hint::select_unpredictable;
use std::ops::Range;

use rayon::prelude::*;

use crate::input::columns::{BLOCK, Numbers, blocks};
use crate::input::groups::Groups;
use crate::sampling::random::mix;
use crate::sorting::steps::Point;
use crate::system::cpu::vectorised;
use crate::system::memory::stride;

/// Below this, a sort takes no longer than a look at a sample.
const FEWEST_ROWS: usize = 1 << 17;
/// Knots pay where there are at least this many rows for each.
const ROWS_PER_KNOT: usize = 48;
const SAMPLE: usize = 4096;

/// A score, its positives and its negatives.
type Tie = (f64, u32, u32);

pub struct Scored<'a> {
    pub groups: &'a Groups,
    pub label: &'a Numbers,
    pub score: &'a Numbers,
}

/// Where to start looking among a group's knots.
#[derive(Clone, Copy)]
struct Guide {
    high: f64,
    scale: f64,
    first_slot: u32,
    last_slot: u32,
    /// The place of the NaN that ends its knots.
    end: u32,
}

impl Guide {
    /// It never falls as the score does.
    #[inline(always)]
    fn slot(&self, score: f64) -> usize {
        let offset = ((self.high - score) * self.scale) as u32;
        (self.first_slot + offset.min(self.last_slot)) as usize
    }
}

struct Knots {
    /// Those of each group in turn, falling.
    scores: Vec<f64>,
    guides: Vec<Guide>,
    /// For each slot, the first knot that is not in an earlier one.
    firsts: Vec<u32>,
    /// The most knots in one slot.
    crowd: u32,
}

impl Knots {
    fn new(by_group: &[Vec<f64>]) -> Self {
        let (mut scores, mut guides, mut firsts, mut crowd) = (vec![], vec![], vec![], 0);
        for own in by_group {
            let (high, low) = (*own.first().unwrap_or(&0.0), *own.last().unwrap_or(&0.0));
            let (slots, scale) = (2 * own.len() + 1, 2.0 * own.len() as f64 / (high - low));
            let guide = Guide {
                high,
                scale: if scale.is_finite() { scale } else { 0.0 },
                first_slot: firsts.len() as u32,
                last_slot: slots as u32 - 1,
                end: (scores.len() + own.len()) as u32,
            };
            let (start, mut next) = (firsts.len(), scores.len() as u32);
            firsts.resize(start + slots, 0);
            own.iter().for_each(|&knot| firsts[guide.slot(knot)] += 1);
            for count in &mut firsts[start..] {
                crowd = crowd.max(*count);
                next += std::mem::replace(count, next);
            }
            scores.extend(own.iter().chain([&f64::NAN]));
            guides.push(guide);
        }
        Self {
            scores,
            guides,
            firsts,
            crowd,
        }
    }

    /// For each row, its group's first knot that is not above its score. The rows' searches take
    /// each step together, so that their loads overlap.
    #[inline(always)]
    fn find(&self, groups: &[u32], scores: &[f64], places: &mut [u32]) {
        let (mut open, mut count) = ([0u16; BLOCK], 0);
        for ((place, &group), &score) in places.iter_mut().zip(groups).zip(scores) {
            *place = self.firsts[self.guides[group as usize].slot(score)];
        }
        // Most rows are there already.
        for (i, (&place, &score)) in places.iter().zip(scores).enumerate() {
            open[count % BLOCK] = i as u16;
            count += usize::from(self.scores[place as usize] > score);
        }
        let mut step = (self.crowd + 1).next_power_of_two() / 2;
        while step > 0 {
            for i in open[..count].iter().map(|&i| usize::from(i)) {
                let end = self.guides[groups[i] as usize].end;
                let knot = self.scores[(places[i] + step - 1).min(end) as usize];
                places[i] += select_unpredictable(knot > scores[i], step, 0);
            }
            step /= 2;
        }
    }
}

fn falling(mut scores: Vec<f64>) -> Vec<f64> {
    scores.sort_unstable_by(|a, b| b.total_cmp(a));
    scores.dedup();
    scores
}

impl Scored<'_> {
    fn tasks(&self, slots: usize) -> impl ParallelIterator<Item = Range<usize>> {
        let (rows, stride) = (self.groups.rows, stride(self.groups.rows, slots));
        let task = move |i: usize| i * stride..rows.min((i + 1) * stride);
        (0..rows.div_ceil(stride)).into_par_iter().map(task)
    }

    fn sample(&self, column: &Numbers) -> Vec<f64> {
        let of = |i: usize| {
            let mut value = [0.0];
            column.floats(mix(i as u64) as usize % column.len(), &mut value);
            value[0]
        };
        (0..SAMPLE).map(of).filter(|v| !v.is_nan()).collect()
    }

    /// By group, the scores of the positives.
    fn of_positives(&self) -> Vec<Vec<f64>> {
        let of_task = |rows: Range<usize>| {
            let (mut found, mut labels, mut score) = (Vec::new(), [0.0; BLOCK], [0.0]);
            for block in blocks(rows) {
                self.label.floats(block.start, &mut labels[..block.len()]);
                for (row, _) in block.zip(&labels).filter(|&(_, &own)| own == 1.0) {
                    self.score.floats(row, &mut score);
                    found.extend((!score[0].is_nan()).then(|| (self.groups.of(row), score[0])));
                }
            }
            found
        };
        let mut by_group = vec![Vec::new(); self.groups.sizes.len()];
        for (group, score) in self.tasks(0).map(of_task).collect::<Vec<_>>().concat() {
            by_group[group].push(score);
        }
        by_group.into_par_iter().map(falling).collect()
    }

    /// Four counts for each knot: the negatives and positives just above it, and those at it.
    /// With `lists`, the rows that are at no knot are listed as well.
    #[inline(always)]
    fn count(
        &self,
        knots: &Knots,
        rows: Range<usize>,
        lists: bool,
    ) -> (Vec<u32>, Vec<(usize, Tie)>) {
        let (mut counts, mut strays) = (vec![0; 4 * knots.scores.len()], Vec::new());
        let (mut labels, mut scores, mut places) = ([0.0; BLOCK], [0.0; BLOCK], [0; BLOCK]);
        for block in blocks(rows) {
            let (groups, n) = (self.groups.of_block(block.clone()), block.len().min(BLOCK));
            self.label.floats(block.start, &mut labels[..n]);
            self.score.floats(block.start, &mut scores[..n]);
            knots.find(groups, &scores[..n], &mut places[..n]);
            for i in 0..n {
                let (place, is_positive) = (places[i] as usize, labels[i] == 1.0);
                let (is_at, is_used) = (
                    knots.scores[place] == scores[i],
                    !(scores[i] + labels[i]).is_nan(),
                );
                counts[4 * place + 2 * usize::from(is_at) + usize::from(is_positive)] +=
                    u32::from(is_used);
                if lists & is_used & !is_at {
                    let tie = (scores[i], is_positive.into(), (!is_positive).into());
                    strays.push((groups[i] as usize, tie));
                }
            }
        }
        (counts, strays)
    }

    /// Each group's points. The negatives between two knots make one step, which no measure can
    /// tell from many.
    fn counted(&self, by_group: &[Vec<f64>], lists: bool) -> Vec<Vec<Point>> {
        let knots = Knots::new(by_group);
        let of_task = |rows| {
            vectorised(
                #[inline(always)]
                || self.count(&knots, rows, lists),
            )
        };
        let parts: Vec<_> = self.tasks(4 * knots.scores.len()).map(of_task).collect();
        let count = |at: usize| parts.iter().map(|(counts, _)| counts[at]).sum::<u32>();
        let mut strays = vec![Vec::new(); by_group.len()];
        for &(group, tie) in parts.iter().flat_map(|(_, strays)| strays) {
            strays[group].push(tie);
        }
        let of_group = |((mut ties, own), guide): ((Vec<Tie>, &Vec<f64>), &Guide)| {
            for at in guide.end as usize - own.len()..=guide.end as usize {
                ties.extend((!lists).then(|| (f64::NAN, count(4 * at + 1), count(4 * at))));
                ties.push((knots.scores[at], count(4 * at + 3), count(4 * at + 2)));
            }
            ties.retain(|&(_, positives, negatives)| positives + negatives > 0);
            if lists {
                ties.sort_by(|a, b| b.0.total_cmp(&a.0));
            }
            let (mut points, mut last) = (vec![Point::ORIGIN], Point::ORIGIN);
            for tied in ties.chunk_by(|a, b| a.0 == b.0) {
                last.cutoff = tied[0].0;
                last.tp += tied.iter().map(|tie| f64::from(tie.1)).sum::<f64>();
                last.fp += tied.iter().map(|tie| f64::from(tie.2)).sum::<f64>();
                points.push(last);
            }
            points
        };
        let groups = strays.into_par_iter().zip(by_group).zip(&knots.guides);
        groups.map(of_group).collect()
    }

    /// None where a sort is cheaper. Rows have no weights.
    pub fn paths(&self) -> Option<Vec<Vec<Point>>> {
        let (groups, most) = (self.groups.sizes.len(), self.groups.rows / ROWS_PER_KNOT);
        if self.groups.rows < FEWEST_ROWS || groups > most {
            return None;
        }
        let sampled = self.sample(self.score);
        let (size, distinct) = (sampled.len(), falling(sampled));
        if distinct.len() <= size / 4 && distinct.len() * groups <= most {
            let finite: Vec<_> = distinct.into_iter().filter(|s| s.is_finite()).collect();
            return Some(self.counted(&vec![finite; groups], true));
        }
        // Average precision tells each positive from the next, so only positives can be the knots.
        let positives = self
            .sample(self.label)
            .iter()
            .filter(|&&l| l == 1.0)
            .count();
        (positives <= SAMPLE / ROWS_PER_KNOT).then(|| self.counted(&self.of_positives(), false))
    }
}
