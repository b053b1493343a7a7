//! Finds the attrs that this kernel accepts from this user, and opens them.

use std::collections::HashMap;
use std::ffi::CString;
use std::fs::File;
use std::io;
use std::os::fd::AsFd;

use plumb_model::attr::{DUMMY_EVENT, USER_ONLY, field, flag, pmu, read_format};
use plumb_model::{Attr, Event, Group, Recording};
use plumb_pmu::Selector;
use plumb_sys::{PerfEvent, Subject};
use rustix::io::Errno;

use crate::error::{Request, is_denial};
use crate::{Error, cgroup, host};

/// Features that old kernels refuse and that plumb can do without, newest first.
const DISPENSABLE: [fn(&mut Attr); 5] = [
    |attr| attr.read_format &= !read_format::LOST,
    |attr| attr.flags &= !flag::BUILD_ID,
    |attr| {
        if attr.samples(field::WEIGHT_STRUCT) {
            attr.sample_type ^= field::WEIGHT_STRUCT | field::WEIGHT;
        }
    },
    |attr| attr.flags &= !flag::KSYMBOL,
    |attr| attr.max_stack = 0,
];

/// An event that does nothing, and that anyone may open.
pub(crate) fn idle_event() -> Attr {
    Attr {
        pmu: pmu::SOFTWARE,
        config: DUMMY_EVENT,
        flags: flag::DISABLED | USER_ONLY,
        ..Attr::default()
    }
}

/// Whether the kernel does not know something that was added to an [`idle_event`].
pub(crate) fn is_refused(idle: &Attr) -> bool {
    let opened = open(idle, Subject::Thread(0), None, None);
    opened.is_err_and(|cause| Errno::from_io_error(&cause) == Some(Errno::INVAL))
}

fn is_too_new(attr: &Attr) -> bool {
    let mut idle = idle_event();
    idle.read_format = attr.read_format;
    idle.sample_type = attr.sample_type & field::WEIGHT_STRUCT;
    idle.flags |= attr.flags & (flag::BUILD_ID | flag::KSYMBOL);
    is_refused(&idle)
}

pub(crate) fn open(
    attr: &Attr,
    subject: Subject<'_>,
    cpu: Option<u32>,
    leader: Option<&PerfEvent>,
) -> io::Result<PerfEvent> {
    let mut bytes = Vec::with_capacity(Attr::ENCODED_SIZE);
    attr.encode(&mut bytes);
    PerfEvent::open(&bytes, subject, cpu, leader)
}

/// One descriptor.
pub(crate) struct Opened {
    pub descriptor: PerfEvent,
    /// Indexes [`Plan::events`].
    pub event: usize,
    pub tid: Option<i32>,
    pub cpu: Option<u32>,
}

/// Events with their whole attrs, and where they are to be opened.
pub(crate) struct Plan {
    pub events: Vec<Selector>,
    /// Whether the events watch CPUs, and not threads.
    pub is_machine_wide: bool,
    /// `None` lets the events follow a thread to any CPU.
    pub cpus: Option<Vec<u32>>,
    /// The events that this machine lacks, by index.
    pub unsupported: Vec<usize>,
    cgroups: HashMap<String, File>,
    /// The kernel takes long to remove a tracepoint's last event, only to put it back.
    tracepoint_probes: Vec<PerfEvent>,
}

impl Plan {
    pub fn new(
        events: Vec<Selector>,
        is_machine_wide: bool,
        cpus: Option<Vec<u32>>,
    ) -> Result<Self, Error> {
        let mut cgroups = HashMap::new();
        for name in events.iter().filter_map(|event| event.cgroup.as_ref()) {
            if !cgroups.contains_key(name) {
                cgroups.insert(name.clone(), cgroup::open(name)?);
            }
        }
        Ok(Self {
            events,
            is_machine_wide,
            cpus,
            unsupported: Vec::new(),
            cgroups,
            tracepoint_probes: Vec::new(),
        })
    }

    pub fn is_wide(&self, event: &Selector) -> bool {
        self.is_machine_wide || event.is_uncore
    }

    pub fn is_inherited(&self) -> bool {
        self.events.iter().any(|event| event.attr.has(flag::INHERIT))
    }

    fn subject(&self, event: &Selector, tid: i32) -> Subject<'_> {
        match event.cgroup.as_ref().and_then(|name| self.cgroups.get(name)) {
            Some(directory) => Subject::Cgroup(directory.as_fd()),
            None if self.is_wide(event) => Subject::Everyone,
            None => Subject::Thread(tid),
        }
    }

    pub fn cpus_of(&self, event: &Selector) -> Vec<Option<u32>> {
        match (&event.cpus, &self.cpus) {
            // Tasks and mappings can change on a CPU that is not sampled.
            (Some(own), _)
                if event.is_uncore || event.attr.has(flag::TASK) && event.attr.is_dummy() =>
            {
                own.iter().copied().map(Some).collect()
            }
            (_, Some(cpus)) => {
                cpus.iter().copied().filter(|cpu| event.can_run_on(*cpu)).map(Some).collect()
            }
            (_, None) => vec![None],
        }
    }

    /// Tries each event, on plumb's own thread and without enabling it, and changes what has to give.
    ///
    /// With `skips_unsupported`, an event that the machine lacks is noted, and is no error.
    pub fn negotiate(&mut self, skips_unsupported: bool) -> Result<(), (usize, Error)> {
        let (mut group, mut leader, mut index): (Vec<PerfEvent>, usize, usize) = (Vec::new(), 0, 0);
        while index < self.events.len() {
            if !self.events[index].is_member {
                group.clear();
                leader = index;
            }
            let mut event = self.events[index].clone();
            let settled = match (event.tool, self.cpus_of(&event).first()) {
                (None, Some(cpu)) => self.settle(&mut event, *cpu, group.first()),
                _ => Err(Errno::NOENT.into()),
            };
            match settled {
                Ok(probe) => {
                    if event.is_tracepoint() {
                        let attr =
                            Attr { flags: event.attr.flags | flag::DISABLED, ..event.attr.clone() };
                        self.tracepoint_probes.extend(open(&attr, Subject::Thread(0), None, None));
                    }
                    group.push(probe);
                    self.events[index] = event;
                }
                Err(cause) if event.is_member && event.is_weak && is_unsupported(&cause) => {
                    (leader + 1..self.group_end(leader))
                        .for_each(|member| self.make_leader(member, leader));
                    self.events[leader].leads = None;
                    continue;
                }
                Err(cause) if skips_unsupported && is_unsupported(&cause) => {
                    self.unsupported.push(index);
                    self.events[index].name = event.name;
                    if index == leader && index + 1 < self.group_end(leader) {
                        self.make_leader(index + 1, leader);
                        self.events[index + 1].leads = self.events[index].leads.take();
                    }
                }
                Err(cause) => {
                    if let Some(lack) =
                        self.lack(&self.events[index]).filter(|_| is_unsupported(&cause))
                    {
                        return Err((
                            index,
                            Error::Impossible(format!("cannot sample {}: {lack}", event.name)),
                        ));
                    }
                    let request = match event.attr.has(flag::EXCLUDE_KERNEL) {
                        _ if is_only_countable(&event, &cause) => Request::SamplesOfCountable,
                        _ if self.is_wide(&event) => Request::WholeCpu,
                        _ if event.attr.has(flag::NAMESPACES) => Request::Namespaces,
                        _ if event.attr.samples(field::PHYS_ADDR) => Request::PhysicalAddresses,
                        true => Request::UserCode,
                        false => Request::KernelCode,
                    };
                    return Err((index, Error::refused(&self.events[index].name, request, cause)));
                }
            }
            index += 1;
        }
        Ok(())
    }

    /// What the hardware lacks, of all that a refused event asks of it beyond samples.
    fn lack(&self, event: &Selector) -> Option<String> {
        let mut plain = event.clone();
        plain.attr.clock_id = plumb_model::attr::CLOCK_MONOTONIC;
        if event.attr.has(flag::USE_CLOCKID)
            && plain.attr.clock_id != event.attr.clock_id
            && self.settle(&mut plain, *self.cpus_of(event).first()?, None).is_ok()
        {
            return Some(
                "it takes only -k monotonic or monotonic_raw; or use -e cpu-clock".to_owned(),
            );
        }
        let mut plain = Selector { wants_highest_precision: true, ..event.clone() };
        plain.attr.sample_type &= !field::BRANCH_STACK;
        plain.attr.branch_sample_type = 0;
        let is_there = self.settle(&mut plain, *self.cpus_of(event).first()?, None).is_ok();
        match (event.attr.precise_level(), plain.attr.precise_level()) {
            (wanted, highest) if is_there && wanted > highest => Some(format!(
                "its highest precision here is {highest}, and :P takes that; more needs Intel's PEBS or AMD's IBS"
            )),
            _ => event.attr.samples(field::BRANCH_STACK).then(|| {
                "it has no branch records of that kind here; they need a hardware event, and Intel's LBR, \
                 AMD's from Zen 3 on or Arm's BRBE, which virtual machines seldom pass on"
                    .to_owned()
            }),
        }
    }

    fn group_end(&self, leader: usize) -> usize {
        leader + 1 + self.events[leader + 1..].iter().take_while(|event| event.is_member).count()
    }

    fn make_leader(&mut self, member: usize, former_leader: usize) {
        let start = self.events[former_leader].attr.flags & (flag::DISABLED | flag::ENABLE_ON_EXEC);
        self.events[member].is_member = false;
        self.events[member].attr.flags |= start;
    }

    fn settle(
        &self,
        event: &mut Selector,
        cpu: Option<u32>,
        leader: Option<&PerfEvent>,
    ) -> io::Result<PerfEvent> {
        if event.attr.has(flag::EXCLUDE_KERNEL) {
            ask_nothing_of_the_kernel(&mut event.attr);
        }
        if event.wants_highest_precision {
            event.attr.set_precise_level(3);
        }
        let mut dispensable = DISPENSABLE.iter();
        loop {
            let cause = match open(&event.attr, self.subject(event, 0), cpu, leader) {
                Ok(probe) => return Ok(probe),
                Err(cause) => cause,
            };
            let is_invalid = Errno::from_io_error(&cause) == Some(Errno::INVAL);
            // Most tracepoints are in the kernel, and would silently count nothing.
            if is_denial(&cause)
                && !event.is_restricted()
                && !self.is_wide(event)
                && !event.is_tracepoint()
            {
                event.attr.flags |= USER_ONLY;
                ask_nothing_of_the_kernel(&mut event.attr);
                let has_modifiers = event.name.ends_with('/')
                    || event.name.contains(':') && !event.name.starts_with("mem:");
                event.name.push_str(if has_modifiers { "u" } else { ":u" });
            } else if is_invalid
                && is_too_new(&event.attr)
                && let Some(give_up) = dispensable.next()
            {
                // First, or the precision would be given up in its place.
                give_up(&mut event.attr);
            } else if event.attr.precise_level() > 0
                && let Some(probe) = self.open_with_guests(event, cpu, leader)
            {
                return Ok(probe);
            } else if event.wants_highest_precision
                && event.attr.precise_level() > 0
                && !is_denial(&cause)
            {
                event.attr.set_precise_level(event.attr.precise_level() - 1);
            } else if is_invalid
                && event.attr.has(flag::EXCLUDE_GUEST)
                && event.attr.pmu > plumb_model::attr::pmu::BREAKPOINT
            {
                // Many PMUs cannot tell who ran.
                event.attr.flags &= !flag::EXCLUDE_GUEST;
            } else if is_invalid && let Some(give_up) = dispensable.next() {
                give_up(&mut event.attr);
            } else {
                return Err(cause);
            }
        }
    }

    /// AMD takes precise samples with IBS, which cannot leave guests out.
    fn open_with_guests(
        &self,
        event: &mut Selector,
        cpu: Option<u32>,
        leader: Option<&PerfEvent>,
    ) -> Option<PerfEvent> {
        let attr = Attr { flags: event.attr.flags & !flag::EXCLUDE_GUEST, ..event.attr.clone() };
        open(&attr, self.subject(event, 0), cpu, leader).ok().inspect(|_| event.attr = attr)
    }

    /// Opens the events that follow a thread or, with no `tid`, those that watch CPUs. The members
    /// of a group follow their leader. A thread that has ended gives nothing.
    pub fn open_on(&self, tid: Option<i32>) -> Result<Vec<Opened>, Error> {
        // A group cannot be opened on a thread that has just swapped its events with a child's.
        const TRIES: usize = 8;
        let mut tries = 1;
        loop {
            return match self.try_open_on(tid) {
                Err(Error::Refused { cause, .. }) if cause.raw_os_error() == Some(libc::ESRCH) => {
                    Ok(Vec::new())
                }
                Err(Error::Refused { cause, .. })
                    if cause.raw_os_error() == Some(libc::EINVAL) && tries < TRIES =>
                {
                    tries += 1;
                    continue;
                }
                result => result,
            };
        }
    }

    fn try_open_on(&self, tid: Option<i32>) -> Result<Vec<Opened>, Error> {
        let mut opened: Vec<Opened> = Vec::new();
        let leaders = self
            .events
            .iter()
            .enumerate()
            .filter(|(_, event)| !event.is_member && self.is_wide(event) == tid.is_none());
        for (first, leader) in leaders {
            let subject = self.subject(leader, tid.unwrap_or(0));
            for cpu in self.cpus_of(leader) {
                let group_start = opened.len();
                for index in
                    (first..self.group_end(first)).filter(|index| !self.unsupported.contains(index))
                {
                    let event = &self.events[index];
                    let descriptor = open(
                        &event.attr,
                        subject,
                        cpu,
                        opened.get(group_start).map(|leader| &leader.descriptor),
                    )
                    .map_err(|cause| {
                        Error::refused(
                            &event.name,
                            tid.map_or(Request::WholeCpu, Request::Task),
                            cause,
                        )
                    })?;
                    if let Some(filter) = &event.filter {
                        (CString::new(filter.as_str())
                            .ok()
                            .and_then(|filter| descriptor.set_filter(&filter).ok()))
                        .ok_or_else(|| Error::BadFilter {
                            event: event.name.clone(),
                            filter: filter.clone(),
                        })?;
                    }
                    opened.push(Opened { descriptor, event: index, tid, cpu });
                }
            }
        }
        Ok(opened)
    }

    /// Adds the events and their groups, without ids.
    pub fn describe(&self, recording: &mut Recording) {
        for (index, event) in self.events.iter().enumerate() {
            recording.add_event(Event {
                attr: event.attr.clone(),
                name: event.name.clone(),
                ids: Vec::new(),
            });
            if let (Some(name), len @ 2..) = (&event.leads, self.group_end(index) - index) {
                let name = if name.is_empty() { "{anon_group}" } else { name }.to_owned();
                recording.groups.push(Group { name, leader: index, len });
            }
        }
    }

    /// Says so if the kernel's code had to be left out of any of the `wanted` events.
    pub fn notice_of_user_only(&self, wanted: &[Selector]) -> Option<String> {
        let lost_kernel = |(wanted, event): (&Selector, &Selector)| {
            (wanted.attr.flags ^ event.attr.flags) & flag::EXCLUDE_KERNEL != 0
        };
        wanted.iter().zip(&self.events).any(lost_kernel).then(|| {
            let level = host::setting("perf_event_paranoid").unwrap_or(2);
            format!("sampling user code only: kernel.perf_event_paranoid is {level}, and the kernel's code needs 1 or less")
        })
    }
}

/// The kernel refuses samples of a tracepoint that sampling itself would set off.
fn is_only_countable(event: &Selector, cause: &io::Error) -> bool {
    let Attr { pmu, config, .. } = event.attr;
    let counter = Attr { pmu, config, flags: flag::DISABLED, ..Attr::default() };
    event.is_tracepoint()
        && Errno::from_io_error(cause) == Some(Errno::PERM)
        && open(&counter, Subject::Thread(0), None, None).is_ok()
        && open(&Attr { period_or_frequency: 1, ..counter }, Subject::Thread(0), None, None)
            .is_err()
}

/// Adds to a tracepoint's filter that the hit is not plumb's own.
pub(crate) fn leave_plumb_out(event: &mut Selector) {
    let others = format!("common_pid != {}", std::process::id());
    event.filter = Some(
        event.filter.take().map_or(others.clone(), |filter| format!("({filter}) && {others}")),
    );
}

/// Sets how an event starts: a member with its leader, and a leader at exec or when it is enabled.
pub(crate) fn set_start(event: &mut Selector, starts_at_exec: bool) {
    event.attr.set(flag::DISABLED, !event.is_member);
    event.attr.set(flag::ENABLE_ON_EXEC, !event.is_member && !event.is_uncore && starts_at_exec);
}

fn is_unsupported(cause: &io::Error) -> bool {
    matches!(
        Errno::from_io_error(cause),
        Some(Errno::NOENT | Errno::INVAL | Errno::OPNOTSUPP | Errno::NXIO | Errno::NODEV)
    )
}

/// Samples of user code need neither the kernel's frames nor its generated code, and recent
/// kernels refuse an ordinary user who asks for them.
fn ask_nothing_of_the_kernel(attr: &mut Attr) {
    attr.flags &= !flag::KSYMBOL;
    if attr.has_stacks() {
        attr.flags |= flag::EXCLUDE_CALLCHAIN_KERNEL;
    }
}
