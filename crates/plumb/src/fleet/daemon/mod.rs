//! `plumb daemon`: the commands that start the daemon and talk to it.

mod base;
mod plan;
mod server;
mod session;

use std::env;
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::path::PathBuf;
use std::process::{Command, ExitCode, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::{Args, Subcommand};
use serde_json::{Value, json};

use crate::output;
use base::Base;
use plan::Plan;

pub const EXAMPLES: &str = "Examples:\n  plumb daemon start --config daemon.conf\n  plumb daemon signal --config daemon.conf --session flight";

#[derive(Args)]
pub struct Arguments {
    /// The file with [daemon] and each [session-NAME] [default: ~/.perfconfig, else /etc/perfconfig]
    #[arg(long, value_name = "FILE", global = true)]
    config: Option<PathBuf>,
    /// The directory of the daemon's and the sessions' files [default: base in [daemon]]
    #[arg(long, value_name = "DIR", global = true)]
    base: Option<PathBuf>,
    /// In the listing, also give each one's files and age
    #[arg(short, long, action = clap::ArgAction::Count, global = true)]
    verbose: u8,
    /// List all that on one line for each, with commas or with the text that is attached
    #[arg(short = 'x', long, value_name = "TEXT", num_args = 0..=1, require_equals = true, default_missing_value = ",")]
    field_separator: Option<String>,
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(Subcommand)]
enum Action {
    /// Start the daemon and its sessions
    Start {
        /// Stay in the foreground, with messages on stderr
        #[arg(short, long)]
        foreground: bool,
        /// For the process that goes into the background.
        #[arg(long, hide = true)]
        detached: bool,
    },
    /// End the sessions and the daemon, and wait until their files are finished
    Stop,
    /// Send the sessions SIGUSR2, so that they write out what they have
    Signal {
        /// Only this session
        #[arg(long, value_name = "NAME")]
        session: Option<String>,
    },
    /// Tell whether the sessions answer
    Ping {
        /// Only this session
        #[arg(long, value_name = "NAME")]
        session: Option<String>,
    },
    /// Read the configuration again, and tell if it is wrong
    Reconfig,
}

pub fn run(arguments: Arguments) -> Result<ExitCode> {
    let config = plan::find(arguments.config.as_deref());
    let (base, config) = match arguments.base {
        Some(base) => (base, config),
        None => {
            let config = config?;
            (plan::base_in(&config)?, Ok(config))
        }
    };
    let request = match arguments.action {
        None => json!(["list", arguments.field_separator, arguments.verbose > 0]),
        Some(_) if arguments.field_separator.is_some() => bail!("-x is for the listing"),
        Some(Action::Start { foreground, detached }) => {
            let plan = Plan::read(config?)?;
            output::warn(plan.sessions.is_empty().then(|| {
                format!("{} has no [session-NAME] with run or collect", plan.file.display())
            }));
            if detached {
                rustix::process::setsid()?;
            }
            let base = Base::create(&base)?;
            if foreground { server::run(base, plan) } else { start_detached(&base, &plan) }?;
            return Ok(ExitCode::SUCCESS);
        }
        Some(Action::Stop) => json!(["stop"]),
        Some(Action::Signal { session }) => json!(["signal", session]),
        Some(Action::Ping { session }) => json!(["ping", session]),
        Some(Action::Reconfig) => json!(["reconfig"]),
    };
    let answer = Base::open(&base).and_then(|base| ask(&base, &request)).map_err(|cause| {
        let is_denied = cause
            .downcast_ref()
            .is_some_and(|it: &io::Error| it.kind() == io::ErrorKind::PermissionDenied);
        let advice =
            if is_denied { "only its owner can ask it" } else { "`plumb daemon start` starts one" };
        anyhow!("no daemon answers in {}: {cause}; {advice}", base.display())
    })?;
    if let Some(error) = answer["error"].as_str() {
        bail!("{error}");
    }
    output::print(answer["text"].as_str().unwrap_or_default())?;
    Ok(if answer["ok"] == true { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn ask(base: &Base, request: &Value) -> Result<Value> {
    let (mut stream, mut answer) = (base.connect()?, Vec::new());
    stream.write_all(request.to_string().as_bytes())?;
    stream.shutdown(Shutdown::Write)?;
    stream.read_to_end(&mut answer)?;
    serde_json::from_slice(&answer).context("what listens there is not plumb")
}

/// Returns once it answers.
fn start_detached(base: &Base, plan: &Plan) -> Result<()> {
    drop(base.lock()?);
    let log = base::open_log(&base.path)?;
    let mut daemon = Command::new(env::current_exe()?)
        .args(["daemon", "start", "--foreground", "--detached", "--config"])
        .args([&*plan.file, "--base".as_ref(), &base.path])
        .current_dir("/")
        .stdin(Stdio::null())
        .stdout(log.try_clone()?)
        .stderr(log)
        .spawn()
        .context("cannot start the daemon")?;
    while ask(base, &json!(["list"])).is_err() {
        let log = base.path.join(base::LOG);
        ensure!(daemon.try_wait()?.is_none(), "the daemon has ended; {} says why", log.display());
        std::thread::sleep(Duration::from_millis(10));
    }
    let answers = ask(base, &json!(["ping"]))?;
    let silent = answers["text"]
        .as_str()
        .unwrap_or_default()
        .lines()
        .filter_map(|it| it.strip_prefix("FAIL "));
    let path = base.path.display();
    output::warn(silent.map(|name| {
        format!(
            "session '{name}' is not running; see {path}/session-{name}/{0} and {path}/{0}",
            base::LOG
        )
    }));
    Ok(())
}
