//! ClickHouse, through its HTTP interface. The SQL is the same for every release since 18.16.
//!
//! Each attempt to send a batch has a random `delivery`. Its samples go first, and count only once
//! its row of `batches` is there; of a batch's deliveries, a query takes the last.

mod binary;
mod schema;
mod select;
mod ship;

use std::io::Write;
use std::path::Path;
use std::time::Duration;
use std::{env, fs};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use flate2::Compression;
use flate2::write::GzEncoder;
use plumb_http::{Limits, Post};
use plumb_model::text::printable;

use crate::Error;
pub use ship::Shipper;

/// Each with the scheme and the port that it stands for.
const SCHEMES: [(&str, &str, u16); 2] =
    [("clickhouse://", "http", 8123), ("clickhouses://", "https", 8443)];
const CONNECTING: Duration = Duration::from_secs(10);
const INSERTING: Duration = Duration::from_secs(120);
const LONGEST_COMPLAINT: usize = 600;
const LARGEST_ANSWER: u64 = 2 << 30;

pub struct Server {
    /// As it was given. It holds no secret.
    pub name: String,
    url: String,
    database: String,
}

fn is_identifier(name: &str) -> bool {
    name.starts_with(|first: char| !first.is_ascii_digit())
        && name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_')
}

impl Server {
    /// Also if its scheme is wrong, so that it is refused without being repeated.
    pub fn is_named_by(text: &str) -> bool {
        let scheme = text.split_once("://").map(|(scheme, _)| scheme);
        scheme.is_some_and(|it| {
            !it.is_empty() && it.chars().all(|letter| letter.is_ascii_alphabetic())
        })
    }

    /// No error repeats `text`, which may hold a password.
    pub fn new(text: &str) -> Result<Self, Error> {
        let refuse = |advice: &str| Err(Error::Refused(advice.to_owned()));
        if text.contains(['@', '?']) {
            return refuse(
                "a server's address takes no credentials or parameters; set CLICKHOUSE_USER, and CLICKHOUSE_PASSWORD or CLICKHOUSE_PASSWORD_FILE",
            );
        }
        let form = "a server is clickhouse://HOST[:PORT][/DATABASE], or with TLS clickhouses://";
        let parts = SCHEMES
            .iter()
            .find_map(|(prefix, scheme, port)| Some((text.strip_prefix(prefix)?, scheme, port)));
        let Some((rest, scheme, usual_port)) = parts else { return refuse(form) };
        let (place, database) = rest.split_once('/').unwrap_or((rest, ""));
        let database = if database.is_empty() { "plumb" } else { database };
        let (host, port) = match place.rsplit_once(':').filter(|_| !place.ends_with(']')) {
            Some((host, port)) => (host, port.parse().ok()),
            None => (place, Some(*usual_port)),
        };
        let is_host = |letter: char| letter.is_ascii_alphanumeric() || "-_.:[]".contains(letter);
        match port {
            _ if !is_identifier(database) => {
                refuse("a database's name has letters, digits and underscores")
            }
            Some(port) if !host.is_empty() && host.chars().all(is_host) => Ok(Self {
                name: text.to_owned(),
                url: format!("{scheme}://{host}:{port}/"),
                database: database.to_owned(),
            }),
            _ => refuse(form),
        }
    }

    fn table(&self, name: &str) -> String {
        format!("`{}`.{name}", self.database)
    }

    fn ask(&self, sql: &str) -> Result<Vec<u8>, Error> {
        // Otherwise an error could follow half an answer, and a status of success.
        self.post(&[("wait_end_of_query", "1")], sql.as_bytes(), None)
    }

    fn insert(&self, table: &str, columns: &str, rows: &[u8]) -> Result<(), Error> {
        let sql = format!("INSERT INTO {} ({columns}) FORMAT RowBinary", self.table(table));
        // Otherwise a Distributed table answers before its shards have the rows.
        let settings = [("query", &*sql), ("insert_distributed_sync", "1")];
        if rows.is_empty() { Ok(()) } else { self.post(&settings, rows, Some(INSERTING)).map(drop) }
    }

    fn post(
        &self,
        parameters: &[(&str, &str)],
        body: &[u8],
        whole: Option<Duration>,
    ) -> Result<Vec<u8>, Error> {
        let mut packed = GzEncoder::new(Vec::new(), Compression::fast());
        let body = (packed.write_all(body).and_then(|()| packed.finish()))
            .map_err(|cause| Error::Unreachable(cause.into()))?;
        let authorization = authorization()?;
        let mut headers = vec![("Content-Encoding", "gzip")];
        headers.extend(authorization.as_deref().map(|value| ("Authorization", value)));
        let limits = Limits { answer: Some(CONNECTING), whole, bytes: LARGEST_ANSWER };
        let request = Post { url: &self.url, parameters, headers: &headers, body: &body };
        match plumb_http::post(&request, limits).map_err(Error::Unreachable)? {
            (200, answer) => Ok(answer),
            (status, answer) => Err(explain(status, &answer)),
        }
    }
}

/// The file is read each time, so that a new password needs no restart.
fn authorization() -> Result<Option<String>, Error> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty());
    let password = match (variable("CLICKHOUSE_PASSWORD_FILE"), variable("CLICKHOUSE_PASSWORD")) {
        (Some(path), _) => {
            let text = fs::read_to_string(&path).map_err(Error::at(Path::new(&path)))?;
            Some(text.trim_start_matches('\u{feff}').trim_matches(['\r', '\n']).into())
        }
        (None, password) => password,
    };
    let user = variable("CLICKHOUSE_USER").or(password.as_ref().map(|_| "default".into()));
    Ok(user.map(|user| {
        let pair = [user, password.unwrap_or_default()].join(":".as_ref());
        format!("Basic {}", BASE64_STANDARD.encode(pair.as_encoded_bytes()))
    }))
}

fn explain(status: u16, answer: &[u8]) -> Error {
    let answer = String::from_utf8_lossy(&answer[..answer.len().min(LONGEST_COMPLAINT)]);
    let text = printable(answer.split_whitespace().collect::<Vec<_>>().join(" ").as_bytes());
    let code = text.strip_prefix("Code: ").and_then(|rest| rest.split([',', '.']).next());
    let advice = match code {
        Some("60" | "81") => "; `plumb store create` makes the tables".to_owned(),
        Some("192" | "193" | "194" | "516") => {
            "; check CLICKHOUSE_USER, and CLICKHOUSE_PASSWORD or CLICKHOUSE_PASSWORD_FILE"
                .to_owned()
        }
        Some(_) => String::new(),
        None => format!(" (status {status}); is that the port of ClickHouse's HTTP interface?"),
    };
    Error::Server(text + &advice)
}
