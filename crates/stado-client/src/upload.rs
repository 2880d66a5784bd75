//! Uploads a working folder or an input. Only the chunks that the coordinator lacks are sent.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};
use std::{fs, io};

use bytes::Bytes;
use futures_util::stream;
use reqwest::Method;
use reqwest::header::CONTENT_LENGTH;
use stado_content::table::PackedTable;
use stado_content::{ChunkId, ChunkSink, ContentError, HashCache, Listing, StoredChunk, frames};
use stado_core::text::sha256_hex;
use stado_model::Bundle;
use stado_protocol::ApiError;
use stado_protocol::content::{ChunkQuery, Missing};
use tokio::task::spawn_blocking;

use crate::Result;
use crate::routes::{self, Mode};
use crate::session::Session;
use crate::transport::Client;

const TIMEOUT: Duration = Duration::from_hours(24);
/// A chunk goes missing only if the collector took it meanwhile.
const MAX_ROUNDS: u32 = 3;
/// Less is hashed again faster than a cache is read.
const MIN_CACHED_BYTES: u64 = 4 << 20;
const MIN_CACHED_FILES: usize = 256;
const MAX_CACHE_AGE: Duration = Duration::from_hours(30 * 24);

struct Sink<'a> {
    session: &'a Session,
    upload: String,
    on_progress: &'a (dyn Fn(u64) + Sync),
}

/// A failure to read the files is a refusal.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
struct UploadError(#[from] ApiError);

impl From<ContentError> for UploadError {
    fn from(error: ContentError) -> Self {
        Self(ApiError::refused(error))
    }
}

impl Session {
    /// Returns the manifest's name, by which a job refers to the upload. The files' hashes are kept
    /// in the home for the next time. `on_progress` gets each number of bytes that is now stored.
    pub async fn upload(
        &self,
        listing: Listing,
        on_progress: &(dyn Fn(u64) + Sync),
    ) -> Result<Bundle> {
        let is_large =
            listing.bytes() >= MIN_CACHED_BYTES || listing.files().nth(MIN_CACHED_FILES).is_some();
        let home = self.home.as_ref().filter(|home| is_large && home.create().is_ok());
        let cache_file = home.map(|home| home.hash_caches().join(listing.cache_name()));
        let file = cache_file.clone();
        let load = move || {
            (
                file.as_deref()
                    .map(|it| (HashCache::load(it), listing.stamp()))
                    .unwrap_or_default(),
                listing,
            )
        };
        let ((cache, stamp), listing) = spawn_blocking(load).await.map_err(ApiError::internal)?;
        if let Some((_, root)) = cache.root.as_ref().filter(|(last, _)| Some(*last) == stamp)
            && self.call(routes::CHECK_MANIFEST.at(&root.sha256), &()).await?
        {
            // Freeing a large listing takes as long as the rest of a submit.
            spawn_blocking(move || (listing, cache_file.map(touch)));
            return Ok(root.clone());
        }
        let sink = Sink { session: self, upload: stado_protocol::random_key()?, on_progress };
        let (root, cache) =
            sink.store(Arc::new(listing), cache, stamp).await.map_err(|error| error.0)?;
        if let Some(file) = cache_file {
            // Without the cache, the next upload is only slower.
            let _ = spawn_blocking(move || save(&cache, &file)).await;
        }
        Ok(root)
    }

    pub async fn upload_table(&self, PackedTable { table, bytes }: &PackedTable) -> Result<()> {
        self.put(&format!("tables/{}", table.object.sha256), std::slice::from_ref(bytes)).await
    }

    /// Sends the pieces as one body, to a path below `/v1/`.
    async fn put<T: serde::de::DeserializeOwned>(&self, path: &str, pieces: &[Bytes]) -> Result<T> {
        let put = |client: Client| async move {
            let length: usize = pieces.iter().map(Bytes::len).sum();
            let pieces = Vec::from_iter(pieces.iter().cloned().map(io::Result::Ok));
            let body = reqwest::Body::wrap_stream(stream::iter(pieces));
            let request =
                client.request(Method::PUT, &format!("/v1/{path}"), None).timeout(TIMEOUT);
            client.json(request.header(CONTENT_LENGTH, length).body(body)).await
        };
        self.send(Mode::Write, put).await
    }
}

impl Sink<'_> {
    async fn store(
        &self,
        listing: Arc<Listing>,
        mut cache: HashCache,
        stamp: Option<ChunkId>,
    ) -> Result<(Bundle, HashCache), UploadError> {
        for _ in 0..MAX_ROUNDS {
            let split = stado_content::upload(listing.clone(), cache, self).await?;
            let manifest = split.manifest;
            let encode = move || manifest.encode().map(|stored| (stored, manifest.bytes()));
            let (stored, bytes) = spawn_blocking(encode).await.map_err(ApiError::internal)??;
            let root = Bundle { sha256: sha256_hex(&stored), bytes };
            cache = split.cache;
            let path = format!("manifests/{}?upload={}", root.sha256, self.upload);
            if self.session.put::<Missing>(&path, &[stored]).await?.missing.is_empty() {
                cache.root = stamp.filter(|_| split.changed.is_empty()).zip(Some(root.clone()));
                return Ok((root, cache));
            }
        }
        Err(ApiError::internal("the store keeps losing a part of the upload; run `stado doctor`")
            .into())
    }
}

impl ChunkSink for Sink<'_> {
    type Error = UploadError;

    async fn missing(&self, chunks: &[ChunkId]) -> Result<Vec<ChunkId>, UploadError> {
        let query = ChunkQuery { chunks: chunks.to_vec(), verify: false };
        Ok(self.session.call(routes::MISSING_CHUNKS, &query).await?.missing)
    }

    async fn put(&self, chunks: &[StoredChunk]) -> Result<(), UploadError> {
        Ok(self
            .session
            .put(&format!("chunks?upload={}", self.upload), &frames::encode(chunks))
            .await?)
    }

    fn on_progress(&self, bytes: u64) {
        (self.on_progress)(bytes);
    }
}

fn touch(file: PathBuf) -> io::Result<()> {
    fs::File::open(file)?.set_modified(SystemTime::now())
}

/// Also deletes the caches of folders that have long not been sent.
fn save(cache: &HashCache, file: &Path) -> io::Result<()> {
    let folder = file.parent().unwrap_or(file);
    fs::create_dir_all(folder)?;
    cache.save(file)?;
    for other in fs::read_dir(folder)?.flatten() {
        if other.metadata()?.modified()?.elapsed().is_ok_and(|age| age > MAX_CACHE_AGE) {
            fs::remove_file(other.path())?;
        }
    }
    Ok(())
}
