//! Records: their framing, and the bodies of those that are not samples.

use crate::trace::{TraceError, TracePiece};
use crate::{BuildId, Cursor, Endian, Malformed, Put, Words};

/// Values of [`RawRecord::kind`]. The kernel writes those below 64, and tools the rest.
pub mod kind {
    macro_rules! kinds {
        ($($name:ident = $value:expr),* $(,)?) => {
            $(pub const $name: u32 = $value;)*
            /// The name that follows `PERF_RECORD_`.
            pub fn name(kind: u32) -> &'static str {
                match kind { $($name => stringify!($name),)* _ => "UNKNOWN" }
            }
        };
    }
    kinds! {
        MMAP = 1, LOST = 2, COMM = 3, EXIT = 4, THROTTLE = 5, UNTHROTTLE = 6, FORK = 7, READ = 8,
        SAMPLE = 9, MMAP2 = 10, AUX = 11, ITRACE_START = 12, LOST_SAMPLES = 13, SWITCH = 14,
        SWITCH_CPU_WIDE = 15, NAMESPACES = 16, KSYMBOL = 17, BPF_EVENT = 18, CGROUP = 19,
        TEXT_POKE = 20, AUX_OUTPUT_HW_ID = 21, CALLCHAIN_DEFERRED = 22,
        ATTR = 64, EVENT_TYPE = 65, TRACING_DATA = 66, BUILD_ID = 67, FINISHED_ROUND = 68,
        ID_INDEX = 69, AUXTRACE_INFO = 70, AUXTRACE = 71, AUXTRACE_ERROR = 72, THREAD_MAP = 73,
        CPU_MAP = 74, STAT_CONFIG = 75, STAT = 76, STAT_ROUND = 77, EVENT_UPDATE = 78,
        TIME_CONV = 79, FEATURE = 80, COMPRESSED = 81, FINISHED_INIT = 82, COMPRESSED2 = 83,
        BPF_METADATA = 84, SIMPLEPERF_TRACING_DATA = 32777,
    }

    /// Tells the writer of a live recording to start another file. It is never stored.
    pub const NEXT_FILE: u32 = 0x7062;
}

/// Bits of [`RawRecord::misc`]. Their meaning depends on the kind of record.
pub mod misc {
    pub const MAP_PARSE_TIMEOUT: u16 = 1 << 12;
    pub const EXACT_IP: u16 = 1 << 14;
    pub const MMAP_DATA: u16 = 1 << 13;
    pub const COMM_EXEC: u16 = 1 << 13;
    /// The fork was made up for a task that already ran, so it copies no mappings.
    pub const FORK_SYNTHESIZED: u16 = 1 << 13;
    pub const SWITCH_OUT: u16 = 1 << 13;
    pub const SWITCH_PREEMPTED: u16 = 1 << 14;
    pub const MMAP_BUILD_ID: u16 = 1 << 14;
}

pub const HEADER_SIZE: usize = 8;
/// The largest multiple of eight that a record's 16-bit size can state.
pub const MAX_SIZE: usize = 65528;
pub const PROT_EXEC: u32 = 4;
pub const MAP_SHARED: u32 = 1;

/// The privilege level at which code ran.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Mode {
    #[default]
    Unknown = 0,
    Kernel = 1,
    User = 2,
    Hypervisor = 3,
    GuestKernel = 4,
    GuestUser = 5,
}

/// One undecoded record.
#[derive(Clone, Copy, Debug)]
pub struct RawRecord<'a> {
    pub kind: u32,
    pub misc: u16,
    /// The header and the body.
    pub bytes: &'a [u8],
    /// What follows an AUXTRACE or TRACING_DATA record without being counted in its size.
    pub payload: &'a [u8],
    pub endian: Endian,
}

impl<'a> RawRecord<'a> {
    /// Frames the record at the front of `bytes`; `None` if they do not hold all of it.
    #[inline(always)]
    pub fn parse(bytes: &'a [u8], endian: Endian) -> Result<Option<Self>, Malformed> {
        let mut header = Cursor::new(bytes, endian);
        let (Ok(kind), Ok(misc), Ok(size)) = (header.u32(), header.u16(), header.u16()) else {
            return Ok(None);
        };
        if usize::from(size) < HEADER_SIZE {
            return Err(Malformed("a record states a size smaller than its header"));
        }
        let Some((bytes, after)) = bytes.split_at_checked(size.into()) else { return Ok(None) };
        let mut record = Self { kind, misc, bytes, payload: &[], endian };
        let payload_len = match kind {
            kind::AUXTRACE => record.body().u64()?,
            // simpleperf keeps the data inside the record.
            kind::TRACING_DATA if size <= 16 => record.body().u32()?.into(),
            _ => return Ok(Some(record)),
        };
        let Ok(payload) = Cursor::new(after, endian).bytes(payload_len) else { return Ok(None) };
        record.payload = payload;
        Ok(Some(record))
    }

    /// The distance to the next record.
    #[inline]
    pub fn stride(&self) -> usize {
        self.bytes.len() + self.payload.len()
    }

    #[inline]
    pub fn body(&self) -> Cursor<'a> {
        Cursor::new(&self.bytes[HEADER_SIZE..], self.endian)
    }

    /// Whether the record can end in a time stamp, and so takes part in ordering.
    #[inline]
    pub fn is_from_kernel(&self) -> bool {
        self.kind < kind::ATTR
    }

    #[inline]
    pub fn mode(&self) -> Mode {
        match self.misc & 7 {
            1 => Mode::Kernel,
            2 => Mode::User,
            3 => Mode::Hypervisor,
            4 => Mode::GuestKernel,
            5 => Mode::GuestUser,
            _ => Mode::Unknown,
        }
    }

    /// The id and the printable path of the cgroup that it announces, if it is that kind of record.
    pub fn cgroup(&self) -> Option<(u64, std::sync::Arc<str>)> {
        let mut body = (self.kind == kind::CGROUP).then(|| self.body())?;
        Some((body.u64().ok()?, crate::text::printable(body.c_string()).into()))
    }
}

/// Appends a record whose body `write_body` appends. The body must leave it under [`MAX_SIZE`].
pub fn encode(out: &mut Vec<u8>, kind: u32, misc: u16, write_body: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len();
    out.put_u32(kind);
    out.put_u16(misc);
    out.put_u16(0);
    write_body(out);
    let size = (out.len() - start) as u16;
    out[start + 6..start + HEADER_SIZE].copy_from_slice(&size.to_ne_bytes());
}

/// Appends the record that names a thread. `trailer` is from [`crate::Stamp::trailer`].
pub fn encode_name(out: &mut Vec<u8>, pid: i32, tid: i32, name: &[u8], trailer: &[u8]) {
    encode(out, kind::COMM, 0, |out| {
        out.put_u32(pid as u32);
        out.put_u32(tid as u32);
        out.put_padded(name, 8);
        out.extend_from_slice(trailer);
    });
}

pub fn encode_lost_samples(out: &mut Vec<u8>, count: u64, trailer: &[u8]) {
    encode(out, kind::LOST_SAMPLES, 0, |out| {
        out.put_u64(count);
        out.extend_from_slice(trailer);
    });
}

/// What an MMAP2 record says about the file behind a mapping.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileIdentity {
    /// The older MMAP record says nothing.
    Unstated,
    Inode {
        major: u32,
        minor: u32,
        inode: u64,
        generation: u64,
    },
    BuildId(Option<BuildId>),
}

/// A new mapping, which replaces whatever it overlaps.
#[derive(Clone, Copy, Debug)]
pub struct Mmap<'a> {
    pub pid: i32,
    pub tid: i32,
    pub start: u64,
    pub len: u64,
    pub file_offset: u64,
    pub identity: FileIdentity,
    pub protection: u32,
    pub flags: u32,
    pub path: &'a [u8],
}

/// The start or end of a thread.
#[derive(Clone, Copy, Debug)]
pub struct TaskChange {
    pub pid: i32,
    pub parent_pid: i32,
    pub tid: i32,
    pub parent_tid: i32,
}

/// The body of a record that is not a sample.
#[derive(Clone, Copy, Debug)]
pub enum Record<'a> {
    Mmap(Mmap<'a>),
    Comm {
        pid: i32,
        tid: i32,
        name: &'a [u8],
    },
    Fork(TaskChange),
    Exit(TaskChange),
    /// The ring was full.
    Lost {
        id: u64,
        count: u64,
    },
    LostSamples {
        count: u64,
    },
    /// The kernel stops taking a counter's samples, or with `is_over` takes them again.
    Throttle {
        time: u64,
        stream_id: u64,
        is_over: bool,
    },
    /// `other` is the pid and tid switched to or from, in a CPU-wide recording.
    Switch {
        other: Option<(i32, i32)>,
    },
    /// Code that the kernel generated or freed, such as a BPF program.
    KernelSymbol {
        start: u64,
        len: u32,
        kind: u16,
        removed: bool,
        name: &'a [u8],
    },
    /// The user half of the call chains of earlier samples that hold `cookie`.
    DeferredChain {
        cookie: u64,
        chain: Words<'a>,
    },
    /// The kernel has added to a hardware trace.
    Aux {
        offset: u64,
        size: u64,
        flags: u64,
    },
    TraceStart {
        pid: i32,
        tid: i32,
    },
    TracePiece(TracePiece),
    TraceError(TraceError<'a>),
    Other,
}

impl<'a> Record<'a> {
    pub fn decode(raw: RawRecord<'a>) -> Result<Self, Malformed> {
        let mut body = raw.body();
        Ok(match raw.kind {
            kind::MMAP | kind::MMAP2 => Self::Mmap(Mmap::decode(raw)?),
            kind::COMM => Self::Comm { pid: body.i32()?, tid: body.i32()?, name: body.c_string() },
            kind::FORK => Self::Fork(TaskChange::decode(body)?),
            kind::EXIT => Self::Exit(TaskChange::decode(body)?),
            kind::LOST => Self::Lost { id: body.u64()?, count: body.u64()? },
            kind::LOST_SAMPLES => Self::LostSamples { count: body.u64()? },
            kind::THROTTLE | kind::UNTHROTTLE => {
                let (time, _id, stream_id) = (body.u64()?, body.u64()?, body.u64()?);
                Self::Throttle { time, stream_id, is_over: raw.kind == kind::UNTHROTTLE }
            }
            kind::SWITCH => Self::Switch { other: None },
            kind::SWITCH_CPU_WIDE => Self::Switch { other: Some((body.i32()?, body.i32()?)) },
            kind::KSYMBOL => Self::KernelSymbol {
                start: body.u64()?,
                len: body.u32()?,
                kind: body.u16()?,
                removed: body.u16()? & 1 != 0,
                name: body.c_string(),
            },
            kind::CALLCHAIN_DEFERRED => {
                let (cookie, len) = (body.u64()?, body.u64()?);
                Self::DeferredChain { cookie, chain: body.words(len)? }
            }
            kind::AUX => Self::Aux { offset: body.u64()?, size: body.u64()?, flags: body.u64()? },
            kind::ITRACE_START => Self::TraceStart { pid: body.i32()?, tid: body.i32()? },
            kind::AUXTRACE => Self::TracePiece(TracePiece::decode(body)?),
            kind::AUXTRACE_ERROR => Self::TraceError(TraceError::decode(body)?),
            _ => Self::Other,
        })
    }
}

impl TaskChange {
    fn decode(mut body: Cursor<'_>) -> Result<Self, Malformed> {
        Ok(Self {
            pid: body.i32()?,
            parent_pid: body.i32()?,
            tid: body.i32()?,
            parent_tid: body.i32()?,
        })
    }
}

impl<'a> Mmap<'a> {
    fn decode(raw: RawRecord<'a>) -> Result<Self, Malformed> {
        let mut body = raw.body();
        let mut mmap = Self {
            pid: body.i32()?,
            tid: body.i32()?,
            start: body.u64()?,
            len: body.u64()?,
            file_offset: body.u64()?,
            identity: FileIdentity::Unstated,
            protection: if raw.misc & misc::MMAP_DATA == 0 { PROT_EXEC } else { 0 },
            flags: 0,
            path: &[],
        };
        if raw.kind == kind::MMAP2 {
            mmap.identity = if raw.misc & misc::MMAP_BUILD_ID != 0 {
                let field = body.bytes(24)?;
                let len = usize::from(field[0]).min(BuildId::MAX_LEN);
                FileIdentity::BuildId(BuildId::new(&field[4..4 + len]))
            } else {
                FileIdentity::Inode {
                    major: body.u32()?,
                    minor: body.u32()?,
                    inode: body.u64()?,
                    generation: body.u64()?,
                }
            };
            mmap.protection = body.u32()?;
            mmap.flags = body.u32()?;
        }
        mmap.path = body.c_string();
        Ok(mmap)
    }

    /// Appends the record, ending in `trailer`, the encoded [`crate::Stamp`].
    pub fn encode(&self, mode: Mode, trailer: &[u8], out: &mut Vec<u8>) {
        let (kind, misc) = match self.identity {
            FileIdentity::Unstated => (kind::MMAP, 0),
            FileIdentity::Inode { .. } => (kind::MMAP2, 0),
            FileIdentity::BuildId(_) => (kind::MMAP2, misc::MMAP_BUILD_ID),
        };
        encode(out, kind, misc | mode as u16, |out| {
            out.put_u32(self.pid as u32);
            out.put_u32(self.tid as u32);
            out.put_u64(self.start);
            out.put_u64(self.len);
            out.put_u64(self.file_offset);
            match self.identity {
                FileIdentity::Unstated => {}
                FileIdentity::Inode { major, minor, inode, generation } => {
                    out.put_u32(major);
                    out.put_u32(minor);
                    out.put_u64(inode);
                    out.put_u64(generation);
                }
                FileIdentity::BuildId(id) => {
                    out.extend_from_slice(&[id.map_or(0, |id| id.as_bytes().len() as u8), 0, 0, 0]);
                    out.extend_from_slice(&id.map_or([0; BuildId::MAX_LEN], |id| *id.padded()));
                }
            }
            if kind == kind::MMAP2 {
                out.put_u32(self.protection);
                out.put_u32(self.flags);
            }
            out.put_padded(self.path, 8);
            out.extend_from_slice(trailer);
        });
    }

    pub fn is_executable(&self) -> bool {
        self.protection & PROT_EXEC != 0
    }

    /// Whether it is plain memory, with no file behind it.
    pub fn is_anonymous(&self) -> bool {
        const NAMES: [&str; 7] =
            ["//anon", "/dev/zero", "/anon_hugepage", "[stack", "[heap]", "[anon:", "/SYSV"];
        NAMES.iter().any(|prefix| self.path.starts_with(prefix.as_bytes()))
    }

    pub fn is_of_file(&self) -> bool {
        self.path.starts_with(b"/")
            && !self.is_anonymous()
            && !self.path.starts_with(b"/memfd:")
            && !self.path.starts_with(b"/dev/ashmem")
    }

    /// A JIT maps its dump as code only to have the file's path recorded.
    pub fn announces_jitdump(&self) -> bool {
        let name = self.path.rsplit(|byte| *byte == b'/').next().unwrap_or_default();
        self.is_executable() && name.starts_with(b"jit-") && name.ends_with(b".dump")
    }

    pub fn build_id(&self) -> Option<BuildId> {
        match self.identity {
            FileIdentity::BuildId(id) => id,
            _ => None,
        }
    }
}
