//! Each sample as a JSON object on a line of its own, for `script --json`.

use std::io::{self, Write};

use hashbrown::HashMap;
use plumb_analysis::tables::{end_name, mode_name, unit_name};
use plumb_analysis::{Detail, Site};
use plumb_model::attr::field;
use plumb_model::text::hex_digits;
use plumb_model::{Sample, register_name};
use plumb_pipeline::{Batch, Error, Filter, Frame, HitKey, HitTexts, Item, StackResolver, Worker};
use plumb_symbols::{KnownObjects, Objects};
use serde_json::{Value, json};

use crate::text::quoted;

/// Past this many bytes the cache starts afresh, so that an endless pipe stays bounded.
const MAX_CACHED: usize = 64 << 20;

pub struct JsonLineOptions {
    pub detail: Detail,
    /// Zero leaves stacks out.
    pub max_frames: usize,
    pub filter: Filter,
}

pub struct JsonLines<'a> {
    options: &'a JsonLineOptions,
    pub resolver: StackResolver<'a>,
    texts: FrameTexts<'a>,
    hits: HitTexts<'a>,
    trace: Vec<u8>,
}

impl<'a> JsonLines<'a> {
    pub fn new(options: &'a JsonLineOptions, objects: &'a Objects) -> Self {
        let (known, leaves, in_stacks, cached) =
            (KnownObjects::new(objects), HashMap::new(), HashMap::new(), 0);
        let texts = FrameTexts { options, objects: known, leaves, in_stacks, cached };
        Self {
            options,
            resolver: StackResolver::new(objects),
            texts,
            hits: HitTexts::new(objects),
            trace: Vec::new(),
        }
    }

    fn write(&mut self, out: &mut Vec<u8>, item: &Item<'_>, sample: &Sample<'_>) -> io::Result<()> {
        self.texts.bound();
        let leaf = Frame::at(item.task, sample.mode, sample.ip);
        let Some(place) = self.texts.leaf(leaf) else { return Ok(()) };
        let (event, stamp) = (&item.recording().events()[item.event], sample.stamp);
        out.extend_from_slice(br#"{"event":"#);
        serde_json::to_writer(&mut *out, &event.name)?;
        write!(out, r#","period":{},"unit":"{}""#, sample.period, unit_name(event))?;
        if event.attr.samples(field::TIME) {
            write!(out, r#","time_ns":{}"#, stamp.time)?;
        }
        if event.attr.samples(field::TID) {
            write!(out, r#","pid":{},"tid":{},"comm":"#, stamp.pid, stamp.tid)?;
            serde_json::to_writer(&mut *out, &*item.task.comm)?;
        }
        if let Some(cpu) = stamp.cpu {
            write!(out, r#","cpu":{cpu}"#)?;
        }
        if event.attr.samples(field::IP) {
            out.extend_from_slice(place.as_bytes());
        }
        if self.hits.has_format(item.event) {
            self.trace.clear();
            self.hits.write(&mut self.trace, HitKey::Trace, item, sample.raw_data);
            out.extend_from_slice(br#","trace":"#);
            serde_json::to_writer(&mut *out, &String::from_utf8_lossy(&self.trace))?;
            out.extend_from_slice(br#","fields":"#);
            self.hits.write(out, HitKey::Json, item, sample.raw_data);
        }
        write_rare_fields(out, item, sample)?;
        if event.attr.has_stacks() && self.options.max_frames > 0 {
            self.write_stack(out, item, sample, leaf)?;
        }
        out.write_all(b"}\n")
    }

    fn write_stack(
        &mut self,
        out: &mut Vec<u8>,
        item: &Item<'_>,
        sample: &Sample<'_>,
        leaf: Frame,
    ) -> io::Result<()> {
        let (max_frames, mut depth) = (self.options.max_frames, 0);
        out.extend_from_slice(br#","stack":["#);
        let mut end = self.resolver.resolve(item, sample, |frame| {
            depth += 1;
            if depth <= max_frames {
                out.extend_from_slice(self.texts.in_stack(frame).as_bytes());
            }
        });
        match depth {
            0 => out.extend_from_slice(self.texts.in_stack(leaf).as_bytes()),
            _ if depth > max_frames => end = plumb_model::StackEnd::Unverified,
            _ => {}
        }
        match end.label() {
            Some(label) => write!(out, r#"{{"function":"{label}"}}"#)?,
            None => _ = out.pop(),
        }
        write!(out, r#"],"stack_end":"{}""#, end_name(end))
    }
}

impl Worker for JsonLines<'_> {
    type Output = Vec<u8>;

    fn process(&mut self, batch: &Batch, out: &mut Vec<u8>) -> Result<(), Error> {
        self.hits.prepare(&batch.recording);
        for item in batch.items() {
            let item = item?;
            if self.options.filter.accepts_task(&item.task.comm, item.task.pid, item.task.tid) {
                self.write(out, &item, &item.sample()?).map_err(Error::Output)?;
            }
        }
        Ok(())
    }
}

/// Addresses and bit fields are text, as JSON's readers round numbers above 2^53.
fn hex(word: u64) -> Value {
    format!("{word:#x}").into()
}

fn write_rare_fields(out: &mut Vec<u8>, item: &Item<'_>, sample: &Sample<'_>) -> io::Result<()> {
    // The upper half of a structured weight has other latencies.
    let weight_mask = if item.attr().samples(field::WEIGHT) { u64::MAX } else { u32::MAX.into() };
    let registers = |registers: plumb_model::Registers<'_>| {
        let name = |number| match register_name(item.recording().arch(), number) {
            // A key has to be unique, and a wide register has a number for each half.
            name if name == "unknown" || name.starts_with("XMM") => number.to_string(),
            name => name.to_lowercase(),
        };
        Value::from_iter(registers.iter().map(|(number, value)| (name(number), hex(value))))
    };
    let branch = |branch: plumb_model::Branch| {
        let (from, to) = (hex(branch.from), hex(branch.to));
        json!({"from": from, "to": to, "mispredicted": branch.mispredicted, "cycles": branch.cycles})
    };
    let raw = || hex_digits(sample.raw_data);
    let mut member = |name: &str, value: Option<Value>| {
        value.map_or(Ok(()), |value| write!(out, r#","{name}":{value}"#))
    };
    member("data_address", sample.data_address.map(hex))?;
    member("physical_address", sample.physical_address.map(hex))?;
    member("data_source", sample.data_source.map(hex))?;
    member("weight", sample.weight.map(|weight| (weight & weight_mask).into()))?;
    member("data_page_size", sample.data_page_size.map(Value::from))?;
    member("code_page_size", sample.code_page_size.map(Value::from))?;
    member("cgroup_id", sample.cgroup.map(Value::from))?;
    member("interrupt_registers", sample.interrupt_registers.map(registers))?;
    member("user_registers", sample.user_registers.map(registers))?;
    member("branches", sample.branches.map(|branches| branches.iter().map(branch).collect()))?;
    member("raw", (!sample.raw_data.is_empty()).then(|| raw().into()))
}

/// Each distinct frame is looked up and formatted once.
struct FrameTexts<'a> {
    options: &'a JsonLineOptions,
    objects: KnownObjects<'a>,
    leaves: HashMap<Frame, Option<String>>,
    in_stacks: HashMap<Frame, String>,
    cached: usize,
}

impl FrameTexts<'_> {
    fn bound(&mut self) {
        if self.cached + size_of::<(Frame, String)>() * self.leaves.len() > MAX_CACHED {
            self.leaves.clear();
            self.in_stacks.clear();
            self.cached = 0;
        }
    }

    /// The members for the sampled instruction, if it passes the filter.
    fn leaf(&mut self, frame: Frame) -> Option<&str> {
        let text = self.leaves.entry(frame).or_insert_with(|| {
            let object = self.objects.get(frame.object);
            self.options.filter.accepts_code(object, frame.address).then_some(())?;
            let symbol = object.locate(frame.address, false).symbol;
            let members = [
                mode_name(frame.mode).map(|mode| format!(r#","mode":"{mode}""#)),
                symbol.map(|(symbol, _)| format!(r#","symbol":{}"#, quoted(&symbol.name))),
                Some(format!(r#","object":{}"#, quoted(&object.short_name))),
                Some(format!(r#","address":{}"#, hex(object.shown_address(frame.address)))),
            ];
            let text: String = members.into_iter().flatten().collect();
            self.cached += text.capacity();
            Some(text)
        });
        text.as_deref()
    }

    /// An object for each of the frame's functions, each with a comma after it.
    fn in_stack(&mut self, frame: Frame) -> &str {
        self.in_stacks.entry(frame).or_insert_with(|| {
            let (object, detail) = (self.objects.get(frame.object), self.options.detail);
            let mut sites = Vec::new();
            let whole = Site::resolve(object, &frame, detail.with_own_lines(), &mut sites);
            sites.extend(sites.is_empty().then_some(whole));
            sites.retain(|site| site.inlined.is_none() || detail.inlines.apply_to(&frame));
            let text: String = sites.iter().map(|site| site_text(site, detail.lines)).collect();
            self.cached += text.capacity();
            text
        })
    }
}

fn site_text(site: &Site, has_line: bool) -> String {
    let line = site.line.as_ref().filter(|line| has_line && line.number > 0);
    format!(
        r#"{{"function":{},"object":{},"address":"{:#x}"{}{}}},"#,
        quoted(&site.function_or_object()),
        quoted(&site.object.short_name),
        site.object.shown_address(site.address),
        line.map(|line| format!(r#","file":{},"line":{}"#, quoted(&line.path), line.number))
            .unwrap_or_default(),
        if site.inlined.is_some() { r#","inlined":true"# } else { "" },
    )
}
