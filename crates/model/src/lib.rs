//! The vocabulary that sources, the pipeline and views share.
//!
//! Records keep the layout of `perf_event_open(2)` from the kernel's ring to the worker that
//! decodes them, so nothing is copied or converted on the way. This crate does no I/O.

pub mod attr;
mod build_id;
mod bytes;
pub mod converted;
pub mod counts;
mod cpus;
pub mod feature;
pub mod formula;
pub mod imported;
mod intern;
mod mean;
pub mod memory;
mod order;
pub mod record;
mod recording;
mod registers;
mod sample;
mod source;
pub mod stack;
pub mod text;
pub mod trace;
mod wait;

pub use attr::Attr;
pub use build_id::{BuildId, NamedBuildId};
pub use bytes::{Cursor, Endian, Malformed, Put, Words};
pub use cpus::{MAX_CPUS, parse_cpu_list};
pub use intern::{Interner, SliceInterner};
pub use mean::Mean;
pub use order::RoundQueue;
pub use record::{Mode, RawRecord, Record};
pub use recording::{
    Arch, Cache, ClockReference, Compression, Event, FileLayout, Group, Machine, NodeBlocks,
    NumaNode, Recording, Topology,
};
pub use registers::register_name;
pub use sample::{Branch, Branches, Counter, Counters, Registers, Sample, Stamp, UserStack};
pub use source::{Block, Position, Source, SourceError};
pub use stack::StackEnd;
pub use wait::Wait;
