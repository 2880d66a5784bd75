//! Compute Engine's instances, and the operations that make and delete them.

use axum::extract::{Path, Query, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use jiff::tz::{self, Offset};
use serde::Deserialize;
use serde_json::{Value, json};
use stado_core::ErrorKind;
use stado_sim::{Instance, Rejection, Status, Vendor};

use super::catalogue::{Listing, aggregated, has_local_ssd};
use super::creation::{self, INTERNAL, KEPT_DISK, RUN_SECONDS, TERMINATION, ZONE};
use super::{Caller, Cloud, GPU_QUOTA, PROJECT, ZONES, answer, failure, invalid, link, missing};
use crate::lock;
use crate::server::reply;

const PACIFIC: Offset = tz::offset(-7);

/// The status and code that an operation ends with, and its message.
type Failure = (u16, &'static str, &'static str);

const STOCK_OUT: Failure =
    (503, "ZONE_RESOURCE_POOL_EXHAUSTED", "The zone does not have enough resources available.");
const PREEMPTED: Failure = (400, "UNSUPPORTED_OPERATION", "The instance was preempted.");
const OVER_QUOTA: Failure = (403, "QUOTA_EXCEEDED", "Quota 'GPUS_ALL_REGIONS' exceeded.");

#[derive(Clone)]
pub(super) struct Operation {
    account: String,
    zone: String,
    kind: &'static str,
    target: String,
    request_id: Option<String>,
    /// The model's id of the machine; empty if none was made.
    machine: String,
    failure: Option<Failure>,
    /// Whether an answer has shown it as done.
    is_done: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Repeatable {
    request_id: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Stopping {
    discard_local_ssd: Option<bool>,
}

pub(super) fn routes() -> Router<Cloud> {
    let zonal = |rest| format!("/compute/v1/projects/{{project}}/zones/{{zone}}/{rest}");
    Router::new()
        .route("/compute/v1/projects/{project}/aggregated/instances", get(list))
        .route(&zonal("instances"), post(insert))
        .route(&zonal("instances/{name}"), get(read).delete(delete))
        .route(&zonal("instances/{name}/start"), post(start))
        .route(&zonal("instances/{name}/stop"), post(stop))
        .route(&zonal("operations/{name}"), get(poll))
}

pub(super) fn enforce_deadlines(vendor: &Vendor) {
    // A stop clears the deadline. The new one that a start sets is not modelled.
    let never_stopped = |it: &Instance| it.restarts == 0 && !it.is_halted;
    for machine in vendor.machines().into_iter().filter(never_stopped) {
        let run = machine.labels.get(RUN_SECONDS).and_then(|seconds| seconds.parse().ok());
        if run.is_some_and(|run: i64| {
            vendor.now().duration_since(machine.launched_at).as_secs() >= run
        }) {
            if deletes_itself(&machine) {
                vendor.lose(&machine.id)
            } else {
                vendor.halt(&machine.id)
            }
        }
    }
}

/// The disks that were not ordered to go with their machines.
pub(super) fn kept_disks(vendor: &Vendor) -> Vec<String> {
    let kept = vendor.history().into_iter().filter(|it| it.labels.contains_key(KEPT_DISK));
    kept.map(|machine| format!("the disk of {}", machine.name)).collect()
}

fn deletes_itself(machine: &Instance) -> bool {
    machine.labels.get(TERMINATION).is_some_and(|action| action == "DELETE")
}

pub(super) fn zone_of(machine: &Instance) -> &str {
    machine.labels.get(ZONE).map_or(ZONES[0], String::as_str)
}

/// None once it is deleted, for which there is no word.
pub(super) fn word(machine: &Instance) -> Option<&str> {
    let word = match machine.status {
        Status::DiskOnly | Status::Booting => "STAGING",
        Status::Running => "RUNNING",
        Status::Preempted if deletes_itself(machine) => return None,
        Status::Stopped | Status::Preempted => "TERMINATED",
        Status::Ending => "STOPPING",
        Status::OutOfStock | Status::Ended => return None,
    };
    Some(machine.word.as_deref().unwrap_or(word))
}

impl Cloud {
    /// The model's id of the machine that has this name in this zone; empty if none has.
    fn id_of(&self, api: &Caller, zone: &str, name: &str) -> String {
        let is_it = |machine: &Instance| {
            api.account().is_ok_and(|account| account == machine.account)
                && (zone_of(machine), &*machine.name) == (zone, name)
                && word(machine).is_some()
        };
        self.vendor.history().into_iter().find(is_it).map(|it| it.id).unwrap_or_default()
    }

    /// The first answer about an operation never tells how it ends.
    fn begin(&self, operation: Operation) -> Response {
        let mut all = lock(&self.operations);
        all.push(operation.clone());
        reply(200, operation.show(all.len() - 1, false))
    }
}

impl Operation {
    fn new(api: &Caller, kind: &'static str, zone: &str, target: &str) -> Self {
        Self {
            account: api.account().unwrap_or_default(),
            zone: zone.to_owned(),
            kind,
            target: target.to_owned(),
            request_id: None,
            machine: String::new(),
            failure: None,
            is_done: false,
        }
    }

    fn show(&self, index: usize, is_done: bool) -> Value {
        let (zone, name) = (&self.zone, format!("operation-{index}"));
        let mut body = json!({
            "kind": "compute#operation",
            "name": name,
            "operationType": self.kind,
            "status": if is_done { "DONE" } else { "RUNNING" },
            "targetLink": link(&format!("zones/{zone}/instances/{}", self.target)),
            "selfLink": link(&format!("zones/{zone}/operations/{name}")),
        });
        if let Some((status, code, message)) = self.failure.filter(|_| is_done) {
            body["httpErrorStatusCode"] = json!(status);
            body["error"] = json!({"errors": [{"code": code, "message": message}]});
        }
        body
    }
}

async fn insert(
    State(cloud): State<Cloud>,
    api: Caller,
    Path((_, zone)): Path<(String, String)>,
    Query(Repeatable { request_id }): Query<Repeatable>,
    Json(body): Json<Value>,
) -> Response {
    if request_id.as_ref().is_some_and(|id| id.split('-').map(str::len).ne([8, 4, 4, 4, 12])) {
        return invalid("The request id is not a UUID.");
    }
    for (index, earlier) in lock(&cloud.operations).iter().enumerate() {
        if request_id.is_some() && earlier.request_id == request_id {
            return reply(200, earlier.show(index, false));
        }
    }
    let order = match creation::order(&body, &zone, &cloud.vendor.catalogue()) {
        Ok(order) => order,
        Err(refusal) => return *refusal,
    };
    if !cloud.id_of(&api, &zone, &order.name).is_empty() {
        return failure(409, "alreadyExists", "The resource already exists");
    }
    let operation = Operation { request_id, ..Operation::new(&api, "insert", &zone, &order.name) };
    let rented = cloud.vendor.machines().into_iter().filter(|machine| !machine.planted);
    if rented.map(|machine| machine.offer.gpus).sum::<u32>() >= GPU_QUOTA {
        return cloud.begin(Operation { failure: Some(OVER_QUOTA), ..operation });
    }
    match api.launch(order).await {
        Err(Rejection::Refused(ErrorKind::NoCapacity, _)) => {
            cloud.begin(Operation { failure: Some(STOCK_OUT), ..operation })
        }
        launched => answer(launched, |it| cloud.begin(Operation { machine: it.id, ..operation })),
    }
}

/// It meets the faults of a read. A creation ends once its machine has booted and reads show it.
async fn poll(
    State(cloud): State<Cloud>,
    api: Caller,
    Path((_, zone, name)): Path<(String, String, String)>,
) -> Response {
    let index = name.strip_prefix("operation-").and_then(|index| index.parse::<usize>().ok());
    let found = index.and_then(|index| Some((index, lock(&cloud.operations).get(index)?.clone())));
    let is_visible = |it: &Operation| it.zone == zone && api.account() == Ok(it.account.clone());
    let Some((index, mut operation)) = found.filter(|(_, it)| is_visible(it)) else {
        return missing(&format!("projects/{PROJECT}/zones/{zone}/operations/{name}"));
    };
    let shown = api.get(&operation.machine).await;
    let machine = cloud.vendor.machines().into_iter().find(|it| it.id == operation.machine);
    if machine.as_ref().is_some_and(|machine| machine.status == Status::OutOfStock) {
        // Compute Engine clears away what a failed creation made.
        let _ = api.release(&operation.machine).await;
        operation.failure = Some(STOCK_OUT);
        lock(&cloud.operations)[index].failure = operation.failure;
    }
    let was_preempted =
        |it: &Instance| it.id == operation.machine && it.status == Status::Preempted;
    if operation.kind == "insert"
        && !operation.is_done
        && cloud.vendor.history().iter().any(was_preempted)
    {
        operation.failure = Some(PREEMPTED);
    }
    answer(shown, |shown| {
        let is_under_way = |machine: Instance| {
            operation.kind == "delete" || machine.status == Status::Booting || shown.is_none()
        };
        let is_done = !machine.is_some_and(is_under_way);
        let body = operation.show(index, is_done);
        lock(&cloud.operations)[index] = Operation { is_done, ..operation };
        reply(200, body)
    })
}

async fn read(
    State(cloud): State<Cloud>,
    api: Caller,
    Path((_, zone, name)): Path<(String, String, String)>,
) -> Response {
    answer(api.get(&cloud.id_of(&api, &zone, &name)).await, |found| {
        let body = found.as_ref().and_then(instance);
        body.map_or_else(|| no_instance(&zone, &name), |body| reply(200, body))
    })
}

async fn list(api: Caller, Query(listing): Query<Listing>) -> Response {
    answer(api.list().await, |all| {
        let entries = all.iter().filter_map(|it| Some((zone_of(it).to_owned(), instance(it)?)));
        aggregated("instance", entries.collect(), &listing)
    })
}

async fn start(
    State(cloud): State<Cloud>,
    api: Caller,
    headers: HeaderMap,
    Path((_, zone, name)): Path<(String, String, String)>,
) -> Response {
    if !headers.contains_key(header::CONTENT_LENGTH) {
        return StatusCode::LENGTH_REQUIRED.into_response();
    }
    let operation = Operation::new(&api, "start", &zone, &name);
    match api.start(&cloud.id_of(&api, &zone, &name)).await {
        Err(Rejection::Refused(ErrorKind::NoCapacity, _)) => {
            cloud.begin(Operation { failure: Some(STOCK_OUT), ..operation })
        }
        started => answer(started, |it| cloud.begin(Operation { machine: it.id, ..operation })),
    }
}

async fn stop(
    State(cloud): State<Cloud>,
    api: Caller,
    headers: HeaderMap,
    Path((_, zone, name)): Path<(String, String, String)>,
    Query(Stopping { discard_local_ssd }): Query<Stopping>,
) -> Response {
    if !headers.contains_key(header::CONTENT_LENGTH) {
        return StatusCode::LENGTH_REQUIRED.into_response();
    }
    let id = cloud.id_of(&api, &zone, &name);
    let must_discard = |it: &Instance| it.id == id && has_local_ssd(&it.offer.instance_type);
    if discard_local_ssd != Some(true) && cloud.vendor.machines().iter().any(must_discard) {
        return invalid("A machine with local SSDs stops only if they are discarded.");
    }
    let operation = Operation::new(&api, "stop", &zone, &name);
    answer(api.stop(&id).await, |it| cloud.begin(Operation { machine: it.id, ..operation }))
}

async fn delete(
    State(cloud): State<Cloud>,
    api: Caller,
    Path((_, zone, name)): Path<(String, String, String)>,
) -> Response {
    answer(api.release(&cloud.id_of(&api, &zone, &name)).await, |known| match known {
        None => no_instance(&zone, &name),
        Some(it) => cloud
            .begin(Operation { machine: it.id, ..Operation::new(&api, "delete", &zone, &name) }),
    })
}

fn instance(machine: &Instance) -> Option<Value> {
    let zone = zone_of(machine);
    let mut interface = json!({"name": "nic0", "networkIP": "10.128.0.2"});
    if !machine.labels.contains_key(INTERNAL) {
        interface["accessConfigs"] = json!([{"type": "ONE_TO_ONE_NAT"}]);
        if let Some(address) = machine.address {
            interface["accessConfigs"][0]["natIP"] = json!(address);
        }
    }
    let script = machine.script.iter().map(|it| json!({"key": "startup-script", "value": it}));
    Some(json!({
        "kind": "compute#instance",
        "id": machine.id.replace("i-", "7000"),
        "name": machine.name,
        "status": word(machine)?,
        "zone": link(&format!("zones/{zone}")),
        "machineType": link(&format!("zones/{zone}/machineTypes/{}", machine.offer.instance_type)),
        "creationTimestamp": machine.launched_at.display_with_offset(PACIFIC).to_string(),
        "networkInterfaces": [interface],
        "metadata": {"items": Vec::from_iter(script)},
        "scheduling": {"provisioningModel": if machine.spot { "SPOT" } else { "STANDARD" }},
    }))
}

fn no_instance(zone: &str, name: &str) -> Response {
    missing(&format!("projects/{PROJECT}/zones/{zone}/instances/{name}"))
}
