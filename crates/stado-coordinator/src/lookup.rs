//! Looks up the sources of a batch that had to wait for others, once the engine asks for it.

use std::sync::Arc;
use std::time::Duration;

use stado_engine::{Event, LookupFailure};
use stado_model::{BatchId, BatchSpec};
use stado_protocol::{ApiError, ErrorCode};
use tokio::time::timeout;

use crate::state::AppState;
use crate::storage::sources;

/// Listing a large bucket takes minutes, but a lookup that hangs must not hold its batch for ever.
const LOOKUP_TIMEOUT: Duration = Duration::from_mins(30);

pub(crate) async fn look_up(state: Arc<AppState>, batch: BatchId, mut spec: Arc<BatchSpec>) {
    let resolve = timeout(LOOKUP_TIMEOUT, sources::resolve(&state, Arc::make_mut(&mut spec)));
    let Some(result) = state.stop.run_until_cancelled(resolve).await else { return };
    let timed_out = |_| Err(ApiError::new(ErrorCode::Timeout, "a source does not answer"));
    let result = result.unwrap_or_else(timed_out).map(|()| spec).map_err(|error| {
        tracing::warn!("cannot look up the data of {batch}: {error}");
        LookupFailure { cause: error.message, is_retryable: error.retryable }
    });
    state.send_event(Event::LookedUp(batch, result)).await;
}
