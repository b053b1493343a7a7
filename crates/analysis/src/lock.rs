//! How long the kernel's locks were waited for.

use std::ops::Range;
use std::sync::Arc;

use hashbrown::HashMap;
use plumb_model::text::printable;
use plumb_model::{Recording, Sample, SourceError};
use plumb_pipeline::{AddressNames, Item};
use plumb_symbols::Objects;
use plumb_tracefmt::{Field, Tracepoints};

use crate::durations::Durations;
use crate::hits::{Caller, Decoders, StackNames, Unfit, too_short};

/// lockdep's flags for a try and for a reader. No `lock_acquired` need follow those.
const TRY_OR_READ: u64 = 3;

/// What a row stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Grouping {
    Lock,
    /// The locks that have one name.
    Class,
    Thread,
    /// The first frames outside the locking code.
    Stack,
}

#[derive(Clone, Copy, Debug)]
pub struct LockOptions {
    pub grouping: Grouping,
    /// Whether lockdep's tracepoints are used where the recording has them.
    pub prefers_lockdep: bool,
    pub skipped_frames: usize,
    pub max_frames: usize,
}

#[derive(Clone, Debug, Default)]
pub struct LockRow {
    /// Of the lock, the caller or the thread. The rest is of the row's first hit.
    pub name: String,
    pub address: u64,
    pub tid: i32,
    pub kind: &'static str,
    pub stack: Vec<Caller>,
    pub acquired: u64,
    pub waits: Durations,
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Key {
    Number(u64),
    Name(String),
    Stack(Vec<Caller>),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Moment {
    Asked,
    Waits,
    Got,
}

struct Decoder {
    moment: Moment,
    address: Field,
    flags: Option<Field>,
    /// Only lockdep has it.
    name: Option<Field>,
    /// Not zero if the wait was given up.
    result: Option<Field>,
}

pub struct Locks<'a> {
    decoders: Decoders<Decoder>,
    options: LockOptions,
    objects: &'a Objects,
    stacks: StackNames<'a>,
    names: AddressNames<'a>,
    /// Where the kernel keeps the code that takes locks and that sleeps.
    locking_code: Option<Vec<Range<u64>>>,
    row_by_key: HashMap<Key, usize>,
    /// In order of appearance.
    pub rows: Vec<LockRow>,
    /// By thread and lock: since when, and the row.
    waiting: HashMap<(i64, u64), (u64, usize)>,
    unbegun: u64,
    threads: HashMap<i32, Arc<str>>,
}

impl<'a> Locks<'a> {
    pub fn new(
        recording: &Recording,
        objects: &'a Objects,
        options: LockOptions,
    ) -> Result<Self, Unfit> {
        let tracepoints = Tracepoints::of(recording);
        let uses_lockdep = tracepoints.has("lock_acquired")
            && (options.prefers_lockdep || !tracepoints.has("contention_begin"));
        let decoders = Decoders::new(recording, |format| {
            let moment = match (uses_lockdep, format.short_name()) {
                (true, "lock_acquire") => Moment::Asked,
                (true, "lock_contended") | (false, "contention_begin") => Moment::Waits,
                (true, "lock_acquired") | (false, "contention_end") => Moment::Got,
                _ => return Ok(None),
            };
            let address =
                format.required_number(if uses_lockdep { "lockdep_addr" } else { "lock_addr" })?;
            let (flags, result) =
                (format.optional_number("flags")?, format.optional_number("ret")?);
            let name = format.field("name").cloned();
            Ok(Some(Decoder { moment, address, flags, name, result }))
        })?;
        if decoders.iter().next().is_none() {
            return Err(Unfit::Tracepoints { wanted: "locks", command: "lock record" });
        }
        let (locking_code, row_by_key, rows, waiting, unbegun, threads) = Default::default();
        let (stacks, names) = (StackNames::new(objects), AddressNames::new(objects));
        Ok(Self {
            decoders,
            options,
            objects,
            stacks,
            names,
            locking_code,
            row_by_key,
            rows,
            waiting,
            unbegun,
            threads,
        })
    }

    pub fn add(&mut self, item: &Item<'_>) -> Result<(), SourceError> {
        let Some((decoder, sample)) = self.decoders.decode(item)? else { return Ok(()) };
        let (hit, stamp, moment) = (sample.raw_data, sample.stamp, decoder.moment);
        let address = decoder.address.number(hit).ok_or_else(|| too_short(item))?;
        let [flags, result] = [&decoder.flags, &decoder.result]
            .map(|field| field.as_ref().and_then(|field| field.number(hit)).unwrap_or(0));
        let name = decoder.name.as_ref().and_then(|name| name.text(hit));
        self.threads.insert(stamp.tid, Arc::clone(&item.task.comm));
        // Every CPU has a thread 0, and one that is ending may have lost its id.
        let waiter =
            if stamp.tid > 0 { stamp.tid.into() } else { !i64::from(stamp.cpu.unwrap_or(0)) };
        let key = (waiter, address);
        match moment {
            Moment::Asked if flags & TRY_OR_READ != 0 => {
                let row = self.row(item, &sample, address, name, "");
                self.rows[row].acquired += 1;
                self.waiting.insert(key, (u64::MAX, row));
            }
            Moment::Asked => _ = self.waiting.remove(&key),
            // A mutex begins again when it stops spinning and sleeps.
            Moment::Waits if name.is_none() && self.waiting.contains_key(&key) => {}
            Moment::Waits => {
                let kind = if name.is_some() { "" } else { kind_of(flags) };
                let row = self.row(item, &sample, address, name, kind);
                // A reader's acquisition is counted again when it ends.
                if let Some((u64::MAX, counted)) = self.waiting.insert(key, (stamp.time, row)) {
                    self.rows[counted].acquired -= 1;
                }
            }
            Moment::Got => match self.waiting.remove(&key) {
                Some((u64::MAX, _)) => {}
                Some((since, row)) => {
                    self.rows[row].acquired += u64::from(result == 0);
                    self.rows[row].waits.add(since..stamp.time);
                }
                None if name.is_some() => {
                    let row = self.row(item, &sample, address, name, "");
                    self.rows[row].acquired += 1;
                }
                None => self.unbegun += 1,
            },
        }
        Ok(())
    }

    fn row(
        &mut self,
        item: &Item<'_>,
        sample: &Sample<'_>,
        address: u64,
        class: Option<&[u8]>,
        kind: &'static str,
    ) -> usize {
        let (grouping, tid) = (self.options.grouping, sample.stamp.tid);
        let number = match grouping {
            Grouping::Lock => Some(address),
            Grouping::Thread => Some(tid as u64),
            Grouping::Class | Grouping::Stack => None,
        };
        if let Some(row) = number.and_then(|number| self.row_by_key.get(&Key::Number(number))) {
            return *row;
        }
        let stack = self.callers(item, sample);
        let caller = || stack.first().map_or_else(|| format!("{address:#x}"), Caller::to_string);
        let name = match (grouping, class) {
            (Grouping::Thread, _) => item.task.comm.to_string(),
            (Grouping::Stack, _) => caller(),
            (_, Some(class)) => printable(class),
            (_, None) => match self.names.at(item.task, address).cloned() {
                Some(symbol) => Caller { address, symbol: Some(symbol) }.to_string(),
                None => caller(),
            },
        };
        let key = match number {
            Some(number) => Key::Number(number),
            None if grouping == Grouping::Stack && !stack.is_empty() => Key::Stack(stack.clone()),
            None => Key::Name(name.clone()),
        };
        *self.row_by_key.entry(key).or_insert_with(|| {
            self.rows.push(LockRow { name, address, tid, kind, stack, ..LockRow::default() });
            self.rows.len() - 1
        })
    }

    fn callers(&mut self, item: &Item<'_>, sample: &Sample<'_>) -> Vec<Caller> {
        let locking_code = self.locking_code.get_or_insert_with(|| {
            let address = |name: String| self.objects.kernel_address_of(&name);
            let range = |part| {
                Some(
                    address(format!("__{part}_text_start"))?
                        ..address(format!("__{part}_text_end"))?,
                )
            };
            ["sched", "lock"].into_iter().filter_map(range).collect()
        });
        let (mut callers, mut depth) = (Vec::new(), 0);
        // The first frame has the tracepoint, and so is locking code wherever it lies.
        let skipped = self.options.skipped_frames.max(1);
        self.stacks.walk(item, sample, |caller, _| {
            depth += 1;
            let is_locking = locking_code.iter().any(|code| code.contains(&caller.address))
                || caller.function().is_some_and(|name| name.contains("_contention_begin"));
            if depth > skipped && !is_locking && callers.len() < self.options.max_frames {
                callers.push(caller.clone());
            }
        });
        callers
    }

    /// Whether callers were looked for without the symbols that tell them from the locking code.
    pub fn has_unsure_callers(&self) -> bool {
        self.locking_code.as_ref().is_some_and(Vec::is_empty)
            && self.rows.iter().any(|row| !row.stack.is_empty())
    }

    /// The waits that the recording has only the start or only the end of.
    pub fn partial_waits(&self) -> u64 {
        self.unbegun + self.waiting.values().filter(|(since, _)| *since != u64::MAX).count() as u64
    }

    /// The threads that have hits, by their ids.
    pub fn threads(&self) -> Vec<(i32, &str)> {
        let mut all: Vec<_> = self.threads.iter().map(|(tid, comm)| (*tid, &**comm)).collect();
        all.sort_unstable();
        all
    }
}

/// From the flags of `contention_begin`.
fn kind_of(flags: u64) -> &'static str {
    const SPIN: u64 = 1;
    const READ: u64 = 2;
    const WRITE: u64 = 4;
    const REAL_TIME: u64 = 8;
    const PER_CPU: u64 = 16;
    const MUTEX: u64 = 32;
    const KINDS: [(u64, &str); 13] = [
        (0, "semaphore"),
        (SPIN, "spinlock"),
        (SPIN | READ, "rwlock:R"),
        (SPIN | WRITE, "rwlock:W"),
        (READ, "rwsem:R"),
        (WRITE, "rwsem:W"),
        (REAL_TIME, "rtmutex"),
        (REAL_TIME | READ, "rwlock-rt:R"),
        (REAL_TIME | WRITE, "rwlock-rt:W"),
        (PER_CPU | READ, "pcpu-sem:R"),
        (PER_CPU | WRITE, "pcpu-sem:W"),
        (MUTEX, "mutex"),
        (MUTEX | SPIN, "mutex"),
    ];
    KINDS.iter().find(|(known, _)| *known == flags).map_or("unknown", |(_, name)| name)
}
