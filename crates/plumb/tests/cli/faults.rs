//! What each command that watches a process does when things go wrong around it.

use rustix::process::Signal;

use crate::support::{MOCKED, Scratch, assert_has, wait_until};

/// Runs each fault against a command that watches `$PID` and writes to `$OUT` as it goes.
fn survives_each_fault(command: &str, has_output: &str) {
    let scratch = Scratch::with_program("patient", "");
    let writes = || scratch.try_run(has_output).status.success();
    for fault in [
        "interrupt",
        "kill",
        "full disk",
        "closed pipe",
        "death",
        "exec",
        "descriptors",
        "locked memory",
    ] {
        scratch.run("rm -f out* rounds");
        let target = scratch.start("./patient");
        let rounds = || std::fs::read_to_string(scratch.path("rounds")).unwrap_or_default();
        wait_until(|| !rounds().is_empty());
        let (before, out, after) = match fault {
            "full disk" => ("", "/dev/full", ""),
            "closed pipe" => ("", "/dev/stdout", "> >(:)"),
            "descriptors" => ("prlimit --nofile=12", "out", ""),
            // Each user has a small allowance beside that limit, and other tests use up root's.
            "locked memory" => {
                ("prlimit --memlock=0 setpriv --bounding-set -ipc_lock --ruid 54321", "out", "")
            }
            _ => ("", "out", ""),
        };
        let line = command.replace("$PID", &target.0.id().to_string()).replace("$OUT", out);
        // In a background job it is ignored, and the tracers leave it so.
        let before = format!("env --default-signal=INT {before}");
        let mut plumb = scratch.start(&format!("{before} plumb {after} {line} 2>said"));
        if out == "out" {
            wait_until(|| writes() || plumb.0.try_wait().unwrap().is_some());
        }
        let has_given_up = plumb.0.try_wait().unwrap().is_some();
        match fault {
            "full disk" | "closed pipe" => {}
            "descriptors" if has_given_up => assert_has(&scratch.read("said"), "ulimit -n"),
            _ if has_given_up => panic!("{line}, {fault}: {}", scratch.read("said")),
            "kill" => plumb.signal(Signal::KILL),
            "death" => target.signal(Signal::KILL),
            "exec" => {
                target.signal(Signal::USR1);
                wait_until(|| rounds().starts_with('2'));
                plumb.signal(Signal::INT);
            }
            _ => plumb.signal(Signal::INT),
        }
        wait_until(|| plumb.0.try_wait().unwrap().is_some());
        let (status, said) = (plumb.0.wait().unwrap().code(), scratch.read("said"));
        match fault {
            "full disk" => {
                assert!(status == Some(1) && said.contains("No space"), "{line}: {said}")
            }
            _ if fault == "descriptors" && has_given_up => assert_eq!(status, Some(1)),
            _ => assert!(matches!(status, None | Some(0)), "{line}, {fault}: {said}"),
        }
        assert!(out != "out" || has_given_up || writes(), "{line} lost its output at {fault}");
        if fault != "death" {
            let status = format!("/proc/{}/status", target.0.id());
            wait_until(|| std::fs::read_to_string(&status).unwrap().contains("TracerPid:\t0"));
            let last = rounds();
            wait_until(|| rounds() != last);
        }
    }
}

const HAS_SAMPLES: &str = "plumb script -i out -F ip,sym | grep work >/dev/null";

#[test]
fn the_recorders() {
    needs!("gcc", "sampling", "attaching", "root");
    for flags in ["-g", "--wall", "-g --sampler ptrace"] {
        survives_each_fault(&format!("record {flags} -p $PID -o $OUT"), HAS_SAMPLES);
    }
}

#[test]
fn the_counters_and_live_views() {
    needs!("gcc", "sampling", "root");
    survives_each_fault("stat -I 20 -p $PID -o $OUT", "grep -q task-clock out");
    survives_each_fault("top --stdio -d 0.1 -p $PID >$OUT", "grep -q work out");
}

#[test]
fn the_tracers() {
    needs!("gcc", "attaching", "bpf", "root");
    for command in ["strace --engine bpf", "strace --engine ptrace", "trace", "ltrace"] {
        survives_each_fault(&format!("{command} -p $PID -o $OUT"), "grep -q pwrite out");
    }
}

#[test]
fn the_ebpf_tools() {
    needs!("gcc", "bpf", "root");
    survives_each_fault("bpf funccount ./patient:work -i 0.1 -p $PID -o $OUT", "grep -q work out");
    survives_each_fault("bpf runqlat -i 0.1 -p $PID -o $OUT", "grep -q usecs out");
}

/// Raises the limit by one until the command has enough, so that each of its files is once the
/// first that cannot be opened. That must never pass for a missing process, privilege or feature.
fn names_each_lack_of_descriptors(scratch: &Scratch, command: &str) -> String {
    for limit in 4..200 {
        scratch.run("rm -rf out");
        let outcome = scratch.try_run(&format!("prlimit --nofile={limit} plumb {command}"));
        let (said, is_not_loaded) = (outcome.stderr, outcome.status.code() == Some(127));
        if outcome.status.success() && !said.contains("`ulimit -n`") {
            assert!(!said.contains("no symbols"), "{command}, with {limit}: {said}");
            return outcome.stdout;
        }
        assert!(is_not_loaded || said.contains("`ulimit -n`"), "{command}, with {limit}: {said}");
    }
    panic!("no limit is enough for {command}");
}

#[test]
fn a_lack_of_descriptors_is_taken_for_nothing_else() {
    needs!("gcc", "sampling the kernel", "tracepoints", "attaching", "bpf", "root");
    let scratch = Scratch::with_program("patient", "");
    let target = scratch.start("./patient");
    wait_until(|| scratch.path("rounds").exists());
    let pid = target.0.id();
    for command in [
        "record -e sched:sched_switch -o out true",
        "record -e cpu-clock -o out -p $PID true",
        "stat -e task-clock -p $PID true",
        "stat -e task-clock -t $PID true",
        "trace --engine ptrace -e write,sched:sched_switch -o out true",
        "ltrace -o out true",
        "stack $PID",
        "bpf funccount ./patient:work -p $PID true",
    ] {
        names_each_lack_of_descriptors(&scratch, &command.replace("$PID", &pid.to_string()));
    }
    let last = scratch.read("rounds");
    wait_until(|| scratch.read("rounds") != last);
    scratch.run("plumb record -e cpu-clock -F 9999 -- dd if=/dev/zero of=/dev/null count=50000");
    for reader in ["script -F ip,sym", "report --stdio"] {
        let whole = scratch.run(&format!("plumb {reader}")).stdout;
        assert_eq!(names_each_lack_of_descriptors(&scratch, reader), whole);
    }
}

#[test]
fn root_writes_through_no_link_of_another_user() {
    needs!("root", "sampling");
    let scratch = Scratch::new();
    scratch.run(
        "plumb record -e cpu-clock -F 9999 -- sh -c 'seq 99999 >/dev/null'; mkdir real; touch real/file
        ln -s real/file file; ln -s real/new new; ln -s real directory; chown -h 65534 file new directory",
    );
    let commands = [
        "record -o OUT true",
        "stat -o OUT true",
        "stat record -o OUT true",
        "strace -o OUT true",
        "trace -o OUT true",
        "ltrace -o OUT true",
        "export --format folded -o OUT",
        "inject -o OUT",
        "data convert --force --to-json OUT",
        "data convert --force --to-ctf OUT",
        "collect --store OUT true",
        "install-links OUT",
        "man OUT",
    ];
    for command in commands {
        for out in ["new", "directory/new"] {
            scratch.refuses(
                &format!("plumb {}", command.replace("OUT", out)),
                "is a link of user 65534",
            );
        }
    }
    scratch.refuses("plumb export --format folded -o file", "is a link of user 65534");
    assert_eq!(
        scratch.run("find real -mindepth 1 -size 0; find real -mindepth 1 | wc -l").stdout,
        "real/file\n1\n"
    );
    scratch.run("ln -s ../real/own real/link; ln -s $PWD/real mine; plumb export --format folded -o mine/link; test -s real/own");
    assert_has(&scratch.run("plumb export --format folded -o /dev/stdout | cat").stdout, "seq");
}

#[test]
fn blocked_signals_hang_nothing_and_reach_the_command_blocked() {
    needs!("sampling", "ptrace");
    let scratch = Scratch::new();
    let under = |command: &str| {
        let line = format!(
            "timeout 20 env --block-signal=CHLD,ALRM {command} sh -c 'sleep 0.2; :'
            env --block-signal=CHLD,ALRM {command} grep SigBlk /proc/self/status"
        );
        scratch.run(&line).stdout
    };
    for command in ["stat", "record", "record --sampler ptrace", "strace --engine ptrace", "ltrace"]
    {
        assert_eq!(under(&format!("plumb {command}")), under(""), "{command}");
    }
}

#[test]
fn an_old_kernel_costs_no_precision_and_a_refused_clock_is_named() {
    needs!("gcc", "sampling");
    let scratch = Scratch::with_mock_pmus("");
    let record = format!("{MOCKED} MOCK_PRECISION=2 plumb record");
    let listed =
        scratch.run(&format!("MOCK_OLD_KERNEL=1 {record} -e cycles:P true; plumb evlist -v"));
    assert_has(&listed.stdout, "precise_ip: 2");
    scratch.refuses(&format!("{record} -k realtime true"), "takes only -k monotonic");
}
