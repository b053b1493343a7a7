//! A descriptor from `perf_event_open(2)`.

use std::ffi::CStr;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use crate::check;

const FLAG_PID_CGROUP: libc::c_ulong = 4;
const FLAG_FD_CLOEXEC: libc::c_ulong = 8;
const IOC_ENABLE: libc::Ioctl = libc::_IO(b'$' as u32, 0);
const IOC_DISABLE: libc::Ioctl = libc::_IO(b'$' as u32, 1);
const IOC_SET_OUTPUT: libc::Ioctl = libc::_IO(b'$' as u32, 5);
const IOC_SET_FILTER: libc::Ioctl = libc::_IOW::<*const u8>(b'$' as u32, 6);
const IOC_ID: libc::Ioctl = libc::_IOR::<*mut u64>(b'$' as u32, 7);
const IOC_PAUSE_OUTPUT: libc::Ioctl = libc::_IOW::<u32>(b'$' as u32, 9);

/// Whose doings an event counts.
#[derive(Clone, Copy, Debug)]
pub enum Subject<'a> {
    /// Zero is the calling thread.
    Thread(i32),
    Everyone,
    /// The threads of the cgroup with this directory.
    Cgroup(BorrowedFd<'a>),
}

/// One event, with its copies in the threads that inherit it.
#[derive(Debug)]
pub struct PerfEvent(OwnedFd);

impl PerfEvent {
    /// Opens an encoded `perf_event_attr`. With no `cpu`, it follows a thread to any.
    pub fn open(
        attr: &[u8],
        subject: Subject<'_>,
        cpu: Option<u32>,
        leader: Option<&Self>,
    ) -> io::Result<Self> {
        // The kernel reads as many bytes as the attr states, up to a page, and can write its own
        // size back.
        let mut page = vec![0u8; rustix::param::page_size().max(attr.len())];
        page[..attr.len()].copy_from_slice(attr);
        let (pid, flags) = match subject {
            Subject::Thread(tid) => (tid, FLAG_FD_CLOEXEC),
            Subject::Everyone => (-1, FLAG_FD_CLOEXEC),
            Subject::Cgroup(directory) => {
                (directory.as_raw_fd(), FLAG_FD_CLOEXEC | FLAG_PID_CGROUP)
            }
        };
        let cpu = cpu.map_or(-1, |cpu| cpu as i32);
        let leader = leader.map_or(-1, |leader| leader.0.as_raw_fd());
        // SAFETY: `page` is as large as anything that the kernel reads or writes through it.
        let fd = unsafe {
            let attr = page.as_mut_ptr();
            libc::syscall(libc::SYS_perf_event_open, attr, pid, cpu, leader, flags)
        };
        check(fd)?;
        // SAFETY: the call returned a new descriptor, which nothing else owns.
        Ok(Self(unsafe { OwnedFd::from_raw_fd(fd as i32) }))
    }

    pub fn enable(&self) -> io::Result<()> {
        self.control(IOC_ENABLE, 0)
    }

    pub fn disable(&self) -> io::Result<()> {
        self.control(IOC_DISABLE, 0)
    }

    /// Sends this event's records to a ring of the same CPU or thread.
    pub fn write_to(&self, ring: impl AsFd) -> io::Result<()> {
        self.control(IOC_SET_OUTPUT, ring.as_fd().as_raw_fd())
    }

    /// Counts a tracepoint only when the kernel finds this expression true.
    pub fn set_filter(&self, filter: &CStr) -> io::Result<()> {
        // SAFETY: this request reads a string through its argument.
        check(unsafe { libc::ioctl(self.0.as_raw_fd(), IOC_SET_FILTER, filter.as_ptr()) })
    }

    pub(crate) fn pause_output(&self, is_paused: bool) -> io::Result<()> {
        self.control(IOC_PAUSE_OUTPUT, is_paused.into())
    }

    /// The id that this event's records carry.
    pub fn id(&self) -> io::Result<u64> {
        let mut id = 0u64;
        // SAFETY: this request writes one `u64` through its argument.
        check(unsafe { libc::ioctl(self.0.as_raw_fd(), IOC_ID, &raw mut id) })?;
        Ok(id)
    }

    /// Reads the counter in the layout of its `read_format`, and returns the bytes filled.
    pub fn read<'a>(&self, buffer: &'a mut [u8]) -> io::Result<&'a [u8]> {
        let len = rustix::io::read(&self.0, &mut *buffer)?;
        Ok(&buffer[..len])
    }

    fn control(&self, request: libc::Ioctl, argument: i32) -> io::Result<()> {
        // SAFETY: every request passed here takes an integer, not a pointer.
        check(unsafe { libc::ioctl(self.0.as_raw_fd(), request, libc::c_long::from(argument)) })
    }
}

impl AsFd for PerfEvent {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
