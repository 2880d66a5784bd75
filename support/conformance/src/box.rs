//! Box's dialect.

use axum::Router;
use axum::body::Bytes;
use axum::extract::{Path, Query, State};
use axum::http::HeaderMap;
use axum::response::Response;
use axum::routing::{get, post};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::Deserialize;
use serde_json::{Value, json};
use stado_core::ErrorKind;
use stado_sim::{Instance, Order, Rejection, Status, Vendor};

use crate::server::{bearer, header_text, rejected, reply};
use crate::{Dialect, Server};

pub const DIALECT: Dialect = Dialect::new(stado_box::descriptor, stado_box::build, serve);

/// How many machines an account may have at once.
pub const MOST_ACTIVE: usize = 3;

/// The model's ids are written in these, after `bx_`.
const ID_DIGITS: &[u8; 31] = b"23456789abcdefghjkmnpqrstuvwxyz";

pub fn serve(vendor: &Vendor) -> anyhow::Result<Server> {
    let routes = Router::new()
        .route("/api/v1/limits", get(limits))
        .route("/api/v1/sandboxes", get(list).post(create))
        .route("/api/v1/sandboxes/{id}", get(read).delete(delete))
        .route("/api/v1/sandboxes/{id}/resume", post(resume))
        .route("/api/v1/sandboxes/{id}/stop", post(stop))
        .route("/api/v1/sandboxes/{id}/sshkey", post(add_key));
    Server::start(routes.with_state(vendor.clone()))
}

fn box_id(model_id: &str) -> String {
    let hash = model_id
        .bytes()
        .fold(0_usize, |hash, byte| hash.wrapping_mul(131).wrapping_add(byte.into()));
    let digit = |place: u32| char::from(ID_DIGITS[hash / 31_usize.pow(place) % 31]);
    format!("bx_{}", String::from_iter((0..8).map(digit)))
}

fn model_id(vendor: &Vendor, id: &str) -> String {
    vendor.history().into_iter().map(|it| it.id).find(|it| box_id(it) == id).unwrap_or_default()
}

/// A deleted machine leaves every read at once, while its purge goes on.
fn is_shown(machine: &Instance) -> bool {
    !matches!(machine.status, Status::Ending | Status::Ended)
}

fn active(vendor: &Vendor) -> usize {
    vendor.machines().iter().filter(|machine| is_shown(machine)).count()
}

async fn limits(State(vendor): State<Vendor>, headers: HeaderMap) -> Response {
    answer(vendor.api(bearer(&headers)).offers().await, |_| {
        let body = json!({
            "ok": true, "type": "limits.info", "billingStatus": "active",
            "canStart": active(&vendor) < MOST_ACTIVE,
            "activeSandboxes": active(&vendor), "maxActiveSandboxes": MOST_ACTIVE,
            "wallet": {"balanceDollars": 12.5},
        });
        reply(200, body)
    })
}

#[derive(Deserialize)]
struct Paging {
    limit: Option<usize>,
    cursor: Option<usize>,
}

async fn list(
    State(vendor): State<Vendor>,
    headers: HeaderMap,
    Query(paging): Query<Paging>,
) -> Response {
    let (from, limit) = (paging.cursor.unwrap_or(0), paging.limit.unwrap_or(50).min(200));
    answer(vendor.api(bearer(&headers)).list().await, |mut all| {
        all.retain(is_shown);
        let page: Vec<_> = all.iter().skip(from).take(limit).map(sandbox).collect();
        let next = (all.len() > from + limit).then(|| (from + limit).to_string());
        let info = json!({"hasMore": next.is_some(), "nextCursor": next, "limit": limit});
        reply(200, json!({"ok": true, "type": "sandbox.list", "sandboxes": page, "pageInfo": info}))
    })
}

async fn read(
    State(vendor): State<Vendor>,
    headers: HeaderMap,
    Path(id): Path<String>,
) -> Response {
    answer(vendor.api(bearer(&headers)).get(&model_id(&vendor, &id)).await, |found| {
        found.filter(is_shown).map_or_else(missing, |it| {
            reply(200, json!({"ok": true, "type": "sandbox.info", "sandbox": sandbox(&it)}))
        })
    })
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Creation {
    name: String,
    #[serde(rename = "type")]
    size: String,
    ttl_seconds: Option<u32>,
    setup_script: Option<String>,
    no_env: bool,
    snapshots: bool,
    fail_fast: bool,
}

/// What a setup script hands to root. A simulated machine has no `sudo` to do that with.
fn roots_script(setup: &str) -> Option<String> {
    let [command, encoded, "END"] = setup.lines().collect::<Vec<_>>()[..] else { return None };
    String::from_utf8(STANDARD.decode(encoded).ok()?).ok().filter(|_| command.starts_with("sudo "))
}

async fn create(State(vendor): State<Vendor>, headers: HeaderMap, body: Bytes) -> Response {
    let api = vendor.api(bearer(&headers));
    let refusing = |kind, words: &str| answer(api.account(), |_| refused(kind, words));
    let is_careful = |it: &Creation| it.no_env && it.fail_fast && it.snapshots;
    let Some(creation) = serde_json::from_slice(&body).ok().filter(is_careful) else {
        return refusing(ErrorKind::InvalidConfig, "The body is not what a careful client sends.");
    };
    let script = creation.setup_script.as_deref().map(roots_script);
    if creation.ttl_seconds.is_some_and(|ttl| ttl > 2_592_000) || script == Some(None) {
        return refusing(ErrorKind::InvalidConfig, "The lease or the setup script is not valid.");
    }
    if active(&vendor) >= MOST_ACTIVE {
        return refusing(ErrorKind::QuotaExceeded, "Too many active sandboxes.");
    }
    let mut order = Order::new(creation.name, creation.size);
    (order.script, order.access.user) = (script.flatten(), Some("user".to_owned()));
    answer(api.launch(order).await, |made| {
        let body = json!({
            "ok": true, "type": "sandbox.created", "status": "provisioning",
            "ttlSeconds": creation.ttl_seconds, "sandbox": sandbox(&made),
        });
        reply(202, body)
    })
}

async fn resume(
    State(vendor): State<Vendor>,
    headers: HeaderMap,
    Path(id): Path<String>,
) -> Response {
    answer(vendor.api(bearer(&headers)).start(&model_id(&vendor, &id)).await, |_| {
        reply(202, json!({"ok": true, "type": "sandbox.resuming", "id": id, "status": "resuming"}))
    })
}

async fn stop(
    State(vendor): State<Vendor>,
    headers: HeaderMap,
    Path(id): Path<String>,
    body: Bytes,
) -> Response {
    if serde_json::from_slice(&body).is_ok_and(|body: Value| body["force"] == true) {
        return refused(ErrorKind::InvalidConfig, "A careful client does not risk the disk.");
    }
    answer(vendor.api(bearer(&headers)).stop(&model_id(&vendor, &id)).await, |_| {
        reply(202, json!({"ok": true, "type": "sandbox.stopping", "id": id, "status": "archiving"}))
    })
}

async fn add_key(
    State(vendor): State<Vendor>,
    headers: HeaderMap,
    Path(id): Path<String>,
) -> Response {
    answer(vendor.api(bearer(&headers)).get(&model_id(&vendor, &id)).await, |found| match found {
        Some(it) if it.status == Status::Running => {
            reply(200, json!({"ok": true, "type": "ssh_key.configured"}))
        }
        Some(_) => failure(400, "not_ready", "The sandbox is not ready."),
        None => missing(),
    })
}

async fn delete(
    State(vendor): State<Vendor>,
    headers: HeaderMap,
    Path(id): Path<String>,
) -> Response {
    if header_text(&headers, "x-ascii-confirm-delete") != id {
        return failure(409, "confirmation_required", "Repeat the id in the header.");
    }
    answer(vendor.api(bearer(&headers)).release(&model_id(&vendor, &id)).await, |known| {
        known.map_or_else(missing, |machine| {
            let status = if machine.status == Status::Ended { "completed" } else { "processing" };
            let operation = json!({
                "id": "bdop_00000000000000000000000000000001", "kind": "sandbox", "targetId": id, "reason": "explicit",
                "status": status, "attemptCount": 1, "requestedAt": vendor.now(), "completedAt": null,
            });
            reply(202, json!({"ok": true, "type": "sandbox.deleting", "operation": operation}))
        })
    })
}

fn sandbox(machine: &Instance) -> Value {
    let state = machine.word.as_deref().unwrap_or(match machine.status {
        Status::DiskOnly | Status::Booting => "provisioning",
        Status::Running => "idle",
        Status::OutOfStock => "cancelled",
        Status::Stopped | Status::Preempted | Status::Ending | Status::Ended => "archived",
    });
    json!({
        "id": box_id(&machine.id), "name": machine.name, "state": state,
        "type": machine.offer.instance_type, "createdAt": machine.launched_at, "ip": machine.address,
        "desktopAvailable": true, "desktopUrl": "https://desktop.example/?token=secret",
        "snapshotAvailable": false,
    })
}

fn answer<T>(outcome: Result<T, Rejection>, success: impl FnOnce(T) -> Response) -> Response {
    outcome.map_or_else(|rejection| rejected(rejection, refused), success)
}

fn refused(kind: ErrorKind, words: &str) -> Response {
    let (status, code) = match kind {
        ErrorKind::NoCapacity => (503, "no_ready_machine"),
        ErrorKind::QuotaExceeded => (429, "limit_reached"),
        ErrorKind::RateLimited => (429, "rate_limited"),
        ErrorKind::NoCredit => (402, "credit_required"),
        ErrorKind::CredentialRefused => (401, "unauthorized"),
        ErrorKind::NotFound => (404, "not_found"),
        ErrorKind::InvalidConfig | ErrorKind::Unsupported => (400, "invalid_request"),
        _ => (500, "internal_error"),
    };
    failure(status, code, words)
}

fn missing() -> Response {
    refused(ErrorKind::NotFound, "There is no such sandbox.")
}

fn failure(status: u16, code: &str, message: &str) -> Response {
    let body = json!({
        "ok": false, "type": "sandbox.error", "status": status, "code": code, "message": message,
        "requestId": "req_1", "error": {"code": code, "message": message, "status": status},
    });
    reply(status, body)
}
