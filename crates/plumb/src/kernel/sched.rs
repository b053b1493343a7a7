//! `plumb sched`

use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use clap::{Args, Subcommand};
use plumb_analysis::StackNames;
use plumb_analysis::sched::{CpuMap, History, HistoryOptions, Latency, LatencyKey, Replay, Step};
use plumb_microbench::replay::{self, Action};
use plumb_pipeline::{StackCounts, Window};
use plumb_render::CallPaths;
use plumb_render::sched::{HistoryColumns, HistoryText, LatencyText, MapText, SummaryText};

use super::{ScriptArguments, TraceArguments, cpu_list, read_timeline, time_range};
use crate::config::Config;
use crate::input::Input;
use crate::output;
use crate::record::preset::{Preset, PresetArguments};

pub const EXAMPLES: &str = "Examples:
  plumb sched record -- make
  plumb sched latency --percentiles
  plumb sched timehist -w --state";

const PRESET: Preset<'_> = Preset {
    tracepoints: &[
        "sched:sched_switch",
        "sched:sched_stat_runtime",
        "sched:sched_process_fork",
        "sched:sched_wakeup_new",
        "sched:sched_migrate_task",
        "sched:sched_waking",
    ],
    needs: "CONFIG_EVENT_TRACING",
    flags: &[],
    is_machine_wide: true,
};

#[derive(Args)]
pub struct Arguments {
    #[command(subcommand)]
    action: Job,
    #[command(flatten)]
    trace: TraceArguments,
}

#[derive(Subcommand)]
#[command(infer_subcommands = true)]
enum Job {
    /// Record what the scheduler does on the whole machine
    Record(PresetArguments),
    /// Sum how long threads waited for a CPU
    Latency(LatencyArguments),
    /// Print each turn on a CPU, with the wait before it
    Timehist(HistoryArguments),
    /// Print which thread is on each CPU after each switch
    Map(MapArguments),
    /// Run threads that work, sleep and wake each other as the recorded ones did
    Replay {
        /// How many times; -1 for ever
        #[arg(short, long, value_name = "COUNT", default_value_t = 10, allow_negative_numbers = true, value_parser = clap::value_parser!(i64).range(-1..))]
        repeat: i64,
    },
    /// Print the hits, as `plumb script` does
    Script(ScriptArguments),
}

#[derive(Args)]
struct LatencyArguments {
    /// Only the time on this CPU, and the waits that ended there
    #[arg(short = 'C', long = "CPU", value_name = "CPU")]
    cpu: Option<u32>,
    /// Give each thread a row, instead of each name
    #[arg(short, long)]
    pids: bool,
    /// Sort by avg, max, switch, runtime or pid
    #[arg(short, long, value_name = "KEYS", value_delimiter = ',', default_value = "avg,max,switch,runtime", value_parser = parse_key)]
    sort: Vec<LatencyKey>,
    /// Add the median delay, and the 90th and 99th percentiles
    #[arg(long)]
    percentiles: bool,
}

fn parse_key(name: &str) -> Result<LatencyKey> {
    Ok(match name.trim() {
        "avg" => LatencyKey::Mean,
        "max" => LatencyKey::Max,
        "switch" => LatencyKey::Switches,
        "runtime" => LatencyKey::Runtime,
        "pid" => LatencyKey::Tid,
        _ => bail!("the keys are avg, max, switch, runtime and pid"),
    })
}

#[derive(Args)]
struct HistoryArguments {
    /// Print only the sums of each thread
    #[arg(short, long)]
    summary: bool,
    /// Print them after the turns
    #[arg(short = 'S', long)]
    with_summary: bool,
    /// Add to the sums the median delay, and the 90th and 99th percentiles
    #[arg(long, conflicts_with = "idle_hist")]
    percentiles: bool,
    /// Also print wake-ups
    #[arg(short, long, conflicts_with = "summary")]
    wakeups: bool,
    /// Also print moves to another CPU
    #[arg(short = 'M', long)]
    migrations: bool,
    /// Name the thread that came next
    #[arg(short, long, conflicts_with = "summary")]
    next: bool,
    /// Give the state in which a thread left; in the sums, split the waits by it
    #[arg(long)]
    state: bool,
    /// Mark each line's CPU in a column of its own
    #[arg(short = 'V', long)]
    cpu_visual: bool,
    /// Only the switches to and from idle
    #[arg(short = 'I', long)]
    idle_hist: bool,
    /// Print stacks, which is the default
    #[arg(short = 'g', long, overrides_with = "no_call_graph")]
    call_graph: bool,
    /// Do not
    #[arg(long)]
    no_call_graph: bool,
    /// Print about this many frames of each
    #[arg(long, value_name = "FRAMES", default_value_t = 5)]
    max_stack: usize,
    /// The same as --vmlinux
    #[arg(short = 'k', value_name = "FILE")]
    image: Option<PathBuf>,
    /// Only these CPUs, such as 0,4-7
    #[arg(short = 'C', long, value_name = "CPUS")]
    cpu: Option<String>,
    /// Only these processes
    #[arg(short, long, value_name = "LIST", value_delimiter = ',')]
    pid: Vec<i32>,
    /// Only these threads
    #[arg(short, long, value_name = "LIST", value_delimiter = ',')]
    tid: Vec<i32>,
    /// Only these times: START,STOP in seconds
    #[arg(long, value_name = "RANGE")]
    time: Option<String>,
}

#[derive(Args)]
struct MapArguments {
    /// Give columns only to the CPUs that have had a switch
    #[arg(long)]
    compact: bool,
    /// Only these CPUs, such as 0,4-7
    #[arg(long, value_name = "CPUS")]
    cpus: Option<String>,
    /// On a terminal, colour these CPUs
    #[arg(long, value_name = "CPUS")]
    color_cpus: Option<String>,
    /// On a terminal, colour these threads
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    color_pids: Vec<i32>,
}

pub fn run(Arguments { action, mut trace }: Arguments, config: &Config) -> Result<ExitCode> {
    match action {
        Job::Record(record) => {
            return trace.refuse_for_record().and_then(|()| record.record(&PRESET, config));
        }
        Job::Script(script) => return script.run(trace),
        Job::Latency(arguments) => latency(&arguments, trace.open()?),
        Job::Timehist(mut arguments) => {
            let vmlinux = &mut trace.symbol_files.kernel.vmlinux;
            *vmlinux = arguments.image.take().or(vmlinux.take());
            history(&arguments, trace.open()?)
        }
        Job::Map(arguments) => map(arguments, trace.open()?),
        Job::Replay { repeat } => replay(repeat as u64, trace.open()?),
    }
    .map(|()| ExitCode::SUCCESS)
}

fn latency(arguments: &LatencyArguments, mut input: Input) -> Result<()> {
    let mut latency = Latency::new(input.recording(), arguments.cpu)?;
    let summary = input.in_order(Window::default(), |item, _| latency.add(item))?;
    let rows = &latency.rows(!arguments.pids, &arguments.sort);
    output::print(LatencyText { rows, has_percentiles: arguments.percentiles })?;
    input.warn(&summary, &StackCounts::default());
    Ok(())
}

fn history(arguments: &HistoryArguments, mut input: Input) -> Result<()> {
    let (recording, objects) = (Arc::clone(input.recording()), Arc::clone(&input.objects));
    let has_summary = arguments.summary || arguments.with_summary;
    ensure!(has_summary || !arguments.percentiles, "--percentiles needs -s or -S");
    let options = HistoryOptions {
        pids: arguments.pid.iter().copied().collect(),
        tids: arguments.tid.iter().copied().collect(),
        cpus: cpu_list(arguments.cpu.as_deref())?,
        times: time_range(arguments.time.as_deref(), &recording)?,
        is_about_idle: arguments.idle_hist,
        keeps_percentiles: arguments.percentiles,
    };
    let mut history = History::new(&recording, options)?;
    let cpus = recording.machine.cpu_counts.map_or(0, |(available, _)| available);
    let columns = HistoryColumns {
        wakeups: arguments.wakeups,
        migrations: arguments.migrations,
        next: arguments.next,
        state: arguments.state,
        marked_cpus: arguments.cpu_visual.then_some(cpus.min(plumb_model::MAX_CPUS)),
    };
    // Two frames of the scheduler itself are not shown.
    let max_frames = arguments.max_stack.saturating_add(2);
    let paths = (recording.has_stacks() && !arguments.no_call_graph)
        .then(|| CallPaths { names: StackNames::new(&objects), max_frames });
    let mut text = HistoryText { columns, paths };
    if !arguments.summary {
        output::print(text.header())?;
    }
    let summary = input.in_order(Window::default(), |item, out| {
        history.add(item, |line| {
            if !arguments.summary {
                text.write(out, item, &line);
            }
        })
    })?;
    if has_summary {
        output::print(SummaryText {
            history: &history,
            is_about_idle: arguments.idle_hist,
            is_by_state: arguments.state,
            has_percentiles: arguments.percentiles,
        })?;
    }
    input.warn(&summary, &text.paths.map(|paths| *paths.names.counts()).unwrap_or_default());
    output::warn((history.unpaired > 0).then(|| {
        format!(
            "{} turns have no times, as the switch that began them was not recorded; record the whole machine",
            history.unpaired
        )
    }));
    Ok(())
}

fn map(arguments: MapArguments, mut input: Input) -> Result<()> {
    let shown_cpus = cpu_list(arguments.cpus.as_deref())?;
    let mut map = CpuMap::new(input.recording(), shown_cpus.clone())?;
    let mut text =
        MapText { shown_cpus, compact: arguments.compact.then(Vec::new), ..MapText::default() };
    let marked_cpus = cpu_list(arguments.color_cpus.as_deref())?;
    if io::stdout().is_terminal() {
        (text.marked_cpus, text.marked_threads) =
            (marked_cpus, arguments.color_pids.into_iter().collect());
    }
    let summary = input.in_order(Window::default(), |item, out| {
        map.add(item).map(|line| line.iter().for_each(|line| text.write(out, line)))
    })?;
    input.warn(&summary, &StackCounts::default());
    Ok(())
}

fn replay(repeat: u64, mut input: Input) -> Result<()> {
    let (timeline, warnings) = read_timeline(&mut input, Window::default())?;
    output::warn(warnings);
    let Replay { scripts } = Replay::new(timeline);
    let count = |is_counted: fn(&&Step) -> bool| {
        scripts.iter().flat_map(|it| &it.1).filter(is_counted).count()
    };
    let mut head = format!(
        "nr_run_events:        {}\nnr_sleep_events:      {}\nnr_wakeup_events:     {}\n",
        count(|step| matches!(step, Step::Run(_))),
        count(|step| matches!(step, Step::Sleep(_) | Step::Await)),
        count(|step| matches!(step, Step::Wake(_))),
    );
    for (index, (thread, steps)) in scripts.iter().enumerate() {
        let (comm, tid, count) = (&thread.comm, thread.tid, steps.len());
        head += &format!("task {index:6} ({comm:>20}:{tid:10}), nr_events: {count}\n");
    }
    output::print(format_args!("{head}{}\n", "-".repeat(60)))?;
    let action = |step: &Step| match *step {
        Step::Run(time) => Action::Work(Duration::from_nanos(time)),
        Step::Sleep(time) => Action::Sleep(Duration::from_nanos(time)),
        Step::Await => Action::Await,
        Step::Wake(other) => Action::Wake(other),
    };
    let scripts: Vec<_> =
        scripts.iter().map(|(_, steps)| steps.iter().map(action).collect()).collect();
    let (mut all_elapsed, mut all_used) = (0.0, 0.0);
    for round in 1..=repeat {
        let [elapsed, used] =
            <[_; 2]>::from(replay::run(&scripts)?).map(|it| it.as_secs_f64() * 1e3);
        (all_elapsed, all_used) = (all_elapsed + elapsed, all_used + used);
        let (mean, mean_used) = (all_elapsed / round as f64, all_used / round as f64);
        output::print(format_args!(
            "#{round:<3}: {elapsed:.3}, ravg: {mean:.2}, cpu: {used:.2} / {mean_used:.2}\n"
        ))?;
    }
    Ok(())
}
