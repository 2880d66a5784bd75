//! Vendors' credentials as the store last gave them. Each is read on a task of its own, so that a
//! Skarbiec that is slow or down holds up neither requests nor reaping.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use stado_core::credential::{Credential, CredentialSource};
use stado_core::{Descriptor, Error, Retry};
use stado_vault::{Store, VaultError};
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, timeout_at};

/// How long a reload waits for a Skarbiec that was prompt the last time.
const PATIENCE: Duration = Duration::from_secs(1);

pub(crate) struct Credentials {
    store: Store,
    vendors: BTreeMap<&'static str, watch::Sender<Known>>,
    /// Told of a new answer that no reload waited for.
    pub changed: Arc<Notify>,
}

#[derive(Default)]
struct Known {
    latest: Option<Result<Credential, Error>>,
    /// Until the store says that it has none.
    last_good: Option<Credential>,
    is_reading: bool,
    is_slow: bool,
    is_awaited: bool,
}

/// What to call a vendor with.
pub(crate) struct Current {
    pub credential: Result<Credential, Error>,
    /// Why that is an earlier credential and not the store's present one.
    pub stale: Option<Error>,
}

impl Credentials {
    pub fn new(store: Store) -> Self {
        Self { store, vendors: BTreeMap::new(), changed: Arc::default() }
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    /// Nothing that one store gave is used under another.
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
        let deadline = Instant::now() + if is_remote { PATIENCE } else { PATIENCE * 60 };
        for vendor in vendors {
            let known = self.vendors.entry(vendor.id).or_default();
            if !known.borrow().is_reading {
                known.send_modify(|it| {
                    (it.is_reading, it.is_awaited) = (true, !(it.is_slow && is_remote));
                });
                tokio::spawn(read(self.store.clone(), vendor, known.clone(), self.changed.clone()));
            }
        }
        for known in self.vendors.values() {
            let mut progress = known.subscribe();
            drop(timeout_at(deadline, progress.wait_for(|it| !it.is_awaited)).await);
            known.send_modify(|it| it.is_awaited = false);
        }
    }

    /// Ends once the store has answered, or failed, for each vendor at least once.
    pub fn first_answers(&self) -> impl Future<Output = ()> + use<> {
        let all: Vec<_> = self.vendors.values().map(watch::Sender::subscribe).collect();
        async {
            for mut known in all {
                drop(known.wait_for(|it| it.latest.is_some()).await);
            }
        }
    }

    /// Machines must be released also while Skarbiec is down or the grant has lapsed, so what it
    /// last gave stays in use.
    pub fn current(&self, vendor: &Descriptor) -> Current {
        let known = self.vendors.get(vendor.id).map(|known| known.borrow());
        let (latest, last_good) =
            known.map_or((None, None), |it| (it.latest.clone(), it.last_good.clone()));
        let latest = latest.unwrap_or_else(|| {
            let problem = "the credential store has not answered yet".to_owned();
            Err(VaultError::Unavailable(problem).for_vendor(vendor))
        });
        match (latest, last_good) {
            (Err(error), Some(earlier)) if matches!(self.store, Store::Skarbiec(_)) => {
                Current { credential: Ok(earlier), stale: Some(error) }
            }
            (credential, _) => Current { credential, stale: None },
        }
    }
}

impl Current {
    /// Why no more may be rented. An outage passes by itself, but a refusal is the owner's word.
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
    known: watch::Sender<Known>,
    changed: Arc<Notify>,
) {
    let began = Instant::now();
    let answer = store.credential(vendor).await;
    let outline = |answer: &Result<Credential, Error>| {
        answer.as_ref().map(Credential::fingerprint).map_err(ToString::to_string)
    };
    known.send_modify(|known| {
        let is_news = known.latest.as_ref().map(outline) != Some(outline(&answer));
        match &answer {
            Ok(credential) => known.last_good = Some(credential.clone()),
            Err(error) if error.is_missing_credential() => known.last_good = None,
            Err(error) if is_news && error.retry() != Retry::Never => {
                tracing::warn!(provider = vendor.id, "{error}");
            }
            Err(_) => {}
        }
        if is_news && !known.is_awaited {
            changed.notify_one();
        }
        (known.latest, known.is_slow) = (Some(answer), began.elapsed() >= PATIENCE);
        (known.is_reading, known.is_awaited) = (false, false);
    });
}
