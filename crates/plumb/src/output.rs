//! Where results and messages go.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::os::fd::AsFd;
use std::path::Path;

use anyhow::{Context, Result};
use clap::ColorChoice;
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};
use plumb_model::text::printable;
use plumb_sys::files;
use rustix::io::Errno;
use tempfile::NamedTempFile;

/// Standard output, without the search for line ends that `io::Stdout` makes in all that it writes.
pub fn stdout() -> io::Result<File> {
    Ok(io::stdout().as_fd().try_clone_to_owned()?.into())
}

/// The columns and lines of standard output, if that is a terminal that knows them.
pub fn terminal_size() -> Option<(usize, usize)> {
    let size = rustix::termios::tcgetwinsize(io::stdout()).ok()?;
    (size.ws_col > 0 && size.ws_row > 0).then(|| (size.ws_col.into(), size.ws_row.into()))
}

/// Whether to colour what goes to standard output.
pub fn has_colour(choice: ColorChoice) -> bool {
    match choice {
        ColorChoice::Auto => {
            io::stdout().is_terminal()
                && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
        }
        choice => choice == ColorChoice::Always,
    }
}

pub fn print(text: impl Display) -> Result<()> {
    write_to(Path::new("-"), |out| write!(out, "{text}"))
}

/// Creates the file at `path`, or for `-` takes standard output, and has `write` fill it.
pub fn write_to(
    path: &Path,
    write: impl FnOnce(&mut (dyn Write + Send)) -> io::Result<()>,
) -> Result<()> {
    let is_stdout = path == Path::new("-");
    let written = if is_stdout { stdout() } else { files::create(path) }.and_then(|file| {
        let mut out = BufWriter::with_capacity(1 << 16, file);
        write(&mut out).and_then(|()| out.flush())
    });
    written.with_context(|| {
        if is_stdout {
            "cannot write the output".to_owned()
        } else {
            format!("cannot write {}", path.display())
        }
    })
}

/// Like [`write_to`], for a private file that appears whole or not at all.
pub fn replace(
    path: &Path,
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> io::Result<()> {
    files::check_way_to(path)?;
    let file = NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    let mut out = BufWriter::new(file.as_file());
    write(&mut out).and_then(|()| out.flush())?;
    drop(out);
    file.persist(path)?;
    Ok(())
}

/// A bar of bytes, which shows only on a terminal and goes when its last handle does.
pub fn progress_bar(doing: String, total: Option<u64>) -> ProgressBar {
    bar("{msg} {wide_bar} {bytes}/{total_bytes}", doing, total)
}

/// The same, for a number of things.
pub fn count_bar(things: &str, total: u64) -> ProgressBar {
    bar("{wide_bar} {pos}/{len} {msg}", things.to_owned(), Some(total))
}

/// Counts one more, where the total was not known at first.
#[cfg(feature = "fleet")]
pub fn advance(bar: &ProgressBar, total: u64) {
    bar.set_length(total);
    bar.inc(1);
}

/// The same, for work of unknown length on some samples. With few, it would only flicker.
pub fn spinner(doing: &str, samples: u64) -> ProgressBar {
    const SHOWN_FROM_SAMPLES: u64 = 200_000;
    if samples < SHOWN_FROM_SAMPLES {
        return ProgressBar::hidden();
    }
    let spinner = bar("{spinner} {msg} {elapsed}", doing.to_owned(), None);
    if !spinner.is_hidden() {
        spinner.enable_steady_tick(std::time::Duration::from_millis(100));
    }
    spinner
}

fn bar(template: &str, doing: String, total: Option<u64>) -> ProgressBar {
    let style = ProgressStyle::with_template(template);
    ProgressBar::with_draw_target(total, ProgressDrawTarget::stderr())
        .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
        .with_message(doing)
        .with_finish(ProgressFinish::AndClear)
}

/// Prints a message. There is nowhere to report that this failed.
pub fn say(message: impl Display) {
    announce(format_args!("plumb: {}", with_advice(printable(message.to_string().as_bytes()))));
}

pub fn report_error(error: &anyhow::Error) {
    match error.downcast_ref::<plumb_pmu::ParseError>() {
        // It has lines of its own, and is already safe to print.
        Some(error) => announce(with_advice(format!("plumb: error: {error}"))),
        #[cfg(feature = "sql")]
        None if matches!(error.downcast_ref(), Some(plumb_sql::Error::Faulty { .. })) => {
            announce(format_args!("plumb: error: {error}"))
        }
        None => say(format_args!("error: {error:#}")),
    }
}

/// Anything can run out of descriptors, and by now the cause is only text.
fn with_advice(message: String) -> String {
    let cause = io::Error::from(Errno::MFILE).to_string();
    match message.contains("ulimit") {
        true => message,
        false => message.replacen(&cause, &format!("{cause}; raise `ulimit -n`"), 1),
    }
}

/// Prints a message whose words scripts look for, as it is.
pub fn announce(message: impl Display) {
    let _ = writeln!(io::stderr(), "{message}");
}

pub fn printable_path(path: &Path) -> String {
    printable(path.as_os_str().as_encoded_bytes())
}

pub fn warn(warnings: impl IntoIterator<Item = impl Display>) {
    warnings.into_iter().for_each(|warning| say(format_args!("warning: {warning}")));
}

/// Skips freeing large results just before the process ends, which would take a tenth of its time.
pub fn leave_to_exit<T>(results: T) {
    std::mem::forget(results);
}

/// Whether the reader of the output has left, as `head` does. That is no failure.
pub fn is_closed_pipe(error: &anyhow::Error) -> bool {
    let mut causes = error.chain().filter_map(|cause| cause.downcast_ref::<io::Error>());
    causes.any(|cause| cause.kind() == io::ErrorKind::BrokenPipe)
}
