//! `plumb procs`

use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::Args;
use plumb_procs::{Field, Order, Users, View, Watcher};
use plumb_render::ProcsText;
use plumb_tui::ProcessPage;

use crate::output;

const WIDEST: usize = 512;
const UNREADABLE: &str = "cannot read /proc";

#[derive(Args)]
pub struct Arguments {
    /// Print one table after another, and read no keys [default, unless input and output are a terminal]
    #[arg(short, long, alias = "batch-mode")]
    batch: bool,
    /// Stop after this many tables
    #[arg(short = 'n', long, value_name = "COUNT", value_parser = clap::value_parser!(u64).range(1..))]
    iterations: Option<u64>,
    /// The time between tables
    #[arg(short, long, value_name = "SECONDS", default_value = "3", allow_negative_numbers = true, value_parser = Watcher::parse_delay)]
    delay: Duration,
    /// Only the tasks of this effective user, or with !USER of all others
    #[arg(short = 'u', long = "filter-only-euser", value_name = "USER")]
    user: Option<Users>,
    /// The same, by any of a task's user ids
    #[arg(short = 'U', long = "filter-any-user", value_name = "USER", conflicts_with = "user")]
    any_user: Option<Users>,
    /// Only these processes; 0 is plumb itself
    #[arg(short, long, value_name = "LIST", value_delimiter = ',', value_parser = clap::value_parser!(i32).range(0..))]
    pid: Vec<i32>,
    /// Show command lines in place of names
    #[arg(short = 'c', long = "cmdline-toggle")]
    command_lines: bool,
    /// Refuse the keys that send signals and change the delay
    #[arg(short, long = "secure-mode")]
    secure: bool,
    /// Show each thread
    #[arg(short = 'H', long = "threads-show")]
    threads: bool,
    /// Leave out the tasks that used no CPU
    #[arg(short = 'i', long = "idle-toggle")]
    hides_idle: bool,
    /// The column to sort by: falling, or after a - rising
    #[arg(short = 'o', long = "sort-override", value_name = "TITLE", default_value = "%CPU", allow_hyphen_values = true, value_parser = parse_order)]
    order: Order,
    /// Cut printed lines at this width [default: $COLUMNS, the terminal's, or 80; without a number, 512]
    #[arg(short, long, value_name = "COLUMNS", num_args = 0..=1, default_missing_value = "512", value_parser = clap::value_parser!(u16).range(3..=WIDEST as i64))]
    width: Option<u16>,
}

fn parse_order(text: &str) -> Result<Order> {
    let title = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (field, _) = (Field::ALL.into_iter().find(|(_, known)| known.eq_ignore_ascii_case(title)))
        .with_context(|| {
            format!("the columns are {}", Field::ALL.map(|(_, title)| title).join(", "))
        })?;
    Ok(Order { field, is_rising: text.starts_with('-') })
}

pub fn run(arguments: Arguments) -> Result<()> {
    ensure!(
        plumb_record::is_proc_of_this_namespace(),
        "/proc is not that of this PID namespace; mount one, as `unshare --mount-proc` does"
    );
    let own = |pid: &i32| if *pid == 0 { std::process::id() as i32 } else { *pid };
    let view = View {
        pids: arguments.pid.iter().map(own).collect(),
        users: arguments
            .user
            .or(arguments.any_user.map(|users| Users { matches_any_id: true, ..users })),
        shows_threads: arguments.threads,
        shows_command_lines: arguments.command_lines,
        hides_idle: arguments.hides_idle,
        order: arguments.order,
    };
    let is_gone = |pid: &&i32| !std::path::Path::new(&format!("/proc/{pid}")).exists();
    output::warn(view.pids.iter().filter(is_gone).map(|pid| format!("there is no process {pid}")));
    let count = arguments.iterations.unwrap_or(u64::MAX);
    if arguments.batch || !plumb_sys::terminal::has_user() {
        return print(&view, count, &arguments);
    }
    let mut page =
        ProcessPage::new(view, arguments.delay, count, arguments.secure).context(UNREADABLE)?;
    while let Some(id) = page.show()? {
        if let Err(cause) = profile(if page.table().is_of_threads { "--tid" } else { "--pid" }, id)
        {
            page.tell("No profile", cause.to_string().lines().map(str::to_owned).collect());
        }
    }
    // The last table stays on the terminal, as `top -n 1` leaves it.
    let Some((columns, lines)) = output::terminal_size().filter(|_| arguments.iterations.is_some())
    else {
        return Ok(());
    };
    let text = ProcsText::new(page.table(), columns).to_string();
    output::print(text.split_inclusive('\n').take(lines - 1).collect::<String>())
}

fn print(view: &View, count: u64, arguments: &Arguments) -> Result<()> {
    let of_environment = std::env::var("COLUMNS").ok().and_then(|text| text.parse().ok());
    let given = arguments.width.or(of_environment).filter(|width| *width > 0).map(usize::from);
    let width = given.or(output::terminal_size().map(|(columns, _)| columns)).unwrap_or(80);
    let mut watcher = Watcher::new(view).context(UNREADABLE)?;
    let mut due = Instant::now() + Watcher::SHORTEST_INTERVAL;
    for number in 0..count {
        std::thread::sleep(due.saturating_duration_since(Instant::now()));
        due = Instant::now() + arguments.delay;
        let table = watcher.advance(view).and_then(|()| watcher.table(view)).context(UNREADABLE)?;
        output::print(format_args!(
            "{}{}",
            if number > 0 { "\n" } else { "" },
            ProcsText::new(&table, width)
        ))?;
    }
    Ok(())
}

/// Runs `top` as a process of its own, so that all that it opens and loads goes when it ends.
fn profile(flag: &str, id: i32) -> Result<()> {
    let ended = Command::new("/proc/self/exe")
        .arg0("plumb")
        // The shell would otherwise have to share the terminal with it.
        .args(["--ends-with", &std::process::id().to_string()])
        .args(["top", "--tui", "-g", "--no-children", "--delay", "1", flag, &id.to_string()])
        .stdin(Stdio::inherit())
        .stdout(Stdio::inherit())
        .output()?;
    let messages = String::from_utf8_lossy(&ended.stderr);
    ensure!(
        ended.status.success(),
        "{}",
        if messages.is_empty() { ended.status.to_string().into() } else { messages }
    );
    Ok(())
}
