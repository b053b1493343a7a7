//! trace-cmd's files, and saved ftrace text.

#![no_main]

use plumb_fuzz::{each_view, saved};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let path = saved("trace", bytes);
    let is_binary = plumb_ktrace::is_trace_dat(bytes);
    let open = if is_binary { plumb_ktrace::open_trace_dat } else { plumb_ktrace::open_text };
    each_view(|_| Some(Box::new(open(std::fs::File::open(&path).ok()?, &[]).ok()?)));
});
