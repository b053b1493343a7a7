//! The threads that empty the rings, and do nothing else.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use crossbeam_channel::Sender;
use plumb_model::attr::read_format;
use plumb_model::record::{self, kind};
use plumb_model::{Counters, Cursor, Endian, Put, RawRecord, Recording, Sample, Stamp};
use plumb_sys::{OverwrittenRing, Ring, Signals};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;

use crate::attach::Attached;
use crate::readers::{self, Reader};
use crate::rings::{Home, Rings};
use crate::session::Outcome;
use crate::target::Watched;
use crate::traces::Traces;
use crate::{Remote, Snapshots, Switching, host};

/// A container's files can be opened only while it runs, so a new mapping must be seen soon.
const LONGEST_ROUND: Duration = Duration::from_millis(20);
const LEISURELY_ROUND: Duration = Duration::from_millis(200);
/// Waking at every record could starve the target, as each wake-up can cause a record.
const SHORTEST_UNBUFFERED_ROUND: Duration = Duration::from_millis(1);
/// Records are passed on once this many bytes have gathered, even within a round.
pub(crate) const BLOCK_SIZE: usize = 1 << 20;
/// Other records wait for a snapshot, to be put in order with its samples, up to this many bytes.
const LONGEST_WAIT_FOR_SNAPSHOT: usize = 64 << 20;

/// How the rings are emptied.
pub(crate) struct Reading {
    pub traces: Option<Traces>,
    /// Further threads, which empty a ring as soon as it fills.
    pub readers: Vec<Reader>,
    /// For each CPU, those from which its ring is to be read.
    pub affinity: BTreeMap<u32, Vec<u32>>,
    pub real_time_priority: Option<i32>,
    pub switching: Switching,
    pub is_unbuffered: bool,
    pub is_leisurely: bool,
    /// For each event, whether plumb's own samples are dropped.
    pub excludes_plumb: Vec<bool>,
}

pub(crate) struct Drain {
    pub recording: Arc<Recording>,
    pub attached: Attached,
    pub reading: Reading,
    pub remote: Remote,
    pub watched: Watched,
    pub signals: Arc<Signals>,
}

/// What the threads share.
struct Copier<'a> {
    recording: &'a Recording,
    excludes_plumb: &'a [bool],
    /// Whether any sample may have to be changed or dropped.
    looks_at_samples: bool,
    /// Each with a descriptor to wait on without the lock.
    rings: Vec<(Home, Mutex<Ring>, OwnedFd)>,
    blocks: &'a Sender<Vec<u8>>,
    is_over: AtomicBool,
}

impl Drain {
    /// Runs until the target ends, it is asked to stop, or nobody takes the blocks any more.
    pub fn run(mut self, rings: Rings, blocks: &Sender<Vec<u8>>) -> Outcome {
        let result = self.run_threads(rings, blocks);
        (self.watched, result.map(|()| Vec::new()))
    }

    fn run_threads(&mut self, rings: Rings, blocks: &Sender<Vec<u8>>) -> io::Result<()> {
        let (recording, excludes_plumb) =
            (Arc::clone(&self.recording), self.reading.excludes_plumb.clone());
        let share = |(home, ring): (Home, Ring)| {
            ring.as_fd().try_clone_to_owned().map(|fd| (home, Mutex::new(ring), fd))
        };
        let copier = &Copier {
            looks_at_samples: excludes_plumb.contains(&true)
                || recording.events().iter().any(|event| event.attr.copies_stacks()),
            recording: &recording,
            excludes_plumb: &excludes_plumb,
            rings: rings.forward.into_iter().map(share).collect::<io::Result<_>>()?,
            blocks,
            is_over: AtomicBool::new(false),
        };
        let (readers, priority) =
            (std::mem::take(&mut self.reading.readers), self.reading.real_time_priority);
        let hurry = move || match priority {
            // The session has tried it.
            Some(priority) => drop(plumb_sys::run_in_real_time(priority)),
            // Where that is allowed, a busy target should not be able to starve this thread.
            None => drop(rustix::process::nice(-10)),
        };
        std::thread::scope(|scope| {
            for reader in &readers {
                scope.spawn(move || {
                    hurry();
                    copier.help(reader);
                });
            }
            hurry();
            let result = self.run_rounds(
                copier,
                rings.overwritten.into_values().collect(),
                readers.is_empty(),
            );
            copier.is_over.store(true, Ordering::SeqCst);
            result
        })
    }

    fn run_rounds(
        &mut self,
        copier: &Copier<'_>,
        mut overwritten: Vec<OverwrittenRing>,
        is_alone: bool,
    ) -> io::Result<()> {
        let mut awake: Vec<_> =
            copier.rings.iter().filter(|_| is_alone).map(|(_, _, fd)| fd.as_fd()).collect();
        let mut switch_at = self.reading.switching.every.map(|every| Instant::now() + every);
        let (mut block, mut unordered_bytes) = (Vec::new(), 0);
        loop {
            self.remote.serve(&self.recording, &self.attached, &self.signals)?;
            let is_last = self.signals.stop_request().is_some() || self.watched.has_ended()?;
            let is_due = switch_at.is_some_and(|at| at <= Instant::now());
            let is_signalled = self.signals.take_switch_request();
            let switches = (is_signalled && self.reading.switching.on_signal || is_due) && !is_last;
            if is_due {
                switch_at =
                    switch_at.zip(self.reading.switching.every).map(|(at, every)| at + every);
            }
            if is_last {
                self.attached.switch(false, |_| true)?;
            }
            if is_last || switches {
                for ring in &mut overwritten {
                    ring.snapshot(|bytes| copier.copy(bytes, &mut block))?;
                }
            }
            self.read_traces(is_signalled, is_last, &mut block)?;
            // Records are delivered a round late, and all that came before a switch belong in its file.
            for _ in 0..if switches || self.reading.is_unbuffered { 2 } else { 1 } {
                let read_until = host::now();
                unordered_bytes += self.empty_rings(copier, &mut block);
                if is_last {
                    self.count_losses(&mut block)?;
                }
                if overwritten.is_empty()
                    || is_last
                    || switches
                    || unordered_bytes > LONGEST_WAIT_FOR_SNAPSHOT
                {
                    record::encode(&mut block, kind::FINISHED_ROUND, 0, |out| {
                        out.put_u64(read_until)
                    });
                    unordered_bytes = 0;
                }
            }
            if switches {
                record::encode(&mut block, kind::NEXT_FILE, 0, |_| {});
            }
            // Rounds are much alike, and a block that has to grow is copied.
            let next = Vec::with_capacity(block.len() * 5 / 4);
            if copier.blocks.send(std::mem::replace(&mut block, next)).is_err() || is_last {
                return Ok(());
            }
            if self.reading.is_unbuffered {
                std::thread::sleep(SHORTEST_UNBUFFERED_ROUND);
            }
            let others = [Some(self.signals.as_fd()), self.remote.descriptor()];
            let round = if self.reading.is_leisurely { LEISURELY_ROUND } else { LONGEST_ROUND };
            let timeout = self.remote.time_to_next_switch().map_or(round, |time| time.min(round));
            wait(&mut awake, others.into_iter().flatten(), timeout)?;
        }
    }

    fn read_traces(
        &mut self,
        is_signalled: bool,
        is_last: bool,
        block: &mut Vec<u8>,
    ) -> io::Result<()> {
        let Some(traces) = &mut self.reading.traces else { return Ok(()) };
        match traces.snapshots {
            None => traces.read(block),
            Some(when) if is_signalled || is_last && when == Snapshots::AlsoAtEnd => {
                self.attached.switch(false, |event| traces.events.contains(&event))?;
                traces.read(block);
                self.attached.switch(!is_last, |event| traces.events.contains(&event))?;
            }
            Some(_) => {}
        }
        Ok(())
    }

    /// Returns how many bytes there were.
    fn empty_rings(&self, copier: &Copier<'_>, block: &mut Vec<u8>) -> usize {
        let mut total = 0;
        for (home, ring, _) in &copier.rings {
            let mut ring = lock(ring);
            if let Some(cpus) = home
                .cpu()
                .filter(|_| !ring.is_empty())
                .and_then(|cpu| self.reading.affinity.get(&cpu))
            {
                readers::move_to(cpus);
            }
            ring.drain(|bytes| {
                total += bytes.len();
                copier.copy(bytes, block);
            });
        }
        total
    }

    /// A ring reports a loss only with its next record, so the last one shows only in the counters.
    fn count_losses(&self, block: &mut Vec<u8>) -> io::Result<()> {
        let mut buffer = vec![0; 32 * (self.recording.events().len() + 1)];
        for opened in &self.attached.opened {
            let attr = &self.recording.events()[opened.event].attr;
            if attr.read_format & read_format::LOST == 0 {
                continue;
            }
            // A pinned event that lost the hardware cannot be read, nor a group that is half inherited.
            let Ok(bytes) = opened.descriptor.read(&mut buffer) else { continue };
            let Ok(counters) =
                Counters::decode(&mut Cursor::new(bytes, Endian::default()), attr.read_format)
            else {
                continue;
            };
            let Some(counter) = counters.iter().find(|counter| counter.lost != Some(0)) else {
                continue;
            };
            if counter.id == Some(opened.descriptor.id()?) {
                let stamp = Stamp { pid: 0, tid: 0, id: counter.id, ..Stamp::default() };
                record::encode_lost_samples(block, counter.lost.unwrap_or(0), &stamp.trailer(attr));
            }
        }
        Ok(())
    }
}

impl Copier<'_> {
    fn help(&self, reader: &Reader) {
        readers::move_to(&reader.runs_on);
        let own: Vec<_> = self
            .rings
            .iter()
            .filter(|(home, ..)| home.cpu().is_some_and(|cpu| reader.rings_of.contains(&cpu)))
            .collect();
        let mut awake: Vec<_> = own.iter().map(|(_, _, fd)| fd.as_fd()).collect();
        while wait(&mut awake, [], LONGEST_ROUND).is_ok() && !self.is_over.load(Ordering::SeqCst) {
            for (_, ring, _) in &own {
                let (mut ring, mut block) = (lock(ring), Vec::new());
                ring.drain(|bytes| self.copy(bytes, &mut block));
                // Still under the lock, or the round could end before its records arrive.
                if !block.is_empty() && self.blocks.send(block).is_err() {
                    return;
                }
            }
        }
    }

    fn copy(&self, bytes: &[u8], block: &mut Vec<u8>) {
        if self.looks_at_samples
            && let Ok(Some(raw @ RawRecord { kind: kind::SAMPLE, .. })) =
                RawRecord::parse(bytes, Endian::default())
            && let Ok(Some(event)) = self.recording.event_of(raw)
            && let Ok(sample) = Sample::decode(raw, &self.recording.events()[event].attr)
        {
            if !(self.excludes_plumb[event] && sample.stamp.pid == std::process::id() as i32) {
                // Most of a sample is usually room for stack that is not there.
                sample.encode_trimmed(raw, block);
            }
        } else {
            block.extend_from_slice(bytes);
        }
        if block.len() >= BLOCK_SIZE {
            // A failure shows again at the end of the round.
            let _ = self
                .blocks
                .send(std::mem::replace(block, Vec::with_capacity(BLOCK_SIZE + record::MAX_SIZE)));
        }
    }
}

fn lock(ring: &Mutex<Ring>) -> MutexGuard<'_, Ring> {
    ring.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Waits for any of the descriptors, and drops from `rings` those whose thread has ended.
pub(crate) fn wait<'a>(
    rings: &mut Vec<BorrowedFd<'_>>,
    others: impl IntoIterator<Item = BorrowedFd<'a>>,
    timeout: Duration,
) -> io::Result<()> {
    let mut watched: Vec<_> =
        rings.iter().map(|fd| PollFd::from_borrowed_fd(*fd, PollFlags::IN)).collect();
    watched.extend(others.into_iter().map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)));
    match poll(&mut watched, Timespec::try_from(timeout).ok().as_ref()) {
        Ok(_) | Err(Errno::INTR) => {}
        Err(error) => return Err(error.into()),
    }
    let mut has_ended = watched
        .iter()
        .map(|fd| fd.revents().contains(PollFlags::HUP))
        .collect::<Vec<_>>()
        .into_iter();
    rings.retain(|_| has_ended.next() != Some(true));
    Ok(())
}
