//! The format version of a stored file.

use serde_json::Value;

use crate::kind::{count, scalar};

/// Refuses a `found` version that is later than `known`, or that is none at all. It is checked
/// before the rest of a file, whose keys a later format may have changed.
pub fn check(found: &Value, known: u32) -> Result<(), Problem> {
    match scalar(found).ok().and_then(|text| count(&text).ok()) {
        Some(found) if found > known => Err(Problem::Later { found, known }),
        Some(_) => Ok(()),
        None => Err(Problem::Nonsense),
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Problem {
    #[error(
        "it has format version {found}, which a later Stado wrote; upgrade Stado, since this one \
         reads up to version {known}"
    )]
    Later { found: u32, known: u32 },
    #[error("its format version is not a whole number from 1")]
    Nonsense,
}
