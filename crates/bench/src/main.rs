//! Measures plumb beside its peers, on recordings that it makes itself. See docs/performance.md.

mod annotate;
mod calls;
mod cases;
mod fleet;
mod funccount;
mod html;
mod itrace;
mod ltrace;
mod neighbours;
mod netconsole;
mod oops;
mod runner;
mod scale;
mod screens;
mod start;
mod svg;
mod tracepoints;

use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, ValueEnum};

use cases::Row;
use runner::Runner;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Case {
    /// `report` with call trees, for which perf needs about 10 GB
    Report,
    /// `report --no-children -g none`
    Flat,
    Script,
    /// The first screen of `report --tui`
    Browser,
    /// `procs -b` beside top
    Procs,
    /// The size of the HTML report, and how soon Chromium can use it
    Html,
    /// `script` and `sched timehist` on tracepoints, and `script` on a trace.dat
    Tracepoints,
    /// `script` on DWARF stacks of a Rust program
    Inlines,
    /// The size of a recording with DWARF stacks
    Size,
    /// From a recording to a flame graph, beside `perf script` and inferno
    Svg,
    /// What recording costs the workload
    Slowdown,
    /// Ten times the samples
    Scaling,
    /// Ten million samples, and very many processes, mappings and functions
    Scale,
    /// `strace` on each engine
    Strace,
    /// `stack` beside `gdb -batch`
    Stack,
    /// What the ptrace sampler costs the workload
    Ptrace,
    /// `stat true`, `record true`, and attaching to 2,000 threads
    Start,
    /// `ltrace -c` and the full trace beside ltrace
    Ltrace,
    /// `bpf funccount` on a short command, beside bpftrace
    Funccount,
    /// `annotate --stdio` of one function of a large Rust program
    Annotate,
    /// `oops` beside decode_stacktrace.sh, for which it downloads 1 GB once, and on a log of 1 GB
    Oops,
    /// `netconsole listen` at 50,000 messages a second
    Netconsole,
    /// Decoding Intel PT
    Itrace,
    /// `report` of a large callgrind file, beside callgrind_annotate
    Callgrind,
    /// `script` of an LTTng trace, beside babeltrace2
    Ctf,
    /// What the daemon takes in 20 minutes beside a busy workload
    Daemon,
    /// An hour's flame graph of 200 hosts, from a local store and from ClickHouse
    Fleet,
}

/// Measures plumb beside its peers, and fails if a target is missed.
#[derive(Parser)]
struct Arguments {
    /// [default: all]
    cases: Vec<Case>,
}

fn main() -> Result<ExitCode> {
    let Arguments { cases } = Arguments::parse();
    let runner = Runner::new()?;
    println!("{}", runner.output(&["perf", "--version"])?);
    println!("| Work | Peer | plumb | Result | Target | Holds |\n|---|---|---|---|---|---|");
    let mut all_hold = true;
    for case in
        Case::value_variants().iter().filter(|case| cases.is_empty() || cases.contains(case))
    {
        let rows = match case {
            Case::Report => cases::report(&runner)?,
            Case::Flat => cases::flat_report(&runner)?,
            Case::Script => cases::script(&runner)?,
            Case::Browser => screens::browser(&runner)?,
            Case::Procs => screens::procs(&runner)?,
            Case::Html => html::rows(&runner)?,
            Case::Tracepoints => tracepoints::rows(&runner)?,
            Case::Inlines => cases::inlines(&runner)?,
            Case::Size => cases::size(&runner)?,
            Case::Svg => svg::rows(&runner)?,
            Case::Slowdown => cases::slowdown(&runner)?,
            Case::Strace => calls::rows(&runner)?,
            Case::Stack => cases::stack(&runner)?,
            Case::Ptrace => cases::ptrace(&runner)?,
            Case::Start => start::rows(&runner)?,
            Case::Ltrace => ltrace::rows(&runner)?,
            Case::Funccount => funccount::rows(&runner)?,
            Case::Annotate => annotate::rows(&runner)?,
            Case::Oops => oops::rows(&runner)?,
            Case::Netconsole => netconsole::rows(&runner)?,
            Case::Itrace => itrace::rows(&runner)?,
            Case::Callgrind => neighbours::callgrind(&runner)?,
            Case::Ctf => neighbours::ctf(&runner)?,
            Case::Daemon => fleet::daemon(&runner)?,
            Case::Fleet => fleet::hour(&runner)?,
            Case::Scale => scale::rows(&runner)?,
            Case::Scaling => cases::scaling(&runner)?,
        };
        for Row { work, peer, plumb, result, target, holds } in rows {
            println!(
                "| {work} | {peer} | {plumb} | {result} | {target} | {} |",
                if holds { "yes" } else { "**no**" }
            );
            all_hold &= holds;
        }
    }
    Ok(if all_hold { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
