//! Runs the elementwise part of Polars expressions on one block, which stays in the cache.
//!
//! Every value is a float, and a Boolean is 0 or 1. Nulls and NaNs behave as they do in Polars.

use std::ops::Range;

use serde::Deserialize;

use crate::input::columns::{BLOCK, Numbers};

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Unary {
    Abs,
    Exp,
    Floor,
    IsNan,
    Log,
    Log1p,
    Negate,
    Not,
    Sqrt,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Binary {
    Add,
    AtLeast,
    AtMost,
    Divide,
    Equal,
    Less,
    Multiply,
    NotLess,
    Power,
    Subtract,
}

/// Each step fills the register of its own number, from earlier ones.
#[derive(Clone, Copy, Deserialize)]
#[serde(tag = "step", content = "of", rename_all = "snake_case")]
pub enum Step {
    Input(usize),
    Constant(Option<f64>),
    Unary(Unary, usize),
    Binary(Binary, usize, usize),
    And(usize, usize),
    Or(usize, usize),
    IsNull(usize),
    /// A condition, the value where it is true, and the value where it is false or null.
    When(usize, usize, usize),
}

pub type Lane = [f64; BLOCK];
pub static ONES: Lane = [1.0; BLOCK];

#[derive(Clone)]
#[repr(align(64))]
pub struct Register {
    /// Anything at all where the row is null, or past the end of the block.
    pub values: Lane,
    valid: Lane,
    pub has_nulls: bool,
}

impl Register {
    /// 0 for a null, and otherwise 1.
    #[inline(always)]
    pub fn valid(&self) -> &Lane {
        if self.has_nulls { &self.valid } else { &ONES }
    }

    #[inline(always)]
    fn set_valid(&mut self, valid: impl Fn(usize) -> f64) {
        fill(&mut self.valid, valid);
        self.has_nulls = self.valid.iter().fold(false, |any, &v| any | (v == 0.0));
    }
}

#[inline(always)]
pub fn fill(out: &mut Lane, value: impl Fn(usize) -> f64) {
    for (i, to) in out.iter_mut().enumerate() {
        *to = value(i);
    }
}

#[inline(always)]
pub fn pick(condition: bool, yes: f64, no: f64) -> f64 {
    if condition { yes } else { no }
}

#[inline(always)]
fn truth(condition: bool) -> f64 {
    pick(condition, 1.0, 0.0)
}

/// In Polars' order, where NaN is the largest number.
#[inline(always)]
fn is_less(a: f64, b: f64) -> bool {
    (a < b) | (!a.is_nan() & b.is_nan())
}

#[inline(always)]
fn unary(op: Unary, a: &Lane, out: &mut Lane) {
    match op {
        Unary::Abs => fill(out, |i| a[i].abs()),
        Unary::Exp => fill(out, |i| a[i].exp()),
        Unary::Floor => fill(out, |i| a[i].floor()),
        Unary::IsNan => fill(out, |i| truth(a[i].is_nan())),
        Unary::Log => fill(out, |i| a[i].ln()),
        Unary::Log1p => fill(out, |i| a[i].ln_1p()),
        Unary::Negate => fill(out, |i| -a[i]),
        Unary::Not => fill(out, |i| 1.0 - a[i]),
        Unary::Sqrt => fill(out, |i| a[i].sqrt()),
    }
}

#[inline(always)]
fn binary(op: Binary, a: &Lane, b: &Lane, out: &mut Lane) {
    match op {
        Binary::Add => fill(out, |i| a[i] + b[i]),
        Binary::AtLeast => fill(out, |i| pick(a[i] < b[i], b[i], a[i])),
        Binary::AtMost => fill(out, |i| pick(a[i] > b[i], b[i], a[i])),
        Binary::Divide => fill(out, |i| a[i] / b[i]),
        Binary::Equal => fill(out, |i| {
            truth((a[i] == b[i]) | (a[i].is_nan() & b[i].is_nan()))
        }),
        Binary::Less => fill(out, |i| truth(is_less(a[i], b[i]))),
        Binary::Multiply => fill(out, |i| a[i] * b[i]),
        Binary::NotLess => fill(out, |i| truth(!is_less(a[i], b[i]))),
        Binary::Power => fill(out, |i| a[i].powf(b[i])),
        Binary::Subtract => fill(out, |i| a[i] - b[i]),
    }
}

/// Kleene's logic: one side that has the `deciding` value settles it, even beside a null.
#[inline(always)]
fn logical(deciding: f64, a: &Register, b: &Register, out: &mut Register) {
    let (x, y, other) = (&a.values, &b.values, 1.0 - deciding);
    if !(a.has_nulls || b.has_nulls) {
        let decides = |i: usize| (x[i] == deciding) | (y[i] == deciding);
        return fill(&mut out.values, |i| pick(decides(i), deciding, other));
    }
    let (p, q) = (a.valid(), b.valid());
    let decides =
        |i: usize| ((x[i] == deciding) & (p[i] == 1.0)) | ((y[i] == deciding) & (q[i] == 1.0));
    fill(&mut out.values, |i| pick(decides(i), deciding, other));
    out.set_valid(|i| pick(decides(i), 1.0, p[i] * q[i]));
}

#[inline(always)]
fn when(condition: &Register, yes: &Register, no: &Register, out: &mut Register) {
    let (values, known) = (&condition.values, condition.valid());
    let holds = |i: usize| (values[i] == 1.0) & (known[i] == 1.0);
    fill(&mut out.values, |i| {
        pick(holds(i), yes.values[i], no.values[i])
    });
    if yes.has_nulls || no.has_nulls {
        let (p, q) = (yes.valid(), no.valid());
        out.set_valid(|i| pick(holds(i), p[i], q[i]));
    }
}

pub struct Program<'a> {
    pub steps: &'a [Step],
    pub inputs: Vec<Numbers>,
}

impl Program<'_> {
    /// With the constants already in them.
    pub fn registers(&self) -> Vec<Register> {
        let of = |step: &Step| Register {
            values: [if let Step::Constant(Some(value)) = *step {
                value
            } else {
                0.0
            }; BLOCK],
            valid: [0.0; BLOCK],
            has_nulls: matches!(step, Step::Constant(None)),
        };
        self.steps.iter().map(of).collect()
    }

    #[inline(always)]
    pub fn run(&self, block: Range<usize>, registers: &mut [Register]) {
        for (number, &step) in self.steps.iter().enumerate() {
            let (known, rest) = registers.split_at_mut(number);
            let out = &mut rest[0];
            out.has_nulls = matches!(step, Step::Constant(None));
            match step {
                Step::Constant(_) => {}
                Step::Input(column) => {
                    let column = &self.inputs[column];
                    column.floats(block.start, &mut out.values[..block.len()]);
                    out.has_nulls = column.has_nulls;
                    if column.has_nulls {
                        column.validity(block.start, &mut out.valid[..block.len()]);
                    }
                }
                Step::Unary(op, a) => {
                    unary(op, &known[a].values, &mut out.values);
                    if known[a].has_nulls {
                        (out.valid, out.has_nulls) = (known[a].valid, true);
                    }
                }
                Step::Binary(op, a, b) => {
                    binary(op, &known[a].values, &known[b].values, &mut out.values);
                    if known[a].has_nulls || known[b].has_nulls {
                        let (p, q) = (known[a].valid(), known[b].valid());
                        out.set_valid(|i| p[i] * q[i]);
                    }
                }
                Step::And(a, b) => logical(0.0, &known[a], &known[b], out),
                Step::Or(a, b) => logical(1.0, &known[a], &known[b], out),
                Step::IsNull(a) => unary(Unary::Not, known[a].valid(), &mut out.values),
                Step::When(c, a, b) => when(&known[c], &known[a], &known[b], out),
            }
        }
    }
}
