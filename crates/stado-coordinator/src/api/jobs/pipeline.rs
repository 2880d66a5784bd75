//! The routes that check and queue a pipeline.

use axum::Json;
use stado_engine::{NewStage, Reference, Request};
use stado_model::{BatchLimits, ReferenceKind, StageReference, normalise_mount_path, sort_stages};
use stado_protocol::{ApiError, PipelineRequest, StageRequest, SubmitRequest, Submitted};

use super::drafts::{self, Draft, in_stage};
use super::validate;
use crate::api::{Caller, JsonResult, Leader};
use crate::http_error::HttpError;

pub async fn check(
    leader: Leader,
    caller: Caller,
    Json(request): Json<PipelineRequest>,
) -> JsonResult<()> {
    for draft in to_drafts(request)? {
        let name = draft.stage.as_ref().map(|stage| stage.name.clone());
        let check = async {
            let prepared = draft.prepare(&leader, &caller).await?;
            Ok(leader.state.request(Request::Check(prepared.submission.spec)).await?)
        };
        check.await.map_err(|error| in_stage(name.as_deref(), error))?;
    }
    Ok(Json(()))
}

pub async fn submit(
    leader: Leader,
    caller: Caller,
    Json(request): Json<PipelineRequest>,
) -> JsonResult<Submitted> {
    let (first, warnings) =
        match drafts::find_queued(&leader, &caller, &request.request_key).await? {
            Some(first) => (first, Vec::new()),
            None => drafts::queue(&leader, &caller, to_drafts(request)?).await?,
        };
    let batches = drafts::queued_with(&leader.state.records.store, first).await?;
    Ok(Json(drafts::response(&batches, None, warnings)?))
}

/// The stages, each after those that it refers to.
fn to_drafts(request: PipelineRequest) -> Result<Vec<Draft>, HttpError> {
    let PipelineRequest { request_key, stages, budget, profile } = request;
    let stages = sort_stages(stages, |it| (&it.name, &it.references)).map_err(ApiError::refused)?;
    let names = Vec::from_iter(stages.iter().map(|stage| stage.name.clone()));
    let to_draft = |stage: StageRequest| -> Result<Draft, HttpError> {
        let StageRequest { name, spec, references, secrets, range, limits } = stage;
        if limits.budget.is_some() {
            let problem = "the stages share one budget; give it for the whole pipeline";
            return Err(ApiError::refused(problem).into());
        }
        let references = references.into_iter().map(|it| to_reference(it, &names));
        let request = SubmitRequest {
            request_key: request_key.clone(),
            spec,
            secrets,
            range,
            limits: BatchLimits { budget, ..limits },
            profile: profile.clone(),
        };
        Ok(Draft {
            stage: Some(NewStage { name, positions: 0..=names.len() as u32 - 1 }),
            references: references.collect::<Result<_, _>>()?,
            ..Draft::from_client(request)?
        })
    };
    let named = stages.into_iter().zip(&names);
    named.map(|(stage, name)| to_draft(stage).map_err(|it| in_stage(Some(name), it))).collect()
}

fn to_reference(reference: StageReference, names: &[String]) -> Result<Reference, ApiError> {
    let StageReference { stage, mut kind } = reference;
    if let ReferenceKind::Mount(path) = &mut kind {
        *path = normalise_mount_path(path).map_err(validate::mount_refusal)?;
    }
    let position = names.iter().take_while(|name| **name != stage).count() as u32;
    Ok(Reference { position, job: None, kind })
}
