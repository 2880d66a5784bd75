//! What needs a running coordinator, other than a submit.

use axum::extract::{Path, Query, State};
use axum::{Extension, Json};
use schemars::JsonSchema;
use serde::Deserialize;
use stado_client::Client;
use stado_content::Discard;
use stado_engine::{Reply, Request};
use stado_model::{BatchId, MachineId, MarketOrder, Role, Target, Update};
use stado_protocol::{
    ApiError, FleetRequest, QueueRequest, ReleaseRequest, Releasing, check_host_name,
};
use tokio::sync::Mutex;

use super::access::Caller;
use super::reads::batch_of;
use super::{Acting, Answer, bounds};
use crate::settings::Settings;

#[derive(Deserialize, JsonSchema)]
pub(super) struct Seen {
    seen: Option<u64>,
}

pub(super) async fn cancel(
    State(acting): State<Acting>,
    Extension(caller): Extension<Caller>,
    Path(target): Path<Target>,
) -> Answer<()> {
    caller.check_may_change(&batch_of(&acting.hub.records.store, target).await?)?;
    acting.hub.request(Request::Cancel(target)).await?;
    Ok(Json(()))
}

pub(super) async fn update(
    State(acting): State<Acting>,
    Extension(caller): Extension<Caller>,
    Path(batch): Path<BatchId>,
    Json(update): Json<Update>,
) -> Answer<()> {
    // Two updates that are each within the limit on patterns could pass it together.
    static ONE_AT_A_TIME: Mutex<()> = Mutex::const_new(());
    let _guard = ONE_AT_A_TIME.lock().await;
    Discard::new(&update.discard).map_err(ApiError::refused)?;
    bounds::update(update.clone()).map_err(ApiError::refused)?;
    let mut updated = batch_of(&acting.hub.records.store, Target::Batch(batch)).await?;
    caller.check_may_change(&updated)?;
    updated.course.apply(update.clone());
    Discard::new(&updated.discard_patterns()).map_err(ApiError::refused)?;
    acting.hub.request(Request::Update(batch, update)).await?;
    Ok(Json(()))
}

pub(super) async fn release(
    State(acting): State<Acting>,
    Extension(caller): Extension<Caller>,
    Json(request): Json<ReleaseRequest>,
) -> Answer<Releasing> {
    let ReleaseRequest { recorded, strays, left_by, same_account, all, requeue: _ } = &request;
    if !recorded.is_empty() || !strays.is_empty() || *same_account || *all {
        caller.check_role(Role::Admin)?;
    }
    if let Some(batch) = *left_by {
        caller
            .check_may_change(&batch_of(&acting.hub.records.store, Target::Batch(batch)).await?)?;
    }
    Settings::reload_with_credentials(&acting.settings).await;
    match acting.hub.request(Request::Release(request)).await? {
        Reply::Releasing { machines, paused } => Ok(Json(Releasing { machines, paused })),
        other => Err(ApiError::broken(format!("a release was answered with {other:?}")).into()),
    }
}

pub(super) async fn note_use(State(acting): State<Acting>, Path(machine): Path<u32>) -> Answer<()> {
    acting.hub.request(Request::NoteUse(MachineId(machine))).await?;
    Ok(Json(()))
}

pub(super) async fn change_fleet(
    State(acting): State<Acting>,
    Path(host): Path<String>,
    Json(order): Json<FleetRequest>,
) -> Answer<()> {
    check_host_name(&host)?;
    acting.settings.lock().await.reload().await;
    acting.hub.request(Request::Fleet { host, order }).await?;
    Ok(Json(()))
}

pub(super) async fn set_queue(
    State(acting): State<Acting>,
    Json(QueueRequest { state }): Json<QueueRequest>,
) -> Answer<()> {
    // A quota or a budget may have been lowered a moment ago, to resume under it.
    acting.settings.lock().await.reload().await;
    acting.hub.request(Request::Queue(state)).await?;
    Ok(Json(()))
}

pub(super) async fn order_market(
    State(acting): State<Acting>,
    Path(provider): Path<String>,
    Json(order): Json<MarketOrder>,
) -> Answer<()> {
    bounds::market_order(order).map_err(ApiError::refused)?;
    acting.settings.lock().await.reload().await;
    acting.hub.request(Request::Market { provider, order }).await?;
    Ok(Json(()))
}

pub(super) async fn next_revision(
    State(acting): State<Acting>,
    Query(Seen { seen }): Query<Seen>,
) -> Json<u64> {
    let mut revisions = acting.hub.revision.subscribe();
    let changed = revisions.wait_for(|revision| Some(*revision) != seen);
    drop(tokio::time::timeout(Client::REVISION_WAIT, changed).await);
    Json(*revisions.borrow())
}
