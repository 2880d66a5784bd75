//! Lists a bucket, a repository or a file on the web into a manifest, whose files stay where they are.

use std::path::PathBuf;

use stado_content::{Entry, Kind, Manifest, Tree};
use stado_model::{BatchSpec, Bundle, Location, RemoteDownload, RemoteUrl, Source};
use stado_protocol::remote::Version;
use stado_protocol::{ApiError, ErrorCode};
use stado_remote::{Access, Listing, RemoteError};

use super::{LINGER, lookup_error};
use crate::Result;
use crate::state::AppState;
use crate::storage::content::blocking;

/// A bucket folder that a job mounts may be empty, as long as the job can write to it.
pub(crate) async fn look_up(
    state: &AppState,
    url: &RemoteUrl,
    user: Option<&str>,
    is_input: bool,
) -> Result<Bundle> {
    let remotes = state.remotes();
    let listing = match remotes.list(url, user).await {
        Err(missing) if missing.is_not_found() && !is_input && url.is_bucket() => {
            match remotes.check_writable(url, user).await {
                Ok(()) => Listing { files: Vec::new(), revision: None },
                Err(error) if error.is_outage() => return Err(remote_error(error)),
                Err(_) => return Err(remote_error(missing)),
            }
        }
        listed => listed.map_err(remote_error)?,
    };
    let url = url.clone();
    let manifest = blocking(move || Ok(manifest_of(&url, listing))).await.map_err(lookup_error)?;
    state.records.content.draft().store(manifest, LINGER).await.map_err(lookup_error)
}

/// Refuses an `--output-to` that the profile or the service does not let the user write to.
pub(super) async fn check_output_to(state: &AppState, spec: &BatchSpec) -> Result<()> {
    let Some(url) = &spec.output_to else { return Ok(()) };
    let checked = state.remotes().check_writable(url, spec.user.as_deref()).await;
    let prefixed = |it: ApiError| ApiError { message: format!("--output-to {}", it.message), ..it };
    checked.map_err(remote_error).map_err(prefixed)
}

pub(super) fn check_readable(state: &AppState, url: &RemoteUrl, spec: &BatchSpec) -> Result<()> {
    state.remotes().check_access(url, spec.user.as_deref(), Access::Read).map_err(remote_error)
}

/// What a machine downloads for the remote sources of `spec`, which has been resolved.
pub(crate) fn downloads(spec: &BatchSpec) -> Vec<RemoteDownload> {
    let describe = |(url, root): (&RemoteUrl, &Bundle)| {
        let is_unknown = root.bytes == 0 && matches!(url.location(), Location::Web(_));
        RemoteDownload { source: url.redacted(), bytes: (!is_unknown).then_some(root.bytes) }
    };
    resolved(spec).map(describe).collect()
}

/// The remote inputs and mounts, each with the manifest that the lookup made of it.
pub(crate) fn resolved(spec: &BatchSpec) -> impl Iterator<Item = (&RemoteUrl, &Bundle)> {
    let inputs = spec.input_sources.iter().map(|(name, it)| (Some(it), spec.inputs.get(name)));
    let mounts = spec.mounts.iter().map(|it| (it.source.as_ref(), it.content.as_ref()));
    inputs.chain(mounts).filter_map(|pair| match pair {
        (Some(Source::Remote(url)), Some(root)) => Some((url, root)),
        _ => None,
    })
}

/// An outage must not read as the coordinator's own, which a client waits out. A misspelt host name
/// looks like one too.
pub(crate) fn remote_error(error: RemoteError) -> ApiError {
    match error.is_outage() {
        true => ApiError { retryable: true, ..ApiError::new(ErrorCode::Unknown, error) },
        false => ApiError::refused(error),
    }
}

fn manifest_of(url: &RemoteUrl, Listing { files, revision }: Listing) -> Manifest {
    let no_chunks = Manifest::default();
    let mut tree = Tree::default();
    for file in files {
        let version = Version::new(url, revision.as_deref().unwrap_or_default(), &file.version);
        let kind = Kind::Remote { bytes: file.bytes, version: version.to_string().into() };
        let entry = Entry { path: PathBuf::new(), kind, mode: 0o644, modified: None };
        tree.insert(file.path.into(), &no_chunks, &entry);
    }
    tree.finish()
}
