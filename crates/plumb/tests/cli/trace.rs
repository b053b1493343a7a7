//! `trace`, against programs with known answers and against perf's layout.

use regex_lite::Regex;

use crate::support::{Scratch, assert_has, has, masked, measuring, skip, wait_until};

fn tracers() -> impl Iterator<Item = String> {
    ["ptrace", "bpf"]
        .into_iter()
        .filter(|engine| has(engine))
        .map(|engine| format!("plumb trace --engine {engine}"))
}

#[test]
fn calls_are_chosen_and_summed() {
    measuring(|| {
        needs!("gcc");
        let scratch = Scratch::new();
        scratch.run("gcc -O2 $WORKLOADS/syscalls.c -o syscalls");
        for trace in tracers() {
            let lines = |flags: &str| scratch.run(&format!("{trace} {flags}")).stderr;
            let all = lines("-e 'open*,write' sh -c './syscalls 50; :'");
            let layout = r#"(?m)^ +\d+\.\d{3} \( *\d+\.\d{3} ms\): syscalls/\d+ openat\(dfd: CWD, filename: "/dev/null", flags: WRONLY\) +="#;
            assert_eq!(Regex::new(layout).unwrap().find_iter(&all).count(), 50, "{all}");
            assert_eq!(lines("--no-inherit -e write sh -c './syscalls 5; :'"), "");
            assert!(lines("--failure ./syscalls 5").lines().all(|line| line.contains("= -1 E")));
            assert_has(&lines("--duration 250 sleep 0.3"), "clock_nanosleep(");
            assert_eq!(lines("--duration 2500 sleep 0.3"), "");
            assert_eq!(lines("--max-events 4 -e write ./syscalls 50").lines().count(), 4);
            assert_eq!(
                lines("--switch-on write --switch-off openat -e write,close,openat ./syscalls 5")
                    .matches(" close(")
                    .count(),
                5
            );
            let summary = lines("-s ./syscalls 70");
            assert!(
                summary.starts_with("\n Summary of events:\n\n syscalls (")
                    && summary.contains("   write                 70      0 "),
                "{summary}"
            );
            let target = scratch.start("sh -c 'while :; do sleep 0.05; done'");
            assert_has(
                &lines(&format!("-p {} -e execve sleep 0.5", target.0.id())),
                "argv: [\"sleep\", \"0.05\"]",
            );
        }
        assert_has(
            &scratch.run("plumb trace -e write --call-graph dwarf ./syscalls 1").stderr,
            "     main (",
        );
    });
}

#[test]
fn tracepoints_come_between_the_calls_and_can_be_switches() {
    needs!("tracepoints");
    let scratch = Scratch::new();
    for trace in tracers() {
        let names = |flags: &str| {
            let lines = scratch
                .run(&format!("{trace} {flags} sh -c 'cd /; exec sh -c \"cd /tmp\"'"))
                .stderr;
            let event = Regex::new(r#"sh/\d+ ([\w:]+)\(filename: "([^"]*)"#).unwrap();
            event
                .captures_iter(&lines)
                .map(|found| format!("{} {}", &found[1], found[2].rsplit('/').next().unwrap()))
                .collect::<Vec<_>>()
        };
        let (events, exec) = ("-e chdir,sched:sched_process_exec", "sched:sched_process_exec sh");
        assert_eq!(names(events), [exec, "chdir ", exec, "chdir tmp"]);
        assert_eq!(names("-e sched:sched_process_exec"), [exec, exec]);
        assert_eq!(names(&format!("{events} --filter 'pid == 0'")), ["chdir ", "chdir tmp"]);
        assert_eq!(
            names(&format!(
                "{events} --switch-on chdir --switch-off sched:sched_process_exec --show-on-off-events"
            )),
            ["chdir ", exec, "chdir tmp"]
        );
        assert_eq!(names(&format!("{events} --switch-off sched:sched_process_exec")), [""; 0]);
    }
    scratch.refuses("plumb trace --switch-on sched:sched_switch true", "-e does not have it");
}

#[test]
fn a_thread_that_is_gone_when_its_hit_is_read_has_its_name() {
    needs!("tracepoints", "attaching");
    let line = "sleep 100 & until [[ $(</proc/$!/comm) == sleep ]]; do :; done
        plumb trace -e sched:sched_process_exit -p $! sh -c \"kill $!; sleep 1\"";
    assert_has(&Scratch::new().run(line).stderr, " sleep/");
}

#[test]
fn a_user_or_some_cpus_can_be_watched() {
    needs!("gcc", "bpf", "tracepoints", "root");
    let scratch = Scratch::with_program("patient", "");
    // No other process is this user's.
    let user = 1_000_000 + std::process::id();
    let allowed = rustix::thread::sched_getaffinity(None).unwrap();
    let mut cpus = (0..rustix::thread::CpuSet::MAX_CPU).filter(|cpu| allowed.is_set(*cpu));
    let (Some(own), Some(other)) = (cpus.next(), cpus.next()) else {
        return skip("two CPUs");
    };
    scratch.refuses(&format!("plumb trace -u {user} true"), "has no process");
    scratch.run("chmod 777 .");
    let target = scratch.start(&format!("taskset -c {own} setpriv --reuid {user} ./patient"));
    wait_until(|| scratch.path("rounds").exists());
    let trace = "plumb trace -e pwrite64,syscalls:sys_enter_pwrite64";
    let pid = target.0.id();
    for flags in [format!("-u {user}"), format!("-p {pid} -C {own}")] {
        let lines = scratch.run(&format!("{trace} {flags} --max-events 6 sleep 30")).stderr;
        assert_has(&lines, &format!("patient/{pid} pwrite64("));
        assert_has(&lines, &format!("patient/{pid} syscalls:sys_enter_pwrite64("));
        scratch.refuses(&format!("{trace} {flags} --engine ptrace"), "needs the bpf engine");
    }
    assert_eq!(scratch.run(&format!("{trace} -p {pid} -C {other} sleep 0.3")).stderr, "");
    scratch.refuses(&format!("{trace} -p {pid} -C 8000"), "CPU 8000 is not online");
}

#[test]
fn lines_and_summaries_are_laid_out_as_perfs() {
    needs!("perf", "tracepoints", "namespaces");
    let scratch = Scratch::new();
    // perf mounts tracefs where it is not.
    let [perf, plumb] = ["unshare -m perf", "plumb"].map(|tool| {
        scratch.run(&format!(
            "{tool} trace -S -o out -e umask,exit_group sh -c 'umask 0; umask 0; exit 0'"
        ));
        let text = masked(&std::fs::read_to_string(scratch.path("out")).unwrap());
        let lines = text.lines().map(|line| {
            Regex::new(r"umask\(.*|exit_group\(\) +|^   umask.*")
                .unwrap()
                .replace(line, "")
                .into_owned()
        });
        lines
            .filter(|line| !line.contains("events, ") && !line.contains("continued"))
            .collect::<Vec<_>>()
    });
    assert_eq!(perf, plumb);
}
