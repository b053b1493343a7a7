//! Opening a recording and making a pass over it, for every command that reads one.

use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use clap::Args;
use indicatif::ProgressBar;
use plumb_itrace::{DecodedTrace, Wanted};
use plumb_model::record::kind;
use plumb_model::{Recording, Source, SourceError};
use plumb_pipeline::{
    Delivery, Error, FoldOptions, IdleThreads, Inlines, Item, Options, Preload, Profile,
    StackCounts, Summary, Window, Worker,
};
use plumb_symbols::{Object, Objects, SymbolOptions};

use crate::fleet::query::StoreArguments;
use crate::kvm::GuestArguments;
use crate::symbol_files::SymbolFiles;
use crate::{formats, output};

pub const DEFAULT_FILE: &str = "perf.data";
/// A smaller recording is read before a progress bar could be.
const PROGRESS_FROM_BYTES: u64 = 32 << 20;
/// A smaller one takes longer with them.
const HUGE_PAGES_FROM_BYTES: u64 = 32 << 20;
/// More files without symbols than this are counted, not listed.
const LISTED_PROBLEMS: usize = 8;

#[derive(Args)]
pub struct IdleArguments {
    /// In a wall-clock profile, keep the threads that are on a CPU for under 1% of their time
    #[arg(long)]
    pub show_idle: bool,
}

// The flags that name a recording.
#[derive(Args, Clone, Default)]
pub struct FileArguments {
    /// The recording, or another tool's profile or trace, or - [default: a pipe on stdin, else perf.data]
    #[arg(short, long, value_name = "FILE")]
    pub input: Option<PathBuf>,
    /// Has no effect: plumb reads a file whoever owns it
    #[arg(short, long)]
    pub force: bool,
}

impl FileArguments {
    pub fn path(&self) -> PathBuf {
        let is_piped = || {
            stdin().and_then(|file| file.metadata()).is_ok_and(|file| file.file_type().is_fifo())
        };
        self.input.clone().unwrap_or_else(|| if is_piped() { "-" } else { DEFAULT_FILE }.into())
    }
}

#[derive(Args, Default)]
#[command(next_help_heading = "Input")]
pub struct InputArguments {
    #[command(flatten)]
    pub file: FileArguments,
    #[command(flatten)]
    pub symbol_files: SymbolFiles,
    /// Show inlined calls in every stack [default: in stacks that were unwound with DWARF]
    #[arg(long, overrides_with = "no_inline")]
    pub inline: bool,
    /// Show no inlined calls
    #[arg(long)]
    pub no_inline: bool,
    /// Keep this many frames of each stack, from the leaf [default: all]
    #[arg(long, value_name = "FRAMES")]
    pub max_stack: Option<usize>,
    /// The samples to make from Intel PT or BTS: i[PERIOD] instructions, b branches, c calls, r returns,
    /// w ptwrite, e errors, g call chains, l last branches [default: i100usgw; for script, cwe]
    #[arg(long, value_name = "LETTERS", num_args = 0..=1, require_equals = true, default_missing_value = "", overrides_with = "no_itrace")]
    pub itrace: Option<Wanted>,
    /// Make no samples from a hardware trace
    #[arg(long)]
    pub no_itrace: bool,
    #[command(flatten)]
    pub guest: GuestArguments,
}

impl InputArguments {
    pub fn open(&self) -> Result<Input> {
        self.open_part(&self.file.path(), &StoreArguments::default())
    }

    pub fn names_a_file(&self) -> bool {
        self.file.input.is_some()
    }

    /// Opens a recording, or a part of a store.
    pub fn open_part(&self, recording: &Path, part: &StoreArguments) -> Result<Input> {
        let mut input = self.open_as_stored(recording, part)?;
        self.decode_trace(&mut input, Wanted::for_profile())?;
        Ok(input)
    }

    /// Returns what is made from the hardware trace, if there is one to decode.
    pub fn decode_trace(&self, input: &mut Input, usual: Wanted) -> Result<Option<Wanted>> {
        match self.itrace {
            _ if self.no_itrace => return Ok(None),
            None if input.recording().trace.is_none() => return Ok(None),
            None if !DecodedTrace::can_decode(input.recording()) => {
                output::warn([
                    "the recording has a hardware trace that plumb does not decode; showing its other samples",
                ]);
                return Ok(None);
            }
            _ => {}
        }
        let wanted = self.itrace.filter(|wanted| !wanted.is_empty()).unwrap_or(usual);
        input.decode_trace(wanted, false).map(|()| Some(wanted))
    }

    /// With its hardware trace, if any, not decoded.
    pub fn open_as_stored(&self, recording: &Path, part: &StoreArguments) -> Result<Input> {
        let options = SymbolOptions { guest: self.guest.read()?, ..self.symbol_files.options()? };
        Input::open_part(recording, options, part)
    }

    pub fn inlines(&self, recording: &Recording) -> Inlines {
        match (self.inline, self.no_inline) {
            (true, _) => Inlines::Everywhere,
            (_, true) => Inlines::None,
            _ => Inlines::default_for(recording),
        }
    }

    /// For a command that looks only at sampled instructions.
    pub fn refuse_stack_flags(&self, command: &str) -> Result<()> {
        ensure!(
            !self.inline && !self.no_inline && self.max_stack.is_none(),
            "{command} reads no stacks, so it takes no --inline, --no-inline or --max-stack"
        );
        Ok(())
    }

    pub fn max_frames(&self) -> usize {
        self.max_stack.unwrap_or(usize::MAX)
    }
}

fn stdin() -> io::Result<File> {
    Ok(io::stdin().as_fd().try_clone_to_owned()?.into())
}

/// An open recording.
pub struct Input {
    pub name: String,
    pub objects: Arc<Objects>,
    /// `None` for what can be read only once.
    path: Option<PathBuf>,
    reader: Box<dyn Source>,
}

impl Input {
    pub fn open(path: &Path, symbols: SymbolOptions) -> Result<Self> {
        Self::open_part(path, symbols, &StoreArguments::default())
    }

    fn open_part(path: &Path, mut symbols: SymbolOptions, part: &StoreArguments) -> Result<Self> {
        if let Some(reader) = part.open(path)? {
            let (name, objects) = (path.display().to_string(), Arc::new(Objects::new(symbols)));
            return Ok(Self { name, objects, path: None, reader });
        }
        symbols.kcore = Some(path.join("kcore_dir/kcore")).filter(|copy| copy.exists());
        let (name, opened) = match path == Path::new("-") {
            true if io::stdin().is_terminal() => {
                return Err(anyhow!(
                    "stdin is a terminal; pipe a recording in, or name one with -i"
                ));
            }
            true => (
                "stdin".to_owned(),
                stdin().map_err(SourceError::from).and_then(formats::open_file),
            ),
            false => (path.display().to_string(), formats::open_path(path)),
        };
        match opened {
            Ok(_) if !part.is_empty() => Err(anyhow!(
                "--since, --until, --where and --by are for a store of `plumb collect`, and {name} is none"
            )),
            Ok(reader) => {
                let path = (path != Path::new("-") && (path.is_file() || path.is_dir()))
                    .then(|| path.to_owned());
                if reader.total_bytes() >= Some(HUGE_PAGES_FROM_BYTES) {
                    // Without them it is only slower.
                    let _ = plumb_sys::prefer_huge_pages();
                }
                Ok(Self { name, objects: Arc::new(Objects::new(symbols)), path, reader })
            }
            Err(SourceError::Io(cause)) if cause.kind() == io::ErrorKind::NotFound => Err(anyhow!(
                "there is no file {name}; make one with `plumb record`, or name another with -i"
            )),
            Err(cause) => Err(cause).context(format!("cannot read {name}")),
        }
    }

    /// From here on it has samples in place of its hardware trace.
    pub fn decode_trace(&mut self, wanted: Wanted, is_stored: bool) -> Result<()> {
        ensure!(
            self.recording().trace.is_some(),
            "{} has no hardware trace to decode; record one with -e intel_pt//u",
            self.name
        );
        let decoded = DecodedTrace::new(&mut *self.reader, &self.objects, wanted, is_stored);
        self.reader = Box::new(decoded.map_err(|cause| self.explain(cause))?);
        Ok(())
    }

    /// For a second pass that names no code.
    pub fn open_again(&self) -> Result<Option<Self>> {
        self.path.as_ref().map(|path| Self::open(path, SymbolOptions::default())).transpose()
    }

    pub fn recording(&self) -> &Arc<Recording> {
        self.reader.recording()
    }

    /// For a command that needs each sample by itself.
    pub fn refuse_sums(&self) -> Result<()> {
        ensure!(
            !self.recording().is_summed(),
            "{} has sums, and no single samples; `plumb report`, `export` and `sql` show them",
            self.name
        );
        Ok(())
    }

    /// For a command that copies records, whose addresses and formats would mean nothing elsewhere.
    pub fn refuse_imported(&self) -> Result<()> {
        match &self.recording().imported {
            Some(imported) => Err(anyhow!(
                "{} is not perf.data but {}; `plumb export` converts it",
                self.name,
                imported.kind
            )),
            None => Ok(()),
        }
    }

    pub fn source(&mut self) -> &mut dyn Source {
        &mut *self.reader
    }

    pub fn fold(&mut self, window: Window, fold: FoldOptions) -> Result<Profile> {
        self.fold_preloading(Preload::KernelSymbols, window, fold)
    }

    pub fn fold_preloading(
        &mut self,
        preload: Preload,
        window: Window,
        fold: FoldOptions,
    ) -> Result<Profile> {
        let _progress = self.show_progress(true);
        let options = Options {
            delivery: Delivery::Samples,
            preload,
            window,
            workers: worker_count(),
            ..Options::default()
        };
        let profile = plumb_pipeline::fold(&mut *self.reader, &self.objects, &options, fold)
            .map_err(|cause| self.explain(cause))?;
        if let IdleThreads { count: count @ 1.., nanoseconds } = profile.idle {
            output::say(format_args!(
                "left out {count} idle {}, with {:.3} s of waiting; --show-idle keeps them",
                if count == 1 { "thread" } else { "threads" },
                nanoseconds as f64 / 1e9
            ));
        }
        Ok(profile)
    }

    /// The objects that some sample or stack is in.
    pub fn sampled_objects(&mut self) -> Result<Vec<Arc<Object>>> {
        let fold = FoldOptions { max_frames: usize::MAX, ..FoldOptions::default() };
        let profile = self.fold(Window::default(), fold)?;
        Ok(profile.objects().map(|id| self.objects.get(id)).collect())
    }

    /// Makes a pass whose workers' results go to `sink`, in order.
    pub fn run<W: Worker>(
        &mut self,
        options: &Options,
        make_worker: impl Fn() -> W + Sync,
        sink: impl FnMut(W::Output) -> io::Result<()> + Send,
    ) -> Result<(Vec<W>, Summary)> {
        plumb_pipeline::run(&mut *self.reader, &self.objects, options, make_worker, sink)
            .map_err(|cause| self.explain(cause))
    }

    /// Makes a pass that gives each record to `visit`, in order, and prints what that appends.
    pub fn in_order(
        &mut self,
        window: Window,
        visit: impl FnMut(&Item<'_>, &mut Vec<u8>) -> Result<(), SourceError> + Send,
    ) -> Result<Summary> {
        let (mut out, progress) = (output::stdout()?, self.show_progress(true));
        let mut progress = progress.map(|progress| (progress, out.is_terminal()));
        let print = |text: Vec<u8>| {
            // On one screen, the text would tear the bar.
            progress.take_if(|(_, shares_screen)| *shares_screen && !text.is_empty());
            out.write_all(&text)
        };
        let options =
            Options { delivery: Delivery::SamplesAndRecords, window, ..Options::default() };
        plumb_pipeline::in_order(&mut *self.reader, &self.objects, &options, visit, print)
            .map_err(|cause| self.explain(cause))
    }

    /// Makes a pass whose workers turn records into text for standard output.
    pub fn print<W: Worker<Output = Vec<u8>>>(
        &mut self,
        options: &Options,
        make_worker: impl Fn() -> W + Sync,
    ) -> Result<(Vec<W>, Summary)> {
        let mut out = output::stdout()?;
        // On one screen, the text would tear the bar; and it shows progress itself.
        let _progress = self.show_progress(out.metadata()?.is_file());
        let mut has_printed = false;
        let (workers, summary) = self.run(options, make_worker, |text| {
            has_printed |= !text.is_empty();
            out.write_all(&text)
        })?;
        output::warn(
            (!has_printed && summary.count(kind::SAMPLE) > 0).then(|| self.all_filtered()),
        );
        Ok((workers, summary))
    }

    pub fn all_filtered(&self) -> String {
        format!("{} has no samples that pass the filters", self.name)
    }

    /// Tells of everything that made the results less than complete.
    pub fn warn(&self, summary: &Summary, stacks: &StackCounts) {
        output::warn(self.warnings(summary, stacks));
    }

    pub fn warnings(&self, summary: &Summary, stacks: &StackCounts) -> Vec<String> {
        [summary.warnings(), stacks.shortfalls(), file_warnings(&self.objects)].concat()
    }

    pub fn show_progress(&mut self, is_wanted: bool) -> Option<Progress> {
        // A byte of a trace stands for some hundred of samples.
        let least = PROGRESS_FROM_BYTES / if self.recording().layout.is_in_order { 256 } else { 1 };
        let total = self.reader.total_bytes().filter(|total| is_wanted && *total >= least)?;
        let bar = output::progress_bar("reading".to_owned(), Some(total));
        let advanced = bar.clone();
        self.reader.on_progress(Box::new(move |bytes| advanced.inc(bytes)));
        Some(Progress(bar))
    }

    fn explain(&self, cause: Error) -> anyhow::Error {
        match cause {
            Error::Input(cause) => anyhow!(cause).context(format!("cannot read {}", self.name)),
            Error::Output(cause) => anyhow!(cause).context("cannot write the output"),
            Error::Unavailable(what) => anyhow!(what),
        }
    }
}

/// Why names or lines are missing.
pub fn file_warnings(objects: &Objects) -> Vec<String> {
    let mut problems = objects.problems();
    if problems.len() > LISTED_PROBLEMS + 1 {
        let others = problems.split_off(LISTED_PROBLEMS).len();
        problems.push(format!("names or lines are missing for {others} more files"));
    }
    if plumb_sys::a_mapped_file_shrank() {
        problems
            .push("a file shrank while it was being read; some names may be missing".to_owned());
    }
    problems
}

/// Clears its bar when it goes out of scope, though the reader still has a handle on that.
pub struct Progress(ProgressBar);

impl Drop for Progress {
    fn drop(&mut self) {
        self.0.finish_and_clear();
    }
}

/// One for each CPU, unless `RAYON_NUM_THREADS` says otherwise.
pub fn worker_count() -> usize {
    rayon::current_num_threads()
}
