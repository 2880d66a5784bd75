//! A cache of the vendors' credentials. Each is read in its own task, so that a slow or unreachable
//! Skarbiec delays neither requests nor releases.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use stado_core::credential::{Credential, CredentialSource};
use stado_core::{Descriptor, Error, Retry};
use stado_vault::{Store, VaultError};
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, timeout_at};

/// How long a reload waits for a Skarbiec that answered quickly the last time.
const READ_TIMEOUT: Duration = Duration::from_secs(1);

const LOCAL_READ_TIMEOUT: Duration = Duration::from_mins(1);

pub(crate) struct Credentials {
    store: Store,
    vendors: BTreeMap<&'static str, watch::Sender<CacheEntry>>,
    /// Notified when a credential changes and no reload was waiting for it.
    pub changed: Arc<Notify>,
}

#[derive(Default)]
struct CacheEntry {
    latest: Option<Result<Credential, Error>>,
    /// The last credential that was read. It is kept until the store reports that it has none.
    last_good: Option<Credential>,
    is_reading: bool,
    is_slow: bool,
    is_awaited: bool,
}

/// The credential to call a vendor with.
pub(crate) struct CachedCredential {
    pub credential: Result<Credential, Error>,
    /// Why it is an earlier credential and not the store's current one.
    pub stale: Option<Error>,
}

impl Credentials {
    pub fn new(store: Store) -> Self {
        Self { store, vendors: BTreeMap::new(), changed: Arc::default() }
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    /// Switches to another store, and clears the cache.
    pub fn select(&mut self, store: Store) {
        if store != self.store {
            self.store = store;
            self.vendors.clear();
        }
    }

    /// Reads the credentials of these vendors again, and forgets all others.
    pub async fn refresh(&mut self, vendors: &[&'static Descriptor]) {
        self.vendors.retain(|id, _| vendors.iter().any(|vendor| vendor.id == *id));
        let is_remote = matches!(self.store, Store::Skarbiec(_));
        let deadline = Instant::now() + if is_remote { READ_TIMEOUT } else { LOCAL_READ_TIMEOUT };
        for vendor in vendors {
            let entry = self.vendors.entry(vendor.id).or_default();
            if !entry.borrow().is_reading {
                entry.send_modify(|it| {
                    it.is_reading = true;
                    it.is_awaited = !(it.is_slow && is_remote);
                });
                tokio::spawn(read(self.store.clone(), vendor, entry.clone(), self.changed.clone()));
            }
        }
        for entry in self.vendors.values() {
            let mut progress = entry.subscribe();
            let _ = timeout_at(deadline, progress.wait_for(|it| !it.is_awaited)).await;
            entry.send_modify(|it| it.is_awaited = false);
        }
    }

    /// Completes once each vendor's credential has been read, or has failed, at least once.
    pub fn first_answers(&self) -> impl Future<Output = ()> + use<> {
        let all: Vec<_> = self.vendors.values().map(watch::Sender::subscribe).collect();
        async {
            for mut entry in all {
                let _ = entry.wait_for(|it| it.latest.is_some()).await;
            }
        }
    }

    /// Machines must be released even while Skarbiec is down or the grant has expired, so the last
    /// good credential stays in use.
    pub fn current(&self, vendor: &Descriptor) -> CachedCredential {
        let entry = self.vendors.get(vendor.id).map(|entry| entry.borrow());
        let (latest, last_good) =
            entry.map_or((None, None), |it| (it.latest.clone(), it.last_good.clone()));
        let latest = latest.unwrap_or_else(|| {
            let problem = "the credential store has not answered yet".to_owned();
            Err(VaultError::unavailable(std::io::Error::other(problem)).for_vendor(vendor))
        });
        match (latest, last_good) {
            (Err(error), Some(earlier)) if matches!(self.store, Store::Skarbiec(_)) => {
                CachedCredential { credential: Ok(earlier), stale: Some(error) }
            }
            (credential, _) => CachedCredential { credential, stale: None },
        }
    }
}

impl CachedCredential {
    /// Why nothing more may be rented. An outage is temporary, but a refusal is the owner's
    /// decision.
    pub fn refusal(&self) -> Option<String> {
        self.stale.as_ref().filter(|error| error.retry() == Retry::Never).map(ToString::to_string)
    }

    pub fn warning(&self) -> Option<String> {
        self.stale.as_ref().map(|error| format!("{error}; the credential last read stays in use"))
    }
}

async fn read(
    store: Store,
    vendor: &'static Descriptor,
    entry: watch::Sender<CacheEntry>,
    changed: Arc<Notify>,
) {
    let started_at = Instant::now();
    let answer = store.credential(vendor).await;
    let summary = |answer: &Result<Credential, Error>| {
        answer.as_ref().map(Credential::fingerprint).map_err(ToString::to_string)
    };
    entry.send_modify(|entry| {
        let has_changed = entry.latest.as_ref().map(summary) != Some(summary(&answer));
        match &answer {
            Ok(credential) => entry.last_good = Some(credential.clone()),
            Err(error) if error.is_missing_credential() => entry.last_good = None,
            Err(error) if has_changed && error.retry() != Retry::Never => {
                tracing::warn!(provider = vendor.id, "{error}");
            }
            Err(_) => {}
        }
        if has_changed && !entry.is_awaited {
            changed.notify_one();
        }
        entry.latest = Some(answer);
        entry.is_slow = started_at.elapsed() >= READ_TIMEOUT;
        entry.is_reading = false;
        entry.is_awaited = false;
    });
}
