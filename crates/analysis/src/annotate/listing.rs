//! One function's instructions, with their costs and their source.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use plumb_disasm::{Flow, Isa, Syntax};
use plumb_model::text::printable;
use plumb_pipeline::Weight;
use plumb_symbols::{Code, Object, Referent, Symbol};

use super::sources::Sources;
use super::{SampledFunction, add, heat};
use crate::site::SourceLine;

#[derive(Clone, Debug)]
pub struct Options {
    pub syntax: Syntax,
    /// Whether to find each instruction's line and inlined function. It loads DWARF.
    pub source: bool,
    /// Goes before the absolute path of a source file, in place of its first `prefix_strip` names.
    pub prefix: Option<PathBuf>,
    pub prefix_strip: usize,
}

impl Default for Options {
    fn default() -> Self {
        Self { syntax: Syntax::default(), source: true, prefix: None, prefix_strip: 0 }
    }
}

/// Why a function cannot be listed, and what would mend that.
#[derive(Clone, Debug, thiserror::Error)]
#[error("cannot annotate {function}: {cause}")]
pub struct Error {
    pub function: Arc<str>,
    pub cause: String,
}

/// All of its text is safe to print. Each list of weights has one for each event of the recording.
pub struct Listing {
    pub function: SampledFunction,
    /// The file that the code was read from: the object's own, a copy, vmlinux or kcore.
    pub file: String,
    /// That of the first instruction.
    pub address: u64,
    /// In the order of the code.
    pub lines: Vec<Line>,
    /// The lines of source that have samples, hottest first.
    pub costs: Vec<LineCost>,
    /// What the reader should know, a sentence each.
    pub notes: Vec<String>,
}

#[derive(Clone, Debug)]
pub enum Line {
    /// What follows belongs to another function than what came before.
    Scope(Scope),
    /// What follows was compiled from this line.
    Source(Source),
    Instruction(Box<Instruction>),
    /// A line with its own cost, where the recording has lines and no instructions.
    Costed(LineCost),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Scope {
    Own,
    Inlined(Inlined),
    /// In a listing of source alone.
    File(Arc<str>),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Inlined {
    /// The innermost one, where several were inlined into each other.
    pub function: Arc<str>,
    /// The line of the listed function that leads to it.
    pub called_at: Option<SourceLine>,
}

#[derive(Clone, Debug)]
pub struct Source {
    pub line: SourceLine,
    /// `None` if the file is not there.
    pub text: Option<String>,
    pub inlined: Option<Arc<str>>,
}

#[derive(Clone, Debug)]
pub struct LineCost {
    pub source: Source,
    pub weights: Vec<Weight>,
}

#[derive(Clone, Debug)]
pub struct Instruction {
    pub address: u64,
    /// From the start of the function.
    pub offset: u64,
    pub bytes: Vec<u8>,
    /// As objdump writes it: `call   1040 <strtol@plt>`.
    pub text: String,
    pub decoded: plumb_disasm::Instruction,
    /// The name of the address that it has as an operand: `main+0x40`.
    pub referent: Option<String>,
    pub weights: Vec<Weight>,
    pub line: Option<SourceLine>,
    pub inlined: Option<Inlined>,
    pub target: Option<Target>,
    /// How many of the function's instructions jump to it.
    pub jumps_here: u32,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Target {
    /// A jump within the function, as an index of [`Listing::lines`].
    Line(usize),
    /// A call, or a jump to other code. With a symbol, [`SampledFunction::neighbour`] follows it.
    Function { name: Arc<str>, symbol: Option<Symbol> },
}

impl Line {
    pub fn instruction(&self) -> Option<&Instruction> {
        if let Self::Instruction(instruction) = self { Some(instruction) } else { None }
    }

    /// `None` for a line that only tells of those that follow.
    pub fn weights(&self) -> Option<&[Weight]> {
        match self {
            Self::Instruction(instruction) => Some(&instruction.weights),
            Self::Costed(cost) => Some(&cost.weights),
            Self::Scope(_) | Self::Source(_) => None,
        }
    }
}

impl Listing {
    pub fn new(function: &SampledFunction, options: &Options) -> Result<Self, Error> {
        let (object, symbol) = (&*function.object, &function.symbol);
        let fail = |cause: &str| Error {
            function: Arc::clone(&symbol.name),
            cause: printable(cause.as_bytes()),
        };
        if object.is_imported() {
            let cause = "the file gives no lines of source for it; that takes a build with -g, and in perf's text -F +srcline. Folded stacks and stores have none";
            return Self::of_source(function, options).ok_or_else(|| fail(cause));
        }
        let code = object.code_of(symbol).map_err(|cause| fail(&cause.to_string()))?;
        let isa = Isa::new(code.arch, code.is_64_bit)
            .ok_or_else(|| fail("plumb decodes only x86 and arm64; use that machine's objdump"))?;
        let mut instructions: Vec<Instruction> =
            (isa.disassemble(&code.bytes, code.address, options.syntax))
                .into_iter()
                .map(|decoded| Instruction::new(decoded, function, &code))
                .collect();
        for (address, weights) in &function.hits {
            let offset = address.wrapping_sub(code.start);
            let after = instructions.partition_point(|instruction| instruction.offset <= offset);
            let holder = after.checked_sub(1).filter(|_| offset < code.bytes.len() as u64);
            let holder = holder.ok_or_else(|| fail("its file lacks a part of its code"))?;
            add(&mut instructions[holder].weights, weights);
        }
        if options.source {
            instructions.iter_mut().for_each(|instruction| instruction.find_source(object, &code));
        }

        let mut sources = Sources::new(object, &code.path, options);
        let costs = costs_by_line(&instructions, &mut sources);
        let mut lines = interleave(instructions, &mut sources);
        link_jumps(&mut lines);
        let file = match code.path.as_os_str().as_encoded_bytes() {
            [] => object.name.to_string(),
            path => printable(path),
        };
        let note =
            |path| format!("{path} is newer than {}, so its lines may have moved", object.name);
        let notes = sources.newer.into_iter().map(note).collect();
        Ok(Self { function: function.clone(), file, address: code.address, lines, costs, notes })
    }

    pub fn instructions(&self) -> impl DoubleEndedIterator<Item = &Instruction> {
        self.lines.iter().filter_map(Line::instruction)
    }
}

impl Instruction {
    fn new(decoded: plumb_disasm::Instruction, function: &SampledFunction, code: &Code) -> Self {
        let offset = decoded.address.wrapping_sub(code.address);
        let object = &function.object;
        let blanks = code.blanks.as_deref().unwrap_or_default();
        let blank = blanks[blanks.partition_point(|(at, _)| *at < decoded.address)..]
            .first()
            .filter(|(at, _)| at - decoded.address < decoded.len as u64)
            .map(|(_, name)| Referent::foreign(Arc::clone(name)));
        let in_slot = decoded.reference.and_then(|slot| object.slot_referent(slot));
        let suffix = if in_slot.is_some() { "@got" } else { "" };
        // A pointer in any other memory may have been changed.
        let leads_there = decoded.target.is_some() || in_slot.is_some();
        let is_linked = blank.is_none();
        let found = (blank.or(in_slot))
            .or_else(|| object.referent(code, decoded.target.or(decoded.reference)?));
        let referent = found.as_ref().map(|found| match found.offset {
            0 => format!("{}{suffix}", found.name),
            offset => format!("{}+{offset:#x}{suffix}", found.name),
        });
        let mut text = decoded.text(|address| match &referent {
            Some(name) => format!("{address:x} <{name}>"),
            None => format!("{address:x}"),
        });
        if let (Some(name), None) = (&referent, decoded.target.or(decoded.reference)) {
            text += &format!("        # <{name}>");
        }
        let is_inside =
            |target: u64| is_linked && target.wrapping_sub(code.address) < code.bytes.len() as u64;
        let target = match decoded.flow {
            Flow::Jump if decoded.target.is_some_and(is_inside) => Some(Target::Line(0)),
            Flow::Jump | Flow::Call if leads_there => {
                found.map(|Referent { name, symbol, .. }| Target::Function { name, symbol })
            }
            _ => None,
        };
        Self {
            address: decoded.address,
            offset,
            bytes: code.bytes[offset as usize..][..decoded.len].to_vec(),
            text,
            decoded,
            referent,
            weights: vec![Weight::default(); function.weights.len()],
            line: None,
            inlined: None,
            target,
            jumps_here: 0,
        }
    }

    fn find_source(&mut self, object: &Object, code: &Code) {
        let calls = object.source_frames(code.start.wrapping_add(self.offset));
        let line_of = |call| SourceLine::of(call).filter(|line| line.number != 0);
        self.line = calls.first().and_then(line_of);
        if let [innermost, .., own] = calls.as_slice() {
            let function = innermost.function.clone().unwrap_or_else(|| "[unknown]".into());
            self.inlined = Some(Inlined { function, called_at: line_of(own) });
        }
    }

    fn source(&self, sources: &mut Sources<'_>) -> Option<Source> {
        let line = self.line.clone()?;
        let inlined = self.inlined.as_ref().map(|inlined| Arc::clone(&inlined.function));
        Some(Source { text: sources.text(&line), line, inlined })
    }
}

fn costs_by_line(instructions: &[Instruction], sources: &mut Sources<'_>) -> Vec<LineCost> {
    let mut by_line = BTreeMap::new();
    for instruction in instructions {
        let is_sampled = instruction.weights.iter().any(|weight| weight.samples > 0);
        if let Some(source) = is_sampled.then(|| instruction.source(sources)).flatten() {
            let weights = vec![Weight::default(); instruction.weights.len()];
            let cost = by_line.entry(source.line.clone()).or_insert(LineCost { source, weights });
            add(&mut cost.weights, &instruction.weights);
        }
    }
    let mut costs: Vec<LineCost> = by_line.into_values().collect();
    costs.sort_by_cached_key(|cost| heat(&cost.weights));
    costs
}

fn interleave(instructions: Vec<Instruction>, sources: &mut Sources<'_>) -> Vec<Line> {
    let (mut lines, mut scope, mut last_line) = (Vec::new(), None, None);
    for instruction in instructions {
        if instruction.inlined != scope {
            scope.clone_from(&instruction.inlined);
            last_line = None;
            lines.push(Line::Scope(scope.clone().map_or(Scope::Own, Scope::Inlined)));
        }
        if instruction.line.is_some() && instruction.line != last_line {
            last_line.clone_from(&instruction.line);
            lines.extend(instruction.source(sources).map(Line::Source));
        }
        lines.push(Line::Instruction(Box::new(instruction)));
    }
    lines
}

/// Gives each jump within the function its line. One into the middle of an instruction has none.
fn link_jumps(lines: &mut [Line]) {
    let places: hashbrown::HashMap<u64, usize> = (lines.iter().enumerate())
        .filter_map(|(index, line)| Some((line.instruction()?.address, index)))
        .collect();
    for index in 0..lines.len() {
        let Line::Instruction(jump) = &mut lines[index] else { continue };
        let (Some(Target::Line(_)), Some(address)) = (&jump.target, jump.decoded.target) else {
            continue;
        };
        let place = places.get(&address).copied();
        jump.target = place.map(Target::Line);
        if let Some(Line::Instruction(target)) = place.map(|place| &mut lines[place]) {
            target.jumps_here += 1;
        }
    }
}
