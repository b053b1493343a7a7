//! Copies of recorded files, in the layout of perf's `~/.debug`.
//!
//! A file is at `PATH/ID/elf`, and `.build-id/ab/cdef…` links to that directory.

use std::cmp::Reverse;
use std::fs;
use std::io::{self, Write};
use std::path::{Component, Path, PathBuf};
use std::sync::OnceLock;
use std::time::SystemTime;

use plumb_model::{BuildId, Recording};
use plumb_sys::files::{create, create_directory};
use tempfile::NamedTempFile;

use crate::bytes::Bytes;
use crate::object::FileId;

const LINKS: &str = ".build-id";
/// Holds a directory for each recording, with those of its files that no build id identifies.
const UNIDENTIFIED: &str = ".plumb";

/// Marks an entry that no one asked for. Its time is that of the last recording that had the build.
const RECENT: &str = "recent";
/// How many such entries one path has at most.
const RECENT_BUILDS: usize = 8;

/// `.build-id/ab/cdef…`, as every directory that is keyed by build id spells it.
pub(crate) fn link_name(id: &BuildId) -> PathBuf {
    let hex = id.to_string();
    [LINKS, &hex[..2], &hex[2..]].iter().collect()
}

/// Where in a cache the copy of a recording's file is, if it has no build id.
pub(crate) fn unidentified_name(recording: &Recording, path: &[u8], id: FileId) -> Option<PathBuf> {
    let began = recording.clock_reference.map(|start| (start.wall_time, start.clock_time));
    let (first, second) = began.or(recording.sample_times)?;
    let (device, inode) = id.numbers();
    let file = format!("{device:x}-{inode:x}-{:08x}", crc32fast::hash(path));
    Some([UNIDENTIFIED, &format!("{first:x}-{second:x}"), &file].iter().collect())
}

/// A path from a recording, as one that stays inside the directory that it is joined to.
fn confined(path: &Path) -> PathBuf {
    path.components().filter(|part| matches!(part, Component::Normal(_))).collect()
}

/// The files that a cache holds for one object.
pub struct CacheEntry {
    /// Relative to the cache.
    pub directory: PathBuf,
    id: Option<BuildId>,
    pub files: Vec<(&'static str, Bytes)>,
}

impl CacheEntry {
    pub(crate) fn identified(path: &Path, id: BuildId, files: Vec<(&'static str, Bytes)>) -> Self {
        Self { directory: confined(path).join(id.to_string()), id: Some(id), files }
    }

    pub(crate) fn unidentified(directory: PathBuf, files: Vec<(&'static str, Bytes)>) -> Self {
        Self { directory, id: None, files }
    }

    /// The link by which the entry is found, and what it points to.
    pub fn link(&self) -> Option<(PathBuf, PathBuf)> {
        Some((link_name(&self.id?), Path::new("../..").join(&self.directory)))
    }
}

pub struct Cache {
    pub root: PathBuf,
}

static CHOSEN_ROOT: OnceLock<PathBuf> = OnceLock::new();

impl Cache {
    /// Puts another directory in place of `~/.debug`, for the rest of this process.
    pub fn choose_root(root: PathBuf) {
        CHOSEN_ROOT.get_or_init(|| root);
    }

    pub fn of_user() -> io::Result<Self> {
        if let Some(root) = CHOSEN_ROOT.get() {
            return Ok(Self { root: root.clone() });
        }
        let home = std::env::home_dir().ok_or_else(|| io::Error::other("HOME is not set"))?;
        Ok(Self { root: home.join(".debug") })
    }

    pub fn has(&self, id: &BuildId) -> bool {
        self.root.join(link_name(id)).exists()
    }

    /// Each file appears whole or not at all, and takes the place of an earlier copy.
    pub fn add(&self, entry: &CacheEntry) -> io::Result<()> {
        let known = entry.id.filter(|id| self.has(id)).map(|id| link_name(&id));
        let directory = self.root.join(known.as_ref().unwrap_or(&entry.directory));
        create_directory(&directory, 0o777)?;
        for (name, bytes) in &entry.files {
            let mut file = NamedTempFile::new_in(&directory)?;
            file.write_all(bytes)?;
            file.persist(directory.join(name))?;
        }
        let _ = fs::remove_file(directory.join(RECENT));
        let Some((link, target)) = entry.link().filter(|_| known.is_none()) else { return Ok(()) };
        let link = self.root.join(link);
        create_directory(&link.with_file_name(""), 0o777)?;
        if link.is_symlink() {
            fs::remove_file(&link)?;
        }
        std::os::unix::fs::symlink(target, link)
    }

    /// Adds a build that is likely to be replaced, and drops the oldest such builds of its path.
    /// An entry that was added in any other way is left alone, and stays.
    pub fn add_recent(&self, entry: &CacheEntry) -> io::Result<()> {
        let directory = self.root.join(&entry.directory);
        if !entry.id.is_some_and(|id| self.has(&id)) {
            self.add(entry)?;
        } else if !directory.join(RECENT).exists() {
            return Ok(());
        }
        create(&directory.join(RECENT))?.set_modified(SystemTime::now())?;

        let used = |build: fs::DirEntry| {
            let time = build.path().join(RECENT).metadata().ok()?.modified().ok()?;
            let id = build.file_name().into_string().ok().filter(|id| is_build_id(id))?;
            Some((Reverse(time), id))
        };
        let builds = directory.parent().unwrap_or(&directory);
        let mut recent: Vec<_> = fs::read_dir(builds)?.flatten().filter_map(used).collect();
        recent.sort();
        recent.iter().skip(RECENT_BUILDS).try_for_each(|(_, id)| self.remove_build(builds, id))
    }

    /// Each build id in hexadecimal, with the path of its file; in order.
    pub fn list(&self) -> Vec<(String, PathBuf)> {
        let children = |path: PathBuf| fs::read_dir(path).into_iter().flatten().flatten();
        let links = children(self.root.join(LINKS)).flat_map(|first| children(first.path()));
        let mut entries: Vec<_> = links
            .filter_map(|link| {
                let directory = confined(&fs::read_link(link.path()).ok()?);
                let (id, path) = (directory.file_name()?.to_str()?, directory.parent()?);
                let is_kernels = path.as_os_str().as_encoded_bytes().starts_with(b"[");
                is_build_id(id).then(|| {
                    (id.to_owned(), Path::new(if is_kernels { "" } else { "/" }).join(path))
                })
            })
            .collect();
        entries.sort();
        entries
    }

    /// Removes the entries that `is_unwanted` picks by id and path, and returns them.
    pub fn remove(
        &self,
        is_unwanted: impl Fn(&str, &Path) -> bool,
    ) -> io::Result<Vec<(String, PathBuf)>> {
        let mut entries = self.list();
        entries.retain(|(id, path)| is_unwanted(id, path));
        for (id, path) in &entries {
            self.remove_build(&self.root.join(confined(path)), id)?;
        }
        Ok(entries)
    }

    fn remove_build(&self, builds: &Path, id: &str) -> io::Result<()> {
        remove_tree(&builds.join(id))?;
        remove_tree(&self.root.join(LINKS).join(&id[..2]).join(&id[2..]))
    }

    /// Removes the copies that [`Cache::list`] does not show.
    pub fn remove_unidentified(&self) -> io::Result<()> {
        remove_tree(&self.root.join(UNIDENTIFIED))
    }
}

fn is_build_id(name: &str) -> bool {
    name.len() > 2 && name.bytes().all(|digit| digit.is_ascii_hexdigit())
}

/// A link is removed, and not followed.
fn remove_tree(path: &Path) -> io::Result<()> {
    match fs::remove_dir_all(path) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(()),
        result => result,
    }
}
