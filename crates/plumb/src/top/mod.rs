//! `plumb top`

mod live;

use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Args;
use plumb_analysis::annotate::Syntax;
use plumb_analysis::report::{Column, Key, Metric, Options};
use plumb_model::attr::field;
use plumb_model::{Mode, Recording};
use plumb_pipeline::{Inlines, LiveProfile, Window};
use plumb_pmu::Stacks;
use plumb_record::Prepared;
use plumb_render::ReportLayout;
use plumb_symbols::{Objects, SymbolOptions};

use crate::browse::{self, Interface};
use crate::config::Config;
use crate::kvm::GuestArguments;
use crate::output;
use crate::report::call_graph::CallGraph;
use crate::report::hits::HitColumns;
use crate::report::{Percentage, columns, parse_percent};
use crate::sampling::{Sampling, usual_stacks};
use crate::selection::{NameFilters, SwitchArguments};
use crate::symbol_files::KernelFiles;
use crate::target::exit_like;
use live::Live;

#[derive(Args)]
#[command(
    mut_arg("comms", |comms| comms.short(None)),
    mut_arg("symbols", |symbols| symbols.short(None)),
    mut_arg("wall", |flag| flag.hide(true)),
    mut_arg("command", |words| words.help("With --stdio: a command to watch, or one that says for how long")),
)]
pub struct Arguments {
    #[command(flatten)]
    interface: Interface,
    /// The time between refreshes
    #[arg(short, long, value_name = "SECONDS", default_value = "2", value_parser = parse_delay)]
    delay: Duration,
    /// Start from zero at each refresh [default: older samples lose an eighth of their weight]
    #[arg(short, long)]
    zero: bool,
    /// How many entries to print [default: as many as fit the terminal, or 20]
    #[arg(short = 'E', long, value_name = "COUNT")]
    entries: Option<usize>,
    /// The keys that tell entries apart, as in report [default: dso,symbol]
    #[arg(short, long, value_name = "KEYS")]
    sort: Option<String>,
    /// The columns, as in report
    #[arg(long, value_name = "KEYS")]
    fields: Option<String>,
    /// Take stacks, as record -g does
    #[arg(short = 'g')]
    stacks: bool,
    /// Charge samples to their callers too [default, with -g]
    #[arg(long, overrides_with = "no_children")]
    children: bool,
    /// Charge samples only to the function that they were taken in
    #[arg(long)]
    no_children: bool,
    /// Keep this many frames of each stack, from the leaf [default: all]
    #[arg(long, value_name = "FRAMES")]
    max_stack: Option<usize>,
    /// Show inlined calls in stacks, which loads the DWARF of all that is sampled
    #[arg(long)]
    inline: bool,
    /// Add a column of sample counts
    #[arg(short = 'n', long)]
    show_nr_samples: bool,
    /// Add a column of periods
    #[arg(long)]
    show_total_period: bool,
    /// Leave out entries below this percentage
    #[arg(long, value_name = "PERCENT", default_value = "0", value_parser = parse_percent)]
    percent_limit: f64,
    /// What percentages are of, when there are filters [default: absolute]
    #[arg(long, value_name = "BASE")]
    percentage: Option<Percentage>,
    /// Leave out samples in the kernel
    #[arg(short = 'K', long = "hide_kernel_symbols")]
    hides_kernel: bool,
    /// Leave out samples in user code
    #[arg(short = 'U', long = "hide_user_symbols", conflicts_with = "hides_kernel")]
    hides_user: bool,
    #[command(flatten)]
    names: NameFilters,
    #[command(flatten)]
    switches: SwitchArguments,
    /// Show the fields of tracepoints as they are stored, not as their formats print them
    #[arg(long)]
    raw_trace: bool,
    /// Leave out the threads and children that the target starts
    #[arg(short = 'i', long)]
    no_inherit: bool,
    /// Read the kernel's buffers at this real-time priority
    #[arg(short, long, value_name = "PRIORITY", value_parser = clap::value_parser!(i32).range(1..=99))]
    realtime: Option<i32>,
    #[command(flatten)]
    kernel_files: KernelFiles,
    /// How to write x86 code: att or intel [default: att]
    #[arg(short = 'M', long, value_name = "STYLE")]
    disassembler_style: Option<Syntax>,
    /// Has no effect: plumb reads a file whoever owns it
    #[arg(long)]
    force: bool,
    /// Has no effect: names are always demangled
    #[arg(long)]
    demangle_kernel: bool,
    /// Has no effect: threads are listed by one of plumb's
    #[arg(long, value_name = "COUNT")]
    num_thread_synthesize: Option<u32>,
    #[command(flatten)]
    guest: GuestArguments,
    #[command(flatten)]
    pub sampling: Sampling,
}

fn parse_delay(text: &str) -> Result<Duration> {
    let seconds = text.parse().unwrap_or(0.0);
    ensure!((0.1..=1e6).contains(&seconds), "give from 0.1 to 1000000 seconds");
    Ok(Duration::from_secs_f64(seconds))
}

pub fn run(arguments: Arguments, config: &Config) -> Result<ExitCode> {
    let Arguments { sampling, .. } = &arguments;
    ensure!(
        !sampling.wall,
        "--wall is not live, as a wait counts only once it is over; use `plumb profile --wall`"
    );
    let text_flags = [
        (arguments.entries.is_some(), "-E"),
        (!sampling.target.tasks.command.is_empty(), "a command"),
    ];
    let text_flag = text_flags.into_iter().find(|(is_given, _)| *is_given).map(|(_, flag)| flag);
    let opens_browser = arguments.interface.opens_browser("top", config, text_flag)?;

    let stacks = sampling
        .call_graph
        .or(arguments.stacks.then(|| usual_stacks(config)))
        .unwrap_or(Stacks::None);
    let (target, mut options) = sampling.resolve(stacks)?;
    let keys = [&arguments.sort, &arguments.fields].into_iter().flatten();
    options.fields |= if keys.flat_map(|list| list.split([',', ' ', '+'])).any(columns::is_cpu) {
        field::CPU
    } else {
        0
    };
    (options.ignores_children, options.real_time_priority) =
        (arguments.no_inherit, arguments.realtime);
    // No debuginfod: a download would hold up each refresh, and show its progress over the screen.
    let symbols = SymbolOptions { guest: arguments.guest.read()?, ..SymbolOptions::default() };
    let symbols = arguments.kernel_files.added_to(symbols)?;

    let target_title = sampling.target.title(&target.scope);
    let prepared = Prepared::new(target, &options, Default::default())?;
    prepared.notices.iter().for_each(output::say);
    let (recording, notices): (Arc<Recording>, _) =
        (Arc::new(prepared.recording.clone()), prepared.notices.clone());
    let (report, layout) = arguments.report(&recording, opens_browser, config)?;
    let window = Window { switches: arguments.switches.among(&recording)?, ..Window::default() };
    let session = prepared.start()?;
    let symbols = SymbolOptions { held: Arc::clone(&session.held), ..symbols };
    let hidden = [(arguments.hides_kernel, Mode::Kernel), (arguments.hides_user, Mode::User)];
    let hidden =
        hidden.into_iter().filter_map(|(is_hidden, mode)| is_hidden.then_some(mode)).collect();
    let live = Live {
        profile: LiveProfile::new(recording, report.fold_options_to_browse(), hidden),
        objects: Arc::new(Objects::new(symbols)),
        window,
        target_title,
        notices,
        delay: arguments.delay,
        zeroes: Arc::new(AtomicBool::new(arguments.zero)),
    };
    let ending = if opens_browser {
        let mut settings = browse::settings(report, layout, config);
        settings.code.syntax = arguments.disassembler_style.unwrap_or(settings.code.syntax);
        live.browse(session, settings)?
    } else {
        live.print(session, &report, &layout, arguments.entries)?
    };
    output::warn(&ending.warnings);
    // Ctrl-C is the usual way out.
    let is_interrupted = ending.signal == Some(rustix::process::Signal::INT.as_raw());
    Ok(if is_interrupted { ExitCode::SUCCESS } else { exit_like(&ending) })
}

impl Arguments {
    fn report(
        &self,
        recording: &Recording,
        is_for_browser: bool,
        config: &Config,
    ) -> Result<(Options, ReportLayout)> {
        let (has_stacks, hits) =
            (recording.has_stacks(), &HitColumns::new(recording, self.raw_trace));
        ensure!(
            has_stacks || !(self.children || self.inline),
            "--children and --inline need stacks; add -g"
        );
        let wants_children =
            self.children || !self.no_children && config.flag("top.children") != Some(false);
        let extra =
            [(self.show_nr_samples, Metric::Samples), (self.show_total_period, Metric::Period)];
        let request = columns::Request {
            sort: self.sort.as_deref(),
            fields: self.fields.as_deref(),
            hits,
            default_keys: &hits.defaults_or(&[Column::Key(Key::Object), Column::Key(Key::Symbol)]),
            children: has_stacks && wants_children,
            extra: extra
                .into_iter()
                .filter_map(|(is_wanted, metric)| is_wanted.then_some(Column::Metric(metric)))
                .collect(),
        };
        let (plain, layout) = request.resolve()?.report()?;
        ensure!(
            !plain.has(Key::Time),
            "top has no key time; use `plumb record` and `plumb report`"
        );
        ensure!(
            plain.keys().all(|key| key.of_fact().is_none()),
            "top has no keys of branches or memory; use `plumb record` and `plumb report`"
        );
        ensure!(has_stacks || !plain.has(Key::Parent), "a parent is found in stacks; add -g");
        let graph = CallGraph::of_config(config);
        let limit = Some(self.percent_limit).filter(|limit| *limit > 0.0);
        let tree = if is_for_browser { graph.tree_to_browse(limit) } else { graph.tree(limit) };
        let options = Options {
            tree: tree.filter(|_| has_stacks),
            callers_first: graph.callers_first.unwrap_or(plain.children),
            inlines: if self.inline { Inlines::Everywhere } else { Inlines::None },
            max_frames: self.max_stack.unwrap_or(usize::MAX),
            filter: self.names.filter()?,
            is_relative: self.percentage == Some(Percentage::Relative),
            percent_limit: self.percent_limit,
            ..plain
        };
        Ok((options, ReportLayout { is_quiet: true, folds_chains: graph.is_folded, ..layout }))
    }
}
