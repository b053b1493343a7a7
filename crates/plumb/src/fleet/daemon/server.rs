//! The daemon itself. It is one thread, as the sessions end with the thread that started them.

use std::fmt::{Display, Write as _};
use std::io::{self, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use plumb_model::text::printable;
use plumb_sys::Signals;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::inotify;
use rustix::process::Signal;
use serde_json::{Value, json};

use super::base::{Base, LOCK, LOG};
use super::plan::Plan;
use super::session::{ACK, CONTROL, Session};
use crate::output::{self, printable_path};

/// A client that takes longer to speak or to listen is dropped.
const PATIENCE: Duration = Duration::from_secs(2);
const LONGEST_REQUEST: u64 = 4096;
/// For serving a client and starting a session at once.
const SPARE_DESCRIPTORS: usize = 8;

pub fn log(message: impl Display) {
    output::say(format_args!("{} {message}", jiff::Timestamp::now().strftime("%FT%TZ")));
}

struct Daemon {
    base: Base,
    config: PathBuf,
    program: PathBuf,
    started: Instant,
    sessions: Vec<Session>,
}

pub fn run(base: Base, plan: Plan) -> Result<()> {
    let lock = base.lock()?;
    let (signals, changes) = (Signals::install()?, watch(&plan.file));
    let listener = base.listen().context("cannot make the daemon's socket")?;
    listener.set_nonblocking(true)?;
    let spares: io::Result<Vec<_>> = (0..SPARE_DESCRIPTORS).map(|_| listener.try_clone()).collect();
    spares.map(drop).context("the daemon could not serve its clients")?;
    let (config, program) = (plan.file.clone(), std::env::current_exe()?);
    let mut daemon =
        Daemon { base, config, program, started: Instant::now(), sessions: Vec::new() };
    log(format_args!("daemon started (pid {})", std::process::id()));
    daemon.apply(plan);
    let mut stopper = None;
    while stopper.is_none() && signals.stop_request().is_none() {
        let timeout = daemon.tend().and_then(|time| Timespec::try_from(time).ok());
        let watched = [signals.as_fd(), listener.as_fd()]
            .into_iter()
            .chain(changes.as_ref().map(AsFd::as_fd));
        let mut watched: Vec<_> =
            watched.map(|it| PollFd::from_borrowed_fd(it, PollFlags::IN)).collect();
        // Whatever ends the wait, all that could have is looked at.
        let _ = poll(&mut watched, timeout.as_ref());
        if changes.as_ref().is_some_and(|changes| has_changed(changes, &daemon.config)) {
            match Plan::read(daemon.config.clone()) {
                Ok(plan) => daemon.apply(plan),
                Err(cause) => log(format_args!("the sessions stay as they are: {cause:#}")),
            }
        }
        match listener.accept() {
            Ok((client, _)) => stopper = daemon.serve(client),
            Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => {}
            // The client still waits, and so the next wait would end at once.
            Err(cause) => {
                log(format_args!("cannot take a client: {cause}"));
                std::thread::sleep(PATIENCE);
            }
        }
    }
    Session::stop_all(std::mem::take(&mut daemon.sessions));
    daemon.base.stop_listening()?;
    log("daemon exited");
    drop(lock);
    stopper.into_iter().for_each(|client| reply(client, Ok((true, String::new()))));
    Ok(())
}

/// Editors replace a file, so its directory is watched.
fn watch(config: &Path) -> Option<OwnedFd> {
    let changes = inotify::init(inotify::CreateFlags::CLOEXEC | inotify::CreateFlags::NONBLOCK);
    let events = inotify::WatchFlags::CLOSE_WRITE | inotify::WatchFlags::MOVED_TO;
    let directory = config.with_file_name("");
    let changes = changes.and_then(|it| inotify::add_watch(&it, directory, events).map(|_| it));
    let tell =
        |cause| log(format_args!("changes need `plumb daemon reconfig`, as inotify says: {cause}"));
    changes.map_err(tell).ok()
}

fn has_changed(changes: &OwnedFd, config: &Path) -> bool {
    let (mut buffer, mut has_changed) = ([MaybeUninit::uninit(); 4096], false);
    let mut events = inotify::Reader::new(changes, &mut buffer);
    while let Ok(event) = events.next() {
        has_changed |=
            event.file_name().map(|it| it.to_bytes()) == config.file_name().map(OsStrExt::as_bytes);
    }
    has_changed
}

/// Whether all went well, and what to print.
type Answer = Result<(bool, String)>;

fn reply(mut client: UnixStream, answer: Answer) {
    let answer = match answer {
        Ok((is_well, text)) => json!({ "ok": is_well, "text": text }),
        Err(cause) => json!({ "error": format!("{cause:#}") }),
    };
    // A client that has left is no failure.
    let _ = client.write_all(answer.to_string().as_bytes());
}

impl Daemon {
    fn tend(&mut self) -> Option<Duration> {
        self.sessions.iter_mut().filter_map(|session| session.tend(&self.program)).min()
    }

    /// A session that is the same runs on.
    fn apply(&mut self, plan: Plan) {
        let is_kept = |session: &Session| plan.sessions.contains(&session.job);
        let (mut kept, dropped): (Vec<_>, _) = self.sessions.drain(..).partition(is_kept);
        Session::stop_all(dropped);
        for job in plan.sessions {
            let old =
                kept.iter().position(|session| session.job == job).map(|at| kept.swap_remove(at));
            self.sessions.push(old.unwrap_or_else(|| Session::new(job, &self.base.path)));
        }
    }

    /// Returns a client that asks it to stop, which is answered once it has.
    fn serve(&mut self, client: UnixStream) -> Option<UnixStream> {
        client
            .set_read_timeout(Some(PATIENCE))
            .and(client.set_write_timeout(Some(PATIENCE)))
            .ok()?;
        let mut request = Vec::new();
        (&client).take(LONGEST_REQUEST).read_to_end(&mut request).ok()?;
        let request: Value = serde_json::from_slice(&request).ok()?;
        if request[0] == "stop" {
            return Some(client);
        }
        self.tend();
        reply(client, self.answer(&request));
        None
    }

    fn answer(&mut self, request: &Value) -> Answer {
        let word = request[1].as_str();
        match request[0].as_str() {
            Some("list") => Ok((true, self.listing(word, request[2] == true))),
            Some("ping") => Ok(self.with_each(word, |session| {
                let answers = session.answers();
                (answers, format!("{:4} {}", if answers { "OK" } else { "FAIL" }, session.job.name))
            })),
            // One that does not answer may not have its handler yet, and would die of the signal.
            Some("signal") => Ok(self.with_each(word, |session| match session.pid() {
                Some(pid) if session.answers() && session.signal(Signal::USR2) => (
                    true,
                    format!(
                        "signal {} sent to session '{} [{pid}]'",
                        Signal::USR2.as_raw(),
                        session.job.name
                    ),
                ),
                _ => (false, format!("FAIL {}", session.job.name)),
            })),
            Some("reconfig") => {
                self.apply(Plan::read(self.config.clone())?);
                self.sessions.iter_mut().for_each(Session::revive);
                self.tend();
                Ok((true, String::new()))
            }
            _ => bail!("the daemon is of another release, and does not know that; start it again"),
        }
    }

    fn with_each(
        &self,
        name: Option<&str>,
        act: impl Fn(&Session) -> (bool, String),
    ) -> (bool, String) {
        let chosen = self.sessions.iter().filter(|it| name.is_none_or(|name| it.job.name == name));
        let mut lines: Vec<_> = chosen.map(act).collect();
        if let Some(name) = name.filter(|_| lines.is_empty()) {
            lines.push((false, format!("FAIL {} (not found)", printable(name.as_bytes()))));
        }
        (
            lines.iter().all(|(is_well, _)| *is_well),
            lines.into_iter().map(|(_, it)| it + "\n").collect(),
        )
    }

    fn listing(&self, separator: Option<&str>, is_verbose: bool) -> String {
        let mut text = String::new();
        let mut entry =
            |pid: i64, name: &str, title: String, fields: &[(&str, String)], since: Instant| {
                let minutes = since.elapsed().as_secs() / 60;
                if let Some(between) = separator {
                    let values: String =
                        fields.iter().map(|(_, value)| value.clone() + between).collect();
                    let _ = writeln!(text, "{pid}{between}{name}{between}{values}{minutes}");
                    return;
                }
                let _ = writeln!(text, "[{pid}:{name}] {title}");
                if is_verbose {
                    // The title has the first.
                    for (label, value) in
                        fields[1..].iter().chain([&("up:", format!("{minutes} minutes"))])
                    {
                        let _ = writeln!(text, "  {label:9}{value}");
                    }
                }
            };
        let (base, file) =
            (printable_path(&self.base.path), |name| printable_path(&self.base.path.join(name)));
        let fields = [("", base.clone()), ("output:", file(LOG)), ("lock:", file(LOCK))];
        entry(std::process::id().into(), "daemon", format!("base: {base}"), &fields, self.started);
        for session @ Session { job, directory, .. } in &self.sessions {
            let (flags, file) =
                (printable(job.text.as_bytes()), |name| printable_path(&directory.join(name)));
            let program = if job.command == "record" { "perf" } else { "plumb" };
            let title = format!("{program} {} {flags}", job.command);
            let fields = [
                ("", flags),
                ("base:", printable_path(directory)),
                ("output:", file(LOG)),
                ("control:", file(CONTROL)),
                ("ack:", file(ACK)),
            ];
            entry(session.pid().map_or(-1, i64::from), &job.name, title, &fields, session.started);
        }
        text
    }
}
