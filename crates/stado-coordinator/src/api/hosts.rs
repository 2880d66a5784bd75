//! The routes that manage registered hosts and their SSH keys.

use axum::Json;
use axum::extract::{Path, State};
use stado_engine::Request;
use stado_ops::Operator;
use stado_protocol::{
    FleetRequest, HostCleanup, HostKeyScan, HostKeyScanRequest, HostList, KeyAction, KeyList,
    KeyReport, check_host_name,
};

use super::JsonResult;
use super::context::{Backend, Leader, respond};

pub(super) async fn list(
    State(backend): State<Backend>,
    operator: Operator,
) -> JsonResult<HostList> {
    respond(operator.hosts(backend.has_leader().await).await)
}

pub(super) async fn change(
    State(leader): State<Leader>,
    Path(host): Path<String>,
    Json(order): Json<FleetRequest>,
) -> JsonResult<()> {
    check_host_name(&host)?;
    leader.settings.lock().await.reload().await;
    leader.state.request(Request::Fleet { host, order }).await?;
    Ok(Json(()))
}

pub(super) async fn clean_up(
    operator: Operator,
    Path(host): Path<String>,
) -> JsonResult<HostCleanup> {
    respond(operator.clean_up_host(&host).await)
}

pub(super) async fn scan_host_key(
    operator: Operator,
    Path(host): Path<String>,
    Json(request): Json<HostKeyScanRequest>,
) -> JsonResult<HostKeyScan> {
    respond(operator.scan_host_key(&host, &request).await)
}

pub(super) async fn list_keys(operator: Operator) -> JsonResult<KeyList> {
    respond(operator.key_summaries().await.map(|keys| KeyList { keys }))
}

pub(super) async fn use_key(
    operator: Operator,
    Path(host): Path<String>,
    Json(action): Json<KeyAction>,
) -> JsonResult<KeyReport> {
    respond(operator.run_key_action(&host, action).await)
}

pub(super) async fn remove_keys(operator: Operator, Path(host): Path<String>) -> JsonResult<()> {
    respond(operator.remove_keys(&host).await)
}
