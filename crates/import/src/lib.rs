//! Other tools' files as sources of perf's records, and Helgrind's findings.

mod callgrind;
pub mod ctf;
mod folded;
pub mod helgrind;
mod lines;
mod names;
pub mod pprof;
mod profile;
mod script;

use std::fs::File;
use std::io::Read;

use flate2::read::MultiGzDecoder;
use plumb_model::SourceError;
use plumb_sys::MappedFile;

pub use profile::Profile;

/// For a source of named stacks in another crate.
pub mod build {
    pub use crate::names::{FunctionKey, Names};
    pub use crate::profile::{Contents, Records, Row, add_to_total, event};
    pub use plumb_model::converted::Origin;
}

/// How much of a file's start tells its format.
pub const TELLING_BYTES: u64 = 64 << 10;
/// The most that is read from a pipe, or expanded from gzip.
const MOST_BYTES: u64 = 2 << 30;

/// The formats that name their code themselves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Callgrind,
    Script,
    Folded,
    Pprof,
    /// Any of those, compressed.
    Gzip,
}

impl Format {
    /// From up to [`TELLING_BYTES`]. Much that is not folded stacks looks like them.
    pub fn of(start: &[u8]) -> Option<Self> {
        match start {
            [0x1f, 0x8b, ..] => Some(Self::Gzip),
            _ if pprof::starts(start) => Some(Self::Pprof),
            _ if start.contains(&0) => None,
            _ if callgrind::starts(start) => Some(Self::Callgrind),
            _ if script::starts(start) => Some(Self::Script),
            _ => folded::starts(start).then_some(Self::Folded),
        }
    }

    /// `start` has been read from `file`.
    pub fn open(self, file: File, start: &[u8]) -> Result<Profile, SourceError> {
        match file.metadata()?.is_file() {
            true => self.parse(MappedFile::new(&file)?.as_ref()),
            false => self.parse(&read_all(start.chain(file))?),
        }
    }

    fn parse(self, bytes: &[u8]) -> Result<Profile, SourceError> {
        match self {
            Self::Callgrind => callgrind::parse(bytes),
            Self::Script => script::parse(bytes),
            Self::Folded => folded::parse(bytes),
            Self::Pprof => pprof::parse(bytes),
            Self::Gzip => {
                let (mut expanded, mut start) = (MultiGzDecoder::new(bytes), Vec::new());
                (&mut expanded).take(TELLING_BYTES).read_to_end(&mut start)?;
                let format = Self::of(&start).filter(|format| *format != Self::Gzip);
                let format = format
                    .ok_or(SourceError::NotARecording("it is compressed; unpack it first"))?;
                format.parse(&read_all(start.chain(expanded))?)
            }
        }
    }
}

fn read_all(reader: impl Read) -> Result<Vec<u8>, SourceError> {
    let mut bytes = Vec::new();
    match reader.take(MOST_BYTES + 1).read_to_end(&mut bytes)? as u64 {
        ..=MOST_BYTES => Ok(bytes),
        _ => Err(SourceError::NotARecording("it is over 2 GB; save it as a plain file first")),
    }
}
