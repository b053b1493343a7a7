//! Runs a tool for as long as its target lasts, and tells what it lost.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use plumb_bpf::tools::{Losses, Options, Session, Subject};
use plumb_record::{Pending, Scope, Target, Watched};
use plumb_sys::{Signals, Stop, now};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::flags::RunFlags;
use crate::{output, target, tracing};

/// How soon the end of a process that is not plumb's child is noticed.
const LONGEST_WAIT: Duration = Duration::from_millis(100);
/// While events come, they are left to gather for this long, as waking for each slows the target.
const GATHERING: Duration = Duration::from_millis(5);
/// Between two looks at the signals.
const EVENTS_PER_ROUND: usize = 10_000;
pub const CANNOT_WRITE: &str = "cannot write the output";

/// What prints a tool's results. Times are on `CLOCK_MONOTONIC`.
pub trait View {
    fn start(&mut self, time: u64, out: &mut dyn Write) -> Result<()>;

    /// Takes one event, if there is any.
    fn take_event(&mut self, _session: &mut Session, _out: &mut dyn Write) -> Result<bool> {
        Ok(false)
    }

    fn end_period(&mut self, _session: &Session, _out: &mut dyn Write) -> Result<()> {
        Ok(())
    }

    /// Calls that were seen to start, and not to end.
    fn untimed_calls(&self, _session: &Session) -> Result<u64> {
        Ok(0)
    }
}

/// A target that is ready, with any command still held.
pub struct Watch {
    pending: Pending,
    subject: Subject,
    out: BufWriter<File>,
    duration: Option<Duration>,
    is_json: bool,
    waits_for_interrupt: bool,
}

impl Watch {
    pub fn new(flags: &RunFlags) -> Result<Self> {
        let (scope, command) = (flags.target.scope(), &flags.target.command);
        if scope != Scope::Machine {
            tracing::check_proc()?;
        }
        let pending =
            Pending::new(Target { scope, command: command.clone(), ..Target::default() })?;
        let subject = match &pending.scope {
            Scope::Processes(pids) => Subject::Processes(pids.clone()),
            Scope::Threads(tids) => Subject::Threads(tids.clone()),
            Scope::Command => Subject::Command(pending.processes()[0]),
            _ => Subject::Machine,
        };
        let file = match flags.output.as_ref().filter(|path| *path != "-") {
            Some(path) => plumb_sys::files::create(path)
                .with_context(|| format!("cannot write {}", path.display())),
            None => output::stdout().context(CANNOT_WRITE),
        };
        Ok(Self {
            pending,
            subject,
            out: BufWriter::with_capacity(1 << 16, file?),
            duration: flags.duration,
            is_json: flags.json,
            waits_for_interrupt: command.is_empty() && flags.duration.is_none(),
        })
    }

    /// Those of a tool with no flags.
    pub fn options(&self) -> Options {
        Options {
            subject: self.subject.clone(),
            follows_children: !matches!(self.subject, Subject::Threads(_)),
            nanoseconds_per_unit: 1,
            is_split: false,
        }
    }

    /// `what` is that which the session traces.
    pub fn run(
        self,
        mut session: Session,
        what: &str,
        interval: Option<Duration>,
        view: &mut dyn View,
    ) -> Result<ExitCode> {
        let Self { pending, mut out, duration, is_json, waits_for_interrupt, .. } = self;
        let signals = Signals::install()?;
        let start = session.begin()?;
        let hint = if waits_for_interrupt { " Hit Ctrl-C to end." } else { "" };
        output::announce(format_args!("Tracing {what}...{hint}"));
        view.start(start, &mut out)?;
        out.flush().context(CANNOT_WRITE)?;
        let mut watched = pending.start()?;
        let mut rounds = Rounds { session, view, out, signals };
        let stop = rounds.follow(&mut watched, start, duration, interval);
        let stop = stop.and_then(|stop| rounds.finish(is_json).map(|()| stop));
        // A command that will not end must not keep plumb from doing so.
        rounds.signals.release();
        let ending = watched.end(*stop.as_ref().unwrap_or(&Some(Stop::Planned)));
        stop?;
        Ok(target::exit_like(&ending?))
    }
}

struct Rounds<'a> {
    session: Session,
    view: &'a mut dyn View,
    out: BufWriter<File>,
    signals: Signals,
}

impl Rounds<'_> {
    /// Returns what stopped it, unless the target ended.
    fn follow(
        &mut self,
        watched: &mut Watched,
        start: u64,
        duration: Option<Duration>,
        interval: Option<Duration>,
    ) -> Result<Option<Stop>> {
        let elapsed = || Duration::from_nanos(now() - start);
        let end = duration.unwrap_or(Duration::MAX);
        let interval = interval.unwrap_or(Duration::MAX);
        let mut period_end = interval;
        loop {
            let (stop, time) = (self.signals.stop_request(), elapsed());
            if stop.is_some() || watched.has_ended()? {
                return Ok(stop);
            }
            if time >= end {
                return Ok(Some(Stop::Planned));
            }
            if time >= period_end {
                self.view.end_period(&self.session, &mut self.out)?;
                // Periods that passed while plumb was stopped are in that one.
                let late = (time - period_end).as_nanos() % interval.as_nanos();
                period_end = time - Duration::from_nanos(late as u64) + interval;
            }
            self.session.look_for_losses();
            let mut events = 0;
            while events < EVENTS_PER_ROUND && self.take_event()? {
                events += 1;
            }
            self.out.flush().context(CANNOT_WRITE)?;
            let (wait, ring) = match events {
                0 => (LONGEST_WAIT, self.session.ring()),
                EVENTS_PER_ROUND => continue,
                _ => (GATHERING, None),
            };
            let wait = wait.min(end.min(period_end).saturating_sub(elapsed()));
            let mut sources = vec![PollFd::new(&self.signals, PollFlags::IN)];
            sources.extend(ring.map(|ring| PollFd::from_borrowed_fd(ring, PollFlags::IN)));
            // Whatever ends the wait, the next round finds out.
            let _ = poll(&mut sources, Some(&Timespec::try_from(wait)?));
        }
    }

    fn take_event(&mut self) -> Result<bool> {
        self.view.take_event(&mut self.session, &mut self.out)
    }

    fn finish(&mut self, is_json: bool) -> Result<()> {
        let losses = self.session.stop()?;
        while self.take_event()? {}
        self.view.end_period(&self.session, &mut self.out)?;
        let losses = describe(losses, self.view.untimed_calls(&self.session)?);
        if is_json && !losses.is_empty() {
            let mut line = serde_json::json!({"type": "lost"});
            losses.iter().for_each(|(key, count, _)| line[key] = (*count).into());
            writeln!(self.out, "{line}").context(CANNOT_WRITE)?;
        }
        self.out.flush().context(CANNOT_WRITE)?;
        output::warn(losses.iter().map(|(_, count, words)| words.replace('#', &count.to_string())));
        Ok(())
    }
}

/// The key in JSON, the count and the warning of each kind of loss that there was.
fn describe(losses: Losses, untimed_calls: u64) -> Vec<(&'static str, u64, &'static str)> {
    let Losses { events, times, tasks, children, processes, skipped_runs } = losses;
    let all = [
        ("events", events, "lost # events, as the output could not keep up; write it to a file"),
        ("times", times, "lost # times, as the kernel's tables were full; watch less at once"),
        ("tasks", tasks, "left out # new threads or processes, as too many were alive at once"),
        ("children", children, "left out the calls of # child processes; -f counts those too"),
        (
            "processes",
            processes,
            "# processes lost their probes, as their first thread ended or another ran exec; -f keeps them",
        ),
        (
            "skipped",
            skipped_runs,
            "up to # events are missing, as the kernel skipped a program that was already running",
        ),
        (
            "untimed_calls",
            untimed_calls,
            "# calls were not timed: they had not returned, or left by an exception or a jump",
        ),
    ];
    all.into_iter().filter(|(_, count, _)| *count > 0).collect()
}
