//! Statistics that are made of sums, and the products of many terms, in one pass over the rows.

use std::ops::Range;

use polars_core::prelude::*;
use rayon::prelude::*;
use serde::Deserialize;

use crate::input::columns::{BLOCK, Numbers, blocks};
use crate::input::layout::{Cases, Layout, floats, lists, record};
use crate::input::ranges::KeyRanges;
use crate::summing::program::{Lane, Program, Step};
use crate::summing::tallies::{Request, Tally, Target};
use crate::system::abi::Kernel;
use crate::system::cpu::vectorised;

fn program<'a>(steps: &'a [Step], inputs: &[Series]) -> PolarsResult<Program<'a>> {
    let is_even = inputs.iter().all(|each| each.len() == inputs[0].len());
    polars_ensure!(is_even, ShapeMismatch: "the inputs of a metric differ in length");
    let inputs = inputs
        .iter()
        .map(Numbers::new)
        .collect::<PolarsResult<_>>()?;
    Ok(Program { steps, inputs })
}

/// `work` on parts of the rows. They depend on the data alone, so that the sums are the same at any
/// thread count, and they are few enough that tables of `floats` each stay small beside the rows.
fn parts(
    rows: usize,
    floats: usize,
    work: impl Fn(Range<usize>) -> Vec<f64> + Sync,
) -> Vec<Vec<f64>> {
    let count = (rows / (4 * floats).max(1 << 15)).clamp(1, 64);
    let count = if rows > 1 << 16 {
        count.next_multiple_of(2)
    } else {
        count
    };
    let stride = rows.div_ceil(count).next_multiple_of(BLOCK);
    let part = |i: usize| work(rows.min(i * stride)..rows.min((i + 1) * stride));
    (0..count).into_par_iter().map(part).collect()
}

enum Grouping {
    /// Small whole numbers are their own codes, which spares a code for every row.
    Ranges(KeyRanges),
    Coded(Box<Cases>),
}

struct Pass<'a> {
    program: Program<'a>,
    grouping: Grouping,
    tallies: Vec<Tally>,
    /// The registers of the plain sums, whose floats come first.
    sums: Vec<usize>,
    /// The floats of a group, of which the first counts its rows.
    width: usize,
}

impl Pass<'_> {
    #[inline(always)]
    fn add(&self, rows: Range<usize>, table: &mut [f64]) {
        let (mut registers, mut spare) = (self.program.registers(), [0.0; BLOCK]);
        let (mut places, mut spares) = ([0; BLOCK], vec![spare; self.sums.len()]);
        for block in blocks(rows) {
            let places = &mut places[..block.len()];
            let width = self.width as u32;
            match &self.grouping {
                Grouping::Ranges(keys) => keys.codes(block.start, width, places),
                Grouping::Coded(cases) => {
                    let codes = places.iter_mut().zip(cases.groups.of_block(block.clone()));
                    codes.for_each(|(place, code)| *place = code * width)
                }
            }
            let is_one_group = places[0] == places[places.len() - 1]
                && places.iter().fold(true, |all, &p| all & (p == places[0]));
            self.program.run(block, &mut registers);
            let mut target = Target {
                table,
                places,
                is_one_group,
            };
            target.add_up(&self.sums, &registers, &mut spares);
            for tally in &self.tallies {
                tally.add(&mut target, &registers, &mut spare);
            }
        }
    }

    /// `start` has the floats of every group before any row.
    fn table(&self, start: &[f64]) -> Vec<f64> {
        let mut tables = parts(self.program.inputs[0].len(), start.len(), |rows| {
            let mut table = start.to_vec();
            vectorised(
                #[inline(always)]
                || self.add(rows, &mut table),
            );
            table
        });
        let mut table = tables.remove(0);
        let groups = table
            .par_chunks_mut(self.width)
            .enumerate()
            .with_min_len(256);
        groups.for_each(|(group, state)| {
            for later in tables.iter().map(|table| &table[group * self.width..]) {
                if later[0] > 0.0 {
                    state[0] += later[0];
                    self.tallies
                        .iter()
                        .for_each(|tally| tally.merge(state, later));
                }
            }
        });
        table
    }

    /// Co-moments are first taken about 0, and then moved to the means. They are taken again if that
    /// would lose digits, or if the groups are so small that it costs less.
    fn finished(&self, groups: usize) -> Vec<f64> {
        let mut start = vec![0.0; self.width];
        self.tallies.iter().for_each(|t| start[t.start] = t.zero());
        let mut start = start.repeat(groups);
        let (mut table, mut is_precise) = (self.table(&start), true);
        let moments = || {
            self.tallies
                .iter()
                .filter_map(|t| Some((t, t.shape.as_ref()?)))
        };
        for (tally, shape) in moments() {
            is_precise &= groups * 100 * shape.sums() < self.program.inputs[0].len();
            for (next, state) in start.chunks_mut(self.width).zip(table.chunks(self.width)) {
                is_precise &= shape.means(&state[tally.start..], &mut next[tally.start..]);
            }
        }
        if !is_precise {
            return self.table(&start);
        }
        for (tally, shape) in moments() {
            for (means, state) in start.chunks(self.width).zip(table.chunks_mut(self.width)) {
                let state = &mut state[tally.start..][..tally.width];
                let moved = shape.about(&means[tally.start..][..shape.terms()], &[state]);
                state.copy_from_slice(&moved);
            }
        }
        table
    }
}

/// Inputs: the columns that the steps read. Gives a field for each tally.
#[derive(Deserialize)]
pub struct Scan {
    layout: Layout,
    steps: Vec<Step>,
    tallies: Vec<(String, Request)>,
}

impl Kernel for Scan {
    fn dtype(&self, inputs: &[Field]) -> PolarsResult<DataType> {
        let field = |(name, request): &(String, Request)| match request {
            Request::CoMoments(..) => Field::new(name.into(), DataType::Float64.implode()),
            _ => Field::new(name.into(), DataType::Float64),
        };
        self.layout
            .dtype(inputs, self.tallies.iter().map(field).collect())
    }

    fn run(&self, inputs: &[Series]) -> PolarsResult<Series> {
        self.scan(inputs, true)
    }
}

impl Scan {
    /// With `guesses`, the range of the keys is taken from a sample, which spares a pass.
    fn scan(&self, inputs: &[Series], guesses: bool) -> PolarsResult<Series> {
        let is_sum = |(_, request): &&(String, Request)| matches!(request, Request::Sum(_));
        let (mut tallies, mut sums) = (Vec::new(), Vec::new());
        let mut width = 1 + self.tallies.iter().filter(is_sum).count();
        for (_, request) in &self.tallies {
            if let Request::Sum(register) = request {
                sums.push(*register);
                tallies.push(Tally::new(request, sums.len()));
            } else {
                tallies.push(Tally::new(request, width));
                width += tallies[tallies.len() - 1].width;
            }
        }
        let (keys, columns) = inputs.split_at(self.layout.keys().unwrap_or(0));
        let (program, groups, grouping) = match KeyRanges::of(keys, width, guesses)? {
            Some(keys) => (
                program(&self.steps, columns)?,
                keys.count,
                Grouping::Ranges(keys),
            ),
            None => {
                let cases = self.layout.open(inputs)?;
                let (program, groups) = (
                    program(&self.steps, &cases.columns)?,
                    cases.groups.sizes.len(),
                );
                (program, groups, Grouping::Coded(cases.into()))
            }
        };
        polars_ensure!(groups * width < 1 << 32, ComputeError: "too many groups for so many sums");
        let pass = Pass {
            program,
            grouping,
            tallies,
            sums,
            width,
        };
        let table = pass.finished(groups);
        if guesses && matches!(&pass.grouping, Grouping::Ranges(keys) if !keys.have_held()) {
            return self.scan(inputs, false);
        }
        let shown: Vec<_> = match &pass.grouping {
            Grouping::Ranges(_) => (0..groups).filter(|g| table[g * width] > 0.0).collect(),
            Grouping::Coded(cases) => cases.shown.clone(),
        };
        let states = || shown.iter().map(|group| &table[group * width..][..width]);
        let field = |(tally, (name, _)): (&Tally, &(String, Request))| {
            if tally.shape.is_none() {
                return Ok(floats(
                    name,
                    states().map(|state| tally.value(state)).collect(),
                ));
            }
            let values = states().flat_map(|state| &state[tally.start..][..tally.width]);
            lists(
                floats(name, values.copied().collect()),
                &vec![tally.width; shown.len()],
            )
        };
        let fields = pass.tallies.iter().zip(&self.tallies).map(field);
        let fields: Vec<_> = fields.collect::<PolarsResult<_>>()?;
        match &pass.grouping {
            Grouping::Coded(cases) => cases.finish(fields),
            Grouping::Ranges(keys) => {
                let rows = floats("rows", states().map(|state| state[0]).collect());
                record(
                    shown.len(),
                    &[keys.keys(&shown)?, vec![rows], fields].concat(),
                )
            }
        }
    }
}

/// Inputs: the columns that the steps read. Gives, row by row, the matrix of the sums of products
/// of some registers without nulls.
#[derive(Deserialize)]
pub struct Products {
    steps: Vec<Step>,
    registers: Vec<usize>,
}

/// Of one lane with each of four, which loads it once.
#[inline(always)]
fn four_dots(a: &Lane, others: [&Lane; 4]) -> [f64; 4] {
    let mut lanes = [[0.0; 8]; 4];
    for at in (0..BLOCK).step_by(8) {
        for (lanes, b) in lanes.iter_mut().zip(others) {
            (0..8).for_each(|i| lanes[i] += a[at + i] * b[at + i]);
        }
    }
    lanes.map(|lanes| lanes.iter().sum())
}

impl Products {
    #[inline(always)]
    fn add(&self, program: &Program, rows: Range<usize>, matrix: &mut [f64]) {
        let (mut registers, size) = (program.registers(), self.registers.len());
        for block in blocks(rows) {
            program.run(block.clone(), &mut registers);
            for &each in &self.registers {
                registers[each].values[block.len()..].fill(0.0);
            }
            for (i, row) in matrix.chunks_mut(size).enumerate() {
                for j in (0..=i).step_by(4) {
                    let others =
                        [0, 1, 2, 3].map(|k| &registers[self.registers[i.min(j + k)]].values);
                    let dots = four_dots(&registers[self.registers[i]].values, others);
                    row[j..]
                        .iter_mut()
                        .zip(dots)
                        .for_each(|(sum, dot)| *sum += dot);
                }
            }
        }
    }
}

impl Kernel for Products {
    fn dtype(&self, _: &[Field]) -> PolarsResult<DataType> {
        Ok(DataType::Float64)
    }

    fn run(&self, inputs: &[Series]) -> PolarsResult<Series> {
        let (program, size) = (program(&self.steps, inputs)?, self.registers.len());
        let matrices = parts(inputs[0].len(), size * size, |rows| {
            let mut matrix = vec![0.0; size * size];
            vectorised(
                #[inline(always)]
                || self.add(&program, rows, &mut matrix),
            );
            matrix
        });
        let cell = |at: usize| {
            let (i, j) = (at / size, at % size);
            matrices.iter().map(|m| m[i.max(j) * size + i.min(j)]).sum()
        };
        Ok(floats("", (0..size * size).map(cell).collect()))
    }
}
