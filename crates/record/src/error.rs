//! Why recording could not start, in words that name the setting to change.

use std::io;

use rustix::io::Errno;

use crate::host;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot count {event}: {advice} ({cause})")]
    NotCounted { event: String, advice: String, cause: io::Error },
    #[error(
        "the kernel does not take the filter '{filter}' for {event}; `plumb list -v {event}` shows its fields, and text goes in quotes"
    )]
    BadFilter { event: String, filter: String },
    #[error("{0}")]
    Impossible(String),
    #[error("CPU {0} is not online")]
    NoCpu(u32),
    #[error("user {0} has no process that plumb may watch")]
    NoProcessOfUser(u32),
    #[error("there is no cgroup {name} in {root}")]
    NoCgroup { name: String, root: String },
    #[error("there is no process {0}")]
    NoProcess(i32),
    #[error("cannot run '{command}': {cause}")]
    Launch { command: String, cause: io::Error },
    #[error("cannot sample {event}: {advice} ({cause})")]
    Refused { event: String, advice: String, cause: io::Error },
    #[error(
        "cannot lock even {0} KiB a CPU for the kernel's buffers; raise `ulimit -l` or \
         kernel.perf_event_mlock_kb, or end other recordings"
    )]
    NoLockedMemory(usize),
    #[error("-m is too small: samples of this kind need buffers of {0} KiB or more")]
    RingTooSmall(usize),
    #[error("cannot use ptrace on process {pid}: {advice}")]
    CannotTrace { pid: i32, advice: String },
    #[error("the ptrace sampler measures only time, and not {0}")]
    NotByPtrace(String),
    #[error("{flag} does not work with {mode}")]
    Unsuited { flag: &'static str, mode: &'static str },
    #[error("{perf}; and {ptrace}")]
    NoSampler { perf: Box<Self>, ptrace: Box<Self> },
    #[error(transparent)]
    Io(#[from] io::Error),
}

pub(crate) fn is_denial(cause: &io::Error) -> bool {
    matches!(Errno::from_io_error(cause), Some(Errno::ACCESS | Errno::PERM))
}

/// What was asked of the kernel when it refused.
#[derive(Clone, Copy)]
pub(crate) enum Request {
    UserCode,
    KernelCode,
    WholeCpu,
    Namespaces,
    PhysicalAddresses,
    /// Of an event that is known to be allowed only as a counter.
    SamplesOfCountable,
    /// The event itself is known to be allowed, but not on this task.
    Task(i32),
}

impl Request {
    /// The highest `kernel.perf_event_paranoid` that allows it.
    fn highest_paranoia(self) -> i64 {
        match self {
            Self::WholeCpu => 0,
            Self::KernelCode | Self::PhysicalAddresses => 1,
            Self::UserCode | Self::Namespaces | Self::SamplesOfCountable | Self::Task(_) => 2,
        }
    }
}

impl Error {
    /// The same error, in the words of `stat`.
    pub(crate) fn of_counting(self) -> Self {
        match self {
            Self::Refused { event, advice, cause } => Self::NotCounted { event, advice, cause },
            other => other,
        }
    }

    /// Whether this user may not use `perf_event_open` as asked, or the kernel lacks it.
    pub(crate) fn is_denial(&self) -> bool {
        let is_missing = |cause| Errno::from_io_error(cause) == Some(Errno::NOSYS);
        matches!(self, Self::Refused { cause, .. } if is_denial(cause) || is_missing(cause))
    }

    pub(crate) fn refused(event: &str, request: Request, cause: io::Error) -> Self {
        Self::Refused { event: event.to_owned(), advice: Self::advice(request, &cause), cause }
    }

    pub(crate) fn advice(request: Request, cause: &io::Error) -> String {
        let paranoid = host::setting("perf_event_paranoid");
        let too_paranoid = |allowed: i64| {
            paranoid.filter(|level| *level > allowed).map(|level| {
                format!(
                    "kernel.perf_event_paranoid is {level}; run `sudo sysctl kernel.perf_event_paranoid={allowed}`, \
                     or run plumb with CAP_PERFMON"
                )
            })
        };
        let seccomp =
            "a seccomp filter forbids perf_event_open; in Docker, add `--cap-add PERFMON`";
        match (Errno::from_io_error(cause), request) {
            (Some(Errno::ACCESS | Errno::PERM), Request::Task(pid)) => {
                format!("task {pid} belongs to another user or is not dumpable; that needs CAP_SYS_PTRACE or CAP_PERFMON")
            }
            (_, Request::SamplesOfCountable) => "the kernel lets it only be counted; leave it out, or use `plumb stat`".to_owned(),
            (Some(Errno::ACCESS), Request::Namespaces) => "--namespaces needs root or CAP_PERFMON".to_owned(),
            (Some(Errno::ACCESS), Request::PhysicalAddresses) if paranoid > Some(1) => {
                format!("--phys-data is not allowed while {}", too_paranoid(1).unwrap_or_default())
            }
            (Some(Errno::PERM | Errno::NOSYS), _) if host::is_under_seccomp() => seccomp.to_owned(),
            (Some(Errno::ACCESS | Errno::PERM), _) => too_paranoid(request.highest_paranoia())
                .or_else(|| host::is_under_seccomp().then(|| seccomp.to_owned()))
                .unwrap_or_else(|| "a security module or the kernel's lockdown mode forbids it".to_owned()),
            (Some(Errno::NOSYS), _) => "this kernel was built without CONFIG_PERF_EVENTS".to_owned(),
            (Some(Errno::NOENT | Errno::NODEV | Errno::OPNOTSUPP), _) => {
                "this machine has no counter for it, as is usual in a virtual machine; try -e cpu-clock".to_owned()
            }
            (Some(Errno::MFILE), _) => "each thread needs a descriptor for each CPU; raise `ulimit -n`".to_owned(),
            (Some(Errno::NOSPC), _) => "the processor has no more breakpoints".to_owned(),
            (Some(Errno::BUSY), _) => "another program has the counters to itself".to_owned(),
            (Some(Errno::OVERFLOW), _) => "max-stack is above kernel.perf_event_max_stack; raise that with sysctl".to_owned(),
            _ => "the kernel rejected its settings; it may be too old for one of the flags".to_owned(),
        }
    }
}
