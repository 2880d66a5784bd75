//! The links that are open, by the tokens that their agents send with requests for files.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use axum::body::{Body, HttpBody};
use parking_lot::Mutex;
use stado_core::text::sha256_hex;
use stado_protocol::content::MAX_CONCURRENCY;
use stado_protocol::{ApiError, ErrorCode};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, SemaphorePermit};

use crate::agents::link::Link;

/// The requests with chunks that all agents together are told to keep in flight, as long as each
/// can have one.
const TOTAL_CONCURRENCY: usize = 32;
/// The most requests of one agent, whatever it was told.
const MAX_REQUESTS: usize = 32;
/// An agent sends one larger manifest at a time.
const SMALL_MANIFEST_BYTES: u64 = 4 << 20;

#[derive(Default)]
pub(crate) struct Links {
    /// By the digest of the token, so that the timing of a lookup reveals nothing.
    open: Mutex<HashMap<String, OpenLink>>,
    /// How many have a request in flight.
    busy: Arc<AtomicUsize>,
}

type OpenLink = (Arc<Link>, Arc<Usage>);

struct Usage {
    requests: Arc<Semaphore>,
    in_flight: AtomicUsize,
    large_manifest: Semaphore,
}

/// A request of an agent, which counts as in flight until this is dropped.
pub(crate) struct Admitted {
    pub link: Arc<Link>,
    usage: Arc<Usage>,
    busy: Arc<AtomicUsize>,
    _permit: OwnedSemaphorePermit,
}

impl Links {
    pub fn add(&self, link: Arc<Link>) {
        let requests = Arc::new(Semaphore::new(MAX_REQUESTS));
        let usage = Usage { requests, in_flight: 0.into(), large_manifest: Semaphore::new(1) };
        self.open.lock().insert(sha256_hex(link.token.as_bytes()), (link, usage.into()));
    }

    pub fn remove(&self, link: &Link) {
        self.open.lock().remove(&sha256_hex(link.token.as_bytes()));
    }

    pub fn all(&self) -> Vec<Arc<Link>> {
        self.open.lock().values().map(|(link, _)| link.clone()).collect()
    }

    pub fn admit(&self, token: &str) -> Result<Admitted, ApiError> {
        let found = self.open.lock().get(&sha256_hex(token.as_bytes())).cloned();
        let (link, usage) =
            found.ok_or_else(|| ApiError::new(ErrorCode::Auth, "the token is of no open link"))?;
        let permit = usage.requests.clone().try_acquire_owned().map_err(|_| too_many())?;
        if usage.in_flight.fetch_add(1, Ordering::Relaxed) == 0 {
            self.busy.fetch_add(1, Ordering::Relaxed);
        }
        Ok(Admitted { link, usage, busy: self.busy.clone(), _permit: permit })
    }

    /// How many requests with chunks each agent may have in flight now. A request is never made to
    /// wait here, since a body that is not read holds up everything else in its SSH connection.
    pub fn concurrency(&self) -> usize {
        (TOTAL_CONCURRENCY / self.busy.load(Ordering::Relaxed).max(1)).clamp(1, MAX_CONCURRENCY)
    }
}

impl Admitted {
    pub fn reserve_for_manifest(
        &self,
        body: &Body,
        max_bytes: usize,
    ) -> Result<Option<SemaphorePermit<'_>>, ApiError> {
        match body.size_hint().exact() {
            Some(..=SMALL_MANIFEST_BYTES) => Ok(None),
            Some(bytes) if bytes <= max_bytes as u64 => {
                self.usage.large_manifest.try_acquire().map(Some).map_err(|_| too_many())
            }
            _ => Err(ApiError::refused("it has too many files; pack them into an archive")),
        }
    }
}

impl Drop for Admitted {
    fn drop(&mut self) {
        if self.usage.in_flight.fetch_sub(1, Ordering::Relaxed) == 1 {
            self.busy.fetch_sub(1, Ordering::Relaxed);
        }
    }
}

fn too_many() -> ApiError {
    ApiError::new(ErrorCode::InfraDown, "this agent has too many requests in flight")
}
