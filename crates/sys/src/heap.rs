//! The pages behind this process's own heap.

use std::ffi::c_void;
use std::io;

use crate::{check, procfs};

/// Has the rest of the allocator's arena come in huge pages, where the kernel has them.
///
/// Look-ups in large tables then miss the TLB less. Each page takes a while to clear, so a short run would lose.
pub fn prefer_huge_pages() -> io::Result<()> {
    let inside = Box::new(0u8);
    let address = std::ptr::from_ref(&*inside).addr() as u64;
    let mappings = procfs::mappings(std::process::id() as i32)?;
    let arena = mappings.iter().find(|mapping| mapping.range.contains(&address));
    let arena = &arena.ok_or(io::ErrorKind::NotFound)?.range;
    let (start, len) = (arena.start as *mut c_void, (arena.end - arena.start) as usize);
    // SAFETY: this advice changes neither the contents of memory nor the rights to it.
    check(unsafe { libc::madvise(start, len, libc::MADV_HUGEPAGE) })
}
