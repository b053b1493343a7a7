//! A thread that stays traced, from stop to stop.
//!
//! The kernel ties a tracee to the thread that attached, so all of this must be called from one.
//! Most requests need it to be stopped, and fail with `ESRCH` once it has been killed.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use crate::check;
use crate::ptrace::{MAX_WORDS, RegisterSet, request};

const PAGE: u64 = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tracee(pub i32);

/// Why a tracee has stopped, or that it or a child has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Report {
    /// At a call's entry or exit. It needs `PTRACE_O_TRACESYSGOOD`.
    Call,
    /// It is about to get this signal.
    Signal(i32),
    /// Job control has stopped it, with this signal.
    GroupStop(i32),
    /// It is new, was interrupted, or was continued after a group stop.
    Paused,
    /// Another `PTRACE_EVENT_`.
    Event(i32),
    Ended(ExitStatus),
}

/// Waits for any tracee or child. It also gives that process's system time so far, if asked to.
pub fn wait(measures_time: bool) -> io::Result<(Tracee, Report, Duration)> {
    let mut status = 0;
    // SAFETY: all zeros is a valid `rusage`, and the call writes only it and `status`.
    let (tid, usage) = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        let wanted = if measures_time { &raw mut usage } else { std::ptr::null_mut() };
        (libc::wait4(-1, &mut status, libc::__WALL, wanted), usage)
    };
    check(tid)?;
    let report = match (status >> 16, libc::WSTOPSIG(status)) {
        _ if !libc::WIFSTOPPED(status) => Report::Ended(ExitStatus::from_raw(status)),
        (0, signal) if signal == libc::SIGTRAP | 0x80 => Report::Call,
        (0, signal) => Report::Signal(signal),
        (libc::PTRACE_EVENT_STOP, libc::SIGTRAP) => Report::Paused,
        (libc::PTRACE_EVENT_STOP, signal) => Report::GroupStop(signal),
        (event, _) => Report::Event(event),
    };
    let time = Duration::new(usage.ru_stime.tv_sec as u64, usage.ru_stime.tv_usec as u32 * 1000);
    Ok((Tracee(tid), report, time))
}

/// Where a tracee is in a system call.
#[derive(Clone, Copy, Debug)]
pub struct CallState {
    /// An `AUDIT_ARCH_` value.
    pub arch: u32,
    pub instruction: u64,
    pub stack_pointer: u64,
    pub stage: Stage,
}

#[derive(Clone, Copy, Debug)]
pub enum Stage {
    Outside,
    Entry { number: u64, arguments: [u64; 6] },
    Exit { result: i64 },
}

impl Tracee {
    /// `options` are `PTRACE_O_` bits. The thread runs on.
    pub fn seize(self, options: i32) -> io::Result<()> {
        request(libc::PTRACE_SEIZE, self.0, options as usize)
    }

    pub fn interrupt(self) -> io::Result<()> {
        request(libc::PTRACE_INTERRUPT, self.0, 0)
    }

    /// Lets it run, with a signal or 0.
    pub fn resume(self, signal: i32) -> io::Result<()> {
        request(libc::PTRACE_CONT, self.0, signal as usize)
    }

    /// The same, until a call's entry or exit.
    pub fn resume_until_call(self, signal: i32) -> io::Result<()> {
        request(libc::PTRACE_SYSCALL, self.0, signal as usize)
    }

    /// Leaves it in its group stop, until a signal continues it.
    pub fn listen(self) -> io::Result<()> {
        request(libc::PTRACE_LISTEN, self.0, 0)
    }

    pub fn detach(self, signal: i32) -> io::Result<()> {
        request(libc::PTRACE_DETACH, self.0, signal as usize)
    }

    /// `N` words must be room for all that `request` writes with this `address`.
    fn fetch<const N: usize>(self, request: libc::c_uint, address: usize) -> io::Result<[u64; N]> {
        let mut words = [0; N];
        // SAFETY: each caller's `N` words are as many as its request writes.
        check(unsafe {
            libc::syscall(libc::SYS_ptrace, request, self.0, address, words.as_mut_ptr())
        })?;
        Ok(words)
    }

    /// The id of the new thread, or after an exec the thread's own former id.
    pub fn event_message(self) -> io::Result<i32> {
        self.fetch::<1>(libc::PTRACE_GETEVENTMSG, 0).map(|[id]| id as i32)
    }

    pub fn siginfo(self) -> io::Result<[u8; 128]> {
        let words = self.fetch::<16>(libc::PTRACE_GETSIGINFO, 0)?;
        Ok(std::array::from_fn(|index| words[index / 8].to_ne_bytes()[index % 8]))
    }

    /// It needs Linux 5.3.
    pub fn call_state(self) -> io::Result<CallState> {
        const GET_SYSCALL_INFO: libc::c_uint = 0x420e;
        let [head, instruction, stack_pointer, first, arguments @ ..] =
            self.fetch::<10>(GET_SYSCALL_INFO, 80)?;
        let stage = match head as u8 {
            // The third is a stop for seccomp.
            1 | 3 => Stage::Entry { number: first, arguments },
            2 => Stage::Exit { result: first as i64 },
            _ => Stage::Outside,
        };
        Ok(CallState { arch: (head >> 32) as u32, instruction, stack_pointer, stage })
    }

    pub fn registers(self) -> io::Result<RegisterSet> {
        let mut words = [0; MAX_WORDS];
        let len =
            self.transfer(libc::PTRACE_GETREGSET, libc::NT_PRSTATUS, &mut words, usize::MAX)?;
        Ok(RegisterSet { words, len })
    }

    pub fn set_registers(self, mut registers: RegisterSet) -> io::Result<()> {
        self.transfer(
            libc::PTRACE_SETREGSET,
            libc::NT_PRSTATUS,
            &mut registers.words,
            registers.len,
        )
        .map(drop)
    }

    /// On arm64, changes the call that it is entering.
    pub fn set_call_number(self, number: i32) -> io::Result<()> {
        const NT_ARM_SYSTEM_CALL: i32 = 0x404;
        self.transfer(libc::PTRACE_SETREGSET, NT_ARM_SYSTEM_CALL, &mut [number as u64], 4).map(drop)
    }

    fn transfer(
        self,
        request: libc::c_uint,
        set: i32,
        words: &mut [u64],
        len: usize,
    ) -> io::Result<usize> {
        let iov_len = len.min(size_of_val(words));
        let mut buffer = libc::iovec { iov_base: words.as_mut_ptr().cast(), iov_len };
        // SAFETY: the kernel reads or writes at most `iov_len` bytes of `words`, and that length.
        check(unsafe {
            libc::syscall(libc::SYS_ptrace, request, self.0, set as usize, &raw mut buffer)
        })?;
        Ok(buffer.iov_len)
    }

    /// Fills as much of `into` as can be read from `address` on, and returns that length.
    pub fn read(self, address: u64, into: &mut [u8]) -> usize {
        let local = libc::iovec { iov_base: into.as_mut_ptr().cast(), iov_len: into.len() };
        // The kernel promises to stop short only between two buffers.
        let first = into.len().min((PAGE - address % PAGE) as usize);
        let remote = [(address, first), (address.wrapping_add(first as u64), into.len() - first)]
            .map(|(address, iov_len)| libc::iovec {
                iov_base: std::ptr::without_provenance_mut(address as usize),
                iov_len,
            });
        // SAFETY: the only memory of this process that it writes is `into`.
        unsafe { libc::process_vm_readv(self.0, &local, 1, remote.as_ptr(), 2, 0) }.max(0) as usize
    }
}
