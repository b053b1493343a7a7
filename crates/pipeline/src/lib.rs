//! The path from a [`plumb_model::Source`] to a view.
//!
//! One thread frames records, orders them and tracks tasks and mappings. It stamps each sample with
//! a snapshot of its task and hands batches to [`Worker`]s, whose results come back in order.

mod address_space;
mod batch;
mod facts;
mod filter;
mod fold;
mod front;
mod hits;
mod idle;
mod inject;
mod intervals;
mod jit;
mod leaves;
mod live;
mod profile;
mod rewrite;
mod run;
mod stack;
mod stitch;
mod summary;
mod tasks;

pub use address_space::{AddressSpace, Mapping};
pub use batch::{Batch, Item};
pub use facts::{BranchEnd, CACHE_LINE, Counted, Fact, FactKey};
pub use filter::{Filter, Switches, Window};
pub use fold::{FoldOptions, fold};
pub use hits::{AddressNames, HitKey, HitTexts};
pub use idle::IdleThreads;
pub use inject::{Injected, Injector, JitInjector};
pub use intervals::{Interval, Labels, by_interval};
pub use live::{LiveProfile, LiveTotals};
pub use profile::{Context, Profile, Row, Taken, Weight};
pub use rewrite::{Rewriter, Seen, Touched};
pub use run::{Delivery, Error, Options, Preload, Worker, in_order, run};
pub use stack::{Frame, Inlines, StackResolver, shared_callers};
pub use summary::{EventCounts, StackCounts, Summary};
pub use tasks::{Names, Task};
