//! Registered hosts: their names, addresses and SSH keys.

use std::net::Ipv6Addr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stado_core::gpu_cloud::SshAddress;
use stado_model::Capacity;

use crate::error::ApiError;

const SSH_PORT: u16 = 22;

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct HostList {
    pub hosts: Vec<Host>,
    /// Why hosts get no agent and no job, if the `local` provider is not enabled.
    pub refusal: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Host {
    pub name: String,
    pub address: String,
    pub connected: bool,
    pub draining: bool,
    pub owner_only: bool,
    /// The last report of its agent.
    #[schemars(with = "Option<serde_json::Value>")]
    pub capacity: Option<Capacity>,
    /// Why its agent was not connected when a coordinator last tried.
    #[serde(rename = "trouble")]
    pub error: Option<String>,
}

/// What is left on a removed host, besides our line in its `authorized_keys`.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct HostCleanup {
    /// The folder with the agent and its log.
    pub folder: String,
    /// Why the agent may still be running.
    #[serde(rename = "agent_trouble")]
    pub agent_error: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct HostKeyScanRequest {
    pub address: SshAddress,
    /// Accept only the host key with this fingerprint, even if another is pinned.
    pub fingerprint: Option<String>,
    /// Refuse before connecting if we have no key for the host.
    #[serde(default)]
    pub require_our_key: bool,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct HostKeyScan {
    pub host: ScannedHost,
    pub fingerprint: String,
    /// False at a first contact with no fingerprint given: a person must confirm the key.
    pub is_trusted: bool,
}

/// An address, and the one host key that is accepted from it.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct ScannedHost {
    pub address: SshAddress,
    pub host_key: String,
}

/// Without an `address`, `check` and `rotate` use the registered one.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(tag = "action", rename_all = "snake_case")]
pub enum KeyAction {
    /// Makes our key for the host, unless there is one.
    Generate,
    /// Also pins the host key.
    GenerateAndPin {
        host: ScannedHost,
    },
    /// Adds our key to the account's `authorized_keys`.
    Install {
        host: ScannedHost,
        login: InitialLogin,
    },
    /// Pins the host key only if our key logs in, so that a mistyped address changes nothing.
    CheckAndPin {
        host: ScannedHost,
    },
    Check {
        address: Option<SshAddress>,
    },
    Rotate {
        address: Option<SshAddress>,
    },
}

/// A login that the account already accepts. It is used once and not stored.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum InitialLogin {
    Password(String),
    PrivateKey(String),
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct KeyReport {
    pub key: KeySummary,
    /// Whether `generate` made a new key.
    pub created: bool,
    /// The address that `check` logged in to.
    pub address: Option<SshAddress>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct KeyList {
    pub keys: Vec<KeySummary>,
}

/// The public parts of a host's keys.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct KeySummary {
    pub name: String,
    /// Our key, as a line of `authorized_keys`.
    pub public_key: Option<String>,
    pub fingerprint: Option<String>,
    pub host_fingerprint: Option<String>,
}

/// Refuses a name that would need escaping in a role, a path or a script.
pub fn check_host_name(name: &str) -> Result<(), ApiError> {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    if (1..=40).contains(&name.len()) && name.chars().all(is_plain) && !name.starts_with('-') {
        return Ok(());
    }
    let problem = format!(
        "`{name}` cannot name a host; write up to 40 lower-case letters, digits and hyphens"
    );
    Err(ApiError::refused(problem))
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("write USER@HOST or USER@HOST:PORT, with an IPv6 address in brackets")]
pub struct InvalidAddress;

/// Reads `USER@HOST[:PORT]`.
pub fn parse_address(text: &str) -> Result<SshAddress, InvalidAddress> {
    let (user, host_and_port) = text.trim().rsplit_once('@').ok_or(InvalidAddress)?;
    let (host, port) =
        match host_and_port.rsplit_once(':').filter(|_| !host_and_port.ends_with(']')) {
            Some((host, port)) => (host, port.parse().map_err(|_| InvalidAddress)?),
            None => (host_and_port, SSH_PORT),
        };
    let is_word = |word: &str, marks: &str| {
        !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || marks.contains(c))
    };
    let in_brackets = host.strip_prefix('[').and_then(|host| host.strip_suffix(']'));
    let is_host = in_brackets.map_or(is_word(host, "-._"), |ip| ip.parse::<Ipv6Addr>().is_ok());
    if !(is_host && is_word(user, "-._@\\$") && port != 0) {
        return Err(InvalidAddress);
    }
    Ok(SshAddress::new(in_brackets.unwrap_or(host), port, user))
}

/// Formats an address as [`parse_address`] reads it.
pub fn format_address(SshAddress { host, port, user, .. }: &SshAddress) -> String {
    let host = if host.contains(':') { format!("[{host}]") } else { host.clone() };
    if *port == SSH_PORT { format!("{user}@{host}") } else { format!("{user}@{host}:{port}") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_reads_back_as_it_was_written_and_an_ambiguous_one_is_refused() {
        for text in ["me@box", "me@10.0.0.2:2222", "me@[::1]", "me@[fd00::2]:23", "me@corp@box"] {
            assert_eq!(format_address(&parse_address(text).unwrap()), text);
        }
        let expected = SshAddress::new("fd00::2", 22, "me");
        assert_eq!(parse_address("me@[fd00::2]"), Ok(expected));
        for text in [
            "box",
            "@box",
            "me@",
            "me@fd00::2",
            "me@box:0",
            "me@box:ssh",
            "me@[box]",
            "ssh://me@box",
        ] {
            assert!(parse_address(text).is_err(), "{text}");
        }
    }
}
