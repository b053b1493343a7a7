//! The vendors' tables of events and metrics: Intel's, Arm's and perf's, each as it is published.

mod entries;
mod index;

use std::cell::OnceCell;
use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;

pub(crate) use entries::NamedEvent;
pub use entries::NamedMetric;
pub use index::{CpuId, Vendor};

const SHARED_FOLDER: &str = "/usr/share/plumb/pmu-events";
/// The largest that a vendor has is a tenth of it.
pub const LARGEST_TABLE: u64 = 64 << 20;

/// Where this user's tables are, and where `list --update` puts them.
pub fn own_table_folder() -> Option<PathBuf> {
    let named = |name| std::env::var_os(name).filter(|path| !path.is_empty()).map(PathBuf::from);
    let data = named("XDG_DATA_HOME").or_else(|| Some(std::env::home_dir()?.join(".local/share")));
    named("PLUMB_EVENT_TABLES").or(data.map(|data| data.join("plumb/pmu-events")))
}

#[derive(Default)]
pub(crate) struct Tables {
    pub events: Vec<NamedEvent>,
    pub metrics: Vec<NamedMetric>,
    /// The files that could not be used, and why.
    pub problems: Vec<String>,
}

/// Most commands need no table, so they are read at the first name that nothing else knows.
pub(crate) struct LazyTables {
    pub sysfs: PathBuf,
    loaded: OnceCell<Tables>,
}

impl LazyTables {
    pub fn new(sysfs: PathBuf) -> Self {
        Self { sysfs, loaded: OnceCell::new() }
    }

    pub fn get(&self) -> &Tables {
        self.loaded.get_or_init(|| {
            let mut tables = Tables::default();
            let named = std::env::var_os("PLUMB_EVENT_TABLES").filter(|it| !it.is_empty());
            let missing = named.map(PathBuf::from).filter(|folder| !folder.is_dir());
            tables.problems.extend(missing.map(|it| {
                format!("PLUMB_EVENT_TABLES names {}, which is no directory", it.display())
            }));
            let Some(cpu) = CpuId::of_machine(&self.sysfs) else { return tables };
            let mut folders = own_table_folder().into_iter().chain([SHARED_FOLDER.into()]);
            let found = folders.find_map(|folder| {
                Some(index::files_for(&cpu, &folder)).filter(|it| !it.is_empty())
            });
            for file in found.unwrap_or_default() {
                let standard: Vec<Value> =
                    file.standard.iter().filter_map(|path| read(path).ok()).collect();
                match read(&file.path) {
                    Ok(table) => entries::absorb(&table, &file, &standard, &mut tables),
                    Err(cause) => {
                        tables.problems.push(format!("cannot use {}: {cause}", file.path.display()))
                    }
                }
            }
            tables
        })
    }
}

fn read(path: &Path) -> std::io::Result<Value> {
    if path.metadata()?.len() > LARGEST_TABLE {
        return Err(std::io::Error::other("it is larger than 64 MB"));
    }
    Ok(serde_json::from_str(fs::read_to_string(path)?.trim_start_matches('\u{feff}'))?)
}
