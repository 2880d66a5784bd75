//! The HTTP client that adapters call their vendor through.
//!
//! It owns the endpoint, timeouts, pacing, the retry of safe calls, paging guards, decoding errors
//! and redaction. An adapter supplies a [`VendorApi`] and its wire structs.

mod message;
mod pacer;
mod upgrade;

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use http::header::{HOST, HeaderValue};
use serde::de::DeserializeOwned;

use self::message::Effect;
pub use self::message::{Refusal, Request, Response};
use self::pacer::Pacer;
pub use self::upgrade::Upgrader;
use crate::credential::{Credential, CredentialSource};
use crate::settings::{CommonSettings, Endpoint};
use crate::{Descriptor, Error, ErrorKind, Result, Retry, format_duration};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
const TRIES: u32 = 3;
const FIRST_BACKOFF: Duration = Duration::from_millis(250);
/// A vendor that asks for a longer wait has its caller told, not kept waiting.
const LONGEST_WAIT: Duration = Duration::from_secs(15);
const LARGEST_ANSWER: usize = 64 << 20;
const LARGEST_LOG: usize = 1 << 20;
const MOST_PAGES: usize = 1000;
const LONGEST_QUOTE: usize = 300;

/// What is particular to one vendor's HTTP.
#[async_trait]
pub trait VendorApi: Send + Sync {
    /// Adds the credential to a request that is about to be sent.
    async fn authorize(&self, request: &mut Request, credential: &Credential) -> Result<()>;

    /// Says what an answer outside 2xx means. A 429 never reaches this.
    fn classify(&self, request: &Request, response: &Response) -> Refusal;

    /// If a 429 says that an allowance for this one kind of call is spent, the time until it is
    /// renewed. Other calls then go on, as they do not after any other 429.
    fn allowance_renewed_in(&self, _response: &Response) -> Option<Duration> {
        None
    }
}

/// A connection to one vendor under one credential source.
pub struct Client {
    vendor: &'static Descriptor,
    api: Box<dyn VendorApi>,
    credentials: Arc<dyn CredentialSource>,
    http: reqwest::Client,
    endpoint: Option<Endpoint>,
    calls: Pacer,
    launches: Pacer,
}

impl Client {
    /// Builds a client. This makes no call and reads no credential.
    pub fn new(
        vendor: &'static Descriptor,
        settings: &CommonSettings,
        credentials: Arc<dyn CredentialSource>,
        api: impl VendorApi + 'static,
    ) -> Result<Self> {
        Ok(Self {
            vendor,
            api: Box::new(api),
            credentials,
            http: http_client(vendor, settings, reqwest::Client::builder())?,
            endpoint: settings.endpoint.clone(),
            calls: Pacer::new(settings.request_interval.unwrap_or(vendor.request_interval)),
            launches: Pacer::new(settings.launch_interval.unwrap_or(vendor.launch_interval)),
        })
    }

    /// Sends a request and returns its 2xx answer. All but a launch are tried again, briefly,
    /// after a fault that may pass.
    pub async fn send(&self, request: &Request) -> Result<Response> {
        let credential = self.credentials.credential(self.vendor).await?;
        let mut tries = 1;
        loop {
            let answer = self.send_once(request, &credential).await;
            match answer.as_ref().map_err(Error::retry) {
                Err(Retry::After(wait))
                    if request.effect == Effect::Repeatable
                        && tries < TRIES
                        && wait <= LONGEST_WAIT =>
                {
                    tokio::time::sleep(wait.max(FIRST_BACKOFF * tries)).await;
                    tries += 1;
                }
                _ => return answer,
            }
        }
    }

    /// Sends a request and decodes its JSON answer. A decoding error quotes nothing of the body,
    /// which can hold secrets.
    pub async fn json<T: DeserializeOwned>(&self, request: &Request) -> Result<T> {
        self.decode(request, &self.send(request).await?)
    }

    /// The second half of [`json`](Self::json), for a caller that also reads headers.
    pub fn decode<T: DeserializeOwned>(&self, request: &Request, response: &Response) -> Result<T> {
        let mut decoder = serde_json::Deserializer::from_slice(&response.body);
        serde_path_to_error::deserialize(&mut decoder).map_err(|error| {
            let detail = error.inner().to_string();
            let cause = if !error.inner().is_data() {
                "it is not whole JSON".to_owned()
            } else if detail.starts_with("missing field") {
                detail
            } else {
                format!("`{}` has an unexpected value", error.path())
            };
            self.unanswered(request, format!("the answer could not be read: {cause}"))
        })
    }

    /// Walks a paged list. `fetch` is given the cursor, none at first, and returns a page's items
    /// and the next cursor. A walk that breaks or loops is an error, never a shorter list.
    pub async fn pages<T, F>(
        &self,
        operation: &str,
        mut fetch: impl FnMut(Option<String>) -> F,
    ) -> Result<Vec<T>>
    where
        F: Future<Output = Result<(Vec<T>, Option<String>)>>,
    {
        let (mut items, mut cursors, mut cursor) = (Vec::new(), HashSet::new(), None);
        loop {
            let (page, next) = fetch(cursor).await?;
            items.extend(page);
            let Some(next) = next.filter(|next| !next.is_empty()) else { return Ok(items) };
            if !cursors.insert(next.clone()) || cursors.len() >= MOST_PAGES {
                let problem = format!("{operation}: the pages do not end");
                return Err(Error::new(self.vendor, ErrorKind::Unexpected, problem));
            }
            cursor = Some(next);
        }
    }

    async fn send_once(&self, request: &Request, credential: &Credential) -> Result<Response> {
        if let Some(wait) = self.calls.held_for().filter(|wait| *wait > LONGEST_WAIT) {
            let problem = "the vendor has asked for a pause in calls";
            return Err(self.error(request, ErrorKind::RateLimited, problem, Retry::After(wait)));
        }
        if request.effect == Effect::Launch {
            self.launches.turn().await;
        }
        self.calls.turn().await;
        if request.effect == Effect::Launch {
            // The vendor counts from when a launch arrives, not from when it began to queue.
            self.launches.restart_interval();
        }
        let mut authorized = request.clone();
        if !request.anonymous {
            self.api.authorize(&mut authorized, credential).await?;
        }
        let response = self.exchange(authorized).await?;
        tracing::debug!(vendor = self.vendor.id, request.operation, status = response.status());
        if response.status.is_success() {
            return Ok(response);
        }
        Err(self.refused(request, &response, credential))
    }

    async fn exchange(&self, mut request: Request) -> Result<Response> {
        let mut url = request.url.clone();
        if let Some(endpoint) = &self.endpoint {
            url = endpoint.redirect(&request.url);
            if endpoint.is_loopback()
                && let Ok(host) = HeaderValue::from_str(request.url.authority())
            {
                request.headers.insert(HOST, host);
            }
        }
        let failed = |error: reqwest::Error| {
            let unsent = error.is_connect() || error.is_builder();
            let error = self.unanswered(&request, causes(&error.without_url()));
            if unsent { error.with_retry(Retry::After(FIRST_BACKOFF)) } else { error }
        };
        let sent = self.http.request(request.method.clone(), url).headers(request.headers.clone());
        let mut answer = sent.body(request.body.clone()).send().await.map_err(failed)?;
        let mut body = Vec::new();
        let read = async {
            while let Some(chunk) = answer.chunk().await.map_err(failed)? {
                body.extend_from_slice(&chunk);
                if request.read_for.is_some() && body.len() >= LARGEST_LOG {
                    body.truncate(LARGEST_LOG);
                    break;
                }
                if body.len() > LARGEST_ANSWER {
                    return Err(self.unanswered(&request, "the answer is larger than 64 MiB"));
                }
            }
            Ok(())
        };
        match request.read_for {
            Some(time) => tokio::time::timeout(time, read).await.unwrap_or(Ok(()))?,
            None => read.await?,
        }
        Ok(Response { status: answer.status(), headers: answer.headers().clone(), body })
    }

    fn refused(&self, request: &Request, response: &Response, credential: &Credential) -> Error {
        let status = response.status();
        if status == 429
            && let Some(wait) = self.api.allowance_renewed_in(response)
        {
            let problem = format!("the allowance is spent for {}", format_duration(wait));
            return self.error(request, ErrorKind::RateLimited, problem, Retry::After(wait));
        }
        let refusal = match status {
            429 => Refusal::new(ErrorKind::RateLimited, "too many requests"),
            _ => self.api.classify(request, response),
        };
        // Redacted before it is cut, so that no cut leaves half a secret.
        let secrets = request.secrets.iter().chain([credential]);
        let words = secrets.fold(refusal.words, |words, secret| secret.redact(&words));
        let words = words.split_whitespace().collect::<Vec<_>>().join(" ");
        let words: String = words.chars().take(LONGEST_QUOTE).collect();
        let problem = match refusal.kind {
            ErrorKind::CredentialRefused => {
                format!("{credential:?} was refused (HTTP {status}): {words}")
            }
            _ => format!("HTTP {status}: {words}"),
        };
        let vendor_fault = refusal.vendor_fault || status >= 500 || status == 408;
        match refusal.kind {
            ErrorKind::Unexpected if vendor_fault => self.unanswered(request, problem),
            ErrorKind::RateLimited => {
                let wait = response.retry_after().unwrap_or(Duration::from_secs(1));
                self.calls.hold(wait);
                self.error(request, refusal.kind, problem, Retry::After(wait))
            }
            kind => self.error(request, kind, problem, Retry::Never),
        }
    }

    /// A call that may have reached the vendor and got no usable answer.
    fn unanswered(&self, request: &Request, problem: impl std::fmt::Display) -> Error {
        let retry = match request.effect {
            Effect::Repeatable => Retry::After(FIRST_BACKOFF),
            Effect::Launch => Retry::OutcomeUnknown,
        };
        self.error(request, ErrorKind::Unexpected, problem, retry)
    }

    fn error(
        &self,
        request: &Request,
        kind: ErrorKind,
        problem: impl std::fmt::Display,
        retry: Retry,
    ) -> Error {
        Error::new(self.vendor, kind, format!("{}: {problem}", request.operation)).with_retry(retry)
    }
}

fn http_client(
    vendor: &Descriptor,
    settings: &CommonSettings,
    builder: reqwest::ClientBuilder,
) -> Result<reqwest::Client> {
    let mut builder = builder
        .user_agent(concat!("stado/", env!("CARGO_PKG_VERSION")))
        .timeout(settings.request_timeout.unwrap_or(DEFAULT_TIMEOUT))
        // A redirect would carry a key header to another host.
        .redirect(reqwest::redirect::Policy::none())
        .retry(reqwest::retry::never());
    if settings.endpoint.as_ref().is_some_and(Endpoint::is_loopback) {
        builder = builder.no_proxy();
    }
    if settings.endpoint.as_ref().is_some_and(Endpoint::is_plain) {
        builder = builder.tls_certs_only([]);
    }
    builder.build().map_err(|error| {
        let problem = format!("no HTTPS client could be built: {}", causes(&error));
        Error::new(vendor, ErrorKind::InvalidConfig, problem)
    })
}

fn causes(error: &dyn std::error::Error) -> String {
    let chain = std::iter::successors(Some(error), |error| error.source());
    chain.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}
