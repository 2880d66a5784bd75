//! Lambda Cloud's dialect.

use std::sync::{Arc, Mutex};

use axum::body::Bytes;
use axum::extract::{Path, Request, State};
use axum::http::{StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Extension, Json, Router};
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use stado_core::{Arch, ErrorKind, Offer, Size, Stock};
use stado_sim::{Api, Instance, Order, Rejection, Status, Vendor};

use crate::cloud_init::set_user_data;
use crate::server::{bearer, rejected, reply};
use crate::ssh_keys::{SshKey, SshKeys};
use crate::{Dialect, Server, lock};

pub const DIALECT: Dialect = Dialect {
    settings: || json!({"region": REGION, "ssh_key_name": SSH_KEY_NAME}),
    ..Dialect::new(stado_lambda::descriptor, stado_lambda::build, serve)
};

/// The one region that has stock.
pub const REGION: &str = "us-east-1";
/// The SSH key that every account starts with.
pub const SSH_KEY_NAME: &str = "stado-test";

const REGIONS: [&str; 2] = ["us-west-1", REGION];
const IMAGE_FAMILIES: [&str; 4] =
    ["lambda-stack-24-04", "lambda-stack-legacy-22-04", "gpu-base-24-04", "ubuntu-24-04"];
const LAUNCH: &str = "/api/v1/instance-operations/launch";
const MISSING: &str = "global/object-does-not-exist";

/// Serves `vendor` with no rate limit.
pub fn serve(vendor: &Vendor) -> anyhow::Result<Server> {
    Server::start(routes(vendor))
}

/// Serves `vendor`, allowing one call a second and one launch in 12 seconds by its clock.
pub fn serve_with_limits(vendor: &Vendor) -> anyhow::Result<Server> {
    let limits = Limits { vendor: vendor.clone(), next: Arc::default() };
    Server::start(routes(vendor).layer(middleware::from_fn_with_state(limits, limit)))
}

fn routes(vendor: &Vendor) -> Router {
    let images = REGIONS.map(|place| IMAGE_FAMILIES.map(|family| image(family, place))).concat();
    Router::new()
        .route("/api/v1/instance-types", get(instance_types))
        .route("/api/v1/instances", get(list))
        .route("/api/v1/instances/{id}", get(read))
        .route(LAUNCH, post(launch))
        .route("/api/v1/instance-operations/terminate", post(terminate))
        .route("/api/v1/regions", get(|api| fixed(api, json!(REGIONS.map(region)))))
        .route("/api/v1/images", get(move |api| fixed(api, json!(images))))
        .route("/api/v1/ssh-keys", get(list_keys).post(add_key))
        .fallback(async || failure(404, "global/not-found", "There is no such path."))
        .layer(Extension(SshKeys::starting_with("k1", SSH_KEY_NAME)))
        .layer(middleware::from_fn_with_state(vendor.clone(), edge))
        .with_state(vendor.clone())
}

async fn edge(State(vendor): State<Vendor>, mut request: Request, next: Next) -> Response {
    if !request.headers().contains_key(header::USER_AGENT) {
        return (StatusCode::FORBIDDEN, "error code: 1010").into_response();
    }
    if request.headers().get(header::HOST).is_some_and(|host| host == "cloud.lambda.ai") {
        let moved = format!("https://cloud.lambda.com{}", request.uri());
        return (StatusCode::PERMANENT_REDIRECT, [(header::LOCATION, moved)]).into_response();
    }
    let api = vendor.api(bearer(request.headers()));
    request.extensions_mut().insert(api);
    next.run(request).await
}

#[derive(Clone)]
struct Limits {
    vendor: Vendor,
    /// When the next call, and the next launch, are allowed.
    next: Arc<Mutex<(Timestamp, Timestamp)>>,
}

async fn limit(State(limits): State<Limits>, request: Request, next: Next) -> Response {
    let (now, launching) = (limits.vendor.now(), request.uri().path() == LAUNCH);
    {
        let (call, launch) = &mut *lock(&limits.next);
        let allowed = if launching { *call.max(launch) } else { *call };
        if now < allowed {
            return rate_limited(allowed.duration_since(now).as_secs_f64().ceil() as u64);
        }
        *call = now + SignedDuration::from_secs(1);
        if launching {
            *launch = now + SignedDuration::from_secs(12);
        }
    }
    next.run(request).await
}

async fn fixed(Extension(api): Extension<Api>, content: Value) -> Response {
    answer(api.account(), |_| data(content))
}

fn ssh_key(key: SshKey) -> Value {
    json!({"id": key.id, "name": key.name, "public_key": key.line})
}

async fn list_keys(api: Extension<Api>, keys: Extension<SshKeys>) -> Response {
    fixed(api, keys.all().into_iter().map(ssh_key).collect()).await
}

async fn add_key(api: Extension<Api>, keys: Extension<SshKeys>, body: Json<Value>) -> Response {
    answer(api.account(), |_| match keys.add(&body["name"], &body["public_key"]) {
        Some(key) => data(ssh_key(key)),
        None => invalid("The name is taken, or the key is not valid."),
    })
}

async fn instance_types(Extension(api): Extension<Api>) -> Response {
    let entry = |offer: Offer| {
        let stocked = Vec::from_iter((offer.stock == Stock::Available).then(|| region(REGION)));
        let entry = json!({
            "instance_type": instance_type(&offer),
            "regions_with_capacity_available": stocked,
        });
        (offer.instance_type, entry)
    };
    answer(api.offers().await, |offers| data(offers.into_iter().map(entry).collect()))
}

async fn list(Extension(api): Extension<Api>) -> Response {
    answer(api.list().await, |all| {
        let all: Vec<_> = all.iter().map(instance).collect();
        Json(json!({"data": all, "page_token": null})).into_response()
    })
}

async fn read(Extension(api): Extension<Api>, Path(id): Path<String>) -> Response {
    answer(api.get(&id).await, |found| found.map_or_else(no_instance, |it| data(instance(&it))))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct LaunchBody {
    region_name: String,
    instance_type_name: String,
    ssh_key_names: [String; 1],
    #[serde(default)]
    name: String,
    hostname: Option<String>,
    image: Option<Image>,
    user_data: Option<String>,
    #[serde(default)]
    tags: Vec<Tag>,
}

#[derive(Deserialize)]
struct Image {
    family: String,
}

#[derive(Deserialize, Serialize)]
struct Tag {
    key: String,
    value: String,
}

impl LaunchBody {
    fn refusal(&self, keys: &SshKeys) -> Option<Response> {
        let made_of = |text: &str, others: &str| {
            text.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || others.contains(c))
        };
        let good_hostname = |name: &String| {
            (1..=63).contains(&name.len()) && !name.starts_with('-') && made_of(name, "-")
        };
        let good_tag = |Tag { key, value }: &Tag| {
            (2..=55).contains(&key.len())
                && key.starts_with(|c: char| c.is_ascii_lowercase())
                && made_of(key, "-:")
                && !key.starts_with("lambda-ai-")
                && value.chars().count() <= 128
        };
        let valid = self.name.chars().count() <= 64
            && self.hostname.iter().all(good_hostname)
            && self.tags.iter().all(good_tag)
            && self.user_data.iter().all(|script| script.len() <= 1 << 20);
        Some(if !valid {
            invalid("A field is too long or has a character that is not allowed.")
        } else if !REGIONS.contains(&&*self.region_name) {
            failure(404, MISSING, "The region was not found.")
        } else if keys.all().iter().all(|key| key.name != self.ssh_key_names[0]) {
            failure(404, MISSING, "The SSH key was not found.")
        } else if self.image.iter().any(|image| !IMAGE_FAMILIES.contains(&&*image.family)) {
            failure(400, MISSING, "The image was not found.")
        } else if self.region_name != REGION {
            refused(ErrorKind::NoCapacity, "The region has no stock.")
        } else {
            return None;
        })
    }
}

async fn launch(api: Extension<Api>, keys: Extension<SshKeys>, body: Bytes) -> Response {
    let body = match serde_json::from_slice::<LaunchBody>(&body) {
        Ok(body) => body,
        Err(error) => return answer(api.account(), |_| invalid(&error.to_string())),
    };
    if let Some(refusal) = body.refusal(&keys) {
        return answer(api.account(), |_| refusal);
    }
    let mut order = Order::new(body.name, body.instance_type_name);
    set_user_data(&mut order, body.user_data);
    order.labels = body.tags.into_iter().map(|tag| (tag.key, tag.value)).collect();
    answer(api.launch(order).await, |launched| data(json!({"instance_ids": [launched.id]})))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct TerminateBody {
    /// Lambda takes several, and fails them all for one that is unknown. No adapter should risk it.
    instance_ids: [String; 1],
}

async fn terminate(
    State(vendor): State<Vendor>,
    Extension(api): Extension<Api>,
    body: Bytes,
) -> Response {
    let Ok(TerminateBody { instance_ids: [id] }) = serde_json::from_slice(&body) else {
        return answer(api.account(), |_| invalid("Name exactly one instance."));
    };
    let was_ending = vendor.machines().iter().any(|it| it.id == id && it.status == Status::Ending);
    answer(api.release(&id).await, |known| match known {
        None => no_instance(),
        Some(_) if was_ending => refused(ErrorKind::Unexpected, "An unknown error occurred."),
        Some(known) => data(json!({"terminated_instances": [instance(&known)]})),
    })
}

fn instance(machine: &Instance) -> Value {
    let status = machine.word.as_deref().unwrap_or(match machine.status {
        Status::DiskOnly | Status::Booting => "booting",
        Status::Running => "active",
        Status::Stopped | Status::OutOfStock => "unhealthy",
        Status::Preempted => "preempted",
        Status::Ending => "terminating",
        Status::Ended => "terminated",
    });
    let actions = ["migrate", "rebuild", "restart", "cold_reboot", "terminate"];
    let mut body = json!({
        "id": machine.id,
        "status": status,
        "ssh_key_names": [SSH_KEY_NAME],
        "file_system_names": [],
        "region": region(REGION),
        "instance_type": instance_type(&machine.offer),
        "jupyter_token": format!("jupyter-secret-{}", machine.id),
        "actions": Value::from_iter(actions.map(|name| (name, json!({"available": true})))),
    });
    if !machine.name.is_empty() {
        body["name"] = json!(machine.name);
    }
    if !machine.labels.is_empty() {
        let tags = machine.labels.clone().into_iter().map(|(key, value)| Tag { key, value });
        body["tags"] = json!(Vec::from_iter(tags));
    }
    if let Some(address) = machine.address {
        body["ip"] = json!(address);
    }
    body
}

fn instance_type(offer: &Offer) -> Value {
    let gib = |size: Option<Size>, usual| size.map_or(usual, |size| size.as_mib() / 1024);
    json!({
        "name": offer.instance_type,
        "description": format!("{}x {}", offer.gpus, offer.quota_key()),
        "gpu_description": offer.quota_key(),
        "price_cents_per_hour": offer.price.unwrap_or_default().as_micros() / 10_000,
        "architecture": if offer.arch == Arch::Aarch64 { "arm64" } else { "x86_64" },
        "specs": {
            "vcpus": offer.cpus.unwrap_or(30),
            "memory_gib": gib(offer.memory, 200),
            "storage_gib": gib(offer.disk, 512),
            "gpus": offer.gpus,
        },
    })
}

fn image(family: &str, place: &str) -> Value {
    let time = "2026-01-01T00:00:00Z";
    json!({
        "id": format!("{family}-{place}"), "name": family, "description": "", "family": family,
        "version": "1", "architecture": "x86_64", "region": region(place),
        "created_time": time, "updated_time": time,
    })
}

fn region(name: &str) -> Value {
    json!({"name": name, "description": "Simulated"})
}

fn answer<T>(outcome: Result<T, Rejection>, success: impl FnOnce(T) -> Response) -> Response {
    outcome.map_or_else(|rejection| rejected(rejection, refused), success)
}

fn data(content: Value) -> Response {
    Json(json!({"data": content})).into_response()
}

fn refused(kind: ErrorKind, words: &str) -> Response {
    let (status, code) = match kind {
        ErrorKind::NoCapacity => (400, "instance-operations/launch/insufficient-capacity"),
        ErrorKind::QuotaExceeded => (400, "global/quota-exceeded"),
        ErrorKind::NoCredit => (403, "global/account-inactive"),
        ErrorKind::CredentialRefused => (401, "global/invalid-api-key"),
        ErrorKind::NotFound => (404, "global/not-found"),
        ErrorKind::InvalidConfig | ErrorKind::Unsupported => (400, "global/invalid-parameters"),
        ErrorKind::RateLimited => return rate_limited(1),
        _ => (500, "global/unknown"),
    };
    failure(status, code, words)
}

fn rate_limited(seconds: u64) -> Response {
    let refusal = failure(429, "global/rate-limited", "Too many requests.");
    ([(header::RETRY_AFTER, seconds.to_string())], refusal).into_response()
}

fn invalid(words: &str) -> Response {
    refused(ErrorKind::InvalidConfig, words)
}

fn no_instance() -> Response {
    failure(404, MISSING, "There is no such instance.")
}

fn failure(status: u16, code: &str, message: &str) -> Response {
    let error = json!({"code": code, "message": message, "suggestion": "Check the request."});
    reply(status, json!({"error": error}))
}
