//! What the commands print, on inputs whose right answer is known.

use std::fs;

use crate::support::synthetic::{Synthetic, USER};
use crate::support::{Scratch, assert_has, measuring};

/// Three samples in `/a` and one in `/b`, all called from `/c`, twice over.
fn small() -> Scratch {
    let mut recording = Synthetic::default();
    recording.comm(0, 1, "one").comm(0, 2, "two");
    for (pid, (start, path)) in [1, 2]
        .into_iter()
        .flat_map(|pid| [(0x1000, "/a"), (0x2000, "/b"), (0x3000, "/c")].map(|map| (pid, map)))
    {
        recording.mmap(0, USER, pid, [start, 0x1000, 0], path);
    }
    for (second, pid, leaf) in [(1, 1, 0x1010), (2, 1, 0x1010), (3, 2, 0x1010), (4, 2, 0x2020)] {
        recording.sample(second * 1_000_000_000, USER, pid, &[leaf, 0x3030, 0x3030]);
    }
    let scratch = Scratch::new();
    fs::write(scratch.path("perf.data"), recording.file()).unwrap();
    scratch
}

#[test]
fn filters_and_keys_give_the_known_rows() {
    let scratch = small();
    fs::write(scratch.path("list"), "\u{feff}a\r\n\r\n b \r\n").unwrap();
    for (flags, rows) in [
        ("-s dso", "100.00% 0.00% c 75.00% 75.00% a 25.00% 25.00% b"),
        ("-s dso --max-stack 1", "75.00% 75.00% a 25.00% 25.00% b"),
        ("-s dso --percent-limit 80", "100.00% 0.00% c"),
        ("-s comm -d c", "50.00% 0.00% one 50.00% 0.00% two"),
        ("-s dso -d file://list", "75.00% 75.00% a 25.00% 25.00% b"),
        ("-s dso --no-children --tid 2", "25.00% a 25.00% b"),
        ("-s dso --no-children --pid 2 --percentage relative", "50.00% a 50.00% b"),
        ("-s dso --no-children --time ,1.5\\ 4,", "50.00% a 50.00% b"),
        ("-s tid --no-children -S 0x0000000000000020", "25.00% 2:two"),
        ("-s dso,sym --no-children -S 0x20", "25.00% b [.] 0x0000000000000020"),
        ("-F sample,period,comm --no-children -c one,nobody", "2 20 one"),
        ("-F time,sample --time-quantum 3s --no-children", "0.000000 2 3.000000 2"),
    ] {
        assert_eq!(
            scratch.run(&format!("plumb report -q -g none {flags} | xargs")).stdout.trim(),
            rows,
            "{flags}"
        );
    }
}

#[test]
fn what_cannot_be_done_is_refused_by_name() {
    let scratch = small();
    for (line, words) in [
        ("report --sort colour", "no key 'colour'"),
        ("report -g sideways", "'sideways'"),
        ("report --gtk", "--gtk"),
        ("report -C 0", "--sample-cpu"),
        ("report --time 10%", "in seconds"),
        ("report --pid one", "'one'"),
        ("report --kallsyms nowhere", "--kallsyms nowhere"),
        ("script -F wishes", "no field 'wishes'"),
        ("script -F comm,+pid", "cannot mix"),
        (
            "script -F +cpu",
            "Samples for 'cpu-clock:HG' event do not have CPU attribute set. Cannot print 'cpu' field.",
        ),
        ("export --format svg -e cycles", "the recording has: cpu-clock"),
        ("export --format folded -o ./perf.data", "the recording itself"),
        ("script >/dev/full", "No space left"),
        ("record --call-graph lbr true", "it has no branch records"),
        ("record -e wishes true", "unknown event 'wishes'"),
        ("record -F 0 true", "above zero"),
    ] {
        scratch.refuses(&format!("plumb {line}"), words);
    }
}

#[test]
fn a_dump_has_each_record_as_bytes_and_as_fields() {
    let dump = small().run("plumb report -D").stdout;
    assert_has(
        &dump,
        ".  0000:  03 00 00 00 00 00 28 00 01 00 00 00 01 00 00 00  ......(.........\n",
    );
    assert_has(
        &dump,
        "PERF_RECORD_SAMPLE(IP, 0x2): 2/2: 0x2020 period: 10 addr: 0\n... FP chain: nr:4\n",
    );
    assert_has(&dump, " ... thread: two:2\n ...... dso: /b\n");
}

#[test]
fn profile_finds_the_known_split_under_deep_stacks() {
    measuring(|| {
        needs!("gcc", "sampling");
        let scratch = Scratch::with_split("");
        let text = scratch
            .run("plumb profile -e cpu-clock --flamegraph flamegraph.svg -- ./split 300 100")
            .stdout;
        let share = |ending: &str| -> f64 {
            let line = text
                .lines()
                .find(|line| line.ends_with(ending))
                .unwrap_or_else(|| panic!("{text}"));
            line.split('%').next().unwrap().trim().parse().unwrap()
        };
        for (function, expected) in [(" heavy", 60.0), (" medium", 30.0), (" light", 10.0)] {
            assert!((share(function) - expected).abs() < 3.0, "{text}");
        }
        assert!(share("of stacks are whole") >= 99.0, "{text}");
        assert_has(&text, "s of CPU time");
        assert_has(&fs::read_to_string(scratch.path("flamegraph.svg")).unwrap(), "<title>heavy (");
    });
}

#[test]
fn any_thread_name_is_one_root_and_stays_text() {
    needs!("gcc", "sampling");
    let scratch = Scratch::new();
    scratch.run(r"gcc $PROGRAMS/named.c; plumb record -g ./a.out t '[ET_NET 0]' 'a;b' $'x\ny\e[2J' '# <b>&' 'n 12'");
    let stacks = scratch.stacks("");
    for root in ["t;", "[ET_NET 0];", "a:b;", r"x\ny\x1b[2J;", "# <b>&;", "n 12;"] {
        assert!(stacks.0.iter().any(|(stack, _)| stack.starts_with(root)), "{root}: {stacks:#?}");
    }
    let graph = scratch.run("plumb export --format svg").stdout;
    for root in ["t", "[ET_NET 0]", "a;b", r"x\ny\x1b[2J", "# &lt;b&gt;&amp;", "n 12"] {
        assert_eq!(graph.matches(&format!("<title>{root} (")).count(), 1, "{root}");
    }
    assert!(
        !scratch
            .run("plumb script --header --show-task-events; plumb report -D; plumb report")
            .stdout
            .contains('\x1b')
    );
}

#[test]
fn output_is_the_same_for_any_number_of_threads_and_stops_quietly_at_a_closed_pipe() {
    needs!("gcc", "sampling");
    let scratch = Scratch::with_split("");
    scratch.run(
        "plumb record -g -F 10000 sh -c './split 100 6 3 & ls -R /usr/include >/dev/null; wait'",
    );
    for command in [
        "report -g graph,0",
        "report -g fractal,address",
        "report --hierarchy -s pid,sym",
        "script",
        "export --format svg",
    ] {
        let [one, many] = [1, 5].map(|threads| {
            scratch.run(&format!("RAYON_NUM_THREADS={threads} plumb {command}")).stdout
        });
        assert!(one == many, "{command}");
    }
    assert!(!scratch.run("plumb script | head -1").stderr.contains("error"));
}

#[test]
fn each_view_says_when_its_filters_leave_nothing() {
    needs!("gcc", "sampling");
    let scratch = Scratch::with_split("");
    scratch.run("plumb record ./split 20");
    for view in ["report", "script", "script --json", "diff perf.data perf.data"] {
        let warns = |flags: &str| {
            scratch.run(&format!("plumb {view} {flags}")).stderr.contains("pass the filters")
        };
        let warnings = ["--comms split", "--comms other", "--symbols other"].map(warns);
        assert_eq!(warnings, [false, true, true], "{view}");
    }
}
