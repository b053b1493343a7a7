//! Stopping a thread for a moment. It is traced only from the request until it is let go.
//!
//! The kernel ties a tracee to the thread that attached, so all of this must be called from one.

use std::io;
use std::marker::PhantomData;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use crate::check;
use crate::tracee::Tracee;

/// Room for the general registers of x86-64 and arm64.
pub(crate) const MAX_WORDS: usize = 34;

pub(crate) fn request(request: libc::c_uint, tid: i32, data: usize) -> io::Result<()> {
    // SAFETY: each request passed here takes a number as its data, and no address.
    check(unsafe { libc::syscall(libc::SYS_ptrace, request, tid, 0usize, data) })
}

/// Fails if a seccomp filter forbids the call itself. It touches no process.
pub fn check_available() -> io::Result<()> {
    match request(libc::PTRACE_INTERRUPT, 0, 0) {
        Err(cause) if cause.raw_os_error() != Some(libc::ESRCH) => Err(cause),
        _ => Ok(()),
    }
}

/// Asks a thread to stop, which [`next_change`] then reports. No signal is sent.
pub fn interrupt(tid: i32) -> io::Result<()> {
    // It is already attached if it was seized under the id that it had before an exec.
    let seized = request(libc::PTRACE_SEIZE, tid, 0);
    request(libc::PTRACE_INTERRUPT, tid, 0).map_err(|cause| seized.err().unwrap_or(cause))
}

/// What happened to a tracee, or to a child of this process.
pub enum Change {
    Stopped(Stopped),
    Ended { tid: i32, status: ExitStatus },
}

/// The next change, without waiting for one.
pub fn next_change() -> Option<Change> {
    let mut status = 0;
    // SAFETY: the call writes one `int` through its pointer.
    let tid = unsafe { libc::waitpid(-1, &raw mut status, libc::WNOHANG | libc::__WALL) };
    (tid > 0).then(|| match libc::WIFSTOPPED(status) {
        true => {
            let is_for_signal = status >> 16 == 0;
            let signal = if is_for_signal { libc::WSTOPSIG(status) } else { 0 };
            Change::Stopped(Stopped { tid, signal, on_this_thread: PhantomData })
        }
        false => Change::Ended { tid, status: ExitStatus::from_raw(status) },
    })
}

/// A thread that is stopped. Dropping this lets it go, with any signal that it was about to get.
pub struct Stopped {
    tid: i32,
    signal: i32,
    on_this_thread: PhantomData<*const ()>,
}

/// A thread's general registers, as in `user_regs_struct`.
#[derive(Clone, Copy)]
pub struct RegisterSet {
    pub words: [u64; MAX_WORDS],
    /// How many bytes the kernel filled, which is fewer for a 32-bit thread.
    pub len: usize,
}

/// For each general register of a perf sample, its place in a 64-bit thread's [`RegisterSet`].
#[cfg(target_arch = "x86_64")]
pub const SAMPLE_ORDER: [usize; 20] =
    [10, 5, 11, 12, 13, 14, 4, 19, 16, 18, 17, 20, 9, 8, 7, 6, 3, 2, 1, 0];
#[cfg(not(target_arch = "x86_64"))]
pub const SAMPLE_ORDER: [usize; 33] = [
    0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25,
    26, 27, 28, 29, 30, 31, 32,
];

impl RegisterSet {
    pub fn is_64_bit(&self) -> bool {
        self.len >= 8 * SAMPLE_ORDER.len()
    }
}

impl Stopped {
    pub fn tid(&self) -> i32 {
        self.tid
    }

    /// Whether it stopped on its way to a signal.
    pub fn has_signal(&self) -> bool {
        self.signal != 0
    }

    pub fn registers(&self) -> io::Result<RegisterSet> {
        Tracee(self.tid).registers()
    }

    pub fn set_registers(&self, registers: RegisterSet) -> io::Result<()> {
        Tracee(self.tid).set_registers(registers)
    }
}

impl Drop for Stopped {
    fn drop(&mut self) {
        // It fails only for a thread that has been killed.
        let _ = request(libc::PTRACE_DETACH, self.tid, self.signal as usize);
    }
}
