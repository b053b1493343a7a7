//! An ELF file: its unwind tables, symbols and lines, at addresses all over its code.

#![no_main]

use plumb_fuzz::{objects, saved};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    use plumb_model::{Arch, Endian, Registers, Words};
    use plumb_symbols::{FileId, Origin};

    let (objects, path) = (objects(), saved("program", bytes));
    let origin = Origin::File(FileId::Inode { device: 0, inode: 0 });
    let id = objects.add(path.as_os_str().as_encoded_bytes(), origin);
    let object = objects.get(id);
    let Some(image) = object.image() else { return };
    let arch = if bytes.get(18) == Some(&183) { Arch::Arm64 } else { Arch::X86 };
    let (mut unwinder, len) = (plumb_unwind::Unwinder::new(&objects), bytes.len() as u64);
    let text = image.section(".text").and_then(|it| image.offset_of(it.address)).unwrap_or(0) % len;
    let words = |word: &dyn Fn(u64) -> u64| {
        (0..64).flat_map(|at| word(at).to_le_bytes()).collect::<Vec<u8>>()
    };
    let stack = words(&|at| text + at * 7);
    for address in (text..text + 400).step_by(5) {
        // The stack is at the same address as the code, so that every register can be the same.
        let values = words(&|_| address);
        let values = Words::new(&values[..33 * 8], Endian::Little);
        let registers = Registers { abi: Registers::ABI_64, mask: (1 << 33) - 1, values };
        let locate = |address| (address < len).then_some((id, address));
        unwinder.unwind(arch, registers, &stack, locate, &mut Vec::new());
        object.source_frames(object.locate(address, true).instruction);
    }
});
