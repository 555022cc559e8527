//! From Polars' columns to rows in groups, and back to a result.

pub mod columns;
pub mod groups;
pub mod items;
pub mod layout;
pub mod ranges;
