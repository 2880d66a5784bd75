//! Encrypts the secrets that are submitted with a job. The database keeps the result, and the key
//! is a file of its own, so that a copy of the database gives nothing away.

use aws_lc_rs::aead::{AES_256_GCM, Aad, NONCE_LEN, Nonce, RandomizedNonceKey};
use secrecy::zeroize::Zeroizing;
use stado_config::Home;
use stado_config::durable::{self, Lock};

use crate::VaultError;

/// `variable` is bound in, so that one sealed value cannot stand for another.
pub(crate) fn seal(home: &Home, variable: &str, value: &str) -> Result<String, VaultError> {
    let key = match read_key(home)? {
        Some(key) => key,
        None => make_key(home)?,
    };
    let mut sealed = value.as_bytes().to_vec();
    let nonce = key.seal_in_place_append_tag(Aad::from(variable), &mut sealed);
    let nonce = nonce.map_err(|_| VaultError::no_randomness())?;
    Ok(hex::encode(nonce.as_ref()) + &hex::encode(sealed))
}

pub(crate) fn unseal(home: &Home, variable: &str, sealed: &str) -> Result<String, VaultError> {
    let open = |key: RandomizedNonceKey| {
        let mut bytes = Zeroizing::new(hex::decode(sealed).ok()?);
        let (nonce, rest) = bytes.split_at_mut_checked(NONCE_LEN)?;
        let nonce = Nonce::try_assume_unique_for_key(nonce).ok()?;
        String::from_utf8(key.open_in_place(nonce, Aad::from(variable), rest).ok()?.to_vec()).ok()
    };
    read_key(home)?.and_then(open).ok_or_else(|| {
        error(home, "the key that sealed the value is gone; restore it, or submit the job again")
    })
}

fn read_key(home: &Home) -> Result<Option<RandomizedNonceKey>, VaultError> {
    let text = durable::read(&home.secrets_key());
    let text = text.map_err(|cause| error(home, format!("cannot read it: {cause}")))?;
    text.map(|text| key_of(home, &Zeroizing::new(text))).transpose()
}

fn make_key(home: &Home) -> Result<RandomizedNonceKey, VaultError> {
    let unwritable = |cause| error(home, format!("cannot write it: {cause}"));
    let lock = Lock::acquire(&home.secrets_key()).map_err(unwritable)?;
    if let Some(made_meanwhile) = read_key(home)? {
        return Ok(made_meanwhile);
    }
    let mut bytes = Zeroizing::new([0; 32]);
    aws_lc_rs::rand::fill(&mut *bytes).map_err(|_| VaultError::no_randomness())?;
    let text = Zeroizing::new(hex::encode(*bytes) + "\n");
    lock.replace(text.as_bytes()).map_err(unwritable)?;
    key_of(home, text.as_bytes())
}

fn key_of(home: &Home, text: &[u8]) -> Result<RandomizedNonceKey, VaultError> {
    let bytes = hex::decode(text.trim_ascii()).ok().map(Zeroizing::new);
    bytes.and_then(|bytes| RandomizedNonceKey::new(&AES_256_GCM, &bytes).ok()).ok_or_else(|| {
        error(home, "the key is damaged; restore it, or delete it and submit the job again")
    })
}

fn error(home: &Home, problem: impl ToString) -> VaultError {
    VaultError::File { path: home.secrets_key(), problem: problem.to_string() }
}
