//! The flags that choose among a recording's samples.

use std::collections::BTreeSet;
use std::fs;
use std::ops::RangeInclusive;

use anyhow::{Context, Result, anyhow, ensure};
use clap::Args;
use plumb_model::Recording;
use plumb_model::attr::field;
use plumb_pipeline::{Filter, Switches, Window};

use crate::time_ranges;

#[derive(Args)]
#[command(
    next_help_heading = "Filters (a LIST is comma-separated; file://FILE stands for the lines of a file)"
)]
pub struct Selection {
    #[command(flatten)]
    names: NameFilters,
    /// Only these processes
    #[arg(long, value_name = "LIST")]
    pid: Option<String>,
    /// Only these threads
    #[arg(long, value_name = "LIST")]
    tid: Option<String>,
    /// Only these CPUs, such as 0,4-7
    #[arg(short = 'C', long, value_name = "CPUS")]
    cpu: Option<String>,
    /// Only these times: START,STOP in seconds, or parts such as 10%/2 and 0%-25%
    #[arg(long, value_name = "RANGES")]
    pub time: Option<String>,
    #[command(flatten)]
    switches: SwitchArguments,
}

#[derive(Args)]
pub struct NameFilters {
    /// Only threads with these names
    #[arg(short, long, value_name = "LIST")]
    comms: Option<String>,
    /// Only code in these objects
    #[arg(long, value_name = "LIST")]
    dsos: Option<String>,
    /// Only code in these functions, or at these addresses
    #[arg(short = 'S', long, value_name = "LIST")]
    symbols: Option<String>,
}

#[derive(Args)]
pub struct SwitchArguments {
    /// Take nothing until this one of the events
    #[arg(long, value_name = "EVENT")]
    pub switch_on: Option<String>,
    /// Take nothing after this one, until the other comes again
    #[arg(long, value_name = "EVENT")]
    pub switch_off: Option<String>,
    /// Take those two events too
    #[arg(long)]
    show_on_off_events: bool,
}

impl SwitchArguments {
    pub fn by_name(&self) -> Switches<String> {
        Switches::new(self.switch_on.clone(), self.switch_off.clone(), self.show_on_off_events)
    }

    pub fn among(&self, recording: &Recording) -> Result<Switches<usize>> {
        let index = |name: &String| {
            let found = recording.events().iter().position(|event| event.name == *name);
            found.with_context(|| {
                format!("{name} cannot be a switch, as it is not among the events that `plumb evlist` names")
            })
        };
        let [on, off] =
            [&self.switch_on, &self.switch_off].map(|name| name.as_ref().map(index).transpose());
        Ok(Switches::new(on?, off?, self.show_on_off_events))
    }
}

impl NameFilters {
    pub fn filter(&self) -> Result<Filter> {
        // Reports pad an address with zeros, and it should match as they show it.
        let plain = |symbol: String| match symbol
            .strip_prefix("0x")
            .map(|digits| u64::from_str_radix(digits, 16))
        {
            Some(Ok(address)) => format!("{address:#x}"),
            _ => symbol,
        };
        Ok(Filter {
            comms: items(&self.comms)?,
            objects: items(&self.dsos)?,
            symbols: items(&self.symbols)?.into_iter().map(plain).collect(),
            ..Filter::default()
        })
    }
}

impl Selection {
    pub fn filter(&self) -> Result<Filter> {
        let ids = |list: &Option<String>, flag: &str| -> Result<BTreeSet<i32>> {
            let number = |id: String| {
                id.parse().map_err(|_| anyhow!("{flag} takes numbers, and '{id}' is not one"))
            };
            items(list)?.into_iter().map(number).collect()
        };
        Ok(Filter {
            pids: ids(&self.pid, "--pid")?,
            tids: ids(&self.tid, "--tid")?,
            ..self.names.filter()?
        })
    }

    pub fn window(&self, recording: &Recording) -> Result<Window> {
        let is_sampled = |field| {
            recording
                .events()
                .iter()
                .all(|event| event.attr.samples(field) || event.attr.is_dummy())
        };
        let mut window = Window { switches: self.switches.among(recording)?, ..Window::default() };
        ensure!(
            self.pid.is_none() && self.tid.is_none() || is_sampled(field::TID),
            "--pid and --tid need samples that name their thread, and these do not; try --comms"
        );
        if let Some(list) = &self.cpu {
            ensure!(
                is_sampled(field::CPU),
                "-C needs samples that name their CPU{}",
                advice_for_cpus(recording)
            );
            let ranges: Option<_> = list.split(',').map(cpu_range).collect();
            window.cpus =
                ranges.with_context(|| format!("-C takes CPUs such as 0,4-7, not '{list}'"))?;
        }
        if let Some(text) = &self.time {
            ensure!(
                is_sampled(field::TIME),
                "--time needs samples that have a time, and these have none"
            );
            window.times = time_ranges::parse(text, recording.sample_times)?;
        }
        Ok(window)
    }
}

pub fn advice_for_cpus(recording: &Recording) -> &'static str {
    if recording.imported.is_some() { "" } else { "; record with --sample-cpu" }
}

fn cpu_range(text: &str) -> Option<RangeInclusive<u32>> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    Some(first.trim().parse().ok()?..=last.trim().parse().ok()?).filter(|range| !range.is_empty())
}

pub fn items(list: &Option<String>) -> Result<BTreeSet<String>> {
    let Some(list) = list else { return Ok(BTreeSet::new()) };
    let mut items = BTreeSet::new();
    for item in list.split(',') {
        match item.strip_prefix("file://") {
            Some(path) => {
                let text = fs::read_to_string(path)
                    .with_context(|| format!("cannot read the list {path}"))?;
                items.extend(
                    text.trim_start_matches('\u{feff}')
                        .split(['\r', '\n'])
                        .map(|line| line.trim().to_owned()),
                );
            }
            None => _ = items.insert(item.trim().to_owned()),
        }
    }
    items.remove("");
    // An empty set would let everything through.
    ensure!(!items.is_empty(), "the list '{list}' names nothing");
    Ok(items)
}
