//! Turns one sender's datagrams into messages, a log and reports.

use std::time::{Duration, Instant};

use plumb_model::text::printable_with_tabs;

use super::fragments::{Fragment, Fragments};
use super::log_file::LogFile;
use super::receiver::Event;
use crate::{Message, Result, Role, Scanner, Sequence};

/// After this long, the rest of a line, a message or a report is not waited for.
const PATIENCE: Duration = Duration::from_secs(1);
const LONGEST_LINE: usize = 8 << 10;
const LONGEST_HEADER: usize = 256;
const REPORT_BYTES: usize = 256 << 10;

#[derive(Clone, Default)]
pub struct Counts {
    pub messages: u64,
    /// Messages of which a fragment never came.
    pub incomplete: u64,
    /// Only extended netconsole numbers its messages.
    pub sequence: Option<Sequence>,
}

/// When a datagram came, and where its events go.
pub struct Delivery<'a> {
    pub now: Instant,
    pub stamp: &'a str,
    pub emit: &'a mut dyn FnMut(Event<'_>),
}

pub struct Sender {
    pub counts: Counts,
    log: LogFile,
    fragments: Fragments,
    /// Plain netconsole cuts the console's text anywhere.
    line: Vec<u8>,
    scanner: Scanner,
    last_heard: Instant,
}

impl Sender {
    pub fn new(log: LogFile, now: Instant) -> Self {
        let (counts, fragments, line) = Default::default();
        Self {
            counts,
            log,
            fragments,
            line,
            scanner: Scanner::with_limit(REPORT_BYTES),
            last_heard: now,
        }
    }

    pub fn take(&mut self, datagram: &[u8], to: &mut Delivery<'_>) -> Result<()> {
        self.last_heard = to.now;
        let Some((header, sequence)) = extended_header(datagram) else {
            return self.take_plain(datagram, to);
        };
        let fragment = Fragment::of(header, &datagram[header.len() + 1..]);
        let is_whole = fragment.is_none();
        if fragment.is_none_or(|fragment| self.fragments.add(sequence, fragment, to.now)) {
            let skipped = self.counts.sequence.get_or_insert_default().note(sequence);
            if skipped > 0 {
                (to.emit)(Event::Missing(skipped));
            }
        }
        match is_whole {
            true => self.deliver_record(datagram, to),
            false => self.deliver_assembled(None, to),
        }
    }

    /// Writes the log, and delivers what has waited too long; at the end, all that waits.
    pub fn settle(&mut self, is_end: bool, to: &mut Delivery<'_>) -> Result<()> {
        let limit = if is_end { Some(to.now) } else { to.now.checked_sub(PATIENCE) };
        self.deliver_assembled(limit, to)?;
        if limit.is_some_and(|limit| self.last_heard <= limit) {
            self.deliver_line(to)?;
            self.scanner.finish();
            self.deliver_reports(to);
        }
        self.log.flush()
    }

    fn take_plain(&mut self, datagram: &[u8], to: &mut Delivery<'_>) -> Result<()> {
        for piece in datagram.split_inclusive(|byte| *byte == b'\n') {
            self.line.extend(piece);
            if piece.ends_with(b"\n") || self.line.len() >= LONGEST_LINE {
                self.deliver_line(to)?;
            }
        }
        Ok(())
    }

    fn deliver_line(&mut self, to: &mut Delivery<'_>) -> Result<()> {
        let bytes = std::mem::take(&mut self.line);
        let line = String::from_utf8_lossy(bytes.trim_ascii_end());
        if !line.is_empty() {
            self.log.add(to.stamp, &printable_with_tabs(&line))?;
            // A kernel's own text names no host, and all of this sender's is of one.
            let mut message = Message::of_line(&line);
            message.host = None;
            self.deliver(&message, to);
        }
        Ok(())
    }

    fn deliver_assembled(&mut self, limit: Option<Instant>, to: &mut Delivery<'_>) -> Result<()> {
        while let Some(message) = self.fragments.take(limit) {
            self.counts.incomplete += u64::from(!message.is_whole());
            self.deliver_record(&message.record(), to)?;
        }
        Ok(())
    }

    fn deliver_record(&mut self, record: &[u8], to: &mut Delivery<'_>) -> Result<()> {
        let record = String::from_utf8_lossy(record);
        for line in record.lines() {
            self.log.add(to.stamp, &printable_with_tabs(line))?;
        }
        if let Some(message) = Message::of_record(&record) {
            self.deliver(&message, to);
        }
        Ok(())
    }

    fn deliver(&mut self, message: &Message<'_>, to: &mut Delivery<'_>) {
        self.counts.messages += 1;
        if self.scanner.push(message, self.counts.messages) != Role::Last {
            self.deliver_reports(to);
        }
        (to.emit)(Event::Message(message));
        self.deliver_reports(to);
    }

    fn deliver_reports(&mut self, to: &mut Delivery<'_>) {
        while let Some(report) = self.scanner.next_report() {
            (to.emit)(Event::Report(Box::new(report)));
        }
    }
}

/// What is before the `;` of an extended message, and its sequence number.
fn extended_header(datagram: &[u8]) -> Option<(&str, u64)> {
    let end = memchr::memchr(b';', &datagram[..datagram.len().min(LONGEST_HEADER)])?;
    let start = str::from_utf8(&datagram[..=end]).ok().filter(|start| !start.contains('\n'))?;
    Some((&start[..end], Message::of_record(start)?.sequence?))
}
