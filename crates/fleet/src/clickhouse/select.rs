//! Has the server filter and sum.

use std::fmt::Write;
use std::ops::Range;
use std::sync::Arc;

use hashbrown::HashMap;
use plumb_model::text::hex_digits;

use super::Server;
use super::binary::Reader;
use super::schema::{BATCHES, SAMPLES, STACKS};
use crate::sums::{Stacks, add};
use crate::time::DAY;
use crate::{Error, Frame, Label, Query, Stack, Sums, VERSION};

/// Old servers take no parameters, and in this form no text can be read as SQL.
fn literal(text: &str) -> String {
    format!("unhex('{}')", hex_digits(text.as_bytes()))
}

fn column(label: &Label) -> String {
    match label {
        Label::Time(step) => format!("toString(intDiv(toUInt32(time), {step}) * {step})"),
        Label::Tag(name) => format!("tag_values[indexOf(tag_names, {})]", literal(name)),
        Label::Host | Label::Process | Label::Cgroup => label.to_string(),
    }
}

pub(super) fn days(times: &Range<u32>) -> String {
    // The dates of old servers end in 2105.
    let [first, last] = [times.start, times.end].map(|time| (time / DAY).min(49_000));
    format!("day >= toDate({first}) AND day <= toDate({last})")
}

fn within(times: &Range<u32>) -> String {
    let Range { start, end } = times;
    format!("{} AND time >= toDateTime({start}) AND time < toDateTime({end})", days(times))
}

pub(super) fn filter(query: &Query, is_for_rows: bool) -> String {
    let mut sql = within(&query.times);
    for (at, label) in query.conditions.iter().map(|condition| &condition.label).enumerate() {
        let is_first = query.conditions[..at].iter().all(|earlier| earlier.label != *label);
        if is_first && (is_for_rows || !label.is_of_rows()) {
            let equal = |value| format!("{} = {}", column(label), literal(value));
            let any: Vec<_> = query.values(label).map(equal).collect();
            let _ = write!(sql, " AND ({})", any.join(" OR "));
        }
    }
    sql
}

impl Server {
    /// Batches may arrive meanwhile, so each step asks for what the one before it needs, or more.
    pub fn sum(&self, query: &Query) -> Result<Sums, Error> {
        let batches = format!("{} WHERE {}", self.table(BATCHES.name), filter(query, false));
        let samples = format!("{} WHERE {}", self.table(SAMPLES.name), filter(query, true));
        let totals = self.ask(&format!(
            "SELECT sum(s), sum(l), toUInt64(max(v)) FROM (SELECT any(samples) AS s, any(lost) AS l, \
             any(version) AS v FROM {batches} GROUP BY id) FORMAT RowBinary"
        ))?;
        let mut totals = Reader(&totals);
        let (taken, lost, version) = (totals.number()?, totals.number()?, totals.number()?);
        if version > VERSION.into() {
            return Err(Error::LaterVersion(version as u8));
        }

        let groups: String = query.groups().map(|label| format!(", {}", column(label))).collect();
        let answer = self.ask(&format!(
            "SELECT sum(samples), sum(period), stack_id{groups} FROM {samples} AND delivery GLOBAL IN \
             (SELECT argMax(delivery, sent) FROM {batches} GROUP BY id) GROUP BY stack_id{groups} FORMAT RowBinary"
        ))?;
        let (mut rows, mut found) = (Reader(&answer), 0u64);
        let mut sums = Sums { lost, ..Sums::default() };
        while !rows.0.is_empty() {
            let (weight, stack) = ([rows.number()?, rows.number()?], rows.number()?);
            let values = query.groups().map(|_| rows.text()).collect::<Result<_, _>>()?;
            add(sums.groups.entry(values).or_default().entry(stack).or_default(), weight);
            found = found.saturating_add(weight[0]);
        }
        if found < taken && !query.conditions.iter().any(|condition| condition.label.is_of_rows()) {
            let missing = taken - found;
            sums.warnings
                .push(format!("the server lacks {missing} of the {taken} samples that it took; `plumb store ship` sends them again"));
        }
        Ok(Sums { stacks: self.stacks(query, &samples)?, ..sums })
    }

    fn stacks(&self, query: &Query, samples: &str) -> Result<Stacks, Error> {
        let answer = self.ask(&format!(
            "SELECT id, event, unit, process, stack_end, functions, objects, kernel FROM {} WHERE {} AND id \
             GLOBAL IN (SELECT DISTINCT stack_id FROM {samples}) LIMIT 1 BY id FORMAT RowBinary",
            self.table(STACKS.name),
            days(&query.times)
        ))?;
        let (mut rows, mut stacks) = (Reader(&answer), Stacks::new());
        let mut names = HashMap::<&[u8], Arc<str>>::new();
        let mut shared = |bytes| {
            Arc::clone(names.entry(bytes).or_insert_with(|| String::from_utf8_lossy(bytes).into()))
        };
        while !rows.0.is_empty() {
            let id = rows.number()?;
            let texts = [rows.text()?, rows.text()?, rows.text()?, rows.text()?];
            let (functions, objects) = (rows.list(&mut shared)?, rows.list(&mut shared)?);
            let frames = functions.into_iter().zip(objects).zip(rows.bytes()?);
            let frames = frames.map(|((function, object), mode)| Frame {
                function,
                object,
                is_kernel: *mode != 0,
            });
            stacks.insert(id, Arc::new(Stack::stored(id, texts, frames.collect())));
        }
        Ok(stacks)
    }
}
