//! A recording with a hardware trace, followed through its program.

#![no_main]

use plumb_fuzz::{each_view, saved};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let path = saved("perf.data", bytes);
    each_view(|objects| {
        let mut reader = plumb_perfdata::Reader::open(&path).ok()?;
        let wanted = "i100ibwgl".parse().ok()?;
        Some(Box::new(plumb_itrace::DecodedTrace::new(&mut reader, objects, wanted, false).ok()?))
    });
});
