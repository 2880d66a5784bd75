//! What needs a running coordinator, other than a submit.

use std::time::Duration;

use axum::Json;
use axum::extract::{Path, Query, State};
use serde::Deserialize;
use stado_api::{ApiError, ErrorCode, FleetRequest, ReleaseRequest, StrayMachine, check_host_name};
use stado_engine::{FleetOrder, ReleaseOrder, Reply, Request, Unrecorded};
use stado_model::{BatchId, MachineId, MarketOrder, QueueState, Target, Update};

use super::reads::batch_of;
use super::{Answer, Owner, bounds};
use crate::settings::Settings;

#[derive(Deserialize)]
pub(super) struct Seen {
    seen: Option<u64>,
}

pub(super) async fn cancel(State(owner): State<Owner>, Path(target): Path<Target>) -> Answer<()> {
    batch_of(&owner.hub.records.store, target).await?;
    owner.hub.request(Request::Cancel(target)).await?;
    Ok(Json(()))
}

pub(super) async fn update(
    State(owner): State<Owner>,
    Path(batch): Path<BatchId>,
    Json(update): Json<Update>,
) -> Answer<()> {
    bounds::update(update).map_err(|problem| ApiError::new(ErrorCode::Refused, problem))?;
    batch_of(&owner.hub.records.store, Target::Batch(batch)).await?;
    owner.hub.request(Request::Update(batch, update)).await?;
    Ok(Json(()))
}

pub(super) async fn release(
    State(owner): State<Owner>,
    Json(request): Json<ReleaseRequest>,
) -> Answer<Vec<MachineId>> {
    Settings::reload_with_credentials(&owner.settings).await;
    let ReleaseRequest { recorded, strays, left_by, same_account } = request;
    let unrecorded = strays
        .into_iter()
        .map(|StrayMachine { provider, name, reference }| Unrecorded { provider, name, reference });
    let order = ReleaseOrder { recorded, unrecorded: unrecorded.collect(), left_by, same_account };
    Ok(Json(match owner.hub.request(Request::Release(order)).await? {
        Reply::Releasing(machines) => machines,
        _ => Vec::new(),
    }))
}

pub(super) async fn change_fleet(
    State(owner): State<Owner>,
    Path(host): Path<String>,
    Json(request): Json<FleetRequest>,
) -> Answer<()> {
    check_host_name(&host)?;
    owner.settings.lock().await.reload().await;
    let order = match request {
        FleetRequest::Add { address } => FleetOrder::Add(address),
        FleetRequest::Drain { draining } => FleetOrder::Drain(draining),
        FleetRequest::Remove { force } => FleetOrder::Remove { put_back_jobs: force },
    };
    owner.hub.request(Request::Fleet { host, order }).await?;
    Ok(Json(()))
}

pub(super) async fn set_queue(
    State(owner): State<Owner>,
    Json(state): Json<QueueState>,
) -> Answer<()> {
    // A quota or a budget may have been lowered a moment ago, to resume under it.
    owner.settings.lock().await.reload().await;
    owner.hub.request(Request::Queue(state)).await?;
    Ok(Json(()))
}

pub(super) async fn order_market(
    State(owner): State<Owner>,
    Path(provider): Path<String>,
    Json(order): Json<MarketOrder>,
) -> Answer<()> {
    owner.settings.lock().await.reload().await;
    owner.hub.request(Request::Market { provider, order }).await?;
    Ok(Json(()))
}

/// From the answer on, whoever listens on the socket is a later coordinator.
pub(super) async fn stop(State(owner): State<Owner>) -> Json<()> {
    let _ = std::fs::remove_file(&owner.socket);
    owner.hub.stop.cancel();
    Json(())
}

pub(super) async fn next_revision(
    State(owner): State<Owner>,
    Query(Seen { seen }): Query<Seen>,
) -> Json<u64> {
    let mut revisions = owner.hub.revision.subscribe();
    let changed = revisions.wait_for(|revision| Some(*revision) != seen);
    drop(tokio::time::timeout(Duration::from_secs(5), changed).await);
    Json(*revisions.borrow())
}
