//! All that watches the whole machine, which is done in a throwaway guest.

use crate::support::{Scratch, assert_has, fields, masked};

#[test]
fn cpus_users_and_cgroups_are_watched() {
    needs!("gcc", "perf", "PLUMB_GUEST");
    let scratch = Scratch::with_split("");
    scratch.in_guest("", "machine.sh");
    let read = |name: &str| scratch.read(name);
    for mode in ["no-aggr", "per-core", "per-die", "per-socket", "per-node"] {
        let [plumb, perf] = ["plumb", "perf"]
            .map(|tool| masked(&read(&format!("{mode}.{tool}")).replace("K/sec", "/sec ")));
        assert_eq!(plumb, perf, "{mode}");
    }

    // The last field but one is the number of CPUs that were used.
    let assert_uses = |name: &str, part: &str, cpus: f64| {
        let text = read(name);
        let used: f64 = fields(&text, part).iter().nth_back(1).unwrap().parse().unwrap();
        assert!((used / cpus - 1.0).abs() < 0.45, "{name}:\n{text}");
    };
    assert_uses("all", "cpu-clock", 2.0);
    assert_uses("one-cpu", "cpu-clock", 1.0);
    assert_uses("threads", "split-", 1.0);
    assert_uses("user", "task-clock", 1.0);
    assert_uses("cgroups", ",busy,", 1.0);
    assert_eq!(fields(&read("cgroups"), ",empty,")[0], "<not counted>");
    assert_eq!(read("all-cgroups").lines().count(), 3);
    assert_eq!(fields(&read("excluded"), "ppoll")[0], "0");
    assert_eq!(fields(&read("stored"), "S0 "), fields(&read("stored.perf"), "S0 "));

    let count =
        |name: &str, part: &str| read(name).lines().filter(|line| line.contains(part)).count();
    // How many samples there are, and what else CPU 0 does, depend on how busy the host is.
    assert_eq!(count("all.samples", " heavy"), count("all.perf", " heavy"));
    for (kind, sample) in [("samples", " "), ("top", "] ")] {
        let of = |scope: &str| {
            let name = format!("{scope}.{kind}");
            (count(&name, " heavy") > 0, count(&name, sample) > count(&name, "split"))
        };
        assert_eq!(
            [of("all"), of("idle-cpu"), of("user")],
            [(true, true), (false, true), (true, false)],
            "{kind}"
        );
    }
    assert!(count("cgroup.samples", " heavy") > 0);
    let by_cgroup = read("by-cgroup");
    let in_busy = by_cgroup.lines().filter(|line| line.contains(" /busy "));
    assert_eq!(in_busy.map(|line| line.contains(" split")).collect::<Vec<_>>(), [true]);
    assert_eq!(count("cgroup.samples", "split"), count("cgroup.samples", ""));

    let sampled = regex_lite::Regex::new(r"(?m)^ +([1-9]\d*) : +([0-9a-f]+):").unwrap();
    let [plumb, perf, running] = ["plumb", "perf", "running"].map(|source| {
        let text = read(&format!("kcore.{source}"));
        assert_has(&text, "Disassembly of kcore for");
        sampled
            .captures_iter(&text)
            .map(|line| format!("{} {}", &line[1], &line[2]))
            .collect::<Vec<_>>()
    });
    assert_eq!(plumb, perf);
    assert!(!plumb.is_empty() && !running.is_empty());
    assert_has(&read("partly-prepared"), "leaving out 2 of the cgroups");
    assert_eq!(count("excluded.samples", "plumb"), 0);
    for name in ["machine.calls", "cpu.calls", "bpf.calls"] {
        assert_has(&read(name), "\"/etc/passwd\", ");
    }
    assert_eq!(count("cpu.calls", "/etc/group"), 0);
    assert_has(&read("machine.calls"), "sched:sched_process_exec(filename: ");
    assert_has(&read("module"), "ovl_lookup: [overlay] /lib/modules/");
    assert_has(&read("unprepared"), "cgroup.subtree_control");
    assert_has(&read("denied"), "kernel.perf_event_paranoid=0");
}
