//! The coordinator's own requests. Redirects are left to the caller, who knows what may follow them.

use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use reqwest::header::{CONTENT_LENGTH, LOCATION};
use reqwest::{Client, Method, RequestBuilder, Response, StatusCode};
use stado_model::is_loopback;
use tokio::sync::OnceCell;
use url::Url;

use crate::error::Answer;
use crate::{Problem, Result};

pub(crate) const MAX_REDIRECTS: usize = 10;
const MAX_BODY_BYTES: usize = 32 << 20;
/// How long a server may be silent.
const READ_TIMEOUT: Duration = Duration::from_mins(1);
const USER_AGENT: &str = concat!("stado/", env!("CARGO_PKG_VERSION"));

/// Each client is built on first use, since that fails on a host without root certificates.
#[derive(Default)]
pub(crate) struct Http {
    tls: OnceCell<Client>,
    plain: OnceCell<Client>,
}

impl Http {
    pub async fn request(&self, method: Method, url: &str) -> Result<RequestBuilder> {
        let is_plain = url.starts_with("http:");
        let build = async || {
            let builder = stado_store::http_client(is_plain);
            builder.read_timeout(READ_TIMEOUT).user_agent(USER_AGENT).build()
        };
        let client = if is_plain { &self.plain } else { &self.tls };
        Ok(client.get_or_try_init(build).await?.request(method, url))
    }
}

/// Sends a request that is safe to repeat. Callers retry later themselves, so it fails quickly.
pub(crate) async fn send(request: RequestBuilder) -> Result<Response> {
    let attempt = async || {
        let request = request
            .try_clone()
            .ok_or(Problem::InvalidRequest("a header or the URL is malformed"))?;
        let response = request.send().await?;
        match response.status().as_u16() {
            408 | 429 | 500 | 502..=504 | 520.. => {
                Err(Problem::Unavailable(Answer::new(response.status(), "")))
            }
            _ => Ok(response),
        }
    };
    let backoff = ExponentialBuilder::new()
        .with_min_delay(Duration::from_millis(100))
        .with_factor(3.0)
        .with_max_times(2)
        .with_jitter();
    let is_worth_repeating = |problem: &Problem| match problem {
        Problem::Unreachable(error) if error.is_timeout() => false,
        _ => problem.is_outage(),
    };
    attempt.retry(backoff).when(is_worth_repeating).await
}

pub(crate) async fn body(mut response: Response) -> Result<Vec<u8>> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        if body.len() + chunk.len() > MAX_BODY_BYTES {
            return Err(Problem::InvalidAnswer("an answer of more than 32 MiB"));
        }
        body.extend(chunk);
    }
    Ok(body)
}

pub(crate) fn header<'a>(response: &'a Response, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

/// `Response::content_length` is the size of the body, which is zero in the answer to a HEAD.
pub(crate) fn content_length(response: &Response) -> Option<u64> {
    header(response, CONTENT_LENGTH.as_str())?.parse().ok()
}

/// Where `response` redirects to, if it does. A redirect never leaves TLS or loopback for plain HTTP.
pub(crate) fn redirect(response: &Response) -> Result<Option<Url>> {
    let status = response.status();
    if !status.is_redirection() || status == StatusCode::NOT_MODIFIED {
        return Ok(None);
    }
    let from = response.url();
    let location = response.headers().get(LOCATION).map(|value| str::from_utf8(value.as_bytes()));
    let target = location.and_then(|location| from.join(location.ok()?).ok());
    let is_safe = |url: &Url| match url.scheme() {
        "http" => from.scheme() == "http" && is_loopback(url),
        scheme => scheme == "https",
    };
    match target.filter(is_safe) {
        Some(url) => Ok(Some(url)),
        None => Err(Problem::InvalidAnswer("a redirect that does not lead to an https address")),
    }
}

/// An ETag without its quotes, or nothing if `If-Match` cannot use it, as with a weak one.
pub(crate) fn version_of(etag: &str) -> String {
    let bare = etag.strip_prefix('"').and_then(|it| it.strip_suffix('"')).unwrap_or(etag);
    let is_usable = bare.chars().all(|c| c.is_ascii_graphic() && c != '"');
    if is_usable { bare.to_owned() } else { String::new() }
}

/// The `If-Match` header that makes a download fail once the file has changed.
pub(crate) fn if_match(version: &str) -> Option<(String, String)> {
    let version = version_of(version);
    (!version.is_empty()).then(|| ("if-match".to_owned(), format!("\"{version}\"")))
}
