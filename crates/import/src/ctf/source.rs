//! The streams of some traces, merged into one source of records.

use std::cmp::Reverse;
use std::collections::binary_heap::PeekMut;
use std::collections::{BTreeMap, BinaryHeap};
use std::sync::Arc;

use hashbrown::HashMap;
use plumb_model::attr::{self, field, pmu};
use plumb_model::converted::{BLOCK_BYTES, Origin, Sample, Writer, id_of_event};
use plumb_model::imported::Imported;
use plumb_model::record::{FileIdentity, Mmap};
use plumb_model::text::printable;
use plumb_model::{
    Attr, Block, ClockReference, Interner, Mode, NamedBuildId, Position, Recording, Source,
    SourceError,
};
use plumb_tracefmt::TracingData;
use rayon::prelude::*;

use super::calls::Calls;
use super::census::{Census, Kind, losses};
use super::layout::Layout;
use super::metadata::Metadata;
use super::notation::Values;
use super::stream::{Event, Stream, StreamFile};
use super::tasks::{Meaning, id_in};

const LONGEST_PATH: usize = 4096;
/// A clock whose times are later than this counts from 1970.
const YEAR_2000: u64 = 946_684_800_000_000_000;

/// A class of events, as the recording has it.
struct Known {
    kind: Kind,
    event: u32,
    sample_type: u64,
}

/// Turns events into records.
#[derive(Default)]
struct Converter {
    writer: Writer,
    calls: Calls,
    /// By trace and CPU, in a trace that has the scheduler's switches.
    running: HashMap<(usize, i32), i32>,
    hit: Vec<u8>,
    chain: Vec<u64>,
    cut: u64,
}

pub struct Trace {
    recording: Arc<Recording>,
    /// By trace and class.
    known: Vec<Vec<Option<Known>>>,
    /// Each with its next event.
    streams: Vec<(Stream, Option<Event>)>,
    order: BinaryHeap<Reverse<(u64, usize)>>,
    converter: Converter,
    failure: Option<SourceError>,
    warnings: Vec<String>,
    bytes_read: u64,
    on_progress: Box<dyn FnMut(u64)>,
}

fn describe(traces: &[Arc<Metadata>], censuses: &[Census]) -> Recording {
    let mut recording = Recording::default();
    let setting = |keys: &[&str]| {
        let mut values = traces
            .iter()
            .flat_map(|trace| keys.iter().filter_map(|key| trace.environment.get(*key)));
        values.next().map(|value| printable(value.as_bytes()))
    };
    recording.machine.hostname = setting(&["hostname", "host"]);
    recording.machine.os_release = setting(&["kernel_release", "release"]);
    recording.tool_version = setting(&["tracer_name"]);
    let times = censuses.iter().filter_map(|census| census.times).filter(|(_, last)| *last > 0);
    recording.sample_times = times.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
    let start = recording.sample_times.map(|(first, _)| first).filter(|first| *first > YEAR_2000);
    recording.clock_reference =
        start.map(|time| ClockReference { clock_id: 0, wall_time: time, clock_time: time });
    let paths: BTreeMap<_, _> = censuses.iter().flat_map(|census| &census.paths).collect();
    let build_ids = censuses.iter().flat_map(|census| &census.build_ids);
    recording.build_ids.extend(build_ids.filter_map(|(loaded, id)| {
        Some(NamedBuildId { path: (*paths.get(loaded)?).clone(), id: *id, mode: Mode::User })
    }));
    recording.imported =
        Some(Arc::new(Imported { kind: super::KIND, names_threads: true, ..Imported::default() }));
    recording
}

/// Gives the recording an event for each kind. The kinds of several traces share one if they are alike.
fn add_events(
    recording: &mut Recording,
    traces: &[Arc<Metadata>],
    mut kinds: Vec<((usize, usize), Kind)>,
) -> Vec<Vec<Option<Known>>> {
    let is_switch = |kind: &Kind| matches!(kind.clues.meaning, Meaning::Switch { .. });
    let mut has_switches = vec![false; traces.len()];
    kinds.iter().for_each(|((trace, _), kind)| has_switches[*trace] |= is_switch(kind));
    // A view of one event takes the first, and that is the one that knows where the time went.
    kinds.sort_by_key(|(_, kind)| !kind.clues.has_stacks());
    let mut known: Vec<Vec<_>> =
        traces.iter().map(|it| it.events.iter().map(|_| None).collect()).collect();
    let (mut alike, mut formats) = (Interner::default(), Vec::new());
    for ((trace, class), kind) in kinds {
        let described = &traces[trace].events[class];
        let has_clock =
            traces[trace].stream_of(described).is_some_and(|stream| stream.clock.is_some());
        let sample_type = (field::IDENTIFIER | field::PERIOD | field::RAW | kind.clues.fields())
            | if has_clock { field::TIME } else { 0 }
            | if has_switches[trace] { field::TID } else { 0 };
        let event = alike.intern((&described.name, kind.layout.text.clone(), sample_type));
        if event as usize == formats.len() {
            let id = id_of_event(event);
            let attr = Attr {
                pmu: pmu::TRACEPOINT,
                config: id,
                config2: attr::FROM_CTF,
                period_or_frequency: 1,
                sample_type,
                ..Attr::default()
            };
            recording.add_event(plumb_model::Event {
                attr,
                name: printable(described.name.as_bytes()),
                ids: vec![id],
            });
            formats.push((kind.layout.system.clone(), format!("ID: {id}\n{}", kind.layout.text)));
        }
        known[trace][class] = Some(Known { kind, event, sample_type });
    }
    let formats =
        formats.iter().map(|(system, text)| (system.as_bytes(), text.as_bytes())).collect();
    recording.tracing_data = TracingData { formats, ..TracingData::default() }.encode();
    known
}

impl Trace {
    pub(super) fn new(
        traces: &[Arc<Metadata>],
        files: &[Arc<StreamFile>],
    ) -> Result<Self, SourceError> {
        let censuses: Vec<Census> = files.par_iter().map(Census::of).collect();
        let (mut recording, (lost, missing)) =
            (describe(traces, &censuses), losses(files, &censuses));
        let (mut kinds, mut first_threads) = (BTreeMap::new(), Vec::new());
        for (file, census) in files.iter().zip(censuses) {
            for (class, kind) in census.kinds {
                let kind =
                    kind.ok_or(SourceError::NotARecording("an event has over 2,000 fields"))?;
                kinds.insert((file.trace, class), kind);
            }
            first_threads.extend(
                census.first_threads.into_iter().map(|(cpu, first)| (first, (file.trace, cpu))),
            );
        }
        first_threads.sort_unstable();
        let running = first_threads.into_iter().rev().map(|((_, tid), cpu)| (cpu, tid)).collect();
        let lacks_threads = |kind: &Kind| {
            matches!(kind.clues.meaning, Meaning::Exit(_)) && !kind.clues.has_stacks()
        };
        let warnings = [
            (missing > 0).then(|| format!("the trace lacks {missing} whole packet(s), with an unknown number of events")),
            kinds.values().any(lacks_threads).then(|| {
                "the exits of functions do not name their threads, and so make no stacks; trace with `lttng add-context -u -t vtid`".to_owned()
            }),
        ];
        let known = add_events(&mut recording, traces, kinds.into_iter().collect());
        let mut converter = Converter { running, ..Converter::default() };
        converter.writer.lost(if recording.events().is_empty() { 0 } else { lost });
        Ok(Self {
            recording: Arc::new(recording),
            known,
            streams: files.iter().map(|file| (Stream::new(file), None)).collect(),
            order: (0..files.len()).map(|index| Reverse((0, index))).collect(),
            converter,
            failure: None,
            warnings: warnings.into_iter().flatten().collect(),
            bytes_read: 0,
            on_progress: Box::new(|_| {}),
        })
    }

    fn fill_block(&mut self) -> Result<(), SourceError> {
        self.converter.writer.out.reserve(BLOCK_BYTES + (BLOCK_BYTES >> 4));
        while self.converter.writer.out.len() < BLOCK_BYTES
            && let Some(mut earliest) = self.order.peek_mut()
        {
            let (stream, next) = &mut self.streams[earliest.0.1];
            if let Some(event) = next
                && let Some(known) = &self.known[stream.file.trace][event.class]
            {
                self.converter.convert(stream, event.time, known);
            }
            *next = stream.next_event()?;
            match next {
                Some(event) => earliest.0.0 = event.time,
                None => _ = PeekMut::pop(earliest),
            }
        }
        Ok(())
    }
}

impl Converter {
    #[inline]
    fn convert(&mut self, stream: &Stream, time: u64, known: &Known) {
        let Self { writer, calls, running, hit, chain, cut } = self;
        let (Kind { layout, clues }, file) = (&known.kind, &stream.file);
        *cut += u64::from(
            !layout.fill(hit, Values { words: stream.words(), file: file.bytes.as_ref() }),
        );
        let (pid, cpu) =
            (id_in(&clues.pid, hit).unwrap_or(-1), id_in(&clues.cpu, hit).unwrap_or(0));
        let mut tid = id_in(&clues.tid, hit)
            .or_else(|| running.get(&(file.trace, cpu)).copied())
            .unwrap_or(-1);
        if let Some(name) = clues.name.as_ref().and_then(|name| name.text(hit)) {
            writer.name(pid, tid, name);
        }
        let mut name_thread = |tid: &plumb_tracefmt::Field, name: &plumb_tracefmt::Field| {
            let tid = tid.number(hit).unwrap_or(0) as i32;
            // Each CPU has an idle thread of its own name, and they share their id.
            name.text(hit).filter(|_| tid != 0).inspect(|name| writer.name(-1, tid, name));
            tid
        };
        let mut period = clues.period.as_ref().and_then(|period| period.number(hit)).unwrap_or(1);
        let mut ip = 0;
        chain.clear();
        match &clues.meaning {
            Meaning::Switch { prev, prev_name, next, next_name } => {
                let prev = name_thread(prev, prev_name);
                tid = if clues.tid.is_some() { tid } else { prev };
                running.insert((file.trace, cpu), name_thread(next, next_name));
            }
            Meaning::Naming { tid, name } => _ = name_thread(tid, name),
            Meaning::Entry(function) => {
                ip = function.number(hit).unwrap_or(0);
                if clues.tid.is_some() {
                    calls.enter(tid, ip, time);
                }
            }
            Meaning::Exit(function) if clues.has_stacks() => {
                period =
                    calls.leave(tid, function.as_ref().and_then(|it| it.number(hit)), time, chain);
                ip = chain[1];
            }
            Meaning::Load { start, len, path } => {
                let path = path
                    .text(hit)
                    .filter(|path| path.starts_with(b"/") && path.len() < LONGEST_PATH);
                if let (Some(start), Some(len), Some(path)) =
                    (start.number(hit), len.number(hit), path)
                {
                    let (identity, file_offset, protection, flags) =
                        (FileIdentity::Unstated, 0, 5, 0);
                    let mapping = Mmap {
                        pid,
                        tid,
                        start,
                        len,
                        file_offset,
                        identity,
                        protection,
                        flags,
                        path,
                    };
                    mapping.encode(Mode::User, &[], &mut writer.out);
                }
            }
            Meaning::None | Meaning::Exit(_) | Meaning::BuildId { .. } => {}
        }
        Layout::set_thread(hit, tid);
        let (Known { event, sample_type, .. }, origin) =
            (known, Origin { pid, tid, time, cpu: cpu as u32 });
        let (event, sample_type, mode) = (*event, *sample_type, Mode::User);
        writer.sample(&Sample {
            event,
            sample_type,
            origin,
            mode,
            ip,
            period,
            chain,
            raw: hit,
            weight: 0,
        });
    }
}

impl Source for Trace {
    fn recording(&self) -> &Arc<Recording> {
        &self.recording
    }

    fn next_block(&mut self) -> Result<Option<Block>, SourceError> {
        if let Some(failure) = self.failure.take() {
            return Err(failure);
        }
        self.failure = self.fill_block().err();
        let read = self.streams.iter().map(|(stream, _)| stream.bytes_read()).sum();
        let before = std::mem::replace(&mut self.bytes_read, read);
        (self.on_progress)(read.saturating_sub(before));
        let records = std::mem::take(&mut self.converter.writer.out);
        let is_over = records.is_empty() && self.failure.is_none();
        Ok((!is_over).then(|| Block::new(records, Position::InCompressed(before))))
    }

    fn is_live(&self) -> bool {
        false
    }

    fn total_bytes(&self) -> Option<u64> {
        Some(self.streams.iter().map(|(stream, _)| stream.file.bytes.as_ref().len() as u64).sum())
    }

    fn on_progress(&mut self, report: Box<dyn FnMut(u64)>) {
        self.on_progress = report;
    }

    fn warnings(&self) -> Vec<String> {
        let (cut, unmatched) = (self.converter.cut, self.converter.calls.unmatched);
        let counted = [
            (cut > 0).then(|| format!("{cut} event(s) have their fields cut, at 46 KB")),
            (unmatched > 0).then(|| {
                format!(
                    "{unmatched} exit(s) of functions have no entry in the trace, and so no time"
                )
            }),
        ];
        self.warnings.iter().cloned().chain(counted.into_iter().flatten()).collect()
    }
}
