//! perf.data, in its file and pipe forms.

#![no_main]

use plumb_fuzz::{each_view, saved};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let path = saved("perf.data", bytes);
    each_view(|_| Some(Box::new(plumb_perfdata::Reader::open(&path).ok()?)));
});
