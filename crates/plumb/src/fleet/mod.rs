//! The commands that are always on, and the stores that they fill.

mod batch;
pub mod collect;
pub mod daemon;
pub mod query;
mod shipping;
pub mod store;
