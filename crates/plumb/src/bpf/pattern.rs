//! From a pattern such as `c:mall*` to the functions that it names.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use plumb_bpf::tools::{Functions, Measure, find_library, find_mapped};
use plumb_model::text::base_name;
use plumb_symbols::Objects;
use plumb_sys::procfs::living_thread;

use super::flags::{FunctionFlags, RunFlags};
use crate::output::printable_path;
use crate::programs::find_program;
use crate::symbol_files::default_symbols;
use crate::target::TaskArguments;

pub struct Chosen {
    pub functions: Functions,
    /// `None` for the kernel.
    pub file: Option<PathBuf>,
}

/// The file's name, unless it is the kernel, and the function's.
fn split(pattern: &str) -> Result<(Option<&str>, &str)> {
    let parts: Vec<_> = pattern.splitn(3, ':').collect();
    Ok(match parts[..] {
        ["t", _, _] => {
            bail!("tracepoints are not supported here: use `plumb stat -e {}`", &pattern[2..])
        }
        ["u", _, _] => bail!("SDT markers are not supported here: count them with `plumb stat -e`"),
        ["p", "", name] => (None, name),
        ["p", file, name] => (Some(file), name),
        _ => pattern.split_once(':').map_or((None, pattern), |(file, name)| (Some(file), name)),
    })
}

/// The one file that `find` gives for the running targets.
fn shared_file(
    target: &TaskArguments,
    find: impl Fn(i32) -> Option<PathBuf>,
) -> Result<Option<PathBuf>> {
    let mut found =
        target.pid.iter().chain(&target.tid).filter_map(|id| Some((id, find(living_thread(*id))?)));
    let Some((first, path)) = found.next() else { return Ok(None) };
    let identity = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
    match found.find(|(_, other)| identity(other) != identity(&path)) {
        Some((other, _)) => bail!(
            "the pattern names one file for {first} and another for {other}; watch each with a run of its own"
        ),
        None => Ok(Some(path)),
    }
}

fn locate(file: &str, target: &TaskArguments) -> Result<PathBuf> {
    if file.is_empty() {
        let running = shared_file(target, |id| Some(format!("/proc/{id}/exe").into()))?;
        return match (running, target.command.first()) {
            (Some(program), _) => Ok(program),
            (None, Some(name)) => find_program(name).with_context(|| {
                format!("cannot run '{}': there is no such program", name.display())
            }),
            (None, None) => bail!("name a file before the colon, or give -p or a command"),
        };
    }
    let mapped = shared_file(target, |id| find_mapped(id, file))?;
    if file.contains('/') {
        return Ok(mapped.unwrap_or_else(|| file.into()));
    }
    let command = target.command.first().filter(|word| base_name(&word.to_string_lossy()) == file);
    (mapped.or_else(|| find_program(command?)))
        .or_else(|| find_library(file))
        .or_else(|| find_program(file.as_ref()))
        .with_context(|| format!("there is no library or program '{file}': give its path"))
}

pub fn choose(flags: &FunctionFlags, run: &RunFlags, measure: Measure) -> Result<Chosen> {
    let (file, name) = split(&flags.pattern)?;
    ensure!(!name.is_empty(), "the pattern '{}' names no function", flags.pattern);
    let matches: Box<dyn Fn(&str) -> bool> = if flags.regexp {
        let regex = regex_lite::Regex::new(name)
            .with_context(|| format!("'{name}' is not a regular expression"))?;
        Box::new(move |function| regex.is_match(function))
    } else {
        // Brackets are part of many names, and so is the star of Go's `(*Type).Method`.
        let is_glob = name.contains(['*', '?']);
        let glob = glob::Pattern::new(&name.replace('[', "[[]").replace("(*", "([*]"))
            .ok()
            .filter(|_| is_glob);
        Box::new(move |function| {
            function == name || glob.as_ref().is_some_and(|glob| glob.matches(function))
        })
    };
    let file = file.map(|file| locate(file, &run.target)).transpose()?;
    let functions = match &file {
        None => Functions::of_kernel(&matches, measure)?.with_context(|| {
            format!("the kernel has no function '{name}'; for a program's, write FILE:{name}")
        })?,
        Some(path) => {
            let objects = Objects::new(default_symbols());
            Functions::of_file(&objects, path, &matches, measure)?.with_context(|| {
                let path = printable_path(path);
                format!(
                    "{path} has no function '{name}'; it may be inlined, stripped, or in a library"
                )
            })?
        }
    };
    Ok(Chosen { functions, file })
}

#[cfg(test)]
mod tests {
    use super::split;

    #[test]
    fn only_the_first_colon_ends_the_file() {
        for (pattern, parts) in [
            ("vfs_*", (None, "vfs_*")),
            ("p::vfs_read", (None, "vfs_read")),
            ("p:c:malloc", (Some("c"), "malloc")),
            ("./server:net::send", (Some("./server"), "net::send")),
            (":main", (Some(""), "main")),
        ] {
            assert_eq!(split(pattern).unwrap(), parts);
        }
    }
}
