//! A query's rows as text.

use std::borrow::Cow;
use std::io::{self, Write};

use plumb_model::text::{hex_digits, printable};
use rusqlite::types::ValueRef;
use rusqlite::{Rows, Statement};
use serde_json::Value;
use unicode_width::UnicodeWidthStr;

use crate::error::Error;

/// A table's columns are as wide as this many rows need, so that the rest can be streamed.
const MEASURED_ROWS: usize = 1000;
/// One long name should not push all other rows off the screen. It is still printed whole.
const MAX_PADDED_WIDTH: usize = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Table,
    Csv,
    Json,
}

pub(crate) fn write(
    statement: &mut Statement<'_>,
    format: Format,
    out: &mut dyn Write,
) -> Result<(), Error> {
    let names: Vec<String> = statement.column_names().map(str::to_owned).collect();
    let rows = statement.raw_query();
    match format {
        Format::Table => write_table(&names, rows, out),
        Format::Csv => write_csv(&names, rows, out),
        Format::Json => write_json(&names, rows, out),
    }
}

/// A null has no text, and a blob is in hexadecimal.
fn text(value: ValueRef<'_>) -> Cow<'_, str> {
    match value {
        ValueRef::Null => "".into(),
        ValueRef::Integer(number) => number.to_string().into(),
        ValueRef::Real(number) => format!("{number:?}").into(),
        ValueRef::Text(bytes) => String::from_utf8_lossy(bytes),
        ValueRef::Blob(bytes) => hex_digits(bytes).into(),
    }
}

fn write_table(names: &[String], mut rows: Rows<'_>, out: &mut dyn Write) -> Result<(), Error> {
    let mut is_number = vec![false; names.len()];
    let mut next = |is_number: &mut [bool]| -> Result<Option<Vec<String>>, Error> {
        let Some(row) = rows.next()? else { return Ok(None) };
        let cell = |(at, is_number): (usize, &mut bool)| {
            let value = row.get_ref(at)?;
            *is_number |= matches!(value, ValueRef::Integer(_) | ValueRef::Real(_));
            Ok(printable(text(value).as_bytes()))
        };
        is_number.iter_mut().enumerate().map(cell).collect::<Result<_, _>>().map(Some)
    };
    let mut first: Vec<Vec<_>> =
        vec![names.iter().map(|name| printable(name.as_bytes())).collect()];
    // Once they have ended, the rows stay so.
    while first.len() <= MEASURED_ROWS
        && let Some(row) = next(&mut is_number)?
    {
        first.push(row);
    }
    let width = |at: usize| first.iter().map(|row| row[at].width()).max().unwrap_or(0);
    let widths: Vec<_> = (0..names.len()).map(|at| width(at).min(MAX_PADDED_WIDTH)).collect();
    first.insert(1, widths.iter().map(|width| "-".repeat(*width)).collect());

    let layout: Vec<(usize, bool)> = widths.into_iter().zip(is_number.clone()).collect();
    let mut print = |row: Vec<String>| {
        let mut line = String::new();
        for (cell, &(width, is_number)) in row.iter().zip(&layout) {
            let padding = &" ".repeat(width.saturating_sub(cell.width()));
            line.extend(if is_number { [padding, cell, "  "] } else { [cell, padding, "  "] });
        }
        writeln!(out, "{}", line.trim_end_matches(' '))
    };
    first.into_iter().try_for_each(&mut print)?;
    while let Some(row) = next(&mut is_number)? {
        print(row)?;
    }
    Ok(())
}

/// A spreadsheet would run text that starts like a formula, even in quotes.
fn inert(text: Cow<'_, str>) -> Cow<'_, str> {
    if text.starts_with(['=', '+', '-', '@', '\t', '\r']) {
        format!("'{text}").into()
    } else {
        text
    }
}

fn write_csv(names: &[String], mut rows: Rows<'_>, out: &mut dyn Write) -> Result<(), Error> {
    // Its own conversion would hide that a pipe was closed.
    let cause = |error: csv::Error| match error.into_kind() {
        csv::ErrorKind::Io(cause) => cause,
        other => io::Error::other(format!("{other:?}")),
    };
    let mut out = csv::Writer::from_writer(out);
    out.write_record(names.iter().map(|name| inert(name.into()).into_owned())).map_err(cause)?;
    while let Some(row) = rows.next()? {
        for at in 0..names.len() {
            let field = match row.get_ref(at)? {
                value @ ValueRef::Text(_) => inert(text(value)),
                value => text(value),
            };
            out.write_field(&*field).map_err(cause)?;
        }
        out.write_record(None::<&str>).map_err(cause)?;
    }
    Ok(out.flush()?)
}

fn write_json(names: &[String], mut rows: Rows<'_>, out: &mut dyn Write) -> Result<(), Error> {
    // Of two members with one name, a reader would keep one.
    let mut keys: Vec<String> = Vec::new();
    for name in names {
        let is_free = |key: &String| !keys.contains(key) && (key == name || !names.contains(key));
        let numbered = (2..).map(|number| format!("{name}_{number}"));
        keys.extend([name.clone()].into_iter().chain(numbered).find(is_free));
    }
    let keys: Vec<String> = keys.into_iter().map(|key| Value::from(key).to_string()).collect();
    let mut is_first = true;
    while let Some(row) = rows.next()? {
        out.write_all(if std::mem::take(&mut is_first) { b"[\n" } else { b",\n" })?;
        for (at, key) in keys.iter().enumerate() {
            let value = match row.get_ref(at)? {
                ValueRef::Null => Value::Null,
                ValueRef::Integer(number) => number.into(),
                ValueRef::Real(number) => number.into(),
                value => text(value).into(),
            };
            write!(out, "{}{key}:{value}", if at == 0 { '{' } else { ',' })?;
        }
        out.write_all(b"}")?;
    }
    Ok(out.write_all(if is_first { b"[]\n" } else { b"\n]\n" })?)
}
