//! Copies a job's results to the bucket of `--output-to`, as `stado results` would lay them out.
//!
//! The attempt's `output-to` folder exists if the copy is wanted, so that a restart does not lose it.
//!
//! ```text
//! output-to/checkpoint   links to the job's last checkpoint, so that it need not be downloaded
//! output-to/fetched      the rest of the results, which only the store had
//! ```

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures_util::TryStreamExt;
use stado_content::{Download, Entry, Kind, Links, Manifest, Modes};
use stado_core::Size;
use stado_model::{Outcome, Report};
use stado_protocol::content::Target;
use stado_protocol::remote::StoredResultsRequest;

use crate::data::delivery::Delivery;
use crate::data::transfer::{
    Bucket, Downloads, LocalFile, RemoteError, Sent, TransferError, blocking,
};
use crate::data::{AttemptDir, scratch};
use crate::util::walk;

/// The right to read the stored results ends with the link, so a download can need a new one.
const MAX_FETCHES: u32 = 3;

/// A file's name in the results, and where it is on this machine.
type Located = (PathBuf, PathBuf);

/// Keeps the checkpoint's files as far as it can, and downloads the others later. It blocks.
pub fn keep_checkpoint(files: &AttemptDir, checkpoint: &Path) {
    let to = files.output_to.join("checkpoint");
    for entry in walk(checkpoint).into_iter().flatten() {
        let Ok(name) = entry.path().strip_prefix(checkpoint) else { continue };
        let _ = match entry.file_type().is_dir() {
            true => fs::create_dir(to.join(name)),
            false => fs::hard_link(entry.path(), to.join(name)),
        };
    }
}

impl Delivery {
    /// `results` are the attempt's outputs, which the store already has. A job that succeeded fails
    /// if this does. It is not run again, since its results are safe.
    pub(super) async fn copy_to_bucket(&self, results: Option<&Manifest>, report: &mut Report) {
        // The job will run again, and its machine may have little time left.
        let is_requeued =
            matches!(report.outcome, Outcome::Interrupted(_) | Outcome::InfrastructureError(_));
        if is_requeued || !self.files.output_to.exists() {
            return;
        }
        match self.copy(results, report.summary.checkpoint_path.clone()).await {
            Ok(warning) => report.summary.warnings.extend(warning),
            Err(error) => {
                let problem = format!("cannot copy the results to the bucket: {error}");
                match report.outcome {
                    Outcome::Exited(0) => report.outcome = Outcome::Rejected(problem),
                    _ => report.summary.warnings.push(problem),
                }
            }
        }
    }

    /// Returns a warning about what a bucket cannot hold.
    async fn copy(
        &self,
        results: Option<&Manifest>,
        checkpoint_path: Option<String>,
    ) -> Result<Option<String>, TransferError> {
        let (client, progress) = (self.client.clone(), self.progress.clone());
        let bucket = Bucket::new(client, self.attempt, Target::Outputs, progress);
        let own = results.map_or(&[][..], Manifest::entries).iter().filter(|it| it.is_file());
        let mut all =
            Vec::from_iter(own.map(|it| (it.path.clone(), it.path_in(&self.files.results))));
        let request = StoredResultsRequest { checkpoint_path };
        for fetches in 1.. {
            match self.stored_files(&bucket, &request, results).await {
                Err(TransferError::Refused(_)) if fetches < MAX_FETCHES => continue,
                stored => all.extend(stored?),
            }
            break;
        }
        let (files, left_out) = blocking(move || Ok(inspect(all))).await?;
        let mut uploads = bucket.put_all(files);
        while let Some((LocalFile { name, .. }, sent)) = uploads.try_next().await? {
            let problem = match sent {
                Ok(Sent::Stored { .. }) => continue,
                Ok(Sent::Changed) => format!("{name:?} changed after the job had ended"),
                Ok(Sent::Unreadable(reason)) => format!("cannot read {name:?} ({reason})"),
                Err(refusal) => refusal.message,
            };
            return Err(RemoteError::Reported(problem).into());
        }
        Ok(left_out.first().map(|(name, reason)| match left_out.len() - 1 {
            0 => format!("{name:?} is not copied to the bucket ({reason})"),
            more => format!("{name:?} and {more} more are not copied to the bucket ({reason})"),
        }))
    }

    /// The job's checkpoint and earlier outputs, except where `results` replace them.
    async fn stored_files(
        &self,
        bucket: &Bucket,
        request: &StoredResultsRequest,
        results: Option<&Manifest>,
    ) -> Result<Vec<Located>, TransferError> {
        let Some(root) = bucket.stored_results(request).await? else { return Ok(Vec::new()) };
        let given = Downloads::new(self.client.clone()).given(&root);
        let (stored, _) = given.manifest().await?;
        stored.check(Links::Inner, Size::mib(u64::MAX))?;
        let is_replaced = |entry: &Entry| {
            let Some(results) = results else { return false };
            let is_file = |name| results.get(name).is_some_and(Entry::is_file);
            results.get(&entry.path).is_some() || entry.path.ancestors().any(is_file)
        };
        let wanted = stored.filtered(|entry| !entry.is_folder() && !is_replaced(entry));
        let fetched = self.files.output_to.join("fetched");
        let (files, folder, to) =
            (self.files.clone(), request.checkpoint_path.clone(), fetched.clone());
        let find = move || {
            scratch::delete(&to);
            let find =
                |it: &Entry| Some((it.path.clone(), find_kept(&files, folder.as_ref()?, it)?));
            let kept = Vec::from_iter(wanted.entries().iter().filter_map(find));
            let names: HashSet<_> = kept.iter().map(|(name, _)| name).collect();
            Ok((Arc::new(wanted.filtered(|entry| !names.contains(&entry.path))), kept))
        };
        let (absent, mut all) = blocking(find).await?;
        all.extend(absent.entries().iter().map(|it| (it.path.clone(), it.path_in(&fetched))));
        given.run(Download::new(absent, fetched, Modes::Writable), &given).await?;
        Ok(all)
    }
}

/// Where this machine has an entry of the checkpoint, whose folder in the results is `folder`.
fn find_kept(files: &AttemptDir, folder: &str, entry: &Entry) -> Option<PathBuf> {
    let Kind::File { bytes, .. } = entry.kind else { return None };
    let name = entry.path.strip_prefix(folder).ok()?;
    let is_same = |path: &PathBuf| {
        let found = path.symlink_metadata();
        found.is_ok_and(|it| {
            it.is_file() && (it.len(), it.modified().ok()) == (bytes, entry.modified)
        })
    };
    let folders = [files.last_checkpoint.clone(), files.output_to.join("checkpoint")];
    folders.into_iter().map(|folder| folder.join(name)).find(is_same)
}

/// Returns the files that a bucket can hold, and the others with the reason. It blocks.
fn inspect(all: Vec<Located>) -> (Vec<LocalFile>, Vec<(PathBuf, String)>) {
    let mut files = Vec::new();
    let mut left_out = Vec::new();
    for (name, path) in all {
        match LocalFile::new(&name, path) {
            Ok(file) => files.push(file),
            Err(reason) => left_out.push((name, reason)),
        }
    }
    (files, left_out)
}
