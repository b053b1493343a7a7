//! `daemon`, whose sessions here watch only the tests' own processes.

use crate::support::{Running, Scratch, assert_has, wait_until};

const IDLE: &str = "run = -e cpu-clock -- sleep 600";

fn configure(scratch: &Scratch, sessions: &str) {
    let text = format!("[daemon]\nbase={}\n{sessions}\n", scratch.path("base").display());
    std::fs::write(scratch.path(".perfconfig"), text).unwrap();
}

fn start(scratch: &Scratch, tool: &str, sessions: &str) -> Running {
    configure(scratch, sessions);
    let daemon = scratch.start(&format!("{tool} daemon start -f"));
    wait_until(|| scratch.try_run(&format!("{tool} daemon")).stdout.contains(":daemon]"));
    daemon
}

fn pid_of(scratch: &Scratch, session: &str) -> i32 {
    let listing = scratch.run("plumb daemon -x").stdout;
    let line = listing.lines().find(|line| line.contains(&format!(",{session},")));
    line.map_or(0, |line| line.split(',').next().unwrap().parse().unwrap())
}

fn is_alive(pid: i32) -> bool {
    std::fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|it| !it.contains(") Z "))
}

#[test]
fn the_listing_and_the_answers_are_those_of_perf() {
    needs!("perf", "sampling");
    let scratch = Scratch::new();
    let [perf, plumb] = ["perf", "plumb"].map(|tool| {
        let sessions = "[session-one]\nrun = -e cpu-clock -N --switch-output -- sleep 600";
        scratch.run("mkdir base");
        let mut daemon = start(&scratch, tool, sessions);
        wait_until(|| scratch.try_run(&format!("{tool} daemon ping")).stdout.contains("OK"));
        let words = "'' -v -x -x: ping 'ping --session one' 'ping --session zz' signal stop";
        let said = scratch.run(&format!(
            "for words in {words}; do {tool} daemon $words || true; done | sed -E 's/^([^0-9]?)[0-9]+/\\1N/; s/ .[0-9]+]//'"
        ));
        daemon.0.wait().unwrap();
        scratch.run("rm -r base");
        said.stdout
    });
    assert_eq!(perf, plumb);
}

#[test]
fn with_few_descriptors_it_answers_or_says_why_not() {
    let scratch = Scratch::new();
    configure(&scratch, "");
    for limit in 8.. {
        let line = format!("timeout 20 prlimit --nofile={limit} plumb daemon start");
        let outcome = scratch.try_run(&line);
        if outcome.status.success() {
            break;
        }
        let log = scratch.run("cat base/output || :; rm -rf base").stdout;
        assert_has(&(outcome.stderr + &log), "`ulimit -n`");
    }
    scratch.run("timeout 20 plumb daemon stop");
}

#[test]
fn it_starts_in_the_background_once_and_stops_with_whole_files() {
    needs!("sampling");
    let scratch = Scratch::new();
    scratch.refuses("plumb daemon start", "name a file with --config");
    for (sessions, words) in [
        ("[session-a]\nrun = --no-such-flag", "[session-a]"),
        ("[sesion-a]\nrun = true", "outside any"),
        ("[session-a]\ncollect = --tag \"note=a b\" -p 1", "single quotes"),
    ] {
        configure(&scratch, sessions);
        scratch.refuses("plumb daemon start", words);
    }
    configure(&scratch, "[session-a]\nrun = -e no-such-event true");
    assert_has(&scratch.run("plumb daemon start; plumb daemon stop").stderr, "'a' is not running");
    configure(&scratch, &format!("[session-a]\n{IDLE}"));
    scratch.refuses("plumb daemon", "no daemon answers");
    scratch.refuses("mkdir -m 777 open; plumb daemon start --base open", "other users can write");
    let said = scratch
        .try_run("plumb daemon start; plumb daemon signal; plumb daemon ping; plumb daemon start");
    scratch.run("plumb daemon stop");
    assert_has(&said.stdout, "OK   a\n");
    assert_has(&said.stderr, "already runs");
    assert_has(&scratch.read("base/output"), "daemon exited");
    assert!(!scratch.run("plumb evlist -i base/session-a/perf.data").stderr.contains("warning"));
    assert_eq!(scratch.run("find base -perm /077").stdout, "");
}

#[test]
fn sessions_follow_the_configuration() {
    needs!("sampling");
    let scratch = Scratch::new();
    let _daemon = start(
        &scratch,
        "plumb",
        &format!("[session-a]\n{IDLE}\n[session-b]\n{IDLE}\n[session-c]\n{IDLE}"),
    );
    let [a, b, c] = ["a", "b", "c"].map(|name| pid_of(&scratch, name));
    configure(&scratch, &format!("[session-a]\n{IDLE}\n[session-b]\n{IDLE}0\n[session-d]\n{IDLE}"));
    wait_until(|| pid_of(&scratch, "d") > 0);
    assert_eq!((pid_of(&scratch, "a"), is_alive(b), is_alive(c)), (a, false, false));
    configure(&scratch, "[session-a]\nrun = 'open");
    scratch.refuses("plumb daemon reconfig", "quote");
    assert_eq!(scratch.run("plumb daemon ping").stdout, "OK   a\nOK   b\nOK   d\n");
}

#[test]
fn a_session_that_dies_is_started_again_ever_later_and_none_outlives_the_daemon() {
    needs!("sampling");
    let scratch = Scratch::new();
    let work = scratch.start("sleep 600");
    configure(
        &scratch,
        &format!(
            "[session-a]\nrun = -p {}\n[session-bad]\nrun = false\n[session-once]\nrun = true",
            work.0.id()
        ),
    );
    let daemon = scratch.start("plumb daemon start -f 2>log");
    wait_until(|| scratch.try_run("plumb daemon ping --session a").status.success());
    let first = pid_of(&scratch, "a");
    plumb_sys::send_signal(first, 9).unwrap();
    wait_until(|| ![first, -1].contains(&pid_of(&scratch, "a")));
    wait_until(|| scratch.read("log").contains("the next start is in 4 s"));
    assert_eq!(scratch.read("log").matches("session 'once' runs").count(), 1);
    assert_eq!(scratch.try_run("plumb daemon ping").stdout.lines().last(), Some("FAIL once"));
    let second = pid_of(&scratch, "a");
    drop(daemon);
    wait_until(|| !is_alive(second));
    assert!(is_alive(work.0.id() as i32));
}

#[test]
fn a_signal_writes_out_the_flight_recorder_and_the_interval_so_far() {
    needs!("gcc", "sampling");
    let scratch = Scratch::with_split("");
    let work = scratch.start("./split 100000000");
    let pid = work.0.id();
    let sessions = format!(
        "[session-flight]\nrun = -p {pid} -g --overwrite --switch-output\n[session-all]\ncollect = -p {pid} -F 199 --interval 1h"
    );
    let _daemon = start(&scratch, "plumb", &sessions);
    scratch.run("plumb daemon ping; sleep 1; ! ls base/session-flight/perf.data.*");
    assert_eq!(scratch.run("plumb daemon signal").stdout.matches("signal 12 sent").count(), 2);
    for input in ["base/session-flight/perf.data.2*", "base/session-all/profiles"] {
        wait_until(|| scratch.try_run(&format!("plumb evlist -i {input}")).status.success());
        scratch.stacks(&format!("-i {input}")).assert_reaches("heavy", &[";main;"]);
    }
    scratch.run("plumb daemon stop");
}

#[test]
fn the_packaged_configuration_and_unit_are_sound() {
    let scratch = Scratch::new();
    // A base that cannot be used ends it after the configuration has been checked.
    let packaged = "$WORKLOADS/../packaging";
    scratch.refuses(
        &format!("plumb daemon start --config {packaged}/daemon.conf --base /dev/null/x"),
        "cannot make",
    );
    needs!("systemd-analyze");
    let unit = format!(
        "sed \"s#/usr/bin/plumb#$(command -v plumb)#; /^Documentation/d\" {packaged}/plumb.service >plumb.service"
    );
    assert_eq!(scratch.run(&format!("{unit}; systemd-analyze verify ./plumb.service")).stderr, "");
}
