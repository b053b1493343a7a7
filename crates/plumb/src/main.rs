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
mod command;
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
mod help;
mod html;
mod inject;
mod input;
mod kallsyms;
mod kernel;
mod klog;
mod kvm;
mod links;
mod list;
mod ltrace;
mod manuals;
mod memory;
mod neighbours;
mod output;
mod probe;
mod procs;
mod profile;
mod programs;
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
mod symbol_files;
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
use clap::{ArgMatches, CommandFactory, FromArgMatches, Parser};

use command::Command;
use config::Config;

/// It keeps freed buffers for reuse, where glibc's would return them and fault them in again.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Tells where the time went, what a program did, and why the kernel crashed.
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

fn parse(words: Vec<OsString>) -> ArgMatches {
    let definition = help::with_groups(CommandLine::command());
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
    command.run(config, matches)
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
    fn every_example_in_the_manual_parses() {
        let root = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
        let pages = glob::glob(&format!("{}/docs/*.md", root.display())).unwrap().flatten();
        let (definition, mut count) = (CommandLine::command(), 0);
        for page in pages.chain([root.join("README.md")]) {
            let text = std::fs::read_to_string(&page).unwrap().replace("\\\n", " ");
            let blocks = text.split("```sh\n").skip(1).filter_map(|it| it.split("```").next());
            for words in blocks.flat_map(str::lines).filter_map(shlex::split) {
                let words = words.into_iter().skip_while(|word| word != "plumb");
                let words: Vec<_> = words
                    .take_while(|it| !it.starts_with(['|', '>', '&']))
                    .map(Into::into)
                    .collect();
                if words.len() > 1 {
                    let parsed = definition
                        .clone()
                        .try_get_matches_from(argv::normalize(&definition, words));
                    parsed.unwrap_or_else(|error| panic!("{}: {error}", page.display()));
                    count += 1;
                }
            }
        }
        assert!(count > 100);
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
