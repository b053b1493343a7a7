//! Continuous profiles: a host's store of Parquet files, ClickHouse, and queries of either.
//!
//! docs/fleet-formats.md describes what is stored.

mod batch;
pub mod clickhouse;
mod file;
mod keeper;
mod layout;
mod query;
mod store;
mod sums;
mod time;

use std::io;
use std::path::{Path, PathBuf};

pub use batch::{Batch, Frame, Header, Row, Stack};
pub use keeper::{Keeper, Outbox, Retention};
pub use query::{Condition, Label, Query};
pub use store::Store;
pub use sums::Sums;
pub use time::{in_utc, now, parse_seconds, parse_time};

/// Of the files and of the tables. Columns may be added within a version, and none is ever changed.
const VERSION: u8 = 1;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{}: {cause}", path.display())]
    File { path: PathBuf, cause: io::Error },
    #[error("{0}")]
    Damaged(String),
    #[error("it has profiles of version {0}, which need a later plumb")]
    LaterVersion(u8),
    /// Something that the user gave.
    #[error("{0}")]
    Refused(String),
    #[error("cannot reach the server: {0}")]
    Unreachable(plumb_http::Error),
    #[error("the server says: {0}")]
    Server(String),
}

impl Error {
    fn at(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::File { path: path.to_owned(), cause }
    }

    fn is_gone(&self) -> bool {
        matches!(self, Self::File { cause, .. } if cause.kind() == io::ErrorKind::NotFound)
    }
}

/// One that no other host will draw.
pub fn random_id() -> Result<u64, Error> {
    getrandom::u64().map_err(|cause| Error::Refused(format!("cannot get a random id: {cause}")))
}
