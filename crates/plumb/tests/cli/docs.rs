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

#[test]
fn the_readmes_examples_run() {
    needs!("cc", "sampling", "attaching", "bpf", "tracepoints");
    let scratch = Scratch::with_split("");
    let target = scratch.start("./split 100000000");
    scratch.run(
        "printf '#!/bin/sh\\nexec ./split 5\\n' >server; chmod +x server; cp server client
        ln -s split a; printf 'all:\\n\\t./server\\n' >Makefile; cp $PROGRAMS/../kernel/hung.log serial.log
        plumb record -o old ./server; cp old new; plumb export -i old --format callgrind -o callgrind.out",
    );
    // The first four watch or change the whole machine, and the others need a terminal or a build.
    let others = ["sched record", "ftrace", "collect", "dmesg", "procs", "cargo"];
    let steps = examples(include_str!("../../../../README.md"));
    for line in steps.lines().filter(|line| !others.iter().any(|it| line.contains(it))) {
        let stand_ins = [
            ("1234", &*target.0.id().to_string()),
            (" 10 ", " 1 "),
            ("--modules . ", ""),
            ("./old ./new", "./server ./client"),
            ("./a:parse ./a", "./a:heavy ./a 1"),
        ];
        scratch.run(
            &stand_ins.iter().fold(line.to_owned(), |line, (from, to)| line.replace(from, to)),
        );
    }
}
