//! The directory that `operf` writes, and that `opreport` and `opannotate` read.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::Args;
use glob::Pattern;
use plumb_model::text::base_name;
use plumb_symbols::SymbolOptions;

use crate::input::{DEFAULT_FILE, Input};
use crate::report::parse_percent;
use crate::symbol_files::default_symbols;

pub const DEFAULT_DIRECTORY: &str = "oprofile_data";
/// A link to the kernel's image, if `operf` was given one.
pub const KERNEL_LINK: &str = "vmlinux";

#[derive(Args)]
pub struct Choice {
    /// Only these programs or libraries, by name or path; * matches any text [default: all]
    #[arg(value_name = "IMAGE")]
    images: Vec<String>,
    /// The directory that operf wrote, or any recording
    #[arg(long, value_name = "PATH", default_value = DEFAULT_DIRECTORY)]
    session_dir: PathBuf,
    /// Look for the recorded files under this directory
    #[arg(short = 'R', long, value_name = "DIR")]
    root: Option<PathBuf>,
    /// Only these symbols
    #[arg(short, long, value_name = "NAMES", value_delimiter = ',')]
    include_symbols: Vec<Pattern>,
    /// Not these symbols
    #[arg(short, long, value_name = "NAMES", value_delimiter = ',')]
    exclude_symbols: Vec<Pattern>,
    /// Leave out what has a lower percentage of the samples
    #[arg(short, long, value_name = "PERCENT", default_value = "0", value_parser = |text: &str| parse_percent(text.trim_end_matches('%')))]
    pub threshold: f64,
}

impl Choice {
    pub fn open(&self) -> Result<Input> {
        ensure!(
            self.session_dir.exists(),
            "there is no {}; run `plumb operf COMMAND`, or name another with --session-dir",
            self.session_dir.display()
        );
        let recording = Some(self.session_dir.join(DEFAULT_FILE)).filter(|file| file.exists());
        let symbols = SymbolOptions {
            symfs: self.root.clone(),
            vmlinux: self.vmlinux(),
            ..default_symbols()
        };
        Input::open(recording.as_ref().unwrap_or(&self.session_dir), symbols)
    }

    fn vmlinux(&self) -> Option<PathBuf> {
        self.session_dir.join(KERNEL_LINK).canonicalize().ok()
    }

    /// OProfile's name for the kernel's image.
    pub fn kernel(&self) -> String {
        self.vmlinux().map_or("kallsyms".to_owned(), |path| crate::output::printable_path(&path))
    }

    pub fn filter(&self) -> Result<Filter<'_>> {
        let pattern = |image: &String| {
            let image = image.strip_prefix("image:").unwrap_or(image);
            let path = std::fs::canonicalize(image).ok().filter(|_| image.contains('/'));
            let text =
                path.map_or(image.to_owned(), |path| Pattern::escape(&path.to_string_lossy()));
            Pattern::new(&text).with_context(|| format!("'{image}' is no pattern"))
        };
        Ok(Filter { choice: self, images: self.images.iter().map(pattern).collect::<Result<_>>()? })
    }
}

pub struct Filter<'a> {
    choice: &'a Choice,
    images: Vec<Pattern>,
}

impl Filter<'_> {
    /// As in OProfile, naming a program chooses its libraries too.
    pub fn accepts_image(&self, path: &str, program: Option<&str>) -> bool {
        // The kernel keeps 15 bytes of a program's name.
        let is_program = |image: &Pattern| {
            let name = base_name(image.as_str());
            program.is_some_and(|program| name.get(..15).unwrap_or(name) == program)
        };
        let is_it = |image: &Pattern| {
            image.matches(path) || image.matches(base_name(path)) || is_program(image)
        };
        self.images.is_empty() || self.images.iter().any(is_it)
    }

    pub fn accepts_symbol(&self, name: &str) -> bool {
        let is_in = |patterns: &[Pattern]| {
            patterns.iter().any(|it| it.as_str() == name || it.matches(name))
        };
        let Choice { include_symbols, exclude_symbols, .. } = self.choice;
        (include_symbols.is_empty() || is_in(include_symbols)) && !is_in(exclude_symbols)
    }
}
