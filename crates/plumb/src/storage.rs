//! The file, directory, pipe or series of files that a recording goes to.

use std::collections::VecDeque;
use std::fs::{self, DirBuilder};
use std::io::{self, IsTerminal};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Result, ensure};
use plumb_model::Recording;
use plumb_model::text::printable;
use plumb_perfdata::{Carried, Compressor, Writer};
use plumb_pipeline::Seen;

use crate::output;

const KCORE_DIRECTORY: &str = "kcore_dir";

/// How to store the samples.
#[derive(Clone, Default)]
pub struct Storage {
    pub path: PathBuf,
    pub keeps_stack_copies: bool,
    pub compression_level: Option<u32>,
    pub is_quiet: bool,
    /// Whether the files that were not sampled get their build ids listed too.
    pub lists_all_build_ids: bool,
    pub leaves_cache_alone: bool,
    pub is_directory: bool,
    pub copies_kcore: bool,
    pub series: Option<Series>,
    /// Of all files together.
    pub max_size: Option<u64>,
}

/// Files that are named by the time at which each is finished.
#[derive(Clone, Copy, Default)]
pub struct Series {
    pub file_size: Option<u64>,
    pub kept_files: Option<usize>,
}

/// Whether `path` is `-`. That must not be a terminal.
pub fn is_piped(path: &Path) -> Result<bool> {
    let is_piped = path == Path::new("-");
    ensure!(
        !(is_piped && io::stdout().is_terminal()),
        "a recording is binary; pipe it somewhere, or name a file with -o"
    );
    Ok(is_piped)
}

pub fn create_writer(path: &Path, recording: &Recording) -> io::Result<Writer> {
    if path == Path::new("-") {
        Writer::to_pipe(output::stdout()?, recording)
    } else {
        Writer::create(path, recording)
    }
}

/// Says in a new recording what made it.
pub fn sign(recording: &mut Recording) {
    recording.tool_version = Some(format!("plumb {}", env!("CARGO_PKG_VERSION")));
    recording.command_line =
        std::env::args_os().map(|word| printable(word.as_encoded_bytes())).collect();
}

/// A batch of records, ready to be stored.
#[derive(Default)]
pub struct Packed {
    pub records: Vec<u8>,
    pub plain_len: usize,
    pub seen: Seen,
    /// In a series, a copy of the records that [`Carried`] needs.
    pub changes: Vec<u8>,
    pub ends_file: bool,
}

#[derive(Clone, Copy, Default)]
pub struct Totals {
    pub bytes: u64,
    pub samples: u64,
}

pub struct Files<'a> {
    storage: &'a Storage,
    pub recording: Recording,
    /// `None` only after a failure to start the next file.
    writer: Option<Writer>,
    /// Until [`Files::take_place`], a directory has another name.
    new_directory: Option<PathBuf>,
    carried: Carried,
    finished: VecDeque<PathBuf>,
    /// The bytes of the open file's records, before and after compression.
    sizes: (u64, u64),
    totals: Totals,
}

impl<'a> Files<'a> {
    /// What is at the path is left alone until [`Files::take_place`].
    pub fn create(storage: &'a Storage, recording: Recording) -> io::Result<Self> {
        let new_directory = storage
            .is_directory
            .then(|| storage.path.with_added_extension(format!("new-{}", std::process::id())));
        let writer = match &new_directory {
            Some(directory) => start_directory(directory, storage, &recording)
                .inspect_err(|_| drop(fs::remove_dir_all(directory)))?,
            None => {
                if is_recording_directory(&storage.path) {
                    set_aside(&storage.path)?;
                }
                create_writer(&storage.path, &recording)?
            }
        };
        let (carried, finished, sizes, totals) = Default::default();
        Ok(Self {
            storage,
            recording,
            writer: Some(writer),
            new_directory,
            carried,
            finished,
            sizes,
            totals,
        })
    }

    pub fn abandon(self) -> io::Result<()> {
        self.writer.map_or(Ok(()), Writer::abandon)?;
        self.new_directory.map_or(Ok(()), fs::remove_dir_all)
    }

    /// Keeps an earlier recording as `FILE.old`.
    pub fn take_place(&mut self) -> io::Result<()> {
        let path = &self.storage.path;
        let Some(writer) = &mut self.writer else { return Ok(()) };
        match self.new_directory.take() {
            Some(new) if path.exists() => set_aside(path).and_then(|()| fs::rename(new, path)),
            Some(new) => fs::rename(new, path),
            None if writer.replaces_a_file() => {
                remove_old_directory(path).and_then(|()| writer.take_place())
            }
            None => Ok(()),
        }
    }

    pub fn is_full(&self) -> bool {
        self.storage.max_size.is_some_and(|limit| {
            self.totals.bytes + self.writer.as_ref().map_or(0, Writer::size) >= limit
        })
    }

    pub fn write(&mut self, packed: Packed) -> io::Result<()> {
        let Some(writer) = &mut self.writer else { return Ok(()) };
        let stored_len = packed.records.len() as u64;
        if stored_len > 0 {
            writer.write_round(packed.records)?;
        }
        self.sizes = (self.sizes.0 + packed.plain_len as u64, self.sizes.1 + stored_len);
        self.totals.samples += packed.seen.samples;
        let times = self.recording.sample_times.into_iter().chain(packed.seen.times);
        self.recording.sample_times = times.reduce(|(first, last), (other_first, other_last)| {
            (first.min(other_first), last.max(other_last))
        });
        self.carried.absorb(&packed.changes);
        let is_large = self
            .storage
            .series
            .and_then(|series| series.file_size)
            .is_some_and(|limit| self.sizes.1 >= limit);
        if packed.ends_file || is_large {
            self.finish_file()?;
            self.recording.sample_times = None;
            let writer = self.writer.insert(Writer::create(&self.storage.path, &self.recording)?);
            writer.write_round(self.carried.records(&self.recording.events()[0].attr))?;
        }
        Ok(())
    }

    pub fn finish(&mut self) -> io::Result<Totals> {
        self.finish_file().map(|()| self.totals)
    }

    fn finish_file(&mut self) -> io::Result<()> {
        let Some(writer) = self.writer.take() else { return Ok(()) };
        let (plain, stored) = std::mem::take(&mut self.sizes);
        self.recording.compression =
            self.storage.compression_level.map(|level| Compressor::describe(level, plain, stored));
        self.totals.bytes += writer.finish(&self.recording)?.bytes;
        let Some(series) = self.storage.series else { return Ok(()) };
        let name = self.dated_name();
        fs::rename(&self.storage.path, &name)?;
        if !self.storage.is_quiet {
            output::announce(format_args!(
                "[ perf record: Dump {} ]",
                output::printable_path(&name)
            ));
        }
        self.finished.push_back(name);
        // The user may have taken it away already.
        let oldest = self.finished.len().saturating_sub(series.kept_files.unwrap_or(usize::MAX));
        self.finished.drain(..oldest).for_each(|path| drop(fs::remove_file(path)));
        Ok(())
    }

    /// The path with the local time, to the hundredth of a second; or a later one if that is taken.
    fn dated_name(&self) -> PathBuf {
        let mut hundredths =
            SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as i64
                / 10;
        loop {
            let stamp = format!(
                "{}{:02}",
                plumb_render::local_time(hundredths / 100, "%Y%m%d%H%M%S"),
                hundredths % 100
            );
            let name = self.storage.path.with_added_extension(stamp);
            if !name.exists() {
                return name;
            }
            hundredths += 1;
        }
    }
}

fn start_directory(
    directory: &Path,
    storage: &Storage,
    recording: &Recording,
) -> io::Result<Writer> {
    if storage.path.is_dir() && !is_recording_directory(&storage.path) {
        return Err(io::Error::other("it is a directory that is not a recording"));
    }
    plumb_sys::files::check_way_to(directory)?;
    DirBuilder::new().mode(0o700).create(directory)?;
    if storage.copies_kcore {
        plumb_record::copy_kcore(&directory.join(KCORE_DIRECTORY)).map_err(|cause| {
            io::Error::other(format!(
                "--kcore needs root, and a kernel that has /proc/kcore: {cause}"
            ))
        })?;
    }
    Writer::create(&directory.join("data"), recording)
}

/// Whether it holds a recording and nothing else, and so may be replaced.
fn is_recording_directory(path: &Path) -> bool {
    let belongs = |name: &str| {
        name == "data"
            || name == KCORE_DIRECTORY
            || name.strip_prefix("data.").is_some_and(|number| number.parse::<u32>().is_ok())
    };
    fs::read_dir(path).is_ok_and(|mut entries| {
        entries
            .all(|entry| entry.is_ok_and(|entry| entry.file_name().to_str().is_some_and(belongs)))
    }) && plumb_perfdata::Reader::open(&path.join("data")).is_ok()
}

fn remove_old_directory(path: &Path) -> io::Result<()> {
    let old = path.with_added_extension("old");
    if is_recording_directory(&old) { fs::remove_dir_all(old) } else { Ok(()) }
}

fn set_aside(path: &Path) -> io::Result<()> {
    let old = path.with_added_extension("old");
    remove_old_directory(path)?;
    if old.is_file() {
        fs::remove_file(&old)?;
    }
    fs::rename(path, old)
}
