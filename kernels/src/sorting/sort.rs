//! Sorts one bucket, which normally fits in the cache.

use rayon::prelude::*;

use crate::system::cpu::vectorised;

/// Below this, setting up a counting pass costs more than comparing.
const SMALL: usize = 48;
/// Above this a bucket has outgrown the cache: scores are tied, or crowded on a tiny range.
const LARGE: usize = 1 << 18;
/// The longest unsorted run that is left to insertion.
const RUN: u32 = 24;

/// The first word, less the label in its lowest bit. Tied scores need no order among themselves.
#[inline(always)]
pub fn key<const W: usize>(item: &[u64; W]) -> u64 {
    item[0] >> 1
}

#[derive(Default)]
pub struct Scratch<const W: usize> {
    items: Vec<[u64; W]>,
    slots: Vec<u32>,
}

/// Sorts by key. Those in a bucket are spread nearly evenly, so one counting pass over their
/// leading bits leaves each within a few places of home.
pub fn sort<const W: usize>(items: &mut [[u64; W]], scratch: &mut Scratch<W>) {
    vectorised(
        #[inline(always)]
        || by_counting(items, scratch),
    )
}

#[inline(always)]
fn by_counting<const W: usize>(items: &mut [[u64; W]], scratch: &mut Scratch<W>) {
    let length = items.len();
    if length <= SMALL {
        return items.sort_unstable_by_key(|item| item[0]);
    }
    // Both checks stop at once on shuffled scores.
    if items.is_sorted_by_key(key) {
        return;
    }
    if items.is_sorted_by(|a, b| key(a) >= key(b)) {
        return items.reverse();
    }
    if length > LARGE {
        return items.par_sort_unstable_by_key(key);
    }
    let span = |(low, high): (u64, u64), key: u64| (low.min(key), high.max(key));
    let (low, high) = items.iter().map(key).fold((u64::MAX, 0), span);
    let bits = length.ilog2() + 1;
    let shift = (64 - (high - low).leading_zeros()).saturating_sub(bits);
    let slot = |item: &[u64; W]| ((key(item) - low) >> shift) as usize;

    let slots = &mut scratch.slots;
    slots.clear();
    slots.resize(((high - low) >> shift) as usize + 1, 0);
    items.iter().for_each(|item| slots[slot(item)] += 1);
    let (mut next, mut longest) = (0, 0);
    for count in slots.iter_mut() {
        longest = longest.max(*count);
        next += std::mem::replace(count, next);
    }
    if scratch.items.len() < length {
        scratch.items.resize(length, [0; W]);
    }
    let spread = &mut scratch.items[..length];
    for item in items.iter() {
        let place = &mut slots[slot(item)];
        spread[*place as usize] = *item;
        *place += 1;
    }
    if longest > RUN && shift > 0 {
        let (mut start, mut inner) = (0, Scratch::default());
        for &end in slots.iter() {
            if end - start > RUN {
                sort(&mut spread[start as usize..end as usize], &mut inner);
            }
            start = end;
        }
    }
    insert(spread, items);
}

/// Insertion sort from `from` into `to`. The two largest items so far stay in registers, so the
/// usual move of one or two places needs no branch.
#[inline(always)]
fn insert<const W: usize>(from: &[[u64; W]], to: &mut [[u64; W]]) {
    let order = |a: [u64; W], b: [u64; W]| {
        let swap = b[0] < a[0];
        let pick = |x: [u64; W], y: [u64; W]| -> [u64; W] {
            std::array::from_fn(|i| std::hint::select_unpredictable(swap, x[i], y[i]))
        };
        (pick(b, a), pick(a, b))
    };
    let (mut second, mut first) = order(from[0], from[1]);
    for (done, &item) in from[2..].iter().enumerate() {
        let (lower, top) = order(first, item);
        let (lowest, middle) = order(second, lower);
        (second, first) = (middle, top);
        let mut place = done;
        while place > 0 && key(&to[place - 1]) > key(&lowest) {
            to[place] = to[place - 1];
            place -= 1;
        }
        to[place] = lowest;
    }
    let end = to.len();
    (to[end - 2], to[end - 1]) = (second, first);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sampling::random::mix;

    /// Sorts items made from their places, and compares with the standard library.
    fn check(length: usize, word: impl Fn(u64) -> u64) {
        let mut items: Vec<[u64; 2]> = (0..length as u64).map(|i| [word(i), i]).collect();
        let mut expected = items.clone();
        sort(&mut items, &mut Scratch::default());
        assert!(
            items.is_sorted_by_key(key),
            "{length} items are out of order"
        );
        items.sort_unstable();
        expected.sort_unstable();
        assert!(items == expected, "{length} items have changed");
    }

    #[test]
    fn sorts_every_shape_at_every_threshold() {
        for length in [0, 1, 2, SMALL, SMALL + 1, 1000, LARGE, LARGE + 1] {
            check(length, mix);
            check(length, |i| mix(i) % 14);
            check(length, |i| mix(i) >> (mix(i + 1) % 64));
            check(length, |i| if i == 7 { u64::MAX } else { mix(i) % 4096 });
            check(length, |i| i);
            check(length, |i| u64::MAX - i);
        }
    }
}
