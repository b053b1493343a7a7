//! Files that are opened while a recorded process still has them.
//!
//! A path in a mapping means nothing once its container has gone or its file has been replaced.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use hashbrown::HashMap;
use plumb_model::record::Mmap;
use rustix::fs::{Mode, OFlags};

use crate::bytes::open_regular;
use crate::image::Image;
use crate::object::FileId;
use crate::objects::lock;
use crate::search::{join_under, path_of};

/// Holding a root keeps its file systems mounted, so only the newest are held.
const MAX_ROOTS: usize = 64;

/// A mount namespace's number, and the device and inode of a root directory in it.
type RootId = (u64, u64, u64);

/// The root directory of processes that see other files than plumb does.
struct Root {
    id: RootId,
    directory: OwnedFd,
    /// Without it, all that is mounted below the directory would go with the last process.
    _namespace: File,
}

impl Root {
    fn id_of(process: &str) -> io::Result<RootId> {
        let root = fs::metadata(format!("/proc/{process}/root"))?;
        Ok((fs::metadata(format!("/proc/{process}/ns/mnt"))?.ino(), root.dev(), root.ino()))
    }

    fn open(tid: i32, id: RootId) -> io::Result<Self> {
        let flags = OFlags::PATH | OFlags::CLOEXEC;
        let directory = rustix::fs::open(format!("/proc/{tid}/root"), flags, Mode::empty())?;
        Ok(Self { id, directory, _namespace: File::open(format!("/proc/{tid}/ns/mnt"))? })
    }

    fn path(&self) -> PathBuf {
        path_to(&self.directory)
    }
}

fn path_to(descriptor: &impl AsRawFd) -> PathBuf {
    format!("/proc/self/fd/{}", descriptor.as_raw_fd()).into()
}

/// What a recorder has opened. Threads share it.
#[derive(Default)]
pub struct Held(Mutex<Files>);

#[derive(Default)]
struct Files {
    images: HashMap<(Vec<u8>, FileId), Arc<Image>>,
    jitdumps: HashMap<(Vec<u8>, FileId), File>,
    /// The root and the pid that a process names its perf map by, if either is not plumb's.
    perf_maps: HashMap<i32, (Option<Arc<Root>>, i32)>,
    roots: Vec<Arc<Root>>,
}

impl Held {
    /// Opens what is behind a new mapping of code, and returns it if it is a program or library.
    pub fn hold(&self, mmap: &Mmap<'_>) -> Option<Arc<Image>> {
        let files = &mut *lock(&self.0);
        let root = files.root_of(mmap.tid);
        if mmap.is_anonymous() {
            if let Some(own_pid) = innermost_pid(mmap.pid) {
                match own_pid == mmap.pid && root.is_none() {
                    true => files.perf_maps.remove(&mmap.pid),
                    false => files.perf_maps.insert(mmap.pid, (root, own_pid)),
                };
            }
            return None;
        }
        if mmap.announces_jitdump() {
            let found =
                files.places(mmap, root.as_deref()).find_map(|path| open_regular(&path).ok());
            files.jitdumps.extend(found.map(|file| ((mmap.path.to_vec(), FileId::of(mmap)), file)));
            return None;
        }
        let key = (mmap.path.to_vec(), FileId::of(mmap));
        let known = files.images.get(&key).filter(|image| image.is_intact());
        if known.is_some() || !mmap.is_of_file() {
            return known.cloned();
        }
        let wanted = mmap.build_id();
        let image = (files.places(mmap, root.as_deref()))
            .filter_map(|path| Image::open(&path).ok())
            .find(|image| wanted.is_none() || image.build_id == wanted)
            .map(Arc::new)?;
        if let Some(id) = image.build_id {
            files.images.insert((key.0.clone(), FileId::BuildId(id)), Arc::clone(&image));
        }
        files.images.insert(key, Arc::clone(&image));
        Some(image)
    }

    pub(crate) fn image(&self, path: &[u8], id: FileId) -> Option<Arc<Image>> {
        lock(&self.0).images.get(&(path.to_vec(), id)).filter(|image| image.is_intact()).cloned()
    }

    pub(crate) fn jitdump(&self, path: &[u8], id: FileId) -> Option<PathBuf> {
        lock(&self.0).jitdumps.get(&(path.to_vec(), id)).map(path_to)
    }

    /// The path and id of each jitdump.
    pub fn jitdumps(&self) -> Vec<(Vec<u8>, FileId)> {
        lock(&self.0).jitdumps.keys().cloned().collect()
    }

    /// Where a process writes its perf map, if that is not the usual place.
    pub(crate) fn perf_map(&self, pid: i32) -> Option<PathBuf> {
        let files = lock(&self.0);
        let (root, own_pid) = files.perf_maps.get(&pid)?;
        let root = root.as_ref().map_or_else(|| "/".into(), |root| root.path());
        Some(root.join(format!("tmp/perf-{own_pid}.map")))
    }

    /// The root directories of the containers that were seen.
    pub(crate) fn roots(&self) -> Vec<PathBuf> {
        lock(&self.0).roots.iter().map(|root| root.path()).collect()
    }
}

impl Files {
    /// `None` if the thread has plumb's own root, or has gone.
    fn root_of(&mut self, tid: i32) -> Option<Arc<Root>> {
        let id = Root::id_of(&tid.to_string()).ok()?;
        if let Some(known) = self.roots.iter().find(|root| root.id == id) {
            return Some(Arc::clone(known));
        }
        (Root::id_of("self").ok()? != id).then_some(())?;
        let root = Arc::new(Root::open(tid, id).ok()?);
        self.roots.truncate(MAX_ROOTS - 1);
        self.roots.insert(0, Arc::clone(&root));
        Some(root)
    }

    /// The paths that may lead to the mapped file, the most lasting first.
    fn places(
        &self,
        mmap: &Mmap<'_>,
        root: Option<&Root>,
    ) -> impl Iterator<Item = PathBuf> + use<> {
        let (path, tid, inode) = (path_of(mmap.path), mmap.tid, FileId::of(mmap).numbers().1);
        let under = |root: &Root| join_under(&root.path(), path);
        let range = format!("{:x}-{:x}", mmap.start, mmap.start.wrapping_add(mmap.len));
        let mut places = vec![path.to_owned()];
        places.extend(root.map(under));
        places.push(format!("/proc/{tid}/exe").into());
        places.push(Path::new(&format!("/proc/{tid}/map_files")).join(range));
        // A process that has already ended may have run in a container that is still there.
        places.extend(self.roots.iter().map(|root| under(root)));
        let has_inode = move |path: &PathBuf| {
            inode == 0 || path.metadata().is_ok_and(|file| file.ino() == inode)
        };
        // Some stacked file systems give a mapping the inode of the file beneath.
        places.into_iter().filter(has_inode).chain(root.map(under))
    }
}

/// The pid that a process has in its own namespace.
fn innermost_pid(pid: i32) -> Option<i32> {
    plumb_sys::procfs::Status::of(pid).ok()?.number("NSpid")
}
