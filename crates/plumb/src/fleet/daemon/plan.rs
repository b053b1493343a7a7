//! The daemon's configuration, which is that of `perf daemon` with one more kind of session.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::{CommandFactory, FromArgMatches};
use plumb_model::text::is_plain_name;

use crate::config::{Setting, settings_of, usual_files};
use crate::{Command, CommandLine, argv};

const LONGEST_NAME: usize = 100;

pub struct Plan {
    pub file: PathBuf,
    pub sessions: Vec<Job>,
}

/// What a session is to do.
#[derive(Clone, PartialEq, Eq)]
pub struct Job {
    pub name: String,
    /// `record` or `collect`.
    pub command: &'static str,
    /// Its flags as they were written, and as words.
    pub text: String,
    pub words: Vec<String>,
}

pub fn find(named: Option<&Path>) -> Result<PathBuf> {
    let usual = || usual_files().into_iter().rfind(|file| file.exists());
    let file = named.map(Path::to_owned).or_else(usual);
    let file =
        file.context("there is no ~/.perfconfig or /etc/perfconfig; name a file with --config")?;
    Ok(std::path::absolute(file)?)
}

fn settings(file: &Path) -> Result<Vec<Setting>> {
    ensure!(file.is_file(), "there is no file {}", file.display());
    settings_of(file)
}

/// A relative one starts at the file.
pub fn base_in(file: &Path) -> Result<PathBuf> {
    let settings = settings(file).context("cannot tell where the daemon is without --base")?;
    let base = settings.into_iter().rfind(|setting| setting.is("daemon.base"));
    let base = base.with_context(|| {
        format!("{} has no base in [daemon]; add one, or give --base", file.display())
    })?;
    Ok(match base.value.strip_prefix("~/").zip(std::env::home_dir()) {
        Some((inside, home)) => home.join(inside),
        None => file.with_file_name("").join(base.value),
    })
}

impl Plan {
    pub fn read(file: PathBuf) -> Result<Self> {
        let mut sessions = Vec::<Job>::new();
        for Setting { key, value, .. } in settings(&file)? {
            let Some((name, kind)) =
                key.strip_prefix("session-").and_then(|it| it.rsplit_once('.'))
            else {
                let is_stray = key.ends_with(".run") || key.ends_with(".collect");
                ensure!(!is_stray, "{} has {key}, outside any [session-NAME]", file.display());
                continue;
            };
            let job = match sessions.iter().any(|job| job.name == name) {
                true => Err(anyhow!("it has more than one run or collect")),
                false => Job::new(name, kind, value),
            };
            sessions.push(
                job.with_context(|| format!("cannot use [session-{name}] of {}", file.display()))?,
            );
        }
        Ok(Self { file, sessions })
    }
}

impl Job {
    fn new(name: &str, kind: &str, text: String) -> Result<Self> {
        ensure!(
            name.len() <= LONGEST_NAME && is_plain_name(name),
            "a name has 1 to {LONGEST_NAME} letters, digits, dots, dashes and underscores"
        );
        let command = match &*kind.to_lowercase() {
            "run" => "record",
            "collect" => "collect",
            _ => bail!("it takes run, with the flags of record, or collect, and not {kind}"),
        };
        let words = shlex::split(&text).context("a quote is not closed")?;
        let job = Self { name: name.to_owned(), command, text, words };
        job.check().map(|()| job)
    }

    /// Here a slip is seen by whoever made it, and no password gets as far as the listing.
    fn check(&self) -> Result<()> {
        let words =
            ["plumb", self.command].into_iter().chain(self.words.iter().map(String::as_str));
        let definition = CommandLine::command();
        let words = argv::normalize(&definition, words.map(OsString::from).collect());
        let matches = definition.try_get_matches_from(words).map_err(|error| {
            let text = error.to_string();
            let first_part =
                text.split("\n\n").next().unwrap_or_default().trim_start_matches("error: ");
            anyhow!(first_part.split_whitespace().collect::<Vec<_>>().join(" "))
        })?;
        let own = matches.subcommand().map_or(&matches, |(_, own)| own);
        ensure!(!own.contains_id("control"), "the daemon gives each session its --control");
        ensure!(!own.get_flag("wall"), "--wall takes no commands from a daemon");
        // The file's own quotes are gone by now, and the rest of a value would be run.
        ensure!(
            self.command == "record"
                || !own.contains_id("command")
                || self.words.iter().any(|it| it == "--"),
            "put -- before a command, and a value with spaces in 'single quotes'"
        );
        if let Some(Command::Collect(arguments)) = CommandLine::from_arg_matches(&matches)?.command
        {
            arguments.check()?;
        }
        Ok(())
    }
}
