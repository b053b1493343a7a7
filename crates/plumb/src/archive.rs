//! `plumb archive`

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use bzip2::Compression;
use bzip2::write::BzEncoder;
use clap::Args;
use plumb_symbols::CacheEntry;
use tar::{Builder, EntryType, Header};

use crate::input::{DEFAULT_FILE, Input, file_warnings};
use crate::output;
use crate::symbol_files::default_symbols;

#[derive(Args)]
pub struct Arguments {
    /// The recording. The archive is FILE.tar.bz2
    #[arg(value_name = "FILE", default_value = DEFAULT_FILE)]
    recording: PathBuf,
}

pub fn run(Arguments { recording }: Arguments) -> Result<()> {
    ensure!(
        recording != Path::new("-"),
        "the archive is named after the recording, so name a file"
    );
    let mut input = Input::open(&recording, default_symbols())?;
    let objects = input.sampled_objects()?;
    // That notes each one whose files are missing.
    objects.iter().for_each(|object| object.load_symbols());
    let mut entries: Vec<CacheEntry> =
        objects.iter().flat_map(|object| object.cache_entries()).collect();
    let mut seen = BTreeSet::new();
    entries.retain(|entry| {
        seen.insert(entry.link().map_or(entry.directory.clone(), |(link, _)| link))
    });
    output::warn(file_warnings(&input.objects));
    ensure!(!entries.is_empty(), "{} has no samples in any file that is here", input.name);

    let path = recording.with_added_extension("tar.bz2");
    output::replace(&path, |out| pack(&entries, out))
        .with_context(|| format!("cannot write {}", path.display()))?;
    output::say(format_args!(
        "wrote {0}; take it along with {1}, and there run: mkdir -p ~/.debug && tar xf {0} -C ~/.debug",
        path.display(),
        input.name
    ));
    Ok(())
}

fn pack(entries: &[CacheEntry], out: &mut dyn Write) -> io::Result<()> {
    let total =
        entries.iter().flat_map(|entry| &entry.files).map(|(_, bytes)| bytes.len() as u64).sum();
    let progress = output::progress_bar("packing".to_owned(), Some(total));
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
    let header = |kind, len: usize| {
        let mut header = Header::new_gnu();
        header.set_entry_type(kind);
        header.set_size(len as u64);
        header.set_mode(0o600);
        header.set_uid(0);
        header.set_gid(0);
        header.set_mtime(now);
        header
    };
    let mut archive = Builder::new(BzEncoder::new(out, Compression::fast()));
    for entry in entries {
        for (name, bytes) in &entry.files {
            let (path, contents) = (entry.directory.join(name), progress.wrap_read(&**bytes));
            archive.append_data(&mut header(EntryType::Regular, bytes.len()), path, contents)?;
        }
        if let Some((link, target)) = entry.link() {
            archive.append_link(&mut header(EntryType::Symlink, 0), link, target)?;
        }
    }
    archive.into_inner()?.finish().map(drop)
}
