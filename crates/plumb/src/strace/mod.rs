//! `plumb strace`

mod choices;
mod flags;

use std::ffi::{OsStr, OsString};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::{Child, Command, ExitCode, Stdio};

use anyhow::{Context, Result, ensure};
pub use flags::Arguments;
use flags::{Format, Start};
use plumb_analysis::CallSummary;
use plumb_calls::{CallSet, End, Item, Labels, Moment, NumberSet, View, ptrace};
use plumb_render::calls::{
    CallsJson, Outputs, Quiet, StraceLayout, StraceText, SummaryText, summary_json,
};
use plumb_sys::files::{Existing, open_to_write};
use plumb_sys::{Account, Distance, Launch};
use rustix::process::Signal;

use crate::tracing::{self, Engine, FATAL_SIGNALS, Request};
use crate::{argv, output};

pub fn run(arguments: Arguments) -> Result<ExitCode> {
    if arguments.version {
        return output::print(format_args!(
            "strace -- version 6.1.plumb-{}\n",
            env!("CARGO_PKG_VERSION")
        ))
        .map(|()| ExitCode::SUCCESS);
    }
    let Arguments { start, format, summary, .. } = &arguments;
    let choices = choices::Choices::of(&arguments)?;
    let (layout, (columns, order)) = (choices::layout(format)?, choices::table(summary)?);
    let (has_table, is_separate) = (
        summary.summary_only || summary.summary,
        start.follow_forks > 1 || format.output_separately,
    );
    let is_separate = is_separate && format.output.is_some();
    ensure!(!(has_table && is_separate), "-c and -C sum all threads, and so do not go with -ff");
    let mut launch =
        tracing::launch(&arguments.command)?.map(|launch| prepare(launch, start)).transpose()?;
    let mut request = request(&arguments, choices.settings, &layout)?.checked()?;
    let has_details = layout.has_times()
        || layout.numbers
        || layout.instructions
        || format.stack_trace
        || request.settings.labels != Labels::default();
    output::warn(
        (summary.summary_only && has_details)
            .then_some("-i, -k, -n, -r, -t, -T, -y and -Y have no effect with -c; use -C"),
    );
    let distance = distance(start);
    ensure!(launch.is_some() || !request.threads.is_empty(), "give a program to run, or -p PID");
    ensure!(launch.is_some() || distance.is_none(), "-D needs a program to run");

    // A fork copies only one thread, and an engine may start more.
    let engine = distance.is_none().then(|| request.engine(arguments.engine)).transpose()?;
    if let Some(launch) = launch
        .as_mut()
        .filter(|_| !matches!(engine, Some(Engine::Bpf(_))) && is_filter_wanted(start, &request))
    {
        launch.filter = ptrace::filter(&request.settings.calls);
        (request.options.is_filtered, request.options.kills_on_exit) = (true, true);
        request.needs_ptrace = Some("--seccomp-bpf with -D");
    }
    let command = launch
        .map(|launch| {
            distance.map_or_else(|| launch.hold(), |distance| launch.hold_in_place(distance))
        })
        .transpose()?;
    let engine = engine.map_or_else(|| request.engine(arguments.engine), Ok)?;
    let (mut outputs, reader) = open(format, is_separate)?;
    outputs.is_prompt = engine.can_keep_step_in(format.output.as_deref().map(Path::new));

    // As in strace, a program whose trace goes to a file is started without a word.
    let is_plain_run =
        request.threads.is_empty() && (format.output.is_some() || !request.options.follows);
    let has_several =
        request.options.follows || request.threads.len() + usize::from(command.is_some()) > 1;
    let layout = StraceLayout {
        ids: format
            .output
            .as_ref()
            .map(|_| has_several && !is_separate)
            .map_or(format.always_show_pid.then_some(true), |ids| {
                Some(ids || format.always_show_pid)
            }),
        quiet: choices.quiet.unwrap_or(Quiet {
            attach: is_plain_run,
            personality: is_plain_run && format.output.is_some(),
            ..Quiet::default()
        }),
        signals: request.settings.signals.clone(),
        is_on_stderr: format.output.is_none(),
        program: if argv::is_called_as("strace") { "strace" } else { "plumb" },
        ..layout
    };
    let lines: Box<dyn View> = match arguments.json {
        true => Box::new(CallsJson::new(&mut outputs)),
        false => Box::new(StraceText::new(layout, &mut outputs)),
    };
    let mut sums = has_table.then(CallSummary::default);
    let ending = request.run(
        engine,
        command,
        &mut Summing { lines, flags: summary, sums: sums.as_mut() },
        &mut || false,
    )?;
    let printed = match &sums {
        Some(summary) if arguments.json => outputs.print(&summary_json(summary)),
        Some(summary) => {
            outputs.print(&SummaryText { summary, columns: &columns, order }.to_string())
        }
        None => Ok(()),
    };
    drop(outputs);
    // It fails if the ptrace engine has already collected its status.
    let _ = reader.map(|mut reader| reader.wait());
    ending.exit(printed)
}

/// Counts calls on their way to the lines.
struct Summing<'a> {
    lines: Box<dyn View + 'a>,
    flags: &'a flags::Summary,
    sums: Option<&'a mut CallSummary>,
}

impl View for Summing<'_> {
    fn show(&mut self, moment: &Moment<'_>, item: Item<'_>) -> io::Result<()> {
        if let (Some(sums), Item::Finished(finished)) = (&mut self.sums, item)
            && finished.end == End::Returned
        {
            let time = if self.flags.summary_wall_clock {
                finished.duration
            } else {
                finished.system_time
            };
            sums.add(&finished.call, time, finished.duration);
        }
        let is_message =
            matches!(item, Item::Attached | Item::Detached | Item::Switched(_) | Item::Lost(_));
        if self.flags.summary_only && !is_message { Ok(()) } else { self.lines.show(moment, item) }
    }

    fn flush(&mut self) -> io::Result<()> {
        self.lines.flush()
    }
}

fn request(
    arguments: &Arguments,
    settings: plumb_calls::Settings,
    layout: &StraceLayout,
) -> Result<Request> {
    let Arguments { start, format, summary, .. } = arguments;
    let has_table = summary.summary_only || summary.summary;
    let words = arguments
        .attach
        .iter()
        .flat_map(|list| list.split([',', ' ', '\t', '\n']))
        .filter(|word| !word.is_empty());
    let id = |word: &str| {
        word.parse().ok().filter(|id| *id > 0).with_context(|| format!("'{word}' is no process id"))
    };
    let only_by_ptrace = [
        (settings.labels.task_names, "-Y"),
        (settings.labels != Labels::default(), "-y"),
        (!settings.paths.is_empty(), "-P"),
        (!settings.injections.is_empty(), "inject= or fault="),
        (settings.dumped_reads != NumberSet::default(), "read="),
        (settings.dumped_writes != NumberSet::default(), "write="),
        (settings.detaches_on_exec, "-b"),
        (format.stack_trace, "-k"),
        (start.kill_on_exit, "--kill-on-exit"),
    ];
    let usual = match distance(start) {
        Some(_) => "4",
        None if format.output.is_some() && !arguments.command.is_empty() => "3",
        None => "2",
    };
    let ignored_signals = match start.interruptible.as_deref().unwrap_or(usual) {
        "3" | "never" => FATAL_SIGNALS.to_vec(),
        "4" | "never_tstp" => [&FATAL_SIGNALS[..], &[Signal::TSTP]].concat(),
        _ => Vec::new(),
    };
    Ok(Request {
        options: ptrace::Options {
            follows: start.follow_forks > 0,
            kills_on_exit: start.kill_on_exit,
            is_filtered: false,
            measures_system_time: has_table && !summary.summary_wall_clock,
            gives_names: settings.names_threads,
        },
        threads: words.map(id).collect::<Result<_>>()?,
        needs_time: has_table || arguments.json || layout.has_times(),
        needs_instruction: layout.instructions || arguments.json,
        needs_stacks: format.stack_trace,
        needs_ptrace: only_by_ptrace
            .into_iter()
            .find_map(|(is_given, flag)| is_given.then_some(flag)),
        // plumb goes on reading events while the program is in the background.
        ignored_signals: [ignored_signals, vec![Signal::TTOU, Signal::TTIN]].concat(),
        settings,
        ..Request::default()
    })
}

fn distance(start: &Start) -> Option<Distance> {
    match (start.daemonize.as_deref(), start.distance) {
        (None, 0) => None,
        (Some("grandchild"), _) | (None, 1) => Some(Distance::Grandchild),
        (Some("session"), _) | (None, 3..) => Some(Distance::Session),
        _ => Some(Distance::ProcessGroup),
    }
}

/// A filter outlives its tracer, so there is one only where the program may die with plumb.
fn is_filter_wanted(start: &Start, request: &Request) -> bool {
    let obstacle = match () {
        () if !request.options.follows => Some("without -f"),
        () if !request.threads.is_empty() => Some("with -p"),
        () if start.detach_on.is_some() || start.syscall_limit.is_some() => {
            Some("with -b or --syscall-limit")
        }
        // Stacks need to see each change of mappings.
        () if request.needs_stacks => Some("with -k"),
        () => None,
    };
    output::warn(
        obstacle
            .filter(|_| start.seccomp_bpf)
            .map(|case| format!("--seccomp-bpf cannot be used {case}; stopping at every call")),
    );
    // Anyone else would have to give up setuid programs for it.
    let is_harmless = start.kill_on_exit && rustix::process::geteuid().is_root();
    obstacle.is_none()
        && request.settings.calls != CallSet::all()
        && (start.seccomp_bpf || is_harmless)
}

fn prepare(mut launch: Launch, start: &Start) -> Result<Launch> {
    if let Some(name) = &start.argv0 {
        launch.command[0] = name.clone();
    }
    if !start.env.is_empty() {
        let mut variables: Vec<OsString> =
            std::env::vars_os().map(|(name, value)| [name, value].join("=".as_ref())).collect();
        let name = |variable: &'_ OsStr| {
            variable.as_bytes().split(|byte| *byte == b'=').next().map(<[u8]>::to_vec)
        };
        for change in &start.env {
            variables.retain(|variable| name(variable) != name(change));
            variables.extend(change.as_bytes().contains(&b'=').then(|| change.clone()));
        }
        launch.environment = Some(variables);
    }
    if let Some(name) = &start.user {
        ensure!(rustix::process::geteuid().is_root(), "-u needs root");
        let of_numbers = |(user, group): (&str, &str)| {
            Some(Account {
                user: user.parse().ok()?,
                group: group.parse().ok()?,
                groups: Vec::new(),
            })
        };
        let account = name.split_once(':').map_or_else(|| plumb_sys::account(name), of_numbers);
        launch.account = Some(account.with_context(|| format!("there is no user '{name}'"))?);
    }
    Ok(launch)
}

/// Also returns the command that reads the trace, if there is one.
fn open(format: &Format, is_separate: bool) -> Result<(Outputs, Option<Child>)> {
    let Some(name) = format.output.clone() else {
        return Ok((Outputs::one(Box::new(io::stderr())), None));
    };
    let appends = format.output_append_mode;
    let create = move |path: &OsStr| -> io::Result<Box<dyn Write>> {
        let file = open_to_write(path.as_ref(), Existing::kept_if(appends), 0o666);
        let with_path = |cause: io::Error| {
            io::Error::new(cause.kind(), format!("{}: {cause}", Path::new(path).display()))
        };
        Ok(Box::new(file.map_err(with_path)?))
    };
    if let [b'|' | b'!', line @ ..] = name.as_bytes() {
        ensure!(!is_separate, "-ff writes files, and cannot write to a command");
        let mut reader = Command::new("/bin/sh")
            .arg("-c")
            .arg(OsStr::from_bytes(line))
            .stdin(Stdio::piped())
            .spawn()?;
        let pipe = reader.stdin.take().context("the command has no input")?;
        return Ok((Outputs::one(Box::new(pipe)), Some(reader)));
    }
    let outputs = match is_separate {
        // Losses of unknown threads would have a file of their own.
        true => Outputs::by_thread(move |tid| match tid {
            0 => Ok(Box::new(io::stderr())),
            _ => create(&[name.clone(), tid.to_string().into()].join(".".as_ref())),
        }),
        false => Outputs::one(create(&name).context("cannot write the trace")?),
    };
    Ok((outputs, None))
}
