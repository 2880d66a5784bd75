//! HTTP requests to a vendor, its responses, and the meaning of its error responses.

use std::time::Duration;

use http::header::{AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue, RETRY_AFTER};
use http::{Method, StatusCode};
use serde::de::DeserializeOwned;
use url::Url;

use super::decode::Body;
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
    /// Secrets to redact besides the vendor's credential, which is always redacted.
    pub(super) secrets: Option<Credential>,
    pub(super) anonymous: bool,
    pub(super) log_read_time: Option<Duration>,
    pub(super) permission: Option<&'static str>,
    pub(super) interval: Option<Duration>,
    /// The path of the JSON field to decode; empty for the entire response.
    pub(super) selected: String,
}

/// Whether a request may be sent again.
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
        Self {
            operation,
            effect: Effect::Repeatable,
            method,
            url,
            headers: HeaderMap::new(),
            body: Vec::new(),
            secrets: None,
            anonymous: false,
            log_read_time: None,
            permission: None,
            interval: None,
            selected: String::new(),
        }
    }

    /// A `GET` that is safe to repeat.
    pub fn get(operation: &'static str, base: &Url, segments: &[&str]) -> Self {
        Self::new(operation, Method::GET, base, segments)
    }

    /// A `GET` of a link from the vendor, such as the next page. A link outside the origin of
    /// `base` is refused, since the credential would be sent there.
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
            vendor.unexpected(problem)
        })?;
        Ok(Self { url, ..Self::get(operation, base, &[]) })
    }

    /// Marks the call as one that is never sent twice, though it rents no machine.
    #[must_use]
    pub fn once(self) -> Self {
        Self { effect: Effect::Once, ..self }
    }

    /// Names the permission that the call requires, for the error message if it is denied.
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

    /// Adds a query parameter if it has a value.
    #[doc(hidden)]
    #[must_use]
    pub fn query_opt(self, key: &str, value: Option<impl AsRef<str>>) -> Self {
        match value {
            Some(value) => self.query(key, value.as_ref()),
            None => self,
        }
    }

    /// Decodes only the field at the dotted `path` of the JSON response, such as `data.id`. The
    /// field is required unless it is decoded as an `Option`.
    #[doc(hidden)]
    #[must_use]
    pub fn select(self, path: &str) -> Self {
        Self { selected: path.to_owned(), ..self }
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

    /// Adds a header that is not secret. `name` must be in lower case.
    pub fn with_header(
        mut self,
        vendor: &Descriptor,
        name: &'static str,
        value: &str,
    ) -> Result<Self> {
        let value = HeaderValue::from_str(value).map_err(|_| {
            let problem =
                format!("{}: `{}` cannot be sent as {name}", self.operation, value.escape_debug());
            vendor.invalid_config(problem)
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

    /// Reads the body for at most `time` and at most one mebibyte. Use this for a log, which may be
    /// long or endless.
    #[must_use]
    pub fn read_for(self, time: Duration) -> Self {
        Self { log_read_time: Some(time), ..self }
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
                "the credential contains a line break or a control character; store it again";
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

    /// The HTTP method.
    pub fn method(&self) -> &Method {
        &self.method
    }

    /// The URL. In [`authorize`](super::VendorApi::authorize), its host is the one to sign.
    pub fn url(&self) -> &Url {
        &self.url
    }

    /// The headers so far.
    pub fn headers(&self) -> &HeaderMap {
        &self.headers
    }

    /// The body.
    pub fn body(&self) -> &[u8] {
        &self.body
    }

    /// The operation's name, as used in messages.
    pub fn operation(&self) -> &'static str {
        self.operation
    }
}

/// A vendor's response. It has no `Debug`, since a body can contain secrets.
pub struct Response {
    pub(super) status: StatusCode,
    pub(super) headers: HeaderMap,
    pub(super) body: Body,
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
        serde_json::from_slice(&self.body.bytes).ok()
    }

    /// The field at the dotted `path` of a JSON body, if it has this shape.
    #[doc(hidden)]
    pub fn json_at<T: DeserializeOwned>(&self, path: &str) -> Option<T> {
        self.body.decode(path).ok()
    }

    /// The body as text.
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body.bytes).into_owned()
    }

    pub(super) fn retry_after(&self) -> Option<Duration> {
        // Capped, so that one invalid header cannot stop releases for days.
        const MAX_DURATION: Duration = Duration::from_mins(5);
        let text = self.headers.get(RETRY_AFTER)?.to_str().ok()?.trim();
        let until_date = || {
            let date = jiff::fmt::rfc2822::parse(text).ok()?.timestamp();
            Duration::try_from(date.duration_since(jiff::Timestamp::now())).ok()
        };
        let wait = text.parse().ok().map(Duration::from_secs).or_else(until_date)?;
        Some(wait.min(MAX_DURATION))
    }
}

/// The meaning of a response outside 2xx.
pub struct Refusal {
    pub(super) kind: ErrorKind,
    pub(super) summary: String,
    pub(super) vendor_fault: bool,
    pub(super) code: Option<Box<str>>,
}

impl Refusal {
    /// `summary` quotes the vendor and gives the fix, if there is one. The client shortens it and
    /// redacts the credential. An [`Unexpected`](ErrorKind::Unexpected) 5xx counts as a
    /// [`vendor_fault`](Self::vendor_fault).
    pub fn new(kind: ErrorKind, summary: impl Into<String>) -> Self {
        Self { kind, summary: summary.into(), vendor_fault: false, code: None }
    }

    /// An invalid configuration, with advice to check `settings`.
    #[doc(hidden)]
    pub fn check_settings(settings: &str, message: &str) -> Self {
        Self::new(ErrorKind::InvalidConfig, format!("check {settings}: {message}"))
    }

    /// Classifies a response by its status alone. A status alone never means that a machine is
    /// gone.
    pub fn by_status(response: &Response, summary: impl Into<String>) -> Self {
        let kind = match response.status() {
            400 | 422 => ErrorKind::InvalidConfig,
            401 | 403 => ErrorKind::CredentialRefused,
            402 => ErrorKind::NoCredit,
            _ => ErrorKind::Unexpected,
        };
        Self::new(kind, summary)
    }

    /// A response that is not in the vendor's format, such as a proxy's error page. It proves
    /// nothing about the credential or the machine.
    pub fn foreign(response: &Response) -> Self {
        Self::new(ErrorKind::Unexpected, response.text())
    }

    /// Keeps the vendor's own code, for the adapter to read from [`Error::code`].
    #[must_use]
    pub fn with_code(self, code: &str) -> Self {
        Self { code: Some(code.into()), ..self }
    }

    /// The vendor failed while handling the call, whatever the status. The call may have taken
    /// effect.
    pub fn vendor_fault(summary: impl Into<String>) -> Self {
        Self { vendor_fault: true, ..Self::new(ErrorKind::Unexpected, summary) }
    }
}
