//! Which samples are wanted, and by what they are summed.

use std::fmt;
use std::ops::Range;
use std::str::FromStr;

use plumb_model::text::is_plain_name;

use crate::{Error, Header};

const LONGEST_NAME: usize = 64;
const MINUTE: u32 = 60;
const HOUR: u32 = 3600;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Label {
    Host,
    Process,
    Cgroup,
    /// The interval's start, rounded down to this many seconds.
    Time(u32),
    Tag(String),
}

impl FromStr for Label {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        Ok(match name {
            "host" => Self::Host,
            "process" => Self::Process,
            "cgroup" => Self::Cgroup,
            "minute" => Self::Time(MINUTE),
            "hour" => Self::Time(HOUR),
            _ if name.len() <= LONGEST_NAME && is_plain_name(name) => Self::Tag(name.to_owned()),
            _ => {
                return Err(Error::Refused(format!(
                    "a label's name has 1 to {LONGEST_NAME} letters, digits, dots, dashes and underscores"
                )));
            }
        })
    }
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Host => "host",
            Self::Process => "process",
            Self::Cgroup => "cgroup",
            Self::Time(MINUTE) => "minute",
            Self::Time(_) => "hour",
            Self::Tag(name) => name,
        })
    }
}

impl Label {
    /// `None` if it differs between the rows of a batch.
    pub(crate) fn of(&self, header: &Header) -> Option<String> {
        match self {
            Self::Host => Some(header.host.clone()),
            Self::Time(step) => Some((header.time / step * step).to_string()),
            Self::Tag(name) => Some(header.tags.get(name).cloned().unwrap_or_default()),
            Self::Process | Self::Cgroup => None,
        }
    }

    pub(crate) fn is_of_rows(&self) -> bool {
        matches!(self, Self::Process | Self::Cgroup)
    }
}

#[derive(Clone, Debug)]
pub struct Condition {
    pub label: Label,
    pub value: String,
}

impl FromStr for Condition {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let refuse = |advice: &str| Error::Refused(advice.to_owned());
        let (name, value) = text.split_once('=').ok_or_else(|| refuse("give LABEL=VALUE"))?;
        match name.parse()? {
            Label::Time(_) => Err(refuse("minute and hour are only for --by")),
            label => Ok(Self { label, value: value.to_owned() }),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Query {
    /// An interval counts if it starts in these.
    pub times: Range<u32>,
    /// Of those on one label, any may hold.
    pub conditions: Vec<Condition>,
    pub by: Vec<Label>,
}

impl Default for Query {
    fn default() -> Self {
        Self { times: 0..u32::MAX, conditions: Vec::new(), by: vec![Label::Process] }
    }
}

impl Query {
    pub(crate) fn values(&self, label: &Label) -> impl Iterator<Item = &str> {
        self.conditions.iter().filter(move |it| it.label == *label).map(|it| &*it.value)
    }

    pub(crate) fn allows(&self, label: &Label, value: &str) -> bool {
        self.values(label).next().is_none() || self.values(label).any(|wanted| wanted == value)
    }

    pub(crate) fn allows_batch(&self, header: &Header) -> bool {
        let holds = |Condition { label, .. }: &Condition| {
            label.of(header).is_none_or(|value| self.allows(label, &value))
        };
        self.times.contains(&header.time) && self.conditions.iter().all(holds)
    }

    /// Those of `by` that a stack does not tell.
    pub(crate) fn groups(&self) -> impl Iterator<Item = &Label> {
        self.by.iter().filter(|label| **label != Label::Process)
    }
}
