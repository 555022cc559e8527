//! What needs no order.

pub mod classes;
pub mod comoments;
pub mod two_samples;
