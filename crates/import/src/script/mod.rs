//! What `perf script` prints.

mod line;

use hashbrown::HashMap;
use plumb_model::attr::field;
use plumb_model::converted::Origin;
use plumb_model::imported::{Line, Place};
use plumb_model::text::printable;
use plumb_model::{Interner, Mode, SourceError, StackEnd};

use crate::lines::{Skipped, bad_line, decimal, lines};
use crate::names::{FunctionKey, Names};
use crate::profile::{Contents, Profile, Records, Row, add_to_total, event};
use line::{Frame, Head};

/// More events than this are the words of some other text.
const MOST_EVENTS: usize = 10_000;
const FIRST_KERNEL_ADDRESS: u64 = 0xffff << 48;

pub fn starts(start: &[u8]) -> bool {
    let mut lines =
        lines(start).map(|(_, line)| line).filter(|line| !line.starts_with(b"#")).peekable();
    // A title may come first. Few lines of any other text have a time or a stack after them.
    (0..20).any(|_| {
        lines.by_ref().find(|line| !line.is_empty()).and_then(Head::parse).is_some_and(|head| {
            let has_stack = lines.peek().is_some_and(|line| Frame::parse(line).is_some());
            has_stack || head.frame().is_some() || head.time.is_some() && head.event.is_some()
        })
    })
}

/// What all samples of an event have.
struct Seen {
    fields: u64,
    has_periods: bool,
    total: u64,
}

#[derive(Default)]
struct Parser<'a> {
    names: Names<'a>,
    contents: Contents,
    rows: Vec<Row>,
    events: Interner<&'a [u8]>,
    seen: Vec<Seen>,
    comms: Interner<&'a [u8]>,
    /// By the lines of an instruction: its inlined calls, and then its function.
    known: HashMap<Vec<Frame<'a>>, u32>,
    lacks_offsets: bool,
    stack: Vec<u32>,
}

pub fn parse(text: &[u8]) -> Result<Profile, SourceError> {
    let mut parser = Parser { names: Names::new("perf script's text"), ..Parser::default() };
    let (mut skipped, mut understood) = (Skipped::default(), 0);
    // The head, its line, and how many of the frames were on that line.
    let (mut sample, mut frames) = (None, Vec::new());
    for (number, line) in lines(text).filter(|(_, line)| !line.is_empty()) {
        let head = Some(line).filter(|line| !line.starts_with(b"\t")).and_then(Head::parse);
        // A function's name can look like a thread's id and an event.
        let frame = match head {
            Some(head)
                if head.time.is_some() || !head.rest.ends_with(b")") || !line.starts_with(b" ") =>
            {
                None
            }
            _ => Frame::parse(line).filter(|_| sample.is_some()),
        };
        understood += 1;
        if let Some(frame) = frame {
            frames.push(frame);
        } else if let Some(head) = head.filter(|_| !line.starts_with(b"# ")) {
            parser.add(sample.take(), &frames)?;
            frames.clear();
            if !parser.take_record(&head) {
                frames.extend(head.frame());
                sample = Some((head, number, frames.len()));
            }
        } else if !line.starts_with(b"#")
            && frames.last_mut().and_then(|frame| frame.add_source(line)).is_none()
        {
            skipped.add(number);
        }
    }
    parser.add(sample, &frames)?;
    if skipped.count > understood / 2 {
        return Err(SourceError::NotARecording(
            "it starts like perf script's text, but most of its lines are not; take off any prefix that a log gave them",
        ));
    }
    parser.contents.warnings.extend(skipped.warning("samples or frames"));
    // A pasted text often lacks its last line's end, but that line then ends with an object.
    let ends_in_frame = || lines(text).last().is_some_and(|(_, line)| line.starts_with(b"\t"));
    if !text.ends_with(b"\n") && !text.trim_ascii_end().ends_with(b")") && ends_in_frame() {
        parser.contents.warnings.push("the text ends inside a stack, and so was cut short".into());
    }
    Ok(parser.finish())
}

impl<'a> Parser<'a> {
    /// Whether the line is of a record that is no sample.
    fn take_record(&mut self, head: &Head<'_>) -> bool {
        if let Some(count) = head.rest.strip_prefix(b"PERF_RECORD_LOST lost ").and_then(decimal) {
            self.contents.lost = self.contents.lost.saturating_add(count);
        }
        head.event.unwrap_or(head.rest).starts_with(b"PERF_RECORD_")
    }

    fn add(
        &mut self,
        sample: Option<(Head<'a>, u64, usize)>,
        frames: &[Frame<'a>],
    ) -> Result<(), SourceError> {
        let Some((head, line, on_line)) = sample else { return Ok(()) };
        let has_stack = frames.len() > on_line;
        let frames = if has_stack { &frames[on_line..] } else { frames };
        let end = frames.last().and_then(|last| StackEnd::from_marker(last.address));
        let frames = &frames[..frames.len() - usize::from(end.is_some())];
        self.stack.clear();
        for calls in
            frames.chunk_by(|inner, outer| inner.is_inlined && inner.address == outer.address)
        {
            let frame = self.known.get(calls).copied().unwrap_or_else(|| self.add_frame(calls));
            self.stack.push(frame);
        }

        let event = self.events.intern(head.event.unwrap_or(b"samples"));
        if event as usize == self.seen.len() {
            if self.seen.len() == MOST_EVENTS {
                return Err(bad_line(line, format!("there are over {MOST_EVENTS} events")));
            }
            let fields = field::IP | field::TID | field::TIME | field::CPU;
            self.seen.push(Seen { fields, has_periods: true, total: 0 });
        }
        let (seen, period) = (&mut self.seen[event as usize], head.period.unwrap_or(1));
        seen.fields &= !if head.time.is_none() { field::TIME } else { 0 };
        seen.fields &= !if head.cpu.is_none() { field::CPU } else { 0 };
        seen.fields |= if has_stack { field::CALLCHAIN } else { 0 };
        seen.has_periods &= head.period.is_some();
        add_to_total(&mut seen.total, period).map_err(|cause| bad_line(line, cause))?;
        let (time, cpu) = (head.time.unwrap_or(0), head.cpu.unwrap_or(0));
        self.rows.push(Row {
            event,
            origin: Origin { pid: head.pid.unwrap_or(-1), tid: head.tid, time, cpu },
            name: (!head.comm.is_empty()).then(|| self.comms.intern(head.comm)),
            code: self.contents.stacks.add(&self.stack, end.unwrap_or(StackEnd::Unverified)),
            samples: 1,
            period,
        });
        Ok(())
    }

    fn add_frame(&mut self, calls: &[Frame<'a>]) -> u32 {
        let (names, holder) = (&mut self.names, calls[calls.len() - 1]);
        let object = names.object(holder.object);
        let mut named = calls.iter().map(|call| {
            let key = FunctionKey { object, file: None, name: call.function };
            let line = call.line.map(|(path, number)| Line { file: names.file(path), number });
            ((!call.function.is_empty()).then(|| names.function(key)), line)
        });
        let (function, line) = named.next_back().unwrap_or_default();
        let inlined = named.filter_map(|(function, line)| Some((function?, line))).collect();
        self.lacks_offsets |= function.is_some() && holder.offset.is_none();
        let (address, offset) = (holder.address, holder.offset.unwrap_or(0));
        let place = names.place(object, Place { function, address, offset, line, inlined });
        let is_in_kernel = address >= FIRST_KERNEL_ADDRESS
            || holder.object.starts_with(b"[kernel.")
            || holder.object.ends_with(b"/vmlinux")
            || holder.object.ends_with(b".ko");
        let frame =
            self.contents.stacks.frame(place, if is_in_kernel { Mode::Kernel } else { Mode::User });
        self.known.insert(calls.to_vec(), frame);
        frame
    }

    fn finish(self) -> Profile {
        let Self { mut names, mut contents, rows, events, seen, comms, .. } = self;
        let events = events.values().iter().zip(seen).map(|(name, seen)| {
            let is_clock = name.starts_with(b"cpu-clock") || name.starts_with(b"task-clock");
            event(printable(name), is_clock && seen.has_periods, Records::Samples, seen.fields)
        });
        contents.events = events.collect();
        contents.thread_names = comms.values().iter().map(|name| name.to_vec()).collect();
        let times = || rows.iter().map(|row| row.origin.time).filter(|time| *time > 0);
        contents.recording.sample_times = times().min().zip(times().max());
        names.imported.has_offsets = !self.lacks_offsets;
        Profile::new(Contents { imported: names.imported, ..contents }, rows.into_iter())
    }
}
