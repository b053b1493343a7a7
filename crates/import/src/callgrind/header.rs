//! The `key: value` lines. A file of several parts has them for each.

use std::collections::BTreeSet;

use plumb_model::attr::field;
use plumb_model::converted::Origin;
use plumb_model::text::{base_name, printable};

use crate::lines::decimal;
use crate::profile::{Contents, Records, add_to_total, event};

const MOST_EVENTS: usize = 64;
/// What Valgrind counts by simulation, and so the same in each run.
const EXACT_EVENTS: &str = "Ir Dr Dw I1mr D1mr D1mw ILmr DLmr DLmw I2mr D2mr D2mw ILdmr DLdmr DLdmw \
    Bc Bcm Bi Bim Ge sysCount AcCost1 SpLoss1 AcCost2 SpLoss2";

#[derive(Default)]
pub struct Header<'a> {
    pub events: Vec<&'a [u8]>,
    pub positions: Vec<&'a [u8]>,
    /// For each event: what the lines add up to, and what `summary:` and `totals:` say.
    pub sums: Vec<u64>,
    summary: Option<Vec<u64>>,
    totals: Option<Vec<u64>>,
    creator: Option<&'a [u8]>,
    commands: BTreeSet<&'a [u8]>,
    pids: BTreeSet<Option<u64>>,
    describes_caches: bool,
}

impl<'a> Header<'a> {
    pub fn read(&mut self, key: &[u8], value: &'a [u8]) -> Result<(), &'static str> {
        let words = || value.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
        match key {
            b"events" if self.events.is_empty() => {
                self.events = words().take(MOST_EVENTS + 1).collect();
                self.sums = vec![0; self.events.len()];
                if !(1..=MOST_EVENTS).contains(&self.events.len()) {
                    return Err("it must name from 1 to 64 events");
                }
            }
            b"events" if !words().eq(self.events.iter().copied()) => {
                return Err("this part has other events than the first; read each alone");
            }
            b"positions" => self.positions = words().take(3).collect(),
            b"summary" | b"totals" => {
                let stated = if key == b"totals" { &mut self.totals } else { &mut self.summary };
                for (total, word) in
                    stated.get_or_insert_with(|| vec![0; MOST_EVENTS]).iter_mut().zip(words())
                {
                    add_to_total(total, decimal(word).ok_or("a total is not a whole number")?)?;
                }
            }
            b"creator" => self.creator = Some(value),
            b"cmd" => _ = self.commands.insert(value),
            b"pid" => _ = self.pids.insert(decimal(value)),
            b"desc" => self.describes_caches |= value.starts_with(b"I1 cache"),
            _ => {}
        }
        Ok(())
    }

    /// Which of a line's positions is its line of source.
    #[inline]
    pub fn line_position(&self) -> Option<usize> {
        match self.positions.last() {
            None => Some(0),
            Some(last) => (*last == b"line").then_some(self.positions.len() - 1),
        }
    }

    /// For each event, what the summary has beyond the functions.
    pub fn unattributed(&self) -> impl Iterator<Item = u64> {
        let summary = self.summary.iter().flatten();
        summary.zip(&self.sums).map(|(stated, sum)| stated.saturating_sub(*sum))
    }

    /// Callgrind ends with its totals, and Cachegrind with its summary.
    fn damage(&self) -> Option<&'static str> {
        let is_by_callgrind = self.creator.is_some_and(|name| name.starts_with(b"callgrind-"));
        let is_by_cachegrind = self.creator.is_none() && self.describes_caches;
        match if is_by_cachegrind { &self.summary } else { &self.totals } {
            None if !is_by_callgrind && !is_by_cachegrind => None,
            None => Some("the file lacks its last line, and so was cut short"),
            Some(totals) if totals.starts_with(&self.sums) => None,
            Some(_) => Some(
                "the file's costs do not add up to its totals, so some lines are lost or repeated",
            ),
        }
    }

    pub fn describe(&self) -> (Contents, Origin) {
        let mut contents = Contents::default();
        contents.events.extend(self.events.iter().map(|name| {
            let is_exact = EXACT_EVENTS.split(' ').any(|exact| exact.as_bytes() == *name);
            let records = if is_exact { Records::Counts } else { Records::Sums };
            event(printable(name), false, records, field::IP | field::TID)
        }));
        contents.warnings.extend(self.damage().map(str::to_owned));
        contents.recording.tool_version = self.creator.map(printable);
        // The parts of several programs are summed, and so belong to none of them.
        if let (Some(command), 1) = (self.commands.first(), self.commands.len()) {
            let words: Vec<String> =
                printable(command).split_whitespace().map(str::to_owned).collect();
            contents.thread_names.extend(words.first().map(|program| base_name(program).into()));
            contents.recording.command_line = words;
        }
        let pid = self.pids.first().filter(|_| self.pids.len() == 1).copied().flatten();
        let pid = pid.and_then(|pid| pid.try_into().ok()).unwrap_or(-1);
        (contents, Origin { pid, tid: pid, ..Origin::default() })
    }
}
