//! `plumb completions` and `plumb man`, which both come from the definitions of the flags.

use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::{Args, Command, CommandFactory};
use clap_complete::Shell;
use clap_mangen::Man;
use plumb_sys::files;

use crate::argv::is_called_as;
use crate::{CommandLine, output};

#[derive(Args)]
pub struct CompletionArguments {
    /// The shell that the script is for
    shell: Shell,
}

#[derive(Args)]
pub struct ManArguments {
    /// Where to put the pages
    directory: PathBuf,
}

pub fn completions(CompletionArguments { shell }: CompletionArguments) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(
        shell,
        &mut CommandLine::command(),
        if is_called_as("perf") { "perf" } else { "plumb" },
        &mut script,
    );
    output::write_to(Path::new("-"), |out| out.write_all(&script))
}

pub fn man(ManArguments { directory }: ManArguments) -> Result<()> {
    let mut plumb = CommandLine::command().disable_help_subcommand(true);
    plumb.build();
    let written =
        files::create_directory(&directory, 0o777).and_then(|()| write_pages(&plumb, &directory));
    written.with_context(|| format!("cannot write the pages in {}", directory.display()))
}

/// The library would create the files itself, and follow any link.
fn write_pages(command: &Command, directory: &Path) -> io::Result<()> {
    // Its own synopsis would list every flag, as if none took a value.
    let usage = command.clone().render_usage().to_string().replacen("Usage: ", "", 1);
    let page = Man::new(command.clone().override_usage(usage));
    page.render(&mut files::create(&directory.join(page.get_filename()))?)?;
    let mut shown = command.get_subcommands().filter(|inner| !inner.is_hide_set());
    shown.try_for_each(|inner| write_pages(inner, directory))
}
