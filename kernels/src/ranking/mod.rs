//! What is read off sorted scores.

pub mod curves;
pub mod gain;
pub mod histogram;
pub mod influence;
pub mod measures;
pub mod quantile;
