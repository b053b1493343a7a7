//! `plumb inject`

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use clap::Args;
use plumb_itrace::Wanted;
use plumb_model::{Endian, Recording};
use plumb_pipeline::{Delivery, Injected, Injector, JitInjector, Options, Rewriter, Touched};
use plumb_symbols::{JitDump, Object};

use crate::capture::{add_build_ids, mapped, mark_unwound};
use crate::export::ensure_distinct;
use crate::input::{FileArguments, Input, worker_count};
use crate::symbol_files::default_symbols;
use crate::{output, storage};

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    changes: Changes,
    /// The recording to write. An existing one is kept as FILE.old
    #[arg(short, long, value_name = "FILE", default_value = "-")]
    output: PathBuf,
    /// Has no effect: plumb says all that it has to
    #[arg(short, long, action = clap::ArgAction::Count)]
    verbose: u8,
    #[command(flatten)]
    file: FileArguments,
}

#[derive(Args, Clone, Copy, Default)]
pub struct Changes {
    /// Add the build ids of the sampled files
    #[arg(short, long)]
    pub build_ids: bool,
    /// Add those of all mapped files
    #[arg(long)]
    pub buildid_all: bool,
    /// Replace each copy of a stack by its call chain, which makes the file far smaller
    #[arg(long, visible_alias = "convert-callchain")]
    pub unwind: bool,
    /// Map each function of a jitdump from one ELF file, jitted-PID.so, that is put beside the dump
    #[arg(short, long)]
    pub jit: bool,
    /// Replace a hardware trace by these samples of it, as for script [default: i100usbwe]
    #[arg(long, value_name = "LETTERS", num_args = 0..=1, require_equals = true, default_missing_value = "")]
    pub itrace: Option<Wanted>,
    /// Has no effect: the trace is always left out with --itrace
    #[arg(long, requires = "itrace")]
    pub strip: bool,
}

pub fn run(Arguments { changes, output, file, .. }: Arguments) -> Result<()> {
    inject(&file.path(), &output, changes)
}

pub fn inject(
    from: &Path,
    path: &Path,
    Changes { build_ids, buildid_all, unwind, jit, itrace, .. }: Changes,
) -> Result<()> {
    let is_piped = storage::is_piped(path)?;
    let mut input = Input::open(from, if unwind { default_symbols() } else { Default::default() })?;
    input.refuse_imported()?;
    ensure_distinct(Path::new(&input.name), path)?;
    ensure!(
        input.recording().endian == Endian::default(),
        "{} is in another machine's byte order",
        input.name
    );
    if let Some(wanted) = itrace {
        input.decode_trace(if wanted.is_empty() { "i100usbwe".parse()? } else { wanted }, true)?;
    }
    let copies_stacks = input.recording().events().iter().any(|event| event.attr.copies_stacks());
    output::warn(
        (unwind && !copies_stacks)
            .then(|| format!("{} has no copies of stacks to unwind", input.name)),
    );
    let as_stored = |input: &Input| {
        let mut recording = Recording::clone(input.recording());
        recording.compression = None;
        if unwind {
            mark_unwound(&mut recording);
        }
        recording
    };
    let cannot_write = || format!("cannot write {}", path.display());
    // It gathers the build ids, which a pipe must have among its records.
    let mut listed = as_stored(&input);
    let mut writer = storage::create_writer(path, &listed).with_context(cannot_write)?;
    let mut encode_new = |objects| {
        let mut records = Vec::new();
        add_build_ids(&mut listed, objects)
            .iter()
            .filter(|_| is_piped)
            .for_each(|entry| entry.encode(&mut records));
        records
    };

    let objects = Arc::clone(&input.objects);
    let options = Options {
        delivery: Delivery::Verbatim,
        workers: if jit { 1 } else { worker_count() },
        ..Options::default()
    };
    let make_worker = || Injector {
        jit: jit.then(|| JitInjector::new(&objects, store_elf)),
        rewriter: (unwind || build_ids || buildid_all).then(|| Rewriter::new(&objects, !unwind)),
    };
    let sink = |injected: Injected| {
        let sampled =
            injected.objects.iter().filter(|_| build_ids || buildid_all).map(|id| objects.get(*id));
        writer.write_round([encode_new(sampled.collect()), injected.records].concat())
    };
    let progress = input.show_progress(true);
    let (workers, summary) = match input.run(&options, make_worker, sink) {
        Ok(done) => done,
        Err(cause) => return writer.abandon().with_context(cannot_write).and(Err(cause)),
    };
    drop(progress);
    if buildid_all {
        writer.write_round(encode_new(mapped(&objects))).with_context(cannot_write)?;
    }
    // A pipe may have told more by now.
    let mut recording = as_stored(&input);
    listed.build_ids.retain(|entry| !recording.build_ids.contains(entry));
    recording.build_ids.extend(listed.build_ids);
    recording.sample_times = recording.sample_times.or(summary.sample_times);
    writer.take_place().and_then(|()| writer.finish(&recording)).with_context(cannot_write)?;

    let has_no_functions =
        workers.iter().any(|worker| worker.jit.as_ref().is_some_and(|jit| jit.functions == 0));
    let mut touched = Touched::default();
    workers
        .into_iter()
        .filter_map(|worker| worker.rewriter)
        .filter(|_| unwind)
        .for_each(|rewriter| rewriter.add_to(&mut touched));
    input.warn(&summary, &touched.stacks);
    output::warn(
        has_no_functions.then(|| {
            format!("{} has no functions from a jitdump, and was only copied", input.name)
        }),
    );
    Ok(())
}

fn store_elf(pid: i32, object: &Object, dump: &JitDump) -> io::Result<Vec<u8>> {
    let beside =
        Path::new(OsStr::from_bytes(&object.path)).with_file_name(format!("jitted-{pid}.so"));
    // A container's directory is not here.
    let is_here = beside.parent().is_some_and(Path::is_dir);
    let path = if is_here { beside } else { std::path::absolute(format!("jitted-{pid}.so"))? };
    let elf = dump.to_elf();
    // A newer file would not be trusted by the recordings that were injected before.
    if !plumb_symbols::Bytes::open(&path).is_ok_and(|stored| *stored == *elf) {
        output::replace(&path, |out| out.write_all(&elf)).map_err(|cause| {
            io::Error::new(cause.kind(), format!("{}: {cause}", path.display()))
        })?;
    }
    Ok(path.into_os_string().into_vec())
}
