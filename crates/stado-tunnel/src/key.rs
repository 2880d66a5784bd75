//! Private keys and host keys.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use russh::keys::ssh_key::LineEnding;
use russh::keys::ssh_key::private::Ed25519Keypair;
use russh::keys::{HashAlg, PrivateKey, PublicKey as SshPublicKey};

use crate::{Result, SshError};

/// A private key to log in with.
#[derive(Clone)]
pub struct Key(pub(crate) Arc<PrivateKey>);

/// A server's public key. It is written as a line of `known_hosts` is, without the host.
#[derive(Debug, Clone)]
pub struct PublicKey(pub(crate) SshPublicKey);

impl Key {
    /// Derives an Ed25519 key from 32 secret bytes.
    pub fn from_seed(seed: &[u8; 32]) -> Self {
        Self(Arc::new(Ed25519Keypair::from_seed(seed).into()))
    }

    /// The public key, as a line of `authorized_keys`.
    pub fn public(&self) -> String {
        PublicKey(self.0.public_key().clone()).to_string()
    }

    pub fn fingerprint(&self) -> String {
        self.0.fingerprint(HashAlg::Sha256).to_string()
    }

    /// The secret itself, in OpenSSH's format.
    pub fn expose(&self) -> Result<String> {
        let text = self.0.to_openssh(LineEnding::LF);
        Ok(text.map_err(|_| SshError::NotAKey("a key that can be written"))?.to_string())
    }
}

impl FromStr for Key {
    type Err = SshError;

    fn from_str(text: &str) -> Result<Self> {
        let key = russh::keys::decode_secret_key(text.trim(), None);
        let expected = "an Ed25519 or ECDSA private key without a passphrase";
        key.map(|key| Self(Arc::new(key))).map_err(|_| SshError::NotAKey(expected))
    }
}

impl PublicKey {
    /// As `ssh-keygen -l` shows it: `SHA256:…`.
    pub fn fingerprint(&self) -> String {
        self.0.fingerprint(HashAlg::Sha256).to_string()
    }
}

/// Comments are ignored.
impl PartialEq for PublicKey {
    fn eq(&self, other: &Self) -> bool {
        self.0.key_data() == other.0.key_data()
    }
}

impl FromStr for PublicKey {
    type Err = SshError;

    fn from_str(text: &str) -> Result<Self> {
        SshPublicKey::from_openssh(text.trim())
            .map(Self)
            .map_err(|_| SshError::NotAKey("a public key"))
    }
}

impl fmt::Display for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let bare = SshPublicKey::from(self.0.key_data().clone());
        f.write_str(&bare.to_openssh().map_err(|_| fmt::Error)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_reads_back_also_with_windows_line_ends() {
        let key = Key::from_seed(&[7; 32]);
        let text = key.expose().unwrap();
        for text in [text.clone(), text.replace('\n', "\r\n")] {
            assert_eq!(text.parse::<Key>().unwrap().public(), key.public());
        }
        assert!(key.public().parse::<Key>().is_err());
        let commented: PublicKey = format!("{} root@host\n", key.public()).parse().unwrap();
        assert_eq!(
            (commented.to_string(), commented.fingerprint()),
            (key.public(), key.fingerprint())
        );
    }
}
