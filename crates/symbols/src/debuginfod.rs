//! Fetches files by build id from the servers that `DEBUGINFOD_URLS` names.

use std::env;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use plumb_http::{Error, Limits};
use plumb_model::BuildId;
use tempfile::NamedTempFile;

use crate::image::Image;
use crate::objects::Environment;

/// For a server to connect, and again to answer, unless `DEBUGINFOD_TIMEOUT` says otherwise.
const ANSWER_SECONDS: u64 = 10;
/// For a whole file, unless `DEBUGINFOD_MAXTIME` says otherwise.
const DOWNLOAD_SECONDS: u64 = 300;
const MAX_FILE_SIZE: u64 = 16 << 30;
/// An empty file in the cache says, for this long, that no server has it.
const MISS_LIFETIME: Duration = Duration::from_secs(600);

/// Given a download's name, size and bytes, returns the bytes in a way that shows their progress.
pub type ShowProgress = fn(&str, Option<u64>, Box<dyn Read>) -> Box<dyn Read>;

#[derive(Clone, Copy)]
pub(crate) enum Artifact {
    Executable,
    DebugInfo,
}

impl Artifact {
    fn name(self) -> &'static str {
        match self {
            Self::Executable => "executable",
            Self::DebugInfo => "debuginfo",
        }
    }
}

struct Server {
    url: String,
    /// One that fails costs its time limit once, and is not asked again.
    has_failed: AtomicBool,
}

pub struct Debuginfod {
    servers: Vec<Server>,
    /// Shared with every other client.
    cache: PathBuf,
    limits: Limits,
    show_progress: ShowProgress,
}

impl Debuginfod {
    /// `None` unless `DEBUGINFOD_URLS` names a server.
    pub fn from_environment(show_progress: ShowProgress) -> Option<Self> {
        let urls = env::var("DEBUGINFOD_URLS").ok()?;
        // Words such as `ima:enforcing` are settings for elfutils' client.
        let urls = urls.split_whitespace().filter(|url| !url.starts_with("ima:"));
        let server = |url: &str| Server {
            url: format!(
                "{}{}",
                if url.contains("://") { "" } else { "http://" },
                url.trim_end_matches('/')
            ),
            has_failed: AtomicBool::new(false),
        };
        let servers = Some(urls.map(server).collect::<Vec<_>>()).filter(|all| !all.is_empty())?;

        let path = |name| env::var_os(name).filter(|path| !path.is_empty()).map(PathBuf::from);
        let caches = path("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache")));
        let cache =
            path("DEBUGINFOD_CACHE_PATH").or(caches.map(|all| all.join("debuginfod_client")))?;

        let number = |name, default| {
            env::var(name).ok().and_then(|text| text.parse().ok()).unwrap_or(default)
        };
        // As in other clients, zero means no limit.
        let limit = |name, default| {
            Some(number(name, default))
                .filter(|limit| (1..1 << 32).contains(limit))
                .map(Duration::from_secs)
        };
        let max_size =
            Some(number("DEBUGINFOD_MAXSIZE", 0)).filter(|size| *size > 0).unwrap_or(MAX_FILE_SIZE);
        let limits = Limits {
            answer: limit("DEBUGINFOD_TIMEOUT", ANSWER_SECONDS),
            whole: limit("DEBUGINFOD_MAXTIME", DOWNLOAD_SECONDS),
            bytes: max_size,
        };
        Some(Self { servers, cache, limits, show_progress })
    }

    fn fetch(
        &self,
        id: BuildId,
        artifact: Artifact,
        name: &str,
        environment: &Environment,
    ) -> Option<Image> {
        let directory = self.cache.join(id.to_string());
        let path = directory.join(artifact.name());
        let is_recent_miss = path.metadata().is_ok_and(|file| {
            let age = file.modified().ok().and_then(|time| time.elapsed().ok());
            file.len() == 0 && age.is_none_or(|age| age < MISS_LIFETIME)
        });
        match environment.open_matching(&path, Some(id)) {
            Ok(cached) => return Some(cached),
            Err(_) if is_recent_miss => return None,
            Err(_) => {}
        }
        if let Err(cause) = plumb_sys::files::create_directory(&directory, 0o777) {
            let cache = self.cache.display();
            environment
                .note(format!("cannot download into {cache}: {cause}; set DEBUGINFOD_CACHE_PATH"));
            return None;
        }
        let mut misses = 0;
        for server in
            self.servers.iter().filter(|server| !server.has_failed.load(Ordering::Relaxed))
        {
            let url = format!("{}/buildid/{id}/{}", server.url, artifact.name());
            let stored = self.download(&url, name, &directory).and_then(|file| {
                environment.open_matching(file.path(), Some(id))?;
                file.persist(&path).map_err(io::Error::from)?;
                Ok(Image::open(&path)?)
            });
            match stored {
                Ok(image) => return Some(image),
                Err(Error::NotFound) => misses += 1,
                Err(Error::TooLarge) => {
                    environment.note(format!(
                        "not downloading {name}: it is larger than DEBUGINFOD_MAXSIZE"
                    ));
                }
                Err(cause) => {
                    server.has_failed.store(true, Ordering::Relaxed);
                    // A URL can hold a password.
                    let host = server.url.rsplit('@').next().unwrap_or_default();
                    environment.note(format!(
                        "cannot get {name} from the debuginfod server {host}: {cause}"
                    ));
                }
            }
        }
        if misses == self.servers.len() {
            // Failing to remember the miss only costs another request.
            let _ = plumb_sys::files::create(&path);
        }
        None
    }

    fn download(&self, url: &str, name: &str, directory: &Path) -> Result<NamedTempFile, Error> {
        let (size, bytes) = plumb_http::get(url, self.limits)?;
        let mut file = NamedTempFile::new_in(directory)?;
        io::copy(&mut (self.show_progress)(name, size, bytes), &mut file)?;
        Ok(file)
    }
}

impl Environment {
    /// `name` is what messages call the file.
    pub fn download(&self, id: BuildId, artifact: Artifact, name: &str) -> Option<Image> {
        self.options.debuginfod.as_ref()?.fetch(id, artifact, name, self)
    }
}
