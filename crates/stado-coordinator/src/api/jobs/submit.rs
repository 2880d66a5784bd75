//! The routes that check, preview and queue a batch.

use std::sync::Arc;

use axum::Json;
use stado_engine::{Reply, Request};
use stado_model::Preview;
use stado_protocol::{ApiError, SubmitRequest, Submitted};

use super::drafts::{self, Draft};
use crate::api::{Caller, JsonResult, Leader};
use crate::storage::sources;

pub async fn check(
    leader: Leader,
    caller: Caller,
    Json(request): Json<SubmitRequest>,
) -> JsonResult<()> {
    let prepared = Draft::from_client(request)?.prepare(&leader, &caller).await?;
    leader.apply(Request::Check(prepared.submission.spec)).await
}

pub async fn preview(
    leader: Leader,
    caller: Caller,
    Json(request): Json<SubmitRequest>,
) -> JsonResult<Preview> {
    let mut prepared = Draft::from_client(request)?.prepare(&leader, &caller).await?;
    let spec = Arc::make_mut(&mut prepared.submission.spec);
    let mut downloads = Vec::new();
    if !prepared.unmet.is_empty() || spec.sources().next().is_none() {
        sources::check(&leader.state, spec).await?;
    } else {
        // A dry run uploads nothing, and gives its own estimate of the disk that uploads need.
        let mut sources_only = spec.clone();
        sources_only.bundle = None;
        sources_only.inputs.clear();
        sources_only.mounts.retain(|mount| mount.source.is_some());
        sources::resolve(&leader.state, &mut sources_only).await?;
        spec.need.data = spec.need.data.saturating_add(sources_only.need.data);
        downloads = sources::remote::downloads(&sources_only);
    }
    match leader.state.request(Request::Preview(prepared.submission)).await? {
        Reply::Previewed(mut preview) => {
            preview.waiting.extend(prepared.unmet.iter().map(ToString::to_string));
            Ok(Json(Preview { downloads, ..*preview }))
        }
        other => Err(ApiError::internal(format!("a preview was answered with {other:?}")).into()),
    }
}

pub async fn submit(
    leader: Leader,
    caller: Caller,
    Json(request): Json<SubmitRequest>,
) -> JsonResult<Submitted> {
    let draft = Draft::from_client(request)?;
    let key = draft.request.request_key.clone();
    let range = draft.request.range;
    let (batch, warnings) = match drafts::find_queued(&leader, &caller, &key).await? {
        Some(batch) => (batch, Vec::new()),
        None => drafts::queue(&leader, &caller, vec![draft]).await?,
    };
    Ok(Json(Submitted::new(batch, range, warnings)))
}
