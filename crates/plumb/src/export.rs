//! `plumb export`

use std::io::{self, IsTerminal, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use clap::{Args, ValueEnum};
use plumb_analysis::tables::Tables;
use plumb_analysis::{Chosen, Detail, Graph, NamedStacks, Sites};
use plumb_model::attr::field;
use plumb_model::record::kind;
use plumb_model::text::{base_name, printable};
use plumb_pipeline::{FoldOptions, Profile};
use plumb_web::Lines;

use crate::fleet::query::StoreArguments;
use crate::html::PageArguments;
use crate::input::{IdleArguments, InputArguments};
use crate::output;
use crate::selection::Selection;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Format {
    /// A line for each stack: its names from the root, and its period
    Folded,
    /// An interactive flame graph
    Svg,
    /// A report for a web browser, in one file
    Html,
    /// For pprof
    Pprof,
    /// For the Firefox Profiler
    Firefox,
    /// For speedscope
    Speedscope,
    /// A flame chart of each thread, for Perfetto and Chrome
    Chrome,
    /// For KCachegrind and callgrind_annotate
    Callgrind,
    /// A row for each sample, for DuckDB and data frames
    Parquet,
}

impl Format {
    fn needs_samples(self) -> bool {
        !matches!(self, Self::Folded | Self::Svg)
    }

    fn needs_times(self) -> bool {
        matches!(self, Self::Firefox | Self::Chrome)
    }

    fn holds_one_event(self) -> bool {
        matches!(self, Self::Folded | Self::Svg | Self::Chrome)
    }

    fn holds_lines(self) -> bool {
        matches!(self, Self::Pprof | Self::Firefox | Self::Callgrind | Self::Parquet)
    }

    fn is_binary(self) -> bool {
        matches!(self, Self::Pprof | Self::Parquet)
    }
}

#[derive(Args)]
#[command(mut_arg("dsos", |dsos| dsos.short('d')))]
pub struct Arguments {
    #[arg(long)]
    format: Format,
    /// The file to write
    #[arg(short, long, value_name = "FILE", default_value = "-")]
    output: PathBuf,
    /// The event to export [default: all, or where the format holds one, the first that has samples]
    #[arg(short, long, value_name = "NAME")]
    event: Option<String>,
    /// Leave out source files and lines, which take time to look up
    #[arg(long)]
    without_lines: bool,
    #[command(flatten)]
    page: PageArguments,
    #[command(flatten)]
    idle: IdleArguments,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    input: InputArguments,
    #[command(flatten)]
    part: StoreArguments,
}

pub fn run(arguments: Arguments) -> Result<()> {
    let (format, path) = (arguments.format, &arguments.output);
    ensure!(
        !(format.is_binary() && path == Path::new("-") && io::stdout().is_terminal()),
        "this format is binary, and stdout is a terminal; name a file with -o"
    );
    ensure!(
        format == Format::Html || !arguments.page.no_source,
        "--no-source is for --format html; no other format holds source text"
    );
    let filter = arguments.selection.filter()?;
    let mut input = arguments.input.open_part(&arguments.input.file.path(), &arguments.part)?;
    ensure_distinct(Path::new(&input.name), path)?;
    ensure!(
        format != Format::Callgrind || input.recording().call_graph().is_none(),
        "{} is in that format already, and a copy would lack its calls",
        input.name
    );
    let selects_ids = !filter.pids.is_empty() || !filter.tids.is_empty();
    let fold = FoldOptions {
        max_frames: arguments.input.max_frames(),
        hides_idle: !arguments.idle.show_idle && !selects_ids && filter.comms.is_empty(),
        merges_unmapped: matches!(format, Format::Folded | Format::Svg),
        by_thread: selects_ids || format.needs_samples(),
        keeps_samples: format.needs_samples(),
        ..FoldOptions::default()
    };
    let window = arguments.selection.window(input.recording())?;
    let profile = input.fold(window.clone(), fold)?;
    let timeline =
        if format == Format::Html { crate::html::timeline(&input, window)? } else { None };
    let (objects, events) = (&*input.objects, profile.recording.events());

    let mut chosen = Chosen::new(&profile, objects, &filter);
    let mut event = 0;
    if (format.holds_one_event() || arguments.event.is_some())
        && let Some(index) = choose_event(&profile, arguments.event.as_deref())?
    {
        (chosen, event) = (chosen.of_event(&profile, index), index);
    }
    let mut samples = 0;
    for row in profile.rows().filter(|row| chosen.has(row)) {
        let event = &events[profile.contexts[row.context as usize].event as usize];
        ensure!(
            event.attr.samples(field::TIME) || !format.needs_times(),
            "this format needs times, and the event '{}' has none; {}export to speedscope or pprof",
            event.name,
            if profile.recording.imported.is_some() { "" } else { "record with -T, or " }
        );
        samples += row.weight.samples;
    }
    if samples == 0 {
        input.warn(&profile.summary, &profile.stacks);
        ensure!(profile.summary.count(kind::SAMPLE) == 0, input.all_filtered());
        bail!("{} has no samples", input.name);
    }

    let detail = Detail {
        inlines: arguments.input.inlines(&profile.recording),
        lines: format.holds_lines() && !arguments.without_lines,
    };
    let stacks = || NamedStacks::of(&profile, &Sites::new(&profile, objects, detail), &chosen);
    let tables = || Tables::new(&profile, objects, Some(detail), &chosen);
    let (event, title) = (&events[event], &printable(base_name(&input.name).as_bytes()));
    let write = |out: &mut (dyn Write + Send)| match format {
        Format::Folded => plumb_export::write_folded(&stacks(), out),
        Format::Svg => plumb_export::write_flame_graph(&stacks(), event, "Flame Graph", out),
        Format::Html => {
            let lines = if arguments.without_lines { Lines::None } else { Lines::Everywhere };
            let sites = Sites::new(&profile, objects, detail);
            arguments.page.write(&profile, &sites, &chosen, timeline.as_ref(), lines, out)
        }
        Format::Pprof => plumb_export::write_pprof(&tables(), out),
        Format::Firefox => plumb_export::write_firefox(&tables(), title, out),
        Format::Speedscope => plumb_export::write_speedscope(&tables(), title, out),
        Format::Chrome => plumb_export::write_chrome(&tables(), event, out),
        Format::Callgrind => plumb_export::write_callgrind(&tables(), title, out),
        #[cfg(feature = "parquet")]
        Format::Parquet => plumb_export::write_parquet(&tables(), out),
        #[cfg(not(feature = "parquet"))]
        Format::Parquet => {
            Err(std::io::Error::other("this plumb was built without the feature parquet"))
        }
    };
    // On one screen, the text would tear the spinner.
    let progress = (path != Path::new("-")).then(|| output::spinner("exporting", samples));
    let written = output::write_to(path, write);
    drop(progress);
    if format != Format::Html {
        Graph::caveats(&profile.recording, true).first().into_iter().for_each(output::say);
    }
    input.warn(&profile.summary, &profile.stacks);
    output::leave_to_exit((profile, input));
    written
}

/// Refuses to write a result over the recording that it comes from.
pub fn ensure_distinct(recording: &Path, result: &Path) -> Result<()> {
    let identity = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
    let is_same = recording == result
        || identity(recording).is_some_and(|file| Some(file) == identity(result));
    ensure!(!is_same, "{} is the recording itself; name another file to write", result.display());
    Ok(())
}

/// The event of that name, or else the first that was sampled. `None` if none was.
pub fn choose_event(profile: &Profile, name: Option<&str>) -> Result<Option<usize>> {
    let events = profile.recording.events();
    let mut is_sampled = vec![false; events.len()];
    profile.contexts.iter().for_each(|context| is_sampled[context.event as usize] = true);
    let sampled: Vec<usize> = (0..events.len()).filter(|&event| is_sampled[event]).collect();
    let names = sampled.iter().map(|&event| &*events[event].name).collect::<Vec<_>>().join(", ");
    let Some(name) = name else {
        if let [first, _, ..] = sampled[..] {
            output::say(format_args!(
                "showing {}; `plumb export --event` chooses among {names}",
                events[first].name
            ));
        }
        return Ok(sampled.first().copied());
    };
    let without_modifiers = |event: &&usize| {
        events[**event].name.split_once(':').is_some_and(|(plain, _)| plain == name)
    };
    let found = sampled
        .iter()
        .find(|&&event| events[event].name == name)
        .or_else(|| sampled.iter().find(without_modifiers));
    found.copied().map(Some).with_context(|| {
        format!("there are no samples of an event '{name}'; the recording has: {names}")
    })
}
