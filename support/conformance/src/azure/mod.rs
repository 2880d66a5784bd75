//! Azure's dialect: its sign-in service, Resource Manager and price list behind one port.

mod account;
mod creation;
mod machines;
mod parts;
mod providers;
mod roles;
mod sign_in;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use axum::Router;
use axum::body::Bytes;
use axum::extract::{Path, Query, State};
use axum::http::{HeaderMap, Method, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::any;
use serde_json::{Value, json};
use stado_core::ErrorKind;
use stado_sim::{Api, Rejection, Vendor};

use crate::server::{bearer, header_text, rejected, reply};
use crate::{Dialect, Server, lock};

pub const DIALECT: Dialect = Dialect {
    settings: || {
        json!({
            "subscription_id": SUBSCRIPTION,
            "ssh_public_key": "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5 test",
            "locations": LOCATIONS[..2],
        })
    },
    credential: |key| json!({"tenant_id": TENANT, "client_id": CLIENT, "client_secret": key}),
    ..Dialect::new(stado_azure::descriptor, stado_azure::build, serve)
};

pub const SUBSCRIPTION: &str = "5ab5c819-0000-4000-8000-000000000001";
pub const TENANT: &str = "7e4a4700-0000-4000-8000-000000000002";
/// The client id of the service principal, whose secret is a key of the vendor's model.
pub const CLIENT: &str = "c11e4700-0000-4000-8000-000000000003";
/// The object id of that principal.
pub const PRINCIPAL: &str = "0b1ec700-0000-4000-8000-000000000004";
/// The object id of every user-assigned identity.
pub const AGENT_PRINCIPAL: &str = "a6e47000-0000-4000-8000-000000000005";
/// Who signs in, by browser or by device code.
pub const OPERATOR_EMAIL: &str = "operator@example.com";
/// A value for `azure.nsg` that exists and has no rule for SSH.
pub const CLOSED_NSG: &str = "closed-nsg";

const GROUP: &str = "wisent-compute";
const LOCATIONS: [&str; 4] = ["eastus", "westus3", "westus2", "northeurope"];
const MANAGEMENT: &str = "management.azure.com";
const MACHINE_TOKEN: &str = "token-of-machine-";
const PAGE_SIZE: usize = 100;

/// Serves `vendor` to a principal that may do all but assign roles, until an operator lets it.
pub fn serve(vendor: &Vendor) -> anyhow::Result<Server> {
    start(vendor, Quirk::None)
}

/// As [`serve`], to a principal with a role on the resource group alone, and with no price list.
pub fn serve_with_few_rights(vendor: &Vendor) -> anyhow::Result<Server> {
    start(vendor, Quirk::FewRights)
}

/// As [`serve`], but a machine's disk, interface and address outlive it whatever its order said,
/// and the interface is held for three minutes by the vendor's clock.
pub fn serve_leaving_parts(vendor: &Vendor) -> anyhow::Result<Server> {
    start(vendor, Quirk::LeavesParts)
}

/// As [`serve`], for a subscription that has registered no resource provider, and may not name the
/// security type `Standard`. A policy forbids its machines an identity.
pub fn serve_new_subscription(vendor: &Vendor) -> anyhow::Result<Server> {
    start(vendor, Quirk::NewSubscription)
}

/// The access token that the metadata service gives the machine `name`.
pub fn token_of_machine(name: &str) -> String {
    format!("{MACHINE_TOKEN}{name}")
}

fn start(vendor: &Vendor, quirk: Quirk) -> anyhow::Result<Server> {
    let azure = Azure { vendor: vendor.clone(), quirk, books: Arc::default() };
    let routes = Router::new().route("/{*path}", any(route)).with_state(azure.clone());
    Ok(Server::start(routes)?.keeping(move || azure.leftovers()))
}

#[derive(Clone, Copy, PartialEq)]
enum Quirk {
    None,
    FewRights,
    LeavesParts,
    NewSubscription,
}

#[derive(Clone)]
struct Azure {
    vendor: Vendor,
    quirk: Quirk,
    books: Arc<Mutex<Books>>,
}

/// What the model has no place for.
#[derive(Default)]
struct Books {
    wrecks: Vec<machines::Wreck>,
    parts: Vec<parts::Part>,
    operations: Vec<machines::Work>,
    /// With the location of each.
    quota_requests: Vec<(String, Value)>,
    role_assignments: BTreeMap<String, Value>,
    /// The resource providers that an operator has registered.
    registered: BTreeSet<String>,
    /// By the name of their machine.
    tags: BTreeMap<String, serde_json::Map<String, Value>>,
    /// The names of the machines whose last start found no capacity.
    failed_starts: BTreeSet<String>,
    sign_ins: sign_in::Sessions,
}

struct Call {
    method: Method,
    path: String,
    query: BTreeMap<String, String>,
    body: Bytes,
}

impl Call {
    fn query(&self, name: &str) -> &str {
        self.query.get(name).map_or("", String::as_str)
    }

    fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_default()
    }

    /// The page of `items` that was asked for.
    fn page(&self, items: Vec<Value>) -> Response {
        let (start, total) = (self.query("$skiptoken").parse().unwrap_or(0_usize), items.len());
        let mut page =
            json!({"value": Vec::from_iter(items.into_iter().skip(start).take(PAGE_SIZE))});
        if start + PAGE_SIZE < total {
            let mut query = self.query.clone();
            query.insert("$skiptoken".to_owned(), (start + PAGE_SIZE).to_string());
            let query =
                url::form_urlencoded::Serializer::new(String::new()).extend_pairs(query).finish();
            page["nextLink"] = json!(format!("https://{MANAGEMENT}/{}?{query}", self.path));
        }
        reply(200, page)
    }
}

async fn route(
    State(azure): State<Azure>,
    method: Method,
    Path(path): Path<String>,
    Query(query): Query<BTreeMap<String, String>>,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    if method == Method::POST && !headers.contains_key(header::CONTENT_LENGTH) {
        return StatusCode::LENGTH_REQUIRED.into_response();
    }
    let call = Call { method, path, query, body };
    let path: Vec<_> = call.path.split('/').collect();
    match (header_text(&headers, "host"), &path[..]) {
        // A browser is sent to the endpoint itself.
        (_, [_, "oauth2", "v2.0", "authorize"]) => azure.authorize(&call),
        ("login.microsoftonline.com", [tenant, "oauth2", "v2.0", endpoint]) => {
            azure.oauth(&call, tenant, endpoint)
        }
        ("prices.azure.com", ["api", "retail", "prices"]) if bearer(&headers).is_empty() => {
            azure.prices(&call)
        }
        (MANAGEMENT, path) => azure.manage(&call, path, bearer(&headers)).await,
        _ => (StatusCode::NOT_FOUND, "<html>No such site</html>").into_response(),
    }
}

impl Azure {
    async fn manage(&self, call: &Call, path: &[&str], token: &str) -> Response {
        if let Some(name) = token.strip_prefix(MACHINE_TOKEN) {
            return self.for_machine(call, name);
        }
        let Some(holder) = sign_in::Holder::of(token) else {
            return refused(ErrorKind::CredentialRefused, "The access token is invalid.");
        };
        if call.query("api-version").is_empty() {
            return failure(400, "MissingApiVersionParameter", "The api-version is required.");
        }
        match path {
            ["subscriptions", id, ..] if *id != SUBSCRIPTION => {
                return failure(404, "SubscriptionNotFound", "The subscription was not found.");
            }
            [_, _, "resourceGroups", group, ..] if *group != GROUP => {
                return failure(404, "ResourceGroupNotFound", "The resource group was not found.");
            }
            _ => {}
        }
        let sign_in::Holder::Principal(key) = holder else { return self.for_operator(call, path) };
        let api = self.vendor.api(&key);
        let account = match api.account() {
            Ok(account) => account,
            Err(rejection) => return rejected(rejection, refused),
        };
        let caller = Caller { api, account };
        if let Some(refusal) = self.unregistered(call, path) {
            return refusal;
        }
        match path {
            [scope @ .., "providers", "Microsoft.Authorization", "roleAssignments", name] => {
                self.delegated(call, scope, name)
            }
            [.., "Microsoft.Authorization", kind] | [.., "Microsoft.Authorization", kind, _] => {
                forbidden(call, &format!("Microsoft.Authorization/{kind}/write"))
            }
            [_, _, "resourceGroups", _, "providers", _, rest @ ..] => {
                self.in_group(call, &caller, rest).await
            }
            [.., "Microsoft.Compute", "locations", _, "operations", id] => self.operation(id),
            _ => self.in_subscription(call, &caller, path),
        }
    }

    fn books(&self) -> std::sync::MutexGuard<'_, Books> {
        lock(&self.books)
    }
}

struct Caller {
    api: Api,
    account: String,
}

fn group_id() -> String {
    format!("/subscriptions/{SUBSCRIPTION}/resourceGroups/{GROUP}")
}

fn text<'a>(value: &'a Value, pointer: &str) -> &'a str {
    value.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
}

fn answer<T>(outcome: Result<T, Rejection>, success: impl FnOnce(T) -> Response) -> Response {
    outcome.map_or_else(|rejection| rejected(rejection, refused), success)
}

fn refused(kind: ErrorKind, words: &str) -> Response {
    let (status, code) = match kind {
        ErrorKind::NoCapacity => (409, "SkuNotAvailable"),
        ErrorKind::QuotaExceeded => {
            let words = format!("It results in exceeding approved Family Cores quota: {words}");
            return failure(409, "OperationNotAllowed", &words);
        }
        ErrorKind::NoCredit => (409, "ReadOnlyDisabledSubscription"),
        ErrorKind::CredentialRefused => (401, "InvalidAuthenticationToken"),
        ErrorKind::NotFound => (404, "SubscriptionNotFound"),
        ErrorKind::InvalidConfig | ErrorKind::Unsupported => (400, "InvalidParameter"),
        ErrorKind::RateLimited => {
            let refusal = failure(429, "OperationNotAllowed", words);
            return ([(header::RETRY_AFTER, "1")], refusal).into_response();
        }
        _ => (500, "InternalServerError"),
    };
    failure(status, code, words)
}

fn forbidden(call: &Call, action: &str) -> Response {
    let words = format!(
        "The client with object id '{PRINCIPAL}' does not have authorization to perform action \
         '{action}' over scope '/{}'.",
        call.path
    );
    failure(403, "AuthorizationFailed", &words)
}

fn no_route() -> Response {
    failure(400, "InvalidResourceType", "There is no such resource type or method.")
}

fn failure(status: u16, code: &str, message: &str) -> Response {
    reply(status, json!({"error": {"code": code, "message": message}}))
}
