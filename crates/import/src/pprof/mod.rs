//! pprof's profiles.

pub mod proto;

use hashbrown::HashMap;
use plumb_model::attr::field;
use plumb_model::converted::Origin;
use plumb_model::imported::{Line, Place};
use plumb_model::text::printable;
use plumb_model::{Interner, Mode, SourceError, StackEnd};
use prost::Message;
use prost::encoding::{WireType, decode_key, decode_varint};

use crate::names::{FunctionKey, Names};
use crate::profile::{Contents, Profile, Records, Row, add_to_total, event};

/// The format has no magic number, so its first fields have to be of the right types.
pub(crate) fn starts(mut start: &[u8]) -> bool {
    let is_text = !start.iter().any(|byte| *byte < b'\t');
    let mut next_field = || {
        let (number, kind) = decode_key(&mut start).ok()?;
        let value = decode_varint(&mut start).ok()?;
        match (number, kind) {
            (1..=6 | 11 | 13, WireType::LengthDelimited) => {
                start = start.get(value.try_into().ok()?..)?
            }
            (7..=10 | 12..=15, WireType::Varint) => {}
            _ => return None,
        }
        Some(())
    };
    !is_text && (0..4).all(|_| next_field().is_some())
}

fn damaged(cause: &'static str) -> SourceError {
    SourceError::NotARecording(cause)
}

/// An event, by the places of its values in a sample.
struct Columns {
    period: usize,
    samples: Option<usize>,
    total: u64,
}

struct Reader<'a> {
    profile: &'a proto::Profile,
    names: Names<'a>,
    contents: Contents,
}

pub(crate) fn parse(bytes: &[u8]) -> Result<Profile, SourceError> {
    let mut rest = bytes;
    let profile = &proto::Profile::decode(&mut rest).map_err(|cause| {
        plumb_model::Position::At((bytes.len() - rest.len()) as u64).damaged(cause)
    })?;
    let mut reader = Reader { profile, names: Names::new("pprof"), contents: Contents::default() };
    let (frames, mut columns) = (reader.frames()?, reader.events()?);
    let (mut rows, mut stack, mut comms) = (Vec::new(), Vec::new(), Interner::default());
    for sample in &profile.samples {
        stack.clear();
        for id in &sample.locations {
            stack.push(
                *frames.get(id).ok_or(damaged("a sample has a location that the file lacks"))?,
            );
        }
        let code = reader.contents.stacks.add(&stack, StackEnd::Unverified);
        let (origin, comm) = reader.thread(sample)?;
        let name = Some(comms.intern(comm.unwrap_or("[unknown]")));
        let value = |column: usize| {
            let value = *sample.values.get(column).ok_or(damaged("a sample lacks a value"))?;
            u64::try_from(value).map_err(|_| {
                damaged("it has negative values, as a difference has; give both profiles to `plumb diff`")
            })
        };
        for (Columns { period, samples, total }, event) in columns.iter_mut().zip(0..) {
            let (period, samples) = (value(*period)?, value(samples.unwrap_or(*period))?);
            add_to_total(total, period.max(samples)).map_err(damaged)?;
            rows.extend((period > 0).then_some(Row {
                event,
                origin,
                name,
                code,
                samples: samples.max(1),
                period,
            }));
        }
    }
    let Reader { names, mut contents, .. } = reader;
    if comms.values() == ["[unknown]"] {
        rows.iter_mut().for_each(|row| row.name = None);
    } else {
        contents.thread_names =
            comms.values().iter().map(|name| name.as_bytes().to_vec()).collect();
    }
    Ok(Profile::new(Contents { imported: names.imported, ..contents }, rows.into_iter()))
}

impl<'a> Reader<'a> {
    fn text(&self, index: u32) -> Result<&'a str, SourceError> {
        let text = self.profile.strings.get(index as usize);
        text.map(String::as_str)
            .ok_or(damaged("it refers to a string that it lacks, as if cut short"))
    }

    /// The one that pprof shows comes first. A count of samples is no event if it goes with another.
    fn events(&mut self) -> Result<Vec<Columns>, SourceError> {
        let types = self
            .profile
            .value_types
            .iter()
            .map(|it| Ok((self.text(it.name)?, self.text(it.unit)?)));
        let types: Vec<(&str, &str)> = types.collect::<Result<_, SourceError>>()?;
        let count_before = |column: usize| {
            let before = column.checked_sub(1)?;
            let (name, unit) = types[before];
            (unit == "count" && (name == "samples" || name.ends_with("_samples"))).then_some(before)
        };
        let is_event =
            |column: &usize| column + 1 == types.len() || count_before(column + 1).is_none();
        let mut events: Vec<usize> = (0..types.len()).filter(is_event).collect();
        let usual = self.text(self.profile.default_value_type)?;
        let first = events.iter().position(|column| types[*column].0 == usual);
        let first =
            first.or(events.len().checked_sub(1)).ok_or(damaged("it names no kind of value"))?;
        events[..=first].rotate_right(1);
        self.contents.events.extend(events.iter().map(|column| {
            let (name, unit) = types[*column];
            let is_clock = unit == "nanoseconds" && (name == "cpu" || name.contains("-clock"));
            let name = if is_clock || unit == "count" {
                name.to_owned()
            } else {
                format!("{name}:{unit}")
            };
            let fields = field::IP | field::TID | field::CALLCHAIN;
            event(printable(name.as_bytes()), is_clock, Records::Sums, fields)
        }));
        Ok(events
            .into_iter()
            .map(|period| Columns { period, samples: count_before(period), total: 0 })
            .collect())
    }

    /// By the id of a location.
    fn frames(&mut self) -> Result<HashMap<u32, u32>, SourceError> {
        let profile = self.profile;
        let paths: HashMap<u32, u32> = profile.mappings.iter().map(|it| (it.id, it.path)).collect();
        let functions: HashMap<u32, _> = profile.functions.iter().map(|it| (it.id, it)).collect();
        let mut frames = HashMap::new();
        for location in &profile.locations {
            let path = self.text(paths.get(&location.mapping).copied().unwrap_or(0))?;
            let (object, mut calls) = (self.names.object(path.as_bytes()), Vec::new());
            for call in &location.lines {
                let function = functions.get(&call.function);
                let function =
                    function.ok_or(damaged("a location has a function that the file lacks"))?;
                let (name, file) =
                    (self.text(function.name)?.as_bytes(), self.text(function.file)?);
                let line = (!file.is_empty())
                    .then(|| Line { file: self.names.file(file.as_bytes()), number: call.number });
                let key = FunctionKey { object, file: None, name };
                calls.extend((!name.is_empty()).then(|| (self.names.function(key), line)));
            }
            let (function, line) = calls.pop().unzip();
            let (address, line) = (location.address, line.flatten());
            let place = self
                .names
                .place(object, Place { function, address, offset: 0, line, inlined: calls });
            let mode = if path.starts_with("[kernel.") { Mode::Kernel } else { Mode::User };
            if frames.insert(location.id, self.contents.stacks.frame(place, mode)).is_some() {
                return Err(damaged("two locations have one id"));
            }
        }
        Ok(frames)
    }

    /// From the labels that plumb and pprof's converter of perf.data write.
    fn thread(&self, sample: &proto::Sample) -> Result<(Origin, Option<&'a str>), SourceError> {
        let (mut origin, mut comm) = (Origin::default(), None);
        for label in &sample.labels {
            let text = self.text(label.text)?;
            let id = if text.is_empty() { label.number.try_into().ok() } else { text.parse().ok() };
            match self.text(label.key)? {
                "comm" | "thread_comm" => comm = Some(text),
                "pid" => origin.pid = id.unwrap_or(-1),
                "tid" => origin.tid = id.unwrap_or(-1),
                _ => {}
            }
        }
        Ok((origin, comm))
    }
}
