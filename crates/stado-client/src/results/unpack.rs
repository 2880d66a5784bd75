//! Downloads a job's files over those of the attempts that it resumed from.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use stado_content::{ContentError, DEFAULT_MAX_OUTPUTS, Links, Manifest, make_folders};
use stado_model::{AttemptId, Target};
use stado_protocol::ErrorCode;
use stado_protocol::content::ContentId;
use tokio::task::spawn_blocking;

use super::Fetch;
use super::folder::{list_files, new_aside_path};
use super::layers::Layer;
use super::report::{FetchError, FetchEvent, Notice, Result, cannot};
use crate::download::DownloadError;

/// A running job can replace its checkpoint between its status and the download.
const MAX_CHECKPOINT_TRIES: u32 = 5;

/// A layer, with the files of it that are wanted.
pub struct Opened {
    layer: Layer,
    manifest: Arc<Manifest>,
}

impl Fetch<'_> {
    /// Reads and checks a layer's manifest. Nothing is written yet.
    pub(super) async fn open(&self, mut layer: Layer) -> Result<Opened> {
        for _ in 0..MAX_CHECKPOINT_TRIES {
            let error = match self.session.manifest(&layer.id).await {
                Ok(manifest) => return self.select(layer, manifest),
                Err(error) => error,
            };
            if !matches!(&error, DownloadError::Api(it) if it.error_code == ErrorCode::NotFound) {
                return Err(error.into());
            }
            let ContentId::Checkpoint(..) = layer.id else {
                return Err(FetchError::OutputsExpired);
            };
            let jobs = self.session.started_jobs(Target::Job(layer.job)).await?.jobs;
            let latest = jobs.iter().find_map(|job| Layer::checkpoint(job, layer.inside.clone()));
            layer = latest.filter(|it| it.id != layer.id).ok_or(FetchError::CheckpointExpired)?;
        }
        Err(FetchError::CheckpointKeepsChanging)
    }

    fn select(&self, layer: Layer, mut manifest: Manifest) -> Result<Opened> {
        if !self.include.is_all() {
            manifest = manifest
                .filtered(|it| self.include.matches(&layer.inside.join(&it.path), it.is_folder()));
        }
        let links =
            if matches!(layer.id, ContentId::Checkpoint(..)) { Links::Inner } else { Links::None };
        manifest.check(links, self.limit.unwrap_or(DEFAULT_MAX_OUTPUTS))?;
        (self.on_event)(FetchEvent::SizeCorrected { from: layer.bytes, to: manifest.bytes() });
        Ok(Opened { layer, manifest: manifest.into() })
    }

    /// Returns the number of files. If a later attempt wrote a file again, the earlier version is
    /// kept under `root`, because that attempt started without the file and cannot have appended
    /// to it.
    pub(super) async fn unpack(
        &self,
        layers: Vec<Opened>,
        last_attempt: AttemptId,
        root: &Path,
        dir: &Path,
    ) -> Result<u64> {
        // Each earlier attempt is unpacked into its own folder. The latest comes first.
        let mut folders = Vec::new();
        let mut last = Vec::new();
        for opened in layers {
            match opened.layer.id {
                ContentId::Outputs(attempt) if attempt != last_attempt => {
                    let aside = new_aside_path(root, &attempt.to_string())?;
                    self.download(opened, &aside).await?;
                    folders.insert(0, aside);
                }
                _ => last.push(opened),
            }
        }
        let latest = match folders.is_empty() {
            true => dir.to_owned(),
            false => new_aside_path(root, &last_attempt.to_string())?,
        };
        let mut files = 0;
        for opened in last {
            files += self.download(opened, &latest).await?;
        }
        if folders.is_empty() {
            return Ok(files);
        }
        folders.insert(0, latest);
        let dir = dir.to_owned();
        let (files, notices) =
            spawn_blocking(move || merge(folders, &dir)).await.map_err(io::Error::from)?;
        for notice in notices {
            self.notify(notice);
        }
        Ok(files)
    }

    async fn download(&self, Opened { layer, manifest }: Opened, dir: &Path) -> Result<u64> {
        if manifest.entries().is_empty() {
            return Ok(0);
        }
        fs::create_dir_all(dir).map_err(cannot("make", dir))?;
        let dir = make_folders(dir, &layer.inside)?;
        let on_progress = |bytes| (self.on_event)(FetchEvent::Downloaded(bytes));
        match (self.session.download(&layer.id, manifest, &dir, &on_progress).await, layer.id) {
            (
                Err(DownloadError::Content(ContentError::MissingChunk)),
                ContentId::Checkpoint(..),
            ) => Err(FetchError::CheckpointDamaged),
            (downloaded, _) => Ok(downloaded?),
        }
    }
}

/// Moves the first version of each file in `folders` to `dir`. Returns the number of files and the
/// notices to report. This blocks.
fn merge(folders: Vec<PathBuf>, dir: &Path) -> (u64, Vec<Notice>) {
    let mut placed = BTreeSet::new();
    let mut notices = Vec::new();
    for layer in folders {
        let mut superseded = Vec::new();
        for (key, name) in list_files(&layer, usize::MAX).unwrap_or_default() {
            if !placed.contains(&key) && move_file(&layer, dir, &name).is_ok() {
                placed.insert(key);
            } else {
                superseded.push(name);
            }
        }
        if let [first, rest @ ..] = &superseded[..] {
            let first = first.clone();
            notices.push(Notice::FilesRewritten { first, others: rest.len(), kept_in: layer });
        } else {
            // Only empty folders are left in it.
            let _ = fs::remove_dir_all(layer);
        }
    }
    (placed.len() as u64, notices)
}

/// Moves a file from `layer` to `dir`, without following symlinks.
fn move_file(layer: &Path, dir: &Path, name: &Path) -> io::Result<()> {
    let folder = name.parent().unwrap_or(Path::new(""));
    if folder.ancestors().any(|it| it != Path::new("") && dir.join(it).is_symlink()) {
        return Err(io::ErrorKind::NotADirectory.into());
    }
    fs::create_dir_all(dir.join(folder))?;
    fs::rename(layer.join(name), dir.join(name))
}
