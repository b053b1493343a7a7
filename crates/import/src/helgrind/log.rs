//! Helgrind's plain text.

use std::collections::BTreeMap;

use plumb_model::SourceError;
use plumb_model::text::printable;

use super::{Frame, NOT_HELGRIND, Output, Statement};
use crate::lines::lines;

/// Splits `==123== text`, after whatever a log put before it. The pid may follow a time.
fn split(line: &str) -> Option<(&str, &str)> {
    let (mark, text) = line.split_once("==")?.1.split_once("==")?;
    let pid = mark.rsplit(' ').next().filter(|pid| pid.parse::<u32>().is_ok())?;
    Some((pid, text.trim()))
}

fn frame(text: &str) -> Option<Frame> {
    let (address, rest) =
        text.strip_prefix("at 0x").or(text.strip_prefix("by 0x"))?.split_once(": ")?;
    let in_object = rest.strip_suffix(')').and_then(|rest| rest.rsplit_once(" (in "));
    let at_line = || {
        let (rest, number) = rest.strip_suffix(')')?.rsplit_once(':')?;
        let (function, path) =
            rest.split_once(" (/").map_or(rest.rsplit_once(" ("), |(function, _)| {
                Some((function, &rest[function.len() + 2..]))
            })?;
        Some((function, (path.to_owned(), number.parse().ok()?)))
    };
    let ((function, object), (named, line)) = (in_object.unzip(), at_line().unzip());
    Some(Frame {
        address: u64::from_str_radix(address, 16).ok()?,
        function: Some(function.or(named).unwrap_or(rest))
            .filter(|name| *name != "???")
            .map(str::to_owned),
        object: object.map(str::to_owned),
        line,
    })
}

pub fn parse(text: &[u8]) -> Result<Output, SourceError> {
    let mut output = Output { reports: Vec::new(), is_finished: false };
    // The place of each process's open report, as they may share the log.
    let (mut open, mut is_helgrinds) = (BTreeMap::new(), false);
    for (_, line) in lines(text) {
        let line = printable(line).replace('\u{a0}', " ");
        let Some((pid, text)) = split(&line).filter(|(_, text)| !text.is_empty()) else { continue };
        is_helgrinds |=
            text.starts_with("Helgrind, a thread") || text.starts_with("---Thread-Announcement");
        output.is_finished |= text.starts_with("ERROR SUMMARY:");
        let endings =
            ["---", "ERROR SUMMARY:", "Use --history-level", "For lists of", "Process terminating"];
        if text.len() > 20 && text.bytes().all(|byte| byte == b'-') {
            open.insert(pid.to_owned(), output.reports.len());
            output.reports.push(Vec::new());
        } else if endings.iter().any(|start| text.starts_with(start)) {
            open.remove(pid);
        } else if let Some(report) = open.get(pid).map(|place| &mut output.reports[*place]) {
            match (frame(text), report.last_mut()) {
                (Some(frame), Some(last)) => last.stack.push(frame),
                _ => report.push(Statement { text: text.to_owned(), stack: Vec::new() }),
            }
        }
    }
    if is_helgrinds { Ok(output) } else { Err(NOT_HELGRIND) }
}
