//! The recent listings of mounted bucket folders, which the jobs of one batch share.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use stado_model::{BatchId, RemoteUrl};
use stado_protocol::content::OpenedMount;
use tokio::sync::Mutex as AsyncMutex;
use tokio::time::Instant;

use crate::Result;

const MIN_LIFETIME: Duration = Duration::from_secs(10);
/// It must be less than the time for which the store keeps a listing that nothing uses.
const MAX_LIFETIME: Duration = Duration::from_mins(10);
/// A listing is used for this many times as long as it took.
const LIFETIME_FACTOR: u32 = 10;

type Slot = Arc<AsyncMutex<Option<Listed>>>;

#[derive(Default)]
pub(crate) struct Listings(Mutex<HashMap<(BatchId, RemoteUrl), Slot>>);

struct Listed {
    mount: OpenedMount,
    began_at: Instant,
    expires_at: Instant,
}

impl Listings {
    /// With `needs_latest`, only a listing that begins after this call will do. Callers that wait
    /// together share one.
    pub async fn get(
        &self,
        key: (BatchId, RemoteUrl),
        needs_latest: bool,
        list: impl Future<Output = Result<OpenedMount>>,
    ) -> Result<OpenedMount> {
        let asked_at = Instant::now();
        let slot = self.slot(key);
        let mut slot = slot.lock().await;
        let will_do = |it: &&Listed| match needs_latest {
            true => it.began_at > asked_at,
            false => it.expires_at > asked_at,
        };
        if let Some(listed) = slot.as_ref().filter(will_do) {
            return Ok(listed.mount.clone());
        }
        let began_at = Instant::now();
        let mount = list.await?;
        let lifetime = (began_at.elapsed() * LIFETIME_FACTOR).clamp(MIN_LIFETIME, MAX_LIFETIME);
        let expires_at = Instant::now() + lifetime;
        *slot = Some(Listed { mount: mount.clone(), began_at, expires_at });
        Ok(mount)
    }

    fn slot(&self, key: (BatchId, RemoteUrl)) -> Slot {
        let now = Instant::now();
        let is_fresh = |slot: &Slot| {
            slot.try_lock().is_ok_and(|it| it.as_ref().is_some_and(|it| it.expires_at > now))
        };
        let mut slots = self.0.lock();
        slots.retain(|_, slot| Arc::strong_count(slot) > 1 || is_fresh(slot));
        slots.entry(key).or_default().clone()
    }
}
