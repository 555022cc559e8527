//! Finds the rows worth showing to the guards, in one pass instead of one per rule and column.

use polars_arrow::array::{BooleanArray, PrimitiveArray};
use polars_arrow::bitmap::Bitmap;
use polars_arrow::types::NativeType;
use polars_core::prelude::*;
use serde::Deserialize;

use crate::input::columns::{BLOCK, each_unset, with_native};
use crate::system::abi::Kernel;
use crate::system::cpu::vectorised;

/// Inputs: columns of one length. True where any is null, or a number outside its closed range.
#[derive(Deserialize)]
pub struct Irregular {
    ranges: Vec<(f64, f64)>,
}

#[inline(always)]
fn scan<T: Copy + PartialOrd>(values: &[T], low: T, high: T, mark: &mut impl FnMut(usize)) {
    let outside = |v: T| !((v >= low) & (v <= high));
    for (i, block) in values.chunks(BLOCK).enumerate() {
        if block.iter().fold(false, |any, &v| any | outside(v)) {
            let rows = block.iter().enumerate().filter(|&(_, &v)| outside(v));
            rows.for_each(|(row, _)| mark(i * BLOCK + row));
        }
    }
}

fn outside<T: NativeType + PartialOrd>(
    chunk: &ArrayRef,
    low: T,
    high: T,
    mut mark: impl FnMut(usize),
) {
    let Some(array) = chunk.as_any().downcast_ref::<PrimitiveArray<T>>() else {
        return;
    };
    vectorised(
        #[inline(always)]
        || scan(array.values(), low, high, &mut mark),
    )
}

impl Kernel for Irregular {
    const PARALLEL: bool = false;

    fn dtype(&self, _: &[Field]) -> PolarsResult<DataType> {
        Ok(DataType::Boolean)
    }

    fn run(&self, inputs: &[Series]) -> PolarsResult<Series> {
        let rows = inputs.first().map_or(0, |column| column.len());
        polars_ensure!(
            inputs.len() == self.ranges.len() && inputs.iter().all(|column| column.len() == rows),
            ShapeMismatch: "expected columns of one length, and a range for each"
        );
        let mut bits = vec![0u8; rows.div_ceil(8)];
        for (column, &(low, high)) in inputs.iter().zip(&self.ranges) {
            // Narrowing the largest finite limit would make it infinite.
            let narrow = |limit: f64| match column.dtype() {
                DataType::Float32 if limit.is_finite() => {
                    limit.clamp(f32::MIN.into(), f32::MAX.into())
                }
                _ => limit,
            };
            let (low, high, mut start) = (narrow(low), narrow(high), 0);
            for chunk in column.chunks() {
                let mut mark = |i: usize| bits[(start + i) / 8] |= 1 << ((start + i) % 8);
                if let Some(valid) = chunk.validity().filter(|valid| valid.unset_bits() > 0) {
                    each_unset(valid, 0, chunk.len(), &mut mark);
                }
                with_native!(column.dtype(), T => outside(chunk, low as T, high as T, mark), ());
                start += chunk.len();
            }
        }
        let array = BooleanArray::from_data_default(Bitmap::try_new(bits, rows)?, None);
        Ok(BooleanChunked::with_chunk("".into(), array).into_series())
    }
}
