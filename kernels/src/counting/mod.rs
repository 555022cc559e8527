//! What needs no order.

pub mod classes;
