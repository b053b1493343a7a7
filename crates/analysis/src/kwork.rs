//! The time that interrupts and work queues took, and waited.

use std::ops::{Range, RangeInclusive};

use hashbrown::HashMap;
use plumb_model::text::printable;
use plumb_model::{Recording, Sample, SourceError};
use plumb_pipeline::{AddressNames, Item};
use plumb_symbols::Objects;
use plumb_tracefmt::Field;

use crate::durations::Durations;
use crate::hits::{Decoders, Unfit, too_short};

const SOFT_INTERRUPTS: [&str; 10] =
    ["HI", "TIMER", "NET_TX", "NET_RX", "BLOCK", "IRQ_POLL", "TASKLET", "SCHED", "HRTIMER", "RCU"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum WorkClass {
    Interrupt,
    SoftInterrupt,
    Workqueue,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Moment {
    Raised,
    Started,
    Ended,
}

const TRACEPOINTS: [(WorkClass, Moment, &str); 8] = [
    (WorkClass::Interrupt, Moment::Started, "irq:irq_handler_entry"),
    (WorkClass::Interrupt, Moment::Ended, "irq:irq_handler_exit"),
    (WorkClass::SoftInterrupt, Moment::Raised, "irq:softirq_raise"),
    (WorkClass::SoftInterrupt, Moment::Started, "irq:softirq_entry"),
    (WorkClass::SoftInterrupt, Moment::Ended, "irq:softirq_exit"),
    (WorkClass::Workqueue, Moment::Raised, "workqueue:workqueue_activate_work"),
    (WorkClass::Workqueue, Moment::Started, "workqueue:workqueue_execute_start"),
    (WorkClass::Workqueue, Moment::Ended, "workqueue:workqueue_execute_end"),
];

impl WorkClass {
    pub fn tracepoints(self) -> impl Iterator<Item = &'static str> {
        TRACEPOINTS.into_iter().filter(move |(class, ..)| *class == self).map(|(.., name)| name)
    }

    fn id_field(self) -> &'static str {
        match self {
            Self::Interrupt => "irq",
            Self::SoftInterrupt => "vec",
            Self::Workqueue => "work",
        }
    }
}

/// One interrupt or work item, on one CPU.
#[derive(Clone, Debug)]
pub struct Work {
    pub class: WorkClass,
    /// Its number, or the work item's address.
    pub id: u64,
    pub cpu: u32,
    pub name: String,
    pub runs: Durations,
    pub delays: Durations,
}

pub struct Run<'a> {
    pub work: &'a Work,
    pub time: Range<u64>,
    pub raised: Option<u64>,
    /// That of its end.
    pub sample: Sample<'a>,
}

#[derive(Clone, Debug)]
pub struct WorkOptions {
    pub classes: Vec<WorkClass>,
    /// Empty for all.
    pub cpus: Vec<u32>,
    pub name: Option<String>,
    pub times: RangeInclusive<u64>,
}

struct Decoder {
    class: WorkClass,
    moment: Moment,
    id: Field,
    /// An interrupt's name, or a work item's function.
    name: Option<Field>,
}

/// A class, an id, and a CPU or thread.
type Key = (WorkClass, u64, i64);

pub struct Works<'a> {
    decoders: Decoders<Decoder>,
    options: WorkOptions,
    names: AddressNames<'a>,
    /// An item's address can be used again for another function, and an interrupt can be shared.
    work_by_key: HashMap<(Key, Vec<u8>), usize>,
    pub all: Vec<Work>,
    raised: HashMap<Key, u64>,
    /// The work, its start, and when it was raised.
    running: HashMap<Key, (usize, u64, Option<u64>)>,
    unpaired: u64,
    /// From the first hit to the last.
    pub span: Option<Range<u64>>,
}

impl<'a> Works<'a> {
    pub fn new(
        recording: &Recording,
        objects: &'a Objects,
        options: WorkOptions,
    ) -> Result<Self, Unfit> {
        let decoders = Decoders::new(recording, |format| {
            let found = TRACEPOINTS.into_iter().find(|(class, _, name)| {
                options.classes.contains(class)
                    && name.split(':').next_back() == Some(format.short_name())
            });
            let Some((class, moment, _)) = found else { return Ok(None) };
            let name = format.field("name").or(format.field("function")).cloned();
            Ok(Some(Decoder { class, moment, id: format.required_number(class.id_field())?, name }))
        })?;
        if decoders.iter().next().is_none() {
            let wanted = "those interrupts or work queues";
            return Err(Unfit::Tracepoints { wanted, command: "kwork record" });
        }
        let (work_by_key, all, raised, running, unpaired, span) = Default::default();
        let names = AddressNames::new(objects);
        Ok(Self { decoders, options, names, work_by_key, all, raised, running, unpaired, span })
    }

    /// Returns the run that the record ends, if any.
    pub fn add<'s>(&'s mut self, item: &Item<'s>) -> Result<Option<Run<'s>>, SourceError> {
        let Some((decoder, sample)) = self.decoders.decode(item)? else { return Ok(None) };
        let (hit, time, cpu) = (sample.raw_data, sample.stamp.time, sample.stamp.cpu.unwrap_or(0));
        if !self.options.times.contains(&time) {
            return Ok(None);
        }
        self.span.get_or_insert(time..time).end = time;
        let (class, id) = (decoder.class, decoder.id.number(hit).ok_or_else(|| too_short(item))?);
        // A work item can be queued on one CPU, start on another and end on a third.
        let [raised_key, running_key] = match class {
            WorkClass::Workqueue => [0, sample.stamp.tid.into()],
            _ => [cpu.into(); 2],
        }
        .map(|place| (class, id, place));
        match decoder.moment {
            Moment::Raised => _ = self.raised.entry(raised_key).or_insert(time),
            Moment::Started => {
                let label = decoder.name.as_ref().and_then(|name| match name.is_text() {
                    true => name.text(hit),
                    false => name.bytes(hit),
                });
                let key = ((class, id, cpu.into()), label.unwrap_or_default().to_vec());
                let work = *self.work_by_key.entry(key).or_insert_with(|| {
                    let name = decoder.name_of(item, hit, id, &mut self.names);
                    let (runs, delays) = Default::default();
                    self.all.push(Work { class, id, cpu, name, runs, delays });
                    self.all.len() - 1
                });
                let started = (work, time, self.raised.remove(&raised_key));
                self.unpaired += u64::from(self.running.insert(running_key, started).is_some());
            }
            Moment::Ended => {
                let Some((work, start, raised)) = self.running.remove(&running_key) else {
                    self.unpaired += 1;
                    return Ok(None);
                };
                let (work, WorkOptions { cpus, name, .. }) = (&mut self.all[work], &self.options);
                if (cpus.is_empty() || cpus.contains(&work.cpu))
                    && name.as_ref().is_none_or(|name| *name == work.name)
                {
                    work.runs.add(start..time);
                    raised.inspect(|raised| work.delays.add(*raised..start));
                    return Ok(Some(Run { work, time: start..time, raised, sample }));
                }
            }
        }
        Ok(None)
    }

    /// The runs that the recording has only the start or only the end of.
    pub fn partial_runs(&self) -> u64 {
        self.unpaired + self.running.len() as u64
    }
}

impl Decoder {
    fn name_of(
        &self,
        item: &Item<'_>,
        hit: &[u8],
        id: u64,
        names: &mut AddressNames<'_>,
    ) -> String {
        let name = match &self.name {
            None if self.class == WorkClass::SoftInterrupt => {
                SOFT_INTERRUPTS.get(id as usize).map(|name| (*name).to_owned())
            }
            None => None,
            Some(name) if name.is_text() => name.text(hit).map(printable),
            Some(function) => (function.number(hit))
                .and_then(|address| Some(names.at(item.task, address)?.0.to_string())),
        };
        name.unwrap_or_else(|| format!("{id:#x}"))
    }
}
