//! What each attempt has written to a bucket. It outlasts a link, so that an agent cannot reset its
//! limit by reconnecting.

use std::collections::{BTreeMap, HashMap};
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use stado_core::Size;
use stado_model::{AttemptId, MultipartUpload, RemoteUrl};
use stado_protocol::ApiError;
use stado_protocol::content::Target;
use stado_remote::Remotes;
use tokio::time::Instant;

use crate::Result;

/// The least that a file counts, so that the number of files is bounded too.
const MIN_FILE_BYTES: u64 = 64 << 10;
/// Over this number, the oldest unfinished upload is aborted. Our agent has far fewer in progress.
const MAX_UNFINISHED: usize = 256;
/// The ledger of an attempt whose machine was lost is closed after this long without a write.
const MAX_IDLE: Duration = Duration::from_hours(24);

#[derive(Default)]
pub(crate) struct Ledgers(Mutex<BTreeMap<AttemptId, HashMap<Target, Arc<Ledger>>>>);

/// The writes of one attempt below one folder.
pub(crate) struct Ledger {
    pub folder: RemoteUrl,
    pub user: Option<String>,
    hasher: RandomState,
    entries: Mutex<Entries>,
}

struct Entries {
    /// By a hash of the path, which may be long.
    sizes: HashMap<u64, u64>,
    total_bytes: u64,
    /// The oldest first.
    unfinished: Vec<(RemoteUrl, MultipartUpload)>,
    used_at: Instant,
}

impl Ledgers {
    pub fn get(&self, attempt: AttemptId, target: Target) -> Option<Arc<Ledger>> {
        self.0.lock().get(&attempt)?.get(&target).cloned()
    }

    /// Keeps the ledger that another request has added meanwhile, if there is one.
    pub fn add(&self, attempt: AttemptId, target: Target, ledger: Ledger) -> Arc<Ledger> {
        self.0.lock().entry(attempt).or_default().entry(target).or_insert(ledger.into()).clone()
    }

    /// Removes the ledgers of `ended`, and any that are idle. Returns those with unfinished uploads.
    pub fn close(&self, ended: AttemptId) -> Vec<Arc<Ledger>> {
        let mut all = self.0.lock();
        let Some(own) = all.remove(&ended) else { return Vec::new() };
        let is_idle = |ledger: &Arc<Ledger>| ledger.entries.lock().used_at.elapsed() > MAX_IDLE;
        let idle = all.extract_if(.., |_, ledgers| ledgers.values().all(is_idle));
        let closed = idle.map(|(_, ledgers)| ledgers).chain([own]).flat_map(HashMap::into_values);
        closed.filter(|ledger| !ledger.entries.lock().unfinished.is_empty()).collect()
    }
}

impl Ledger {
    pub fn new(folder: RemoteUrl, user: Option<String>) -> Self {
        let entries = Entries {
            sizes: HashMap::new(),
            total_bytes: 0,
            unfinished: Vec::new(),
            used_at: Instant::now(),
        };
        Self { folder, user, hasher: RandomState::new(), entries: entries.into() }
    }

    /// The address of a file below the folder.
    pub fn object(&self, path: &str) -> Result<RemoteUrl> {
        if path.is_empty() {
            return Err(ApiError::refused("a file in a bucket needs a name"));
        }
        self.folder.join(path).map_err(ApiError::refused)
    }

    /// Counts a file in place of its earlier version, unless the total would exceed `max_bytes`.
    pub fn charge(&self, path: &str, bytes: u64, max_bytes: u64) -> Result<()> {
        let key = self.hasher.hash_one(path);
        let bytes = bytes.max(MIN_FILE_BYTES);
        let mut entries = self.entries.lock();
        let others = entries.total_bytes - entries.sizes.get(&key).unwrap_or(&0);
        let Some(total) = others.checked_add(bytes).filter(|total| *total <= max_bytes) else {
            return Err(ApiError::refused(format!(
                "the files for {} come to more than {}; raise storage.max_outputs",
                self.folder.redacted(),
                Size::bytes(max_bytes)
            )));
        };
        entries.sizes.insert(key, bytes);
        entries.total_bytes = total;
        entries.used_at = Instant::now();
        Ok(())
    }

    /// Stops counting a file that has been deleted.
    pub fn refund(&self, path: &str) {
        let mut entries = self.entries.lock();
        entries.total_bytes -= entries.sizes.remove(&self.hasher.hash_one(path)).unwrap_or(0);
    }

    /// Records an upload in parts, and aborts any that it replaces.
    pub async fn track(&self, remotes: &Remotes, url: &RemoteUrl, upload: &MultipartUpload) {
        let replaced = {
            let unfinished = &mut self.entries.lock().unfinished;
            let mut replaced = Vec::from_iter(unfinished.extract_if(.., |(at, _)| at == url));
            replaced.retain(|(_, other)| other != upload);
            unfinished.push((url.clone(), upload.clone()));
            replaced.extend(unfinished.drain(..unfinished.len().saturating_sub(MAX_UNFINISHED)));
            replaced
        };
        self.abort(remotes, replaced).await;
    }

    pub fn mark_finished(&self, upload: &MultipartUpload) {
        self.entries.lock().unfinished.retain(|(_, other)| other != upload);
    }

    /// Their parts are billed until then.
    pub async fn abort_unfinished(&self, remotes: &Remotes) {
        let unfinished = std::mem::take(&mut self.entries.lock().unfinished);
        self.abort(remotes, unfinished).await;
    }

    async fn abort(&self, remotes: &Remotes, uploads: Vec<(RemoteUrl, MultipartUpload)>) {
        for (url, upload) in uploads {
            if let Err(error) = remotes.abort_upload(&url, self.user.as_deref(), &upload).await {
                tracing::warn!("cannot abort an unfinished upload: {error}");
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ledger() -> Ledger {
        Ledger::new("s3://bucket/folder".parse().unwrap(), None)
    }

    #[test]
    fn an_object_is_below_the_folder() {
        assert_eq!(ledger().object("a/b").unwrap().to_string(), "s3://bucket/folder/a/b");
        for path in ["", "..", "../other", "a/../../b", "/a", "..\\a"] {
            assert!(ledger().object(path).is_err(), "{path}");
        }
    }

    #[test]
    fn only_the_latest_version_of_a_file_counts() {
        let (ledger, mib) = (ledger(), 1 << 20);
        for _ in 0..2 {
            ledger.charge("a", mib, mib).unwrap();
        }
        assert!(ledger.charge("b", 0, mib).is_err() && ledger.charge("b", u64::MAX, mib).is_err());
        ledger.refund("a");
        ledger.charge("b", mib, mib).unwrap();
    }
}
