//! A file that has been read whole, as a source.

use std::sync::Arc;

use plumb_model::attr::{self, field, pmu};
use plumb_model::converted::{BLOCK_BYTES, Origin, Sample, Writer, id_of_event};
use plumb_model::imported::{Imported, PlaceId};
use plumb_model::stack::context;
use plumb_model::{
    Attr, Block, Event, Interner, Mode, Position, Recording, SliceInterner, Source, SourceError,
    StackEnd,
};

/// With a mark of its mode before each, they fit in a record.
const MOST_FRAMES: usize = 4000;
/// No machine has a PMU with this number.
const IMPORTED_PMU: u32 = u32::MAX - 1;

/// What an event's records are.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Records {
    Samples,
    Sums,
    /// Sums with no error of sampling.
    Counts,
}

/// `fields` are those of IP, TID, TIME, CPU and CALLCHAIN that it has.
pub fn event(name: String, is_nanoseconds: bool, records: Records, fields: u64) -> Event {
    let (config2, weight) = match records {
        Records::Samples => (0, 0),
        Records::Sums => (attr::FROM_SUMS, field::WEIGHT),
        Records::Counts => (attr::FROM_COUNTS, field::WEIGHT),
    };
    // `diff` pairs events of different names if these are the same.
    let (pmu, config) = match is_nanoseconds {
        true => (pmu::SOFTWARE, 0),
        false => (IMPORTED_PMU, crc32fast::hash(name.as_bytes()).into()),
    };
    let sample_type = field::IDENTIFIER | field::PERIOD | fields | weight;
    let attr = Attr { pmu, config, config2, sample_type, ..Attr::default() };
    Event { attr, name, ids: Vec::new() }
}

#[derive(Clone, Copy)]
pub enum Code {
    Leaf(PlaceId),
    /// From [`Stacks::add`].
    Stack(u32, StackEnd),
}

#[derive(Clone, Copy)]
pub struct Row {
    pub event: u32,
    pub origin: Origin,
    /// Indexes [`Contents::thread_names`].
    pub name: Option<u32>,
    pub code: Code,
    pub samples: u64,
    pub period: u64,
}

#[derive(Default)]
pub struct Stacks {
    frames: Interner<(PlaceId, Mode)>,
    stacks: SliceInterner,
}

impl Stacks {
    pub fn frame(&mut self, place: PlaceId, mode: Mode) -> u32 {
        self.frames.intern((place, mode))
    }

    /// `frames` start at the leaf.
    pub fn add(&mut self, frames: &[u32], end: StackEnd) -> Code {
        let end = if frames.len() > MOST_FRAMES { StackEnd::FrameLimit } else { end };
        Code::Stack(self.stacks.intern(&frames[..frames.len().min(MOST_FRAMES)]), end)
    }

    /// Puts the stack in `chain`, and returns the leaf.
    fn read(&self, code: Code, chain: &mut Vec<u64>) -> (u64, Mode) {
        chain.clear();
        let (stack, end) = match code {
            Code::Leaf(place) => return (place.address(), Mode::User),
            Code::Stack(stack, end) => (&self.stacks[stack], end),
        };
        let mut last_mode = None;
        for (place, mode) in stack.iter().map(|frame| self.frames[*frame]) {
            if last_mode.replace(mode) != Some(mode) {
                chain.push(if mode == Mode::Kernel { context::KERNEL } else { context::USER });
            }
            chain.push(place.address());
        }
        chain.extend(end.marker());
        let leaf = stack.first().map(|frame| self.frames[*frame]);
        leaf.map_or((0, Mode::User), |(place, mode)| (place.address(), mode))
    }
}

/// All that a file has, apart from its rows.
#[derive(Default)]
pub struct Contents {
    /// It has no events yet.
    pub recording: Recording,
    pub imported: Imported,
    pub events: Vec<Event>,
    pub stacks: Stacks,
    pub thread_names: Vec<Vec<u8>>,
    pub lost: u64,
    pub warnings: Vec<String>,
}

pub struct Profile {
    recording: Arc<Recording>,
    stacks: Stacks,
    thread_names: Vec<Vec<u8>>,
    rows: Box<dyn Iterator<Item = Row>>,
    writer: Writer,
    warnings: Vec<String>,
}

impl Profile {
    pub fn new(contents: Contents, rows: impl Iterator<Item = Row> + 'static) -> Self {
        let Contents { mut recording, mut imported, events, stacks, thread_names, lost, warnings } =
            contents;
        imported.names_threads = !thread_names.is_empty();
        recording.imported = Some(Arc::new(imported));
        for (event, number) in events.into_iter().zip(0..) {
            recording.add_event(Event { ids: vec![id_of_event(number)], ..event });
        }
        let mut writer = Writer::default();
        writer.lost(lost);
        if thread_names.is_empty() {
            writer.name(-1, -1, b"[unknown]");
        }
        let (recording, rows) = (Arc::new(recording), Box::new(rows));
        Self { recording, stacks, thread_names, rows, writer, warnings }
    }
}

impl Source for Profile {
    fn recording(&self) -> &Arc<Recording> {
        &self.recording
    }

    fn next_block(&mut self) -> Result<Option<Block>, SourceError> {
        let (mut chain, mut last_name) = (Vec::new(), None);
        self.writer.out.reserve(BLOCK_BYTES + (BLOCK_BYTES >> 4));
        while self.writer.out.len() < BLOCK_BYTES
            && let Some(Row { event, origin, name, code, samples, period }) = self.rows.next()
        {
            if let Some(name) = name
                && last_name.replace((origin.tid, name)) != Some((origin.tid, name))
            {
                self.writer.name(origin.pid, origin.tid, &self.thread_names[name as usize]);
            }
            let (ip, mode) = self.stacks.read(code, &mut chain);
            let sample_type = self.recording.events()[event as usize].attr.sample_type;
            let (chain, raw, weight) = (&chain[..], &[][..], samples);
            self.writer.sample(&Sample {
                event,
                sample_type,
                origin,
                mode,
                ip,
                period,
                chain,
                raw,
                weight,
            });
        }
        let records = std::mem::take(&mut self.writer.out);
        Ok((!records.is_empty()).then(|| Block::new(records, Position::InCompressed(0))))
    }

    fn is_live(&self) -> bool {
        false
    }

    fn warnings(&self) -> Vec<String> {
        self.warnings.clone()
    }
}

/// Adds to the sum of an event, which the views may then add to others without overflow.
pub fn add_to_total(total: &mut u64, amount: u64) -> Result<(), &'static str> {
    const LARGEST: u64 = 1 << 57;
    let sum = total.checked_add(amount).filter(|sum| *sum <= LARGEST);
    *total = sum.ok_or("the costs of an event add up to more than 2^57")?;
    Ok(())
}
