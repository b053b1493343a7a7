//! The tools of `plumb bpf`, whose programs filter and sum in the kernel. See `docs/bpf-tools.md`.

mod attach;
mod error;
mod events;
mod exits;
mod first_threads;
mod functions;
mod kernel;
mod library;
mod objects;
mod user;
mod watch;

use std::collections::BTreeMap;
use std::os::fd::{AsFd, BorrowedFd};

use aya::maps::{MapData, PerCpuArray, RingBuf};

pub use error::Error;
pub use events::{Action, Event};
use first_threads::FirstThreads;
use functions::Home;
pub use functions::{Functions, LeftOut, Measure};
pub use library::{find_library, find_mapped};
use objects::{FunctionsObject, Loaded};
use watch::Watch;
pub use watch::{Histogram, Losses, Row, Subject};

const RING_BYTES: u32 = 8 << 20;
/// How many tasks can be followed, and how many things timed, at once.
const TABLE_ENTRIES: u32 = 1 << 15;
const HISTOGRAMS: u32 = 4096;

/// The tools that need no choice of functions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tool {
    Execs { with_failures: bool },
    Opens { only_failures: bool },
    Connections,
    RunQueue,
    BlockIo,
}

impl Tool {
    /// Each program, with its tracepoint.
    fn programs(self, subject: &Subject) -> &'static [(&'static str, &'static str)] {
        const EXECS: [(&str, &str); 2] =
            [("report_exec", "sched_process_exec"), ("report_bad_exec", "sys_exit")];
        const BLOCK_IO: [(&str, &str); 4] = [
            ("note_completion", "block_rq_complete"),
            ("note_issue", "block_rq_issue"),
            ("note_first_bio", "block_getrq"),
            ("note_first_bio", "block_bio_frontmerge"),
        ];
        match self {
            Self::Execs { with_failures: true } => &EXECS,
            Self::Execs { with_failures: false } => &EXECS[..1],
            Self::Opens { .. } => &[("report_open", "sys_exit")],
            Self::Connections => &[("report_connect", "inet_sock_set_state")],
            Self::RunQueue => &[
                ("note_switch", "sched_switch"),
                ("note_wakeup", "sched_wakeup"),
                ("note_wakeup", "sched_wakeup_new"),
            ],
            Self::BlockIo if *subject == Subject::Machine => &BLOCK_IO[..2],
            Self::BlockIo => &BLOCK_IO,
        }
    }

    fn has_events(self) -> bool {
        !matches!(self, Self::RunQueue | Self::BlockIo)
    }
}

#[derive(Clone, Debug)]
pub struct Options {
    pub subject: Subject,
    /// For a file's functions, this puts the probes into every process that maps the file.
    pub follows_children: bool,
    pub nanoseconds_per_unit: u64,
    /// There is a histogram for each process, disk or function.
    pub is_split: bool,
}

/// A tool at work. Dropping it takes all of it out of the kernel, as any end of the process does.
pub struct Session {
    object: Box<dyn Loaded>,
    watch: Watch,
    ring: Option<RingBuf<MapData>>,
    calls: Option<PerCpuArray<MapData, u64>>,
    /// If the probes belong to certain processes.
    first_threads: Option<FirstThreads>,
}

/// A table that is not used need not be allocated.
fn entries_if(is_used: bool, entries: u32) -> u32 {
    if is_used { entries } else { 1 }
}

impl Session {
    /// Nothing counts until [`Session::begin`].
    pub fn load(tool: Tool, options: &Options) -> Result<Self, Error> {
        let has_root = options.subject != Subject::Machine;
        let mut object: Box<dyn Loaded> = Box::new(objects::load_tools(&[
            ("followed", entries_if(has_root, TABLE_ENTRIES)),
            ("histograms", entries_if(options.is_split, HISTOGRAMS)),
            ("ring", entries_if(tool.has_events(), RING_BYTES)),
            ("roots", options.subject.ids().len().max(1) as u32),
            ("started", entries_if(!tool.has_events(), TABLE_ENTRIES)),
            ("submitted", entries_if(has_root && tool == Tool::BlockIo, TABLE_ENTRIES)),
        ])?);
        let mut watch = Watch::new(&mut *object, options)?;
        if tool == (Tool::Opens { only_failures: true }) {
            watch.keep_only_failures()?;
        }
        for (program, tracepoint) in tool.programs(&options.subject) {
            object.attach(program, tracepoint)?;
        }
        let ring = tool.has_events().then(|| object.map("ring")).transpose()?;
        Ok(Self { object, watch, ring, calls: None, first_threads: None })
    }

    /// Those that the kernel will not probe are moved to the ones that are left out.
    pub fn probe(functions: &mut Functions, options: &Options) -> Result<Self, Error> {
        let count = functions.len() as u32;
        let follows = options.follows_children && options.subject != Subject::Machine;
        let mut object = FunctionsObject::load(&[
            ("calls", count.max(1)),
            ("followed", entries_if(follows, TABLE_ENTRIES)),
            ("histograms", entries_if(options.is_split, count.max(1))),
            ("roots", options.subject.ids().len().max(1) as u32),
            ("started", entries_if(functions.measure == Measure::Times, TABLE_ENTRIES)),
        ])?;
        let watch = Watch::new(&mut object, options)?;
        let pids = if follows { vec![None] } else { options.subject.processes()? };
        functions.attach(&mut object, &pids)?;
        let are_per_process = matches!(functions.home, Home::File { .. }) && pids != [None];
        let at_risk = pids.into_iter().flatten().filter(|_| !attach::has_links_of_many());
        let first_threads = are_per_process.then(|| FirstThreads::of(at_risk));
        let mut object: Box<dyn Loaded> = Box::new(object);
        let calls = Some(object.map("calls")?);
        Ok(Self { object, watch, ring: None, calls, first_threads })
    }

    /// Starts the watch for all programs at once, and returns the time on their clock.
    pub fn begin(&mut self) -> Result<u64, Error> {
        let time = plumb_sys::now();
        self.watch.start().map(|()| time)
    }

    /// Call it every tenth of a second or so, for the losses that the kernel does not count.
    pub fn look_for_losses(&mut self) {
        self.first_threads.iter_mut().for_each(FirstThreads::look);
    }

    /// It is readable when there are events.
    pub fn ring(&self) -> Option<BorrowedFd<'_>> {
        self.ring.as_ref().map(AsFd::as_fd)
    }

    /// Gives the next event to `take`, if there is one.
    pub fn next_event<T>(&mut self, take: impl FnOnce(Event<'_>) -> T) -> Option<T> {
        Event::parse(&self.ring.as_mut()?.next()?).map(take)
    }

    pub fn histograms(&self) -> Result<BTreeMap<Row, Histogram>, Error> {
        self.watch.histograms()
    }

    /// How often each function has been called.
    pub fn calls(&self) -> Result<Vec<u64>, Error> {
        // A call can be counted on one CPU and taken back on another.
        let sum = |counts: &[u64]| counts.iter().map(|count| *count as i64).sum::<i64>().max(0);
        let all = self.calls.iter().flat_map(PerCpuArray::iter);
        all.map(|counts| Ok(sum(&counts.map_err(Error::of_map)?) as u64)).collect()
    }

    /// Ends the watch for all programs at once. The results can still be read.
    pub fn stop(&mut self) -> Result<Losses, Error> {
        self.watch.stop()?;
        let losses = self.watch.losses(self.object.skipped_runs())?;
        let processes = self.first_threads.as_ref().map_or(0, |it| losses.processes + it.outlived);
        Ok(Losses { processes, ..losses })
    }
}
