//! Sends the files that a running job has written so far, when a user asks for them.

use std::convert::Infallible;
use std::future::{pending, ready};
use std::path::{Path, PathBuf};

use stado_content::{Discard, HashCache, Include, Listing, Source, Split};
use stado_protocol::content::{SaveNumber, Target};
use stado_protocol::link::SnapshotOrder;

use super::Job;
use crate::data::error::{DataError, Result, blocking};
use crate::data::results::{CheckpointFiles, Provenance, Sources};
use crate::data::transfer::{Progress, Uploader};
use crate::data::workdir::JobFolder;

const ACTION: &str = "send the job's files";

impl Job {
    pub(super) async fn send_snapshots(
        &self,
        folder: &JobFolder,
        checkpoint_dir: &Path,
        provenance: &Provenance,
    ) -> Infallible {
        let (client, attempt) = (self.client.clone(), self.order.attempt);
        let uploader = Uploader::new(client, attempt, Target::Snapshot, Progress::default());
        let mut hashes = HashCache::default();
        let mut orders = self.snapshot_orders.lock().await;
        while let Some(SnapshotOrder { number, include, .. }) = orders.recv().await {
            let number = SaveNumber { number };
            let send = async {
                let listing =
                    self.list(folder, checkpoint_dir.into(), provenance, &include).await?;
                let whole = |split: &Split| ready(Some(split.manifest.clone()));
                let saved = uploader.save(listing, hashes.clone(), number, whole).await;
                saved.map_err(DataError::transfer(ACTION))
            };
            match send.await {
                Ok(saved) => hashes = saved.map(|(split, _)| split.cache).unwrap_or_default(),
                Err(error) => uploader.report_failure(number, &error.to_string()).await,
            }
        }
        pending().await
    }

    /// The checkpoint is left out, since only the one in the store is known to be complete.
    async fn list(
        &self,
        folder: &JobFolder,
        checkpoint_dir: PathBuf,
        provenance: &Provenance,
        include: &[String],
    ) -> Result<Listing> {
        let include = Include::new(include).unwrap_or_default();
        let discard = Discard::new(&self.discard.borrow()).unwrap_or_default();
        let workdir = folder.workdir();
        let mounts = Vec::from_iter(self.order.spec.mounts.iter().map(|it| workdir.join(&it.path)));
        let name = self.order.spec.checkpoint.clone();
        let sources = Sources {
            provenance: provenance.clone(),
            outputs: self.files.outputs.clone(),
            written: folder.written_so_far().await?,
            checkpoint: Some(CheckpointFiles {
                dir: checkpoint_dir,
                name,
                stored: Some(Vec::new()),
            }),
        };
        blocking(move || {
            let mut outputs = sources.plan(&discard).into_outputs();
            outputs.retain(|output| {
                matches!(output.source, Source::File { .. })
                    && include.matches(&output.name, false)
                    && !mounts.iter().any(|mount| output.path().starts_with(mount))
            });
            Ok(Listing::of_outputs(&outputs))
        })
        .await
    }
}
