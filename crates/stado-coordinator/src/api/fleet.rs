//! The route that manages registered hosts.

use axum::Json;
use axum::extract::Path;
use stado_engine::Request;
use stado_protocol::{FleetRequest, check_host_name};

use super::{JsonResult, Leader};

pub async fn change_host(
    leader: Leader,
    Path(host): Path<String>,
    Json(order): Json<FleetRequest>,
) -> JsonResult<()> {
    check_host_name(&host)?;
    leader.reload_and_apply(Request::Fleet { host, order }).await
}
