//! Each group's rows by score, and the walk down them.

pub mod sort;
pub mod sorted;
pub mod steps;
