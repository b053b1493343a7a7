//! `plumb bpf`, on programs whose calls, opens and connections are known.

use serde_json::{Value, json};

use crate::support::{Scratch, assert_has, json_objects, skip};

/// Some fields of each object with this type.
fn table(lines: &[Value], kind: &str, keys: &[&str]) -> Value {
    let row = |line: &Value| keys.iter().map(|key| line[key].clone()).collect::<Value>();
    lines.iter().filter(|line| line["type"] == kind).map(row).collect()
}

fn results(scratch: &Scratch, name: &str) -> Vec<Value> {
    json_objects(&scratch.read(&format!("{name}.json")))
}

fn printed_numbers(scratch: &Scratch, name: &str) -> Vec<u64> {
    scratch.read(&format!("{name}.out")).lines().map(|line| line.parse().unwrap()).collect()
}

/// Twenty sleeps of 5 ms.
#[track_caller]
fn assert_naps(histogram: &Value) {
    assert_eq!(histogram["count"], 20, "{histogram}");
    assert!(histogram["total_ns"].as_u64().unwrap() > 90_000_000, "{histogram}");
    let buckets = histogram["buckets"].as_array().unwrap();
    let most = |key: &str| -> u64 {
        let product =
            |bucket: &Value| bucket[key].as_u64().unwrap() * bucket["count"].as_u64().unwrap();
        buckets.iter().map(product).sum()
    };
    let total = histogram["total_ns"].as_u64().unwrap() / 1000;
    assert!((most("min")..=most("max") + 20).contains(&total), "{histogram}");
}

/// Checks what bpf.sh left.
fn check_every_tool(scratch: &Scratch) {
    let execs = results(scratch, "execs");
    assert_eq!(
        table(&execs, "exec", &["path", "argv", "error"]),
        json!([
            ["./script", ["./script", "one"], null],
            ["/bin/true", ["/bin/true", "a b", "c"], null],
            ["./absent", [], "ENOENT"],
        ])
    );
    assert_eq!(execs[1]["ppid"], execs[0]["pid"]);

    let mut opens = results(scratch, "opens");
    opens.retain(|open| !open["path"].as_str().is_some_and(|path| path.starts_with('/')));
    assert_eq!(
        table(&opens, "open", &["path", "flags", "fd", "error"]),
        json!([
            ["known-new", 0o101, printed_numbers(scratch, "opens")[0], null],
            ["known-\n\x1b[2J", 0, null, "ENOENT"],
            [null, 0, null, "EFAULT"],
            ["known-child", 0, null, "ENOENT"],
        ])
    );

    let ports = printed_numbers(scratch, "connects");
    let four = json!(["127.0.0.1", "127.0.0.1", ports[0]]);
    let mut connects = vec![four.clone(), four.clone()];
    connects.extend(
        ports.get(1).into_iter().flat_map(|port| [json!(["::1", "::1", port]), four.clone()]),
    );
    let found = table(&results(scratch, "connects"), "connect", &["source", "destination", "port"]);
    assert_eq!(found, Value::from(connects));

    // It also leaves its CPU before its exec, and after it has counted.
    let (waits, switches) = (results(scratch, "waits"), printed_numbers(scratch, "waits")[0]);
    let count = waits[0]["count"].as_u64().unwrap();
    assert!((20..switches + 10).contains(&count), "{switches} switches, and {waits:?}");
    assert_eq!(table(&waits, "histogram", &["unit"]), json!([["usecs"]]));

    let calls = results(scratch, "calls");
    assert_eq!(
        table(&calls, "count", &["function", "count"]),
        json!([["known_jumper", 2], ["known_tail", 7], ["known_nested", 200], ["known_leaf", 307]])
    );
    assert_eq!(table(&calls, "lost", &["children"]), json!([[1]]));
    let times = results(scratch, "times");
    assert_eq!(
        table(&times, "histogram", &["function", "count"]),
        json!([["known_jumper", 1], ["known_leaf", 307], ["known_nested", 200], ["known_tail", 7]])
    );
    assert_has(&scratch.read("times.err"), "1 calls were not timed");
    assert_naps(&results(scratch, "naps")[0]);

    let counts = |name| table(&results(scratch, name), "count", &["count"]);
    assert_eq!([counts("processes"), counts("threads")], [json!([[614]]), json!([[14]])]);
    assert_eq!([counts("outlived"), counts("followed")], [json!([[200]]), json!([[407]])]);
    assert_eq!(table(&results(scratch, "replaced"), "lost", &["processes"]), json!([[1]]));
    assert_eq!(table(&results(scratch, "followed"), "lost", &["processes"]), json!([]));
    assert_eq!(results(scratch, "thread-waits").len(), 2);
}

#[test]
fn every_tool_gives_the_known_answer() {
    needs!("gcc", "bpf", "root");
    let scratch = Scratch::with_program("watched", "");
    // What another process does meanwhile must not count.
    let _other =
        scratch.start("bash -c 'while ./watched opens && ./watched calls; do sleep 0.02; done'");
    scratch.run("bash $PROGRAMS/bpf.sh");
    check_every_tool(&scratch);
}

#[test]
fn the_guest_gives_them_too_and_for_its_kernel() {
    needs!("gcc", "PLUMB_GUEST");
    let scratch = Scratch::with_program("watched", "");
    scratch.in_guest("", "bpf_guest.sh");
    check_every_tool(&scratch);
    let counts = |name, kind| table(&results(&scratch, name), kind, &["count"]);
    assert_eq!(counts("kernel-calls", "count"), json!([[400]]));
    assert_eq!(table(&results(&scratch, "left"), "lost", &["processes"]), json!([[1]]));
    assert_eq!(counts("machine-calls", "count"), json!([[400]]));
    assert_eq!(counts("module-times", "histogram"), json!([[3]]));
    assert_naps(&results(&scratch, "kernel-naps")[0]);
    assert_eq!(counts("aliased-times", "histogram"), json!([[400]]));
    for name in ["reads", "machine-reads"] {
        let reads = table(&results(&scratch, name), "histogram", &["disk", "count"]);
        assert_eq!(reads, json!([["loop0", 50]]), "{name}");
    }
}

#[test]
fn this_kernels_functions_are_counted_or_its_refusal_is_named() {
    needs!("gcc", "bpf", "root");
    let scratch = Scratch::with_program("watched", "");
    let outcome = scratch.try_run("plumb bpf funccount --json hrtimer_nanosleep ./watched naps");
    if outcome.status.success() {
        assert_eq!(table(&json_objects(&outcome.stdout), "count", &["count"]), json!([[20]]));
    } else {
        assert_has(&outcome.stderr, "does not permit fentry programs");
    }
}

#[test]
fn the_text_has_the_columns_of_bcc() {
    needs!("gcc", "bpf", "root");
    let scratch = Scratch::with_program("watched", "");
    let lines = |flags: &str, pattern: &str| {
        let text = scratch.run(&format!("plumb bpf {flags} >/dev/null; cat text")).stdout;
        let whole = regex_lite::Regex::new(&format!("^{pattern}$")).unwrap();
        assert!(whole.is_match(&text), "{flags}:\n{text}");
    };
    lines(
        "execsnoop -o text -q -l 'a b' sh -c '/bin/true c; /bin/true a\\ b; :'",
        "PCOMM {12}PID     PPID    RET ARGS\ntrue {13}[0-9 ]{16}  0 \"/bin/true\" \"a b\"\n",
    );
    lines(
        "opensnoop -o text -x -e -n ^watched ./watched opens",
        r"PID    COMM {15}FD ERR FLAGS    PATH\n\d+ +watched {12}-1   2 00000000 known-\\n\\x1b\[2J\n.* 14 0+ \(unreadable\)\n.*known-child\n",
    );
    lines(
        "tcpconnect -o text -4 -U ./watched connects",
        r"UID   PID     COMM {9}IP SADDR {12}DADDR {12}DPORT\n(0     [0-9 ]{8}watched {6}4  127.0.0.1 {8}127.0.0.1 {8}\d+\n){2,3}",
    );
    lines(
        "funccount -o text -f -r './watched:^known_(leaf|tail)$' ./watched calls",
        "\nFUNC {36}COUNT\nknown_tail {34}7\nknown_leaf {32}407\n",
    );
    lines("funccount -o text c:usleep ./watched naps", "\nFUNC +COUNT\nusleep +20\n");
}

/// The lines that start `command` on a pipe, have a tool attach to it, and let it go on.
fn attached(tool: &str, command: &str, meanwhile: &str) -> String {
    format!(
        "rm -f go err; mkfifo go; {command} <go & target=$!
         exec 3>go; until [[ /proc/$target/exe -ef watched ]]; do sleep 0.01; done
         plumb bpf {tool} --json -p $target 2>err & tool=$!
         until grep -qs Tracing err; do kill -0 $tool; sleep 0.01; done
         {meanwhile}"
    )
}

#[test]
fn a_running_process_is_watched_and_left_unharmed() {
    needs!("gcc", "bpf", "root", "namespaces");
    let scratch = Scratch::with_program("watched", "");
    let counting =
        |meanwhile| attached("funccount watched:known_leaf", "./watched calls wait", meanwhile);
    let line = counting("echo >&3; wait $target; wait $tool");
    let in_namespace = format!("unshare -pf --mount-proc bash -ec '{line}'");
    for line in [line, in_namespace] {
        assert_eq!(json_objects(&scratch.run(&line).stdout)[0]["count"], 307);
    }
    scratch.run(&counting("kill -9 $tool; wait $tool || :; echo >&3; wait $target"));

    let idle = scratch.start("sleep 100");
    let line = format!("plumb bpf runqlat --json -i 100ms -d 0.25 -p {}", idle.0.id());
    let periods = json_objects(&scratch.run(&format!("{line}; kill -0 {}", idle.0.id())).stdout);
    assert!((1..=3).contains(&periods.len()), "{periods:?}");
    assert!(periods.last().unwrap()["time_ns"].as_u64().unwrap() >= 250_000_000);
}

#[test]
fn every_event_is_printed_or_counted_as_lost() {
    needs!("gcc", "bpf");
    let scratch = Scratch::with_program("watched", "");
    let meanwhile = "kill -STOP $tool; echo >&3; wait $target; kill -CONT $tool; wait $tool";
    let mut lines = json_objects(
        &scratch.run(&attached("opensnoop -x", "./watched flood wait", meanwhile)).stdout,
    );
    let lost = lines.pop().unwrap()["events"].as_u64().unwrap();
    assert_eq!(lines.len() as u64 + lost, 5000);
    assert_has(&scratch.read("err"), &format!("lost {lost} events"));
}

#[test]
fn timing_harms_neither_go_nor_exceptions() {
    needs!("go", "g++", "bpf", "root");
    let scratch = Scratch::new();
    scratch.run("go build -ldflags='-s -w' -o growing $PROGRAMS/growing/main.go; g++ -O2 $PROGRAMS/thrower.cpp -o thrower");
    for (pattern, command, printed, timed, untimed) in [
        ("main.descend", "growing", "2000\n", 2000, None),
        ("shop::sell", "thrower", "5\n", 5, Some(5)),
    ] {
        let line = format!("plumb bpf funclatency --json -o times.json :{pattern} ./{command}");
        assert_eq!(scratch.run(&line).stdout, printed);
        let times = results(&scratch, "times");
        assert_eq!(times[0]["count"], timed);
        assert_eq!(times.get(1).and_then(|lost| lost["untimed_calls"].as_u64()), untimed);
    }
}

#[test]
fn a_commands_own_reads_of_a_disk_are_timed() {
    needs!("bpf");
    let scratch = Scratch::new();
    let on_disk = "test -b $(df --output=source . | tail -1)
                   dd if=/dev/zero of=file bs=4k count=50 oflag=direct conv=fsync";
    if !scratch.try_run(on_disk).status.success() {
        return skip("a temporary directory on a disk");
    }
    let line = "plumb bpf biolatency --json dd if=file of=/dev/null iflag=direct bs=4k";
    assert_eq!(json_objects(&scratch.run(line).stdout)[0]["count"], 50);
}

#[test]
fn a_command_gives_its_status_and_ends_at_the_duration() {
    needs!("bpf");
    let scratch = Scratch::new();
    assert_eq!(scratch.try_run("plumb bpf execsnoop sh -c 'exit 7'").status.code(), Some(7));
    scratch.run("timeout 60 plumb bpf tcpconnect -d 10ms sleep 100");
}

#[test]
fn what_cannot_be_done_is_named() {
    needs!("bpf", "root");
    let scratch = Scratch::new();
    for (flags, words) in [
        ("funccount no_such_function true", "the kernel has no function"),
        ("funccount c:no_such_function true", "libc.so.6 has no function"),
        ("funccount no_such_file:f true", "no library or program 'no_such_file'"),
        ("funccount /etc/passwd:f true", "not an ELF file"),
        ("funccount c:strlen true", "IFUNC"),
        ("funccount '*' true", "narrow the pattern"),
        ("funccount t:sched:sched_switch true", "plumb stat -e sched:sched_switch"),
        ("runqlat -p 2147483647", "2147483647"),
        ("funccount :main -p $$,$PPID", "names one file for"),
        ("runqlat -p $$ 1 -m", "come last"),
        ("opensnoop -d 0 true", "above zero"),
        ("execsnoop ./absent", "./absent"),
    ] {
        scratch.refuses(&format!("plumb bpf {flags}"), words);
    }
    for tool in ["execsnoop", "funccount c:malloc"] {
        scratch.refuses(&scratch.as_nobody(&format!("plumb bpf {tool} true")), "not permitted");
    }
}
