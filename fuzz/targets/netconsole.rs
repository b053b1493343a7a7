//! The datagrams of one sender, with the byte 0xff between them.

#![no_main]

use plumb_fuzz::saved;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    use plumb_klog::netconsole::{Delivery, LogFile, Sender};

    let now = std::time::Instant::now();
    let mut sender = Sender::new(LogFile::new(saved("log", b""), 1 << 20), now);
    let to = &mut Delivery { now, stamp: "now", emit: &mut |_| {} };
    bytes.split(|byte| *byte == 0xff).for_each(|datagram| sender.take(datagram, to).unwrap());
    sender.settle(true, to).unwrap();
});
