//! Threads, their names and their processes' mappings, as records change them.

use std::ops::Range;
use std::sync::Arc;

use hashbrown::{HashMap, HashSet};
use plumb_model::Mode;
use plumb_model::imported::PlaceId;
use plumb_model::record::{MAP_SHARED, Mmap, TaskChange};
use plumb_model::text::printable;
use plumb_symbols::{Anchor, FileId, GUEST_KERNEL_NAME, KERNEL_NAME, ObjectId, Objects, Origin};

use crate::address_space::{AddressSpace, Mapping};
use crate::jit::LoggedCode;

/// An ended thread is forgotten after between this many and twice as many more have ended.
const ENDED_KEPT: usize = 512;

/// A thread as it was at one moment.
#[derive(Clone, Debug)]
pub struct Task {
    pub pid: i32,
    pub tid: i32,
    /// Its name at that moment, safe to print.
    pub comm: Arc<str>,
    /// Indexes [`Names::comms`].
    pub comm_index: u32,
    /// Indexes [`Names::threads`]; unlike a tid, it is never reused.
    pub thread_index: u32,
    user: AddressSpace,
    kernel: AddressSpace,
    guest: AddressSpace,
}

impl Task {
    /// The mappings that code in this mode runs in.
    #[inline]
    pub fn space(&self, mode: Mode) -> Option<&AddressSpace> {
        match mode {
            Mode::User => Some(&self.user),
            Mode::Kernel => Some(&self.kernel),
            Mode::GuestKernel => Some(&self.guest),
            _ => None,
        }
    }
}

/// The names of threads as they stand at the end of a recording.
#[derive(Clone, Debug, Default)]
pub struct Names {
    /// A thread that was sampled before it was named has the name that it got next.
    pub comms: Vec<Arc<str>>,
    /// Each thread's tid, and the index of its last name.
    pub threads: Vec<(i32, u32)>,
    /// The paths of cgroups, by their ids.
    pub cgroups: HashMap<u64, Arc<str>>,
}

#[derive(Clone, Copy)]
struct Thread {
    index: u32,
    is_named: bool,
    has_ended: bool,
    /// The version of the state, and the pid, for which the current batch has this thread.
    in_batch: Option<(u64, i32, u32)>,
}

pub(crate) struct Tasks<'a> {
    objects: &'a Objects,
    threads: HashMap<i32, Thread>,
    processes: HashMap<i32, AddressSpace>,
    kernel: AddressSpace,
    guest: AddressSpace,
    /// What every task has, where another tool's file names the code.
    imported: Option<AddressSpace>,
    comm_indexes: HashMap<Arc<str>, u32>,
    pub names: Names,
    /// Changes whenever a snapshot could be out of date.
    version: u64,
    /// The tids of the threads that have ended and are not yet forgotten, the oldest first.
    ended: Vec<i32>,
}

impl<'a> Tasks<'a> {
    pub fn new(objects: &'a Objects) -> Self {
        let (threads, processes, comm_indexes, names, ended) = Default::default();
        let imported = imported_space(objects);
        let mut tasks = Self {
            objects,
            threads,
            processes,
            kernel: imported.clone().unwrap_or_default(),
            guest: guest_space(objects),
            imported,
            comm_indexes,
            names,
            version: 0,
            ended,
        };
        tasks.rename(0, b"swapper");
        tasks
    }

    /// The index in `batch` of a current snapshot of the thread, which is added if there is none.
    #[inline(always)]
    pub fn snapshot(&mut self, pid: i32, tid: i32, batch: &mut Vec<Task>) -> u32 {
        let Self { threads, names, version, .. } = self;
        let thread = threads.entry(tid).or_insert_with(|| unnamed_thread(names, tid));
        if let Some((_, _, index)) =
            thread.in_batch.filter(|(at, of, _)| (*at, *of) == (*version, pid))
        {
            return index;
        }
        let index = batch.len() as u32;
        thread.in_batch = Some((*version, pid, index));
        let (_, comm_index) = names.threads[thread.index as usize];
        batch.push(Task {
            pid,
            tid,
            comm: Arc::clone(&names.comms[comm_index as usize]),
            comm_index,
            thread_index: thread.index,
            user: self.processes.get(&pid).or(self.imported.as_ref()).cloned().unwrap_or_default(),
            kernel: self.kernel.clone(),
            guest: self.guest.clone(),
        });
        index
    }

    /// Must be called when a batch is sent off.
    pub fn forget_snapshots(&mut self) {
        self.version += 1;
    }

    pub fn rename(&mut self, tid: i32, name: &[u8]) {
        self.version += 1;
        let Self { threads, names, .. } = self;
        let thread = threads.entry(tid).or_insert_with(|| unnamed_thread(names, tid));
        // When a thread calls exec, it takes the tid of its process's ended first thread.
        thread.has_ended = false;
        let name: Arc<str> = printable(name).into();
        let (_, comm_index) = &mut names.threads[thread.index as usize];
        if !std::mem::replace(&mut thread.is_named, true) {
            names.comms[*comm_index as usize] = Arc::clone(&name);
        }
        *comm_index = *self.comm_indexes.entry(name).or_insert_with_key(|name| {
            names.comms.push(Arc::clone(name));
            names.comms.len() as u32 - 1
        });
    }

    pub fn exec(&mut self, pid: i32, time: u64) {
        self.version += 1;
        self.processes.entry(pid).or_default().exec(time);
    }

    pub fn log_code(&mut self, LoggedCode { pid, object, load }: LoggedCode) {
        self.version += 1;
        let space = self.processes.entry(pid).or_default();
        space.insert_logged(Mapping {
            start: load.address,
            end: load.address.saturating_add(load.len),
            offset: load.offset,
            object,
            is_executable: true,
            is_shared: false,
            is_plain_memory: false,
            execs: space.execs,
        });
    }

    /// Starts a thread, in place of any earlier one that had its tid.
    pub fn fork(&mut self, child: TaskChange, copies_mappings: bool) {
        self.version += 1;
        let thread = match self.threads.get(&child.parent_tid).filter(|parent| parent.is_named) {
            Some(parent) => {
                let (_, comm_index) = self.names.threads[parent.index as usize];
                self.names.threads.push((child.tid, comm_index));
                Thread {
                    index: self.names.threads.len() as u32 - 1,
                    is_named: true,
                    has_ended: false,
                    in_batch: None,
                }
            }
            None => unnamed_thread(&mut self.names, child.tid),
        };
        self.threads.insert(child.tid, thread);
        if child.pid == child.tid && child.pid != child.parent_pid {
            let inherited = self.processes.get(&child.parent_pid).filter(|_| copies_mappings);
            self.processes.insert(child.pid, inherited.cloned().unwrap_or_default());
        }
    }

    /// Notes a thread's end, and now and then forgets those that ended long ago.
    ///
    /// It tells which processes are left by their threads' snapshots, so every record must be delivered.
    pub fn end(&mut self, tid: i32) {
        self.threads.entry(tid).and_modify(|thread| thread.has_ended = true);
        self.ended.push(tid);
        // A sweep costs as much as there are threads, so it comes no more often than they turn over.
        if self.ended.len() < ENDED_KEPT + ENDED_KEPT.max(self.threads.len() / 2) {
            return;
        }
        self.version += 1;
        let recent = self.ended.split_off(self.ended.len() - ENDED_KEPT);
        let is_recent: HashSet<i32> = recent.iter().copied().collect();
        self.threads.retain(|tid, thread| !thread.has_ended || is_recent.contains(tid));
        self.ended = recent;
        let pids: HashSet<i32> =
            self.threads.values().filter_map(|thread| Some(thread.in_batch?.1)).collect();
        self.processes.retain(|pid, _| pids.contains(pid));

        let old = std::mem::take(&mut self.names);
        self.comm_indexes.clear();
        for (tid, thread) in &mut self.threads {
            let (_, comm) = old.threads[thread.index as usize];
            thread.index = self.names.threads.len() as u32;
            self.names.threads.push((*tid, thread.index));
            self.names.comms.push(Arc::clone(&old.comms[comm as usize]));
        }
    }

    /// Applies a mapping, and returns its object.
    ///
    /// Nothing is ever unmapped, not even by exec: the kernel reports only new mappings, and a
    /// sample inside exec still has the old program on its stack.
    pub fn map(&mut self, mmap: &Mmap<'_>, mode: Mode) -> Option<ObjectId> {
        self.version += 1;
        let (space, (object, offset)) = match mode {
            Mode::Kernel => (&mut self.kernel, kernel_object(self.objects, mmap)),
            Mode::GuestKernel | Mode::GuestUser => return None,
            _ => {
                let space = self.processes.entry(mmap.pid).or_default();
                let object = user_object(self.objects, mmap, space.started);
                (space, object)
            }
        };
        // Where the kernel's addresses are hidden, perf maps it at zero with no length.
        let is_everything = mode == Mode::Kernel && (mmap.start, mmap.len) == (0, 0);
        let end = if is_everything { u64::MAX } else { mmap.start.saturating_add(mmap.len) };
        let is_executable = mmap.is_executable();
        space.insert(Mapping {
            start: mmap.start,
            end,
            offset,
            object,
            is_executable,
            is_shared: mmap.flags & MAP_SHARED != 0,
            is_plain_memory: mode != Mode::Kernel && !mmap.is_of_file(),
            execs: space.execs,
        });
        is_executable.then_some(object)
    }

    /// Adds code that the kernel generated, or with no name removes it.
    pub fn set_generated_code(&mut self, start: u64, len: u64, name: Option<&[u8]>) {
        self.version += 1;
        let end = start.saturating_add(len);
        let Some(name) = name else { return self.kernel.remove(start, end) };
        let object = self.objects.add(name, Origin::Generated { start, len });
        self.kernel.insert(code_at(start..end, 0, object));
    }
}

fn code_at(Range { start, end }: Range<u64>, offset: u64, object: ObjectId) -> Mapping {
    let (is_executable, is_shared, is_plain_memory) = (true, false, false);
    Mapping { start, end, offset, object, is_executable, is_shared, is_plain_memory, execs: 0 }
}

fn imported_space(objects: &Objects) -> Option<AddressSpace> {
    let (mut space, imported) = (AddressSpace::default(), objects.add_imported());
    for (object, number) in imported.iter().zip(0..) {
        space.insert(code_at(PlaceId::span_of(number), 0, *object));
    }
    (!imported.is_empty()).then_some(space)
}

/// A guest's kernel is wherever none of its modules is.
fn guest_space(objects: &Objects) -> AddressSpace {
    let mut space = AddressSpace::default();
    let Some(guest) = objects.guest() else { return space };
    let kernel = (GUEST_KERNEL_NAME.to_owned(), 0..u64::MAX);
    for (index, (name, range)) in [&kernel].into_iter().chain(&guest.modules).enumerate() {
        let object = objects.add(name.as_bytes(), Origin::Guest { is_module: index > 0 });
        space.insert(code_at(range.clone(), range.start, object));
    }
    space
}

fn unnamed_thread(names: &mut Names, tid: i32) -> Thread {
    names.threads.push((tid, names.comms.len() as u32));
    names.comms.push(format!(":{tid}").into());
    Thread {
        index: names.threads.len() as u32 - 1,
        is_named: false,
        has_ended: false,
        in_batch: None,
    }
}

/// The object behind a mapping, and the address within it at which the mapping starts.
fn kernel_object(objects: &Objects, mmap: &Mmap<'_>) -> (ObjectId, u64) {
    let Some(anchor) = mmap.path.strip_prefix(KERNEL_NAME.as_bytes()) else {
        return (objects.add(mmap.path, Origin::Module { start: mmap.start, len: mmap.len }), 0);
    };
    if let Some(id) = mmap.build_id() {
        objects.note_build_id(KERNEL_NAME.as_bytes(), id);
    }
    // The path ends in a symbol's name, and the file offset holds that symbol's address.
    let anchor = Anchor { name: printable(anchor), address: mmap.file_offset, len: mmap.len };
    (objects.add(KERNEL_NAME.as_bytes(), Origin::Kernel(anchor)), mmap.start)
}

fn user_object(objects: &Objects, mmap: &Mmap<'_>, started: u64) -> (ObjectId, u64) {
    let path = mmap.path;
    if mmap.is_anonymous() {
        let object = match mmap.is_executable() {
            // Named after the file in which a JIT lists its functions.
            true => objects.add(
                format!("/tmp/perf-{}.map", mmap.pid).as_bytes(),
                Origin::Jit { pid: mmap.pid, started },
            ),
            false => objects.add(path, Origin::Memory),
        };
        return (object, mmap.start);
    }
    if path == b"[vdso]" {
        // A 32-bit task has a vdso of its own, which is not the one that the recording identifies.
        let origin = if mmap.start >> 32 == 0 { Origin::Memory } else { Origin::Vdso };
        return (objects.add(path, origin), 0);
    }
    let origin = if mmap.is_of_file() { Origin::File(FileId::of(mmap)) } else { Origin::Memory };
    (objects.add(path, origin), mmap.file_offset)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ended_tasks_are_forgotten_and_the_living_keep_their_names_and_mappings() {
        let objects = Objects::new(Default::default());
        let (mut tasks, mut batch) = (Tasks::new(&objects), Vec::new());
        // The first thread of process 1 ends, and its thread 2 lives on.
        for tid in [1, 2] {
            tasks.rename(tid, b"parent");
            tasks.snapshot(1, tid, &mut batch);
        }
        tasks.exec(1, 77);
        tasks.end(1);
        for pid in 3..20_000 {
            let child = TaskChange { pid, tid: pid, parent_pid: 1, parent_tid: 2 };
            tasks.fork(child, true);
            tasks.rename(pid, format!("child {pid}").as_bytes());
            tasks.end(pid);
            let last = tasks.snapshot(pid, pid, &mut batch) as usize;
            assert_eq!(*batch[last].comm, format!("child {pid}"));
        }
        let sizes = [tasks.threads.len(), tasks.processes.len(), tasks.names.threads.len()];
        assert!(
            sizes.into_iter().chain([tasks.names.comms.len()]).all(|size| size < 3 * ENDED_KEPT)
        );
        let living = tasks.snapshot(1, 2, &mut batch) as usize;
        assert_eq!((&*batch[living].comm, batch[living].user.started), ("parent", 77));
    }
}
