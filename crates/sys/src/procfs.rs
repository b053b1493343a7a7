//! What `/proc` tells of a process: its mappings, its threads and their status.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{fs, io};

static RAN_OUT: AtomicBool = AtomicBool::new(false);

/// Whether a look at `/proc` failed for want of a descriptor, and so may have missed a thread.
pub fn ran_out_of_descriptors() -> bool {
    RAN_OUT.load(Ordering::Relaxed)
}

/// For the result of opening something in `/proc`.
pub fn noted<T>(opened: io::Result<T>) -> io::Result<T> {
    opened
        .inspect_err(|cause| _ = RAN_OUT.fetch_or(is_out_of_descriptors(cause), Ordering::Relaxed))
}

pub fn is_out_of_descriptors(cause: &io::Error) -> bool {
    matches!(cause.raw_os_error(), Some(libc::EMFILE | libc::ENFILE))
}

pub struct Mapping {
    pub range: Range<u64>,
    pub is_readable: bool,
    pub is_writable: bool,
    pub is_executable: bool,
    pub is_private: bool,
    pub offset: u64,
    /// The major number is in the upper 32 bits.
    pub device: u64,
    pub inode: u64,
    pub path: Vec<u8>,
}

impl Mapping {
    /// From `start-end r-xp offset major:minor inode path`.
    pub fn parse(line: &[u8]) -> Option<Self> {
        let mut fields = line.splitn(6, |byte| *byte == b' ');
        let mut next = || str::from_utf8(fields.next()?).ok();
        let hex = |text| u64::from_str_radix(text, 16).ok();
        let ((start, end), access) = (next()?.split_once('-')?, next()?);
        let (offset, (major, minor)) = (hex(next()?)?, next()?.split_once(':')?);
        let inode = next()?.parse().ok()?;
        Some(Self {
            range: hex(start)?..hex(end)?,
            is_readable: access.contains('r'),
            is_writable: access.contains('w'),
            is_executable: access.contains('x'),
            is_private: access.contains('p'),
            offset,
            device: hex(major)? << 32 | hex(minor)?,
            inode,
            path: fields.next().unwrap_or_default().trim_ascii_start().to_vec(),
        })
    }
}

pub fn mappings(tid: i32) -> io::Result<Vec<Mapping>> {
    let text = noted(fs::read(format!("/proc/{tid}/maps")))?;
    Ok(text.split(|byte| *byte == b'\n').filter_map(Mapping::parse).collect())
}

pub fn threads(pid: i32) -> io::Result<Vec<i32>> {
    let entries = noted(fs::read_dir(format!("/proc/{pid}/task")))?;
    Ok(entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()).collect())
}

/// This thread, or if it has ended another of its process, as only those still show its files.
pub fn living_thread(tid: i32) -> i32 {
    let is_living = |tid: &i32| Status::of(tid).is_ok_and(|status| !status.has_ended());
    let other = || threads(tid).ok()?.into_iter().find(is_living);
    Some(tid).filter(is_living).or_else(other).unwrap_or(tid)
}

/// A thread's `status` file.
pub struct Status(String);

impl Status {
    pub fn of(tid: impl std::fmt::Display) -> io::Result<Self> {
        let bytes = noted(fs::read(format!("/proc/{tid}/status")))?;
        Ok(Self(String::from_utf8_lossy(&bytes).into_owned()))
    }

    /// `None` if the thread is gone or hidden. A lack of descriptors says nothing about it.
    pub fn if_there(tid: i32) -> io::Result<Option<Self>> {
        match Self::of(tid) {
            Err(cause) if is_out_of_descriptors(&cause) => Err(cause),
            status => Ok(status.ok()),
        }
    }

    pub fn field(&self, name: &str) -> &str {
        let value = self.0.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
        value.unwrap_or_default().trim()
    }

    /// The last of a field's numbers.
    pub fn number(&self, name: &str) -> Option<i32> {
        self.field(name).split_whitespace().last()?.parse().ok()
    }

    pub fn has_ended(&self) -> bool {
        self.field("State").starts_with(['Z', 'X'])
    }
}
