//! What `/proc` says about a process or a thread.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;

use plumb_sys::procfs::{is_out_of_descriptors, noted};
use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};

pub(crate) fn processes() -> Vec<i32> {
    let entries = noted(fs::read_dir("/proc")).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

/// A process's threads, the first one first.
pub(crate) fn threads(pid: i32) -> Vec<i32> {
    let mut tids = plumb_sys::procfs::threads(pid).unwrap_or_default();
    tids.sort_unstable_by_key(|tid| (*tid != pid, *tid));
    tids
}

/// A file that is at most a line long, in one read.
fn short(path: &str) -> io::Result<Vec<u8>> {
    let mut buffer = [0; 1024];
    let len = noted(File::open(path))?.read(&mut buffer)?;
    Ok(buffer[..len].strip_suffix(b"\n").unwrap_or(&buffer[..len]).to_vec())
}

fn short_text(path: &str) -> io::Result<String> {
    Ok(String::from_utf8_lossy(&short(path)?).into_owned())
}

/// The id that the kernel last gave to a thread.
pub(crate) fn newest_id() -> Option<i32> {
    short_text("/proc/loadavg").ok()?.rsplit(' ').next()?.parse().ok()
}

pub(crate) fn name(tid: i32) -> Option<Vec<u8>> {
    short(&format!("/proc/{tid}/comm")).ok()
}

/// The kernel function in which a thread waits.
pub(crate) fn wait_channel(tid: i32) -> Option<String> {
    short_text(&format!("/proc/{tid}/wchan")).ok()
}

pub(crate) struct Status(plumb_sys::procfs::Status);

impl Status {
    pub fn of(tid: i32) -> Option<Self> {
        plumb_sys::procfs::Status::of(tid).ok().map(Self)
    }

    pub fn number(&self, key: &str) -> Option<i32> {
        self.0.number(key)
    }

    fn mask(&self, key: &str) -> u64 {
        u64::from_str_radix(self.0.field(key), 16).unwrap_or(0)
    }

    /// Whether a signal is pending that would end a wait of this thread.
    pub fn has_signal_to_take(&self) -> bool {
        // A traced thread is sent even the signals that it ignores.
        let harmless = [libc::SIGCHLD, libc::SIGURG, libc::SIGWINCH, libc::SIGCONT];
        let harmless: u64 = harmless.into_iter().map(|signal| 1 << (signal - 1)).sum();
        let ignored = self.mask("SigIgn") | (harmless & !self.mask("SigCgt"));
        (self.mask("SigPnd") | self.mask("ShdPnd")) & !self.mask("SigBlk") & !ignored != 0
    }

    /// The effective user.
    pub fn user(&self) -> Option<u32> {
        self.0.field("Uid").split_whitespace().nth(1)?.parse().ok()
    }

    pub fn is_of_this_user(&self) -> bool {
        let own = rustix::process::getuid().as_raw().to_string();
        self.0.field("Uid").split_whitespace().all(|id| id == own)
    }

    pub fn is_zombie(&self) -> bool {
        self.0.has_ended()
    }
}

/// Whether any thread of the process is left.
pub(crate) fn is_running(pid: i32) -> bool {
    match plumb_sys::procfs::Status::of(pid) {
        Ok(status) => !status.has_ended() || status.number("Threads") != Some(1),
        Err(cause) => is_out_of_descriptors(&cause),
    }
}

pub(crate) fn is_thread_running(tid: i32) -> bool {
    plumb_sys::procfs::Status::of(tid)
        .map_or_else(|cause| is_out_of_descriptors(&cause), |status| !status.has_ended())
}

/// What anyone may read about a thread.
pub(crate) struct Stat {
    pub is_running: bool,
    pub is_exiting: bool,
    pub cpu: u32,
}

impl Stat {
    pub fn of(tid: i32) -> Option<Self> {
        const EXITING: u32 = 4;
        let text = short_text(&format!("/proc/{tid}/task/{tid}/stat")).ok()?;
        let fields: Vec<&str> = text.rsplit_once(") ")?.1.split(' ').collect();
        let number = |index: usize| fields.get(index)?.parse::<u32>().ok();
        Some(Self {
            is_running: fields[0] == "R",
            is_exiting: number(6)? & EXITING != 0,
            cpu: number(36)?,
        })
    }
}

/// The nanoseconds of CPU time that a process has used itself, and in the children that it waited for.
pub(crate) fn cpu_times(pid: i32) -> Option<[u64; 2]> {
    let text = short_text(&format!("/proc/{pid}/stat")).ok()?;
    let ticks =
        text.rsplit_once(") ")?.1.split(' ').skip(11).take(4).map(|field| field.parse().ok());
    let [user, system, children_user, children_system]: [u64; 4] =
        ticks.collect::<Option<Vec<_>>>()?.try_into().ok()?;
    let tick = 1_000_000_000 / rustix::param::clock_ticks_per_second();
    Some([(user + system) * tick, (children_user + children_system) * tick])
}

/// Whether /proc numbers processes as plumb does, which after `unshare --pid` it may not.
pub fn is_proc_of_this_namespace() -> bool {
    fs::read_link("/proc/self")
        .is_ok_and(|own| own.as_os_str() == std::process::id().to_string().as_str())
}

/// What a thread is doing, read without disturbing it.
pub(crate) enum Activity {
    /// On a CPU, or waiting for one.
    Running,
    /// `None` if this user may not see where.
    Blocked(Option<Blocked>),
    Gone,
}

#[derive(Clone, Copy)]
pub(crate) struct Blocked {
    /// The system call's number and first arguments, if it is in one.
    pub call: Option<(i64, [u64; 2])>,
    pub stack_pointer: u64,
    pub instruction: u64,
}

impl Activity {
    pub fn of(tid: i32) -> Self {
        match read_call(tid) {
            Ok(text) if text == "running" => Self::Running,
            // A thread that has exited has no stack.
            Ok(text) => match Blocked::parse(&text).filter(|blocked| blocked.stack_pointer != 0) {
                Some(blocked) => Self::Blocked(Some(blocked)),
                None => Self::Gone,
            },
            Err(_) => match Stat::of(tid).filter(|stat| !stat.is_exiting) {
                Some(stat) if stat.is_running => Self::Running,
                Some(_) => Self::Blocked(None),
                None => Self::Gone,
            },
        }
    }
}

/// Reading it takes the same right as attaching to the thread.
pub(crate) fn read_call(tid: i32) -> io::Result<String> {
    short_text(&format!("/proc/{tid}/syscall"))
}

impl Blocked {
    /// Parses `NUMBER ARGUMENT… SP PC`, or `-1 SP PC`.
    fn parse(text: &str) -> Option<Self> {
        let (number, rest) = text.split_once(' ')?;
        let word = |text: &str| u64::from_str_radix(text.strip_prefix("0x")?, 16).ok();
        let words: Vec<u64> = rest.split(' ').map(word).collect::<Option<_>>()?;
        let [ref arguments @ .., stack_pointer, instruction] = words[..] else { return None };
        let call = number.parse().ok().zip(arguments.first_chunk().copied());
        Some(Self { call, stack_pointer, instruction })
    }
}

/// The scheduler's totals for a thread.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Schedule {
    /// Nanoseconds on a CPU, and waiting for one.
    pub run: u64,
    pub delay: u64,
    /// How many times it got one.
    pub turns: u64,
}

pub(crate) enum ScheduleFile {
    /// That is quicker, and stays with its thread even if the id is given to another.
    Open(File),
    /// There are too few descriptors to keep one for it.
    Named(String),
    /// The kernel keeps no totals.
    None,
}

impl ScheduleFile {
    pub fn open(tid: i32) -> Self {
        let (path, limit) = (format!("/proc/{tid}/schedstat"), getrlimit(Resource::Nofile).current);
        match File::open(&path) {
            // Descriptors are given out from the lowest.
            Ok(file) if limit.is_none_or(|limit| (file.as_raw_fd() as u64) < limit / 2) => {
                Self::Open(file)
            }
            Ok(_) => Self::Named(path),
            Err(_) => Self::None,
        }
    }

    /// `Ok(None)` if the kernel keeps no totals; an error once the thread has gone.
    pub fn read(&self) -> io::Result<Option<Schedule>> {
        let mut buffer = [0; 64];
        let len = match self {
            Self::Open(file) => file.read_at(&mut buffer, 0)?,
            Self::Named(path) => noted(File::open(path))?.read(&mut buffer)?,
            Self::None => return Ok(None),
        };
        let mut numbers = str::from_utf8(&buffer[..len]).unwrap_or_default().split_whitespace();
        let mut next = || numbers.next().and_then(|number| number.parse().ok()).ok_or(Errno::INVAL);
        let schedule = Schedule { run: next()?, delay: next()?, turns: next()? };
        Ok(Some(schedule).filter(|schedule| schedule.turns > 0))
    }
}

/// The memory of a thread's process.
pub(crate) fn memory(tid: i32) -> io::Result<File> {
    File::open(format!("/proc/{tid}/mem"))
}
