//! `plumb stack`

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use clap::Args;
use plumb_analysis::{Detail, Sites, shared_stacks};
use plumb_pipeline::{FoldOptions, Inlines};
use plumb_pmu::{Rate, Stacks};
use plumb_record::{Options, Prepared, Sampler, Scope, Target, Weighing};
use plumb_render::ThreadStacksText;
use plumb_symbols::{Objects, SymbolOptions};

use crate::input::file_warnings;
use crate::symbol_files::default_symbols;
use crate::{output, time_ranges};

#[derive(Args)]
pub struct Arguments {
    /// The process, or any of its threads
    #[arg(value_parser = clap::value_parser!(i32).range(1..), required_unless_present = "named")]
    pid: Option<i32>,
    /// The same, as other commands take it
    #[arg(short = 'p', long = "pid", value_name = "PID", value_parser = clap::value_parser!(i32).range(1..), conflicts_with = "pid")]
    named: Option<i32>,
    /// Look this many times, or until Ctrl-C, and count each stack's hits
    #[arg(short = 'n', long, value_name = "TIMES", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
    count: u32,
    /// The time from one look to the next: seconds, or with a unit
    #[arg(long, value_name = "TIME", default_value = "10ms", value_parser = parse_interval)]
    interval: u64,
}

fn parse_interval(text: &str) -> Result<u64> {
    let unit = if text.ends_with('s') { "" } else { "s" };
    time_ranges::parse_duration(&format!("{text}{unit}"))
}

pub fn run(Arguments { pid, named, count, interval }: Arguments) -> Result<()> {
    let pid = pid.or(named).context("name a process")?;
    let options = Options {
        sampler: Sampler::Ptrace,
        weighing: Weighing::Snapshots(count),
        rate: Some(Rate::Period(interval)),
        stacks: Stacks::Copied(Stacks::MAX_COPY),
        ..Options::default()
    };
    let target = Target { scope: Scope::Processes(vec![pid]), ..Target::default() };
    let prepared = Prepared::new(target, &options, Default::default())?;
    prepared.notices.iter().for_each(output::say);
    let mut session = prepared.start()?;
    let objects =
        Objects::new(SymbolOptions { held: Arc::clone(&session.held), ..default_symbols() });
    let fold = FoldOptions { max_frames: usize::MAX, by_thread: true, ..FoldOptions::default() };
    let profile = plumb_pipeline::fold(&mut session, &objects, &Default::default(), fold);
    output::warn(session.end()?.warnings);
    let profile = profile?;
    ensure!(!profile.contexts.is_empty(), "process {pid} ended before its stacks were read");

    let sites =
        Sites::new(&profile, &objects, Detail { inlines: Inlines::InUserCode, lines: true });
    output::warn(profile.stacks.shortfalls());
    output::warn(file_warnings(&objects));
    let stacks = shared_stacks(&profile, &sites, count > 1);
    let printed = output::print(ThreadStacksText { stacks: &stacks, counts_hits: count > 1 });
    output::leave_to_exit((stacks, sites, objects));
    printed
}
