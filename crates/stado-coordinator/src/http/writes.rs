//! What needs a running coordinator, other than a submit.

use axum::extract::{Path, Query, State};
use axum::{Extension, Json};
use schemars::JsonSchema;
use serde::Deserialize;
use stado_api::{
    ApiError, Client, ErrorCode, FleetRequest, ReleaseRequest, StrayMachine, check_host_name,
};
use stado_engine::{FleetOrder, ReleaseOrder, Reply, Request, Unrecorded};
use stado_model::{BatchId, MachineId, MarketOrder, QueueState, Role, Target, Update};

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
    bounds::update(update).map_err(|problem| ApiError::new(ErrorCode::Refused, problem))?;
    caller.check_may_change(&batch_of(&acting.hub.records.store, Target::Batch(batch)).await?)?;
    acting.hub.request(Request::Update(batch, update)).await?;
    Ok(Json(()))
}

pub(super) async fn release(
    State(acting): State<Acting>,
    Extension(caller): Extension<Caller>,
    Json(request): Json<ReleaseRequest>,
) -> Answer<Vec<MachineId>> {
    let ReleaseRequest { recorded, strays, left_by, same_account } = request;
    if !recorded.is_empty() || !strays.is_empty() || same_account {
        caller.check_role(Role::Admin)?;
    }
    if let Some(batch) = left_by {
        caller
            .check_may_change(&batch_of(&acting.hub.records.store, Target::Batch(batch)).await?)?;
    }
    Settings::reload_with_credentials(&acting.settings).await;
    let unrecorded = strays
        .into_iter()
        .map(|StrayMachine { provider, name, reference }| Unrecorded { provider, name, reference });
    let order = ReleaseOrder { recorded, unrecorded: unrecorded.collect(), left_by, same_account };
    Ok(Json(match acting.hub.request(Request::Release(order)).await? {
        Reply::Releasing(machines) => machines,
        _ => Vec::new(),
    }))
}

pub(super) async fn change_fleet(
    State(acting): State<Acting>,
    Path(host): Path<String>,
    Json(request): Json<FleetRequest>,
) -> Answer<()> {
    check_host_name(&host)?;
    acting.settings.lock().await.reload().await;
    let order = match request {
        FleetRequest::Add { address, owner_only } => FleetOrder::Add { address, owner_only },
        FleetRequest::Drain { draining } => FleetOrder::Drain(draining),
        FleetRequest::Remove { force } => FleetOrder::Remove { put_back_jobs: force },
    };
    acting.hub.request(Request::Fleet { host, order }).await?;
    Ok(Json(()))
}

pub(super) async fn set_queue(
    State(acting): State<Acting>,
    Json(state): Json<QueueState>,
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
