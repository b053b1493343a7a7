//! The flags that say where names come from.

use std::io::Read;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::Args;
use plumb_symbols::{Debuginfod, SymbolOptions};

use crate::output;

#[derive(Args, Clone, Default)]
pub struct SymbolFiles {
    /// Look for the recorded files under this directory
    #[arg(long, value_name = "DIR")]
    symfs: Option<PathBuf>,
    #[command(flatten)]
    pub kernel: KernelFiles,
}

#[derive(Args, Clone, Default)]
pub struct KernelFiles {
    /// Name kernel code from this copy of /proc/kallsyms
    #[arg(long, value_name = "FILE")]
    kallsyms: Option<PathBuf>,
    /// Take the kernel's names, lines and code from this image
    #[arg(short = 'k', long, value_name = "FILE")]
    pub vmlinux: Option<PathBuf>,
}

/// The usual places, and the servers that the user has named.
pub fn default_symbols() -> SymbolOptions {
    let show_progress = |name: &str, size, bytes| -> Box<dyn Read> {
        Box::new(output::progress_bar(format!("downloading {name}"), size).wrap_read(bytes))
    };
    SymbolOptions {
        debuginfod: Debuginfod::from_environment(show_progress),
        ..SymbolOptions::default()
    }
}

fn checked(flag: &str, path: &Option<PathBuf>, is_directory: bool) -> Result<Option<PathBuf>> {
    let Some(path) = path else { return Ok(None) };
    let found = path.metadata().with_context(|| format!("cannot use {flag} {}", path.display()))?;
    let wanted = if is_directory { "directory" } else { "file" };
    ensure!(
        found.is_dir() == is_directory,
        "{flag} needs a {wanted}, which {} is not",
        path.display()
    );
    Ok(Some(path.clone()))
}

impl SymbolFiles {
    pub fn flags(&self) -> [(&'static str, &Option<PathBuf>); 3] {
        let KernelFiles { kallsyms, vmlinux } = &self.kernel;
        [("--symfs", &self.symfs), ("--kallsyms", kallsyms), ("--vmlinux", vmlinux)]
    }

    pub fn is_empty(&self) -> bool {
        self.flags().iter().all(|(_, path)| path.is_none())
    }

    pub fn options(&self) -> Result<SymbolOptions> {
        let symfs = checked("--symfs", &self.symfs, true)?;
        self.kernel.added_to(SymbolOptions { symfs, ..default_symbols() })
    }
}

impl KernelFiles {
    pub fn added_to(&self, options: SymbolOptions) -> Result<SymbolOptions> {
        let kallsyms = checked("--kallsyms", &self.kallsyms, false)?;
        Ok(SymbolOptions {
            kallsyms,
            vmlinux: checked("--vmlinux", &self.vmlinux, false)?,
            ..options
        })
    }
}
