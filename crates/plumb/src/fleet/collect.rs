//! `plumb collect`

use std::collections::BTreeSet;
use std::env;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, ExitCode};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use clap::Args;
use plumb_fleet::clickhouse::Server;
use plumb_fleet::{Batch, Condition, Header, Keeper, Label, Retention, parse_seconds, random_id};
use plumb_model::attr::{field, flag};
use plumb_model::text::printable;
use plumb_model::{Recording, Source};
use plumb_pipeline::Interval;
use plumb_pmu::{Rate, Stacks};
use plumb_record::{Options, Prepared, Remote, Scope, Target};
use plumb_symbols::{Objects, SymbolOptions};

use super::batch::named_rows;
use super::shipping::Shipping;
use crate::output;
use crate::record::parse_size;
use crate::sampling::Sampling;
use crate::target::exit_like;

/// A prime, so that it keeps step with no timer.
const USUAL_FREQUENCY: u64 = 19;
/// At that rate it holds a second of the deepest stacks.
const USUAL_RING: usize = 1 << 20;
const USUAL_RENEWAL: u32 = 3600;
const LONGEST_INTERVAL: u32 = 3600;
const LONGEST_VALUE: usize = 200;
const LONGEST_HOST: usize = 80;

#[derive(Args)]
#[command(
    mut_arg("freq", |freq| freq.help("Samples a second [default: 19]")),
    mut_arg("wall", |flag| flag.hide(true)),
    mut_arg("sampler", |flag| flag.hide(true)),
)]
pub struct Arguments {
    /// The directory of the profiles
    #[arg(long, value_name = "DIR", default_value = "profiles")]
    store: PathBuf,
    /// The time that each profile covers
    #[arg(long, value_name = "TIME", default_value = "1m", value_parser = parse_interval)]
    interval: u32,
    /// Label the profiles with this; give it once for each tag
    #[arg(long, value_name = "NAME=VALUE", value_parser = parse_tag)]
    tag: Vec<(String, String)>,
    /// The label host [default: this machine's name]
    #[arg(long, value_name = "NAME", value_parser = parse_host)]
    host: Option<String>,
    /// Remove the profiles that are older than this
    #[arg(long, value_name = "TIME", default_value = "14d", value_parser = parse_seconds)]
    keep: u32,
    /// Remove the oldest profiles once all take more than this
    #[arg(long, value_name = "SIZE", default_value = "1G", value_parser = parse_size)]
    max_size: u64,
    /// Also send the profiles to clickhouse://HOST[:PORT][/DATABASE], or with TLS to clickhouses://
    #[arg(long, value_name = "SERVER")]
    ship: Option<String>,
    /// Send them this often [default: the interval]
    #[arg(long, value_name = "TIME", requires = "ship", value_parser = parse_seconds)]
    ship_every: Option<u32>,
    /// When watching whole CPUs, start afresh this often, to let go of the programs that have ended [default: 1h]
    #[arg(long, value_name = "TIME", value_parser = parse_seconds, conflicts_with_all = ["command", "pid", "tid", "uid"])]
    renew: Option<u32>,
    /// For `daemon`.
    #[arg(long, hide = true)]
    control: Option<String>,
    #[command(flatten)]
    sampling: Sampling,
}

fn parse_interval(text: &str) -> Result<u32> {
    let seconds = parse_seconds(text)?;
    ensure!(seconds <= LONGEST_INTERVAL, "give an hour at most");
    Ok(seconds)
}

fn parse_host(text: &str) -> Result<String> {
    ensure!((1..=LONGEST_HOST).contains(&text.len()), "give 1 to {LONGEST_HOST} bytes");
    Ok(text.to_owned())
}

fn parse_tag(text: &str) -> Result<(String, String)> {
    let Condition { label, value } = text.parse()?;
    ensure!(matches!(label, Label::Tag(_)), "plumb sets the label {label} itself");
    ensure!((1..=LONGEST_VALUE).contains(&value.len()), "a value has 1 to {LONGEST_VALUE} bytes");
    Ok((label.to_string(), value))
}

impl Arguments {
    /// Checks what clap does not, and returns the server. clap would repeat a wrong address, with any password in it.
    pub fn check(&self) -> Result<Option<Server>> {
        ensure!(self.keep >= self.interval, "--keep is shorter than --interval");
        let names: BTreeSet<_> = self.tag.iter().map(|(name, _)| name).collect();
        ensure!(names.len() == self.tag.len(), "--tag gives two values for one name");
        self.ship.as_deref().map(Server::new).transpose().context("cannot use --ship")
    }

    fn sampling(&self) -> Result<(Target, Options)> {
        let sampling = &self.sampling;
        ensure!(!sampling.wall, "--wall is not live, as a wait counts only once it is over");
        let stacks = sampling.call_graph.unwrap_or(Stacks::Copied(Stacks::DEFAULT_COPY));
        // Hosts with and without counters then give profiles that can be added up.
        let (target, mut options) = sampling.resolve_or("cpu-clock", stacks)?;
        ensure!(!options.traces(), "a hardware trace has no samples to sum; use `plumb record`");
        if options.rate.is_none() {
            options.rate = Some(Rate::Frequency(USUAL_FREQUENCY));
            options.ring_size.get_or_insert(USUAL_RING);
            if target.scope != Scope::Machine && options.events.iter().any(|it| it.attr.is_clock())
            {
                output::say(format_args!(
                    "a thread that runs for under {} ms in all is never sampled; whole CPUs, a cgroup or a higher -F see those",
                    1000u64.div_ceil(USUAL_FREQUENCY)
                ));
            }
        }
        (options.is_leisurely, options.switching.on_signal) = (true, true);
        options.flags |= flag::EXCLUDE_IDLE;
        if plumb_record::samples_have_cgroups() {
            options.fields |= field::CGROUP;
            options.tracking |= flag::CGROUP;
        } else {
            output::warn([
                "the label cgroup will be empty: it needs Linux 5.7 and CONFIG_CGROUP_PERF",
            ]);
        }
        Ok((target, options))
    }
}

/// Turns intervals into files.
struct Writer<'a> {
    keeper: Keeper,
    retention: Retention,
    is_shipping: bool,
    /// What all batches share.
    header: Header,
    /// Those that could not be stored, each with all its samples as lost.
    unstored: Vec<Header>,
    recording: Arc<Recording>,
    objects: &'a Objects,
    told: BTreeSet<String>,
}

impl Writer<'_> {
    fn store(&mut self, mut batch: Batch) -> Result<(), plumb_fleet::Error> {
        let stored = random_id().and_then(|id| {
            batch.header.id = id;
            self.keeper.add(&batch, self.is_shipping)
        });
        stored.inspect_err(|_| {
            batch.header.lost += batch.rows.iter().map(|row| row.samples).sum::<u64>();
            self.unstored.push(batch.header);
        })
    }

    fn write(&mut self, interval: &Interval) {
        let rows = named_rows(interval, &self.recording, self.objects);
        let (time, seconds, lost) = (interval.start as u32, interval.seconds as u32, interval.lost);
        let batch = Batch { header: Header { time, seconds, lost, ..self.header.clone() }, rows };
        let mut problems = self.objects.problems();
        if interval.lost > 0 {
            problems.push(
                "samples are lost, as the profiles will tell; give a larger -m or a lower -F"
                    .into(),
            );
        }
        if interval.pauses > 0 {
            problems.push(
                "the kernel pauses sampling, and counts no loss for it; give a lower -F".into(),
            );
        }
        if (!batch.rows.is_empty() || lost > 0)
            && let Err(cause) = self.store(batch)
        {
            problems.push(format!(
                "profiles are lost, and will be counted once there is room: {cause}"
            ));
        } else {
            while let Some(header) = self.unstored.pop()
                && self.store(Batch { header, rows: Vec::new() }).is_ok()
            {}
        }
        match self.keeper.retain(self.retention, plumb_fleet::now()) {
            Ok(0) => {}
            Ok(count) => output::warn([format!(
                "removed {count} profile(s) that were still waiting to be shipped; raise --keep or --max-size"
            )]),
            Err(cause) => problems.push(format!("cannot remove old profiles: {cause}")),
        }
        output::warn(problems.into_iter().filter(|problem| self.told.insert(problem.clone())));
    }
}

pub fn run(arguments: Arguments) -> Result<ExitCode> {
    let (server, (target, options)) = (arguments.check()?, arguments.sampling()?);
    let own_name = || printable(rustix::system::uname().nodename().to_bytes());
    let host = arguments.host.clone().unwrap_or_else(own_name);
    // Starting again would part it from a command, or from the children of a process.
    let is_renewable = target.scope == Scope::Machine && target.command.is_empty();
    let program = env::current_exe()?;
    let control = arguments.control.as_deref().map(str::parse).transpose()?;
    let prepared = Prepared::new(target, &options, Remote::new(None, control, |_| {}))?;
    prepared.notices.iter().for_each(output::say);
    let keeper = Keeper::open(&arguments.store, &host)
        .with_context(|| format!("cannot use the store {}", arguments.store.display()))?;
    let every = Duration::from_secs(arguments.ship_every.unwrap_or(arguments.interval).into());
    let shipping = server.map(|it| Shipping::start(it, keeper.outbox(), every)).transpose()?;

    let mut session = prepared.start()?;
    let objects =
        &Objects::new(SymbolOptions { held: Arc::clone(&session.held), ..Default::default() });
    let mut writer = Writer {
        keeper,
        retention: Retention { seconds: arguments.keep, bytes: arguments.max_size },
        is_shipping: shipping.is_some(),
        header: Header { host, tags: arguments.tag.iter().cloned().collect(), ..Header::default() },
        recording: Arc::clone(session.recording()),
        objects,
        unstored: Vec::new(),
        told: BTreeSet::new(),
    };
    let (signals, started, mut renews) = (session.signals(), Instant::now(), false);
    let clock: (_, fn() -> u64) = (arguments.interval.into(), plumb_sys::now);
    let counted = plumb_pipeline::by_interval(&mut session, objects, clock, |interval| {
        writer.write(&interval);
        let is_old = started.elapsed().as_secs() >= arguments.renew.unwrap_or(USUAL_RENEWAL).into();
        if is_renewable && is_old && writer.unstored.is_empty() && signals.stop_request().is_none()
        {
            renews = true;
            signals.request_stop();
        }
    });
    let ending = session.end().context("cannot read the kernel's buffers")?;
    counted?;
    if renews && ending.signal.is_none() {
        // It may own probes.
        drop(arguments);
        let cause = Command::new(&program).args(env::args_os().skip(1)).exec();
        return Err(anyhow!(cause).context(format!("cannot start {} afresh", program.display())));
    }
    shipping.into_iter().for_each(Shipping::end);
    output::warn(&ending.warnings);
    let lost: u64 = writer.unstored.iter().map(|header| header.lost).sum();
    ensure!(lost == 0, "the last {lost} samples could not be stored");
    Ok(exit_like(&ending))
}
