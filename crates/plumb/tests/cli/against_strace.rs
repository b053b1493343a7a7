//! On the same program, both engines print what strace does.

use std::collections::BTreeSet;

use regex_lite::Regex;

use crate::support::Scratch;

/// Without what differs between two runs: addresses, ids, ports, times and random bytes.
fn comparable(trace: &str) -> Vec<String> {
    let masks = [
        (r"0x[0-9a-f]{7,}", "ADDRESS"),
        (r"\b[1-9]\d{3,}\b", "NUMBER"),
        (r"\) +=", ") ="),
        (r"(uptime=\d+|loads=\[.*\]|procs=\d+)", "STATE"),
        (r#"getrandom\("[^"]*""#, "getrandom("),
    ];
    let masked = masks.iter().fold(trace.to_owned(), |text, (pattern, mask)| {
        Regex::new(pattern).unwrap().replace_all(&text, *mask).into_owned()
    });
    masked.lines().map(str::to_owned).collect()
}

fn trace(scratch: &Scratch, tool: &str, line: &str) -> Vec<String> {
    // Small ids would pass for other numbers, and ids start again from there at any time.
    let next_id = || scratch.run("echo $$").stdout.trim().parse::<u32>().unwrap();
    loop {
        scratch.run("while (( $(sh -c 'echo $$') < 1000 )); do :; done");
        let first = next_id();
        scratch.try_run(&format!("env -u _ setarch -R {tool} -o trace {line} >/dev/null 2>&1"));
        if (1000..next_id()).contains(&first) {
            return comparable(&scratch.read("trace"));
        }
    }
}

#[track_caller]
fn assert_same(scratch: &Scratch, engine: &str, line: &str) {
    let [expected, found] = ["strace", &format!("plumb strace --engine {engine}")]
        .map(|tool| trace(scratch, tool, line));
    expected
        .iter()
        .zip(&found)
        .for_each(|(expected, found)| assert_eq!(expected, found, "{engine}: {line}"));
    assert!(expected.len() == found.len() && found.len() > 1, "{engine}: {line}");
}

fn ordinary_programs(engine: &str) {
    needs!("strace", "tar", "git", "python3.12", "ptrace");
    let scratch = Scratch::new();
    scratch.run("mkdir -p tree/sub; seq 3000 >tree/numbers; ln -s numbers tree/link; git init -q repo; tar cf old.tar tree");
    for line in [
        "ls -lR tree /missing",
        "head -n 3 tree/link",
        "wc tree/numbers",
        "cp --reflink=never tree/numbers /dev/null",
        "tar cf /dev/null tree",
        "tar tvf old.tar",
        "git -C repo rev-parse --show-toplevel",
        "git -C repo log",
        "python3.12 -ISB -c 'import json; print(json.dumps([1]))'",
    ] {
        assert_same(&scratch, engine, line);
    }
}

fn every_kind_of_argument(engine: &str) {
    needs!("strace", "gcc", "ptrace");
    let scratch = Scratch::with_program("calls", "-w");
    for flags in [
        "",
        "-x",
        "-xx -a 60",
        "-s 10",
        "-n",
        "-Z",
        "-z -e signal=none",
        "-e %file,/^epoll -e signal=!USR1",
        "-e '!%desc'",
        "-e raw=read,openat -qq",
    ] {
        assert_same(&scratch, engine, &format!("{flags} ./calls"));
    }
    assert_same(
        &scratch,
        engine,
        "-X raw -e openat,mmap,rt_sigaction,madvise,prlimit64 -e signal=none ./calls",
    );
    assert_same(
        &scratch,
        engine,
        "-X verbose -e openat,mmap,rt_sigaction,madvise,prlimit64 -e signal=none ./calls",
    );
    // The order of different threads' lines is open.
    scratch.run("gcc -w -pthread $PROGRAMS/lives.c -o lives");
    let [expected, found] = ["strace", &format!("plumb strace --engine {engine}")].map(|tool| {
        let run = || trace(&scratch, tool, "-f -z -e %net,clone3,exit ./lives serve");
        // With -f and -z, strace itself now and then tears a line. plumb gets no second try.
        let is_whole = |lines: &Vec<String>| lines.iter().all(|line| line.starts_with("NUMBER"));
        let tries = if tool == "strace" { 4 } else { 0 };
        let mut lines = (0..tries).map(|_| run()).find(is_whole).unwrap_or_else(run);
        lines
            .iter_mut()
            .for_each(|line| *line = line.split_whitespace().collect::<Vec<_>>().join(" "));
        lines.sort();
        lines
    });
    assert!(expected == found && found.len() > 800, "{expected:#?}\n{found:#?}");
}

fn calls_of_32_bits(engine: &str) {
    needs!("strace", "ptrace", "32-bit programs");
    let scratch =
        Scratch::with_program("calls", "-w -m32 -idirafter /usr/include/x86_64-linux-gnu");
    // Only ptrace can read what the arguments of a `socketcall` point to.
    let sockets = if engine == "ptrace" { "send,recv,sendto,recvfrom" } else { "%net" };
    assert_same(&scratch, engine, &format!("-e '!set_thread_area,sigreturn,{sockets}' ./calls"));
}

#[test]
fn ordinary_programs_by_ptrace() {
    ordinary_programs("ptrace");
}

#[test]
fn ordinary_programs_by_bpf() {
    needs!("bpf");
    ordinary_programs("bpf");
}

#[test]
fn arguments_by_ptrace() {
    every_kind_of_argument("ptrace");
    calls_of_32_bits("ptrace");
}

#[test]
fn arguments_by_bpf() {
    needs!("bpf");
    every_kind_of_argument("bpf");
    calls_of_32_bits("bpf");
}

#[test]
fn the_flags_that_need_ptrace() {
    needs!("strace", "gcc", "ptrace");
    let scratch = Scratch::with_program("calls", "-w");
    for flags in [
        "-v -e !execve,%%stat,getdents64,sysinfo",
        "-y",
        "-yy -e !listen",
        "-Y -e %process",
        "-P d -P /dev/null",
        "-e read=all -e write=3,22 -e !sendmmsg,recvmmsg",
        "-e inject=fcntl:error=EIO:when=2+2 -e inject=getpriority:retval=5 -e fault=uname",
        "-e inject=mkdir:signal=WINCH:delay_exit=1ms",
        "-f --seccomp-bpf -e mkdir,socket,mount,uname -e signal=none -qqq",
    ] {
        assert_same(&scratch, "ptrace", &format!("{} ./calls", flags.replace('!', "\\!")));
    }
    assert_same(&scratch, "ptrace", "-E A=b -E HOME -e execve sh -c 'exec true'");
}

#[test]
fn every_call_has_the_name_and_the_classes_that_strace_gives_it() {
    needs!("strace", "gcc", "ptrace");
    let scratch = Scratch::with_program("every_call", "");
    let names = |tool: &str, class: &str| -> Vec<String> {
        let lines = trace(&scratch, tool, &format!("-e {class} ./every_call"));
        lines.iter().filter_map(|line| Some(line.split_once('(')?.0.to_owned())).collect()
    };
    // This strace knows fewer calls.
    let known: BTreeSet<String> =
        names("strace", "all").into_iter().filter(|name| !name.starts_with("syscall_")).collect();
    assert!(known.len() > 290);
    for class in "all %file %desc %net %process %signal %ipc %memory %creds %clock %pure %%stat %fstat %%statfs".split(' ') {
        let [expected, found] = ["strace", "plumb strace --engine ptrace"].map(|tool| {
            let mut names = names(tool, class);
            names.retain(|name| known.contains(name));
            names
        });
        assert_eq!(expected, found, "{class}");
    }
}

#[test]
fn summaries() {
    needs!("strace", "gcc", "ptrace");
    let scratch = Scratch::with_program("calls", "-w");
    for flags in ["-c -S name -U calls,errors,name", "-C -S calls -U name,calls -e %file"] {
        assert_same(&scratch, "auto", &format!("{flags} ./calls known"));
    }
    let [expected, found] = ["strace", "plumb strace"].map(|tool| {
        let table = trace(&scratch, tool, "-c -w -S name ./calls known");
        (table[..2].to_vec(), table.len())
    });
    assert_eq!(expected, found);
}
