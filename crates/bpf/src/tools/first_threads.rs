//! Notices the processes that run on after their first thread, whose end takes their probes along.

use plumb_sys::procfs::{Status, living_thread};

pub struct FirstThreads {
    /// Each process, and whether the last look found it without its first thread.
    processes: Vec<(i32, bool)>,
    pub outlived: u64,
}

impl FirstThreads {
    pub fn of(pids: impl Iterator<Item = i32>) -> Self {
        Self { processes: pids.map(|pid| (pid, false)).collect(), outlived: 0 }
    }

    /// It takes two looks, as the threads of a process that exits also end one by one.
    pub fn look(&mut self) {
        self.processes.retain_mut(|(pid, was_without)| {
            let other = Some(living_thread(*pid)).filter(|tid| tid != pid);
            // One that is freeing the process's memory shows none.
            let has_memory = |tid| Status::of(tid).is_ok_and(|it| !it.field("VmSize").is_empty());
            let is_without = other.is_some_and(has_memory);
            let is_outlived = std::mem::replace(was_without, is_without) && is_without;
            self.outlived += u64::from(is_outlived);
            !is_outlived
        });
    }
}
