//! `plumb oops` on real logs, and on programs whose faults are known.

use proptest::prelude::*;
use serde_json::{Value, json};

use crate::support::{Scratch, assert_has, json_objects};

pub const LOGS: &str = "$PROGRAMS/../kernel";

fn reports(scratch: &Scratch, line: &str) -> Vec<Value> {
    json_objects(&scratch.run(line).stdout)
}

fn of_log(name: &str) -> Vec<Value> {
    reports(&Scratch::new(), &format!("plumb oops --json {LOGS}/{name}.log"))
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or("-")
}

fn outline(reports: &[Value]) -> String {
    let line = |report: &Value| format!("{} {}", text(&report["kind"]), text(&report["function"]));
    reports.iter().map(line).collect::<Vec<_>>().join(", ")
}

fn reliable(stack: &Value) -> String {
    let frames =
        stack["frames"].as_array().unwrap().iter().filter(|frame| frame["reliable"] == true);
    frames.map(|frame| text(&frame["function"])).collect::<Vec<_>>().join(" ")
}

/// The line of `faults.c` that has these words.
fn line_with(words: &str) -> usize {
    1 + include_str!("../programs/faults.c").lines().position(|line| line.contains(words)).unwrap()
}

#[test]
fn each_architecture_s_faults_are_found_and_diagnosed() {
    for (log, register, offset, instruction, gpf) in [
        ("x86_64", "rdi", 16, "mov    0x10(%rdi),%rax", "general_protection_fault"),
        ("arm64", "x0", 16, "ldr    x0, [x0, #16]", "paging_fault"),
        ("i386", "eax", 8, "imul   0x8(%eax),%edx", "null_dereference"),
    ] {
        let found = of_log(log);
        assert!(outline(&found).starts_with(
            "null_dereference faulty_read_value, warning faulty_warn, bug faulty_bug"
        ));
        let (null, diagnosis) = (&found[0], &found[0]["diagnosis"]);
        assert_eq!(
            [&diagnosis["register"], &diagnosis["meaning"], &diagnosis["offset"]],
            [&json!(register), &json!("null"), &json!(offset)]
        );
        let marked = null["code"].as_array().unwrap().iter().find(|line| line["marked"] == true);
        assert_eq!(marked.unwrap()["text"], instruction);
        assert_eq!(
            (&null["arch"], &null["error_code"]["meaning"][0]),
            (&json!(log), &json!("read"))
        );
        assert_eq!(
            null["taint"][0],
            json!({"flag": "O", "meaning": "module from outside the tree", "modules": ["faulty"]})
        );
        assert_eq!(
            (&null["first"], &found[1]["after"], &found[2]["line"]),
            (&json!(true), &json!(1), &json!(50))
        );
        let poisoned = found.iter().find(|report| report["diagnosis"]["poison"] == "LIST_POISON1");
        assert_eq!(poisoned.unwrap()["kind"], gpf);
    }
    // Only the link register has the caller.
    assert!(
        reliable(&of_log("arm64")[0])
            .starts_with("faulty_read_value faulty_null faulty_write proc_reg_write")
    );
}

#[test]
fn frames_dumps_and_stalls() {
    let found = of_log("x86_64");
    assert_has(
        &outline(&found),
        "general_protection_fault faulty_read_value, task_dump -, task_dump -, panic -",
    );
    assert_eq!(
        reliable(&found[0]),
        "faulty_read_value faulty_null faulty_write proc_reg_write vfs_write ksys_write do_syscall_64 entry_SYSCALL_64_after_hwframe"
    );
    let frames = found[0]["frames"].as_array().unwrap();
    assert_eq!(
        (frames.len(), &frames[1]["offset"], &frames[1]["module"]),
        (19, &json!(0x11), &json!("faulty"))
    );
    let stacks = [&found[4]].into_iter().chain(found[4]["other_stacks"].as_array().unwrap());
    let sizes: Vec<usize> = stacks.map(|stack| stack["tasks"].as_array().unwrap().len()).collect();
    let listed = include_str!("../kernel/x86_64.log").matches("] task:").count();
    assert_eq!((sizes.iter().sum::<usize>(), sizes.last()), (listed, Some(&20)));

    assert_eq!(outline(&of_log("stalls")), "rcu_stall __text_poke, soft_lockup __text_poke");
    let hung = of_log("hung");
    assert_eq!(
        (outline(&hung[..1]), &hung[1]["repeat_of"]),
        ("hung_task stuck_worker".into(), &json!(1))
    );
    let shown = Scratch::new().run(&format!("plumb oops {LOGS}/hung.log")).stdout;
    assert_eq!(shown.matches("Call trace:").count(), 1);
    assert_has(
        &shown,
        &format!("1 {:6}         4  hung task in stuck_worker, last at line", hung.len()),
    );
}

#[test]
fn old_and_new_layouts() {
    let old = of_log("made-up-old");
    assert_eq!(
        outline(&old),
        "null_dereference widget_set, paging_fault widget_next, warning widget_watchdog, hung_task widget_flush, oops widget_rate"
    );
    assert_has(
        text(&old[0]["diagnosis"]["text"]),
        "edx held 0x0, which is NULL. The instruction wrote 4 bytes at offset 0xc",
    );
    assert_eq!(old[0]["tasks"], json!([{"name": "my shell", "pid": 2086, "state": null}]));
    assert_eq!(
        (old[0]["taint"].as_array().unwrap().len(), &old[0]["release"]),
        (2, &json!("2.6.11"))
    );
    assert_eq!(reliable(&old[0]), "widget_set vfs_write syscall_call");
    assert_eq!(reliable(&old[1]), "widget_next worker_thread kthread child_rip");
    assert_eq!(old[1]["diagnosis"]["poison"], "LIST_POISON1");
    assert_eq!(
        (&old[2]["frames"][1]["context"], &old[2]["frames"][3]["context"]),
        (&json!("IRQ"), &Value::Null)
    );
    // Each boot has a first report of its own.
    assert_eq!(
        old.iter().map(|report| report["first"] == true).collect::<Vec<_>>(),
        [true, true, true, false, false]
    );

    let new = of_log("made-up-new");
    assert_eq!(
        outline(&new),
        "warning widget_free, kasan widget_read, general_protection_fault widget_write, rcu_stall widget_spin, soft_lockup widget_spin"
    );
    assert_eq!(
        (reliable(&new[0]), &new[0]["details"]),
        ("widget_free widget_close".into(), &json!(["widget 3 is still in use"]))
    );
    assert_eq!(reliable(&new[1]), "dump_stack_lvl kasan_report widget_read vfs_read");
    let freed = &new[1]["other_stacks"][1];
    assert_eq!(
        (text(&freed["label"]), reliable(freed)),
        ("Freed by task 300", "kfree widget_free".into())
    );
    assert_eq!(
        (&new[1]["address"], &new[2]["diagnosis"]["value"]),
        (&json!("0xffff888012345610"), &json!("0x10"))
    );
}

#[test]
fn a_log_gives_the_same_however_it_was_saved() {
    let scratch = Scratch::new();
    let read = |line: &str| {
        let mut found = reports(&scratch, &format!("{line} | plumb oops --json"));
        let varying = ["log_line", "time", "host"];
        found.iter_mut().for_each(|report| {
            report.as_object_mut().unwrap().retain(|key, _| !varying.contains(&&**key))
        });
        found
    };
    for log in ["x86_64", "arm64"] {
        scratch.run(&format!("head -n 225 {LOGS}/{log}.log >log; cut -c 16- log >bare"));
        let expected = read("cat log");
        for line in [
            "cat bare",
            r"sed 's/$/\r/; G' log",
            "sed 's/^/Dec 29 07:04:41 db1 kernel: /; 20a Dec 29 07:04:41 db1 sshd[7]: WARNING: x at a.c:1' log",
            "sed 's/^ *//; s/^/2026-12-29T07:04:41+00:00 db1 kernel: /' bare",
            "sed 's/^/[Tue Dec 29 07:04:41 2026] /' bare",
            r#"awk '{ print "4," NR "," NR ",-;" $0 }' bare"#,
            r"sed 's/^/\x1b[32m/; s/\] /] \x1b[0m/' log",
            r#"sed 's/\\/\\\\/g; s/"/\\"/g; s/.*/{"MESSAGE":"&"}/' bare"#,
            "(echo 'Subject: help'; echo; fold -s -w 76 log | sed 's/^/> /'; echo; echo Thanks)",
            "(echo 'Oops#1 Part1'; tail -n +31 log; echo 'Oops#1 Part2'; head -n 30 log; echo 'Panic#2 Part1'; cat log) | sed '/Part/!s/^/<4>/'",
        ] {
            let found = read(line);
            expected
                .iter()
                .zip(&found)
                .for_each(|(expected, found)| assert_eq!(expected, found, "{line}"));
            assert_eq!(expected.len(), found.len(), "{line}");
        }
    }
    scratch.refuses("gzip <log | plumb oops", "not text");
    assert_has(&scratch.run("echo 'WARNING: low on coffee' | plumb oops").stderr, "no report");
    assert_has(
        &scratch.run("tail -n +120 log | plumb oops").stdout,
        "An oops came before this one",
    );
    let hostile = scratch.run(r"sed 's/Comm: sh/Comm: \x1b]0;x\x07/' log | plumb oops").stdout;
    assert_has(&hostile, r"in \x1b]0;x\x07 (");
}

fn with_faults() -> Scratch {
    Scratch::with_program("faults", "-no-pie")
}

#[test]
#[cfg(target_arch = "x86_64")]
fn variables_and_members_are_named() {
    needs!("gcc");
    let scratch = with_faults();
    let diagnose = |fault: &str| {
        reports(&scratch, &format!("./faults {fault} | plumb oops --json --vmlinux faults"))
            .remove(0)
    };
    for (fault, words) in [
        (
            "chain",
            "`dev->parent->parent` was NULL in chain, reading `dev->parent->parent->counts.limit`, called from main",
        ),
        ("inlined", "`dev` was NULL in inlined, reading `dev->counts.users`, called from main"),
        ("indexed", "`dev` was NULL in indexed, writing `dev->slots[3]`"),
        ("in_union", "`dev` was 0x6b6b6b6b6b6b6b6b (POISON_FREE) in in_union, reading `dev->code`"),
        (
            "returned",
            "the error pointer -ENODEV, or container_of NULL. That value was returned by find_device.",
        ),
        ("jumped", "A bad function pointer or return address, called from jumped"),
        ("tail", "reading `dev->code`, reached from main"),
        ("listed", "reading `sibling->id`"),
    ] {
        assert_has(text(&diagnose(fault)["diagnosis"]["text"]), words);
    }
    assert_eq!(diagnose("chain")["frames"][1]["line"], line_with("calling line"));
    let inlined = &diagnose("inlined")["frames"][0]["inlined"];
    assert_eq!(
        (&inlined[0]["function"], &inlined[0]["line"]),
        (&json!("read_count"), &json!(line_with("inner line")))
    );
    assert_eq!(
        (&inlined[1]["function"], &inlined[1]["line"]),
        (&json!("inlined"), &json!(line_with("outer line")))
    );
    let by_map = scratch.run("nm -n faults >map; ./faults chain | plumb oops --system-map map");
    assert_has(&by_map.stdout, "paging fault in chain");
    assert_has(&by_map.stderr, "only if the kernel was not moved");
}

#[test]
#[cfg(target_arch = "x86_64")]
fn files_are_found_by_release_and_wrong_ones_refused() {
    needs!("gcc");
    let scratch = with_faults();
    let found =
        reports(&scratch, "./faults in_union | plumb oops --json --vmlinux faults").remove(0);
    let frame = &found["frames"][0];
    let place = format!(
        "in_union+{:#x}/{:#x}",
        frame["offset"].as_u64().unwrap(),
        frame["size"].as_u64().unwrap()
    );
    scratch.run(&format!("./faults in_union | sed 's|0010:.*|0010:{place}|' >log; install -D faults root/boot/vmlinux-1.2.3"));
    assert_has(&scratch.run("plumb oops --symfs root log").stdout, "=>");
    assert_has(&scratch.run("plumb oops --symfs root log").stdout, "return dev->code;");
    for (change, reason) in [
        ("s/1.2.3/1.2.4/", "it is for Linux 1.2.3, and the log is of 1.2.4"),
        ("s/#7/#8/", "it is build `#7 SMP`, and the log is of `#8`"),
        ("s/#7/#7 0123456789012345678901234567890123456789/", "its build id is"),
        ("s|/0x.*|/0x999|", "the file's function has"),
        ("s/<48> 0f bf/<48> 0f b7/", "and the log has `movzwq"),
    ] {
        scratch.run(&format!("sed '{change}' log >changed"));
        scratch.refuses("plumb oops --vmlinux faults changed >out", reason);
        assert!(!scratch.read("out").contains("faults.c"), "{change}");
    }
    scratch.refuses(&format!("plumb oops --vmlinux faults {LOGS}/arm64.log"), "it is for x86-64");
    scratch.refuses("plumb oops --vmlinux log log", "no ELF file");
    scratch.refuses("plumb oops --modules root log", "there is no module");
    scratch.refuses("plumb oops --vmlinux faults --resolve in_union+0x1/0x999", "does not fit");
    scratch.refuses("plumb oops --vmlinux faults --resolve absent", "no debug file has absent");
}

#[test]
fn modules_resolve_as_gdb_has_them_however_they_are_packed() {
    needs!("gcc", "gdb", "xz");
    let scratch = Scratch::new();
    scratch.run(
        "gcc -O2 -g -gz -c -ffunction-sections $PROGRAMS/faults.c -o my-module.ko
         mkdir -p xz/kernel gz; xz <my-module.ko >xz/kernel/my-module.ko.xz; gzip <my-module.ko >gz/my-module.ko.gz",
    );
    let of_gdb = scratch.run("gdb -batch -ex 'info line *(indexed+4)' my-module.ko").stdout;
    assert_has(&of_gdb, &format!("Line {} of", line_with("long indexed")));
    for modules in ["my-module.ko", "xz", "gz"] {
        let found = scratch
            .run(&format!(
                "plumb oops --modules {modules} --resolve indexed+4 --resolve 'inlined [my_module]'"
            ))
            .stdout;
        assert_has(&found, &format!("faults.c:{}\n\ninlined+0x0/", line_with("long indexed")));
        assert_has(&found, "\n(inlined by) inlined at ");
    }
    let of_another = scratch.run(&format!("plumb oops --modules xz {LOGS}/x86_64.log")).stderr;
    assert_eq!(of_another.matches("--modules has no faulty.ko").count(), 1, "{of_another}");
}

#[test]
fn a_function_that_is_defined_twice_is_told_apart_by_its_size() {
    needs!("gcc");
    let scratch = Scratch::new();
    let source = |name: &str, size: u32| {
        format!(
            r#"echo '__attribute__((used, aligned(64))) static void twin(void) {{ asm(".skip {size}"); }} __attribute__((aligned(64))) void {name}(void) {{}}' >{name}.c"#
        )
    };
    let sources = [source("small", 8), source("large", 80), source("other", 8)].join("\n");
    scratch.run(&format!(
        "{sources}\ngcc -O2 -g -r -fno-toplevel-reorder small.c large.c other.c -o m.ko"
    ));
    let trace =
        r"printf 'Call Trace:\n twin+0x4/0x80 [m]\n twin+0x4/0x40 [m]\n unknown+0x4/0x40 [m]\n'";
    let found = scratch.run(&format!("{trace} | plumb oops --modules m.ko")).stdout;
    assert_has(
        &found,
        "large.c:1\n    #1  twin+0x4/0x40 [m] (one of several with this name and size)\n    #2  unknown+0x4/0x40 [m]\n",
    );
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, rng_seed: prop::test_runner::RngSeed::Fixed(8), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn damaged_logs_are_read_without_a_crash(edits in prop::collection::vec((any::<prop::sample::Index>(), prop::sample::select(&b"0f+/ <>[]:\n\xc3-"[..])), 600)) {
        let scratch = Scratch::new();
        let logs = [include_str!("../kernel/made-up-old.log"), include_str!("../kernel/made-up-new.log"), include_str!("../kernel/arm64.log"), include_str!("../kernel/i386.log")];
        let mut log = logs.concat().into_bytes();
        for (at, byte) in edits {
            *at.get_mut(&mut log) = byte;
        }
        std::fs::write(scratch.path("log"), log).unwrap();
        assert_has(&scratch.run("plumb dmesg log >/dev/null; plumb oops log").stdout, "Summary of");
    }
}

#[test]
fn what_a_log_lacks_or_has_gained_is_not_taken_for_the_kernels() {
    let scratch = Scratch::new();
    let (log, whole) = (format!("{LOGS}/x86_64.log"), outline(&of_log("x86_64")));
    let bare = format!(r"tr -d '\r' <{log} | sed 's/^\[[^]]*\] //'");
    for saved in [
        format!("plumb dmesg {log}"),
        format!("plumb dmesg --json {log}"),
        format!("{bare} | sed 's/^/| /'"),
        format!(
            r#"{bare} | sed 's/["\\]//g; s/.*/{{\n"MESSAGE" : "&",\n"A" : "1",\n"B" : "2",\n"C" : "3"\n}}/'"#
        ),
    ] {
        let found = reports(&scratch, &format!("{saved} | plumb oops --json"));
        assert_eq!(outline(&found), whole, "{saved}");
    }
    let pasted =
        format!("{bare} | sed -n '/^RIP/,$p' | sed '/cut here/,$d' >cut; plumb oops --json cut");
    assert_eq!(outline(&reports(&scratch, &pasted)), "backtrace faulty_read_value");

    let numbered = format!(r#"{bare} | awk '{{ print "4," NR ",1,-;" $0 }}'"#);
    let text = scratch.run(&format!("{numbered} | grep -v ' faulty_null+' | plumb oops")).stdout;
    let first = text.split("\nReport 2").next().unwrap();
    assert_has(first, "1 message among its lines");
    assert!(!first.contains("called from") && !first.contains("reached from"), "{first}");

    let rewritten = "echo 'Code starting with the faulting instruction' | plumb oops";
    assert_has(&scratch.run(rewritten).stderr, "decode_stacktrace.sh");
}
