//! A JIT's log, and the ELF file that is made of it.

#![no_main]

use plumb_fuzz::{objects, saved};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    use plumb_symbols::{FileId, Origin};

    let (objects, path) = (objects(), saved("jit-1.dump", bytes));
    let origin = Origin::JitDump(FileId::Inode { device: 0, inode: 0 });
    let object = objects.get(objects.add(path.as_os_str().as_encoded_bytes(), origin));
    let Some(dump) = object.jitdump() else { return };
    dump.to_elf();
    for load in &dump.loads {
        object.locate(load.offset, true);
    }
});
