//! Sends one HTTP request and reads its response.

use std::time::Duration;

use http::header::{HOST, HeaderValue};

use super::decode::Body;
use super::{Client, FIRST_BACKOFF, Request, Response, error_chain};
use crate::settings::{CommonSettings, Endpoint};
use crate::{Descriptor, Result, Retry};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_RESPONSE_BYTES: usize = 64 << 20;
const MAX_LOG_BYTES: usize = 1 << 20;

impl Client {
    pub(super) async fn exchange(&self, mut request: Request) -> Result<Response> {
        let mut url = request.url.clone();
        if let Some(endpoint) = &self.endpoint {
            url = endpoint.rewrite_url(&request.url);
            if endpoint.is_loopback()
                && let Ok(host) = HeaderValue::from_str(request.url.authority())
            {
                request.headers.insert(HOST, host);
            }
        }
        let failed = |error: reqwest::Error| {
            let unsent = error.is_connect() || error.is_builder();
            let error = self.transport_error(&request, error_chain(&error.without_url()));
            if unsent { error.with_retry(Retry::After(FIRST_BACKOFF)) } else { error }
        };
        let sent = self.http.request(request.method.clone(), url).headers(request.headers.clone());
        let mut incoming = sent.body(request.body.clone()).send().await.map_err(failed)?;
        let status = incoming.status();
        let incomplete = |problem: &str| {
            self.transport_error(&request, format!("HTTP {}: {problem}", status.as_u16()))
        };
        let read_failed = |error: reqwest::Error| incomplete(&error_chain(&error.without_url()));
        let mut body = Vec::new();
        let read = async {
            while let Some(chunk) = incoming.chunk().await.map_err(read_failed)? {
                body.extend_from_slice(&chunk);
                if request.log_read_time.is_some() && body.len() >= MAX_LOG_BYTES {
                    body.truncate(MAX_LOG_BYTES);
                    break;
                }
                if body.len() > MAX_RESPONSE_BYTES {
                    return Err(incomplete("the answer is larger than 64 MiB"));
                }
            }
            Ok(())
        };
        match request.log_read_time {
            Some(time) => tokio::time::timeout(time, read).await.unwrap_or(Ok(()))?,
            None => read.await?,
        }
        Ok(Response { status, headers: incoming.headers().clone(), body: Body::new(body) })
    }
}

pub(super) fn http_client(
    vendor: &Descriptor,
    settings: &CommonSettings,
    builder: reqwest::ClientBuilder,
) -> Result<reqwest::Client> {
    let mut builder = builder.timeout(settings.request_timeout.unwrap_or(DEFAULT_TIMEOUT));
    if settings.endpoint.as_ref().is_some_and(Endpoint::is_loopback) {
        builder = builder.no_proxy();
    }
    if settings.endpoint.as_ref().is_some_and(Endpoint::is_plain_http) {
        builder = builder.tls_certs_only([]);
    }
    build_client(vendor, builder)
}

pub(super) fn build_client(
    vendor: &Descriptor,
    builder: reqwest::ClientBuilder,
) -> Result<reqwest::Client> {
    let builder = builder
        .user_agent(concat!("stado/", env!("CARGO_PKG_VERSION")))
        // A redirect would carry an API key header to another host.
        .redirect(reqwest::redirect::Policy::none())
        .retry(reqwest::retry::never());
    builder.build().map_err(|error| {
        let problem = format!("no HTTPS client could be built: {}", error_chain(&error));
        vendor.invalid_config(problem)
    })
}
