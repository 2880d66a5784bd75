//! Stado's database and object store.
//!
//! This crate is internal to Stado, and has no stable API.
#![doc(hidden)]

mod database;
mod lease;
mod notices;
mod objects;
mod read;
mod remedy;
mod rows;
mod write;

pub use database::Store;
pub use lease::{Deployment, Holder, Lease, Standby};
pub use objects::{Key, KeySource, Objects, Shelf};
pub use stado_model::{Changes, Live};

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("the database failed: {}{}", .0, remedy::after(.0))]
    Database(#[from] sqlx::Error),
    #[error("the database {place} could not be opened: {source}{}", remedy::after(.source))]
    Open { place: String, source: sqlx::Error },
    #[error("{option} in database.url names {path}, which cannot be read: {source}")]
    TlsFile { option: String, path: String, source: std::io::Error },
    #[error("the database holds a record that cannot be read ({0}); restore it from a backup")]
    Damaged(String),
    #[error("the database has format {0}, which a later Stado wrote; upgrade Stado")]
    TooNew(i64),
    #[error("the database has an earlier format; run `stado status`, which brings it up to date")]
    Outdated,
    #[error("another coordinator has taken over this database")]
    Deposed,
    #[error(
        "this build has no PostgreSQL; unset database.url, or build with the feature `postgres`"
    )]
    LeftOut,
}

impl StoreError {
    /// Whether the database could not be reached or was shutting down, which passes by itself.
    pub fn is_outage(&self) -> bool {
        let (Self::Database(source) | Self::Open { source, .. }) = self else { return false };
        match source {
            _ if remedy::is_about_certificate(source) => false,
            sqlx::Error::Io(_) | sqlx::Error::PoolTimedOut | sqlx::Error::PoolClosed => true,
            sqlx::Error::Database(error) => {
                error.code().is_some_and(|code| code.starts_with("57P") || code == "25P03")
            }
            _ => false,
        }
    }
}

impl From<serde_json::Error> for StoreError {
    fn from(error: serde_json::Error) -> Self {
        Self::Damaged(error.to_string())
    }
}

type Result<T, E = StoreError> = std::result::Result<T, E>;
