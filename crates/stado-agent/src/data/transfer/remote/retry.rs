//! When a request to a source is repeated. A machine bills meanwhile, so it does not wait long.

use std::time::Duration;

use tokio::time::sleep;

use crate::data::transfer::TransferError;

const FIRST_DELAY: Duration = Duration::from_millis(200);
const MAX_DELAY: Duration = Duration::from_secs(30);
/// The delays come to about two minutes.
const MAX_OUTAGES: u32 = 12;
/// A server that refuses this many new URLs in a row is not refusing them for their age.
const MAX_RENEWALS: u32 = 3;

/// Why a request failed. Each has the error to report if it is not repeated.
pub(super) enum Failure {
    Final(TransferError),
    Outage(TransferError),
    /// The URL may have expired.
    Expired(TransferError),
}

/// Counts the failures in a row.
#[derive(Default)]
pub(super) struct Retries {
    outages: u32,
    renewals: u32,
}

impl Retries {
    /// Returns once the request is to be repeated.
    pub async fn wait(&mut self, failure: Failure) -> Result<(), TransferError> {
        match failure {
            Failure::Expired(_) if self.renewals < MAX_RENEWALS => self.renewals += 1,
            Failure::Outage(error) if self.outages < MAX_OUTAGES => {
                tracing::debug!("a request is repeated: {error}");
                let delay = (FIRST_DELAY * (1 << self.outages)).min(MAX_DELAY);
                self.outages += 1;
                self.renewals = 0;
                sleep(delay.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
            }
            Failure::Final(error) | Failure::Outage(error) | Failure::Expired(error) => {
                return Err(error);
            }
        }
        Ok(())
    }
}

impl Failure {
    pub fn needs_new_url(&self) -> bool {
        matches!(self, Self::Expired(_))
    }
}

impl From<TransferError> for Failure {
    fn from(error: TransferError) -> Self {
        Self::Final(error)
    }
}
