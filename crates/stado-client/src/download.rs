//! Downloads stored files into a folder.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;

use stado_content::{
    ChunkId, ChunkSource, ContentError, Download, LocalChunks, Manifest, Modes, StoredChunk, frames,
};
use stado_protocol::ApiError;
use stado_protocol::content::{ChunkQuery, ContentId};
use tokio::task::spawn_blocking;

use crate::routes;
use crate::session::Session;

#[derive(Debug, thiserror::Error)]
pub enum DownloadError {
    #[error(transparent)]
    Api(#[from] ApiError),
    #[error(transparent)]
    Content(#[from] ContentError),
}

struct Source<'a> {
    session: &'a Session,
    id: &'a ContentId,
    on_progress: &'a (dyn Fn(u64) + Sync),
}

impl Session {
    /// The manifest may come from a rented machine, so [check](Manifest::check) it before a download.
    pub async fn manifest(&self, id: &ContentId) -> Result<Manifest, DownloadError> {
        let stored = self.call(routes::MANIFEST.at(id), &()).await?;
        Ok(spawn_blocking(move || Manifest::decode(&stored))
            .await
            .map_err(ApiError::internal)??)
    }

    /// Writes the files of `manifest`, which is all or a part of `id`, and returns their number.
    /// What `dir` already has from an earlier download is not downloaded again.
    pub async fn download(
        &self,
        id: &ContentId,
        manifest: Arc<Manifest>,
        dir: &Path,
        on_progress: &(dyn Fn(u64) + Sync),
    ) -> Result<u64, DownloadError> {
        let mut local = LocalChunks::default();
        if dir.read_dir().is_ok_and(|mut entries| entries.next().is_some()) {
            local.add(
                dir,
                &manifest,
                &HashSet::from_iter(manifest.stored_chunks().map(|it| it.id)),
            );
        }
        let download = Download::new(manifest, dir.to_owned(), Modes::Writable);
        Download { local: local.into(), ..download }
            .run(&Source { session: self, id, on_progress })
            .await
    }
}

impl ChunkSource for Source<'_> {
    type Error = DownloadError;

    async fn read(
        &self,
        chunks: &[ChunkId],
        is_retry: bool,
    ) -> Result<Vec<StoredChunk>, DownloadError> {
        let query = ChunkQuery { chunks: chunks.to_vec(), verify: is_retry };
        let body = self.session.call(routes::CHUNKS.at(self.id), &query).await?;
        Ok(frames::decode(body)
            .ok_or_else(|| ApiError::internal("the coordinator's answer was cut short"))?)
    }

    fn on_progress(&self, bytes: u64) {
        (self.on_progress)(bytes);
    }
}
