//! Reads chunked, sliced, null-bearing columns a block at a time, without copying them whole.

use std::ops::Range;

use polars_arrow::array::{Array, BooleanArray, PrimitiveArray};
use polars_arrow::bitmap::Bitmap;
use polars_core::prelude::*;
use rayon::prelude::*;

use crate::system::cpu::vectorised;
use crate::system::memory::zeroed;

/// Rows per block: a few blocks of floats fit in the first-level cache together.
pub const BLOCK: usize = 512;

pub fn blocks(rows: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    let end = rows.end;
    rows.step_by(BLOCK).map(move |at| at..end.min(at + BLOCK))
}

/// Calls `$body` with `$t` as the native type of a numeric `$dtype`, or gives `$other`.
macro_rules! with_native {
    ($dtype:expr, $t:ident => $body:expr, $other:expr) => {
        $crate::input::columns::with_native!(@ $dtype, $t, $body, $other, Int8 i8, Int16 i16, Int32 i32,
            Int64 i64, UInt8 u8, UInt16 u16, UInt32 u32, UInt64 u64, Float32 f32, Float64 f64)
    };
    (@ $dtype:expr, $t:ident, $body:expr, $other:expr, $($name:ident $native:ty),*) => {
        match $dtype {
            $(DataType::$name => { type $t = $native; $body })*
            _ => $other,
        }
    };
}
pub(crate) use with_native;

/// Calls `visit` with the position of each unset bit among `length` bits from `offset`.
pub fn each_unset(bits: &Bitmap, offset: usize, length: usize, mut visit: impl FnMut(usize)) {
    let (bytes, start, _) = bits.as_slice();
    let (first, end) = (start + offset, start + offset + length);
    for (byte, &set) in bytes
        .iter()
        .enumerate()
        .take(end.div_ceil(8))
        .skip(first / 8)
    {
        let mut unset = !set;
        while unset != 0 {
            let bit = 8 * byte + unset.trailing_zeros() as usize;
            if (first..end).contains(&bit) {
                visit(bit - first);
            }
            unset &= unset - 1;
        }
    }
}

/// Each byte spread over eight floats, which unpacks a bitmap far faster than a shift per bit.
static SPREAD: [[f64; 8]; 256] = {
    let mut table = [[0.0; 8]; 256];
    let mut i = 0;
    while i < 256 * 8 {
        table[i / 8][i % 8] = ((i / 8) >> (i % 8) & 1) as f64;
        i += 1;
    }
    table
};

fn unpack(bits: &Bitmap, offset: usize, out: &mut [f64]) {
    let (bytes, start, _) = bits.as_slice();
    let (bytes, shift) = (&bytes[(start + offset) / 8..], (start + offset) % 8);
    let byte = |i: usize| {
        let pair = [bytes[i], bytes.get(i + 1).copied().unwrap_or(0)];
        &SPREAD[usize::from(u16::from_le_bytes(pair) >> shift) & 255]
    };
    let (whole, rest) = out.as_chunks_mut::<8>();
    for (i, eight) in whole.iter_mut().enumerate() {
        *eight = *byte(i);
    }
    if !rest.is_empty() {
        rest.copy_from_slice(&byte(whole.len())[..rest.len()]);
    }
}

/// A numeric or Boolean column.
pub struct Numbers {
    series: Series,
    ends: Vec<usize>,
    pub has_nulls: bool,
}

impl Numbers {
    pub fn new(series: &Series) -> PolarsResult<Self> {
        let dtype = series.dtype();
        let readable = with_native!(dtype, _T => true, dtype == &DataType::Boolean);
        polars_ensure!(readable, ComputeError: "expected numbers, got {dtype}");
        let ends = series.chunks().iter().scan(0, |end, chunk| {
            *end += chunk.len();
            Some(*end)
        });
        Ok(Self {
            ends: ends.collect(),
            series: series.clone(),
            has_nulls: series.has_nulls(),
        })
    }

    pub fn series(&self) -> &Series {
        &self.series
    }

    pub fn len(&self) -> usize {
        self.ends.last().copied().unwrap_or(0)
    }

    /// Hands each chunk that `out` overlaps to `copy`, then marks the nulls.
    fn read<T: Copy>(
        &self,
        mut row: usize,
        mut out: &mut [T],
        null: T,
        copy: impl Fn(&dyn Array, usize, &mut [T]),
    ) {
        let first = self.ends.partition_point(|&end| end <= row);
        for (chunk, &end) in self.series.chunks().iter().zip(&self.ends).skip(first) {
            let offset = row + chunk.len() - end;
            let (here, rest) = out.split_at_mut(out.len().min(end - row));
            if !here.is_empty() {
                copy(chunk.as_ref(), offset, here);
                if let Some(valid) = chunk.validity() {
                    each_unset(valid, offset, here.len(), |i| here[i] = null);
                }
            }
            if rest.is_empty() {
                break;
            }
            (row, out) = (end, rest);
        }
    }

    /// Fills `out` from `row` on. A null reads as NaN.
    #[allow(clippy::unnecessary_cast)] // It is needed for every type but one.
    pub fn floats(&self, row: usize, out: &mut [f64]) {
        self.read(row, out, f64::NAN, |chunk, offset, out| {
            with_native!(self.series.dtype(), T => convert::<T, _>(chunk, offset, out, |v| v as f64),
            if let Some(flags) = chunk.as_any().downcast_ref::<BooleanArray>() {
                unpack(flags.values(), offset, out)
            })
        });
    }

    /// Fills `out` from `row` on. A null reads as `null`.
    #[allow(clippy::unnecessary_cast)]
    pub fn integers(&self, row: usize, out: &mut [i64], null: i64) {
        self.read(row, out, null, |chunk, offset, out| {
            with_native!(self.series.dtype(), T => convert::<T, _>(chunk, offset, out, |v| v as i64),
            if let Some(flags) = chunk.as_any().downcast_ref::<BooleanArray>() {
                out.fill(1);
                each_unset(flags.values(), offset, out.len(), |i| out[i] = 0)
            })
        });
    }

    /// Fills `out` from `row` on, with 0 for a null and 1 for any other.
    pub fn validity(&self, row: usize, out: &mut [f64]) {
        self.read(row, out, 0.0, |_, _, out| out.fill(1.0));
    }

    pub fn to_vec(&self) -> Vec<f64> {
        const STRIDE: usize = 1 << 16;
        let mut values = zeroed(self.len());
        let parts = values.par_chunks_mut(STRIDE).enumerate();
        parts.for_each(|(i, part)| self.floats(i * STRIDE, part));
        values
    }
}

fn convert<T: polars_arrow::types::NativeType, U>(
    chunk: &dyn Array,
    offset: usize,
    out: &mut [U],
    cast: impl Fn(T) -> U,
) {
    if let Some(array) = chunk.as_any().downcast_ref::<PrimitiveArray<T>>() {
        let values = &array.values()[offset..];
        vectorised(
            #[inline(always)]
            || {
                out.iter_mut()
                    .zip(values)
                    .for_each(|(to, &from)| *to = cast(from))
            },
        )
    }
}
