//! Tells the formats of inputs apart.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use plumb_import::{Format, TELLING_BYTES, ctf};
use plumb_model::{Source, SourceError};
use plumb_perfdata::Reader;

const PERF_MAGICS: [&[u8]; 3] = [b"PERF", b"2ELI", b"ELIF"];

pub fn open_path(path: &Path) -> Result<Box<dyn Source>, SourceError> {
    if path.is_dir() {
        // The readers would take one that is forbidden for one that is empty.
        path.read_dir()?;
    }
    let traces = if path.join("data").is_file() { Vec::new() } else { ctf::find(path) };
    match path.is_dir() {
        _ if !traces.is_empty() => Ok(Box::new(ctf::open(&traces)?)),
        true => Ok(Box::new(Reader::open(path)?)),
        false => open_file(File::open(path)?),
    }
}

/// By its first bytes.
pub fn open_file(mut file: File) -> Result<Box<dyn Source>, SourceError> {
    let mut start = Reader::read_start(&mut file)?;
    if plumb_ktrace::is_trace_dat(&start) {
        return Ok(Box::new(plumb_ktrace::open_trace_dat(file, &start)?));
    }
    // A live pipe of perf.data must not be waited for.
    if PERF_MAGICS.iter().any(|magic| start.starts_with(magic)) {
        return Ok(Box::new(Reader::after_start(file, &start)?));
    }
    let is_text = !start.is_empty() && !start.contains(&0);
    (&mut file).take(TELLING_BYTES).read_to_end(&mut start)?;
    let is_ftrace = |format: &Format| *format == Format::Folded && plumb_ktrace::has_events(&start);
    Ok(match Format::of(&start).filter(|format| !is_ftrace(format)) {
        Some(format) => Box::new(format.open(file, &start)?),
        None if is_text => Box::new(plumb_ktrace::open_text(file, &start)?),
        // It names what it can of the rest.
        None => Box::new(Reader::after_start(file, &start)?),
    })
}
