//! `plumb ftrace`

mod flags;
mod watch;

use std::fs::File;
use std::io::Write;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use clap::{Args, Subcommand};
use plumb_analysis::ftrace::{CallTimes, DeepCalls, Latencies};
use plumb_ftrace::{Event, KernelNames, Options, Session, ThreadNames, Tracer};
use plumb_pmu::{Host, Tracefs};
use plumb_record::{Ending, Pending, Scope};
use plumb_render::ftrace::{CallLayout, CallsText, HistogramText, LatenciesText, WakeupText};
use plumb_sys::Signals;

use crate::{output, target};
use flags::{Common, LatencyArguments, TraceArguments};
use watch::{Sink, Watch};

pub const EXAMPLES: &str = "Examples:
  plumb ftrace -G vfs_read --graph-opts depth=3 cat /etc/hostname
  plumb ftrace -T 'tcp_*' -p 1234
  plumb ftrace latency -T vfs_fsync_range -a sleep 10
  plumb ftrace -t timerlat -C 2-3 sleep 60";

const PAUSE: Duration = Duration::from_millis(10);
/// For the latency tracers, to which plumb's own work is noise.
const LONG_PAUSE: Duration = Duration::from_millis(250);
const OUTPUT_CHUNK: usize = 1 << 16;

#[derive(Args)]
#[command(args_conflicts_with_subcommands = true, disable_help_subcommand = true)]
pub struct Arguments {
    #[command(subcommand)]
    job: Option<Job>,
    #[command(flatten)]
    trace: Box<TraceArguments>,
}

#[derive(Subcommand)]
enum Job {
    /// Run a tracer, which is also the default
    Trace(Box<TraceArguments>),
    /// Print a histogram of how long a function's calls take
    Latency(Box<LatencyArguments>),
}

pub fn run(Arguments { job, trace }: Arguments) -> Result<ExitCode> {
    let ending = match job.unwrap_or(Job::Trace(trace)) {
        Job::Trace(arguments) => match &arguments.funcs {
            Some(choice) => {
                output::print(plumb_ftrace::traceable_functions(&tracefs()?, choice)?)?;
                return Ok(ExitCode::SUCCESS);
            }
            None => run_tracer(*arguments)?,
        },
        Job::Latency(arguments) => time_calls(*arguments)?,
    };
    // This may not return, so each job has put the settings back by now.
    Ok(target::exit_like(&ending))
}

fn tracefs() -> Result<Tracefs> {
    Host::default().tracefs().cloned().map_err(|cause| anyhow!("{cause}"))
}

/// Holds the command, and has the options name the target.
fn aim(options: &mut Options, common: Common) -> Result<Watch> {
    let delay = common.delay();
    let mut target = common.target();
    if !options.tracer.is_of_functions() {
        target.default_to_machine();
    }
    let pending = Pending::new(target.resolve(false)?)?;
    options.threads = (pending.scope != Scope::Machine).then(|| pending.threads());
    options.cpus.clone_from(&pending.cpus);
    let is_quiet = options.tracer.has_workload() || options.tracer.is_of_wakeups();
    let pause = if is_quiet { LONG_PAUSE } else { PAUSE };
    Ok(Watch { pending, signals: Signals::install()?, delay, pause })
}

fn run_tracer(arguments: TraceArguments) -> Result<Ending> {
    let (mut options, is_detailed) = (arguments.options()?, arguments.is_detailed());
    let (tracer, tracefs) = (options.tracer, tracefs()?);
    let watch = aim(&mut options, arguments.common)?;
    // It is read first, as all that the kernel does is slower under a tracer.
    let kernel = tracer.is_of_functions().then(KernelNames::load).transpose()?;
    let session = Session::prepare(&tracefs, &options)?;
    let ending = if let Some(kernel) = kernel {
        let layout = CallLayout {
            is_graph: tracer == Tracer::Graph,
            is_detailed,
            last_cpu: session.last_cpu(),
        };
        let text = CallsText::new(layout, ThreadNames::of(options.threads.as_deref()), kernel);
        print_calls(watch, &session, text)?
    } else if tracer == Tracer::Block {
        print_lines(watch, &session)?
    } else if tracer.is_of_wakeups() {
        let ending = with_progress(watch, |watch| watch.rounds(&session, |_| Ok(0)))?;
        output::print(WakeupText { tracer, worst: session.worst_wakeup()?.as_ref() })?;
        // Its buffer is overwritten by design, and its text says if the longest did not fit.
        return Ok(ending);
    } else {
        let mut latencies = Latencies::default();
        let mut add = |event: &Event| latencies.add(event);
        let ending = with_progress(watch, |watch| watch.events(&session, &mut add))?;
        output::print(LatenciesText { tracer, pace: session.pace, latencies: &latencies })?;
        ending
    };
    warn_of_losses(&session).map(|()| ending)
}

fn time_calls(
    LatencyArguments { trace_funcs, use_nsec, common }: LatencyArguments,
) -> Result<Ending> {
    let mut options = Options { tracer: Tracer::Graph, functions: trace_funcs, ..common.options() };
    let tracefs = tracefs()?;
    let watch = aim(&mut options, common)?;
    let session = Session::prepare(&tracefs, &options)?;
    let (mut times, mut deep) =
        (CallTimes::new(if use_nsec { 1 } else { 1000 }), DeepCalls::default());
    let mut add = |event: &Event| {
        times.add(event);
        deep.add(event);
    };
    let ending = with_progress(watch, |watch| watch.events(&session, &mut add))?;
    output::print(HistogramText(&times))?;
    warn_of_depth(&deep);
    warn_of_losses(&session).map(|()| ending)
}

/// Shows that plumb is at work, unless a traced command has the terminal.
fn with_progress(watch: Watch, work: impl FnOnce(Watch) -> Result<Ending>) -> Result<Ending> {
    let size = if watch.pending.is_of_command() { 0 } else { u64::MAX };
    let _spinner = output::spinner("Measuring; Ctrl-C ends it", size);
    work(watch)
}

struct CallPrinter {
    text: CallsText,
    deep: DeepCalls,
    lines: Vec<u8>,
    out: File,
}

impl Sink for CallPrinter {
    fn add(&mut self, event: &Event) -> Result<()> {
        self.deep.add(event);
        self.text.write(&mut self.lines, event);
        if self.lines.len() < OUTPUT_CHUNK { Ok(()) } else { self.end_round() }
    }

    fn end_round(&mut self) -> Result<()> {
        self.out.write_all(&self.lines).context("cannot write the output")?;
        self.lines.clear();
        Ok(())
    }
}

fn print_calls(watch: Watch, session: &Session, text: CallsText) -> Result<Ending> {
    output::print(text.header())?;
    let mut printer =
        CallPrinter { text, deep: DeepCalls::default(), lines: Vec::new(), out: output::stdout()? };
    let ending = watch.events(session, &mut printer)?;
    warn_of_depth(&printer.deep);
    Ok(ending)
}

fn print_lines(watch: Watch, session: &Session) -> Result<Ending> {
    output::print("# tracer: blk\n#\n")?;
    let (mut lines, mut out) = (session.lines()?, output::stdout()?);
    watch.rounds(session, |is_last| {
        let mut len = 0;
        while (is_last || len < OUTPUT_CHUNK)
            && let Some(text) = lines.read()?
        {
            out.write_all(text.as_bytes()).context("cannot write the output")?;
            len += text.len();
        }
        Ok(len)
    })
}

fn warn_of_depth(DeepCalls { count, .. }: &DeepCalls) {
    let warning =
        || format!("left out {count} calls that were nested too deeply for the kernel to follow");
    output::warn((*count > 0).then(warning));
}

fn warn_of_losses(session: &Session) -> Result<()> {
    let lost = session.lost()?;
    let warning =
        || format!("lost {lost} events, as the buffers were full; trace less, or give a larger -m");
    output::warn((lost > 0).then(warning));
    Ok(())
}
