//! Lists, fills and deletes volumes.

use std::io;
use std::path::{Component, Path as FilePath};

use axum::Json;
use axum::extract::Path;
use stado_model::{Role, Source, Volume, VolumeName};
use stado_protocol::{ApiError, ErrorCode, VolumeAddition, VolumeList};

use super::content::refuse_bad_data;
use super::{Caller, JsonResult, Leader};
use crate::http_error::HttpError;
use crate::storage::Records;
use crate::storage::volumes::UserVolume;

pub async fn list(records: Records, caller: Caller) -> JsonResult<VolumeList> {
    let mut volumes = records.store.volumes().await?;
    volumes.retain(|volume| caller.role == Role::Admin || volume.user == caller.user);
    Ok(Json(VolumeList { volumes }))
}

pub async fn show(records: Records, caller: Caller, name: Path<VolumeName>) -> JsonResult<Volume> {
    find(&records, &caller, &name).await.map(Json)
}

pub async fn add(
    leader: Leader,
    caller: Caller,
    Path(name): Path<VolumeName>,
    Json(VolumeAddition { content, file_name }): Json<VolumeAddition>,
) -> JsonResult<Volume> {
    let records = &leader.state.records;
    let path = FilePath::new(file_name.as_deref().unwrap_or_default());
    let is_name = |part| matches!(part, Component::Normal(name) if name.len() <= 255);
    if !path.components().all(is_name) {
        return Err(ApiError::refused("file_name must be a relative path without `..`").into());
    }
    let volume = volume_of(records, &caller, &name);
    volume.find().await.map_err(forbid)?;
    if !records.content.is_complete(&content).await? {
        return Err(ApiError::refused("the upload is not in the store; send it again").into());
    }
    volume.add(&content, path.to_owned()).await.map(Json).map_err(refuse_bad_data)
}

pub async fn delete(leader: Leader, caller: Caller, name: Path<VolumeName>) -> JsonResult<()> {
    let records = &leader.state.records;
    let _lock = records.volume_changes.lock().await;
    let name = find(records, &caller, &name).await?.name;
    let source = Source::Volume(name.clone());
    let batches = records.store.live().await?.batches;
    if let Some(batch) = batches.iter().find(|batch| batch.spec.sources().any(|it| *it == source)) {
        let id = batch.id;
        let problem =
            format!("{id} uses the volume {name}; wait for it, or run `stado cancel {id}`");
        return Err(ApiError::refused(problem).into());
    }
    records.store.delete_volume(&name).await?;
    records.content.collect_soon();
    Ok(Json(()))
}

/// Refuses a volume that does not exist, or that is another user's.
pub(super) async fn find(
    records: &Records,
    caller: &Caller,
    name: &VolumeName,
) -> Result<Volume, HttpError> {
    let problem = format!("there is no volume {name}; see `stado volume ls`");
    let found = volume_of(records, caller, name).find().await.map_err(forbid)?;
    Ok(found.ok_or_else(|| ApiError::new(ErrorCode::NotFound, problem))?)
}

fn volume_of<'a>(records: &'a Records, caller: &'a Caller, name: &'a VolumeName) -> UserVolume<'a> {
    let is_admin = caller.role == Role::Admin;
    UserVolume { records, name, user: caller.user.as_deref(), is_admin }
}

fn forbid(error: io::Error) -> HttpError {
    match error.kind() {
        io::ErrorKind::InvalidInput => HttpError::forbidden(error),
        _ => error.into(),
    }
}
