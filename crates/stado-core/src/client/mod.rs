//! The HTTP client that adapters call their vendor through.
//!
//! It owns the endpoint, timeouts, pacing, the retry of safe calls, paging guards, decoding errors
//! and redaction. An adapter supplies a [`VendorApi`] and its wire structs.

mod decode;
mod identity;
mod message;
mod pacer;
mod rest;
mod transport;
mod upgrade;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use backon::{BackoffBuilder, ExponentialBuilder};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;

use self::identity::Session;
pub use self::identity::{Grant, IdentityError, MetadataService};
use self::message::Effect;
pub use self::message::{Refusal, Request, Response};
use self::pacer::Pacer;
#[doc(hidden)]
pub use self::rest::{KeyApi, RestClient};
use self::transport::http_client;
#[doc(hidden)]
pub use self::upgrade::Upgrader;
use crate::credential::{Credential, CredentialSource};
use crate::gpu_cloud::MachineRef;
use crate::settings::{CommonSettings, Endpoint};
use crate::{Descriptor, Error, ErrorKind, Result, Retry, format_duration};

const FIRST_BACKOFF: Duration = Duration::from_millis(250);
const BACKOFF: ExponentialBuilder =
    ExponentialBuilder::new().with_min_delay(FIRST_BACKOFF).with_max_times(2).with_jitter();
/// If a vendor asks for a longer wait, the caller gets an error instead of waiting.
const MAX_RETRY_WAIT: Duration = Duration::from_secs(15);
const MAX_PAGES: usize = 1000;
const MAX_QUOTE_CHARS: usize = 500;

/// The vendor-specific parts of an HTTP API: authentication and error classification.
#[async_trait]
pub trait VendorApi: Send + Sync {
    /// Adds the credential to a request that is about to be sent. After a sign-in, or under a
    /// platform identity, `credential` is the grant's.
    async fn authorize(&self, request: &mut Request, credential: &Credential) -> Result<()>;

    /// Classifies a response outside 2xx. It is not called for a [rate limit](Self::is_rate_limit).
    fn classify(&self, request: &Request, response: &Response) -> Refusal;

    /// Whether a response outside 2xx is a rate limit. Override this if a 429 can mean other
    /// things.
    fn is_rate_limit(&self, response: &Response) -> bool {
        response.status() == 429
    }

    /// Exchanges the stored credential for a grant, if the vendor's calls take one. The client
    /// keeps it, renews it early, and drops it when it is refused. Only
    /// [anonymous](Request::anonymous) requests may be sent from here.
    async fn sign_in(&self, _client: &Client, _stored: &Credential) -> Result<Option<Grant>> {
        Ok(None)
    }

    /// The [platform identity](Descriptor::platform_identity) of this host, or why it has none.
    async fn platform_identity(&self, _service: &MetadataService) -> Result<Grant, IdentityError> {
        Err(IdentityError::Unavailable("the vendor has none"))
    }

    /// If a 429 means that the allowance for one kind of call is used up, returns the time until it
    /// is renewed. Unlike any other 429, this one does not pause other calls.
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
    launches: Arc<Pacer>,
    /// One pacer for each [paced](Request::paced) operation; `None` when pacing is off.
    operations: Option<Mutex<HashMap<&'static str, Arc<Pacer>>>>,
    metadata: Option<MetadataService>,
    session: tokio::sync::Mutex<Option<Session>>,
    /// The credentials of the latest call, for redaction.
    secrets: Mutex<Vec<Credential>>,
}

impl Client {
    /// Builds a client. This makes no call and reads no credential.
    pub fn new(
        vendor: &'static Descriptor,
        settings: &CommonSettings,
        credentials: Arc<dyn CredentialSource>,
        api: impl VendorApi + 'static,
    ) -> Result<Self> {
        let launch_interval = settings.launch_interval.unwrap_or(vendor.launch_interval);
        Ok(Self {
            vendor,
            api: Box::new(api),
            credentials,
            http: http_client(vendor, settings, reqwest::Client::builder())?,
            endpoint: settings.endpoint.clone(),
            calls: Pacer::new(settings.request_interval.unwrap_or(vendor.request_interval)),
            launches: Arc::new(Pacer::new(launch_interval)),
            operations: (settings.request_interval != Some(Duration::ZERO)).then(Mutex::default),
            metadata: MetadataService::new(vendor, settings)?,
            session: tokio::sync::Mutex::default(),
            secrets: Mutex::default(),
        })
    }

    /// Sends a request and returns its 2xx response. A request that is safe to repeat is retried
    /// twice after a transient failure.
    pub async fn send(&self, request: &Request) -> Result<Response> {
        let mut backoff = BACKOFF.build();
        let mut is_first_try = true;
        loop {
            let identity = if request.anonymous { None } else { Some(self.identity().await?) };
            let response = self.send_paced(request, identity.as_ref()).await;
            let unauthorized = response.as_ref().is_ok_and(|response| response.status() == 401);
            let error = match response {
                Ok(response) if response.status.is_success() => return Ok(response),
                Ok(response) => self.refusal_error(request, &response, identity.as_ref()),
                Err(error) => error,
            };
            // A grant can be revoked, or expire early.
            let grant_expired = unauthorized && identity.is_some() && self.end_session().await;
            let delay = backoff.next().filter(|_| request.effect == Effect::Repeatable);
            match (delay, error.retry()) {
                (Some(_), _) if grant_expired && is_first_try => {}
                (Some(delay), Retry::After(wait)) if wait <= MAX_RETRY_WAIT => {
                    tokio::time::sleep(wait.max(delay)).await
                }
                _ => return Err(error),
            }
            is_first_try = false;
        }
    }

    /// Sends a request and decodes its JSON response. A decoding error quotes nothing of the body,
    /// which can contain secrets.
    pub async fn json<T: DeserializeOwned>(&self, request: &Request) -> Result<T> {
        self.decode(request, &self.send(request).await?)
    }

    /// Like [`json`](Self::json), with `None` for the vendor's own
    /// [`NotFound`](ErrorKind::NotFound).
    pub async fn json_if_found<T: DeserializeOwned>(&self, request: &Request) -> Result<Option<T>> {
        self.send_if_found(request).await?.map(|found| self.decode(request, &found)).transpose()
    }

    /// Like [`send`](Self::send), with `None` for the vendor's own
    /// [`NotFound`](ErrorKind::NotFound).
    pub async fn send_if_found(&self, request: &Request) -> Result<Option<Response>> {
        match self.send(request).await {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            response => response.map(Some),
        }
    }

    /// Decodes a response as [`json`](Self::json) does, for a caller that also reads headers.
    pub fn decode<T: DeserializeOwned>(&self, request: &Request, response: &Response) -> Result<T> {
        self.decode_at(request, response, &request.selected)
    }

    /// Decodes the field at the dotted `path`, instead of the one that the request selects.
    #[doc(hidden)]
    pub fn decode_at<T: DeserializeOwned>(
        &self,
        request: &Request,
        response: &Response,
        path: &str,
    ) -> Result<T> {
        response.body.decode(path).map_err(|cause| self.unreadable(request, response, cause))
    }

    /// Decodes the response to a launch, from which `id` picks the new machine's id.
    #[doc(hidden)]
    pub fn decode_id<T: DeserializeOwned>(
        &self,
        request: &Request,
        response: &Response,
        id: fn(T) -> Option<String>,
    ) -> Result<MachineRef> {
        let id = id(self.decode(request, response)?).filter(|id| !id.is_empty());
        id.map(MachineRef::new)
            .ok_or_else(|| self.unreadable(request, response, "it names no instance"))
    }

    /// The error for a 2xx response that makes no sense. After a launch, its outcome is unknown.
    /// `cause` must quote nothing of the body.
    pub fn unreadable(
        &self,
        request: &Request,
        response: &Response,
        cause: impl std::fmt::Display,
    ) -> Error {
        let status = response.status();
        self.transport_error(
            request,
            format!("HTTP {status}: the answer could not be read: {cause}"),
        )
    }

    /// Makes text from a 2xx response, such as a failed operation's message, safe to show: one
    /// line, shortened, and with the credential redacted.
    pub fn quote(&self, summary: &str) -> String {
        // Redact before truncating, so that no partial secret is left.
        let secrets = self.secrets.lock();
        let summary =
            secrets.iter().fold(summary.to_owned(), |summary, secret| secret.redact(&summary));
        let one_line = summary.split_whitespace().collect::<Vec<_>>().join(" ");
        one_line.chars().take(MAX_QUOTE_CHARS).collect()
    }

    /// Collects a paged list. `fetch` takes the cursor, `None` at first, and returns a page's
    /// entries and the next cursor. A failed page or a loop is an error, never a shorter list.
    pub async fn pages<T, F>(
        &self,
        operation: &str,
        mut fetch: impl FnMut(Option<String>) -> F,
    ) -> Result<Vec<T>>
    where
        F: Future<Output = Result<(Vec<T>, Option<String>)>>,
    {
        let mut items = Vec::new();
        let mut cursors = HashSet::new();
        let mut cursor = None;
        loop {
            let (page, next) = fetch(cursor).await?;
            items.extend(page);
            let Some(next) = next.filter(|next| !next.is_empty()) else { return Ok(items) };
            if !cursors.insert(next.clone()) || cursors.len() >= MAX_PAGES {
                let problem = format!("{operation}: the pages do not end");
                return Err(self.vendor.unexpected(problem));
            }
            cursor = Some(next);
        }
    }

    /// Like [`pages`](Self::pages), for JSON pages that have the next cursor at `cursor_path`. The
    /// cursor is sent as the query parameter `key`, and `first` selects the array.
    #[doc(hidden)]
    pub async fn cursor_pages<T: DeserializeOwned>(
        &self,
        first: &Request,
        key: &str,
        cursor_path: &str,
    ) -> Result<Vec<T>> {
        let page = |cursor: Option<String>| async move {
            let response = self.send(&first.clone().query_opt(key, cursor)).await?;
            Ok((self.decode(first, &response)?, self.decode_at(first, &response, cursor_path)?))
        };
        self.pages(first.operation, page).await
    }

    /// Like [`pages`](Self::pages), for pages that are numbered from 1. `fetch` returns whether
    /// another follows.
    pub async fn numbered_pages<T, F>(
        &self,
        operation: &str,
        mut fetch: impl FnMut(usize) -> F,
    ) -> Result<Vec<T>>
    where
        F: Future<Output = Result<(Vec<T>, bool)>>,
    {
        let mut number = 0;
        let page = |_| {
            number += 1;
            let fetched = fetch(number);
            let cursor = number.to_string();
            async { fetched.await.map(|(items, more)| (items, more.then_some(cursor))) }
        };
        self.pages(operation, page).await
    }

    async fn send_paced(
        &self,
        request: &Request,
        identity: Option<&Credential>,
    ) -> Result<Response> {
        if let Some(wait) = self.calls.remaining_wait().filter(|wait| *wait > MAX_RETRY_WAIT) {
            let problem = "the vendor has asked for a pause in calls";
            return Err(self.error(request, ErrorKind::RateLimited, problem, Retry::After(wait)));
        }
        let operation_pacer = self.operation_pacer(request);
        if let Some(pacer) = &operation_pacer {
            pacer.wait().await;
        }
        self.calls.wait().await;
        if let Some(pacer) = &operation_pacer {
            // The vendor counts from when a call arrives, not from when it began to queue.
            pacer.restart_interval();
        }
        let mut authorized = request.clone();
        // A signature covers the host that is sent, which on loopback stays the vendor's.
        if let Some(endpoint) = self.endpoint.as_ref().filter(|it| !it.is_loopback()) {
            authorized.url = endpoint.rewrite_url(&request.url);
        }
        if let Some(identity) = identity {
            self.api.authorize(&mut authorized, identity).await?;
        }
        let response = self.exchange(authorized).await?;
        tracing::debug!(vendor = self.vendor.id, request.operation, status = response.status());
        Ok(response)
    }

    /// The pacer for this kind of call, which applies in addition to the one for all calls.
    fn operation_pacer(&self, request: &Request) -> Option<Arc<Pacer>> {
        if request.effect == Effect::Launch {
            return Some(self.launches.clone());
        }
        let interval = request.interval?;
        let mut pacers = self.operations.as_ref()?.lock();
        let pacer = pacers.entry(request.operation);
        Some(pacer.or_insert_with(|| Arc::new(Pacer::new(interval))).clone())
    }

    fn refusal_error(
        &self,
        request: &Request,
        response: &Response,
        identity: Option<&Credential>,
    ) -> Error {
        let status = response.status();
        let refusal = if !self.api.is_rate_limit(response) {
            self.api.classify(request, response)
        } else if let Some(wait) = self.api.allowance_renewed_in(response) {
            let problem = format!("the allowance is spent for {}", format_duration(wait));
            return self.error(request, ErrorKind::RateLimited, problem, Retry::After(wait));
        } else {
            Refusal::new(ErrorKind::RateLimited, "too many requests")
        };
        let secrets = || identity.into_iter().chain(&request.secrets);
        let summary =
            self.quote(&secrets().fold(refusal.summary, |summary, secret| secret.redact(&summary)));
        let summary = if summary.is_empty() { "no reason was given" } else { &summary };
        let problem = match (refusal.kind, secrets().next()) {
            (ErrorKind::CredentialRefused, Some(credential)) => {
                let needed = request.permission.filter(|_| status != 401);
                let needed = needed.map(|it| format!("; the call needs the permission {it}"));
                format!(
                    "{credential:?} was refused (HTTP {status}): {summary}{}",
                    needed.unwrap_or_default()
                )
            }
            _ => format!("HTTP {status}: {summary}"),
        };
        let vendor_fault = refusal.vendor_fault || status >= 500 || status == 408;
        let error = match refusal.kind {
            ErrorKind::Unexpected if vendor_fault => self.transport_error(request, problem),
            ErrorKind::RateLimited => {
                let wait = response.retry_after().unwrap_or(Duration::from_secs(1));
                self.calls.pause(wait);
                self.error(request, refusal.kind, problem, Retry::After(wait))
            }
            kind => self.error(request, kind, problem, Retry::Never),
        };
        error.with_code(refusal.code)
    }

    /// The error for a call that may have reached the vendor but got no usable response.
    fn transport_error(&self, request: &Request, problem: impl std::fmt::Display) -> Error {
        let retry = match request.effect {
            Effect::Repeatable => Retry::After(FIRST_BACKOFF),
            Effect::Once | Effect::Launch => Retry::OutcomeUnknown,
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

impl std::fmt::Debug for Client {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Client").field("vendor", &self.vendor.id).finish_non_exhaustive()
    }
}

/// Joins the messages of an error and all its sources.
fn error_chain(error: &dyn std::error::Error) -> String {
    let chain = std::iter::successors(Some(error), |error| error.source());
    chain.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}
