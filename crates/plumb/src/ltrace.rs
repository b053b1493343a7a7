//! `plumb ltrace`

use std::ffi::OsString;
use std::fs;
use std::io::{self, IsTerminal, Write};
use std::os::fd::AsFd;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::{ArgAction, Args, value_parser};
use plumb_libcalls::{Ending, Filter, Options, Prototypes, Selection, Target, trace};
use plumb_render::libcalls::{Clock, LibraryCallsJson, LibrarySummary, LtraceLayout, LtraceText};
use plumb_sys::Launch;

use crate::{output, version};

const MAX_SHOWN: i64 = 1 << 24;

#[derive(Args)]
pub struct Arguments {
    /// Attach to this process and all its threads; may be repeated
    #[arg(short = 'p', value_name = "PID", value_parser = value_parser!(i32).range(1..))]
    processes: Vec<i32>,
    /// Trace new threads and children too
    #[arg(short = 'f')]
    follows: bool,
    /// Trace these imports, as in `malloc+free-@libc.so*` [default: @MAIN]
    #[arg(short = 'e', value_name = "FILTER", allow_hyphen_values = true)]
    imports: Vec<String>,
    /// Trace these functions by their symbols, whoever calls them
    #[arg(short = 'x', value_name = "FILTER", allow_hyphen_values = true)]
    symbols: Vec<String>,
    /// Trace the calls into libraries with this name
    #[arg(short = 'l', long = "library", value_name = "PATTERN")]
    libraries: Vec<String>,
    /// Do not trace the program's imports by default
    #[arg(short = 'L')]
    no_default: bool,
    /// Trace system calls too
    #[arg(short = 'S')]
    system_calls: bool,
    /// Print only a summary of calls and times
    #[arg(short = 'c')]
    counts: bool,
    /// Print one JSON object for each call, or for each row of the summary
    #[arg(long)]
    json: bool,
    /// Write to this file in place of stderr
    #[arg(short = 'o', long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Read prototypes from this file, in the syntax of ltrace.conf; may be repeated
    #[arg(short = 'F', long = "config", value_name = "FILE")]
    configs: Vec<PathBuf>,
    /// The most bytes of a string to show
    #[arg(short = 's', value_name = "BYTES", default_value_t = 32, value_parser = value_parser!(u32).range(..=MAX_SHOWN))]
    max_string: u32,
    /// The most items of an array, and levels of a structure, to show
    #[arg(short = 'A', value_name = "ITEMS", default_value_t = 4, value_parser = value_parser!(u32).range(..=MAX_SHOWN))]
    max_items: u32,
    /// Demangle C++ and Rust names
    #[arg(short = 'C', long)]
    demangle: bool,
    /// Indent each level of nesting by this many spaces
    #[arg(short = 'n', long, value_name = "SPACES", default_value_t = 0, value_parser = value_parser!(u8).range(..=20))]
    indent: u8,
    /// Put results in this column
    #[arg(short = 'a', long, value_name = "COLUMN", default_value_t = 50)]
    align: u16,
    /// Show the time of day; twice with microseconds, three times as Unix time
    #[arg(short = 't', action = ArgAction::Count)]
    time_of_day: u8,
    /// Show the time since the line before
    #[arg(short = 'r')]
    relative: bool,
    /// Show the time spent in each call
    #[arg(short = 'T')]
    durations: bool,
    /// Show the address that each call returns to
    #[arg(short = 'i')]
    addresses: bool,
    /// Do not show signals
    #[arg(short = 'b', long)]
    no_signals: bool,
    /// Run the command as this user
    #[arg(short = 'u', value_name = "USER")]
    user: Option<String>,
    /// Print the version
    #[arg(short = 'V', long)]
    version: bool,
    /// The command to run
    #[arg(trailing_var_arg = true)]
    command: Vec<OsString>,
}

impl Arguments {
    fn target(&self) -> Result<Target> {
        let has_command = !self.command.is_empty();
        ensure!(
            has_command || !self.processes.is_empty(),
            "give a command, or -p and a process id"
        );
        ensure!(has_command || self.user.is_none(), "-u needs a command to run");
        ensure!(self.user.is_none() || rustix::process::geteuid().is_root(), "-u needs root");
        let account = |name: &String| {
            plumb_sys::account(name).with_context(|| format!("there is no user {name}"))
        };
        let account = self.user.as_ref().map(account).transpose()?;
        let launch = Launch { command: self.command.clone(), account, ..Launch::default() };
        Ok(Target { command: has_command.then_some(launch), processes: self.processes.clone() })
    }

    fn has_own_imports(&self) -> bool {
        !self.imports.is_empty() || !self.libraries.is_empty()
    }

    fn options(&self) -> Result<Options> {
        let default = ["@MAIN".to_owned()];
        let imports =
            if self.has_own_imports() || self.no_default { &self.imports[..] } else { &default };
        let mut prototypes = Prototypes::built_in();
        for path in &self.configs {
            let bytes =
                fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
            let faults = prototypes.read(&String::from_utf8_lossy(&bytes)).into_iter();
            output::warn(
                faults
                    .map(|(line, fault)| format!("{}:{line} is skipped: {fault}", path.display())),
            );
        }
        Ok(Options {
            selection: Selection {
                imports: Filter::parse(imports)?,
                exports: Filter::of_libraries(&self.libraries)?,
                symbols: Filter::parse(&self.symbols)?,
            },
            prototypes,
            follows_children: self.follows,
            traces_system_calls: self.system_calls,
            decodes: !self.counts,
            // There, lines must not fall behind what the program itself prints.
            is_in_step: !self.counts && self.output.is_none() && io::stderr().is_terminal(),
            demangles: self.demangle,
            max_string: self.max_string as usize,
            max_items: self.max_items as usize,
        })
    }

    fn layout(&self) -> LtraceLayout {
        LtraceLayout {
            column: self.align.into(),
            indent: self.indent.into(),
            has_ids: self.follows || !self.processes.is_empty(),
            is_for_file: self.output.is_some(),
            clock: match self.time_of_day {
                _ if self.relative => Some(Clock::SinceLastLine),
                0 => None,
                1 => Some(Clock::Seconds),
                2 => Some(Clock::Microseconds),
                _ => Some(Clock::Unix),
            },
            has_durations: self.durations,
            has_addresses: self.addresses,
            has_callers: self.has_own_imports(),
            has_signals: !self.no_signals,
        }
    }
}

pub fn run(arguments: Arguments) -> Result<ExitCode> {
    if arguments.version {
        return version::print(false).map(|()| ExitCode::SUCCESS);
    }
    ensure!(!arguments.relative || arguments.time_of_day == 0, "-r and -t cannot be used together");
    crate::tracing::check_proc()?;
    let (target, options) = (arguments.target()?, arguments.options()?);
    let mut file = match &arguments.output {
        Some(path) => plumb_sys::files::create(path)
            .with_context(|| format!("cannot write {}", path.display()))?,
        None => io::stderr().as_fd().try_clone_to_owned()?.into(),
    };
    let (ending, written) = if arguments.counts {
        let mut summary = LibrarySummary::default();
        let ending = trace(&target, options, &mut summary)?;
        let text = if arguments.json { summary.json() } else { summary.to_string() };
        (ending, file.write_all(text.as_bytes()))
    } else if arguments.json {
        (trace(&target, options, &mut LibraryCallsJson::new(file, !arguments.no_signals))?, Ok(()))
    } else {
        let mut lines = LtraceText::new(arguments.layout(), file);
        (trace(&target, options, &mut lines)?, lines.finish())
    };
    let Ending { status, signal, warnings } = ending;
    output::warn(warnings);
    written.context("cannot write the trace")?;
    if let Some(signal) = signal.or(status.and_then(|status| status.signal())) {
        // A core of plumb's would take the place of the command's.
        let _ =
            rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable);
        plumb_sys::die_of(signal);
    }
    Ok(ExitCode::from(status.and_then(|status| status.code()).unwrap_or(0) as u8))
}
