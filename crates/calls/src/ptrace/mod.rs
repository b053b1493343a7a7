//! The engine that stops each thread at each call. It needs no privilege, and loses nothing.

mod registers;
mod seccomp;

use std::io;
use std::time::{Duration, Instant};

use hashbrown::{HashMap, HashSet};
use plumb_sys::procfs::{self, Status};
use plumb_sys::tracee::{self, CallState, Report, Stage, Tracee};
use plumb_sys::{Alarm, HeldWorkload};
use plumb_syscalls::{
    Abi, Event, Happening, Memory, Observer, RawCall, Signature, Tampering, Verdict,
};
pub use seccomp::filter;

const TICK: Duration = Duration::from_millis(50);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("there is no process {0}")]
    NoProcess(i32),
    #[error("cannot use ptrace on process {tid}: {advice} ({cause})")]
    Refused { tid: i32, advice: String, cause: io::Error },
    #[error("tracing calls with ptrace needs Linux 5.3 or later")]
    OldKernel,
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl Error {
    fn of_attaching(tid: i32, cause: io::Error) -> Self {
        let scope =
            std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
        let status = match Status::if_there(tid) {
            Ok(status) => status,
            Err(cause) => return cause.into(),
        };
        let advice = match status.and_then(|status| status.number("TracerPid")) {
            None => return Self::NoProcess(tid),
            Some(tracer) if tracer != 0 => format!("process {tracer} already traces it"),
            _ if plumb_sys::ptrace::check_available().is_err() => {
                "a seccomp filter forbids ptrace; in Docker, add `--cap-add SYS_PTRACE`".to_owned()
            }
            _ if !matches!(scope.trim(), "" | "0") => {
                format!("kernel.yama.ptrace_scope is {}; run as root, or `sudo sysctl kernel.yama.ptrace_scope=0`", scope.trim())
            }
            _ => "it is another user's, not dumpable, or has ended; the first two need CAP_SYS_PTRACE".to_owned(),
        };
        Self::Refused { tid, advice, cause }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    /// Trace new threads and children, and every thread of a running process.
    pub follows: bool,
    /// Kill all that is traced when plumb ends.
    pub kills_on_exit: bool,
    /// The command has a [`filter`], and so stops only at the calls in that.
    pub is_filtered: bool,
    pub measures_system_time: bool,
    pub gives_names: bool,
}

struct TraceeMemory(Tracee);

impl Memory for TraceeMemory {
    fn read(&self, address: u64, into: &mut [u8]) -> usize {
        self.0.read(address, into)
    }
}

#[derive(Default)]
struct Thread {
    pid: i32,
    /// Whether it is still running plumb's own code, on its way to the command.
    is_hidden: bool,
    /// Whether it has yet to stop for plumb's attaching to it.
    is_fresh: bool,
    is_leaving: bool,
    /// The call whose exit is to come.
    call: Option<&'static Signature>,
    tampering: Option<Box<Tampering>>,
}

struct Engine<'a> {
    options: Options,
    observer: &'a mut dyn Observer,
    threads: HashMap<Tracee, Thread>,
    /// New threads that stopped before their creators told of them.
    early: HashSet<Tracee>,
    /// Threads that are held on purpose, until when, and the signal for each.
    delayed: Vec<(Instant, Tracee, i32)>,
    is_leaving: bool,
    /// Of the stop that is being handled.
    system_time: Duration,
}

/// Releases the command and traces it and the running `threads`, until they end or the observer has had enough.
pub fn trace(
    options: Options,
    command: Option<&mut HeldWorkload>,
    threads: &[i32],
    observer: &mut dyn Observer,
) -> Result<(), Error> {
    let (known, early, delayed, is_leaving, system_time) = Default::default();
    let mut engine =
        Engine { options, observer, threads: known, early, delayed, is_leaving, system_time };
    let started = threads.iter().try_for_each(|tid| engine.attach_all(*tid)).and_then(|()| {
        let Some(command) = command else { return Ok(()) };
        engine
            .seize(Tracee(command.pid()))
            .map_err(|cause| Error::of_attaching(command.pid(), cause))?;
        engine.threads.insert(
            Tracee(command.pid()),
            Thread { pid: command.pid(), is_hidden: true, ..Thread::default() },
        );
        Ok(command.release()?)
    });
    if started.is_err() {
        engine.leave();
    }
    let ran = engine.run();
    started.and(ran)
}

impl Engine<'_> {
    fn seize(&self, tracee: Tracee) -> io::Result<()> {
        let Options { follows, kills_on_exit, is_filtered, .. } = self.options;
        let wanted = [
            (true, libc::PTRACE_O_TRACESYSGOOD | libc::PTRACE_O_TRACEEXEC),
            (
                follows,
                libc::PTRACE_O_TRACECLONE | libc::PTRACE_O_TRACEFORK | libc::PTRACE_O_TRACEVFORK,
            ),
            (kills_on_exit, libc::PTRACE_O_EXITKILL),
            (is_filtered, libc::PTRACE_O_TRACESECCOMP),
        ];
        tracee.seize(wanted.iter().filter(|(is_on, _)| *is_on).map(|(_, bits)| bits).sum())?;
        tracee.interrupt()
    }

    fn attach(&mut self, tracee: Tracee) -> io::Result<()> {
        if !self.threads.contains_key(&tracee) {
            self.seize(tracee)?;
            self.add(tracee).is_fresh = true;
        }
        Ok(())
    }

    fn attach_all(&mut self, tid: i32) -> Result<(), Error> {
        let attached = self.attach(Tracee(tid));
        let mut tried = HashSet::<i32>::from_iter([tid]);
        let before = self.threads.len();
        // A thread that is not yet attached to can start another in the meantime.
        while self.options.follows {
            let mut others = procfs::threads(tid).unwrap_or_default();
            others.retain(|other| tried.insert(*other));
            // It fails for one that has ended, or that the kernel has attached as a new thread.
            if others.into_iter().filter(|other| self.attach(Tracee(*other)).is_ok()).count() == 0 {
                break;
            }
        }
        // The first thread can end before the others.
        attached.or_else(|cause| {
            if self.threads.len() > before { Ok(()) } else { Err(Error::of_attaching(tid, cause)) }
        })
    }

    fn add(&mut self, tracee: Tracee) -> &mut Thread {
        let pid =
            Status::of(tracee.0).ok().and_then(|status| status.number("Tgid")).unwrap_or(tracee.0);
        self.threads
            .insert(tracee, Thread { pid, is_leaving: self.is_leaving, ..Thread::default() });
        self.tell(tracee, 0, Happening::Attached { is_command: false });
        self.threads.entry(tracee).or_default()
    }

    fn tell(&mut self, tracee: Tracee, instruction: u64, happening: Happening<'_>) -> Verdict {
        let pid = self.threads.get(&tracee).map_or(tracee.0, |thread| thread.pid);
        let system_time = self.system_time.as_nanos() as u64;
        let verdict = self.observer.observe(Event {
            tid: tracee.0,
            pid,
            time: crate::now(),
            system_time,
            instruction,
            happening,
        });
        match (&verdict, self.threads.get_mut(&tracee)) {
            (Verdict::DetachAll, _) => self.is_leaving = true,
            (Verdict::DetachThread, Some(thread)) => thread.is_leaving = true,
            _ => {}
        }
        verdict
    }

    /// Only a thread that is stopped can be let go.
    fn leave(&mut self) {
        self.is_leaving = true;
        for (tracee, thread) in self.threads.iter_mut().filter(|(_, thread)| !thread.is_leaving) {
            thread.is_leaving = true;
            let _ = tracee.interrupt();
        }
    }

    fn run(&mut self) -> Result<(), Error> {
        let (alarm, mut last_tick, mut has_left) = (Alarm::every(TICK), Instant::now(), false);
        while !self.threads.is_empty() {
            let is_interrupted = match tracee::wait(self.options.measures_system_time) {
                Ok((tracee, report, system_time)) => {
                    self.system_time = system_time;
                    self.handle(tracee, report)?;
                    false
                }
                Err(cause) if cause.kind() == io::ErrorKind::Interrupted => true,
                Err(cause) if cause.raw_os_error() == Some(libc::ECHILD) => break,
                Err(cause) => return Err(cause.into()),
            };
            let now = Instant::now();
            if is_interrupted || now - last_tick >= TICK {
                last_tick = now;
                self.is_leaving |= self.observer.tick().is_break();
            }
            if self.is_leaving && !std::mem::replace(&mut has_left, true) {
                self.leave();
            }
            if self.is_leaving && is_interrupted {
                // A first thread that has ended reports nothing while others run.
                self.threads.retain(|tracee, _| {
                    Status::of(tracee.0).is_ok_and(|status| !status.field("State").starts_with('Z'))
                });
            }
            let is_due = |(time, ..): &mut (Instant, _, _)| *time <= now || self.is_leaving;
            for (_, tracee, signal) in self.delayed.extract_if(.., is_due).collect::<Vec<_>>() {
                self.resume(tracee, signal);
            }
            if let Some(next) = self.delayed.iter().map(|(time, ..)| *time).min() {
                alarm.ring_in(next - now);
            }
        }
        Ok(())
    }

    fn handle(&mut self, tracee: Tracee, report: Report) -> Result<(), Error> {
        match (self.threads.contains_key(&tracee), report) {
            // A child that is not traced.
            (false, Report::Ended(_)) => return Ok(()),
            (false, _) => {
                self.early.insert(tracee);
                self.add(tracee);
            }
            (true, _) => {}
        }
        let instruction = || tracee.call_state().map_or(0, |state| state.instruction);
        match report {
            Report::Call | Report::Event(libc::PTRACE_EVENT_SECCOMP) => match tracee.call_state() {
                Ok(state) => self.at_call(tracee, state),
                Err(cause) if cause.raw_os_error() == Some(libc::EIO) => {
                    return Err(Error::OldKernel);
                }
                // It has been killed, and will report that.
                Err(_) => {}
            },
            Report::Signal(signal) => {
                if let Ok(info) = tracee.siginfo() {
                    self.tell(tracee, instruction(), Happening::Signal(&info));
                }
                self.resume(tracee, signal);
            }
            Report::GroupStop(_)
                if self.threads.get(&tracee).is_some_and(|thread| thread.is_leaving) =>
            {
                self.resume(tracee, 0)
            }
            Report::GroupStop(signal) => {
                self.tell(tracee, instruction(), Happening::Stopped(signal));
                let _ = tracee.listen();
            }
            Report::Paused => {
                let thread = self.threads.entry(tracee).or_default();
                if (std::mem::take(&mut thread.is_fresh) || thread.is_leaving)
                    && let Some(call) = registers::undo_interruption(tracee)
                {
                    self.tell(tracee, 0, Happening::Interrupted(call));
                }
                self.resume(tracee, 0);
            }
            Report::Event(event) => {
                match tracee.event_message().map(Tracee) {
                    Ok(former) if event == libc::PTRACE_EVENT_EXEC => {
                        self.after_exec(tracee, former)
                    }
                    Ok(child) if !self.early.remove(&child) => drop(self.add(child)),
                    _ => {}
                }
                self.resume(tracee, 0);
            }
            Report::Ended(status) => {
                self.reveal(tracee);
                self.tell(tracee, 0, Happening::Ended(status));
                self.threads.remove(&tracee);
                self.delayed.retain(|(_, delayed, _)| *delayed != tracee);
            }
        }
        Ok(())
    }

    fn after_exec(&mut self, tracee: Tracee, former: Tracee) {
        if former != tracee
            && let Some(thread) = self.threads.remove(&former)
        {
            self.threads.insert(tracee, thread);
            self.tell(tracee, 0, Happening::Superseded { by: former.0 });
        }
    }

    fn reveal(&mut self, tracee: Tracee) {
        if self.threads.get_mut(&tracee).is_some_and(|thread| std::mem::take(&mut thread.is_hidden))
        {
            self.tell(tracee, 0, Happening::Attached { is_command: true });
        }
    }

    fn at_call(&mut self, tracee: Tracee, state: CallState) {
        let (abi, memory) = (Abi::of_audit_arch(state.arch), TraceeMemory(tracee));
        let thread = self.threads.entry(tracee).or_default();
        let (mut delay, mut signal) = (Duration::ZERO, 0);
        match state.stage {
            Stage::Entry { number, arguments: [a, b, c, d, e, f] } if !thread.is_leaving => {
                let signature = Signature::of(abi, number);
                if !thread.is_hidden || signature.name == "execve" {
                    thread.call = Some(signature);
                    self.reveal(tracee);
                    let call =
                        RawCall { abi, number, registers: [a, b, c, d, e, f, state.stack_pointer] };
                    if let Verdict::Tamper(mut tampering) =
                        self.tell(tracee, state.instruction, Happening::Enter(call, &memory))
                    {
                        if tampering.result.is_some() {
                            let _ = registers::skip_call(tracee);
                        }
                        // The kernel takes no signal at a stop for seccomp.
                        signal =
                            tampering.signal.take_if(|_| !self.options.is_filtered).unwrap_or(0);
                        delay = tampering.delay_on_entry;
                        self.threads.entry(tracee).or_default().tampering = Some(tampering);
                    }
                }
            }
            Stage::Exit { mut result } => {
                let (call, is_leaving) = (thread.call.take(), thread.is_leaving);
                let tampering = thread.tampering.take().unwrap_or_default();
                if let Some(injected) = tampering.result {
                    let _ = registers::set_result(tracee, injected);
                    result = injected;
                }
                (delay, signal) = (tampering.delay_on_exit, tampering.signal.unwrap_or(0));
                match call {
                    Some(_) if is_leaving && tampering.result.is_none() => {
                        registers::undo_interruption(tracee);
                    }
                    Some(call) => {
                        let renames = self.options.gives_names
                            && matches!(call.name, "execve" | "execveat" | "prctl");
                        if let Some(name) = renames.then(|| crate::name_of(tracee.0)).flatten() {
                            self.tell(tracee, 0, Happening::Named(name.as_bytes()));
                        }
                        self.tell(tracee, state.instruction, Happening::Exit(result, &memory));
                    }
                    None => {}
                }
            }
            _ => {}
        }
        match delay.is_zero() {
            true => self.resume(tracee, signal),
            false => self.delayed.push((Instant::now() + delay, tracee, signal)),
        }
    }

    /// A failure means that the thread has been killed, which it will report.
    fn resume(&mut self, tracee: Tracee, signal: i32) {
        let Some(thread) = self.threads.get(&tracee) else { return };
        // A call that is being skipped has yet to get its result.
        if (thread.is_leaving || self.is_leaving) && thread.tampering.is_none() {
            if tracee.detach(signal).is_ok() {
                self.tell(tracee, 0, Happening::Detached);
                self.threads.remove(&tracee);
            }
        } else if self.options.is_filtered && thread.call.is_none() {
            let _ = tracee.resume(signal);
        } else {
            let _ = tracee.resume_until_call(signal);
        }
    }
}
