//! Why a tool cannot start or go on.

use std::io;

use rustix::io::Errno;

use super::functions::{LeftOut, MAX_FUNCTIONS};
use crate::error::{Cause, errno_behind};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "eBPF is not permitted here: run as root, outside any user namespace (CAP_BPF and \
         CAP_PERFMON are enough for tools that probe no function)"
    )]
    NotPermitted,
    #[error(
        "this kernel cannot run the tool, which needs Linux 5.17 with CONFIG_DEBUG_INFO_BTF and \
         CONFIG_BPF_EVENTS"
    )]
    Unsupported(#[source] Cause),
    #[error(
        "this kernel has no kprobes (CONFIG_KPROBE_EVENTS), and does not permit fentry programs: \
         only the functions of programs and libraries can be probed here"
    )]
    KernelProbesForbidden,
    #[error("this kernel has no {0}: it needs {1}")]
    Lacks(&'static str, &'static str),
    #[error("cannot look at process {0}")]
    Process(i32, #[source] io::Error),
    #[error("{0} and {1} are in different PID namespaces; watch each with a run of its own")]
    Namespaces(i32, i32),
    #[error("cannot probe {0}")]
    File(String, #[source] io::Error),
    #[error("{0} functions match, and the limit is {MAX_FUNCTIONS}: narrow the pattern")]
    TooManyFunctions(usize),
    #[error("cannot probe {0}")]
    NothingToProbe(LeftOut),
    #[error("cannot {0}")]
    Failed(&'static str, #[source] Cause),
}

impl Error {
    /// Sorts a failure to load or attach by the error of the system call behind it.
    pub(super) fn of_loading(cause: impl Into<Cause>) -> Self {
        let cause = cause.into();
        match errno_behind(&cause) {
            Some(Errno::PERM) => Self::NotPermitted,
            // The verifier's log would only hide it.
            Some(errno @ (Errno::NOMEM | Errno::MFILE | Errno::NFILE)) => {
                Self::Failed("load the eBPF programs", io::Error::from(errno).into())
            }
            _ => Self::Unsupported(cause),
        }
    }

    pub(super) fn of_map(cause: impl Into<Cause>) -> Self {
        Self::Failed("use a map of the eBPF programs", cause.into())
    }
}
