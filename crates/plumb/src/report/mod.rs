//! `plumb report`

pub mod call_graph;
pub mod columns;
pub mod hardware;
pub mod hits;

use std::str::FromStr;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};
use plumb_analysis::report::{Column, Grouping, Key, Metric, Options, Report};
use plumb_analysis::{Detail, Graph, Health, Sites};
use plumb_model::attr::field;
use plumb_model::text::printable;
use plumb_model::{Mode, Recording};
use plumb_pipeline::{Counted, Delivery, Filter, FoldOptions, Inlines, StackCounts};
use plumb_render::{Dumper, HealthText, ReportLayout, ReportText, StatsText};
use regex_lite::Regex;

use crate::browse::{self, Interface};
use crate::config::Config;
use crate::fleet::query::StoreArguments;
use crate::header::HeaderArguments;
use crate::input::{IdleArguments, Input, InputArguments, worker_count};
use crate::selection::{Selection, advice_for_cpus};
use crate::{output, time_ranges};
use call_graph::CallGraph;

const NO_HEADER: &str =
    "# To display the perf.data header info, please use --header/--header-only options.\n#\n";

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Percentage {
    /// Of all samples
    Absolute,
    /// Of the samples that pass the filters
    Relative,
}

#[derive(Args)]
#[command(mut_arg("dsos", |dsos| dsos.short('d')))]
pub struct Arguments {
    #[command(flatten)]
    interface: Interface,
    /// The keys that tell entries apart: comm, pid, tid, dso, symbol, cpu, srcline, srcfile, parent,
    /// time, trace, trace_fields, [EVENT.]FIELD, and those of branches and memory, which ? lists
    /// [default: comm,dso,symbol; for tracepoints, trace]
    #[arg(short, long, value_name = "KEYS")]
    sort: Option<String>,
    /// The columns: those keys, and overhead, overhead_children, overhead_sys, overhead_us, sample, period
    #[arg(short = 'F', long, value_name = "KEYS")]
    fields: Option<String>,
    /// Charge samples to their callers too [default, if there are stacks]
    #[arg(long, overrides_with = "no_children")]
    children: bool,
    /// Charge samples only to the function that they were taken in
    #[arg(long)]
    no_children: bool,
    /// How to show call trees: graph|fractal|flat|folded|none, a threshold in percent, a limit on
    /// branches, caller|callee, function|address|srcline, percent|period|count [default: graph,0.5]
    #[arg(short = 'g', long, value_name = "WORDS", num_args = 0..=1, default_missing_value = "", value_parser = CallGraph::from_str)]
    call_graph: Option<CallGraph>,
    /// Start call trees at the callers, as -g caller does
    #[arg(short = 'G', long)]
    inverted: bool,
    /// Add a column of sample counts
    #[arg(short = 'n', long)]
    show_nr_samples: bool,
    /// Add a column of periods
    #[arg(long)]
    show_total_period: bool,
    /// Add columns for the kernel's and the user's share
    #[arg(long)]
    show_cpu_utilization: bool,
    /// Leave out entries below this percentage
    #[arg(long, value_name = "PERCENT", value_parser = parse_percent)]
    percent_limit: Option<f64>,
    /// What percentages are of, when there are filters [default: absolute]
    #[arg(long, value_name = "BASE")]
    percentage: Option<Percentage>,
    /// Show the events of a group, or else all events, side by side [default: for recorded groups]
    #[arg(long, overrides_with = "no_group")]
    group: bool,
    /// Give each event its own table
    #[arg(long)]
    no_group: bool,
    /// Nest the entries, one level for each key
    #[arg(long, conflicts_with_all = ["fields", "children"])]
    hierarchy: bool,
    /// Put this between columns
    #[arg(short = 't', long, value_name = "TEXT", allow_hyphen_values = true, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    field_separator: Option<String>,
    /// The pattern that finds the key parent in a stack [default: ^sys_|^do_page_fault]
    #[arg(short, long, value_name = "REGEX")]
    parent: Option<Regex>,
    /// Leave out samples that have no parent
    #[arg(short = 'x', long)]
    exclude_other: bool,
    /// The length of each slot of the key time
    #[arg(long, value_name = "TIME", default_value = "100ms", value_parser = time_ranges::parse_duration)]
    time_quantum: u64,
    /// Show the fields of tracepoints as they are stored, not as their formats print them
    #[arg(long)]
    raw_trace: bool,
    /// Print only the entries
    #[arg(short, long)]
    quiet: bool,
    #[command(flatten)]
    header: HeaderArguments,
    /// Print only how many records there are of each kind
    #[arg(long)]
    stats: bool,
    /// Print only how many stacks are whole and how many samples named, and what would mend the rest
    #[arg(long, conflicts_with_all = ["stats", "dump_raw_trace", "max_stack", "comms", "dsos", "symbols", "pid", "tid"])]
    health: bool,
    #[command(flatten)]
    idle: IdleArguments,
    /// Print every record, as bytes and as fields
    #[arg(short = 'D', long)]
    dump_raw_trace: bool,
    #[command(flatten)]
    hardware: hardware::HardwareArguments,
    /// For `kvm`.
    #[arg(skip)]
    pub hidden_modes: Vec<Mode>,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    input: InputArguments,
    #[command(flatten)]
    part: StoreArguments,
}

pub fn parse_percent(text: &str) -> Result<f64> {
    text.parse()
        .ok()
        .filter(|percent| (0.0..=100.0).contains(percent))
        .context("give a number from 0 to 100")
}

pub fn run(mut arguments: Arguments, config: &Config) -> Result<()> {
    let mut input =
        arguments.input.open_as_stored(&arguments.input.file.path(), &arguments.part)?;
    if !(arguments.dump_raw_trace || arguments.stats || arguments.header.header_only) {
        arguments.input.decode_trace(&mut input, plumb_itrace::Wanted::for_profile())?;
    }
    let recording = Arc::clone(input.recording());
    ensure!(
        !recording.layout.features.contains(&plumb_model::feature::STAT)
            || arguments.dump_raw_trace
            || arguments.stats
            || arguments.header.header_only,
        "{} has counts, and no samples; `plumb stat report` shows them",
        input.name
    );
    arguments.take_defaults(config, recording.has_stacks());
    let opens_browser =
        arguments.interface.opens_browser("report", config, arguments.text_flag())?;
    let (options, layout) = arguments.resolve(&recording, opens_browser)?;
    let window = arguments.selection.window(&recording)?;
    if opens_browser {
        let profile = input.fold(window, options.fold_options_to_browse())?;
        let mut browser =
            browse::browser(&input, profile, browse::settings(options, layout, config))?;
        let shown = browser.show();
        output::leave_to_exit((browser, input));
        return Ok(shown?);
    }
    arguments.header.print_if_wanted(&recording)?;
    if arguments.header.header_only {
        return Ok(());
    }
    let preamble = if arguments.header.header || arguments.quiet { "" } else { NO_HEADER };
    if arguments.dump_raw_trace {
        output::print(preamble)?;
        return dump(input, window);
    }
    if arguments.stats {
        let profile = input.fold(window, Default::default())?;
        output::print(StatsText { recording: &profile.recording, summary: &profile.summary })?;
        input.warn(&profile.summary, &profile.stacks);
        return Ok(());
    }

    if arguments.hardware.total_cycles {
        output::print(preamble)?;
        return hardware::print_blocks(input, window, &options);
    }
    if arguments.health {
        return health(input, window, &arguments.idle);
    }

    let profile = input.fold(window, options.fold_options())?;
    let report = Report::new(&profile, &input.objects, &options);
    input.warn(&profile.summary, &profile.stacks);
    if options.children && !arguments.quiet {
        Graph::caveats(&recording, false).into_iter().for_each(output::say);
    }
    if profile.contexts.is_empty() {
        let within = if profile.summary.sample_times.is_some() {
            " at those times and on those CPUs"
        } else {
            ""
        };
        output::warn([format!("{} has no samples{within}", input.name)]);
    } else if report.tables.iter().all(|table| table.entries.is_empty()) {
        output::warn([input.all_filtered()]);
    }
    let text =
        ReportText { report: &report, profile: &profile, options: &options, layout: &layout };
    let printed = output::print(format_args!("{preamble}{text}"));
    output::leave_to_exit((report, profile, input));
    printed
}

fn health(mut input: Input, window: plumb_pipeline::Window, idle: &IdleArguments) -> Result<()> {
    let fold = FoldOptions {
        max_frames: usize::MAX,
        hides_idle: !idle.show_idle,
        ..FoldOptions::default()
    };
    let profile = input.fold(window, fold)?;
    ensure!(!profile.contexts.is_empty(), "{} has no samples", input.name);
    let health = Health::new(&profile, &Sites::new(&profile, &input.objects, Detail::default()));
    input.warn(&profile.summary, &StackCounts::default());
    output::print(HealthText { health: &health, limit: usize::MAX })
}

fn dump(mut input: Input, window: plumb_pipeline::Window) -> Result<()> {
    let (objects, file_name) = (Arc::clone(&input.objects), printable(input.name.as_bytes()));
    let options = plumb_pipeline::Options {
        delivery: Delivery::Verbatim,
        window,
        workers: worker_count(),
        ..Default::default()
    };
    let (_, summary) =
        input.print(&options, || Dumper { objects: &objects, file_name: &file_name })?;
    output::print(StatsText { recording: input.recording(), summary: &summary })?;
    input.warn(&summary, &StackCounts::default());
    Ok(())
}

impl Arguments {
    /// Fills in from the settings what the flags leave open.
    fn take_defaults(&mut self, config: &Config, has_stacks: bool) {
        self.sort =
            self.sort.take().or_else(|| config.text("report.sort_order").map(str::to_owned));
        self.percent_limit =
            self.percent_limit.or_else(|| config.parsed("report.percent-limit", parse_percent));
        self.percentage = self
            .percentage
            .or_else(|| config.parsed("hist.percentage", |text| Percentage::from_str(text, true)));
        self.no_children |= !self.children && config.flag("report.children") == Some(false);
        self.no_group |= !self.group && config.flag("report.group") == Some(false);
        if has_stacks {
            self.call_graph =
                Some(self.call_graph.take().unwrap_or_default().or(CallGraph::of_config(config)));
        }
    }

    /// The first flag that asks for something that only text has.
    fn text_flag(&self) -> Option<&'static str> {
        let flags = [
            (self.stats, "--stats"),
            (self.health, "--health"),
            (self.dump_raw_trace, "-D"),
            (self.header.header || self.header.header_only, "--header"),
            (self.quiet, "-q"),
            (self.hierarchy, "--hierarchy"),
            (self.field_separator.is_some(), "-t"),
            (self.call_graph.as_ref().is_some_and(CallGraph::lists_chains), "-g flat or folded"),
        ];
        flags
            .into_iter()
            .find(|(is_given, _)| *is_given)
            .map(|(_, flag)| flag)
            .or(self.hardware.text_flag())
    }

    fn resolve(
        &self,
        recording: &Recording,
        is_for_browser: bool,
    ) -> Result<(Options, ReportLayout)> {
        let counted = self.hardware.counted(recording)?;
        let is_history = counted == Counted::Histories;
        let has_graph = recording.call_graph().is_some();
        let has_stacks = recording.has_stacks() || is_history || has_graph;
        let wants_trees = self.call_graph.as_ref().is_some_and(|graph| !graph.is_off);
        ensure!(
            has_stacks || !wants_trees,
            "-g needs stacks, and the recording has none; record with -g"
        );
        let has_stacks = has_stacks && counted != Counted::Branches;
        let wants_children = !self.no_children && !self.hierarchy && counted == Counted::Samples;
        let hits = &hits::HitColumns::new(recording, self.raw_trace);
        // Calls give the cost of each function with its callees, and not that of any other entry.
        let is_by_function = || -> Result<bool> {
            let (_, mut keys) =
                columns::parse("--sort", Some(self.sort.as_deref().unwrap_or("symbol")), hits)?;
            keys.extend(columns::parse("--fields", self.fields.as_deref(), hits)?.1);
            let has = |key| keys.contains(&Column::Key(key));
            Ok(has(Key::Symbol) && !has(Key::SourceLine) && !has(Key::SourceFile))
        };
        let children = wants_children && has_stacks && (!has_graph || is_by_function()?);
        ensure!(
            !has_graph || children || !(self.children || wants_trees),
            "this file has calls and no stacks, so --children and -g need each other, and entries that are functions"
        );
        let has_stacks = if has_graph { children } else { has_stacks };
        let mut graph = self.call_graph.clone().unwrap_or_default();
        if is_history {
            graph = graph.or("address".parse()?);
        }

        let extra = [
            (self.show_cpu_utilization, Column::Metric(Metric::InKernel)),
            (self.show_cpu_utilization, Column::Metric(Metric::InUser)),
            (self.show_nr_samples, Column::Metric(Metric::Samples)),
            (self.show_total_period, Column::Metric(Metric::Period)),
            (self.parent.is_some(), Column::Key(Key::Parent)),
        ];
        let extra = extra
            .into_iter()
            .filter_map(|(is_wanted, column)| is_wanted.then_some(column))
            .collect();
        let usual = hardware::default_keys(counted);
        let default_keys = &match &usual {
            Some(keys) => columns::parse("--sort", Some(keys), hits)?.1,
            None => hits.defaults_or(&columns::usual_keys(recording)),
        };
        let (plain, plain_layout) = columns::Request {
            hits,
            default_keys,
            sort: self.sort.as_deref(),
            fields: self.fields.as_deref(),
            children,
            extra,
        }
        .resolve()?
        .report()?;
        let tree = if is_for_browser { CallGraph::tree_to_browse } else { CallGraph::tree };
        let options = Options {
            order: plain.order,
            children,
            tree: tree(&graph, self.percent_limit).filter(|_| has_stacks),
            callers_first: !is_history
                && (self.inverted
                    || graph
                        .callers_first
                        .unwrap_or(!self.no_children && counted == Counted::Samples)),
            inlines: if is_history { Inlines::None } else { self.input.inlines(recording) },
            max_frames: self.input.max_frames(),
            filter: Filter { hidden_modes: self.hidden_modes.clone(), ..self.selection.filter()? },
            is_relative: self.percentage == Some(Percentage::Relative),
            percent_limit: self.percent_limit.unwrap_or(0.0),
            parent_pattern: self.parent.clone().unwrap_or(plain.parent_pattern),
            needs_parent: self.exclude_other,
            time_quantum: self.time_quantum,
            grouping: match (self.group, self.no_group) {
                (true, _) => Grouping::Forced,
                (_, true) => Grouping::None,
                _ => Grouping::AsRecorded,
            },
            shows_idle: self.idle.show_idle,
            is_hierarchy: self.hierarchy,
            counted,
            stitches: self.hardware.stitch_lbr,
        };
        hardware::check_keys(&options, usual.as_deref().unwrap_or_default(), recording)?;
        ensure!(
            has_stacks && !has_graph || !options.looks_for_parents(),
            "a parent is found in stacks, and the recording has none; record with -g"
        );
        ensure!(
            !has_graph || self.input.max_stack.is_none(),
            "--max-stack needs stacks, and this file has only calls"
        );
        let lacks =
            |wanted, field| options.keys().any(|key| key == wanted) && !recording.samples(field);
        ensure!(
            !lacks(Key::Time, field::TIME),
            "the key time needs samples that have a time, and these have none"
        );
        output::warn(
            lacks(Key::Cpu, field::CPU).then(|| {
                format!("these samples do not name their CPU{}", advice_for_cpus(recording))
            }),
        );
        let layout = ReportLayout {
            columns: plain_layout.columns,
            separator: self.field_separator.clone(),
            branch_value: graph.value,
            folds_chains: graph.is_folded,
            skips_first_frame: self.fields.is_none() && options.keys().next() == Some(Key::Symbol),
            is_quiet: self.quiet,
            time_slices: self.selection.time.clone(),
        };
        Ok((options, layout))
    }
}
