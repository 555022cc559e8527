//! Times to an event, of which some are censored.

pub mod censoring;
pub mod measures;
pub mod pairs;
mod prefix_sums;

/// One row. Its `step` numbers its time among the distinct times of its group, from the earliest.
#[derive(Clone, Copy)]
pub struct Subject {
    pub risk: f64,
    pub weight: f64,
    pub step: u32,
    pub has_event: bool,
}
