//! Writes what another tool recorded as perf's records.

use hashbrown::HashMap;

use crate::attr::field;
use crate::record::{encode, encode_name, kind};
use crate::{Mode, Put};

/// A source gives about this much at a time.
pub const BLOCK_BYTES: usize = 256 << 10;
pub const LONGEST_NAME: usize = 255;

#[derive(Clone, Copy)]
pub struct Origin {
    /// -1 if it is not known, as is `tid`.
    pub pid: i32,
    pub tid: i32,
    pub time: u64,
    pub cpu: u32,
}

impl Default for Origin {
    fn default() -> Self {
        Self { pid: -1, tid: -1, time: 0, cpu: 0 }
    }
}

/// Only the parts that `sample_type` names are written. They must fit in a record's 64 KB.
pub struct Sample<'a> {
    /// The event's place in the recording.
    pub event: u32,
    pub sample_type: u64,
    pub origin: Origin,
    pub mode: Mode,
    pub ip: u64,
    pub period: u64,
    pub chain: &'a [u64],
    pub raw: &'a [u8],
    pub weight: u64,
}

pub fn id_of_event(event: u32) -> u64 {
    u64::from(event) + 1
}

#[derive(Default)]
pub struct Writer {
    pub out: Vec<u8>,
    names: HashMap<i32, Vec<u8>>,
}

impl Writer {
    /// Writes nothing if the thread already has the name.
    #[inline]
    pub fn name(&mut self, pid: i32, tid: i32, name: &[u8]) {
        let name = &name[..name.len().min(LONGEST_NAME)];
        if self.names.get(&tid).is_some_and(|known| known == name) {
            return;
        }
        self.names.insert(tid, name.to_vec());
        encode_name(&mut self.out, pid, tid, name, &[]);
    }

    pub fn lost(&mut self, count: u64) {
        if count > 0 {
            encode(&mut self.out, kind::LOST, 0, |out| {
                [0, count].into_iter().for_each(|word| out.put_u64(word))
            });
        }
    }

    #[inline]
    pub fn sample(&mut self, sample: &Sample<'_>) {
        let (has, origin) = (|field| sample.sample_type & field != 0, sample.origin);
        encode(&mut self.out, kind::SAMPLE, sample.mode as u16, |out| {
            out.put_u64(id_of_event(sample.event));
            if has(field::IP) {
                out.put_u64(sample.ip);
            }
            if has(field::TID) {
                out.put_u32(origin.pid as u32);
                out.put_u32(origin.tid as u32);
            }
            if has(field::TIME) {
                out.put_u64(origin.time);
            }
            if has(field::CPU) {
                out.put_u32(origin.cpu);
                out.put_u32(0);
            }
            out.put_u64(sample.period);
            if has(field::CALLCHAIN) {
                out.put_u64(sample.chain.len() as u64);
                sample.chain.iter().for_each(|word| out.put_u64(*word));
            }
            if has(field::RAW) {
                let padded = (sample.raw.len() + 4).next_multiple_of(8) - 4;
                out.put_u32(padded as u32);
                out.extend_from_slice(sample.raw);
                out.resize(out.len() + padded - sample.raw.len(), 0);
            }
            if has(field::WEIGHT) {
                out.put_u64(sample.weight);
            }
        });
    }
}
