//! Undoes what a stop does to a system call.
//!
//! The kernel treats a stop like a signal. It restarts most calls by itself, but some fail with
//! `EINTR`, and a long transfer returns what it has done so far. Only x86-64 keeps enough in its
//! registers to put that right.

use std::collections::VecDeque;
use std::fs::{self, File, OpenOptions};
use std::io::{self, Read, Write};
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::{FileExt, FileTypeExt, MetadataExt, OpenOptionsExt};

use plumb_sys::ptrace::{RegisterSet, Stopped};
use rustix::fs::{major, minor};
use rustix::net::sockopt::{Timeout, socket_timeout};
use rustix::net::{SendFlags, send};
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};

use crate::host::{self, value_of};
use crate::procfs::{self, Status};

// Places in `user_regs_struct`.
const RESULT: usize = 10;
const NUMBER: usize = 15;
const ARGUMENTS: [usize; 5] = [14, 13, 12, 7, 9];
/// The kernel's own code for: restart the call, unless a signal handler runs.
const RESTART_UNLESS_HANDLED: i64 = -514;
/// The most that one call transfers.
const MAX_TRANSFER: u64 = 0x7fff_f000;
/// libc does not define it for arm64.
const SENDFILE: i64 = 40;
const CHUNK: usize = 64 << 10;

pub(super) enum Mended {
    /// The thread can go on, and will notice nothing.
    Whole,
    /// Its call returns less than it otherwise would have.
    CutShort,
    Write(Rest),
}

/// What a blocking write has left to do.
pub(super) struct Rest {
    /// The same pipe, terminal or socket.
    destination: File,
    is_socket: bool,
    memory: File,
    buffers: VecDeque<Range<u64>>,
}

/// The system call that a stopped thread is leaving, if its registers tell.
pub(super) fn call_number(registers: &RegisterSet) -> Option<i64> {
    let is_kept = cfg!(target_arch = "x86_64") && registers.is_64_bit();
    Some(registers.words[NUMBER] as i64).filter(|number| is_kept && *number >= 0)
}

pub(super) fn mend(stopped: &Stopped, registers: RegisterSet) -> Mended {
    let Some(number) = call_number(&registers) else { return Mended::Whole };
    let result = registers.words[RESULT] as i64;
    let [first, second, third, fourth, fifth] = ARGUMENTS.map(|place| registers.words[place]);
    let (call, done) = (Call { stopped, registers, descriptor: first as i32 }, result as u64);
    let single = |_: &File| Ok(Vec::from_iter(Some(second..second.saturating_add(third))));
    let mended = match number {
        // A descriptor is closed whatever the call returns.
        _ if result == -i64::from(libc::EINTR) && number != libc::SYS_close => {
            call.set_result(RESTART_UNLESS_HANDLED as u64)
        }
        _ if result <= 0 || stopped.has_signal() => Ok(Mended::Whole),
        libc::SYS_getrandom if done < second => call.fill("/dev/urandom", first, done..second),
        libc::SYS_read | libc::SYS_pread64 if done < third => match call.endless_device() {
            Some(device) => call.fill(device, second, done..third),
            None => Ok(Mended::Whole),
        },
        libc::SYS_recvfrom if done < third && fourth as i32 & libc::MSG_WAITALL != 0 => {
            Ok(Mended::CutShort)
        }
        // These can stop at the end of their input too, which looks the same.
        SENDFILE if done < fourth.min(MAX_TRANSFER) => Ok(Mended::CutShort),
        libc::SYS_copy_file_range if done < fifth.min(MAX_TRANSFER) => Ok(Mended::CutShort),
        libc::SYS_readv => call.fill_buffers(done, [second, third]),
        libc::SYS_write if done < third => call.rest_of_write(done, 0, single),
        libc::SYS_sendto if done < third => call.rest_of_write(done, fourth, single),
        libc::SYS_writev => call.rest_of_write(done, 0, |memory| buffers(memory, [second, third])),
        libc::SYS_sendmsg => call.rest_of_write(done, third, |memory| {
            buffers(memory, pair(memory, second.wrapping_add(16))?)
        }),
        _ => Ok(Mended::Whole),
    };
    mended.unwrap_or(Mended::CutShort)
}

fn pair(memory: &File, address: u64) -> io::Result<[u64; 2]> {
    let mut words = [[0; 8]; 2];
    memory.read_exact_at(words.as_flattened_mut(), address)?;
    Ok(words.map(u64::from_ne_bytes))
}

/// Reads an array of `iovec`.
fn buffers(memory: &File, [array, count]: [u64; 2]) -> io::Result<Vec<Range<u64>>> {
    let buffer = |index| {
        let [start, len] = pair(memory, array.wrapping_add(16 * index))?;
        Ok(start..start.saturating_add(len))
    };
    (0..count.min(libc::UIO_MAXIOV as u64)).map(buffer).collect()
}

fn advance(buffers: &mut VecDeque<Range<u64>>, mut len: u64) {
    while let Some(first) = buffers.front_mut() {
        if len < first.end - first.start {
            first.start += len;
            return;
        }
        len -= first.end - first.start;
        buffers.pop_front();
    }
}

/// A system call that a stopped thread is returning from.
struct Call<'a> {
    stopped: &'a Stopped,
    registers: RegisterSet,
    descriptor: i32,
}

impl Call<'_> {
    fn set_result(&self, result: u64) -> io::Result<Mended> {
        let mut registers = self.registers;
        registers.words[RESULT] = result;
        self.stopped.set_registers(registers).map(|()| Mended::Whole)
    }

    fn path(&self, directory: &str) -> String {
        format!("/proc/{}/{directory}/{}", self.stopped.tid(), self.descriptor)
    }

    /// The device that is being read, if it gives the same to every reader.
    fn endless_device(&self) -> Option<&'static str> {
        let file =
            fs::metadata(self.path("fd")).ok().filter(|file| file.file_type().is_char_device())?;
        match (major(file.rdev()), minor(file.rdev())) {
            (1, 5 | 7) => Some("/dev/zero"),
            (1, 8 | 9) => Some("/dev/urandom"),
            _ => None,
        }
    }

    /// Reads the `rest` of the buffer at `start` for the thread.
    fn fill(&self, device: &str, start: u64, rest: Range<u64>) -> io::Result<Mended> {
        let memory =
            OpenOptions::new().write(true).open(format!("/proc/{}/mem", self.stopped.tid()))?;
        let (mut device, mut chunk, end) =
            (File::open(device)?, vec![0; CHUNK], rest.end.min(MAX_TRANSFER));
        for at in (rest.start..end).step_by(CHUNK) {
            let chunk = &mut chunk[..CHUNK.min((end - at) as usize)];
            device.read_exact(chunk)?;
            memory.write_all_at(chunk, start.wrapping_add(at))?;
        }
        self.set_result(end)
    }

    /// Likewise for a `readv` into the `array` of `iovec`.
    fn fill_buffers(&self, done: u64, array: [u64; 2]) -> io::Result<Mended> {
        let Some(device) = self.endless_device() else { return Ok(Mended::Whole) };
        let mut rest = VecDeque::from(buffers(&procfs::memory(self.stopped.tid())?, array)?);
        advance(&mut rest, done);
        let mut done = done;
        for buffer in rest {
            let end = done.saturating_add(buffer.end - buffer.start);
            self.fill(device, buffer.start.wrapping_sub(done), done..end)?;
            done = end;
        }
        Ok(Mended::Whole)
    }

    fn rest_of_write(
        &self,
        done: u64,
        send_flags: u64,
        buffers: impl FnOnce(&File) -> io::Result<Vec<Range<u64>>>,
    ) -> io::Result<Mended> {
        let memory = procfs::memory(self.stopped.tid())?;
        let mut buffers = VecDeque::from(buffers(&memory)?);
        advance(&mut buffers, done);
        let info = host::text(self.path("fdinfo")).unwrap_or_default();
        let flags = value_of(&info, "flags").and_then(|flags| i32::from_str_radix(flags, 8).ok());
        let blocks = flags.is_some_and(|flags| flags & libc::O_NONBLOCK == 0)
            && send_flags as i32 & libc::MSG_DONTWAIT == 0;
        if buffers.is_empty() || !blocks {
            return Ok(Mended::Whole);
        }
        let file = fs::metadata(self.path("fd"))?;
        let (kind, is_socket) = (file.file_type(), file.file_type().is_socket());
        let is_pseudo_terminal = kind.is_char_device() && (136..=143).contains(&major(file.rdev()));
        let destination =
            if is_socket && send_flags as i32 & !(libc::MSG_NOSIGNAL | libc::MSG_MORE) == 0 {
                let pid = Status::of(self.stopped.tid())
                    .and_then(|status| Pid::from_raw(status.number("Tgid")?));
                let process = pidfd_open(pid.ok_or(io::ErrorKind::NotFound)?, PidfdFlags::empty())?;
                let socket = pidfd_getfd(process, self.descriptor, PidfdGetfdFlags::empty())?;
                // The thread would stay stopped past the time that it gave its write.
                if socket_timeout(&socket, Timeout::Send)?.is_some() {
                    return Ok(Mended::CutShort);
                }
                socket.into()
            } else if kind.is_fifo() || is_pseudo_terminal {
                let flags = libc::O_NONBLOCK | libc::O_NOCTTY;
                OpenOptions::new().write(true).custom_flags(flags).open(self.path("fd"))?
            } else {
                // A signal does not interrupt a write to a file.
                return Ok(if kind.is_file() { Mended::Whole } else { Mended::CutShort });
            };
        Ok(Mended::Write(Rest { destination, is_socket, memory, buffers }))
    }
}

/// A write that plumb finishes while its thread stays stopped, as it would otherwise be blocked.
///
/// The thread's result is kept up to date, so that it can be let go at any moment.
pub(super) struct UnfinishedWrite {
    stopped: Stopped,
    registers: RegisterSet,
    rest: Rest,
}

impl UnfinishedWrite {
    pub fn new(stopped: Stopped, registers: RegisterSet, rest: Rest) -> Self {
        Self { stopped, registers, rest }
    }

    pub fn tid(&self) -> i32 {
        self.stopped.tid()
    }

    /// Writes what there is room for. Returns whether the call is over: because it is done, or
    /// because an error or a signal would have ended it too.
    pub fn advance(&mut self) -> bool {
        match self.write_some() {
            Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => {
                Status::of(self.tid()).is_none_or(|status| status.has_signal_to_take())
            }
            _ => true,
        }
    }

    fn write_some(&mut self) -> io::Result<()> {
        let Rest { destination, is_socket, memory, buffers } = &mut self.rest;
        let mut chunk = vec![0; CHUNK];
        while let Some(buffer) = buffers.front() {
            let chunk = &mut chunk[..(buffer.end - buffer.start).min(CHUNK as u64) as usize];
            memory.read_exact_at(chunk, buffer.start)?;
            let written = match is_socket {
                true => send(&*destination, chunk, SendFlags::DONTWAIT | SendFlags::NOSIGNAL)?,
                false => destination.write(chunk)?,
            };
            self.registers.words[RESULT] += written as u64;
            self.stopped.set_registers(self.registers)?;
            advance(buffers, written as u64);
        }
        Ok(())
    }
}

impl AsFd for UnfinishedWrite {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.rest.destination.as_fd()
    }
}
