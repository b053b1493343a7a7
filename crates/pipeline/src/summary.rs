//! What a pass over a recording counted, including everything that went missing.

use std::collections::BTreeMap;

use plumb_model::attr::{FROM_CTF, FROM_FTRACE, flag};
use plumb_model::record::kind;
use plumb_model::text::percent;
use plumb_model::{Attr, Record, StackEnd};

use crate::tasks::Names;

#[derive(Clone, Copy, Debug, Default)]
pub struct EventCounts {
    pub sample_records: u64,
    /// The total of its LOST_SAMPLES records.
    pub lost_samples: u64,
}

#[derive(Clone, Debug, Default)]
pub struct Summary {
    /// How many records there were of each kind.
    pub records: BTreeMap<u32, u64>,
    /// Shorter than the list of events if the last ones had no record.
    pub events: Vec<EventCounts>,
    /// The times of the first and last sample.
    pub sample_times: Option<(u64, u64)>,
    pub names: Names,
    /// Dropped because a ring was full, as told in the ring once it had room.
    pub(crate) lost_in_rings: u64,
    /// The same loss, as read from the counters at the end.
    pub(crate) lost_by_counters: u64,
    /// Dropped before they reached a ring.
    pub(crate) lost_by_hardware: u64,
    /// About how many samples were not taken while the kernel paused sampling.
    pub throttled_samples: u64,
    pub(crate) is_from_ptrace: bool,
    pub(crate) is_from_ftrace: bool,
    pub(crate) is_from_ctf: bool,
    pub(crate) is_summed: bool,
    pub(crate) unknown_event: u64,
    pub(crate) late: u64,
    pub(crate) trace_gaps: u64,
    pub(crate) incomplete_maps: u64,
    pub(crate) source_warnings: Vec<String>,
}

impl Summary {
    pub fn count(&self, kind: u32) -> u64 {
        self.records.get(&kind).copied().unwrap_or(0)
    }

    pub fn lost_samples(&self) -> u64 {
        self.lost_in_rings.max(self.lost_by_counters).saturating_add(self.lost_by_hardware)
    }

    /// Counts a record that tells of lost samples, and ignores any other.
    pub(crate) fn add_loss(&mut self, record: &Record<'_>, time: u64, attr: &Attr) {
        self.is_from_ftrace = attr.config2 == FROM_FTRACE;
        self.is_from_ctf = attr.config2 == FROM_CTF;
        let (total, count) = match *record {
            Record::Lost { count, .. } => (&mut self.lost_in_rings, count),
            Record::LostSamples { count } => {
                self.is_from_ptrace = attr.is_from_ptrace();
                // A recorder's own closing count has no time.
                (
                    if time == 0 { &mut self.lost_by_counters } else { &mut self.lost_by_hardware },
                    count,
                )
            }
            _ => return,
        };
        *total = total.saturating_add(count);
    }

    pub(crate) fn add_pause(&mut self, nanoseconds: u64, attr: &Attr) {
        // A pause ends at the next tick of the timer, unless its thread has stopped running.
        const LONGEST_TICK: u64 = 10_000_000;
        let (paused, rate) = (nanoseconds.min(LONGEST_TICK), attr.period_or_frequency);
        let missed = match attr.has(flag::FREQ) {
            true => paused.saturating_mul(rate) / 1_000_000_000,
            false if attr.is_clock() => paused.checked_div(rate).unwrap_or(0),
            false => 0,
        };
        self.throttled_samples = self.throttled_samples.saturating_add(missed);
    }

    pub fn remedy_for_loss(&self) -> &'static str {
        match self.lost_in_rings {
            _ if self.is_from_ptrace => {
                "the ptrace sampler misses some of what is over between its ticks; record with `--sampler perf`"
            }
            _ if self.is_summed => "the messages of `plumb collect` tell why",
            _ if self.is_from_ftrace => "give ftrace a larger buffer, or fewer events",
            _ if self.is_from_ctf => "give the tracer larger buffers, or fewer events",
            0 => "record with a lower -F (or a higher -c)",
            _ => "record with a larger -m or a lower -F (or a higher -c)",
        }
    }

    /// Whether the input ends early, or has parts that could not be read.
    pub fn is_input_damaged(&self) -> bool {
        !self.source_warnings.is_empty()
    }

    /// Whatever makes the results less than complete, one sentence each.
    pub fn warnings(&self) -> Vec<String> {
        let lost = self.lost_samples();
        let share = percent(lost, lost.saturating_add(self.count(kind::SAMPLE)));
        let throttled = self.count(kind::THROTTLE);
        let Self { unknown_event, late, incomplete_maps, trace_gaps, .. } = *self;
        let trace_errors = self.count(kind::AUXTRACE_ERROR);
        let counted = [
            (lost, format!("lost {lost} samples ({share:.2}%); {}", self.remedy_for_loss())),
            (
                throttled,
                format!(
                    "the kernel paused sampling {throttled} time(s), for passing kernel.perf_event_max_sample_rate; record with a lower -F (or a higher -c)"
                ),
            ),
            (
                unknown_event,
                format!(
                    "skipped {unknown_event} records of events that the recording does not list"
                ),
            ),
            (late, format!("{late} records are out of order")),
            (
                incomplete_maps,
                format!("the recorder gave up reading the mappings of {incomplete_maps} processes"),
            ),
            (
                trace_gaps,
                format!(
                    "the hardware trace filled its buffer {trace_gaps} time(s), and lacks what ran then; give it more, as with -m ,64M"
                ),
            ),
            (
                trace_errors,
                format!(
                    "the hardware trace could not be followed in {trace_errors} place(s); `plumb script --itrace=e` lists them"
                ),
            ),
        ];
        let counted = counted.into_iter().filter(|(count, _)| *count > 0).map(|(_, text)| text);
        self.source_warnings.iter().cloned().chain(counted).collect()
    }
}

/// How many stacks ended in each way.
#[derive(Clone, Copy, Debug, Default)]
pub struct StackCounts {
    by_end: [u64; StackEnd::ALL.len()],
    /// Unverified stacks with exactly as many frames as the kernel walks by default.
    pub(crate) at_default_limit: u64,
}

impl StackCounts {
    #[inline]
    pub(crate) fn add(&mut self, end: StackEnd) {
        self.by_end[end as usize] += 1;
    }

    pub fn merge(&mut self, other: &Self) {
        self.by_end.iter_mut().zip(other.by_end).for_each(|(count, more)| *count += more);
        self.at_default_limit += other.at_default_limit;
    }

    pub fn of(&self, end: StackEnd) -> u64 {
        self.by_end[end as usize]
    }

    pub fn total(&self) -> u64 {
        self.by_end.iter().sum()
    }

    /// Each way in which some stacks fell short, with their share.
    pub fn shortfalls(&self) -> Vec<String> {
        let by_end = StackEnd::ALL.into_iter().filter_map(|end| {
            let verdict = if end.is_cut() { "cut" } else { "broken" };
            Some((self.of(end), format!("{verdict}: {}", end.cause()?)))
        });
        let at_limit = "probably cut: they have the 127 frames that the kernel allows by default";
        let total = self.total();
        let describe = |(count, cause): (u64, String)| {
            format!("{count} of {total} stacks ({:.2}%) are {cause}", percent(count, total))
        };
        let causes = by_end.chain([(self.at_default_limit, at_limit.to_owned())]);
        causes.filter(|(count, _)| *count > 0).map(describe).collect()
    }
}
