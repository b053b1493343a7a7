//! The static arm64 build, on an emulated Cortex-A72 with its PMU.

use std::process::Command;

use crate::support::{Scratch, assert_has, fields, percentage};

#[test]
fn a_board_counts_samples_and_traces_and_its_host_reads_the_recording() {
    needs!("PLUMB_GUEST", "aarch64-linux-gnu-gcc", "Rust for arm64");
    // On a busy host the emulator's counter interrupts late, which shifts the shares.
    crate::support::measuring(on_a_board);
}

fn on_a_board() {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../../scripts/build-static");
    let built = Command::new(script).args(["aarch64", "quick"]).output().unwrap();
    assert!(built.status.success(), "{}", String::from_utf8_lossy(&built.stderr));
    let scratch = Scratch::new();
    scratch.run(&format!(
        "aarch64-linux-gnu-strip -o plumb {}
        aarch64-linux-gnu-gcc -O2 -g -static -pthread $WORKLOADS/split.c -o unstripped
        aarch64-linux-gnu-strip -o split unstripped; install -D unstripped root/run/split",
        String::from_utf8_lossy(&built.stdout).trim()
    ));
    scratch.boot("--arch arm64 --icount", "sh -c \"cd /scratch; sh $PROGRAMS/board.sh\"");

    // Each of split's six million turns is a few instructions, and the emulator takes a cycle for each.
    let counts = scratch.read("counts");
    for event in ["cycles", "instructions"] {
        let count: f64 = fields(&counts, event)[0].parse().unwrap();
        assert!((18e6..37e6).contains(&count), "{counts}");
    }
    assert_has(&scratch.read("metric"), "IPC\n1.0");
    assert_has(&scratch.read("calls"), "\"/proc/version\", O_RDONLY");
    assert_has(&scratch.read("annotated"), "b.ne");

    let report = scratch.run("plumb report --symfs root --no-children -g none -s sym").stdout;
    assert_has(&report, "cycles:u");
    for (function, share) in [("heavy", 60.0), ("medium", 30.0), ("light", 10.0)] {
        assert!((percentage(&report, function) - share).abs() < 3.0, "{report}");
    }
    scratch
        .stacks("--symfs root")
        .assert_reaches("heavy", &["_start;", ";main;", ";descend;descend;"]);
}
