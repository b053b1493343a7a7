//! `plumb diff`

use std::collections::BTreeMap;
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use clap::{Args, ValueEnum};
use plumb_analysis::diff::{self, Method, Table};
use plumb_analysis::report::{self, Column, Grouping, Key, Metric, Report, Value};
use plumb_analysis::{Detail, NamedStacks, Sites};
use plumb_export::Differential;
use plumb_model::text::percent;
use plumb_pipeline::{FoldOptions, Profile};
use plumb_render::{DiffLayout, DiffText, row_name};
use plumb_symbols::Origin;

use crate::config::Config;
use crate::export::ensure_distinct;
use crate::fleet::query::{BaselineArguments, StoreArguments, is_store};
use crate::input::{DEFAULT_FILE, IdleArguments, Input, InputArguments};
use crate::output;
use crate::report::Percentage;
use crate::report::columns::Request;
use crate::selection::Selection;

/// The exit status when `--fail-above` finds a rise. Errors give 1, and wrong flags 2.
const RISE_STATUS: u8 = 3;

#[derive(Args)]
#[command(
    mut_arg("comms", |comms| comms.short('C')),
    mut_arg("cpu", |cpu| cpu.short(None)),
    mut_arg("dsos", |dsos| dsos.short('d')),
    mut_arg("time", |time| time.help("Only these times: parts such as 10%/2, or START,STOP in seconds for each file, with : between files")),
    mut_arg("input", |input| input.value_name("STORE").help("A store, to compare two parts of it: the baseline is chosen by the flags --old-*")),
)]
pub struct Arguments {
    /// The baseline, then those to compare with it [default: perf.data.old perf.data]
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// What to work out: delta or delta-abs of percentages, ratio or wdiff:W1,W2 of periods [default: delta-abs]
    #[arg(short, long, value_name = "METHOD")]
    compute: Option<Method>,
    /// Show only entries that the baseline and another file both have
    #[arg(short, long)]
    baseline_only: bool,
    /// Show how each result is worked out
    #[arg(short = 'F', long)]
    formula: bool,
    /// Show periods
    #[arg(short, long)]
    period: bool,
    /// Sort by the results of this file, or for 0 by the baseline [default: 1]
    #[arg(short, long, value_name = "NUMBER")]
    order: Option<usize>,
    /// The keys that pair entries: comm, pid, tid, dso, symbol, cpu, srcline, srcfile, parent
    /// [default: dso,symbol]
    #[arg(short, long, value_name = "KEYS")]
    sort: Option<String>,
    /// What percentages are of, when there are filters [default: absolute]
    #[arg(long, value_name = "BASE")]
    percentage: Option<Percentage>,
    /// Put this between columns
    #[arg(short = 't', long, value_name = "TEXT", allow_hyphen_values = true, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    field_separator: Option<String>,
    /// Add a column that marks the changes which exceed sampling noise [default: on a terminal]
    #[arg(long, overrides_with = "no_mark")]
    mark: bool,
    /// Keep to perf's columns
    #[arg(long)]
    no_mark: bool,
    /// Exit with status 3 if an entry rose beyond noise, and by more than this percentage of the
    /// whole: in share, or with -c ratio or wdiff, or for Valgrind's counts, in period
    #[arg(long, value_name = "PERCENT", value_parser = parse_limit)]
    fail_above: Option<f64>,
    /// Also draw the second file's flame graph as an SVG, coloured by what changed
    #[arg(long, value_name = "FILE")]
    flame_graph: Option<PathBuf>,
    /// Print only the entries, and no warnings
    #[arg(short, long)]
    quiet: bool,
    /// Has no effect: modules' symbols are always loaded
    #[arg(short, long)]
    modules: bool,
    #[command(flatten)]
    idle: IdleArguments,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    input: InputArguments,
    #[command(flatten)]
    part: StoreArguments,
    #[command(flatten)]
    baseline: BaselineArguments,
}

fn parse_limit(text: &str) -> Result<f64> {
    let number = text.strip_suffix('%').unwrap_or(text).parse().ok();
    number.filter(|limit: &f64| limit.is_finite() && *limit >= 0.0).context("give a number from 0")
}

/// One of the files, summed.
struct Side {
    input: Input,
    profile: Profile,
    report: Report,
}

pub fn run(mut arguments: Arguments, config: &Config) -> Result<ExitCode> {
    let paths = arguments.paths()?;
    let options = arguments.report_options(config)?;
    let method = arguments.compute.or_else(|| config.parsed("diff.compute", str::parse));
    let mut comparison = diff::Options {
        method: method.unwrap_or_default(),
        order: arguments.order.or_else(|| config.parsed("diff.order", str::parse)).unwrap_or(1),
        needs_pair: arguments.baseline_only,
    };
    ensure!(
        comparison.order < paths.len(),
        "--order takes a file's number, from 0 to {}",
        paths.len() - 1
    );
    if let Some(graph) = &arguments.flame_graph {
        ensure!(paths.len() == 2, "--flame-graph compares two files, not {}", paths.len());
        ensure!(graph != Path::new("-"), "the table goes to stdout; give --flame-graph a file");
        let filter = &options.filter;
        ensure!(
            !filter.selects_code()
                && filter.comms.is_empty()
                && filter.pids.is_empty()
                && filter.tids.is_empty(),
            "--flame-graph draws all stacks; of the filters, only --time and --cpu go with it"
        );
        paths.iter().try_for_each(|path| ensure_distinct(path, graph))?;
    }
    let times = times_by_file(arguments.selection.time.as_deref(), paths.len())?;
    let (mut sides, mut baseline) = (Vec::new(), arguments.baseline.applied_to(&arguments.part));
    for (path, time) in paths.iter().zip(times) {
        arguments.selection.time = time;
        sides.push(match baseline.take() {
            Some(part) => arguments.read(path, &part, &options).context("for the baseline")?,
            None => arguments.read(path, &arguments.part, &options)?,
        });
    }

    // Shares would let a program pass in which everything grew alike.
    let is_exact =
        |side: &Side| side.profile.recording.events().iter().any(|it| it.attr.is_exact());
    if method.is_none() && arguments.fail_above.is_some() && sides.iter().all(is_exact) {
        comparison.method = Method::Ratio;
    }
    let files: Vec<_> = sides.iter().map(|side| (&*side.profile.recording, &side.report)).collect();
    let tables = diff::compare(&files, comparison);
    let warnings = check_pairing(&tables, &sides, &options)?;
    output::warn(warnings.into_iter().filter(|_| !arguments.quiet));
    ensure!(
        arguments.fail_above.is_none() || tables.iter().any(|table| !table.rows.is_empty()),
        "no sample passes the filters, so --fail-above has nothing to judge; check their spelling"
    );
    if let Some(path) = &arguments.flame_graph {
        arguments.draw(path, &tables, &sides, &options)?;
    }
    let layout = DiffLayout {
        files: paths.iter().map(|path| output::printable_path(path)).collect(),
        separator: arguments.field_separator.clone(),
        shows_periods: arguments.period,
        shows_formulas: arguments.formula,
        shows_marks: arguments.mark || (!arguments.no_mark && io::stdout().is_terminal()),
        is_quiet: arguments.quiet,
    };
    let printed = output::print(DiffText { tables: &tables, options: &options, layout: &layout });
    let has_risen =
        arguments.fail_above.is_some_and(|limit| tell_rises(&tables, &layout.files, limit));
    output::leave_to_exit(sides);
    // A reader that leaves early, as `head` does, must not open the gate.
    match printed {
        Err(cause) if !has_risen || !output::is_closed_pipe(&cause) => Err(cause),
        _ => Ok(if has_risen { RISE_STATUS.into() } else { ExitCode::SUCCESS }),
    }
}

impl Arguments {
    fn paths(&self) -> Result<Vec<PathBuf>> {
        let only =
            self.input.file.input.as_ref().or(self.files.first().filter(|_| self.files.len() == 1));
        if let Some(store) = only.filter(|path| is_store(path)) {
            ensure!(
                self.files.len() + usize::from(self.input.names_a_file()) == 1,
                "give a store with -i, or what to compare without it, but not both"
            );
            ensure!(
                self.baseline.applied_to(&self.part).is_some(),
                "choose the baseline in the store with --old-since, --old-until or --old-where"
            );
            return Ok(vec![store.clone(); 2]);
        }
        ensure!(!self.input.names_a_file(), "diff takes its files without -i: plumb diff OLD NEW");
        let previous = PathBuf::from(format!("{DEFAULT_FILE}.old"));
        let paths = match self.files.as_slice() {
            [] => vec![previous, DEFAULT_FILE.into()],
            [only] => vec![previous, only.clone()],
            all => all.to_vec(),
        };
        let is_there = |path: &Path| path == Path::new("-") || path.exists() || is_store(path);
        if let Some(missing) = paths.iter().find(|path| !is_there(path)) {
            bail!(
                "there is no file {}; name two recordings: plumb diff OLD NEW",
                missing.display()
            );
        }
        Ok(paths)
    }

    fn report_options(&self, config: &Config) -> Result<report::Options> {
        let default_keys = &[Column::Key(Key::Object), Column::Key(Key::Symbol)];
        let (sort, extra) = (self.sort.as_deref(), Vec::new());
        let columns = Request {
            sort,
            fields: None,
            default_keys,
            children: false,
            extra,
            hits: &Default::default(),
        }
        .resolve()?;
        let is_key = |column: &Column| {
            column.key().is_some_and(|key| {
                key != Key::Time && key.of_hit().is_none() && key.of_fact().is_none()
            })
        };
        ensure!(
            matches!(columns.order.as_slice(), [Column::Metric(Metric::Overhead), keys @ ..] if !keys.is_empty() && keys.iter().all(is_key)),
            "diff pairs entries by comm, pid, tid, dso, symbol, cpu, srcline, srcfile or parent"
        );
        let of_config =
            || config.parsed("hist.percentage", |text| Percentage::from_str(text, true));
        Ok(report::Options {
            max_frames: self.input.max_frames(),
            filter: self.selection.filter()?,
            is_relative: self.percentage.or_else(of_config) == Some(Percentage::Relative),
            grouping: Grouping::None,
            shows_idle: self.idle.show_idle,
            ..columns.report()?.0
        })
    }

    fn read(&self, path: &Path, part: &StoreArguments, options: &report::Options) -> Result<Side> {
        let mut input = self.input.open_part(path, part)?;
        let window = self
            .selection
            .window(input.recording())
            .with_context(|| format!("cannot use {}", input.name))?;
        let mut fold = options.fold_options();
        if self.flame_graph.is_some() {
            fold =
                FoldOptions { max_frames: options.max_frames, merges_instructions: false, ..fold };
        }
        let profile = input.fold(window, fold)?;
        let report = Report::new(&profile, &input.objects, options);
        let is_filtered_out = report.tables.iter().all(|table| table.entries.is_empty());
        let is_worth_telling = is_filtered_out && !profile.contexts.is_empty() && !self.quiet;
        output::warn(is_worth_telling.then(|| input.all_filtered()));
        let warnings = input.warnings(&profile.summary, &profile.stacks);
        output::warn(
            warnings.iter().filter(|_| !self.quiet).map(|text| format!("{}: {text}", input.name)),
        );
        // What is missing from it could be the rise.
        ensure!(
            self.fail_above.is_none() || !profile.summary.is_input_damaged(),
            "{} is not whole, so --fail-above cannot judge it; record it again",
            input.name
        );
        ensure!(!profile.contexts.is_empty(), "{} has no samples to compare", input.name);
        let needs_names = options
            .keys()
            .any(|key| matches!(key, Key::Symbol | Key::SourceLine | Key::SourceFile));
        if let Some(object) = needs_names.then(|| lost_object(&profile, &report)).flatten() {
            let fault = format!(
                "the functions of {object} in {} cannot be paired, as that build is gone or unreadable; keep each \
                 with `plumb buildid-cache --add {object}` before the next is made",
                input.name
            );
            // Each of its functions would pass for a new one.
            ensure!(self.fail_above.is_none(), fault);
            output::warn((!self.quiet).then_some(fault));
        }
        Ok(Side { input, profile, report })
    }

    /// Draws the first event that both files have.
    fn draw(
        &self,
        path: &Path,
        tables: &[Table],
        sides: &[Side],
        options: &report::Options,
    ) -> Result<()> {
        let has_weight = |table: &&Table| table.totals.iter().all(|total| total.period > 0);
        let table = tables.iter().find(has_weight).context("the samples have no weight to draw")?;
        let [baseline, drawn] = [0, 1].map(|file| {
            let Side { input, profile, .. } = &sides[file];
            let detail = Detail { inlines: self.input.inlines(&profile.recording), lines: false };
            let sites = Sites::new(profile, &input.objects, detail);
            NamedStacks::new(profile, &sites, table.events[file].unwrap_or(0))
        });
        let names = [0, 1].map(|file| output::printable_path(sides[file].input.name.as_ref()));
        let graph = Differential {
            stacks: [&baseline, &drawn],
            names: [&names[0], &names[1]],
            event: &sides[0].profile.recording.events()[table.events[0].unwrap_or(0)],
            method: table.method,
            has_threads: options.keys().any(|key| key == Key::Comm),
        };
        output::write_to(path, |out| graph.write(out))
    }
}

/// The hottest object whose file is missing or replaced, if it has over 1% of the samples.
fn lost_object<'a>(profile: &Profile, report: &'a Report) -> Option<&'a str> {
    let (mut total, mut by_object) = (0, BTreeMap::<&str, u64>::new());
    for row in profile.rows() {
        total += row.weight.samples;
        let site = &report.sites[row.leaf];
        let is_file = matches!(site.object.origin, Origin::File(_));
        if site.symbol.is_none() && is_file && site.object.image().is_none() {
            *by_object.entry(&site.object.name).or_default() += row.weight.samples;
        }
    }
    let (object, samples) = by_object.into_iter().max_by_key(|(_, samples)| *samples)?;
    (percent(samples, total) > 1.0).then_some(object)
}

/// Percentages hold for every file. Times in seconds are given for each, and may be left empty.
fn times_by_file(text: Option<&str>, files: usize) -> Result<Vec<Option<String>>> {
    let Some(text) = text.filter(|text| text.contains(':') || !text.contains('%')) else {
        return Ok(vec![text.map(str::to_owned); files]);
    };
    let part = |part: &str| Some(part.trim().to_owned()).filter(|part| !part.is_empty());
    let parts: Vec<_> = text.split(':').map(part).collect();
    ensure!(
        parts.len() == files,
        "--time needs a range for each of the {files} files, with : between them"
    );
    Ok(parts)
}

/// Refuses files that cannot be compared, and returns warnings of what could not be paired.
fn check_pairing(
    tables: &[Table],
    sides: &[Side],
    options: &report::Options,
) -> Result<Vec<String>> {
    let mut warnings = Vec::new();
    for (file, Side { input, .. }) in sides.iter().enumerate().skip(1) {
        let (paired, unpaired): (Vec<_>, Vec<_>) =
            tables.iter().partition(|table| table.events[file].is_some());
        let lacks = |table: &&Table| format!("{} has no samples of {}", input.name, table.event);
        let lacking: Vec<_> = unpaired.iter().map(lacks).collect();
        ensure!(
            !paired.is_empty(),
            "{}; record the same event in each file",
            lacking.join(", and ")
        );
        warnings.extend(lacking);
        let objects = options.keys().position(|key| key == Key::Object);
        warnings.extend(objects.and_then(|key| {
            let object = renamed_object(paired[0], file, key)?;
            Some(format!(
                "{object} of {} is not in the baseline; if it has another name there, -s symbol pairs its functions",
                input.name
            ))
        }));
    }
    Ok(warnings)
}

/// The object of a file's hottest entry, if the baseline has no sample in it.
fn renamed_object(table: &Table, file: usize, key: usize) -> Option<&str> {
    let hottest = table.rows.iter().max_by_key(|row| row.weights[file].period)?;
    let object = &hottest.values[key];
    let Value::Text(name) = object else { return None };
    (!table.rows.iter().any(|row| row.is_in(0) && row.values[key] == *object)).then_some(name)
}

/// Returns whether there are any.
fn tell_rises(tables: &[Table], files: &[String], limit: f64) -> bool {
    let mut has_risen = false;
    for table in tables {
        for rise in table.rises(limit) {
            let (name, percent) = (rise.row.map_or("the total".to_owned(), row_name), rise.percent);
            let (event, file) = (&table.event, &files[rise.file]);
            output::say(match table.method.factors() {
                None => {
                    format!("{name} rose by {percent:.2} points in its share of {event} in {file}")
                }
                Some(_) => {
                    format!("{name} rose by {percent:.2}% of the baseline's {event} in {file}")
                }
            });
            has_risen = true;
        }
    }
    has_risen
}
