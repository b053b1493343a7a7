//! One sender's log on disk.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use rustix::fs::OFlags;

use crate::{Error, Result};

const BUFFER_BYTES: usize = 32 << 10;

/// It is open only while it is written, as there may be more senders than descriptors.
pub struct LogFile {
    path: PathBuf,
    max_bytes: u64,
    unwritten: String,
}

impl LogFile {
    pub fn new(path: PathBuf, max_bytes: u64) -> Self {
        Self { path, max_bytes, unwritten: String::new() }
    }

    pub fn add(&mut self, stamp: &str, line: &str) -> Result<()> {
        let len = stamp.len() + line.len() + 2;
        if self.unwritten.len() + len > BUFFER_BYTES.min(self.max_bytes as usize) {
            self.flush()?;
        }
        self.unwritten.extend([stamp, " ", line, "\n"]);
        Ok(())
    }

    pub fn flush(&mut self) -> Result<()> {
        if !self.unwritten.is_empty() {
            self.write().map_err(|cause| Error::CannotKeep { path: self.path.clone(), cause })?;
            self.unwritten.clear();
        }
        Ok(())
    }

    fn write(&self) -> io::Result<()> {
        plumb_sys::files::check_way_to(&self.path)?;
        let mut options = File::options();
        options.append(true).create(true).mode(0o640).custom_flags(OFlags::NOFOLLOW.bits() as i32);
        let mut file = options.open(&self.path)?;
        let len = file.metadata()?.len();
        if len > 0 && len + self.unwritten.len() as u64 > self.max_bytes {
            fs::rename(&self.path, self.path.with_added_extension("1"))?;
            file = options.open(&self.path)?;
        }
        file.write_all(self.unwritten.as_bytes())
    }
}
