//! Callgrind's files, folded stacks, pprof, perf script's text and Helgrind's findings.

#![no_main]

use plumb_fuzz::{each_view, saved};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let _ = plumb_import::helgrind::Findings::default().read(bytes);
    let Some(format) = plumb_import::Format::of(bytes) else { return };
    let path = saved("profile", bytes);
    each_view(|_| Some(Box::new(format.open(std::fs::File::open(&path).ok()?, &[]).ok()?)));
});
