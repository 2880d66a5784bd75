//! The HTTP client that adapters call their vendor through.
//!
//! It owns the endpoint, timeouts, pacing, the retry of safe calls, paging guards, decoding errors
//! and redaction. An adapter supplies a [`VendorApi`] and its wire structs.

mod identity;
mod message;
mod pacer;
mod transport;
mod upgrade;

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use async_trait::async_trait;
use serde::de::DeserializeOwned;

use self::identity::Session;
pub use self::identity::{Grant, MetadataService};
use self::message::Effect;
pub use self::message::{Refusal, Request, Response};
use self::pacer::Pacer;
use self::transport::http_client;
#[doc(hidden)]
pub use self::upgrade::Upgrader;
use crate::credential::{Credential, CredentialSource};
use crate::settings::{CommonSettings, Endpoint};
use crate::{Descriptor, Error, ErrorKind, Result, Retry, format_duration};

const TRIES: u32 = 3;
const FIRST_BACKOFF: Duration = Duration::from_millis(250);
/// A vendor that asks for a longer wait has its caller told, not kept waiting.
const LONGEST_WAIT: Duration = Duration::from_secs(15);
const MOST_PAGES: usize = 1000;
const LONGEST_QUOTE: usize = 500;

/// What is particular to one vendor's HTTP.
#[async_trait]
pub trait VendorApi: Send + Sync {
    /// Adds the credential to a request that is about to be sent. After a sign-in, or under a
    /// platform identity, `credential` is the grant's.
    async fn authorize(&self, request: &mut Request, credential: &Credential) -> Result<()>;

    /// Says what an answer outside 2xx means. One that [is a rate limit](Self::is_rate_limit)
    /// never reaches this.
    fn classify(&self, request: &Request, response: &Response) -> Refusal;

    /// Whether an answer outside 2xx asks for fewer calls, for a vendor whose 429 can mean more.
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
    async fn platform_identity(&self, _service: &MetadataService) -> Result<Grant, String> {
        Err("the vendor has none".to_owned())
    }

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
    launches: Arc<Pacer>,
    /// For each [paced](Request::paced) operation; `None` when pacing is off.
    operations: Option<Mutex<HashMap<&'static str, Arc<Pacer>>>>,
    metadata: Option<MetadataService>,
    session: tokio::sync::Mutex<Option<Session>>,
    /// What the latest call was made with.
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

    /// Sends a request and returns its 2xx answer. All but a launch are tried again, briefly,
    /// after a fault that may pass.
    pub async fn send(&self, request: &Request) -> Result<Response> {
        let mut tries = 1;
        loop {
            let identity = if request.anonymous { None } else { Some(self.identity().await?) };
            let (status, answer) = self.send_once(request, identity.as_ref()).await;
            // A grant can be revoked, or end sooner than it said.
            let lapsed = status == Some(401) && identity.is_some() && self.end_session().await;
            if lapsed && request.effect == Effect::Repeatable && tries == 1 {
                tries += 1;
                continue;
            }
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

    /// As [`json`](Self::json), with `None` for the vendor's own [`NotFound`](ErrorKind::NotFound).
    pub async fn json_if_found<T: DeserializeOwned>(&self, request: &Request) -> Result<Option<T>> {
        self.send_if_found(request).await?.map(|found| self.decode(request, &found)).transpose()
    }

    /// As [`send`](Self::send), with `None` for the vendor's own [`NotFound`](ErrorKind::NotFound).
    pub async fn send_if_found(&self, request: &Request) -> Result<Option<Response>> {
        match self.send(request).await {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            answer => answer.map(Some),
        }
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
            self.unreadable(request, response, cause)
        })
    }

    /// The error for a 2xx answer that makes no sense. After a launch, its outcome is unknown.
    /// `cause` must quote nothing of the body.
    pub fn unreadable(
        &self,
        request: &Request,
        response: &Response,
        cause: impl std::fmt::Display,
    ) -> Error {
        let status = response.status();
        self.unanswered(request, format!("HTTP {status}: the answer could not be read: {cause}"))
    }

    /// A vendor's words from a 2xx answer, such as a failed operation's, made fit to show: on one
    /// line, short, and without the credential.
    pub fn quote(&self, words: &str) -> String {
        // Redacted before it is cut, so that no cut leaves half a secret.
        let secrets = self.secrets.lock().unwrap_or_else(PoisonError::into_inner);
        let words = secrets.iter().fold(words.to_owned(), |words, secret| secret.redact(&words));
        words.split_whitespace().collect::<Vec<_>>().join(" ").chars().take(LONGEST_QUOTE).collect()
    }

    fn remember_secrets(&self, secrets: Vec<Credential>) {
        *self.secrets.lock().unwrap_or_else(PoisonError::into_inner) = secrets;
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

    /// As [`pages`](Self::pages), for pages that are numbered from 1. `fetch` says whether another
    /// follows.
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
            let (fetched, cursor) = (fetch(number), number.to_string());
            async { fetched.await.map(|(items, more)| (items, more.then_some(cursor))) }
        };
        self.pages(operation, page).await
    }

    /// With the status of a refusal.
    async fn send_once(
        &self,
        request: &Request,
        identity: Option<&Credential>,
    ) -> (Option<u16>, Result<Response>) {
        match self.send_in_turn(request, identity).await {
            Ok(response) if !response.status.is_success() => {
                (Some(response.status()), Err(self.refused(request, &response, identity)))
            }
            answer => (None, answer),
        }
    }

    async fn send_in_turn(
        &self,
        request: &Request,
        identity: Option<&Credential>,
    ) -> Result<Response> {
        if let Some(wait) = self.calls.held_for().filter(|wait| *wait > LONGEST_WAIT) {
            let problem = "the vendor has asked for a pause in calls";
            return Err(self.error(request, ErrorKind::RateLimited, problem, Retry::After(wait)));
        }
        let own_pacer = self.own_pacer(request);
        if let Some(pacer) = &own_pacer {
            pacer.turn().await;
        }
        self.calls.turn().await;
        if let Some(pacer) = &own_pacer {
            // The vendor counts from when a call arrives, not from when it began to queue.
            pacer.restart_interval();
        }
        let mut authorized = request.clone();
        // A signature covers the host that is sent, which on loopback stays the vendor's.
        if let Some(endpoint) = self.endpoint.as_ref().filter(|it| !it.is_loopback()) {
            authorized.url = endpoint.redirect(&request.url);
        }
        if let Some(identity) = identity {
            self.api.authorize(&mut authorized, identity).await?;
        }
        let response = self.exchange(authorized).await?;
        tracing::debug!(vendor = self.vendor.id, request.operation, status = response.status());
        Ok(response)
    }

    /// What paces this kind of call, besides the pacer of all calls.
    fn own_pacer(&self, request: &Request) -> Option<Arc<Pacer>> {
        if request.effect == Effect::Launch {
            return Some(self.launches.clone());
        }
        let interval = request.interval?;
        let mut pacers = self.operations.as_ref()?.lock().unwrap_or_else(PoisonError::into_inner);
        let pacer = pacers.entry(request.operation);
        Some(pacer.or_insert_with(|| Arc::new(Pacer::new(interval))).clone())
    }

    fn refused(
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
        let words =
            self.quote(&secrets().fold(refusal.words, |words, secret| secret.redact(&words)));
        let words = if words.is_empty() { "no reason was given" } else { &words };
        let problem = match (refusal.kind, secrets().next()) {
            (ErrorKind::CredentialRefused, Some(credential)) => {
                let needed = request.permission.filter(|_| status != 401);
                let needed = needed.map(|it| format!("; the call needs the permission {it}"));
                format!(
                    "{credential:?} was refused (HTTP {status}): {words}{}",
                    needed.unwrap_or_default()
                )
            }
            _ => format!("HTTP {status}: {words}"),
        };
        let vendor_fault = refusal.vendor_fault || status >= 500 || status == 408;
        let error = match refusal.kind {
            ErrorKind::Unexpected if vendor_fault => self.unanswered(request, problem),
            ErrorKind::RateLimited => {
                let wait = response.retry_after().unwrap_or(Duration::from_secs(1));
                self.calls.hold(wait);
                self.error(request, refusal.kind, problem, Retry::After(wait))
            }
            kind => self.error(request, kind, problem, Retry::Never),
        };
        error.with_code(refusal.code)
    }

    /// A call that may have reached the vendor and got no usable answer.
    fn unanswered(&self, request: &Request, problem: impl std::fmt::Display) -> Error {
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

fn causes(error: &dyn std::error::Error) -> String {
    let chain = std::iter::successors(Some(error), |error| error.source());
    chain.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}
