use std::time::Duration;

use http::header::{AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue, RETRY_AFTER};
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
    pub(super) permission: Option<&'static str>,
    pub(super) interval: Option<Duration>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Effect {
    Repeatable,
    Once,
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
            permission: None,
            interval: None,
        }
    }

    /// A `GET` that is safe to repeat.
    pub fn get(operation: &'static str, base: &Url, segments: &[&str]) -> Self {
        Self::new(operation, Method::GET, base, segments)
    }

    /// A `GET` of a link that the vendor has handed out, such as the next page. One that leaves
    /// the origin of `base` is refused, since the credential would go with it.
    pub fn following(
        vendor: &Descriptor,
        operation: &'static str,
        base: &Url,
        link: &str,
    ) -> Result<Self> {
        let stays = |url: &Url| {
            url.origin() == base.origin() && url.username().is_empty() && url.password().is_none()
        };
        let url = base.join(link).ok().filter(stays).ok_or_else(|| {
            let origin = base.origin().ascii_serialization();
            let problem = format!("{operation}: the answer links outside {origin}; not followed");
            vendor.error(ErrorKind::Unexpected, problem)
        })?;
        Ok(Self { url, ..Self::get(operation, base, &[]) })
    }

    /// Marks the call as one that is never sent twice, though it rents no machine.
    #[must_use]
    pub fn once(self) -> Self {
        Self { effect: Effect::Once, ..self }
    }

    /// Names the permission that the call takes, for the message when the vendor denies it.
    #[must_use]
    pub fn needing(self, permission: &'static str) -> Self {
        Self { permission: Some(permission), ..self }
    }

    /// Marks the call as one that rents a machine: it is paced as a launch and never sent twice.
    #[must_use]
    pub fn launching(self) -> Self {
        Self { effect: Effect::Launch, ..self }
    }

    /// Keeps calls of this operation `interval` apart, without delaying others: for a vendor that
    /// limits each kind of call. A `request_interval` of zero turns this off too.
    #[must_use]
    pub fn paced(self, interval: Duration) -> Self {
        Self { interval: Some(interval), ..self }
    }

    /// Adds a query parameter.
    #[must_use]
    pub fn query(mut self, key: &str, value: &str) -> Self {
        self.url.query_pairs_mut().append_pair(key, value);
        self
    }

    /// Sets a JSON body.
    #[must_use]
    pub fn json(self, body: &serde_json::Value) -> Self {
        self.with_body("application/json", body.to_string())
    }

    /// Sets a form as the body.
    #[must_use]
    pub fn form<K: AsRef<str>, V: AsRef<str>>(self, fields: &[(K, V)]) -> Self {
        let form =
            url::form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
        self.with_body("application/x-www-form-urlencoded", form)
    }

    /// Sets any other body.
    #[must_use]
    pub fn with_body(mut self, content_type: &'static str, body: impl Into<Vec<u8>>) -> Self {
        self.headers.insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
        Self { body: body.into(), ..self }
    }

    /// Adds a header that is no secret. `name` is in lower case.
    pub fn with_header(
        mut self,
        vendor: &Descriptor,
        name: &'static str,
        value: &str,
    ) -> Result<Self> {
        let value = HeaderValue::from_str(value).map_err(|_| {
            let problem =
                format!("{}: `{}` cannot be sent as {name}", self.operation, value.escape_debug());
            vendor.error(ErrorKind::InvalidConfig, problem)
        })?;
        self.headers.insert(name, value);
        Ok(self)
    }

    /// Keeps a second credential that the body carries, such as a registry login, out of errors.
    #[must_use]
    pub fn carrying(self, secrets: Option<&Credential>) -> Self {
        Self { secrets: secrets.cloned(), ..self }
    }

    /// Neither reads nor adds the credential: for a public call, or one that signs in.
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

    /// Sets `Authorization: Bearer`.
    pub fn set_bearer(&mut self, vendor: &Descriptor, token: &str) -> Result<()> {
        self.set_secret_header(vendor, AUTHORIZATION, &format!("Bearer {token}"))
    }

    /// Its method.
    pub fn method(&self) -> &Method {
        &self.method
    }

    /// Its address. In [`authorize`](super::VendorApi::authorize), that has the host to sign.
    pub fn url(&self) -> &Url {
        &self.url
    }

    /// Its headers so far.
    pub fn headers(&self) -> &HeaderMap {
        &self.headers
    }

    /// Its body.
    pub fn body(&self) -> &[u8] {
        &self.body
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
    pub(super) code: Option<Box<str>>,
}

impl Refusal {
    /// `words` quotes the vendor and, where there is one, gives the fix. The client shortens it
    /// and removes the credential. An [`Unexpected`](ErrorKind::Unexpected) 5xx counts as a
    /// [`vendor_fault`](Self::vendor_fault).
    pub fn new(kind: ErrorKind, words: impl Into<String>) -> Self {
        Self { kind, words: words.into(), vendor_fault: false, code: None }
    }

    /// What the status means wherever the vendor says nothing more exact. No status alone means
    /// that a machine is gone.
    pub fn by_status(response: &Response, words: impl Into<String>) -> Self {
        let kind = match response.status() {
            400 | 422 => ErrorKind::InvalidConfig,
            401 | 403 => ErrorKind::CredentialRefused,
            402 => ErrorKind::NoCredit,
            _ => ErrorKind::Unexpected,
        };
        Self::new(kind, words)
    }

    /// An answer that is not in the vendor's form, such as a proxy's page. It says nothing of the
    /// credential or the machine.
    pub fn foreign(response: &Response) -> Self {
        Self::new(ErrorKind::Unexpected, response.text())
    }

    /// Keeps the vendor's own code, for the adapter to read from [`Error::code`].
    #[must_use]
    pub fn with_code(self, code: &str) -> Self {
        Self { code: Some(code.into()), ..self }
    }

    /// The vendor broke while handling the call, whatever the status: it may have taken effect.
    pub fn vendor_fault(words: impl Into<String>) -> Self {
        Self { vendor_fault: true, ..Self::new(ErrorKind::Unexpected, words) }
    }
}
