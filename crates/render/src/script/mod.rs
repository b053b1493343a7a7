//! Samples in the layout of `perf script`.

mod branches;
mod fields;
mod frames;
mod instructions;
mod lead;
mod stacks;

use std::sync::Arc;

use plumb_model::memory::DataSource;
use plumb_model::record::kind;
use plumb_model::text::page_size;
use plumb_model::{Mode, Recording, Registers, Sample};
use plumb_pipeline::{
    Batch, Error, Filter, Frame, HitKey, HitTexts, Inlines, Item, Preload, StackCounts,
    StackResolver, Worker,
};
use plumb_symbols::{ObjectId, Objects};

use crate::digits::{decimal, hex};
use crate::record::RecordText;
use branches::BranchTexts;
use fields::Field;
pub use fields::{FieldChoice, FieldError};
use frames::{Form, FrameTexts};
use instructions::Instructions;
use lead::Lead;
use plumb_model::register_name;

/// What times are counted from. Any but the clock's own start needs a single worker.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum TimeBase {
    #[default]
    Clock,
    First,
    Previous,
}

#[derive(Clone, Debug, Default)]
pub struct ScriptOptions {
    pub fields: FieldChoice,
    pub hides_stacks: bool,
    pub max_frames: usize,
    pub inlines: Inlines,
    pub nanoseconds: bool,
    pub time_base: TimeBase,
    /// The kinds of record to show besides samples.
    pub record_kinds: Vec<u32>,
    pub filter: Filter,
    /// See [`StackResolver::stitching`].
    pub stitches: bool,
}

impl ScriptOptions {
    /// What the fields are going to need.
    pub fn preload(&self, recording: &Recording) -> Preload {
        let prints = |field| {
            let mut all_fields = recording
                .events()
                .iter()
                .flat_map(|event| self.fields.for_event(event, recording, self.hides_stacks));
            all_fields.any(|fields| fields.has(Field::Ip) && fields.has(field))
        };
        match (prints(Field::Symbol), self.inlines != Inlines::None && !self.hides_stacks) {
            (true, true) => Preload::KernelSymbolsAndLines,
            (true, false) => Preload::KernelSymbols,
            (false, _) => Preload::Nothing,
        }
    }

    /// Whether the recording has all that was asked for.
    pub fn check(&self, recording: &Recording) -> Result<(), FieldError> {
        recording.events().iter().try_for_each(|event| {
            self.fields.for_event(event, recording, self.hides_stacks).map(drop)
        })
    }
}

/// How one event's samples are printed.
struct EventLayout {
    /// Indexes [`Scripter::texts`].
    texts: usize,
    label: String,
    has_stack: bool,
}

pub struct Scripter<'a> {
    options: &'a ScriptOptions,
    objects: &'a Objects,
    resolver: StackResolver<'a>,
    /// What `layouts` was made for. A pipe can add events.
    recording: Arc<Recording>,
    layouts: Vec<EventLayout>,
    texts: Vec<FrameTexts<'a>>,
    instructions: Instructions<'a>,
    hits: HitTexts<'a>,
    branches: BranchTexts<'a>,
    lead: Lead,
    stacks: stacks::WrittenStacks,
    last_output_len: usize,
}

impl<'a> Scripter<'a> {
    pub fn new(options: &'a ScriptOptions, objects: &'a Objects) -> Self {
        let (recording, layouts, texts, lead, stacks, last_output_len) = Default::default();
        Self {
            options,
            objects,
            resolver: StackResolver::new(objects).stitching(options.stitches),
            recording,
            layouts,
            texts,
            instructions: Instructions::new(objects),
            hits: HitTexts::new(objects),
            branches: BranchTexts::new(objects),
            lead,
            stacks,
            last_output_len,
        }
    }

    pub fn stack_counts(&self) -> &StackCounts {
        &self.resolver.counts
    }

    fn lay_out(&mut self, recording: &Arc<Recording>) -> Result<(), FieldError> {
        let width = recording.events().iter().map(|event| event.name.len()).max().unwrap_or(0);
        self.layouts.clear();
        self.hits.prepare(recording);
        for event in recording.events() {
            let fields =
                self.options.fields.for_event(event, recording, self.options.hides_stacks)?;
            let texts =
                self.texts.iter().position(|texts| texts.fields == fields).unwrap_or_else(|| {
                    self.texts.push(FrameTexts::new(self.objects, fields, self.options.inlines));
                    self.texts.len() - 1
                });
            let label = format!("{}{}: ", " ".repeat(width - event.name.len()), event.name);
            let has_stack =
                fields.has(Field::Ip) && event.attr.has_stacks() && !self.options.hides_stacks;
            self.layouts.push(EventLayout { texts, label, has_stack });
        }
        self.recording = Arc::clone(recording);
        Ok(())
    }

    fn write_sample(&mut self, out: &mut Vec<u8>, item: &Item<'_>, sample: &Sample<'_>) {
        let (layout, options) = (&self.layouts[item.event], self.options);
        let texts = &mut self.texts[layout.texts];
        let leaf = || Frame::at(item.task, sample.mode, sample.ip);
        if options.filter.selects_code() && !texts.is_accepted(leaf(), &options.filter) {
            return;
        }
        let fields = texts.fields;
        self.lead.write(out, item, &sample.stamp, fields, layout.has_stack, options);
        if fields.has(Field::Period) {
            decimal(out, sample.period, 10, b' ');
            out.push(b' ');
        }
        if fields.has(Field::Event) {
            out.extend_from_slice(layout.label.as_bytes());
        }
        if fields.has(Field::Flags) {
            branches::write_flags(out, item, sample);
        }
        if fields.has(Field::CallIndent) {
            self.branches.write_call(out, item, sample, fields);
        }
        if fields.has(Field::Synthesized) {
            branches::write_ptwrite(out, item, sample);
        }
        if fields.has(Field::Trace) {
            self.hits.write(out, HitKey::Trace, item, sample.raw_data);
        }
        let (address, is_branch) = (
            sample.data_address.filter(|_| fields.has(Field::Address)),
            item.attr().samples_each_branch(),
        );
        if let Some(address) = address.filter(|_| !is_branch) {
            hex(out, address, 16);
            if item.attr().is_page_fault() {
                let in_user = Frame::at(item.task, Mode::User, address);
                let frame = if in_user.object == ObjectId::UNKNOWN {
                    Frame::at(item.task, Mode::Kernel, address)
                } else {
                    in_user
                };
                texts.write(out, frame, Form::Data);
            }
        }
        if let Some(source) = sample.data_source.filter(|_| fields.has(Field::DataSource)) {
            out.extend(data_source_text(DataSource(source)).bytes());
        }
        if fields.has(Field::Weight) {
            decimal(out, sample.latencies(item.attr()).0, 16, b' ');
        }
        if fields.has(Field::InstructionLatency) {
            decimal(out, sample.latencies(item.attr()).1, 16, b' ');
        }
        if layout.has_stack {
            out.push(b'\n');
            let frames = &mut self.stacks.frames;
            let end = self.resolver.resolve(item, sample, |frame| frames.push(frame));
            let is_whole = frames.len() <= options.max_frames;
            frames.truncate(options.max_frames);
            self.stacks.write(out, item, |out, frame| texts.write(out, frame, Form::InStack));
            if is_whole {
                texts.write_end(out, end);
            }
        } else if fields.has(Field::Ip) {
            out.push(b' ');
            hex(out, texts.address_of(leaf(), sample.ip), 16);
            texts.write(out, leaf(), Form::OnLine);
        }
        if let Some(target) = address.filter(|_| is_branch) {
            out.extend_from_slice(b" => ");
            hex(out, target, 16);
            texts.write(out, Frame::anywhere(item.task, target), Form::Data);
        }
        for (field, registers) in [
            (Field::InterruptRegisters, &sample.interrupt_registers),
            (Field::UserRegisters, &sample.user_registers),
        ] {
            if let (true, Some(registers)) = (fields.has(field), registers) {
                out.extend(registers_text(*registers, item.recording()).bytes());
            }
        }
        self.branches.write_stack(out, item, sample, fields);
        if fields.has(Field::Instruction) || fields.has(Field::InstructionLength) {
            self.instructions.write(out, leaf(), fields);
        }
        if let Some(address) =
            sample.physical_address.filter(|_| fields.has(Field::PhysicalAddress))
        {
            hex(out, address, 16);
        }
        for (field, size) in [
            (Field::DataPageSize, &sample.data_page_size),
            (Field::CodePageSize, &sample.code_page_size),
        ] {
            if let (true, Some(size)) = (fields.has(field), size) {
                out.extend(format!(" {}", page_size(*size)).bytes());
            }
        }
        out.push(b'\n');
    }

    fn write_record(&mut self, out: &mut Vec<u8>, item: &Item<'_>) -> Result<(), Error> {
        let (record, stamp) = item.record()?;
        let layout = &self.layouts[item.event];
        if item.raw.kind != kind::AUXTRACE_ERROR {
            let fields = self.texts[layout.texts].fields;
            self.lead.write(out, item, &stamp, fields, layout.has_stack, self.options);
        }
        out.extend(format!("{}\n", RecordText { raw: item.raw, record }).bytes());
        Ok(())
    }
}

impl Worker for Scripter<'_> {
    type Output = Vec<u8>;

    fn process(&mut self, batch: &Batch, out: &mut Vec<u8>) -> Result<(), Error> {
        if !Arc::ptr_eq(&self.recording, &batch.recording) {
            self.lay_out(&batch.recording)
                .map_err(|cause| Error::Unavailable(cause.to_string()))?;
        }
        self.stacks.forget();
        out.reserve(self.last_output_len * 3 / 2);
        for item in batch.items() {
            let item = item?;
            if item.raw.kind == kind::SAMPLE {
                if self.options.filter.accepts_task(&item.task.comm, item.task.pid, item.task.tid) {
                    self.write_sample(out, &item, &item.sample()?);
                }
            } else if self.options.record_kinds.contains(&item.raw.kind) {
                self.write_record(out, &item)?;
            }
        }
        self.last_output_len = out.len();
        Ok(())
    }
}

fn registers_text(registers: Registers<'_>, recording: &Recording) -> String {
    let values = registers.iter().map(|(number, value)| {
        format!("{:>5}:{value:#x} ", register_name(recording.arch(), number))
    });
    [format!(" ABI:{} ", registers.abi)].into_iter().chain(values).collect()
}

fn data_source_text(source: DataSource) -> String {
    format!(
        "{:16x} |OP {}|LVL {}|SNP {}|TLB {}|LCK {}|BLK {}",
        source.0,
        source.operation(),
        source.level(),
        source.snoop(),
        source.tlb(),
        source.lock(),
        source.block()
    )
}
