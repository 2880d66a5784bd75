//! Arkane Cloud's dialect. The form of its refusals is not known, so these are our own.

use axum::Router;
use axum::extract::{Path, State};
use axum::http::HeaderMap;
use axum::response::Response;
use axum::routing::get;
use serde_json::{Value, json};
use stado_core::ErrorKind;
use stado_sim::{Api, Instance, Rejection, Status, Vendor};

use crate::server::{header_text, rejected, reply};
use crate::{Dialect, Server};

pub const DIALECT: Dialect = Dialect::new(stado_arkane::descriptor, stado_arkane::build, serve);

pub fn serve(vendor: &Vendor) -> anyhow::Result<Server> {
    let routes = Router::new()
        .route("/api/compute/instances", get(list))
        .route("/api/compute/instances/{id}", get(read).delete(delete));
    Server::start(routes.with_state(vendor.clone()))
}

fn api(vendor: &Vendor, headers: &HeaderMap) -> Api {
    vendor.api(header_text(headers, "x-api-key"))
}

async fn list(State(vendor): State<Vendor>, headers: HeaderMap) -> Response {
    answer(api(&vendor, &headers).list().await.map(|all| Some(all.iter().map(instance).collect())))
}

async fn read(
    State(vendor): State<Vendor>,
    headers: HeaderMap,
    Path(id): Path<String>,
) -> Response {
    answer(api(&vendor, &headers).get(&id).await.map(|found| found.as_ref().map(instance)))
}

async fn delete(
    State(vendor): State<Vendor>,
    headers: HeaderMap,
    Path(id): Path<String>,
) -> Response {
    answer(api(&vendor, &headers).release(&id).await.map(|known| known.map(|_| json!({}))))
}

fn instance(machine: &Instance) -> Value {
    let status = machine.word.as_deref().unwrap_or(match machine.status {
        Status::DiskOnly | Status::Booting | Status::Running => "running",
        Status::Stopped => "stopped",
        Status::OutOfStock => "failed",
        Status::Ending => "deleting",
        Status::Preempted | Status::Ended => "deleted",
    });
    let (kind, created) = (&machine.offer.instance_type, machine.launched_at);
    let mut body = json!({"id": machine.id, "type": kind, "status": status, "createdAt": created});
    if !machine.name.is_empty() {
        body["name"] = json!(machine.name);
    }
    body
}

fn answer(outcome: Result<Option<Value>, Rejection>) -> Response {
    match outcome {
        Ok(Some(body)) => reply(200, body),
        Ok(None) => refused(ErrorKind::NotFound, "no such instance"),
        Err(rejection) => rejected(rejection, refused),
    }
}

fn refused(kind: ErrorKind, words: &str) -> Response {
    let status = match kind {
        ErrorKind::CredentialRefused => 401,
        ErrorKind::NoCredit => 402,
        ErrorKind::NotFound => 404,
        ErrorKind::RateLimited => 429,
        _ => 500,
    };
    reply(status, json!({"message": words}))
}
