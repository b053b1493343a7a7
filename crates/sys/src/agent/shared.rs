//! The memory that an agent writes to.

use std::fs::File;
use std::io;
use std::marker::PhantomData;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};

use memmap2::MmapRaw;

use super::layout::{PRESENCE, SHARED_SIZE, TICKET};

/// Words that another process changes at any time. Those before [`TICKET`] have 32 bits.
#[derive(Debug)]
pub struct SharedMemory(MmapRaw);

impl SharedMemory {
    /// Gives an empty memfd its size for good, and maps it.
    pub fn new(file: &File) -> io::Result<Self> {
        file.set_len(SHARED_SIZE as u64)?;
        rustix::fs::fcntl_add_seals(file, rustix::fs::SealFlags::SHRINK)?;
        MmapRaw::map_raw(file).map(Self)
    }

    pub fn futex(&self, offset: usize) -> &AtomicU32 {
        assert!(offset < TICKET && offset.is_multiple_of(4));
        // SAFETY: it is aligned, within the mapping, and only ever accessed as this atomic type.
        unsafe { &*self.0.as_ptr().add(offset).cast() }
    }

    pub fn words(&self, offset: usize, count: usize) -> &[AtomicU64] {
        assert!(offset >= TICKET && offset.is_multiple_of(8) && offset + 8 * count <= self.0.len());
        // SAFETY: likewise.
        unsafe { std::slice::from_raw_parts(self.0.as_ptr().add(offset).cast(), count) }
    }

    pub fn word(&self, offset: usize) -> &AtomicU64 {
        &self.words(offset, 1)[0]
    }

    /// Tells the agent that the calling thread reads its records. From then on, that thread must
    /// use no robust mutex.
    pub fn be_present(&self) -> io::Result<Presence<'_>> {
        let word = self.futex(PRESENCE);
        // A `robust_list_head`, and its one entry.
        let mut list = Box::new([0usize; 4]);
        let (head, entry) = (list.as_ptr() as usize, &raw const list[3] as usize);
        *list = [entry, (word.as_ptr() as usize).wrapping_sub(entry), 0, head];
        set_robust_list(head)?;
        word.store(rustix::thread::gettid().as_raw_nonzero().get() as u32, Ordering::SeqCst);
        Ok(Presence { word, _list: list, on_this_thread: PhantomData })
    }
}

fn set_robust_list(head: usize) -> io::Result<()> {
    // SAFETY: the kernel only follows the list when the thread ends, and checks each access. It
    // writes only to a word that holds this thread's id.
    crate::check(unsafe { libc::syscall(libc::SYS_set_robust_list, head, 3 * size_of::<usize>()) })
}

/// A robust futex that holds the reader's id. The kernel clears the id however plumb ends, so an
/// agent never waits for a reader that is gone.
pub struct Presence<'a> {
    word: &'a AtomicU32,
    _list: Box<[usize; 4]>,
    on_this_thread: PhantomData<*const ()>,
}

impl Drop for Presence<'_> {
    fn drop(&mut self) {
        self.word.store(0, Ordering::SeqCst);
        // It cannot fail, as it worked before.
        let _ = set_robust_list(0);
    }
}
