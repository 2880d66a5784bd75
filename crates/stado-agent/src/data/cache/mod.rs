//! What this machine keeps for later jobs, so that only what has changed is downloaded.
//!
//! An input or a mount is kept as its files, a [`Replica`], and takes the disk once. A job changes
//! its working folder, so that is kept as chunks, while the disk has room. Nothing here is synced,
//! and a job can write to it, so nothing is used without a check.

mod chunks;
mod fill;
mod replica;
pub mod scan;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use stado_content::{Download, Modes};
use stado_core::Size;
use stado_model::Bundle;

use self::chunks::{CachedSource, ChunkCache};
use self::replica::Index;
pub use self::replica::{Replica, Request};
use crate::data::error::{DataError, Result, blocking};
use crate::data::transfer::Downloads;
use crate::data::{AgentDir, Scratch};
use crate::os::{self, DiskSpace};
use crate::util::lock;

const MAX_UNUSED_AGE: Duration = Duration::from_hours(7 * 24);
/// The disk is low when less than this is free, or less than a tenth of a small one.
const MIN_FREE: Size = Size::gib(5);
/// Results are kept while this much is free, or half of a small disk.
const AMPLE_FREE: Size = Size::gib(50);

#[derive(Clone)]
pub struct Cache(Arc<State>);

struct State {
    chunks: ChunkCache,
    replicas: Index,
    scratch: Scratch,
    downloads: Downloads,
    /// Jobs that need the same source take turns, so that the later ones copy from the first.
    filling: Mutex<HashMap<String, Weak<tokio::sync::Mutex<()>>>>,
}

impl Cache {
    /// Takes back the replicas that an earlier run had in use.
    pub fn new(dir: &AgentDir, scratch: Scratch, downloads: Downloads) -> Self {
        let replicas = Index::load(dir.replicas.clone(), &scratch);
        let chunks = ChunkCache(dir.content.as_path().into());
        Self(Arc::new(State { chunks, replicas, scratch, downloads, filling: Mutex::default() }))
    }

    /// Builds a working folder at `to`, which does not exist yet.
    pub async fn unpack_workdir(&self, root: &Bundle, to: PathBuf) -> Result<()> {
        let failed = DataError::fetching("working folder");
        let given = self.0.downloads.given(root);
        let (manifest, _) = given.manifest().await.map_err(&failed)?;
        let bytes = manifest.bytes();
        let cache = self.clone();
        // The setup and the job's own copy come next.
        let has_room = move || {
            cache.make_room(bytes);
            Ok(shortfall(&cache.0.chunks.0, bytes.saturating_mul(3)) == 0)
        };
        let source = CachedSource {
            cache: self.0.chunks.clone(),
            given: &given,
            keeps: blocking(has_room).await?,
        };
        let download = Download { is_atomic: false, ..Download::new(manifest, to, Modes::Exact) };
        given.run(download, &source).await.map_err(failed)
    }

    /// Evicts what is unused until `bytes` more would not leave the disk low. It blocks.
    pub fn make_room(&self, bytes: u64) {
        self.evict(bytes, UNIX_EPOCH);
    }

    /// Evicts what has long been unused, and more if the disk is low. It blocks.
    pub fn evict_if_needed(&self) {
        self.evict(0, SystemTime::now() - MAX_UNUSED_AGE);
        self.0.replicas.evict_old_results();
    }

    /// Whether `bytes` more would leave the disk low.
    pub fn is_short_of(&self, bytes: u64) -> bool {
        shortfall(&self.0.chunks.0, bytes) > 0
    }

    /// Results may never be needed again, and a job can fill the disk faster than they are evicted.
    pub fn has_room_for_results(&self) -> bool {
        let disk = os::disk_space(&self.0.chunks.0);
        disk.is_some_and(|DiskSpace { total, free }| {
            free.as_mib() >= AMPLE_FREE.as_mib().min(total.as_mib() / 2)
        })
    }

    /// Chunks go first, since they are only copies of what is quickly sent again.
    fn evict(&self, room: u64, unused_since: SystemTime) {
        let State { chunks, replicas, .. } = &*self.0;
        if unused_since > UNIX_EPOCH || self.is_short_of(room) {
            chunks.evict(shortfall(&chunks.0, room), unused_since);
            while replicas.evict_oldest(|used_at| used_at < unused_since || self.is_short_of(room))
            {
            }
        }
    }

    fn turn_for(&self, origin: &str) -> Arc<tokio::sync::Mutex<()>> {
        let mut filling = lock(&self.0.filling);
        filling.retain(|_, turn| turn.strong_count() > 0);
        let turn = filling.get(origin).and_then(Weak::upgrade).unwrap_or_default();
        filling.insert(origin.to_owned(), Arc::downgrade(&turn));
        turn
    }
}

fn shortfall(folder: &Path, bytes: u64) -> u64 {
    let Some(DiskSpace { total, free }) = os::disk_space(folder) else { return 0 };
    let reserve = MIN_FREE.as_mib().min(total.as_mib() / 10) << 20;
    bytes.saturating_add(reserve).saturating_sub(free.as_mib() << 20)
}
