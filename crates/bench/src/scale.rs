//! Whether time grows with the input, and no faster: each kind at its full size and at a tenth.

use std::fs;

use anyhow::Result;

use crate::cases::Row;
use crate::runner::Runner;

const MOST_GROWTH: f64 = 13.0;

/// A program of this many functions of a kilobyte, which runs through them all.
fn large_program(functions: u64) -> String {
    let function = |number| {
        format!(
            ".type f{number},@function\nf{number}:\n.cfi_startproc\n.fill 1024,1,0x90\n.cfi_endproc\n.size f{number},1024\n"
        )
    };
    let all: String = (0..functions).map(function).collect();
    format!(".globl _start\n_start:\n{all}mov $60,%eax\nxor %edi,%edi\nsyscall\n")
}

pub fn rows(runner: &Runner) -> Result<Vec<Row>> {
    let source = runner.workloads.join("many.c").display().to_string();
    runner.output(&["gcc", "-O2", "-fno-omit-frame-pointer", &source, "-o", "many"])?;
    let calls = ["--call-graph=fp", "-m", "256M", "-e", "syscalls:sys_enter_getppid"];
    let mut rows = Vec::new();
    for (what, kind, count, flags) in [
        ("samples", "calls", 10_000_000, &calls[..]),
        ("short processes", "children", 10_000, &["-g"]),
        ("JIT mappings", "mappings", 100_000, &["-g"]),
        ("functions in a binary of 1 GB", "", 1_000_000, &["-g", "-N"]),
    ] {
        let mut maps = String::new();
        for (file, count) in [("tenth", count / 10), ("whole", count)] {
            let (program, number) = (format!("./{file}.elf"), count.to_string());
            let mut command = vec!["./many", kind, &number];
            if kind.is_empty() {
                fs::write(runner.path("large.s"), large_program(count))?;
                runner.output(&[
                    "gcc",
                    "-nostdlib",
                    "-static",
                    "-Wl,--eh-frame-hdr",
                    "large.s",
                    "-o",
                    &program,
                ])?;
                command = vec![&program];
            }
            maps += &runner.output(
                &[&[&*runner.plumb, "record", "-q", "-o", file], flags, &command].concat(),
            )?;
        }
        for view in ["report", "script"] {
            let [tenth, whole] = ["tenth", "whole"].map(|file| [&*runner.plumb, view, "-i", file]);
            let [tenth, whole] = runner.compare([(&tenth, 3), (&whole, 3)])?;
            let growth = whole.seconds / tenth.seconds;
            let streams = (view, kind) == ("script", "calls");
            rows.push(Row {
                work: format!("`{view}`, a tenth and all of {count} {what}"),
                peer: String::new(),
                plumb: [tenth, whole]
                    .map(|it| format!("{:.2} s, {:.0} MB", it.seconds, it.megabytes))
                    .join("; "),
                result: format!("{growth:.1} times the time"),
                target: format!(
                    "{MOST_GROWTH} at most{}",
                    if streams { ", in bounded memory" } else { "" }
                ),
                holds: growth <= MOST_GROWTH
                    && (!streams || whole.megabytes < 2.0 * tenth.megabytes),
            });
        }
        maps.lines().try_for_each(fs::remove_file)?;
    }
    Ok(rows)
}
