//! Sends signed requests, with the machine's proxy variables and root certificates.

use std::error::Error;
use std::time::Duration;

use reqwest::redirect::{Attempt, Policy};
use reqwest::{Client, Method, RequestBuilder, Response};
use stado_model::{SignedRequest, is_loopback};
use tokio::sync::OnceCell;

use super::RemoteError;
use super::retry::Failure;
use crate::data::transfer::TransferError;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
const MAX_REDIRECTS: usize = 10;
const USER_AGENT: &str = concat!("stado/", env!("CARGO_PKG_VERSION"));
/// How long a transfer may move no byte.
pub(super) const STALL_TIMEOUT: Duration = Duration::from_mins(1);

/// Each client is built on first use, since that fails on a machine without root certificates.
#[derive(Default)]
pub struct Http {
    tls: OnceCell<Client>,
    plain: OnceCell<Client>,
}

impl Http {
    pub async fn request(
        &self,
        method: Method,
        signed: &SignedRequest,
    ) -> Result<RequestBuilder, TransferError> {
        let is_plain = signed.url.starts_with("http:");
        let client = if is_plain { &self.plain } else { &self.tls };
        let client = client.get_or_try_init(|| super::blocking(move || build(is_plain))).await?;
        let mut request = client.request(method, &signed.url);
        for (name, value) in &signed.headers {
            request = request.header(name, value);
        }
        Ok(request)
    }
}

fn build(is_plain: bool) -> std::io::Result<Client> {
    // With HTTP/2, all the requests would share one connection.
    let builder = Client::builder().http1_only().no_gzip().no_brotli().no_deflate().no_zstd();
    let builder = builder.connect_timeout(CONNECT_TIMEOUT).user_agent(USER_AGENT).referer(false);
    let builder = builder.redirect(Policy::custom(follow));
    // Plain HTTP is accepted only on loopback.
    let builder = if is_plain { builder.no_proxy().tls_certs_only([]) } else { builder };
    builder.build().map_err(|error| {
        std::io::Error::other(format!(
            "cannot use TLS ({}); install the machine's root certificates (ca-certificates)",
            root_cause(&error)
        ))
    })
}

/// A redirect never leaves TLS or loopback for plain HTTP.
fn follow(attempt: Attempt) -> reqwest::redirect::Action {
    let was_plain = attempt.previous().iter().all(|url| url.scheme() == "http");
    let is_safe = attempt.url().scheme() == "https" || (was_plain && is_loopback(attempt.url()));
    match is_safe && attempt.previous().len() <= MAX_REDIRECTS {
        true => attempt.follow(),
        false => attempt.stop(),
    }
}

/// Classifies a response that is not a success.
pub(super) fn refusal(signed: &SignedRequest, response: &Response) -> Failure {
    let location = signed.location().to_owned();
    match response.status().as_u16() {
        // Google answers 400 to a URL that has expired.
        status @ (400 | 401 | 403) => {
            Failure::Expired(RemoteError::Refused { location, status }.into())
        }
        404 | 410 => Failure::Final(RemoteError::Missing(location).into()),
        status @ (408 | 409 | 429 | 500 | 502..) => {
            Failure::Outage(RemoteError::Unavailable { location, status }.into())
        }
        status => Failure::Final(RemoteError::Refused { location, status }.into()),
    }
}

/// The URL is left out of the message, since its query is a secret.
pub(super) fn network_failure(signed: &SignedRequest, error: reqwest::Error) -> Failure {
    cut(signed, &root_cause(&error.without_url()).to_string())
}

pub(super) fn stalled(signed: &SignedRequest) -> Failure {
    cut(signed, "the transfer has stalled")
}

pub(super) fn cut(signed: &SignedRequest, cause: &str) -> Failure {
    let location = signed.location().to_owned();
    Failure::Outage(TransferError::Unreachable { location, cause: cause.to_owned() })
}

pub(super) fn header<'a>(response: &'a Response, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

fn root_cause(error: &reqwest::Error) -> &(dyn Error + 'static) {
    let mut cause: &(dyn Error + 'static) = error;
    while let Some(source) = cause.source() {
        cause = source;
    }
    cause
}
