//! Sends a job's checkpoints. Only the chunks that the last one lacks leave the machine.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io;
use std::sync::Arc;

use stado_content::{ChunkId, ContentError, HashCache, Listing, Manifest, Source, Split};
use stado_protocol::content::SaveNumber;
use tokio_util::task::AbortOnDropHandle;

use super::Spool;
use super::scan::{CheckpointDir, Scan};
use crate::data::cache::Cache;
use crate::data::error::{DataError, Result, blocking};
use crate::data::results::link_tree;
use crate::data::transfer::{TransferError, Uploader};
use crate::data::{AttemptDir, Scratch, TempPath, scratch};

const ACTION: &str = "save the checkpoint";

pub struct Sender {
    pub max_bytes: u64,
    files: AttemptDir,
    scratch: Scratch,
    cache: Cache,
    uploader: Uploader,
    saves: u32,
    /// The hashes and the chunks of the last save, or of the restored checkpoint.
    hashes: HashCache,
    chunks: Arc<HashSet<ChunkId>>,
    sending: Option<(AbortOnDropHandle<Result<(), TransferError>>, TempPath)>,
}

impl Sender {
    pub fn new(
        files: AttemptDir,
        scratch: Scratch,
        cache: Cache,
        uploader: Uploader,
        max_bytes: u64,
    ) -> Self {
        let (hashes, chunks) = Default::default();
        Self { max_bytes, files, scratch, cache, uploader, saves: 0, hashes, chunks, sending: None }
    }

    pub fn set_stored(&mut self, manifest: &Manifest) {
        self.chunks = Arc::new(manifest.stored_chunks().map(|chunk| chunk.id).collect());
    }

    pub fn is_sending(&self) -> bool {
        self.sending.is_some()
    }

    /// The error of a save that was being sent and has failed.
    pub async fn take_failure(&mut self) -> Option<DataError> {
        let (task, _spool) = self.sending.take_if(|(task, _)| task.is_finished())?;
        let error = task.await.ok()?.err()?;
        (self.hashes, self.chunks) = Default::default();
        Some(DataError::transfer(ACTION)(error))
    }

    /// Saves the folder of a running job. Returns false if it did not stay as `scan` found it.
    pub(super) async fn save(&mut self, folder: &CheckpointDir, scan: &Arc<Scan>) -> Result<bool> {
        self.saves += 1;
        let number = SaveNumber { number: self.saves };
        let outputs = scan.clone();
        let listing = blocking(move || Ok(Listing::of_outputs(&outputs.outputs))).await?;
        let split = match self.cache.is_short_of(scan.bytes) {
            true => self.send_from_folder(listing, number, folder, scan).await?,
            false => self.send_from_spool(listing, number, folder, scan).await?,
        };
        let Some(split) = split else { return Ok(false) };
        self.set_stored(&split.manifest);
        self.hashes = split.cache;
        Ok(true)
    }

    /// This needs no room on the disk, but the job must leave the folder alone until all is sent.
    async fn send_from_folder(
        &self,
        listing: Listing,
        number: SaveNumber,
        folder: &CheckpointDir,
        scan: &Arc<Scan>,
    ) -> Result<Option<Split>> {
        check_readable(scan.clone()).await?;
        let manifest_of = |split: &Split| {
            let whole = split.unreadable.is_empty().then(|| split.manifest.clone());
            async move { if is_untouched(folder, scan).await { whole } else { None } }
        };
        let saved = self.uploader.save(listing, self.hashes.clone(), number, manifest_of).await;
        Ok(saved.map_err(DataError::transfer(ACTION))?.map(|(split, _)| split))
    }

    async fn send_from_spool(
        &mut self,
        listing: Listing,
        number: SaveNumber,
        folder: &CheckpointDir,
        scan: &Arc<Scan>,
    ) -> Result<Option<Split>> {
        // The copying ends when this future is dropped.
        let waiting = Arc::new(());
        let waiter = Arc::downgrade(&waiting);
        let draft = self.scratch.temp_path("checkpoint");
        let (hashes, chunks) = (self.hashes.clone(), self.chunks.clone());
        let fill = move || {
            let split = Spool(draft.path.clone())
                .fill(&listing, &hashes, &chunks, || waiter.strong_count() > 0);
            Ok((split.map_err(DataError::content(ACTION))?, draft))
        };
        let (mut split, draft) = blocking(fill).await?;
        if !is_untouched(folder, scan).await {
            return Ok(None);
        }
        if let Some(file) = split.unreadable.pop() {
            return Err(DataError::content(ACTION)(ContentError::Read {
                path: file.name,
                cause: file.cause,
            }));
        }
        let (spool, uploader) = (Spool(draft.path.clone()), self.uploader.clone());
        let task = tokio::spawn(async move { spool.send(&uploader, number).await });
        self.sending = Some((AbortOnDropHandle::new(task), draft));
        Ok(Some(split))
    }

    /// Keeps the folder of a job that has ended, to be sent with its results. No byte is copied.
    pub(super) async fn save_last(&mut self, scan: &Arc<Scan>) -> Result<()> {
        check_readable(scan.clone()).await?;
        let (scan, to) = (scan.clone(), self.files.last_checkpoint.clone());
        let link = move || link_tree(&scan.outputs, &to).inspect_err(|_| scratch::delete(&to));
        blocking(move || link().map_err(DataError::io(ACTION))).await?;
        self.sending = None;
        Ok(())
    }

    /// Leaves a save that is still being sent to the delivery of the attempt's results.
    pub(super) fn finish(self) -> io::Result<()> {
        self.sending.map_or(Ok(()), |(_task, spool)| {
            fs::rename(&spool.path, &self.files.spooled_checkpoint)
        })
    }
}

async fn is_untouched(folder: &CheckpointDir, scan: &Arc<Scan>) -> bool {
    let before = scan.clone();
    let check = move |folder: CheckpointDir| {
        let is_closed = folder.clone().being_written(Some(&before)).is_none();
        Some(is_closed && folder.scan()?.state == before.state)
    };
    folder.inspect(check).await == Some(true)
}

/// A checkpoint that lacks a file is of no use.
async fn check_readable(scan: Arc<Scan>) -> Result<()> {
    blocking(move || {
        for file in
            scan.outputs.iter().filter(|output| matches!(output.source, Source::File { .. }))
        {
            let unreadable = |cause| ContentError::Read { path: file.name.clone(), cause };
            File::open(file.path()).map_err(unreadable).map_err(DataError::content(ACTION))?;
        }
        Ok(())
    })
    .await
}
