//! Sets up sampling through `perf_event_open(2)`.

use plumb_model::attr::{DUMMY_EVENT, USER_ONLY, field, flag, pmu, read_format};
use plumb_model::{Recording, feature};
use plumb_pmu::{Host, Overrides, Rate, Selector, Stacks};
use rustix::io::Errno;

use crate::attach::Attached;
use crate::drain::Reading;
use crate::error::Request;
use crate::event::Sampling;
use crate::open::{Plan, set_start};
use crate::rings::{Home, RingSettings, Rings};
use crate::target::{Pending, Scope};
use crate::traces::{self, Traces};
use crate::{Error, Options, Remote, Weighing, host};

const DEFAULT_FREQUENCY: u64 = 4000;
/// At the default rate, a ring should last this long: about the time that a busy machine can keep
/// a thread waiting.
const RING_MILLISECONDS: u64 = 16;

/// Events that are open, but not yet counting.
pub(crate) struct Events {
    /// With the events as the kernel has them.
    pub recording: Recording,
    pub rings: Rings,
    pub attached: Attached,
    pub reading: Reading,
    pub notices: Vec<String>,
}

impl Events {
    pub fn open(
        pending: &Pending,
        options: &Options,
        remote: &Remote,
        mut recording: Recording,
    ) -> Result<Self, Error> {
        let (online, threads, pmus, mut notices) =
            (host::online_cpus()?, pending.threads(), Host::default(), Vec::new());
        let wanted = wanted_events(options, &pmus)?;
        traces::check(&wanted, options)?;
        let has_thread_rings = options.has_thread_rings && pending.scope != Scope::Machine;
        let homes: Vec<_> = match has_thread_rings {
            true => threads.iter().copied().map(Home::Thread).collect(),
            false => online.iter().copied().map(Home::Cpu).collect(),
        };
        let settings = ring_settings(options, &wanted);
        let rings = Rings::new(&homes, settings, &mut notices)?;
        let setting = Setting {
            pending,
            options,
            remote,
            rate: choose_rate(options, settings.stack_copy, rings.size, &mut notices)?,
            cpus: (!has_thread_rings)
                .then(|| pending.cpus.clone().unwrap_or_else(|| online.clone())),
            online: &online,
        };
        let plan = setting.negotiate(wanted, &mut notices)?;
        plan.describe(&mut recording);
        recording.machine.hybrid_pmus = pmus.hybrid_pmus();
        let tracepoints = plan.events.iter().filter(|event| event.is_tracepoint());
        let tracepoints: Vec<_> =
            tracepoints.map(|event| (event.name.as_str(), event.attr.config)).collect();
        if !tracepoints.is_empty() {
            let tracefs = pmus.tracefs().map_err(|cause| Error::Impossible(cause.to_string()))?;
            recording.tracing_data = tracefs.tracing_data(&tracepoints)?;
        }

        let attached = Attached::new(&plan, pending, threads, &mut notices)?;
        for opened in &attached.opened {
            rings.connect(opened, &plan.events[opened.event].attr)?;
            recording.add_id(opened.event, opened.descriptor.id()?);
        }
        let traces = Traces::new(&plan, &attached.opened, &rings, options, &mut notices)?;
        if let Some(traces) = &traces {
            recording.trace = Some(traces.info.clone());
            (recording.clock_reference, recording.clock_resolution) = (None, None);
        }
        if recording.samples(field::BRANCH_STACK) {
            recording.machine.pmu_capabilities = pmus.capabilities();
        }
        if recording.events().iter().any(|event| event.attr.has_branch_history()) {
            recording.layout.features.insert(feature::BRANCH_STACK);
        }
        if recording.samples(field::PHYS_ADDR) {
            recording.machine.memory_blocks = host::memory_blocks();
        }
        let machine = &recording.machine;
        let reading = Reading {
            traces,
            readers: options
                .readers
                .iter()
                .flat_map(|layout| layout.readers(machine, &online))
                .collect(),
            affinity: options
                .affinity
                .map(|affinity| affinity.places(machine, &online))
                .unwrap_or_default(),
            real_time_priority: options.real_time_priority,
            switching: options.switching,
            is_leisurely: options.is_leisurely,
            is_unbuffered: options.is_unbuffered,
            excludes_plumb: plan.events.iter().map(|event| event.excludes_plumb).collect(),
        };
        Ok(Self { recording, rings, attached, reading, notices })
    }

    pub fn samples_kernel(&self) -> bool {
        self.recording.events().iter().any(|event| !event.attr.has(flag::EXCLUDE_KERNEL))
    }
}

fn wanted_events(options: &Options, pmus: &Host) -> Result<Vec<Selector>, Error> {
    let parse = |list| pmus.parse(list).map_err(|cause| Error::Impossible(cause.to_string()));
    for event in &options.events {
        let name = &event.name;
        if event.tool.is_some() {
            return Err(Error::Impossible(format!(
                "{name} cannot be sampled; it is for `plumb stat`"
            )));
        }
        if event.overrides.has_time == Some(false) {
            return Err(Error::Impossible(format!(
                "{name} cannot have time=0: plumb puts samples in order by their time"
            )));
        }
    }
    match options.weighing {
        // The CPU's clock, and a sample at each context switch.
        Weighing::WallClock => {
            let mut events = parse("cpu-clock,context-switches")?;
            events[1].overrides.rate = Some(Rate::Period(1));
            events[1].attr.flags |= flag::CONTEXT_SWITCH;
            Ok(events)
        }
        _ if options.events.is_empty() => parse("cycles"),
        _ => Ok(options.events.clone()),
    }
}

fn ring_settings(options: &Options, events: &[Selector]) -> RingSettings {
    let stack_copy = |event: &Selector| match event.overrides.stacks.unwrap_or(options.stacks) {
        Stacks::Copied(size) => Some(size),
        _ => None,
    };
    RingSettings {
        size: options.ring_size,
        stack_copy: events.iter().filter_map(stack_copy).max(),
        clock: options.clock,
        has_own_clock: options.traces(),
        is_unbuffered: options.is_unbuffered,
        overwrites: events
            .iter()
            .any(|event| event.overrides.overwrites.unwrap_or(options.overwrites)),
    }
}

fn choose_rate(
    options: &Options,
    stack_copy: Option<u32>,
    ring_size: usize,
    notices: &mut Vec<String>,
) -> Result<Rate, Error> {
    let wanted = match (options.rate, stack_copy) {
        (Some(Rate::Frequency(wanted)), _) => wanted,
        (Some(other), _) => return Ok(other),
        (None, Some(size)) => {
            let sustained =
                (ring_size as u64 / u64::from(size) * 1000 / RING_MILLISECONDS).max(100);
            if sustained < DEFAULT_FREQUENCY {
                notices.push(format!("sampling at {sustained} Hz, to lose nothing in these buffers; -F overrides that"));
            }
            sustained.min(DEFAULT_FREQUENCY)
        }
        (None, None) => DEFAULT_FREQUENCY,
    };
    allowed_frequency(wanted, options, notices)
}

fn allowed_frequency(
    wanted: u64,
    options: &Options,
    notices: &mut Vec<String>,
) -> Result<Rate, Error> {
    let highest = host::highest_rate();
    if wanted > highest && options.is_rate_strict {
        return Err(Error::Impossible(format!(
            "cannot sample at {wanted} Hz: kernel.perf_event_max_sample_rate is {highest}"
        )));
    }
    if wanted > highest {
        notices.push(format!("sampling at {highest} Hz, not {wanted}: kernel.perf_event_max_sample_rate allows no more"));
    }
    Ok(Rate::Frequency(wanted.min(highest)))
}

/// All that goes into a plan but its events.
struct Setting<'a> {
    pending: &'a Pending,
    options: &'a Options,
    remote: &'a Remote,
    rate: Rate,
    cpus: Option<Vec<u32>>,
    online: &'a [u32],
}

impl Setting<'_> {
    fn negotiate(
        &self,
        mut wanted: Vec<Selector>,
        notices: &mut Vec<String>,
    ) -> Result<Plan, Error> {
        for event in &mut wanted {
            if let Some(Rate::Frequency(frequency)) = event.overrides.rate {
                event.overrides.rate = Some(allowed_frequency(frequency, self.options, notices)?);
            }
        }
        if wanted.iter().any(|event| event.reads_counters)
            && !self.options.ignores_children
            && self.pending.scope != Scope::Machine
        {
            notices.push("an event with :S is not inherited, so it leaves out the threads and children that the target starts".to_owned());
        }
        loop {
            let events = self.with_attrs(&wanted);
            let mut plan =
                Plan::new(events.clone(), self.pending.scope == Scope::Machine, self.cpus.clone())?;
            match plan.negotiate(false) {
                // A switch happens in the kernel, so an event that leaves the kernel out never sees one.
                Ok(())
                    if self.options.weighing == Weighing::WallClock
                        && plan.events[0].attr.has(flag::EXCLUDE_KERNEL) =>
                {
                    return Err(Error::refused(
                        "context switches",
                        Request::KernelCode,
                        Errno::ACCESS.into(),
                    ));
                }
                Ok(()) => {
                    notices.extend(plan.notice_of_user_only(&events));
                    return Ok(plan);
                }
                Err((index, error))
                    if error.is_denial()
                        || matches!(error, Error::Impossible(_))
                        || !wanted.get(index).is_some_and(Selector::is_cycles) =>
                {
                    return Err(error);
                }
                Err((index, _)) => replace_cycles(&mut wanted, index, notices),
            }
        }
    }

    /// The events with their whole attrs. One of them reports tasks and mappings.
    fn with_attrs(&self, wanted: &[Selector]) -> Vec<Selector> {
        let (options, first) = (self.options, &wanted[0]);
        // The first event will do, if it is always there and its records are all kept.
        let needs_tracker = self.remote.is_in_use()
            || options.traces()
            || self.pending.cpus.is_some()
            || first.cpus.is_some()
            || first.cgroup.is_some()
            || first.overrides.inherits == Some(false)
            || first.reads_counters && wanted.iter().any(|event| !event.reads_counters)
            || wanted.iter().any(|event| event.overrides.overwrites.unwrap_or(options.overwrites));
        let sampling = Sampling {
            options,
            rate: self.rate,
            has_several_events: wanted.len() > 1 || needs_tracker,
        };
        let mut events: Vec<Selector> = Vec::new();
        for group in wanted.chunk_by(|_, next| next.is_member) {
            let leader_samples = group[0].reads_counters && group.len() > 1;
            for event in group {
                let mut event = Selector { attr: sampling.attr(event), ..event.clone() };
                set_start(
                    &mut event,
                    self.pending.is_of_command() && !self.remote.starts_disabled(),
                );
                let attr = &mut event.attr;
                // The kernel wants a group to agree, and before Linux 6.12 cannot read inherited counters.
                if group
                    .iter()
                    .any(|event| event.reads_counters || event.overrides.inherits == Some(false))
                {
                    attr.flags &= !flag::INHERIT;
                }
                if leader_samples {
                    attr.read_format |= read_format::GROUP;
                }
                if leader_samples && event.is_member {
                    attr.period_or_frequency = 0;
                    attr.flags &= !flag::FREQ;
                }
                events.push(event);
            }
        }
        if !needs_tracker {
            events[0].attr.flags |= sampling.tracking();
            return events;
        }
        let mut tracker = Selector::new("dummy:HG", pmu::SOFTWARE, DUMMY_EVENT);
        tracker.attr.flags = events.iter().fold(USER_ONLY, |flags, event| flags & event.attr.flags)
            | sampling.tracking();
        tracker.overrides = Overrides {
            rate: Some(Rate::Period(1)),
            stacks: Some(Stacks::None),
            overwrites: Some(false),
            ..Overrides::default()
        };
        tracker.cpus = self.cpus.as_ref().map(|_| self.online.to_vec());
        tracker.attr = sampling.attr(&tracker);
        tracker.attr.sample_type &= !(field::REGS_INTR | field::REGS_USER);
        (tracker.attr.user_register_mask, tracker.attr.interrupt_register_mask) = (0, 0);
        set_start(&mut tracker, self.pending.is_of_command());
        events.push(tracker);
        events
    }
}

/// Takes the next best thing for cycles that cannot be sampled.
fn replace_cycles(wanted: &mut Vec<Selector>, index: usize, notices: &mut Vec<String>) {
    let failed = wanted[index].clone();
    // Some kernels cannot be told which kind of core is meant.
    if let Some(instance) = failed.instance.filter(|_| failed.leads.is_none() && !failed.is_member)
    {
        let is_sibling = |event: &Selector| {
            event.instance.as_ref().is_some_and(|other| other.of == instance.of)
                && event.leads.is_none()
                && !event.is_member
        };
        let first = wanted.iter().position(is_sibling).unwrap_or(index);
        let event = &mut wanted[first];
        (event.attr.config, event.cpus, event.instance) = (0, None, None);
        event.name.clone_from(&instance.of);
        return wanted.retain(|event| !is_sibling(event));
    }
    let event = &mut wanted[index];
    let modifiers =
        event.name.rsplit_once(':').map(|(_, modifiers)| modifiers.replace(['p', 'P'], ""));
    event.name = modifiers
        .filter(|modifiers| !modifiers.is_empty())
        .map_or("cpu-clock".to_owned(), |modifiers| format!("cpu-clock:{modifiers}"));
    (event.attr.pmu, event.attr.config, event.wants_highest_precision) = (pmu::SOFTWARE, 0, false);
    event.attr.set_precise_level(0);
    notices.push("this machine cannot sample cycles; sampling cpu-clock instead".to_owned());
}
