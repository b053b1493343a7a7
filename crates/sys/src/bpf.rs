//! Loads and attaches eBPF programs in the ways that aya does not: without reading the kernel's
//! types, with cookies on the kernel's functions, and at many places of a file at once.

use std::ffi::CStr;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use crate::PerfEvent;

const LOAD_PROGRAM: u32 = 5;
const OPEN_RAW_TRACEPOINT: u32 = 17;
const CREATE_LINK: u32 = 28;

const TYPE_PROBE: u32 = 2;
const TYPE_RAW_TRACEPOINT: u32 = 17;
const TYPE_TRACING: u32 = 26;

const ATTACH_FENTRY: u32 = 24;
const ATTACH_FEXIT: u32 = 25;
const ATTACH_PERF_EVENT: u32 = 41;
const ATTACH_MANY_UPROBES: u32 = 48;

const LOG_BYTES: usize = 1 << 18;

/// What a program can be attached to.
#[derive(Clone, Copy, Debug)]
pub enum Hook {
    Tracepoint,
    /// The event of a kprobe or a uprobe.
    Event,
    /// Places in a file, from Linux 6.6.
    File,
    /// The entry of the kernel's function with this id in its BTF.
    Entry(u32),
    Exit(u32),
}

impl Hook {
    /// The type of program, the type of attachment that it is loaded for, and its function.
    fn numbers(self) -> (u32, u32, u32) {
        match self {
            Self::Tracepoint => (TYPE_RAW_TRACEPOINT, 0, 0),
            Self::Event => (TYPE_PROBE, 0, 0),
            Self::File => (TYPE_PROBE, ATTACH_MANY_UPROBES, 0),
            Self::Entry(function) => (TYPE_TRACING, ATTACH_FENTRY, function),
            Self::Exit(function) => (TYPE_TRACING, ATTACH_FEXIT, function),
        }
    }
}

/// A program that the kernel has verified. Each attachment lasts until its descriptor is closed.
#[derive(Debug)]
pub struct Program {
    descriptor: OwnedFd,
    hook: Hook,
}

impl Program {
    /// If the verifier refuses it, the error has the reason.
    pub fn load(hook: Hook, name: &str, code: &[[u8; 8]], licence: &CStr) -> io::Result<Self> {
        let (kind, attachment, function) = hook.numbers();
        let mut short_name = [0; 16];
        short_name[..15].iter_mut().zip(name.bytes()).for_each(|(place, byte)| *place = byte);
        let short_name = u128::from_le_bytes(short_name);
        let load = |log: &mut [u8]| {
            let mut words = [0; 14];
            words[..3].copy_from_slice(&[
                pair(kind, code.len() as u32),
                code.as_ptr() as u64,
                licence.as_ptr() as u64,
            ]);
            if !log.is_empty() {
                (words[3], words[4]) = (pair(1, log.len() as u32), log.as_mut_ptr() as u64);
            }
            (words[6], words[7]) = (short_name as u64, (short_name >> 64) as u64);
            (words[8], words[13]) = (pair(0, attachment), pair(0, function));
            // SAFETY: the code and the log have the lengths that are stated, and the licence ends.
            unsafe { open(LOAD_PROGRAM, &words) }
        };
        let explain = |cause: io::Error| {
            let mut log = vec![0; LOG_BYTES];
            let _ = load(&mut log);
            let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy();
            let reason = log.lines().rfind(|line| !line.starts_with("processed "));
            reason.map_or(cause, io::Error::other)
        };
        // The verifier gives up when a signal is pending.
        let is_interrupted = |cause: &io::Error| cause.raw_os_error() == Some(libc::EAGAIN);
        let settled =
            (0..5).map(|_| load(&mut [])).find(|it| !it.as_ref().is_err_and(is_interrupted));
        let descriptor = settled.unwrap_or_else(|| load(&mut [])).map_err(explain)?;
        Ok(Self { descriptor, hook })
    }

    pub fn attach_to_tracepoint(&self, name: &CStr) -> io::Result<OwnedFd> {
        // SAFETY: the only pointer is to a string that ends.
        unsafe { open(OPEN_RAW_TRACEPOINT, &[name.as_ptr() as u64, self.number().into()]) }
    }

    pub fn attach_to_event(&self, event: &PerfEvent, cookie: u64) -> io::Result<OwnedFd> {
        let both = pair(self.number(), event.as_fd().as_raw_fd() as u32);
        // SAFETY: it has no pointers.
        unsafe { open(CREATE_LINK, &[both, ATTACH_PERF_EVENT.into(), cookie]) }
    }

    /// To the function that it was loaded for.
    pub fn attach_to_function(&self, cookie: u64) -> io::Result<OwnedFd> {
        let (Hook::Entry(_) | Hook::Exit(_)) = self.hook else {
            return Err(io::ErrorKind::InvalidInput.into());
        };
        // SAFETY: these two types of attachment have no pointers.
        unsafe {
            open(CREATE_LINK, &[self.number().into(), self.hook.numbers().1.into(), 0, cookie])
        }
    }

    /// Each place is an offset and its cookie. With no `pid`, they are probed in every process.
    pub fn attach_to_file(
        &self,
        path: &CStr,
        places: &[(u64, u64)],
        pid: Option<i32>,
    ) -> io::Result<OwnedFd> {
        let (offsets, cookies): (Vec<u64>, Vec<u64>) = places.iter().copied().unzip();
        let words = [
            self.number().into(),
            ATTACH_MANY_UPROBES.into(),
            path.as_ptr() as u64,
            offsets.as_ptr() as u64,
            0,
            cookies.as_ptr() as u64,
            pair(places.len() as u32, 0),
            pair(pid.unwrap_or(0) as u32, 0),
        ];
        // SAFETY: the path ends, and both arrays have the stated length.
        unsafe { open(CREATE_LINK, &words) }
    }

    fn number(&self) -> u32 {
        self.descriptor.as_raw_fd() as u32
    }
}

impl AsFd for Program {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.descriptor.as_fd()
    }
}

/// Two neighbouring fields of `bpf_attr`, on a little-endian machine.
fn pair(first: u32, second: u32) -> u64 {
    u64::from(first) | u64::from(second) << 32
}

/// Runs a command of `bpf(2)`.
///
/// # Safety
/// The command must return a descriptor, and each pointer in `words` must be valid for it.
unsafe fn open(command: u32, words: &[u64]) -> io::Result<OwnedFd> {
    // SAFETY: the kernel reads only this much of `words`, and the caller answers for the rest.
    let result =
        unsafe { libc::syscall(libc::SYS_bpf, command, words.as_ptr(), size_of_val(words)) };
    crate::check(result)?;
    // SAFETY: the call returned a new descriptor, which nothing else owns.
    Ok(unsafe { OwnedFd::from_raw_fd(result as i32) })
}
