//! The routes that list and release rented machines.

use axum::extract::{Path, Query, State};
use axum::{Extension, Json};
use stado_engine::{Reply, Request};
use stado_model::{MachineId, Role, Target};
use stado_ops::Operator;
use stado_protocol::{
    ApiError, IdQuery, Instance, InstanceFilter, InstanceSelection, Inventory, Partial,
    ProviderQuery, ReleaseRequest, Releasing,
};

use super::JsonResult;
use super::auth::Caller;
use super::context::{Leader, respond};
use super::jobs::lookup::find_batch;
use crate::http_error::HttpError;
use crate::settings::Settings;

pub(super) async fn list(
    operator: Operator,
    Query(ProviderQuery { provider }): Query<ProviderQuery>,
) -> JsonResult<Partial<Inventory>> {
    respond(operator.list_instances(provider.as_deref()).await)
}

pub(super) async fn find(
    operator: Operator,
    Query(IdQuery { id }): Query<IdQuery>,
) -> JsonResult<Instance> {
    respond(operator.instance(&id).await)
}

pub(super) async fn select(
    operator: Operator,
    Json(filter): Json<InstanceFilter>,
) -> JsonResult<Partial<InstanceSelection>> {
    respond(operator.select_instances(&filter).await)
}

pub(super) async fn fenced(
    operator: Operator,
    Path(target): Path<Target>,
) -> JsonResult<Option<ApiError>> {
    respond(operator.fenced_machines_of(target).await)
}

pub(super) async fn release(
    State(leader): State<Leader>,
    Extension(caller): Extension<Caller>,
    Json(request): Json<ReleaseRequest>,
) -> JsonResult<Releasing> {
    let ReleaseRequest { recorded, strays, left_by, same_account, all, requeue: _ } = &request;
    if !recorded.is_empty() || !strays.is_empty() || *same_account || *all {
        caller.check_role(Role::Admin)?;
    }
    if let Some(batch) = *left_by {
        let batch = find_batch(&leader.state.records.store, Target::Batch(batch)).await?;
        caller.check_may_change(&batch)?;
    }
    Settings::reload_with_credentials(&leader.settings).await;
    match leader.state.request(Request::Release(request)).await? {
        Reply::Releasing { machines, paused } => Ok(Json(Releasing { machines, paused })),
        other => Err(ApiError::broken(format!("a release was answered with {other:?}")).into()),
    }
}

pub(super) async fn report_login(
    State(leader): State<Leader>,
    Extension(caller): Extension<Caller>,
    Path(id): Path<u32>,
) -> JsonResult<()> {
    if caller.role < Role::Admin {
        let machine = leader.state.records.store.machine(MachineId(id)).await?;
        if machine.is_none_or(|machine| machine.user() != caller.user.as_deref()) {
            return Err(HttpError::forbidden(format!("machine {id} was not rented for you")));
        }
    }
    leader.state.request(Request::ReportLogin(MachineId(id))).await?;
    Ok(Json(()))
}
