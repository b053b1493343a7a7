//! A recording from start to end.

use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use crossbeam_channel::{Receiver, bounded};
use plumb_model::attr::flag;
use plumb_model::record::kind;
use plumb_model::{
    Arch, Block, Endian, Position, RawRecord, Record, Recording, Source, SourceError,
};
use plumb_pmu::Stacks;
use plumb_symbols::Held;
use plumb_sys::Signals;

use crate::drain::{self, Drain};
use crate::existing::Synthesizer;
use crate::target::{Ending, Pending, Scope, Target, Watched};
use crate::wall::{self, WallClock};
use crate::{Error, Options, Remote, Sampler, Weighing, host, perf, ptrace};

/// The most that may wait for the unwinder. Past it the kernel drops samples, and counts them.
const BACKLOG_BYTES: usize = 1 << 30;

const SPARE_DESCRIPTORS: usize = 8;

enum Engine {
    Perf(Box<perf::Events>),
    Ptrace(ptrace::Plan),
}

/// A recording that is ready to start.
pub struct Prepared {
    pub recording: Recording,
    /// Where what will be recorded differs from what was asked for.
    pub notices: Vec<String>,
    engine: Engine,
    pending: Pending,
    remote: Remote,
    stacks: Stacks,
    synthesizer: Synthesizer,
}

impl Prepared {
    pub fn new(target: Target, options: &Options, remote: Remote) -> Result<Self, Error> {
        if matches!(options.stacks, Stacks::Copied(_))
            && !cfg!(any(target_arch = "x86_64", target_arch = "aarch64"))
        {
            return Err(io::Error::other(format!(
                "plumb cannot unwind {:?} stacks; use --call-graph fp",
                Arch::host()
            ))
            .into());
        }
        let is_plain = matches!(target.scope, Scope::Command | Scope::Processes(_));
        let beyond_wall_clock = (options.beyond_made_samples())
            .or(remote.is_in_use().then_some("-D or --control"))
            .or((target.scope == Scope::Machine || target.cpus.is_some()).then_some("-a or -C"));
        let beyond_ptrace =
            (options.beyond_ptrace().or(beyond_wall_clock)).or((!is_plain).then_some("-t or -u"));
        match (beyond_wall_clock, beyond_ptrace) {
            (Some(flag), _) if options.weighing == Weighing::WallClock => {
                return Err(Error::Unsuited { flag, mode: "--wall" });
            }
            (_, Some(flag)) if options.sampler == Sampler::Ptrace => {
                return Err(Error::Unsuited { flag, mode: "the ptrace sampler" });
            }
            _ => {}
        }
        if let Some(priority) = options.real_time_priority {
            let tried = thread::spawn(move || plumb_sys::run_in_real_time(priority)).join();
            if let Ok(Err(cause)) = tried {
                return Err(Error::Impossible(format!(
                    "cannot run at real-time priority {priority}: {cause}; that takes root, or `ulimit -r`"
                )));
            }
        }
        let pending = Pending::new(target)?;
        let host =
            host::describe(!matches!(options.weighing, Weighing::Snapshots(_)), options.clock_id());
        let events = match options.sampler {
            Sampler::Ptrace => Err(None),
            _ => perf::Events::open(&pending, options, &remote, host.clone()).map_err(Some),
        };
        let (recording, mut notices, engine) = match events {
            Ok(mut events) => {
                let recording = match options.weighing {
                    Weighing::WallClock => wall::merged(&events.recording, host),
                    _ => events.recording.clone(),
                };
                (recording, std::mem::take(&mut events.notices), Engine::Perf(Box::new(events)))
            }
            Err(Some(refusal))
                if !(refusal.is_denial()
                    && options.sampler == Sampler::Auto
                    && beyond_ptrace.is_none()) =>
            {
                return Err(refusal);
            }
            Err(refusal) => {
                let (plan, notices) = ptrace::Plan::new(&pending, options, refusal)?;
                let mut recording = host;
                recording.add_event(plan.event.clone());
                (recording, notices, Engine::Ptrace(plan))
            }
        };

        let mut synthesizer = Synthesizer::new(&recording.events()[0].attr, Arc::default());
        synthesizer.choose(
            options.synthesis,
            options.tracking | if options.omits_build_ids { 0 } else { flag::BUILD_ID },
        );
        if matches!(&engine, Engine::Perf(events) if events.samples_kernel())
            && !synthesizer.kernel()
        {
            let waits = if recording.is_wall_clock() { ", and waits no causes" } else { "" };
            notices.push(format!(
                "kernel functions will have no names{waits}: kernel.kptr_restrict or perf_event_paranoid hides their addresses"
            ));
        }
        if recording.is_wall_clock() {
            synthesizer.waits();
        }
        synthesizer.cgroups();
        Ok(Self {
            recording,
            notices,
            engine,
            pending,
            remote,
            stacks: options.stacks,
            synthesizer,
        })
    }

    /// Starts the command, or starts sampling the processes.
    pub fn start(self) -> Result<Session, Error> {
        let Self { recording, engine, pending, mut remote, stacks, mut synthesizer, .. } = self;
        let signals = Arc::new(Signals::install()?);
        // Without some to spare for /proc and the mapped files, it would record nothing of use.
        (0..SPARE_DESCRIPTORS)
            .map(|_| signals.as_fd().try_clone_to_owned())
            .collect::<io::Result<Vec<_>>>()?;
        let held = Arc::clone(&synthesizer.held);
        let (sender, blocks) = bounded(BACKLOG_BYTES / drain::BLOCK_SIZE);
        let is_of_command = pending.is_of_command();
        let thread = thread::Builder::new().name("plumb-sampler".into());
        let (mut wall, mut kernel_reports_mappings) = (None, false);
        let sampler = match engine {
            Engine::Perf(events) => {
                let perf::Events { recording: live, rings, attached, reading, .. } = *events;
                let traces = reading.traces.as_ref();
                traces
                    .and_then(|traces| traces.time)
                    .inspect(|time| time.encode(&mut synthesizer.records));
                // As with perf, the signal does no harm to a recording that has no use for it.
                signals.catch_switch_requests()?;
                remote.start(&live, &attached)?;
                // After the events are enabled, so that nothing falls between the two.
                let processes = pending.processes();
                if is_of_command {
                    synthesizer.command(processes[0]);
                }
                let threads = if let Scope::Threads(tids) = &pending.scope {
                    Some(tids.clone())
                } else {
                    None
                };
                let (live, signals) = (Arc::new(live), Arc::clone(&signals));
                wall = recording
                    .is_wall_clock()
                    .then(|| WallClock::new(Arc::clone(&live), &recording));
                let drain = Drain {
                    recording: live,
                    attached,
                    reading,
                    remote,
                    watched: pending.start()?,
                    signals,
                };
                let sampler = thread.spawn(move || drain.run(rings, &sender))?;
                for pid in processes.into_iter().filter(|_| !is_of_command) {
                    wall.iter_mut()
                        .for_each(|wall| wall.find_waiting(pid, threads.as_deref(), stacks));
                    synthesizer.process(pid);
                }
                kernel_reports_mappings = true;
                sampler
            }
            Engine::Ptrace(plan) => {
                signals.defer_suspension()?;
                let family = plan.family(pending.processes());
                let (watched, signals, held) =
                    (pending.start()?, Arc::clone(&signals), Arc::clone(&held));
                thread.spawn(move || plan.run(family, watched, &signals, held, &sender))?
            }
        };
        Ok(Session {
            recording: Arc::new(recording),
            first_block: Some(synthesizer.records),
            blocks,
            wall,
            held,
            kernel_reports_mappings,
            position: 0,
            sampler,
            signals,
        })
    }
}

/// What the thread that samples hands back: the target, and its warnings or why it failed.
pub(crate) type Outcome = (Watched, io::Result<Vec<String>>);

/// A recording in progress. As a source, it ends with its target or on Ctrl-C, SIGTERM or SIGHUP.
pub struct Session {
    recording: Arc<Recording>,
    first_block: Option<Vec<u8>>,
    blocks: Receiver<Vec<u8>>,
    wall: Option<WallClock>,
    /// The files that the target has mapped.
    pub held: Arc<Held>,
    kernel_reports_mappings: bool,
    position: u64,
    sampler: JoinHandle<Outcome>,
    signals: Arc<Signals>,
}

impl Session {
    /// A handle by which another thread can end the recording.
    pub fn signals(&self) -> Arc<Signals> {
        Arc::clone(&self.signals)
    }

    /// Stops sampling, and waits for a command to exit. Call it once the file is finished.
    ///
    /// Whatever stopped plumb ends the command too. Attached processes are never touched.
    pub fn end(self) -> io::Result<Ending> {
        drop(self.blocks);
        let (watched, result) =
            self.sampler.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        self.signals.release();
        let ending = watched.end(self.signals.stop_request())?;
        let mut warnings = result?;
        if plumb_sys::procfs::ran_out_of_descriptors() {
            warnings.push("plumb ran out of descriptors, and may have missed threads or names; raise `ulimit -n`".to_owned());
        }
        Ok(Ending { warnings, ..ending })
    }

    fn receive(&mut self) -> Option<Vec<u8>> {
        let Ok(records) = self.blocks.recv() else {
            return self.wall.take().map(WallClock::finish);
        };
        if self.kernel_reports_mappings {
            self.hold_mapped_files(&records);
        }
        Some(match &mut self.wall {
            Some(wall) => wall.convert(records),
            None => records,
        })
    }

    /// This does not wait for the records to be put in order, as their processes may soon end.
    fn hold_mapped_files(&self, mut records: &[u8]) {
        while let Ok(Some(raw)) = RawRecord::parse(records, Endian::default()) {
            records = &records[raw.stride()..];
            if raw.kind == kind::MMAP2
                && let Ok(Record::Mmap(mmap)) = Record::decode(raw)
                && mmap.is_executable()
            {
                self.held.hold(&mmap);
            }
        }
    }
}

impl Source for Session {
    fn recording(&self) -> &Arc<Recording> {
        &self.recording
    }

    fn next_block(&mut self) -> Result<Option<Block>, SourceError> {
        Ok(self.first_block.take().or_else(|| self.receive()).map(|records| {
            let position = Position::At(self.position);
            self.position += records.len() as u64;
            Block::new(records, position)
        }))
    }

    fn is_live(&self) -> bool {
        true
    }
}
