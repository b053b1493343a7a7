//! The hits of tracepoints as text, with the kernel's addresses named.

use std::io::Write;
use std::sync::Arc;

use hashbrown::HashMap;
use plumb_model::{Mode, Recording};
use plumb_symbols::{KnownObjects, ObjectId, Objects};
use plumb_tracefmt::{Addresses, ConstantStrings, Format, Printer, Tracepoints, Value};

use crate::batch::Item;
use crate::stack::Frame;
use crate::tasks::Task;

/// Past this many addresses the cache starts afresh, so that an endless source stays bounded.
const MAX_NAMED: usize = 1 << 18;

/// Names the addresses that hits and branches hold.
pub struct AddressNames<'a> {
    objects: KnownObjects<'a>,
    named: HashMap<Frame, Option<(Arc<str>, u64)>>,
}

impl<'a> AddressNames<'a> {
    pub fn new(objects: &'a Objects) -> Self {
        Self { objects: KnownObjects::new(objects), named: HashMap::new() }
    }

    /// The symbol that a kernel address was in when `task` ran, and how far into it.
    pub fn at(&mut self, task: &Task, address: u64) -> Option<&(Arc<str>, u64)> {
        let frame = Frame::at(task, Mode::Kernel, address);
        if frame.object == ObjectId::UNKNOWN { None } else { self.of(frame) }
    }

    /// The same, for a frame in any mode.
    #[inline]
    pub fn of(&mut self, frame: Frame) -> Option<&(Arc<str>, u64)> {
        if self.named.len() == MAX_NAMED {
            self.named.clear();
        }
        let name = || {
            let (symbol, offset) =
                self.objects.get(frame.object).locate(frame.address, false).symbol?;
            Some((symbol.name, offset))
        };
        self.named.entry(frame).or_insert_with(name).as_ref()
    }
}

struct InTask<'a, 'o> {
    names: &'a mut AddressNames<'o>,
    task: &'a Task,
    strings: &'a ConstantStrings,
}

impl Addresses for InTask<'_, '_> {
    fn symbol(&mut self, address: u64) -> Option<(&str, u64)> {
        self.names.at(self.task, address).map(|(name, offset)| (&**name, *offset))
    }

    fn string(&self, address: u64) -> Option<&[u8]> {
        self.strings.at(address)
    }
}

/// Something in a hit that tells samples apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HitKey {
    /// All that its format prints.
    Trace,
    /// One field. Unless `is_raw`, it is as the format prints it after `name=`, if it does.
    Field {
        name: &'static str,
        /// A part of the names of the events that it is taken from.
        events: &'static str,
        is_raw: bool,
    },
    /// Every field, as a JSON object.
    Json,
}

impl HitKey {
    /// Whether the hits of the event with this name and format have it.
    pub fn is_in(self, event: &str, format: &Format) -> bool {
        match self {
            Self::Field { name, events, .. } => {
                event.contains(events) && format.field(name).is_some()
            }
            _ => true,
        }
    }
}

/// One worker's printers.
pub struct HitTexts<'a> {
    /// What the rest was made for. A pipe can add events and formats.
    recording: Arc<Recording>,
    tracepoints: Tracepoints,
    /// For each event, from its first hit on.
    printers: Vec<Option<Printer>>,
    names: AddressNames<'a>,
}

impl<'a> HitTexts<'a> {
    pub fn new(objects: &'a Objects) -> Self {
        let (recording, tracepoints, printers) = Default::default();
        Self { recording, tracepoints, printers, names: AddressNames::new(objects) }
    }

    /// Must be called for each batch.
    pub fn prepare(&mut self, recording: &Arc<Recording>) {
        if !Arc::ptr_eq(&self.recording, recording) {
            self.recording = Arc::clone(recording);
            self.tracepoints = Tracepoints::of(recording);
            self.printers = vec![None; recording.events().len()];
        }
    }

    /// Whether the event is a tracepoint whose fields are known.
    pub fn has_format(&self, event: usize) -> bool {
        self.tracepoints.format(event).is_some()
    }

    /// Appends text that is safe to print; or nothing, if the sample has no such key.
    #[inline]
    pub fn write(&mut self, out: &mut Vec<u8>, key: HitKey, item: &Item<'_>, hit: &[u8]) {
        let Some(format) = self.tracepoints.format(item.event) else { return };
        let printer = self.printers[item.event].get_or_insert_with(|| Printer::new(format));
        let mut known =
            InTask { names: &mut self.names, task: item.task, strings: &self.tracepoints.strings };
        match key {
            HitKey::Trace => printer.write(out, hit, &mut known),
            HitKey::Json => printer.write_json(out, hit),
            HitKey::Field { .. }
                if !key.is_in(&self.recording.events()[item.event].name, format) => {}
            HitKey::Field { name, is_raw, .. } => {
                let Some(field) = format.field(name) else { return };
                if !is_raw && printer.write_labelled(out, name, hit, &mut known) {
                    return;
                }
                let _ = match field.value(hit) {
                    // As perf has it.
                    Some(Value::Unsigned(word)) if field.type_name.ends_with("unsigned long") => {
                        write!(out, "{word:#x}")
                    }
                    Some(value) => write!(out, "{value}"),
                    None => Ok(()),
                };
            }
        }
    }

    /// Puts the value of each key in `out`, on one line, with a NUL after each.
    pub(crate) fn write_keys(
        &mut self,
        out: &mut Vec<u8>,
        keys: &[HitKey],
        item: &Item<'_>,
        hit: &[u8],
    ) {
        out.clear();
        for key in keys {
            let start = out.len();
            self.write(out, *key, item, hit);
            out.truncate(start + out[start..].trim_ascii_end().len());
            out[start..]
                .iter_mut()
                .filter(|byte| byte.is_ascii_control())
                .for_each(|byte| *byte = b' ');
            out.push(0);
        }
    }
}
