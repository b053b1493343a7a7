//! What each file of a series has to repeat, so that it can be read without those before it.

use std::collections::BTreeMap;
use std::sync::Arc;

use plumb_model::record::{self, kind, misc};
use plumb_model::{Attr, Endian, RawRecord, Record, Stamp};

/// A record, with its place in the order.
type Numbered = (u64, Arc<[u8]>);

#[derive(Clone, Default)]
struct Process {
    names: BTreeMap<i32, Vec<u8>>,
    /// By start and length.
    mappings: BTreeMap<(u64, u64), Numbered>,
}

/// The living tasks, their mappings and the kernel's, as the records so far have left them.
#[derive(Default)]
pub struct Carried {
    processes: BTreeMap<i32, Process>,
    /// The records of the code that the kernel generated, by address.
    kernel_symbols: BTreeMap<u64, Vec<u8>>,
    cgroups: Vec<u8>,
    count: u64,
}

impl Carried {
    pub fn needs(kind: u32) -> bool {
        matches!(
            kind,
            kind::MMAP
                | kind::MMAP2
                | kind::COMM
                | kind::FORK
                | kind::EXIT
                | kind::KSYMBOL
                | kind::CGROUP
        )
    }

    /// Takes records in order of time.
    pub fn absorb(&mut self, mut records: &[u8]) {
        while let Ok(Some(raw)) = RawRecord::parse(records, Endian::default()) {
            records = &records[raw.stride()..];
            self.count += 1;
            match Record::decode(raw) {
                Ok(Record::Mmap(mmap)) => {
                    let mappings = &mut self.processes.entry(mmap.pid).or_default().mappings;
                    mappings.insert((mmap.start, mmap.len), (self.count, raw.bytes.into()));
                }
                Ok(Record::Comm { pid, tid, name }) => {
                    let process = self.processes.entry(pid).or_default();
                    if raw.misc & misc::COMM_EXEC != 0 {
                        *process = Process::default();
                    }
                    process.names.insert(tid, name.to_vec());
                }
                Ok(Record::Fork(child)) => {
                    let parent = self.processes.get(&child.parent_pid);
                    let name = parent
                        .and_then(|parent| parent.names.get(&child.parent_tid))
                        .cloned()
                        .unwrap_or_default();
                    if child.pid == child.tid && child.pid != child.parent_pid {
                        let parent = parent.filter(|_| raw.misc & misc::FORK_SYNTHESIZED == 0);
                        let mappings =
                            parent.map(|parent| parent.mappings.clone()).unwrap_or_default();
                        self.processes
                            .insert(child.pid, Process { mappings, ..Process::default() });
                    }
                    self.processes.entry(child.pid).or_default().names.insert(child.tid, name);
                }
                Ok(Record::Exit(task)) => {
                    let names = &mut self.processes.entry(task.pid).or_default().names;
                    names.remove(&task.tid);
                    if names.is_empty() {
                        self.processes.remove(&task.pid);
                    }
                }
                Ok(Record::KernelSymbol { start, removed: true, .. }) => {
                    _ = self.kernel_symbols.remove(&start)
                }
                Ok(Record::KernelSymbol { start, .. }) => {
                    _ = self.kernel_symbols.insert(start, raw.bytes.to_vec())
                }
                _ if raw.kind == kind::CGROUP => self.cgroups.extend_from_slice(raw.bytes),
                _ => {}
            }
        }
    }

    /// The records that start a file whose first event has this attr.
    pub fn records(&self, attr: &Attr) -> Vec<u8> {
        let trailer = Stamp { pid: 0, tid: 0, ..Stamp::default() }.trailer(attr);
        let mut out = Vec::new();
        for (&pid, process) in &self.processes {
            for (tid, name) in process.names.iter().filter(|(_, name)| !name.is_empty()) {
                record::encode_name(&mut out, pid, *tid, name, &trailer);
            }
            let mut mappings: Vec<_> = process.mappings.values().collect();
            mappings.sort_unstable_by_key(|(order, _)| *order);
            for raw in mappings
                .iter()
                .filter_map(|(_, bytes)| RawRecord::parse(bytes, Endian::default()).ok().flatten())
            {
                if let Ok(Record::Mmap(mmap)) = Record::decode(raw) {
                    record::Mmap { pid, tid: pid.max(0), ..mmap }.encode(
                        raw.mode(),
                        &trailer,
                        &mut out,
                    );
                }
            }
        }
        out.extend(self.kernel_symbols.values().flatten().chain(&self.cgroups));
        out
    }
}
