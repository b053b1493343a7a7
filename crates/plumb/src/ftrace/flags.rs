//! The flags of `plumb ftrace`, and which tracer each is for.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, ValueEnum};
use plumb_ftrace::{FunctionChoice, GraphOptions, Options, Pace, Pattern, Tracer};

use crate::record::parse_size;
use crate::target::{TargetArguments, TaskArguments};
use crate::time_ranges::parse_duration;

#[derive(Args)]
// Here -t is the tracer.
#[command(next_help_heading = "Target", mut_arg("tid", |tid| tid.short(None)))]
pub struct Common {
    #[command(flatten)]
    tasks: TaskArguments,
    /// Trace only on these CPUs, such as 0,4-7: all that runs there, or what -p or --tid names
    #[arg(short = 'C', long, value_name = "CPUS")]
    cpu: Option<String>,
    /// Also trace the threads and processes that the target starts
    #[arg(long)]
    inherit: bool,
    /// Start this long after the command does
    #[arg(
        short = 'D',
        long,
        value_name = "MILLISECONDS",
        default_value_t = 0,
        hide_default_value = true
    )]
    delay: u32,
    /// The size of each CPU's buffer, with B, K, M or G [default: 8M for functions]
    #[arg(short = 'm', long, value_name = "SIZE", value_parser = parse_size, help_heading = None)]
    buffer_size: Option<u64>,
}

impl Common {
    pub fn options(&self) -> Options {
        Options { inherits: self.inherit, buffer_size: self.buffer_size, ..Options::default() }
    }

    pub fn delay(&self) -> Duration {
        Duration::from_millis(self.delay.into())
    }

    pub fn target(self) -> TargetArguments {
        TargetArguments { tasks: self.tasks, uid: None, cpu: self.cpu }
    }
}

#[derive(Args)]
pub struct LatencyArguments {
    /// Time the calls of this function, or of those that match a pattern
    #[arg(short = 'T', long, value_name = "FUNCTION", required = true)]
    pub trace_funcs: Vec<Pattern>,
    /// Count in nanoseconds
    #[arg(short = 'n', long)]
    pub use_nsec: bool,
    #[command(flatten)]
    pub common: Common,
}

#[derive(Args)]
pub struct TraceArguments {
    /// The tracer [default: function_graph, or function with only -T or -N]
    #[arg(short, long, value_parser = tracer_parser())]
    tracer: Option<Tracer>,
    /// List the functions that can be traced, or those that match
    #[arg(short = 'F', long, value_name = "PATTERN", num_args = 0..=1, default_missing_value = "*")]
    pub funcs: Option<FunctionChoice>,
    /// Trace only this function, or those that match a pattern such as 'vfs_*' or '*:mod:ext4'
    #[arg(short = 'T', long, value_name = "FUNCTION")]
    trace_funcs: Vec<Pattern>,
    /// Leave this function out
    #[arg(short = 'N', long, value_name = "FUNCTION")]
    notrace_funcs: Vec<Pattern>,
    /// Draw the graph of this function and all that it calls
    #[arg(short = 'G', long, value_name = "FUNCTION")]
    graph_funcs: Vec<Pattern>,
    /// Leave this function and all that it calls out of the graph
    #[arg(short = 'g', long, value_name = "FUNCTION")]
    nograph_funcs: Vec<Pattern>,
    /// For the function tracer
    #[arg(long, value_name = "OPTIONS", value_delimiter = ',')]
    func_opts: Vec<FunctionOption>,
    /// For function_graph: depth=CALLS, thresh=MICROSECONDS, nosleep-time, noirqs, verbose
    #[arg(long, value_name = "OPTIONS", value_delimiter = ',', value_parser = parse_graph_option)]
    graph_opts: Vec<GraphOption>,
    /// How often hwlat, osnoise or timerlat measures, such as 100ms
    #[arg(long, value_name = "TIME", value_parser = parse_microseconds)]
    period: Option<u64>,
    /// How much of each period hwlat or osnoise measures
    #[arg(long, value_name = "TIME", value_parser = parse_microseconds)]
    runtime: Option<u64>,
    /// The shortest delay that hwlat or osnoise counts
    #[arg(long, value_name = "TIME", value_parser = parse_microseconds)]
    threshold: Option<u64>,
    /// The block devices that blk traces
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    device: Vec<PathBuf>,
    #[command(flatten)]
    pub common: Common,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum FunctionOption {
    CallGraph,
    IrqInfo,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum GraphOption {
    Depth(u32),
    Threshold(u32),
    NoSleepTime,
    NoInterrupts,
    Verbose,
}

fn tracer_parser() -> impl TypedValueParser<Value = Tracer> {
    let named = |name: String| Tracer::ALL.into_iter().find(|tracer| tracer.name() == name);
    PossibleValuesParser::new(Tracer::ALL.map(Tracer::name))
        .map(move |name| named(name).unwrap_or_default())
}

fn parse_graph_option(text: &str) -> Result<GraphOption> {
    let number = |text: &str| text.parse().context("give a whole number after the =");
    Ok(match (text, text.split_once('=')) {
        (_, Some(("depth", calls))) => GraphOption::Depth(number(calls)?),
        (_, Some(("thresh", microseconds))) => GraphOption::Threshold(number(microseconds)?),
        ("nosleep-time", _) => GraphOption::NoSleepTime,
        ("noirqs", _) => GraphOption::NoInterrupts,
        ("verbose", _) => GraphOption::Verbose,
        _ => bail!("the options are depth=N, thresh=N, nosleep-time, noirqs and verbose"),
    })
}

fn parse_microseconds(text: &str) -> Result<u64> {
    let nanoseconds = parse_duration(text)?;
    ensure!(nanoseconds % 1000 == 0, "the kernel takes only whole microseconds");
    Ok(nanoseconds / 1000)
}

impl TraceArguments {
    /// Whether each line has the state of the CPU.
    pub fn is_detailed(&self) -> bool {
        self.func_opts.contains(&FunctionOption::IrqInfo)
            || self.graph_opts.contains(&GraphOption::Verbose)
    }

    fn has_filters(&self) -> bool {
        !self.trace_funcs.is_empty() || !self.notrace_funcs.is_empty()
    }

    fn tracer(&self) -> Tracer {
        let has_graph = !self.graph_funcs.is_empty() || !self.nograph_funcs.is_empty();
        let implied =
            if self.has_filters() && !has_graph { Tracer::Function } else { Tracer::Graph };
        self.tracer.unwrap_or(implied)
    }

    fn refuse_flags_of_other_tracers(&self, tracer: Tracer) -> Result<()> {
        let Common { tasks: TaskArguments { pid, tid, .. }, inherit, cpu, .. } = &self.common;
        let functions: fn(Tracer) -> bool = Tracer::is_of_functions;
        let filtered = |tracer: Tracer| tracer.is_of_functions() || tracer.is_of_wakeups();
        let graph = |tracer| tracer == Tracer::Graph;
        let spinning = |tracer| matches!(tracer, Tracer::Hwlat | Tracer::Osnoise);
        for (flag, is_given, is_for) in [
            ("-p", !pid.is_empty(), functions),
            ("--tid", !tid.is_empty(), functions),
            ("--inherit", *inherit, functions),
            ("-C", cpu.is_some(), |tracer| !tracer.is_of_wakeups()),
            ("-T", !self.trace_funcs.is_empty(), filtered),
            ("-N", !self.notrace_funcs.is_empty(), filtered),
            ("-G", !self.graph_funcs.is_empty(), graph),
            ("-g", !self.nograph_funcs.is_empty(), graph),
            ("--graph-opts", !self.graph_opts.is_empty(), graph),
            ("--func-opts", !self.func_opts.is_empty(), |tracer| tracer == Tracer::Function),
            ("--period", self.period.is_some(), Tracer::has_workload),
            ("--runtime", self.runtime.is_some(), spinning),
            ("--threshold", self.threshold.is_some(), spinning),
            ("--device", !self.device.is_empty(), |tracer| tracer == Tracer::Block),
        ] {
            let fitting = Tracer::ALL.into_iter().filter(|other| is_for(*other)).map(Tracer::name);
            ensure!(
                !is_given || is_for(tracer),
                "{flag} is not for the {} tracer, but for -t {}",
                tracer.name(),
                fitting.collect::<Vec<_>>().join(", ")
            );
        }
        Ok(())
    }

    /// All but the threads and CPUs, which the target gives.
    pub fn options(&self) -> Result<Options> {
        let tracer = self.tracer();
        self.refuse_flags_of_other_tracers(tracer)?;
        let has_stacks = self.func_opts.contains(&FunctionOption::CallGraph);
        ensure!(
            !has_stacks || !self.trace_funcs.is_empty(),
            "call-graph needs -T, as a stack for every call of the kernel can stall the machine"
        );
        ensure!(
            tracer != Tracer::Block || !self.device.is_empty(),
            "the blk tracer needs --device, such as --device /dev/sda"
        );
        let mut pace =
            Pace { period: self.period, runtime: self.runtime, threshold: self.threshold };
        let (roots, pruned) = (self.graph_funcs.clone(), self.nograph_funcs.clone());
        let mut graph = GraphOptions { roots, pruned, ..GraphOptions::default() };
        for option in &self.graph_opts {
            match *option {
                GraphOption::Depth(calls) => graph.depth = Some(calls),
                GraphOption::Threshold(microseconds) => pace.threshold = Some(microseconds.into()),
                GraphOption::NoSleepTime => graph.omits_sleep = true,
                GraphOption::NoInterrupts => graph.omits_interrupts = true,
                GraphOption::Verbose => {}
            }
        }
        Ok(Options {
            tracer,
            functions: self.trace_funcs.clone(),
            omitted_functions: self.notrace_funcs.clone(),
            graph,
            has_stacks,
            has_names: tracer.is_of_functions(),
            pace,
            devices: self.device.clone(),
            ..self.common.options()
        })
    }
}

#[cfg(test)]
mod tests {
    use clap::{Command, FromArgMatches};

    use super::*;

    fn options(line: &str) -> Result<Options> {
        let command = TraceArguments::augment_args(Command::new("ftrace").no_binary_name(true));
        TraceArguments::from_arg_matches(&command.try_get_matches_from(line.split(' '))?)?.options()
    }

    #[test]
    fn filters_choose_the_tracer_unless_it_is_named() {
        for (line, tracer) in [
            ("-a", Tracer::Graph),
            ("-T a", Tracer::Function),
            ("-N a", Tracer::Function),
            ("-T a -g b", Tracer::Graph),
            ("-T a -t function_graph", Tracer::Graph),
            ("-T a -t wakeup_rt", Tracer::RealTimeWakeup),
        ] {
            assert_eq!(options(line).unwrap().tracer, tracer, "{line}");
        }
    }

    #[test]
    fn what_would_have_no_effect_is_refused_by_name() {
        for (line, words) in [
            ("-t function -G a", "-G is not for the function tracer, but for -t function_graph"),
            ("-t hwlat -p 1", "-p is not for the hwlat tracer"),
            ("-t wakeup -C 0", "-C is not for the wakeup tracer"),
            ("-t timerlat --runtime 1ms", "--runtime is not for the timerlat tracer"),
            ("--device sda", "but for -t blk"),
            ("-t blk", "needs --device"),
            ("-t function --func-opts call-graph", "call-graph needs -T"),
            ("--graph-opts depth", "the options are depth=N"),
            ("-t osnoise --period 1500ns", "whole microseconds"),
            ("-m 100", "units"),
        ] {
            let message = options(line).unwrap_err().to_string();
            assert!(message.contains(words), "{line}: {message}");
        }
    }
}
