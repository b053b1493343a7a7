//! Each hit of some tracepoints, for a caller that has a loop of its own.

use std::collections::HashMap;

use plumb_model::attr::{CLOCK_MONOTONIC, field, flag, read_format};
use plumb_model::record::{Record, kind};
use plumb_model::text::printable;
use plumb_model::{Attr, Endian, RawRecord, Sample, Stamp};
use plumb_pmu::Selector;

use crate::attach::Attached;
use crate::open::{Plan, leave_plumb_out, set_start};
use crate::rings::{Home, RingSettings, Rings};
use crate::target::{Pending, Scope, Target};
use crate::{Error, host, procfs};

/// Rings are emptied only ten times a second.
const RING: usize = 4 << 20;

pub struct Hit {
    /// Indexes the events that were opened.
    pub event: usize,
    pub tid: i32,
    pub name: String,
    /// Nanoseconds of `CLOCK_MONOTONIC`.
    pub time: u64,
    /// The tracepoint's fields.
    pub data: Vec<u8>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct ListenOptions {
    pub follows: bool,
    /// Whether the target is a command that has yet to start.
    pub starts_at_exec: bool,
    pub ring_size: Option<usize>,
}

pub struct Listener {
    pub notices: Vec<String>,
    rings: Rings,
    /// All events' records are laid out alike.
    layout: Attr,
    events_by_id: HashMap<u64, usize>,
    names: HashMap<i32, String>,
    attached: Attached,
    /// As far as the rings have told.
    lost: u64,
}

impl Listener {
    pub fn open(
        mut events: Vec<Selector>,
        scope: Scope,
        cpus: Option<Vec<u32>>,
        options: ListenOptions,
    ) -> Result<Self, Error> {
        let pending = Pending::new(Target { scope, ..Target::default() })?;
        let is_machine_wide = pending.scope == Scope::Machine;
        for (index, event) in events.iter_mut().enumerate() {
            set_start(event, options.starts_at_exec);
            let attr = &mut event.attr;
            attr.sample_type = field::IDENTIFIER | field::TID | field::TIME | field::RAW;
            (attr.period_or_frequency, attr.clock_id, attr.read_format) =
                (1, CLOCK_MONOTONIC, read_format::LOST);
            attr.flags |= flag::USE_CLOCKID | flag::SAMPLE_ID_ALL;
            attr.set(flag::INHERIT, options.follows && !is_machine_wide);
            attr.set(flag::COMM | flag::TASK, index == 0);
            if is_machine_wide {
                // What plumb prints would otherwise make more to print.
                leave_plumb_out(event);
            }
        }
        let cpus = cpus.map_or_else(host::online_cpus, Ok)?;
        let mut plan = Plan::new(events, is_machine_wide, Some(cpus.clone()))?;
        plan.negotiate(false).map_err(|(_, error)| error)?;
        let mut notices = Vec::new();
        let homes: Vec<Home> = cpus.into_iter().map(Home::Cpu).collect();
        let rings = Rings::new(
            &homes,
            RingSettings { size: options.ring_size.or(Some(RING)), ..RingSettings::default() },
            &mut notices,
        )?;
        let attached = Attached::new(&plan, &pending, pending.threads(), &mut notices)?;
        let mut events_by_id = HashMap::new();
        for opened in &attached.opened {
            rings.connect(opened, &plan.events[opened.event].attr)?;
            events_by_id.insert(opened.descriptor.id()?, opened.event);
        }
        attached.switch(true, |_| !options.starts_at_exec)?;
        let layout = plan.events.first().map(|event| event.attr.clone()).unwrap_or_default();
        // A thread may be gone by the time that its hits are read. A command is yet to get its name.
        let running = if options.starts_at_exec { Vec::new() } else { pending.threads() };
        let with_name = |tid| Some((tid, printable(&procfs::name(tid)?)));
        let names = running.into_iter().filter_map(with_name).collect();
        Ok(Self { notices, rings, layout, events_by_id, names, attached, lost: 0 })
    }

    /// Passes on what has come, in order of time: a hit, or when and how many were lost.
    pub fn drain(&mut self, mut take: impl FnMut(Result<Hit, (u64, u64)>)) {
        let mut records = Vec::new();
        self.rings
            .forward
            .values_mut()
            .for_each(|ring| ring.drain(|bytes| records.push(bytes.to_vec())));
        let raws =
            records.iter().filter_map(|bytes| RawRecord::parse(bytes, Endian::default()).ok()?);
        let mut stamped: Vec<_> =
            raws.filter_map(|raw| Some((Stamp::decode(raw, &self.layout).ok()?, raw))).collect();
        stamped.sort_by_key(|(stamp, _)| stamp.time);
        for (Stamp { tid, time, id, .. }, raw) in stamped {
            if raw.kind == kind::SAMPLE {
                let (Ok(sample), Some(&event)) = (
                    Sample::decode(raw, &self.layout),
                    id.and_then(|id| self.events_by_id.get(&id)),
                ) else {
                    continue;
                };
                take(Ok(Hit {
                    event,
                    tid,
                    name: self.name_of(tid),
                    time,
                    data: sample.raw_data.to_vec(),
                }));
                continue;
            }
            match Record::decode(raw) {
                Ok(Record::Comm { tid, name, .. }) => drop(self.names.insert(tid, printable(name))),
                Ok(Record::Fork(new)) => {
                    let name = self.name_of(tid);
                    self.names.insert(new.tid, name);
                }
                Ok(Record::Lost { count, .. }) => {
                    self.lost += count;
                    take(Err((time, count)));
                }
                _ => {}
            }
        }
    }

    /// The losses after the last record, which no record tells of. It needs Linux 6.0.
    pub fn untold_losses(&self) -> u64 {
        let lost = self.attached.opened.iter().filter_map(|opened| {
            Some(u64::from_ne_bytes(
                *opened.descriptor.read(&mut [0; 16]).ok()?.get(8..)?.first_chunk()?,
            ))
        });
        lost.sum::<u64>().saturating_sub(self.lost)
    }

    fn name_of(&mut self, tid: i32) -> String {
        let look_up = || match procfs::name(tid) {
            _ if tid == 0 => "swapper".to_owned(),
            Some(name) => printable(&name),
            None => format!(":{tid}"),
        };
        self.names.entry(tid).or_insert_with(look_up).clone()
    }
}
