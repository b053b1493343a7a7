//! Samples, and the stamp that other records share with them.

use std::ops::Range;

use crate::attr::{branch, field, flag, read_format};
use crate::record::{HEADER_SIZE, kind};
use crate::{Attr, Cursor, Endian, Malformed, Mode, Put, RawRecord, Words};

/// Who, when and where: the fixed fields that start a sample and end any other kernel record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    /// -1 if not recorded, as is `tid`.
    pub pid: i32,
    pub tid: i32,
    /// Nanoseconds; zero if not recorded.
    pub time: u64,
    pub id: Option<u64>,
    pub stream_id: Option<u64>,
    pub cpu: Option<u32>,
}

impl Default for Stamp {
    fn default() -> Self {
        Self { pid: -1, tid: -1, time: 0, id: None, stream_id: None, cpu: None }
    }
}

const TRAILER_FIELDS: u64 =
    field::TID | field::TIME | field::ID | field::STREAM_ID | field::CPU | field::IDENTIFIER;

impl Stamp {
    /// Reads the stamp alone, which is all that the serial stages need.
    #[inline(always)]
    pub fn decode(raw: RawRecord<'_>, attr: &Attr) -> Result<Self, Malformed> {
        let mut body = raw.body();
        if raw.kind == kind::SAMPLE {
            return Ok(Self::decode_sample_head(&mut body, attr)?.0);
        }
        if !raw.is_from_kernel() || !attr.has(flag::SAMPLE_ID_ALL) {
            return Ok(Self::default());
        }
        let trailer_len = 8 * (attr.sample_type & TRAILER_FIELDS).count_ones() as usize;
        body.bytes(body.rest().len().saturating_sub(trailer_len) as u64)?;
        let mut stamp = Self::default();
        stamp.decode_task_and_time(&mut body, attr)?;
        stamp.decode_ids_and_cpu(&mut body, attr)?;
        stamp.id = body.u64_if(attr.samples(field::IDENTIFIER))?.or(stamp.id);
        Ok(stamp)
    }

    /// Returns the stamp, and the instruction and data addresses that lie among its fields.
    #[inline(always)]
    fn decode_sample_head(
        body: &mut Cursor<'_>,
        attr: &Attr,
    ) -> Result<(Self, u64, Option<u64>), Malformed> {
        let mut stamp = Self::default();
        let identifier = body.u64_if(attr.samples(field::IDENTIFIER))?;
        let ip = body.u64_if(attr.samples(field::IP))?.unwrap_or(0);
        stamp.decode_task_and_time(body, attr)?;
        let data_address = body.u64_if(attr.samples(field::ADDR))?;
        stamp.decode_ids_and_cpu(body, attr)?;
        stamp.id = identifier.or(stamp.id);
        Ok((stamp, ip, data_address))
    }

    #[inline(always)]
    fn decode_task_and_time(&mut self, body: &mut Cursor, attr: &Attr) -> Result<(), Malformed> {
        if attr.samples(field::TID) {
            (self.pid, self.tid) = (body.i32()?, body.i32()?);
        }
        self.time = body.u64_if(attr.samples(field::TIME))?.unwrap_or(0);
        Ok(())
    }

    #[inline(always)]
    fn decode_ids_and_cpu(&mut self, body: &mut Cursor, attr: &Attr) -> Result<(), Malformed> {
        self.id = body.u64_if(attr.samples(field::ID))?;
        self.stream_id = body.u64_if(attr.samples(field::STREAM_ID))?;
        if attr.samples(field::CPU) {
            self.cpu = Some(body.u32()?);
            let _reserved = body.u32()?;
        }
        Ok(())
    }

    /// The bytes that end a record that is not a sample.
    pub fn trailer(&self, attr: &Attr) -> Vec<u8> {
        let mut out = Vec::new();
        if attr.samples(field::TID) {
            out.put_u32(self.pid as u32);
            out.put_u32(self.tid as u32);
        }
        let words = [
            (field::TIME, Some(self.time)),
            (field::ID, self.id),
            (field::STREAM_ID, self.stream_id),
        ];
        for (_, word) in words.into_iter().filter(|(field, _)| attr.samples(*field)) {
            out.put_u64(word.unwrap_or(0));
        }
        if attr.samples(field::CPU) {
            out.put_u32(self.cpu.unwrap_or(0));
            out.put_u32(0);
        }
        if attr.samples(field::IDENTIFIER) {
            out.put_u64(self.id.unwrap_or(0));
        }
        out
    }
}

/// Every field of a sample, borrowed from its record.
#[derive(Clone, Debug, Default)]
pub struct Sample<'a> {
    pub stamp: Stamp,
    pub mode: Mode,
    pub ip: u64,
    pub data_address: Option<u64>,
    pub period: u64,
    pub counters: Option<Counters<'a>>,
    /// Leaf first, with the markers of [`crate::stack::context`] between its parts.
    pub call_chain: Words<'a>,
    pub raw_data: &'a [u8],
    pub branches: Option<Branches<'a>>,
    pub user_registers: Option<Registers<'a>>,
    pub user_stack: Option<UserStack<'a>>,
    /// With `WEIGHT_STRUCT`: 32 bits of latency and two 16-bit fields, from the lowest bit.
    pub weight: Option<u64>,
    pub data_source: Option<u64>,
    pub transaction: Option<u64>,
    pub interrupt_registers: Option<Registers<'a>>,
    pub physical_address: Option<u64>,
    pub cgroup: Option<u64>,
    pub data_page_size: Option<u64>,
    pub code_page_size: Option<u64>,
    pub aux_data: &'a [u8],
    /// Where the call chain lies in the record, with its length word.
    pub call_chain_span: Range<usize>,
    /// Where the user registers and the stack copy lie in the record.
    pub user_state_span: Range<usize>,
}

impl<'a> Sample<'a> {
    #[inline(always)]
    pub fn decode(raw: RawRecord<'a>, attr: &Attr) -> Result<Self, Malformed> {
        let mut body = raw.body();
        let position = |body: &Cursor<'_>| raw.bytes.len() - body.rest().len();
        let (stamp, ip, data_address) = Stamp::decode_sample_head(&mut body, attr)?;
        let period = body.u64_if(attr.samples(field::PERIOD))?.unwrap_or(attr.period_or_frequency);
        let mut sample =
            Self { stamp, mode: raw.mode(), ip, data_address, period, ..Self::default() };
        if attr.samples(field::READ) {
            sample.counters = Some(Counters::decode(&mut body, attr.read_format)?);
        }
        let start = position(&body);
        if let Some(len) = body.u64_if(attr.samples(field::CALLCHAIN))? {
            sample.call_chain = body.words(len)?;
        }
        sample.call_chain_span = start..position(&body);
        if attr.samples(field::RAW) {
            let len = body.u32()?;
            sample.raw_data = body.bytes(len.into())?;
        }
        if attr.samples(field::BRANCH_STACK) {
            sample.branches = Some(Branches::decode(&mut body, attr.branch_sample_type)?);
        }
        let start = position(&body);
        if attr.samples(field::REGS_USER) {
            sample.user_registers = Registers::decode(&mut body, attr.user_register_mask)?;
        }
        if attr.samples(field::STACK_USER) {
            sample.user_stack = Some(UserStack::decode(&mut body)?);
        }
        sample.user_state_span = start..position(&body);
        sample.weight = body.u64_if(attr.samples(field::WEIGHT | field::WEIGHT_STRUCT))?;
        sample.data_source = body.u64_if(attr.samples(field::DATA_SRC))?;
        sample.transaction = body.u64_if(attr.samples(field::TRANSACTION))?;
        if attr.samples(field::REGS_INTR) {
            sample.interrupt_registers =
                Registers::decode(&mut body, attr.interrupt_register_mask)?;
        }
        sample.physical_address = body.u64_if(attr.samples(field::PHYS_ADDR))?;
        sample.cgroup = body.u64_if(attr.samples(field::CGROUP))?;
        sample.data_page_size = body.u64_if(attr.samples(field::DATA_PAGE_SIZE))?;
        sample.code_page_size = body.u64_if(attr.samples(field::CODE_PAGE_SIZE))?;
        if let Some(len) = body.u64_if(attr.samples(field::AUX))? {
            sample.aux_data = body.bytes(len)?;
        }
        Ok(sample)
    }

    /// The latency of the access, and that of its whole instruction.
    pub fn latencies(&self, attr: &Attr) -> (u64, u64) {
        match self.weight.unwrap_or(0) {
            weight if attr.samples(field::WEIGHT) => (weight, 0),
            weights => (weights & 0xffff_ffff, weights >> 32 & 0xffff),
        }
    }

    /// Appends `raw`, from which `self` was decoded, with `chain` in place of its call chain and
    /// without its registers and stack copy.
    pub fn encode_unwound(&self, raw: RawRecord<'_>, chain: &[u64], out: &mut Vec<u8>) {
        crate::record::encode(out, raw.kind, raw.misc, |out| {
            out.extend_from_slice(&raw.bytes[HEADER_SIZE..self.call_chain_span.start]);
            out.put_u64(chain.len() as u64);
            chain.iter().for_each(|&word| out.put_u64(word));
            out.extend_from_slice(&raw.bytes[self.call_chain_span.end..self.user_state_span.start]);
            out.extend_from_slice(&raw.bytes[self.user_state_span.end..]);
        });
    }

    /// Appends `raw`, from which `self` was decoded, without the unfilled part of its stack copy.
    pub fn encode_trimmed(&self, raw: RawRecord<'_>, out: &mut Vec<u8>) {
        let Some(stack) = self.user_stack.filter(|stack| stack.capacity > 0) else {
            return out.extend_from_slice(raw.bytes);
        };
        let size_word = self.user_state_span.end - stack.capacity - 16;
        crate::record::encode(out, raw.kind, raw.misc, |out| {
            out.extend_from_slice(&raw.bytes[HEADER_SIZE..size_word]);
            let kept = &stack.bytes[..stack.bytes.len() & !7];
            out.put_u64(kept.len() as u64);
            if !kept.is_empty() {
                out.extend_from_slice(kept);
                out.put_u64(kept.len() as u64);
            }
            out.extend_from_slice(&raw.bytes[self.user_state_span.end..]);
        });
    }
}

/// The counter values that a sample read: its own, or its whole group's.
#[derive(Clone, Copy, Debug)]
pub struct Counters<'a> {
    pub time_enabled: Option<u64>,
    pub time_running: Option<u64>,
    words: Words<'a>,
    /// Words from one value to the next.
    stride: usize,
    /// Words from a value to its id, and to its count of lost samples.
    id_at: Option<usize>,
    lost_at: Option<usize>,
}

/// One counter's total so far.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Counter {
    pub value: u64,
    pub id: Option<u64>,
    pub lost: Option<u64>,
}

impl<'a> Counters<'a> {
    pub fn decode(body: &mut Cursor<'a>, format: u64) -> Result<Self, Malformed> {
        let has = |bit| format & bit != 0;
        let mut from_start = *body;
        let count_or_value = body.u64()?;
        let time_enabled = body.u64_if(has(read_format::TOTAL_TIME_ENABLED))?;
        let time_running = body.u64_if(has(read_format::TOTAL_TIME_RUNNING))?;
        let times = usize::from(time_enabled.is_some()) + usize::from(time_running.is_some());
        // A lone counter has the times between its value and its id; a group has them up front.
        let extras_at = if has(read_format::GROUP) { 1 } else { 1 + times };
        let lost_at = extras_at + usize::from(has(read_format::ID));
        let stride = lost_at + usize::from(has(read_format::LOST));
        let words = if has(read_format::GROUP) {
            body.words(count_or_value.saturating_mul(stride as u64))?
        } else {
            let words = from_start.words(stride as u64)?;
            *body = from_start;
            words
        };
        let id_at = has(read_format::ID).then_some(extras_at);
        let lost_at = has(read_format::LOST).then_some(lost_at);
        Ok(Self { time_enabled, time_running, words, stride, id_at, lost_at })
    }

    pub fn iter(self) -> impl Iterator<Item = Counter> + 'a {
        (0..self.words.len()).step_by(self.stride).map(move |start| Counter {
            value: self.words.get(start).unwrap_or(0),
            id: self.id_at.and_then(|at| self.words.get(start + at)),
            lost: self.lost_at.and_then(|at| self.words.get(start + at)),
        })
    }
}

/// The most recent branches, newest first.
#[derive(Clone, Copy, Debug)]
pub struct Branches<'a> {
    pub hardware_index: Option<u64>,
    /// One word a branch, if the event asked for them.
    pub counters: Words<'a>,
    entries: Words<'a>,
    endian: Endian,
}

/// One taken branch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Branch {
    pub from: u64,
    pub to: u64,
    pub mispredicted: bool,
    pub predicted: bool,
    pub in_transaction: bool,
    pub aborted: bool,
    pub cycles: u16,
    pub kind: u8,
    pub extended_kind: u8,
}

impl Branch {
    /// Empty unless the event asked for kinds.
    pub fn kind_name(&self) -> &'static str {
        const KINDS: &str = " COND UNCOND IND CALL IND_CALL RET SYSCALL SYSRET COND_CALL COND_RET \
            ERET IRQ SERROR NO_TX FAULT_ALGN FAULT_DATA FAULT_INST ARCH_1 ARCH_2 ARCH_3 ARCH_4 ARCH_5";
        const EXTENDED: u8 = 15;
        match self.kind + if self.kind == EXTENDED { self.extended_kind } else { 0 } {
            0 => "",
            kind => KINDS.split(' ').nth(kind.into()).unwrap_or_default(),
        }
    }
}

impl<'a> Branches<'a> {
    fn decode(body: &mut Cursor<'a>, options: u64) -> Result<Self, Malformed> {
        let count = body.u64()?;
        let hardware_index = body.u64_if(options & branch::HW_INDEX != 0)?;
        let entries = body.words(count.saturating_mul(3))?;
        let counters = body.words(if options & branch::COUNTERS != 0 { count } else { 0 })?;
        Ok(Self { hardware_index, counters, entries, endian: body.endian() })
    }

    pub fn iter(self) -> impl ExactSizeIterator<Item = Branch> + DoubleEndedIterator + 'a {
        (0..self.entries.len() / 3).map(move |index| {
            let word = |at| self.entries.get(3 * index + at).unwrap_or(0);
            let bits = |first: u32, width: u32| {
                let shift = if self.endian == Endian::Little { first } else { 64 - first - width };
                word(2) >> shift & ((1 << width) - 1)
            };
            Branch {
                from: word(0),
                to: word(1),
                mispredicted: bits(0, 1) != 0,
                predicted: bits(1, 1) != 0,
                in_transaction: bits(2, 1) != 0,
                aborted: bits(3, 1) != 0,
                cycles: bits(4, 16) as u16,
                kind: bits(20, 4) as u8,
                extended_kind: bits(26, 4) as u8,
            }
        })
    }
}

/// Register values, numbered as in the kernel's `asm/perf_regs.h`.
#[derive(Clone, Copy, Debug)]
pub struct Registers<'a> {
    /// 1 for a 32-bit task, 2 for a 64-bit one.
    pub abi: u64,
    pub mask: u64,
    pub values: Words<'a>,
}

impl<'a> Registers<'a> {
    pub const ABI_64: u64 = 2;

    fn decode(body: &mut Cursor<'a>, mask: u64) -> Result<Option<Self>, Malformed> {
        Ok(match body.u64()? {
            0 => None,
            abi => Some(Self { abi, mask, values: body.words(mask.count_ones().into())? }),
        })
    }

    /// Each register's number and value.
    pub fn iter(self) -> impl Iterator<Item = (usize, u64)> + 'a {
        (0..64).filter(move |number| self.mask >> number & 1 != 0).zip(self.values.iter())
    }
}

/// A copy of the user stack, from the stack pointer up.
#[derive(Clone, Copy, Debug)]
pub struct UserStack<'a> {
    /// The part that the kernel could fill.
    pub bytes: &'a [u8],
    /// The room that the record has for it.
    pub capacity: usize,
}

impl<'a> UserStack<'a> {
    fn decode(body: &mut Cursor<'a>) -> Result<Self, Malformed> {
        let capacity = body.u64()?;
        let room = body.bytes(capacity)?;
        let filled = body.u64_if(capacity > 0)?.unwrap_or(0);
        let bytes = Cursor::new(room, body.endian())
            .bytes(filled)
            .map_err(|_| Malformed("a stack copy states more bytes than it has room for"))?;
        Ok(Self { bytes, capacity: room.len() })
    }
}
