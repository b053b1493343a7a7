//! The files of a trace, each with packets of events in the order of their times.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

const MAGIC: u32 = 0xc1fc_1fc1;
const PACKET_BYTES: usize = 128 << 10;
/// An event that is earlier than the last of each of a CPU's streams starts another, up to this many.
const MOST_PER_CPU: usize = 256;

pub const DECLARATION: &str = "stream {
	packet.context := struct {
		timestamp_t timestamp_begin;
		timestamp_t timestamp_end;
		u64 content_size;
		u64 packet_size;
		u64 events_discarded;
		u32 cpu_id;
	};
	event.header := struct {
		u32 id;
		timestamp_t timestamp;
	};
};
";
const HEAD_BYTES: usize = 4 + 5 * 8 + 4;

struct Stream {
    path: PathBuf,
    cpu: u32,
    /// Of the packet so far.
    events: Vec<u8>,
    first: u64,
    last: u64,
    discarded: u64,
}

pub struct Streams {
    directory: PathBuf,
    by_cpu: BTreeMap<u32, Vec<Stream>>,
    pub bytes: u64,
}

/// A trace holds what its recording does, and so is as private.
pub fn append(path: &Path, parts: &[&[u8]]) -> io::Result<()> {
    let mut file =
        plumb_sys::files::open_to_write(path, plumb_sys::files::Existing::AppendedTo, 0o600)?;
    parts.iter().try_for_each(|part| file.write_all(part))
}

impl Stream {
    /// Each packet opens the file anew, as there may be more CPUs than descriptors.
    fn flush(&mut self) -> io::Result<u64> {
        let len = (HEAD_BYTES + self.events.len()) as u64;
        let context =
            [self.first, self.last, len * 8, len * 8, self.discarded].map(u64::to_le_bytes);
        let head =
            [&MAGIC.to_le_bytes()[..], context.as_flattened(), &self.cpu.to_le_bytes()].concat();
        append(&self.path, &[&head, &self.events])?;
        self.events.clear();
        self.first = self.last;
        Ok(len)
    }
}

impl Streams {
    pub fn new(directory: &Path) -> Self {
        Self { directory: directory.to_owned(), by_cpu: BTreeMap::new(), bytes: 0 }
    }

    fn stream_at(&mut self, cpu: u32, time: u64) -> io::Result<&mut Stream> {
        let streams = self.by_cpu.entry(cpu).or_default();
        let place = streams.iter().position(|stream| stream.last <= time).unwrap_or(streams.len());
        if place == MOST_PER_CPU {
            return Err(io::Error::other(
                "the recording's samples are too far out of order for CTF",
            ));
        }
        if place == streams.len() {
            let name = if place == 0 {
                format!("perf_stream_{cpu}")
            } else {
                format!("perf_stream_{cpu}_{place}")
            };
            let path = self.directory.join(name);
            streams.push(Stream {
                path,
                cpu,
                events: Vec::new(),
                first: time,
                last: time,
                discarded: 0,
            });
        }
        streams[place].last = time;
        Ok(&mut streams[place])
    }

    pub fn add(&mut self, cpu: u32, time: u64, id: u32, fields: &[u8]) -> io::Result<()> {
        let stream = self.stream_at(cpu, time)?;
        [&id.to_le_bytes()[..], &time.to_le_bytes(), fields]
            .iter()
            .for_each(|part| stream.events.extend_from_slice(part));
        if stream.events.len() >= PACKET_BYTES {
            self.bytes += stream.flush()?;
        }
        Ok(())
    }

    /// Readers tell of a loss between the packets whose counts differ.
    pub fn lose(&mut self, cpu: u32, time: u64, count: u64) -> io::Result<()> {
        let stream = self.stream_at(cpu, time)?;
        let len = stream.flush()?;
        stream.discarded = stream.discarded.saturating_add(count);
        self.bytes += len;
        Ok(())
    }

    pub fn finish(&mut self) -> io::Result<()> {
        for stream in self.by_cpu.values_mut().flatten() {
            self.bytes += stream.flush()?;
        }
        Ok(())
    }
}
