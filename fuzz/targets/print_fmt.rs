//! A tracepoint's format, and a hit to print by it.

#![no_main]

use plumb_fuzz::halves;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    use plumb_tracefmt::{Abi, Format, NoAddresses, Printer};

    let (text, hit) = halves(bytes);
    let Some(format) = Format::parse("system", &String::from_utf8_lossy(text), Abi::default())
    else {
        return;
    };
    let (printer, mut out) = (Printer::new(&format), Vec::new());
    printer.write(&mut out, hit, &mut NoAddresses);
    printer.write_json(&mut out, hit);
    printer.write_fields(&mut out, hit);
});
