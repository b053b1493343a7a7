//! `plumb bench internals`: the parts of plumb itself that decide how soon a recording starts.

use std::time::Instant;

use anyhow::Result;
use clap::Args;
use plumb_model::Mean;
use plumb_model::attr::field;
use plumb_model::record::{self, kind};
use plumb_model::{Attr, Endian, Event, Mode, Put, RawRecord, Record, Recording};
use plumb_perfdata::Writer;
use plumb_record::{CountOptions, ReadyCounters, Remote, Scope, Target, describe_processes};

use super::{Benchmark, Collection, Entry, Settings, up_to};
use crate::inject::{Changes, inject};
use crate::output::print;

pub const COLLECTION: Collection = Collection {
    name: "internals",
    about: "Parts of plumb itself",
    benchmarks: &[
        Entry::new::<Synthesize>("synthesize", "Describe a running process"),
        Entry::new::<KallsymsParse>("kallsyms-parse", "Read the kernel's symbols"),
        Entry::new::<InjectBuildId>("inject-build-id", "Add build ids to a recording"),
        Entry::new::<OpenClose>("evlist-open-close", "Open and close events"),
    ],
};

const MAX_ITERATIONS: u64 = 1_000_000;

/// The mean seconds of `work`, times `scale`.
fn time(iterations: u32, scale: f64, mut work: impl FnMut() -> Result<()>) -> Result<Mean> {
    let once = |_| {
        let started = Instant::now();
        work().map(|()| started.elapsed().as_secs_f64() * scale)
    };
    Ok(Mean::of(&(0..iterations).map(once).collect::<Result<Vec<_>>>()?).unwrap_or_default())
}

fn print_average(what: &str, Mean { value, error }: Mean, unit: &str) -> Result<()> {
    print(format_args!("  Average {what} took: {value:.3} {unit} (+- {error:.3} {unit})\n"))
}

fn own_pid() -> i32 {
    std::process::id() as i32
}

fn records_in(mut bytes: &[u8]) -> impl Iterator<Item = RawRecord<'_>> {
    std::iter::from_fn(move || {
        RawRecord::parse(bytes, Endian::default())
            .ok()?
            .inspect(|raw| bytes = &bytes[raw.stride()..])
    })
}

#[derive(Args)]
struct Synthesize {
    /// Times to describe plumb's own process
    #[arg(short = 'i', long, value_name = "N", default_value_t = 1000, value_parser = up_to::<u32>(MAX_ITERATIONS))]
    single_iterations: u32,
}

impl Benchmark for Synthesize {
    fn run(self, _: Settings) -> Result<()> {
        let mut counts = Vec::new();
        let mean = time(self.single_iterations, 1e6, || {
            counts.push(records_in(&describe_processes(&[own_pid()])).count() as f64);
            Ok(())
        })?;
        let Mean { value, error } = Mean::of(&counts).unwrap_or_default();
        print_average("synthesis", mean, "usec")?;
        print(format_args!(
            "  Average num. events: {value:.3} (+- {error:.3})\n  Average time per event {:.3} usec\n",
            mean.value / value
        ))
    }
}

#[derive(Args)]
struct KallsymsParse {
    /// Times to read them
    #[arg(short, long, value_name = "N", default_value_t = 100, value_parser = up_to::<u32>(MAX_ITERATIONS))]
    iterations: u32,
}

impl Benchmark for KallsymsParse {
    fn run(self, _: Settings) -> Result<()> {
        print_average(
            "kallsyms__parse",
            time(self.iterations, 1e3, || crate::kallsyms::look_up(&[]).map(drop))?,
            "ms",
        )
    }
}

#[derive(Args)]
struct InjectBuildId {
    /// Times to copy the recording
    #[arg(short, long, value_name = "N", default_value_t = 100, value_parser = up_to::<u32>(MAX_ITERATIONS))]
    iterations: u32,
    /// Samples in each of plumb's own mappings
    #[arg(short, long, value_name = "N", default_value_t = 100, value_parser = up_to::<u32>(MAX_ITERATIONS))]
    nr_samples: u32,
}

impl Benchmark for InjectBuildId {
    fn run(self, _: Settings) -> Result<()> {
        let (directory, mut recording) = (tempfile::tempdir()?, Recording::default());
        let attr =
            Attr { sample_type: field::IP | field::TID, ..plumb_pmu::Selector::cpu_clock().attr };
        recording.add_event(Event { name: attr.derived_name(), attr, ids: Vec::new() });
        let mappings = describe_processes(&[own_pid()]);
        let mut records = mappings.clone();
        for raw in records_in(&mappings) {
            let Ok(Record::Mmap(mmap)) = Record::decode(raw) else { continue };
            for _ in 0..self.nr_samples {
                record::encode(&mut records, kind::SAMPLE, Mode::User as u16, |out| {
                    out.put_u64(mmap.start);
                    [mmap.pid, mmap.tid].into_iter().for_each(|id| out.put_u32(id as u32));
                });
            }
        }
        let [from, to] = ["from", "to"].map(|name| directory.path().join(name));
        let mut writer = Writer::create(&from, &recording)?;
        writer.write_round(records).and_then(|()| writer.finish(&recording))?;
        let changes = Changes { build_ids: true, ..Changes::default() };
        print_average(
            "build-id injection",
            time(self.iterations, 1e3, || inject(&from, &to, changes))?,
            "msec",
        )
    }
}

#[derive(Args)]
struct OpenClose {
    /// The events, which are opened on plumb's own thread
    #[arg(short, long, value_name = "LIST", default_value = "dummy")]
    event: String,
    /// How many copies of them
    #[arg(short, long, value_name = "N", default_value_t = 1, value_parser = up_to::<usize>(10_000))]
    nr_events: usize,
    /// Times to open and close them
    #[arg(short, long, value_name = "N", default_value_t = 100, value_parser = up_to::<u32>(MAX_ITERATIONS))]
    iterations: u32,
}

impl Benchmark for OpenClose {
    fn run(self, _: Settings) -> Result<()> {
        let events = vec![plumb_pmu::Host::default().parse(&self.event)?; self.nr_events].concat();
        print(format_args!(
            "  Number of events:\t{}\n  Number of iterations:\t{}\n",
            events.len(),
            self.iterations
        ))?;
        let (target, options) = (
            Target { scope: Scope::Threads(vec![own_pid()]), ..Target::default() },
            CountOptions { events, ..CountOptions::default() },
        );
        let open =
            || Ok(ReadyCounters::open(target.clone(), &options, &Remote::default()).map(drop)?);
        print_average("open-close", time(self.iterations, 1e6, open)?, "usec")
    }
}
