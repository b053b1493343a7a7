//! The cgroups by which perf events are chosen.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use plumb_model::Attr;
use plumb_model::attr::field;
use plumb_sys::Subject;

use crate::{Error, host, open};

/// The hierarchy that has the controller `perf_event`: its own, or else the unified one.
fn root() -> Result<PathBuf, Error> {
    let mounts = host::text("/proc/mounts").unwrap_or_default();
    let find = |is_wanted: fn(&str, &str) -> bool| {
        mounts.lines().rev().find_map(|line| match line.split(' ').collect::<Vec<_>>()[..] {
            [_, path, kind, options, ..] if is_wanted(kind, options) => Some(PathBuf::from(path)),
            _ => None,
        })
    };
    find(|kind, options| {
        kind == "cgroup" && options.split(',').any(|option| option == "perf_event")
    })
    .or_else(|| find(|kind, _| kind == "cgroup2"))
    .ok_or_else(|| Error::Impossible("no cgroup file system is mounted".to_owned()))
}

/// `name` is relative to the hierarchy's root, though it may start with that root's path.
pub(crate) fn open(name: &str) -> Result<File, Error> {
    let root = root()?;
    let inside =
        Path::new(name).strip_prefix(&root).unwrap_or(Path::new(name.trim_start_matches('/')));
    let directory = File::open(root.join(inside))
        .map_err(|_| Error::NoCgroup { name: name.to_owned(), root: root.display().to_string() })?;
    // The kernel would give each event the answer that it gives for one that the machine lacks.
    match open::open(
        &open::idle_event(),
        Subject::Cgroup(directory.as_fd()),
        host::online_cpus()?.first().copied(),
        None,
    ) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Err(Error::Impossible(format!(
            "the kernel has not set cgroup {name} up for perf events; enable any controller, as with `echo +pids > {}/cgroup.subtree_control`",
            root.display()
        ))),
        _ => Ok(directory),
    }
}

/// Whether a sample can tell its cgroup, which takes Linux 5.7 and CONFIG_CGROUP_PERF.
pub fn samples_have_cgroups() -> bool {
    !open::is_refused(&Attr { sample_type: field::CGROUP, ..open::idle_event() })
}

/// Fails with the reason if a cgroup's events cannot be opened.
pub fn check_cgroup(name: &str) -> Result<(), Error> {
    open(name).map(drop)
}

/// Each cgroup's id and its path, which starts with a slash.
pub(crate) fn all() -> Result<Vec<(u64, PathBuf)>, Error> {
    let root = root()?;
    let (mut found, mut unread) = (Vec::new(), vec![PathBuf::new()]);
    while let Some(inside) = unread.pop() {
        let directory = root.join(&inside);
        let children = fs::read_dir(&directory).into_iter().flatten().flatten();
        let children = children.filter(|child| child.file_type().is_ok_and(|kind| kind.is_dir()));
        unread.extend(children.map(|child| inside.join(child.file_name())));
        found.extend(
            directory.metadata().map(|directory| (directory.ino(), Path::new("/").join(inside))),
        );
    }
    found.sort_by(|(_, a), (_, b)| a.cmp(b));
    Ok(found)
}

/// The names of all cgroups. Only that of the root starts with a slash.
pub fn cgroup_names() -> Result<Vec<String>, Error> {
    let name = |path: PathBuf| {
        let path = path.to_str()?;
        Some(path.strip_prefix('/').filter(|name| !name.is_empty()).unwrap_or(path).to_owned())
    };
    Ok(all()?.into_iter().filter_map(|(_, path)| name(path)).collect())
}
