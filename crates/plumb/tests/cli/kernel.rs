//! The kernel's analyses, on recordings of a whole machine, which are made in a throwaway guest.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::support::{Scratch, assert_has};

#[test]
fn recordings_of_known_work_are_analysed_as_perf_and_trace_cmd_do() {
    needs!("gcc", "perf", "trace-cmd", "namespaces", "PLUMB_GUEST");
    let scratch = Scratch::with_program("kernel_load", "");
    scratch.run("gcc -O2 -pthread $WORKLOADS/handoff.c -o handoff");
    scratch.in_guest("", "kernel.sh");
    for check in [printing, scheduler, pictures, locks, memory, interrupts, files_of_ftrace] {
        check(&scratch);
    }
}

/// Both programs print the same for `line`, after `filter`.
#[track_caller]
fn assert_like_perf(scratch: &Scratch, line: &str, filter: &str) {
    let [perf, plumb] = ["perf", "plumb"]
        .map(|program| scratch.run(&format!("{program} {line} 2>&1 | {filter}")).stdout);
    assert!(plumb.lines().count() > 1, "{line}: {plumb}");
    perf.lines().zip(plumb.lines()).for_each(|(perf, plumb)| assert_eq!(perf, plumb, "{line}"));
    assert_eq!(perf.len(), plumb.len(), "{line}");
}

/// The numbers in the first line with `part`, after that.
#[track_caller]
fn numbers(text: &str, part: &str) -> Vec<f64> {
    let (_, rest) = text.split_once(part).unwrap_or_else(|| panic!("no `{part}` in:\n{text}"));
    let words = rest.lines().next().unwrap().split([' ', '|', '/', '%']);
    words.filter_map(|word| word.parse().ok()).collect()
}

#[track_caller]
fn count(scratch: &Scratch, file: &str, from: &str) -> u64 {
    let rows =
        scratch.run(&format!("plumb sql --json -i {file} \"SELECT count(*) n FROM {from}\""));
    serde_json::from_str::<Value>(&rows.stdout).unwrap()[0]["n"].as_u64().unwrap()
}

fn printing(scratch: &Scratch) {
    let formats = scratch.read("formats");
    let [all, unevaluated] = ["[Tracepoint", "name=value: "].map(|it| formats.matches(it).count());
    assert!(all > 1000 && unevaluated * 50 < all, "{unevaluated} of {all}");
    assert_eq!(formats.matches("only the kernel knows").count(), unevaluated);
    let filter = r"grep '] ' | grep -v 'no symbols'";
    for file in ["sched.data", "lock.data -G"] {
        assert_like_perf(scratch, &format!("script --kallsyms kallsyms -i {file}"), filter);
    }
    // perf names no module from a copy of kallsyms.
    let line =
        "script --kallsyms kallsyms -F event,trace -i many.data | sed -E 's/call_site=[^ ]+//'";
    let [perf, plumb] =
        ["perf", "plumb"].map(|program| scratch.run(&format!("{program} {line}")).stdout);
    assert_eq!(perf.lines().count(), plumb.lines().count());
    let unlike = perf.lines().zip(plumb.lines()).filter(|(perf, plumb)| perf != plumb);
    let unlike: BTreeMap<_, _> =
        unlike.map(|pair| (pair.0.split_whitespace().next(), pair)).collect();
    // Which rare events fire is chance, and perf evaluates a few wrongly, such as mm_page_alloc_extfrag.
    assert!(unlike.len() <= 4, "{unlike:#?}");
    assert!(count(scratch, "many.data", "(SELECT DISTINCT event FROM samples)") > 40);
    let switches = "--switch-on sched:sched_waking --switch-off sched:sched_switch";
    for flags in [switches.to_owned(), format!("{switches} --show-on-off-events")] {
        assert_like_perf(scratch, &format!("script -i sched.data {flags}"), filter);
    }
    let rows = "grep '%  ' | tr -s ' ' | sed 's/ $//' | sort";
    for keys in ["", "-s switch.prev_comm,switch.prev_state,waking.comm"] {
        assert_like_perf(scratch, &format!("report --stdio -i sched.data {keys}"), rows);
    }
    assert_has(&scratch.read("uncountable"), "lets it only be counted");
}

fn scheduler(scratch: &Scratch) {
    // perf loses the names of threads that are ending.
    let rows = r"grep 'ms |' | grep -v '^  :-1\|TOTAL' | sort";
    for flags in ["", "-p"] {
        assert_like_perf(scratch, &format!("sched latency -i wakeup.data {flags}"), rows);
    }
    assert_like_perf(scratch, "sched map -i sched.data", r"grep secs | sed 's/secs.*//'");
    // All but the delay, which perf lacks after a preemption; and in its early part, before any thread ends.
    // It also cuts long names, as the kernel's workers have.
    let turns =
        "awk '/^ *[0-9]/ && ++lines <= 60 { $3 = substr($3, 1, 31); $(NF - 1) = 0; print }'";
    assert_like_perf(scratch, "sched timehist -i sched.data", turns);

    let latency = scratch.run("plumb sched latency --percentiles -i sched.data").stdout;
    let [ping, pong] = ["ping:", "pong:"].map(|name| numbers(&latency, name));
    // A thread's id, its time, its switches, the mean and the longest delay, when that was, and the percentiles.
    assert!(ping[1] >= 240.0 && pong[1] >= 80.0, "{latency}");
    assert!([ping[7], ping[8], ping[9], ping[4] + 0.001].is_sorted(), "{latency}");
    let woken =
        count(scratch, "sched.data", "sched_waking WHERE comm = 'pong' AND common_comm = 'ping'");
    assert!((1..=41).contains(&woken), "{woken}");
    let history = scratch.run("plumb sched timehist -w -i sched.data").stdout;
    assert_has(&history, "awakened: pong[");
    // By ids, as a thread that is starting or ending can go by another name in each view.
    let (waker, sleeper) = (ping[0], pong[0]);
    let wakes = history.lines().filter_map(|line| line.split_once("awakened: "));
    let is_of = |text: &str, tid: f64| text.contains(&format!("[{tid}/"));
    let shown = wakes.filter(|(by, of)| is_of(by, waker) && is_of(of, sleeper)).count();
    let hits = format!("sched_waking WHERE pid = {sleeper} AND common_tid = {waker}");
    assert_eq!(shown as u64, count(scratch, "sched.data", &hits), "{history}");
    assert!(shown as u64 >= woken, "{history}");
    let stacks = scratch.run("plumb sched timehist --kallsyms kallsyms -i stacks.data").stdout;
    assert_has(&stacks, "pipe_read <- vfs_read");

    let total = numbers(&latency, "TOTAL:")[0];
    let replayed = scratch.run("plumb sched replay -r 1 -i sched.data").stdout;
    let used = numbers(&replayed, "cpu:")[0];
    assert!((0.8..1.5).contains(&(used / total)), "{used} of {total} ms");
}

fn pictures(scratch: &Scratch) {
    scratch.run("plumb timechart -i chart.data -p ping -p pong");
    let chart = scratch.read("output.svg");
    for part in
        ["CPU 1", "ping", "pong", "class=\"running\"", "class=\"runnable\"", "class=\"wakeup\""]
    {
        assert_has(&chart, part);
    }
    scratch.refuses("plumb timechart -i chart.data -p nobody", "no turns of such threads");
}

fn locks(scratch: &Scratch) {
    for job in ["lock contention -i lock.data", "kmem --page --caller stat -i page.data"] {
        let warns = |flags| scratch.run(&format!("plumb {job} {flags}")).stderr.contains("itself");
        assert!(warns("") && !warns("--kallsyms kallsyms"), "{job}");
    }
    let flags = "-i lock.data --kallsyms kallsyms";
    assert_like_perf(scratch, &format!("lock contention -t {flags}"), "grep kernel_load");
    let callers = scratch.run(&format!("plumb lock contention {flags}")).stdout;
    assert_has(&callers, "rwsem:W   __vm_munmap+");
    let threads = scratch.run(&format!("plumb lock report -t -q -F contended {flags}")).stdout;
    let waits: f64 = threads
        .lines()
        .filter(|it| it.contains("kernel_load"))
        .map(|it| numbers(it, "kernel_load")[0])
        .sum();
    assert_eq!(
        waits as u64,
        count(scratch, "lock.data", "contention_end WHERE common_comm = 'kernel_load'")
    );
}

fn memory(scratch: &Scratch) {
    let totals = "grep -E 'requested|bytes allocated|ragmentation|Cross' | grep -v Net";
    assert_like_perf(scratch, "kmem -i slab.data --slab stat", totals);
    assert_like_perf(
        scratch,
        "kmem -i page.data --page stat",
        "grep -E 'Total (allocation|free) '",
    );
    let table = |flags: &str| {
        scratch.run(&format!("plumb kmem stat --caller --kallsyms kallsyms {flags}")).stdout
    };
    let slabs = table("-i slab.data");
    let rows = slabs.lines().filter(|row| row.contains("alloc_pipe_info+"));
    let sizes: Vec<_> =
        rows.map(|row| numbers(row, "|")).map(|it| (it[1], it[3], it[4], it[6])).collect();
    assert_eq!(sizes, [(1024.0, 640.0, 200.0, 37.5), (192.0, 168.0, 200.0, 12.5)]);
    let pages = |flags: &str| {
        let text = table(&format!("--page -i page.data {flags}"));
        text.lines()
            .find(|row| row.ends_with("| pipe_write"))
            .map_or(0.0, |row| numbers(row, "|")[0])
    };
    // The recorder's own pipes may add a few.
    assert!((200.0..210.0).contains(&pages("")) && pages("--live") < 10.0);
    let first = scratch.run("plumb script -i page.data -G -F comm,time | grep kernel_load").stdout;
    let times: Vec<_> = first
        .lines()
        .map(|line| line.split_whitespace().last().unwrap().trim_end_matches(':'))
        .collect();
    let half_way = pages(&format!("--live --time ,{}", times[times.len() / 2]));
    assert!((10.0..=101.0).contains(&half_way), "{half_way}");
}

fn interrupts(scratch: &Scratch) {
    assert_like_perf(scratch, "kwork -k irq,softirq report -i kwork.data", "grep ' ms |' | sort");
    for job in ["report", "latency"] {
        let table = scratch.run(&format!("plumb kwork {job} -n NET_RX -i kwork.data")).stdout;
        let runs =
            table.lines().filter(|row| row.contains("NET_RX")).map(|row| numbers(row, "|")[2]);
        assert_eq!(runs.sum::<f64>(), 100.0, "{table}");
    }
    let runs = scratch.run("plumb kwork timehist -i kwork.data").stdout;
    assert_eq!(runs.matches("NET_RX").count(), 100);
}

fn files_of_ftrace(scratch: &Scratch) {
    crate::tracepoints::assert_like_trace_cmd(scratch, "sched.dat");
    // The kernel's own text is the last word on how a hit is printed.
    let printed = |file: &str| {
        scratch
            .run(&format!(
                "plumb script -F tid,cpu,trace -i {file} | sed -E 's/timer=\\w+//' | sort"
            ))
            .stdout
    };
    assert_eq!(printed("same.dat"), printed("sched.txt"));
    // Converting mounts tracefs.
    scratch.run("trace-cmd report -i same.dat >report.txt; unshare -m trace-cmd convert -i same.dat --file-version 6 --compression none -o old.dat");
    // The last thread may have no event after its exec, and the kernel's text has only its last name.
    let rows = "cut -d'|' -f1,3 | grep -v 'bash:\\|trace-cmd:'";
    let switches =
        |file: &str| scratch.run(&format!("plumb sched latency -s pid -i {file} | {rows}")).stdout;
    assert_has(&switches("same.dat"), "pong:");
    for file in ["sched.txt", "report.txt", "old.dat"] {
        assert_eq!(switches(file), switches("same.dat"), "{file}");
    }
    let [binary, text] = ["graph.dat", "graph.txt"].map(|file| {
        let calls = "samples WHERE comm LIKE 'kernel_%' AND event LIKE '%exit'";
        assert_eq!(count(scratch, file, &format!("{calls} AND symbol = 'pipe_write'")), 20);
        scratch.stacks(&format!("-i {file}")).weight(";ksys_write;vfs_write;pipe_write;")
    });
    assert!(binary > 0 && binary.abs_diff(text) < binary / 100, "{binary} and {text} ns");
    assert_has(&scratch.run("plumb report --stdio -i graph.dat").stdout, "[k] pipe_write");
}
