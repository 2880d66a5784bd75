//! Migrates what release 0.1.0 stored, when it is first needed. Migrating everything at the upgrade
//! would download and upload a whole bucket, at its owner's cost.

use std::fs::{DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use axum::body::Bytes;
use stado_content::legacy::{PartList, unpack_archive};
use stado_content::{ChunkId, ChunkSink, HashCache, Listing, Manifest, StoredChunk, upload};
use stado_core::{Size, text};
use stado_model::Bundle;
use stado_store::Key;
use tempfile::TempDir;

use super::{Allowed, Content, NewManifest, Upload, blocking};

const READ_BYTES: usize = 4 << 20;
/// The disk is the real limit. This one only bounds a hostile archive's number of files.
const MAX_UNPACKED: Size = Size::gib(4096);

struct Sink<'a>(&'a Content, Upload);

impl ChunkSink for Sink<'_> {
    type Error = io::Error;

    async fn missing(&self, chunks: &[ChunkId]) -> io::Result<Vec<ChunkId>> {
        self.0.missing(chunks, Allowed::HeldBy(std::slice::from_ref(&self.1.key))).await
    }

    async fn put(&self, chunks: &[StoredChunk]) -> io::Result<()> {
        self.0.put(&self.1, chunks.to_vec()).await
    }
}

impl Content {
    /// Replaces the archive of outputs or of a checkpoint with the manifest at `key`.
    pub(super) async fn migrate_archive(&self, key: &Key) -> io::Result<Option<Bytes>> {
        let archive = key.legacy_archive();
        self.migrate(key, archive.clone(), move |content, folder| async move {
            content.unpack(&archive, &folder).await
        })
        .await
    }

    /// Other roots may share the parts, so those are left to expire.
    pub(super) async fn migrate_root(&self, root: &Bundle) -> io::Result<Option<Bytes>> {
        let root = root.clone();
        let stored = Key::legacy_part(&root);
        self.migrate(&self.root_key(&root), stored.clone(), move |content, folder| async move {
            let start = content.objects.read(&stored, 0, 1).await?;
            let limit = if start == b"{" { Manifest::MAX_STORED_BYTES } else { 1 };
            let parts = PartList::read(&root, &content.objects.read(&stored, 0, limit).await?)?;
            for pack in &parts.packs {
                content.unpack(&Key::legacy_part(pack), &folder).await?;
            }
            for file in parts.files {
                let copy = content.copy_beside(&Key::legacy_part(&file.content), &folder).await?;
                if copy.metadata()?.len() != file.content.bytes {
                    return Err(stado_content::ContentError::MissingChunk.into());
                }
                file.place(&copy, &folder)?;
            }
            Ok(())
        })
        .await
    }

    /// Stores at `key` the files that `rebuild` writes, if the object `old` exists.
    async fn migrate<F>(
        &self,
        key: &Key,
        old: Key,
        rebuild: impl FnOnce(Self, PathBuf) -> F + Send + 'static,
    ) -> io::Result<Option<Bytes>>
    where
        F: Future<Output = io::Result<()>> + Send,
    {
        if self.objects.size(&old).await? == 0 {
            // Another request may just have migrated it.
            return self.read_manifest(key).await;
        }
        let (this, key) = (self.clone(), key.clone());
        // In its own task, so that a request that times out and is repeated does not start it over.
        let migrate = async move {
            let _lock = this.shared.migration.lock().await;
            if let Some(stored) = this.read_manifest(&key).await? {
                return Ok(Some(stored));
            }
            DirBuilder::new().recursive(true).mode(0o700).create(&this.shared.spool)?;
            let spool = TempDir::new_in(&this.shared.spool)?;
            let folder = spool.path().join("files");
            rebuild(this.clone(), folder.clone()).await?;
            let stored = this.store_files(&key, folder).await?;
            if old == key.legacy_archive() {
                this.objects.delete(&old).await?;
            }
            blocking(move || spool.close()).await?;
            Ok(Some(stored))
        };
        tokio::spawn(migrate).await?
    }

    async fn store_files(&self, key: &Key, folder: PathBuf) -> io::Result<Bytes> {
        // A command migrates without the leader's lock, so it shares no chunk that the leader's
        // collector could be deleting.
        let scope = format!("migrated-{}", &text::sha256_hex(key.as_str().as_bytes())[..16]);
        let holder = Key::temporary(&self.namespace, &scope);
        let sink = Sink(self, Upload { key: holder.clone(), max_bytes: u64::MAX, scope });
        let listing = blocking(move || Ok(Listing::of_tree(&folder, |_, _| true)?)).await?;
        let split = upload(Arc::new(listing), HashCache::default(), &sink).await?;
        if let Some(file) = split.unreadable.into_iter().next() {
            return Err(file.cause);
        }
        let manifest = NewManifest::encode(split.manifest).await?;
        let _protection = self.shared.protected.add(key, Default::default());
        if !self
            .commit(key, &manifest, Allowed::HeldBy(std::slice::from_ref(&holder)))
            .await?
            .is_empty()
        {
            return Err(stado_content::ContentError::MissingChunk.into());
        }
        if key.kind() == Some(stado_store::KeyKind::Root) {
            self.mark_used(key).await?;
        }
        self.discard(&holder).await?;
        Ok(manifest.stored)
    }

    async fn unpack(&self, archive: &Key, folder: &Path) -> io::Result<()> {
        let copy = self.copy_beside(archive, folder).await?;
        let folder = folder.to_owned();
        blocking(move || Ok(unpack_archive(File::open(copy)?, &folder, MAX_UNPACKED)?)).await
    }

    /// Copies an object to a file beside `folder`, in place of the previous one.
    async fn copy_beside(&self, key: &Key, folder: &Path) -> io::Result<PathBuf> {
        let path = folder.with_file_name("object");
        let mut file = File::create(&path)?;
        let mut offset = 0;
        loop {
            let part = self.objects.read(key, offset, READ_BYTES).await?;
            if part.is_empty() {
                return Ok(path);
            }
            offset += part.len() as u64;
            file = blocking(move || file.write_all(&part).map(|()| file)).await?;
        }
    }
}
