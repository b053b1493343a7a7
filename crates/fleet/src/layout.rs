//! Where a store's files are: `day=DATE/host=NAME/TIME-ID-CHECKSUM.parquet`.

use std::fs;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use crate::file::File;
use crate::time::in_utc;
use crate::{Batch, Error, Header, Query};

pub(crate) const OUTBOX: &str = "outbox";
pub(crate) const DAY_PREFIX: &str = "day=";
pub(crate) const SUFFIX: &str = ".parquet";
/// An hour of a thousand busy cores at the usual rate would take less.
const LARGEST_FILE: u64 = 1 << 30;

pub(crate) fn day_directory(time: u32) -> String {
    DAY_PREFIX.to_owned() + &in_utc(time, "%F")
}

pub(crate) fn host_directory(host: &str) -> String {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
    format!("host={}", utf8_percent_encode(host, ESCAPED))
}

/// A batch's file, or its link in the outbox.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Entry {
    pub time: u32,
    pub id: u64,
    checksum: u32,
    pub path: PathBuf,
}

impl Entry {
    pub fn new(header: &Header, bytes: &[u8], root: &Path) -> Self {
        let (time, id, checksum) = (header.time, header.id, crc32fast::hash(bytes));
        Self { time, id, checksum, path: PathBuf::new() }.in_store(root, &header.host)
    }

    pub fn in_store(&self, root: &Path, host: &str) -> Self {
        let directory = root.join(day_directory(self.time)).join(host_directory(host));
        Self { path: directory.join(self.stem() + SUFFIX), ..*self }
    }

    /// `None` for a file that is not plumb's.
    pub fn at(path: PathBuf, suffix: &str) -> Option<Self> {
        let stem = path.file_name()?.to_str()?.strip_suffix(suffix)?.to_owned();
        let mut parts = stem.split('-');
        let time = parts.next()?.parse().ok()?;
        let id = u64::from_str_radix(parts.next()?, 16).ok()?;
        let checksum = u32::from_str_radix(parts.next()?, 16).ok()?;
        Some(Self { time, id, checksum, path }).filter(|entry| entry.stem() == stem)
    }

    /// Of one that is in a store.
    pub fn host(&self) -> String {
        let directory = self.path.parent().map_or("", name_of);
        percent_decode_str(directory.split_once('=').unwrap_or_default().1)
            .decode_utf8_lossy()
            .into_owned()
    }

    pub fn stem(&self) -> String {
        format!("{}-{:016x}-{:08x}", self.time, self.id, self.checksum)
    }

    pub fn open(&self) -> Result<File, Error> {
        let read = |file: fs::File| {
            let size = file.metadata()?.len();
            if size > LARGEST_FILE {
                return Err(io::Error::other("it is over 1 GB"));
            }
            let mut bytes = Vec::with_capacity(size as usize);
            file.take(size).read_to_end(&mut bytes).map(|_| bytes)
        };
        let bytes = fs::File::open(&self.path).and_then(read).map_err(Error::at(&self.path))?;
        // Parquet itself would pass many a changed byte.
        if crc32fast::hash(&bytes) != self.checksum {
            return Err(Error::Damaged("its checksum is not the one in its name".to_owned()));
        }
        File::new(bytes)
    }

    pub fn read(&self) -> Result<Batch, Error> {
        let file = self.open()?;
        Ok(Batch { rows: file.rows(|_| None)?, header: file.header })
    }
}

/// One that retention has just removed is empty.
pub(crate) fn children(directory: &Path) -> Result<Vec<PathBuf>, Error> {
    match fs::read_dir(directory).and_then(|all| all.map(|entry| Ok(entry?.path())).collect()) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        result => result.map_err(Error::at(directory)),
    }
}

pub(crate) fn name_of(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

/// The files that may pass a query, by time; and the other Parquet files that lie among them.
pub(crate) fn list(root: &Path, query: &Query) -> Result<(Vec<Entry>, Vec<PathBuf>), Error> {
    let days = day_directory(query.times.start)..=day_directory(query.times.end);
    let hosts: Vec<_> = query.values(&crate::Label::Host).map(host_directory).collect();
    let is_wanted_host = |path: &PathBuf| {
        (hosts.is_empty() || hosts.iter().any(|host| host == name_of(path))) && path.is_dir()
    };
    let (mut entries, mut strangers) = (Vec::new(), Vec::new());
    for day in children(root)?.iter().filter(|day| days.contains(&name_of(day).to_owned())) {
        for host in children(day)?.into_iter().filter(is_wanted_host) {
            for path in children(&host)?.into_iter().filter(|it| name_of(it).ends_with(SUFFIX)) {
                match Entry::at(path.clone(), SUFFIX) {
                    Some(entry) if query.times.contains(&entry.time) => entries.push(entry),
                    Some(_) => {}
                    None => strangers.push(path),
                }
            }
        }
    }
    entries.sort_unstable();
    entries.dedup_by_key(|entry| (entry.time, entry.id));
    Ok((entries, strangers))
}
