//! Reads a store, which may have the files of many hosts.

use std::path::{Path, PathBuf};
use std::sync::{Arc, PoisonError, RwLock};

use hashbrown::HashSet;
use rayon::prelude::*;

use crate::clickhouse::Shipper;
use crate::layout::{self, DAY_PREFIX, Entry, OUTBOX, children, name_of};
use crate::sums::{Stacks, add};
use crate::{Batch, Condition, Error, Label, Query, Sums};

/// More files that cannot be read than this are counted, not listed.
const LISTED_FAULTS: usize = 5;
/// For a store with more, the server is asked about all hosts.
const NAMED_HOSTS: usize = 100;

pub struct Store(PathBuf);

impl Store {
    pub fn at(path: &Path) -> Option<Self> {
        let is_own = |child: &PathBuf| name_of(child).starts_with(DAY_PREFIX);
        let is_store = path.join(OUTBOX).is_dir() || children(path).ok()?.iter().any(is_own);
        is_store.then(|| Self(path.to_owned()))
    }

    /// `on_progress` gets the number of files, after each.
    pub fn sum(&self, query: &Query, on_progress: impl Fn(u64) + Sync) -> Result<Sums, Error> {
        let (entries, strangers) = layout::list(&self.0, query)?;
        let stacks = RwLock::new(Stacks::default());
        let add_file = |mut sums: Sums, entry: &Entry| {
            match add_file(entry, query, &stacks, &mut sums) {
                Err(Error::Damaged(cause)) => sums.warnings.push(left_out(&entry.path, &cause)),
                Err(cause) if !cause.is_gone() => return Err(cause),
                _ => {}
            }
            on_progress(entries.len() as u64);
            Ok(sums)
        };
        let mut sums = (entries.par_iter().with_min_len(64))
            .try_fold(Sums::default, add_file)
            .try_reduce(Sums::default, |one, other| Ok(one.merged(other)))?;
        sums.stacks = stacks.into_inner().unwrap_or_else(PoisonError::into_inner);
        sums.warnings.extend(strangers.iter().map(|it| left_out(it, "plumb did not name it")));
        if let Some(others @ 2..) = sums.warnings.len().checked_sub(LISTED_FAULTS) {
            sums.warnings.truncate(LISTED_FAULTS);
            sums.warnings.push(format!("left out {others} more files"));
        }
        Ok(sums)
    }

    /// Every batch, by time.
    pub fn batches(&self) -> Result<Vec<Batch>, Error> {
        layout::list(&self.0, &Query::default())?.0.iter().map(Entry::read).collect()
    }

    /// Sends the files that the server lacks, and returns their number and the warnings.
    pub fn ship(
        &self,
        shipper: &mut Shipper,
        on_progress: impl Fn(u64),
    ) -> Result<(usize, Vec<String>), Error> {
        let (mut entries, _) = layout::list(&self.0, &Query::default())?;
        let Some((first, last)) = entries.first().zip(entries.last()) else {
            return Ok((0, Vec::new()));
        };
        let mut query =
            Query { times: first.time..last.time.saturating_add(1), ..Query::default() };
        let hosts: HashSet<_> = entries.iter().map(Entry::host).collect();
        if hosts.len() <= NAMED_HOSTS {
            query
                .conditions
                .extend(hosts.into_iter().map(|value| Condition { label: Label::Host, value }));
        }
        let delivered = shipper.delivered(&query)?;
        entries.retain(|entry| !delivered.contains(&entry.id));
        let on_done = |_: &Entry| {
            on_progress(entries.len() as u64);
            Ok(())
        };
        let warnings = shipper.ship_files(&entries, on_done)?;
        Ok((entries.len() - warnings.len(), warnings))
    }
}

pub(crate) fn left_out(path: &Path, cause: &str) -> String {
    format!("left out {}: {cause}", path.display())
}

fn add_file(
    entry: &Entry,
    query: &Query,
    stacks: &RwLock<Stacks>,
    sums: &mut Sums,
) -> Result<(), Error> {
    let file = entry.open()?;
    if !query.allows_batch(&file.header) {
        return Ok(());
    }
    let (rows, new) = {
        let known = stacks.read().unwrap_or_else(PoisonError::into_inner);
        let rows = file.rows(|id| known.get(&id).cloned())?;
        let new = rows.iter().filter(|row| Arc::strong_count(&row.stack) == 1);
        let new: Vec<_> = new.map(|row| (row.stack.id, Arc::clone(&row.stack))).collect();
        (rows, new)
    };
    if !new.is_empty() {
        stacks.write().unwrap_or_else(PoisonError::into_inner).extend(new);
    }
    sums.lost = sums.lost.saturating_add(file.header.lost);
    for rows in rows.chunk_by(|one, other| Arc::ptr_eq(&one.cgroup, &other.cgroup)) {
        let cgroup = &*rows[0].cgroup;
        if query.allows(&Label::Cgroup, cgroup) {
            let value = |label: &Label| label.of(&file.header).unwrap_or_else(|| cgroup.to_owned());
            let weights = sums.groups.entry(query.groups().map(value).collect()).or_default();
            for row in rows.iter().filter(|row| query.allows(&Label::Process, &row.stack.process)) {
                add(weights.entry(row.stack.id).or_default(), [row.samples, row.period]);
            }
        }
    }
    Ok(())
}
