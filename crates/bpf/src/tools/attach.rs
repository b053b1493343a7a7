//! Attaches the probes of functions, in whichever way this kernel has.

use std::ffi::{CStr, CString};
use std::os::fd::OwnedFd;
use std::{fs, io};

use aya::Btf;
use aya_obj::btf::BtfKind;
use plumb_model::Attr;
use plumb_sys::bpf::{Hook, Program};
use plumb_sys::{PerfEvent, Subject};
use rustix::io::Errno;

use super::Error;
use super::functions::{Functions, Home, LeftOut, Measure, role};
use super::objects::FunctionsObject;
use crate::preemption::is_at_least;

/// In the `config` of a kprobe's event.
const IS_RETURN_PROBE: u64 = 1;
/// `ENOTSUPP`, which the C library has no words for.
const UNSUPPORTED_INSTRUCTION: i32 = 524;
const AMBIGUOUS: &str = "the kernel has several functions of this name";

impl Functions {
    /// A file is probed only in these processes, or for `None` in all.
    pub(super) fn attach(
        &mut self,
        object: &mut FunctionsObject,
        pids: &[Option<i32>],
    ) -> Result<(), Error> {
        let mut outcome = Outcome::default();
        match &self.home {
            _ if self.list.is_empty() => {}
            Home::File { path, .. } => self.attach_uprobes(object, path, pids, &mut outcome)?,
            Home::Kernel => self.attach_in_kernel(object, &mut outcome)?,
        }
        object.links.append(&mut outcome.links);
        self.refused = outcome.refused.len();
        for (index, reason) in outcome.refused {
            self.left_out.push(LeftOut { name: self.name(index), reason });
        }
        match self.left_out.first() {
            Some(first) if self.probed() == 0 => Err(Error::NothingToProbe(first.clone())),
            _ => Ok(()),
        }
    }

    /// Each probe's offset and cookie.
    fn places(&self, index: usize) -> impl Iterator<Item = (u64, u64)> {
        let place =
            move |&(offset, roles): &(u64, u32)| (offset, u64::from(roles) << 32 | index as u64);
        self.list[index].probes.iter().map(place)
    }

    fn attach_uprobes(
        &self,
        object: &mut FunctionsObject,
        path: &CStr,
        pids: &[Option<i32>],
        outcome: &mut Outcome,
    ) -> Result<(), Error> {
        let pmu = probe_pmu("uprobe")?.ok_or(Error::Lacks("uprobes", "CONFIG_UPROBE_EVENTS"))?;
        let has_links_of_many = has_links_of_many();
        let hook = if has_links_of_many { Hook::File } else { Hook::Event };
        let program = object.program("at_probe", hook).map_err(Error::of_loading)?;
        if has_links_of_many {
            // One bad place fails the whole link, so it is found by halves.
            let mut groups = Vec::from_iter(Some(0..self.len()));
            while let Some(group) = groups.pop() {
                let places: Vec<_> = group.clone().flat_map(|index| self.places(index)).collect();
                let attach = |pid: &Option<i32>| program.attach_to_file(path, &places, *pid);
                match pids.iter().map(attach).collect() {
                    Err(cause) if group.len() > 1 && is_about_one_function(&cause) => {
                        let middle = group.start.midpoint(group.end);
                        groups.extend([middle..group.end, group.start..middle]);
                    }
                    links => outcome.add(group.start, links)?,
                }
            }
        } else {
            for index in 0..self.len() {
                let attach = |((offset, cookie), pid)| {
                    let config1 = path.as_ptr() as u64;
                    let attr = Attr { pmu, config1, config2: offset, ..Attr::default() };
                    attach_to_event(&program, &attr, pid, cookie)
                };
                let in_each = |place| pids.iter().map(move |pid| (place, *pid));
                outcome.add(index, self.places(index).flat_map(in_each).map(attach).collect())?;
            }
        }
        object.programs.push(program);
        Ok(())
    }

    /// Kprobes are set sooner. But a return probe follows only a few calls at once, on the whole
    /// machine, so times are taken by trampolines wherever those can be had.
    fn attach_in_kernel(
        &self,
        object: &mut FunctionsObject,
        outcome: &mut Outcome,
    ) -> Result<(), Error> {
        let kprobes = probe_pmu("kprobe")?;
        let wants_trampolines = kprobes.is_none() || self.measure == Measure::Times;
        // Before then they had no cookies.
        let types = (wants_trampolines && is_at_least(5, 19)).then(Btf::from_sys_fs);
        match (types.and_then(Result::ok), kprobes) {
            (Some(types), None) => match self.attach_trampolines(object, &types, outcome) {
                // The maps were made, so it is not eBPF as such that is forbidden.
                Err(Error::NotPermitted) => Err(Error::KernelProbesForbidden),
                attached => attached,
            },
            (Some(types), Some(pmu)) => {
                self.attach_trampolines(object, &types, outcome)?;
                let rest = std::mem::take(&mut outcome.refused).into_iter().map(|(index, _)| index);
                self.attach_kprobes(object, pmu, rest, outcome)
            }
            (None, Some(pmu)) => self.attach_kprobes(object, pmu, 0..self.len(), outcome),
            (None, None) => Err(Error::Lacks(
                "way to probe its functions",
                "CONFIG_KPROBE_EVENTS, or Linux 5.19 with CONFIG_DEBUG_INFO_BTF",
            )),
        }
    }

    fn attach_kprobes(
        &self,
        object: &mut FunctionsObject,
        pmu: u32,
        indices: impl Iterator<Item = usize>,
        outcome: &mut Outcome,
    ) -> Result<(), Error> {
        let program = object.program("at_probe", Hook::Event).map_err(Error::of_loading)?;
        for index in indices {
            let function = &self.list[index];
            let name = CString::new(&*function.name).unwrap_or_default();
            // Addresses can be hidden, and then read as zero.
            let (config1, config2) = match function.address {
                0 if self.is_ambiguous[index] => {
                    outcome.refused.push((index, AMBIGUOUS.to_owned()));
                    continue;
                }
                0 => (name.as_ptr() as u64, 0),
                address => (0, address),
            };
            let attach = |(_, cookie)| {
                let config = if ends(cookie) { IS_RETURN_PROBE } else { 0 };
                let attr = Attr { pmu, config, config1, config2, ..Attr::default() };
                attach_to_event(&program, &attr, None, cookie)
            };
            outcome.add(index, self.places(index).map(attach).collect())?;
        }
        object.programs.push(program);
        Ok(())
    }

    /// fentry and fexit, for which each function needs programs of its own.
    fn attach_trampolines(
        &self,
        object: &mut FunctionsObject,
        types: &Btf,
        outcome: &mut Outcome,
    ) -> Result<(), Error> {
        for (index, function) in self.list.iter().enumerate() {
            let id_of = |name: &String| types.id_by_type_name_kind(name, BtfKind::Func).ok();
            let id = match function.aliases.iter().find_map(id_of) {
                _ if self.is_ambiguous[index] => Err(AMBIGUOUS),
                id => id.ok_or("the kernel has no kprobes, and its BTF lacks this function"),
            };
            let mut attach = |id, cookie| {
                let hook = if ends(cookie) { Hook::Exit(id) } else { Hook::Entry(id) };
                let program = object.program("at_trampoline", hook)?;
                let link = program.attach_to_function(cookie)?;
                object.programs.push(program);
                Ok(link)
            };
            match id {
                Ok(id) => outcome.add(
                    index,
                    self.places(index).map(|(_, cookie)| attach(id, cookie)).collect(),
                )?,
                Err(reason) => outcome.refused.push((index, reason.to_owned())),
            }
        }
        Ok(())
    }
}

#[derive(Default)]
struct Outcome {
    links: Vec<OwnedFd>,
    /// Each function's index, with the reason.
    refused: Vec<(usize, String)>,
}

impl Outcome {
    fn add(&mut self, index: usize, attached: io::Result<Vec<OwnedFd>>) -> Result<(), Error> {
        match attached {
            Ok(mut links) => self.links.append(&mut links),
            Err(cause) if cause.raw_os_error() == Some(UNSUPPORTED_INSTRUCTION) => {
                self.refused.push((index, "the kernel cannot put a probe there".to_owned()));
            }
            Err(cause) if is_about_one_function(&cause) => {
                self.refused.push((index, format!("the kernel refuses to probe it ({cause})")));
            }
            Err(cause) if cause.kind() == io::ErrorKind::PermissionDenied => {
                return Err(Error::NotPermitted);
            }
            Err(cause) => return Err(Error::Failed("attach the probes", cause.into())),
        }
        Ok(())
    }
}

/// Until then, a link of many probes took a process's id for that of one thread. Without such
/// links, a probe is an event of the first thread, and ends with it.
pub(super) fn has_links_of_many() -> bool {
    is_at_least(6, 10)
}

fn is_about_one_function(cause: &io::Error) -> bool {
    use Errno as E;
    let errno = Errno::from_io_error(cause);
    !matches!(errno, Some(E::PERM | E::ACCESS | E::NOMEM | E::MFILE | E::NFILE | E::SRCH))
}

fn ends(cookie: u64) -> bool {
    (cookie >> 32) as u32 & role::ENDS != 0
}

/// Only a missing file says that the kernel lacks it.
fn probe_pmu(name: &str) -> Result<Option<u32>, Error> {
    match fs::read_to_string(format!("/sys/bus/event_source/devices/{name}/type")) {
        Ok(text) => Ok(text.trim().parse().ok()),
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(cause) => Err(Error::Failed("look for the kernel's probes", cause.into())),
    }
}

/// The link keeps the event. The program runs on every CPU, whichever one that is opened for.
fn attach_to_event(
    program: &Program,
    attr: &Attr,
    pid: Option<i32>,
    cookie: u64,
) -> io::Result<OwnedFd> {
    let mut bytes = Vec::new();
    attr.encode(&mut bytes);
    let event = match pid {
        Some(pid) => PerfEvent::open(&bytes, Subject::Thread(pid), None, None),
        None => {
            let cpu = rustix::thread::sched_getcpu() as u32;
            PerfEvent::open(&bytes, Subject::Everyone, Some(cpu), None)
        }
    };
    program.attach_to_event(&event?, cookie)
}
