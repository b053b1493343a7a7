//! One recording of the daemon, in a process that is started again if it dies.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::Result;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{CWD, FileType, Mode, OFlags, mknodat};
use rustix::process::{
    Pid, Signal, WaitId, WaitIdOptions, kill_process, kill_process_group, waitid,
};

use super::base::{self, LOG};
use super::plan::Job;
use super::server::log;

pub const CONTROL: &str = "control";
pub const ACK: &str = "ack";
/// The pause before a restart doubles from the first to the last.
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LAST_PAUSE: Duration = Duration::from_secs(300);
/// After a run this long, the pauses start over.
const STEADY: Duration = Duration::from_secs(60);
const ANSWERING: Duration = Duration::from_secs(5);
/// For a recorder to finish its file, before it is killed.
const FINISHING: Duration = Duration::from_secs(60);

enum State {
    Running(Child),
    Due(Instant),
    /// It ended by itself, and well.
    Done,
}

pub struct Session {
    pub job: Job,
    pub directory: PathBuf,
    pub started: Instant,
    state: State,
    pause: Duration,
}

impl Session {
    pub fn new(job: Job, base: &Path) -> Self {
        let (directory, now) = (base.join(format!("session-{}", job.name)), Instant::now());
        Self { job, directory, started: now, state: State::Due(now), pause: FIRST_PAUSE }
    }

    pub fn pid(&self) -> Option<u32> {
        if let State::Running(child) = &self.state { Some(child.id()) } else { None }
    }

    /// It is not waited for, so its id stays its own.
    fn has_ended(&self) -> bool {
        let State::Running(child) = &self.state else { return true };
        let only_look = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        matches!(waitid(WaitId::Pid(Pid::from_child(child)), only_look), Ok(Some(_)))
    }

    /// Notes an end and makes a start. Returns how soon it has to be called again, if no child ends.
    pub fn tend(&mut self, program: &Path) -> Option<Duration> {
        let has_ended = self.has_ended();
        if let (State::Running(child), true) = (&mut self.state, has_ended) {
            // A command that a killed recorder has left would otherwise run twice.
            let _ = kill_process_group(Pid::from_child(child), Signal::TERM);
            match child.wait() {
                Ok(status) if status.success() => {
                    log(format_args!("session '{}' has finished", self.job.name));
                    self.state = State::Done;
                }
                Ok(status) => self.put_off(format!(
                    "has ended ({status}); see {}",
                    self.directory.join(LOG).display()
                )),
                Err(cause) => self.put_off(format!("has ended, and cannot be waited for: {cause}")),
            }
        }
        if matches!(self.state, State::Due(time) if time <= Instant::now()) {
            self.started = Instant::now();
            match self.spawn(program) {
                Ok(child) => {
                    log(format_args!("session '{}' runs as {}", self.job.name, child.id()));
                    self.state = State::Running(child);
                }
                Err(cause) => self.put_off(format!("cannot start: {cause:#}")),
            }
        }
        let State::Due(time) = self.state else { return None };
        Some(time.saturating_duration_since(Instant::now()))
    }

    fn put_off(&mut self, cause: String) {
        let pause = if self.started.elapsed() > STEADY { FIRST_PAUSE } else { self.pause };
        log(format_args!(
            "session '{}' {cause}; the next start is in {} s",
            self.job.name,
            pause.as_secs()
        ));
        (self.state, self.pause) = (State::Due(Instant::now() + pause), LAST_PAUSE.min(pause * 2));
    }

    fn spawn(&self, program: &Path) -> Result<Child> {
        base::make_directory(&self.directory)?;
        for path in [CONTROL, ACK].map(|name| self.directory.join(name)) {
            plumb_sys::files::remove(&path)?;
            mknodat(CWD, &path, FileType::Fifo, Mode::RUSR | Mode::WUSR, 0)?;
        }
        let log = base::open_log(&self.directory)?;
        let child = Command::new(program)
            .args(["--ends-with", &std::process::id().to_string(), self.job.command])
            .arg(format!("--control=fifo:{CONTROL},{ACK}"))
            .args(&self.job.words)
            .current_dir(&self.directory)
            .stdin(Stdio::null())
            .stdout(log.try_clone()?)
            .stderr(log)
            // Ctrl-C is for the daemon, which would otherwise start them again.
            .process_group(0)
            .spawn();
        Ok(child?)
    }

    /// Has a session that is not running start now.
    pub fn revive(&mut self) {
        if self.pid().is_none() {
            (self.state, self.pause) = (State::Due(Instant::now()), FIRST_PAUSE);
        }
    }

    pub fn answers(&self) -> bool {
        let open = |name| {
            let flags = OFlags::NONBLOCK.bits().cast_signed();
            File::options()
                .read(true)
                .write(true)
                .custom_flags(flags)
                .open(self.directory.join(name))
        };
        let ping = || -> io::Result<bool> {
            // Both stay open, so that the word waits for a recorder that is only starting.
            let (mut control, mut answers) = (open(CONTROL)?, open(ACK)?);
            while matches!(answers.read(&mut [0; 256]), Ok(1..)) {}
            control.write_all(b"ping\n")?;
            let deadline = Instant::now() + ANSWERING;
            while Instant::now() < deadline && !self.has_ended() {
                let moment = Timespec { tv_sec: 0, tv_nsec: 20_000_000 };
                let _ = poll(&mut [PollFd::new(&answers, PollFlags::IN)], Some(&moment));
                if matches!(answers.read(&mut [0; 256]), Ok(1..)) {
                    return Ok(true);
                }
            }
            Ok(false)
        };
        self.pid().is_some() && ping().unwrap_or(false)
    }

    /// Its pid cannot be another's, as only this waits for it.
    pub fn signal(&self, signal: Signal) -> bool {
        matches!(&self.state, State::Running(child) if kill_process(Pid::from_child(child), signal).is_ok())
    }

    pub fn stop_all(sessions: Vec<Self>) {
        let deadline = Instant::now() + FINISHING;
        for session in &sessions {
            session.signal(Signal::TERM);
            session.signal(Signal::CONT);
        }
        for Self { job, state, .. } in sessions {
            let State::Running(mut child) = state else { continue };
            while matches!(child.try_wait(), Ok(None)) {
                if Instant::now() > deadline {
                    log(format_args!("session '{}' does not end, and is killed", job.name));
                    let _ = child.kill();
                    break;
                }
                std::thread::sleep(Duration::from_millis(5));
            }
            let _ = child.wait();
            log(format_args!("session '{}' is stopped", job.name));
        }
    }
}
