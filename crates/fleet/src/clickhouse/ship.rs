//! Sends batches.

use hashbrown::{HashMap, HashSet};

use super::Server;
use super::binary::{Reader, Writer};
use super::schema::{BATCHES, SAMPLES, STACKS};
use super::select::{days, filter};
use crate::layout::Entry;
use crate::store::left_out;
use crate::time::DAY;
use crate::{Batch, Error, Header, Query, Stack, VERSION, random_id};

/// A backlog goes in parts of about this many bytes, which bounds the memory that it takes.
const PART_BYTES: usize = 4 << 20;
const REMEMBERED_STACKS: usize = 1 << 18;

pub struct Shipper {
    pub server: Server,
    /// The stacks that the server has, each with its day.
    sent: HashSet<(u16, u64)>,
}

/// Rows for each table.
#[derive(Default)]
struct Part {
    stacks: Writer,
    samples: Writer,
    batches: Writer,
}

impl Shipper {
    pub fn new(server: Server) -> Self {
        Self { server, sent: HashSet::new() }
    }

    /// The ids of a query's batches that the server has whole, with all their stacks.
    pub(crate) fn delivered(&self, query: &Query) -> Result<HashSet<u64>, Error> {
        let [batches, samples, stacks] =
            [BATCHES, SAMPLES, STACKS].map(|it| self.server.table(it.name));
        let (filter, days) = (filter(query, false), days(&query.times));
        let answer = self.server.ask(&format!(
            "SELECT delivery, sum(samples) FROM {samples} WHERE {filter} AND (day, stack_id) GLOBAL IN \
             (SELECT day, id FROM {stacks} WHERE {days}) GROUP BY delivery FORMAT RowBinary"
        ))?;
        let (mut rows, mut found) = (Reader(&answer), HashMap::new());
        while !rows.0.is_empty() {
            found.insert(rows.number()?, rows.number()?);
        }
        let answer = self.server.ask(&format!(
            "SELECT id, argMax(delivery, sent), any(samples) FROM {batches} WHERE {filter} GROUP BY id FORMAT RowBinary"
        ))?;
        let (mut rows, mut whole) = (Reader(&answer), HashSet::new());
        while !rows.0.is_empty() {
            let (id, delivery, samples) = (rows.number()?, rows.number()?, rows.number()?);
            whole.extend((found.get(&delivery).copied().unwrap_or(0) == samples).then_some(id));
        }
        Ok(whole)
    }

    /// Tells `on_done` of each file that the server has, or that is damaged. Returns warnings of those.
    pub(crate) fn ship_files(
        &mut self,
        entries: &[Entry],
        mut on_done: impl FnMut(&Entry) -> Result<(), Error>,
    ) -> Result<Vec<String>, Error> {
        let (mut part, mut first, mut warnings) = (Part::default(), 0, Vec::new());
        let shipped = entries.iter().zip(1..).try_for_each(|(entry, end)| {
            match entry.read() {
                Ok(batch) => self.add(&batch, &mut part)?,
                Err(Error::Damaged(cause)) => warnings.push(left_out(&entry.path, &cause)),
                Err(cause) if cause.is_gone() => {}
                Err(cause) => return Err(cause),
            }
            if end == entries.len() || part.stacks.0.len() + part.samples.0.len() >= PART_BYTES {
                self.send(std::mem::take(&mut part))?;
                entries[std::mem::replace(&mut first, end)..end]
                    .iter()
                    .try_for_each(&mut on_done)?;
            }
            Ok(())
        });
        if shipped.is_err() || self.sent.len() > REMEMBERED_STACKS {
            self.sent = HashSet::new();
        }
        shipped.map(|()| warnings)
    }

    fn add(&mut self, Batch { header, rows }: &Batch, part: &mut Part) -> Result<(), Error> {
        let day = (header.time / DAY) as u16;
        let labels = labels(header, day, random_id()?);
        for row in rows {
            if self.sent.insert((day, row.stack.id)) {
                write_stack(day, &row.stack, &mut part.stacks);
            }
            part.samples.0.extend(&labels);
            part.samples.text(&row.stack.process).text(&row.cgroup);
            for number in [row.stack.id, row.samples, row.period] {
                part.samples.number(number.to_le_bytes());
            }
        }
        let samples = rows.iter().fold(0, |sum, row| row.samples.saturating_add(sum));
        part.batches.0.extend(labels);
        part.batches.number(header.id.to_le_bytes()).number(header.seconds.to_le_bytes());
        part.batches.number(samples.to_le_bytes()).number(header.lost.to_le_bytes());
        part.batches
            .number(jiff::Timestamp::now().as_millisecond().to_le_bytes())
            .number([VERSION]);
        Ok(())
    }

    fn send(&self, Part { stacks, samples, batches }: Part) -> Result<(), Error> {
        // The last makes the others count.
        [(STACKS, stacks), (SAMPLES, samples), (BATCHES, batches)].iter().try_for_each(
            |(table, rows)| self.server.insert(table.name, &table.column_names(), &rows.0),
        )
    }
}

/// The columns that `samples` and `batches` start with.
fn labels(header: &Header, day: u16, delivery: u64) -> Vec<u8> {
    let mut out = Writer::default();
    out.number(day.to_le_bytes()).number(header.time.to_le_bytes()).text(&header.host);
    out.texts(header.tags.keys().map(String::as_str));
    out.texts(header.tags.values().map(String::as_str)).number(delivery.to_le_bytes());
    out.0
}

fn write_stack(day: u16, stack: &Stack, out: &mut Writer) {
    out.number(day.to_le_bytes()).number(stack.id.to_le_bytes());
    out.text(&stack.event).text(stack.unit()).text(&stack.process).text(stack.end_name());
    out.texts(stack.frames.iter().map(|frame| &*frame.function));
    out.texts(stack.frames.iter().map(|frame| &*frame.object)).count(stack.frames.len());
    out.0.extend(stack.frames.iter().map(|frame| u8::from(frame.is_kernel)));
}
