//! Sends the changes in a mount to its source.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use stado_content::{
    ChunkSink, HashCache, Kind, Listing, Manifest, Split, StoredChunk, Tree, is_inner_link,
};
use stado_model::{AttemptId, Mount, Source};
use stado_protocol::content::{OpenedMount, SaveNumber, Target};

use super::bucket::BucketDestination;
use super::changes::{Changes, Synced};
use crate::data::checkpoint::is_text;
use crate::data::transfer::{Bucket, Client, Progress, TransferError, Uploader, blocking};

/// Each save can add inline chunks to the manifest. Over this size they are stored apart.
const MAX_INLINE_BYTES: usize = 1 << 20;

pub(super) enum Destination {
    Volume(VolumeDestination),
    Bucket(Box<BucketDestination>),
}

pub(super) struct VolumeDestination {
    uploader: Uploader,
}

pub(super) struct Saved {
    pub synced: Synced,
    /// The files that the source cannot have, each with the reason.
    pub left_out: Vec<(PathBuf, String)>,
}

impl Destination {
    pub fn new(
        (attempt, position): (AttemptId, u32),
        mount: &Mount,
        client: Client,
        progress: Progress,
    ) -> Self {
        let target = Target::Mount(position);
        if let Some(Source::Remote(url)) = &mount.source {
            let bucket = Bucket::new(client, attempt, target, progress);
            return Self::Bucket(BucketDestination::new(bucket, url.clone()).into());
        }
        Self::Volume(VolumeDestination {
            uploader: Uploader::new(client, attempt, target, progress),
        })
    }

    /// What the attempt starts with.
    pub async fn open(&self) -> Result<OpenedMount, TransferError> {
        match self {
            Self::Volume(volume) => volume.uploader.open().await,
            Self::Bucket(bucket) => bucket.bucket.open().await,
        }
    }

    pub async fn save(
        &mut self,
        changes: Changes,
        synced: &Synced,
        number: SaveNumber,
    ) -> Result<Saved, TransferError> {
        match self {
            Self::Volume(volume) => volume.save(changes, synced, number).await,
            Self::Bucket(bucket) => bucket.save(changes, synced).await,
        }
    }

    /// Adds what a save did before it failed or was cut short. A volume's does all or nothing.
    pub fn settle(&mut self, synced: &mut Synced) {
        if let Self::Bucket(bucket) = self {
            bucket.settle(synced);
        }
    }
}

impl VolumeDestination {
    /// The manifest has the unchanged files as they were given, so only the changed ones are read,
    /// and the coordinator can tell which they are.
    async fn save(
        &self,
        changes: Changes,
        synced: &Synced,
        number: SaveNumber,
    ) -> Result<Saved, TransferError> {
        let changes = Arc::new(changes);
        let listed = changes.clone();
        let list = move || {
            let is_wanted = |name: &Path, is_folder| is_folder || listed.written.contains(name);
            Ok(Listing::of_tree(&listed.root, is_wanted)?)
        };
        let listing = blocking(list).await?;
        self.uploader.expect(listing.bytes());
        let split =
            stado_content::upload(listing.into(), HashCache::default(), &self.uploader).await?;
        let old = synced.manifest.clone();
        let (mut manifest, stamps, left_out) =
            blocking(move || Ok(combine(&old, &changes, split))).await?;
        if manifest.inline_bytes() > MAX_INLINE_BYTES {
            let chunks = manifest.take_inline().into_iter();
            let chunks = Vec::from_iter(chunks.map(|(id, bytes)| StoredChunk::encode(id, bytes)));
            for chunks in chunks.chunks(stado_content::MAX_BATCH_CHUNKS) {
                self.uploader.put(chunks).await?;
            }
        }
        let (stored, manifest) = blocking(move || Ok((manifest.encode()?, manifest))).await?;
        if !self.uploader.commit(stored, number).await?.is_empty() {
            return Err(TransferError::NotKept);
        }
        Ok(Saved { synced: Synced { manifest: manifest.into(), stamps }, left_out })
    }
}

/// Returns the new manifest, its stamps, and what it leaves out.
fn combine(
    old: &Manifest,
    changes: &Changes,
    Split { manifest: new, unreadable, changed, .. }: Split,
) -> (Manifest, Arc<[u64]>, Vec<(PathBuf, String)>) {
    let mut left_out =
        Vec::from_iter(unreadable.into_iter().map(|it| (it.name, it.cause.to_string())));
    let torn: HashSet<_> = changed.into_iter().filter(|name| !is_text(name)).collect();
    let mut tree = Tree::of(old);
    for entry in old.entries().iter().rev().filter(|it| changes.deleted.contains(&it.path)) {
        tree.remove(&entry.path);
    }
    for entry in new.entries().iter().filter(|it| changes.written.contains(&it.path)) {
        match &entry.kind {
            Kind::Link(target) if !is_inner_link(&entry.path, target) => {
                left_out.push((entry.path.clone(), "it links to a path outside it".to_owned()));
            }
            _ if torn.contains(&entry.path) => {}
            _ => tree.insert(entry.path.clone(), &new, entry),
        }
    }
    let unsaved = torn.into_iter().chain(left_out.iter().map(|(name, _)| name.clone()));
    (tree.finish(), changes.stamps_without(&unsaved.collect()), left_out)
}
