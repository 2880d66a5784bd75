//! The routes behind `overview`, `billing`, `resources` and `doctor`.

use axum::Json;
use axum::extract::{Path, Query, State};
use stado_ops::{Operator, diagnose_profile_error};
use stado_protocol::{
    Billing, Diagnosis, LaunchHistory, LaunchMachine, LaunchMachinesRequest, LaunchReport,
    LaunchTerms, Overview, Partial, ProviderQuery, Resources,
};

use super::JsonResult;
use super::context::{Backend, respond};

pub(super) async fn overview(
    State(backend): State<Backend>,
    operator: Operator,
) -> JsonResult<Partial<Overview>> {
    respond(operator.overview(backend.has_leader().await).await)
}

pub(super) async fn billing(
    operator: Operator,
    Query(ProviderQuery { provider }): Query<ProviderQuery>,
) -> JsonResult<Billing> {
    respond(operator.billing(provider.as_deref()).await)
}

pub(super) async fn resources(
    operator: Operator,
    Query(ProviderQuery { provider }): Query<ProviderQuery>,
) -> JsonResult<Partial<Resources>> {
    respond(operator.resources(provider.as_deref()).await)
}

/// A profile that does not load is a failed check, not an error.
pub(super) async fn doctor(
    State(backend): State<Backend>,
    Query(ProviderQuery { provider }): Query<ProviderQuery>,
) -> JsonResult<Diagnosis> {
    respond(match backend.operator() {
        Ok(operator) => operator.diagnose(provider.as_deref(), backend.has_leader().await).await,
        Err(error) => Ok(diagnose_profile_error(&error)),
    })
}

pub(super) async fn launch_terms(
    operator: Operator,
    Path(provider): Path<String>,
) -> JsonResult<LaunchTerms> {
    respond(operator.launch_terms(&provider))
}

pub(super) async fn launch_machines(
    operator: Operator,
    Json(request): Json<LaunchMachinesRequest>,
) -> JsonResult<Vec<LaunchMachine>> {
    respond(operator.launch_machines(&request).await)
}

pub(super) async fn launch_report(
    operator: Operator,
    Path(provider): Path<String>,
    Json(history): Json<LaunchHistory>,
) -> JsonResult<LaunchReport> {
    respond(operator.launch_report(&provider, history).await)
}
