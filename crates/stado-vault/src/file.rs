//! The vault and the keys as files, with errors that name them.

use std::fmt::Display;
use std::path::Path;

use secrecy::zeroize::Zeroizing;
use stado_config::durable::{self, Lock};

use crate::VaultError;

/// None if there is no such file.
pub(crate) fn read(path: &Path) -> Result<Option<Zeroizing<Vec<u8>>>, VaultError> {
    let unreadable = |cause| VaultError::file(path, format!("cannot read it: {cause}"));
    Ok(durable::read(path).map_err(unreadable)?.map(Zeroizing::new))
}

pub(crate) fn lock(path: &Path) -> Result<Lock, VaultError> {
    Lock::acquire(path).map_err(|cause| unwritable(path, cause))
}

pub(crate) fn unwritable(path: &Path, cause: impl Display) -> VaultError {
    VaultError::file(path, format!("cannot write it: {cause}"))
}
