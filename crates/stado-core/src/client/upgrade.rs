//! HTTP upgrades, for WebSocket connections to a vendor's gateway.

use http::StatusCode;
use http::header::{HOST, HeaderMap, HeaderValue};
use tokio::io::{AsyncRead, AsyncWrite};
use url::Url;

use super::transport::http_client;
use super::{FIRST_BACKOFF, error_chain};
use crate::settings::{CommonSettings, Endpoint};
use crate::{Descriptor, Result, Retry};

/// Opens connections to a vendor's gateway that change from HTTP/1.1 to another protocol. It has
/// no credential to send, and is not paced.
#[derive(Clone)]
pub struct Upgrader {
    vendor: &'static Descriptor,
    http: reqwest::Client,
    endpoint: Option<Endpoint>,
}

impl Upgrader {
    /// Builds an upgrader that uses the endpoint and the timeout of `settings`.
    pub fn new(vendor: &'static Descriptor, settings: &CommonSettings) -> Result<Self> {
        let builder = reqwest::Client::builder().http1_only().tcp_nodelay(true);
        let http = http_client(vendor, settings, builder)?;
        Ok(Self { vendor, http, endpoint: settings.endpoint.clone() })
    }

    /// Requests from `url` the upgrade that `headers` describe, and returns the response's headers
    /// and the connection, which has no timeout. A server's error, or no response, may be retried.
    pub async fn upgrade(
        &self,
        url: &Url,
        mut headers: HeaderMap,
    ) -> Result<(HeaderMap, impl AsyncRead + AsyncWrite + Send + Unpin + use<>)> {
        // The URL is not quoted, since a gateway's host name may be its only secret.
        let error = |problem: String, retry| {
            let problem = format!("connect through the gateway: {problem}");
            self.vendor.unexpected(problem).with_retry(retry)
        };
        let soon = Retry::After(FIRST_BACKOFF);
        let failed = |cause: reqwest::Error| error(error_chain(&cause.without_url()), soon);
        if let Ok(host) = HeaderValue::from_str(url.authority()) {
            headers.insert(HOST, host);
        }
        let url = self.endpoint.as_ref().map_or_else(|| url.clone(), |to| to.rewrite_url(url));
        let response = self.http.get(url).headers(headers).send().await.map_err(failed)?;
        match response.status() {
            StatusCode::SWITCHING_PROTOCOLS => {
                Ok((response.headers().clone(), response.upgrade().await.map_err(failed)?))
            }
            status => {
                let retry = if status.is_server_error() { soon } else { Retry::Never };
                Err(error(format!("HTTP {status}"), retry))
            }
        }
    }
}
