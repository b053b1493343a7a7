//! The daemon's directory, which is laid out as that of `perf daemon`.

use std::fs::{self, File, Permissions, TryLockError};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use plumb_sys::files::{Existing, create_directory, open_to_write};

pub const LOG: &str = "output";
pub const LOCK: &str = "lock";
const SOCKET: &str = "control";

pub struct Base {
    pub path: PathBuf,
    directory: File,
}

/// One in which no other user can have put a link.
pub fn make_directory(path: &Path) -> Result<()> {
    let made = create_directory(path, 0o700);
    let found = made.and_then(|()| path.metadata());
    let found = found.with_context(|| format!("cannot make {}", path.display()))?;
    let (name, is_own) = (path.display(), found.uid() == rustix::process::geteuid().as_raw());
    ensure!(
        is_own,
        "{name} belongs to another user; be that user, or name a directory of your own"
    );
    ensure!(
        found.mode() & 0o002 == 0,
        "other users can write to {name}; name a directory of your own"
    );
    Ok(())
}

fn open_private(path: &Path) -> Result<File> {
    let file = open_to_write(path, Existing::AppendedTo, 0o600);
    file.with_context(|| format!("cannot write {}", path.display()))
}

pub fn open_log(directory: &Path) -> Result<File> {
    open_private(&directory.join(LOG))
}

impl Base {
    pub fn open(path: &Path) -> Result<Self> {
        Ok(Self { path: std::path::absolute(path)?, directory: File::open(path)? })
    }

    pub fn create(path: &Path) -> Result<Self> {
        make_directory(path).and_then(|()| Self::open(path))
    }

    /// It holds for as long as the file is open.
    pub fn lock(&self) -> Result<File> {
        let path = self.path.join(LOCK);
        let mut file = open_private(&path)?;
        file.try_lock().map_err(|cause| match cause {
            TryLockError::WouldBlock => anyhow!(
                "a daemon already runs in {}, with pid {}; `plumb daemon stop` ends it",
                self.path.display(),
                fs::read_to_string(&path).unwrap_or_default().trim()
            ),
            TryLockError::Error(cause) => {
                anyhow!(cause).context(format!("cannot lock {}", path.display()))
            }
        })?;
        file.set_len(0).and_then(|()| write!(file, "{}", std::process::id()))?;
        Ok(file)
    }

    /// The directory's own path may be longer than a socket's address can be.
    fn socket(&self) -> PathBuf {
        format!("/proc/self/fd/{}/{SOCKET}", self.directory.as_raw_fd()).into()
    }

    pub fn connect(&self) -> io::Result<UnixStream> {
        UnixStream::connect(self.socket())
    }

    /// Only with the lock.
    pub fn listen(&self) -> io::Result<UnixListener> {
        self.stop_listening()?;
        let listener = UnixListener::bind(self.socket())?;
        fs::set_permissions(self.socket(), Permissions::from_mode(0o600)).map(|()| listener)
    }

    pub fn stop_listening(&self) -> io::Result<()> {
        plumb_sys::files::remove(&self.socket()).map(drop)
    }
}
