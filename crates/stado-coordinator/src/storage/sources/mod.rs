//! Looks up the sources of a job's inputs and mounts.

pub(crate) mod remote;
mod results;

use std::collections::BTreeMap;
use std::io;
use std::time::Duration;

use stado_model::{BatchSpec, Bundle, Source, VolumeName};
use stado_protocol::ApiError;
use stado_store::Objects;

pub(crate) use self::results::stored_results;
use super::Records;
use super::volumes::UserVolume;
use crate::Result;
use crate::agents::grants::is_store_failure;
use crate::state::AppState;

/// What a lookup finds is kept for this long, by when its batch is stored or has been refused.
const LINGER: Duration = Duration::from_mins(40);

/// Refuses what is already known to be wrong with the sources of a batch that must wait.
pub(crate) async fn check(state: &AppState, spec: &BatchSpec) -> Result<()> {
    for source in spec.sources() {
        match source {
            Source::Volume(name) => {
                volume_of(&state.records, name, spec).find().await.map_err(lookup_error)?;
            }
            Source::Results(_) => {}
            Source::Remote(url) => remote::check_readable(state, url, spec)?,
        }
    }
    remote::check_output_to(state, spec).await
}

/// Records in `spec` what each source holds now, and the disk that all of the job's data needs.
/// An error that is not retryable is a refusal, such as a missing object.
pub(crate) async fn resolve(state: &AppState, spec: &mut BatchSpec) -> Result<()> {
    remote::check_output_to(state, spec).await?;
    let mut found = BTreeMap::new();
    // Inputs come first, so a source that is also an input is one that must exist.
    for (position, source) in spec.sources().enumerate() {
        if !found.contains_key(source) {
            let is_input = position < spec.input_sources.len();
            found.insert(source.clone(), look_up(state, source, spec, is_input).await?);
        }
    }
    let job = &mut spec.job;
    for (name, source) in &job.input_sources {
        job.inputs.extend(found.get(source).map(|root| (name.clone(), root.clone())));
    }
    for mount in &mut job.mounts {
        if let Some(source) = &mount.source {
            mount.content = found.get(source).cloned();
        }
    }
    spec.need.data = state.records.content.disk_for(spec).await.map_err(lookup_error)?;
    Ok(())
}

async fn look_up(
    state: &AppState,
    source: &Source,
    spec: &BatchSpec,
    is_input: bool,
) -> Result<Bundle> {
    match source {
        Source::Volume(name) => {
            let volume = volume_of(&state.records, name, spec);
            let found = volume.find().await.map_err(lookup_error)?;
            if is_input && found.is_none() {
                let problem = format!("there is no volume {name}; see `stado volume ls`");
                return Err(ApiError::refused(problem));
            }
            volume.content(found.as_ref(), LINGER).await.map_err(lookup_error)
        }
        Source::Results(target) => results::look_up(&state.records, *target, LINGER).await,
        Source::Remote(url) => remote::look_up(state, url, spec.user.as_deref(), is_input).await,
    }
}

/// The volume as the jobs of `spec` use it.
pub(crate) fn volume_of<'a>(
    records: &'a Records,
    name: &'a VolumeName,
    spec: &'a BatchSpec,
) -> UserVolume<'a> {
    UserVolume { records, name, user: spec.user.as_deref(), is_admin: spec.user.is_none() }
}

pub(crate) fn lookup_error(error: io::Error) -> ApiError {
    match is_store_failure(&error) || Objects::is_outage(&error) {
        true => ApiError { retryable: true, ..ApiError::internal(error) },
        false => ApiError::refused(error),
    }
}
