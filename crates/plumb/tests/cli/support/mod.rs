//! A scratch directory to run commands in, and the way to skip a test.

pub mod fleet;
pub mod made;
pub mod synthetic;
pub mod terminal;
mod turns;

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use rustix::thread::{CapabilitySet, capabilities};
use tempfile::TempDir;
pub use turns::measuring;

pub const PLUMB: &str = env!("CARGO_BIN_EXE_plumb");

pub const MOCKED: &str = "SYSFS_PATH=$PWD/sys LD_PRELOAD=$PWD/mock.so";
/// A filter that leaves a report's entries, in an order that does not depend on ties.
pub const ENTRIES: &str = "grep -v '^#' | sed 's/ - -$//' | grep . | sort";
/// Adds up entries that start with a count and are otherwise equal, as perf leaves some apart.
pub const SUMMED: &str = r#"awk '{ n = $1; $1 = ""; sums[$0] += n } END { for (key in sums) print sums[key], key }' | sort"#;

/// Leaves the test unless the machine has each of these programs. Some words stand for privileges.
macro_rules! needs {
    ($($what:expr),+) => {
        if ![$($what),+].into_iter().all(crate::support::has) {
            return;
        }
    };
}

pub fn has(what: &str) -> bool {
    static CAN_SAMPLE: OnceLock<bool> = OnceLock::new();
    // Before the lock above, whose holder must not wait for those that wait for it.
    turns::share();
    let is_there = match what {
        // Only the kernel's refusal counts, so that a fault in plumb cannot turn into a skip.
        "sampling" => *CAN_SAMPLE.get_or_init(|| {
            !Scratch::new()
                .try_run("plumb record -e cpu-clock true")
                .stderr
                .contains("cannot sample")
        }),
        "sampling the kernel" => {
            Scratch::new().try_run("plumb record -e cpu-clock:k true").status.success()
        }
        "ptrace" => !Scratch::new()
            .try_run("plumb record --sampler ptrace true")
            .stderr
            .contains("cannot use ptrace"),
        // Under Yama, that takes more than tracing a child.
        "attaching" => {
            !Scratch::new().try_run("plumb stack $$; true").stderr.contains("cannot use ptrace")
        }
        "namespaces" => Scratch::new().try_run("unshare -mpf --mount-proc true").status.success(),
        // It downloads a kernel and QEMU, and so has to be asked for.
        "PLUMB_GUEST" => std::env::var_os(what).is_some(),
        "tracepoints" => {
            !Scratch::new().try_run("plumb list tracepoint").stderr.contains("leaving out")
        }
        "bpf" => {
            let wanted = CapabilitySet::BPF | CapabilitySet::PERFMON;
            capabilities(None).unwrap().effective.contains(wanted)
                && Path::new("/sys/kernel/btf/vmlinux").exists()
        }
        "32-bit programs" => Scratch::new()
            .try_run("echo 'int main() {}' | gcc -m32 -xc - && ./a.out")
            .status
            .success(),
        "PLUMB_CORPUS" => std::env::var_os(what).is_some(),
        "libpfm4" => {
            Scratch::new().run("PATH=$PATH:/sbin ldconfig -p").stdout.contains("libpfm.so.4")
        }
        "Rust for arm64" => {
            let words = ["--print", "target-libdir", "--target", "aarch64-unknown-linux-gnu"];
            let printed = Command::new("rustc").args(words).output();
            printed.is_ok_and(|it| Path::new(String::from_utf8_lossy(&it.stdout).trim()).is_dir())
        }
        "chdb" => Scratch::new().try_run("python3.12 -c 'import chdb.session'").status.success(),
        "clickhouse-server" => Path::new("/usr/sbin/clickhouse-server").exists(),
        "root" => rustix::process::geteuid().is_root(),
        program => Scratch::new().try_run(&format!("command -v {program}")).status.success(),
    };
    if !is_there {
        skip(what);
    }
    is_there
}

pub fn skip(missing: &str) {
    assert!(std::env::var_os("PLUMB_NO_SKIPS").is_none(), "this test needs {missing}");
    // The harness would swallow `eprintln!` from a test that passes.
    let test = std::thread::current();
    let note = format!("skipped {}: it needs {missing}\n", test.name().unwrap_or_default());
    io::stderr().write_all(note.as_bytes()).unwrap();
}

pub struct Outcome {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

pub struct Scratch(TempDir);

impl Scratch {
    pub fn new() -> Self {
        turns::share();
        Self(TempDir::new().unwrap())
    }

    /// A scratch directory that holds `./split`, built with these flags.
    pub fn with_split(flags: &str) -> Self {
        let scratch = Self::new();
        scratch.run(&format!("gcc -O2 -g -pthread {flags} $WORKLOADS/split.c -o split"));
        scratch
    }

    /// Builds one of the test programs, under its own name.
    pub fn with_program(name: &str, flags: &str) -> Self {
        let scratch = Self::new();
        scratch.run(&format!("gcc -O2 -g -pthread {flags} $PROGRAMS/{name}.c -o {name}"));
        scratch
    }

    /// Opens the directory to all, and returns a line that runs `command` as an ordinary user.
    pub fn as_nobody(&self, command: &str) -> String {
        self.run(&format!("cp -n {PLUMB} .; chmod 777 ."));
        format!("PATH=$PWD:$PATH setpriv --reuid 65534 --regid 65534 --clear-groups {command}")
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    #[track_caller]
    pub fn read(&self, name: &str) -> String {
        let bytes =
            std::fs::read(self.path(name)).unwrap_or_else(|cause| panic!("{name}: {cause}"));
        String::from_utf8_lossy(&bytes).into_owned()
    }

    /// Runs a script of the test programs in a throwaway guest, in this directory.
    #[track_caller]
    pub fn in_guest(&self, flags: &str, script: &str) {
        // The shared directory is not cached, so a program there would be read again at each start.
        self.run(&format!("strip -g {PLUMB} -o plumb"));
        let line = format!(
            "cd /scratch; install -D plumb /run/bin/plumb; PATH=/run/bin:\\$PATH bash $PROGRAMS/{script}"
        );
        self.boot(flags, &format!("bash -c \"{line}\""));
    }

    /// Runs a command in a throwaway guest that has this directory as `/scratch`.
    #[track_caller]
    pub fn boot(&self, flags: &str, command: &str) {
        let _guest = turns::for_guest();
        let cache = std::env::home_dir().unwrap().join(".cache").display().to_string();
        self.run(&format!(
            "chmod 755 .; export XDG_CACHE_HOME={cache}
            flock /tmp/plumb-guest.lock $WORKLOADS/../scripts/guest {flags} --timeout 600 --scratch . -- {command}"
        ));
    }

    /// A scratch directory with made-up PMUs, for the commands that follow [`MOCKED`].
    pub fn with_mock_pmus(kinds: &str) -> Self {
        let scratch = Self::new();
        scratch.run(&format!("gcc -shared -fPIC $PROGRAMS/mock_pmu.c -o mock.so; bash $PROGRAMS/mock_sysfs.sh {kinds}"));
        scratch
    }

    /// What perf and plumb print for the same words, without the padding between columns.
    #[track_caller]
    pub fn both(&self, words: &str, filter: &str) -> [String; 2] {
        ["perf", "plumb"].map(|tool| {
            self.run(&format!("{tool} {words} | tr -s ' ' | sed 's/ $//' | {filter}")).stdout
        })
    }

    #[track_caller]
    pub fn assert_same(&self, words: &str, filter: &str) {
        let [perf, plumb] = self.both(words, filter);
        perf.lines()
            .zip(plumb.lines())
            .for_each(|(perf, plumb)| assert_eq!(perf, plumb, "{words}"));
        assert_eq!((perf.len(), perf.is_empty()), (plumb.len(), false), "{words}");
    }

    /// A line of bash, with plumb on the path, and `$WORKLOADS` and `$PROGRAMS` set.
    fn command(&self, line: &str) -> Command {
        let manifest = Path::new(env!("CARGO_MANIFEST_DIR"));
        let path = format!(
            "{}:{}",
            Path::new(PLUMB).parent().unwrap().display(),
            std::env::var("PATH").unwrap()
        );
        let mut command = Command::new("bash");
        command
            .args(["-e", "-o", "pipefail", "-c", line])
            .current_dir(self.0.path())
            .stdin(Stdio::null());
        command
            .env("PATH", path)
            .env("HOME", self.0.path())
            // Go would otherwise compile its library anew in each home.
            .env("GOCACHE", Path::new(env!("CARGO_TARGET_TMPDIR")).join("go"))
            .env("LC_ALL", "C")
            .env("PERF_CONFIG_NOSYSTEM", "1")
            .env_remove("DEBUGINFOD_URLS")
            // With cargo's, how many files the loader tries would depend on the CPU.
            .env_remove("LD_LIBRARY_PATH");
        command
            .env("WORKLOADS", manifest.join("../../workloads"))
            .env("PROGRAMS", manifest.join("tests/programs"));
        command
    }

    pub fn try_run(&self, line: &str) -> Outcome {
        let output = self.command(line).output().unwrap();
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Outcome {
            status: output.status,
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }

    #[track_caller]
    pub fn run(&self, line: &str) -> Outcome {
        let outcome = self.try_run(line);
        assert!(outcome.status.success(), "`{line}` gave {}:\n{}", outcome.status, outcome.stderr);
        outcome
    }

    /// Runs a line that must be refused with `words` in the message.
    #[track_caller]
    pub fn refuses(&self, line: &str, words: &str) {
        let outcome = self.try_run(line);
        assert!(
            matches!(outcome.status.code(), Some(1 | 2)),
            "`{line}` gave {}:\n{}",
            outcome.status,
            outcome.stderr
        );
        assert_has(&outcome.stderr, words);
    }

    pub fn start(&self, line: &str) -> Running {
        Running(
            self.command(&format!("exec {line}"))
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .spawn()
                .unwrap(),
        )
    }

    /// The stacks of `perf.data`, with further flags for `plumb export`.
    #[track_caller]
    pub fn stacks(&self, flags: &str) -> Stacks {
        let text = self.run(&format!("plumb export --format folded {flags}")).stdout;
        let parse = |line: &str| {
            line.rsplit_once(' ')
                .map(|(stack, weight)| (format!("{stack};"), weight.parse().unwrap()))
                .unwrap()
        };
        Stacks(text.lines().map(parse).collect())
    }

    #[track_caller]
    pub fn samples(&self, flags: &str) -> usize {
        self.run(&format!("plumb script -F tid {flags}")).stdout.lines().count()
    }
}

/// A process that is killed if the test leaves it running.
pub struct Running(pub Child);

impl Running {
    pub fn signal(&self, signal: rustix::process::Signal) {
        rustix::process::kill_process(rustix::process::Pid::from_child(&self.0), signal).unwrap();
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[track_caller]
pub fn wait_until(mut condition: impl FnMut() -> bool) {
    let started = Instant::now();
    while !condition() {
        assert!(started.elapsed() < Duration::from_secs(30), "waited in vain");
        std::thread::sleep(Duration::from_millis(20));
    }
}

#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "no `{part}` in:\n{text}");
}

/// The comma-separated fields of the first line with `part`.
#[track_caller]
pub fn fields<'a>(text: &'a str, part: &str) -> Vec<&'a str> {
    let line = text.lines().find(|line| line.contains(part));
    line.unwrap_or_else(|| panic!("no `{part}` in:\n{text}")).split(',').collect()
}

/// The text with each number's digits hidden. Columns and decimals stay where they are.
pub fn masked(text: &str) -> String {
    let number = regex_lite::Regex::new(r"( *)(\d+)(\.\d+)?").unwrap();
    let mask = |found: &regex_lite::Captures<'_>| {
        let is_padded = found[1].len() > 1;
        let padding = if is_padded { found[1].len() + found[2].len() - 1 } else { found[1].len() };
        format!(
            "{}9{}",
            " ".repeat(padding),
            "d".repeat(found.get(3).map_or(0, |fraction| fraction.len()))
        )
    };
    number.replace_all(text, mask).into_owned()
}

/// The percentage that starts the first line with `part`.
#[track_caller]
pub fn percentage(text: &str, part: &str) -> f64 {
    let line = text.lines().find(|line| line.contains(part));
    let line = line.unwrap_or_else(|| panic!("no `{part}` in:\n{text}"));
    line.split('%').next().unwrap().split_whitespace().last().unwrap().parse().unwrap()
}

/// Folded stacks with their weights. Each ends in `;`, so that `;name;` finds a whole name.
#[derive(Debug)]
pub struct Stacks(pub Vec<(String, u64)>);

impl Stacks {
    pub fn weight(&self, part: &str) -> u64 {
        self.0.iter().filter(|(stack, _)| stack.contains(part)).map(|(_, weight)| weight).sum()
    }

    /// The percentage of all weight that the stacks with `part` have.
    pub fn share(&self, part: &str) -> f64 {
        100.0 * self.weight(part) as f64 / self.weight("") as f64
    }

    /// Some stacks run through `function`, and every one of those has all of `parts`.
    #[track_caller]
    pub fn assert_reaches(&self, function: &str, parts: &[&str]) {
        let through: Vec<_> =
            self.0.iter().filter(|(stack, _)| stack.contains(&format!(";{function};"))).collect();
        assert!(!through.is_empty(), "no stack has {function}: {self:#?}");
        through.iter().for_each(|(stack, _)| parts.iter().for_each(|part| assert_has(stack, part)));
    }
}

/// The JSON value on each line.
pub fn json_objects(text: &str) -> Vec<serde_json::Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}
