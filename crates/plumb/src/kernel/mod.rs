//! The commands that analyse the kernel's tracepoints, and what they share.

pub mod kmem;
pub mod kwork;
pub mod lock;
pub mod sched;
pub mod timechart;

use std::ffi::OsString;
use std::ops::RangeInclusive;
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use plumb_analysis::sched::{Timeline, TimelineBuilder};
use plumb_model::Recording;
use plumb_pipeline::{StackCounts, Window};

use crate::input::{FileArguments, Input, InputArguments};
use crate::symbol_files::SymbolFiles;
use crate::{Command, time_ranges};

// They may come before or after the second word of a command.
#[derive(Args)]
#[command(
    next_help_heading = "Input",
    mut_arg("input", |it| it.global(true).help("The recording: perf.data, trace.dat or ftrace's text [default: a pipe on stdin, else perf.data]")),
    mut_arg("force", |it| it.global(true)),
    mut_arg("symfs", |it| it.global(true)),
    mut_arg("kallsyms", |it| it.global(true)),
    mut_arg("vmlinux", |it| it.global(true).short(None)),
)]
struct TraceArguments {
    #[command(flatten)]
    file: FileArguments,
    #[command(flatten)]
    symbol_files: SymbolFiles,
}

impl TraceArguments {
    fn open(&self) -> Result<Input> {
        let (file, symbol_files) = (self.file.clone(), self.symbol_files.clone());
        InputArguments { file, symbol_files, ..Default::default() }.open()
    }

    /// `record` has flags of its own, which these must not be taken for.
    fn refuse_for_record(&self) -> Result<()> {
        ensure!(
            self.file.input.is_none() && self.symbol_files.is_empty(),
            "record reads no recording, so it takes no -i, --symfs, --kallsyms or --vmlinux; -o names its file"
        );
        Ok(())
    }
}

#[derive(Args)]
struct ScriptArguments {
    /// The flags of `plumb script`
    #[arg(value_name = "FLAGS", trailing_var_arg = true, allow_hyphen_values = true)]
    words: Vec<OsString>,
}

impl ScriptArguments {
    fn run(self, trace: TraceArguments) -> Result<ExitCode> {
        let flags = [("--input", &trace.file.input)].into_iter().chain(trace.symbol_files.flags());
        let flags = flags.filter_map(|(flag, path)| Some([flag.into(), path.clone()?.into()]));
        let words = ["script".into()].into_iter().chain(flags.flatten()).chain(self.words);
        let Some(Command::Script(arguments)) = crate::parse_inner(words)? else {
            bail!("these are not the flags of `plumb script`");
        };
        crate::script::run(*arguments).map(|()| ExitCode::SUCCESS)
    }
}

/// Empty, which stands for all, if there is no list.
fn cpu_list(list: Option<&str>) -> Result<Vec<u32>> {
    let parse = |list| {
        plumb_model::parse_cpu_list(list)
            .with_context(|| format!("give CPUs such as 0,4-7, not '{list}'"))
    };
    list.map_or(Ok(Vec::new()), parse)
}

fn time_range(text: Option<&str>, recording: &Recording) -> Result<RangeInclusive<u64>> {
    match &text.map(|text| time_ranges::parse(text, recording.sample_times)).transpose()?.as_deref()
    {
        None => Ok(0..=u64::MAX),
        Some([range]) => Ok(range.clone()),
        Some(_) => bail!("here --time takes only one range"),
    }
}

pub fn read_timeline(input: &mut Input, window: Window) -> Result<(Timeline, Vec<String>)> {
    let mut builder = TimelineBuilder::new(input.recording())?;
    let summary = input.in_order(window, |item, _| builder.add(item))?;
    Ok((builder.finish(), input.warnings(&summary, &StackCounts::default())))
}
