//! The dialect of renting from Vast.ai.
//!
//! Every type in stock is offered by the same three hosts, each a cent dearer than the one before.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use axum::body::Bytes;
use axum::extract::{Path, Query, State};
use axum::http::{HeaderMap, StatusCode, Uri, header};
use axum::middleware;
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::{get, post, put};
use axum::{Json, Router};
use serde::Deserialize;
use serde_json::{Value, json};
use stado_core::{ErrorKind, Money, Offer, Stock};
use stado_sim::{Container, Instance, Order, Rejection, Status, Vendor};

use crate::own_keys::Keys;
use crate::server::hang_up;
use crate::vast::second_factor;
use crate::{Dialect, Server, lock, own_key};

pub const DIALECT: Dialect = Dialect {
    settings: || json!({"image": crate::isolation::image::WITH_TOOLS}),
    ..Dialect::new(stado_vast_rental::descriptor, stado_vast_rental::build, serve)
};

/// An image that no registry has.
pub const MISSING_IMAGE: &str = "team/misspelt";
/// The types of this GPU are on hosts with a slow network.
pub const SLOW_GPU: &str = "H100 NVL";
/// The types of this GPU are on hosts that charge much for traffic.
pub const DEAR_TRAFFIC_GPU: &str = "RTX PRO 6000 WS";

const HOSTS: u64 = 3;
const PAGE: usize = 25;
/// Of each GPU, where the vendor's catalogue has no price.
const USUAL_PRICE: Money = Money::cents(40);
/// Dollars for a GB of traffic.
const TRAFFIC_PRICE: f64 = 0.004;
const SSH_PORT: &str = "-p 22:22";

#[derive(Clone)]
struct Market {
    vendor: Vendor,
    keys: Keys,
    /// The types, each at the position that its asks' ids are made from.
    types: Vec<Offer>,
    /// The instances whose start waits for their GPUs.
    queued: Arc<Mutex<BTreeSet<String>>>,
}

/// Serves `vendor`. An instance's [`own_key`] may stop or destroy it.
pub fn serve(vendor: &Vendor) -> anyhow::Result<Server> {
    let market = Market {
        vendor: vendor.clone(),
        keys: Keys::new(vendor),
        types: vendor.catalogue(),
        queued: Arc::default(),
    };
    let routes = Router::new()
        .route("/api/v0/bundles/", post(search))
        .route("/api/v0/asks/{id}/", put(accept))
        .route("/api/v1/instances/", get(list))
        .route("/api/v0/instances/{id}/", get(read).put(set_state).delete(destroy))
        .route("/api/v0/instances/request_logs/{id}/", put(request_logs))
        .route("/logs/{id}", get(stored_log))
        .fallback(async |uri: Uri| match uri.path() {
            path if path.ends_with('/') => StatusCode::NOT_FOUND.into_response(),
            path => Redirect::permanent(&format!("{path}/")).into_response(),
        })
        .layer(middleware::from_fn(second_factor));
    Server::start(routes.with_state(market))
}

/// The id in the vendor's books of the instance that the API calls by a number.
fn book_id(id: &str) -> String {
    id.parse::<u32>().map_or_else(|_| id.to_owned(), |number| format!("i-{number:04}"))
}

fn number(machine: &Instance) -> Option<u64> {
    machine.id.strip_prefix("i-")?.parse().ok()
}

fn hardware(offer: &Offer, host: u64) -> Value {
    let usual = || Money::micros(USUAL_PRICE.as_micros() * u64::from(offer.gpus));
    let price = Money::micros(offer.price.unwrap_or_else(usual).as_micros() + host * 10_000);
    json!({
        "machine_id": host,
        "gpu_name": offer.instance_type.trim_start_matches(&format!("{}x ", offer.gpus)),
        "num_gpus": offer.gpus,
        "gpu_ram": offer.accelerator.as_ref().map_or(0, |gpu| gpu.memory.as_mib() * 94 / 100),
        "dph_total": price.as_dollars(),
        "cpu_arch": "amd64",
        "cpu_cores_effective": 16,
        "cpu_ram": 64_000,
        "disk_space": 1000,
        "inet_down": if offer.instance_type.ends_with(SLOW_GPU) { 40.0 } else { 650.0 },
        "inet_down_cost": if offer.instance_type.ends_with(DEAR_TRAFFIC_GPU) { 0.09 } else { TRAFFIC_PRICE },
        "inet_up_cost": TRAFFIC_PRICE / 2.0,
        "cuda_max_good": 12.8,
        "direct_port_count": 10,
        "reliability": 0.99,
        "duration": 2_600_000,
        "verified": true,
        "rentable": true,
        "rented": false,
        "external": false,
    })
}

/// Whether `row` passes each filter among `filters`. An unknown field or operator passes nothing.
fn passes(row: &Value, filters: &Value) -> bool {
    let fields = filters.as_object().into_iter().flatten();
    let mut tests = fields.flat_map(|(field, tests)| {
        tests.as_object().into_iter().flatten().map(move |test| (&row[field], test))
    });
    tests.all(|(value, (operator, operand))| match operator.as_str() {
        "eq" => value == operand,
        "gte" => value.as_f64() >= operand.as_f64(),
        "lte" => value.is_number() && value.as_f64() <= operand.as_f64(),
        "notin" => operand.as_array().is_some_and(|list| !list.contains(value)),
        _ => false,
    })
}

async fn search(State(market): State<Market>, headers: HeaderMap, query: Json<Value>) -> Response {
    match market.keys.api(&headers).offers().await {
        Err(Rejection::Refused(ErrorKind::CredentialRefused, words)) => {
            failure(404, "auth_error", &words)
        }
        offers => answer(offers, |offers| {
            let stocked =
                offers.iter().zip(0..).filter(|(offer, _)| offer.stock == Stock::Available);
            let rows = stocked.flat_map(|(offer, position): (_, u64)| {
                (0..HOSTS).map(move |host| {
                    let mut row = hardware(offer, host);
                    row["id"] = json!(position * HOSTS + host);
                    row
                })
            });
            let limit = query["limit"].as_u64().unwrap_or(512) as usize;
            let rows = Vec::from_iter(rows.filter(|row| passes(row, &query)).take(limit));
            Json(json!({"offers": rows})).into_response()
        }),
    }
}

#[derive(Deserialize)]
struct AcceptBody {
    image: String,
    #[serde(default)]
    label: String,
    runtype: String,
    onstart: Option<String>,
    #[serde(default)]
    args: Vec<String>,
    #[serde(default)]
    env: BTreeMap<String, String>,
    image_login: Option<String>,
    price: Option<f64>,
}

impl AcceptBody {
    fn order(self, offer: &Offer, host: u64) -> Option<Order> {
        let fits = self.args.concat().len() <= 16_384 && self.label.len() <= 256;
        (fits && self.runtype == "args").then_some(())?;
        let mut order = Order::new(self.label, &offer.instance_type);
        order.spot = self.price.is_some();
        order.script = self.args.last().cloned();
        order.labels = self.env;
        order.labels.insert("host".into(), host.to_string());
        let entrypoint = self.onstart.unwrap_or_else(|| "/entrypoint-of-the-image".into());
        let mut container = Container::new(self.image, [vec![entrypoint], self.args].concat());
        container.environment.insert("CONTAINER_ID".into(), Container::ID.into());
        container.environment.insert("CONTAINER_API_KEY".into(), own_key(Container::ID));
        if let Some(login) = self.image_login {
            let ["-u", username, "-p", password, _] = Vec::from_iter(login.split(' '))[..] else {
                return None;
            };
            container.login = Some((username.into(), password.into()));
        }
        order.container = Some(container);
        Some(order)
    }
}

async fn accept(
    State(market): State<Market>,
    headers: HeaderMap,
    Path(ask): Path<u64>,
    body: Bytes,
) -> Response {
    let api = market.keys.api(&headers);
    let Some(offer) = market.types.get((ask / HOSTS) as usize) else { return ask_taken() };
    let body = serde_json::from_slice::<AcceptBody>(&body).ok();
    let Some(order) = body.and_then(|body| body.order(offer, ask % HOSTS)) else {
        return answer(api.account(), |_| failure(400, "invalid_args", "error 400/3471"));
    };
    answer(api.launch(order).await, |launched| {
        market.keys.issue(&launched.id, &api);
        let (id, key) = (number(&launched), own_key(&launched.id));
        Json(json!({"success": true, "new_contract": id, "instance_api_key": key})).into_response()
    })
}

async fn list(
    State(market): State<Market>,
    headers: HeaderMap,
    Query(query): Query<BTreeMap<String, String>>,
) -> Response {
    let filters = query.get("select_filters").and_then(|text| text.parse().ok());
    let filters: Value = filters.unwrap_or_default();
    let start = query.get("after_token").and_then(|token| token.parse().ok()).unwrap_or(0);
    answer(market.keys.api(&headers).list().await, |all| {
        let all = Vec::from_iter(
            all.iter().filter_map(|it| market.instance(it)).filter(|it| passes(it, &filters)),
        );
        let next = (start + PAGE < all.len()).then(|| (start + PAGE).to_string());
        let page = Vec::from_iter(all.iter().skip(start).take(PAGE));
        Json(json!({"instances": page, "next_token": next, "total_instances": all.len()}))
            .into_response()
    })
}

async fn read(State(market): State<Market>, headers: HeaderMap, id: Path<String>) -> Response {
    answer(market.keys.api(&headers).get(&book_id(&id)).await, |found| {
        Json(json!({"instances": found.as_ref().and_then(|it| market.instance(it))}))
            .into_response()
    })
}

async fn set_state(
    State(market): State<Market>,
    headers: HeaderMap,
    id: Path<String>,
    Json(body): Json<Value>,
) -> Response {
    let id = book_id(&id);
    let api = market.keys.api_to_end(&id, &headers);
    let done = || Json(json!({"success": true})).into_response();
    match body["state"].as_str() {
        Some("stopped") => match api.stop(&id).await {
            Err(Rejection::Refused(ErrorKind::NotFound, _)) => no_instance(),
            stopped => answer(stopped, |_| done()),
        },
        Some("running") => match api.start(&id).await {
            Err(Rejection::Refused(ErrorKind::NoCapacity, _)) => {
                lock(&market.queued).insert(id);
                failure(200, "resources_unavailable", "The state change is queued.")
            }
            started => answer(started, |_| done()),
        },
        _ => failure(400, "invalid_args", "There is no such state."),
    }
}

async fn destroy(State(market): State<Market>, headers: HeaderMap, id: Path<String>) -> Response {
    let id = book_id(&id);
    answer(market.keys.api_to_end(&id, &headers).release(&id).await, |known| {
        known.map_or_else(no_instance, |_| Json(json!({"success": true})).into_response())
    })
}

async fn request_logs(
    State(market): State<Market>,
    headers: HeaderMap,
    id: Path<String>,
) -> Response {
    answer(market.keys.api(&headers).get(&book_id(&id)).await, |found| {
        let Some(Instance { id, .. }) = found else { return no_instance() };
        let link = format!("https://files.example/logs/{id}");
        Json(json!({"success": true, "result_url": link})).into_response()
    })
}

/// The file store, which is another host and must not be shown the key.
async fn stored_log(
    State(market): State<Market>,
    headers: HeaderMap,
    id: Path<String>,
) -> Response {
    let found = market.vendor.history().into_iter().find(|machine| machine.id == *id);
    match found.filter(|_| !headers.contains_key(header::AUTHORIZATION)) {
        Some(machine) => machine.log.into_response(),
        None => (StatusCode::BAD_REQUEST, "<Error>InvalidArgument</Error>").into_response(),
    }
}

impl Market {
    /// An instance that has ended is simply absent.
    fn instance(&self, machine: &Instance) -> Option<Value> {
        let lacks_image = machine.container.as_ref().is_some_and(|it| it.image == MISSING_IMAGE);
        let (actual, intended) = match machine.status {
            Status::Booting if machine.restarts > 0 => ("exited", "running"),
            Status::DiskOnly | Status::Booting => ("loading", "running"),
            Status::Running if lacks_image => ("loading", "running"),
            Status::Running => ("running", "running"),
            Status::Stopped if lock(&self.queued).contains(&machine.id) => ("exited", "running"),
            Status::Stopped | Status::Ending => ("exited", "stopped"),
            Status::OutOfStock | Status::Preempted => ("offline", "running"),
            Status::Ended => return None,
        };
        let host = machine.labels.get("host").and_then(|host| host.parse().ok()).unwrap_or(0);
        let mut body = hardware(&machine.offer, host);
        body["id"] = json!(number(machine));
        body["label"] = json!(Some(&machine.name).filter(|name| !name.is_empty()));
        body["actual_status"] = json!(machine.word.as_deref().unwrap_or(actual));
        body["intended_status"] = json!(intended);
        body["cur_state"] =
            json!(if machine.status == Status::Stopped { "stopped" } else { "running" });
        if lacks_image {
            body["status_msg"] = json!(format!(
                "Error response from daemon: pull access denied for {MISSING_IMAGE}"
            ));
        }
        let downloaded_gb = machine.traffic_cost.map(|cost| cost.as_dollars() / TRAFFIC_PRICE);
        body["inet_down_billed"] = json!(downloaded_gb.map(|gb| gb * 1e6));
        body["start_date"] = json!(machine.launched_at.as_duration().as_secs_f64());
        body["public_ipaddr"] = json!(machine.address);
        if machine.address.is_some() && machine.labels.contains_key(SSH_PORT) {
            body["ports"] = json!({"22/tcp": [{"HostIp": "0.0.0.0", "HostPort": "22"}]});
        }
        Some(body)
    }
}

fn answer<T>(outcome: Result<T, Rejection>, success: impl FnOnce(T) -> Response) -> Response {
    let (kind, words) = match outcome {
        Ok(value) => return success(value),
        Err(Rejection::Refused(kind, words)) => (kind, words),
        Err(Rejection::Unreachable) => {
            return (StatusCode::BAD_GATEWAY, "Bad Gateway").into_response();
        }
        Err(Rejection::Lost) => return hang_up(),
        Err(Rejection::Garbled) => return Json(json!({})).into_response(),
    };
    match kind {
        ErrorKind::NoCapacity => ask_taken(),
        ErrorKind::QuotaExceeded => failure(400, "spend_rate_limit", &words),
        ErrorKind::NoCredit => failure(400, "insufficient_credit", &words),
        ErrorKind::CredentialRefused => failure(401, "auth_error", &words),
        ErrorKind::NotFound => no_instance(),
        ErrorKind::InvalidConfig | ErrorKind::Unsupported => failure(400, "invalid_args", &words),
        ErrorKind::RateLimited => {
            (StatusCode::TOO_MANY_REQUESTS, "API requests too frequent").into_response()
        }
        _ => failure(500, "server_error", &words),
    }
}

fn ask_taken() -> Response {
    failure(404, "invalid_args", "error 404/3603: no_such_ask")
}

fn no_instance() -> Response {
    failure(404, "no_such_instance", "There is no such instance.")
}

fn failure(status: u16, code: &str, message: &str) -> Response {
    let status = StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    (status, Json(json!({"success": false, "error": code, "msg": message}))).into_response()
}
