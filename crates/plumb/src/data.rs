//! `plumb data`

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use clap::{Args, Subcommand};
use plumb_export::{CtfOptions, CtfWriter, JSON_END, JsonSamples, json_start};
use plumb_model::record::kind;
use plumb_pipeline::{Options, Preload, StackCounts, Summary};

use crate::export::ensure_distinct;
use crate::input::{FileArguments, Input, worker_count};
use crate::output;
use crate::symbol_files::default_symbols;

pub const EXAMPLE: &str = "Examples:\n  plumb data convert --to-json samples.json\n  plumb data convert --to-ctf trace --all";

#[derive(Args)]
pub struct Arguments {
    #[command(subcommand)]
    action: Action,
}

#[derive(Subcommand)]
enum Action {
    /// Write a recording's samples in another format
    #[command(after_help = EXAMPLE, mut_arg("force", |force| force.help("Replace the file if it exists")))]
    Convert {
        /// The JSON file to write, or - for stdout
        #[arg(long, value_name = "FILE", required_unless_present = "to_ctf")]
        to_json: Option<PathBuf>,
        /// The directory to write a trace of CTF in
        #[arg(long, value_name = "DIR", conflicts_with = "to_json")]
        to_ctf: Option<PathBuf>,
        /// In CTF, write threads and mappings too
        #[arg(long, conflicts_with = "to_json")]
        all: bool,
        /// In CTF, give the time of day
        #[arg(long, conflicts_with = "to_json")]
        tod: bool,
        #[command(flatten)]
        file: FileArguments,
    },
}

pub fn run(Arguments { action }: Arguments) -> Result<()> {
    let Action::Convert { to_json, to_ctf, all, tod, file } = action;
    let input = Input::open(&file.path(), default_symbols())?;
    let path = to_json.as_ref().or(to_ctf.as_ref()).context("give --to-json or --to-ctf")?;
    ensure_distinct(Path::new(&input.name), path)?;
    let (bytes, summary) = match to_ctf {
        Some(_) => write_ctf(input, path, file.force, (all, tod))?,
        None => write_json(input, path, file.force)?,
    };
    let megabytes = bytes as f64 / f64::from(1 << 20);
    output::announce(format_args!(
        "[ perf data convert: Converted and wrote {megabytes:.3} MB ({} samples) ]",
        summary.count(kind::SAMPLE)
    ));
    Ok(())
}

fn write_ctf(
    mut input: Input,
    path: &Path,
    replaces: bool,
    (has_all_records, has_time_of_day): (bool, bool),
) -> Result<(u64, Summary)> {
    input.refuse_imported()?;
    let offset =
        input.recording().clock_reference.and_then(|at| at.wall_time.checked_sub(at.clock_time));
    ensure!(
        offset.is_some() || !has_time_of_day,
        "the recording does not relate its clock to the time of day; for --tod, use plumb record or perf record -k"
    );
    let failure = || format!("cannot write {}", path.display());
    plumb_sys::files::create_directory(path, 0o700).with_context(failure)?;
    let old: Vec<_> = fs::read_dir(path).and_then(Iterator::collect).with_context(failure)?;
    let is_of_trace = |entry: &fs::DirEntry| {
        entry.file_name() == "metadata"
            || entry.file_name().as_encoded_bytes().starts_with(b"perf_stream_")
    };
    ensure!(
        old.iter().all(is_of_trace),
        "{} holds other files; name a new directory",
        path.display()
    );
    ensure!(replaces || old.is_empty(), "{} exists; --force replaces it", path.display());
    old.iter().try_for_each(|entry| fs::remove_file(entry.path())).with_context(failure)?;

    let options = CtfOptions { has_all_records, clock_offset: offset.filter(|_| has_time_of_day) };
    let mut writer = CtfWriter::new(path, options);
    let summary = input.in_order(Default::default(), |item, _| writer.add(item))?;
    input.warn(&summary, &StackCounts::default());
    let lacks_stacks = input.recording().events().iter().any(|event| event.attr.copies_stacks());
    output::warn(lacks_stacks.then_some(
        "CTF has no place for copies of stacks; `plumb inject --unwind` makes call chains of them",
    ));
    Ok((writer.finish(input.recording()).with_context(failure)?, summary))
}

fn write_json(mut input: Input, path: &Path, replaces: bool) -> Result<(u64, Summary)> {
    input.refuse_sums()?;
    ensure!(replaces || !path.is_file(), "{} exists; --force replaces it", path.display());
    let objects = Arc::clone(&input.objects);
    let options =
        Options { preload: Preload::KernelSymbols, workers: worker_count(), ..Options::default() };
    let progress = input.show_progress(path != Path::new("-"));
    let (mut result, mut bytes) = (None, 0);
    output::write_to(path, |out| {
        out.write_all(json_start(input.recording()).as_bytes())?;
        let sink = |text: String| {
            let text = if bytes == 0 { text.trim_start_matches(',') } else { &text };
            bytes += text.len();
            out.write_all(text.as_bytes())
        };
        result = Some(input.run(&options, || JsonSamples::new(&objects), sink));
        out.write_all(JSON_END.as_bytes())
    })?;
    drop(progress);
    let (workers, summary) = result.transpose()?.unwrap_or_default();
    let mut stacks = StackCounts::default();
    workers.iter().for_each(|worker| stacks.merge(&worker.resolver.counts));
    input.warn(&summary, &stacks);
    Ok((bytes as u64, summary))
}
