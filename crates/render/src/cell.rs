//! The title and the text of each kind of column of a report.

use std::fmt::{self, Write};

use plumb_analysis::report::{Column, Key, Metric, Value};
use plumb_model::Mode;
use plumb_model::text::percent;
use plumb_pipeline::{BranchEnd, FactKey, HitKey};
use plumb_tracefmt::Format;

use crate::units::Seconds;

pub fn title(column: Column, has_children: bool) -> &'static str {
    match column {
        Column::Metric(Metric::Children) => "Children",
        Column::Metric(Metric::Overhead) if has_children => "Self",
        Column::Metric(Metric::Overhead) => "Overhead",
        Column::Metric(Metric::InKernel) => "sys",
        Column::Metric(Metric::InUser) => "usr",
        Column::Metric(Metric::Samples) => "Samples",
        Column::Metric(Metric::Period) => "Period",
        Column::Key(Key::Comm) => "Command",
        Column::Key(Key::Pid) => "    Pid:Command",
        Column::Key(Key::Tid) => "    Tid:Command",
        Column::Key(Key::Object) => "Shared Object",
        Column::Key(Key::Symbol) => "Symbol",
        Column::Key(Key::Cpu) => "CPU",
        Column::Key(Key::SourceLine) => "Source:Line",
        Column::Key(Key::SourceFile) => "Source File",
        Column::Key(Key::Parent) => "Parent symbol",
        Column::Key(Key::Time) => "Time",
        Column::Key(Key::Hit(HitKey::Field { name, .. })) => name,
        Column::Key(Key::Hit(_)) => "Trace output",
        Column::Key(Key::Fact(key)) => fact_column(key).0,
    }
}

/// Its title and its least width.
pub(crate) fn fact_column(key: FactKey) -> (&'static str, usize) {
    use BranchEnd::{From, To};
    match key {
        FactKey::BranchObject(From) => ("Source Shared Object", 0),
        FactKey::BranchObject(To) => ("Target Shared Object", 0),
        FactKey::BranchSymbol(From) => ("Source Symbol", 0),
        FactKey::BranchSymbol(To) => ("Target Symbol", 0),
        FactKey::BranchLine(From) => ("From Source:Line", 0),
        FactKey::BranchLine(To) => ("To Source:Line", 0),
        FactKey::BranchAddress(From) => ("Source Address", 0),
        FactKey::BranchAddress(To) => ("Target Address", 0),
        FactKey::Mispredicted => ("Branch Mispredicted", 0),
        FactKey::Aborted => ("Transaction abort", 0),
        FactKey::InTransaction => ("Branch in transaction", 0),
        FactKey::Cycles => ("Basic Block Cycles", 0),
        FactKey::Weight { is_total: false } => ("Local Weight", 0),
        FactKey::Weight { is_total: true } => ("Weight", 12),
        FactKey::InstructionLatency { is_total: false } => ("Local INSTR Latency", 0),
        FactKey::InstructionLatency { is_total: true } => ("INSTR Latency", 0),
        FactKey::Level => ("Memory access", 24),
        FactKey::Snoop => ("Snoop", 12),
        FactKey::Tlb => ("TLB access", 22),
        FactKey::Locked => ("Locked", 0),
        FactKey::Blocked => ("Blocked", 10),
        FactKey::DataSymbol => ("Data Symbol", 0),
        FactKey::DataObject => ("Data Object", 0),
        FactKey::CacheLine => ("Data Cacheline", 0),
        FactKey::Instruction => ("Code Symbol", 0),
        FactKey::PhysicalAddress => ("Data Physical Address", 0),
        FactKey::DataPageSize => ("Data Page Size", 22),
        FactKey::CodePageSize => ("Code Page Size", 0),
        FactKey::Transaction => ("Transaction", 27),
        FactKey::Cgroup => ("Cgroup", 0),
    }
}

/// What an entry with this many samples shows, if that is not its value itself.
pub fn total_value(key: Key, value: &Value, samples: u64) -> Option<Value> {
    match (key.of_fact()?, value) {
        (
            FactKey::Weight { is_total: true } | FactKey::InstructionLatency { is_total: true },
            Value::Number(each),
        ) => Some(Value::Number(each.saturating_mul(samples))),
        _ => None,
    }
}

/// The width that a metric takes for one event.
pub fn metric_width(metric: Metric) -> usize {
    if matches!(metric, Metric::Samples | Metric::Period) { 12 } else { 8 }
}

/// The last text of each metric. Sorted entries mostly repeat it, and fractions are slow to format.
#[derive(Default)]
pub struct MetricTexts([Option<((u64, u64), String)>; 6]);

impl MetricTexts {
    pub fn get(&mut self, metric: Metric, value: u64, total: u64, is_aligned: bool) -> &str {
        let last = &mut self.0[metric as usize];
        last.take_if(|(numbers, _)| *numbers != (value, total));
        let format = || match metric {
            Metric::Samples | Metric::Period => {
                format!(" {value:0$}", if is_aligned { 11 } else { 1 })
            }
            _ => format!(" {:1$.2}%", percent(value, total), if is_aligned { 6 } else { 1 }),
        };
        &last.get_or_insert_with(|| ((value, total), format())).1
    }
}

pub fn write_value(out: &mut String, value: &Value) -> fmt::Result {
    match value {
        Value::Address { address: 0, mode, .. } => write!(out, "[{}] {:016}", level(*mode), 0),
        Value::Address { address, mode, .. } => write!(out, "[{}] {address:#018x}", level(*mode)),
        Value::Function { name, is_inlined, mode, .. } => {
            write!(out, "[{}] {name}{}", level(*mode), if *is_inlined { " (inlined)" } else { "" })
        }
        Value::Text(text) | Value::Field(_, text) => out.write_str(text),
        Value::Thread { tid, comm } => write!(out, "{tid:7}:{comm}"),
        Value::Cpu(Some(cpu)) => write!(out, "{cpu:03}"),
        Value::Number(number) => write!(out, "{number}"),
        Value::Place(mode, name) => write!(out, "[{}] {name}", level(*mode)),
        Value::Cpu(None) => out.write_str("-001"),
        Value::Time(time) => write!(out, "{}", Seconds(*time)),
    }
}

/// The width that a value needs.
pub fn value_width(value: &Value) -> usize {
    match value {
        Value::Address { .. } => "[.] 0x0123456789abcdef".len(),
        Value::Function { name, is_inlined, .. } => {
            "[.] ".len() + name.len() + usize::from(*is_inlined) * " (inlined)".len()
        }
        Value::Text(text) | Value::Field(_, text) => text.len(),
        Value::Thread { comm, .. } => "1234567:".len() + comm.len(),
        Value::Number(number) => number.to_string().len(),
        Value::Place(_, name) => "[.] ".len() + name.len(),
        Value::Cpu(cpu) => cpu.map_or(3, |cpu| cpu.to_string().len()),
        Value::Time(time) => Seconds(*time).to_string().len().max(12),
    }
}

/// The least width of a key's column for the event with this name; `None` if its hits lack the key.
pub fn hit_width(key: HitKey, event: &str, format: Option<&Format>) -> Option<usize> {
    let format = format.filter(|format| key.is_in(event, format))?;
    let HitKey::Field { name, .. } = key else { return Some(0) };
    let field = format.field(name)?;
    // Room for a number in hexadecimal.
    Some(if field.is_array() && field.is_text() { field.size } else { 2 * field.size.min(8) + 2 })
}

/// Whether a column's text is at its right edge.
pub(crate) fn is_right_aligned(column: Column) -> bool {
    matches!(column, Column::Metric(_) | Column::Key(Key::Hit(HitKey::Field { .. })))
}

/// Whether a key is not padded when it is the last column.
pub(crate) fn ends_ragged(key: Key) -> bool {
    matches!(
        key,
        Key::Symbol | Key::SourceLine | Key::SourceFile | Key::Time | Key::Hit(HitKey::Trace)
    )
}

pub(crate) fn level(mode: Mode) -> char {
    match mode {
        Mode::Kernel => 'k',
        Mode::User => '.',
        Mode::GuestKernel => 'g',
        Mode::GuestUser => 'u',
        Mode::Hypervisor | Mode::Unknown => 'H',
    }
}

/// Fills `out` to a length. A format's width would not do: a C++ name can pass its limit.
pub(crate) fn pad_to(out: &mut String, len: usize) {
    const SPACES: &str = "                                ";
    while out.len() < len {
        out.push_str(&SPACES[..SPACES.len().min(len - out.len())]);
    }
}
