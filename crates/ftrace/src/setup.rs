//! The settings of each tracer.
//!
//! They are undone in reverse. So the tracer is chosen last, and never runs without its filters.

use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;

use crate::place::Place;
use crate::thread_names::has_kernels_ids;
use crate::{Error, Options, Pace, Tracer};

/// The clock of `plumb record`, which all CPUs share.
pub(crate) const CLOCK: &str = "perf";
const CLOCKS_OF_NANOSECONDS: [&str; 7] =
    ["local", "global", "perf", "mono", "mono_raw", "boot", "tai"];
/// The function tracers can fill the kernel's usual buffer in a few milliseconds.
const FUNCTION_BUFFER_KIB: u64 = 8 << 10;
const ALL_FUNCTION_BUFFERS_KIB: u64 = 256 << 10;
const USUAL_BUFFER_KIB: u64 = 1408;
const USUAL_HWLAT_THRESHOLD: &str = "10";

/// Leaves the tracer ready, with recording off. Returns its pace, as the kernel has it.
pub(crate) fn set_up(place: &mut Place, options: &Options) -> Result<Pace, Error> {
    let tracer = options.tracer;
    place.restore(&place.own("tracing_on"), &place.read(&place.own("tracing_on"))?)?;
    place.write(&place.own("tracing_on"), 0)?;
    if tracer != Tracer::Function || options.has_stacks {
        place.claim_shared_settings()?;
    }
    set_buffers(place, options)?;
    if !matches!(tracer, Tracer::Function | Tracer::Block) {
        place.set("tracing_thresh", options.pace.threshold.unwrap_or(0))?;
    }
    let mut pace = options.pace;
    match tracer {
        Tracer::Function => {
            // All instances can share these, so one that is on is another user's.
            place.require_value("options/func_stack_trace", "0")?;
            place.require_value("options/func-no-repeats", "0")?;
            choose_calls(place, options)?;
            place.set_option("func_stack_trace", options.has_stacks)?;
        }
        Tracer::Graph => {
            choose_calls(place, options)?;
            shape_graph(place, options)?;
        }
        Tracer::Wakeup | Tracer::RealTimeWakeup | Tracer::DeadlineWakeup => {
            // Even in an instance, the kernel times a wait by the top level's clock.
            if !CLOCKS_OF_NANOSECONDS.contains(&&place.setting("trace_clock")?[..]) {
                return Err(Error::InUse { file: "trace_clock".into(), clear: "local" });
            }
            // Tracing every function would make the waits several times longer.
            let has_calls = !options.functions.is_empty() || !options.omitted_functions.is_empty();
            place.set_option("function-trace", has_calls)?;
            place.set_option("display-graph", false)?;
            set_plain_text(place)?;
            if has_calls {
                choose_functions(place, options)?;
            }
        }
        Tracer::Hwlat => {
            // Before Linux 5.14 there is no other.
            if place.has("hwlat_detector/mode") {
                place.set("hwlat_detector/mode", "round-robin")?;
            }
            set_pace(place, &mut pace, ["hwlat_detector/window", "hwlat_detector/width"], 2)?;
        }
        Tracer::Osnoise => {
            set_workload(place, options)?;
            set_pace(place, &mut pace, ["osnoise/period_us", "osnoise/runtime_us"], 1)?;
        }
        Tracer::Timerlat => {
            const PERIOD: &str = "osnoise/timerlat_period_us";
            set_workload(place, options)?;
            pace.period.map_or(Ok(()), |period| place.set(PERIOD, period))?;
            pace.period = Some(place.number(PERIOD)?);
        }
        Tracer::Block => {
            set_plain_text(place)?;
            options.devices.iter().try_for_each(|device| enable_device(place, device))?;
        }
    }
    choose_tracer(place, tracer)?;
    if tracer == Tracer::Hwlat {
        // It keeps the threshold that it ends with, for its next user.
        if pace.threshold.is_some() {
            place.restore("tracing_thresh", USUAL_HWLAT_THRESHOLD)?;
        }
        pace.threshold = Some(place.number("tracing_thresh")?);
    }
    Ok(pace)
}

fn choose_tracer(place: &mut Place, tracer: Tracer) -> Result<(), Error> {
    place.set_own("current_tracer", tracer.name()).map_err(|error| match error {
        Error::Refused { cause, .. } if cause.kind() == ErrorKind::ResourceBusy => {
            Error::Busy(tracer)
        }
        other => other,
    })?;
    // These start to measure at once, and stop only when recording goes from on to off.
    if tracer.is_of_wakeups() || matches!(tracer, Tracer::Osnoise | Tracer::Timerlat) {
        place.write(&place.own("tracing_on"), 1)?;
        place.write(&place.own("tracing_on"), 0)?;
        place.write(&place.own("trace"), "")?;
    }
    if tracer.is_of_wakeups() {
        place.write(&place.own("tracing_max_latency"), 0)?;
    }
    Ok(())
}

fn set_buffers(place: &mut Place, options: &Options) -> Result<(), Error> {
    place.set_own("trace_clock", CLOCK)?;
    // Only then does the kernel mark where events were lost.
    place.set_option("overwrite", true)?;
    let mask = cpu_mask(options.cpus.as_ref().unwrap_or(&place.cpus));
    place.set_own("tracing_cpumask", mask)?;

    let share = ALL_FUNCTION_BUFFERS_KIB / place.cpus.len().max(1) as u64;
    let usual = Some(share.clamp(USUAL_BUFFER_KIB, FUNCTION_BUFFER_KIB))
        .filter(|_| options.tracer.is_of_functions());
    let Some(size) = options.buffer_size.map(|bytes| bytes.div_ceil(1024)).or(usual) else {
        return Ok(());
    };
    let mut files = vec![place.own("buffer_size_kb")];
    // The CPUs' sizes differ, and so each has to be noted.
    if place.read(&files[0])? == "X" {
        let own = |cpu| place.own(&format!("per_cpu/cpu{cpu}/buffer_size_kb"));
        files = place.cpus.iter().map(own).collect();
    }
    files.iter().try_for_each(|file| place.set(file, size)).map_err(|error| match error {
        Error::Refused { cause, .. } if cause.kind() == ErrorKind::OutOfMemory => {
            Error::NoMemory(size)
        }
        other => other,
    })
}

/// In words of 32 bits, the highest first.
fn cpu_mask(cpus: &[u32]) -> String {
    let mut words = vec![0u32; cpus.iter().max().map_or(0, |last| *last as usize / 32) + 1];
    cpus.iter().for_each(|cpu| words[*cpu as usize / 32] |= 1 << (cpu % 32));
    words.iter().rev().map(|word| format!("{word:x}")).collect::<Vec<_>>().join(",")
}

fn choose_functions(place: &mut Place, options: &Options) -> Result<(), Error> {
    if place.read("/proc/sys/kernel/ftrace_enabled").is_ok_and(|setting| setting == "0") {
        return Err(Error::SwitchedOff);
    }
    place.list_functions(&place.own("set_ftrace_filter"), &options.functions)?;
    place.list_functions(&place.own("set_ftrace_notrace"), &options.omitted_functions)
}

fn choose_calls(place: &mut Place, options: &Options) -> Result<(), Error> {
    choose_functions(place, options)?;
    let list = |place: &mut Place, file: &str, tids: &[i32]| {
        place.restore(&place.own(file), "")?;
        place.write(&place.own(file), tids.iter().map(|tid| format!("{tid} ")).collect::<String>())
    };
    place.set_option("function-fork", options.inherits)?;
    let is_of_all_functions = options.functions.is_empty() && options.graph.roots.is_empty();
    match &options.threads {
        Some(_) if !has_kernels_ids() => Err(Error::InContainer),
        Some(tids) => list(place, "set_ftrace_pid", tids),
        // Reading a page would then fill the next one.
        None if is_of_all_functions && has_kernels_ids() && place.has("set_ftrace_notrace_pid") => {
            list(place, "set_ftrace_notrace_pid", &[std::process::id() as i32])
        }
        None => Ok(()),
    }
}

fn shape_graph(place: &mut Place, Options { graph, .. }: &Options) -> Result<(), Error> {
    for (list, patterns) in
        [("set_graph_function", &graph.roots), ("set_graph_notrace", &graph.pruned)]
    {
        place.require_empty(list)?;
        place.list_functions(list, patterns)?;
    }
    place.set("max_graph_depth", graph.depth.unwrap_or(0))?;
    // With it, entries have another format.
    place.set_option("funcgraph-retaddr", false)?;
    place.set_option("sleep-time", !graph.omits_sleep)?;
    place.set_option("funcgraph-irqs", !graph.omits_interrupts)
}

/// For the tracers whose text is the kernel's. An instance starts with the top level's options.
fn set_plain_text(place: &mut Place) -> Result<(), Error> {
    ["raw", "hex", "bin", "verbose"].iter().try_for_each(|name| place.set_option(name, false))?;
    place.set_option("context-info", true)
}

/// Without a runtime of its own, a new period is measured for one part in `parts`.
fn set_pace(
    place: &mut Place,
    pace: &mut Pace,
    [period_file, runtime_file]: [&str; 2],
    parts: u64,
) -> Result<(), Error> {
    let period = pace.period.map_or_else(|| place.number(period_file), Ok)?;
    if let Some(runtime) = pace.runtime.or(pace.period.map(|period| period.div_ceil(parts))) {
        if runtime > period || runtime == period && parts > 1 {
            return Err(Error::RuntimeTooLong(period));
        }
        // The kernel checks each against the other, also on the way back.
        place.set(runtime_file, 1)?;
        place.set(period_file, period)?;
        place.set(runtime_file, runtime)?;
    }
    (pace.period, pace.runtime) = (Some(period), Some(place.number(runtime_file)?));
    Ok(())
}

fn set_workload(place: &mut Place, options: &Options) -> Result<(), Error> {
    let cpus = options.cpus.as_ref().unwrap_or(&place.cpus).iter().map(u32::to_string);
    place.set("osnoise/cpus", cpus.collect::<Vec<_>>().join(","))?;
    // These would end the recording at the first long delay.
    place.set("osnoise/stop_tracing_us", 0)?;
    place.set("osnoise/stop_tracing_total_us", 0)
}

fn enable_device(place: &mut Place, path: &Path) -> Result<(), Error> {
    let device = path.display().to_string();
    let node = fs::metadata(Path::new("/dev").join(path)).or_else(|_| fs::metadata(path));
    let Some(node) = node.ok().filter(|node| node.file_type().is_block_device()) else {
        return Err(Error::NoDevice(device));
    };
    let (major, minor) = (rustix::fs::major(node.rdev()), rustix::fs::minor(node.rdev()));
    let file = format!("/sys/dev/block/{major}:{minor}/trace/enable");
    match place.number(&file)? {
        0 => place.set(&file, 1),
        _ => Err(Error::DeviceInUse { device, file }),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_mask_has_a_word_for_each_32_cpus() {
        assert_eq!(super::cpu_mask(&[0, 4]), "11");
        assert_eq!(super::cpu_mask(&[31, 65]), "2,0,80000000");
    }
}
