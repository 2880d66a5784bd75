//! The routes that cancel and update batches, pause the queue, and wait for a change.

use axum::Json;
use axum::extract::{Path, Query};
use schemars::JsonSchema;
use serde::Deserialize;
use stado_content::Discard;
use stado_engine::Request;
use stado_model::{BatchId, Target, Update};
use stado_protocol::{ApiError, QueueRequest, REVISION_TIMEOUT};
use tokio::sync::Mutex;

use super::validate;
use crate::api::{Caller, JsonResult, Leader};

#[derive(Deserialize, JsonSchema)]
pub struct Seen {
    seen: Option<u64>,
}

pub async fn cancel(leader: Leader, caller: Caller, Path(target): Path<Target>) -> JsonResult<()> {
    leader.find_own_batch(&caller, target).await?;
    leader.apply(Request::Cancel(target)).await
}

pub async fn update(
    leader: Leader,
    caller: Caller,
    Path(batch): Path<BatchId>,
    Json(update): Json<Update>,
) -> JsonResult<()> {
    // Two updates that are each within the limit on patterns could exceed it together.
    static ONE_AT_A_TIME: Mutex<()> = Mutex::const_new(());
    let _guard = ONE_AT_A_TIME.lock().await;
    Discard::new(&update.discard).map_err(ApiError::refused)?;
    validate::update(update.clone())?;
    let mut updated = leader.find_own_batch(&caller, Target::Batch(batch)).await?;
    updated.state.apply(update.clone());
    Discard::new(&updated.discard_patterns()).map_err(ApiError::refused)?;
    leader.apply(Request::Update(batch, update)).await
}

pub async fn set_queue(leader: Leader, request: Json<QueueRequest>) -> JsonResult<()> {
    // A quota or a budget may have been lowered just before the queue is resumed.
    leader.reload_and_apply(Request::Queue(request.state)).await
}

pub async fn next_revision(leader: Leader, Query(Seen { seen }): Query<Seen>) -> Json<u64> {
    let mut revisions = leader.state.revision.subscribe();
    let changed = revisions.wait_for(|revision| Some(*revision) != seen);
    let _ = tokio::time::timeout(REVISION_TIMEOUT, changed).await;
    Json(*revisions.borrow())
}
