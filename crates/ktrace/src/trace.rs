//! Streams of hits, merged into one source of records.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::sync::Arc;

use plumb_model::attr::{self, field, pmu};
use plumb_model::converted::{BLOCK_BYTES, id_of_event};
use plumb_model::{Attr, Block, Event, Position, Recording, Source, SourceError};
use plumb_tracefmt::{Format, Lost};

use crate::hit::{Hit, Role, Stream};
use crate::records::{Layout, Writer, naming_fields};

/// All that a file tells apart from its hits.
#[derive(Default)]
pub struct Description {
    /// It has no events yet.
    pub recording: Recording,
    /// Each format, with the name of its event.
    pub formats: Vec<(String, Format)>,
    pub thread_names: Vec<(i32, Vec<u8>)>,
    pub total_bytes: u64,
    pub warnings: Vec<String>,
}

/// What the hits have, which must be known before the first is written.
#[derive(Default)]
struct Census {
    /// By the id of a format: the optional fields of its samples, if it has any hits.
    fields: Vec<Option<u64>>,
    exits: Option<u16>,
    times: Option<(u64, u64)>,
    cpus: u32,
}

impl Census {
    fn of(streams: Vec<Box<dyn Stream>>) -> Self {
        let mut census = Self { fields: vec![None; 1 << u16::BITS], ..Self::default() };
        for mut stream in streams {
            // Damage is told when it is reached again, after all that comes before it.
            while let Ok(Some(hit)) = stream.next_hit() {
                census.add(&hit);
            }
        }
        census
    }

    #[inline]
    fn add(&mut self, hit: &Hit) {
        let is_exit = matches!(hit.role, Role::Exit { .. });
        *self.fields[usize::from(hit.id)].get_or_insert(0) |= match hit.role {
            _ if is_exit || hit.stacks.is_some() => field::IP | field::CALLCHAIN,
            Role::Plain => 0,
            _ => field::IP,
        };
        if is_exit {
            self.exits = Some(hit.id);
        }
        let (first, last) = self.times.get_or_insert((hit.time, hit.time));
        (*first, *last) = (hit.time.min(*first), hit.time.max(*last));
        self.cpus = self.cpus.max(hit.cpu.saturating_add(1));
    }
}

pub struct Trace {
    recording: Arc<Recording>,
    /// By the id of a format.
    layouts: Vec<Option<Box<Layout>>>,
    /// Each with its next hit.
    streams: Vec<(Box<dyn Stream>, Option<Hit>)>,
    /// The time of each stream's next hit.
    order: BinaryHeap<Reverse<(u64, usize)>>,
    writer: Writer,
    failure: Option<SourceError>,
    without_format: u64,
    uncounted_losses: u64,
    warnings: Vec<String>,
    bytes_read: u64,
    total_bytes: u64,
    on_progress: Box<dyn FnMut(u64)>,
}

impl Trace {
    pub(crate) fn new(
        description: Description,
        streams: impl Fn() -> Vec<Box<dyn Stream>>,
    ) -> Self {
        let Description { mut recording, mut formats, thread_names, total_bytes, warnings } =
            description;
        let census = Census::of(streams());
        recording.sample_times = census.times.filter(|(_, last)| *last > 0);
        recording.machine.cpu_counts.get_or_insert((census.cpus, census.cpus));
        let time = if recording.sample_times.is_some() { field::TIME } else { 0 };
        // A view of one event takes the first, and that is the one that knows where the time went.
        formats.sort_by_key(|(_, format)| census.exits.map(u64::from) != Some(format.id));
        let mut layouts = vec![None; census.fields.len()];
        for (name, format) in formats {
            let index = format.id as usize;
            let Some(Some(fields)) = census.fields.get(index).filter(|_| layouts[index].is_none())
            else {
                continue;
            };
            let always = field::IDENTIFIER | field::TID | field::CPU | field::PERIOD | field::RAW;
            let (event, sample_type) = (recording.events().len() as u32, always | time | fields);
            let attr = Attr {
                pmu: pmu::TRACEPOINT,
                config: format.id,
                config2: attr::FROM_FTRACE,
                period_or_frequency: 1,
                sample_type,
                ..Attr::default()
            };
            recording.add_event(Event { attr, name, ids: vec![id_of_event(event)] });
            layouts[index] =
                Some(Box::new(Layout { event, sample_type, names: naming_fields(&format) }));
        }

        let mut writer = Writer::default();
        if !recording.events().is_empty() {
            writer.map_kernel(&recording.kallsyms);
            thread_names.iter().for_each(|(tid, name)| writer.name(*tid, name));
        }
        let streams: Vec<_> = streams().into_iter().map(|stream| (stream, None)).collect();
        Self {
            recording: Arc::new(recording),
            layouts,
            order: (0..streams.len()).map(|index| Reverse((0, index))).collect(),
            streams,
            writer,
            failure: None,
            without_format: 0,
            uncounted_losses: 0,
            warnings,
            bytes_read: 0,
            total_bytes,
            on_progress: Box::new(|_| {}),
        }
    }

    fn fill_block(&mut self) -> Result<(), SourceError> {
        self.writer.records.out.reserve(BLOCK_BYTES + (BLOCK_BYTES >> 4));
        while self.writer.records.out.len() < BLOCK_BYTES
            && let Some(mut earliest) = self.order.peek_mut()
        {
            let (stream, next) = &mut self.streams[earliest.0.1];
            if let Some(hit) = next {
                match &self.layouts[usize::from(hit.id)] {
                    Some(layout) => self.writer.hit(hit, layout),
                    None => self.without_format += 1,
                }
            }
            *next = stream.next_hit()?;
            match next {
                Some(hit) => earliest.0.0 = hit.time,
                None => _ = PeekMut::pop(earliest),
            }
        }
        Ok(())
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
        let before = std::mem::take(&mut self.bytes_read);
        for (stream, _) in &mut self.streams {
            self.bytes_read += stream.bytes_read();
            for lost in stream.take_lost() {
                match lost {
                    Lost::Counted(count) => self.writer.records.lost(count),
                    Lost::Uncounted => self.uncounted_losses += 1,
                }
            }
        }
        (self.on_progress)(self.bytes_read - before);
        let records = std::mem::take(&mut self.writer.records.out);
        let is_over = records.is_empty() && self.failure.is_none();
        Ok((!is_over).then(|| Block::new(records, Position::InCompressed(before))))
    }

    fn is_live(&self) -> bool {
        false
    }

    fn total_bytes(&self) -> Option<u64> {
        Some(self.total_bytes)
    }

    fn on_progress(&mut self, report: Box<dyn FnMut(u64)>) {
        self.on_progress = report;
    }

    fn warnings(&self) -> Vec<String> {
        let Self { without_format, uncounted_losses, .. } = *self;
        let incomplete = self.writer.calls.incomplete;
        let counted = [
            (
                uncounted_losses,
                format!(
                    "ftrace lost events at {uncounted_losses} places without counting them; give it a larger buffer"
                ),
            ),
            (
                without_format,
                format!("skipped {without_format} events whose formats the file lacks"),
            ),
            (
                incomplete,
                format!(
                    "{incomplete} stacks have unknown frames, as the trace lacks the entries of those functions"
                ),
            ),
        ];
        let counted = counted.into_iter().filter(|(count, _)| *count > 0).map(|(_, text)| text);
        self.warnings.iter().cloned().chain(counted).collect()
    }
}
