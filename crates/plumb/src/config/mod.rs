//! `plumb config`, and the settings that other commands take from it.

mod syntax;

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use anyhow::{Context, Result};
use clap::Args;
use plumb_model::text::printable;

use crate::output;
pub use syntax::Setting;

const SYSTEM_FILE: &str = "/etc/perfconfig";

#[derive(Args)]
pub struct Arguments {
    /// Print all settings, which is also the default
    #[arg(short, long, conflicts_with = "settings")]
    list: bool,
    /// Use only ~/.perfconfig
    #[arg(long, conflicts_with = "system")]
    user: bool,
    /// Use only /etc/perfconfig
    #[arg(long)]
    system: bool,
    /// A setting to print, or with a value to store
    #[arg(value_name = "SECTION.NAME[=VALUE]")]
    settings: Vec<String>,
}

fn user_file() -> Option<PathBuf> {
    Some(env::home_dir()?.join(".perfconfig"))
}

/// A later one takes precedence.
pub fn usual_files() -> Vec<PathBuf> {
    let is_wanted =
        |variable| env::var(variable).ok().and_then(|value| parse_flag(&value).ok()) != Some(true);
    let usual = [
        is_wanted("PERF_CONFIG_NOSYSTEM").then(|| SYSTEM_FILE.into()),
        user_file().filter(|_| is_wanted("PERF_CONFIG_NOGLOBAL")),
    ];
    env::var_os("PERF_CONFIG")
        .map_or_else(|| usual.into_iter().flatten().collect(), |only| vec![only.into()])
}

fn parse_flag(text: &str) -> Result<bool, &'static str> {
    match text.to_lowercase().as_str() {
        "true" | "yes" | "on" | "1" => Ok(true),
        "false" | "no" | "off" | "0" | "" => Ok(false),
        _ => Err("give true or false"),
    }
}

/// A file that is not there is empty.
fn read(path: &Path) -> Result<String> {
    match fs::read_to_string(path) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(String::new()),
        result => result.with_context(|| format!("cannot read {}", path.display())),
    }
}

pub fn settings_of(path: &Path) -> Result<Vec<Setting>> {
    syntax::parse(&read(path)?).with_context(|| format!("cannot use {}", path.display()))
}

/// The settings of all files. One that is wrong gets a warning, and is left out.
#[derive(Default)]
pub struct Config(Vec<Setting>);

impl Config {
    pub fn load() -> Self {
        let is_unreadable = |error: &anyhow::Error| {
            error
                .downcast_ref::<io::Error>()
                .is_some_and(|cause| cause.kind() == io::ErrorKind::PermissionDenied)
        };
        // After `su`, HOME can be another user's.
        let warn = |error: anyhow::Error| {
            output::warn((!is_unreadable(&error)).then(|| format!("{error:#}")))
        };
        Self(
            usual_files()
                .iter()
                .filter_map(|path| settings_of(path).map_err(warn).ok())
                .flatten()
                .collect(),
        )
    }

    pub fn text(&self, key: &str) -> Option<&str> {
        self.0.iter().rfind(|setting| setting.is(key)).map(|setting| setting.value.as_str())
    }

    pub fn parsed<T, E: Display>(
        &self,
        key: &str,
        parse: impl FnOnce(&str) -> Result<T, E>,
    ) -> Option<T> {
        let text = self.text(key)?;
        parse(text)
            .map_err(|cause| output::warn([format!("ignoring the setting {key}={text}: {cause}")]))
            .ok()
    }

    pub fn flag(&self, key: &str) -> Option<bool> {
        self.parsed(key, parse_flag)
    }

    pub fn path(&self, key: &str) -> Option<PathBuf> {
        let text = self.text(key).filter(|text| !text.is_empty())?;
        text.strip_prefix("~/")
            .map_or(Some(text.into()), |inside| Some(env::home_dir()?.join(inside)))
    }
}

pub fn run(arguments: Arguments) -> Result<()> {
    let files = match (arguments.user, arguments.system) {
        (true, _) => user_file().into_iter().collect(),
        (_, true) => vec![SYSTEM_FILE.into()],
        _ => usual_files(),
    };
    let load = || {
        files
            .iter()
            .map(|path| settings_of(path))
            .collect::<Result<Vec<_>>>()
            .map(|all| Config(all.concat()))
    };
    let show = |key: &str, value: &str| {
        output::print(format_args!("{}\n", printable(format!("{key}={value}").as_bytes())))
    };
    if arguments.settings.is_empty() {
        let Config(all) = load()?;
        let mut standing = all.iter().enumerate().filter(|(index, setting)| {
            !all[index + 1..].iter().any(|later| later.is(&setting.key))
        });
        return standing.try_for_each(|(_, setting)| show(&setting.key, &setting.value));
    }
    for word in &arguments.settings {
        let Some((key, value)) = word.split_once('=') else {
            syntax::split_key(word)?;
            load()?.text(word).map_or(Ok(()), |value| show(word, value))?;
            continue;
        };
        let path = files
            .last()
            .filter(|path| arguments.system || *path != Path::new(SYSTEM_FILE))
            .context("HOME is not set")?;
        let changed = syntax::set(&read(path)?, key, value)
            .with_context(|| format!("cannot change {}", path.display()))?;
        output::write_to(path, |out| out.write_all(changed.as_bytes()))?;
    }
    Ok(())
}
