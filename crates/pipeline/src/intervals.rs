//! Counts an endless source's samples in intervals of the time of day.

use std::io;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use hashbrown::HashMap;
use plumb_model::record::kind;
use plumb_model::{Record, Source, StackEnd};
use plumb_symbols::Objects;

use crate::batch::{Batch, Item};
use crate::fold::FoldOptions;
use crate::profile::Weight;
use crate::run::{self, Delivery, Error, Options, Worker};
use crate::stack::{Frame, StackResolver};
use crate::summary::Summary;

/// What a row's samples share, apart from their frames.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Labels {
    pub event: usize,
    /// The name of the process's first thread.
    pub process: Arc<str>,
    /// Empty if it is not known.
    pub cgroup: Arc<str>,
    pub stack_end: StackEnd,
}

#[derive(Default)]
pub struct Interval {
    /// In seconds since 1970.
    pub start: u64,
    /// Less than the usual length if it was the first or the last, or SIGUSR2 cut it.
    pub seconds: u64,
    /// The frames start at the leaf.
    pub rows: HashMap<Labels, HashMap<Vec<Frame>, Weight>>,
    pub lost: u64,
    /// How often the kernel paused sampling.
    pub pauses: u64,
}

/// Reads a live source, whose times are those that `monotonic` gives. An interval ends at each
/// multiple of `length` seconds, and wherever the source asks for another file.
pub fn by_interval(
    source: &mut dyn Source,
    objects: &Objects,
    (length, monotonic): (u64, fn() -> u64),
    mut take: impl FnMut(Interval) + Send,
) -> Result<(), Error> {
    let options = Options {
        delivery: Delivery::SamplesAndRecords,
        forgets_ended_tasks: true,
        workers: 1,
        ..Options::default()
    };
    let make_worker = || Counter::new(objects, Clock { length, monotonic });
    let sink = |intervals: Vec<Interval>| {
        intervals.into_iter().for_each(&mut take);
        io::Result::Ok(())
    };
    let (counters, _) = run::run(source, objects, &options, make_worker, sink)?;
    counters.into_iter().for_each(|mut counter| take(counter.close(monotonic())));
    Ok(())
}

struct Clock {
    length: u64,
    monotonic: fn() -> u64,
}

impl Clock {
    /// It is worked out anew each time, as the time of day can be set, and goes on in a suspend.
    fn time_of_day(&self, time: u64) -> Duration {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        now.saturating_sub(Duration::from_nanos((self.monotonic)().saturating_sub(time)))
    }

    /// Of the interval that begins at `time`: its first second, and its end on the samples' clock.
    fn bounds(&self, time: u64) -> (u64, u64) {
        // The two clocks are not read at the same instant, and an end must not be taken for one twice.
        const MARGIN: Duration = Duration::from_millis(20);
        let of_day = self.time_of_day(time);
        let start = (of_day + MARGIN).as_secs();
        let end = Duration::from_secs((start / self.length + 1) * self.length);
        (start, time + (end - of_day).as_nanos() as u64)
    }
}

struct Process {
    name: Arc<str>,
    has_lost_first_thread: bool,
    /// In this interval.
    was_seen: bool,
}

struct Counter<'a> {
    clock: Clock,
    resolver: StackResolver<'a>,
    interval: Interval,
    /// Of the interval, on the samples' clock.
    times: [u64; 2],
    /// All that came before this has been delivered once the next round ends.
    last_round: u64,
    processes: HashMap<i32, Process>,
    cgroups: HashMap<u64, Arc<str>>,
    losses: Summary,
    lost_before: u64,
}

impl<'a> Counter<'a> {
    fn new(objects: &'a Objects, clock: Clock) -> Self {
        let now = (clock.monotonic)();
        let (start, end) = clock.bounds(now);
        Self {
            clock,
            resolver: StackResolver::new(objects),
            interval: Interval { start, ..Interval::default() },
            times: [now, end],
            last_round: 0,
            processes: HashMap::new(),
            cgroups: HashMap::new(),
            losses: Summary::default(),
            lost_before: 0,
        }
    }

    /// The next interval begins at `time`.
    fn close(&mut self, time: u64) -> Interval {
        self.processes.retain(|_, process| {
            std::mem::take(&mut process.was_seen) || !process.has_lost_first_thread
        });
        let (start, end) = self.clock.bounds(time);
        let [began, _] = std::mem::replace(&mut self.times, [time, end]);
        let seconds = Duration::from_nanos(time.saturating_sub(began)).as_secs_f64().round() as u64;
        let lost = self.losses.lost_samples();
        let lost = lost - std::mem::replace(&mut self.lost_before, lost);
        let next = Interval { start, ..Interval::default() };
        Interval { seconds, lost, ..std::mem::replace(&mut self.interval, next) }
    }

    fn advance(&mut self, time: u64, closed: &mut Vec<Interval>) {
        while time >= self.times[1] {
            closed.push(self.close(self.times[1]));
        }
    }

    /// Also keeps track of which processes there are.
    fn process_name(&mut self, item: &Item<'_>) -> Arc<str> {
        let (task, name) = (item.task, Arc::clone(&item.task.comm));
        if task.pid == task.tid {
            // A thread can be sampled after its end has been told of.
            let had_ended = item.raw.kind == kind::SAMPLE
                && self.processes.get(&task.pid).is_some_and(|it| it.has_lost_first_thread);
            let has_lost_first_thread = had_ended || item.raw.kind == kind::EXIT;
            self.processes
                .insert(task.pid, Process { name, has_lost_first_thread, was_seen: true });
        }
        let process = self.processes.get_mut(&task.pid);
        Arc::clone(process.map_or(&task.comm, |process| {
            process.was_seen = true;
            &process.name
        }))
    }

    fn apply(&mut self, item: &Item<'_>, closed: &mut Vec<Interval>) -> Result<(), Error> {
        let mut body = item.raw.body();
        match item.raw.kind {
            kind::FINISHED_ROUND => {
                let complete = std::mem::replace(&mut self.last_round, body.u64().unwrap_or(0));
                self.advance(complete, closed);
            }
            kind::NEXT_FILE => closed.push(self.close(self.last_round)),
            kind::CGROUP => self.cgroups.extend(item.raw.cgroup()),
            kind::COMM | kind::FORK | kind::EXIT => _ = self.process_name(item),
            _ => match item.record()? {
                (Record::Throttle { is_over: false, .. }, _) => self.interval.pauses += 1,
                (record, stamp) => self.losses.add_loss(&record, stamp.time, item.attr()),
            },
        }
        Ok(())
    }
}

impl Worker for Counter<'_> {
    type Output = Vec<Interval>;

    fn process(&mut self, batch: &Batch, closed: &mut Vec<Interval>) -> Result<(), Error> {
        let whole = FoldOptions { max_frames: usize::MAX, ..FoldOptions::default() };
        let mut frames = Vec::new();
        for item in batch.items() {
            let item = item?;
            if item.raw.kind != kind::SAMPLE {
                self.apply(&item, closed)?;
                continue;
            }
            let sample = item.sample()?;
            self.advance(sample.stamp.time, closed);
            frames.clear();
            let stack_end = whole.read_frames(&mut self.resolver, &item, &sample, &mut frames);
            let cgroup = sample.cgroup.and_then(|id| self.cgroups.get(&id).cloned());
            let (process, cgroup) = (self.process_name(&item), cgroup.unwrap_or_default());
            let labels = Labels { event: item.event, process, cgroup, stack_end };
            // A stack has the sampled instruction again.
            let stack = &frames[usize::from(frames.len() > 1)..];
            *self.interval.rows.entry(labels).or_default().entry_ref(stack).or_default() +=
                Weight { samples: 1, period: sample.period };
        }
        Ok(())
    }
}
