//! Asks a running job's agent for the files that the job has written so far.

use axum::Json;
use axum::extract::Path;
use stado_content::Include;
use stado_model::AttemptId;
use stado_protocol::content::{SnapshotRequest, SnapshotState};
use stado_protocol::link::{SnapshotOrder, ToAgent};
use stado_protocol::{ApiError, ErrorCode};

use crate::api::{JsonResult, Leader};

pub async fn request(
    leader: Leader,
    Path(attempt): Path<AttemptId>,
    Json(SnapshotRequest { include }): Json<SnapshotRequest>,
) -> JsonResult<u32> {
    Include::new(&include).map_err(ApiError::refused)?;
    let links = leader.state.links.all();
    let found = links.iter().find_map(|link| Some((link, link.grants.expect_snapshot(attempt)?)));
    let problem = "its command is not running, or its machine is not connected";
    let (link, number) = found.ok_or_else(|| ApiError::new(ErrorCode::NotFound, problem))?;
    if !link.try_send(ToAgent::Snapshot(SnapshotOrder { attempt, number, include })) {
        link.grants.fail_snapshot(attempt, number, "its machine does not answer");
    }
    Ok(Json(number))
}

pub async fn state(
    leader: Leader,
    Path((attempt, number)): Path<(AttemptId, u32)>,
) -> JsonResult<SnapshotState> {
    let links = leader.state.links.all();
    let state = links.iter().find_map(|link| link.grants.snapshot(attempt, number));
    let cause = "it has ended, or its machine is no longer connected".to_owned();
    Ok(Json(state.unwrap_or(SnapshotState::Failed { cause })))
}
