//! Names an interval's frames, so that it can be read without this host's files.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use plumb_fleet::{Frame, Row, Stack};
use plumb_model::{Mode, Recording};
use plumb_pipeline::{Interval, Weight};
use plumb_symbols::{Object, ObjectId, Objects, Origin};

/// In the order in which they compress best.
pub fn named_rows(interval: &Interval, recording: &Recording, objects: &Objects) -> Vec<Row> {
    let (mut opened, mut named) = (HashMap::new(), HashMap::new());
    let mut name = |frame: &plumb_pipeline::Frame| {
        let named = named.entry(*frame).or_insert_with(|| {
            let (object, path) =
                opened.entry(frame.object).or_insert_with(|| open(objects, frame.object));
            let symbol = object.locate(frame.address, frame.is_return_address).symbol;
            Frame {
                function: symbol.map(|(symbol, _)| symbol.name).unwrap_or_default(),
                object: Arc::clone(path),
                is_kernel: frame.mode == Mode::Kernel,
            }
        });
        named.clone()
    };
    let mut merged = BTreeMap::new();
    for (labels, stacks) in &interval.rows {
        let event = &recording.events()[labels.event];
        for (frames, weight) in stacks {
            let frames = frames.iter().map(&mut name).collect();
            let event = (&*event.name, event.attr.is_clock());
            let stack = Stack::new(event, &labels.process, labels.stack_end, frames);
            merged.entry((&labels.cgroup, stack.id)).or_insert((stack, Weight::default())).1 +=
                *weight;
        }
    }
    let row = |((cgroup, _), (stack, weight)): ((&Arc<str>, u64), (Stack, Weight))| Row {
        stack: Arc::new(stack),
        cgroup: Arc::clone(cgroup),
        samples: weight.samples,
        period: weight.period,
    };
    let mut rows: Vec<_> = merged.into_iter().map(row).collect();
    rows.sort_by(|a, b| {
        let [one, other] = [a, b].map(|row| row.stack.frames.iter().rev().map(|it| &it.function));
        (&a.cgroup, &a.stack.process)
            .cmp(&(&b.cgroup, &b.stack.process))
            .then_with(|| one.cmp(other))
    });
    rows
}

/// With a name that is the same on every host.
fn open(objects: &Objects, id: ObjectId) -> (Arc<Object>, Arc<str>) {
    let object = objects.get(id);
    let name = match object.origin {
        Origin::Jit { .. } => return (Arc::new(object.afresh()), "[JIT]".into()),
        Origin::JitDump(_) => "[JIT]".into(),
        Origin::Module { .. } => Arc::clone(&object.short_name),
        _ => Arc::clone(&object.name),
    };
    (object, name)
}
