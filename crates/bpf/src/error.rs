//! Why the engine cannot start or go on.

use std::io;

use rustix::io::Errno;

use crate::MAX_LIMIT;

pub(crate) type Cause = Box<dyn std::error::Error + Send + Sync>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "eBPF is not permitted here: run as root, or with CAP_BPF and CAP_PERFMON, outside any \
         user namespace; or use ptrace"
    )]
    NotPermitted,
    #[error(
        "this kernel cannot run plumb's eBPF programs: they need Linux 5.17 with BTF \
         (CONFIG_DEBUG_INFO_BTF) and CONFIG_FTRACE_SYSCALLS; use ptrace"
    )]
    Unsupported(#[source] Cause),
    #[error("eBPF copies only abbreviated calls, with a limit of at most {MAX_LIMIT}: use ptrace")]
    TooDeep,
    #[error("the plan has more calls or regions than the eBPF programs have room for")]
    PlanTooLarge,
    #[error("there is no thread {0} to attach to")]
    NoSuchThread(i32),
    #[error("cannot {action}")]
    Failed {
        action: &'static str,
        #[source]
        cause: Cause,
    },
}

impl Error {
    /// Sorts a failure to load the programs by the error of the system call behind it.
    pub(crate) fn of_loading(cause: impl Into<Cause>) -> Self {
        let cause = cause.into();
        match errno_behind(&cause) {
            Some(Errno::PERM) => Self::NotPermitted,
            // The verifier's log would only hide it.
            Some(errno @ (Errno::NOMEM | Errno::MFILE | Errno::NFILE)) => {
                let cause = std::io::Error::from(errno).into();
                Self::Failed { action: "load the eBPF programs", cause }
            }
            _ => Self::Unsupported(cause),
        }
    }

    pub(crate) fn cannot<E: Into<Cause>>(action: &'static str) -> impl Fn(E) -> Self {
        move |cause| Self::Failed { action, cause: cause.into() }
    }
}

pub(crate) fn errno_behind(cause: &Cause) -> Option<Errno> {
    let first: &dyn std::error::Error = &**cause;
    std::iter::successors(Some(first), |error| error.source())
        .find_map(|error| Errno::from_io_error(error.downcast_ref::<io::Error>()?))
}
