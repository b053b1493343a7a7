//! The requests. A server's certificate is checked against the system's roots.

use std::io;
use std::time::Duration;

use ureq::config::ConfigBuilder;
use ureq::tls::{RootCerts, TlsConfig};
use ureq::typestate::AgentScope;

use crate::{Download, Error, Limits};

fn settings(connecting: Option<Duration>, whole: Option<Duration>) -> ConfigBuilder<AgentScope> {
    #[expect(deprecated, reason = "the provider that rustls prefers needs cmake to build")]
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::PlatformVerifier)
        .unversioned_rustls_crypto_provider(rustls::crypto::ring::default_provider().into());
    ureq::Agent::config_builder()
        .tls_config(tls.build())
        .user_agent(concat!("plumb/", env!("CARGO_PKG_VERSION")))
        .timeout_resolve(connecting)
        .timeout_connect(connecting)
        .timeout_global(whole)
}

impl From<ureq::Error> for Error {
    fn from(cause: ureq::Error) -> Self {
        match cause {
            ureq::Error::StatusCode(404) => Self::NotFound,
            ureq::Error::BodyExceedsLimit(_) => Self::TooLarge,
            ureq::Error::Io(cause) => cause.into(),
            cause => io::Error::other(cause).into(),
        }
    }
}

pub fn get(url: &str, limits: Limits) -> Result<Download, Error> {
    let settings = settings(limits.answer, limits.whole).timeout_recv_response(limits.answer);
    let body = ureq::Agent::from(settings.build()).get(url).call()?.into_body();
    let size = body.content_length();
    if size.is_some_and(|size| size > limits.bytes) {
        return Err(Error::TooLarge);
    }
    Ok((size, Box::new(body.into_with_config().limit(limits.bytes.saturating_add(1)).reader())))
}

pub struct Post<'a> {
    pub url: &'a str,
    pub parameters: &'a [(&'a str, &'a str)],
    pub headers: &'a [(&'a str, &'a str)],
    pub body: &'a [u8],
}

/// Returns the status and the answer. It follows no redirect, and a server that has connected may
/// take as long to answer as [`Limits::whole`] allows.
pub fn post(post: &Post<'_>, limits: Limits) -> Result<(u16, Vec<u8>), Error> {
    let settings =
        settings(limits.answer, limits.whole).http_status_as_error(false).max_redirects(0);
    let request = ureq::Agent::from(settings.build()).post(post.url);
    let request = (post.headers.iter()).fold(request, |it, (name, value)| it.header(*name, *value));
    let response = request.query_pairs(post.parameters.iter().copied()).send(post.body)?;
    let status = response.status().as_u16();
    Ok((status, response.into_body().into_with_config().limit(limits.bytes).read_to_vec()?))
}
