//! The other side of watch.h: it tells the programs whom to watch, and reads their sums.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::os::unix::fs::MetadataExt;

use aya::maps::{Array, HashMap, MapData};
use plumb_sys::procfs::Status;

use super::objects::Loaded;
use super::{Error, Options};

const SLOTS: usize = 63;

/// `enum cell`.
#[derive(Clone, Copy)]
enum Cell {
    Phase,
    RootKind,
    RootNamespaceDevice,
    RootNamespace,
    OwnNamespace,
    FollowsChildren,
    NanosecondsPerUnit,
    IsSplit,
    OnlyFailures,
    LostToRing,
    LostToTables,
    LostTasks,
    ChildrenLeftOut,
    ReplacedFirstThreads,
}

enum Phase {
    Off,
    UntilExec,
    On,
}

/// `enum root_kind`.
enum RootKind {
    Processes = 1,
    Threads,
}

/// Whose doings count.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Subject {
    Machine,
    Processes(Vec<i32>),
    Threads(Vec<i32>),
    /// A process, from its next exec.
    Command(i32),
}

impl Subject {
    pub(super) fn ids(&self) -> &[i32] {
        match self {
            Self::Machine => &[],
            Self::Processes(ids) | Self::Threads(ids) => ids,
            Self::Command(pid) => std::slice::from_ref(pid),
        }
    }

    /// Each process that needs probes, once. `None` stands for all.
    pub(super) fn processes(&self) -> Result<Vec<Option<i32>>, Error> {
        let status = |id: i32| Status::of(id).map_err(|cause| Error::Process(id, cause));
        let mut pids = BTreeSet::new();
        for &id in self.ids() {
            let pid = status(id)?.number("Tgid").unwrap_or(id);
            // The kernel knows a process's memory only by its first thread.
            if status(pid)?.has_ended() {
                return Ok(vec![None]);
            }
            pids.insert(Some(pid));
        }
        Ok(if pids.is_empty() { vec![None] } else { Vec::from_iter(pids) })
    }
}

/// What a histogram is of. Unless they are split, there is one, with neither.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Row {
    /// A process's id, or a function's index.
    pub number: u64,
    /// A disk's.
    pub name: Vec<u8>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Histogram {
    pub total_nanoseconds: u64,
    /// By the floor of a time's logarithm, in its unit. The first has zero too.
    pub slots: [u64; SLOTS],
}

impl Histogram {
    pub const EMPTY: Self = Self { total_nanoseconds: 0, slots: [0; SLOTS] };

    pub fn count(&self) -> u64 {
        self.slots.iter().sum()
    }

    /// What it has gained.
    pub fn since(&self, earlier: &Self) -> Self {
        Self {
            total_nanoseconds: self.total_nanoseconds.wrapping_sub(earlier.total_nanoseconds),
            slots: std::array::from_fn(|slot| self.slots[slot].wrapping_sub(earlier.slots[slot])),
        }
    }
}

/// What the results lack.
#[derive(Clone, Copy, Debug, Default)]
pub struct Losses {
    /// Events for which the ring had no room.
    pub events: u64,
    /// Times for which a table had no room.
    pub times: u64,
    /// New threads and processes for which the table of the watched had no room.
    pub tasks: u64,
    /// Child processes, where those are not followed.
    pub children: u64,
    /// Processes whose own probes went with their first thread.
    pub processes: u64,
    /// Runs of a program that the kernel skipped, whether or not the task was a watched one.
    pub skipped_runs: u64,
}

pub struct Watch {
    cells: Array<MapData, u64>,
    histograms: HashMap<MapData, [u8; 40], [u64; 1 + SLOTS]>,
    /// Programs that are loaded later name it by its descriptor.
    roots: Option<HashMap<MapData, i32, u8>>,
    is_held: bool,
}

impl Watch {
    /// It must come before any other program is attached, so that a command's exec is seen.
    pub fn new(object: &mut dyn Loaded, options: &Options) -> Result<Self, Error> {
        let subject = &options.subject;
        let is_held = matches!(subject, Subject::Command(_));
        let mut watch = Self {
            cells: object.map("cells")?,
            histograms: object.map("histograms")?,
            roots: None,
            is_held,
        };
        let own =
            namespace_of("self").map_err(|cause| Error::Failed("read /proc", cause.into()))?;
        watch.set(Cell::OwnNamespace, own.1)?;
        watch.set(Cell::FollowsChildren, options.follows_children.into())?;
        watch.set(Cell::NanosecondsPerUnit, options.nanoseconds_per_unit)?;
        watch.set(Cell::IsSplit, options.is_split.into())?;
        let Some(&first) = subject.ids().first() else { return Ok(watch) };

        let namespace =
            |id: i32| namespace_of(&id.to_string()).map_err(|cause| Error::Process(id, cause));
        let (device, inode) = namespace(first)?;
        let mut roots: HashMap<MapData, i32, u8> = object.map("roots")?;
        for &id in subject.ids() {
            // A program can ask for a task's id only in a namespace that it names.
            if namespace(id)? != (device, inode) {
                return Err(Error::Namespaces(first, id));
            }
            let status = Status::of(id).map_err(|cause| Error::Process(id, cause))?;
            // A kernel without PID namespaces has no such line.
            roots.insert(status.number("NSpid").unwrap_or(id), 0, 0).map_err(Error::of_map)?;
        }
        let is_of_threads = matches!(subject, Subject::Threads(_));
        let kind = if is_of_threads { RootKind::Threads } else { RootKind::Processes };
        watch.set(Cell::RootKind, kind as u64)?;
        watch.set(Cell::RootNamespaceDevice, device)?;
        watch.set(Cell::RootNamespace, inode)?;
        if is_held || !options.follows_children {
            object.attach("note_exec", "sched_process_exec")?;
        }
        if options.follows_children {
            object.attach("forget_task", "sched_process_free")?;
        }
        // It also counts the children that are left out, and those of threads are not wanted.
        if options.follows_children || !is_of_threads {
            object.attach("follow_task", "task_newtask")?;
        }
        watch.roots = Some(roots);
        Ok(watch)
    }

    pub fn keep_only_failures(&mut self) -> Result<(), Error> {
        self.set(Cell::OnlyFailures, 1)
    }

    pub fn start(&mut self) -> Result<(), Error> {
        self.set(Cell::Phase, if self.is_held { Phase::UntilExec } else { Phase::On } as u64)
    }

    pub fn stop(&mut self) -> Result<(), Error> {
        self.set(Cell::Phase, Phase::Off as u64)
    }

    fn set(&mut self, cell: Cell, value: u64) -> Result<(), Error> {
        self.cells.set(cell as u32, value, 0).map_err(Error::of_map)
    }

    pub fn losses(&self, skipped_runs: u64) -> Result<Losses, Error> {
        let get = |cell: Cell| self.cells.get(&(cell as u32), 0).map_err(Error::of_map);
        Ok(Losses {
            events: get(Cell::LostToRing)?,
            times: get(Cell::LostToTables)?,
            tasks: get(Cell::LostTasks)?,
            children: get(Cell::ChildrenLeftOut)?,
            processes: get(Cell::ReplacedFirstThreads)?,
            skipped_runs,
        })
    }

    pub fn histograms(&self) -> Result<BTreeMap<Row, Histogram>, Error> {
        let decode = |(key, [total_nanoseconds, slots @ ..]): ([u8; 40], [u64; 1 + SLOTS])| {
            let number = u64::from_ne_bytes(std::array::from_fn(|at| key[at]));
            let name = key[8..].iter().copied().take_while(|byte| *byte != 0).collect();
            (Row { number, name }, Histogram { total_nanoseconds, slots })
        };
        self.histograms.iter().map(|entry| entry.map(decode).map_err(Error::of_map)).collect()
    }
}

/// The device, as the kernel numbers it inside, and the inode of a process's PID namespace.
fn namespace_of(process: &str) -> io::Result<(u64, u64)> {
    let file = std::fs::metadata(format!("/proc/{process}/ns/pid"))?;
    let (major, minor) = (rustix::fs::major(file.dev()), rustix::fs::minor(file.dev()));
    Ok((u64::from(major) << 20 | u64::from(minor), file.ino()))
}
