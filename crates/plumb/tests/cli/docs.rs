//! The examples in the manual.

use crate::support::{Scratch, measuring, percentage};

/// The lines of a page's shell blocks.
fn examples(page: &str) -> String {
    page.split("```sh\n").skip(1).filter_map(|block| block.split("```").next()).collect()
}

#[test]
fn the_tutorial_leads_from_the_slow_program_to_its_fix() {
    needs!("cc", "sampling", "ptrace");
    measuring(|| {
        let scratch = Scratch::new();
        let steps = examples(include_str!("../../../../docs/tutorial.md"));
        let said = scratch.run(&format!("ln -s $WORKLOADS workloads; exec 2>&1\n{steps}")).stdout;
        assert!(percentage(&said, "strlen") > 50.0, "{said}");
        let [before, after] =
            ["before", "after"].map(|it| scratch.stacks(&format!("-i {it}.data")));
        assert!(before.share(";count_vowels;") > 70.0 && after.weight("") * 3 < before.weight(""));
        let writes: Vec<_> = said.lines().filter(|line| line.ends_with(" write")).collect();
        let calls =
            |line: &str| line.split_whitespace().nth_back(1).unwrap().parse::<u32>().unwrap();
        assert!(calls(writes[0]) == 20_000 && calls(writes[1]) < 100, "{said}");
    });
}

/// Lines with these watch or change the whole machine, or need a terminal, a build or a journal.
const LEFT_OUT: [&str; 10] = [
    " -a ",
    "sched record",
    "ftrace",
    "collect",
    "dmesg",
    "procs",
    "cargo",
    "journalctl",
    "vmlinux",
    "/sys/fs",
];

/// What the examples name, and what takes its place.
const STAND_INS: [(&str, &str); 16] = [
    ("--comms server", "--comms split"),
    ("--percentiles -p 1234", "--percentiles ./server"),
    ("-d 10", "-d 0.2"),
    ("sleep 10", "sleep 0.2"),
    ("sleep 5", "sleep 0.2"),
    ("-n 100", "-n 3"),
    ("--modules . ", ""),
    ("--resolve vfs_write+0xc7/0x3f0", "serial.log"),
    ("./old ", "./server "),
    ("./new", "./client"),
    ("./a:parse ./a", "./a:heavy ./a 1"),
    ("parse_request", "heavy"),
    ("-M intel main", "-M intel heavy"),
    ("| jq .symbol", ""),
    ("--event page-faults", ""),
    ("--fail-above 5", "--fail-above 500"),
];

/// Runs each line of each page, where the programs and files that they name are there.
fn run_examples(pages: &[&str]) {
    let scratch = Scratch::with_split("");
    scratch.run(
        "printf '#!/bin/sh\\nexec ./split 10\\n' >server; chmod +x server; ln -s split a
        cc -O2 $PROGRAMS/patient.c -o patient
        for name in client app prog program; do cp server $name; done
        printf 'all:\\n\\t./server\\n' >Makefile; cp $PROGRAMS/../kernel/hung.log serial.log
        echo 'SELECT 1' >query.sql
        plumb record -g ./server; for name in old new old.data; do cp perf.data $name; done
        plumb export --format callgrind -o callgrind.out",
    );
    let target = scratch.start("./patient");
    for page in pages {
        let path = format!("{}/../../{page}.md", env!("CARGO_MANIFEST_DIR"));
        let steps = examples(&std::fs::read_to_string(path).unwrap());
        let commands = steps.lines().filter_map(|line| line.split(" #").next());
        for command in commands.filter(|line| !LEFT_OUT.iter().any(|it| line.contains(it))) {
            let line = STAND_INS
                .iter()
                .fold(command.trim_end().to_owned(), |line, (from, to)| line.replace(from, to));
            let ending = if line.ends_with("-p 1234") && !line.contains("stack") {
                " sleep 0.2"
            } else {
                ""
            };
            scratch.run(&(line.replace("1234", &target.0.id().to_string()) + ending));
        }
    }
}

#[test]
fn the_readmes_examples_run() {
    needs!("cc", "sampling", "attaching", "bpf", "tracepoints");
    run_examples(&["README"]);
}

#[test]
fn the_examples_that_read_recordings_run() {
    needs!("cc", "sampling", "tracepoints");
    run_examples(&[
        "docs/annotate",
        "docs/reading",
        "docs/sql",
        "docs/exports",
        "docs/names",
        "docs/html",
        "docs/diff",
        "docs/oops",
        "docs/events",
    ]);
}

#[test]
fn the_examples_that_watch_programs_run() {
    needs!("cc", "sampling", "attaching", "bpf");
    run_examples(&[
        "docs/recording",
        "docs/counting",
        "docs/waiting",
        "docs/calls",
        "docs/bpf-tools",
        "docs/installing",
    ]);
}
