//! Loads the programs into the kernel, and talks to them.

use std::io::Read;
use std::os::fd::{AsFd, AsRawFd};

use aya::maps::{Array, HashMap, MapData, MapType, RingBuf};
use aya::programs::tp_btf::BtfTracePointLink;
use aya::programs::{BtfTracePoint, Iter, Program};
use aya::{Btf, Ebpf, EbpfLoader};

use crate::preemption::{Misses, is_at_least};
use crate::{Error, Plan};

/// Each tracepoint, and how many copies of its program it gets where those can be preempted. The
/// two for calls are last, as they slow every call on the machine, plumb's too.
const TRACEPOINTS: [(&str, usize); 8] = [
    ("sched_process_exit", 3),
    ("sched_process_exec", 3),
    ("sched_process_fork", 3),
    ("sched_switch", 1),
    ("signal_generate", 1),
    ("signal_deliver", 1),
    ("sys_exit", 3),
    ("sys_enter", 2),
];

/// What to attach to.
#[derive(Clone, Copy)]
pub enum Wanted {
    Command(i32),
    Thread(i32),
    Process(i32),
    Everything,
}

/// A traced thread whose end is still to come.
#[derive(Clone, Copy)]
pub struct Present {
    pub tid: i32,
    pub pid: i32,
    /// This census attached to it.
    pub is_new: bool,
}

pub struct Programs {
    object: Ebpf,
    /// Of calls, and of forks.
    misses: [Misses; 2],
    links: Vec<BtfTracePointLink>,
    wanted: HashMap<MapData, i32, u32>,
    /// `struct totals`.
    totals: Array<MapData, [u64; 5]>,
}

impl Programs {
    pub fn load(plan: &Plan, has_spares: bool) -> Result<(Self, RingBuf<MapData>), Error> {
        // This fails in microseconds, where reading the kernel's types takes milliseconds.
        if !aya::sys::is_map_supported(MapType::RingBuf).map_err(Error::of_loading)? {
            return Err(Error::of_loading("there are no ring buffers"));
        }
        // aya's loader reads the kernel's types too, but keeps them to itself.
        let (types, object) = std::thread::scope(|scope| {
            let types = scope.spawn(Btf::from_sys_fs);
            let object = EbpfLoader::new()
                .allow_unsupported_maps()
                .override_global("settings", &plan.settings(), true)
                .override_global("chosen_cpus", &plan.chosen_cpus(), true)
                .override_global("calls", &plan.table()[..], true)
                .map_max_entries("ring", plan.ring_bytes())
                .load(&crate::compiled::TRACER.object());
            (types.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)), object)
        });
        let (types, mut object) =
            (types.map_err(Error::of_loading)?, object.map_err(Error::of_loading)?);
        let mut map = |name| object.take_map(name).expect("the object has this map");
        let ring = map("ring").try_into().map_err(Error::of_loading)?;
        let wanted = map("wanted").try_into().map_err(Error::of_loading)?;
        let totals = map(".bss").try_into().map_err(Error::of_loading)?;
        let mut programs =
            Self { object, misses: Default::default(), links: Vec::new(), wanted, totals };

        programs.program::<Iter>("census").load("task", &types).map_err(Error::of_loading)?;
        let optional = is_at_least(6, 10).then_some(("sched_prepare_exec", 1));
        let mut names = Vec::new();
        for (tracepoint, copies) in optional.into_iter().chain(TRACEPOINTS) {
            for rank in 0..if has_spares { copies } else { 1 } {
                names.push(format!("{tracepoint}_{rank}"));
                let program = programs.program::<BtfTracePoint>(&names[names.len() - 1]);
                program.load(tracepoint, &types).map_err(Error::of_loading)?;
                let descriptor = program.fd().map_err(Error::of_loading)?.as_fd().as_raw_fd();
                match tracepoint {
                    "sys_enter" | "sys_exit" => programs.misses[0].watch(descriptor),
                    "sched_process_fork" if plan.follows => programs.misses[1].watch(descriptor),
                    _ => {}
                }
            }
        }
        // They run in this order.
        for name in names {
            let program = programs.program::<BtfTracePoint>(&name);
            let link = program.attach().and_then(|link| program.take_link(link));
            programs.links.push(link.map_err(Error::of_loading)?);
        }
        Ok((programs, ring))
    }

    fn program<Type>(&mut self, name: &str) -> &mut Type
    where
        for<'a> &'a mut Type: TryFrom<&'a mut Program>,
    {
        let program = self.object.program_mut(name).and_then(|program| program.try_into().ok());
        program.expect("the object has this program")
    }

    /// Attaches to all of these that exist, and lists what is then traced.
    pub fn attach(&mut self, wanted: &[Wanted]) -> Result<Vec<Present>, Error> {
        let entries = wanted.iter().map(|wanted| match *wanted {
            Wanted::Command(pid) => (pid, 2),
            Wanted::Thread(tid) => (tid, 1),
            Wanted::Process(pid) => (-pid, 1),
            Wanted::Everything => (0, 1),
        });
        let entries = std::collections::HashMap::<i32, u32>::from_iter(entries);
        for (key, how) in &entries {
            self.wanted.insert(key, how, 0).map_err(Error::cannot("name a thread to trace"))?;
        }
        let present = self.census();
        // An id can be used again.
        for key in entries.keys() {
            self.wanted.remove(key).map_err(Error::cannot("name a thread to trace"))?;
        }
        present
    }

    pub fn census(&mut self) -> Result<Vec<Present>, Error> {
        const ACTION: &str = "list the traced threads";
        let program = self.program::<Iter>("census");
        let link = program.attach().and_then(|link| program.take_link(link));
        let file = link.map_err(Error::cannot(ACTION))?.into_file();
        let (mut file, mut bytes) = (file.map_err(Error::cannot(ACTION))?, Vec::new());
        // The kernel asks for another read after a million tasks with nothing to say.
        while let Err(cause) = file.read_to_end(&mut bytes) {
            if cause.kind() != std::io::ErrorKind::WouldBlock {
                return Err(Error::cannot(ACTION)(cause));
            }
        }
        let lines = bytes.as_chunks().0.as_chunks().0.iter();
        let present = |[tid, pid, is_new]: [i32; 3]| Present { tid, pid, is_new: is_new != 0 };
        Ok(lines.map(|line| present(line.map(i32::from_ne_bytes))).collect())
    }

    /// How many events have been dropped.
    pub fn lost(&self) -> Result<u64, Error> {
        Ok(self.totals.get(&0, 0).map_err(Error::cannot("count the lost events"))?[0])
    }

    /// The most calls and forks that can have passed unseen since this was last asked.
    pub fn missed(&mut self) -> u64 {
        self.misses.iter_mut().map(Misses::of_all_since_last_asked).sum()
    }

    pub fn is_attached(&self) -> bool {
        !self.links.is_empty()
    }

    pub fn detach(&mut self) {
        // Removing a tracepoint's first program before its last would wait for an RCU grace period.
        while self.links.pop().is_some() {}
    }
}

impl Drop for Programs {
    fn drop(&mut self) {
        self.detach();
    }
}
