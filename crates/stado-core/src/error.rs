//! The error type of all calls to vendors.

use std::time::Duration;

use crate::Descriptor;

/// The result of a call to a vendor.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A call to a vendor that failed. Branch on [`kind`](Self::kind) and [`retry`](Self::retry),
/// never on the text.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    retry: Retry,
    provider: &'static str,
    message: String,
    code: Option<Box<str>>,
    credential_is_missing: bool,
}

/// What went wrong, in the categories that a caller acts on differently.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The offer is out of stock; another may not be.
    NoCapacity,
    /// This machine type cannot be launched under the settings, as when the image does not suit
    /// it; another type may be.
    OfferUnusable,
    /// The vendor's limit on the account is reached.
    QuotaExceeded,
    /// The account cannot pay.
    NoCredit,
    /// The vendor confirmed that this machine does not exist. A 404 alone is not enough.
    NotFound,
    /// The credential is missing or unreadable, or the vendor refused it.
    CredentialRefused,
    /// The vendor is rate limiting calls.
    RateLimited,
    /// The vendor does not support the request.
    Unsupported,
    /// A setting is wrong, or names something that the vendor does not have.
    InvalidConfig,
    /// No response, or one that we do not understand.
    Unexpected,
}

/// Whether making the same call again is safe and useful.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Retry {
    /// The call had no effect and would fail again.
    Never,
    /// The call had no effect, or is safe to repeat, and may succeed after this long.
    After(Duration),
    /// The call may have taken effect. Look for the machine before launching again.
    OutcomeUnknown,
}

impl Error {
    /// Creates an error that a retry would not fix. The vendor's name is put before `message`.
    pub fn new(vendor: &Descriptor, kind: ErrorKind, message: impl std::fmt::Display) -> Self {
        let message = format!("{}: {message}", vendor.title);
        let retry = Retry::Never;
        let provider = vendor.id;
        Self { kind, retry, provider, message, code: None, credential_is_missing: false }
    }

    /// The error for a store that has no credential for `vendor`, as opposed to an unreadable one.
    /// Only then may a [platform identity](Descriptor::platform_identity) be used instead.
    pub fn missing_credential(vendor: &Descriptor, message: impl std::fmt::Display) -> Self {
        let error = Self::new(vendor, ErrorKind::CredentialRefused, message);
        Self { credential_is_missing: true, ..error }
    }

    /// Whether this is a [`missing_credential`](Self::missing_credential).
    pub fn is_missing_credential(&self) -> bool {
        self.credential_is_missing
    }

    /// Adds `more` to the message, after a semicolon.
    #[must_use]
    pub fn adding(self, more: impl std::fmt::Display) -> Self {
        Self { message: format!("{}; {more}", self.message), ..self }
    }

    pub(crate) fn with_code(self, code: Option<Box<str>>) -> Self {
        Self { code, ..self }
    }

    /// The vendor's own [code](crate::client::Refusal::with_code) for the refusal, for its adapter.
    pub fn code(&self) -> Option<&str> {
        self.code.as_deref()
    }

    /// Replaces the advice on repeating the call.
    #[must_use]
    pub fn with_retry(self, retry: Retry) -> Self {
        Self { retry, ..self }
    }

    /// Removes `secret` from the message.
    #[must_use]
    pub fn redacting(self, secret: &str) -> Self {
        Self { message: crate::text::redact(&self.message, secret), ..self }
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Whether to make the call again.
    pub fn retry(&self) -> Retry {
        self.retry
    }

    /// The id of the provider that failed.
    pub fn provider(&self) -> &'static str {
        self.provider
    }
}
