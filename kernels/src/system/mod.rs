//! What depends on the host: Polars' plugin interface, the processor and its memory.

pub mod abi;
pub mod cpu;
pub mod memory;
