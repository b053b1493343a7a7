//! One host's profile of one interval.

use std::collections::BTreeMap;
use std::sync::Arc;

use plumb_model::StackEnd;
use sha2::{Digest, Sha256};

/// In the order of [`StackEnd::ALL`]. They are stored, and so can never change.
const END_NAMES: [&str; StackEnd::ALL.len()] = [
    "whole",
    "cut-copy",
    "cut-limit",
    "broken-tables",
    "broken-file",
    "broken-frame",
    "broken-architecture",
    "unverified",
    "broken-unread",
    "cut-switch",
    "cut-page",
    "cut-trace",
];

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Batch {
    pub header: Header,
    pub rows: Vec<Row>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Header {
    /// What tells that a batch which arrives twice is the same one.
    pub id: u64,
    /// The interval's start, in seconds since 1970.
    pub time: u32,
    pub seconds: u32,
    pub host: String,
    pub tags: BTreeMap<String, String>,
    pub lost: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Row {
    pub stack: Arc<Stack>,
    pub cgroup: Arc<str>,
    pub samples: u64,
    pub period: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Frame {
    /// Empty for code that has no name.
    pub function: Arc<str>,
    pub object: Arc<str>,
    pub is_kernel: bool,
}

/// What a sample was of. Sums need only its id, which is the same on every host.
#[derive(Debug, PartialEq, Eq)]
pub struct Stack {
    pub id: u64,
    pub event: String,
    pub is_nanoseconds: bool,
    pub process: String,
    pub end: StackEnd,
    /// From the leaf.
    pub frames: Vec<Frame>,
}

impl Stack {
    pub fn new(
        (event, is_nanoseconds): (&str, bool),
        process: &str,
        end: StackEnd,
        frames: Vec<Frame>,
    ) -> Self {
        let (event, process) = (event.to_owned(), process.to_owned());
        let stack = Self { id: 0, event, is_nanoseconds, process, end, frames };
        let of_frames = stack.frames.iter().flat_map(|frame| {
            [&*frame.function, &*frame.object, if frame.is_kernel { "k" } else { "u" }]
        });
        let mut hash = Sha256::new();
        let own = [&*stack.event, stack.unit(), &*stack.process, stack.end_name()];
        for text in own.into_iter().chain(of_frames) {
            hash.update(text);
            hash.update([0]);
        }
        let digest = hash.finalize();
        Self { id: u64::from_be_bytes(std::array::from_fn(|at| digest[at])), ..stack }
    }

    /// From the texts that are stored.
    pub(crate) fn stored(
        id: u64,
        [event, unit, process, end]: [String; 4],
        frames: Vec<Frame>,
    ) -> Self {
        let end = END_NAMES.iter().position(|name| *name == end);
        let end = end.map_or(StackEnd::Unverified, |at| StackEnd::ALL[at]);
        Self { id, event, is_nanoseconds: unit == "nanoseconds", process, end, frames }
    }

    pub(crate) fn unit(&self) -> &'static str {
        if self.is_nanoseconds { "nanoseconds" } else { "count" }
    }

    pub(crate) fn end_name(&self) -> &'static str {
        END_NAMES[self.end as usize]
    }
}
