//! Moves files between this machine and the coordinator, over HTTP beside the link.

mod client;
mod data_ports;
mod direct;
mod download;
mod remote;
mod upload;

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use stado_content::ContentError;
use stado_model::Transfer;

pub use self::client::{Client, Peer};
pub use self::download::{Downloads, Given};
pub use self::remote::{Bucket, LocalFile, RemoteError, Sent};
pub use self::upload::Uploader;

#[derive(Debug, thiserror::Error)]
pub enum TransferError {
    #[error(transparent)]
    Content(#[from] ContentError),
    /// The coordinator's reason.
    #[error("{0}")]
    Refused(String),
    #[error("the coordinator's answer cannot be read")]
    BadAnswer,
    #[error("the store keeps losing a part of it")]
    NotKept,
    #[error("one of its files cannot be read")]
    Unreadable,
    #[error(transparent)]
    Files(io::Error),
    #[error(transparent)]
    Remote(#[from] RemoteError),
    /// This may be the fault of the machine's network.
    #[error("cannot reach {location} from this machine: {cause}")]
    Unreachable { location: String, cause: String },
}

/// The progress of one or more transfers, in bytes.
#[derive(Clone, Default)]
pub struct Progress(Arc<[AtomicU64; 2]>);

impl Progress {
    pub fn add_done(&self, bytes: u64) {
        self.0[0].fetch_add(bytes, Ordering::Relaxed);
    }

    pub fn add_total(&self, bytes: u64) {
        self.0[1].fetch_add(bytes, Ordering::Relaxed);
    }

    pub fn reset(&self) {
        for counter in &*self.0 {
            counter.store(0, Ordering::Relaxed);
        }
    }

    pub fn get(&self) -> Transfer {
        let [done, total_bytes] = self.0.each_ref().map(|it| it.load(Ordering::Relaxed));
        Transfer { done_bytes: done.min(total_bytes), total_bytes }
    }
}

/// Runs work on files on a blocking thread.
pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> Result<T, TransferError> {
    let ended = tokio::task::spawn_blocking(work).await.map_err(io::Error::from);
    ended.flatten().map_err(TransferError::Files)
}
