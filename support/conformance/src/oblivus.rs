//! Oblivus Cloud's dialect. Where nothing is known, it is as unhelpful as the vendor may be.

use axum::body::Bytes;
use axum::extract::{Query, Request, State};
use axum::middleware::{self, Next};
use axum::response::Response;
use axum::routing::{get, post};
use axum::{Extension, Router};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde_json::{Value, json};
use stado_core::{ErrorKind, Offer, Stock};
use stado_sim::{Api, Instance, Order, Rejection, Status, Vendor};

use crate::server::{header_text, rejected, reply};
use crate::{Dialect, Server};

pub const DIALECT: Dialect =
    Dialect { settings, ..Dialect::new(stado_oblivus::descriptor, stado_oblivus::build, serve) };

const SITE: &str = "MON1";
const OS: &str = "UBUNTU";
const OS_NAME: &str = "ubuntu2204";
const KEY: &str = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5+test";

fn settings() -> Value {
    json!({"location": SITE, "os_label": OS, "os_name": OS_NAME, "ssh_public_key": KEY})
}

pub fn serve(vendor: &Vendor) -> anyhow::Result<Server> {
    let routes = Router::new()
        .route("/v2/cloud/metadata/", get(metadata))
        .route("/v2/cloud/stock/list/", get(stock))
        .route("/v2/cloud/virtualserver/delete/", get(release))
        .route("/v2/cloud/virtualserver/deploy/", post(launch))
        .route("/v2/cloud/virtualserver/details/", get(details))
        .route("/v2/cloud/virtualserver/list/", get(list))
        .layer(middleware::from_fn_with_state(vendor.clone(), edge));
    Server::start(routes)
}

async fn edge(State(vendor): State<Vendor>, mut request: Request, next: Next) -> Response {
    let api = vendor.api(header_text(request.headers(), "apikey"));
    request.extensions_mut().insert(api);
    next.run(request).await
}

async fn stock(Extension(api): Extension<Api>) -> Response {
    let sites = |offer: &Offer| {
        let count = if offer.stock == Stock::Available { "46" } else { "0" };
        json!({SITE: {"virtualservers": count}, "OSL1": {"virtualservers": "7"}})
    };
    answer(api.offers().await, |offers| by_family(&offers, sites))
}

async fn metadata(Extension(api): Extension<Api>) -> Response {
    let family = |offer: &Offer| {
        let each = offer.price.unwrap_or_default().as_dollars() / f64::from(offer.gpus);
        let flavor = json!({
            "flavorID": offer.instance_type,
            "GPUAmount": offer.gpus.to_string(),
            "vCPU": "28",
            "RAM": "58",
            "rootStorage": "100",
            "ephemeralStorage": "725",
        });
        json!({"hourlyCost": each.to_string(), "configurations": [flavor]})
    };
    answer(api.offers().await, |offers| by_family(&offers, family))
}

fn by_family(offers: &[Offer], entry: impl Fn(&Offer) -> Value) -> Response {
    let families = offers.iter().map(|it| (it.instance_type.trim_end_matches("_x1"), entry(it)));
    success(json!({"gpu": Value::from_iter(families)}))
}

/// It has no address, which only `details` is known to give.
async fn list(Extension(api): Extension<Api>) -> Response {
    answer(api.list().await, |all| success(all.iter().filter_map(row).collect()))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Target {
    #[serde(rename = "vmID")]
    id: String,
}

impl Target {
    fn model_id(&self) -> String {
        format!("i-{:04}", self.id.trim_start_matches("vm").parse::<u64>().unwrap_or(u64::MAX))
    }
}

async fn details(Extension(api): Extension<Api>, Query(target): Query<Target>) -> Response {
    answer(api.get(&target.model_id()).await, |found| {
        let Some((mut shown, machine)) = found.and_then(|it| Some((row(&it)?, it))) else {
            return failure(UNEXPLAINED);
        };
        let cost = machine.offer.price.unwrap_or_default().as_dollars().to_string();
        shown["resources"] = json!({"IPAddress": machine.address});
        shown["billing"] = json!({"hourlyCost": cost});
        success(shown)
    })
}

async fn launch(Extension(api): Extension<Api>, body: Bytes) -> Response {
    let form: Vec<(String, String)> = url::form_urlencoded::parse(&body).into_owned().collect();
    let all = |name| form.iter().filter(move |(key, _)| key == name).map(|(_, it)| it.as_str());
    let field = |name| all(name).next().unwrap_or_default();
    let commands: Vec<_> = all("runcmd[]").collect();
    let mut order = Order::new(field("name"), field("flavor"));
    order.script = script_run_by(&commands);
    order.user_data = Some(format!("#cloud-config\n{}\n", json!({"runcmd": commands})));
    let valid = (3..=64).contains(&order.name.chars().count())
        && ["location", "OS", "OSName", "authentication"].map(field)
            == [SITE, OS, OS_NAME, "sshpublickey"]
        && field("sshpublickey").starts_with("ssh-")
        && (commands.is_empty() || order.script.is_some());
    if !valid {
        return answer(api.account(), |_| failure(UNEXPLAINED));
    }
    answer(api.launch(order).await, |launched| success(json!({"instanceID": id(&launched)})))
}

/// The model runs one script, so the commands must decode one into a file and run that file.
fn script_run_by(commands: &[&str]) -> Option<String> {
    let [write, run] = commands else { return None };
    let (encoded, file) = write.strip_prefix("echo ")?.split_once(" | base64 -d > ")?;
    let script = String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok()?;
    (run.strip_prefix("bash ") == Some(file)).then_some(script)
}

async fn release(Extension(api): Extension<Api>, Query(target): Query<Target>) -> Response {
    answer(api.release(&target.model_id()).await, |known| {
        known.map_or_else(|| failure(UNEXPLAINED), |_| success(Value::Null))
    })
}

fn id(machine: &Instance) -> String {
    format!("vm{:0>13}", machine.id.trim_start_matches("i-"))
}

/// Only `Running` and `Stopped` are Oblivus's own words. The others stand for any that it may have.
fn row(machine: &Instance) -> Option<Value> {
    let word = match machine.status {
        Status::Running => "Running",
        Status::Stopped => "Stopped",
        Status::DiskOnly | Status::Booting => "Deploying",
        Status::OutOfStock => "Failed",
        Status::Ending => "Deleting",
        Status::Preempted | Status::Ended => return None,
    };
    let status = machine.word.as_deref().unwrap_or(word);
    Some(json!({"ID": id(machine), "name": machine.name, "status": status}))
}

fn answer<T>(outcome: Result<T, Rejection>, success: impl FnOnce(T) -> Response) -> Response {
    outcome.map_or_else(|rejection| rejected(rejection, refused), success)
}

fn success(data: Value) -> Response {
    reply(200, json!({"status": "SUCCESS", "code": 200, "data": data}))
}

const UNEXPLAINED: &str = "The request could not be completed.";

/// The prose is invented. A stock-out and a missing machine are given none to go by.
fn refused(kind: ErrorKind, words: &str) -> Response {
    match kind {
        ErrorKind::QuotaExceeded => failure("Your quota is used up."),
        ErrorKind::NoCredit => failure("Insufficient balance."),
        ErrorKind::CredentialRefused => failure(&format!("Invalid API key: {words}")),
        ErrorKind::RateLimited => failure("Too many requests."),
        ErrorKind::Unexpected => reply(500, json!({"status": "ERROR", "message": words})),
        _ => failure(UNEXPLAINED),
    }
}

fn failure(message: &str) -> Response {
    reply(400, json!({"status": "ERROR", "code": 400, "message": message}))
}
