//! The metadata of a trace, and one of its streams.

#![no_main]

use plumb_fuzz::{each_view, halves, saved};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let (metadata, stream) = halves(bytes);
    let directory = saved("metadata", metadata).with_file_name("");
    saved("stream", stream);
    each_view(|_| Some(Box::new(plumb_import::ctf::open(std::slice::from_ref(&directory)).ok()?)));
});
