//! An observer that writes events down, and the means to play a scene under it.

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{Command, ExitStatus};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use plumb_bpf::{Engine, Error, Plan};
use plumb_sys::Launch;
use plumb_syscalls::{Abi, Call, Depth, Event, Happening, Observer, Signature, Value, Verdict};
use rustix::process::{Pid, WaitOptions, waitpid};

/// Names a build of the scenes, where there is no compiler.
pub const BUILT_SCENES: &str = "PLUMB_BUILT_SCENES";

pub static SCENES: LazyLock<Option<PathBuf>> = LazyLock::new(|| {
    if let Some(path) = std::env::var_os(BUILT_SCENES) {
        return Some(path.into());
    }
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap().keep();
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/programs/scenes.c");
    let (built, path) = (folder.join("scenes"), folder.with_file_name("scenes"));
    let status = Command::new("gcc").args(["-O1", "-pthread", source, "-o"]).arg(&built).status();
    assert!(status.ok()?.success());
    std::fs::rename(built, &path).unwrap();
    std::fs::remove_dir(folder).unwrap();
    Some(path)
});

pub static WHAT_IS_LACKING: LazyLock<Option<String>> =
    LazyLock::new(|| match Engine::load(&plan(&[])) {
        Ok(_) => SCENES.is_none().then(|| "gcc is not installed".into()),
        Err(error @ (Error::NotPermitted | Error::Unsupported(_))) => {
            Some(format!("{error}: {error:?}").replace("\\n", "\n"))
        }
        Err(error) => panic!("{error:?}"),
    });

macro_rules! skip {
    ($($reason:tt)*) => {{
        assert!(std::env::var_os("PLUMB_NO_SKIPS").is_none(), $($reason)*);
        return eprintln!("skipped: {}", format!($($reason)*));
    }};
}

macro_rules! needs_bpf {
    () => {
        if let Some(reason) = &*$crate::support::WHAT_IS_LACKING {
            skip!("{reason}");
        }
    };
}

/// It follows children and reports these calls, or all for `*`.
pub fn plan(names: &[&str]) -> Plan {
    let captures = |call: &Signature| {
        (names.contains(&"*") || names.contains(&call.name)).then(|| call.captures())
    };
    Plan {
        calls: Abi::ALL.map(|abi| Signature::all(abi).iter().map(captures).collect()),
        depth: Depth::default(),
        follows: true,
        cpus: None,
        needs_time: false,
        needs_system_time: false,
        needs_instruction: false,
        needs_names: false,
        ring_size: None,
    }
}

pub struct Line {
    pub tid: i32,
    pub pid: i32,
    pub time: u64,
    pub system_time: u64,
    pub instruction: u64,
    /// `name(strings)` for an entry, and `name(strings) = result` for an exit.
    pub text: String,
}

type Action<'a> = Box<dyn FnMut(&[Line]) -> ControlFlow<()> + 'a>;

#[derive(Default)]
pub struct Recorder<'a> {
    pub lines: Vec<Line>,
    pub depth: Depth,
    /// The calls that have returned.
    pub returned: Vec<Call>,
    pub lost: u64,
    pub on_tick: Option<Action<'a>>,
    /// Answers the first line with this start with `DetachAll`.
    pub last_line: Option<&'a str>,
    pub open_calls: HashMap<i32, Call>,
    pub first_tick: Option<Instant>,
}

fn strings(value: &Value, found: &mut Vec<String>) {
    match value {
        Value::Bytes { bytes, is_cut, .. } => {
            found.push(format!("{}{}", bytes.escape_ascii(), if *is_cut { "..." } else { "" }));
        }
        Value::Commented(_, comment) => found.push(comment.clone()),
        Value::List(items) => items.iter().for_each(|item| strings(item, found)),
        Value::Struct(fields) => fields.iter().for_each(|(_, field)| strings(field, found)),
        _ => {}
    }
}

fn describe(call: &Call) -> String {
    let mut found = Vec::new();
    call.arguments.iter().for_each(|argument| strings(&argument.value, &mut found));
    format!("{}({})", call.signature.name, found.join(", "))
}

impl Observer for Recorder<'_> {
    fn observe(&mut self, event: Event<'_>) -> Verdict {
        let Event { tid, pid, time, system_time, instruction, happening } = event;
        let text = match happening {
            Happening::Attached { is_command: true } => "command".into(),
            Happening::Attached { is_command: false } => "attached".into(),
            Happening::Interrupted(_) => "interrupted".into(),
            Happening::Enter(raw, memory) => {
                self.open_calls.insert(tid, Call::enter(raw, memory, self.depth));
                describe(&self.open_calls[&tid])
            }
            Happening::Exit(result, memory) => {
                let mut call = self.open_calls.remove(&tid).expect("an exit has an entry");
                call.exit(result, memory);
                let text = format!("{} = {result}", describe(&call));
                self.returned.push(call);
                text
            }
            Happening::Named(name) => format!("named {}", name.escape_ascii()),
            Happening::Signal(info) => {
                let field = |index: usize| i32::from_ne_bytes(info.as_chunks().0[index]);
                format!("signal {} code {} from {}", field(0), field(2), field(4))
            }
            Happening::Stopped(signal) => format!("stopped {signal}"),
            Happening::Superseded { by } => {
                let call = self.open_calls.remove(&by);
                self.open_calls.extend(call.map(|call| (tid, call)));
                format!("superseded by {by}")
            }
            Happening::Ended(status) => format!("ended {:#x}", status.into_raw()),
            Happening::Detached => "detached".into(),
            Happening::Lost(count) => {
                self.lost += count;
                format!("lost {count}")
            }
        };
        let is_last = self.last_line.is_some_and(|start| text.starts_with(start));
        self.lines.push(Line { tid, pid, time, system_time, instruction, text });
        if is_last { Verdict::DetachAll } else { Verdict::Continue }
    }

    fn tick(&mut self) -> ControlFlow<()> {
        let waited = self.first_tick.get_or_insert_with(Instant::now).elapsed();
        assert!(waited < Duration::from_secs(100), "the trace does not end");
        self.on_tick.as_mut().map_or(ControlFlow::Continue(()), |action| action(&self.lines))
    }
}

impl<'a> Recorder<'a> {
    pub fn ticking(action: impl FnMut(&[Line]) -> ControlFlow<()> + 'a) -> Self {
        Self { on_tick: Some(Box::new(action)), ..Self::default() }
    }

    /// Plays a scene as the command, and returns its status.
    pub fn play(&mut self, engine: Engine, scene: &[&str]) -> ExitStatus {
        let words = [scenes()].into_iter().chain(scene.iter().copied());
        let launch = Launch { command: words.map(Into::into).collect(), ..Launch::default() };
        let mut command = launch.hold().unwrap();
        engine.run(Some(&mut command), &[], false, self).unwrap();
        let reaped = waitpid(Pid::from_raw(command.pid()), WaitOptions::empty());
        ExitStatus::from_raw(reaped.unwrap().unwrap().1.as_raw())
    }

    /// In the order in which they were attached to.
    pub fn tids(&self) -> Vec<i32> {
        let is_first = |line: &&Line| matches!(&*line.text, "command" | "attached");
        self.lines.iter().filter(is_first).map(|line| line.tid).collect()
    }

    pub fn of(&self, tid: i32) -> Vec<&str> {
        self.lines.iter().filter(|line| line.tid == tid).map(|line| &*line.text).collect()
    }

    pub fn of_first(&self) -> Vec<&str> {
        self.of(self.tids()[0])
    }

    /// Only the first thread's exits.
    pub fn results(&self) -> Vec<&str> {
        self.of_first().into_iter().filter(|text| text.contains(") = ")).collect()
    }
}

pub fn scenes() -> &'static str {
    SCENES.as_ref().unwrap().to_str().unwrap()
}

pub fn trace(plan: &Plan, scene: &[&str]) -> Recorder<'static> {
    let mut recorder = Recorder { depth: plan.depth, ..Recorder::default() };
    let status = recorder.play(Engine::load(plan).unwrap(), scene);
    assert_eq!(recorder.of_first().last().unwrap(), &format!("ended {:#x}", status.into_raw()));
    assert_eq!(recorder.lost, 0);
    recorder
}

pub fn has(lines: &[Line], text: &str) -> bool {
    lines.iter().any(|line| line.text == text)
}
