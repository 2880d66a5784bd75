use std::time::Duration;

use http::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue, RETRY_AFTER};
use http::{Method, StatusCode};
use serde::de::DeserializeOwned;
use url::Url;

use crate::credential::Credential;
use crate::{Descriptor, Error, ErrorKind, Result};

/// A call to a vendor, addressed to the vendor's own host.
#[derive(Clone)]
pub struct Request {
    pub(super) operation: &'static str,
    pub(super) effect: Effect,
    pub(super) method: Method,
    pub(super) url: Url,
    pub(super) headers: HeaderMap,
    pub(super) body: Vec<u8>,
    /// Beside the vendor's own, which is always redacted.
    pub(super) secrets: Option<Credential>,
    pub(super) anonymous: bool,
    pub(super) read_for: Option<Duration>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Effect {
    Repeatable,
    Launch,
}

impl Request {
    /// A call that is safe to repeat. `operation` names it in messages, as in "list instances".
    /// Each of `segments` is escaped and added to the path of `base`.
    pub fn new(operation: &'static str, method: Method, base: &Url, segments: &[&str]) -> Self {
        let mut url = base.clone();
        if let Ok(mut path) = url.path_segments_mut() {
            path.pop_if_empty().extend(segments);
        }
        let (headers, body) = (HeaderMap::new(), Vec::new());
        Self {
            operation,
            effect: Effect::Repeatable,
            method,
            url,
            headers,
            body,
            secrets: None,
            anonymous: false,
            read_for: None,
        }
    }

    /// Marks the call as one that rents a machine: it is paced as a launch and never sent twice.
    #[must_use]
    pub fn launching(self) -> Self {
        Self { effect: Effect::Launch, ..self }
    }

    /// Adds a query parameter.
    #[must_use]
    pub fn query(mut self, key: &str, value: &str) -> Self {
        self.url.query_pairs_mut().append_pair(key, value);
        self
    }

    /// Sets a JSON body.
    #[must_use]
    pub fn json(mut self, body: &serde_json::Value) -> Self {
        self.headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        Self { body: body.to_string().into_bytes(), ..self }
    }

    /// Keeps a second credential that the body carries, such as a registry login, out of errors.
    #[must_use]
    pub fn carrying(self, secrets: Option<&Credential>) -> Self {
        Self { secrets: secrets.cloned(), ..self }
    }

    /// Leaves the credential out, for a link to another host that the vendor has handed out.
    #[must_use]
    pub fn anonymous(self) -> Self {
        Self { anonymous: true, ..self }
    }

    /// Takes as the answer what arrives within `time` of its headers, and stops after a mebibyte:
    /// for a log, which may be long or never end.
    #[must_use]
    pub fn read_for(self, time: Duration) -> Self {
        Self { read_for: Some(time), ..self }
    }

    /// Sets a header that carries a credential.
    pub fn set_secret_header(
        &mut self,
        vendor: &Descriptor,
        name: HeaderName,
        value: &str,
    ) -> Result<()> {
        let mut value = HeaderValue::from_str(value).map_err(|_| {
            let problem =
                "the credential holds a line break or a control character; store it again";
            Error::new(vendor, ErrorKind::CredentialRefused, problem)
        })?;
        value.set_sensitive(true);
        self.headers.insert(name, value);
        Ok(())
    }

    /// The name that the call was given.
    pub fn operation(&self) -> &'static str {
        self.operation
    }
}

/// A vendor's answer. It has no `Debug`, since a body can hold secrets.
pub struct Response {
    pub(super) status: StatusCode,
    pub(super) headers: HeaderMap,
    pub(super) body: Vec<u8>,
}

impl Response {
    /// The HTTP status.
    pub fn status(&self) -> u16 {
        self.status.as_u16()
    }

    /// The value of a header, if it is text.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// The body, if it is JSON of this shape.
    pub fn json<T: DeserializeOwned>(&self) -> Option<T> {
        serde_json::from_slice(&self.body).ok()
    }

    /// The body as text.
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    pub(super) fn retry_after(&self) -> Option<Duration> {
        // Capped, so that one wild header cannot stop releases for days.
        const LONGEST: Duration = Duration::from_mins(5);
        let text = self.headers.get(RETRY_AFTER)?.to_str().ok()?.trim();
        let until_date = || {
            let date = jiff::fmt::rfc2822::parse(text).ok()?.timestamp();
            Duration::try_from(date.duration_since(jiff::Timestamp::now())).ok()
        };
        text.parse().ok().map(Duration::from_secs).or_else(until_date).map(|wait| wait.min(LONGEST))
    }
}

/// What an answer outside 2xx means.
pub struct Refusal {
    pub(super) kind: ErrorKind,
    pub(super) words: String,
    pub(super) vendor_fault: bool,
}

impl Refusal {
    /// `words` quotes the vendor and, where there is one, gives the fix. The client shortens it
    /// and removes the credential. An [`Unexpected`](ErrorKind::Unexpected) 5xx counts as a
    /// [`vendor_fault`](Self::vendor_fault).
    pub fn new(kind: ErrorKind, words: impl Into<String>) -> Self {
        Self { kind, words: words.into(), vendor_fault: false }
    }

    /// The vendor broke while handling the call, whatever the status: it may have taken effect.
    pub fn vendor_fault(words: impl Into<String>) -> Self {
        Self { vendor_fault: true, ..Self::new(ErrorKind::Unexpected, words) }
    }
}
