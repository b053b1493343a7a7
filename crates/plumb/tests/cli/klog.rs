//! `plumb dmesg`, `plumb sysrq` and `plumb netconsole`.

use std::net::UdpSocket;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::oops::LOGS;
use crate::support::{Running, Scratch, assert_has, json_objects, wait_until};

#[test]
fn a_saved_log_is_filtered_timed_and_decoded_in_place() {
    let scratch = Scratch::new();
    let log = "6,1,1000000,-;first\n SUBSYSTEM=pci\n3,2,2500000,-;bad \\x1b[2J\\x0amore\n30,7,62000000,-;daemon\n";
    std::fs::write(scratch.path("log"), log).unwrap();
    let booted = "--booted 2026-12-29T07:00:00Z";
    for (flags, expected) in [
        ("-t -l err+", "bad \\x1b[2J\nmore\n"),
        ("-x -f daemon", "daemon:info  : [   62.000000] daemon\n"),
        ("-k -l info --color=always", "\x1b[32m[    1.000000] \x1b[0mfirst\n"),
        (&format!("-T -u {booted}"), "[Tue Dec 29 07:01:02 2026] daemon\n"),
        (
            &format!("-e -p -k {booted}"),
            "[Dec29 07:00] first\n[  +1.500000] bad \\x1b[2J\n[  +1.500000] more\n",
        ),
        (
            &format!("--time-format iso --until '2026-12-29 07:00:01' {booted}"),
            "2026-12-29T07:00:01,000000+00:00 first\n",
        ),
    ] {
        let outcome = scratch.run(&format!("TZ=UTC plumb dmesg log {flags}"));
        assert_eq!(outcome.stdout, expected, "{flags}");
        assert_has(&outcome.stderr, "4 messages were not saved");
    }
    assert_eq!(
        json_objects(&scratch.run("plumb dmesg -F log --json").stdout)[2],
        json!({"type": "lost", "count": 4})
    );
    scratch.refuses("plumb dmesg log --since today", "--booted");
    scratch.refuses(&format!("plumb dmesg -l err {LOGS}/i386.log"), "no levels");

    let decoded = scratch.run(&format!("plumb dmesg {LOGS}/arm64.log")).stdout;
    assert_has(
        &decoded,
        "---[ end trace 0000000000000000 ]---\nReport 1, line 4: NULL pointer dereference in faulty_read_value",
    );
    scratch.run(&format!("plumb dmesg --no-oops {LOGS}/arm64.log | cmp - {LOGS}/arm64.log"));
}

#[test]
fn what_a_pipe_has_brought_is_printed_while_it_is_open() {
    let scratch = Scratch::new();
    for command in ["oops", "dmesg -"] {
        scratch.run(&format!(
            ": >out; {{ sed '/end trace/q' {LOGS}/arm64.log
                timeout 30 sh -c 'until grep -q Diagnosis out; do sleep 0.05; done'; }} | plumb {command} >out"
        ));
        assert_has(&scratch.read("out"), "x0 held 0x0");
    }
}

struct Listener {
    scratch: Scratch,
    process: Running,
    address: String,
}

impl Listener {
    fn start(flags: &str) -> Self {
        let scratch = Scratch::new();
        scratch.run("touch said");
        let process =
            scratch.start(&format!("plumb netconsole listen --port 0 {flags} >out 2>said"));
        wait_until(|| scratch.read("said").contains("; logs go to"));
        let said = scratch.read("said");
        let address = said.split_whitespace().nth(3).unwrap().trim_end_matches(';').to_owned();
        assert!(address.starts_with("127.0.0.1:"), "{said}");
        Self { scratch, process, address }
    }

    /// Returns the path of the sender's log.
    fn send(&self, datagrams: impl IntoIterator<Item = impl AsRef<[u8]>>) -> (UdpSocket, String) {
        let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
        for datagram in datagrams {
            socket.send_to(datagram.as_ref(), &self.address).unwrap();
        }
        let log = format!("netconsole/127.0.0.1_{}.log", socket.local_addr().unwrap().port());
        (socket, log)
    }

    fn stop(mut self) -> Scratch {
        self.process.signal(Signal::INT);
        assert!(self.process.0.wait().unwrap().success());
        self.scratch
    }
}

#[test]
fn senders_are_kept_apart_and_their_losses_counted() {
    let listener = Listener::start("--json --max-senders 2");
    let (_first, extended) = listener.send([
        "6,10,100,-;hello \x1b[2J\n",
        "6,11,200,-,ncfrag=4/9;ment\n",
        "6,11,200,-,ncfrag=0/9;frag",
        "6,15,300,-;after a gap\n DEVICE=+pci\n",
        "6,13,250,-;late\n",
        "6,16,400,-,ncfrag=0/20;half",
    ]);
    let oops =
        include_str!("../kernel/i386.log").split_inclusive('\n').take(50).collect::<String>();
    let (_second, plain) = listener.send(oops.as_bytes().chunks(100));
    listener.send(["one too many\n"]);
    // The report is decoded while the receiver runs.
    wait_until(|| listener.scratch.read("out").contains("null_dereference"));
    let scratch = listener.stop();

    let events = json_objects(&scratch.read("out"));
    let numbered = events.iter().filter(|event| event["sequence"].is_u64());
    let texts: Vec<_> = numbered.map(|event| event["message"].as_str().unwrap()).collect();
    assert_eq!(texts, ["hello \x1b[2J", "fragment", "after a gap", "late", "half[16 bytes lost]"]);
    assert_has(&scratch.read("said"), "5 messages, 2 missing, 1 incomplete, 1 late, 0 restarts");
    assert_has(&scratch.read("said"), "1 datagrams came from more than 2 senders");
    assert_has(&scratch.read(&extended), "Z 6,10,100,-;hello \\x1b[2J\n");
    assert_has(
        &scratch.run(&format!("plumb dmesg -t {extended}")).stdout,
        "fragment\nafter a gap\nlate\n",
    );
    assert_has(&scratch.run(&format!("plumb oops {plain}")).stdout, "eax held 0x0");
}

#[test]
fn a_log_stays_within_its_size() {
    let listener = Listener::start("--quiet --max-log-size 2K");
    let (_, log) =
        listener.send((0..150).map(|number| format!("6,{number},1,-;message {number}\n")));
    let scratch = listener.stop();
    let [older, newer] = [format!("{log}.1"), log].map(|path| scratch.read(&path));
    assert!(
        older.len() <= 2048 && newer.len() <= 2048 && newer.ends_with("message 149\n"),
        "{older}{newer}"
    );
    assert_eq!(scratch.read("out"), "");
    assert_has(&scratch.read("said"), "150 messages, 0 missing");
}

#[test]
fn the_boot_argument_is_printed_and_mistakes_are_named() {
    let scratch = Scratch::new();
    let flags = "192.0.2.9:514 --dev enp9s9 --from 192.0.2.1 --mac 02:00:00:00:00:01";
    assert_eq!(
        scratch.run(&format!("plumb netconsole setup {flags}")).stdout,
        "netconsole=+6665@192.0.2.1/enp9s9,514@192.0.2.9/02:00:00:00:00:01\n"
    );
    scratch.refuses("plumb netconsole setup 127.0.0.1", "Ethernet interface");
    scratch.refuses("plumb netconsole setup 192.0.2.9 --dev 'a init=/bin/sh'", "use letters");
    scratch.refuses("plumb sysrq everything", "give one of tasks");
}

#[test]
fn a_real_fault_is_sent_received_and_decoded_to_its_line() {
    needs!("PLUMB_GUEST", "gcc", "make", "gdb", "ip");
    let scratch = Scratch::new();
    let cache = std::env::home_dir().unwrap().join(".cache").display().to_string();
    let build = format!(
        "make -C $(XDG_CACHE_HOME={cache} $WORKLOADS/../scripts/guest --headers) M=$PWD/faulty modules"
    );
    scratch.run(&format!("cp -r {LOGS}/faulty .; {build}"));
    scratch.in_guest("", "klog.sh");

    let told =
        "`item` was NULL in faulty_read_value, reading `item->value`, called from faulty_null";
    // Both the plain and the extended target have sent it.
    assert_eq!(scratch.read("received").matches(told).count(), 2, "{}", scratch.read("received"));
    assert_has(&scratch.read("followed"), told);
    assert_has(&scratch.read("followed"), "WARNING in faulty_warn, a repeat of report 3");
    assert_eq!(scratch.read("argument"), "netconsole=+6665@192.0.2.1/near,6666@192.0.2.2/\n");
    assert_has(&scratch.read("refused"), "the kernel refused the target");
    assert_eq!(scratch.read("targets"), "");
    assert_eq!(scratch.read("level"), "4: the console shows emerg, alert, crit, err\n");
    let kept = scratch.run("plumb dmesg logs/192.0.2.1_6665.log");
    assert_has(&kept.stdout, &format!("long {} end", "é".repeat(300)));
    assert!(!kept.stdout.contains("not for the console"));
    assert_has(&scratch.read("listener"), "1 missing, 0 incomplete");

    scratch.run("mkdir packed; xz <faulty/faulty.ko >packed/faulty.ko.xz");
    let reports = json_objects(
        &scratch.run("plumb oops --json --modules packed logs/192.0.2.1_6665.log").stdout,
    );
    for frames in reports.iter().map(|report| report["frames"].as_array().unwrap()) {
        for (depth, frame) in frames
            .iter()
            .enumerate()
            .filter(|(_, frame)| frame["module"] == "faulty" && frame["reliable"] == true)
        {
            let place = format!(
                "{}+{}-{}",
                frame["function"].as_str().unwrap(),
                frame["offset"],
                depth.min(1)
            );
            let of_gdb = scratch
                .run(&format!("gdb -batch -ex 'info line *({place})' faulty/faulty.ko"))
                .stdout;
            assert_has(
                &of_gdb,
                &format!("Line {} of \"{}\"", frame["line"], frame["file"].as_str().unwrap()),
            );
        }
    }
    scratch.run(&format!("sed -i 's/long flags;/long flags, more;/' faulty/faulty.c; {build}"));
    scratch.refuses(
        "plumb oops --modules faulty logs/192.0.2.1_6665.log",
        "it has `mov    0x18(%rdi),%rax`",
    );

    check_dmesg(&scratch);
    check_sysrq(&scratch);
}

fn check_dmesg(scratch: &Scratch) {
    for index in 0..6 {
        let [plumb, peer] =
            ["plumb", "peer"].map(|tool| scratch.read(&format!("layout.{index}.{tool}")));
        plumb
            .lines()
            .zip(peer.lines())
            .for_each(|(plumb, peer)| assert_eq!(plumb, peer, "layout {index}"));
        assert!(!plumb.is_empty() && plumb.len() <= peer.len(), "layout {index}");
    }
    let time =
        json_objects(&scratch.read("clock.json"))[0]["wall_time"].as_str().unwrap().to_owned();
    let seconds = |text: String| text.trim().parse::<i64>().unwrap();
    assert!(
        (seconds(scratch.run(&format!("date -d {time} +%s")).stdout)
            - seconds(scratch.read("clock")))
        .abs()
            <= 2
    );
    let overwritten = json_objects(&scratch.read("overwritten"));
    assert!(
        overwritten[0]["count"].is_u64() && overwritten[0]["count"] == overwritten[1]["sequence"]
    );
    assert_eq!(scratch.read("cleared"), "");
}

fn check_sysrq(scratch: &Scratch) {
    assert!(json_objects(&scratch.read("keys")).iter().all(|key| key["enabled"] == true));
    assert_has(&scratch.read("unsure"), "add --yes");
    assert_has(&scratch.read("unknown"), "no SysRq key `d`");
    assert_has(&scratch.read("memory.txt"), "pages RAM");
    let dump = json_objects(&scratch.read("tasks.json")).pop().unwrap();
    let sleepers = |stack: &Value| {
        stack["tasks"].as_array().unwrap().iter().filter(|task| task["name"] == "sleep").count()
    };
    assert_eq!(dump["other_stacks"].as_array().unwrap().iter().map(sleepers).max(), Some(5));
}

#[test]
fn the_dates_on_a_files_lines_are_its_times() {
    let scratch = Scratch::new();
    for stamp in [
        "2026-12-29T10:00:00+0000 box kernel:",
        "1798538400.000000 box kernel:",
        "Tue 2026-12-29 10:00:00 UTC box kernel:",
        "[Tue Dec 29 10:00:00 2026]",
    ] {
        let since = |time: &str| {
            let flags = format!("--json --since '2026-12-29 {time}'");
            scratch.run(&format!("echo '{stamp} hello' | TZ=UTC plumb dmesg {flags} -")).stdout
        };
        assert_has(&since("09:59"), r#""time":null,"wall_time":"2026-12-29T10:00:00.000000Z""#);
        assert_eq!(since("10:01"), "", "{stamp}");
    }
    let yearless = "echo 'Dec 29 10:00:00 box kernel: hello' | plumb dmesg --since 09:00 -";
    scratch.refuses(yearless, "short-iso");
}
