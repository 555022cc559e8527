//! Groups and sorts rows by score in one scatter.
//!
//! Each row goes to a bucket that belongs to its group and to a stretch of scores, small enough to
//! be sorted in the cache. Buckets are the unit of parallel work, so one large group uses every
//! core as well as many small ones do. They depend on the data alone, never on the thread count.

use std::hint::select_unpredictable;
use std::ops::Range;

use rayon::prelude::*;

use crate::input::columns::{BLOCK, Numbers, blocks};
use crate::input::groups::Groups;
use crate::sorting::sort::{Scratch, sort};
use crate::system::cpu::{prefetch_next, vectorised};
use crate::system::memory::{filled, pieces, starts, stride};

/// Rows per bucket to aim for.
const BUCKET: usize = 16384;
/// A group has at most `2^FINE` buckets for either sign of score.
const FINE: u32 = 11;
/// Leading bits of a key that select a linear piece of the estimated distribution.
const PIECE: u32 = 16;
const SAMPLE: usize = 1 << 15;

/// An integer that rises as the score falls. Its top bit is set for negative scores.
#[inline(always)]
fn key(score: f64) -> u64 {
    let bits = (score + 0.0).to_bits(); // Adding zero makes -0 tie with 0.
    bits ^ (!((bits as i64) >> 63) as u64 >> 1)
}

/// The columns to sort. A row is left out when one is null or NaN, or its weight is not positive.
#[derive(Clone, Copy)]
pub struct Rows<'a> {
    pub score: &'a Numbers,
    pub label: Option<&'a Numbers>,
    pub weight: Option<&'a Numbers>,
}

/// An item's first word is its key, less the sign that its bucket knows, then its label in the
/// lowest bit. A second word holds this.
#[derive(Clone, Copy, PartialEq)]
pub enum Payload {
    Weight,
    Row,
}

pub fn is_positive<const W: usize>(item: &[u64; W]) -> bool {
    item[0] & 1 == 1
}

pub fn is_tied<const W: usize>(a: &[u64; W], b: &[u64; W]) -> bool {
    (a[0] ^ b[0]) <= 1
}

pub struct Bucket<'a, const W: usize> {
    pub items: &'a [[u64; W]],
    /// What turns the key of an item back into the bits of its score.
    flip: u64,
}

impl<const W: usize> Bucket<'_, W> {
    pub fn score(&self, item: &[u64; W]) -> f64 {
        f64::from_bits(crate::sorting::sort::key(item) ^ self.flip)
    }
}

/// Maps a group and a key to a bucket, in order.
struct Router {
    /// The first bucket of each group, and log2 of the buckets it has for either sign.
    groups: Vec<(u32, u32)>,
    /// For each piece, in 32 bits each: the share of its sign's sample before it, and in it.
    pieces: Vec<u64>,
    buckets: usize,
}

impl Router {
    fn new(groups: &Groups, score: &Numbers) -> Self {
        let mut buckets = 0;
        let place = |&size: &usize| {
            let bits = (size / BUCKET).next_power_of_two().ilog2().min(FINE);
            buckets += 2 << bits;
            ((buckets - (2 << bits)) as u32, bits)
        };
        let groups: Vec<_> = groups.sizes.iter().map(place).collect();
        let mut pieces = Vec::new();
        if buckets > 2 * groups.len() {
            pieces = vec![0; 1 << PIECE];
            let (rows, mut value) = (score.len(), [0.0]);
            for row in (0..rows).step_by((rows / SAMPLE).max(16) | 1) {
                score.floats(row, &mut value);
                pieces[(key(value[0]) >> (64 - PIECE)) as usize] += 1;
            }
            for half in pieces.chunks_mut(1 << (PIECE - 1)) {
                let sampled: u64 = half.iter().sum();
                let (unit, mut before) = (u64::from(u32::MAX) / sampled.max(1), 0);
                for piece in half {
                    let within = *piece * unit;
                    *piece = before << 32 | within;
                    before += within;
                }
            }
        }
        Self {
            groups,
            pieces,
            buckets,
        }
    }

    /// Look-ups and arithmetic have loops of their own, so that the arithmetic vectorises.
    #[inline(always)]
    fn route(&self, groups: &[u32], keys: &[u64; BLOCK], buckets: &mut [u32; BLOCK]) {
        let Ok(pieces) = <&[u64; 1 << PIECE]>::try_from(self.pieces.as_slice()) else {
            // No group is large, so each has one bucket for either sign.
            for ((to, key), group) in buckets.iter_mut().zip(keys).zip(groups) {
                *to = 2 * group + (key >> 63) as u32;
            }
            return;
        };
        let mut places: [u64; BLOCK] =
            std::array::from_fn(|i| pieces[(keys[i] >> (64 - PIECE)) as usize]);
        for (place, key) in places.iter_mut().zip(keys) {
            let (before, within) = (*place >> 32, *place & 0xFFFF_FFFF);
            *place = (key >> 63 << 32) | (before + ((within * (key << PIECE >> 32)) >> 32));
        }
        let bucket = |(first, bits): (u32, u32), place: u64| first + (place >> (32 - bits)) as u32;
        let rows = buckets.iter_mut().zip(&places);
        match *self.groups {
            [only] => rows.for_each(|(to, &place)| *to = bucket(only, place)),
            ref all => (rows.zip(groups))
                .for_each(|((to, &place), &g)| *to = bucket(all[g as usize], place)),
        }
    }
}

/// One block of rows, read and routed.
struct Block {
    score: [f64; BLOCK],
    label: [f64; BLOCK],
    weight: [f64; BLOCK],
    /// Keys at first, and then the first words of items.
    word: [u64; BLOCK],
    bucket: [u32; BLOCK],
}

impl Block {
    fn new() -> Self {
        Self {
            score: [0.0; BLOCK],
            label: [0.0; BLOCK],
            weight: [1.0; BLOCK],
            word: [0; BLOCK],
            bucket: [0; BLOCK],
        }
    }

    /// Rows to leave out go to one extra bucket at the end, which keeps the loops free of branches.
    #[inline(always)]
    fn load(&mut self, span: Range<usize>, rows: Rows, groups: &Groups, router: &Router) {
        let (first, length) = (span.start, span.len());
        rows.score.floats(first, &mut self.score[..length]);
        if let Some(label) = rows.label {
            label.floats(first, &mut self.label[..length]);
        }
        if let Some(weight) = rows.weight {
            weight.floats(first, &mut self.weight[..length]);
        }
        // Loops over the whole block vectorise; what they do past `length` is never read.
        for i in 0..BLOCK {
            self.word[i] = key(self.score[i]);
        }
        router.route(groups.of_block(span), &self.word, &mut self.bucket);
        for i in 0..BLOCK {
            let usable = !(self.score[i] + self.label[i]).is_nan() & (self.weight[i] > 0.0);
            self.bucket[i] = select_unpredictable(usable, self.bucket[i], router.buckets as u32);
        }
    }

    #[inline(always)]
    fn join_labels(&mut self) {
        for i in 0..BLOCK {
            self.word[i] = self.word[i] << 1 | u64::from(self.label[i] == 1.0);
        }
    }
}

/// Every group's rows, from the highest score to the lowest.
pub struct Sorted<const W: usize> {
    items: Vec<[u64; W]>,
    starts: Vec<usize>,
    groups: Vec<(u32, u32)>,
}

impl<const W: usize> Sorted<W> {
    pub fn new(groups: &Groups, rows: Rows, payload: Payload) -> Self {
        let router = Router::new(groups, rows.score);
        let stride = stride(groups.rows, router.buckets);
        let tasks = groups.rows.div_ceil(stride);
        let spans = |task: usize| blocks(task * stride..groups.rows.min((task + 1) * stride));

        let count = |task| {
            let (mut block, mut counts) = (Block::new(), vec![0u32; router.buckets + 1]);
            vectorised(
                #[inline(always)]
                || {
                    for span in spans(task) {
                        block.load(span.clone(), rows, groups, &router);
                        for &bucket in &block.bucket[..span.len()] {
                            counts[bucket as usize] += 1;
                        }
                    }
                },
            );
            counts
        };
        let counts: Vec<Vec<u32>> = (0..tasks).into_par_iter().map(count).collect();
        let sizes = |bucket: usize| counts.iter().map(move |task| task[bucket] as usize);
        let starts = starts((0..router.buckets).map(|bucket| sizes(bucket).sum()));

        let mut items = filled([0u64; W], groups.rows);
        let mut slots: Vec<Vec<_>> = counts.iter().map(|c| Vec::with_capacity(c.len())).collect();
        let mut rest = items.as_mut_slice();
        for bucket in 0..=router.buckets {
            for (slots, size) in slots.iter_mut().zip(sizes(bucket)) {
                slots.push(rest.split_off_mut(..size).unwrap_or_default().iter_mut());
            }
        }
        let scatter = |(task, mut slots): (usize, Vec<std::slice::IterMut<[u64; W]>>)| {
            let mut block = Block::new();
            vectorised(
                #[inline(always)]
                || {
                    for span in spans(task) {
                        block.load(span.clone(), rows, groups, &router);
                        block.join_labels();
                        let slots = slots.as_mut_slice();
                        for i in 0..span.len().min(BLOCK) {
                            let second = match payload {
                                Payload::Weight => block.weight[i].to_bits(),
                                Payload::Row => (span.start + i) as u64,
                            };
                            if let Some(item) = slots[block.bucket[i] as usize].next() {
                                // There are too many buckets for the processor to see each one's stream.
                                prefetch_next(item);
                                *item = std::array::from_fn(|word| [block.word[i], second][word]);
                            }
                        }
                    }
                },
            )
        };
        slots.into_par_iter().enumerate().for_each(scatter);

        let buckets = pieces(&mut items, starts.windows(2).map(|ends| ends[1] - ends[0]));
        let buckets = buckets.into_par_iter();
        buckets.for_each_init(Scratch::default, |scratch, bucket| sort(bucket, scratch));
        Self {
            items,
            starts,
            groups: router.groups,
        }
    }

    /// The buckets of a group that hold any rows, highest scores first.
    pub fn buckets(&self, group: usize) -> Vec<Bucket<'_, W>> {
        let (first, bits) = self.groups[group];
        let ends = self.starts[first as usize..].windows(2).take(2 << bits);
        let used = ends.enumerate().filter(|(_, ends)| ends[0] < ends[1]);
        used.map(|(i, ends)| Bucket {
            items: &self.items[ends[0]..ends[1]],
            flip: if i >> bits == 0 {
                u64::MAX >> 1
            } else {
                1 << 63
            },
        })
        .collect()
    }
}
