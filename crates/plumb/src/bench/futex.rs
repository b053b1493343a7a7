//! `plumb bench futex`.

use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Args;
use plumb_microbench::futex::{self, Release, Sleepers, Threads};
use plumb_microbench::machine;
use plumb_model::Mean;

use super::layout::{run_summary, throughput};
use super::{Benchmark, Collection, Entry, MAX_SECONDS, MAX_TASKS, Settings, up_to};
use crate::output::print;

pub const COLLECTION: Collection = Collection {
    name: "futex",
    about: "The kernel's futex calls",
    benchmarks: &[
        Entry::new::<Hash>("hash", "Look futexes up, from many threads"),
        Entry::new::<Wake>("wake", "Wake sleeping threads"),
        Entry::new::<WakeParallel>("wake-parallel", "Wake sleeping threads, from several at once"),
        Entry::new::<Requeue>("requeue", "Move sleeping threads to another futex"),
        Entry::new::<LockPi>("lock-pi", "Take turns at a lock with priority inheritance"),
    ],
};

const MAX_FUTEXES: u64 = 1 << 24;

#[derive(Args)]
struct Common {
    /// Threads [default: one for each CPU]
    #[arg(short, long, value_name = "N", value_parser = up_to::<usize>(MAX_TASKS))]
    threads: Option<usize>,
    /// Use futexes that other processes could share
    #[arg(short = 'S', long)]
    shared: bool,
    /// Leave out the line for each thread or run
    #[arg(short, long)]
    silent: bool,
    /// Keep all of the process's pages in memory
    #[arg(short, long)]
    mlockall: bool,
}

impl Common {
    fn prepare(&self) -> Result<Threads> {
        if self.mlockall {
            machine::lock_memory()?;
        }
        Ok(Threads { count: self.threads.unwrap_or(machine::cpus()?.len()), shared: self.shared })
    }

    fn scope(&self) -> &'static str {
        if self.shared { "shared" } else { "private" }
    }

    /// Calls `run` for each repeat, prints its line, and returns all of the milliseconds that it gave.
    fn repeat(
        &self,
        settings: Settings,
        mut run: impl FnMut() -> Result<(String, Vec<Release>)>,
    ) -> Result<Mean> {
        let mut times = Vec::new();
        for number in 1..=settings.repeat {
            let (line, releases) = run()?;
            times.extend(releases.iter().map(milliseconds));
            if !self.silent {
                print(format_args!("[Run {number}]: {line}\n"))?;
            }
        }
        Ok(Mean::from_iter(times))
    }
}

fn milliseconds(release: &Release) -> f64 {
    release.elapsed.as_secs_f64() * 1e3
}

fn mean_time(times: Mean) -> String {
    format!("{:.4} ms (+-{:.2}%)", times.value, times.percent_error())
}

#[derive(Args)]
struct Hash {
    #[command(flatten)]
    common: Common,
    /// Futexes of each thread
    #[arg(short, long, value_name = "N", default_value_t = 1024, value_parser = up_to::<usize>(MAX_FUTEXES))]
    futexes: usize,
    /// How long to run
    #[arg(short, long, value_name = "SECONDS", default_value_t = 10, value_parser = up_to::<u64>(MAX_SECONDS))]
    runtime: u64,
}

impl Benchmark for Hash {
    fn run(self, _: Settings) -> Result<()> {
        let Self { common, futexes, runtime } = self;
        let threads = common.prepare()?;
        run_summary(format_args!(
            "{} threads, each operating on {futexes} [{}] futexes for {runtime} secs",
            threads.count,
            common.scope()
        ))?;
        let run = futex::hash(threads, futexes, Duration::from_secs(runtime))?;
        let noun = if futexes == 1 { "futex" } else { "futexes" };
        throughput(&run, common.silent, |index, addresses, rate| {
            format!("[thread {index:2}] {noun}: {addresses} [ {rate} ops/sec ]")
        })
    }
}

#[derive(Args)]
struct LockPi {
    #[command(flatten)]
    common: Common,
    /// Give each thread a lock of its own
    #[arg(short = 'M', long)]
    multi: bool,
    /// How long to run
    #[arg(short, long, value_name = "SECONDS", default_value_t = 10, value_parser = up_to::<u64>(MAX_SECONDS))]
    runtime: u64,
}

impl Benchmark for LockPi {
    fn run(self, _: Settings) -> Result<()> {
        let Self { common, multi, runtime } = self;
        let threads = common.prepare()?;
        let count = threads.count;
        run_summary(format_args!(
            "{count} threads doing pi lock/unlock pairing for {runtime} secs"
        ))?;
        let run = futex::lock_pi(threads, multi, Duration::from_secs(runtime))?;
        throughput(&run, common.silent, |index, address, rate| {
            format!("[thread {index:3}] futex: {address} [ {rate} ops/sec ]")
        })
    }
}

#[derive(Args)]
struct Wake {
    #[command(flatten)]
    common: Common,
    /// Threads to wake in each call
    #[arg(short = 'w', long, value_name = "N", default_value_t = 1, value_parser = up_to::<usize>(MAX_TASKS))]
    nwakes: usize,
}

impl Benchmark for Wake {
    fn run(self, settings: Settings) -> Result<()> {
        let Self { common, nwakes } = self;
        let threads = common.prepare()?;
        let (count, sleepers) = (threads.count, Sleepers::new(threads));
        run_summary(format_args!(
            "blocking on {count} threads (at [{}] futex {:#x}), waking up {nwakes} at a time",
            common.scope(),
            sleepers.addresses().0
        ))?;
        let times = common.repeat(settings, || {
            let release = sleepers.wake(nwakes)?;
            let (woken, time) = (release.threads, milliseconds(&release));
            Ok((format!("Wokeup {woken} of {count} threads in {time:.4} ms"), vec![release]))
        })?;
        print(format_args!("Wokeup {count} of {count} threads in {}\n", mean_time(times)))
    }
}

#[derive(Args)]
struct WakeParallel {
    #[command(flatten)]
    common: Common,
    /// Threads that wake the others [default: one for each sleeper]
    #[arg(short = 'w', long, value_name = "N", value_parser = up_to::<usize>(MAX_TASKS))]
    nwakers: Option<usize>,
}

impl Benchmark for WakeParallel {
    fn run(self, settings: Settings) -> Result<()> {
        let threads = self.common.prepare()?;
        let (count, sleepers) = (threads.count, Sleepers::new(threads));
        let wakers = self.nwakers.unwrap_or(count).min(count);
        ensure!(
            count.is_multiple_of(wakers),
            "{wakers} wakers cannot share {count} threads equally; make -t a multiple of -w"
        );
        let share = count / wakers;
        run_summary(format_args!(
            "blocking on {count} threads (at [{}] futex {:#x}), \
             {wakers} threads waking up {share} at a time",
            self.common.scope(),
            sleepers.addresses().0
        ))?;
        let line = |times| {
            format!(
                "Avg per-thread latency (waking {share}/{count} threads) in {}",
                mean_time(times)
            )
        };
        let times = self.common.repeat(settings, || {
            let releases = sleepers.wake_in_parallel(wakers)?;
            Ok((line(Mean::from_iter(releases.iter().map(milliseconds))), releases))
        })?;
        print(line(times) + "\n")
    }
}

#[derive(Args)]
struct Requeue {
    #[command(flatten)]
    common: Common,
    /// Threads to move in each call
    #[arg(short = 'q', long, value_name = "N", default_value_t = 1, value_parser = up_to::<usize>(MAX_TASKS))]
    nrequeue: usize,
    /// Move them all in one call
    #[arg(short = 'B', long)]
    broadcast: bool,
    /// Move them to a lock with priority inheritance
    #[arg(short, long)]
    pi: bool,
}

impl Benchmark for Requeue {
    fn run(self, settings: Settings) -> Result<()> {
        let threads = self.common.prepare()?;
        let (count, sleepers) = (threads.count, Sleepers::new(threads));
        let at_once = if self.broadcast { count } else { self.nrequeue.min(count) };
        let (from, to) = sleepers.addresses();
        run_summary(format_args!(
            "Requeuing {count} threads (from [{}] {from:#x} to {}{to:#x}), {at_once} at a time",
            self.common.scope(),
            if self.pi { "PI " } else { "" }
        ))?;
        let times = self.common.repeat(settings, || {
            let release = sleepers.requeue(at_once, self.pi)?;
            let Release { threads, calls, .. } = release;
            let moved = match self.pi {
                true => format!("Awoke and Requeued ({calls}+{})", threads - calls),
                false => format!("Requeued {threads}"),
            };
            let time = milliseconds(&release);
            Ok((format!("{moved} of {count} threads in {time:.4} ms"), vec![release]))
        })?;
        print(format_args!("Requeued {count} of {count} threads in {}\n", mean_time(times)))
    }
}
