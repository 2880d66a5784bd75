//! Encrypts the secrets that are submitted with a job. The database keeps the result, and the key
//! is elsewhere, so that a copy of the database gives nothing away.

use std::sync::Arc;

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use secrecy::zeroize::Zeroizing;
use stado_config::Home;

use crate::{VaultError, file};

#[derive(Clone)]
pub enum SealingKey {
    /// A file, which the first secret makes.
    InHome(Home),
    /// The text of such a file, where coordinators share one, or why it cannot be had.
    Shared(Result<Arc<Zeroizing<Vec<u8>>>, String>),
}

impl SealingKey {
    /// The text of a new key.
    pub fn fresh() -> Result<Vec<u8>, VaultError> {
        let mut bytes = Zeroizing::new([0; 32]);
        getrandom::fill(&mut *bytes).map_err(|_| VaultError::no_randomness())?;
        Ok((hex::encode(*bytes) + "\n").into_bytes())
    }

    pub fn shared(text: Result<Vec<u8>, String>) -> Self {
        Self::Shared(text.map(|text| Arc::new(text.into())))
    }

    /// `variable` is bound in, so that one sealed value cannot stand for another.
    pub(crate) fn seal(&self, variable: &str, value: &str) -> Result<String, VaultError> {
        let key = match (self.read()?, self) {
            (Some(key), _) => key,
            (None, Self::InHome(home)) => make_key(home)?,
            (None, Self::Shared(_)) => return Err(self.error(DAMAGED)),
        };
        let mut sealed = value.as_bytes().to_vec();
        // The generator of aws-lc takes longer to seed than a small job takes to run.
        let mut nonce = [0; NONCE_LEN];
        getrandom::fill(&mut nonce).map_err(|_| VaultError::no_randomness())?;
        let unique = Nonce::assume_unique_for_key(nonce);
        key.seal_in_place_append_tag(unique, Aad::from(variable), &mut sealed)
            .map_err(|_| self.error(DAMAGED))?;
        Ok(hex::encode(nonce) + &hex::encode(sealed))
    }

    pub(crate) fn unseal(&self, variable: &str, sealed: &str) -> Result<String, VaultError> {
        let open = |key: LessSafeKey| {
            let mut bytes = Zeroizing::new(hex::decode(sealed).ok()?);
            let (nonce, rest) = bytes.split_at_mut_checked(NONCE_LEN)?;
            let nonce = Nonce::try_assume_unique_for_key(nonce).ok()?;
            let value = key.open_in_place(nonce, Aad::from(variable), rest).ok()?;
            String::from_utf8(value.to_vec()).ok()
        };
        self.read()?.and_then(open).ok_or_else(|| {
            self.error("the key that sealed the value is gone; restore it, or submit the job again")
        })
    }

    fn read(&self) -> Result<Option<LessSafeKey>, VaultError> {
        match self {
            Self::InHome(home) => read_key(home),
            Self::Shared(Ok(text)) => Ok(parse(text)),
            Self::Shared(Err(cause)) => Err(VaultError::Unavailable(cause.clone())),
        }
    }

    fn error(&self, problem: &str) -> VaultError {
        match self {
            Self::InHome(home) => VaultError::file(&home.secrets_key(), problem),
            Self::Shared(_) => {
                VaultError::Unusable(format!("keys/ in the object store: {problem}"))
            }
        }
    }
}

const DAMAGED: &str = "the key is damaged; restore it, or delete it and submit the job again";

fn read_key(home: &Home) -> Result<Option<LessSafeKey>, VaultError> {
    file::read(&home.secrets_key())?.map(|text| key_of(home, &text)).transpose()
}

fn make_key(home: &Home) -> Result<LessSafeKey, VaultError> {
    let path = home.secrets_key();
    let lock = file::lock(&path)?;
    if let Some(made_meanwhile) = read_key(home)? {
        return Ok(made_meanwhile);
    }
    let text = Zeroizing::new(SealingKey::fresh()?);
    lock.replace(&text).map_err(|cause| file::unwritable(&path, cause))?;
    key_of(home, &text)
}

fn key_of(home: &Home, text: &[u8]) -> Result<LessSafeKey, VaultError> {
    parse(text).ok_or_else(|| VaultError::file(&home.secrets_key(), DAMAGED))
}

fn parse(text: &[u8]) -> Option<LessSafeKey> {
    let bytes = Zeroizing::new(hex::decode(text.trim_ascii()).ok()?);
    UnboundKey::new(&AES_256_GCM, &bytes).ok().map(LessSafeKey::new)
}
