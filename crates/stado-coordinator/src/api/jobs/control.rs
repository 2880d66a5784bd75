//! The routes that cancel and update batches, pause the queue, and wait for a change.

use axum::extract::{Path, Query, State};
use axum::{Extension, Json};
use schemars::JsonSchema;
use serde::Deserialize;
use stado_content::Discard;
use stado_engine::Request;
use stado_model::{BatchId, Target, Update};
use stado_protocol::{ApiError, QueueRequest, REVISION_TIMEOUT};
use tokio::sync::Mutex;

use super::lookup::find_batch;
use super::validate;
use crate::api::JsonResult;
use crate::api::auth::Caller;
use crate::api::context::Leader;

#[derive(Deserialize, JsonSchema)]
pub(in crate::api) struct Seen {
    seen: Option<u64>,
}

pub(in crate::api) async fn cancel(
    State(leader): State<Leader>,
    Extension(caller): Extension<Caller>,
    Path(target): Path<Target>,
) -> JsonResult<()> {
    caller.check_may_change(&find_batch(&leader.state.records.store, target).await?)?;
    leader.state.request(Request::Cancel(target)).await?;
    Ok(Json(()))
}

pub(in crate::api) async fn update(
    State(leader): State<Leader>,
    Extension(caller): Extension<Caller>,
    Path(batch): Path<BatchId>,
    Json(update): Json<Update>,
) -> JsonResult<()> {
    // Two updates that are each within the limit on patterns could pass it together.
    static ONE_AT_A_TIME: Mutex<()> = Mutex::const_new(());
    let _guard = ONE_AT_A_TIME.lock().await;
    Discard::new(&update.discard).map_err(ApiError::refused)?;
    validate::update(update.clone())?;
    let mut updated = find_batch(&leader.state.records.store, Target::Batch(batch)).await?;
    caller.check_may_change(&updated)?;
    updated.state.apply(update.clone());
    Discard::new(&updated.discard_patterns()).map_err(ApiError::refused)?;
    leader.state.request(Request::Update(batch, update)).await?;
    Ok(Json(()))
}

pub(in crate::api) async fn set_queue(
    State(leader): State<Leader>,
    Json(QueueRequest { state }): Json<QueueRequest>,
) -> JsonResult<()> {
    // A quota or a budget may have been lowered just before the queue is resumed.
    leader.settings.lock().await.reload().await;
    leader.state.request(Request::Queue(state)).await?;
    Ok(Json(()))
}

pub(in crate::api) async fn next_revision(
    State(leader): State<Leader>,
    Query(Seen { seen }): Query<Seen>,
) -> Json<u64> {
    let mut revisions = leader.state.revision.subscribe();
    let changed = revisions.wait_for(|revision| Some(*revision) != seen);
    let _ = tokio::time::timeout(REVISION_TIMEOUT, changed).await;
    Json(*revisions.borrow())
}
