//! A saved log, down to the text of its reports.

#![no_main]

use plumb_fuzz::saved;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    use plumb_klog::{Found, SavedLog, Scanner};
    use plumb_render::oops::{ReportText, SummaryText, report_json};

    let mut scanner = Scanner::default();
    let mut log = SavedLog::new(true, |found: Found<'_>| {
        if let Found::Message(message, line) = found {
            scanner.push(message, line);
        }
        true
    });
    let _ = log.read("log", bytes);
    log.finish();
    drop(log);
    scanner.finish();
    let root = Some(saved("empty", b"").with_file_name(""));
    let mut decoder =
        plumb_oops::Decoder::new(plumb_oops::Options { root, ..Default::default() }).unwrap();
    let mut history = plumb_oops::History::new(100);
    while let Some(report) = scanner.next_report() {
        let Some(entry) = history.add(&report) else { continue };
        let decoded = &decoder.decode(report);
        report_json(decoded, entry);
        std::hint::black_box(ReportText { decoded, entry, has_lines: true }.to_string());
    }
    std::hint::black_box(SummaryText(&history).to_string());
});
