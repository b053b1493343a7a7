//! Finds the files behind a recording's mappings, and turns addresses into names and lines.
//!
//! Everything is loaded on first use and shared between threads. A file is used only if it is the
//! one that was recorded; otherwise its addresses stay unnamed and [`Objects::problems`] says why.

mod bytes;
mod cache;
mod code;
mod copies;
mod debuginfod;
mod demangle;
mod dwarf;
mod dwarf_units;
mod elf_symbols;
mod functions;
mod go;
mod guest;
mod held;
mod image;
mod imported;
mod jitdump;
mod jitdump_elf;
mod kallsyms;
mod kcore;
mod kernel;
mod linking;
mod object;
mod objects;
mod perf_map;
mod plt;
mod search;
mod starts;
mod table;

pub use bytes::Bytes;
pub use cache::{Cache, CacheEntry};
pub use code::{Code, Referent};
pub use debuginfod::Debuginfod;
pub use demangle::readable_name;
pub use dwarf::{SourceFrame, SourceLines};
pub use functions::FunctionSymbol;
pub use go::{GoFrame, GoTable};
pub use guest::{GUEST_KERNEL_NAME, Guest};
pub use held::Held;
pub use image::{Image, Section};
pub use jitdump::{CodeLoad, JitDump};
pub use kallsyms::{KernelSymbol, find_kernel_symbols, listed_symbols};
pub use kcore::Kcore;
pub use kernel::{
    Anchor, KERNEL_NAME, running_kernel_build_id, running_kernel_text, vmlinux_places,
};
pub use object::{FileId, Location, Object, Origin};
pub use objects::{KnownObjects, ObjectId, Objects, SymbolOptions};
pub use table::Symbol;
