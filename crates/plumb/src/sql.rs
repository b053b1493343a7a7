//! `plumb sql`

use std::io::{self, BufWriter, Write};

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};
use indicatif::ProgressBar;
use plumb_analysis::tables::Tables;
use plumb_analysis::{Chosen, Detail};
use plumb_pipeline::{FoldOptions, Inlines};
use plumb_sql::{Depth, Error, Query};

use crate::fleet::query::StoreArguments;
use crate::input::InputArguments;
use crate::output;
use crate::selection::Selection;

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    /// Aligned columns
    Table,
    /// With a line of names first
    Csv,
    /// An array with an object for each row
    Json,
}

#[derive(Args)]
#[command(mut_arg("dsos", |dsos| dsos.short('d')))]
pub struct Arguments {
    /// One SELECT statement, in SQLite's dialect, over samples, frames, stacks, functions, callers,
    /// threads, events, objects, and a view for each tracepoint, such as sched_switch
    #[arg(required_unless_present = "schema", allow_hyphen_values = true, value_parser = parse_query)]
    query: Option<String>,
    /// Print the tables and their columns; with -i, also the views of its tracepoints
    #[arg(long, conflicts_with_all = ["query", "format", "csv", "json"])]
    schema: bool,
    #[arg(long, default_value = "table")]
    format: Format,
    /// The same as --format csv
    #[arg(long, conflicts_with_all = ["format", "json"])]
    csv: bool,
    /// The same as --format json
    #[arg(long, conflicts_with = "format")]
    json: bool,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    input: InputArguments,
    #[command(flatten)]
    part: StoreArguments,
}

/// A query can start with a comment, which must not hide a mistyped flag.
fn parse_query(text: &str) -> Result<String> {
    ensure!(
        !text.starts_with('-') || text.contains('\n'),
        "sql has no such flag; see `plumb sql --help`"
    );
    Ok(text.to_owned())
}

pub fn run(arguments: Arguments) -> Result<()> {
    let Some(text) = &arguments.query else {
        let input = arguments.input.names_a_file().then(|| arguments.input.open()).transpose()?;
        let views = input.map(|input| plumb_sql::describe_tracepoints(input.recording()));
        return output::print(plumb_sql::describe() + &views.unwrap_or_default());
    };
    let filter = arguments.selection.filter()?;
    let mut input = arguments.input.open_part(&arguments.input.file.path(), &arguments.part)?;
    let mut query = Query::new(text, input.recording())?;
    let depth = query.depth();
    let fold = FoldOptions {
        max_frames: arguments.input.max_frames().min(match depth {
            Depth::Nothing | Depth::Symbol => 0,
            Depth::Top => 1,
            Depth::Stack | Depth::Lines => usize::MAX,
        }),
        by_thread: true,
        keeps_samples: true,
        hit_keys: query.hit_keys(),
        ..FoldOptions::default()
    };
    let profile = input.fold(arguments.selection.window(input.recording())?, fold)?;

    let progress = output::spinner("loading the tables", profile.samples().count() as u64);
    let inlines = arguments.input.inlines(&profile.recording);
    let detail = (depth > Depth::Nothing).then_some(Detail {
        inlines: if depth >= Depth::Top { inlines } else { Inlines::None },
        lines: depth == Depth::Lines,
    });
    let chosen = Chosen::new(&profile, &input.objects, &filter);
    let tables = Tables::new(&profile, &input.objects, detail, &chosen);
    query.load(&tables, &profile)?;
    progress.suspend(|| input.warn(&profile.summary, &profile.stacks));

    progress.set_message("running the query");
    let format = match arguments.format {
        format if arguments.csv || matches!(format, Format::Csv) => plumb_sql::Format::Csv,
        format if arguments.json || matches!(format, Format::Json) => plumb_sql::Format::Json,
        _ => plumb_sql::Format::Table,
    };
    let mut out = BufWriter::with_capacity(1 << 16, AfterProgress(progress, output::stdout()?));
    let done = query.run(format, &mut out).and_then(|()| Ok(out.flush()?));
    output::leave_to_exit((query, tables, profile, input));
    match done {
        Err(Error::Output(cause)) => Err(cause).context("cannot write the output"),
        done => Ok(done?),
    }
}

/// Clears the spinner before it writes, as both may be on one screen.
struct AfterProgress<W>(ProgressBar, W);

impl<W: Write> Write for AfterProgress<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if !self.0.is_finished() {
            self.0.finish_and_clear();
        }
        self.1.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.1.flush()
    }
}
