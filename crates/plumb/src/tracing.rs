//! What `strace` and `trace` share: the choice of an engine, and a trace from start to end.

use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{ExitCode, ExitStatus};

use anyhow::{Context, Result, bail, ensure};
use clap::ValueEnum;
use plumb_calls::{CallSet, Labels, Settings, Stacks, Tracer, View, ptrace};
use plumb_model::text::printable;
use plumb_symbols::Objects;
use plumb_sys::{HeldWorkload, Launch};
use plumb_syscalls::Depth;
use rustix::process::{Pid, Resource, Rlimit, Signal, WaitOptions};

use crate::output;
use crate::programs::find_program;
use crate::symbol_files::default_symbols;

#[derive(Clone, Copy, Default, PartialEq, ValueEnum)]
pub enum EngineChoice {
    /// bpf where it is permitted and can do what is asked, and otherwise ptrace
    #[default]
    Auto,
    /// Stops the program at each call. It needs no privilege, and loses nothing.
    Ptrace,
    /// Copies each call in the kernel, and stops nothing
    Bpf,
}

/// What to trace, and how.
#[derive(Default)]
pub struct Request {
    pub settings: Settings,
    pub options: ptrace::Options,
    pub threads: Vec<i32>,
    pub is_machine_wide: bool,
    /// If not all.
    pub cpus: Option<Vec<u32>>,
    pub needs_time: bool,
    pub needs_instruction: bool,
    pub needs_stacks: bool,
    /// A flag that was given, and that only ptrace can honour.
    pub needs_ptrace: Option<&'static str>,
    /// One that only bpf can.
    pub needs_bpf: Option<&'static str>,
    pub ring_size: Option<u32>,
    /// Signals that plumb sits through. Others that would end it make it detach first.
    pub ignored_signals: Vec<Signal>,
}

pub enum Engine {
    Ptrace,
    Bpf(Box<plumb_bpf::Engine>),
}

impl Engine {
    /// Whether lines can come in step with what the program prints to the same place.
    pub fn can_keep_step_in(&self, file: Option<&Path>) -> bool {
        let is_shared = |file: &Path| {
            file.starts_with("/dev") && file != "/dev/null" && !file.starts_with("/dev/shm")
        };
        matches!(self, Self::Ptrace) && file.is_none_or(is_shared)
    }
}

pub const FATAL_SIGNALS: [Signal; 4] = [Signal::HUP, Signal::INT, Signal::QUIT, Signal::TERM];

impl Request {
    /// Leaves out the threads that have ended, and fails if that is all of them.
    pub fn checked(mut self) -> Result<Self> {
        let Settings { labels, paths, names_threads, .. } = &self.settings;
        let looks_up = *labels != Labels::default()
            || !paths.is_empty()
            || *names_threads
            || self.needs_stacks;
        if looks_up || !self.threads.is_empty() || self.needs_instruction && self.options.follows {
            check_proc()?;
        }
        let gone: Vec<_> =
            self.threads.extract_if(.., |id| !Path::new(&format!("/proc/{id}")).exists()).collect();
        let problem = format!(
            "there is no process {}",
            gone.iter().map(i32::to_string).collect::<Vec<_>>().join(" or ")
        );
        ensure!(gone.is_empty() || !self.threads.is_empty(), problem);
        output::warn((!gone.is_empty()).then_some(problem));
        Ok(self)
    }

    pub fn engine(&self, choice: EngineChoice) -> Result<Engine> {
        let settings = &self.settings;
        let obstacle = self
            .needs_ptrace
            .or((settings.string_limit > plumb_bpf::MAX_LIMIT).then_some("so high a -s"))
            .or((settings.abbreviated != CallSet::all()).then_some("-v or abbrev="));
        let must_be_bpf = choice == EngineChoice::Bpf || self.needs_bpf.is_some();
        match (obstacle, self.needs_bpf) {
            (_, Some(flag)) if choice == EngineChoice::Ptrace => {
                bail!("{flag} needs the bpf engine")
            }
            (Some(flag), Some(other)) => {
                bail!("{flag} needs the ptrace engine, which cannot do {other}")
            }
            (Some(flag), None) if must_be_bpf => {
                bail!("{flag} needs the ptrace engine; leave out --engine bpf")
            }
            (None, _) if choice != EngineChoice::Ptrace => {}
            _ => return Ok(Engine::Ptrace),
        }
        let plan = plumb_bpf::Plan {
            calls: settings.captures(),
            depth: Depth { limit: settings.string_limit, ..Depth::default() },
            follows: self.options.follows,
            cpus: self.cpus.clone(),
            needs_time: self.needs_time,
            needs_system_time: self.options.measures_system_time,
            needs_instruction: self.needs_instruction,
            needs_names: settings.names_threads,
            ring_size: self.ring_size,
        };
        match plumb_bpf::Engine::load(&plan) {
            Ok(engine) => Ok(Engine::Bpf(Box::new(engine))),
            Err(cause) if must_be_bpf => Err(cause.into()),
            Err(_) => Ok(Engine::Ptrace),
        }
    }

    /// Traces until all has ended, or `has_enough`. The command is released here.
    pub fn run(
        &self,
        engine: Engine,
        mut command: Option<HeldWorkload>,
        view: &mut dyn View,
        has_enough: &mut dyn FnMut() -> bool,
    ) -> Result<Ending> {
        let pid = command.as_ref().and_then(|command| Pid::from_raw(command.pid()));
        let (ignored, caught): (Vec<_>, Vec<_>) = [&FATAL_SIGNALS[..], &self.ignored_signals]
            .concat()
            .into_iter()
            .partition(|signal| self.ignored_signals.contains(signal));
        let numbers =
            |signals: Vec<Signal>| signals.into_iter().map(Signal::as_raw).collect::<Vec<_>>();
        // With this one ignored, passing the limit on a file's size is a failed write.
        let caught = plumb_sys::catch_signals(
            &numbers(caught),
            &numbers([ignored, vec![Signal::XFSZ]].concat()),
        );
        let mut is_passed_on = false;
        let mut should_stop = || {
            let Some(signal) = caught().and_then(Signal::from_named_raw) else {
                return has_enough();
            };
            if let Some(pid) = pid.filter(|_| !std::mem::replace(&mut is_passed_on, true)) {
                let _ = rustix::process::kill_process(pid, signal);
            }
            // A program with a filter cannot run untraced.
            !self.options.is_filtered
        };

        let objects = self.needs_stacks.then(|| Objects::new(default_symbols()));
        let mut tracer =
            Tracer::new(&self.settings, view, objects.as_ref().map(Stacks::new), &mut should_stop);
        let is_bpf = matches!(engine, Engine::Bpf(_));
        let traced = match engine {
            Engine::Ptrace => {
                ptrace::trace(self.options, command.as_mut(), &self.threads, &mut tracer)
                    .map_err(anyhow::Error::from)
            }
            Engine::Bpf(engine) => {
                // A process's first thread can end before its others.
                let threads: Vec<i32> = match self.options.follows {
                    true => self.threads.iter().copied().flat_map(threads_of).collect(),
                    false => self.threads.clone(),
                };
                engine
                    .run(command.as_mut(), &threads, self.is_machine_wide, &mut tracer)
                    .map_err(Into::into)
            }
        };
        let totals = tracer.finish();
        let written = totals.error.map_or_else(|| view.flush(), Err);
        traced?;
        output::warn((totals.lost > 0).then(|| {
            format!("lost {} events, at the places that are marked; trace fewer calls, write to a file, or use --engine ptrace", totals.lost)
        }));
        output::warn((is_bpf && totals.unread > 0).then(|| {
            format!("{} calls show an address, as the memory there could not be copied; --engine ptrace can read it", totals.unread)
        }));
        if let Some(cause) = command.as_mut().and_then(HeldWorkload::exec_error) {
            return Err(cause).context("cannot run the command");
        }
        Ok(Ending { command: pid, status: totals.status, signal: caught(), written })
    }
}

pub struct Ending {
    command: Option<Pid>,
    status: Option<ExitStatus>,
    /// What ended the trace early.
    signal: Option<i32>,
    written: std::io::Result<()>,
}

impl Ending {
    /// Waits for a command that runs on untraced, and ends as that did. `printed` is for a summary.
    pub fn exit(self, printed: std::io::Result<()>) -> Result<ExitCode> {
        let error = self
            .written
            .and(printed)
            .context("cannot write the trace")
            .err()
            .filter(|error| !output::is_closed_pipe(error));
        error.iter().for_each(output::report_error);
        let wait = |pid| {
            rustix::io::retry_on_intr(|| rustix::process::waitpid(Some(pid), WaitOptions::empty()))
                .ok()?
        };
        let waited = self.command.filter(|_| self.signal.is_none()).and_then(wait);
        let status = waited
            .map(|(_, status)| ExitStatus::from_raw(status.as_raw()))
            .or(self.status)
            .unwrap_or_default();
        if let Some(signal) = self.signal.or(status.signal()) {
            // The core that matters is the command's.
            let _ = rustix::process::setrlimit(
                Resource::Core,
                Rlimit { current: Some(0), maximum: Some(0) },
            );
            plumb_sys::die_of(signal);
        }
        Ok((status.code().filter(|code| *code != 0).unwrap_or(error.is_some().into()) as u8).into())
    }
}

/// Another namespace's would tell of the wrong processes.
pub fn check_proc() -> Result<()> {
    ensure!(
        plumb_record::is_proc_of_this_namespace(),
        "/proc is not that of this PID namespace; mount its own, as `unshare --mount-proc` does"
    );
    Ok(())
}

pub fn threads_of(pid: i32) -> Vec<i32> {
    plumb_sys::procfs::threads(pid).unwrap_or_default()
}

/// A command whose program is looked up now, so that the trace starts with one `execve`.
pub fn launch(command: &[std::ffi::OsString]) -> Result<Option<Launch>> {
    let Some(name) = command.first() else { return Ok(None) };
    let program = find_program(name).with_context(|| {
        format!("cannot run '{}': there is no such program", printable(name.as_encoded_bytes()))
    })?;
    Ok(Some(Launch { command: command.to_vec(), program: Some(program), ..Launch::default() }))
}
