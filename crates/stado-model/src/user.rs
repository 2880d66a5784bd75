//! The people and programs that reach a coordinator with a token.

use std::str::FromStr;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stado_core::Money;

/// A name has one token at a time, and keeps its jobs and spend when that is replaced.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct User {
    pub name: String,
    pub role: Role,
    /// The most that their machines may cost in any 24 hours.
    pub daily_budget: Option<Money>,
    /// SHA-256 of the token's secret.
    pub token_digest: String,
    pub created_at: Timestamp,
    pub revoked_at: Option<Timestamp>,
}

impl User {
    /// What reports call whoever comes by the coordinator's own socket.
    pub const OWNER: &str = "owner";
}

/// Each may do all that the one before may.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Read,
    Submit,
    Admin,
}

impl Role {
    pub fn word(self) -> &'static str {
        match self {
            Self::Read => "read",
            Self::Submit => "submit",
            Self::Admin => "admin",
        }
    }
}

impl FromStr for Role {
    type Err = String;

    fn from_str(typed: &str) -> Result<Self, String> {
        let mut roles = [Self::Read, Self::Submit, Self::Admin].into_iter();
        let role = roles.find(|role| role.word().eq_ignore_ascii_case(typed.trim()));
        role.ok_or_else(|| format!("`{typed}` is not a role; write read, submit or admin"))
    }
}
