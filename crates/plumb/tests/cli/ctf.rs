//! CTF against babeltrace2, both ways, and the real LTTng.

use std::fs;

use crate::support::{Scratch, assert_has, percentage, wait_until};

/// Each event's time, name and fields. Events of one time come in any order.
fn assert_read_as_by_babeltrace(scratch: &Scratch, trace: &str) -> usize {
    let peer =
        scratch.run(&format!("babeltrace2 --clock-seconds --no-delta -f loglevel {trace}")).stdout;
    let lead = regex_lite::Regex::new(r"^(?:\[([\d.]+)\] )?(?:TRACE_\w+ \(\d+\) )?").unwrap();
    let plain = |line: &str| {
        lead.replace(line, "$1 ")
            .replace("\\?", "?")
            .replace("\\'", "'")
            .replace("\\\"", "\"")
            .replace("\\\\", "\\")
    };
    let fields = if peer.starts_with('[') { "time,event,trace" } else { "event,trace" };
    let own = scratch.run(&format!("plumb script -i {trace} --ns -F {fields}")).stdout;
    let without_padding = |line: &str| match line.trim_start().split_once(": ") {
        Some((time, rest)) if peer.starts_with('[') => format!("{time} {}", rest.trim_start()),
        _ => format!(" {}", line.trim_start()),
    };
    let (mut peer, mut own): (Vec<_>, Vec<_>) =
        (peer.lines().map(plain).collect(), own.lines().map(without_padding).collect());
    let time = |line: &String| line.split(' ').next().unwrap().to_owned();
    for lines in [&mut peer, &mut own] {
        lines.chunk_by_mut(|a, b| time(a) == time(b) && !time(a).is_empty()).for_each(<[_]>::sort);
    }
    peer.iter()
        .zip(&own)
        .for_each(|(peer, own)| assert_eq!(peer.trim_end(), own.trim_end(), "{trace}"));
    assert_eq!(peer.len(), own.len(), "{trace}");
    own.len()
}

#[test]
fn every_corpus_trace_has_the_events_and_fields_of_babeltrace2() {
    needs!("babeltrace2", "PLUMB_CORPUS");
    let scratch = Scratch::new();
    let traces = scratch.run("ls -d $PLUMB_CORPUS/ctf/* | grep -v CTF2").stdout;
    assert!(
        traces.lines().map(|trace| assert_read_as_by_babeltrace(&scratch, trace)).sum::<usize>()
            > 40_000
    );

    // Debian's babeltrace2 does not read version 2, but the corpus has these in both.
    let script =
        |name: &str| scratch.run(&format!("plumb script -i $PLUMB_CORPUS/ctf/{name} --ns"));
    for name in ["smalltrace", "trace-with-index"] {
        assert_eq!(
            script(&format!("tracecompass-CTF2-7.0-{name}")).stdout,
            script(&format!("babeltrace-{name}")).stdout
        );
    }
    assert_has(&script("tracecompass-CTF2-vl-ints").stdout, "vi10c = -9223372036854775808 }");
    assert_has(&script("babeltrace-ev-disc-no-ts-begin-end").stderr, "lost 17 samples");
    let gap = "cp -r $PLUMB_CORPUS/ctf/*rotation/kernel .; chmod -R u+w .; rm kernel/mychan_0_1";
    assert_has(
        &scratch.run(&format!("{gap}; plumb script -i kernel")).stderr,
        "lacks 1 whole packet(s)",
    );
}

#[test]
fn version_2_has_aliases_variants_options_and_numbers_of_any_length() {
    let scratch = Scratch::new();
    let fragments = r#"{"type": "preamble", "version": 2}
        {"type": "field-class-alias", "name": "u4", "field-class": {"type": "fixed-length-unsigned-integer", "length": 4, "byte-order": "big-endian", "mappings": {"low": [[0, 3]]}}}
        {"type": "data-stream-class"}
        {"type": "event-record-class", "name": "all", "payload-field-class": {"type": "structure", "member-classes": [MEMBERS]}}"#;
    let members = [
        ("len", r#""u4""#),
        ("is set", r#"{"type": "fixed-length-boolean", "length": 4, "byte-order": "big-endian"}"#),
        (
            "text",
            r#"{"type": "dynamic-length-string", "length-field-location": {"path": ["len"]}}"#,
        ),
        ("big", r#"{"type": "variable-length-unsigned-integer"}"#),
        ("less", r#"{"type": "variable-length-signed-integer"}"#),
        (
            "maybe",
            r#"{"type": "optional", "selector-field-location": {"path": ["is set"]}, "field-class": "u4"}"#,
        ),
        (
            "either",
            r#"{"type": "variant", "selector-field-location": {"origin": "event-record-payload", "path": ["less"]}, "options": [{"selector-field-ranges": [[0, 9]], "field-class": "u4"}, {"selector-field-ranges": [[-200000, -1]], "field-class": {"type": "static-length-blob", "length": 1}}]}"#,
        ),
        (
            "real",
            r#"{"type": "fixed-length-floating-point-number", "length": 32, "byte-order": "little-endian"}"#,
        ),
    ];
    let members =
        members.map(|(name, class)| format!(r#"{{"name": "{name}", "field-class": {class}}}"#));
    let metadata: String = fragments
        .replace("MEMBERS", &members.join(","))
        .lines()
        .map(|line| format!("\x1e{line}\n"))
        .collect();
    fs::write(scratch.path("metadata"), metadata).unwrap();
    // The two numbers are the usual examples of LEB128.
    fs::write(scratch.path("stream"), b"\x20h\x1b\xe5\x8e\x26\xc0\xbb\x78\xab\0\0\x20\x40")
        .unwrap();
    assert_eq!(
        scratch.run("plumb script -i . -F trace").stdout,
        "{ len = ( \"low\" : container = 2 ), is set = false, text = \"h\\x1b\", big = 624485, less = -123456, \
         maybe = <none>, either = { [ [0] = 0xAB ] }, real = 2.5 }\n"
    );
    assert_eq!(
        scratch.run("plumb sql -i . --csv 'SELECT len, less, real FROM \"all\"'").stdout,
        "len,less,real\n2,-123456,2.5\n"
    );
    scratch.refuses("truncate -s 12 stream; plumb script -i .", "stream: damaged at offset 0xa");
    scratch.refuses("sed -i 3s/}// metadata; plumb script -i .", "metadata: line 4");
}

#[test]
fn no_change_to_a_trace_is_worse_than_an_error() {
    needs!("PLUMB_CORPUS");
    let (scratch, mut random) = (Scratch::new(), fastrand::Rng::with_seed(10));
    scratch.run("cp $PLUMB_CORPUS/ctf/babeltrace-sequence/{metadata,channel0_2} .; chmod u+w *");
    for name in ["metadata", "channel0_2"] {
        let whole = fs::read(scratch.path(name)).unwrap();
        for _ in 0..60 {
            let mut changed = whole.clone();
            let at = random.usize(..if name == "metadata" { whole.len() } else { 300 });
            changed[at] =
                if random.bool() { random.u8(..) } else { whole[random.usize(..whole.len())] };
            fs::write(scratch.path(name), changed).unwrap();
            let outcome = scratch.try_run("timeout 20 plumb script -i .");
            assert!(
                matches!(outcome.status.code(), Some(0 | 1)),
                "{name} at {at}: {}",
                outcome.stderr
            );
        }
        fs::write(scratch.path(name), whole).unwrap();
    }
}

#[test]
fn a_kernel_trace_feeds_sched() {
    needs!("babeltrace2", "PLUMB_CORPUS");
    let scratch = Scratch::new();
    for name in [
        "babeltrace-lttng-tracefile-rotation",
        "tracecompass-flipping-endianness",
        "tracecompass-perf-taskset2",
    ] {
        let trace = format!("$PLUMB_CORPUS/ctf/{name}");
        let switches =
            scratch.run(&format!("babeltrace2 {trace} | grep -c 'sched_switch: '")).stdout;
        let lines =
            scratch.run(&format!("plumb sched timehist -i {trace} | tail -n +4 | wc -l")).stdout;
        assert_eq!(lines, switches, "{name}");
        scratch.run(&format!(
            "plumb sched map -i {trace} >out; plumb export --format html -i {trace} >out"
        ));
    }
    assert_has(
        &scratch
            .run("plumb sched latency -i $PLUMB_CORPUS/ctf/babeltrace-lttng-tracefile-rotation")
            .stdout,
        "Xorg:1668",
    );
}

#[test]
fn a_converted_recording_has_every_sample_for_babeltrace2() {
    needs!("babeltrace2", "gcc", "sampling", "PLUMB_CORPUS");
    let scratch = Scratch::with_split("");
    scratch.run("plumb record -g -e cpu-clock:u --sample-cpu ./split 10 4 2; plumb data convert --to-ctf trace --all --tod");
    assert_read_as_by_babeltrace(&scratch, "trace");
    let text = scratch.run("TZ=UTC babeltrace2 --clock-date trace").stdout;
    assert_eq!(text.matches(" cpu-clock:u: ").count(), scratch.samples(""));
    assert_has(&text, "comm = \"split\" }");
    assert_has(&text, "/split\" }");
    let first = scratch.run("TZ=UTC plumb script --ns -F tod | sed -n 1p").stdout;
    assert_has(&text, &format!("[{}]", first.trim()));
    scratch.refuses("plumb data convert --to-ctf trace", "--force");
    scratch.refuses("plumb data convert -f --to-ctf .", "holds other files");

    let file = "$PLUMB_CORPUS/perf-data/tracepoints-user-events.perf.data";
    scratch.run(&format!("plumb data convert -f --to-ctf trace -i {file}"));
    assert_eq!(assert_read_as_by_babeltrace(&scratch, "trace"), 539);
    let switches = |input| {
        scratch.run(&format!("plumb sql -i {input} 'SELECT common_time_ns, prev_comm, next_pid FROM sched_switch ORDER BY 1'")).stdout
    };
    assert_eq!(switches("trace"), switches(file));
}

#[test]
fn lttng_records_a_program_and_leaves_nothing_however_plumb_ends() {
    needs!("babeltrace2", "gcc", "lttng", "namespaces", "root", "setpriv");
    let scratch = Scratch::new();
    scratch.run("gcc -O2 $WORKLOADS/tracef.c -llttng-ust -o tracef; mkdir -m 777 tmp");
    let lttng = |words: &str| {
        scratch
            .as_nobody(&format!("env TMPDIR=$PWD/tmp plumb lttng -e 'lttng_ust_tracef:*' {words}"))
    };
    let outcome =
        scratch.try_run(&lttng("-o trace -- sh -c './tracef 2000; ./tracef 1000; exit 5'"));
    assert_eq!(
        (outcome.status.code(), outcome.stdout.trim()),
        (Some(5), "3000 lttng_ust_tracef:event"),
        "{}",
        outcome.stderr
    );
    assert_eq!(assert_read_as_by_babeltrace(&scratch, "trace"), 3000);
    assert_has(&scratch.run("plumb script -i trace -F comm,trace").stdout, "tracef { cpu_id");
    let is_clean = || {
        let home = format!("LTTNG_HOME={}", scratch.path("tmp").display());
        scratch
            .run(&format!("ls -A tmp; grep -lsF {home} /proc/[0-9]*/environ || :"))
            .stdout
            .is_empty()
    };
    assert!(is_clean());
    scratch.refuses(&lttng("-o trace true"), "trace exists");
    scratch.try_run(&lttng("-o killed -- sh -c './tracef 7; kill -9 $PPID'"));
    wait_until(is_clean);
    assert_eq!(scratch.run("plumb script -i killed").stdout.lines().count(), 7);
    scratch.refuses(&format!("ulimit -n 32; timeout 15 env {}", lttng("-o few true")), "ulimit -n");
    wait_until(is_clean);
    scratch.run(&format!(
        "mkdir small; cat >filling <<'END'\n{}\nEND",
        lttng("-o small/trace ./tracef 9000")
    ));
    scratch.refuses(
        "unshare -m sh -c 'mount -t tmpfs -o size=64k,mode=1777 none small; bash filling'",
        "No space left",
    );
    scratch.refuses("PATH= $(command -v plumb) lttng -e a true", "sudo apt install lttng-tools");
}

#[test]
fn entries_and_exits_make_a_flame_graph_of_known_shares() {
    needs!("gcc", "ld.lld", "lttng", "root", "namespaces");
    let scratch = Scratch::with_program("naps", "-O0 -finstrument-functions -fuse-ld=lld");
    // Root's daemon would take in any other program on the machine.
    scratch.run("unshare -mpf --mount-proc sh -c 'mount -t tmpfs none /run; mount -t tmpfs none /dev/shm; plumb lttng --functions -o trace ./naps'");
    let folded = scratch.run("plumb export --format folded -i trace").stdout;
    let nanoseconds = |stack: &str| -> f64 {
        let found = folded.lines().find_map(|line| line.strip_prefix(stack));
        found.unwrap_or_else(|| panic!("{folded}")).parse().unwrap()
    };
    assert!(
        nanoseconds("naps;main;outer;inner ") >= 300e6 && nanoseconds("naps;main;outer ") >= 100e6
    );
    let report = scratch.run("plumb report -i trace -g none").stdout;
    assert!(percentage(&report, "[.] outer") > 60.0, "{report}");
    scratch.refuses("plumb annotate -i trace --stdio", "where in a function");
}
