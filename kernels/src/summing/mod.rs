//! Computes terms and adds them up in one pass, a block of rows at a time.

pub mod program;
pub mod tallies;
