//! `plumb lttng`

use std::ffi::{OsStr, OsString};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitCode, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::Args;
use plumb_model::text::printable;
use plumb_sys::procfs::Status;
use tempfile::TempDir;

use super::launch::{explain_failure, wait_for};
use crate::input::Input;
use crate::output;

const KEEPER: &str = include_str!("lttng.sh");
const DAEMON_START: Duration = Duration::from_secs(20);
const CHANNEL: &str = "plumb";

#[derive(Args)]
pub struct Arguments {
    /// The program's tracepoints, with commas between them; * matches any text
    #[arg(short, long, value_name = "EVENTS", value_delimiter = ',', required_unless_present_any = ["kernel", "functions"])]
    event: Vec<String>,
    /// The kernel's tracepoints, on the whole machine. It needs root and lttng-modules
    #[arg(short, long, value_name = "EVENTS", value_delimiter = ',')]
    kernel: Vec<String>,
    /// Trace the calls of a program that was built with -finstrument-functions, for a flame graph
    #[arg(long)]
    functions: bool,
    /// The size of each of a CPU's eight buffers
    #[arg(long, value_name = "SIZE", default_value = "1M")]
    subbuf_size: String,
    /// The directory to write, which must be new or empty [default: lttng-DATE-TIME]
    #[arg(short, long, value_name = "DIR")]
    output: Option<PathBuf>,
    #[arg(value_name = "COMMAND", trailing_var_arg = true, required = true)]
    command: Vec<OsString>,
}

/// A session that ends with it. LTTng keeps its settings and an ordinary user's daemon in `home`.
struct Session {
    name: String,
    home: TempDir,
    keeper: Option<Child>,
}

fn one_line(text: &[u8]) -> String {
    String::from_utf8_lossy(text).split_whitespace().collect::<Vec<_>>().join(" ")
}

impl Session {
    fn create(output: &Path, needs_kernel: bool) -> Result<Self> {
        let home = TempDir::new().context("cannot make a temporary directory")?;
        let unique = home.path().file_name().unwrap_or_default().to_string_lossy();
        let mut session = Self { name: format!("plumb{unique}"), home, keeper: None };
        let has_daemon = || -> Result<bool> { Ok(session.try_lttng(&["list"])?.status.success()) };
        let mut keeper = Command::new("sh");
        keeper
            .args(["-c", KEEPER, "plumb-lttng", &session.name])
            .env("LTTNG_HOME", session.home.path());
        if !has_daemon()? {
            keeper.arg("lttng-sessiond").args((!needs_kernel).then_some("--no-kernel"));
        }
        // In a group of its own, Ctrl-C does not reach it.
        let keeper = keeper
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        session.keeper = Some(keeper.spawn().context("cannot run sh")?);
        let started = Instant::now();
        while !session.try_lttng(&["list"])?.status.success() {
            ensure!(
                started.elapsed() < DAEMON_START && !session.has_daemon_ended(),
                "LTTng's session daemon does not start, as under a low `ulimit -n`; it says: {}",
                one_line(&session.read("errors"))
            );
            std::thread::sleep(Duration::from_millis(20));
        }
        session.lttng(&[
            "create".as_ref(),
            session.name.as_ref(),
            "--output".as_ref(),
            output.as_os_str(),
        ])?;
        Ok(session)
    }

    /// A file that the keeper writes, or nothing if it has not yet.
    fn read(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.home.path().join(name)).unwrap_or_default()
    }

    fn has_daemon_ended(&self) -> bool {
        let pid = one_line(&self.read("daemon")).parse::<i32>();
        pid.is_ok_and(|pid| Status::of(pid).map_or(true, |status| status.has_ended()))
    }

    fn try_lttng(&self, words: &[impl AsRef<OsStr>]) -> Result<std::process::Output> {
        let mut lttng = Command::new("lttng");
        lttng.arg("--no-sessiond").args(words).env("LTTNG_HOME", self.home.path()).process_group(0);
        lttng.output().map_err(|cause| explain_failure(cause, "lttng", "lttng-tools"))
    }

    /// It is the current session, as the home is its own.
    fn lttng(&self, words: &[impl AsRef<OsStr>]) -> Result<()> {
        let output = self.try_lttng(words)?;
        let complaint = one_line(&output.stderr);
        ensure!(
            output.status.success(),
            "`lttng {}` failed: {complaint}",
            words[0].as_ref().display()
        );
        Ok(())
    }

    fn enable(
        &self,
        domain: &str,
        events: &[String],
        contexts: [&str; 3],
        buffer: &str,
    ) -> Result<()> {
        if events.is_empty() {
            return Ok(());
        }
        self.lttng(&[
            "enable-channel",
            domain,
            "--subbuf-size",
            buffer,
            "--num-subbuf",
            "8",
            CHANNEL,
        ])?;
        let [first, second, third] = contexts;
        self.lttng(&[
            "add-context",
            domain,
            "--channel",
            CHANNEL,
            "-t",
            first,
            "-t",
            second,
            "-t",
            third,
        ])?;
        self.lttng(&["enable-event", domain, "--channel", CHANNEL, "--", &events.join(",")])
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        // Waiting closes its input first.
        let _ = self.keeper.as_mut().map(Child::wait);
    }
}

/// Removes a directory that nothing was written to.
struct Emptiness<'a>(&'a Path);

impl Drop for Emptiness<'_> {
    fn drop(&mut self) {
        let _ = std::fs::remove_dir(self.0);
    }
}

pub fn run(arguments: Arguments) -> Result<ExitCode> {
    let Arguments { mut event, kernel, functions, subbuf_size, output, command } = arguments;
    let path = output.unwrap_or_else(|| {
        jiff::ZonedDateTime::now().strftime("lttng-%Y%m%d-%H%M%S").to_string().into()
    });
    let is_free =
        !path.exists() || path.read_dir().is_ok_and(|mut entries| entries.next().is_none());
    ensure!(is_free, "{} exists; name a new or empty directory with -o", path.display());
    let mut program = Command::new(&command[0]);
    if functions {
        let names = [
            "lttng_ust_cyg_profile:*",
            "lttng_ust_statedump:bin_info",
            "lttng_ust_statedump:build_id",
        ];
        event.extend(
            names
                .into_iter()
                .chain(["lttng_ust_lib:load", "lttng_ust_lib:build_id"])
                .map(str::to_owned),
        );
        // Without the last two, LTTng does not follow dlopen and fork.
        let own = "liblttng-ust-cyg-profile.so.1 liblttng-ust-dl.so.1 liblttng-ust-fork.so.1";
        program.env(
            "LD_PRELOAD",
            [own.into(), std::env::var_os("LD_PRELOAD").unwrap_or_default()].join(" ".as_ref()),
        );
    }

    // LTTng writes there, and would open the files to its group.
    let made = plumb_sys::files::create_directory(&path, 0o700);
    made.with_context(|| format!("cannot make {}", path.display()))?;
    let _removed_if_empty = Emptiness(&path);
    let session = Session::create(&std::path::absolute(&path)?, !kernel.is_empty())?;
    session.enable("--userspace", &event, ["vpid", "vtid", "procname"], &subbuf_size)?;
    (session.enable("--kernel", &kernel, ["pid", "tid", "procname"], &subbuf_size)).context(
        "LTTng cannot trace this kernel, which needs root and the package lttng-modules-dkms",
    )?;
    session.lttng(&["start"])?;
    // However busy the daemon is, the program's first events must not be missed.
    program
        .args(&command[1..])
        .env("LTTNG_HOME", session.home.path())
        .env("LTTNG_UST_REGISTER_TIMEOUT", "30000");
    let child = program.spawn().with_context(|| format!("cannot run {}", command[0].display()))?;
    let status = wait_for(child)?;
    let stopped = session.lttng(&["stop"]);
    drop(session);
    let read = stopped.and_then(|()| summarize(&path));
    // LTTng tells nobody of a write that failed. A full disk does not prove one: root has a reserve.
    if rustix::fs::statvfs(&path).is_ok_and(|disk| disk.f_blocks > 0 && disk.f_bavail == 0) {
        let full = "No space left on device; name another directory with -o";
        read.with_context(|| format!("the trace {} is cut short ({full})", path.display()))?;
        output::warn([format!("the trace may lack events: {full}")]);
    } else {
        read?;
    }
    Ok(status.into())
}

fn summarize(path: &Path) -> Result<()> {
    let nothing = "no event was recorded; the program must be linked with LTTng-UST, and have tracepoints of those names";
    if plumb_import::ctf::find(path).is_empty() {
        output::warn([nothing]);
        return Ok(());
    }
    let mut input = Input::open(path, Default::default())?;
    let summary = input.fold(Default::default(), Default::default())?.summary;
    let events = input.recording().events().iter().zip(&summary.events);
    let lines: String = events
        .map(|(event, counts)| format!("{:12} {}\n", counts.sample_records, event.name))
        .collect();
    output::warn(
        summary.warnings().iter().map(String::as_str).chain(lines.is_empty().then_some(nothing)),
    );
    output::print(lines)?;
    let name = printable(input.name.as_bytes());
    output::say(format_args!("wrote the trace {name}; `plumb script -i {name}` prints it"));
    Ok(())
}
