//! What is read off sorted scores.

pub mod curves;
pub mod gain;
pub mod histogram;
pub mod measures;
pub mod placements;
pub mod quantile;
