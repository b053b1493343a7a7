//! How to sample.

use std::time::Duration;

use plumb_model::attr::{CLOCK_MONOTONIC, branch, field, flag};
use plumb_pmu::{Overrides, Rate, Selector, Stacks};

use crate::existing::Synthesis;
use crate::readers::{Affinity, ReaderLayout};

/// How samples are taken.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Sampler {
    /// `Perf`, or `Ptrace` where that is refused.
    #[default]
    Auto,
    Perf,
    Ptrace,
}

/// What a sample stands for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Weighing {
    #[default]
    Events,
    /// Time, on the CPU or off it.
    WallClock,
    /// Each thread is sampled this many times, whatever it does. It needs [`Sampler::Ptrace`].
    Snapshots(u32),
}

/// When the session asks for another file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Switching {
    pub on_signal: bool,
    pub every: Option<Duration>,
}

/// When a hardware trace that is overwritten is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Snapshots {
    OnSignal,
    AlsoAtEnd,
}

#[derive(Clone, Debug, Default)]
pub struct Options {
    pub sampler: Sampler,
    pub weighing: Weighing,
    /// Empty for cycles, or cpu-clock where there is no counter.
    pub events: Vec<Selector>,
    pub rate: Option<Rate>,
    /// Whether a frequency above the kernel's limit is an error.
    pub is_rate_strict: bool,
    pub stacks: Stacks,
    /// Further bits of each event's `sample_type`, flags and `read_format`.
    pub fields: u64,
    pub flags: u64,
    pub read_format: u64,
    /// Further flags of the event that reports tasks and mappings.
    pub tracking: u64,
    pub user_registers: u64,
    pub interrupt_registers: u64,
    /// If it is not the monotonic one.
    pub clock: Option<i32>,
    pub omits_build_ids: bool,
    /// Whether threads and children that the target starts are left out.
    pub ignores_children: bool,
    /// Whether each thread has a ring, instead of each CPU. It implies `ignores_children`.
    pub has_thread_rings: bool,
    /// Whether rings keep only the newest samples, which are stored at a switch and at the end.
    pub overwrites: bool,
    /// Bytes for each ring.
    pub ring_size: Option<usize>,
    /// Bytes for each buffer of a hardware trace.
    pub trace_size: Option<usize>,
    pub snapshots: Option<Snapshots>,
    /// Bits of each event's `branch_sample_type`.
    pub branches: u64,
    /// Whether rings are emptied at each record.
    pub is_unbuffered: bool,
    /// Whether they are emptied only a few times a second, unless they fill.
    pub is_leisurely: bool,
    pub readers: Option<ReaderLayout>,
    pub affinity: Option<Affinity>,
    pub real_time_priority: Option<i32>,
    pub switching: Switching,
    pub synthesis: Synthesis,
}

impl Options {
    /// If so, times are on the kernel's own clock, the only one that a trace's can be turned into.
    pub fn traces(&self) -> bool {
        self.events.iter().any(|event| event.tracer.is_some())
    }

    /// What an event asks of the branch records.
    pub(crate) fn branches_of(&self, event: &Selector) -> u64 {
        const CALLS: u64 = branch::USER
            | branch::CALL_STACK
            | branch::NO_FLAGS
            | branch::NO_CYCLES
            | branch::HW_INDEX;
        match event.overrides.stacks.unwrap_or(self.stacks) {
            _ if event.tracer.is_some() || event.attr.is_dummy() => 0,
            Stacks::BranchRecords => CALLS,
            _ => event.overrides.branches.unwrap_or(self.branches),
        }
    }

    pub(crate) fn clock_id(&self) -> i32 {
        self.clock.unwrap_or(CLOCK_MONOTONIC)
    }

    /// The first flag that cannot be honoured where plumb makes the samples itself.
    pub(crate) fn beyond_made_samples(&self) -> Option<&'static str> {
        let has_own_settings = |event: &Selector| {
            event.overrides != Overrides::default()
                || event.cgroup.is_some()
                || event.reads_counters
        };
        let asked = [
            (
                self.fields & !(field::CPU | field::PERIOD | field::IDENTIFIER) != 0,
                "a flag that adds fields to samples",
            ),
            (self.user_registers | self.interrupt_registers != 0, "a flag that records registers"),
            (self.flags != 0, "a flag that leaves out user or kernel code"),
            (self.tracking & !flag::MMAP_DATA != 0, "--switch-events or --namespaces"),
            (self.events.iter().any(has_own_settings), "an event's own settings"),
            (self.clock_id() != CLOCK_MONOTONIC, "-k"),
            (self.overwrites, "--overwrite"),
            (
                self.branches != 0 || self.stacks == Stacks::BranchRecords,
                "-b, -j or --call-graph lbr",
            ),
            (self.traces() || self.snapshots.is_some(), "a hardware trace"),
        ];
        asked.into_iter().find(|(is_asked, _)| *is_asked).map(|(_, flag)| flag)
    }

    /// The first flag that needs the kernel's rings.
    pub(crate) fn beyond_ptrace(&self) -> Option<&'static str> {
        let asked = [
            (self.ignores_children || self.has_thread_rings, "--no-inherit or --per-thread"),
            (self.switching != Switching::default(), "--switch-output by time or signal"),
            (self.synthesis != Synthesis::default(), "--synth or --proc-map-timeout"),
            (self.real_time_priority.is_some(), "-r"),
        ];
        self.beyond_made_samples()
            .or(asked.into_iter().find(|(is_asked, _)| *is_asked).map(|(_, flag)| flag))
    }
}
