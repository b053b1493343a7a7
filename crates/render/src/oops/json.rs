//! One report, for programs. Addresses are strings, as they do not fit JSON's numbers.

use plumb_disasm::Isa;
use plumb_klog::{ErrorCode, Frame, Stack, Task};
use plumb_model::text::hex_digits;
use plumb_oops::{Decoded, Diagnosis, Entry, Located, Meaning, Resolved, Standing};
use serde_json::{Map, Value, json};

use super::diagnosis;

pub fn report_json(decoded: &Decoded, entry: Entry) -> Value {
    let Decoded { report, located, culprit, listing, error, taint, .. } = decoded;
    let mut stacks = report.stacks.iter().zip(located).map(stack_json);
    let main = stacks.next().unwrap_or_else(|| stack_json((&Stack::default(), &Vec::new())));
    let (culprit, innermost) = match culprit {
        Some((frame, located)) => (Some(frame), located.calls.first()),
        None => (None, None),
    };
    let own_line = innermost.and_then(|call| Some((&**call.file.as_ref()?, call.line?)));
    let (file, line) =
        own_line.or(report.source.as_ref().map(|(file, line)| (&**file, *line))).unzip();
    let code = listing.iter().flat_map(|listing| {
        listing.instructions.iter().enumerate().map(|(index, (instruction, bytes))| {
            let bytes = hex_digits(bytes);
            json!({"bytes": bytes, "text": instruction.to_string(), "marked": index == listing.marked})
        })
    });
    let taint = taint
        .iter()
        .map(|flag| json!({"flag": flag.letter, "meaning": flag.meaning, "modules": flag.modules}));
    let registers = report.registers.iter().map(|(name, value)| (name.clone(), hex(*value).into()));
    json!({
        "type": "report",
        "number": entry.number,
        "kind": report.kind.key(),
        "function": culprit.and_then(|frame| frame.function.as_ref()),
        "module": culprit.and_then(|frame| frame.module.as_ref()),
        "file": file,
        "line": line,
        "title": report.title,
        "details": report.details,
        "log_line": report.line,
        "time": report.uptime.map(|time| time as f64 / 1e6),
        "host": report.host,
        "first": entry.standing == Standing::First,
        "after": if let Standing::After(first) = entry.standing { Some(first) } else { None },
        "repeat_of": entry.repeat_of,
        "release": report.kernel.release,
        "arch": report.isa.map(|isa| match isa {
            Isa::X86_64 => "x86_64",
            Isa::X86_32 => "i386",
            Isa::Arm64 => "arm64",
        }),
        "taint": Value::from_iter(taint),
        "address": report.address.map(hex),
        "error_code": report.error_code.map(|code| {
            let (ErrorCode::PageFault(bits) | ErrorCode::Selector(bits) | ErrorCode::Syndrome(bits)) = code;
            json!({"value": hex(bits), "meaning": error})
        }),
        "diagnosis": diagnosis_json(decoded),
        "registers": Map::from_iter(registers),
        "code": Value::from_iter(code),
        "cpu": main["cpu"],
        "tasks": main["tasks"],
        "frames": main["frames"],
        "other_stacks": Value::from_iter(stacks),
        "left_out": report.left_out,
        "missing": report.missing,
    })
}

pub fn resolved_json(Resolved { frame, located, .. }: &Resolved) -> Value {
    frame_json((frame, located))
}

fn hex(value: u64) -> String {
    format!("{value:#x}")
}

fn stack_json((stack, located): (&Stack, &Vec<Located>)) -> Value {
    let task = |Task { name, pid, state }: &Task| json!({"name": name, "pid": pid, "state": state});
    json!({
        "label": stack.label,
        "cpu": stack.cpu,
        "tasks": Value::from_iter(stack.tasks.iter().map(task)),
        "frames": Value::from_iter(stack.frames.iter().zip(located).map(frame_json)),
    })
}

fn frame_json((frame, located): (&Frame, &Located)) -> Value {
    let innermost = located.calls.first();
    let calls = located.calls.iter().filter(|_| located.calls.len() > 1);
    let calls = calls.map(|call| json!({"function": call.function.as_deref(), "file": call.file.as_deref(), "line": call.line}));
    json!({
        "function": frame.function,
        "offset": frame.function.as_ref().map(|_| frame.offset),
        "size": frame.size,
        "module": frame.module,
        "reliable": !frame.is_guess,
        "file": innermost.and_then(|call| call.file.as_deref()),
        "line": innermost.and_then(|call| call.line),
        "inlined": Value::from_iter(calls),
        "address": frame.address.map(hex),
        "context": frame.context,
    })
}

fn diagnosis_json(decoded: &Decoded) -> Option<Value> {
    let (value, meaning, pointer) = match decoded.diagnosis.as_ref()? {
        Diagnosis::Pointer(pointer) => (pointer.value, &pointer.meaning, Some(pointer)),
        Diagnosis::Jump { address, meaning }
        | Diagnosis::Address { address, meaning }
        | Diagnosis::Shadow { address, meaning } => (*address, meaning, None),
    };
    let naming = pointer.and_then(|pointer| pointer.variable.as_ref()).map(|(naming, ..)| naming);
    Some(json!({
        "text": diagnosis::sentences(decoded).join(" "),
        "register": pointer.map(|pointer| &pointer.register),
        "value": hex(value),
        "meaning": meaning.key(),
        "poison": if let Meaning::Poison { name, .. } = meaning { Some(name) } else { None },
        "offset": pointer.map(|pointer| pointer.offset),
        "access": pointer.map(|pointer| if pointer.writes { "write" } else { "read" }),
        "variable": naming.map(|naming| &naming.pointer),
        "variable_type": naming.map(|naming| &naming.type_name),
        "member": naming.map(|naming| naming.accessed.join(" or ")).filter(|member| !member.is_empty()),
        "returned_by": pointer.and_then(|pointer| pointer.returned_by.as_ref()),
    }))
}
