//! The remote files that an agent may read: those that a lookup found for one of its attempts. A
//! manifest that a user or a machine uploaded has no source, and so gets no URL.

use std::path::Path;

use futures_util::{StreamExt, TryStreamExt, stream};
use stado_content::{Kind, Manifest};
use stado_model::{AttemptId, AttemptMount, BatchSpec, Bundle, RemoteUrl, Source};
use stado_protocol::ApiError;
use stado_protocol::content::OpenedMount;
use stado_protocol::remote::{FileAccess, MAX_RELAY_BYTES, RelayRequest, Version};
use stado_remote::{Download, RemoteFile};

use super::{Grant, Grants};
use crate::Result;
use crate::storage::sources::lookup_error;
use crate::storage::sources::remote::{look_up, remote_error, resolved};
use crate::storage::store_error;

/// Signing can take a request to the source.
pub(super) const CONCURRENT_CALLS: usize = 8;

/// Where the files of a manifest are.
struct Origin {
    url: RemoteUrl,
    user: Option<String>,
    root: Bundle,
}

impl Grants {
    pub async fn file_urls(&self, sha256: &str, paths: Vec<String>) -> Result<Vec<FileAccess>> {
        let Origin { url, user, root } = &self.origin(sha256)?;
        let manifest = self.state.remote.manifest(&self.records, root).await;
        let manifest = &manifest.map_err(lookup_error)?;
        let remotes = &self.state.remotes();
        let sign = |path: String| async move {
            let (file, revision) = listed_file(manifest, path)?;
            let download = remotes.download(url, user.as_deref(), Some(&revision), &file).await;
            Ok(match download.map_err(remote_error)? {
                Download::Direct(request) => FileAccess::Direct(request),
                Download::Relay => FileAccess::Relay,
            })
        };
        stream::iter(paths).map(sign).buffered(CONCURRENT_CALLS).try_collect().await
    }

    pub async fn relay(&self, sha256: &str, request: RelayRequest) -> Result<Vec<u8>> {
        let RelayRequest { path, range } = request;
        let Origin { url, user, root } = self.origin(sha256)?;
        let manifest = self.state.remote.manifest(&self.records, &root).await;
        let (file, revision) = listed_file(&*manifest.map_err(lookup_error)?, path)?;
        let range = range.start..range.end.min(range.start.saturating_add(MAX_RELAY_BYTES));
        let remotes = self.state.remotes();
        let pieces = remotes.read(&url, user.as_deref(), Some(&revision), &file, range).await;
        let pieces = pieces.map_err(remote_error)?.try_collect::<Vec<_>>().await;
        Ok(pieces.map_err(remote_error)?.concat())
    }

    /// What the attempt starts with in a mount of a bucket. Asking again lists the folder again.
    pub async fn open_bucket(&self, attempt: AttemptId, position: u32) -> Result<OpenedMount> {
        let read = |grant: &mut Grant| (grant.spec.clone(), grant.mounts.contains_key(&position));
        let (spec, was_opened) = self.with_grant(attempt, read).ok_or_else(not_granted)?;
        let (url, looked_up) = mounted_bucket(&spec, position).ok_or_else(not_granted)?;
        // A job that runs again must find what it wrote before.
        let needs_latest = was_opened || attempt.number > 1;
        let list = self.list_mount(url, spec.user.as_deref(), looked_up);
        let key = (attempt.job.batch, url.clone());
        let opened = self.state.remote.listings.get(key, needs_latest, list).await?;
        if opened.is_writable {
            let given = opened.content.clone();
            let mount = AttemptMount { base: given.clone(), given, saves: 0, warnings: Vec::new() };
            let saved = self.records.store.save_volume(None, Some((attempt, position, &mount)));
            saved.await.map_err(store_error)?;
            self.grant_mount(attempt, position, &mount);
        }
        Ok(opened)
    }

    /// What cannot be written stays as the batch's lookup found it, as an input does.
    async fn list_mount(
        &self,
        url: &RemoteUrl,
        user: Option<&str>,
        looked_up: &Bundle,
    ) -> Result<OpenedMount> {
        let read_only = OpenedMount { content: looked_up.clone(), is_writable: false };
        if self.is_single_file(looked_up).await? {
            return Ok(read_only);
        }
        match self.state.remotes().check_writable(url, user).await {
            Ok(()) => {}
            Err(error) if error.is_outage() => return Err(remote_error(error)),
            Err(_) => return Ok(read_only),
        }
        let content = look_up(&self.state, url, user, false).await?;
        if self.is_single_file(&content).await? {
            let url = url.redacted();
            return Err(ApiError::refused(format!("{url} is now a file; end it with a slash")));
        }
        Ok(OpenedMount { content, is_writable: true })
    }

    async fn is_single_file(&self, root: &Bundle) -> Result<bool> {
        let manifest = self.state.remote.manifest(&self.records, root).await;
        Ok(manifest.map_err(lookup_error)?.is_single_file())
    }

    fn origin(&self, sha256: &str) -> Result<Origin> {
        let find = |Grant { spec, mounts, .. }: &Grant| {
            let opened = mounts.iter().filter_map(|(position, [given, _])| {
                Some((mounted_bucket(spec, *position)?.0, &given.root))
            });
            let (url, root) = resolved(spec).chain(opened).find(|(_, it)| it.sha256 == sha256)?;
            Some(Origin { url: url.clone(), user: spec.user.clone(), root: root.clone() })
        };
        let unknown = || ApiError::refused("it names remote files, and has no remote source");
        self.attempts.lock().values().find_map(find).ok_or_else(unknown)
    }
}

/// The bucket of a mount, and what the batch's lookup found there.
pub(super) fn mounted_bucket(spec: &BatchSpec, position: u32) -> Option<(&RemoteUrl, &Bundle)> {
    let mount = spec.mounts.get(position as usize)?;
    match &mount.source {
        Some(Source::Remote(url)) if url.is_bucket() => Some((url, mount.content.as_ref()?)),
        _ => None,
    }
}

pub(super) fn not_granted() -> ApiError {
    ApiError::refused(super::files::not_granted())
}

/// The file as it was listed, and the revision of that listing.
fn listed_file(manifest: &Manifest, path: String) -> Result<(RemoteFile, String)> {
    let Some(Kind::Remote { bytes, version }) = manifest.get(Path::new(&path)).map(|it| &it.kind)
    else {
        return Err(not_granted());
    };
    let Version { revision, etag, .. } = Version::parse(version);
    Ok((RemoteFile { path, bytes: *bytes, version: etag }, revision))
}
