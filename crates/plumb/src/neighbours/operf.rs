//! `plumb operf`

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::Args;
use plumb_symbols::{Image, running_kernel_build_id};

use super::session::{DEFAULT_DIRECTORY, KERNEL_LINK};
use crate::config::Config;
use crate::input::DEFAULT_FILE;
use crate::output;
use crate::record::preset::PresetArguments;

/// OProfile's names for the events that every CPU has.
const USUAL_NAMES: [(&str, &str); 7] = [
    ("CPU_CLK_UNHALTED", "cycles"),
    ("CPU_CYCLES", "cycles"),
    ("INST_RETIRED", "instructions"),
    ("LLC_MISSES", "cache-misses"),
    ("LLC_REFS", "cache-references"),
    ("BR_INST_RETIRED", "branches"),
    ("BR_MISS_PRED_RETIRED", "branch-misses"),
];

#[derive(Args)]
pub struct Arguments {
    /// Record stacks
    #[arg(short = 'g', long)]
    callgraph: bool,
    /// Sample a running process, until it ends or Ctrl-C
    #[arg(short, long, conflicts_with_all = ["command", "system_wide"])]
    pid: Option<u32>,
    /// Sample the whole machine, until the command ends or Ctrl-C
    #[arg(short, long)]
    system_wide: bool,
    /// Each is NAME:COUNT[:UNIT_MASK[:KERNEL[:USER]]], with a name that `plumb list` has
    #[arg(short, long, value_name = "EVENTS", value_delimiter = ',', value_parser = parse_event)]
    events: Vec<String>,
    /// The kernel's image, for its lines and code [default: names from /proc/kallsyms]
    #[arg(short = 'k', long, value_name = "FILE")]
    vmlinux: Option<PathBuf>,
    /// The directory to write
    #[arg(short = 'd', long, value_name = "DIR", default_value = DEFAULT_DIRECTORY)]
    session_dir: PathBuf,
    /// Note each sample's CPU, for `plumb report --sort cpu`
    #[arg(short = 'c', long)]
    separate_cpu: bool,
    /// Has no effect: samples always name their thread
    #[arg(short = 't', long)]
    separate_thread: bool,
    /// Has no effect: nothing is converted
    #[arg(short, long)]
    lazy_conversion: bool,
    #[arg(value_name = "COMMAND", trailing_var_arg = true, required_unless_present_any = ["pid", "system_wide"])]
    command: Vec<OsString>,
}

/// Gives it in perf's language.
fn parse_event(text: &str) -> Result<String> {
    let form = "give NAME:COUNT[:UNIT_MASK[:KERNEL[:USER]]], such as CPU_CLK_UNHALTED:100000:0:0:1";
    let parts: Vec<&str> = text.split(':').collect();
    let part = |at: usize, usual| parts.get(at).copied().unwrap_or(usual);
    let count: u64 = part(1, "").parse().context(form)?;
    let name = USUAL_NAMES.iter().find(|(known, _)| known.eq_ignore_ascii_case(parts[0]));
    let name = match part(2, "0") {
        "0" | "0x0" | "0x00" => name.map_or(parts[0], |(_, own)| own).to_owned(),
        mask => {
            ensure!(
                !mask.starts_with(|it: char| it.is_ascii_digit()),
                "give the unit mask by the name that `plumb list` has after the dot"
            );
            format!("{}.{mask}", parts[0])
        }
    };
    let modifier = match (part(3, "1"), part(4, "1"), parts.len()) {
        ("1", "1", ..=5) => "",
        ("0", "1", ..=5) => "u",
        ("1", "0", ..=5) => "k",
        _ => anyhow::bail!(form),
    };
    Ok(format!("{name}/period={count},name={}/{modifier}", parts[0]))
}

fn kernel_image(path: &Path) -> Result<PathBuf> {
    let ids = Image::open(path)?.build_id.zip(running_kernel_build_id());
    ensure!(
        ids.is_none_or(|(own, running)| own == running),
        "its build id is not that of the running kernel"
    );
    Ok(path.canonicalize()?)
}

pub fn run(arguments: Arguments, config: &Config) -> Result<ExitCode> {
    let directory = &arguments.session_dir;
    let vmlinux = arguments.vmlinux.as_ref().map(|path| {
        kernel_image(path).with_context(|| format!("cannot use --vmlinux {}", path.display()))
    });
    let (vmlinux, link) = (vmlinux.transpose()?, directory.join(KERNEL_LINK));
    let prepare = || {
        plumb_sys::files::create_directory(directory, 0o777)?;
        if link.is_symlink() {
            fs::remove_file(&link)?;
        }
        vmlinux.map_or(Ok(()), |path| std::os::unix::fs::symlink(path, &link))
    };
    prepare().with_context(|| format!("cannot write {}", directory.display()))?;

    let mut words: Vec<OsString> = vec!["--output".into(), directory.join(DEFAULT_FILE).into()];
    let flags = [
        (arguments.callgraph, "-g"),
        (arguments.system_wide, "-a"),
        (arguments.separate_cpu, "--sample-cpu"),
    ];
    words.extend(flags.into_iter().filter(|(is_given, _)| *is_given).map(|(_, flag)| flag.into()));
    words.extend(arguments.pid.map(|pid| format!("--pid={pid}").into()));
    words.extend(arguments.events.iter().map(|event| format!("--event={event}").into()));
    words.extend(["--".into()].into_iter().chain(arguments.command));
    let record = PresetArguments { words }.after(None::<&str>)?;
    // Scripts wait for these words.
    output::announce("operf: Profiler started");
    let status = crate::record::run(record, config)?;
    output::announce("\nProfiling done.");
    Ok(status)
}
