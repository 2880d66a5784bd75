//! Tokens, and their users.

use std::fmt;
use std::str::FromStr;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stado_core::{Money, text};
use stado_model::{Role, User};

use crate::ApiError;

/// Written `stado_<pin>_<secret>`. The pin lets a client verify the coordinator with no other
/// setup.
#[derive(Clone, PartialEq, Eq)]
pub struct Token {
    /// The result of [`pin_of`](Self::pin_of).
    pub pin: String,
    pub secret: String,
}

impl Token {
    /// The pin of a certificate in DER.
    pub fn pin_of(certificate: &[u8]) -> String {
        text::sha256_hex(certificate).chars().take(32).collect()
    }

    /// What is stored in place of a secret.
    pub fn digest_of(secret: &str) -> String {
        text::sha256_hex(secret.as_bytes())
    }
}

/// The text is not quoted, since it may be another secret.
#[derive(Debug, thiserror::Error)]
#[error("it is not a whole token; `stado token create` prints one, from stado_ on")]
pub struct InvalidToken;

impl FromStr for Token {
    type Err = InvalidToken;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_hex = |text: &str, length| text.len() == length && hex::decode(text).is_ok();
        match text.trim().strip_prefix("stado_").and_then(|rest| rest.split_once('_')) {
            Some((pin, secret)) if is_hex(pin, 32) && is_hex(secret, 64) => {
                Ok(Self { pin: pin.to_owned(), secret: secret.to_owned() })
            }
            _ => Err(InvalidToken),
        }
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "stado_{}_***", self.pin)
    }
}

impl fmt::Display for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "stado_{}_{}", self.pin, self.secret)
    }
}

/// The client makes the secret, so that no coordinator sees it before it is used.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct TokenRequest {
    pub role: Role,
    pub daily_budget: Option<Money>,
    /// SHA-256, in lower-case hexadecimal, of a secret of 64 random hexadecimal digits.
    pub digest: String,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize, JsonSchema)]
pub struct TokenBudget {
    /// Null removes the budget.
    // The field is required, so that a misspelt name does not remove it.
    #[serde(deserialize_with = "Option::deserialize")]
    pub daily_budget: Option<Money>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct TokenList {
    pub tokens: Vec<TokenStatus>,
}

/// The token is `stado_<pin>_<secret>`.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct TokenMade {
    pub pin: String,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct TokenStatus {
    pub name: String,
    pub role: Role,
    pub daily_budget_usd: Option<f64>,
    #[schemars(with = "String")]
    pub created_at: Timestamp,
    #[schemars(with = "Option<String>")]
    pub revoked_at: Option<Timestamp>,
}

impl From<User> for TokenStatus {
    fn from(User { name, role, daily_budget, created_at, revoked_at, .. }: User) -> Self {
        let daily_budget_usd = daily_budget.map(Money::as_dollars);
        Self { name, role, daily_budget_usd, created_at, revoked_at }
    }
}

/// Returns the name in lower case, or refuses one that would need escaping in a path or a message.
pub fn user_name(typed: &str) -> Result<String, ApiError> {
    let name = typed.trim().to_lowercase();
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.@".contains(c);
    let problem = if name == User::OWNER {
        "`owner` stands for whoever runs the coordinator; choose another name"
    } else if name.len() > 64
        || !name.starts_with(|c: char| c.is_ascii_alphanumeric())
        || !name.chars().all(is_plain)
    {
        "write the name as a letter or digit and up to 63 more, or `-`, `_`, `.` and `@`"
    } else {
        return Ok(name);
    };
    Err(ApiError::refused(problem))
}
