//! The flags that say what to watch.

use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::Args;
use plumb_record::{Ending, Scope, Target};

use crate::output;

// Those that the tracers have too.
#[derive(Args)]
#[command(next_help_heading = "Target")]
pub struct TaskArguments {
    /// Watch these running processes, until they end or Ctrl-C
    #[arg(short, long, value_name = "LIST", value_delimiter = ',', value_parser = clap::value_parser!(i32).range(1..))]
    pub pid: Vec<i32>,
    /// Watch these threads
    #[arg(short, long, value_name = "LIST", value_delimiter = ',', value_parser = clap::value_parser!(i32).range(1..), conflicts_with = "pid")]
    pub tid: Vec<i32>,
    /// Watch the whole machine
    #[arg(short, long)]
    pub all_cpus: bool,
    /// The command to run. With another target it only says for how long, as `sleep 5` does
    #[arg(value_name = "COMMAND", trailing_var_arg = true)]
    pub command: Vec<OsString>,
}

#[derive(Args)]
#[command(next_help_heading = "Target")]
pub struct TargetArguments {
    #[command(flatten)]
    pub tasks: TaskArguments,
    /// Watch the processes of this user
    #[arg(short, long, value_name = "USER", value_parser = parse_user, conflicts_with_all = ["pid", "tid"])]
    pub uid: Option<u32>,
    /// Watch only these CPUs, such as 0,4-7: all that runs there, or what -p, -t or -u names
    #[arg(short = 'C', long, value_name = "CPUS")]
    pub cpu: Option<String>,
}

pub fn parse_user(text: &str) -> Result<u32> {
    plumb_sys::user_id(text).or_else(|| text.parse().ok()).context("there is no such user")
}

impl TaskArguments {
    /// With no target at all, that is the machine.
    pub fn scope(&self) -> Scope {
        match (&self.pid[..], &self.tid[..]) {
            ([_, ..], _) => Scope::Processes(self.pid.clone()),
            (_, [_, ..]) => Scope::Threads(self.tid.clone()),
            _ if self.all_cpus || self.command.is_empty() => Scope::Machine,
            _ => Scope::Command,
        }
    }
}

impl TargetArguments {
    pub fn is_empty(&self) -> bool {
        self.tasks.command.is_empty()
            && !self.names_tasks()
            && !self.tasks.all_cpus
            && self.cpu.is_none()
    }

    /// Has a command only say for how long, unless a flag names what to watch.
    pub fn default_to_machine(&mut self) {
        self.tasks.all_cpus |= !self.names_tasks() && self.cpu.is_none();
    }

    fn names_tasks(&self) -> bool {
        !self.tasks.pid.is_empty() || !self.tasks.tid.is_empty() || self.uid.is_some()
    }

    /// Cgroups make it the machine, as only CPUs can watch them.
    pub fn resolve(&self, has_cgroups: bool) -> Result<Target> {
        ensure!(
            !(has_cgroups && self.names_tasks()),
            "a cgroup is watched on CPUs, and so not with -p, -t or -u"
        );
        output::warn(
            (self.tasks.all_cpus && self.names_tasks())
                .then_some("-p, -t and -u take the place of -a"),
        );
        let scope = match (self.uid, self.tasks.scope()) {
            (Some(user), _) => Scope::User(user),
            (_, Scope::Command) if self.cpu.is_some() || has_cgroups => Scope::Machine,
            (_, scope) => scope,
        };
        let parse = |list: &String| {
            plumb_model::parse_cpu_list(list)
                .with_context(|| format!("-C takes CPUs such as 0,4-7, not '{list}'"))
        };
        Ok(Target {
            scope,
            cpus: self.cpu.as_ref().map(parse).transpose()?,
            command: self.tasks.command.clone(),
            stdout_to_stderr: false,
        })
    }

    /// The target in the words of `stat`.
    pub fn title(&self, scope: &Scope) -> String {
        let listed = |ids: &[i32]| ids.iter().map(i32::to_string).collect::<Vec<_>>().join(",");
        let title = match (scope, &self.cpu) {
            (Scope::Command, _) => {
                format!("'{}'", self.tasks.command.join(" ".as_ref()).to_string_lossy())
            }
            (Scope::Processes(pids), _) => format!("process id '{}'", listed(pids)),
            (Scope::Threads(tids), _) => format!("thread id '{}'", listed(tids)),
            (Scope::User(user), _) => format!("user id '{user}'"),
            (_, Some(cpus)) if !self.tasks.all_cpus => format!("'CPU(s) {cpus}'"),
            _ => "'system wide'".to_owned(),
        };
        plumb_model::text::printable(title.as_bytes())
    }
}

/// The command's status, as a shell would give it.
pub fn status_of(ending: &Ending) -> u8 {
    ending
        .status
        .and_then(|status| status.code().or(status.signal().map(|signal| 128 + signal)))
        .unwrap_or(0) as u8
}

/// Passes on the signal that stopped plumb, or else the command's status.
pub fn exit_like(ending: &Ending) -> ExitCode {
    ending.signal.map_or(status_of(ending).into(), |signal| plumb_sys::die_of(signal))
}
