//! The command line. Each command has a module, with its flags beside it.

mod annotate;
mod archive;
mod argv;
mod bench;
mod bpf;
mod browse;
mod buildid_cache;
mod buildid_list;
mod capture;
mod config;
mod data;
mod diff;
mod doctor;
mod events;
mod evlist;
mod export;
#[cfg_attr(not(feature = "fleet"), path = "no_fleet.rs")]
mod fleet;
mod formats;
mod ftrace;
mod header;
mod html;
mod inject;
mod input;
mod kallsyms;
mod kernel;
mod klog;
mod kvm;
mod list;
mod ltrace;
mod manuals;
mod memory;
mod neighbours;
mod output;
mod probe;
mod procs;
mod profile;
mod record;
mod remote;
mod report;
mod sampling;
mod script;
mod selection;
mod self_test;
#[cfg(feature = "sql")]
mod sql;
mod stack;
mod stat;
mod storage;
mod strace;
mod target;
mod time_ranges;
mod top;
mod trace;
mod tracing;
mod version;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{ArgMatches, CommandFactory, FromArgMatches, Parser, Subcommand};

use config::Config;

/// It keeps freed buffers for reuse, where glibc's would return them and fault them in again.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Tells where a program's time went.
#[derive(Parser)]
#[command(
    name = "plumb",
    infer_long_args = true,
    args_override_self = true,
    arg_required_else_help = true
)]
#[command(after_help = "Example:\n  plumb profile -- ./server --once")]
struct CommandLine {
    /// Print the version
    #[arg(short = 'V', long, short_alias = 'v', action = clap::ArgAction::Count)]
    version: u8,
    /// Print the names of the commands
    #[arg(long)]
    list_cmds: bool,
    /// Use this directory in place of ~/.debug
    #[arg(long, value_name = "DIR")]
    buildid_dir: Option<PathBuf>,
    /// Has no effect: plumb starts no pager
    #[arg(long)]
    no_pager: bool,
    /// For a plumb that another one starts: the pid of that one.
    #[arg(long, hide = true)]
    ends_with: Option<i32>,
    #[command(subcommand)]
    command: Option<Command>,
}

// Defining every command's flags would take longer than `stat true` does.
#[derive(Subcommand)]
#[command(defer = true)]
enum Command {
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
    /// Write a man page for each command
    #[command(after_help = "Example:\n  plumb man ~/.local/share/man/man1")]
    Man(manuals::ManArguments),
}

fn parse(words: Vec<OsString>) -> ArgMatches {
    let definition = CommandLine::command();
    let words = argv::normalize(&definition, words);
    definition.try_get_matches_from(words).unwrap_or_else(|error| argv::with_apt_tip(error).exit())
}

/// Parses the words of a command that another one stands for.
fn parse_inner(words: impl Iterator<Item = OsString>) -> Result<Option<Command>> {
    let matches = parse(["plumb".into()].into_iter().chain(words).collect());
    Ok(CommandLine::from_arg_matches(&matches)?.command)
}

fn main() -> ExitCode {
    let mut words = std::env::args_os();
    if words.next().is_some_and(|name| name == plumb_pmu::JANITOR) {
        let outcome = plumb_pmu::Journal::be_janitor(&words.next().unwrap_or_default());
        return ExitCode::from(u8::from(outcome.is_err()));
    }
    let matches = parse(argv::words());
    let line = CommandLine::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let outcome = run(line, matches.subcommand().map_or(&matches, |(_, own)| own));
    outcome.unwrap_or_else(|error| {
        if output::is_closed_pipe(&error) {
            return ExitCode::SUCCESS;
        }
        output::report_error(&error);
        ExitCode::FAILURE
    })
}

/// `matches` has the order of the command's flags.
fn run(line: CommandLine, matches: &ArgMatches) -> Result<ExitCode> {
    let succeed = |()| ExitCode::SUCCESS;
    if let Some(parent) = line.ends_with {
        use rustix::process::{Pid, Signal, getppid, set_parent_process_death_signal};
        set_parent_process_death_signal(Some(Signal::TERM))?;
        anyhow::ensure!(Pid::as_raw(getppid()) == parent, "process {parent} has ended");
    }
    let command = match line.command {
        _ if line.version > 0 => return version::print(line.version > 1).map(succeed),
        Some(Command::Config(arguments)) => return config::run(arguments).map(succeed),
        Some(command) if !line.list_cmds => command,
        _ => {
            let names: String = CommandLine::command()
                .get_subcommands()
                .map(|command| format!("{} ", command.get_name()))
                .collect();
            return output::print(format_args!("{names}\n")).map(succeed);
        }
    };
    let config = &Config::load();
    let of_environment = std::env::var_os("PERF_BUILDID_DIR").map(PathBuf::from);
    if let Some(root) = line.buildid_dir.or(of_environment).or_else(|| config.path("buildid.dir")) {
        plumb_symbols::Cache::choose_root(root);
    }
    let done = match command {
        Command::Profile(arguments) => return profile::run(*arguments),
        Command::Record(arguments) => return record::run(*arguments, config),
        Command::Diff(arguments) => return diff::run(*arguments, config),
        Command::Top(arguments) => return top::run(*arguments, config),
        Command::Stat(arguments) => return stat::run(*arguments, config),
        Command::Bpf(arguments) => return bpf::run(*arguments),
        Command::Strace(arguments) => return strace::run(*arguments),
        Command::Ltrace(arguments) => return ltrace::run(*arguments),
        Command::Trace(arguments) => return trace::run(*arguments, matches),
        Command::Sched(arguments) => return kernel::sched::run(*arguments, config),
        Command::Timechart(arguments) => return kernel::timechart::run(*arguments, config),
        Command::Lock(arguments) => return kernel::lock::run(*arguments, config),
        Command::Kmem(arguments) => return kernel::kmem::run(*arguments, config),
        Command::Kwork(arguments) => return kernel::kwork::run(*arguments, config),
        Command::Mem(arguments) => return memory::run(*arguments, config),
        Command::C2c(arguments) => return memory::c2c::run(*arguments, config),
        Command::Iostat(arguments) => return stat::metrics::iostat(arguments, config),
        Command::Kvm(arguments) => return kvm::run(*arguments, config),
        Command::Oops(arguments) => return klog::oops::run(*arguments),
        Command::Dmesg(arguments) => return klog::dmesg::run(*arguments),
        Command::Sysrq(arguments) => return klog::sysrq::run(*arguments),
        Command::Netconsole(arguments) => return klog::netconsole::run(arguments),
        Command::Ftrace(arguments) => return ftrace::run(*arguments),
        Command::Callgrind(arguments) => return neighbours::callgrind::run(arguments, config),
        Command::Helgrind(arguments) => return neighbours::helgrind::run(arguments),
        Command::Lttng(arguments) => return neighbours::lttng::run(arguments),
        Command::Operf(arguments) => return neighbours::operf::run(arguments, config),
        #[cfg(feature = "fleet")]
        Command::Daemon(arguments) => return fleet::daemon::run(arguments),
        #[cfg(feature = "fleet")]
        Command::Collect(arguments) => return fleet::collect::run(*arguments),
        #[cfg(feature = "fleet")]
        Command::Store(arguments) => fleet::store::run(arguments),
        Command::Opreport(arguments) => neighbours::opreport::run(arguments),
        Command::Opannotate(arguments) => neighbours::opannotate::run(arguments),
        Command::Report(arguments) => report::run(*arguments, config),
        Command::Annotate(arguments) => annotate::run(*arguments, config),
        Command::Script(arguments) => script::run(*arguments),
        Command::Procs(arguments) => procs::run(arguments),
        Command::Probe(arguments) => probe::run(*arguments, matches),
        Command::List(arguments) => list::run(arguments),
        Command::Export(arguments) => export::run(*arguments),
        #[cfg(feature = "sql")]
        Command::Sql(arguments) => sql::run(*arguments),
        Command::Stack(arguments) => stack::run(arguments),
        Command::Doctor(arguments) => doctor::run(arguments),
        Command::Archive(arguments) => archive::run(arguments),
        Command::BuildidList(arguments) => buildid_list::run(arguments),
        Command::BuildidCache(arguments) => buildid_cache::run(arguments),
        Command::Inject(arguments) => inject::run(arguments),
        Command::Evlist(arguments) => evlist::run(arguments),
        Command::Data(arguments) => data::run(arguments),
        Command::Kallsyms(arguments) => kallsyms::run(arguments),
        Command::Config(arguments) => config::run(arguments),
        Command::Test(arguments) => self_test::run(arguments),
        Command::Bench(arguments) => bench::run(arguments),
        Command::Version(arguments) => version::print(arguments.build_options),
        Command::Completions(arguments) => manuals::completions(arguments),
        Command::Man(arguments) => manuals::man(arguments),
    };
    done.map(succeed)
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::{CommandLine, argv};

    #[test]
    fn no_two_flags_clash() {
        CommandLine::command().debug_assert();
    }

    /// Flags are defined late, and a doc comment on their struct would then replace the summary.
    #[test]
    fn each_command_keeps_its_summary() {
        for command in CommandLine::command().get_subcommands() {
            let mut built = command.clone();
            built.build();
            assert_eq!(built.get_about(), command.get_about());
        }
    }

    #[test]
    fn every_command_has_an_example_that_parses() {
        let mut definition = CommandLine::command();
        definition.build();
        for command in definition.get_subcommands().filter(|command| command.get_name() != "help") {
            let help = command
                .get_after_help()
                .unwrap_or_else(|| panic!("{} has no example", command.get_name()))
                .to_string();
            assert!(help.contains(&format!("  plumb {} ", command.get_name())), "{help}");
            for example in help.lines().skip(1) {
                let words = shlex::split(example.split(" > ").next().unwrap()).unwrap();
                let words =
                    argv::normalize(&definition, words.into_iter().map(Into::into).collect());
                definition.clone().try_get_matches_from(words).unwrap();
            }
        }
    }
}
