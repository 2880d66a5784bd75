//! Sends the files that an attempt left when it ended: its last checkpoint, the last changes to its
//! mounts, then its results, and their copy for `--output-to`.

use std::future::ready;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use stado_content::{Discard, HashCache, Kind, Listing, Manifest, Split};
use stado_model::{AttemptId, Outcome, Report};
use stado_protocol::content::{SaveNumber, Target};

use crate::data::AttemptDir;
use crate::data::cache::Cache;
use crate::data::checkpoint::Spool;
use crate::data::error::{DataError, Result, blocking};
use crate::data::mounts::send_unsaved;
use crate::data::results::{SkipReason, summary};
use crate::data::transfer::{Client, Progress, TransferError, Uploader};
use crate::util::lock;

const ACTION: &str = "return the job's outputs";

/// One try at it. The files stay on the disk, so another can follow, with other patterns.
pub struct Delivery {
    pub attempt: AttemptId,
    pub files: AttemptDir,
    pub client: Client,
    pub cache: Cache,
    pub progress: Progress,
    /// The latest `--discard` patterns, which may be more than those that the job ended under.
    pub discard: Discard,
}

pub struct Delivered {
    pub report: Report,
    /// The manifest of the results, if there are any.
    pub results: Option<Arc<Manifest>>,
}

impl Delivery {
    /// Returns `report` with what the delivery has found out.
    pub async fn run(self, mut report: Report) -> Delivered {
        let listed = async {
            let results = self.list_results(&mut report).await?;
            Ok((self.list_checkpoint(&mut report).await?, results))
        };
        let results: Result<_> = match listed.await {
            Ok((checkpoint, results)) => {
                self.send_checkpoint(checkpoint, &mut report).await;
                Ok(results)
            }
            Err(error) => Err(error),
        };
        let (mounts, link) = (&self.files.unsaved_mounts, (&self.client, &self.progress));
        send_unsaved(mounts, self.attempt, link, &self.cache, &mut report).await;
        let sent = async { self.send_results(results?, &mut report).await }.await;
        match sent {
            Ok(results) => {
                self.copy_to_bucket(results.as_deref(), &mut report).await;
                Delivered { report, results }
            }
            Err(error) => Delivered {
                report: Report { log_bytes: report.log_bytes, ..Report::new(error.into()) },
                results: None,
            },
        }
    }

    /// Leaves the checkpoint out of the results if its folder is discarded. It is still sent unless
    /// the job succeeded, since a retry would need it.
    async fn list_checkpoint(&self, report: &mut Report) -> Result<Option<Pending>> {
        let AttemptDir { last_checkpoint, spooled_checkpoint, .. } = self.files.clone();
        let list = move || match (last_checkpoint.exists(), spooled_checkpoint.exists()) {
            (true, _) => {
                Listing::of_tree(&last_checkpoint, |_, _| true).map(|it| Some(Pending::Folder(it)))
            }
            (false, is_spooled) => {
                Ok(is_spooled.then_some(Pending::Spooled(Spool(spooled_checkpoint))))
            }
        };
        let mut pending = blocking(move || list().map_err(DataError::content(ACTION))).await?;
        let bytes = match &pending {
            Some(Pending::Folder(listing)) => listing.bytes(),
            _ => 0,
        };
        let summary = &mut report.summary;
        if let Some(path) =
            summary.checkpoint_path.take_if(|path| self.discard.matches(Path::new(path), true))
        {
            let left = summary::left_behind(Path::new(&path), true, bytes, SkipReason::Discarded);
            summary::add_left_behind(summary, [left]);
            pending.take_if(|_| report.outcome == Outcome::Exited(0));
        }
        self.progress.add_total(pending.as_ref().map_or(0, |_| bytes));
        Ok(pending)
    }

    async fn list_results(&self, report: &mut Report) -> Result<Option<Listing>> {
        if report.output_bytes == 0 {
            return Ok(None);
        }
        let (root, discard) = (self.files.results.clone(), self.discard.clone());
        let list = move || {
            let discarded = Mutex::new(Vec::<(PathBuf, bool)>::new());
            let keep = |name: &Path, is_folder| {
                let is_discarded = discard.matches(name, is_folder);
                lock(&discarded).extend(is_discarded.then(|| (name.to_owned(), is_folder)));
                !is_discarded
            };
            let listing = Listing::of_tree(&root, keep).map_err(DataError::content(ACTION))?;
            let left = |(name, is_folder): &(PathBuf, bool)| {
                summary::left_behind(
                    name,
                    *is_folder,
                    summary::size_of(&root.join(name)),
                    SkipReason::Discarded,
                )
            };
            let left: Vec<_> = lock(&discarded).iter().map(left).collect();
            Ok((listing, left))
        };
        let (listing, discarded) = blocking(list).await?;
        if !discarded.is_empty() {
            summary::add_left_behind(&mut report.summary, discarded);
            report.summary.largest = summary::largest(listing.files());
        }
        self.progress.add_total(listing.bytes());
        Ok(Some(listing))
    }

    /// A checkpoint that cannot be stored must not cost the results.
    async fn send_checkpoint(&self, pending: Option<Pending>, report: &mut Report) {
        let uploader = self.uploader(Target::Checkpoint);
        let sent = match pending {
            None => Ok(()),
            Some(Pending::Spooled(spool)) => spool.send(&uploader, SaveNumber::LAST).await,
            Some(Pending::Folder(listing)) => {
                let whole = |split: &Split| {
                    ready(split.unreadable.is_empty().then(|| split.manifest.clone()))
                };
                let saved =
                    uploader.save(listing, HashCache::default(), SaveNumber::LAST, whole).await;
                saved.and_then(|saved| saved.map(|_| ()).ok_or(TransferError::Unreadable))
            }
        };
        if let Err(error) = sent {
            let problem = DataError::transfer("save the last checkpoint")(error);
            // The results would otherwise pass an earlier checkpoint off as the job's last.
            if report.summary.checkpoint_path.is_some() && report.outcome == Outcome::Exited(0) {
                report.outcome = problem.clone().into();
            }
            report.summary.warnings.push(problem.to_string());
        }
    }

    async fn send_results(
        &self,
        listing: Option<Listing>,
        report: &mut Report,
    ) -> Result<Option<Arc<Manifest>>> {
        report.output_bytes = 0;
        let Some(listing) = listing.filter(|listing| listing.files().next().is_some()) else {
            return Ok(None);
        };
        let without_links = |split: &Split| {
            ready(Some(split.manifest.filtered(|it| !matches!(it.kind, Kind::Link(_)))))
        };
        let uploader = self.uploader(Target::Outputs);
        let saved =
            uploader.save(listing, HashCache::default(), SaveNumber::LAST, without_links).await;
        let Some((split, manifest)) = saved.map_err(DataError::transfer(ACTION))? else {
            return Ok(None);
        };
        let unreadable = split
            .unreadable
            .into_iter()
            .map(|it| summary::left_behind(&it.name, false, it.bytes, it.cause.into()));
        summary::add_left_behind(&mut report.summary, unreadable);
        report.output_bytes = manifest.bytes().max(1);
        Ok(Some(manifest))
    }

    fn uploader(&self, target: Target) -> Uploader {
        Uploader::new(self.client.clone(), self.attempt, target, self.progress.clone())
    }
}

/// A checkpoint that has yet to be stored.
enum Pending {
    Folder(Listing),
    Spooled(Spool),
}
