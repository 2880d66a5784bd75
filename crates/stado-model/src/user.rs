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
    /// The name that reports give to whoever uses the coordinator's own socket.
    pub const OWNER: &str = "owner";
}

/// Each role may do everything that the one before it may.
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
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Read => "read",
            Self::Submit => "submit",
            Self::Admin => "admin",
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("`{0}` is not a role; write read, submit or admin")]
pub struct UnknownRole(String);

impl FromStr for Role {
    type Err = UnknownRole;

    fn from_str(typed: &str) -> Result<Self, UnknownRole> {
        let mut roles = [Self::Read, Self::Submit, Self::Admin].into_iter();
        let role = roles.find(|role| role.as_str().eq_ignore_ascii_case(typed.trim()));
        role.ok_or_else(|| UnknownRole(typed.to_owned()))
    }
}
