//! What to trace, and its form for the programs (`programs/records.h`).

use plumb_syscalls::{Abi, Capture, Captures, Count, Depth, RawCall, Region, Signature};

use crate::Error;

/// The highest [`Depth::limit`] that the engine can honour.
pub const MAX_LIMIT: usize = 1 << 16;

const DEFAULT_RING_SIZE: u32 = 1 << 24;
const RING_SIZES: [u32; 2] = [1 << 16, 1 << 30];

const NUMBERS: usize = 513;
const MAX_CAPTURES: usize = 6;
const CAPTURE_SIZE: usize = 12;

#[derive(Clone, Debug)]
pub struct Plan {
    /// By `Abi as usize` and then call number, as [`Signature::all`] lists them: the last stands
    /// for all higher numbers. A call with `None` is not reported at all.
    pub calls: [Vec<Option<Captures>>; 2],
    pub depth: Depth,
    /// Whether to trace new threads and children.
    pub follows: bool,
    /// Only calls that start on these CPUs are reported, if not all.
    pub cpus: Option<Vec<u32>>,
    pub needs_time: bool,
    pub needs_system_time: bool,
    pub needs_instruction: bool,
    pub needs_names: bool,
    /// In bytes. It is rounded up to a power of two, from 64 KB to 1 GB.
    pub ring_size: Option<u32>,
}

impl Plan {
    pub(crate) fn check(&self) -> Result<(), Error> {
        if self.depth.limit > MAX_LIMIT || !self.depth.is_abbreviated {
            return Err(Error::TooDeep);
        }
        let fits = |call: &Captures| call.on_entry.len().max(call.on_exit.len()) <= MAX_CAPTURES;
        let all_fit = (self.calls.iter())
            .all(|calls| calls.len() <= NUMBERS && calls.iter().flatten().all(fits));
        if all_fit { Ok(()) } else { Err(Error::PlanTooLarge) }
    }

    pub(crate) fn ring_bytes(&self) -> u32 {
        let [least, most] = RING_SIZES;
        self.ring_size.unwrap_or(DEFAULT_RING_SIZE).clamp(least, most).next_power_of_two()
    }

    /// `struct settings`.
    pub(crate) fn settings(&self) -> [u32; 8] {
        [
            self.depth.limit as u32,
            self.ring_bytes() / 8 * 7,
            self.follows.into(),
            self.needs_time.into(),
            self.needs_system_time.into(),
            self.needs_instruction.into(),
            self.needs_names.into(),
            self.cpus.is_some().into(),
        ]
    }

    pub(crate) fn chosen_cpus(&self) -> [u8; 1024] {
        let mut bits = [0; _];
        for cpu in self.cpus.iter().flatten() {
            if let Some(byte) = bits.get_mut(*cpu as usize / 8) {
                *byte |= 1 << (cpu % 8);
            }
        }
        bits
    }

    fn captures(&self, abi: Abi, number: u64) -> Option<&Captures> {
        let calls = &self.calls[abi as usize];
        calls.get(number as usize).or(calls.last())?.as_ref()
    }

    /// Where the first such region of a call's entry is.
    pub(crate) fn address_of(&self, region: Region, call: &RawCall) -> Option<u64> {
        let captures = &self.captures(call.abi, call.number)?.on_entry;
        let capture = captures.iter().find(|capture| capture.region == region)?;
        call.registers.get(usize::from(capture.register)).copied()
    }

    /// A `struct call` for each number of each ABI.
    pub(crate) fn table(&self) -> Vec<u8> {
        let mut table = Vec::new();
        for abi in Abi::ALL {
            for number in 0..NUMBERS as u64 {
                let captures = self.captures(abi, number);
                let lists = captures.map_or([&[][..]; 2], |call| [&call.on_entry, &call.on_exit]);
                let is_exec = Signature::of(abi, number).name == "execve";
                table.extend([captures.is_some(), is_exec].map(u8::from));
                table.extend(lists.map(|list| list.len() as u8));
                for list in lists {
                    let end = table.len() + MAX_CAPTURES * CAPTURE_SIZE;
                    for capture in list {
                        encode(*capture, self.depth.limit as u32, &mut table);
                    }
                    table.resize(end, 0);
                }
            }
        }
        table
    }
}

enum Shape {
    Items,
    String,
    Bits,
    Strings,
    Pointers,
    Vectors,
    Message,
    Messages,
    Mask,
}

/// Appends a `struct capture`.
fn encode(capture: Capture, limit: u32, table: &mut Vec<u8>) {
    const PATH_WITH_NUL: u32 = 4097;
    const MAX_BITS_BYTES: u32 = 8192;
    let (shape, count, item_size, max_bytes) = match capture.region {
        Region::Path => (Shape::String, None, PATH_WITH_NUL, u32::MAX),
        Region::Text => (Shape::String, None, limit + 1, u32::MAX),
        Region::Fixed(size) | Region::Speculative(size) => {
            (Shape::Items, None, size.into(), u32::MAX)
        }
        Region::Items { count, size } => {
            (Shape::Items, Some(count), size.into(), limit.saturating_mul(size.into()))
        }
        Region::AllItems { count, size, max } => (Shape::Items, Some(count), size.into(), max),
        Region::Bits(count) => (Shape::Bits, Some(count), 0, MAX_BITS_BYTES),
        Region::Strings => (Shape::Strings, None, 0, 0),
        Region::Environment => (Shape::Pointers, None, 0, 0),
        Region::Vectors(count) => (Shape::Vectors, Some(count), 0, 0),
        Region::Message => (Shape::Message, None, 0, 0),
        Region::Messages(count) => (Shape::Messages, Some(count), 0, 0),
        Region::MaskWithSize => (Shape::Mask, None, 0, 0),
    };
    table.extend([capture.register, shape as u8]);
    table.extend(match count {
        None => [0, 0],
        Some(Count::Register(register)) => [1, register],
        Some(Count::Result) => [2, 0],
        Some(Count::PointedTo(register)) => [3, register],
    });
    table.extend(item_size.to_ne_bytes());
    table.extend(max_bytes.to_ne_bytes());
}
