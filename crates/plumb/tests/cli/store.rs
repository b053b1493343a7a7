//! `collect`, and the views of a local store.

use plumb_fleet::{Keeper, Retention};

use crate::support::fleet::{Fleet, START};
use crate::support::{Scratch, assert_has, measuring, wait_until};

fn made_up() -> (Scratch, Fleet) {
    let (scratch, fleet) = (Scratch::new(), Fleet::new(4, 15));
    fleet.write(&scratch, false);
    (scratch, fleet)
}

fn files(scratch: &Scratch) -> usize {
    scratch.try_run("find profiles -name '*.parquet'").stdout.lines().count()
}

#[test]
fn queries_give_the_sums_of_the_batches() {
    let (scratch, fleet) = made_up();
    fleet.assert_answers(&scratch, "profiles");
    let total = scratch
        .run("plumb sql -i profiles --where process=db --csv 'SELECT sum(period) FROM samples'");
    assert_has(&total.stdout, &format!("\n{}\n", fleet.period(|_, row| row.stack.process == "db")));
    for format in ["html", "svg", "pprof", "speedscope", "parquet"] {
        scratch.run(&format!(
            "plumb export -i profiles --until now --format {format} -o out; test -s out"
        ));
    }
    scratch.refuses("plumb report -i profiles --pid 1", "name their thread");
    scratch.refuses("plumb report -i missing --since 1h", "there is no file");
    scratch.refuses("plumb script -i profiles", "has sums");
    scratch.refuses("echo 'a;b 1' >file; plumb report -i file --since 1h", "are for a store");
    scratch.refuses("plumb report -i profiles --since 1h --until 2h", "is not before");
}

#[test]
fn diff_compares_two_times_or_two_labels() {
    let (scratch, fleet) = made_up();
    let periods = |flags: &str| {
        let line =
            format!("plumb diff -i profiles -q -p -t , -s symbol {flags} | grep deep | tr -d ' '");
        scratch.run(&line).stdout
    };
    let deep = |is_wanted: &dyn Fn(&plumb_fleet::Header) -> bool| {
        let period =
            fleet.period(|it, row| is_wanted(it) && &*row.stack.frames[0].function == "deep");
        format!(",{period},")
    };
    let by_time = periods(&format!("--old-since @{START} --since @{}", START + 300));
    assert!(
        by_time.find(&deep(&|it| it.time < START + 300)).unwrap()
            < by_time.find(&deep(&|it| it.time >= START + 300)).unwrap()
    );
    let by_label = periods("--old-where host=host1 --where host=host2");
    assert!(
        by_label.find(&deep(&|it| it.host == "host1")).unwrap()
            < by_label.find(&deep(&|it| it.host == "host2")).unwrap()
    );
    scratch.refuses("plumb diff -i profiles", "--old-since");
    scratch.refuses("plumb diff -i profiles --old-since 1h", "--since");
}

#[test]
fn duckdb_reads_a_store() {
    needs!("duckdb");
    let (scratch, fleet) = made_up();
    let query = "SELECT sum(period) FROM read_parquet('profiles/*/*/*.parquet') WHERE day = '2026-03-02'
        AND time < '2026-03-02 00:02:00+00' AND host = 'host1' AND tags['role'] = 'front' AND stack[1].kernel";
    let expected = fleet.period(|it, row| {
        (START + 600..START + 720).contains(&it.time)
            && it.host == "host1"
            && row.stack.frames[0].is_kernel
    });
    assert_eq!(
        scratch.run(&format!("duckdb -list -noheader -c \"{query}\"")).stdout,
        format!("{expected}\n")
    );
}

#[test]
fn a_damaged_file_is_named_and_left_out() {
    let (scratch, fleet) = made_up();
    scratch.run(&format!(
        "printf x | dd of=$(ls profiles/*/host=host1/{START}-*) bs=1 seek=30 conv=notrunc"
    ));
    assert_has(&scratch.run("plumb report -i profiles").stderr, "its checksum is not");
    let others = fleet.period(|it, _| (&*it.host, it.time) != ("host1", START));
    assert_eq!(scratch.stacks("-i profiles").weight(""), others);
}

#[test]
fn the_oldest_files_go_by_age_and_by_size() {
    let (scratch, _) = made_up();
    let mut keeper = Keeper::open(&scratch.path("profiles"), "host1").unwrap();
    keeper.retain(Retention { seconds: 240, bytes: u64::MAX }, START + 14 * 60).unwrap();
    assert_eq!(files(&scratch), 45 + 5);
    let newest = scratch.run("cat $(ls profiles/*/host=host1/* | tail -2) | wc -c").stdout;
    keeper
        .retain(Retention { seconds: u32::MAX, bytes: newest.trim().parse().unwrap() }, START)
        .unwrap();
    assert_eq!(files(&scratch), 45 + 2);
    scratch.run("test ! -e profiles/day=2026-03-01/host=host1");
}

#[test]
fn collect_stores_whole_named_stacks_for_each_interval() {
    needs!("gcc", "sampling");
    measuring(|| {
        let scratch = Scratch::with_split("");
        let work = "time timeout 2.5 ./split 100000 4 2; true";
        let collect = "plumb collect -F 499 --interval 1s --tag role=test --host here";
        let used = scratch
            .run(&format!("TIMEFORMAT=%U {collect} -- bash -c '{work}' 2>&1 | tail -1"))
            .stdout;
        let used = used.trim().parse::<f64>().unwrap() * 1e9;
        assert!((3..=4).contains(&files(&scratch)));
        let stacks =
            scratch.stacks("-i profiles --where role=test --where host=here --where process=split");
        stacks
            .assert_reaches("heavy", &["split;", "descend;descend;descend;descend;descend;heavy"]);
        assert!((stacks.share(";heavy;") - 60.0).abs() < 5.0, "{stacks:?}");
        assert!((stacks.weight("") as f64 / used - 1.0).abs() < 0.1, "{used}: {stacks:?}");
        assert_eq!(scratch.run("find profiles -perm /077").stdout, "");
    });
}

#[test]
fn a_jit_is_named_by_the_map_that_it_has_at_each_interval() {
    needs!("node", "sampling");
    let scratch = Scratch::new();
    let program = "const spin = name => eval(`(function ${name}() { for (const end = Date.now() + 2200; Date.now() < end;) for (let i = 0; i < 1e6; i++); })`)(); spin(\"early\"); spin(\"late\"); console.log(process.pid)";
    let pid = scratch
        .run(&format!("plumb collect -F 99 --interval 1s -- node --perf-basic-prof -e '{program}'"))
        .stdout;
    scratch.run(&format!("rm /tmp/perf-{}.map", pid.trim()));
    let stacks = scratch.stacks("-i profiles");
    assert!(stacks.weight("early") > 0 && stacks.weight("late") > 0, "{stacks:?}");
}

#[test]
fn a_host_has_one_writer() {
    needs!("sampling");
    let scratch = Scratch::new();
    let _first = scratch.start("plumb collect -p $PPID");
    wait_until(|| {
        scratch
            .try_run("ls -d profiles/outbox/*/ && ! flock -n profiles/outbox/* true")
            .status
            .success()
    });
    scratch.refuses("plumb collect true", "another plumb writes");
    scratch.refuses("plumb collect --tag host=x true", "sets the label host itself");
}

#[test]
fn a_whole_machine_is_labelled_by_cgroup_across_renewals() {
    needs!("gcc", "PLUMB_GUEST");
    let scratch = Scratch::with_split("");
    scratch.in_guest("", "collect.sh");
    assert_eq!(
        scratch.read("listing.before").split(",all,").next(),
        scratch.read("listing.after").split(",all,").next()
    );
    let stacks = scratch.stacks("-i profiles --by cgroup,process");
    stacks.assert_reaches("heavy", &["/busy split;", ";main;"]);
    assert_eq!(stacks.weight("swapper"), 0);
}

#[test]
fn what_a_full_disk_refuses_is_counted_as_lost_at_its_time() {
    needs!("gcc", "sampling", "namespaces");
    let scratch = Scratch::with_split("");
    let work = scratch.start("./split 100000000");
    scratch.run(&format!(
        "mkdir disk; unshare -m bash -ec 'mount -t tmpfs -o size=256k none disk; head -c 256k /dev/zero >disk/filler
        plumb collect -F 199 --interval 1s --store disk/profiles -p {} 2>said &
        until grep -q room said; do sleep 0.1; done; date +%s >freed; sleep 1; rm disk/filler
        until plumb evlist -i disk/profiles; do sleep 0.1; done; kill $!; wait; cp -r disk/profiles .'",
        work.0.id()
    ));
    scratch.refuses("plumb report -i profiles --until @$(cat freed)", "were lost");
}
