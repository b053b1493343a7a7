//! The serial stages: frame each record, put it in order, apply it, and add it to a batch.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;

use hashbrown::HashMap;
use plumb_model::attr::{field, flag};
use plumb_model::record::{kind, misc};
use plumb_model::stack::context;
use plumb_model::trace::AUX_TRUNCATED;
use plumb_model::{Block, RawRecord, Record, Recording, RoundQueue, Sample, SourceError, Stamp};
use plumb_symbols::{ObjectId, Objects};

use crate::batch::{Batch, Entry, Place};
use crate::filter::Switches;
use crate::jit::JitSchedule;
use crate::run::{Delivery, Error, Options};
use crate::summary::{EventCounts, Summary};
use crate::tasks::Tasks;

/// A batch is sent off at either limit: large enough that handing it over costs nothing, and small
/// enough that it is still in a cache when its worker starts.
const BATCH_RECORDS: usize = 2048;
const BATCH_BYTES: usize = 256 << 10;

/// A block that waiting records refer to. Counting those needs no atomic operations.
struct HeldBlock {
    block: Block,
    /// The number of the last batch that took the block, and its index there.
    in_batch: Cell<(u64, u32)>,
}

/// A record that has been framed but not applied.
#[derive(Clone)]
struct Framed {
    held: Rc<HeldBlock>,
    offset: usize,
    pid: i32,
    tid: i32,
    event: u32,
    len: u16,
    is_sample: bool,
    is_in_window: bool,
}

impl Framed {
    fn raw(&self, recording: &Recording) -> Result<RawRecord<'_>, SourceError> {
        self.held.block.record(self.offset, recording)
    }

    fn damaged(&self, kind: u32) -> impl Fn(plumb_model::Malformed) -> SourceError {
        move |cause| self.held.block.position.advanced(self.offset).bad_record(kind, cause)
    }
}

/// Where the front's results go.
pub(crate) trait Outlet {
    fn send(&mut self, batch: Batch) -> Result<(), Error>;
    /// Tells that code of this object was mapped.
    fn mapped(&mut self, object: ObjectId);
}

pub(crate) struct Front<'a, O> {
    queue: RoundQueue<Framed>,
    state: State<'a, O>,
}

impl<'a, O: Outlet> Front<'a, O> {
    pub fn new(
        recording: &Arc<Recording>,
        objects: &'a Objects,
        options: &'a Options,
        outlet: O,
    ) -> Self {
        objects.describe(recording);
        let state = State {
            options,
            objects,
            outlet,
            tasks: Tasks::new(objects),
            jit: JitSchedule::default(),
            switches: options.window.switches.clone(),
            throttled_since: HashMap::new(),
            summary: Summary::default(),
            counter_values: HashMap::new(),
            awaiting_chain: HashMap::new(),
            batch: Batch::new(Arc::clone(recording), BATCH_RECORDS),
            batch_number: 1,
            batch_bytes: 0,
        };
        Self { queue: RoundQueue::default(), state }
    }

    pub fn push(&mut self, block: Block, recording: &Arc<Recording>) -> Result<(), Error> {
        if !Arc::ptr_eq(recording, &self.state.batch.recording) {
            self.state.objects.describe(recording);
            self.state.batch.recording = Arc::clone(recording);
        }
        let events = recording.events();
        self.state.summary.events.resize(events.len(), EventCounts::default());
        // Without a time on every record, sorting would part samples from their mappings.
        let is_ordered = events.first().is_some_and(|event| event.attr.has(flag::SAMPLE_ID_ALL));
        let held = Rc::new(HeldBlock { block, in_batch: Cell::new((0, 0)) });
        let mut next = 0;
        while next < held.block.range.len() {
            let offset = next;
            let raw = held.block.record(offset, recording)?;
            next += raw.stride();
            let damaged = |cause| held.block.position.advanced(offset).bad_record(raw.kind, cause);
            let (event, stamp) = match raw
                .is_from_kernel()
                .then(|| recording.event_of(raw))
                .transpose()
                .map_err(damaged)?
            {
                None => (0, Stamp::default()),
                Some(Some(event)) => {
                    (event, Stamp::decode(raw, &events[event].attr).map_err(damaged)?)
                }
                Some(None) => {
                    self.state.summary.unknown_event += 1;
                    continue;
                }
            };
            let is_sample = raw.kind == kind::SAMPLE;
            self.state.count(raw.kind, event, stamp.time);
            let window = &self.state.options.window;
            let is_in_window = window.is_everything() || window.contains(&stamp);
            // Made where it goes, as a copy would have to wait for the stores of its small fields.
            let framed = || Framed {
                held: Rc::clone(&held),
                offset,
                pid: stamp.pid,
                tid: stamp.tid,
                event: event as u32,
                len: raw.bytes.len() as u16,
                is_sample,
                is_in_window,
            };
            if recording.layout.is_in_order {
                self.state.log_code_until(stamp.time);
            } else if is_ordered && stamp.time != 0 && stamp.time != u64::MAX {
                self.queue.push(stamp.time, framed());
                continue;
            }
            if raw.kind == kind::FINISHED_ROUND {
                self.end_round(false)?;
            }
            self.state.apply(&framed())?;
        }
        Ok(())
    }

    /// Sends off what has been applied, without waiting for a full batch.
    pub fn flush(&mut self) -> Result<(), Error> {
        self.state.flush()
    }

    pub fn finish(mut self) -> Result<Summary, Error> {
        self.end_round(true)?;
        let mut unanswered: Vec<_> = self.state.awaiting_chain.drain().collect();
        unanswered.sort_unstable_by_key(|(tid, _)| *tid);
        for (sample, _) in unanswered.into_iter().flat_map(|(_, samples)| samples) {
            self.state.add_sample(&sample, None)?;
        }
        self.state.flush()?;
        let mut summary = self.state.summary;
        let samples = summary.events.iter().map(|event| event.sample_records).sum();
        summary.records.extend((samples > 0).then_some((kind::SAMPLE, samples)));
        summary.names = self.state.tasks.names;
        summary.late = self.queue.late;
        Ok(summary)
    }

    fn end_round(&mut self, is_last: bool) -> Result<(), Error> {
        self.queue.end_round(is_last).as_slice().iter().try_for_each(|(time, framed)| {
            self.state.log_code_until(*time);
            self.state.apply(framed)
        })
    }
}

/// Everything that depends on the order of records.
struct State<'a, O> {
    options: &'a Options,
    objects: &'a Objects,
    outlet: O,
    tasks: Tasks<'a>,
    jit: JitSchedule,
    switches: Switches<usize>,
    /// By stream id.
    throttled_since: HashMap<u64, u64>,
    summary: Summary,
    /// The last value of each counter that samples read, by id and, if it is inherited, thread.
    counter_values: HashMap<(u64, i32), u64>,
    /// Each thread's samples whose user call chain is still to come, with their cookies.
    awaiting_chain: HashMap<i32, Vec<(Framed, u64)>>,
    batch: Batch,
    batch_number: u64,
    batch_bytes: usize,
}

impl<O: Outlet> State<'_, O> {
    #[inline]
    fn count(&mut self, kind: u32, event: usize, time: u64) {
        let summary = &mut self.summary;
        if kind != kind::SAMPLE {
            *summary.records.entry(kind).or_default() += 1;
            return;
        }
        summary.events[event].sample_records += 1;
        let (first, last) = summary.sample_times.get_or_insert((time, time));
        (*first, *last) = (time.min(*first), time.max(*last));
    }

    #[inline(always)]
    fn log_code_until(&mut self, time: u64) {
        while let Some(code) = self.jit.pop(time) {
            self.tasks.log_code(code);
        }
    }

    #[inline(always)]
    fn apply(&mut self, framed: &Framed) -> Result<(), Error> {
        if !framed.is_sample {
            return self.apply_record(framed);
        }
        let attr = &self.batch.recording.events()[framed.event as usize].attr;
        if self.options.delivery == Delivery::Verbatim
            || !(attr.samples(field::READ) || attr.has(flag::DEFER_CALLCHAIN))
        {
            return self.add(framed, framed.event, 0, None);
        }
        let sample = Sample::decode(framed.raw(&self.batch.recording)?, attr)
            .map_err(framed.damaged(kind::SAMPLE))?;
        let mut from_end = sample.call_chain.iter().rev();
        if let (Some(cookie), Some(context::USER_DEFERRED)) = (from_end.next(), from_end.next()) {
            self.awaiting_chain.entry(framed.tid).or_default().push((framed.clone(), cookie));
            return Ok(());
        }
        self.add_sample(framed, None)
    }

    /// Adds a sample; or, if it read counters, one for each counter that has moved since the last.
    fn add_sample(&mut self, framed: &Framed, chain: Option<&Framed>) -> Result<(), Error> {
        let recording = Arc::clone(&self.batch.recording);
        let attr = &recording.events()[framed.event as usize].attr;
        let sample =
            Sample::decode(framed.raw(&recording)?, attr).map_err(framed.damaged(kind::SAMPLE))?;
        let Some(counters) = sample.counters else {
            return self.add(framed, framed.event, 0, chain);
        };
        for counter in counters.iter() {
            let event =
                counter.id.map_or(Some(framed.event as usize), |id| recording.event_with_id(id));
            let Some(event) = event else {
                self.summary.unknown_event += 1;
                continue;
            };
            let owner = if attr.has(flag::INHERIT) { framed.tid } else { -1 };
            let last = self
                .counter_values
                .insert((counter.id.unwrap_or(event as u64), owner), counter.value);
            let period = counter.value.saturating_sub(last.unwrap_or(0));
            if period != 0 {
                self.add(framed, event as u32, period, chain)?;
            }
        }
        Ok(())
    }

    fn apply_record(&mut self, framed: &Framed) -> Result<(), Error> {
        let recording = Arc::clone(&self.batch.recording);
        let raw = framed.raw(&recording)?;
        let mut subject = (framed.pid, framed.tid);
        let attr = || &recording.events()[framed.event as usize].attr;
        let time = || Stamp::decode(raw, attr()).map_or(0, |stamp| stamp.time);
        match Record::decode(raw).map_err(framed.damaged(raw.kind))? {
            Record::Mmap(mmap) => {
                subject = (mmap.pid, mmap.tid);
                self.summary.incomplete_maps += u64::from(raw.misc & misc::MAP_PARSE_TIMEOUT != 0);
                if let Some(object) = self.tasks.map(&mmap, raw.mode()) {
                    self.objects.get(object).first_mapped.get_or_init(time);
                    self.outlet.mapped(object);
                }
                // Records that are only passed on need no names, and a live dump is unfinished.
                if mmap.announces_jitdump() && self.options.delivery != Delivery::Verbatim {
                    self.jit.add(&mmap, self.objects, &recording);
                    self.log_code_until(0);
                }
            }
            Record::Comm { pid, tid, name } => {
                subject = (pid, tid);
                self.tasks.rename(tid, name);
                if raw.misc & misc::COMM_EXEC != 0 {
                    self.tasks.exec(pid, time());
                }
            }
            Record::Fork(child) => {
                subject = (child.pid, child.tid);
                self.tasks.fork(child, raw.misc & misc::FORK_SYNTHESIZED == 0);
            }
            // A thread is kept, as it can still be sampled on its way out.
            Record::Exit(task) => {
                subject = (task.pid, task.tid);
                if self.options.forgets_ended_tasks {
                    self.tasks.end(task.tid);
                }
            }
            loss @ (Record::Lost { .. } | Record::LostSamples { .. }) => {
                if let Record::LostSamples { count } = loss {
                    let lost = &mut self.summary.events[framed.event as usize].lost_samples;
                    *lost = lost.saturating_add(count);
                }
                self.summary.add_loss(&loss, time(), attr());
            }
            Record::KernelSymbol { start, len, removed, name, .. } => {
                self.tasks.set_generated_code(start, len.into(), (!removed).then_some(name));
            }
            Record::DeferredChain { cookie, .. } => {
                for (sample, awaited) in self.awaiting_chain.remove(&framed.tid).unwrap_or_default()
                {
                    self.add_sample(&sample, (awaited == cookie).then_some(framed))?;
                }
            }
            Record::Throttle { time, stream_id, is_over: false } => {
                self.throttled_since.insert(stream_id, time);
            }
            Record::Throttle { time, stream_id, is_over: true } => {
                let paused =
                    self.throttled_since.remove(&stream_id).map(|at| time.saturating_sub(at));
                self.summary.add_pause(paused.unwrap_or(0), attr());
            }
            Record::Aux { flags, .. } => {
                self.summary.trace_gaps += u64::from(flags & AUX_TRUNCATED != 0)
            }
            Record::TraceStart { pid, tid } => subject = (pid, tid),
            Record::Other if !self.options.forgets_ended_tasks => {
                self.tasks.names.cgroups.extend(raw.cgroup());
            }
            Record::Switch { .. }
            | Record::TracePiece(_)
            | Record::TraceError(_)
            | Record::Other => {}
        }
        if self.options.delivery == Delivery::Samples {
            return Ok(());
        }
        let (pid, tid) = subject;
        self.add(&Framed { pid, tid, ..framed.clone() }, framed.event, 0, None)
    }

    #[inline(always)]
    fn add(
        &mut self,
        framed: &Framed,
        event: u32,
        period: u64,
        chain: Option<&Framed>,
    ) -> Result<(), Error> {
        if !framed.is_in_window
            || framed.is_sample && !self.switches.lets_through(&(event as usize))
        {
            return Ok(());
        }
        let deferred_chain = chain.map_or(0, |chain| {
            let place = self.place(chain);
            self.batch.deferred_chains.push(place);
            self.batch.deferred_chains.len() as u32
        });
        let place = self.place(framed);
        let task = self.tasks.snapshot(framed.pid, framed.tid, &mut self.batch.tasks);
        self.batch.entries.push(Entry { place, event, task, period, deferred_chain });
        self.batch_bytes += usize::from(framed.len);
        if self.batch.entries.len() >= BATCH_RECORDS || self.batch_bytes >= BATCH_BYTES {
            return self.flush();
        }
        Ok(())
    }

    #[inline(always)]
    fn place(&mut self, framed: &Framed) -> Place {
        let held = &framed.held;
        if held.in_batch.get().0 != self.batch_number {
            held.in_batch.set((self.batch_number, self.batch.blocks.len() as u32));
            self.batch.blocks.push(held.block.clone());
        }
        Place { block: held.in_batch.get().1, offset: framed.offset }
    }

    fn flush(&mut self) -> Result<(), Error> {
        if self.batch.entries.is_empty() {
            return Ok(());
        }
        let next = Batch::new(Arc::clone(&self.batch.recording), BATCH_RECORDS);
        self.batch_number += 1;
        self.batch_bytes = 0;
        self.tasks.forget_snapshots();
        self.outlet.send(std::mem::replace(&mut self.batch, next))
    }
}
