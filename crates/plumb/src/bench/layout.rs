//! The parts of perf's layout that several benchmarks share.

use std::fmt::Display;
use std::time::Duration;

use anyhow::Result;
use plumb_microbench::{TimedRun, Worker};
use plumb_model::Mean;

use super::{Format, Settings};
use crate::output::print;

/// Prints a total time between a heading and further figures, or in the simple format alone.
pub fn total_time(settings: Settings, heading: &str, time: Duration, figures: &str) -> Result<()> {
    let seconds = format!("{}.{:03}", time.as_secs(), time.subsec_millis());
    match settings.format {
        Format::Default => {
            print(format_args!("{heading}\n     Total time: {seconds} [sec]\n{figures}"))
        }
        Format::Simple => print(format_args!("{seconds}\n")),
    }
}

pub fn microseconds_each(time: Duration, operations: u64) -> f64 {
    time.as_secs_f64() * 1e6 / operations as f64
}

/// The cost of an operation, and their rate.
pub fn rates(time: Duration, operations: u64) -> String {
    let each = microseconds_each(time, operations);
    format!("\n {each:14.6} usecs/op\n {:14} ops/sec\n", (1e6 / each) as u64)
}

pub fn run_summary(plan: impl Display) -> Result<()> {
    print(format_args!("Run summary [PID {}]: {plan}.\n\n", std::process::id()))
}

/// The address of a thread's one item, or of its first and last.
pub fn addresses<Count>(worker: &Worker<Count>) -> String {
    match worker.addresses {
        (first, last) if first == last => format!("{first:#x}"),
        (first, last) => format!("{first:#x} ... {last:#x}"),
    }
}

/// Prints the `line` for each thread's index, addresses and rate, unless `silent`; then their mean.
pub fn throughput(
    run: &TimedRun,
    silent: bool,
    line: impl Fn(usize, String, u64) -> String,
) -> Result<()> {
    let rate = |worker: &Worker| (worker.operations as f64 / run.elapsed.as_secs_f64()) as u64;
    if !silent {
        for (index, worker) in run.workers.iter().enumerate() {
            print(line(index, addresses(worker), rate(worker)) + "\n")?;
        }
        print("\n")?;
    }
    let rates = Mean::from_iter(run.workers.iter().map(|worker| rate(worker) as f64));
    print(format_args!(
        "Averaged {} operations/sec (+- {:.2}%), total secs = {}\n",
        rates.value as u64,
        rates.percent_error(),
        run.elapsed.as_secs()
    ))
}
