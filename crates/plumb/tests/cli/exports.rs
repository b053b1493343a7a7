//! Each export, as its real reader sees it. The folded stacks say what that should be.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use serde_json::{Value, json};

use crate::support::synthetic::{Synthetic, USER};
use crate::support::{Scratch, assert_has, json_objects, wait_until};

const FORMATS: &str = "folded svg pprof firefox speedscope chrome callgrind parquet";
/// The names of the program and of two functions in [`recorded`], as plumb spells them.
pub const PROGRAM: &str = r#"=a"b;(1)"#;
pub const HEAVY: &str = r#"(1) "he;a'v\y#\n<b>"#;
pub const MEDIUM: &str = "=1+2,3";

/// Periods by stack: the thread and then the functions from the root, as in folded text.
pub type Sums = BTreeMap<String, u64>;

/// Two events and two processes, with awkward names, recursion, an inlined call and cut stacks.
pub fn recorded() -> Scratch {
    let scratch = Scratch::with_split("");
    scratch.run(
        r#"name='=a"b;(1)'
        objcopy --redefine-sym heavy=$'(1) "he;a\'v\\y#\n<b>' --redefine-sym medium==1+2,3 split "$name"
        plumb record -e cpu-clock/period=250000,name=cpu-clock/,page-faults/period=3,name=page-faults/ \
            --call-graph dwarf,4096 sh -c '"$0" 40 2; "$0" 40 60' "./$name""#,
    );
    let stacks = scratch.stacks("");
    for part in [&HEAVY.replace(';', ":"), MEDIUM, "descend;descend;", ";spin;", ";[cut-stack];"] {
        assert!(stacks.weight(part) > 0, "{part}: {stacks:#?}");
    }
    scratch
}

pub fn sums<N: AsRef<str>>(stacks: impl IntoIterator<Item = (Vec<N>, u64)>) -> Sums {
    let mut sums = Sums::new();
    for (names, period) in stacks {
        let stack = names.iter().map(|name| name.as_ref().replace(';', ":") + ";").collect();
        *sums.entry(stack).or_default() += period;
    }
    sums.retain(|_, period| *period > 0);
    sums
}

pub fn folded(scratch: &Scratch, flags: &str) -> Sums {
    let mut sums = Sums::new();
    scratch.stacks(flags).0.into_iter().for_each(|(of, sum)| *sums.entry(of).or_default() += sum);
    sums
}

/// Each function's own and inclusive period.
pub fn costs(stacks: &Sums) -> BTreeMap<String, [u64; 2]> {
    let mut costs = BTreeMap::<String, [u64; 2]>::new();
    for (stack, period) in stacks {
        let functions: Vec<_> = stack.split_terminator(';').skip(1).collect();
        costs.entry(functions[functions.len() - 1].to_owned()).or_default()[0] += period;
        for function in BTreeSet::from_iter(functions) {
            costs.entry(function.to_owned()).or_default()[1] += period;
        }
    }
    costs
}

#[track_caller]
pub fn json_of(scratch: &Scratch, line: &str) -> Value {
    serde_json::from_str(&scratch.run(line).stdout).unwrap()
}

pub fn items(array: &Value) -> impl DoubleEndedIterator<Item = &Value> {
    array.as_array().unwrap().iter()
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

fn sample_count(scratch: &Scratch, event: &str) -> usize {
    scratch.run("plumb script -F event").stdout.matches(event).count()
}

fn read_by_pprof(scratch: &Scratch, flags: &str) -> Sums {
    let traces = scratch.run(&format!("pprof -traces -unit=ns {flags} out")).stdout;
    let parts =
        traces.split("-----------+-------------------------------------------------------\n");
    sums(parts.skip(1).filter(|part| !part.is_empty()).map(|part| {
        let (labels, frames): (Vec<_>, Vec<_>) =
            part.lines().partition(|line| &line[10..11] == ":");
        let comm = labels.iter().find_map(|label| label.strip_prefix("      comm:  ")).unwrap();
        let (period, top) = frames[0].trim_start().split_once("   ").unwrap();
        let callers = frames[1..].iter().rev().map(|line| line.trim_start());
        let names = callers.chain([top]).map(|name| name.trim_end_matches(" (inline)"));
        ([comm].into_iter().chain(names).collect(), period.trim_end_matches("ns").parse().unwrap())
    }))
}

#[test]
fn pprof_reads_every_event_with_its_counts_stacks_and_lines() {
    needs!("gcc", "sampling the kernel", "pprof");
    let scratch = recorded();
    scratch.run("plumb export --format pprof -o out");
    assert_eq!(read_by_pprof(&scratch, ""), folded(&scratch, ""));
    assert_eq!(
        read_by_pprof(&scratch, "-sample_index=page-faults"),
        folded(&scratch, "-e page-faults")
    );
    let counted: u64 = read_by_pprof(&scratch, "-sample_index=cpu-clock_samples").values().sum();
    assert_eq!(counted as usize, sample_count(&scratch, "cpu-clock"));

    let raw = scratch.run("pprof -raw out").stdout;
    assert_has(&raw, "cpu-clock/nanoseconds[dflt] page-faults_samples/count page-faults/count");
    assert_has(&raw, HEAVY);
    assert_has(&raw, scratch.run("readelf -n split | sed -n 's/.*Build ID: //p'").stdout.trim());
    let listing = scratch.run("pprof -list '^descend$' out").stdout;
    let call = listing.lines().find(|line| line.ends_with(" heavy();")).unwrap();
    assert!(call.split_whitespace().nth(1).unwrap().ends_with('s'), "{listing}");
}

/// Each profile's name, unit and stacks, as speedscope has them.
fn read_by_speedscope(scratch: &Scratch, file: &str) -> Value {
    json_of(
        scratch,
        &format!("node $PROGRAMS/../readers/speedscope.mjs $(command -v speedscope) {file}"),
    )
}

/// With the thread's name first, if the stacks lack it.
fn speedscope_stacks<'a>(
    profile: &'a Value,
    comm: Option<&'a str>,
) -> impl Iterator<Item = (Vec<&'a str>, u64)> {
    profile["stacks"].as_object().unwrap().iter().map(move |(stack, weight)| {
        (comm.into_iter().chain(stack.lines()).collect(), weight.as_f64().unwrap() as u64)
    })
}

#[test]
fn speedscope_reads_each_event_for_all_threads_and_for_each() {
    needs!("gcc", "sampling the kernel", "node", "speedscope");
    let scratch = recorded();
    scratch.run(&format!("plumb export --format speedscope -c '{PROGRAM}' -o out"));
    let profiles = read_by_speedscope(&scratch, "out");
    for (at, event, unit) in [(0, "cpu-clock", "nanoseconds"), (1, "page-faults", "none")] {
        let expected = folded(&scratch, &format!("-e {event} -c '{PROGRAM}'"));
        assert_eq!(profiles[at]["unit"], unit);
        assert_eq!(sums(speedscope_stacks(&profiles[at], None)), expected);
        let threads = items(&profiles).skip(2).filter(|of| text(&of["name"]).ends_with(event));
        assert_eq!(sums(threads.flat_map(|of| speedscope_stacks(of, Some(PROGRAM)))), expected);
    }
    assert_has(&profiles[0].to_string(), json!(HEAVY).to_string().trim_matches('"'));
}

#[test]
fn a_trace_has_nested_slices_that_add_up_to_the_stacks() {
    needs!("gcc", "sampling the kernel", "node", "speedscope");
    let scratch = recorded();
    let trace =
        json_of(&scratch, &format!("plumb export --format chrome -c '{PROGRAM}' | tee out"));
    let (mut stacks, mut open, mut now) = (Vec::new(), vec![(PROGRAM, 0)], (&Value::Null, 0.0));
    for event in items(&trace["traceEvents"]).filter(|event| event["ph"] != "M") {
        let time = event["ts"].as_f64().unwrap();
        assert!(if now.0 == &event["tid"] { now.1 <= time } else { open.len() == 1 }, "{event}");
        now = (&event["tid"], time);
        if event["ph"] == "B" {
            open.push((text(&event["name"]), 0));
            continue;
        }
        let names = open.iter().map(|(name, _)| *name).collect();
        let ((name, of_callees), period) = (open.pop().unwrap(), &event["args"]["period"]);
        assert_eq!((text(&event["ph"]), text(&event["name"])), ("E", name));
        open.last_mut().unwrap().1 += period.as_u64().unwrap();
        stacks.extend(Some((names, period.as_u64().unwrap() - of_callees)).filter(|of| of.1 > 0));
    }
    let expected = folded(&scratch, &format!("-c '{PROGRAM}'"));
    assert_eq!((open.len(), &sums(stacks)), (1, &expected));

    // Perfetto's reader is not packaged, but speedscope reads this format too.
    let profiles = read_by_speedscope(&scratch, "out");
    let read = sums(items(&profiles).flat_map(|of| speedscope_stacks(of, Some(PROGRAM))));
    assert_eq!(Vec::from_iter(read.keys()), Vec::from_iter(expected.keys()));
}

#[test]
fn a_trace_leaves_the_time_between_distant_samples_empty() {
    let (scratch, mut recording) = (Scratch::new(), Synthetic::default());
    recording.comm(1, 7, "job").mmap(2, USER, 7, [0x1000, 0x1000, 0], "/no/a");
    recording.mmap(3, USER, 7, [0x2000, 0x1000, 0], "/no/b");
    for (time, stack) in [(1010, &[0x1010][..]), (1022, &[0x2010, 0x1010]), (5000, &[0x1010])] {
        recording.sample(time, USER, 7, stack);
    }
    fs::write(scratch.path("perf.data"), recording.file()).unwrap();
    let trace = json_of(&scratch, "plumb export --format chrome");
    let events: Vec<_> = (items(&trace["traceEvents"]).skip(2))
        .map(|of| {
            format!(
                "{} {} {} {}",
                text(&of["ph"]),
                text(&of["name"]),
                of["ts"],
                of["args"]["samples"]
            )
        })
        .collect();
    let expected = "B [a] 1.0 null, B [b] 1.01 null, E [b] 1.022 1, E [a] 1.022 2, B [a] 4.99 null, E [a] 5.0 1";
    assert_eq!(events.join(", "), expected);
}

#[test]
fn the_firefox_profiler_finds_each_functions_time() {
    needs!("gcc", "sampling the kernel", "profiler-cli");
    let scratch = recorded();
    let pid = scratch.run(&format!("plumb script -F pid -c '{PROGRAM}' | tail -1")).stdout;
    let flags = format!("--pid {}", pid.trim());
    scratch.run(&format!("plumb export --format firefox {flags} -o out.json; mkdir -m 700 s"));
    // Its server has a socket in that folder, and must not ask Mozilla's for names. `load` would
    // give the server only half a second to start.
    let cli = "env PROFILER_CLI_SESSION_DIR=$PWD/s PROFILER_CLI_NO_SYMBOLICATE=1 profiler-cli";
    let _server = scratch.start(&format!("{cli} --daemon $PWD/out.json --session a"));
    wait_until(|| scratch.path("s/a.json").exists());
    wait_until(|| scratch.try_run(&format!("{cli} thread list --session a")).status.success());
    for (track, event, scale) in [(0, "cpu-clock", 1e6), (1, "page-faults", 1.0)] {
        let line =
            format!("{cli} thread functions --session a --thread t-{track} --limit 0 --json");
        let read = json_of(&scratch, &line);
        assert_eq!(text(&read["friendlyThreadName"]), format!("{PROGRAM} ({event})"));
        let mut found = BTreeMap::<String, [u64; 2]>::new();
        for function in items(&read["functions"]) {
            let period = |key: &str| (function[key].as_f64().unwrap() * scale).round() as u64;
            let [own, total] = found.entry(text(&function["name"]).replace(';', ":")).or_default();
            (*own, *total) = (*own + period("selfSamples"), *total + period("totalSamples"));
        }
        assert_costs(&found, &folded(&scratch, &format!("{flags} -e {event}")));
    }
}

/// Readers tell namesakes in the C library and the kernel apart, so there only own costs add up.
#[track_caller]
pub fn assert_costs(found: &BTreeMap<String, [u64; 2]>, stacks: &Sums) {
    let expected = costs(stacks);
    let own = |costs: &BTreeMap<String, [u64; 2]>| -> Vec<(String, u64)> {
        costs.iter().map(|(name, [own, _])| (name.clone(), *own)).filter(|of| of.1 > 0).collect()
    };
    assert_eq!(own(found), own(&expected));
    for name in [&HEAVY.replace(';', ":"), MEDIUM, "descend", "spin", "worker", "[cut-stack]"] {
        assert_eq!(found.get(name), expected.get(name), "{name}");
    }
}

#[test]
fn callgrind_annotate_finds_own_and_inclusive_costs_despite_recursion() {
    needs!("gcc", "sampling the kernel", "callgrind_annotate");
    let scratch = recorded();
    scratch.run("plumb export --format callgrind -o out");
    for (event, column) in [("cpu-clock", "cpu_clock"), ("page-faults", "page_faults")] {
        let mut found = BTreeMap::<String, [u64; 2]>::new();
        for (at, inclusive) in ["no", "yes"].into_iter().enumerate() {
            let outcome = scratch.run(&format!(
                "callgrind_annotate --auto=no --show-percs=no --inclusive={inclusive} --show={column} --sort={column} --threshold=100 out"
            ));
            assert_eq!(outcome.stderr, "");
            let (_, table) = outcome.stdout.split_once("file:function\n").unwrap();
            for (cost, place) in table.lines().filter_map(|line| line.trim().split_once("  ")) {
                let name = place.split_once(':').unwrap().1.rsplit_once(" [").unwrap().0;
                let cost = cost.replace(',', "").parse().unwrap_or(0);
                if cost > 0 {
                    found.entry(name.replace(';', ":")).or_default()[at] += cost;
                }
            }
        }
        assert_costs(&found, &folded(&scratch, &format!("-e {event}")));
    }
    let source =
        scratch.run("callgrind_annotate --context=100 --show=cpu_clock_samples out").stdout;
    let call = source.lines().skip_while(|line| !line.ends_with(" medium();")).nth(1).unwrap();
    assert_has(call, &format!("split.c:{MEDIUM} ("));
}

/// The stacks of samples that are as `script --json` prints them.
fn stacks_of<'a>(samples: impl Iterator<Item = &'a Value>, event: &str) -> Sums {
    sums(samples.filter(|sample| sample["event"] == event).map(|sample| {
        let functions = items(&sample["stack"]).rev().map(|frame| text(&frame["function"]));
        let names = [text(&sample["comm"])].into_iter().chain(functions);
        (names.collect(), sample["period"].as_u64().unwrap())
    }))
}

fn json_lines(scratch: &Scratch, flags: &str) -> Vec<Value> {
    json_objects(&scratch.run(&format!("plumb script --json {flags}")).stdout)
}

#[test]
fn json_lines_have_perfs_samples_and_the_whole_stacks() {
    needs!("gcc", "sampling the kernel", "perf");
    let scratch = recorded();
    let samples = json_lines(&scratch, "");
    let lead = |of: &Value| {
        let (time, event) = (of["time_ns"].as_u64().unwrap(), text(&of["event"]));
        let (seconds, rest) = (time / 1_000_000_000, time % 1_000_000_000);
        format!("{}/{} {seconds}.{rest:09}: {} {event}:", of["pid"], of["tid"], of["period"])
    };
    let of_perf =
        scratch.run("perf script --ns -F pid,tid,time,period,event | awk '{$1=$1} 1'").stdout;
    assert_eq!(Vec::from_iter(samples.iter().map(lead)), Vec::from_iter(of_perf.lines()));

    let chosen = format!("-c '{PROGRAM}' --max-stack 6");
    assert_eq!(
        stacks_of(json_lines(&scratch, &chosen).iter(), "cpu-clock"),
        folded(&scratch, &chosen)
    );
    let heavy = |of: &&Value| of["symbol"] == HEAVY && of["stack"][0]["inlined"] == true;
    let stack = &samples.iter().filter(heavy).find(|of| of["stack_end"] == "cut").unwrap()["stack"];
    assert_eq!((text(&stack[0]["function"]), text(&stack[1]["function"])), ("spin", HEAVY));
    let source = fs::read_to_string(text(&stack[2]["file"])).unwrap();
    let line = source.lines().nth(stack[2]["line"].as_u64().unwrap() as usize - 1);
    assert_eq!(line.unwrap().trim(), "heavy();");
    assert_eq!(items(stack).next_back().unwrap(), &json!({"function": "[cut-stack]"}));

    assert!(json_lines(&scratch, "-G").iter().all(|sample| sample["stack"].is_null()));
    assert!(!scratch.run("plumb script --json --without-lines").stdout.contains(r#""file":"#));
    scratch.refuses("plumb script --json -F comm", "--fields");
}

#[test]
fn duckdb_reads_the_same_samples_from_parquet() {
    needs!("gcc", "sampling the kernel", "duckdb");
    let scratch = recorded();
    scratch.run("plumb export --format parquet -o perf.parquet");
    let query = |query: &str| {
        fs::write(
            scratch.path("query"),
            format!("COPY ({query}) TO 'out' (FORMAT json, ARRAY true)"),
        )
        .unwrap();
        json_of(&scratch, "duckdb -bail <query; cat out")
    };
    let rows = query("FROM 'perf.parquet'");
    for event in ["cpu-clock", "page-faults"] {
        assert_eq!(stacks_of(items(&rows), event), folded(&scratch, &format!("-e {event}")));
    }
    let samples = json_lines(&scratch, "");
    assert_eq!(items(&rows).count(), samples.len());
    let address = |of: &Value| of["address"].as_u64().map(|address| format!("{address:#x}"));
    for (row, sample) in items(&rows).zip(&samples) {
        for key in "time_ns event period unit pid tid cpu mode symbol object stack_end".split(' ') {
            assert_eq!(row[key], sample[key], "{key}");
        }
        for (found, frame) in items(&row["stack"]).zip(items(&sample["stack"])) {
            assert_eq!(json!(address(found)), frame["address"]);
            assert_eq!(found["inlined"], frame["inlined"] == true);
            for key in ["function", "object", "file", "line"] {
                assert_eq!(found[key], frame[key]);
            }
        }
    }
    let version =
        query("SELECT decode(key) k, decode(value) v FROM parquet_kv_metadata('perf.parquet')");
    assert_eq!(version, json!([{"k": "plumb.schema_version", "v": "1"}]));

    let manual = include_str!("../../../../docs/exports.md");
    let keys =
        rows[0].as_object().unwrap().keys().chain(rows[0]["stack"][0].as_object().unwrap().keys());
    keys.for_each(|key| assert_has(manual, &format!("`{key}`")));
    let example = manual.split("```sql\n").nth(1).unwrap().split(";\n").next().unwrap();
    assert!(items(&query(example)).count() > 0);
}

#[test]
fn exports_are_the_same_for_any_number_of_workers_and_stop_quietly_at_a_closed_pipe() {
    needs!("gcc", "sampling");
    let scratch = Scratch::with_split("");
    scratch.run(&format!(
        r#"plumb record -g -F 10000 sh -c './split 150 6 3 & ls -R /usr/include >/dev/null; wait'
        for command in 'script --json' 'sql SELECT*FROM(samples)JOIN(frames)USING(stack_id)WHERE(depth<2)' \
            $(printf 'export=--format=%s ' {FORMATS})
        do
            set -f -- ${{command/=/ }}
            cmp <(RAYON_NUM_THREADS=1 plumb $@ || echo one) <(RAYON_NUM_THREADS=5 plumb $@ || echo five)
            plumb $@ | true
        done"#
    ));
}

#[test]
fn filters_keep_the_samples_that_script_keeps() {
    needs!("gcc", "sampling the kernel", "pprof");
    let scratch = recorded();
    let tid = scratch.run("plumb script -F tid | tail -100 | sed -n 1p").stdout;
    let tid = format!("--tid {}", tid.trim());
    for flags in ["-S light,descend", &format!("--dsos '{PROGRAM}' --time 50%/2"), &tid] {
        let lines = scratch.run(&format!("plumb script -F period,event {flags}")).stdout;
        let periods = lines.lines().filter(|line| line.contains("cpu-clock"));
        let expected: u64 =
            periods.map(|of| of.split_whitespace().next().unwrap().parse::<u64>().unwrap()).sum();
        scratch.run(&format!("plumb export --format pprof -e cpu-clock {flags} -o out"));
        let summed = format!(
            "plumb sql --json {flags} \"SELECT period FROM events WHERE event = 'cpu-clock'\""
        );
        let totals = [
            folded(&scratch, flags).values().sum(),
            read_by_pprof(&scratch, "").values().sum(),
            stacks_of(json_lines(&scratch, flags).iter(), "cpu-clock").values().sum(),
            json_of(&scratch, &summed)[0]["period"].as_u64().unwrap(),
        ];
        assert_eq!(totals, [expected; 4], "{flags}");
    }
    for format in FORMATS.split(' ') {
        let line = format!("plumb export --format {format} -c nobody -o none");
        scratch.refuses(&line, "no samples that pass the filters");
    }
    assert!(!scratch.path("none").exists());
}

#[test]
fn what_a_recording_lacks_is_left_out_or_named() {
    needs!("gcc", "sampling", "perf", "pprof", "script");
    let scratch = Scratch::with_split("");
    scratch.run("perf record -e cpu-clock --no-timestamp --per-thread -o perf.data ./split 30");
    for format in FORMATS.split(' ') {
        let line = format!("plumb export --format {format} -o out");
        match format {
            "firefox" | "chrome" => scratch.refuses(&line, "needs times"),
            _ => _ = scratch.run(&line),
        }
    }
    scratch.run("plumb export --format pprof -o out");
    assert_eq!(read_by_pprof(&scratch, ""), folded(&scratch, ""));
    let sample = &json_lines(&scratch, "-S heavy")[0];
    assert!(sample["time_ns"].is_null() && sample["stack"].is_null(), "{sample}");
    let counts = "plumb sql --csv 'SELECT count(time_ns), max(frame_count) FROM samples NATURAL JOIN stacks'";
    assert_has(&scratch.run(counts).stdout, "\n0,1\n");
    for format in ["pprof", "parquet"] {
        let shown =
            scratch.try_run(&format!("script -qec 'plumb export --format {format}' /dev/null"));
        assert!(!shown.status.success());
        assert_has(&shown.stdout, "name a file with -o");
    }
}

#[test]
fn waits_keep_their_time() {
    needs!("gcc", "sampling", "pprof");
    let scratch = Scratch::new();
    scratch.run("gcc -O2 -g -pthread $WORKLOADS/waits.c -o waits; plumb record --wall ./waits 5");
    scratch.run("plumb export --format pprof --show-idle -o out");
    let stacks = read_by_pprof(&scratch, "");
    assert_eq!(stacks, folded(&scratch, "--show-idle"));
    let threads = json_of(&scratch, "plumb export --format firefox --show-idle")["threads"].take();
    let sum = |column: &str| -> f64 {
        items(&threads).flat_map(|of| items(&of["samples"][column])).flat_map(Value::as_f64).sum()
    };
    let is_wait = |stack: &str| {
        ["sleep", "lock", "I/O", "runnable", "wait"]
            .iter()
            .any(|of| stack.ends_with(&format!("[{of}];")))
    };
    let busy: u64 = stacks.iter().filter(|of| !is_wait(of.0)).map(|of| of.1).sum();
    let total: u64 = stacks.values().sum();
    assert!(busy < total);
    assert_eq!([sum("threadCPUDelta"), (sum("weight") * 1e6).round()], [busy as f64, total as f64]);
}

#[test]
fn a_flame_graph_has_the_frames_that_inferno_draws_from_all_stacks() {
    needs!("inferno-flamegraph");
    let (scratch, mut recording) = (Scratch::new(), Synthetic::default());
    recording.comm(1, 7, "job");
    for object in 1..50 {
        recording.mmap(2, USER, 7, [object << 12, 0x1000, 0], &format!("/no/{object}"));
    }
    // Some callees have just enough samples to be drawn, and some just too few.
    for at in 0..30_000u64 {
        let stack =
            [1 + at.isqrt() % 49, 1 + at.pow(2) % 47, 1 + at % 7].map(|object| object << 12 | 8);
        recording.sample(10 + at, USER, 7, &stack[at as usize % 5 / 3..]);
    }
    fs::write(scratch.path("perf.data"), recording.file()).unwrap();
    let titles =
        |line: &str| scratch.run(&format!("{line} | grep -o '<title>[^<]*' | sort")).stdout;
    let drawn = titles("plumb export --format svg");
    assert!(drawn == titles("plumb export --format folded | inferno-flamegraph --countname ns"));
    assert!(drawn.contains("(30 ns") && !drawn.contains("(20 ns"));
}
