//! What the targets share.

use std::path::PathBuf;
use std::sync::Arc;

use plumb_analysis::tables::Tables;
use plumb_analysis::{Chosen, Detail};
use plumb_model::Source;
use plumb_model::record::kind;
use plumb_pipeline::{Delivery, FoldOptions, Inlines, Options};
use plumb_render::script::{ScriptOptions, Scripter};
use plumb_symbols::{Objects, SymbolOptions};

/// For a target with two inputs.
pub fn halves(bytes: &[u8]) -> (&[u8], &[u8]) {
    const BETWEEN: &[u8] = b"\n--half--\n";
    let found = bytes.windows(BETWEEN.len()).position(|part| part == BETWEEN);
    found.map_or((bytes, &[]), |at| (&bytes[..at], &bytes[at + BETWEEN.len()..]))
}

/// Returns the path of a file with these bytes, in a directory of this process.
pub fn saved(name: &str, bytes: &[u8]) -> PathBuf {
    let path = std::env::temp_dir().join(format!("plumb-fuzz-{}/{name}", std::process::id()));
    std::fs::create_dir_all(path.with_file_name("")).unwrap();
    std::fs::write(&path, bytes).unwrap();
    path
}

/// Without the kernel's symbols, which would take most of the time.
pub fn objects() -> Arc<Objects> {
    let kallsyms = Some("/dev/null".into());
    Arc::new(Objects::new(SymbolOptions { kallsyms, ..SymbolOptions::default() }))
}

/// Does what `script` and the exports do with a source. Any may fail, and none may panic.
pub fn each_view(open: impl Fn(&Arc<Objects>) -> Option<Box<dyn Source>>) -> Option<()> {
    let known = objects();
    let mut source = open(&known)?;
    let script = ScriptOptions {
        max_frames: usize::MAX,
        record_kinds: vec![kind::COMM, kind::FORK, kind::MMAP2, kind::LOST, kind::AUXTRACE_ERROR],
        ..ScriptOptions::default()
    };
    if !source.recording().is_summed() && script.check(source.recording()).is_ok() {
        let options = Options { delivery: Delivery::SamplesAndRecords, ..Options::default() };
        let worker = || Scripter::new(&script, &known);
        plumb_pipeline::run(&mut *source, &known, &options, worker, |_| Ok(())).ok()?;
        source = open(&known)?;
    }
    let fold = FoldOptions {
        by_thread: true,
        keeps_samples: true,
        max_frames: usize::MAX,
        ..FoldOptions::default()
    };
    let profile = plumb_pipeline::fold(&mut *source, &known, &Options::default(), fold).ok()?;
    let detail = Detail { inlines: Inlines::None, lines: false };
    Tables::new(
        &profile,
        &known,
        Some(detail),
        &Chosen::new(&profile, &known, &Default::default()),
    );
    Some(())
}
