//! Programs behave under `strace` as they do untraced, on either engine.

use std::os::unix::process::ExitStatusExt;

use rustix::process::Signal;
use serde_json::Value;

use crate::support::{
    PLUMB, Running, Scratch, assert_has, has, json_objects, measuring, wait_until,
};

/// `plumb strace` with each engine that this user may have.
fn tracers() -> impl Iterator<Item = String> {
    ["ptrace", "bpf"]
        .into_iter()
        .filter(|engine| has(engine))
        .map(|engine| format!("plumb strace --engine {engine}"))
}

fn read(scratch: &Scratch, name: &str) -> String {
    std::fs::read_to_string(scratch.path(name)).unwrap_or_default()
}

#[test]
fn statuses_signals_and_job_control_are_as_untraced() {
    needs!("gcc");
    let scratch = Scratch::with_program("lives", "-w");
    for strace in tracers() {
        assert_eq!(scratch.try_run(&format!("{strace} sh -c 'exit 3'")).status.code(), Some(3));
        let killed = scratch.try_run(&format!("exec {strace} sh -c 'kill -TERM $$'"));
        assert_eq!(killed.status.signal(), Some(15));
        assert!(killed.stderr.ends_with(" ---\n+++ killed by SIGTERM +++\n"), "{}", killed.stderr);
        assert_has(
            &scratch.run(&format!("{strace} -f ./lives stop")).stderr,
            "--- stopped by SIGSTOP ---",
        );

        let replaced = scratch.try_run(&format!("{strace} -f -e execve,exit_group ./lives exec"));
        assert_eq!(replaced.status.code(), Some(7));
        for part in [
            "execve(\"/bin/sh\", [\"sh\", \"-c\", \"exit 7\"]",
            "+++ superseded by execve in pid",
            "<... execve resumed>)",
            "exit_group(7)",
        ] {
            assert_has(&replaced.stderr, part);
        }
        assert_eq!(
            scratch.try_run(&format!("timeout 20 {strace} ./lives exec")).status.code(),
            Some(7)
        );

        let unread = scratch.run(&format!("{strace} ./lives unread"));
        assert_has(&unread.stderr, &unread.stdout);
        let failed = scratch.try_run(&format!("{strace} ./name")).stderr;
        assert_has(&failed, "(Permission denied)\n+++ exited with 1 +++\nplumb: error: ");
        scratch.refuses(&format!("chmod +x name; {strace} ./name"), "Exec format error");
        scratch.run("rm name");
        scratch.refuses(&format!("{strace} no-such-program"), "no such program");
    }
}

/// Starts `lives`, and returns once it waits.
fn waiting(scratch: &Scratch, call: &str) -> Running {
    scratch.run("rm -f fifo trace; mkfifo fifo");
    let target = scratch.start(&format!("./lives {call}"));
    let id = target.0.id();
    wait_until(|| {
        std::fs::exists(format!("/proc/{id}/fd/4")).unwrap()
            && read(scratch, &format!("/proc/{id}/stat")).contains("(lives) S")
    });
    target
}

#[test]
fn an_attached_process_runs_on_however_plumb_ends() {
    needs!("gcc", "attaching");
    let scratch = Scratch::with_program("lives", "-w");
    for strace in tracers() {
        for (call, signal) in
            [("poll", Signal::KILL), ("poll", Signal::INT), ("epoll", Signal::TERM)]
        {
            let mut target = waiting(&scratch, call);
            let mut tracer = scratch
                .start(&format!("env --default-signal=INT {strace} -o trace -p {}", target.0.id()));
            wait_until(|| read(&scratch, "trace").contains(call));
            tracer.signal(signal);
            assert_eq!(tracer.0.wait().unwrap().signal(), Some(signal.as_raw()));
            assert!(
                signal == Signal::KILL || read(&scratch, "trace").ends_with(" <detached ...>\n")
            );
            scratch.run("echo 1<>fifo");
            assert!(target.0.wait().unwrap().success(), "{strace}: {call}");
        }
        let mut target = waiting(&scratch, "poll");
        let mut tracer =
            scratch.start(&format!("{strace} -f -o trace -p {},99999999", target.0.id()));
        wait_until(|| read(&scratch, "trace").contains("poll"));
        scratch.run("echo 1<>fifo");
        assert!(tracer.0.wait().unwrap().success() && target.0.wait().unwrap().success());
        assert_has(&read(&scratch, "trace"), &format!("= {}\n", std::process::id()));

        // Its first thread has ended.
        scratch.run("rm -f orphan");
        let target = scratch.start("./lives orphan");
        wait_until(|| read(&scratch, &format!("/proc/{}/stat", target.0.id())).contains(") Z"));
        let mut tracer = scratch.start(&format!("{strace} -f -o orphan -p {}", target.0.id()));
        wait_until(|| read(&scratch, "orphan").contains("poll"));
        scratch.run("echo 1<>fifo");
        assert!(tracer.0.wait().unwrap().success());
        assert_has(&read(&scratch, "orphan"), "exit_group(0)");
        scratch.refuses(&format!("{strace} -p 99999999"), "99999999");
    }
}

#[test]
fn a_trace_goes_where_it_is_sent_and_ends_when_it_is_told() {
    let scratch = Scratch::new();
    for strace in tracers() {
        let files = scratch.run(&format!("rm -f t.*; {strace} -ff -o t sh -c '/bin/true; /bin/true'; grep -l 'exited with 0' t.* | wc -l"));
        assert_eq!(files.stdout, "3\n");
        let twice = format!(
            "rm -f t; for _ in 1 2; do {strace} -A -o t -e execve true; done; grep -c execve t"
        );
        assert_eq!(scratch.run(&twice).stdout, "2\n");
        assert_eq!(scratch.run(&format!("{strace} -o '|grep -c ^exit_group' true")).stdout, "1\n");
        let limited =
            scratch.try_run(&format!("{strace} --syscall-limit 3 sh -c 'sleep 0.2; exit 5'"));
        assert_eq!(
            (limited.stderr.lines().count(), limited.status.code()),
            (3, Some(5)),
            "{}",
            limited.stderr
        );
        assert_eq!(
            scratch
                .run(&format!("{strace} -o /dev/null -D sh -c 'test $PPID = '$$' && echo same'; :"))
                .stdout,
            "same\n"
        );
        let on_one = scratch
            .run(&format!("{strace} -qq --trace-fds 7 sh -c 'echo a 7>/dev/null >&7'"))
            .stderr;
        assert!(
            on_one.contains("dup2(7, 1)") && on_one.lines().all(|line| line.contains('7')),
            "{on_one}"
        );
        let full =
            scratch.try_run(&format!("{strace} -o /dev/full sh -c 'sleep 0.3; echo went on'"));
        assert!(
            full.stdout == "went on\n"
                && full.stderr.contains("No space left")
                && !full.status.success()
        );

        let timed =
            scratch.run(&format!("{strace} -tt -r -T -i -e clock_nanosleep sleep 0.1")).stderr;
        let layout = r"^\d\d:\d\d:\d\d\.\d{6} \(\+     0\.000000\) \[0000[0-9a-f]{12}\] clock_nanosleep\(.* = 0 <\d\.\d{6}>\n";
        assert!(
            regex_lite::Regex::new(layout).unwrap().is_match(&timed) && !timed.contains("<0.0"),
            "{timed}"
        );
    }
}

#[test]
fn json_has_an_object_for_each_call_and_the_summary_has_percentiles() {
    measuring(|| {
        needs!("gcc");
        let scratch = Scratch::new();
        scratch.run("gcc -O2 $WORKLOADS/syscalls.c -o syscalls");
        for strace in tracers() {
            scratch.run(&format!("{strace} --json -C -w -e write,openat -o t ./syscalls 1000"));
            let objects = json_objects(&read(&scratch, "t"));
            let is_write = |object: &&Value| {
                object["args"]["buf"] == "sixteen bytes..\n"
                    && object["result"] == 16
                    && object["duration_ns"].as_u64() > Some(0)
            };
            assert_eq!(objects.iter().filter(is_write).count(), 1000);
            let sums = objects
                .iter()
                .find(|object| object["type"] == "summary" && object["name"] == "write")
                .unwrap();
            assert!(
                sums["calls"] == 1000
                    && ["p50_ns", "p90_ns", "p99_ns", "max_ns"]
                        .map(|key| sums[key].as_u64().unwrap())
                        .is_sorted()
            );

            // A sleep takes wall time, and next to no system time.
            let columns = |flags: &str| -> Vec<f64> {
                let table = scratch
                    .run(&format!(
                        "{strace} -c {flags} -U total-time,p50 -e clock_nanosleep sleep 0.3"
                    ))
                    .stderr;
                table.lines().nth(2).unwrap().split_whitespace().flat_map(str::parse).collect()
            };
            let [system, wall] = ["", "-w"].map(columns);
            assert!(
                system[0] < 0.1 && wall[0] >= 0.3 && system[1].min(wall[1]) > 297_000.0,
                "{system:?} {wall:?}"
            );
        }
    });
}

#[test]
fn stacks_are_whole() {
    needs!("gcc", "ptrace");
    let scratch = Scratch::with_program("lives", "-w -O0 -fomit-frame-pointer");
    let trace = scratch.run("plumb strace -k -e listen ./lives serve").stderr;
    let functions: Vec<_> = trace
        .lines()
        .filter_map(|line| line.strip_prefix(" > ")?.split(['(', '+']).nth(1))
        .collect();
    assert!(functions[1..3] == ["serve", "main"] && functions.last() == Some(&"_start"), "{trace}");
}

#[test]
fn the_default_engine_is_bpf_where_it_can_be() {
    needs!("bpf", "root", "setpriv", "namespaces");
    let scratch = Scratch::new();
    let is_ptraced = |tracer: &str| {
        scratch.run(&format!("{tracer} -o /dev/null grep TracerPid /proc/self/status")).stdout
            != "TracerPid:\t0\n"
    };
    assert!(
        !is_ptraced("plumb strace")
            && is_ptraced("plumb strace -y")
            && is_ptraced(&scratch.as_nobody("plumb strace"))
    );
    scratch.refuses("plumb strace --engine bpf -k true", "-k needs the ptrace engine");
    scratch.refuses(&scratch.as_nobody("plumb strace --engine bpf true"), "CAP_");
    assert_has(
        &scratch
            .run("unshare -pf --mount-proc plumb strace --engine bpf -e getppid sh -c :")
            .stderr,
        " = 1\n",
    );
    assert_eq!(scratch.run("plumb strace -o /dev/null -u nobody id -un").stdout, "nobody\n");
}

#[test]
fn a_program_dies_with_plumb_only_if_it_is_meant_to() {
    needs!("ptrace");
    let scratch = Scratch::new();
    for (flags, survives) in
        [("", true), ("--kill-on-exit", false), ("-f --seccomp-bpf -e write", false)]
    {
        let line = format!(
            "rm -f alive; plumb strace --engine ptrace -o /dev/null {flags} sh -c 'kill -9 $PPID; sleep 0.2; echo >alive' | cat"
        );
        scratch.try_run(&line);
        assert_eq!(scratch.path("alive").exists(), survives, "{flags}");
    }
    let detached =
        scratch.run("plumb strace -b execve sh -c 'exec grep TracerPid /proc/self/status'");
    assert_eq!(detached.stdout, "TracerPid:\t0\n");
}

#[test]
fn it_answers_to_the_name_strace_and_refuses_by_name() {
    needs!("ptrace");
    let scratch = Scratch::new();
    scratch.run(&format!("ln -s {PLUMB} strace"));
    assert_has(&scratch.run("./strace -V").stdout, "strace -- version");
    assert_has(
        &scratch.run("./strace -fe exit_group sh -c '/bin/true; :'").stderr,
        "strace: Process ",
    );
    for (flags, words) in [
        ("-e raed", "invalid system call 'raed'"),
        ("-e signal=FOO", "invalid signal 'FOO'"),
        ("-e kvm=vcpu", "does not support -e kvm="),
        ("-e inject=read:poke_exit=@arg1=00", "poke_exit"),
        ("-c -ff -o t", "-ff"),
        ("-O 5", "-O"),
    ] {
        scratch.refuses(&format!("./strace {flags} true"), words);
    }
}

#[test]
fn a_command_inherits_what_plumb_did() {
    needs!("ptrace", "sampling");
    let scratch = Scratch::new();
    let state = "sh -c 'grep SigIgn /proc/self/status; test -e /proc/$$/fd/0 || echo closed'";
    let expected = scratch.run(&format!("trap '' PIPE INT TERM; {state} <&-")).stdout;
    assert_has(&expected, "closed");
    for command in tracers().chain(["plumb trace", "plumb stat", "plumb record"].map(str::to_owned))
    {
        assert_eq!(
            scratch.run(&format!("trap '' PIPE INT TERM; {command} -o out {state} <&-")).stdout,
            expected,
            "{command}"
        );
    }
}

#[test]
fn another_namespace_s_proc_is_not_believed() {
    needs!("namespaces", "ptrace");
    let scratch = Scratch::new();
    for command in ["strace -y", "strace -k", "trace", "ltrace"] {
        scratch.refuses(&format!("unshare -pf plumb {command} true"), "--mount-proc");
    }
    assert_has(&scratch.run("unshare -pf plumb strace -e getppid sh -c :").stderr, " = 1\n");
}
