//! Finds a program as a shell would.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use rustix::fs::Access;

pub fn find_program(name: &OsStr) -> Option<PathBuf> {
    if name.as_encoded_bytes().contains(&b'/') {
        return Some(PathBuf::from(name)).filter(|path| path.exists());
    }
    let path = std::env::var_os("PATH").unwrap_or_else(|| "/bin:/usr/bin".into());
    let mut candidates =
        std::env::split_paths(&path).map(|directory| Path::new(".").join(directory).join(name));
    candidates.find(|path| path.is_file() && rustix::fs::access(path, Access::EXEC_OK).is_ok())
}
