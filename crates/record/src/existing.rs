//! Records for what the kernel does not report: all that was there before recording began, and
//! everything that the ptrace sampler finds.

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use plumb_model::attr::flag;
use plumb_model::record::{self, FileIdentity, Mmap, PROT_EXEC, kind, misc};
use plumb_model::{Attr, Mode, Put, Stamp, Wait};
use plumb_symbols::{Held, KERNEL_NAME, running_kernel_text};
use plumb_sys::procfs::Mapping;

use crate::cgroup;
use crate::procfs::{self, Status};

/// More than any kernel's image. Its true end is only at the far end of `/proc/kallsyms`.
const KERNEL_SPAN: u64 = 256 << 20;

/// What is described of the things that were there before.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Synthesis {
    pub omits_tasks: bool,
    pub omits_mappings: bool,
    pub omits_cgroups: bool,
    /// How long one process's mappings may take to read.
    pub timeout: Option<Duration>,
}

/// The records that describe these running processes.
pub fn describe_processes(pids: &[i32]) -> Vec<u8> {
    let mut synthesizer = Synthesizer::new(&Attr::default(), Arc::default());
    pids.iter().for_each(|pid| synthesizer.process(*pid));
    synthesizer.records
}

/// Makes up records. At first they have time zero, so they come before all that the kernel writes.
pub(crate) struct Synthesizer {
    attr: Attr,
    time: u64,
    trailer: Vec<u8>,
    synthesis: Synthesis,
    /// The flags that say what the kernel reports.
    tracking: u64,
    pub held: Arc<Held>,
    pub records: Vec<u8>,
}

impl Synthesizer {
    pub fn new(attr: &Attr, held: Arc<Held>) -> Self {
        let (time, trailer, synthesis, records) = Default::default();
        let tracking = attr.flags;
        let mut synthesizer =
            Self { attr: attr.clone(), time, trailer, synthesis, tracking, held, records };
        synthesizer.at(0, 0, 0);
        synthesizer
    }

    pub fn choose(&mut self, synthesis: Synthesis, tracking: u64) {
        (self.synthesis, self.tracking) = (synthesis, tracking);
    }

    /// Stamps the records that follow.
    pub fn at(&mut self, time: u64, pid: i32, tid: i32) -> &mut Self {
        (self.time, self.trailer) =
            (time, Stamp { pid, tid, time, ..Stamp::default() }.trailer(&self.attr));
        self
    }

    /// Maps the kernel and its modules. Returns false if their addresses are hidden from this user.
    pub fn kernel(&mut self) -> bool {
        let text = running_kernel_text();
        let (anchor, start) = text.unwrap_or(("_text", 0));
        let modules = kernel_modules();
        let gaps = modules.iter().filter_map(|(_, at, _)| at.checked_sub(start));
        let len = if text.is_some() { gaps.fold(KERNEL_SPAN, u64::min) } else { 0 };
        self.kernel_mapping(&format!("{KERNEL_NAME}{anchor}"), start, len, start);
        for (path, start, len) in modules {
            self.kernel_mapping(&path, start, len, 0);
        }
        text.is_some()
    }

    fn kernel_mapping(&mut self, path: &str, start: u64, len: u64, file_offset: u64) {
        let (identity, path) = (FileIdentity::Unstated, path.as_bytes());
        let mmap = Mmap {
            pid: -1,
            tid: 0,
            start,
            len,
            file_offset,
            identity,
            protection: PROT_EXEC,
            flags: 0,
            path,
        };
        mmap.encode(Mode::Kernel, &self.trailer, &mut self.records);
    }

    pub fn name(&mut self, pid: i32, tid: i32, name: &[u8]) {
        record::encode_name(&mut self.records, pid, tid, name, &self.trailer);
    }

    /// Describes the child that is about to run the command.
    pub fn command(&mut self, pid: i32) {
        self.name(pid, pid, b"plumb-exec");
        self.namespaces(pid, pid);
    }

    fn namespaces(&mut self, pid: i32, tid: i32) {
        const KINDS: [&str; 7] = ["net", "uts", "ipc", "pid", "user", "mnt", "cgroup"];
        if self.tracking & flag::NAMESPACES == 0 {
            return;
        }
        record::encode(&mut self.records, kind::NAMESPACES, 0, |out| {
            out.put_u32(pid as u32);
            out.put_u32(tid as u32);
            out.put_u64(KINDS.len() as u64);
            for kind in KINDS {
                let namespace = fs::metadata(format!("/proc/{tid}/ns/{kind}"));
                namespace
                    .map_or([0, 0], |file| [file.dev(), file.ino()])
                    .into_iter()
                    .for_each(|word| out.put_u64(word));
            }
            out.extend_from_slice(&self.trailer);
        });
    }

    pub fn cgroups(&mut self) {
        if self.tracking & flag::CGROUP == 0 || self.synthesis.omits_cgroups {
            return;
        }
        for (id, path) in cgroup::all().unwrap_or_default() {
            record::encode(&mut self.records, kind::CGROUP, 0, |out| {
                out.put_u64(id);
                out.put_padded(path.as_os_str().as_encoded_bytes(), 8);
                out.extend_from_slice(&self.trailer);
            });
        }
    }

    /// Names the causes of waits.
    pub fn waits(&mut self) {
        const OUT_OF_LINE_CODE: u16 = 2;
        for wait in Wait::ALL {
            record::encode(&mut self.records, kind::KSYMBOL, 0, |out| {
                out.put_u64(wait.address());
                out.put_u32(Wait::CODE_SIZE);
                out.put_u16(OUT_OF_LINE_CODE);
                out.put_u16(0);
                out.put_padded(wait.label().as_bytes(), 8);
                out.extend_from_slice(&self.trailer);
            });
        }
    }

    /// Starts a thread. If `parent` is another process, `pid` is new, and has no mappings yet.
    pub fn fork(&mut self, pid: i32, tid: i32, parent: i32) {
        self.task_change(kind::FORK, misc::FORK_SYNTHESIZED, [pid, parent, tid, parent]);
    }

    pub fn exit(&mut self, pid: i32, tid: i32) {
        self.task_change(kind::EXIT, 0, [pid, pid, tid, pid]);
    }

    pub fn lost_samples(&mut self, count: u64) {
        record::encode_lost_samples(&mut self.records, count, &self.trailer);
    }

    fn task_change(&mut self, kind: u32, misc: u16, ids: [i32; 4]) {
        record::encode(&mut self.records, kind, misc, |out| {
            ids.into_iter().for_each(|id| out.put_u32(id as u32));
            out.put_u64(self.time);
            out.extend_from_slice(&self.trailer);
        });
    }

    /// Describes a running process. What has exited in the meantime is left out.
    pub fn process(&mut self, pid: i32) {
        if self.synthesis.omits_tasks {
            return;
        }
        let parent = Status::of(pid).and_then(|status| status.number("PPid")).unwrap_or(0);
        let threads = procfs::threads(pid);
        for &tid in &threads {
            let Some(name) = procfs::name(tid) else { continue };
            self.fork(pid, tid, if tid == pid { parent } else { pid });
            self.name(pid, tid, &name);
            self.namespaces(pid, tid);
        }
        if self.synthesis.omits_mappings {
            return;
        }
        // Once the first thread has exited, only the others show the mappings.
        let mut known = Mappings::default();
        threads.into_iter().find(|tid| self.new_mappings(pid, *tid, &mut known));
    }

    /// Describes the mappings that are not among the `known`. Returns whether they could be read.
    pub fn new_mappings(&mut self, pid: i32, tid: i32, known: &mut Mappings) -> bool {
        let (maps, is_cut_short) = read_maps(tid, self.synthesis.timeout);
        if maps.is_empty() {
            return false;
        }
        let (before, mut last_record) = (std::mem::take(known), None);
        for line in maps.split(|byte| *byte == b'\n') {
            let wanted = Mapping::parse(line)
                .filter(|mapping| self.tracking & flag::MMAP_DATA != 0 || mapping.is_executable);
            let Some(mapping) = wanted else { continue };
            let mut mmap = mmap_of(pid, tid, &mapping);
            known.0.insert(mmap.start, (mmap.len, line.to_vec()));
            if before.0.get(&mmap.start).is_some_and(|(_, old)| old == line) {
                continue;
            }
            let image = mmap.is_executable().then(|| self.held.hold(&mmap));
            if let Some(id) = image
                .flatten()
                .and_then(|image| image.build_id)
                .filter(|_| self.tracking & flag::BUILD_ID != 0)
            {
                mmap.identity = FileIdentity::BuildId(Some(id));
            }
            last_record = Some(self.records.len());
            mmap.encode(Mode::User, &self.trailer, &mut self.records);
        }
        if let Some(start) = last_record.filter(|_| is_cut_short) {
            let bits = &mut self.records[start + 4..start + 6];
            let marked = u16::from_ne_bytes([bits[0], bits[1]]) | misc::MAP_PARSE_TIMEOUT;
            bits.copy_from_slice(&marked.to_ne_bytes());
        }
        true
    }
}

/// Whole lines, and whether the time ran out before the last. They reach at least to some code.
fn read_maps(tid: i32, timeout: Option<Duration>) -> (Vec<u8>, bool) {
    let (started, mut maps, mut has_code) = (Instant::now(), Vec::new(), false);
    let Ok(mut file) = File::open(format!("/proc/{tid}/maps")).map(BufReader::new) else {
        return (maps, false);
    };
    while let Ok(len @ 1..) = file.read_until(b'\n', &mut maps) {
        let Some(timeout) = timeout else { continue };
        has_code |= Mapping::parse(&maps[maps.len() - len..]).is_some_and(|it| it.is_executable);
        if has_code && started.elapsed() >= timeout {
            return (maps, true);
        }
    }
    (maps, false)
}

/// The mappings of a process that have been described: by start, each one's length and line.
#[derive(Default)]
pub(crate) struct Mappings(BTreeMap<u64, (u64, Vec<u8>)>);

impl Mappings {
    pub fn contains(&self, address: u64) -> bool {
        self.0.range(..=address).next_back().is_some_and(|(start, (len, _))| address - start < *len)
    }
}

fn mmap_of(pid: i32, tid: i32, mapping: &Mapping) -> Mmap<'_> {
    const MAP_SHARED: u32 = 1;
    const MAP_PRIVATE: u32 = 2;
    let path = mapping.path.strip_suffix(b" (deleted)").unwrap_or(&mapping.path);
    Mmap {
        pid,
        tid,
        start: mapping.range.start,
        len: mapping.range.end.saturating_sub(mapping.range.start),
        file_offset: mapping.offset,
        identity: FileIdentity::Inode {
            major: (mapping.device >> 32) as u32,
            minor: mapping.device as u32,
            inode: mapping.inode,
            generation: 0,
        },
        protection: u32::from(mapping.is_readable)
            | u32::from(mapping.is_writable) << 1
            | u32::from(mapping.is_executable) << 2,
        flags: if mapping.is_private { MAP_PRIVATE } else { MAP_SHARED },
        // The kernel's own records use these names for memory and for a path that is too long.
        path: match path.len() {
            0 => b"//anon",
            1..4096 => path,
            _ => b"//toolong",
        },
    }
}

/// Each loaded module's path, start and length, by address.
pub fn kernel_modules() -> Vec<(String, u64, u64)> {
    let Ok(loaded) = fs::read_to_string("/proc/modules") else { return Vec::new() };
    let directory = format!("/lib/modules/{}", rustix::system::uname().release().to_string_lossy());
    let dependencies = fs::read_to_string(format!("{directory}/modules.dep")).unwrap_or_default();
    let files = dependencies.lines().filter_map(|line| {
        let (file, _) = line.split_once(':')?;
        Some((file.rsplit('/').next()?.split_once(".ko")?.0.replace('-', "_"), file))
    });
    let files: HashMap<String, &str> = files.collect();
    let module = |line: &str| {
        let &[name, len, _, _, _, start, ..] = line.split(' ').collect::<Vec<_>>().as_slice()
        else {
            return None;
        };
        let start =
            u64::from_str_radix(start.strip_prefix("0x")?, 16).ok().filter(|start| *start != 0)?;
        let path = files
            .get(name)
            .map_or_else(|| format!("[{name}]"), |file| format!("{directory}/{file}"));
        Some((path, start, len.parse().ok()?))
    };
    let mut modules: Vec<(String, u64, u64)> = loaded.lines().filter_map(module).collect();
    modules.sort_by_key(|(_, start, _)| *start);
    // A module's size includes its data, which newer kernels place elsewhere.
    for next in 1..modules.len() {
        let gap = modules[next].1 - modules[next - 1].1;
        modules[next - 1].2 = modules[next - 1].2.min(gap);
    }
    modules
}
