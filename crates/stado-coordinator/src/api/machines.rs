//! The routes that release a rented machine or report a login to it.

use axum::Json;
use axum::extract::Path;
use stado_engine::{Reply, Request};
use stado_model::{MachineId, Role, Target};
use stado_protocol::{ApiError, ReleaseRequest, Releasing};

use super::{Caller, JsonResult, Leader};
use crate::http_error::HttpError;
use crate::settings::Settings;

pub async fn release(
    leader: Leader,
    caller: Caller,
    Json(request): Json<ReleaseRequest>,
) -> JsonResult<Releasing> {
    let ReleaseRequest { recorded, strays, left_by, same_account, all, requeue: _ } = &request;
    if !recorded.is_empty() || !strays.is_empty() || *same_account || *all {
        caller.check_role(Role::Admin)?;
    }
    if let Some(batch) = *left_by {
        leader.find_own_batch(&caller, Target::Batch(batch)).await?;
    }
    Settings::reload_with_credentials(&leader.settings).await;
    match leader.state.request(Request::Release(request)).await? {
        Reply::Releasing { machines, paused } => Ok(Json(Releasing { machines, paused })),
        other => Err(ApiError::internal(format!("a release was answered with {other:?}")).into()),
    }
}

pub async fn report_login(leader: Leader, caller: Caller, Path(id): Path<u32>) -> JsonResult<()> {
    if caller.role < Role::Admin {
        let machine = leader.state.records.store.machine(MachineId(id)).await?;
        if machine.is_none_or(|machine| machine.user() != caller.user.as_deref()) {
            return Err(HttpError::forbidden(format!("machine {id} was not rented for you")));
        }
    }
    leader.apply(Request::ReportLogin(MachineId(id))).await
}
