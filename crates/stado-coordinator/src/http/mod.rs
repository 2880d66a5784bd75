//! The routes. The owner's socket has the job API; the network has only what a rented machine
//! needs.

mod agents;
mod bounds;
mod bundles;
mod cost;
mod reads;
mod rerun;
mod submit;
mod writes;

use std::fmt::Debug;
use std::path::PathBuf;
use std::sync::Arc;

use axum::extract::DefaultBodyLimit;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, patch, post, put};
use axum::serve::Listener;
use axum::{Json, Router};
use stado_api::{ApiError, ErrorCode, SubmitRequest, link};
use tokio::sync::Mutex;
use tokio_util::task::AbortOnDropHandle;

use crate::hub::{Hub, Records};
use crate::link::Door;
use crate::settings::Settings;

#[derive(Clone)]
struct Owner {
    hub: Arc<Hub>,
    settings: Arc<Mutex<Settings>>,
    socket: PathBuf,
}

pub(crate) fn serve<L: Listener<Addr: Debug>>(
    listener: L,
    routes: Router,
) -> AbortOnDropHandle<()> {
    AbortOnDropHandle::new(tokio::spawn(async { drop(axum::serve(listener, routes).await) }))
}

/// The routes that need no coordinator.
pub(crate) fn for_readers(records: Records) -> Router {
    Router::new()
        .route("/v1/status", get(reads::summary))
        .route("/v1/status/{target}", get(reads::status))
        .route("/v1/cost", get(cost::report))
        .route("/v1/attempts/{attempt}/log", get(reads::log))
        .route("/v1/attempts/{attempt}/outputs", get(reads::outputs))
        .with_state(records)
}

pub(crate) fn for_owner(
    hub: &Arc<Hub>,
    settings: &Arc<Mutex<Settings>>,
    socket: PathBuf,
) -> Router {
    Router::new()
        .route("/v1/batches", post(submit::submit))
        .route("/v1/batches/check", post(submit::check))
        .route("/v1/batches/preview", post(submit::preview))
        .route("/v1/batches/rerun", post(rerun::rerun))
        .route("/v1/batches/{batch}", patch(writes::update))
        .route("/v1/bundles/progress", post(bundles::progress))
        .route("/v1/bundles/{sha256}", put(bundles::put))
        .route("/v1/tables/{sha256}", put(submit::put_table))
        .route("/v1/cancel/{target}", post(writes::cancel))
        .route("/v1/machines/release", post(writes::release))
        .route("/v1/hosts/{host}", post(writes::change_fleet))
        .route("/v1/queue", put(writes::set_queue))
        .route("/v1/markets/{provider}", post(writes::order_market))
        .route("/v1/coordinator/stop", post(writes::stop))
        .route("/v1/revision", get(writes::next_revision))
        .with_state(Owner { hub: hub.clone(), settings: settings.clone(), socket })
        .route(link::PATH, get(agents::link).with_state((hub.clone(), Door::OwnerSocket)))
        .merge(for_readers(hub.records.clone()))
        .layer(DefaultBodyLimit::max(SubmitRequest::LARGEST))
}

pub(crate) fn for_machines(hub: &Arc<Hub>) -> Router {
    Router::new()
        .route(link::PATH, get(agents::link).with_state((hub.clone(), Door::Network)))
        .route("/v1/agent/binary", get(agents::binary).with_state(hub.clone()))
        .route("/v1/agent/boot-failure", post(agents::boot_failure).with_state(hub.clone()))
        .layer(DefaultBodyLimit::max(16 << 10))
}

struct Failure(ApiError);

type Answer<T> = Result<Json<T>, Failure>;

impl From<ApiError> for Failure {
    fn from(error: ApiError) -> Self {
        Self(error)
    }
}

impl From<stado_store::StoreError> for Failure {
    fn from(error: stado_store::StoreError) -> Self {
        Self(ApiError::broken(error))
    }
}

impl From<std::io::Error> for Failure {
    fn from(error: std::io::Error) -> Self {
        Self(ApiError::broken(error))
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let status = match self.0.error_code {
            ErrorCode::Refused | ErrorCode::Config => StatusCode::UNPROCESSABLE_ENTITY,
            ErrorCode::Auth => StatusCode::UNAUTHORIZED,
            ErrorCode::NotFound => StatusCode::NOT_FOUND,
            ErrorCode::InfraDown if self.0.retryable => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        (status, Json(self.0)).into_response()
    }
}
