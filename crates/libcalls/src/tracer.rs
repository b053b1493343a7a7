//! Follows threads with ptrace, from the start or an attach until they end or are let go.

use std::io;
use std::process::ExitStatus;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc};
use std::thread::Scope;
use std::time::{Duration, Instant};

use hashbrown::{HashMap, HashSet};
use plumb_sys::tracee::{self, Report, Stage, Tracee};
use plumb_sys::{Alarm, Launch};
use plumb_syscalls::{Abi, Call, Depth, RawCall};

use crate::inject::{self, Backlog, Borrowed};
use crate::procfs::{self, ProcessMemory, Status};
use crate::ring::Ring;
use crate::space::Space;
use crate::state::{State, now};
use crate::thread::{Live, Thread};
use crate::{Error, Happening, Observer, Options, agent};

pub struct Target {
    pub command: Option<Launch>,
    pub processes: Vec<i32>,
}

#[derive(Debug)]
pub struct Ending {
    /// The command's, if it ended.
    pub status: Option<ExitStatus>,
    /// The signal that made plumb stop.
    pub signal: Option<i32>,
    /// What was not traced, and why.
    pub warnings: Vec<String>,
}

/// Traces until every thread has ended, or a signal says to stop. It waits for all of plumb's children.
pub fn trace(
    target: &Target,
    options: Options,
    observer: &mut dyn Observer,
) -> Result<Ending, Error> {
    plumb_sys::agent::code().ok_or(Error::Machine)?;
    let options = Arc::new(options);
    let state = Mutex::new(State::new(Arc::clone(&options), observer));
    let (status, signal) = std::thread::scope(|scope| {
        let (backlog, unborn, command, status) = Default::default();
        let mut tracer = Tracer { state: &state, scope, options, backlog, unborn, command, status };
        let signal = tracer.run(target);
        tracer.detach();
        signal.map(|signal| (tracer.status, signal))
    })?;
    let mut state = state.into_inner().unwrap_or_else(PoisonError::into_inner);
    state.output.flush();
    match state.output.error.take() {
        Some(cause) => Err(Error::Output(cause)),
        None => Ok(Ending { status, signal, warnings: warnings(state) }),
    }
}

fn warnings(state: State<'_>) -> Vec<String> {
    const MAX_NAMES: usize = 8;
    let mut warnings: Vec<_> = state.catalog.warnings.iter().cloned().collect();
    for (cause, names) in &state.catalog.unhooked {
        let shown: Vec<_> = names.iter().take(MAX_NAMES).map(String::as_str).collect();
        let more = match names.len() - shown.len() {
            0 => String::new(),
            more => format!(" and {more} more"),
        };
        warnings.push(format!("not traced, as {cause}: {}{more}", shown.join(", ")));
    }
    if state.lost > 0 {
        warnings.push(format!("{} entries and returns were lost", state.lost));
    }
    if state.catalog.is_empty() && warnings.is_empty() && !state.catalog.options.traces_system_calls
    {
        warnings
            .push("no function matched; check the names. Those of a static program need -x and its symbols".into());
    }
    warnings
}

fn lock<'m, 'a>(state: &'m Mutex<State<'a>>) -> MutexGuard<'m, State<'a>> {
    state.lock().unwrap_or_else(PoisonError::into_inner)
}

/// How a stopped thread is to go on.
#[derive(Clone, Copy)]
enum Next {
    /// With a signal, or zero.
    Run(i32),
    StayInGroupStop,
}

struct Tracer<'scope, 'env, 'a> {
    state: &'env Mutex<State<'a>>,
    scope: &'scope Scope<'scope, 'env>,
    options: Arc<Options>,
    backlog: Backlog,
    /// New threads that were reported before their parent's event.
    unborn: HashMap<Tracee, Report>,
    /// The command's id, and whether it has come to its exec.
    command: Option<(i32, bool)>,
    status: Option<ExitStatus>,
}

impl Drop for Tracer<'_, '_, '_> {
    fn drop(&mut self) {
        lock(self.state).close_rings();
    }
}

impl Tracer<'_, '_, '_> {
    fn ptrace_options(&self) -> i32 {
        let children = libc::PTRACE_O_TRACEFORK | libc::PTRACE_O_TRACEVFORK;
        let always =
            libc::PTRACE_O_TRACESYSGOOD | libc::PTRACE_O_TRACECLONE | libc::PTRACE_O_TRACEEXEC;
        always | if self.options.follows_children { children } else { 0 }
    }

    /// Returns the signal that ended it, if one did.
    fn run(&mut self, target: &Target) -> Result<Option<i32>, Error> {
        let cannot_run = |cause| {
            let name = target.command.iter().flat_map(|launch| launch.command.first());
            Error::Run(name.map(|name| name.to_string_lossy()).collect(), cause)
        };
        let mut held = target.command.as_ref().map(Launch::hold).transpose().map_err(cannot_run)?;
        // The terminal sends these to the command too, and it is the command that decides.
        let (caught, ignored): (&[_], &[_]) = match target.processes.is_empty() {
            true => (&[libc::SIGTERM, libc::SIGHUP], &[libc::SIGINT, libc::SIGQUIT]),
            false => (&[libc::SIGTERM, libc::SIGHUP, libc::SIGINT, libc::SIGQUIT], &[]),
        };
        let caught = plumb_sys::catch_signals(caught, ignored);
        let _alarm = Alarm::every(Duration::from_millis(100));
        target.processes.iter().try_for_each(|pid| self.attach(*pid))?;
        if let Some(held) = &mut held {
            let pid = held.pid();
            Tracee(pid).seize(self.ptrace_options()).map_err(|cause| Error::Attach(pid, cause))?;
            lock(self.state).add_thread(Thread::new(pid, false));
            self.command = Some((pid, false));
            held.release().map_err(cannot_run)?;
        }
        while caught().is_none() && self.is_wanted() {
            if let Some((thread, report)) = self.next_report().map_err(Error::Wait)?
                && let Some(next) = self.handle(thread, report)
            {
                self.resume(thread, next);
            }
        }
        match (self.command, self.status, caught()) {
            (Some((_, false)), Some(_), _) => held
                .and_then(|mut held| held.exec_error())
                .map_or(Ok(None), |cause| Err(cannot_run(cause))),
            (Some((pid, _)), None, Some(signal)) => {
                let pid = rustix::process::Pid::from_raw(pid);
                let order = pid.zip(rustix::process::Signal::from_named_raw(signal));
                order
                    .into_iter()
                    .for_each(|(pid, signal)| _ = rustix::process::kill_process(pid, signal));
                Ok(Some(signal))
            }
            (.., signal) => Ok(signal),
        }
    }

    fn is_wanted(&self) -> bool {
        let state = lock(self.state);
        !state.threads.is_empty() && state.output.error.is_none()
    }

    /// `None` if the wait was interrupted.
    fn next_report(&mut self) -> io::Result<Option<(Tracee, Report)>> {
        if let Some(report) = self.backlog.pop_front() {
            return Ok(Some(report));
        }
        match tracee::wait(false) {
            Ok((thread, report, _)) => Ok(Some((thread, report))),
            Err(cause) if cause.kind() == io::ErrorKind::Interrupted => Ok(None),
            Err(cause) => Err(cause),
        }
    }

    fn resume(&self, thread: Tracee, next: Next) {
        let is_shown = || lock(self.state).threads.get(&thread.0).is_some_and(|it| it.is_shown);
        // If it has been killed, its end is reported next.
        let _ = match next {
            Next::Run(signal) if self.options.traces_system_calls && is_shown() => {
                thread.resume_until_call(signal)
            }
            Next::Run(signal) => thread.resume(signal),
            Next::StayInGroupStop => thread.listen(),
        };
    }

    /// Returns how the thread is to go on, if it is stopped.
    fn handle(&mut self, thread: Tracee, report: Report) -> Option<Next> {
        let (tid, mut state) = (thread.0, lock(self.state));
        if !state.threads.contains_key(&tid) {
            self.unborn.insert(thread, report);
            return None;
        }
        let mut next = Some(Next::Run(0));
        if report != Report::Call {
            state.catch_up_with(tid);
        }
        match report {
            Report::Call => _ = self.system_call(&mut state, thread),
            Report::Signal(signal) => {
                state.tell(tid, Happening::Signal(signal));
                next = Some(Next::Run(signal));
            }
            Report::GroupStop(_) => next = Some(Next::StayInGroupStop),
            Report::Paused => {}
            Report::Event(libc::PTRACE_EVENT_EXEC) => self.exec(&mut state, thread),
            Report::Event(_) => _ = self.adopt(&mut state, thread),
            Report::Ended(status) => {
                let mut ended = state.remove_thread(tid)?;
                ended.abandon_all_calls(&mut state.output, now());
                ended.tell(&mut state.output, now(), Happening::Ended(status));
                if self.command.is_some_and(|(pid, _)| pid == tid) {
                    self.status.get_or_insert(status);
                }
                next = None;
            }
        }
        if self.options.is_in_step || report != Report::Call {
            state.output.flush();
        }
        next
    }

    fn system_call(&self, state: &mut State<'_>, tracee: Tracee) -> Option<()> {
        let at = tracee.call_state().ok()?;
        if state.space_of(tracee.0).is_some_and(|space| space.is_in_agent(at.instruction)) {
            return None;
        }
        state.catch_up_with(tracee.0);
        let (thread, time) = (state.threads.get_mut(&tracee.0)?, now());
        match at.stage {
            Stage::Entry { number, arguments: [a, b, c, d, e, f] } => {
                let registers = [a, b, c, d, e, f, at.stack_pointer];
                let raw = RawCall { abi: Abi::of_audit_arch(at.arch), number, registers };
                let depth = Depth { limit: self.options.max_string, ..Depth::default() };
                let call = if self.options.decodes {
                    Call::enter(raw, &Live(tracee), depth)
                } else {
                    Call::bare(raw)
                };
                thread.tell(&mut state.output, time, Happening::SystemEnter(&call));
                thread.system_call = Some((call, time));
            }
            Stage::Exit { result } => {
                let (mut call, started) = thread.system_call.take()?;
                call.exit(result, &Live(tracee));
                thread.tell(&mut state.output, time, Happening::SystemExit(&call, started));
            }
            Stage::Outside => {}
        }
        Some(())
    }

    /// Takes on the thread or child that `parent` has just made.
    fn adopt(&mut self, state: &mut State<'_>, parent: Tracee) -> Option<()> {
        let tid = parent.event_message().ok()?;
        let creator = state.threads.get(&parent.0)?;
        let mut child = Thread::new(tid, self.options.follows_children);
        child.space = creator.space;
        if child.pid != creator.pid {
            child.inherit(creator);
            match state.space_of(parent.0).map(|space| space.copy_for(tid, child.is_shown)) {
                Some(Ok(Some(copy))) => child.space = Some(state.add_space(copy)),
                Some(Err(cause)) => {
                    child.space = None;
                    state.catalog.warnings.insert(Error::Hook(tid, cause).to_string());
                }
                Some(Ok(None)) | None => {}
            }
        } else {
            // With -p, all of a process's threads are shown.
            child.is_shown |=
                creator.is_shown && self.command.is_none_or(|(pid, _)| pid != child.pid);
        }
        state.add_thread(child);
        self.backlog.extend(self.unborn.remove_entry(&Tracee(tid)));
        Some(())
    }

    fn exec(&mut self, state: &mut State<'_>, tracee: Tracee) {
        let (tid, former) = (tracee.0, tracee.event_message().unwrap_or(tracee.0));
        let mut thread = Thread::new(tid, false);
        for id in [tid, former] {
            let Some(mut old) = state.remove_thread(id) else { continue };
            thread.is_shown |= old.is_shown;
            thread.system_call = old.system_call.take();
            old.abandon_library_calls(&mut state.output, now());
        }
        thread.tell(&mut state.output, now(), Happening::Exec);
        if self.command == Some((tid, false)) {
            (self.command, thread.is_shown) = (Some((tid, true)), true);
        }
        let is_shown = thread.is_shown;
        state.add_thread(thread);
        // Its registers can be borrowed once exec has returned. No signal comes before that.
        if is_shown && inject::run_to_call(tracee, &mut self.backlog, &mut Vec::new()).is_ok() {
            self.system_call(state, tracee);
            if let Err(cause) = self.hook(state, &[tracee], true) {
                state.catalog.warnings.insert(Error::Hook(tid, cause).to_string());
            }
        }
    }

    /// Sets up a process, all of whose `threads` are stopped. The first is borrowed.
    fn hook(
        &mut self,
        state: &mut State<'_>,
        threads: &[Tracee],
        is_starting: bool,
    ) -> io::Result<()> {
        let tid = threads[0].0;
        let (status, own) = (Status::of(tid)?, Status::of("self")?);
        if threads[0].call_state().is_err_and(|cause| cause.raw_os_error() == Some(libc::EIO)) {
            return Err(io::Error::other("that needs Linux 5.3 or later"));
        }
        // Before Linux 5.9, nothing tells a filter of its own from one that it shares with plumb.
        let is_in_doubt = !is_starting
            && status.number("Seccomp") == Some(2)
            && status.number("Seccomp_filters").is_none();
        if is_in_doubt
            || ["Seccomp", "Seccomp_filters"].iter().any(|it| status.number(it) > own.number(it))
        {
            return Err(io::Error::other(
                "its seccomp filter could forbid the hooks' system calls",
            ));
        }
        if status.field("x86_Thread_features").contains("shstk") {
            return Err(io::Error::other("its shadow stack forbids changing a return address"));
        }
        let addresses = threads.iter().map(|thread| Ok(thread.registers()?.words[inject::RIP]));
        let stopped_at = addresses.collect::<io::Result<Vec<_>>>()?;
        let (memory, mappings) = (ProcessMemory::open(tid)?, procfs::mappings(tid)?);
        let mut borrowed =
            Borrowed::new(threads[0], &memory, &mappings, &stopped_at, &mut self.backlog)?;
        let (agent, ring) =
            agent::install(&mut borrowed, tid, &memory, &mappings, self.options.max_string)?;
        let ring = Arc::new(ring);
        let space = Space::new(agent, Arc::clone(&ring), ProcessMemory::open(tid)?);
        let id = state.add_space(space);
        let pid = status.number("Tgid");
        let family: Vec<_> =
            state.threads.values().filter(|it| Some(it.pid) == pid).map(|it| it.tid).collect();
        for tid in family {
            let thread = state.remove_thread(tid);

            thread.into_iter().for_each(|mut thread| {
                thread.space = Some(id);
                state.add_thread(thread);
            });
        }
        start_reader(self.scope, self.state, ring)?;
        while let Some((space, _)) = state.spaces.get_mut(&id)
            && let Some(wanted) =
                space.update(tid, is_starting, &stopped_at, &mut state.files, &mut state.catalog)?
        {
            space.note_mapped(
                agent::map_code(&mut borrowed, wanted.start, wanted.end - wanted.start)
                    .unwrap_or(0),
            );
        }
        Ok(())
    }

    fn attach(&mut self, id: i32) -> Result<(), Error> {
        let status = Status::if_there(id).map_err(|cause| Error::Hook(id, cause))?;
        let pid = status.and_then(|it| it.number("Tgid")).ok_or(Error::NoProcess(id))?;
        if lock(self.state).threads.values().any(|thread| thread.pid == pid) {
            return Ok(());
        }
        let mut tried = HashSet::new();
        while let Some(new) =
            procfs::threads(pid).ok().filter(|all| all.iter().any(|it| !tried.contains(it)))
        {
            for tid in new.into_iter().filter(|tid| tried.insert(*tid)) {
                // One that a traced thread has just made is traced already.
                let is_spared = |it: Status| {
                    it.has_ended() || it.number("TracerPid") == Some(std::process::id() as i32)
                };
                match Tracee(tid).seize(self.ptrace_options()) {
                    Ok(()) => lock(self.state).add_thread(Thread::new(tid, true)),
                    Err(_) if Status::of(tid).map_or(true, is_spared) => {}
                    Err(cause) => return Err(Error::Attach(pid, cause)),
                }
            }
        }
        let stopped = self.stop_all(|thread| thread.space.is_none());
        let mut state = lock(self.state);
        let mut families = HashMap::<i32, Vec<Tracee>>::new();
        for thread in stopped.keys().filter_map(|tracee| state.threads.get(&tracee.0)) {
            families.entry(thread.pid).or_default().push(Tracee(thread.tid));
        }
        // One that has come to an exec meanwhile has been set up.
        let hooked =
            families.iter().try_for_each(|(pid, threads)| match state.space_of(threads[0].0) {
                Some(_) => Ok(()),
                None => {
                    self.hook(&mut state, threads, false).map_err(|cause| Error::Hook(*pid, cause))
                }
            });
        drop(state);
        for (thread, next) in stopped {
            // The borrowed thread is out of its group stop, and reports it again once it runs.
            let is_borrowed = families.values().any(|threads| threads[0] == thread);
            self.resume(
                thread,
                if is_borrowed && thread.interrupt().is_ok() { Next::Run(0) } else { next },
            );
        }
        hooked.and_then(|()| if families.is_empty() { Err(Error::NoProcess(id)) } else { Ok(()) })
    }

    /// Brings the chosen threads to a stop at which they are in no call and hold no signal.
    fn stop_all(&mut self, is_chosen: impl Fn(&Thread) -> bool) -> HashMap<Tracee, Next> {
        let (mut stopped, mut asked, mut has_waited) = (HashMap::new(), HashSet::new(), false);
        loop {
            let state = lock(self.state);
            let chosen = state
                .threads
                .values()
                .filter(|it| is_chosen(it) || asked.contains(&Tracee(it.tid)));
            let mut running: HashSet<_> =
                chosen.map(|it| Tracee(it.tid)).filter(|it| !stopped.contains_key(it)).collect();
            drop(state);
            running
                .iter()
                .filter(|thread| asked.insert(**thread))
                .for_each(|thread| _ = thread.interrupt());
            // A first thread that ends before the others is not reported, and never stops.
            // Nor does one that waits in vfork for a stopped child, but it runs no code either.
            let is_stuck = |it: &Status| {
                has_waited && !stopped.is_empty() && it.field("State").starts_with('D')
            };
            running.retain(|thread| {
                Status::of(thread.0).is_ok_and(|it| !it.has_ended() && !is_stuck(&it))
            });

            if running.is_empty() {
                return stopped;
            }
            while !running.is_empty() {
                let (thread, report) = match self.next_report() {
                    Ok(Some(report)) => report,
                    Ok(None) => {
                        has_waited = true;
                        break;
                    }
                    Err(_) => return stopped,
                };
                stopped.remove(&thread);
                match (self.handle(thread, report), report) {
                    (Some(next), Report::Paused | Report::GroupStop(_))
                        if asked.contains(&thread) =>
                    {
                        stopped.insert(thread, next);
                        running.remove(&thread);
                    }
                    (Some(next), _) => {
                        // Any stop uses the request up.
                        let _ = asked.contains(&thread).then(|| thread.interrupt());
                        self.resume(thread, next);
                    }
                    (None, _) => _ = running.remove(&thread),
                }
            }
        }
    }

    /// Takes the hooks out, and lets every thread go.
    fn detach(&mut self) {
        let _alarm = Alarm::every(Duration::from_millis(100));
        let stopped = self.stop_all(|_| true);
        let mut state = lock(self.state);
        state.spaces.values_mut().for_each(|(space, _)| space.unhook());
        let mut tids: Vec<_> = state.threads.keys().copied().collect();
        tids.sort();
        for tid in tids {
            state.catch_up_with(tid);
            let thread = state.remove_thread(tid);
            thread.into_iter().for_each(|mut it| it.abandon_all_calls(&mut state.output, now()));
        }
        stopped.keys().chain(self.unborn.keys()).for_each(|thread| _ = thread.detach(0));
    }
}

/// Starts the thread that reads a ring, and waits until the agent can see that it is there.
fn start_reader<'scope, 'env>(
    scope: &'scope Scope<'scope, 'env>,
    state: &'env Mutex<State<'_>>,
    ring: Arc<Ring>,
) -> io::Result<()> {
    let (ready, readiness) = mpsc::channel();
    std::thread::Builder::new().stack_size(16 << 20).spawn_scoped(scope, move || {
        let _presence = match ring.be_present() {
            Ok(presence) => ready.send(Ok(())).map(|()| presence),
            Err(cause) => return drop(ready.send(Err(cause))),
        };
        let mut flushed = Instant::now();
        while !ring.is_closed() {
            let heard = ring.bell();
            let mut state = lock(state);
            let was_waiting = state.drain(&ring);
            if flushed.elapsed() >= Duration::from_millis(15) {
                state.output.flush();
                flushed = Instant::now();
            }
            drop(state);
            if !ring.is_closed() {
                ring.wait(heard, was_waiting);
            }
        }
    })?;
    readiness.recv().map_err(io::Error::other)?
}
