//! Reads and locks the vault and key files, with errors that name the file.

use std::error::Error;
use std::path::Path;

use secrecy::zeroize::Zeroizing;
use stado_config::durable::{self, Lock};
use stado_config::{Cause, Problem};

use crate::{Result, VaultError};

/// Returns none if the file does not exist.
pub(crate) fn read(path: &Path) -> Result<Option<Zeroizing<Vec<u8>>>> {
    let unreadable = |cause| VaultError::file(path, Problem::Unreadable(Cause::new(cause)));
    Ok(durable::read(path).map_err(unreadable)?.map(Zeroizing::new))
}

/// Decodes a file's text into memory that is zeroed when it is dropped.
pub(crate) fn decode(bytes: &[u8]) -> Result<Zeroizing<String>, Problem> {
    Ok(stado_config::text::decode(bytes)?.into_owned().into())
}

pub(crate) fn lock(path: &Path) -> Result<Lock> {
    Lock::acquire(path).map_err(|cause| unwritable(path, cause))
}

pub(crate) fn unwritable(path: &Path, cause: impl Error + Send + Sync + 'static) -> VaultError {
    VaultError::file(path, Problem::Unwritable(Cause::new(cause)))
}
