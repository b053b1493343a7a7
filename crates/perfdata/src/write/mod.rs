//! Writing a recording so that it is readable however the writer ends.

mod carried;
mod compressor;
mod features;

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use plumb_model::record::{self, HEADER_SIZE, MAX_SIZE, kind};
use plumb_model::{Attr, Endian, Put, RawRecord, Recording, feature};
use plumb_sys::files::{Existing, open_to_write};

use crate::header::{FILE_HEADER_SIZE, FileHeader, MAGIC, PIPE_HEADER_SIZE, Section};
pub use carried::Carried;
pub use compressor::Compressor;

/// Held back on the disk for the features, so that a full disk still gets a finished file.
const ROOM_FOR_FEATURES: u64 = 64 << 10;

/// An unfinished recording.
pub struct Writer {
    file: File,
    /// `None` in the pipe form, which has nothing to go back to.
    header: Option<FileHeader>,
    /// The file that this writer made, and the earlier recording whose place it is to take.
    created: Option<(PathBuf, Option<PathBuf>)>,
    len: u64,
    /// Where each piece of a hardware trace is, if there is to be one.
    trace_index: Option<Vec<Section>>,
}

/// The size of a finished recording.
#[derive(Clone, Copy, Debug)]
pub struct Written {
    pub bytes: u64,
}

impl Writer {
    /// Starts a recording for `path`. An existing one is left alone until [`Writer::take_place`].
    pub fn create(path: &Path, recording: &Recording) -> io::Result<Self> {
        let created = match fs::metadata(path) {
            Ok(file) if file.is_file() && file.len() > 0 => Some((
                path.with_added_extension(format!("new-{}", std::process::id())),
                Some(path.to_owned()),
            )),
            Ok(_) => None,
            Err(_) => Some((path.to_owned(), None)),
        };
        // Recordings hold addresses and stack contents, which are private.
        let file = match &created {
            Some((new, Some(_))) => open_to_write(new, Existing::Refused, 0o600)?,
            _ => open_to_write(path, Existing::Emptied, 0o600)?,
        };
        let header = file.metadata()?.is_file().then(FileHeader::default);
        let mut writer = Self { file, header, created, len: 0, trace_index: None };
        match writer.write_prologue(recording) {
            Ok(()) => Ok(writer),
            Err(error) => writer.abandon().and(Err(error)),
        }
    }

    /// Starts a recording in the pipe form.
    pub fn to_pipe(file: File, recording: &Recording) -> io::Result<Self> {
        let mut writer = Self { file, header: None, created: None, len: 0, trace_index: None };
        writer.write_prologue(recording)?;
        Ok(writer)
    }

    /// Appends whole records, which must be no older than those before them.
    ///
    /// After a failure, the file holds every earlier call's records and can still be finished.
    pub fn write_round(&mut self, mut records: Vec<u8>) -> io::Result<()> {
        record::encode(&mut records, kind::FINISHED_ROUND, 0, |_| {});
        let start = self.len;
        self.append(&records)?;
        let mut offset = 0;
        while let Some(index) = &mut self.trace_index
            && let Ok(Some(raw)) = RawRecord::parse(&records[offset..], Endian::default())
        {
            let place = Section { offset: start + offset as u64, size: raw.bytes.len() as u64 };
            index.extend((raw.kind == kind::AUXTRACE).then_some(place));
            offset += raw.stride();
        }
        Ok(())
    }

    /// The bytes so far.
    pub fn size(&self) -> u64 {
        self.len
    }

    /// Writes what is known only at the end, such as build ids.
    pub fn finish(self, recording: &Recording) -> io::Result<Written> {
        let Some(mut header) = self.header else { return Ok(Written { bytes: self.len }) };
        let mut features = features::encode(recording);
        if let Some(index) = &self.trace_index {
            let out = features.entry(feature::AUXTRACE).or_default();
            out.put_u64(index.len() as u64);
            index.iter().for_each(|piece| piece.encode(out));
        }
        let mut tail = Vec::new();
        let mut offset = self.len + Section::ENCODED_SIZE * features.len() as u64;
        for bytes in features.values() {
            Section { offset, size: bytes.len() as u64 }.encode(&mut tail);
            offset += bytes.len() as u64;
        }
        features.values().for_each(|bytes| tail.extend_from_slice(bytes));
        let written = self.file.write_all_at(&tail, self.len);
        self.file.set_len(if written.is_ok() { offset } else { self.len })?;
        written?;
        header.features = features.into_keys().collect();
        self.file.write_all_at(&header.encode(), 0)?;
        Ok(Written { bytes: offset })
    }

    pub fn replaces_a_file(&self) -> bool {
        matches!(self.created, Some((_, Some(_))))
    }

    /// Moves the recording that was at the path to `path.old`, and this one to the path.
    pub fn take_place(&mut self) -> io::Result<()> {
        let Some((new, Some(path))) = self.created.take() else { return Ok(()) };
        fs::rename(&path, path.with_added_extension("old"))?;
        fs::rename(new, path)
    }

    /// Removes a recording that never began.
    pub fn abandon(self) -> io::Result<()> {
        self.created.map_or(Ok(()), |(path, _)| fs::remove_file(path))
    }

    fn write_prologue(&mut self, recording: &Recording) -> io::Result<()> {
        let mut bytes = Vec::new();
        match &mut self.header {
            Some(header) => encode_file_prologue(recording, header, &mut bytes),
            None => encode_pipe_prologue(recording, &mut bytes)?,
        }
        // Repeated among the records, these survive a writer that is killed before it can finish.
        for event in recording.events() {
            record::encode(&mut bytes, kind::EVENT_UPDATE, 0, |out| {
                out.put_u64(crate::UPDATE_NAME);
                out.put_u64(event.ids.first().copied().unwrap_or(0));
                out.put_padded(event.name.as_bytes(), 8);
            });
        }
        recording.build_ids.iter().for_each(|entry| entry.encode(&mut bytes));
        if let Some(trace) = &recording.trace {
            trace.encode(&mut bytes);
            self.trace_index = self.header.as_ref().map(|_| Vec::new());
        }
        self.append(&bytes)
    }

    fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        let end = self.len + bytes.len() as u64;
        let Some(header) = &mut self.header else {
            self.len = end;
            return self.file.write_all(bytes);
        };
        // The far end goes first, so that running out of room never takes the reserve.
        let reserve = [0; ROOM_FOR_FEATURES as usize];
        let unreserved = if self.len == 0 { end } else { end.max(self.len + ROOM_FOR_FEATURES) };
        self.file.write_all_at(
            &reserve[..(end + ROOM_FOR_FEATURES - unreserved) as usize],
            unreserved,
        )?;
        self.file.write_all_at(bytes, self.len)?;
        self.len = end;
        header.data.size = end - header.data.offset;
        self.file.write_all_at(&header.encode(), 0)
    }
}

fn encode_file_prologue(recording: &Recording, header: &mut FileHeader, out: &mut Vec<u8>) {
    out.resize(FILE_HEADER_SIZE, 0);
    let mut table = Vec::new();
    for event in recording.events() {
        event.attr.encode(&mut table);
        Section { offset: out.len() as u64, size: 8 * event.ids.len() as u64 }.encode(&mut table);
        event.ids.iter().for_each(|id| out.put_u64(*id));
    }
    header.attr_entry_size = Attr::ENCODED_SIZE as u64 + Section::ENCODED_SIZE;
    header.attrs = Section { offset: out.len() as u64, size: table.len() as u64 };
    header.data.offset = header.attrs.end();
    out.extend_from_slice(&table);
}

fn encode_pipe_prologue(recording: &Recording, out: &mut Vec<u8>) -> io::Result<()> {
    out.put_u64(MAGIC);
    out.put_u64(PIPE_HEADER_SIZE as u64);
    for event in recording.events() {
        let most_ids = (MAX_SIZE - HEADER_SIZE - Attr::ENCODED_SIZE) / 8;
        // A lone event's records are never told apart by id.
        if event.ids.len() > most_ids && recording.events().len() > 1 {
            let message = "too many threads and CPUs for a pipe; record one event, or to a file";
            return Err(io::Error::other(message));
        }
        record::encode(out, kind::ATTR, 0, |out| {
            event.attr.encode(out);
            event.ids.iter().take(most_ids).for_each(|id| out.put_u64(*id));
        });
    }
    let mut features = features::encode(recording);
    features.remove(&feature::BUILD_ID);
    let tracing_data = features.remove(&feature::TRACING_DATA);
    // An empty feature one past the last that perf knows tells it that the header is complete.
    features.insert(feature::PMU_CAPS + 1, Vec::new());
    for (number, bytes) in features.iter().filter(|(_, bytes)| bytes.len() + 16 <= MAX_SIZE) {
        record::encode(out, kind::FEATURE, 0, |out| {
            out.put_u64((*number).into());
            out.extend_from_slice(bytes);
            out.resize(out.len() + bytes.len().next_multiple_of(8) - bytes.len(), 0);
        });
    }
    if let Some(mut data) = tracing_data {
        data.resize(data.len().next_multiple_of(8), 0);
        record::encode(out, kind::TRACING_DATA, 0, |out| {
            out.put_u32(data.len() as u32);
            out.put_u32(0);
        });
        out.extend_from_slice(&data);
    }
    Ok(())
}
