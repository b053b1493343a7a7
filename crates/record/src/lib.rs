//! Samples running programs, as a [`plumb_model::Source`]: through `perf_event_open(2)`, or where
//! that is forbidden through `ptrace(2)`. It also counts their events.

mod attach;
mod calls;
mod cgroup;
mod count;
mod diagnosis;
mod drain;
mod error;
mod event;
mod existing;
mod host;
mod kcore;
mod listener;
mod open;
mod options;
mod perf;
mod procfs;
mod ptrace;
mod readers;
mod remote;
mod rings;
mod samples;
mod session;
mod target;
mod traces;
mod user_state;
mod wall;

pub use cgroup::{cgroup_names, check_cgroup, samples_have_cgroups};
pub use count::{CountOptions, Counters, ReadyCounters};
pub use diagnosis::{Check, Verdict, diagnose};
pub use error::Error;
pub use existing::{Synthesis, describe_processes, kernel_modules};
pub use host::describe_machine;
pub use kcore::copy_kcore;
pub use listener::{Hit, ListenOptions, Listener};
pub use options::{Options, Sampler, Snapshots, Switching, Weighing};
pub use procfs::is_proc_of_this_namespace;
pub use readers::{Affinity, ReaderLayout};
pub use remote::{Announcement, Control, Delay, Remote};
pub use session::{Prepared, Session};
pub use target::{Ending, Pending, Scope, Target, Watched, processes_of_user};
