//! What continuous profiling costs a host, and how soon a fleet's profiles are summed.

use std::fs;
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use plumb_fleet::{Batch, Header, Keeper, Store};
use rustix::process::{Pid, Signal, kill_process};

use crate::cases::Row;
use crate::runner::Runner;

const MINUTES: u64 = 20;
const HOSTS: u32 = 200;
/// Of two busy cores in a minute.
const SAMPLES: usize = 2 * 19 * 60;
/// 2026-03-01T12:00Z
const START: u32 = 1_772_366_400;

/// It is ended with the benchmark.
struct Started(Child);

impl Drop for Started {
    fn drop(&mut self) {
        let _ = kill_process(Pid::from_child(&self.0), Signal::TERM);
        let _ = self.0.wait();
    }
}

/// Returns it and its address once it has the tables.
fn clickhouse(runner: &Runner, name: &str) -> Result<(Started, String)> {
    let free = || TcpListener::bind("127.0.0.1:0");
    let [http, native] = [free()?, free()?].map(|it| it.local_addr().map_or(0, |it| it.port()));
    let mut command = Command::new(runner.workloads.join("../scripts/clickhouse"));
    command.arg(runner.path(name)).args([http, native].map(|port| port.to_string()));
    let mut server = Started(command.stdout(Stdio::null()).stderr(Stdio::null()).spawn()?);
    while TcpStream::connect(("127.0.0.1", http)).is_err() {
        ensure!(server.0.try_wait()?.is_none(), "clickhouse-server has ended; is it installed?");
        std::thread::sleep(Duration::from_millis(100));
    }
    let address = format!("clickhouse://127.0.0.1:{http}");
    runner.output(&[&runner.plumb, "store", "create", &address])?;
    Ok((server, address))
}

/// A command that keeps two cores busy.
fn workload(runner: &Runner, seconds: u64) -> String {
    let mix = runner.workloads.join("mix.sh").display().to_string();
    format!("bash -c '{mix} {seconds} & {mix} {seconds} & wait'")
}

fn megabytes_under(directory: &Path) -> f64 {
    let files = walkdir::WalkDir::new(directory).into_iter().flatten();
    let sizes = files.filter_map(|it| it.metadata().ok()).filter(|it| it.is_file());
    sizes.map(|file| file.len()).sum::<u64>() as f64 / 1e6
}

/// The seconds on a CPU, and the resident megabytes now and at their peak, of all of them.
fn usage(pids: &[&str]) -> Result<[f64; 3]> {
    let mut sums = [0.0; 3];
    for pid in pids {
        let stat = fs::read_to_string(format!("/proc/{pid}/stat"))?;
        let ticks = stat.split(' ').skip(13).take(2).flat_map(str::parse::<f64>).sum::<f64>();
        sums[0] += ticks / rustix::param::clock_ticks_per_second() as f64;
        let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
        for (sum, key) in sums[1..].iter_mut().zip(["VmRSS:", "VmHWM:"]) {
            let value = status.split_whitespace().skip_while(|word| *word != key).nth(1);
            *sum += value.context("a session has ended")?.parse::<f64>()? * 1024.0 / 1e6;
        }
    }
    Ok(sums)
}

pub fn daemon(runner: &Runner) -> Result<Vec<Row>> {
    let (_server, address) = clickhouse(runner, "of-one")?;
    let work = workload(runner, MINUTES * 60 + 5);
    let config = format!("[daemon]\nbase=base\n[session-a]\ncollect=--ship {address} -- {work}\n");
    fs::write(runner.path("conf"), config)?;
    let ask = |word| runner.output(&[&runner.plumb, "daemon", "--config=conf", word]);
    ask("start")?;
    let (started, listing) = (Instant::now(), ask("-x")?);
    let pids: Vec<_> = listing.lines().filter_map(|line| line.split(',').next()).collect();
    let after = |minutes: u64| {
        std::thread::sleep(Duration::from_secs(minutes * 60).saturating_sub(started.elapsed()));
        usage(&pids)
    };
    let usages = [MINUTES / 4, MINUTES / 2, MINUTES].map(after);
    while ask("ping").is_ok() {
        std::thread::sleep(Duration::from_secs(1));
    }
    ask("stop")?;
    let [early, middle, last] = usages;
    let ([_, early, _], [_, middle, _], [seconds, last, peak]) = (early?, middle?, last?);
    let share = 100.0 * seconds / (MINUTES * 60) as f64;
    let store = runner.path("base/session-a/profiles");
    let batches = Store::at(&store).context("there is no store")?.batches()?;
    let samples: u64 = batches.iter().flat_map(|it| &it.rows).map(|row| row.samples).sum();
    let rows: usize = batches.iter().map(|batch| batch.rows.len()).sum();
    Ok(vec![Row {
        work: format!(
            "`daemon` at 19 Hz with shipping, {MINUTES} minutes, {samples} samples in {rows} rows"
        ),
        peer: String::new(),
        plumb: format!(
            "{early:.0}, {middle:.0} and {last:.0} MB after 5, 10 and 20 minutes; it stores {:.1} MB a day",
            megabytes_under(&store) * (24 * 60 / MINUTES) as f64
        ),
        result: format!("{share:.2}% of a core, {peak:.0} MB"),
        target: "1%, 100 MB, flat".to_owned(),
        holds: share < 1.0 && peak < 100.0 && last < 1.1 * middle,
    }])
}

/// Draws each host's minutes from a real profile, and returns the sum of their periods.
fn simulate(runner: &Runner) -> Result<u64> {
    let collect =
        format!("{} collect -F 999 --store real -- {}", runner.plumb, workload(runner, 30));
    runner.output(&["bash", "-c", &collect])?;
    let real = Store::at(&runner.path("real")).context("there is no store")?.batches()?;
    let mut real: Vec<_> = real.iter().flat_map(|batch| &batch.rows).collect();
    real.sort_by_key(|row| {
        (
            &row.stack.process,
            row.stack.frames.iter().rev().map(|it| &it.function).collect::<Vec<_>>(),
        )
    });
    let samples: Vec<_> = (real.iter().enumerate())
        .flat_map(|(at, row)| std::iter::repeat_n(at, row.samples as usize))
        .collect();
    let (mut random, period) = (fastrand::Rng::with_seed(1), 1_000_000_000 / 19);
    for number in 0..HOSTS {
        let host = format!("host{number:03}");
        let mut keeper = Keeper::open(&runner.path("fleet"), &host)?;
        for time in (START..START + 3600).step_by(60) {
            let mut drawn: Vec<_> =
                (0..SAMPLES).map(|_| samples[random.usize(..samples.len())]).collect();
            drawn.sort_unstable();
            let cgroup = Arc::<str>::from("/system.slice/work.service");
            let row = |same: &[usize]| plumb_fleet::Row {
                stack: Arc::clone(&real[same[0]].stack),
                cgroup: Arc::clone(&cgroup),
                samples: same.len() as u64,
                period: same.len() as u64 * period,
            };
            let rows =
                drawn.chunk_by(|a, b| real[*a].stack.id == real[*b].stack.id).map(row).collect();
            let tags = [("zone".to_owned(), format!("z{}", number % 4))].into();
            let header =
                Header { id: random.u64(..), time, seconds: 60, host: host.clone(), tags, lost: 0 };
            keeper.add(&Batch { header, rows }, false)?;
        }
    }
    Ok(u64::from(HOSTS) * 60 * SAMPLES as u64 * period)
}

pub fn hour(runner: &Runner) -> Result<Vec<Row>> {
    let (period, (_server, address)) = (simulate(runner)?, clickhouse(runner, "of-all")?);
    runner.output(&[&runner.plumb, "store", "ship", "fleet", &address])?;
    // It still merges what it was sent.
    std::thread::sleep(Duration::from_secs(20));
    let (since, until) = (format!("--since=@{START}"), format!("--until=@{}", START + 3600));
    let row = |(name, store): (&str, &str)| -> Result<Row> {
        let export = |format| [&*runner.plumb, "export", "-i", store, &since, &until, format];
        let folded = runner.output(&export("--format=folded"))?;
        let sum: u64 =
            folded.lines().filter_map(|it| it.rsplit(' ').next()?.parse::<u64>().ok()).sum();
        let [drawn] = runner.compare([(&export("--format=svg"), 5)])?;
        Ok(Row {
            work: format!(
                "An hour's flame graph of {HOSTS} hosts, {} stacks, from {name}",
                folded.lines().count()
            ),
            peer: String::new(),
            plumb: format!("{:.0} MB", drawn.megabytes),
            result: format!(
                "{:.2} s, {}",
                drawn.seconds,
                if sum == period { "exact" } else { "wrong" }
            ),
            target: "2 s, exact".to_owned(),
            holds: drawn.seconds < 2.0 && sum == period,
        })
    };
    let mut rows = vec![row(("a local store", "fleet"))?, row(("ClickHouse", &address))?];
    let parts = "SELECT sum(bytes_on_disk) FROM system.parts WHERE active";
    let url = address.replace("clickhouse", "http");
    let on_server = runner.output(&["curl", "-s", "--noproxy", "*", "-d", parts, &url])?;
    let sizes = [megabytes_under(&runner.path("fleet")), on_server.trim().parse::<f64>()? / 1e6];
    for (row, size) in rows.iter_mut().zip(sizes) {
        row.plumb += &format!("; it holds {:.1} MB a host and day", size * 24.0 / f64::from(HOSTS));
    }
    Ok(rows)
}
