//! The event language.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    thread_local! { static HOST: plumb_pmu::Host = plumb_pmu::Host::default(); }
    let text = String::from_utf8_lossy(bytes);
    let _ = HOST.with(|host| host.parse(&text)).map_err(|error| error.to_string());
    let _ = plumb_pmu::parse_branch_filter(&text);
});
