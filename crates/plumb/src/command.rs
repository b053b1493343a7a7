//! Every command, and the module that runs it.

use std::process::ExitCode;

use anyhow::Result;
use clap::{ArgMatches, Subcommand};

use crate::config::Config;
#[cfg(feature = "fleet")]
use crate::fleet;
#[cfg(feature = "sql")]
use crate::sql;
use crate::{
    annotate, archive, bench, bpf, buildid_cache, buildid_list, config, data, diff, doctor, evlist,
    export, ftrace, inject, kallsyms, kernel, klog, kvm, links, list, ltrace, manuals, memory,
    neighbours, probe, procs, profile, record, report, script, self_test, stack, stat, strace, top,
    trace, version,
};

// Defining every command's flags would take longer than `stat true` does.
#[derive(Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Record a program, list its hottest functions and write an HTML report
    #[command(after_help = "Example:\n  plumb profile -p 1234 sleep 10")]
    Profile(Box<profile::Arguments>),
    /// Sample a command, running processes or the whole machine into a perf.data file
    #[command(after_help = "Example:\n  plumb record -g -F 999 -- ./server --once")]
    Record(Box<record::Arguments>),
    /// Sum a recording's samples by function, or by other keys
    #[command(after_help = "Example:\n  plumb report --no-children --sort dso,symbol")]
    Report(Box<report::Arguments>),
    /// Show where in a function its samples fell, by instruction and line of source
    #[command(after_help = "Example:\n  plumb annotate --stdio -l parse_request")]
    Annotate(Box<annotate::Arguments>),
    /// Compare recordings, function by function
    #[command(
        after_help = "Example:\n  plumb diff --fail-above 5 --flame-graph diff.svg old.data new.data"
    )]
    Diff(Box<diff::Arguments>),
    /// Print a recording's samples one by one
    #[command(after_help = "Example:\n  plumb script -F comm,time,ip,sym")]
    Script(Box<script::Arguments>),
    /// Show the hottest functions of the machine or of running processes, live
    #[command(after_help = "Example:\n  plumb top -g -p 1234")]
    Top(Box<top::Arguments>),
    /// Show the table of processes, as top does, and profile the one that is chosen
    #[command(after_help = "Example:\n  plumb procs -b -n 1 -c")]
    Procs(procs::Arguments),
    /// Count the events of a command, running processes or the whole machine
    #[command(
        after_help = "Examples:\n  plumb stat -r 5 -e task-clock,page-faults -- make\n  plumb stat --compare './old input' './new input'"
    )]
    Stat(Box<stat::Arguments>),
    /// Print the system calls of a command or of running processes, as strace does
    #[command(
        after_help = "Examples:\n  plumb strace -f -e trace=%file -o calls.txt make\n  plumb strace -c -w --percentiles -p 1234"
    )]
    Strace(Box<strace::Arguments>),
    /// Print the library calls of a command or of running processes, as ltrace does
    #[command(
        after_help = "Examples:\n  plumb ltrace -f -e malloc+free -o calls.txt make\n  plumb ltrace -c -p 1234"
    )]
    Ltrace(Box<ltrace::Arguments>),
    /// Print system calls and tracepoints, as perf trace does
    #[command(
        after_help = "Examples:\n  plumb trace --duration 10 -p 1234\n  plumb trace -e open*,sched:sched_process_exec make"
    )]
    Trace(Box<trace::Arguments>),
    /// Record and analyse what the scheduler does
    #[command(after_help = kernel::sched::EXAMPLES)]
    Sched(Box<kernel::sched::Arguments>),
    /// Draw when each CPU and thread ran and waited, as SVG
    #[command(after_help = kernel::timechart::EXAMPLES)]
    Timechart(Box<kernel::timechart::Arguments>),
    /// Record and analyse the waits for the kernel's locks
    #[command(after_help = kernel::lock::EXAMPLES)]
    Lock(Box<kernel::lock::Arguments>),
    /// Record and analyse the kernel's allocations of memory
    #[command(after_help = kernel::kmem::EXAMPLES)]
    Kmem(Box<kernel::kmem::Arguments>),
    /// Record and analyse interrupts and work queues
    #[command(after_help = kernel::kwork::EXAMPLES)]
    Kwork(Box<kernel::kwork::Arguments>),
    /// Sample loads and stores, and tell where they found their data
    #[command(after_help = memory::EXAMPLES)]
    Mem(Box<memory::Arguments>),
    /// Find the cache lines that cores take from each other
    #[command(after_help = memory::c2c::EXAMPLES)]
    C2c(Box<memory::c2c::Arguments>),
    /// Count the megabytes through each PCIe root port of an Intel server
    #[command(after_help = "Example:\n  plumb iostat 0000:17 -I 1000 sleep 10")]
    Iostat(stat::metrics::IostatArguments),
    /// Sample virtual machines, and tell why they left their guests
    #[command(after_help = kvm::EXAMPLES)]
    Kvm(Box<kvm::Arguments>),
    /// Define probes in the kernel or in a program, and show what can be probed
    #[command(after_help = probe::EXAMPLES)]
    Probe(Box<probe::Arguments>),
    /// Run one of the kernel's own tracers: of its functions, of delays, or of block devices
    #[command(after_help = ftrace::EXAMPLES)]
    Ftrace(Box<ftrace::Arguments>),
    /// List the events that this machine has
    #[command(after_help = "Example:\n  plumb list --long-desc 'sched:*'")]
    List(list::Arguments),
    /// Convert a recording to a flame graph, or for another tool
    #[command(
        after_help = "Examples:\n  plumb export --format folded -o stacks.txt\n  plumb export --format pprof --comms server -o server.pb.gz"
    )]
    Export(Box<export::Arguments>),
    /// Query a recording's samples and stacks with SQL
    #[command(
        after_help = "Examples:\n  plumb sql 'SELECT comm, symbol, count(*) FROM samples GROUP BY 1, 2 ORDER BY 3 DESC LIMIT 10'\n  plumb sql --schema"
    )]
    #[cfg(feature = "sql")]
    Sql(Box<sql::Arguments>),
    /// Keep recordings and continuous profiling running in the background
    #[command(after_help = fleet::daemon::EXAMPLES)]
    #[cfg(feature = "fleet")]
    Daemon(fleet::daemon::Arguments),
    /// Sample at a low rate without end, into a store with a profile for each minute
    #[command(
        after_help = "Example:\n  plumb collect --store profiles --tag role=web --ship clickhouse://db.example"
    )]
    #[cfg(feature = "fleet")]
    Collect(Box<fleet::collect::Arguments>),
    /// Make the tables for profiles in ClickHouse, or send it a local store
    #[command(after_help = fleet::store::EXAMPLES)]
    #[cfg(feature = "fleet")]
    Store(fleet::store::Arguments),
    /// Run a tool that filters and sums in the kernel, as those of BCC do
    #[command(after_help = bpf::EXAMPLES)]
    Bpf(Box<bpf::Arguments>),
    /// Print the stack of every thread of a running process
    #[command(after_help = "Example:\n  plumb stack -n 100 1234")]
    Stack(stack::Arguments),
    /// Find the kernel's oopses, warnings and lockups in a log, and tell what caused each
    #[command(
        after_help = "Examples:\n  plumb oops --vmlinux vmlinux --modules . serial.log\n  plumb oops --resolve vfs_write+0xc7/0x3f0"
    )]
    Oops(Box<klog::oops::Arguments>),
    /// Print the kernel's messages, with its reports decoded
    #[command(after_help = "Example:\n  plumb dmesg -T --follow --level warn+")]
    Dmesg(Box<klog::dmesg::Arguments>),
    /// List the SysRq keys, or send one and print its dump
    #[command(after_help = "Example:\n  plumb sysrq blocked")]
    Sysrq(Box<klog::sysrq::Arguments>),
    /// Receive other kernels' messages over UDP, or send this one's
    #[command(after_help = klog::netconsole::EXAMPLES)]
    Netconsole(klog::netconsole::Arguments),
    /// Count a command's instructions exactly, with Valgrind
    #[command(after_help = "Example:\n  plumb callgrind -o new.out -- ./parser input.txt")]
    Callgrind(neighbours::callgrind::Arguments),
    /// List a command's data races and faults of lock order, with Valgrind
    #[command(after_help = "Example:\n  plumb helgrind --json -- ./server --once")]
    Helgrind(neighbours::helgrind::Arguments),
    /// Trace a command with LTTng, from making the session to ending it
    #[command(after_help = "Example:\n  plumb lttng -e 'my_app:*' -o trace -- ./my_app")]
    Lttng(neighbours::lttng::Arguments),
    /// Sample a command, as OProfile's operf does
    #[command(after_help = "Example:\n  plumb operf --callgraph ./server --once")]
    Operf(neighbours::operf::Arguments),
    /// Sum those samples by image or symbol, as opreport does
    #[command(after_help = "Example:\n  plumb opreport --symbols --threshold 1")]
    Opreport(neighbours::opreport::Arguments),
    /// Put those samples beside the source or the assembly, as opannotate does
    #[command(after_help = "Example:\n  plumb opannotate --source ./server")]
    Opannotate(neighbours::opannotate::Arguments),
    /// Tell what works on this machine for this user, and how to mend what does not
    #[command(after_help = "Example:\n  plumb doctor --json")]
    Doctor(doctor::Arguments),
    /// Pack the files that a recording needs to be read on another machine
    #[command(after_help = "Example:\n  plumb archive perf.data")]
    Archive(archive::Arguments),
    /// List the build ids of a recording's files
    #[command(after_help = "Example:\n  plumb buildid-list --with-hits")]
    BuildidList(buildid_list::Arguments),
    /// Manage the copies of files in ~/.debug
    #[command(after_help = "Example:\n  plumb buildid-cache --add ./server")]
    BuildidCache(buildid_cache::Arguments),
    /// Copy a recording, adding build ids, unwinding its stacks or mapping its jitdumps
    #[command(after_help = "Example:\n  plumb inject --unwind -i perf.data -o small.data")]
    Inject(inject::Arguments),
    /// List the events of a recording
    #[command(after_help = "Example:\n  plumb evlist -v")]
    Evlist(evlist::Arguments),
    /// Convert a recording to JSON or CTF
    #[command(after_help = data::EXAMPLE)]
    Data(data::Arguments),
    /// Look symbols up in the running kernel
    #[command(after_help = "Example:\n  plumb kallsyms schedule")]
    Kallsyms(kallsyms::Arguments),
    /// Read and write the settings in ~/.perfconfig
    #[command(after_help = "Example:\n  plumb config report.children=false")]
    Config(config::Arguments),
    /// Check that counting and sampling give the right answers on this machine
    #[command(after_help = "Example:\n  plumb test --skip 1,2")]
    Test(self_test::Arguments),
    /// Run small benchmarks of the kernel and of memory
    Bench(bench::Arguments),
    /// Print the version
    #[command(after_help = "Example:\n  plumb version --build-options")]
    Version(version::Arguments),
    /// Print a script that completes commands and flags in a shell
    #[command(
        after_help = "Example:\n  plumb completions bash > ~/.local/share/bash-completion/completions/plumb"
    )]
    Completions(manuals::CompletionArguments),
    /// Make the links perf, strace and ltrace, by which plumb takes their place
    #[command(after_help = "Example:\n  plumb install-links ~/.local/bin")]
    InstallLinks(links::Arguments),
    /// Write a man page for each command
    #[command(after_help = "Example:\n  plumb man ~/.local/share/man/man1")]
    Man(manuals::ManArguments),
}

impl Command {
    /// `matches` has the order of its flags.
    pub fn run(self, config: &Config, matches: &ArgMatches) -> Result<ExitCode> {
        let done = match self {
            Self::Profile(arguments) => return profile::run(*arguments),
            Self::Record(arguments) => return record::run(*arguments, config),
            Self::Diff(arguments) => return diff::run(*arguments, config),
            Self::Top(arguments) => return top::run(*arguments, config),
            Self::Stat(arguments) => return stat::run(*arguments, config),
            Self::Bpf(arguments) => return bpf::run(*arguments),
            Self::Strace(arguments) => return strace::run(*arguments),
            Self::Ltrace(arguments) => return ltrace::run(*arguments),
            Self::Trace(arguments) => return trace::run(*arguments, matches),
            Self::Sched(arguments) => return kernel::sched::run(*arguments, config),
            Self::Timechart(arguments) => return kernel::timechart::run(*arguments, config),
            Self::Lock(arguments) => return kernel::lock::run(*arguments, config),
            Self::Kmem(arguments) => return kernel::kmem::run(*arguments, config),
            Self::Kwork(arguments) => return kernel::kwork::run(*arguments, config),
            Self::Mem(arguments) => return memory::run(*arguments, config),
            Self::C2c(arguments) => return memory::c2c::run(*arguments, config),
            Self::Iostat(arguments) => return stat::metrics::iostat(arguments, config),
            Self::Kvm(arguments) => return kvm::run(*arguments, config),
            Self::Oops(arguments) => return klog::oops::run(*arguments),
            Self::Dmesg(arguments) => return klog::dmesg::run(*arguments),
            Self::Sysrq(arguments) => return klog::sysrq::run(*arguments),
            Self::Netconsole(arguments) => return klog::netconsole::run(arguments),
            Self::Ftrace(arguments) => return ftrace::run(*arguments),
            Self::Callgrind(arguments) => return neighbours::callgrind::run(arguments, config),
            Self::Helgrind(arguments) => return neighbours::helgrind::run(arguments),
            Self::Lttng(arguments) => return neighbours::lttng::run(arguments),
            Self::Operf(arguments) => return neighbours::operf::run(arguments, config),
            #[cfg(feature = "fleet")]
            Self::Daemon(arguments) => return fleet::daemon::run(arguments),
            #[cfg(feature = "fleet")]
            Self::Collect(arguments) => return fleet::collect::run(*arguments),
            #[cfg(feature = "fleet")]
            Self::Store(arguments) => fleet::store::run(arguments),
            Self::Opreport(arguments) => neighbours::opreport::run(arguments),
            Self::Opannotate(arguments) => neighbours::opannotate::run(arguments),
            Self::Report(arguments) => report::run(*arguments, config),
            Self::Annotate(arguments) => annotate::run(*arguments, config),
            Self::Script(arguments) => script::run(*arguments),
            Self::Procs(arguments) => procs::run(arguments),
            Self::Probe(arguments) => probe::run(*arguments, matches),
            Self::List(arguments) => list::run(arguments),
            Self::Export(arguments) => export::run(*arguments),
            #[cfg(feature = "sql")]
            Self::Sql(arguments) => sql::run(*arguments),
            Self::Stack(arguments) => stack::run(arguments),
            Self::Doctor(arguments) => doctor::run(arguments),
            Self::Archive(arguments) => archive::run(arguments),
            Self::BuildidList(arguments) => buildid_list::run(arguments),
            Self::BuildidCache(arguments) => buildid_cache::run(arguments),
            Self::Inject(arguments) => inject::run(arguments),
            Self::Evlist(arguments) => evlist::run(arguments),
            Self::Data(arguments) => data::run(arguments),
            Self::Kallsyms(arguments) => kallsyms::run(arguments),
            Self::Config(arguments) => config::run(arguments),
            Self::Test(arguments) => self_test::run(arguments),
            Self::Bench(arguments) => bench::run(arguments),
            Self::Version(arguments) => version::print(arguments.build_options),
            Self::Completions(arguments) => manuals::completions(arguments),
            Self::InstallLinks(arguments) => links::run(arguments),
            Self::Man(arguments) => manuals::man(arguments),
        };
        done.map(|()| ExitCode::SUCCESS)
    }
}
