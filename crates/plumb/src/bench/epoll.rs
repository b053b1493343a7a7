//! `plumb bench epoll`.

use std::time::Duration;

use anyhow::Result;
use clap::Args;
use plumb_microbench::epoll::{self, Load, MAX_NESTING, Waiting};
use plumb_microbench::machine;
use plumb_model::Mean;

use super::layout::{addresses, run_summary, throughput};
use super::{Benchmark, Collection, Entry, MAX_SECONDS, MAX_TASKS, Settings, none_or_up_to, up_to};
use crate::output::{print, say};

pub const COLLECTION: Collection = Collection {
    name: "epoll",
    about: "Threads that share epoll instances",
    benchmarks: &[
        Entry::new::<Wait>("wait", "Take events, while another thread causes them"),
        Entry::new::<Control>("ctl", "Add, change and remove descriptors"),
    ],
};

const MAX_DESCRIPTORS: u64 = 1 << 20;

#[derive(Args)]
struct Common {
    /// Threads [default: one for each CPU; in `wait`, less one for the writer]
    #[arg(short, long, value_name = "N", value_parser = up_to::<usize>(MAX_TASKS))]
    threads: Option<usize>,
    /// How long to run
    #[arg(short, long, value_name = "SECONDS", default_value_t = 8, value_parser = up_to::<u64>(MAX_SECONDS))]
    runtime: u64,
    /// Descriptors of each thread
    #[arg(short = 'f', long, value_name = "N", default_value_t = 64)]
    #[arg(value_parser = up_to::<usize>(MAX_DESCRIPTORS))]
    nfds: usize,
    /// Also watch a chain of this many idle instances
    #[arg(short = 'N', long, value_name = "N", default_value_t = 0)]
    #[arg(value_parser = none_or_up_to::<u32>(MAX_NESTING.into()))]
    nested: u32,
    /// Do not bind each thread to a CPU
    #[arg(short, long)]
    noaffinity: bool,
    /// Take descriptors, and in `ctl` operations, at random
    #[arg(short = 'R', long)]
    randomize: bool,
    /// Describe the set-up
    #[arg(short, long)]
    verbose: bool,
}

impl Common {
    fn load(&self, spare_cpus: usize) -> Result<Load> {
        let threads = self.threads.unwrap_or((machine::cpus()?.len() - spare_cpus).max(1));
        if self.verbose {
            say(format_args!(
                "{threads} threads, {}; {} descriptors in all, taken {}; nesting {}",
                if self.noaffinity { "on any CPU" } else { "each bound to a CPU" },
                threads * self.nfds,
                if self.randomize { "at random" } else { "in order" },
                self.nested
            ));
        }
        Ok(Load {
            threads,
            descriptors: self.nfds,
            nesting: self.nested,
            pinned: !self.noaffinity,
            random: self.randomize,
            runtime: Duration::from_secs(self.runtime),
        })
    }

    fn plan(&self) -> String {
        format!("{} file-descriptors for {} secs", self.nfds, self.runtime)
    }
}

#[derive(Args)]
struct Wait {
    #[command(flatten)]
    common: Common,
    /// Give each thread an instance of its own
    #[arg(short, long)]
    multiq: bool,
    /// Poll, and never sleep
    #[arg(short = 'B', long)]
    nonblocking: bool,
    /// Be told of edges (EPOLLET), not levels
    #[arg(short = 'E', long)]
    edge: bool,
    /// Watch a descriptor anew after each event (EPOLLONESHOT)
    #[arg(short = 'S', long)]
    oneshot: bool,
}

impl Benchmark for Wait {
    fn run(self, _: Settings) -> Result<()> {
        let load = self.common.load(1)?;
        let how = if self.oneshot { " (EPOLLONESHOT semantics)" } else { "" };
        let (threads, plan) = (load.threads, self.common.plan());
        run_summary(format_args!("{threads} threads monitoring{how} on {plan}"))?;
        let waiting = Waiting {
            instance_each: self.multiq,
            nonblocking: self.nonblocking,
            edge_triggered: self.edge,
            one_shot: self.oneshot,
        };
        throughput(&epoll::wait(load, waiting)?, false, |index, addresses, rate| {
            format!("[thread {index:2}] fdmap: {addresses} [ {rate:04} ops/sec ]")
        })
    }
}

#[derive(Args)]
struct Control {
    #[command(flatten)]
    common: Common,
}

impl Benchmark for Control {
    fn run(self, _: Settings) -> Result<()> {
        let load = self.common.load(0)?;
        let (threads, plan) = (load.threads, self.common.plan());
        run_summary(format_args!("{threads} threads doing epoll_ctl ops {plan}"))?;
        let workers = epoll::control(load)?.workers;
        for (index, worker) in workers.iter().enumerate() {
            let [added, changed, removed] = worker.operations;
            let counts = match load.descriptors {
                // The stray `s` is in perf's layout.
                1 => format!("add: {added:04}; mod: {changed:04}; del: {removed:04}s ops"),
                _ => format!("add: {added:04} ops; mod: {changed:04} ops; del: {removed:04} ops"),
            };
            print(format_args!("[thread {index:2}] fdmap: {} [ {counts} ]\n", addresses(worker)))?;
        }
        print("\n")?;
        for (index, name) in ["ADD", "MOD", "DEL"].into_iter().enumerate() {
            let counts =
                Mean::from_iter(workers.iter().map(|worker| worker.operations[index] as f64));
            let (mean, percent) = (counts.value as u64, counts.percent_error());
            print(format_args!("Averaged {mean} {name} operations (+- {percent:.2}%)\n"))?;
        }
        Ok(())
    }
}
