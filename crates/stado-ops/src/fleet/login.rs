//! Logging in to a host of ours: its address, its stored keys, and whether to trust it.

use std::net::Ipv6Addr;

use stado_core::gpu_cloud::SshAddress;
use stado_protocol::{ApiError, ErrorCode, check_host_name};
use stado_tunnel::{Connection, HostKey, Key, Login, SshError, Trust, host_key_of};
use stado_vault::{HOST_FIELDS, host_role};

use crate::ssh::failure;
use crate::{Operator, Result, refused, store_failure};

const SSH_PORT: u16 = 22;

/// A host, and the one host key that is accepted from it.
pub struct Contact {
    pub(crate) name: String,
    pub address: SshAddress,
    pub host_key: HostKey,
    /// False at a first contact with no fingerprint given: a person has yet to vouch for it.
    pub is_trusted: bool,
}

/// What the credential store has for a host.
pub(crate) struct HostKeys {
    pub ours: Option<Key>,
    pub pinned: Option<HostKey>,
}

impl Operator<'_> {
    /// Learns the host's key, and sends it nothing. One that differs from the pinned key is
    /// accepted only if it has the `expected` fingerprint.
    pub async fn contact(
        &self,
        name: &str,
        address: &SshAddress,
        expected: Option<&str>,
    ) -> Result<Contact> {
        let pinned = self.host_keys(name).await?.pinned;
        let shown = host_key_of(address).await.map_err(|error| explain(name, address, &error))?;
        let is_trusted = match (expected.map(str::trim), pinned) {
            (Some(expected), _) if expected != shown.fingerprint() => {
                return Err(refused(format!(
                    "{} shows the host key {}, not {expected}; nothing was sent to it",
                    address.host,
                    shown.fingerprint()
                )));
            }
            (None, Some(pinned)) if pinned != shown => {
                return Err(explain(name, address, &SshError::UnknownHostKey(shown.into())));
            }
            (expected, pinned) => expected.is_some() || pinned.is_some(),
        };
        Ok(Contact { name: name.to_owned(), address: address.clone(), host_key: shown, is_trusted })
    }

    /// From now on no other host key is accepted under this name.
    pub async fn pin(&self, contact: &Contact) -> Result<()> {
        let Contact { name, host_key, .. } = contact;
        if self.host_keys(name).await?.pinned.as_ref() == Some(host_key) {
            return Ok(());
        }
        self.store_host_key(name, host_key)
    }

    /// Pins a host only once our key has opened it, so a mistyped address changes nothing.
    pub async fn admit(&self, contact: &Contact) -> Result<()> {
        contact.open(self.key_for(&contact.name, &contact.address).await?).await?;
        self.pin(contact).await
    }

    /// Our key for the host, or what to run to get one.
    pub async fn key_for(&self, name: &str, address: &SshAddress) -> Result<Key> {
        self.host_keys(name).await?.ours.ok_or_else(|| {
            self.key_must_be_writable(name).err().unwrap_or_else(|| {
                let address = show_address(address);
                let problem = format!(
                    "there is no key for {name} yet; run `stado fleet key install {name} \
                     {address}`, or `stado fleet key generate {name}` and add the line that it \
                     prints to the account's authorized_keys"
                );
                ApiError::new(ErrorCode::Auth, problem)
            })
        })
    }

    pub(crate) async fn log_in(&self, name: &str, address: &SshAddress) -> Result<Connection> {
        let key = self.key_for(name, address).await?;
        self.pinned(name, address).await?.open(key).await
    }

    pub(crate) async fn pinned(&self, name: &str, address: &SshAddress) -> Result<Contact> {
        let host_key = self.host_keys(name).await?.pinned.ok_or_else(|| {
            let address = show_address(address);
            refused(format!(
                "no host key is pinned for {name}; run `stado fleet add {name} {address}`"
            ))
        })?;
        Ok(Contact { name: name.to_owned(), address: address.clone(), host_key, is_trusted: true })
    }

    pub(crate) async fn host_keys(&self, name: &str) -> Result<HostKeys> {
        check_host_name(name)?;
        let item = self.credential_store().read_item(&host_role(name), &HOST_FIELDS).await;
        let item = item.map_err(store_failure)?;
        let [ours, pinned] =
            HOST_FIELDS.map(|f| Some(item.expose(f)).filter(|text| !text.is_empty()));
        let damaged =
            |error| ApiError::new(ErrorCode::Auth, format!("{item:?}: {error}; store it again"));
        Ok(HostKeys {
            ours: ours.map(str::parse).transpose().map_err(damaged)?,
            pinned: pinned.map(str::parse).transpose().map_err(damaged)?,
        })
    }
}

impl Contact {
    /// Logs in with a key of ours.
    pub(crate) async fn open(&self, key: Key) -> Result<Connection> {
        let opened = self.try_login(&Login::Key(key)).await;
        opened.map_err(|error| explain(&self.name, &self.address, &error))
    }

    pub(crate) async fn try_login(&self, login: &Login) -> Result<Connection, SshError> {
        Connection::open(&self.address, login, Trust::Only(vec![self.host_key.clone()])).await
    }
}

fn explain(name: &str, address: &SshAddress, error: &SshError) -> ApiError {
    let address = show_address(address);
    let advice = match error {
        SshError::UnknownHostKey(_) => format!(
            "if the host was reinstalled, check that fingerprint on it and run `stado fleet add \
             {name} {address} --host-key FINGERPRINT`"
        ),
        SshError::LoginRefused(_) => {
            format!("to let our key in, run `stado fleet key install {name} {address}`")
        }
        _ => format!("check that the host is up and serves SSH at {address}"),
    };
    let mut failure = failure(name, error);
    failure.message += &format!("; {advice}");
    failure
}

/// Reads `USER@HOST[:PORT]`.
pub fn parse_address(text: &str) -> Result<SshAddress, &'static str> {
    const SHAPE: &str = "write USER@HOST or USER@HOST:PORT, with an IPv6 address in brackets";
    let (user, place) = text.trim().rsplit_once('@').ok_or(SHAPE)?;
    let (host, port) = match place.rsplit_once(':').filter(|_| !place.ends_with(']')) {
        Some((host, port)) => (host, port.parse().map_err(|_| SHAPE)?),
        None => (place, SSH_PORT),
    };
    let is_word = |word: &str, marks: &str| {
        !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || marks.contains(c))
    };
    let in_brackets = host.strip_prefix('[').and_then(|host| host.strip_suffix(']'));
    let is_host = in_brackets.map_or(is_word(host, "-._"), |ip| ip.parse::<Ipv6Addr>().is_ok());
    if !(is_host && is_word(user, "-._@\\$") && port != 0) {
        return Err(SHAPE);
    }
    Ok(SshAddress::new(in_brackets.unwrap_or(host), port, user))
}

/// As [`parse_address`] reads it.
pub fn show_address(SshAddress { host, port, user, .. }: &SshAddress) -> String {
    let host = if host.contains(':') { format!("[{host}]") } else { host.clone() };
    if *port == SSH_PORT { format!("{user}@{host}") } else { format!("{user}@{host}:{port}") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_reads_back_as_it_was_written_and_an_ambiguous_one_is_refused() {
        for text in ["me@box", "me@10.0.0.2:2222", "me@[::1]", "me@[fd00::2]:23", "me@corp@box"] {
            assert_eq!(show_address(&parse_address(text).unwrap()), text);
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
