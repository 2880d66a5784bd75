//! Makes a manifest from the files of stored ones, without copying their chunks.

use std::collections::{HashMap, HashSet};
use std::io;
use std::time::Duration;

use axum::body::Bytes;
use stado_content::{ChunkId, ContentError, MAX_BATCH_CHUNKS, Manifest, StoredChunk};
use stado_model::Bundle;
use stado_store::{ChunkReference, Key};

use super::{Allowed, Content, NewManifest, Upload, database, decode, is_verified};

pub(crate) struct Draft<'a> {
    content: &'a Content,
    /// The chunks of the manifests that were opened.
    references: HashMap<ChunkId, ChunkReference>,
    verified: HashSet<ChunkId>,
    /// How much more the new manifest can contain itself.
    inline_room: usize,
    /// The chunks that did not fit in it and are yet to be stored, and the holder of those that are.
    overflow: Vec<StoredChunk>,
    upload: Option<Upload>,
}

impl Content {
    pub fn draft(&self) -> Draft<'_> {
        Draft {
            content: self,
            references: HashMap::new(),
            verified: HashSet::new(),
            inline_room: Manifest::MAX_INLINE_BYTES / 2,
            overflow: Vec::new(),
            upload: None,
        }
    }
}

impl Draft<'_> {
    /// Reads a manifest, whose entries the new one may then have. None if it has been deleted.
    pub async fn open(&mut self, key: &Key) -> io::Result<Option<Manifest>> {
        let stored = self.content.open(key).await?;
        self.add(key, stored).await
    }

    pub async fn open_root(&mut self, root: &Bundle) -> io::Result<Manifest> {
        let stored = self.content.open_root(root).await?;
        let manifest = self.add(&self.content.root_key(root), stored).await?;
        manifest.ok_or_else(|| io::Error::new(io::ErrorKind::NotFound, "it is not in the store"))
    }

    /// Stores the new manifest under its hash. It may be collected once `linger` has passed, unless
    /// a batch or a volume has it by then.
    pub async fn store(mut self, manifest: Manifest, linger: Duration) -> io::Result<Bundle> {
        self.store_overflow().await?;
        let Self { content, mut references, upload, .. } = self;
        if let Some(upload) = &upload {
            let held = content.store.references_of(&upload.key).await.map_err(database)?;
            references.extend(held.into_iter().map(|it| (it.id, it)));
        }
        let manifest = NewManifest::encode(manifest).await?;
        let root = manifest.root();
        let _protection = content.protect(&root, linger);
        let key = content.root_key(&root);
        if !content.commit(&key, &manifest, Allowed::Known(&references)).await?.is_empty() {
            return Err(ContentError::MissingChunk.into());
        }
        if let Some(upload) = upload {
            content.discard(&upload.key).await?;
        }
        Ok(root)
    }

    async fn add(&mut self, key: &Key, stored: Option<Bytes>) -> io::Result<Option<Manifest>> {
        let Some(stored) = stored else { return Ok(None) };
        let mut manifest = decode(stored).await?;
        if manifest.stored_chunks().next().is_some() {
            for reference in self.content.store.references_of(key).await.map_err(database)? {
                self.add_reference(reference).await?;
            }
        }
        if let Some(rest) = self.inline_room.checked_sub(manifest.inline_bytes()) {
            self.inline_room = rest;
            return Ok(Some(manifest));
        }
        let chunks = manifest.take_inline().into_iter();
        self.overflow.extend(chunks.map(|(id, bytes)| StoredChunk::encode(id, bytes)));
        let bytes: usize = self.overflow.iter().map(|chunk| chunk.data.len()).sum();
        if bytes >= stado_content::BATCH_BYTES || self.overflow.len() >= MAX_BATCH_CHUNKS {
            self.store_overflow().await?;
        }
        Ok(Some(manifest))
    }

    /// Where two manifests have their own copies of a chunk, the one that serves both is verified.
    async fn add_reference(&mut self, new: ChunkReference) -> io::Result<()> {
        if let Some(old) = self.references.get(&new.id).filter(|_| !is_verified(&new)) {
            if *old == new || is_verified(old) || self.verified.contains(&new.id) {
                return Ok(());
            } else if self.content.verify(old).await? {
                self.verified.insert(new.id);
                return Ok(());
            }
        }
        self.references.insert(new.id, new);
        Ok(())
    }

    async fn store_overflow(&mut self) -> io::Result<()> {
        if self.overflow.is_empty() {
            return Ok(());
        }
        let name = format!("draft-{}", stado_protocol::random_key().map_err(io::Error::other)?);
        let key = Key::temporary(&self.content.namespace, &name);
        let new = Upload { key, max_bytes: u64::MAX, scope: String::new() };
        let upload = self.upload.get_or_insert(new);
        for chunks in std::mem::take(&mut self.overflow).chunks(MAX_BATCH_CHUNKS) {
            self.content.put(upload, chunks.to_vec()).await?;
        }
        Ok(())
    }
}
