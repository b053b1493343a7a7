//! `plumb trace`

mod timeline;

use std::cell::Cell;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::{ArgMatches, Args};
use plumb_calls::{CallSet, Settings, Tracepoint, ptrace};
use plumb_pmu::{Host, Selector};
use plumb_record::{ListenOptions, Listener, Scope, Target};
use plumb_render::calls::{Outputs, ThreadSummariesText, TraceLayout, TraceText};
use plumb_sys::{HeldWorkload, Launch, Workload};
use timeline::{Printer, Timeline};

use crate::output;
use crate::sampling::parse_ring_size;
use crate::selection::SwitchArguments;
use crate::target::TargetArguments;
use crate::tracing::{self, EngineChoice, Request};

#[derive(Args)]
#[command(mut_arg("all_cpus", |all| all.conflicts_with_all(["pid", "tid", "uid"])))]
pub struct Arguments {
    /// Calls and tracepoints, such as open*,close,sched:sched_switch; with ! first, all other calls
    #[arg(short, long = "event", value_name = "LIST", visible_alias = "expr")]
    events: Vec<String>,
    /// Take the tracepoints of the -e before it only when this is true
    #[arg(long, value_name = "EXPRESSION")]
    filter: Vec<String>,
    /// Trace every call, even if -e names only tracepoints
    #[arg(long, overrides_with = "no_syscalls")]
    syscalls: bool,
    /// Trace no calls
    #[arg(long)]
    no_syscalls: bool,
    /// Leave out new threads and children
    #[arg(long)]
    no_inherit: bool,
    /// How to trace
    #[arg(long, value_enum, default_value_t)]
    engine: EngineChoice,
    /// The size of the kernel's buffers, in pages or with a unit such as 16M
    #[arg(short, long, value_name = "SIZE", value_parser = parse_ring_size)]
    mmap_pages: Option<usize>,
    /// Show only calls that take longer than this many milliseconds
    #[arg(long, value_name = "MS", value_parser = parse_milliseconds)]
    duration: Option<u64>,
    /// Show only calls that fail
    #[arg(long)]
    failure: bool,
    #[command(flatten)]
    switches: SwitchArguments,
    /// Stop after this many events
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    max_events: Option<u64>,
    /// Show each call's whole stack; fp and dwarf[,SIZE] mean the same
    #[arg(long, value_name = "MODE", value_parser = parse_stack_mode)]
    call_graph: Option<String>,
    /// Show this many frames of each call's stack
    #[arg(long, value_name = "N")]
    max_stack: Option<usize>,
    /// Print only each thread's calls, errors and times
    #[arg(short, long)]
    summary: bool,
    /// Print those after the trace
    #[arg(short = 'S', long)]
    with_summary: bool,
    /// Count each error there too
    #[arg(long)]
    errno_summary: bool,
    /// Write to this file, and not to stderr
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Show times on the machine's monotonic clock, and not from the first line
    #[arg(short = 'T', long)]
    time: bool,
    /// Show each thread's name, as is usual
    #[arg(long, overrides_with = "no_comm")]
    comm: bool,
    /// Show only its id
    #[arg(long)]
    no_comm: bool,
    /// Has no effect: events are always in order
    #[arg(long)]
    sort_events: bool,
    /// Has no effect: no file is read
    #[arg(short, long)]
    force: bool,
    #[command(flatten)]
    target: TargetArguments,
}

fn parse_milliseconds(text: &str) -> Result<u64> {
    let milliseconds = text
        .parse::<f64>()
        .ok()
        .filter(|number| *number >= 0.0)
        .context("give a number such as 0.5")?;
    Ok((milliseconds * 1e6) as u64)
}

fn parse_stack_mode(text: &str) -> Result<String> {
    ensure!(matches!(text.split(',').next(), Some("fp" | "dwarf")), "give fp or dwarf");
    Ok(text.to_owned())
}

/// The calls, and the tracepoints with their filters.
fn choose(
    arguments: &Arguments,
    matches: &ArgMatches,
    host: &Host,
) -> Result<(CallSet, Vec<Selector>)> {
    let places = |id| matches.indices_of(id).into_iter().flatten();
    let lists = places("events").zip(&arguments.events).map(|(place, list)| (place, list, false));
    let mut steps: Vec<_> = lists
        .chain(places("filter").zip(&arguments.filter).map(|(place, filter)| (place, filter, true)))
        .collect();
    steps.sort();
    let (mut calls, mut tracepoints, mut latest) = (Vec::new(), Vec::<Selector>::new(), 0);
    for (_, text, is_filter) in steps {
        if is_filter {
            ensure!(latest < tracepoints.len(), "--filter must follow an -e with a tracepoint");
            tracepoints[latest..]
                .iter_mut()
                .for_each(|tracepoint| tracepoint.filter = Some(text.clone()));
            continue;
        }
        latest = tracepoints.len();
        for word in text.split(',') {
            let bare = word.trim_start_matches('!');
            match word.contains(':') {
                true => tracepoints.extend(host.parse(word)?),
                false if bare.contains(['*', '?', '[']) => {
                    let pattern = bare.replace('?', ".").replace('*', ".*");
                    calls.push(format!("{}/^{pattern}$", &word[..word.len() - bare.len()]));
                }
                false => calls.push(word.to_owned()),
            }
        }
    }
    if let Some(other) = tracepoints.iter().find(|event| !event.is_tracepoint()) {
        anyhow::bail!("{} is neither a call nor a tracepoint", other.name);
    }
    let calls = match calls.is_empty() {
        _ if arguments.no_syscalls => CallSet::none(),
        true if tracepoints.is_empty() || arguments.syscalls => CallSet::all(),
        true => CallSet::none(),
        false => calls.join(",").parse()?,
    };
    ensure!(
        calls != CallSet::none() || !tracepoints.is_empty(),
        "there is nothing to trace; name calls or tracepoints with -e"
    );
    Ok((calls, tracepoints))
}

impl Arguments {
    fn is_only_summary(&self) -> bool {
        (self.summary || self.errno_summary) && !self.with_summary
    }

    fn request(&self, target: &Target, calls: CallSet) -> Result<Request> {
        let needs_stacks = self.call_graph.is_some() || self.max_stack.is_some();
        target.check_cpus()?;
        let (ids, needs_bpf) = match &target.scope {
            Scope::Processes(ids) | Scope::Threads(ids) => (ids.clone(), None),
            // ptrace would stop the user's terminal too, which plumb's output has to wait for.
            Scope::User(user) => {
                let pids = plumb_record::processes_of_user(*user);
                ensure!(!pids.is_empty(), plumb_record::Error::NoProcessOfUser(*user));
                (pids, Some("-u"))
            }
            Scope::Machine => (Vec::new(), Some("-a")),
            Scope::Command | Scope::EveryThread => (Vec::new(), None),
        };
        let is_of_threads = matches!(target.scope, Scope::Threads(_));
        let threads = match self.no_inherit && !is_of_threads {
            true => ids.into_iter().flat_map(tracing::threads_of).collect(),
            false => ids,
        };
        Ok(Request {
            settings: Settings {
                calls,
                statuses: if self.failure { "failed" } else { "all" }.parse()?,
                shortest: self.duration.unwrap_or(0),
                is_for_summary: self.is_only_summary(),
                names_threads: true,
                ..Settings::default()
            },
            options: ptrace::Options {
                follows: !self.no_inherit && !is_of_threads,
                gives_names: true,
                ..ptrace::Options::default()
            },
            threads,
            is_machine_wide: target.scope == Scope::Machine,
            cpus: target.cpus.clone(),
            needs_time: true,
            needs_stacks,
            needs_ptrace: needs_stacks.then_some("--call-graph"),
            needs_bpf: target.cpus.as_ref().map(|_| "-C").or(needs_bpf),
            ring_size: self.mmap_pages.map(|size| size.next_power_of_two().min(1 << 30) as u32),
            ..Request::default()
        })
    }
}

pub fn run(arguments: Arguments, matches: &ArgMatches) -> Result<ExitCode> {
    let target = arguments.target.resolve(false)?;
    ensure!(
        target.command.first().is_none_or(|word| word != "record"),
        "plumb does not support `trace record`; use `plumb record -e 'raw_syscalls:*'`"
    );
    let host = Host::default();
    let (calls, selectors) = choose(&arguments, matches, &host)?;
    let request = arguments.request(&target, calls)?.checked()?;
    let calls = &request.settings.calls;
    ensure!(
        selectors.is_empty() || !request.needs_stacks,
        "--call-graph gives the stacks of calls only; for a tracepoint's, use `plumb record -g`"
    );
    for name in
        [&arguments.switches.switch_on, &arguments.switches.switch_off].into_iter().flatten()
    {
        let is_traced_call =
            name.parse::<CallSet>().is_ok_and(|named| calls.union(&named) == *calls);
        ensure!(
            is_traced_call || selectors.iter().any(|event| event.name == *name),
            "{name} cannot be a switch, as -e does not have it"
        );
    }
    let describe = |event: &Selector| {
        let name = event.name.splitn(3, ':').take(2).collect::<Vec<_>>().join(":");
        let format = host.tracefs().ok().and_then(|tracefs| tracefs.format(&name).ok());
        let format = format.with_context(|| format!("cannot read the format of {name}"))?;
        Ok(Tracepoint { name: event.name.clone(), format })
    };
    let tracepoints = selectors.iter().map(describe).collect::<Result<_>>()?;

    let launch = tracing::launch(&target.command)?;
    let engine = request.engine(arguments.engine)?;
    let held = launch.as_ref().map(Launch::hold).transpose()?;
    let (command, mut timer) =
        if target.scope == Scope::Command { (held, None) } else { (None, held.map(Timer::Held)) };
    let options = ListenOptions {
        follows: request.options.follows,
        starts_at_exec: command.is_some(),
        ring_size: arguments.mmap_pages,
    };
    let scope =
        command.as_ref().map_or(target.scope, |command| Scope::Threads(vec![command.pid()]));
    let listener = (!selectors.is_empty())
        .then(|| Listener::open(selectors, scope, target.cpus, options))
        .transpose()?;
    listener.iter().flat_map(|listener| &listener.notices).for_each(output::say);

    let writer: Box<dyn Write> = match &arguments.output {
        Some(path) => Box::new(
            plumb_sys::files::create(path)
                .with_context(|| format!("cannot write {}", output::printable_path(path)))?,
        ),
        None => Box::new(io::stderr()),
    };
    let mut outputs = Outputs::one(writer);
    outputs.is_prompt = engine.can_keep_step_in(arguments.output.as_deref());
    let layout = TraceLayout {
        has_full_times: arguments.time,
        has_names: !arguments.no_comm,
        max_frames: arguments.max_stack.unwrap_or(usize::MAX),
    };
    let left = Cell::new(arguments.max_events.unwrap_or(u64::MAX));
    let printer = Printer {
        text: TraceText::new(layout, outputs),
        tracepoints,
        switches: arguments.switches.by_name(),
        has_lines: !arguments.is_only_summary(),
        has_calls: *calls != CallSet::none(),
        threads: (arguments.is_only_summary() || arguments.with_summary).then(Default::default),
        left: &left,
    };
    let mut timeline = Timeline::new(printer, listener);
    let ending = request.run(engine, command, &mut timeline, &mut || {
        left.get() == 0 || Timer::is_over(&mut timer)
    })?;
    let mut printed = timeline.finish();
    output::warn((timeline.lost_hits > 0).then(|| {
        format!(
            "lost {} hits of tracepoints, at the places that are marked; give a larger -m",
            timeline.lost_hits
        )
    }));
    let Printer { mut text, threads, .. } = timeline.printer;
    if let Some(threads) = &threads {
        let threads =
            threads.iter().map(|(tid, (name, summary))| (*tid, &name[..], summary)).collect();
        printed = printed.and_then(|()| {
            text.outputs.print(
                &ThreadSummariesText { threads, has_errnos: arguments.errno_summary }.to_string(),
            )
        });
    }
    match timer {
        Some(Timer::Failed(cause)) => return Err(cause).context("cannot run the command"),
        Some(Timer::Running(mut command)) => drop(command.terminate()),
        _ => {}
    }
    ending.exit(printed)
}

/// A command that only says for how long another target is traced.
enum Timer {
    Held(HeldWorkload),
    Running(Workload),
    Failed(io::Error),
}

impl Timer {
    /// The first call starts it, as tracing has begun by then.
    fn is_over(timer: &mut Option<Self>) -> bool {
        *timer = timer.take().map(|timer| match timer {
            Self::Held(held) => held.start().map_or_else(Self::Failed, Self::Running),
            started => started,
        });
        match timer {
            // The ptrace engine may have collected its status.
            Some(Self::Running(command)) => command.has_exited().unwrap_or(true),
            other => other.is_some(),
        }
    }
}
