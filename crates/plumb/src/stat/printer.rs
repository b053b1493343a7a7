//! How and where counts are printed.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result};
use clap::Args;
use plumb_analysis::stat::{Tally, TallyOptions};
use plumb_model::Machine;
use plumb_model::counts::{Aggregation, Counting, Round};
use plumb_render::stat::{CountsText, Layout, Numbers, Span};
use plumb_sys::files::{Existing, open_to_write};

use crate::config::Config;

const INTERVALS_PER_HEADING: u64 = 25;
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

#[derive(Args)]
#[command(next_help_heading = "Output", group = clap::ArgGroup::new("aggregation"))]
pub struct Showing {
    /// Print fields with this between them
    #[arg(
        short = 'x',
        long,
        value_name = "TEXT",
        allow_hyphen_values = true,
        conflicts_with = "json_output"
    )]
    field_separator: Option<String>,
    /// Print a JSON object for each line
    #[arg(short, long)]
    json_output: bool,
    /// Print the figures that follow from the counts, as a table, and not those
    #[arg(long)]
    metric_only: bool,
    /// Give each CPU its own counts
    #[arg(short = 'A', long, group = "aggregation")]
    no_aggr: bool,
    /// Add counts up for each core
    #[arg(long, group = "aggregation")]
    per_core: bool,
    /// For each die
    #[arg(long, group = "aggregation")]
    per_die: bool,
    /// For each socket
    #[arg(long, group = "aggregation")]
    per_socket: bool,
    /// For each NUMA node
    #[arg(long, group = "aggregation")]
    per_node: bool,
    /// For each thread, with those that it starts
    #[arg(long, group = "aggregation")]
    per_thread: bool,
    /// Give an event that several uncore PMUs have a line for each
    #[arg(long)]
    no_merge: bool,
    /// Give an event that several kinds of core have one line
    #[arg(long)]
    hybrid_merge: bool,
    /// Do not scale a counter that shared the hardware up to its whole time
    #[arg(long, overrides_with = "scale")]
    no_scale: bool,
    /// Scale it, which is the default
    #[arg(long)]
    scale: bool,
    /// Set thousands apart as the locale does, which is also the default
    #[arg(short = 'B', long, overrides_with = "no_big_num")]
    big_num: bool,
    /// Do not set thousands apart
    #[arg(long)]
    no_big_num: bool,
    /// After the periods of -I, print the totals
    #[arg(long)]
    summary: bool,
    /// With -x, do not start those lines with the word summary
    #[arg(long)]
    no_csv_summary: bool,
    /// Clear the screen before each period
    #[arg(long)]
    interval_clear: bool,
    /// Write the counts to this descriptor, instead of stderr
    #[arg(long, value_name = "FD")]
    log_fd: Option<i32>,
    /// Add to the file of -o, instead of replacing it
    #[arg(long)]
    append: bool,
    /// Print no counts
    #[arg(long)]
    pub quiet: bool,
}

impl Showing {
    pub fn aggregation(&self) -> Option<Aggregation> {
        let choices = [
            (self.no_aggr, Aggregation::Cpu),
            (self.per_core, Aggregation::Core),
            (self.per_die, Aggregation::Die),
            (self.per_socket, Aggregation::Socket),
            (self.per_node, Aggregation::Node),
            (self.per_thread, Aggregation::Thread),
        ];
        choices.into_iter().find(|(is_chosen, _)| *is_chosen).map(|(_, aggregation)| aggregation)
    }

    /// Changes what the flags say, and leaves the rest.
    pub fn apply(&self, counting: &mut Counting) {
        counting.aggregation = self.aggregation().unwrap_or(counting.aggregation);
        counting.scales = self.scale || counting.scales && !self.no_scale;
    }
}

pub struct Printer<'a> {
    showing: &'a Showing,
    /// `None` if nothing is to be printed.
    out: Option<File>,
    pub layout: Layout,
    marks_summary: bool,
    pub machine: Machine,
    pub hides_idle_threads: bool,
    pub has_only_metrics: bool,
    /// How many intervals have been printed, and the totals at the end of the last.
    intervals: u64,
    last_round: Round,
}

impl<'a> Printer<'a> {
    pub fn new(showing: &'a Showing, path: Option<&Path>, config: &Config) -> Result<Self> {
        let layout = match &showing.field_separator {
            Some(separator) => Layout::Separated(separator.replace("\\t", "\t")),
            None if showing.json_output => Layout::Json,
            None => {
                let groups = showing.big_num
                    || !showing.no_big_num && config.flag("stat.big-num") != Some(false);
                let of_locale = |(thousands, point)| Numbers {
                    thousands: if groups { thousands } else { String::new() },
                    point,
                };
                Layout::Text(plumb_sys::number_separators().map(of_locale).unwrap_or_default())
            }
        };
        let path = path.filter(|path| *path != Path::new("-"));
        let out = match (path, showing.log_fd) {
            (Some(path), _) => open_to_write(path, Existing::kept_if(showing.append), 0o666)
                .with_context(|| format!("cannot write {}", path.display()))?,
            (None, Some(number)) => plumb_sys::inherited_file(number)
                .with_context(|| format!("cannot use --log-fd {number}"))?,
            (None, None) => io::stderr().as_fd().try_clone_to_owned()?.into(),
        };
        let marks_summary =
            !showing.no_csv_summary && config.flag("stat.no-csv-summary") != Some(true);
        let (machine, hides_idle_threads, intervals, last_round) = Default::default();
        let mut printer = Self {
            showing,
            out: Some(out).filter(|_| !showing.quiet),
            layout,
            marks_summary,
            has_only_metrics: showing.metric_only,
            machine,
            hides_idle_threads,
            intervals,
            last_round,
        };
        if path.is_some() && printer.layout != Layout::Json {
            let now =
                SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs() as i64;
            printer.print(format_args!(
                "# started on {}\n\n",
                plumb_render::local_time(now, "%a %b %e %H:%M:%S %Y")
            ))?;
        }
        Ok(printer)
    }

    pub fn silence(&mut self) {
        self.out = None;
    }

    pub fn print(&mut self, text: impl Display) -> Result<()> {
        self.out
            .as_mut()
            .map_or(Ok(()), |out| out.write_all(text.to_string().as_bytes()))
            .context("cannot write the counts")
    }

    pub fn tally(&self, counting: &Counting) -> Tally {
        let options = TallyOptions {
            parts_uncore: self.showing.no_merge,
            merges_hybrid: self.showing.hybrid_merge,
            hides_idle_threads: self.hides_idle_threads,
        };
        Tally::new(counting, &self.machine, options)
    }

    /// Prints what was counted since the last call.
    pub fn interval(&mut self, counting: &Counting, round: Round) -> Result<()> {
        let mut tally = self.tally(counting);
        tally.add(&counting.threads, &round, &self.last_round);
        let clears = self.showing.interval_clear && matches!(self.layout, Layout::Text(_));
        let span = Span::Interval {
            time: round.time,
            has_heading: clears || self.intervals.is_multiple_of(INTERVALS_PER_HEADING),
        };
        (self.intervals, self.last_round) = (self.intervals + 1, round);
        let text = CountsText {
            tally: &tally,
            layout: &self.layout,
            span,
            has_only_metrics: self.has_only_metrics,
        }
        .to_string();
        self.print(format_args!("{}{text}", if clears { CLEAR_SCREEN } else { "" }))
    }

    /// Prints the totals, unless there were intervals and no summary is wanted.
    pub fn totals(
        &mut self,
        tally: &Tally,
        title: &str,
        cpu_times: Option<[Duration; 2]>,
        lists_runs: bool,
    ) -> Result<()> {
        let had_intervals = std::mem::take(&mut self.intervals) > 0;
        self.last_round = Round::default();
        if had_intervals && !self.showing.summary {
            return Ok(());
        }
        let span = Span::Whole {
            title,
            cpu_times,
            is_marked_as_summary: self.showing.summary && self.marks_summary,
            lists_runs,
        };
        let text = CountsText {
            tally,
            layout: &self.layout,
            span,
            has_only_metrics: self.has_only_metrics,
        }
        .to_string();
        self.print(text)
    }
}
