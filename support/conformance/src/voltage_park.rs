//! Voltage Park's dialect. None of its refusals is known, so they are those of a FastAPI server.

use axum::Router;
use axum::body::Bytes;
use axum::extract::{Path, Query, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde_json::{Value, json};
use stado_core::{ErrorKind, Money, Offer, Stock};
use stado_sim::{Instance, Order, Rejection, Status, Vendor};

use crate::server::{bearer, rejected, reply};
use crate::{Dialect, Server};

pub const DIALECT: Dialect =
    Dialect::new(stado_voltage_park::descriptor, stado_voltage_park::build, serve);

/// The one location.
pub const LOCATION: &str = "10ca7e00-0000-4000-8000-000000000001";

const MACHINE: &str = "00000000-0000-4000-8000-";
const PAGE_SIZE: usize = 50;

pub fn serve(vendor: &Vendor) -> anyhow::Result<Server> {
    let routes = Router::new()
        .route("/api/v1/virtual-machines/", get(list))
        .route("/api/v1/virtual-machines/instant", post(launch))
        .route("/api/v1/virtual-machines/instant/locations", get(locations))
        .route("/api/v1/virtual-machines/{id}", get(read).delete(release));
    Server::start(routes.with_state(vendor.clone()))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Paging {
    #[serde(default)]
    offset: usize,
    limit: Option<usize>,
}

impl Paging {
    fn of(&self, all: Vec<Value>) -> Response {
        let size = self.limit.unwrap_or(PAGE_SIZE).min(PAGE_SIZE);
        let results: Vec<_> = all.iter().skip(self.offset).take(size).collect();
        let page = json!({
            "has_next": self.offset + results.len() < all.len(),
            "has_previous": self.offset > 0,
            "total_result_count": all.len(),
            "results": results,
        });
        reply(200, page)
    }
}

/// It needs no token, lists the largest preset first, and is empty when all is sold out. Each
/// preset has a cheaper twin with Windows, which cannot be launched here.
async fn locations(
    State(vendor): State<Vendor>,
    headers: HeaderMap,
    Query(paging): Query<Paging>,
) -> Response {
    let api = vendor.api(bearer(&headers));
    let offers = if api.account().is_ok() { api.offers().await } else { Ok(vendor.catalogue()) };
    answer(offers, |offers| {
        let presets = offers.iter().rev().flat_map(|offer| {
            let (linux, mut windows) = (preset(offer), preset(offer));
            windows["id"] = json!(format!("windows-{}", offer.instance_type));
            windows["operating_system"] = json!("Windows 10");
            windows["compute_rate_hourly"] = json!("0.010000");
            [windows, linux]
        });
        let location = json!({"id": LOCATION, "available_presets": Value::from_iter(presets)});
        let any_stock = offers.iter().any(|offer| offer.stock == Stock::Available);
        paging.of(Vec::from_iter(any_stock.then_some(location)))
    })
}

fn preset_id(offer: &Offer) -> String {
    format!("preset-{}", offer.instance_type)
}

fn preset(offer: &Offer) -> Value {
    let price = offer.price.unwrap_or(Money::cents(300)).as_micros();
    json!({
        "id": preset_id(offer),
        "available_vms": if offer.stock == Stock::Available { 3 } else { 0 },
        "operating_system": "TensorML 24 Everything",
        "resources": resources(offer),
        "compute_rate_hourly": decimal(Money::micros(price - price / 20)),
        "storage_rate_hourly": decimal(Money::micros(price / 20)),
    })
}

fn resources(offer: &Offer) -> Value {
    let key = offer.instance_type.split('.').next().unwrap_or_default();
    json!({
        "gpus": {key: {"count": offer.gpus}},
        "vcpu_count": 26 * offer.gpus,
        "ram_gb": 116 * offer.gpus,
        "storage_gb": 2400 * offer.gpus,
    })
}

fn decimal(money: Money) -> String {
    format!("{:.6}", money.as_dollars())
}

async fn list(
    State(vendor): State<Vendor>,
    headers: HeaderMap,
    Query(paging): Query<Paging>,
) -> Response {
    let listed = vendor.api(bearer(&headers)).list().await;
    answer(listed, |all| paging.of(all.iter().filter_map(machine).collect()))
}

async fn read(
    State(vendor): State<Vendor>,
    headers: HeaderMap,
    Path(id): Path<String>,
) -> Response {
    answer(vendor.api(bearer(&headers)).get(&model_id(&id)).await, |found| {
        found.as_ref().and_then(machine).map_or_else(not_found, |shown| reply(200, shown))
    })
}

#[derive(Deserialize)]
struct LaunchBody {
    config_id: String,
    name: String,
    cloud_init: Option<CloudInit>,
    organization_ssh_keys: Option<Value>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct CloudInit {
    write_files: [File; 1],
    runcmd: [String; 1],
}

#[derive(Deserialize)]
struct File {
    path: String,
    content: String,
    encoding: Option<String>,
}

impl CloudInit {
    /// The model runs one script, so the command must run the file.
    fn script(&self) -> Option<String> {
        let ([file], [command]) = (&self.write_files, &self.runcmd);
        let script = match file.encoding.as_deref() {
            Some("b64") => String::from_utf8(BASE64_STANDARD.decode(&file.content).ok()?).ok()?,
            _ => file.content.clone(),
        };
        (command.strip_prefix("bash ") == Some(&file.path)).then_some(script)
    }
}

fn order(vendor: &Vendor, body: &[u8]) -> Result<Order, String> {
    let sent: Value = serde_json::from_slice(body).map_err(|error| error.to_string())?;
    let body = LaunchBody::deserialize(&sent).map_err(|error| error.to_string())?;
    if body.organization_ssh_keys != Some(json!({"mode": "none"})) {
        return Err("No adapter should let the whole organization in.".to_owned());
    }
    let offer = vendor.catalogue().into_iter().find(|offer| preset_id(offer) == body.config_id);
    let mut order = Order::new(body.name, offer.ok_or("No such preset.")?.instance_type);
    order.script = body.cloud_init.map(|it| it.script().ok_or("Nothing is run.")).transpose()?;
    order.user_data = sent.get("cloud_init").map(|fields| format!("#cloud-config\n{fields}\n"));
    order.access.user = Some("user".to_owned());
    Ok(order)
}

async fn launch(State(vendor): State<Vendor>, headers: HeaderMap, body: Bytes) -> Response {
    let api = vendor.api(bearer(&headers));
    match order(&vendor, &body) {
        Ok(order) => answer(api.launch(order).await, |it| reply(201, json!({"vm_id": id(&it)}))),
        Err(words) => answer(api.account(), |_| reply(422, json!({"detail": [{"msg": words}]}))),
    }
}

async fn release(
    State(vendor): State<Vendor>,
    headers: HeaderMap,
    Path(id): Path<String>,
) -> Response {
    answer(vendor.api(bearer(&headers)).release(&model_id(&id)).await, |known| {
        known.map_or_else(not_found, |_| StatusCode::NO_CONTENT.into_response())
    })
}

fn id(machine: &Instance) -> String {
    format!("{MACHINE}{:0>12}", machine.id.trim_start_matches("i-"))
}

fn model_id(id: &str) -> String {
    format!("i-{:04}", id.trim_start_matches(MACHINE).parse::<u64>().unwrap_or(u64::MAX))
}

/// There is no word for booting, failed or being deleted, so each has the nearest of the six.
fn machine(machine: &Instance) -> Option<Value> {
    let word = match machine.status {
        Status::DiskOnly | Status::Booting => "Relocating",
        Status::Running => "Running",
        Status::Stopped | Status::Ending => "Stopped",
        Status::OutOfStock => "StoppedDisassociated",
        Status::Preempted => "Outbid",
        Status::Ended => return None,
    };
    Some(json!({
        "id": id(machine),
        "name": machine.name,
        "status": machine.word.as_deref().unwrap_or(word),
        "type": "ondem",
        "resources": resources(&machine.offer),
        "timestamp_creation": machine.launched_at.strftime("%Y-%m-%dT%H:%M:%S").to_string(),
        "public_ip": machine.address,
        "port_forwards": [],
        "pricing": {"total_associated_per_hr": machine.offer.price.map(decimal)},
    }))
}

fn answer<T>(outcome: Result<T, Rejection>, success: impl FnOnce(T) -> Response) -> Response {
    outcome.map_or_else(|rejection| rejected(rejection, refused), success)
}

/// A stock-out is given no words to go by.
fn refused(kind: ErrorKind, words: &str) -> Response {
    let (status, detail) = match kind {
        ErrorKind::NotFound => return not_found(),
        ErrorKind::QuotaExceeded => (400, "The organization's quota is used up."),
        ErrorKind::NoCredit => (400, "Insufficient balance."),
        ErrorKind::CredentialRefused => (401, words),
        ErrorKind::RateLimited => (429, words),
        ErrorKind::Unexpected => (500, words),
        _ => (400, "The machine cannot be deployed."),
    };
    reply(status, json!({"detail": detail}))
}

/// The same as for a route that does not exist.
fn not_found() -> Response {
    reply(404, json!({"detail": "Not Found"}))
}
