//! Seeded draws: resamples, and the dealing of rows to parts.

pub mod clusters;
pub mod quotas;
pub mod random;
pub mod resample;
