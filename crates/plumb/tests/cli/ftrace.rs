//! The kernel's tracers, in a throwaway guest: against known answers, and the kernel's own text.

use regex_lite::Regex;

use crate::support::{Scratch, assert_has};

fn events(text: &str) -> Vec<&str> {
    text.lines().filter(|line| !line.starts_with('#')).collect()
}

/// The `N` numbers that the pattern captures, for each of its matches.
fn numbers<const N: usize>(text: &str, pattern: &str) -> Vec<[u64; N]> {
    let pattern = Regex::new(&format!("(?m){pattern}")).unwrap();
    let parse = |found: regex_lite::Captures<'_>| found.extract().1.map(|it| it.parse().unwrap());
    pattern.captures_iter(text).map(parse).collect()
}

#[track_caller]
fn first<const N: usize>(text: &str, pattern: &str) -> [u64; N] {
    *numbers(text, pattern).first().unwrap_or_else(|| panic!("no `{pattern}` in:\n{text}"))
}

#[track_caller]
fn assert_put_back(scratch: &Scratch, moment: &str) {
    scratch.run(&format!("diff settings.before settings.{moment} >&2"));
}

#[test]
fn calls_are_traced_and_the_settings_put_back() {
    needs!("PLUMB_GUEST");
    let scratch = Scratch::new();
    scratch.in_guest("", "ftrace.sh calls");
    lines_are_the_kernels(&scratch);
    only_the_target_is_traced(&scratch);
    calls_are_timed(&scratch);
    saved_text_is_an_input(&scratch);
    nothing_is_left(&scratch);
}

fn lines_are_the_kernels(scratch: &Scratch) {
    for (name, part, count) in [
        ("function", ": vfs_rmdir <-do_rmdir", 2),
        ("stacks", " => do_mkdirat", 4),
        ("graph", "ovl_mkdir [overlay]() {", 2),
        ("verbose", "__x64_sys_rmdir() {", 2),
    ] {
        let (text, kernels) = (scratch.read(name), scratch.read(&format!("{name}.kernel")));
        assert_eq!(events(&text), events(&kernels), "{name}");
        assert_eq!(text.matches(part).count(), count, "{name}:\n{text}");
        assert_eq!(scratch.read(&format!("{name}.err")), "");
    }
    assert!(!scratch.read("function").contains(": shmem_rmdir"));
    assert!(!scratch.read("graph").contains("ovl_rmdir"));
    assert!(!scratch.read("verbose").contains("ovl_mkdir"));

    let text = scratch.read("lost");
    let [lost] = first(&scratch.read("lost.err"), r"lost (\d+) events");
    assert_eq!(lost + text.matches("write_null <-").count() as u64, 3000);
    assert!(events(&text)[0].starts_with("CPU:0 [LOST "), "{text}");

    let text = scratch.read("blk");
    assert_eq!(numbers(&text, r" Q +WS (\d+) \+ 8 "), [[8], [16], [24]], "{text}");
    assert_eq!(scratch.read("listed"), "vfs_mkdir\n");
}

fn only_the_target_is_traced(scratch: &Scratch) {
    for (name, start, count) in
        [("alone", "bash-", 1), ("one-cpu", "dd-", 4), ("attached", "dd-", 6)]
    {
        let text = scratch.read(name);
        let lines = events(&text);
        assert_eq!(lines.len(), count, "{name}:\n{text}");
        assert!(lines.iter().all(|line| line.trim_start().starts_with(start)), "{name}:\n{text}");
    }
    assert_eq!(scratch.read("alone.status"), "7\n");
}

fn calls_are_timed(scratch: &Scratch) {
    let text = scratch.read("slow");
    assert!(first::<1>(&text, r"(\d+)[.\d]* us +\| +\} /\* do_nanosleep \*/")[0] >= 490_000);
    assert!(!text.contains("write_null"), "{text}");

    let text = scratch.read("latency");
    let [longest] = first(&text, r"max time: +(\d+)");
    let [from, to] = first(&text, r"(\d+) - (\d+) +ms \|          1 \| #{46} \|");
    assert!(longest >= 290_000 && (from..to).contains(&(longest / 1000)), "{text}");
    let text = scratch.read("nanoseconds");
    let rows = numbers::<1>(&text, r"s \| +(\d+) \|");
    assert_eq!((rows.len(), rows.as_flattened().iter().sum()), (22, 1000u64), "{text}");
    assert_has(&text, "     0 - 1    ns |");
    // Only plumb itself called that function.
    assert_eq!(scratch.read("next"), "No data found\n");
}

fn saved_text_is_an_input(scratch: &Scratch) {
    for name in ["function", "stacks", "graph", "verbose"] {
        let [ours, kernels] =
            ["", ".kernel"].map(|end| scratch.run(&format!("plumb script -i {name}{end}")));
        assert_eq!((&ours.stdout, &ours.stderr[..]), (&kernels.stdout, ""), "{name}");
        assert_has(
            &scratch.run(&format!("plumb report --stdio -s sym -i {name}")).stdout,
            "vfs_mkdir",
        );
    }
}

fn nothing_is_left(scratch: &Scratch) {
    for moment in ["ended", "full", "pipe", "descriptors", "death", "INT", "KILL", "janitor"] {
        assert_put_back(scratch, moment);
    }
    assert_eq!(scratch.read("full.status"), "1\n");
    assert_has(&scratch.read("full.err"), "No space");
    assert_eq!(scratch.read("INT.status"), "130\n");
    assert_eq!(scratch.read("others-filter"), "vfs_read\n");
    for words in [
        "no timerlat tracer; that takes one built with CONFIG_TIMERLAT_TRACER",
        "matches 'no_such_function'",
        "/dev/null is not a block device",
        "set_ftrace_filter is not clear",
        "another `plumb ftrace`",
        "ulimit -n",
    ] {
        assert_has(&scratch.read("refusals"), words);
    }
}

#[test]
fn the_latency_tracers_are_summed_up() {
    needs!("gcc", "PLUMB_GUEST");
    let scratch = Scratch::with_program("long_wait", "-static");
    scratch.in_guest("--kernel rt", "ftrace.sh delays");
    sums_are_those_of_the_kernels_lines(&scratch);
    the_longest_wait_is_found(&scratch);
    assert_has(&scratch.read("refusals"), "--runtime must be shorter");
    assert_put_back(&scratch, "ended");
}

fn sums_are_those_of_the_kernels_lines(scratch: &Scratch) {
    let both = |name: &str| (scratch.read(name), scratch.read(&format!("{name}.kernel")));
    let (text, kernels) = both("timerlat");
    assert_has(&text, "every 20000 us");
    for (row, context) in [("IRQ", "irq"), ("thread", "thread")] {
        let delays =
            numbers::<1>(&kernels, &format!(r"{context} timer_latency +(\d+) ns")).concat();
        let (count, longest) = (delays.len() as u64, delays.iter().max().unwrap() / 1000);
        let rows = numbers(&text, &format!(r"^ +(\d+) +{row} +(\d+) .* (\d+)\.\d$"));
        assert_eq!(rows, [[1, count, longest]], "{text}");
    }

    let (text, kernels) = both("osnoise");
    let columns = format!(r" +(\d+) +(\d+) +[\d.]+%?{}$", r" +(\d+)".repeat(6));
    for cpu in 0..2 {
        let periods = numbers::<8>(&kernels, &format!(r"\[00{cpu}\].*:{columns}"));
        let column = |index: usize| periods.iter().map(move |period| period[index]);
        // The third is the longest noise.
        let total = |index| if index == 2 { column(2).max().unwrap() } else { column(index).sum() };
        let row = first::<8>(&text, &format!("^ +{cpu} +{}{columns}", periods.len()));
        assert_eq!(row, std::array::from_fn(total), "{text}\n{kernels}");
    }

    let (text, kernels) = both("hwlat");
    let windows = numbers::<3>(&kernels, r"inner/outer\(us\): *(\d+)/(\d+) .* count:(\d+)");
    let rows = numbers::<2>(&text, r"^ +\d+ +(\d+) +(\d+) ");
    assert_eq!(rows.iter().map(|[count, _]| count).sum::<u64>(), windows.len() as u64, "{text}");
    assert_eq!(
        rows.iter().map(|[_, gaps]| gaps).sum::<u64>(),
        windows.iter().map(|[.., gaps]| gaps).sum::<u64>()
    );
    let longest = windows.iter().map(|[inner, outer, _]| inner.max(outer)).max().unwrap();
    assert_has(&text, &format!("The longest gap was {longest} us"));
}

fn the_longest_wait_is_found(scratch: &Scratch) {
    let text = scratch.read("wakeup_rt");
    assert!(first::<1>(&text, r"for a CPU was (\d+) us")[0] >= 490_000, "{text}");
    for part in ["Thread:     waiter (", "SCHED_FIFO, priority 99", "CPU:        1"] {
        assert_has(&text, part);
    }
    assert_has(&text, "Woken by:   waker (");
    assert_has(&text, "Ran after:  hog (");
    assert_eq!(text.matches(" + [").count(), 1, "{text}");
    assert_has(&scratch.read("wakeup"), " <-");
    assert_has(&scratch.read("wakeup_dl"), "SCHED_DEADLINE");
    assert_eq!(scratch.read("no-wakeup"), "No deadline thread was woken.\n");
}
