//! The flags that `record` and `profile` share.

use anyhow::{Context, Result, bail};
use clap::Args;
use plumb_model::attr::field;
use plumb_pmu::{Rate, Stacks};
use plumb_record::{Options, Sampler, Scope, Target, Weighing};

use crate::config::Config;
use crate::events::EventArguments;
use crate::target::TargetArguments;

// What to sample, and how.
#[derive(Args)]
pub struct Sampling {
    #[command(flatten)]
    pub events: EventArguments,
    /// Samples a second, or max [default: 4000, or with ptrace 250]
    #[arg(short = 'F', long, value_name = "HZ", value_parser = parse_frequency, conflicts_with = "count")]
    freq: Option<Rate>,
    /// Take a sample once in this many events
    #[arg(short, long, value_name = "EVENTS", value_parser = clap::value_parser!(u64).range(1..1 << 63))]
    count: Option<u64>,
    /// How to get stacks: fp follows frame pointers; dwarf[,SIZE] unwinds a copy of up to SIZE bytes;
    /// lbr asks the hardware
    #[arg(long, value_name = "METHOD", value_parser = parse_call_graph)]
    pub call_graph: Option<Stacks>,
    /// Weigh time off the CPU too, with each wait under the stack that waited
    #[arg(long, conflicts_with_all = ["events", "cgroup", "group", "all_user", "all_kernel", "cputype"])]
    pub wall: bool,
    /// How to take samples: auto uses perf_event_open, or ptrace where that is forbidden
    #[arg(long, value_name = "auto|perf|ptrace", default_value = "auto", value_parser = parse_sampler)]
    sampler: Sampler,
    /// The size of each CPU's buffer, in pages or with a unit such as 16M; after a comma, that of a hardware trace
    #[arg(short, long, value_name = "SIZE", value_parser = parse_ring_sizes)]
    mmap_pages: Option<[Option<usize>; 2]>,
    #[command(flatten)]
    pub target: TargetArguments,
}

impl Sampling {
    pub fn resolve(&self, stacks: Stacks) -> Result<(Target, Options)> {
        self.resolve_or(if self.events.is_empty() { "" } else { "cycles" }, stacks)
    }

    /// With `usual_event` if there is no -e.
    pub fn resolve_or(&self, usual_event: &str, stacks: Stacks) -> Result<(Target, Options)> {
        let target = self.target.resolve(self.events.has_cgroups())?;
        let options = Options {
            fields: if target.scope == Scope::Machine || target.cpus.is_some() {
                field::CPU
            } else {
                0
            },
            sampler: self.sampler,
            weighing: if self.wall { Weighing::WallClock } else { Weighing::Events },
            events: self.events.resolve(usual_event, "")?,
            rate: self.freq.or(self.count.map(Rate::Period)),
            stacks,
            ring_size: self.mmap_pages.and_then(|[size, _]| size),
            trace_size: self.mmap_pages.and_then(|[_, size]| size),
            ..Options::default()
        };
        Ok((target, options))
    }
}

fn parse_frequency(text: &str) -> Result<Rate> {
    match text.parse() {
        Ok(rate @ 1..) => Ok(Rate::Frequency(rate)),
        _ if text == "max" => Ok(Rate::Highest),
        _ => bail!("give a number above zero, or max"),
    }
}

pub fn parse_call_graph(text: &str) -> Result<Stacks> {
    match text.split_once(',') {
        None if text == "fp" => Ok(Stacks::FramePointers),
        None if text == "dwarf" => Ok(Stacks::Copied(Stacks::DEFAULT_COPY)),
        Some(("dwarf", size)) => (size.parse().ok().and_then(Stacks::copied)).with_context(|| {
            format!("the kernel copies from 1 to {} bytes of a stack", Stacks::MAX_COPY)
        }),
        None if text == "lbr" => Ok(Stacks::BranchRecords),
        _ => bail!("the methods are fp, lbr and dwarf[,SIZE]"),
    }
}

/// A number of bytes, with one of the units B, K, M and G.
pub fn size_with_unit(text: &str) -> Option<u64> {
    let units = [('B', 1), ('K', 1 << 10), ('M', 1 << 20), ('G', 1 << 30)];
    units.into_iter().find_map(|(letter, unit)| {
        text.strip_suffix([letter, letter.to_ascii_lowercase()])?
            .parse::<u64>()
            .ok()?
            .checked_mul(unit)
    })
}

pub fn parse_ring_size(text: &str) -> Result<usize> {
    const LARGEST: u64 = 1 << 30;
    let pages = || text.parse::<u64>().ok()?.checked_mul(rustix::param::page_size() as u64);
    let size = size_with_unit(text).or_else(pages).filter(|size| (1..=LARGEST).contains(size));
    size.map(|size| size as usize).context("give a number of pages, or a size from 4K to 1G")
}

fn parse_ring_sizes(text: &str) -> Result<[Option<usize>; 2]> {
    Ok(match text.split_once(',') {
        None => [Some(parse_ring_size(text)?), None],
        Some(("", trace)) => [None, Some(parse_ring_size(trace)?)],
        Some((ring, trace)) => [Some(parse_ring_size(ring)?), Some(parse_ring_size(trace)?)],
    })
}

fn parse_sampler(text: &str) -> Result<Sampler> {
    Ok(match text {
        "auto" => Sampler::Auto,
        "perf" => Sampler::Perf,
        "ptrace" => Sampler::Ptrace,
        _ => bail!("the samplers are auto, perf and ptrace"),
    })
}

/// What `-g` means.
pub fn usual_stacks(config: &Config) -> Stacks {
    let size =
        config.parsed("call-graph.dump-size", |size| parse_call_graph(&format!("dwarf,{size}")));
    let method = ["call-graph.record-mode", "record.call-graph"]
        .into_iter()
        .find_map(|key| config.parsed(key, parse_call_graph));
    let dwarf = Stacks::Copied(Stacks::DEFAULT_COPY);
    method.filter(|method| *method != dwarf).or(size).unwrap_or(dwarf)
}
