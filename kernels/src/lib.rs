//! The compiled kernels of polars-eval, loaded by Polars as an expression plugin.
//!
//! Kernels take columns and give numbers, NaN where one is undefined. What is valid, and what to
//! say when it is not, is decided in Python.

mod counting;
mod entry;
mod fitting;
mod input;
mod ranking;
mod sampling;
mod sorting;
mod summing;
mod survival;
mod system;

/// Being a module is what gets the library into a wheel and lets Python find it.
#[cfg(not(test))]
#[pyo3::pymodule]
mod _polars_eval_kernels {
    /// The Python half refuses to run with kernels of another version.
    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
