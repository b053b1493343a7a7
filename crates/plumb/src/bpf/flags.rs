//! The tools and their flags, whose letters are BCC's.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::{Args, Subcommand};
use plumb_render::bpf::Unit;
use regex_lite::Regex;

use crate::target::{TaskArguments, parse_user};
use crate::time_ranges::parse_duration;

#[derive(Args)]
pub struct Arguments {
    #[command(subcommand)]
    pub job: Job,
}

#[derive(Subcommand)]
pub enum Job {
    /// Print each program that is run
    #[command(after_help = "Example:\n  plumb bpf execsnoop -t -- make")]
    Execsnoop {
        /// Show the time of day
        #[arg(short = 'T', long)]
        time: bool,
        /// Show the seconds since the start
        #[arg(short, long)]
        timestamp: bool,
        /// Show the execs that fail too
        #[arg(short = 'x', long)]
        fails: bool,
        /// Put each argument in quotes
        #[arg(short, long)]
        quote: bool,
        /// Show only those whose command line matches this regular expression
        #[arg(short, long, value_name = "REGEX")]
        line: Option<Regex>,
        #[command(flatten)]
        tasks: TaskFlags,
        #[command(flatten)]
        run: RunFlags,
    },
    /// Print each file that is opened
    #[command(after_help = "Example:\n  plumb bpf opensnoop -x -p 1234")]
    Opensnoop {
        /// Show the seconds since the start
        #[arg(short = 'T', long)]
        timestamp: bool,
        /// Show only the opens that fail
        #[arg(short = 'x', long)]
        failed: bool,
        /// Show the flags of each, in octal
        #[arg(short, long = "extended_fields", alias = "extended-fields")]
        extended_fields: bool,
        #[command(flatten)]
        tasks: TaskFlags,
        #[command(flatten)]
        run: RunFlags,
    },
    /// Print each TCP connection that is attempted
    #[command(after_help = "Example:\n  plumb bpf tcpconnect -P 80,443 -d 60")]
    Tcpconnect {
        /// Show the seconds since the start
        #[arg(short, long)]
        timestamp: bool,
        /// Show only those to these ports
        #[arg(short = 'P', long, value_name = "LIST", value_delimiter = ',')]
        port: Vec<u16>,
        /// Show only IPv4
        #[arg(short = '4', long, conflicts_with = "ipv6")]
        ipv4: bool,
        /// Show only IPv6
        #[arg(short = '6', long)]
        ipv6: bool,
        #[command(flatten)]
        tasks: TaskFlags,
        #[command(flatten)]
        run: RunFlags,
    },
    /// Draw a histogram of how long threads wait for a CPU
    #[command(after_help = "Example:\n  plumb bpf runqlat -m 1 10")]
    Runqlat {
        /// Count in milliseconds
        #[arg(short, long)]
        milliseconds: bool,
        /// Draw one for each process
        #[arg(short = 'P', long)]
        pids: bool,
        #[command(flatten)]
        periods: PeriodFlags,
        #[command(flatten)]
        run: RunFlags,
    },
    /// Draw a histogram of how long disks take over their requests
    #[command(after_help = "Example:\n  plumb bpf biolatency -D -d 10")]
    Biolatency {
        /// Count in milliseconds
        #[arg(short, long)]
        milliseconds: bool,
        /// Draw one for each disk
        #[arg(short = 'D', long)]
        disks: bool,
        #[command(flatten)]
        periods: PeriodFlags,
        #[command(flatten)]
        run: RunFlags,
    },
    /// Count the calls of functions, in the kernel or in a program
    #[command(after_help = "Example:\n  plumb bpf funccount c:malloc -- ./server --once")]
    Funccount {
        #[command(flatten)]
        functions: FunctionFlags,
        #[command(flatten)]
        periods: PeriodFlags,
        #[command(flatten)]
        run: RunFlags,
    },
    /// Draw a histogram of how long functions take
    #[command(after_help = "Example:\n  plumb bpf funclatency -u -p 1234 vfs_read")]
    Funclatency {
        /// Count in microseconds
        #[arg(short = 'u', long, conflicts_with = "milliseconds")]
        microseconds: bool,
        /// Count in milliseconds
        #[arg(short, long)]
        milliseconds: bool,
        /// Draw one for each function
        #[arg(short = 'F', long)]
        function: bool,
        #[command(flatten)]
        functions: FunctionFlags,
        #[command(flatten)]
        periods: PeriodFlags,
        #[command(flatten)]
        run: RunFlags,
    },
}

#[derive(Args)]
#[command(next_help_heading = "Every tool")]
// In BCC, -t is for times.
#[command(mut_arg("tid", |tid| tid.short(None)))]
#[command(mut_arg("all_cpus", |all| all.conflicts_with_all(["pid", "tid"])))]
pub struct RunFlags {
    /// Stop after this many seconds, or a time such as 500ms
    #[arg(short, long, value_name = "TIME", value_parser = parse_time)]
    pub duration: Option<Duration>,
    /// Print a JSON object on each line
    #[arg(short, long)]
    pub json: bool,
    /// Write to this file, apart from what the command prints
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    #[command(flatten)]
    pub target: TaskArguments,
}

#[derive(Args)]
pub struct TaskFlags {
    /// Show the user's id
    #[arg(short = 'U', long)]
    pub print_uid: bool,
    /// Show only what this user does
    #[arg(short, long, value_name = "USER", value_parser = parse_user)]
    pub uid: Option<u32>,
    /// Show only the threads whose name matches this regular expression
    #[arg(short, long, value_name = "REGEX")]
    pub name: Option<Regex>,
}

#[derive(Args)]
pub struct PeriodFlags {
    /// Print and start afresh after each so many seconds
    #[arg(short, long, value_name = "TIME", value_parser = parse_time)]
    pub interval: Option<Duration>,
    /// Show the time of day with each result
    #[arg(short = 'T', long)]
    pub timestamp: bool,
}

#[derive(Args)]
pub struct FunctionFlags {
    /// Take the pattern's name as a regular expression
    #[arg(short, long)]
    pub regexp: bool,
    /// Count a file's functions in child processes too. This slows all that use the file
    #[arg(short, long)]
    pub follow: bool,
    /// The kernel's `vfs_*`, a library's `c:malloc`, a file's `./server:parse*`, or the target's `:main`
    pub pattern: String,
}

fn parse_time(text: &str) -> Result<Duration> {
    let nanoseconds = parse_duration(text).or_else(|_| parse_duration(&format!("{text}s")));
    nanoseconds
        .ok()
        .map(Duration::from_nanos)
        .context("give seconds above zero, or a time such as 500ms")
}

pub fn unit(is_milliseconds: bool, otherwise: Unit) -> Unit {
    if is_milliseconds { Unit::Milliseconds } else { otherwise }
}

/// Takes `INTERVAL [COUNT]`, which BCC's histograms have where a command would be.
pub fn take_interval_and_count(run: &mut RunFlags, periods: &mut PeriodFlags) -> Result<()> {
    let number = |word: &OsString| word.to_str()?.parse::<u32>().ok();
    if run.target.command.first().and_then(number).is_none() {
        return Ok(());
    }
    let numbers: Option<Vec<_>> = run.target.command.drain(..).map(|word| number(&word)).collect();
    let numbers = numbers.filter(|all| all.len() <= 2 && !all.contains(&0)).context(
        "an interval and a count are numbers above zero, and come last; with a command, use -i",
    )?;
    ensure!(periods.interval.is_none(), "give the interval once: with -i, or as a number");
    let interval = Duration::from_secs(numbers[0].into());
    periods.interval = Some(interval);
    let whole = numbers.get(1).map(|count| interval.saturating_mul(*count));
    run.duration = run.duration.into_iter().chain(whole).min();
    Ok(())
}
