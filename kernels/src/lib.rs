//! The compiled kernels of polars-eval, loaded by Polars as an expression plugin.
//!
//! Kernels take columns and give numbers, NaN where one is undefined. What is valid, and what to
//! say when it is not, is decided in Python.

mod abi;
mod classes;
mod clusters;
mod columns;
mod cpu;
mod curves;
mod entry;
mod gain;
mod groups;
mod histogram;
mod layout;
mod measures;
mod memory;
mod placements;
mod quantile;
mod quotas;
mod random;
mod resample;
mod sort;
mod sorted;
mod steps;

/// Empty: being a module is what gets the library into a wheel and lets Python find it.
#[pyo3::pymodule]
mod _kernels {}
