//! `plumb script`

use std::sync::Arc;

use anyhow::Result;
use clap::Args;
use plumb_analysis::Detail;
use plumb_export::{JsonLineOptions, JsonLines};
use plumb_model::feature::AUXTRACE;
use plumb_model::record::kind;
use plumb_pipeline::{Delivery, Options, Preload, StackCounts};
use plumb_render::script::{FieldChoice, ScriptOptions, Scripter, TimeBase};

use crate::header::HeaderArguments;
use crate::input::{InputArguments, worker_count};
use crate::output;
use crate::selection::Selection;

#[derive(Args)]
pub struct Arguments {
    /// The fields to print, or with + and - the changes to the usual ones: comm, pid, tid, cpu,
    /// time, tod, period, event, trace, ip, sym, symoff, dso, addr, srcline, misc, iregs, uregs, insn,
    /// insnlen, brstack, brstacksym, brstackoff, flags, callindent, synth, weight, ins_lat, data_src, phys_addr
    #[arg(short = 'F', long, value_name = "LIST", allow_hyphen_values = true)]
    fields: Vec<String>,
    /// Print each sample's own address in place of its stack
    #[arg(short = 'G', long)]
    hide_call_graph: bool,
    /// Print times to the nanosecond
    #[arg(long)]
    ns: bool,
    /// Print the time since the line before
    #[arg(long, conflicts_with = "reltime")]
    deltatime: bool,
    /// Print the time since the first line
    #[arg(long)]
    reltime: bool,
    /// Also print when threads start, get a name and end
    #[arg(long)]
    show_task_events: bool,
    /// Also print new mappings
    #[arg(long)]
    show_mmap_events: bool,
    /// Also print context switches
    #[arg(long)]
    show_switch_events: bool,
    /// Also print where samples were lost
    #[arg(long)]
    show_lost_events: bool,
    /// Print each sample as a JSON object, with all that it has
    #[arg(long, conflicts_with_all = [
        "fields", "ns", "deltatime", "reltime", "show_task_events", "show_mmap_events",
        "show_switch_events", "show_lost_events", "header", "header_only", "show_info",
    ])]
    json: bool,
    /// With --json, leave out source files and lines, which take time to look up
    #[arg(long, requires = "json")]
    without_lines: bool,
    /// Print every instruction of a hardware trace
    #[arg(long, group = "tracing", conflicts_with_all = ["json", "no_itrace"])]
    insn_trace: bool,
    /// Print its calls, indented by their depth
    #[arg(long, group = "tracing", conflicts_with_all = ["json", "no_itrace"])]
    call_trace: bool,
    /// Print its calls and returns
    #[arg(long, group = "tracing", conflicts_with_all = ["json", "no_itrace"])]
    call_ret_trace: bool,
    /// Lengthen stacks that filled the branch records, from earlier samples
    #[arg(long, conflicts_with = "json")]
    stitch_lbr: bool,
    #[command(flatten)]
    header: HeaderArguments,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    input: InputArguments,
}

pub fn run(mut arguments: Arguments) -> Result<()> {
    if arguments.json {
        return print_json(&arguments);
    }
    let mut fields = FieldChoice::default();
    arguments.fields.iter().try_for_each(|list| fields.apply(list))?;
    let preset = arguments.tracing_preset();
    if let Some((letters, changes)) = preset {
        fields.apply(changes)?;
        arguments.input.itrace.get_or_insert(letters.parse()?);
    }
    let filter = arguments.selection.filter()?;
    let mut input =
        arguments.input.open_as_stored(&arguments.input.file.path(), &Default::default())?;
    arguments.header.print_if_wanted(input.recording())?;
    if arguments.header.header_only {
        return Ok(());
    }
    input.refuse_sums()?;
    let decoded = arguments.input.decode_trace(&mut input, "cwe".parse()?)?;
    let recording = Arc::clone(input.recording());
    if arguments.stitch_lbr {
        crate::report::hardware::ensure_stitchable(&recording)?;
    }

    let shown: [(bool, &[u32]); 5] = [
        (
            decoded.is_none_or(|wanted| wanted.errors)
                && recording.layout.features.contains(&AUXTRACE),
            &[kind::AUXTRACE_ERROR],
        ),
        (arguments.show_task_events, &[kind::COMM, kind::FORK, kind::EXIT]),
        (arguments.show_mmap_events, &[kind::MMAP, kind::MMAP2]),
        (arguments.show_switch_events, &[kind::SWITCH, kind::SWITCH_CPU_WIDE]),
        (arguments.show_lost_events, &[kind::LOST]),
    ];
    let script = ScriptOptions {
        fields,
        hides_stacks: arguments.hide_call_graph,
        max_frames: arguments.input.max_frames(),
        inlines: arguments.input.inlines(&recording),
        nanoseconds: arguments.ns || preset.is_some(),
        stitches: arguments.stitch_lbr,
        time_base: match (arguments.deltatime, arguments.reltime) {
            (true, _) => TimeBase::Previous,
            (_, true) => TimeBase::First,
            _ => TimeBase::Clock,
        },
        record_kinds: shown
            .into_iter()
            .filter(|(is_shown, _)| *is_shown)
            .flat_map(|(_, kinds)| kinds)
            .copied()
            .collect(),
        filter,
    };
    script.check(&recording)?;
    let options = Options {
        delivery: if script.record_kinds.is_empty() {
            Delivery::Samples
        } else {
            Delivery::SamplesAndRecords
        },
        preload: script.preload(&recording),
        window: arguments.selection.window(&recording)?,
        workers: if script.time_base == TimeBase::Clock && !script.stitches {
            worker_count()
        } else {
            1
        },
        ..Options::default()
    };
    let objects = Arc::clone(&input.objects);
    let (workers, summary) = input.print(&options, || Scripter::new(&script, &objects))?;
    let mut stacks = StackCounts::default();
    workers.iter().for_each(|worker| stacks.merge(worker.stack_counts()));
    input.warn(&summary, &stacks);
    output::leave_to_exit((workers, input));
    Ok(())
}

impl Arguments {
    /// The value of `--itrace` and the changes to the fields that a flag stands for.
    fn tracing_preset(&self) -> Option<(&'static str, &'static str)> {
        let presets = [
            (self.insn_trace, "i1ie", "+insn,-event,-period"),
            (self.call_trace, "cwe", "+callindent,-ip,-addr,-event,-period"),
            (self.call_ret_trace, "crwe", "+callindent,+flags,-ip,-addr,-event,-period"),
        ];
        presets
            .into_iter()
            .find(|(is_given, ..)| *is_given)
            .map(|(_, letters, fields)| (letters, fields))
    }
}

fn print_json(arguments: &Arguments) -> Result<()> {
    let filter = arguments.selection.filter()?;
    let mut input = arguments.input.open()?;
    input.refuse_sums()?;
    let inlines = arguments.input.inlines(input.recording());
    let json = JsonLineOptions {
        detail: Detail { inlines, lines: !arguments.without_lines },
        max_frames: if arguments.hide_call_graph { 0 } else { arguments.input.max_frames() },
        filter,
    };
    let options = Options {
        delivery: Delivery::Samples,
        preload: Preload::KernelSymbols,
        window: arguments.selection.window(input.recording())?,
        workers: worker_count(),
        ..Options::default()
    };
    let objects = Arc::clone(&input.objects);
    let (workers, summary) = input.print(&options, || JsonLines::new(&json, &objects))?;
    let mut stacks = StackCounts::default();
    workers.iter().for_each(|worker| stacks.merge(&worker.resolver.counts));
    input.warn(&summary, &stacks);
    output::leave_to_exit((workers, input));
    Ok(())
}
