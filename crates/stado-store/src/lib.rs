//! Stado's database and object store. Not public API.
#![doc(hidden)]

mod database;
mod lease;
mod objects;
mod read;
mod rows;
mod write;

pub use database::Store;
pub use lease::{Deployment, Lease};
pub use objects::{Key, Objects};
pub use read::Live;
pub use write::Changes;

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("the database failed: {0}")]
    Database(#[from] sqlx::Error),
    #[error("the database {place} could not be opened: {source}")]
    Open { place: String, source: sqlx::Error },
    #[error("the database holds a record that cannot be read ({0}); restore it from a backup")]
    Damaged(String),
    #[error("the database has format {0}, which a later Stado wrote; upgrade Stado")]
    TooNew(i64),
    #[error("the database has an earlier format; run `stado status`, which brings it up to date")]
    Outdated,
    #[error("another coordinator has taken over this database")]
    Deposed,
}

impl From<serde_json::Error> for StoreError {
    fn from(error: serde_json::Error) -> Self {
        Self::Damaged(error.to_string())
    }
}

type Result<T, E = StoreError> = std::result::Result<T, E>;
