//! The answer to a query, and that as a source for the views.

use std::sync::Arc;

use hashbrown::HashMap;
use plumb_import::build::{
    Contents, FunctionKey, Names, Origin, Records, Row, add_to_total, event,
};
use plumb_model::attr::field;
use plumb_model::imported::Place;
use plumb_model::text::{base_name, printable};
use plumb_model::{Interner, Mode, StackEnd};

use crate::time::in_utc;
use crate::{Error, Frame, Label, Query, Stack};

pub(crate) type Stacks = HashMap<u64, Arc<Stack>>;

#[derive(Default)]
pub struct Sums {
    /// Samples and period, by the values of [`Query::groups`] and then by stack.
    pub(crate) groups: HashMap<Vec<String>, HashMap<u64, [u64; 2]>>,
    pub(crate) stacks: Stacks,
    pub(crate) lost: u64,
    /// Of what should be in the sums, and is not.
    pub(crate) warnings: Vec<String>,
}

#[inline]
pub(crate) fn add(sum: &mut [u64; 2], [samples, period]: [u64; 2]) {
    *sum = [sum[0].saturating_add(samples), sum[1].saturating_add(period)];
}

impl Sums {
    pub(crate) fn merged(mut self, other: Self) -> Self {
        for (values, weights) in other.groups {
            let own = self.groups.entry(values).or_default();
            weights.into_iter().for_each(|(id, weight)| add(own.entry(id).or_default(), weight));
        }
        self.lost = self.lost.saturating_add(other.lost);
        self.warnings.extend(other.warnings);
        self
    }

    /// The values of the labels in `by` stand where a thread's name would.
    pub fn into_profile(self, query: &Query) -> Result<plumb_import::Profile, Error> {
        let Self { groups, stacks, lost, mut warnings } = self;
        let (mut named, mut unknown) = (Vec::new(), 0u64);
        for (values, weights) in &groups {
            for (id, weight) in weights {
                match stacks.get(id) {
                    Some(stack) => named.push((name(query, values, stack), &**stack, *weight)),
                    None => unknown = unknown.saturating_add(weight[0]),
                }
            }
        }
        if unknown > 0 {
            warnings.push(format!("left out {unknown} samples, whose stacks the server lacks"));
        }
        if named.is_empty() {
            warnings.extend((lost > 0).then(|| format!("{lost} were lost")));
            warnings.insert(0, "it has no samples of that time with those labels".to_owned());
            return Err(Error::Refused(warnings.join("; ")));
        }
        named.sort_unstable_by(|(a, one, _), (b, other, _)| (a, one.id).cmp(&(b, other.id)));

        let mut contents = Contents { lost, warnings, ..Contents::default() };
        let unnamed = names_of_unnamed(&stacks);
        let (mut names, mut frames) = (Names::new("a store of profiles"), HashMap::new());
        let (mut comms, mut rows, mut chain) = (Interner::default(), Vec::new(), Vec::new());
        let (events, mut total) = (events_of(named.iter().map(|(_, stack, _)| *stack)), 0);
        for (name, stack, [samples, period]) in named {
            chain.clear();
            chain.extend(stack.frames.iter().map(|Frame { function, object, is_kernel }| {
                *frames.entry((function, object, is_kernel)).or_insert_with(|| {
                    let name = if function.is_empty() { &unnamed[object] } else { &**function };
                    let (object, name) = (names.object(object.as_bytes()), name.as_bytes());
                    let function = Some(names.function(FunctionKey { object, file: None, name }));
                    let place = names.place(object, Place { function, ..Place::default() });
                    contents.stacks.frame(place, if *is_kernel { Mode::Kernel } else { Mode::User })
                })
            }));
            add_to_total(&mut total, samples).map_err(|cause| Error::Damaged(cause.to_owned()))?;
            let key = (&*stack.event, stack.is_nanoseconds);
            rows.push(Row {
                event: events.partition_point(|(other, _)| *other < key) as u32,
                origin: Origin::default(),
                name: Some(comms.intern(name)),
                code: contents.stacks.add(&chain, stack.end),
                samples,
                period,
            });
        }
        contents.thread_names = comms.into_values().into_iter().map(String::into_bytes).collect();
        contents.events.extend(events.iter().map(|((name, is_nanoseconds), is_unwound)| {
            let fields = field::IP | field::CALLCHAIN;
            let mut made =
                event(printable(name.as_bytes()), *is_nanoseconds, Records::Sums, fields);
            made.attr = if *is_unwound { made.attr.after_unwinding() } else { made.attr };
            made
        }));
        contents.imported = names.imported;
        Ok(plumb_import::Profile::new(contents, rows.into_iter()))
    }
}

/// In order, each with whether a stack of it that bears no mark is known to be whole.
fn events_of<'a>(stacks: impl Iterator<Item = &'a Stack>) -> Vec<((&'a str, bool), bool)> {
    let mut events = std::collections::BTreeMap::new();
    for stack in stacks {
        *events.entry((&*stack.event, stack.is_nanoseconds)).or_insert(true) &=
            stack.end != StackEnd::Unverified;
    }
    events.into_iter().collect()
}

/// With no addresses to tell it apart, an object's unnamed code is one function.
fn names_of_unnamed(stacks: &Stacks) -> HashMap<&Arc<str>, String> {
    let frames = stacks.values().flat_map(|stack| &stack.frames);
    let mut names = HashMap::new();
    for Frame { object, .. } in frames.filter(|frame| frame.function.is_empty()) {
        names
            .entry(object)
            .or_insert_with(|| format!("[{}]", base_name(object).trim_matches(['[', ']'])));
    }
    names
}

fn name(query: &Query, values: &[String], stack: &Stack) -> String {
    let mut values = values.iter();
    let part = |label: &Label| {
        let value = if *label == Label::Process { Some(&stack.process) } else { values.next() };
        match (label, value.filter(|value| !value.is_empty())) {
            (_, None) => format!("[no {label}]"),
            (Label::Time(_), Some(time)) => in_utc(time.parse().unwrap_or(0), "%FT%H:%MZ"),
            (_, Some(value)) => value.clone(),
        }
    };
    query.by.iter().map(part).collect::<Vec<_>>().join(" ")
}
