//! An HTTP client. Without the feature `client`, every download fails and says so.

use std::io::{self, Read};
use std::time::Duration;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the server does not have it")]
    NotFound,
    #[error("it is larger than the limit")]
    TooLarge,
    #[error(transparent)]
    Io(#[from] io::Error),
}

#[derive(Clone, Copy)]
pub struct Limits {
    /// For a server to connect, and again to answer.
    pub answer: Option<Duration>,
    pub whole: Option<Duration>,
    pub bytes: u64,
}

/// A file's size, if the server tells it, and its bytes.
pub type Download = (Option<u64>, Box<dyn Read>);

#[cfg(not(feature = "client"))]
pub fn get(_url: &str, _limits: Limits) -> Result<Download, Error> {
    Err(io::Error::other("this plumb was built without the feature http").into())
}

#[cfg(feature = "client")]
mod client;
#[cfg(feature = "client")]
pub use client::{Post, get, post};
