//! A trace as one JSON object on each line.

use std::io;
use std::os::unix::process::ExitStatusExt;

use plumb_calls::{End, Finished, Item, Moment, Stack, View};
use plumb_model::text::hex_digits;
use plumb_syscalls::{Abi, Outcome, Signal, Value};
use serde_json::{Map, Value as Json, json};

use super::{Outputs, ValueStyle, WallClock, name_of, write_value};

pub struct CallsJson<'a> {
    outputs: &'a mut Outputs,
    clock: WallClock,
}

impl<'a> CallsJson<'a> {
    pub fn new(outputs: &'a mut Outputs) -> Self {
        Self { outputs, clock: WallClock::new() }
    }
}

impl View for CallsJson<'_> {
    fn show(&mut self, moment: &Moment<'_>, item: Item<'_>) -> io::Result<()> {
        let (kind, details) = match item {
            Item::Entered(_) | Item::Switched(_) | Item::Attached => return Ok(()),
            Item::Finished(finished) => ("call", call(finished)),
            Item::Signal(signal, info, stack) => (
                "signal",
                json!({ "signal": signal.to_string(), "info": json_value(info), "stack": stack.map(stack_json) }),
            ),
            Item::Stopped(signal) => ("stopped", json!({ "signal": signal.to_string() })),
            Item::Superseded { by } => ("superseded", json!({ "by": by })),
            Item::Ended(status) => match status.signal() {
                Some(signal) => (
                    "killed",
                    json!({ "signal": Signal(signal).to_string(), "core_dumped": status.core_dumped() }),
                ),
                None => ("exited", json!({ "status": status.code() })),
            },
            Item::Detached => ("detached", json!({})),
            Item::Lost(count) => ("lost", json!({ "count": count })),
        };
        let time = if let Item::Finished(finished) = item { finished.started } else { moment.time };
        let head = json!({
            "type": kind,
            "pid": moment.pid,
            "tid": moment.tid,
            "comm": Some(moment.name).filter(|name| !name.is_empty()),
            "time_ns": self.clock.at(time),
            "ip": Some(moment.instruction).filter(|address| *address != 0).map(|address| format!("{address:#x}")),
        });
        let fields = [head, details]
            .into_iter()
            .flat_map(|part| if let Json::Object(fields) = part { fields } else { Map::new() });
        let object: Json = fields.filter(|(_, value)| !value.is_null()).collect();
        self.outputs.write(moment.tid, |stream| super::put!(&mut stream.text, "{object}\n"))?;
        match item {
            Item::Ended(_) | Item::Detached => self.outputs.close(moment.tid),
            _ => Ok(()),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        self.outputs.flush()
    }
}

fn call(finished: &Finished) -> Json {
    let call = &finished.call;
    let arguments = call.arguments.iter().map(|argument| {
        let value = json_value(&argument.value);
        match &argument.became {
            Some(after) => (argument.name, json!({ "before": value, "after": json_value(after) })),
            None => (argument.name, value),
        }
    });
    let notes = match &call.outcome {
        Some(Outcome::Returned(_, notes)) if !notes.is_empty() => Some(
            notes
                .iter()
                .map(|(label, note)| {
                    (if label.is_empty() { "detail" } else { label }, json_value(note))
                })
                .collect::<Json>(),
        ),
        _ => None,
    };
    json!({
        "name": name_of(call),
        "number": call.raw.number,
        "bits": (call.raw.abi == Abi::Compat).then_some(32),
        "args": arguments.collect::<Json>(),
        "result": call.errno().map_or(call.result, |_| Some(-1)),
        "error": call.errno().map(|errno| errno.name().map_or(errno.0.to_string(), str::to_owned)),
        "notes": notes,
        "duration_ns": (finished.end == End::Returned).then_some(finished.duration),
        "unfinished": (finished.end != End::Returned).then_some(true),
        "injected": finished.is_injected.then_some(true),
        "data": finished.transfer.as_ref().map(|transfer| hex_digits(&transfer.buffers.concat())),
        "stack": finished.stack.as_ref().map(stack_json),
    })
}

fn stack_json(stack: &Stack) -> Json {
    let frames = stack.frames.iter().map(|frame| {
        json!({ "object": *frame.object, "offset": frame.offset, "function": frame.function.as_ref().map(|(name, _)| &**name) })
    });
    frames.chain(stack.end.label().map(|label| json!({ "function": label }))).collect()
}

/// Addresses are strings, as many readers hold no more than 53 bits in a number.
pub fn json_value(value: &Value) -> Json {
    let as_text = || {
        let mut text = Vec::new();
        write_value(&mut text, value, ValueStyle::default());
        Json::from(String::from_utf8_lossy(&text))
    };
    match value {
        Value::Signed(number) => (*number).into(),
        Value::Unsigned(number) | Value::Octal(number) => (*number).into(),
        Value::Pointer(0) => Json::Null,
        Value::Descriptor(number @ 0.., Some(label)) => json!({ "fd": number, "path": **label }),
        Value::Task(id, Some(name)) => json!({ "pid": id, "comm": **name }),
        Value::Descriptor(number @ -1.., None) | Value::Task(number, None) => (*number).into(),
        Value::Bytes { bytes, is_cut, .. } => match std::str::from_utf8(bytes) {
            Ok(text) if !is_cut => text.into(),
            Ok(text) => json!({ "text": text, "cut": true }),
            Err(_) => json!({ "hex": hex_digits(bytes), "cut": is_cut }),
        },
        Value::Struct(fields) => fields
            .iter()
            .filter(|(name, _)| !name.is_empty())
            .map(|(name, value)| (*name, json_value(value)))
            .collect(),
        Value::Set { is_inverted: true, members } => {
            json!({ "all_but": members.iter().map(json_value).collect::<Json>() })
        }
        Value::List(values) | Value::Set { members: values, .. } => {
            values.iter().map(json_value).collect()
        }
        Value::Behind(value) | Value::Commented(value, _) => json_value(value),
        Value::Changed(values) => {
            json!({ "before": json_value(&values[0]), "after": json_value(&values[1]) })
        }
        Value::Made("inet_pton", values) => values.get(1).map_or(Json::Null, json_value),
        Value::Made(name, values) if values.len() == 1 && *name != "@" => json_value(&values[0]),
        _ => as_text(),
    }
}
