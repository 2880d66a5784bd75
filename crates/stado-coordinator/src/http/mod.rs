//! What is behind each door. The owner's socket and the public port have the job API, the port only
//! for a token; a tunnel has only what a rented machine needs.

mod access;
mod agents;
mod bounds;
mod bundles;
mod cost;
pub(crate) mod dashboard;
mod failure;
mod metrics;
mod openapi;
mod operations;
mod reads;
mod rerun;
mod standby;
mod submit;
mod tokens;
mod upload_body;
mod writes;

use std::fmt::Debug;
use std::sync::Arc;

use axum::extract::DefaultBodyLimit;
use axum::middleware::{from_fn_with_state, map_response};
use axum::routing::{MethodRouter, get, post};
use axum::serve::Listener;
use axum::{Extension, Json, Router};
use serde_json::json;
use stado_config::Home;
use stado_model::Role;
use stado_protocol::{ApiError, ErrorCode, SubmitRequest, link};
use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use self::access::Caller;
pub(crate) use self::access::bearer;
pub(crate) use self::failure::Failure;
pub use self::openapi::openapi;
use self::operations::Operation;
pub(crate) use self::standby::standing_by;
use crate::doors::{Door, Routes};
use crate::hub::{Hub, Records};
use crate::settings::Settings;

type Answer<T> = Result<Json<T>, Failure>;

/// What the routes that need the engine are given.
#[derive(Clone)]
struct Acting {
    hub: Arc<Hub>,
    settings: Arc<Mutex<Settings>>,
}

pub(crate) fn serve<L: Listener<Addr: Debug>>(
    listener: L,
    routes: Router,
) -> AbortOnDropHandle<()> {
    AbortOnDropHandle::new(tokio::spawn(async { drop(axum::serve(listener, routes).await) }))
}

/// The routes that need no coordinator.
pub(crate) fn for_readers(records: Records) -> Router {
    router(operations::reads(), &records, |route, _| route)
}

pub(crate) fn acting(hub: &Arc<Hub>, settings: &Arc<Mutex<Settings>>) -> Routes {
    let acting = Acting { hub: hub.clone(), settings: settings.clone() };
    let api = |guard: &dyn Fn(MethodRouter, Role) -> MethodRouter| {
        router(operations::reads(), &hub.records, guard)
            .merge(router(operations::writes(), &acting, guard))
            .merge(health("acting"))
            .layer(DefaultBodyLimit::max(SubmitRequest::LARGEST))
    };
    let for_token = |route: MethodRouter, role| {
        route.route_layer(from_fn_with_state((hub.clone(), role), access::admit))
    };
    let link = |door| get(agents::link).with_state((hub.clone(), door));
    let for_machines = |door| {
        Router::new()
            .route(link::PATH, link(door))
            .route("/v1/agent/binary", get(agents::binary).with_state(hub.clone()))
            .route("/v1/agent/boot-failure", post(agents::boot_failure).with_state(hub.clone()))
            .layer(DefaultBodyLimit::max(16 << 10))
    };
    let owner = api(&|route, _| route)
        .route(link::PATH, link(Door::OwnerSocket))
        .merge(stop(&hub.home, &hub.exit))
        .layer(Extension(Caller::owner(true)));
    let public = api(&for_token).merge(dashboard::page()).merge(for_machines(Door::Public));
    let [owner, public] = [owner, public].map(|it| it.layer(map_response(failure::as_json)));
    Routes { owner, public, tunnel: for_machines(Door::Tunnel) }
}

/// Between terms.
pub(crate) fn nowhere() -> Routes {
    let between = || ApiError::new(ErrorCode::InfraDown, "the coordinator is starting or stopping");
    let router = Router::new().fallback(async move || Failure::from(between()));
    Routes { owner: router.clone(), public: router.clone(), tunnel: router }
}

/// It takes no token, so it says no more than this.
pub(crate) fn health(role: &'static str) -> Router {
    Router::new().route("/healthz", get(async move || Json(json!({"status": "ok", "role": role}))))
}

/// From the answer on, whoever listens on the socket is a later coordinator.
fn stop(home: &Home, exit: &CancellationToken) -> Router {
    let (socket, exit) = (home.socket(), exit.clone());
    let stop = async move || {
        let _ = std::fs::remove_file(socket);
        exit.cancel();
        Json(())
    };
    Router::new().route("/v1/coordinator/stop", post(stop))
}

fn router<S: Clone + Send + Sync + 'static>(
    operations: Vec<Operation<S>>,
    state: &S,
    guard: impl Fn(MethodRouter, Role) -> MethodRouter,
) -> Router {
    operations.into_iter().fold(Router::new(), |router, Operation { about, handler }| {
        router.route(about.path, guard(handler.with_state(state.clone()), about.role))
    })
}
