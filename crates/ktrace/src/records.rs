//! Hits as perf's records.

use plumb_model::Mode;
use plumb_model::converted::{self, LONGEST_NAME, Origin, Sample};
use plumb_model::record::{FileIdentity, Mmap};
use plumb_model::stack::context;
use plumb_tracefmt::{Field, Format};

use crate::calls::Calls;
use crate::hit::{Hit, Role};

/// With these, a record stays under its limit of 64 KB.
const MOST_DATA: usize = 24 << 10;
const MOST_FRAMES: usize = 1024;
/// What the last symbol of a module is taken to cover.
const LAST_SYMBOL_LEN: u64 = 4096;

/// How the hits of one format are written.
#[derive(Clone, Default)]
pub struct Layout {
    /// The event's place in the recording.
    pub event: u32,
    pub sample_type: u64,
    /// The fields that give a thread's id and name.
    pub names: Vec<(Field, Field)>,
}

pub fn naming_fields(format: &Format) -> Vec<(Field, Field)> {
    let pairs: &[_] = match format.short_name() {
        "sched_switch" => &[("prev_pid", "prev_comm"), ("next_pid", "next_comm")],
        "task_rename" => &[("pid", "newcomm")],
        _ => &[],
    };
    let fields = |(tid, name): &(&str, &str)| {
        Some((format.field(tid)?.clone(), format.field(name)?.clone()))
    };
    pairs.iter().filter_map(fields).collect()
}

#[derive(Default)]
pub struct Writer {
    pub records: converted::Writer,
    pub calls: Calls,
    frames: Vec<u64>,
}

impl Writer {
    /// Maps the kernel, and each run of symbols of one module in the text of `/proc/kallsyms`.
    pub fn map_kernel(&mut self, kallsyms: &[u8]) {
        let mut map = |start, len, path| {
            let identity = FileIdentity::Unstated;
            Mmap {
                pid: -1,
                tid: 0,
                start,
                len,
                file_offset: 0,
                identity,
                protection: 0,
                flags: 0,
                path,
            }
            .encode(Mode::Kernel, &[], &mut self.records.out);
        };
        map(0, 0, &b"[kernel.kallsyms]_text"[..]);
        let of_modules = kallsyms.split(|byte| *byte == b'\n').filter(|line| line.ends_with(b"]"));
        let mut symbols: Vec<_> = of_modules.filter_map(function_of_module).collect();
        symbols.sort_unstable();
        // Each cuts the end of the one before.
        for run in symbols.chunk_by(|a, b| a.1 == b.1) {
            let ((start, module), (last, _)) = (run[0], run[run.len() - 1]);
            map(start, (last - start).saturating_add(LAST_SYMBOL_LEN), module.as_bytes());
        }
    }

    #[inline]
    pub fn name(&mut self, tid: i32, name: &[u8]) {
        // Each CPU has an idle thread of its own name, and they share their id.
        if tid != 0 {
            self.records.name(tid, tid, name);
        }
    }

    #[inline]
    pub fn hit(&mut self, hit: &Hit, layout: &Layout) {
        let data = &hit.data[..hit.data.len().min(MOST_DATA)];
        if let Some(name) = &hit.name {
            self.name(hit.tid, name.as_bytes());
        }
        for (tid, name) in &layout.names {
            if let Some((tid, name)) = tid.number(data).zip(name.text(data)) {
                self.name(tid as i32, name);
            }
        }
        self.frames.clear();
        let (mut leaf, mut period) = (None, 1);
        match hit.role {
            Role::Plain => {}
            Role::Call(function) => leaf = Some(function),
            Role::Entry { function, depth } => {
                self.calls.enter(hit, function, depth);
                leaf = Some(function);
            }
            Role::Exit { function, depth, nanoseconds } => {
                let mut functions = Vec::new();
                period = self.calls.leave(hit, (function, depth), nanoseconds, &mut functions);
                // These are no return addresses, and a mark before each says so.
                self.frames.extend(functions.into_iter().flat_map(|it| [context::KERNEL, it]));
            }
        }
        if let Some(stacks) = hit.stacks.as_ref().filter(|_| self.frames.is_empty()) {
            for (mark, frames) in [(context::KERNEL, &stacks.kernel), (context::USER, &stacks.user)]
            {
                self.frames.extend((!frames.is_empty()).then_some(mark));
                self.frames.extend(frames.iter().take(MOST_FRAMES));
            }
        }
        let is_in_user_code = leaf.is_none() && self.frames.first() == Some(&context::USER);
        let mode = if is_in_user_code { Mode::User } else { Mode::Kernel };
        self.records.sample(&Sample {
            event: layout.event,
            sample_type: layout.sample_type,
            origin: Origin { pid: hit.pid, tid: hit.tid, time: hit.time, cpu: hit.cpu },
            mode,
            ip: leaf.or(self.frames.get(1).copied()).unwrap_or(0),
            period,
            chain: &self.frames,
            raw: data,
            weight: 0,
        });
    }
}

fn function_of_module(line: &[u8]) -> Option<(u64, &str)> {
    let mut words = str::from_utf8(line).ok()?.split_ascii_whitespace();
    let (address, kind, module) = (words.next()?, words.next()?, words.nth(1)?);
    let address = u64::from_str_radix(address, 16).ok().filter(|address| *address != 0)?;
    (kind.eq_ignore_ascii_case("t") && module.len() <= LONGEST_NAME).then_some((address, module))
}
