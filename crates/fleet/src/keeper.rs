//! Writes one host's part of a store.
//!
//! A batch that is to be shipped enters the outbox first, and is then linked into its day. So
//! wherever a crash falls, it is in both places or in neither once the next keeper has started.

use std::collections::BTreeMap;
use std::fs::{self, File, TryLockError};
use std::io::Write;
use std::path::{Path, PathBuf};

use plumb_sys::files::{self, Existing, create_directory, open_to_write};

use crate::clickhouse::Shipper;
use crate::layout::{self, Entry, OUTBOX, children, host_directory};
use crate::{Batch, Condition, Error, Label, Query, file};

#[derive(Clone, Copy)]
pub struct Retention {
    pub seconds: u32,
    pub bytes: u64,
}

pub struct Keeper {
    root: PathBuf,
    outbox: Outbox,
    /// With their sizes, so that retention does not have to look at each again.
    files: BTreeMap<Entry, u64>,
    _lock: File,
}

/// The batches that no server has yet.
#[derive(Clone)]
pub struct Outbox(PathBuf);

fn make_directory(path: &Path) -> Result<(), Error> {
    create_directory(path, 0o700).map_err(Error::at(path))
}

/// Returns whether it was there.
fn remove(path: &Path) -> Result<bool, Error> {
    files::remove(path).map_err(Error::at(path))
}

impl Keeper {
    pub fn open(root: &Path, host: &str) -> Result<Self, Error> {
        let outbox = Outbox(root.join(OUTBOX).join(host_directory(host)));
        make_directory(&outbox.0)?;
        let lock = File::open(&outbox.0).map_err(Error::at(&outbox.0))?;
        lock.try_lock().map_err(|cause| match cause {
            TryLockError::WouldBlock => Error::Refused(format!(
                "another plumb writes the profiles of {host} there; name another --store or --host"
            )),
            TryLockError::Error(cause) => Error::at(&outbox.0)(cause),
        })?;
        let mut keeper =
            Self { root: root.to_owned(), outbox, files: BTreeMap::new(), _lock: lock };
        for waiting in keeper.outbox.entries()? {
            let place = waiting.in_store(root, host).path;
            if !place.exists() {
                Self::place(&waiting.path, &place, true)?;
            }
        }
        let conditions = vec![Condition { label: Label::Host, value: host.to_owned() }];
        for entry in layout::list(root, &Query { conditions, ..Query::default() })?.0 {
            let size = entry.path.metadata().map_err(Error::at(&entry.path))?.len();
            keeper.files.insert(entry, size);
        }
        Ok(keeper)
    }

    pub fn outbox(&self) -> Outbox {
        self.outbox.clone()
    }

    pub fn add(&mut self, batch: &Batch, is_to_be_shipped: bool) -> Result<(), Error> {
        let bytes = file::encode(batch)?;
        let entry = Entry::new(&batch.header, &bytes, &self.root);
        let written = self.outbox.0.join("unfinished");
        remove(&written)?;
        open_to_write(&written, Existing::Refused, 0o600)
            .and_then(|mut file| file.write_all(&bytes).and_then(|()| file.sync_data()))
            .map_err(Error::at(&written))?;
        let waiting = self.outbox.0.join(entry.stem());
        if is_to_be_shipped {
            // The shipper may take its link away at any moment, so this one stays until the end.
            fs::hard_link(&written, &waiting).map_err(Error::at(&waiting))?;
        }
        // The caller counts a batch that fails as lost, so it must not be shipped as well.
        Self::place(&written, &entry.path, false).inspect_err(|_| _ = remove(&waiting))?;
        self.files.insert(entry, bytes.len() as u64);
        Ok(())
    }

    fn place(from: &Path, to: &Path, keeps_source: bool) -> Result<(), Error> {
        to.parent().map(make_directory).transpose()?;
        if keeps_source { fs::hard_link(from, to) } else { fs::rename(from, to) }
            .map_err(Error::at(to))
    }

    /// Removes the oldest files but the last, and returns how many of those were waiting to be shipped.
    pub fn retain(&mut self, retention: Retention, now: u32) -> Result<usize, Error> {
        let (mut bytes, mut unshipped) = (self.files.values().sum::<u64>(), 0);
        while self.files.len() > 1
            && let Some(oldest) = self.files.first_entry()
            && (bytes > retention.bytes
                || now.saturating_sub(oldest.key().time) > retention.seconds)
        {
            let entry = oldest.key();
            unshipped += usize::from(remove(&self.outbox.0.join(entry.stem()))?);
            remove(&entry.path)?;
            // These fail unless the host's directory, and then the day's, is empty.
            let _ = entry.path.ancestors().skip(1).take(2).try_for_each(fs::remove_dir);
            bytes -= oldest.remove();
        }
        Ok(unshipped)
    }
}

impl Outbox {
    fn entries(&self) -> Result<Vec<Entry>, Error> {
        let paths = children(&self.0)?.into_iter();
        let mut entries: Vec<_> = paths.filter_map(|path| Entry::at(path, "")).collect();
        entries.sort_unstable();
        Ok(entries)
    }

    /// Ships all that waits, and returns a warning for each file that is damaged.
    pub fn empty(&self, shipper: &mut Shipper) -> Result<Vec<String>, Error> {
        shipper.ship_files(&self.entries()?, |entry| remove(&entry.path).map(drop))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Header;

    #[test]
    fn a_batch_that_cannot_be_kept_is_not_shipped() {
        let root = tempfile::tempdir().unwrap();
        let mut keeper = Keeper::open(root.path(), "web").unwrap();
        let header = Header { host: "web".to_owned(), seconds: 60, ..Header::default() };
        let batch = Batch { header, rows: Vec::new() };
        let entry = Entry::new(&batch.header, &file::encode(&batch).unwrap(), root.path());
        let day = entry.path.ancestors().nth(2).unwrap();

        fs::write(day, "in the way").unwrap();
        assert!(keeper.add(&batch, true).is_err());
        assert_eq!(keeper.outbox.entries().unwrap().len(), 0);
        fs::remove_file(day).unwrap();
        keeper.add(&batch, true).unwrap();
        assert_eq!(keeper.outbox.entries().unwrap().len(), 1);
    }
}
