//! Signs URLs by which a machine moves chunks to and from a bucket itself.
//!
//! What a machine uploads in this way has not been checked against its hash. It goes under the
//! attempt's own prefix, and stands in for another's chunk only once it has been verified.

use std::collections::HashSet;
use std::io;
use std::time::Duration;

use jiff::Timestamp;
use stado_content::{Chunk, ChunkId, MAX_CHUNK_BYTES, StoredChunk};
use stado_model::AttemptId;
use stado_protocol::content::{NewChunk, SignedChunk};
use stado_store::{ChunkReference, Durability, Holder, Key};

use super::{Content, READ_LINGER, Upload, blocking, database};

const UNVERIFIED: &str = "unverified-";
const URL_LIFETIME: Duration = Duration::from_mins(5);
/// A chunk is held until no upload of it can still arrive, since it would otherwise never be deleted.
const HOLD_TIME: Duration = Duration::from_mins(20);

pub(crate) fn scope_of(attempt: AttemptId) -> String {
    format!("{UNVERIFIED}{attempt}")
}

pub(super) fn is_verified(reference: &ChunkReference) -> bool {
    !reference.scope.starts_with(UNVERIFIED)
}

impl Content {
    /// For those of `ids` that the manifest at `key` has, if the store is a bucket.
    pub async fn sign_reads(&self, key: &Key, ids: &[ChunkId]) -> io::Result<Vec<SignedChunk>> {
        let _protection = self.shared.protected.add(key, READ_LINGER);
        let references = self.store.references_among(key, ids).await.map_err(database)?;
        let mut signed = Vec::new();
        for (ChunkReference { id, .. }, key) in references.iter().zip(self.keys_of(&references)) {
            let request = self.objects.sign_get(&key, URL_LIFETIME).await?;
            signed.extend(request.map(|request| SignedChunk { id: *id, request }));
        }
        Ok(signed)
    }

    /// Adds the chunks to an upload that has a scope. Those without a URL must be sent to
    /// [`put`](Self::put).
    pub async fn sign_writes(
        &self,
        upload: &Upload,
        mut chunks: Vec<NewChunk>,
    ) -> io::Result<Vec<SignedChunk>> {
        let mut seen = HashSet::new();
        chunks.retain(|it| {
            (1..=it.bytes).contains(&it.stored_bytes)
                && it.bytes as usize <= MAX_CHUNK_BYTES
                && seen.insert(it.id)
        });
        let mut signed = Vec::new();
        for NewChunk { id, stored_bytes, .. } in &chunks {
            let key = Key::chunk(&self.namespace, &upload.scope, *id);
            match self.objects.sign_put(&key, (*stored_bytes).into(), URL_LIFETIME).await? {
                Some(request) => signed.push(SignedChunk { id: *id, request }),
                None => return Ok(Vec::new()),
            }
        }
        let chunks = Vec::from_iter(chunks.iter().map(|it| Chunk { id: it.id, bytes: it.bytes }));
        let mut references = self.hold_for(upload, &chunks).await?;
        references.retain(|reference| reference.scope == upload.scope);
        signed.retain(|chunk| references.iter().any(|reference| reference.id == chunk.id));

        let now = Timestamp::now();
        let period = now.as_second() / URL_LIFETIME.as_secs() as i64;
        let key = Key::temporary(&self.namespace, &format!("{}-{period}", upload.scope));
        let holder = Holder { key, bytes: 0, used_at: None, check_at: Some(now + HOLD_TIME) };
        self.hold(&holder, &references, Durability::Deferred).await?;
        Ok(signed)
    }

    /// Whether the chunk is stored, and matches its hash.
    pub(super) async fn verify(&self, reference: &ChunkReference) -> io::Result<bool> {
        let keys = self.keys_of(std::slice::from_ref(reference));
        let data = self.objects.read_each(&keys, MAX_CHUNK_BYTES as u64).await?.pop().flatten();
        let chunk = data.map(|data| StoredChunk { id: reference.id, data });
        blocking(move || Ok(chunk.is_some_and(|chunk| chunk.decode().is_some()))).await
    }
}
