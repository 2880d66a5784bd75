//! What the coordinator remembers about data in buckets, repositories and the web.

mod ledger;
mod listings;

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use parking_lot::Mutex;
use stado_config::DataSettings;
use stado_content::Manifest;
use stado_model::Bundle;
use stado_remote::Remotes;

pub(crate) use self::ledger::{Ledger, Ledgers};
use self::listings::Listings;
use crate::state::AppState;
use crate::storage::Records;

/// The decoded manifests are kept up to this many entries in all, but the latest always is.
const MAX_CACHED_ENTRIES: usize = 250_000;
const MAX_CACHED_MANIFESTS: usize = 64;

#[derive(Default)]
pub(crate) struct RemoteData {
    /// The client, and the settings that it was opened with.
    client: Mutex<Option<((DataSettings, stado_vault::Store), Remotes)>>,
    /// By hash, the most recently used first. Each request for URLs needs one.
    manifests: Mutex<VecDeque<(String, Arc<Manifest>)>>,
    pub listings: Listings,
    pub ledgers: Ledgers,
}

impl AppState {
    /// The client for the latest profile.
    pub fn remotes(&self) -> Remotes {
        let profile = self.profile.borrow().clone();
        let settings = (profile.data.clone(), stado_vault::Store::selected(&profile, &self.home));
        let mut client = self.remote.client.lock();
        client.take_if(|(opened_with, _)| *opened_with != settings);
        let open = || (settings, stado_ops::open_remotes(&self.home, &profile));
        client.get_or_insert_with(open).1.clone()
    }
}

impl RemoteData {
    pub async fn manifest(&self, records: &Records, root: &Bundle) -> io::Result<Arc<Manifest>> {
        let is_it = |(sha256, _): &&(String, _)| *sha256 == root.sha256;
        let cached = self.manifests.lock().iter().find(is_it).map(|(_, it)| Arc::clone(it));
        let manifest = match cached {
            Some(manifest) => manifest,
            None => Arc::new(records.content.draft().open_root(root).await?),
        };
        let mut all = self.manifests.lock();
        all.retain(|(sha256, _)| *sha256 != root.sha256);
        all.truncate(MAX_CACHED_MANIFESTS - 1);
        let mut entries = manifest.entries().len();
        all.retain(|(_, other)| {
            entries += other.entries().len();
            entries <= MAX_CACHED_ENTRIES
        });
        all.push_front((root.sha256.clone(), manifest.clone()));
        Ok(manifest)
    }
}
