//! Moves files directly between this machine and a bucket, a repository or a web server, by URLs
//! that the coordinator signs.

mod download;
mod fetch;
mod http;
mod put;
mod retry;
mod upload;

use serde::Serialize;
use serde::de::DeserializeOwned;
use stado_protocol::remote::Answer;

pub(super) use self::download::RemoteDownload;
pub(super) use self::http::Http;
use self::retry::{Failure, Retries};
pub use self::upload::{Bucket, LocalFile, Sent};
use super::client::Request;
use super::{Client, TransferError, blocking};

/// How many requests one transfer has in flight. One connection to a bucket is far slower than a
/// machine's network.
const CONCURRENT_REQUESTS: usize = 16;

/// A failure of a source or a destination, which another machine would have too.
#[derive(Debug, Clone, thiserror::Error)]
pub enum RemoteError {
    #[error("{0} has changed since it was listed; submit the job again to use its new content")]
    Changed(String),
    #[error("{0} does not exist, or has been deleted; check the address")]
    Missing(String),
    #[error("{location} answered HTTP {status}; check the address, and what its key allows")]
    Refused { location: String, status: u16 },
    #[error("{location} keeps answering HTTP {status}; try again later")]
    Unavailable { location: String, status: u16 },
    #[error("{location} sent {what}; check the address")]
    InvalidAnswer { location: String, what: &'static str },
    /// The coordinator's reason.
    #[error("{0}")]
    Reported(String),
}

impl RemoteError {
    /// Whether a new listing could help.
    pub fn is_stale_listing(&self) -> bool {
        matches!(self, Self::Changed(_) | Self::Missing(_))
    }
}

/// Asks the coordinator, and waits out a short outage of the source.
async fn ask<T: DeserializeOwned>(
    client: &Client,
    path: String,
    body: &impl Serialize,
) -> Result<T, TransferError> {
    let request = Request::post(path, body);
    let mut retries = Retries::default();
    loop {
        let failure = match client.json::<Answer<T>>(&request).await? {
            Ok(value) => return Ok(value),
            Err(failure) => failure,
        };
        let error = RemoteError::Reported(failure.message).into();
        let failure =
            if failure.is_outage { Failure::Outage(error) } else { Failure::Final(error) };
        retries.wait(failure).await?;
    }
}
