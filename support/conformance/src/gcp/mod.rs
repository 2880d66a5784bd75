//! Google Cloud's dialect.

mod billing;
mod catalogue;
mod compute;
mod creation;
mod quota;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use axum::Extension;
use axum::body::Bytes;
use axum::extract::{Request, State};
use axum::middleware::{self, Next};
use axum::response::Response;
use axum::routing::post;
use jiff::Timestamp;
use serde_json::{Value, json};
use stado_core::ErrorKind;
use stado_sim::{Api, Rejection, Vendor};

use crate::server::{bearer, header_text, rejected, reply};
use crate::{Dialect, Server};

pub const DIALECT: Dialect = Dialect {
    settings: || json!({"project": PROJECT}),
    credential: |key| json!({"service_account_json": key_file(key).to_string()}),
    omits_empty_lists: true,
    ..Dialect::new(stado_gcp::descriptor, stado_gcp::build, serve)
};

/// The one project of every account.
pub const PROJECT: &str = "stado-test";
/// The zones that have every type. `us-central1-f` has N1 machines, but no GPU to attach.
pub const ZONES: [&str; 3] = ["us-central1-a", "us-central1-b", "us-east1-b"];
/// A subnet whose network has no firewall rule for SSH.
pub const CLOSED_SUBNET: &str = "closed";
/// A subnet whose network lets SSH in to machines with the tag `stado-agent`.
pub const TAGGED_SUBNET: &str = "tagged";
/// The limit on each GPU metric, and on all of them together.
pub const GPU_QUOTA: u32 = 8;

const REGIONS: [&str; 2] = ["us-central1", "us-east1"];
const ZONE_WITHOUT_GPUS: &str = "us-central1-f";
const TOKEN_URL: &str = "https://oauth2.googleapis.com/token";
const SERVICE_ACCOUNT: &str = "coordinator@stado-test.iam.gserviceaccount.com";

#[derive(Clone)]
struct Cloud {
    vendor: Vendor,
    has_few_rights: bool,
    operations: Arc<Mutex<Vec<compute::Operation>>>,
    preferences: Arc<Mutex<BTreeMap<String, Value>>>,
}

/// Serves `vendor` to a caller that has every permission.
pub fn serve(vendor: &Vendor) -> anyhow::Result<Server> {
    start(vendor, false)
}

/// Serves `vendor` to a caller that may manage machines, and may not read or ask for quota, nor
/// read prices, billing or assets.
pub fn serve_with_few_rights(vendor: &Vendor) -> anyhow::Result<Server> {
    start(vendor, true)
}

fn start(vendor: &Vendor, has_few_rights: bool) -> anyhow::Result<Server> {
    let (operations, preferences) = Default::default();
    let cloud = Cloud { vendor: vendor.clone(), has_few_rights, operations, preferences };
    let routes = (compute::routes().merge(catalogue::routes()))
        .merge(quota::routes())
        .merge(billing::routes())
        .route_layer(middleware::from_fn_with_state(cloud.clone(), edge))
        .route("/token", post(token));
    let vendor = vendor.clone();
    Ok(Server::start(routes.with_state(cloud))?.keeping(move || compute::kept_disks(&vendor)))
}

/// The key file whose id is this key of the vendor's model, which is also its access token.
fn key_file(key: &str) -> Value {
    json!({
        "type": "service_account",
        "project_id": PROJECT,
        "private_key_id": key,
        "private_key": testkit::rsa::private_key(),
        "client_email": SERVICE_ACCOUNT,
        "token_uri": TOKEN_URL,
    })
}

async fn token(State(cloud): State<Cloud>, body: Bytes) -> Response {
    let form: BTreeMap<_, _> = url::form_urlencoded::parse(&body).collect();
    let key = || {
        let (header, claims) = testkit::rsa::read_jwt(form.get("assertion")?)?;
        let (issued, ends) = (claims["iat"].as_i64()?, claims["exp"].as_i64()?);
        let is_valid = form.get("grant_type")? == "urn:ietf:params:oauth:grant-type:jwt-bearer"
            && claims["iss"] == SERVICE_ACCOUNT
            && claims["aud"] == TOKEN_URL
            && claims["scope"] == "https://www.googleapis.com/auth/cloud-platform"
            && ends - issued <= 3600
            && (issued - 60..ends).contains(&Timestamp::now().as_second());
        Some(header["kid"].as_str().filter(|_| is_valid)?.to_owned())
    };
    match key().filter(|key| cloud.vendor.api(key).account().is_ok()) {
        Some(key) => reply(200, json!({"access_token": key, "expires_in": 3599})),
        None => reply(400, json!({"error": "invalid_grant", "error_description": "Invalid JWT."})),
    }
}

async fn edge(State(cloud): State<Cloud>, mut request: Request, next: Next) -> Response {
    let api = cloud.vendor.api(bearer(request.headers()));
    if let Err(rejection) = api.account() {
        return rejected(rejection, refused);
    }
    let path = request.uri().path();
    let (service, permission) = service_and_permission(request.method().as_str(), path);
    if header_text(request.headers(), "host") != format!("{service}.googleapis.com") {
        return failure(404, "notFound", "This service has no such method.");
    }
    let project = path.split_once("/projects/").and_then(|(_, rest)| rest.split(['/', ':']).next());
    if let Some(other) = project.filter(|project| *project != PROJECT) {
        return missing(&format!("projects/{other}"));
    }
    if let Some(permission) = permission.filter(|_| cloud.has_few_rights) {
        return denied(service, permission);
    }
    compute::enforce_deadlines(&cloud.vendor);
    request.extensions_mut().insert(api);
    next.run(request).await
}

/// Whose call it is, and what it takes beyond the right to manage machines.
fn service_and_permission(method: &str, path: &str) -> (&'static str, Option<&'static str>) {
    let (service, permission) = match path.split('/').skip(1).collect::<Vec<_>>()[..] {
        ["compute", _, _, _] => ("compute", "compute.projects.get"),
        ["compute", _, _, _, "regions", _] => ("compute", "compute.regions.get"),
        ["compute", ..] => return ("compute", None),
        ["bigquery", ..] => ("bigquery", "bigquery.jobs.create"),
        [_, _, _, "locations", ..] if method == "GET" => ("cloudquotas", "cloudquotas.quotas.get"),
        [_, _, _, "locations", ..] => ("cloudquotas", "cloudquotas.quotas.update"),
        [.., "budgets"] => ("billingbudgets", "billing.budgets.list"),
        [.., "billingInfo"] => ("cloudbilling", "resourcemanager.projects.get"),
        [.., "skus"] => ("cloudbilling", "serviceusage.services.use"),
        [_, "billingAccounts", _] => ("cloudbilling", "billing.accounts.get"),
        _ => ("cloudasset", "cloudasset.assets.searchAllResources"),
    };
    (service, Some(permission))
}

type Caller = Extension<Api>;

fn answer<T>(outcome: Result<T, Rejection>, success: impl FnOnce(T) -> Response) -> Response {
    outcome.map_or_else(|rejection| rejected(rejection, refused), success)
}

fn refused(kind: ErrorKind, words: &str) -> Response {
    let (status, reason) = match kind {
        ErrorKind::NoCapacity => (503, "ZONE_RESOURCE_POOL_EXHAUSTED"),
        ErrorKind::QuotaExceeded => (403, "quotaExceeded"),
        ErrorKind::NoCredit => (403, "billingNotEnabled"),
        ErrorKind::CredentialRefused => (401, "authError"),
        ErrorKind::NotFound => return missing(&format!("projects/{PROJECT}")),
        ErrorKind::InvalidConfig | ErrorKind::Unsupported => (400, "invalid"),
        ErrorKind::RateLimited => {
            return failure(403, "rateLimitExceeded", "Quota exceeded for queries per minute.");
        }
        _ => (500, "backendError"),
    };
    failure(status, reason, words)
}

/// Compute Engine and BigQuery name the permission. The other services need not.
fn denied(service: &str, permission: &str) -> Response {
    if let "compute" | "bigquery" = service {
        let words = format!("Required '{permission}' permission for 'projects/{PROJECT}'");
        return failure(403, "forbidden", &words);
    }
    plain_failure(403, "PERMISSION_DENIED", "The caller does not have permission")
}

fn invalid(words: &str) -> Response {
    failure(400, "invalid", words)
}

fn missing(path: &str) -> Response {
    failure(404, "notFound", &format!("The resource '{path}' was not found"))
}

fn failure(status: u16, reason: &str, message: &str) -> Response {
    let errors = [json!({"domain": "global", "reason": reason, "message": message})];
    reply(status, json!({"error": {"code": status, "message": message, "errors": errors}}))
}

/// The form of the newer services, which have no list of errors.
fn plain_failure(status: u16, word: &str, message: &str) -> Response {
    reply(status, json!({"error": {"code": status, "message": message, "status": word}}))
}

/// Links point at another host than the one that answers.
fn link(path: &str) -> String {
    format!("https://www.googleapis.com/compute/v1/projects/{PROJECT}/{path}")
}
