//! The routes that agents and startup scripts call.

use std::sync::Arc;

use axum::Json;
use axum::body::Bytes;
use axum::extract::{State, WebSocketUpgrade};
use axum::http::HeaderMap;
use axum::response::Response;
use stado_engine::{Event, secrets};
use stado_protocol::link::{MAX_FROM_AGENT_BYTES, MAX_TO_AGENT_BYTES};
use stado_protocol::{ApiError, ErrorCode};

use super::JsonResult;
use crate::agents::link;
use crate::http_error::HttpError;
use crate::listeners::ListenerKind;
use crate::state::AppState;

pub async fn link(
    State((state, listener)): State<(Arc<AppState>, ListenerKind)>,
    upgrade: WebSocketUpgrade,
) -> Response {
    // The buffers are small, since there can be many thousands of idle agents.
    let upgrade = upgrade.read_buffer_size(16 << 10).write_buffer_size(16 << 10);
    let upgrade =
        upgrade.max_message_size(MAX_FROM_AGENT_BYTES).max_frame_size(MAX_FROM_AGENT_BYTES);
    // An agent that pings and never reads would otherwise fill the memory with pongs.
    let upgrade = upgrade.max_write_buffer_size(MAX_TO_AGENT_BYTES * 2);
    upgrade.on_upgrade(move |socket| link::serve(socket, state, listener))
}

/// The agent's program is not secret, so this needs no token.
pub async fn binary(State(state): State<Arc<AppState>>) -> Result<Bytes, HttpError> {
    let build = state.agent_settings.borrow().agent.clone();
    let build = build.ok_or_else(|| ApiError::misconfigured("no agent is on offer"))?;
    Ok(state.agent_package.clone().get(build).await?)
}

pub async fn boot_failure(
    state: State<Arc<AppState>>,
    headers: HeaderMap,
    log: Bytes,
) -> JsonResult<()> {
    let token = stado_protocol::bearer_token(&headers).unwrap_or_default();
    let worker = secrets::worker_of(&state.deployment.secret, token)
        .ok_or_else(|| ApiError::new(ErrorCode::Auth, "the token is not of this deployment"))?;
    let log = stado_core::text::redact(&String::from_utf8_lossy(&log), token);
    state.send_event(Event::BootFailed { worker, log }).await;
    Ok(Json(()))
}
