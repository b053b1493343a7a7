//! `plumb bpf`

mod flags;
mod pattern;
mod views;
mod watch;

use std::collections::BTreeMap;
use std::process::ExitCode;

use anyhow::Result;
use plumb_bpf::tools::{Action, Event, Functions, Measure, Options, Session, Tool};
use plumb_model::text::printable;
use plumb_render::bpf::{EventColumns, EventKind, EventsText, Period, Unit};

use crate::output;
pub use flags::Arguments;
use flags::{FunctionFlags, Job, PeriodFlags, RunFlags, TaskFlags};
use pattern::Chosen;
use views::{Counts, Histograms, Snoop, Split};
use watch::Watch;

pub const EXAMPLES: &str = "Examples:
  plumb bpf execsnoop -- make
  plumb bpf runqlat -p 1234 -d 10
  plumb bpf funclatency -u c:read -- ./server --once";

/// How many of the functions that cannot be probed are named.
const NAMED_LEFT_OUT: usize = 5;

pub fn run(arguments: Arguments) -> Result<ExitCode> {
    let plain = EventColumns::default();
    match arguments.job {
        Job::Execsnoop { time, timestamp, fails, quote, line, tasks, run } => {
            let columns = EventColumns {
                time_of_day: time,
                elapsed: timestamp,
                quotes_arguments: quote,
                ..plain
            };
            let is_wanted = |event: &Event<'_>| match (&line, &event.action) {
                (Some(line), Action::Exec { path, arguments }) => {
                    let words: Vec<_> =
                        path.iter().chain(arguments.iter().skip(1)).copied().collect();
                    line.is_match(&printable(&words.join(&b' ')))
                }
                _ => true,
            };
            snoop(Tool::Execs { with_failures: fails }, columns, tasks, &run, &is_wanted)
        }
        Job::Opensnoop { timestamp, failed, extended_fields, tasks, run } => {
            let columns = EventColumns { elapsed: timestamp, open_flags: extended_fields, ..plain };
            snoop(Tool::Opens { only_failures: failed }, columns, tasks, &run, &|_| true)
        }
        Job::Tcpconnect { timestamp, port: ports, ipv4, ipv6, tasks, run } => {
            let is_wanted = |event: &Event<'_>| {
                matches!(&event.action, Action::Connect { destination, port, .. }
                    if (ports.is_empty() || ports.contains(port))
                        && if destination.is_ipv4() { !ipv6 } else { !ipv4 })
            };
            let columns = EventColumns { elapsed: timestamp, ..plain };
            snoop(Tool::Connections, columns, tasks, &run, &is_wanted)
        }
        Job::Runqlat { milliseconds, pids, periods, run } => {
            let (unit, split) = (flags::unit(milliseconds, Unit::Microseconds), Split::Process);
            time_waits(Tool::RunQueue, unit, pids.then_some(split), periods, run)
        }
        Job::Biolatency { milliseconds, disks, periods, run } => {
            let unit = flags::unit(milliseconds, Unit::Microseconds);
            time_waits(Tool::BlockIo, unit, disks.then_some(Split::Disk), periods, run)
        }
        Job::Funccount { functions, periods, run } => {
            let Probed { watch, session, functions, what } = probe(&functions, &run, None)?;
            let period = period(&periods, &run);
            let mut view = Counts { period, functions: &functions, printed: Vec::new() };
            watch.run(session, &what, periods.interval, &mut view)
        }
        Job::Funclatency { microseconds, milliseconds, function, functions, periods, run } => {
            let finer = if microseconds { Unit::Microseconds } else { Unit::Nanoseconds };
            let unit = flags::unit(milliseconds, finer);
            let Probed { watch, session, functions, what } =
                probe(&functions, &run, Some((unit, function)))?;
            let (period, split) =
                (period(&periods, &run), function.then_some(Split::Function(&functions)));
            let mut view = Histograms { period, unit, split, printed: BTreeMap::new() };
            watch.run(session, &what, periods.interval, &mut view)
        }
    }
}

fn period(periods: &PeriodFlags, run: &RunFlags) -> Period {
    Period { start: 0, end: 0, shows_time_of_day: periods.timestamp, is_json: run.json }
}

fn snoop(
    tool: Tool,
    columns: EventColumns,
    tasks: TaskFlags,
    run: &RunFlags,
    is_wanted: &dyn Fn(&Event<'_>) -> bool,
) -> Result<ExitCode> {
    let (kind, what) = match tool {
        Tool::Execs { .. } => (EventKind::Exec, "execs"),
        Tool::Opens { .. } => (EventKind::Open, "opens"),
        _ => (EventKind::Connect, "connects"),
    };
    let columns = EventColumns { user: tasks.print_uid, ..columns };
    let watch = Watch::new(run)?;
    let session = Session::load(tool, &watch.options())?;
    let text = EventsText { kind, columns, is_json: run.json, start: 0 };
    watch.run(session, what, None, &mut Snoop { text, tasks, is_wanted })
}

fn time_waits(
    tool: Tool,
    unit: Unit,
    split: Option<Split<'_>>,
    mut periods: PeriodFlags,
    mut run: RunFlags,
) -> Result<ExitCode> {
    flags::take_interval_and_count(&mut run, &mut periods)?;
    let watch = Watch::new(&run)?;
    let options = Options {
        nanoseconds_per_unit: unit.nanoseconds(),
        is_split: split.is_some(),
        ..watch.options()
    };
    let session = Session::load(tool, &options)?;
    let what = if tool == Tool::RunQueue { "run queue latency" } else { "block device I/O" };
    let mut view =
        Histograms { period: period(&periods, &run), unit, split, printed: BTreeMap::new() };
    watch.run(session, what, periods.interval, &mut view)
}

struct Probed {
    watch: Watch,
    session: Session,
    functions: Functions,
    what: String,
}

/// To time the functions, `timing` has the unit, and whether each has its own histogram.
fn probe(flags: &FunctionFlags, run: &RunFlags, timing: Option<(Unit, bool)>) -> Result<Probed> {
    let measure = if timing.is_some() { Measure::Times } else { Measure::Calls };
    // This comes before the command is forked, which has to inherit a mapping of the file.
    let Chosen { mut functions, file } = pattern::choose(flags, run, measure)?;
    let watch = Watch::new(run)?;
    let (unit, is_split) = timing.unwrap_or((Unit::Nanoseconds, false));
    let usual = watch.options();
    let options = Options {
        follows_children: flags.follow || file.is_none() && usual.follows_children,
        nanoseconds_per_unit: unit.nanoseconds(),
        is_split,
        ..usual
    };
    let session = Session::probe(&mut functions, &options)?;
    let left_out = &functions.left_out;
    output::warn(left_out.iter().take(NAMED_LEFT_OUT).map(|one| format!("cannot probe {one}")));
    let unnamed = left_out.len().saturating_sub(NAMED_LEFT_OUT);
    output::warn((unnamed > 0).then(|| format!("{unnamed} more functions cannot be probed")));
    let count = functions.probed();
    let what = format!(
        "{count} function{} of {} for \"{}\"",
        if count == 1 { "" } else { "s" },
        file.map_or("the kernel".to_owned(), |path| output::printable_path(&path)),
        printable(flags.pattern.as_bytes()),
    );
    Ok(Probed { watch, session, functions, what })
}
