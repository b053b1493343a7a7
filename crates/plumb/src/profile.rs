//! `plumb profile`

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::Args;
use plumb_analysis::{Detail, Health, NamedStacks, Sites, hottest_functions};
use plumb_pipeline::{FoldOptions, Inlines};
use plumb_pmu::Stacks;
use plumb_render::{HealthText, HottestText};
use plumb_symbols::SymbolOptions;
use plumb_web::Lines;

use crate::capture::Capture;
use crate::export::{choose_event, ensure_distinct};
use crate::html::PageArguments;
use crate::input::{DEFAULT_FILE, IdleArguments, Input};
use crate::output;
use crate::sampling::Sampling;
use crate::storage::Storage;
use crate::symbol_files::default_symbols;
use crate::target::status_of;

/// How many causes of ill health are listed.
const FINDINGS: usize = 4;

#[derive(Args)]
pub struct Arguments {
    /// Where to keep the recording. An existing one is kept as FILE.old
    #[arg(short, long, value_name = "FILE", default_value = DEFAULT_FILE)]
    output: PathBuf,
    /// Where to write the HTML report
    #[arg(long, value_name = "FILE", default_value = "profile.html")]
    html: PathBuf,
    #[command(flatten)]
    page: PageArguments,
    /// Also write a flame graph, as SVG
    #[arg(long, value_name = "FILE")]
    flamegraph: Option<PathBuf>,
    /// How many functions to list
    #[arg(long, value_name = "COUNT", default_value_t = 15)]
    top: usize,
    #[command(flatten)]
    idle: IdleArguments,
    #[command(flatten)]
    sampling: Sampling,
}

pub fn run(arguments: Arguments) -> Result<ExitCode> {
    let Arguments { output: path, html, page, flamegraph, top, idle, sampling } = arguments;
    let is_special = path == Path::new("-") || path.metadata().is_ok_and(|file| !file.is_file());
    ensure!(!is_special, "profile reads its recording back, so -o must name a plain file");
    ensure_distinct(&path, &html)?;
    // The run may be long, and not to be had again.
    for file in flamegraph.iter().chain([&html]) {
        let directory = file.parent().filter(|directory| *directory != Path::new(""));
        ensure!(
            directory.is_none_or(Path::is_dir),
            "cannot write {}: its directory does not exist",
            file.display()
        );
    }
    if let Some(flamegraph) = &flamegraph {
        ensure_distinct(&path, flamegraph)?;
        ensure!(
            *flamegraph != html || html == Path::new("/dev/null"),
            "--html and --flamegraph both name {}; give each a file of its own",
            html.display()
        );
    }
    ensure!(
        !sampling.target.is_empty(),
        "name a command to profile, or a process with -p, or the whole machine with -a"
    );
    let (target, options) =
        sampling.resolve(sampling.call_graph.unwrap_or(Stacks::Copied(Stacks::DEFAULT_COPY)))?;
    let storage = Storage { path: path.clone(), ..Storage::default() };
    let captured = Capture::new(target, &options, Default::default(), &storage)?.run()?;
    // A signal is the usual way to end a profile of something that runs on.
    let exit_code = if captured.ending.signal.is_some() {
        ExitCode::SUCCESS
    } else {
        status_of(&captured.ending).into()
    };

    let mut input = Input::open(&path, SymbolOptions { held: captured.held, ..default_symbols() })?;
    let profile = input.fold(
        Default::default(),
        FoldOptions {
            max_frames: usize::MAX,
            hides_idle: !idle.show_idle,
            by_thread: true,
            keeps_samples: true,
            ..FoldOptions::default()
        },
    )?;
    let sites = Sites::new(
        &profile,
        &input.objects,
        Detail { inlines: Inlines::default_for(&profile.recording), lines: false },
    );
    let health = Health::new(&profile, &sites);
    // The health report tells of stacks.
    input.warn(&profile.summary, &Default::default());
    let Some(index) = choose_event(&profile, None)? else {
        output::say(
            "no samples: the program used too little CPU time; give it more work, or raise -F",
        );
        return Ok(exit_code);
    };

    let event = &profile.recording.events()[index];
    let timeline = crate::html::timeline(&input, Default::default())?;
    // The files come first, so that a reader who stops listening still gets them.
    let written = output::write_to(&html, |out| {
        page.write(&profile, &sites, &Default::default(), timeline.as_ref(), Lines::InUserCode, out)
    });
    let drawn = flamegraph.iter().try_for_each(|file| {
        let stacks = NamedStacks::new(&profile, &sites, index);
        output::write_to(file, |out| {
            plumb_export::write_flame_graph(&stacks, event, "Flame Graph", out)
        })
    });
    let functions = hottest_functions(&profile, &sites, index);
    output::print(format_args!(
        "{}\n{}",
        HottestText { event, functions: &functions, limit: top, health: &health },
        HealthText { health: &health, limit: FINDINGS }
    ))?;
    written.and(drawn)?;
    let graph = flamegraph.map(|file| format!(", the flame graph {}", file.display()));
    output::say(format_args!(
        "wrote the report {}{} and the recording {}",
        html.display(),
        graph.unwrap_or_default(),
        path.display()
    ));
    Ok(exit_code)
}
