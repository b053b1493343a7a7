//! perf's everyday commands.

use serde_json::Value;

use crate::support::{Scratch, assert_has};

#[test]
fn settings_are_shared_with_perf_and_honoured() {
    needs!("gcc", "perf", "sampling");
    let scratch = Scratch::with_split("");
    scratch.run("echo '# mine' >.perfconfig; plumb config report.children=false call-graph.print-type=flat 'a.b=x # y'; grep mine .perfconfig");
    assert_eq!(scratch.run("perf config -l").stdout, scratch.run("plumb config").stdout);
    scratch
        .run("perf config report.sort_order=dso buildid.dir=$PWD/cache call-graph.record-mode=fp");
    assert_eq!(scratch.run("plumb config report.sort_order").stdout, "report.sort_order=dso\n");

    assert_has(
        &scratch.run("plumb record -g ./split 20; plumb evlist -v").stdout,
        "sample_max_stack",
    );
    let flagged =
        scratch.run("PERF_CONFIG=/dev/null plumb report --no-children -g flat -s dso").stdout;
    assert_eq!(scratch.run("plumb report").stdout, flagged);
    assert_has(&scratch.run("plumb report --children -g graph -s sym").stdout, "Children");
    scratch.run("plumb buildid-cache -a split; test -d cache/.build-id; ! test -d .debug");

    assert_has(
        &scratch.run("plumb config report.children=maybe; plumb report").stderr,
        "ignoring the setting report.children=maybe",
    );
    scratch.refuses("plumb config nodot=1", "SECTION.NAME");
    scratch.refuses("echo 'what is this' >>.perfconfig; plumb config", "line ");
}

#[test]
fn events_are_listed_as_perf_does() {
    needs!("perf", "tracepoints");
    let scratch = Scratch::new();
    scratch
        .run("plumb record -e 'sched:sched_switch,both{cs,faults},cpu-clock/period=99999/' true");
    for flags in ["", "-F", "-g", "--trace-fields", "-v"] {
        let perf = scratch.run(&format!("perf evlist {flags} | grep -v '^# Tip'")).stdout;
        assert_eq!(scratch.run(&format!("plumb evlist {flags}")).stdout, perf, "{flags}");
    }
}

#[test]
fn kernel_symbols_are_found_as_perf_does() {
    needs!("perf", "root");
    let scratch = Scratch::new();
    let [plumb, perf] = ["plumb", "perf"]
        .map(|tool| scratch.run(&format!("{tool} kallsyms schedule no_such_name vfs_read")).stdout);
    assert_eq!(plumb, perf);
}

#[test]
fn perfs_copies_of_stacks_are_unwound_into_a_small_file() {
    needs!("gcc", "perf", "sampling the kernel");
    let scratch = Scratch::with_split("");
    scratch.run("perf record -e cpu-clock --call-graph dwarf -o perf.data ./split 30; plumb inject --unwind -i perf.data -o small.data");
    let size = |name| scratch.path(name).metadata().unwrap().len();
    assert!(size("small.data") * 20 < size("perf.data"));
    assert_eq!(scratch.stacks("-i small.data").0, scratch.stacks("").0);
    assert_has(&scratch.run("perf script -i small.data").stdout, " _start+");
}

#[test]
fn build_ids_are_injected_into_pipes_and_files() {
    needs!("gcc", "perf", "sampling");
    let scratch = Scratch::with_split("");
    let id = scratch.run("plumb buildid-list -i split").stdout.trim().to_owned();
    assert_has(
        &scratch
            .run("perf record -o - ./split 10 | plumb inject -b | perf buildid-list -i -")
            .stdout,
        &id,
    );
    scratch.run("perf record -B -e dummy -o perf.data ./split 1");
    for (flag, has_id) in [("-b", false), ("--buildid-all", true)] {
        let listed = scratch
            .run(&format!(
                "plumb inject {flag} -i perf.data -o out.data; perf buildid-list -i out.data"
            ))
            .stdout;
        assert_eq!(listed.contains(&id), has_id, "{listed}");
    }
}

#[test]
fn json_has_perfs_samples() {
    needs!("gcc", "perf", "sampling");
    let scratch = Scratch::with_split("-fno-omit-frame-pointer");
    scratch.run("perf record -g -e cpu-clock:u -o perf.data ./split 20");
    let convert = |tool| -> Value {
        serde_json::from_str(
            &scratch
                .run(&format!("{tool} data convert --to-json {tool}.json; cat {tool}.json"))
                .stdout,
        )
        .unwrap()
    };
    let (plumb, perf) = (convert("plumb"), convert("perf"));
    assert_eq!(plumb["headers"], perf["headers"]);
    let samples = |json: &Value| -> Vec<_> {
        let essentials = |sample: &Value| {
            let frames = sample["callchain"]
                .as_array()
                .unwrap()
                .iter()
                .filter(|frame| frame["dso"] == "split")
                .cloned();
            (
                ["timestamp", "pid", "tid", "comm"].map(|key| sample[key].clone()),
                frames.collect::<Vec<_>>(),
            )
        };
        json["samples"].as_array().unwrap().iter().map(essentials).collect()
    };
    assert!(samples(&plumb).len() > 50);
    assert_eq!(samples(&plumb), samples(&perf));
    scratch.refuses("plumb data convert --to-json plumb.json", "--force");
}

#[test]
fn the_self_checks_pass_and_can_be_chosen() {
    needs!("sampling");
    let scratch = Scratch::new();
    let results = scratch.run("plumb test --skip 2").stdout;
    assert_eq!(results.lines().count(), scratch.run("plumb test list").stdout.lines().count());
    assert!(
        results.lines().next().unwrap().ends_with(": Ok")
            && results.contains(": Skip (user override)"),
        "{results}"
    );
    assert_eq!(scratch.run("plumb test --list 1 breakpoint").stdout.lines().count(), 2);
}

#[test]
fn plumbs_own_parts_are_timed() {
    needs!("sampling");
    let scratch = Scratch::new();
    for name in ["synthesize", "kallsyms-parse", "inject-build-id", "evlist-open-close"] {
        let text = scratch.run(&format!("plumb bench internals {name} -i 2")).stdout;
        let mean: f64 =
            text.split("took: ").nth(1).unwrap().split(' ').next().unwrap().parse().unwrap();
        assert!(mean > 0.0, "{text}");
    }
}

#[test]
fn completions_and_man_pages_have_the_flags() {
    needs!("man");
    let scratch = Scratch::new();
    let completed = "source <(plumb completions bash); COMP_WORDS=(plumb stat --per-s) COMP_CWORD=2; _plumb plumb --per-s stat; echo ${COMPREPLY[*]}";
    assert_eq!(scratch.run(completed).stdout, "--per-socket\n");
    let page = scratch.run("plumb man pages; MANWIDTH=200 man -l pages/plumb-record.1").stdout;
    assert_has(&page, "plumb record [OPTIONS] [COMMAND]...");
    assert_has(&page, "--switch-output");
    assert_has(&page, "plumb record -g");
}
