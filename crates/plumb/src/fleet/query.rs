//! The flags that choose from a store of profiles, and a store as an input.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use clap::Args;
use plumb_fleet::clickhouse::Server;
use plumb_fleet::{Condition, Label, Query, Store, in_utc, parse_time};
use plumb_model::Source;

use crate::output;

#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Stores (a directory of `plumb collect`, or clickhouse://HOST)")]
pub struct StoreArguments {
    /// Only the intervals that start at this time or later: 03:15, '2026-03-01 03:15', or 2h (ago)
    #[arg(long, value_name = "TIME", value_parser = parse_time, allow_hyphen_values = true)]
    since: Option<u32>,
    /// Only those that start before this time
    #[arg(long, value_name = "TIME", value_parser = parse_time, allow_hyphen_values = true)]
    until: Option<u32>,
    /// Only this host, process, cgroup or tag. Given twice for one label, it takes either value
    #[arg(long = "where", value_name = "LABEL=VALUE")]
    conditions: Vec<Condition>,
    /// The labels to show in place of a thread's name; also minute and hour [default: process]
    #[arg(long, value_name = "LABELS", value_delimiter = ',')]
    by: Vec<Label>,
}

#[derive(Args)]
pub struct BaselineArguments {
    /// For the baseline, in place of --since and --until
    #[arg(long, value_name = "TIME", value_parser = parse_time, allow_hyphen_values = true, requires = "since")]
    old_since: Option<u32>,
    /// Likewise [default, with --old-since: --since]
    #[arg(long, value_name = "TIME", value_parser = parse_time, allow_hyphen_values = true, requires = "since")]
    old_until: Option<u32>,
    /// For the baseline, in place of any --where on that label
    #[arg(long, value_name = "LABEL=VALUE")]
    old_where: Vec<Condition>,
}

impl BaselineArguments {
    /// `None` if the baseline has no flags of its own.
    pub fn applied_to(&self, new: &StoreArguments) -> Option<StoreArguments> {
        let mut old = new.clone();
        let has_times = self.old_since.or(self.old_until).is_some();
        if has_times {
            (old.since, old.until) = (self.old_since, self.old_until.or(new.since));
        }
        old.conditions.retain(|it| self.old_where.iter().all(|own| own.label != it.label));
        old.conditions.extend(self.old_where.iter().cloned());
        (has_times || !self.old_where.is_empty()).then_some(old)
    }
}

fn is_server(path: &Path) -> bool {
    path.to_str().is_some_and(Server::is_named_by)
}

pub fn is_store(path: &Path) -> bool {
    is_server(path) || Store::at(path).is_some()
}

impl StoreArguments {
    pub fn is_empty(&self) -> bool {
        self.since.or(self.until).is_none() && self.conditions.is_empty() && self.by.is_empty()
    }

    /// `None` if `path` is not a store.
    pub fn open(&self, path: &Path) -> Result<Option<Box<dyn Source>>> {
        let mut query = Query { conditions: self.conditions.clone(), ..Query::default() };
        query.times =
            self.since.unwrap_or(query.times.start)..self.until.unwrap_or(query.times.end);
        ensure!(
            !query.times.is_empty(),
            "since {} is not before until {}; a time of day is the last one",
            in_utc(query.times.start, "%FT%TZ"),
            in_utc(query.times.end, "%FT%TZ")
        );
        if !self.by.is_empty() {
            query.by.clone_from(&self.by);
        }
        let sums = if is_server(path) {
            let server = Server::new(&path.to_string_lossy())?;
            let _progress = output::spinner("asking the server", u64::MAX);
            server.sum(&query)
        } else if let Some(store) = Store::at(path) {
            let bar = output::count_bar("profiles", 0);
            store.sum(&query, |total| output::advance(&bar, total))
        } else {
            return Ok(None);
        };
        let profile = sums.and_then(|sums| sums.into_profile(&query));
        Ok(Some(Box::new(profile.with_context(|| format!("cannot read {}", path.display()))?)))
    }
}
