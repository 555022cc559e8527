//! Keys that are whole numbers in short ranges, and so give a row's group without any look-up.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use polars_core::prelude::*;
use rayon::prelude::*;

use crate::input::columns::{BLOCK, Numbers, blocks};
use crate::system::cpu::vectorised;
use crate::system::memory::stride;

/// The least and the largest value. A UInt64 past 2^63 reads as negative.
fn extremes(column: &Numbers) -> (i64, i64) {
    let (rows, stride) = (column.len(), stride(column.len(), 0));
    let of_task = |task: usize| {
        vectorised(
            #[inline(always)]
            || {
                let (mut low, mut high, mut buffer) = (i64::MAX, i64::MIN, [0; BLOCK]);
                for block in blocks(task * stride..rows.min((task + 1) * stride)) {
                    let values = &mut buffer[..block.len()];
                    column.integers(block.start, values, i64::MAX);
                    low = values.iter().fold(low, |low, &v| low.min(v));
                    if column.has_nulls {
                        column.integers(block.start, values, i64::MIN);
                    }
                    high = values.iter().fold(high, |high, &v| high.max(v));
                }
                (low, high)
            },
        )
    };
    let tasks = (0..rows.div_ceil(stride)).into_par_iter().map(of_task);
    tasks.reduce(|| (i64::MAX, i64::MIN), |a, b| (a.0.min(b.0), a.1.max(b.1)))
}

/// Those of one block in 64, with room on either side for values that these lack.
fn guessed_extremes(column: &Numbers) -> (i64, i64) {
    let (mut low, mut high, mut buffer) = (i64::MAX, i64::MIN, [0; BLOCK]);
    let all = || blocks(0..column.len());
    for block in all().step_by(64).chain(all().last()) {
        column.integers(block.start, &mut buffer[..block.len()], 0);
        for &value in &buffer[..block.len()] {
            (low, high) = (low.min(value), high.max(value));
        }
    }
    let room = high.saturating_sub(low).max(0) / 64;
    (
        low.saturating_sub(room.min(low.saturating_abs())),
        high.saturating_add(room),
    )
}

struct KeyRange {
    column: Numbers,
    /// The value before the least, which stands for null.
    null: i64,
    slots: usize,
}

pub struct KeyRanges {
    keys: Vec<KeyRange>,
    /// Codes lie below it, in the keys' order with nulls first. Some may be unused.
    pub count: usize,
    missed: AtomicBool,
}

impl KeyRanges {
    /// None unless a table with `width` numbers for every code is cheaper than hashing.
    /// With `guesses` it reads only some rows, so check `have_held` after the codes are made.
    pub fn of(keys: &[Series], width: usize, guesses: bool) -> PolarsResult<Option<Self>> {
        let is_whole = |key: &Series| {
            key.dtype().is_bool() || (key.dtype().is_integer() && key.dtype() != &DataType::Int128)
        };
        if keys.is_empty() || !keys.iter().all(is_whole) {
            return Ok(None);
        }
        let (mut found, mut count) = (Vec::new(), 1);
        for key in keys {
            let column = Numbers::new(key)?;
            let (low, high) = match guesses && !column.has_nulls {
                true => guessed_extremes(&column),
                false => extremes(&column),
            };
            let slots = (i128::from(high) - i128::from(low)).max(0) as u128 + 2;
            count *= slots;
            let is_wrapped = key.dtype() == &DataType::UInt64 && low < 0;
            if is_wrapped || !is_dense(count.saturating_mul(width as u128), key.len()) {
                return Ok(None);
            }
            let (null, slots) = (low.wrapping_sub(1), slots as usize);
            found.push(KeyRange {
                column,
                null,
                slots,
            });
        }
        Ok(Some(Self {
            keys: found,
            count: count as usize,
            missed: AtomicBool::new(false),
        }))
    }

    pub fn have_held(&self) -> bool {
        !self.missed.load(Relaxed)
    }

    /// Fills `out` for up to a block of rows, from `row` on, with their codes times `unit`.
    #[inline(always)]
    pub fn codes(&self, row: usize, mut unit: u32, out: &mut [u32]) {
        let mut values = [0; BLOCK];
        for (i, key) in self.keys.iter().rev().enumerate() {
            key.column.integers(row, &mut values[..out.len()], key.null);
            let least = key.null.wrapping_add(i64::from(!key.column.has_nulls));
            let room = key
                .null
                .wrapping_add(key.slots as i64 - 1)
                .wrapping_sub(least);
            // Outside the range, one of the two distances is negative.
            let signs = |&value: &i64| {
                value.wrapping_sub(least) | room.wrapping_sub(value.wrapping_sub(least))
            };
            if values[..out.len()]
                .iter()
                .fold(0, |any, value| any | signs(value))
                < 0
            {
                self.missed.store(true, Relaxed);
                return out.fill(0);
            }
            let (kept, null) = (if i == 0 { 0 } else { u32::MAX }, key.null as u32);
            for (code, &value) in out.iter_mut().zip(&values) {
                *code = (*code & kept) + (value as u32).wrapping_sub(null) * unit;
            }
            unit = unit.wrapping_mul(key.slots as u32);
        }
    }

    /// The columns `key0` and so on, for some codes.
    pub fn keys(&self, codes: &[usize]) -> PolarsResult<Vec<Series>> {
        let mut unit = self.count;
        let column = |(i, key): (usize, &KeyRange)| {
            unit /= key.slots;
            let digits = codes.iter().map(|code| (code / unit % key.slots) as i64);
            let values = digits.map(|digit| (digit > 0).then(|| key.null.wrapping_add(digit)));
            let values = Int64Chunked::from_iter_options(format!("key{i}").into(), values);
            values.cast(key.column.series().dtype())
        };
        self.keys.iter().enumerate().map(column).collect()
    }
}

/// True where a table with a slot for every possible code is cheaper than hashing.
pub fn is_dense(slots: u128, rows: usize) -> bool {
    slots <= (rows as u128 / 2).clamp(256, 1 << 31)
}
