//! `plumb install-links`

use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Args;

use crate::output;
use crate::programs::find_program;

const TOOLS: [&str; 3] = ["perf", "strace", "ltrace"];

#[derive(Args)]
pub struct Arguments {
    /// Where to put them. Nothing that is there is replaced
    #[arg(value_name = "DIR")]
    directory: PathBuf,
}

pub fn run(Arguments { directory }: Arguments) -> Result<()> {
    let program = env::current_exe()?;
    let is_plumb = |path: &Path| path.canonicalize().is_ok_and(|real| real == program);
    let mut links = TOOLS.map(|tool| directory.join(tool)).to_vec();
    links.retain(|link| !is_plumb(link));
    for link in &links {
        let is_free = link.symlink_metadata().is_err();
        ensure!(
            is_free,
            "{} is there already; remove it, or name another directory",
            link.display()
        );
    }
    let made = plumb_sys::files::create_directory(&directory, 0o777).and_then(|()| {
        links.iter().try_for_each(|link| std::os::unix::fs::symlink(&program, link))
    });
    made.with_context(|| format!("cannot make the links in {}", directory.display()))?;

    let is_run = |tool: &&str| find_program(tool.as_ref()).is_some_and(|first| is_plumb(&first));
    let (directory, tools) = (directory.display(), TOOLS.join(", "));
    output::say(match TOOLS.iter().all(is_run) {
        true => format!("{tools} now run plumb"),
        false => format!("{directory} has {tools}; put it first in PATH to use them"),
    });
    Ok(())
}
