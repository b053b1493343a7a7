//! Memory that threads and processes share, and where the kernel keeps it.

use std::io;
use std::marker::PhantomData;
use std::ops::Deref;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU32, AtomicU64};

use crate::check;

/// One more than the highest node that [`allocate_on_node`] takes.
pub const MAX_NODES: usize = 1024;

/// An atomic integer.
///
/// # Safety
///
/// Every bit pattern must be a value, and another process may change it at any time.
pub unsafe trait Word: Sync {}
// SAFETY: it is a plain integer, accessed only by atomic instructions.
unsafe impl Word for AtomicU32 {}
// SAFETY: likewise.
unsafe impl Word for AtomicU64 {}

/// Whether a forked child sees the same memory, or a copy.
#[derive(Clone, Copy, Debug)]
pub enum Sharing {
    Threads,
    Processes,
}

/// An anonymous mapping of words, which start as zero and untouched.
#[derive(Debug)]
pub struct Words<W: Word> {
    start: NonNull<W>,
    len: usize,
    owns: PhantomData<W>,
}

// SAFETY: it gives out only shared references to atomics, and any thread may unmap it.
unsafe impl<W: Word> Send for Words<W> {}
// SAFETY: likewise.
unsafe impl<W: Word> Sync for Words<W> {}

impl<W: Word> Words<W> {
    pub fn new(len: usize, sharing: Sharing) -> io::Result<Self> {
        let bytes = len.checked_mul(size_of::<W>()).ok_or(io::ErrorKind::OutOfMemory)?;
        let flags = libc::MAP_ANONYMOUS
            | match sharing {
                Sharing::Threads => libc::MAP_PRIVATE,
                Sharing::Processes => libc::MAP_SHARED,
            };
        let access = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: the kernel picks an unused address. It refuses an empty mapping.
        let start = unsafe { libc::mmap(std::ptr::null_mut(), bytes.max(1), access, flags, -1, 0) };
        let start = NonNull::new(start).filter(|start| start.as_ptr() != libc::MAP_FAILED);
        let start = start.ok_or_else(io::Error::last_os_error)?.cast();
        Ok(Self { start, len, owns: PhantomData })
    }

    /// Asks for transparent huge pages, or forbids them.
    pub fn use_huge_pages(&self, wanted: bool) -> io::Result<()> {
        let advice = if wanted { libc::MADV_HUGEPAGE } else { libc::MADV_NOHUGEPAGE };
        // SAFETY: the range is this mapping, and neither advice changes its contents.
        check(unsafe { libc::madvise(self.start.as_ptr().cast(), self.bytes(), advice) })
    }

    fn bytes(&self) -> usize {
        (self.len * size_of::<W>()).max(1)
    }
}

impl<W: Word> Deref for Words<W> {
    type Target = [W];

    fn deref(&self) -> &[W] {
        // SAFETY: the mapping is page-aligned, holds `len` valid words and lives as long as `self`.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr(), self.len) }
    }
}

impl<W: Word> Drop for Words<W> {
    fn drop(&mut self) {
        // SAFETY: the range is this mapping, and no borrow of it is left.
        unsafe { libc::munmap(self.start.as_ptr().cast(), self.bytes()) };
    }
}

/// Clears words with the C library's `memset`, while others may be using them.
pub fn clear(words: &[AtomicU64]) {
    // The compiler must not know the callee, or it could assume that nothing races with it.
    let memset: unsafe extern "C" fn(_, _, _) -> _ = std::hint::black_box(libc::memset);
    // SAFETY: atomics may be written through a shared reference. To other threads the call is a
    // series of relaxed stores, and any mix of old and new bytes is a valid word.
    unsafe { memset(words.as_ptr().cast_mut().cast(), 0, size_of_val(words)) };
}

/// Makes the pages that the calling thread touches first come from `node`.
pub fn allocate_on_node(node: usize) -> io::Result<()> {
    const BITS: usize = libc::c_ulong::BITS as usize;
    let mut mask: [libc::c_ulong; MAX_NODES / BITS] = [0; _];
    *mask.get_mut(node / BITS).ok_or(io::ErrorKind::InvalidInput)? = 1 << (node % BITS);
    let policy = libc::MPOL_BIND;
    // SAFETY: the kernel reads one bit fewer than it is told, which is all of `mask`.
    check(unsafe { libc::syscall(libc::SYS_set_mempolicy, policy, mask.as_ptr(), MAX_NODES + 1) })
}

/// Keeps every page that this process uses, now or later, in memory.
pub fn lock_all() -> io::Result<()> {
    // Without ONFAULT, the allocator's whole reserve would be filled in.
    let flags = libc::MCL_CURRENT | libc::MCL_FUTURE | libc::MCL_ONFAULT;
    // SAFETY: it takes no pointer, and changes no contents.
    check(unsafe { libc::mlockall(flags) })
}
