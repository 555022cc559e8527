//! The three ways to call an aggregating kernel, and what each gives a result row for.

use std::ops::Range;

use polars_arrow::array::ListArray;
use polars_arrow::offset::OffsetsBuffer;
use polars_core::prelude::*;
use rayon::prelude::*;
use serde::Deserialize;

use crate::input::columns::Numbers;
use crate::input::groups::Groups;
use crate::sampling::resample::Resamples;
use crate::system::memory::starts;

#[derive(Clone, Copy, Deserialize)]
#[serde(tag = "mode", rename_all = "snake_case")]
pub enum Mode {
    /// The first `keys` inputs are group keys. A row per group, sorted, led by its keys.
    Keys { keys: usize },
    /// Every input holds one list per group. A row per list.
    Lists,
    /// One group. A row per resample. The rows' units may come first, or their frequencies.
    Resamples {
        plan: Resamples,
        clustered: bool,
        frequencies: bool,
    },
}

#[derive(Clone, Copy, Deserialize)]
pub struct Layout {
    mode: Mode,
    /// Whether the last input holds weights.
    weighted: bool,
}

pub fn float_fields(names: impl IntoIterator<Item = impl Into<PlSmallStr>>) -> Vec<Field> {
    let field = |name| Field::new(Into::into(name), DataType::Float64);
    names.into_iter().map(field).collect()
}

pub fn floats(name: &str, values: Vec<f64>) -> Series {
    Float64Chunked::from_vec(name.into(), values).into_series()
}

/// One column for each of `fields`, from rows that hold a value for each.
pub fn transpose(fields: &[Field], rows: &[Vec<f64>]) -> Vec<Series> {
    let column =
        |(i, field): (usize, &Field)| floats(field.name(), rows.iter().map(|r| r[i]).collect());
    fields.iter().enumerate().map(column).collect()
}

pub fn record(length: usize, fields: &[Series]) -> PolarsResult<Series> {
    Ok(StructChunked::from_series("".into(), length, fields.iter())?.into_series())
}

/// Cuts `values` into lists of the given lengths.
pub fn lists(values: Series, lengths: &[usize]) -> PolarsResult<Series> {
    let offsets = starts(lengths.iter().copied())
        .into_iter()
        .map(|at| at as i64);
    let offsets = OffsetsBuffer::try_from(offsets.collect::<Vec<_>>())?;
    let flat = values.rechunk().to_arrow(0, CompatLevel::newest());
    let dtype = ListArray::<i64>::default_datatype(flat.dtype().clone());
    let array = ListArray::<i64>::try_new(dtype, offsets, flat, None)?;
    Series::from_arrow(values.name().clone(), array.boxed())
}

/// The values of a list column, without a copy, and the length of each list.
pub fn flatten(column: &Series) -> PolarsResult<(Series, Vec<usize>)> {
    let (mut chunks, mut lengths) = (Vec::new(), Vec::new());
    for chunk in column.list()?.downcast_iter() {
        let offsets = chunk.offsets();
        lengths.extend(offsets.lengths());
        chunks.push(
            chunk
                .values()
                .sliced(*offsets.first() as usize, offsets.range() as usize),
        );
    }
    Ok((Series::try_from((column.name().clone(), chunks))?, lengths))
}

impl Layout {
    /// How many inputs are keys, where the kernel does the grouping.
    pub fn keys(&self) -> Option<usize> {
        match self.mode {
            Mode::Keys { keys } => Some(keys),
            _ => None,
        }
    }

    fn leading(&self) -> usize {
        match self.mode {
            Mode::Keys { keys } => keys,
            Mode::Lists => 0,
            Mode::Resamples {
                clustered,
                frequencies,
                ..
            } => usize::from(clustered || frequencies),
        }
    }

    /// The type of the kernel's first own input.
    pub fn first_dtype(&self, inputs: &[Field]) -> PolarsResult<DataType> {
        match inputs.get(self.leading()).map(Field::dtype) {
            Some(DataType::List(inner)) => Ok(*inner.clone()),
            Some(dtype) => Ok(dtype.clone()),
            None => polars_bail!(ComputeError: "too few inputs"),
        }
    }

    /// A struct of any keys, the group's number of rows, and `fields`.
    pub fn dtype(&self, inputs: &[Field], fields: Vec<Field>) -> PolarsResult<DataType> {
        let count = self.keys().unwrap_or(0);
        let key =
            |(i, key): (usize, &Field)| Field::new(format!("key{i}").into(), key.dtype().clone());
        let keys = inputs.iter().take(count).enumerate().map(key);
        Ok(DataType::Struct(
            keys.chain(float_fields(["rows"])).chain(fields).collect(),
        ))
    }

    pub fn open(&self, inputs: &[Series]) -> PolarsResult<Cases> {
        let own = inputs
            .len()
            .saturating_sub(self.leading() + usize::from(self.weighted));
        polars_ensure!(own > 0, ComputeError: "too few inputs");
        let (leading, mut columns) = (&inputs[..self.leading()], inputs[self.leading()..].to_vec());
        let mut sizes = None;
        if let Mode::Lists = self.mode {
            for column in &mut columns {
                let lengths;
                (*column, lengths) = flatten(column)?;
                polars_ensure!(
                    sizes.as_ref().is_none_or(|sizes| sizes == &lengths),
                    ShapeMismatch: "the inputs of a metric differ in length"
                );
                sizes = Some(lengths);
            }
        }
        let rows = columns[0].len();
        polars_ensure!(
            leading.iter().chain(&columns).all(|column| column.len() == rows),
            ShapeMismatch: "the inputs of a metric differ in length"
        );
        polars_ensure!(rows < 1 << 31, ComputeError: "over 2^31 rows; use summarize");
        let weight = columns.get(own).map(Numbers::new).transpose()?;
        columns.truncate(own);
        let mut cases = Cases {
            groups: Groups::single(rows),
            keys: Vec::new(),
            shown: Vec::new(),
            consecutive: sizes.is_some(),
            columns,
            weight,
            draws: None,
        };
        match self.mode {
            Mode::Keys { .. } => {
                cases.groups = Groups::from_keys(leading, rows)?;
                cases.keys = leading.to_vec();
            }
            Mode::Lists => cases.groups = Groups::consecutive(sizes.unwrap_or_default()),
            Mode::Resamples {
                plan, clustered, ..
            } => {
                cases.draws = Some(Draws::new(plan, leading.first(), clustered, rows)?);
            }
        }
        let sizes = cases.groups.sizes.iter().enumerate();
        let shown = sizes.filter(|&(_, &size)| size > 0 || cases.keys.is_empty());
        cases.shown = match &cases.draws {
            Some(draws) => vec![0; draws.plan.count],
            None => shown.map(|(group, _)| group).collect(),
        };
        Ok(cases)
    }
}

struct Draws {
    plan: Resamples,
    /// Absent when every row is a unit.
    unit_of_row: Option<Vec<u32>>,
    frequencies: Option<Vec<f64>>,
}

impl Draws {
    fn new(
        plan: Resamples,
        lead: Option<&Series>,
        clustered: bool,
        rows: usize,
    ) -> PolarsResult<Self> {
        let lead = lead
            .map(Numbers::new)
            .transpose()?
            .map(|lead| lead.to_vec());
        let (units, frequencies) = if clustered {
            (lead, None)
        } else {
            (None, lead)
        };
        let unit_of_row = units.map(|units| units.iter().map(|&u| u as u32).collect::<Vec<_>>());
        let fits = match &unit_of_row {
            Some(units) => units.iter().all(|&unit| (unit as usize) < plan.units),
            None => plan.units == rows,
        };
        polars_ensure!(fits, ComputeError: "the units do not match the rows");
        Ok(Self {
            plan,
            unit_of_row,
            frequencies,
        })
    }
}

#[derive(Default)]
pub struct Batch {
    groups: Range<usize>,
    rows: Range<usize>,
}

/// A kernel's inputs, flat and grouped, whatever the layout.
pub struct Cases {
    pub groups: Groups,
    pub columns: Vec<Series>,
    pub weight: Option<Numbers>,
    /// The group behind each result row.
    pub shown: Vec<usize>,
    consecutive: bool,
    keys: Vec<Series>,
    draws: Option<Draws>,
}

impl Cases {
    pub fn is_resampled(&self) -> bool {
        self.draws.is_some()
    }

    /// Where groups lie one after another: runs of them that can be worked on within the cache.
    pub fn batches(&self) -> Option<Vec<Batch>> {
        const ROWS: usize = 1 << 15;
        if !self.consecutive || self.groups.sizes.len() < 2 {
            return None;
        }
        let (mut batches, mut batch) = (Vec::new(), Batch::default());
        for (group, size) in self.groups.sizes.iter().enumerate() {
            (batch.groups.end, batch.rows.end) = (group + 1, batch.rows.end + size);
            if batch.rows.len() >= ROWS || group + 1 == self.groups.sizes.len() {
                let (groups, rows) = (group + 1..group + 1, batch.rows.end..batch.rows.end);
                batches.push(std::mem::replace(&mut batch, Batch { groups, rows }));
            }
        }
        Some(batches)
    }

    pub fn part(&self, batch: &Batch) -> PolarsResult<Self> {
        let slice = |column: &Series| column.slice(batch.rows.start as i64, batch.rows.len());
        let weight = self.weight.as_ref().map(|weight| slice(weight.series()));
        Ok(Self {
            groups: Groups::consecutive(self.groups.sizes[batch.groups.clone()].to_vec()),
            columns: self.columns.iter().map(slice).collect(),
            weight: weight.as_ref().map(Numbers::new).transpose()?,
            shown: (0..batch.groups.len()).collect(),
            consecutive: true,
            keys: Vec::new(),
            draws: None,
        })
    }

    pub fn column(&self, index: usize) -> PolarsResult<&Series> {
        let missing = || polars_err!(ComputeError: "too few inputs");
        self.columns.get(index).ok_or_else(missing)
    }

    pub fn numbers(&self, index: usize) -> PolarsResult<Numbers> {
        Numbers::new(self.column(index)?)
    }

    /// Each row's weight: 0 where it is null, NaN or negative.
    pub fn weights(&self) -> Vec<f64> {
        match &self.weight {
            Some(weight) => weight.to_vec().into_iter().map(|w| w.max(0.0)).collect(),
            None => vec![1.0; self.groups.rows],
        }
    }

    /// `work` for each result row, given its number, its group, and the weight of every input row.
    pub fn each<T: Send>(
        &self,
        weights: &[f64],
        work: impl Fn(usize, usize, &[f64]) -> T + Sync,
    ) -> Vec<T> {
        let results = self.shown.par_iter().enumerate();
        let Some(draws) = &self.draws else {
            return results.map(|(i, &group)| work(i, group, weights)).collect();
        };
        let buffers = || (vec![0.0; draws.plan.units], Vec::new());
        let resample = |(counts, spread): &mut (Vec<f64>, Vec<f64>), (i, _)| {
            draws.plan.draw(i, draws.frequencies.as_deref(), counts);
            let drawn = match &draws.unit_of_row {
                Some(units) => {
                    spread.clear();
                    spread.extend(units.iter().map(|&unit| counts[unit as usize]));
                    spread
                }
                None => counts,
            };
            drawn.iter_mut().zip(weights).for_each(|(n, w)| *n *= w);
            work(i, 0, drawn)
        };
        results.map_init(buffers, resample).collect()
    }

    /// The result, as `Layout::dtype` describes it.
    pub fn finish(&self, fields: Vec<Series>) -> PolarsResult<Series> {
        let mut columns = Vec::new();
        for (i, key) in self.keys.iter().enumerate() {
            let rows: Vec<_> = self
                .shown
                .iter()
                .map(|&g| self.groups.witnesses[g])
                .collect();
            columns.push(take(key, &rows)?.with_name(format!("key{i}").into()));
        }
        let sizes = self.shown.iter().map(|&g| self.groups.sizes[g] as f64);
        columns.push(floats("rows", sizes.collect()));
        columns.extend(fields);
        record(self.shown.len(), &columns)
    }
}

/// Picks rows a chunk at a time, since Polars would first copy a column of many chunks into one.
pub fn take(column: &Series, rows: &[u32]) -> PolarsResult<Series> {
    let starts = starts(column.chunk_lengths());
    let mut order: Vec<u32> = (0..rows.len() as u32).collect();
    order.sort_unstable_by_key(|&i| rows[i as usize]);
    let (mut taken, mut rest) = (column.clear(), order.as_slice());
    for (chunk, span) in starts.windows(2).enumerate() {
        let here;
        (here, rest) =
            rest.split_at(rest.partition_point(|&i| (rows[i as usize] as usize) < span[1]));
        if !here.is_empty() {
            let local: Vec<u32> = here
                .iter()
                .map(|&i| rows[i as usize] - span[0] as u32)
                .collect();
            taken.append_owned(column.select_chunk(chunk).take_slice(&local)?)?;
        }
    }
    let mut back = vec![0; rows.len()];
    for (place, &i) in order.iter().enumerate() {
        back[i as usize] = place as u32;
    }
    taken.rechunk().take_slice(&back)
}
