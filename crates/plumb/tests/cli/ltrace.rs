//! `plumb ltrace`, against ltrace and programs with known answers.

#![cfg(target_arch = "x86_64")]

use std::fs;
use std::os::unix::process::ExitStatusExt;

use regex_lite::Regex;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{Running, Scratch, assert_has, masked, skip, wait_until};

const COUNTED: &str = "gcc -O2 -fno-builtin $WORKLOADS/libcalls.c -o counted";
const HARD: &str = "g++ -O2 -g -fno-builtin -pthread $PROGRAMS/libcalls_hard.cpp -o hard";
const LIBRARY: &str = "gcc -O1 -g -shared -fPIC $PROGRAMS/libcalls_library.c -o libown.so";

fn with(line: &str) -> Scratch {
    let scratch = Scratch::new();
    scratch.run(line);
    scratch
}

fn known() -> Scratch {
    with("gcc -fno-builtin -w $PROGRAMS/libcalls_known.c -o known -lm")
}

/// Without addresses, and the padding that depends on them.
fn plain(text: &str) -> String {
    let text = Regex::new(r"0x[0-9a-f]{5,}").unwrap().replace_all(text, "ADDR");
    Regex::new(r"\) +=").unwrap().replace_all(&text, ") =").into_owned()
}

fn calls(summary: &str, function: &str) -> usize {
    let row = summary.lines().find(|line| line.ends_with(&format!(" {function}")));
    row.map_or(0, |row| row.split_whitespace().nth(3).unwrap().parse().unwrap())
}

fn read(scratch: &Scratch, name: &str) -> String {
    fs::read_to_string(scratch.path(name)).unwrap_or_default()
}

#[test]
fn lines_and_summary_are_ltraces() {
    needs!("gcc", "ltrace", "ptrace");
    let scratch = known();
    scratch.run(COUNTED);
    let both = |line: &str| {
        ["ltrace", "plumb ltrace"].map(|tool| scratch.try_run(&format!("{tool} {line}")).stderr)
    };
    let pid = Regex::new(r"(getpid\(\) = |kill\(|pid )\d+").unwrap();
    for flags in ["", "-f -n 2 -s 4", "-b -e 'str*@MAIN+getenv@MAIN-strchr' -e free@MAIN"] {
        let [peer, own] = both(&format!("{flags} ./known")).map(|text| {
            // ltrace shows the result of these two otherwise.
            let lines =
                text.lines().filter(|line| !line.contains("atoi(") && !line.contains("strchr("));
            pid.replace_all(&plain(&lines.collect::<Vec<_>>().join("\n")), "$1").into_owned()
        });
        assert_eq!(own, peer, "{flags}");
    }
    for flags in ["-t", "-tt -T", "-ttt -a 70", "-r"] {
        let [peer, own] = both(&format!("{flags} -e strlen@MAIN ./counted 2"));
        assert_eq!(masked(&own), masked(&peer), "{flags}");
    }
    let [peer, own] = both("-c -e malloc@MAIN ./counted 25");
    assert_eq!((masked(&own), calls(&own, "malloc")), (masked(&peer), 25));
}

#[test]
fn arguments_are_decoded_wherever_they_are() {
    needs!("gcc", "ptrace");
    let scratch = known();
    let outcome = scratch.try_run("plumb ltrace -S -n 1 -s 50 ./known last");
    assert_eq!(outcome.status.code(), Some(3));
    for line in [
        r#"%7$s\n", 2, "ab", 2.500000, 4, 5, 6, "last""#,
        "pow(2.000000, 0.500000) = 1.414214",
        "ldiv(7, 2) = { 3, 1 }",
        ", 0x8, 1 <unfinished ...>\n SYS_write(",
        "= -1 EFAULT (Bad address)\n<... write resumed> ) = -1",
        r#"<... read resumed> , "x\0y", 100) = 3"#,
        "SYS_exit_group(3 <no return ...>\n+++ exited (status 3) +++",
    ] {
        assert_has(&plain(&outcome.stderr), line);
    }
    assert!(!outcome.stderr.contains("gettid"));

    scratch.try_run("plumb ltrace --json -o out ./known");
    let objects: Vec<Value> =
        read(&scratch, "out").lines().map(|line| line.parse().unwrap()).collect();
    let fields = |name: &str| {
        let call = objects.iter().find(|object| object["name"] == name).unwrap();
        json!([call["depth"], call["args"], call["result"]])
    };
    assert_eq!(fields("strcmp"), json!([1, ["b", "a"], 1]));
    assert_eq!(
        fields("atoi")[1],
        json!([{ "text": "01234567890123456789012345678901", "cut": true }])
    );
    assert_eq!(objects.last().unwrap()["status"], 3);
}

#[test]
fn counts_are_exact_however_the_program_is_linked() {
    needs!("gcc", "ld.lld", "mold", "ptrace");
    let scratch = Scratch::new();
    let ways = ["", "-Wl,-z,now", "-fno-plt", "-fcf-protection -Wl,-z,ibtplt", "-fno-pie -no-pie"];
    for linker in ["bfd", "lld", "mold"] {
        for way in ways {
            let way = if linker == "lld" { &way.replace("ibtplt", "force-ibt") } else { way };
            scratch.run(&format!("{COUNTED} -fuse-ld={linker} {way}"));
            let summary = scratch.run("plumb ltrace -c ./counted 3000").stderr;
            assert_eq!(
                ["strlen", "malloc", "free"].map(|it| calls(&summary, it)),
                [3000; 3],
                "{linker} {way}"
            );
        }
    }
    let summary = scratch.run("plumb ltrace -c -L -x 'strlen+malloc' ./counted 3000").stderr;
    assert!(
        ["strlen", "malloc"].iter().all(|it| calls(&summary, &format!("{it}@libc.so.6")) == 3000),
        "{summary}"
    );

    scratch.run(&format!("{COUNTED} -static"));
    assert_has(&scratch.run("plumb ltrace ./counted 1").stderr, "need -x");
    let trace = plain(&scratch.run("plumb ltrace -x strlen+malloc ./counted 3000").stderr);
    assert_eq!(
        ["strlen(\"twelve bytes\") = 12", "malloc(12) = ADDR"].map(|it| trace.matches(it).count()),
        [3000; 2]
    );
}

#[test]
fn a_rust_programs_calls_through_registers_are_seen() {
    needs!("rustc", "ptrace");
    let scratch = Scratch::new();
    let source = r#"unsafe extern "C" { fn getppid() -> i32; }
        fn main() { for _ in 0..std::hint::black_box(500) { unsafe { getppid() }; } }"#;
    fs::write(scratch.path("own.rs"), source).unwrap();
    let rustc = std::path::Path::new(env!("CARGO")).with_file_name("rustc");
    scratch.run(&format!("{} -O own.rs", rustc.display()));
    assert_eq!(calls(&scratch.run("plumb ltrace -c ./own").stderr, "getppid"), 500);
}

#[test]
fn prototypes_come_from_dwarf_and_from_a_file() {
    needs!("gcc", "g++", "ptrace");
    let scratch = with(&format!("{LIBRARY}; {HARD}"));
    let trace =
        |flags| plain(&scratch.run(&format!("plumb ltrace {flags} ./hard ./libown.so")).stderr);
    let own = trace("-l 'libown*'");
    let line = "libown.so->paint(GREEN, \"door\", 0.500000, true, -2) = 8.500000";
    assert_eq!(own.matches(line).count(), 2, "{own}");
    assert_has(&own, "libown.so->walk(ADDR, ADDR, 5, ...) = 1");
    assert_has(&trace("-L -x picked"), "picked@libown.so(21, ");
    assert_has(&trace("-C -L -x '*sort_by*+_ZL4work*' -f"), "work(void*)(0");

    let config = "typedef node = struct;\r\ntypedef node = struct(int, node*);\r\nint bad(;\r\n\
        bool(int) walk(node*, array(hex(int), arg3), hide(int), struct(int, double), bitvec(uint), +long*);";
    fs::write(scratch.path("own.conf"), config).unwrap();
    let configured = trace("-F own.conf -e walk");
    assert_has(&configured, "own.conf:3 is skipped");
    assert_has(
        &configured,
        "walk({ 1, { 2, recurse^ } }, [ 0x1, 0x2, 0x3, 0x4, ... ], { 7, 0.250000 }, <3-5,7>, 197) = true",
    );
}

#[test]
fn jumps_exceptions_children_threads_and_sandboxes_are_unharmed() {
    needs!("g++", "ptrace");
    let scratch = with(&format!("{LIBRARY}; {HARD}; {HARD}-static -static -DSTATIC"));
    for line in [
        "./hard ./libown.so",
        "-f -e '*' ./hard ./libown.so",
        "-f -x '*' ./hard ./libown.so",
        "-f -x '*' ./hard-static",
    ] {
        assert_eq!(scratch.run(&format!("plumb ltrace -o out {line}")).stdout, "ok\n", "{line}");
    }
    let summary = scratch.run("plumb ltrace -fc ./hard").stderr;
    assert_eq!(
        ["strspn", "execl", "qsort"].map(|it| calls(&summary, it)),
        [8000, 1, 3],
        "{summary}"
    );
    assert_eq!(calls(&scratch.run("plumb ltrace -c ./hard").stderr, "execl"), 0);
    let sandboxed = scratch.run("plumb ltrace -c ./hard sandbox");
    assert_eq!(sandboxed.stdout, "ok\n");
    assert_has(&sandboxed.stderr, "until it asked for a seccomp filter");
}

#[test]
fn an_attached_process_runs_on_however_plumb_ends() {
    needs!("g++", "attaching");
    let scratch = with(HARD);
    let mut target = scratch.start("sh -c 'exec ./hard wait > printed'");
    let pid = target.0.id();
    wait_until(|| fs::read_link(format!("/proc/{pid}/exe")).unwrap().ends_with("hard"));
    for (round, signal) in
        [Signal::KILL, Signal::TERM, Signal::KILL, Signal::HUP].into_iter().enumerate()
    {
        let flags = if round < 2 { "-f -x thrower" } else { "" };
        let mut plumb = scratch.start(&format!("plumb ltrace {flags} -o out{round} -p {pid}"));
        wait_until(|| read(&scratch, &format!("out{round}")).contains("strspn(\"aab\", \"a\""));
        plumb.signal(signal);
        assert_eq!(plumb.0.wait().unwrap().signal(), Some(signal.as_raw()));
    }
    // At any point of attaching, too.
    scratch.run(&format!("for ms in $(seq 10 39); do timeout --foreground -s KILL 0.0$ms plumb ltrace -c -p {pid} || :; done"));
    let _last = scratch.start(&format!("plumb ltrace -o last -p {pid}"));
    wait_until(|| read(&scratch, "last").contains("strspn"));
    scratch.run("touch stop");
    assert!(target.0.wait().unwrap().success());
    assert_eq!(read(&scratch, "printed"), "ok\n");
}

#[test]
fn job_control_and_blocked_calls_go_on_as_if_untraced() {
    needs!("attaching");
    let scratch = with("mkfifo input");
    let mut target = scratch.start("cat input");
    let mut input = fs::File::options().write(true).open(scratch.path("input")).unwrap();
    let status =
        |process: &Running| fs::read_to_string(format!("/proc/{}/status", process.0.id())).unwrap();
    target.signal(Signal::STOP);
    wait_until(|| status(&target).contains("(stopped)"));
    let mut plumb = scratch.start(&format!("plumb ltrace -o out -p {}", target.0.id()));
    wait_until(|| status(&plumb).contains("Threads:\t2"));
    std::io::Write::write_all(&mut input, b"late").unwrap();
    drop(input);
    std::thread::sleep(std::time::Duration::from_millis(300));
    assert!(status(&target).contains("(tracing stop)") && read(&scratch, "out").is_empty());
    target.signal(Signal::CONT);
    assert!(target.0.wait().unwrap().success() && plumb.0.wait().unwrap().success());
    assert_has(&plain(&read(&scratch, "out")), "write(1, \"late\", 4) = 4");
}

#[test]
fn losses_are_counted() {
    needs!("g++", "ptrace");
    let scratch = with(HARD);
    assert_eq!(scratch.run("plumb ltrace -c -e strspn ./hard jump").stdout, "ok\n");
    let outcome = scratch.try_run("plumb ltrace -c -e strspn ./hard spoil");
    if outcome.status.code() == Some(77) {
        return skip("Linux 5.11");
    }
    assert_eq!(outcome.stdout, "ok\n");
    assert_has(&outcome.stderr, " 200 entries and returns were lost");
}

#[test]
fn go_is_left_alone() {
    needs!("gofmt", "ptrace");
    let scratch = Scratch::new();
    let outcome = scratch.run("echo 'package  p' | plumb ltrace -f -b -x '*' gofmt");
    assert_eq!(outcome.stdout, "package p\n");
    assert_has(&outcome.stderr, "-x leaves out gofmt");
}

#[test]
fn it_needs_no_privileges() {
    needs!("gcc", "root", "ptrace");
    let scratch = with(COUNTED);
    let summary = scratch.run(&scratch.as_nobody("plumb ltrace -c ./counted 10")).stderr;
    assert_eq!(calls(&summary, "strlen"), 10);
    assert_eq!(scratch.run("plumb ltrace -u nobody id -u").stdout, "65534\n");
}

#[test]
fn endings_are_passed_on_and_mistakes_named() {
    needs!("ptrace");
    let scratch = Scratch::new();
    let killed = scratch.try_run("exec plumb ltrace -e kill sh -c 'kill -USR1 $$'");
    assert_eq!(killed.status.signal(), Some(Signal::USR1.as_raw()));
    assert_has(&killed.stderr, "+++ killed by SIGUSR1 +++");
    for (line, words) in [
        ("", "give a command"),
        ("./absent", "cannot run ./absent"),
        ("-p 2147483647", "there is no process"),
        ("-D 1 true", "'-D'"),
        ("-e '[' true", "not a valid pattern"),
        ("-F absent true", "cannot read absent"),
        ("-o /dev/full ls", "cannot write the trace"),
    ] {
        scratch.refuses(&format!("plumb ltrace {line}"), words);
    }
}
