//! What is watched, and what decides for how long.

use std::ffi::OsString;
use std::io;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use plumb_model::text::printable;
use plumb_sys::{HeldWorkload, Launch, Stop, Workload};
use rustix::process::{Resource, Rlimit, Signal, getrlimit, setrlimit};

use crate::procfs::{self, Status};
use crate::{Error, host};

/// How long a command gets to act on Ctrl-C, which it received too, before it is told to end.
const INTERRUPT_GRACE: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Scope {
    #[default]
    Command,
    Processes(Vec<i32>),
    Threads(Vec<i32>),
    /// The processes of the user with this id.
    User(u32),
    /// Whatever runs on the CPUs.
    Machine,
    /// Each thread that there is, with events of its own.
    EveryThread,
}

#[derive(Clone, Debug, Default)]
pub struct Target {
    pub scope: Scope,
    /// If not all.
    pub cpus: Option<Vec<u32>>,
    /// In any other scope than its own it may be empty, and only decides how long that is watched.
    pub command: Vec<OsString>,
    pub stdout_to_stderr: bool,
}

/// A target whose command has not yet been let run.
pub struct Pending {
    /// With its name, for messages.
    command: Option<(HeldWorkload, String)>,
    pub scope: Scope,
    pub cpus: Option<Vec<u32>>,
    open_files: Rlimit,
}

fn process_of(tid: i32) -> Result<i32, Error> {
    let pid = plumb_sys::procfs::Status::if_there(tid)?.and_then(|status| status.number("Tgid"));
    pid.filter(|pid| procfs::is_running(*pid)).ok_or(Error::NoProcess(tid))
}

fn distinct(mut ids: Vec<i32>) -> Vec<i32> {
    ids.sort_unstable();
    ids.dedup();
    ids
}

/// Apart from plumb.
pub fn processes_of_user(user: u32) -> Vec<i32> {
    let is_users = |pid: &i32| Status::of(*pid).is_some_and(|status| status.user() == Some(user));
    let others = procfs::processes().into_iter().filter(|pid| *pid != std::process::id() as i32);
    others.filter(is_users).collect()
}

impl Target {
    pub fn check_cpus(&self) -> Result<(), Error> {
        let Some(cpus) = &self.cpus else { return Ok(()) };
        let online = host::online_cpus()?;
        cpus.iter().find(|cpu| !online.contains(cpu)).map_or(Ok(()), |cpu| Err(Error::NoCpu(*cpu)))
    }
}

impl Pending {
    pub fn new(target: Target) -> Result<Self, Error> {
        target.check_cpus()?;
        let scope = match target.scope {
            // Any thread stands for its process.
            Scope::Processes(ids) => Scope::Processes(distinct(
                ids.into_iter().map(process_of).collect::<Result<_, _>>()?,
            )),
            Scope::Threads(tids) => {
                tids.iter().try_for_each(|tid| process_of(*tid).map(drop))?;
                Scope::Threads(distinct(tids))
            }
            other => other,
        };
        let command = match target.command.first() {
            Some(name) => Some((
                Launch {
                    command: target.command.clone(),
                    stdout_to_stderr: target.stdout_to_stderr,
                    ..Launch::default()
                }
                .hold()?,
                printable(name.as_encoded_bytes()),
            )),
            None => None,
        };
        // Only now, so that the command keeps the limit that it was given.
        let open_files = getrlimit(Resource::Nofile);
        let _ = setrlimit(Resource::Nofile, Rlimit { current: open_files.maximum, ..open_files });
        Ok(Self { command, scope, cpus: target.cpus, open_files })
    }

    pub fn is_of_command(&self) -> bool {
        self.scope == Scope::Command
    }

    pub fn can_gain_threads(&self) -> bool {
        matches!(self.scope, Scope::Processes(_) | Scope::User(_) | Scope::EveryThread)
    }

    /// The processes that are in scope now.
    pub fn processes(&self) -> Vec<i32> {
        match &self.scope {
            Scope::Command => self.command.iter().map(|(held, _)| held.pid()).collect(),
            Scope::Processes(pids) => pids.clone(),
            Scope::Threads(tids) => {
                distinct(tids.iter().filter_map(|tid| process_of(*tid).ok()).collect())
            }
            Scope::User(user) => processes_of_user(*user),
            Scope::Machine | Scope::EveryThread => procfs::processes(),
        }
    }

    /// The threads that need events of their own now.
    pub fn threads(&self) -> Vec<i32> {
        match &self.scope {
            Scope::Command => self.processes(),
            Scope::Threads(tids) => tids.clone(),
            Scope::Machine => Vec::new(),
            _ => self.processes().into_iter().flat_map(procfs::threads).collect(),
        }
    }

    /// The limit on descriptors that plumb was started with.
    pub fn original_open_files(&self) -> Rlimit {
        self.open_files
    }

    pub fn start(self) -> Result<Watched, Error> {
        match (self.command, self.scope) {
            (Some((held, command)), _) => {
                held.start().map(Watched::Command).map_err(|cause| Error::Launch { command, cause })
            }
            (None, Scope::Processes(pids)) => Ok(Watched::Processes(pids)),
            (None, Scope::Threads(tids)) => Ok(Watched::Threads(tids)),
            (None, _) => Ok(Watched::Nothing),
        }
    }
}

/// What decides when watching is over.
pub enum Watched {
    Command(Workload),
    Processes(Vec<i32>),
    Threads(Vec<i32>),
    Nothing,
}

/// How watching ended.
#[derive(Clone, Debug)]
pub struct Ending {
    /// The signal that stopped plumb, if one did.
    pub signal: Option<i32>,
    /// The command's status; `None` if there was no command, or if plumb ended it at a limit.
    pub status: Option<ExitStatus>,
    /// The command's time in user code and in the kernel.
    pub cpu_times: Option<[Duration; 2]>,
    pub warnings: Vec<String>,
}

impl Watched {
    pub fn has_ended(&mut self) -> io::Result<bool> {
        match self {
            Self::Command(workload) => workload.has_exited(),
            Self::Processes(pids) => {
                pids.retain(|pid| procfs::is_running(*pid));
                Ok(pids.is_empty())
            }
            Self::Threads(tids) => {
                tids.retain(|tid| procfs::is_thread_running(*tid));
                Ok(tids.is_empty())
            }
            Self::Nothing => Ok(false),
        }
    }

    /// Waits for a command to exit, and ends it if plumb was stopped. Nothing else is ever touched.
    pub fn end(self, stop: Option<Stop>) -> io::Result<Ending> {
        use std::os::unix::process::ExitStatusExt;

        let signal = if let Some(Stop::Signal(signal)) = stop { Some(signal) } else { None };
        let mut ending = Ending { signal, status: None, cpu_times: None, warnings: Vec::new() };
        let Self::Command(mut workload) = self else { return Ok(ending) };
        let started = Instant::now();
        while signal == Some(Signal::INT.as_raw())
            && !workload.has_exited()?
            && started.elapsed() < INTERRUPT_GRACE
        {
            std::thread::sleep(Duration::from_millis(5));
        }
        if stop.is_some() {
            workload.terminate()?;
        }
        let is_plumbs_doing = |status: &ExitStatus| {
            stop == Some(Stop::Planned) && status.signal() == Some(Signal::TERM.as_raw())
        };
        ending.status = Some(workload.wait()?).filter(|status| !is_plumbs_doing(status));
        ending.cpu_times = workload.cpu_times;
        Ok(ending)
    }
}
