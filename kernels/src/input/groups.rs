//! Turns key columns into dense group numbers, in the keys' sort order with nulls first.

use std::hash::Hash;
use std::ops::Range;
use std::sync::OnceLock;

use foldhash::{HashMap, HashMapExt};
use polars_core::prelude::*;
use rayon::prelude::*;

use crate::input::columns::{BLOCK, Numbers, blocks};
use crate::input::ranges::{KeyRanges, is_dense};
use crate::system::cpu::vectorised;
use crate::system::memory::{pieces, stride, zeroed};

/// A number below `count` for each row. Some numbers may be unused.
struct Codes {
    of_row: Vec<u32>,
    count: usize,
}

/// Codes for any values: each task numbers its own, and the distinct values are then ranked.
fn by_hashing<K: Copy + Hash + Ord + Send + Sync>(
    rows: usize,
    read: impl Fn(Range<usize>, &mut Vec<K>) + Sync,
) -> Codes {
    let stride = stride(rows, 0);
    let mut of_row = zeroed::<u32>(rows);
    let number = |(task, codes): (usize, &mut [u32])| {
        let (mut known, mut seen, mut values) = (HashMap::new(), Vec::new(), Vec::new());
        for block in blocks(0..codes.len()) {
            values.clear();
            let first = task * stride;
            read(first + block.start..first + block.end, &mut values);
            for (code, &value) in codes[block].iter_mut().zip(&values) {
                *code = *known.entry(value).or_insert_with(|| {
                    seen.push(value);
                    seen.len() as u32 - 1
                });
            }
        }
        seen
    };
    let seen: Vec<Vec<K>> = of_row
        .par_chunks_mut(stride)
        .enumerate()
        .map(number)
        .collect();
    let mut all = seen.concat();
    all.par_sort_unstable();
    all.dedup();
    let tasks = of_row.par_chunks_mut(stride).zip(&seen);
    tasks.for_each(|(codes, seen)| {
        let rank = |value| all.partition_point(|other| other < value) as u32;
        let ranks: Vec<u32> = seen.iter().map(rank).collect();
        codes.iter_mut().for_each(|c| *c = ranks[*c as usize]);
    });
    Codes {
        of_row,
        count: all.len(),
    }
}

/// Whole numbers that lie too far apart to be their own codes.
fn of_integers(key: &Series) -> PolarsResult<Codes> {
    let column = Numbers::new(key)?;
    // A UInt64 past 2^63 reads as negative; flipping its top bit restores the order.
    let flip = if key.dtype() == &DataType::UInt64 {
        i64::MIN
    } else {
        0
    };
    Ok(by_hashing(key.len(), |block, out| {
        let (mut values, mut again) = ([0; BLOCK], [0; BLOCK]);
        let (values, again) = (&mut values[..block.len()], &mut again[..block.len()]);
        column.integers(block.start, values, 0);
        if column.has_nulls {
            column.integers(block.start, again, 1);
        }
        let pairs = values.iter().zip(&*again);
        out.extend(pairs.map(|(v, w)| (!column.has_nulls || v == w).then_some(v ^ flip)));
    }))
}

fn of_ranges(ranges: &KeyRanges, rows: usize) -> Codes {
    let (mut of_row, stride) = (zeroed::<u32>(rows), stride(rows, 0));
    of_row
        .par_chunks_mut(stride)
        .enumerate()
        .for_each(|(task, codes)| {
            vectorised(
                #[inline(always)]
                || {
                    for block in blocks(0..codes.len()) {
                        ranges.codes(task * stride + block.start, 1, &mut codes[block]);
                    }
                },
            )
        });
    Codes {
        of_row,
        count: ranges.count,
    }
}

fn of_text(key: &StringChunked) -> Codes {
    let chunks: Vec<_> = key.downcast_iter().collect();
    let starts = crate::system::memory::starts(chunks.iter().map(|chunk| chunk.len()));
    let overlap = |block: Range<usize>| {
        let first = starts.partition_point(|&start| start <= block.start) - 1;
        let spans = chunks.iter().zip(starts.windows(2)).skip(first);
        spans
            .take_while(move |(_, span)| span[0] < block.end)
            .map(move |(&chunk, span)| {
                let rows = block.start.max(span[0]) - span[0]..block.end.min(span[1]) - span[0];
                (chunk, rows)
            })
    };
    let short = |chunk: &&polars_arrow::array::Utf8ViewArray| chunk.data_buffers().is_empty();
    if key.has_nulls() || !chunks.iter().all(short) {
        return by_hashing(key.len(), |block, out| {
            for (chunk, rows) in overlap(block) {
                out.extend(rows.map(|row| chunk.get(row)));
            }
        });
    }
    // Text of up to 12 bytes lies zero-padded in its view. Read big-endian, with the length last,
    // the view sorts as the text does.
    by_hashing(key.len(), |block, out| {
        for (chunk, rows) in overlap(block) {
            out.extend(chunk.views()[rows].iter().map(|view| {
                let words = [view.prefix, view.buffer_idx, view.offset].map(u32::to_be);
                let [a, b, c] = words.map(u64::from);
                (a << 32 | b, c << 32 | u64::from(view.length))
            }));
        }
    })
}

fn of_column(key: &Series) -> PolarsResult<Codes> {
    if let Some(ranges) = KeyRanges::of(std::slice::from_ref(key), 1, false)? {
        return Ok(of_ranges(&ranges, key.len()));
    }
    match key.dtype() {
        DataType::String => Ok(of_text(key.str()?)),
        DataType::Int128 => {
            let values: Vec<_> = key.i128()?.iter().collect();
            Ok(by_hashing(values.len(), |block, out| {
                out.extend_from_slice(&values[block])
            }))
        }
        dtype if dtype.is_integer() || dtype.is_bool() => of_integers(key),
        dtype => polars_bail!(ComputeError: "cannot group by {dtype}"),
    }
}

fn combine(mut major: Codes, minor: Codes) -> Codes {
    let rows = major.of_row.len();
    let count = major.count as u128 * minor.count as u128;
    if !is_dense(count, rows) {
        return by_hashing(rows, |block, out| {
            out.extend(block.map(|row| (major.of_row[row], minor.of_row[row])))
        });
    }
    let pairs = major.of_row.par_iter_mut().zip(&minor.of_row);
    let pairs = pairs.with_min_len(1 << 14);
    pairs.for_each(|(code, low)| *code = *code * minor.count as u32 + low);
    major.count = count as usize;
    major
}

/// Rows divided into groups, some of which may be empty.
pub struct Groups {
    /// For consecutive groups, made on first use.
    of_row: OnceLock<Vec<u32>>,
    pub sizes: Vec<usize>,
    /// A row of each group, from which to read its keys. Only for groups made from keys.
    pub witnesses: Vec<u32>,
    pub rows: usize,
}

impl Groups {
    pub fn single(rows: usize) -> Self {
        Self::consecutive(vec![rows])
    }

    pub fn consecutive(sizes: Vec<usize>) -> Self {
        Self {
            of_row: OnceLock::new(),
            rows: sizes.iter().sum(),
            sizes,
            witnesses: Vec::new(),
        }
    }

    /// Empty when all rows are in one group.
    fn codes(&self) -> &[u32] {
        self.of_row.get_or_init(|| {
            let mut codes = Vec::new();
            if self.sizes.len() > 1 {
                codes = zeroed(self.rows);
                let spans = pieces(&mut codes, self.sizes.iter().copied());
                (0..).zip(spans).for_each(|(group, span)| span.fill(group));
            }
            codes
        })
    }

    pub fn from_keys(keys: &[Series], rows: usize) -> PolarsResult<Self> {
        let Some((first, rest)) = keys.split_first() else {
            return Ok(Self::single(rows));
        };
        let mut codes = of_column(first)?;
        for key in rest {
            codes = combine(codes, of_column(key)?);
        }
        let stride = stride(rows, codes.count);
        let count = |(task, part): (usize, &[u32])| {
            let mut seen = vec![(0u32, 0u32); codes.count];
            for (i, &code) in part.iter().enumerate() {
                let slot = &mut seen[code as usize];
                *slot = (slot.0 + 1, (task * stride + i) as u32);
            }
            seen
        };
        let tasks = codes.of_row.par_chunks(stride).enumerate().map(count);
        let (mut sizes, mut witnesses) = (vec![0; codes.count], vec![0; codes.count]);
        for seen in tasks.collect::<Vec<_>>() {
            for (group, (size, row)) in seen.into_iter().enumerate() {
                sizes[group] += size as usize;
                witnesses[group] = witnesses[group].max(row);
            }
        }
        Ok(Self {
            of_row: codes.of_row.into(),
            sizes,
            witnesses,
            rows,
        })
    }

    /// The groups of the same rows, laid end to end several times.
    pub fn repeat(&self, times: usize) -> Self {
        Self {
            of_row: self.codes().repeat(times).into(),
            sizes: self.sizes.iter().map(|size| size * times).collect(),
            witnesses: Vec::new(),
            rows: self.rows * times,
        }
    }

    /// The group of each of up to [`BLOCK`] rows.
    pub fn of_block(&self, block: Range<usize>) -> &[u32] {
        let length = block.len();
        self.codes().get(block).unwrap_or(&[0; BLOCK][..length])
    }

    pub fn of(&self, row: usize) -> usize {
        self.codes().get(row).map_or(0, |&group| group as usize)
    }

    /// The rows of each group, in their order.
    pub fn members(&self) -> Vec<Vec<u32>> {
        let mut members: Vec<_> = self.sizes.iter().map(|&n| Vec::with_capacity(n)).collect();
        (0..self.rows).for_each(|row| members[self.of(row)].push(row as u32));
        members
    }
}
