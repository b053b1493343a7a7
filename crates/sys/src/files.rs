//! Creates and removes files. As root, it follows no link that another user made, as that
//! could lead a write to any file.

use std::collections::VecDeque;
use std::ffi::{OsStr, OsString};
use std::fs::{DirBuilder, File};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use rustix::fs::{CWD, FileType, Mode, OFlags, PROC_SUPER_MAGIC};
use rustix::fs::{fstat, fstatfs, mkdirat, openat, readlinkat};
use rustix::io::Errno;

/// As in the kernel.
const MOST_LINKS: usize = 40;
const PLACE: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);

/// What becomes of a file that is there.
#[derive(Clone, Copy)]
pub enum Existing {
    Emptied,
    AppendedTo,
    Refused,
}

impl Existing {
    pub fn kept_if(appends: bool) -> Self {
        if appends { Self::AppendedTo } else { Self::Emptied }
    }
}

/// Returns whether it was there.
pub fn remove(path: &Path) -> io::Result<bool> {
    match std::fs::remove_file(path) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(false),
        result => result.map(|()| true),
    }
}

/// For results, with the usual permissions.
pub fn create(path: &Path) -> io::Result<File> {
    open_to_write(path, Existing::Emptied, 0o666)
}

pub fn open_to_write(path: &Path, existing: Existing, mode: u32) -> io::Result<File> {
    let flags = match existing {
        Existing::Emptied => OFlags::TRUNC,
        Existing::AppendedTo => OFlags::APPEND,
        Existing::Refused => OFlags::EXCL,
    };
    let flags = flags | OFlags::WRONLY | OFlags::CREATE | OFlags::CLOEXEC;
    let mode = Mode::from_raw_mode(mode);
    Ok(File::from(match is_root() {
        true => walk(path, (flags, mode), None)?,
        false => openat(CWD, path, flags, mode)?,
    }))
}

/// Also makes those above it. One that is there keeps its mode.
pub fn create_directory(path: &Path, mode: u32) -> io::Result<()> {
    match is_root() {
        true => {
            walk(&path.join("."), (PLACE, Mode::empty()), Some(Mode::from_raw_mode(mode))).map(drop)
        }
        false => DirBuilder::new().recursive(true).mode(mode).create(path),
    }
}

/// Checks the way to a path that is about to be renamed onto, or given to another program.
pub fn check_way_to(path: &Path) -> io::Result<()> {
    let check = || walk(&path.with_file_name("."), (PLACE, Mode::empty()), None).map(drop);
    if is_root() { check() } else { Ok(()) }
}

fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// A slash at either end counts as a name.
fn names(path: &[u8]) -> impl DoubleEndedIterator<Item = OsString> {
    let inner = path.split(|byte| *byte == b'/').filter(|name| !name.is_empty());
    let first = path.starts_with(b"/").then_some(&b"/"[..]);
    let last = path.ends_with(b"/").then_some(&b"."[..]);
    first.into_iter().chain(inner).chain(last).map(|name| OsStr::from_bytes(name).to_owned())
}

/// Opens one name after another, so that none can be swapped between its check and its use.
fn walk(path: &Path, last: (OFlags, Mode), new_directories: Option<Mode>) -> io::Result<OwnedFd> {
    let mut ahead: VecDeque<_> = names(path.as_os_str().as_bytes()).collect();
    let (mut here, mut links) = (openat(CWD, ".", PLACE, Mode::empty())?, 0);
    loop {
        let name = ahead.pop_front().ok_or(Errno::NOENT)?;
        let (flags, mode) =
            if ahead.is_empty() { last } else { (PLACE | OFlags::DIRECTORY, Mode::empty()) };
        // If this fails and the directory is not there, so does the next call.
        let made = new_directories.map(|mode| mkdirat(&here, &name, mode));
        here = match openat(&here, &name, flags | OFlags::NOFOLLOW, mode) {
            Err(cause @ (Errno::LOOP | Errno::NOTDIR | Errno::ACCESS)) => {
                let link = openat(&here, &name, PLACE | OFlags::NOFOLLOW, Mode::empty());
                let link = link.map_err(|_| cause)?;
                let facts = fstat(&link)?;
                links += 1;
                if FileType::from_raw_mode(facts.st_mode) != FileType::Symlink || links > MOST_LINKS
                {
                    return Err(cause.into());
                }
                if facts.st_uid != 0 {
                    let (name, owner) = (name.display(), facts.st_uid);
                    return Err(io::Error::other(format!(
                        "{name} is a link of user {owner}, which root does not write through; name the real path"
                    )));
                }
                // Those in /proc lead to open files, which may have no path.
                if fstatfs(&here)?.f_type != PROC_SUPER_MAGIC {
                    let target = readlinkat(&link, "", Vec::new())?;
                    names(target.as_bytes()).rev().for_each(|name| ahead.push_front(name));
                    continue;
                }
                openat(&here, &name, flags, mode)?
            }
            Err(Errno::NOENT) => {
                return Err(made.and_then(Result::err).unwrap_or(Errno::NOENT).into());
            }
            opened => opened?,
        };
        if ahead.is_empty() {
            return Ok(here);
        }
    }
}
