//! Encrypts the secrets that are submitted with a job. The database keeps the result, and the key
//! is elsewhere, so that a copy of the database reveals no secret.

use std::error::Error;
use std::sync::Arc;

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use secrecy::zeroize::Zeroizing;
use stado_config::{Cause, Home};

use crate::{Result, VaultError, file};

#[derive(Clone)]
pub enum EncryptionKey {
    /// A file in the home, created when the first secret is encrypted.
    InHome(Home),
    /// The key file that coordinators share, or the error from reading it.
    Shared(Result<Arc<Zeroizing<Vec<u8>>>>),
}

impl EncryptionKey {
    /// The text of a new key.
    pub fn fresh() -> Result<Vec<u8>> {
        let mut bytes = Zeroizing::new([0; 32]);
        fill_random(&mut *bytes)?;
        Ok((hex::encode(*bytes) + "\n").into_bytes())
    }

    pub fn shared(text: Result<Vec<u8>, impl Into<Box<dyn Error + Send + Sync>>>) -> Self {
        let text = text.map_err(|cause| VaultError::Unavailable(Cause::new(cause)));
        Self::Shared(text.map(|text| Arc::new(text.into())))
    }

    /// `variable` is authenticated too, so that one variable's value cannot be used for another.
    pub(crate) fn encrypt(&self, variable: &str, value: &str) -> Result<String> {
        let key = self.read()?.map_or_else(|| self.create(), Ok)?;
        let mut encrypted = value.as_bytes().to_vec();
        // The generator of aws-lc takes longer to seed than a small job takes to run.
        let mut nonce = [0; NONCE_LEN];
        fill_random(&mut nonce)?;
        let unique = Nonce::assume_unique_for_key(nonce);
        key.seal_in_place_append_tag(unique, Aad::from(variable), &mut encrypted)
            .map_err(|_| self.error(KeyError::Damaged))?;
        Ok(hex::encode(nonce) + &hex::encode(encrypted))
    }

    pub(crate) fn decrypt(&self, variable: &str, encrypted: &str) -> Result<String> {
        let open = |key: LessSafeKey| {
            let mut bytes = Zeroizing::new(hex::decode(encrypted).ok()?);
            let (nonce, rest) = bytes.split_at_mut_checked(NONCE_LEN)?;
            let nonce = Nonce::try_assume_unique_for_key(nonce).ok()?;
            let value = key.open_in_place(nonce, Aad::from(variable), rest).ok()?;
            String::from_utf8(value.to_vec()).ok()
        };
        self.read()?.and_then(open).ok_or_else(|| self.error(KeyError::Gone))
    }

    fn read(&self) -> Result<Option<LessSafeKey>> {
        match self {
            Self::InHome(home) => {
                let Some(text) = file::read(&home.secrets_key())? else { return Ok(None) };
                parse(&text).map(Some).ok_or_else(|| self.error(KeyError::Damaged))
            }
            Self::Shared(Ok(text)) => Ok(parse(text)),
            Self::Shared(Err(cause)) => Err(cause.clone()),
        }
    }

    /// Another process may have created the key since it was found missing.
    fn create(&self) -> Result<LessSafeKey> {
        let Self::InHome(home) = self else { return Err(self.error(KeyError::Damaged)) };
        let path = home.secrets_key();
        let lock = file::lock(&path)?;
        if let Some(existing) = self.read()? {
            return Ok(existing);
        }
        let text = Zeroizing::new(Self::fresh()?);
        lock.replace(&text).map_err(|cause| file::unwritable(&path, cause))?;
        parse(&text).ok_or_else(|| self.error(KeyError::Damaged))
    }

    fn error(&self, problem: KeyError) -> VaultError {
        match self {
            Self::InHome(home) => VaultError::file(&home.secrets_key(), problem),
            Self::Shared(_) => VaultError::unusable(problem).within("keys/ in the object store"),
        }
    }
}

#[derive(Debug, thiserror::Error)]
enum KeyError {
    #[error("the key is damaged; restore it, or delete it and submit the job again")]
    Damaged,
    #[error("the key that sealed the value is gone; restore it, or submit the job again")]
    Gone,
}

pub(crate) fn fill_random(bytes: &mut [u8]) -> Result<()> {
    getrandom::fill(bytes).map_err(|cause| {
        VaultError::unusable(cause).within("the system has no source of random numbers")
    })
}

fn parse(text: &[u8]) -> Option<LessSafeKey> {
    let bytes = Zeroizing::new(hex::decode(file::decode(text).ok()?.trim_ascii()).ok()?);
    UnboundKey::new(&AES_256_GCM, &bytes).ok().map(LessSafeKey::new)
}
