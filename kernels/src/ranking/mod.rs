//! What is read off sorted scores.

pub mod curves;
pub mod histogram;
pub mod influence;
pub mod knots;
pub mod list;
pub mod measures;
pub mod places;
pub mod quantile;
