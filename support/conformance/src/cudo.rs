//! Cudo Compute's dialect.

use axum::body::Bytes;
use axum::extract::{Path, Request, State};
use axum::middleware::{self, Next};
use axum::response::Response;
use axum::routing::{get, post};
use axum::{Extension, Router};
use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;
use serde_json::{Value, json};
use stado_core::{ErrorKind, Offer, Stock};
use stado_sim::{Api, Instance, Order, Rejection, Status, Vendor};

use crate::server::{bearer, rejected, reply};
use crate::{Dialect, Server};

pub const DIALECT: Dialect = Dialect {
    settings: || {
        json!({
            "project_id": PROJECT,
            "data_center": DATA_CENTER,
            "image_id": IMAGE,
            "vcpus": VCPUS,
            "memory_gib": MEMORY_GIB,
        })
    },
    omits_empty_lists: true,
    ..Dialect::new(stado_cudo::descriptor, stado_cudo::build, serve)
};

const PROJECT: &str = "stado-test";
/// The one data centre that has stock.
const DATA_CENTER: &str = "se-stockholm-1";
const DATA_CENTERS: [&str; 2] = ["ca-montreal-3", DATA_CENTER];
const IMAGE: &str = "ubuntu-2204-nvidia-535-docker-v20241017";
const MOST_VCPUS_A_GPU: u64 = 12;
const MOST_GIB_A_VCPU: u64 = 4;
const EXPIRES: &str = "expires";

/// The model's price is that of one GPU with this much, a disk of 100 GiB and an address.
const VCPUS: u64 = 2;
const MEMORY_GIB: u64 = 4;
const VCPU_MICROS: u64 = 2_000;
const MEMORY_GIB_MICROS: u64 = 3_000;
const DISK_GIB_MICROS: u64 = 100;
const ADDRESS_MICROS: u64 = 4_000;

/// Serves `vendor`. A machine whose deadline has passed is deleted before the next call.
pub fn serve(vendor: &Vendor) -> anyhow::Result<Server> {
    let project = |rest| format!("/v1/projects/{PROJECT}/{rest}");
    let routes = Router::new()
        .route("/v1/vms/machine-types", get(machine_types))
        .route("/v1/vms/data-centers", get(data_centers))
        .route("/v1/vms/public-images", get(images))
        .route(&project("vm"), post(create))
        .route(&project("vms"), get(list))
        .route(&project("vms/{id}"), get(read))
        .route(&project("vms/{id}/terminate"), post(terminate))
        .fallback(async |Extension(api): Extension<Api>| answer(api.account(), |_| not_found()))
        .layer(middleware::from_fn_with_state(vendor.clone(), edge));
    Server::start(routes.with_state(vendor.clone()))
}

async fn edge(State(vendor): State<Vendor>, mut request: Request, next: Next) -> Response {
    for machine in vendor.machines() {
        let expires = machine.labels.get(EXPIRES).and_then(|at| at.parse::<Timestamp>().ok());
        if expires.is_some_and(|at| at <= vendor.now()) {
            vendor.lose(&machine.id);
        }
    }
    let api = vendor.api(bearer(request.headers()));
    request.extensions_mut().insert(api);
    next.run(request).await
}

async fn machine_types(Extension(api): Extension<Api>) -> Response {
    answer(api.offers().await, |offers| {
        let types = DATA_CENTERS.map(|place| offers.iter().map(move |it| machine_type(it, place)));
        reply(200, json!({"machineTypes": Vec::from_iter(types.into_iter().flatten())}))
    })
}

async fn data_centers(Extension(api): Extension<Api>) -> Response {
    let all = DATA_CENTERS.map(|id| {
        json!({
            "id": id, "ipv4Free": 9, "location": {}, "renewableEnergy": true, "s3Endpoint": "",
            "supplierName": "Simulated",
        })
    });
    answer(api.account(), |_| reply(200, json!({"dataCenters": all})))
}

async fn images(Extension(api): Extension<Api>) -> Response {
    let all = ["debian-11", IMAGE].map(|id| {
        json!({
            "id": id, "name": id, "displayName": id, "description": "", "installedPackages": [],
            "platform": "Linux", "sizeGib": 10,
        })
    });
    answer(api.account(), |_| reply(200, json!({"images": all})))
}

async fn list(Extension(api): Extension<Api>) -> Response {
    answer(api.list().await, |all| {
        let vms = Vec::from_iter(all.iter().map(vm));
        reply(200, if vms.is_empty() { json!({}) } else { json!({"VMs": vms}) })
    })
}

async fn read(
    State(vendor): State<Vendor>,
    Extension(api): Extension<Api>,
    Path(name): Path<String>,
) -> Response {
    let id = named(&vendor, &api, &name).map(|machine| machine.id).unwrap_or_default();
    answer(api.get(&id).await, |found| {
        let Some(machine) = found else { return not_found() };
        let mut body = price(&machine.offer, "ipv4PriceHr");
        body["VM"] = vm(&machine);
        reply(200, body)
    })
}

/// `commitmentTerm` is left out, so that a request to commit is refused.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct CreateBody {
    vm_id: String,
    data_center_id: String,
    machine_type: String,
    gpus: u32,
    vcpus: u32,
    memory_gib: u32,
    boot_disk_image_id: String,
    boot_disk: Option<BootDisk>,
    ssh_key_source: Option<String>,
    #[serde(default)]
    custom_ssh_keys: Vec<String>,
    start_script: Option<String>,
    ttl: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct BootDisk {
    size_gib: u32,
}

impl CreateBody {
    fn lifetime(&self) -> Option<SignedDuration> {
        Some(SignedDuration::from_secs(self.ttl.as_ref()?.strip_suffix('s')?.parse().ok()?))
    }

    fn refusal(&self) -> Option<Response> {
        let id = &self.vm_id;
        let good_id = id.len() <= 63
            && id.starts_with(|c: char| c.is_ascii_lowercase())
            && !id.ends_with('-')
            && id.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-');
        let [gpus, vcpus, gib] = [self.gpus, self.vcpus, self.memory_gib].map(u64::from);
        let good_size = (gpus.max(1)..=gpus * MOST_VCPUS_A_GPU).contains(&vcpus)
            && (vcpus..=vcpus * MOST_GIB_A_VCPU).contains(&gib)
            && self.boot_disk.iter().all(|disk| disk.size_gib > 0);
        let keyless = self.ssh_key_source.as_deref() == Some("SSH_KEY_SOURCE_NONE")
            && self.custom_ssh_keys.is_empty();
        Some(if !good_id || keyless || self.ttl.is_some() != self.lifetime().is_some() {
            invalid("The id, the SSH keys or the ttl is not valid.")
        } else if !good_size {
            invalid("The machine type does not come in this size.")
        } else if !DATA_CENTERS.contains(&&*self.data_center_id) || self.boot_disk_image_id != IMAGE
        {
            not_found()
        } else if self.data_center_id != DATA_CENTER {
            refused(ErrorKind::NoCapacity, "")
        } else {
            return None;
        })
    }
}

async fn create(
    State(vendor): State<Vendor>,
    Extension(api): Extension<Api>,
    body: Bytes,
) -> Response {
    let body = match serde_json::from_slice::<CreateBody>(&body) {
        Ok(body) => body,
        Err(error) => return answer(api.account(), |_| invalid(&error.to_string())),
    };
    if let Some(refusal) = body.refusal() {
        return answer(api.account(), |_| refusal);
    }
    if named(&vendor, &api, &body.vm_id).is_some_and(|machine| machine.exists()) {
        return failure(409, 6, "A machine with this id already exists.");
    }
    let expires = body.lifetime().and_then(|time| vendor.now().checked_add(time).ok());
    let mut order = Order::new(body.vm_id, body.machine_type);
    order.script = body.start_script;
    order.labels.extend(expires.map(|at| (EXPIRES.to_owned(), at.to_string())));
    answer(api.launch(order).await, |made| reply(200, json!({"id": made.name, "vm": vm(&made)})))
}

async fn terminate(
    State(vendor): State<Vendor>,
    Extension(api): Extension<Api>,
    Path(name): Path<String>,
) -> Response {
    let machine = named(&vendor, &api, &name);
    if machine.as_ref().is_some_and(|machine| machine.status == Status::Booting) {
        return failure(400, 9, "The machine cannot be terminated in this state.");
    }
    let released = api.release(&machine.map(|machine| machine.id).unwrap_or_default()).await;
    answer(released, |known| known.map_or_else(not_found, |_| reply(200, json!({}))))
}

/// Cudo's id is the model's name.
fn named(vendor: &Vendor, api: &Api, name: &str) -> Option<Instance> {
    let account = api.account().ok()?;
    vendor.history().into_iter().rfind(|it| it.name == name && it.account == account)
}

fn vm(machine: &Instance) -> Value {
    let state = machine.word.as_deref().unwrap_or(match machine.status {
        Status::DiskOnly | Status::Booting => "STARTING",
        Status::Running => "ACTIVE",
        Status::Stopped | Status::Preempted => "STOPPED",
        Status::OutOfStock => "FAILED",
        Status::Ending => "DELETING",
        Status::Ended => "DELETED",
    });
    let mut body = json!({
        "id": machine.name,
        "projectId": PROJECT,
        "datacenterId": DATA_CENTER,
        "machineType": machine.offer.instance_type,
        "state": state,
        "commitmentTerm": "COMMITMENT_TERM_NONE",
        "createTime": machine.launched_at.to_string(),
        "publicIpAddress": machine.address.map(|it| it.to_string()).unwrap_or_default(),
        "price": price(&machine.offer, "ipv4AddressPriceHr"),
    });
    if let Some(expires) = machine.labels.get(EXPIRES) {
        body["expireTime"] = json!(expires);
    }
    body
}

fn gpu_micros(offer: &Offer) -> u64 {
    let host = VCPUS * VCPU_MICROS + MEMORY_GIB * MEMORY_GIB_MICROS + 100 * DISK_GIB_MICROS;
    offer.price.unwrap_or_default().as_micros().saturating_sub(host + ADDRESS_MICROS)
}

/// The address's price is spelt one way on a machine and another beside it.
fn price(offer: &Offer, address_field: &str) -> Value {
    let parts = [
        ("gpuPriceHr", gpu_micros(offer)),
        ("totalGpuPriceHr", gpu_micros(offer)),
        ("vcpuPriceHr", VCPU_MICROS),
        ("totalVcpuPriceHr", VCPUS * VCPU_MICROS),
        ("memoryGibPriceHr", MEMORY_GIB_MICROS),
        ("totalMemoryPriceHr", MEMORY_GIB * MEMORY_GIB_MICROS),
        ("storageGibPriceHr", DISK_GIB_MICROS),
        ("totalStoragePriceHr", 100 * DISK_GIB_MICROS),
        (address_field, ADDRESS_MICROS),
        ("totalPriceHr", offer.price.unwrap_or_default().as_micros()),
    ];
    parts.into_iter().map(|(field, micros)| (field, decimal(micros))).collect()
}

fn machine_type(offer: &Offer, place: &str) -> Value {
    let gpus = if offer.stock == Stock::Available && place == DATA_CENTER { 4 } else { 0 };
    let mut body = json!({
        "dataCenterId": place,
        "machineType": offer.instance_type,
        "cpuModel": "Simulated",
        "gpuModel": offer.quota_key(),
        "gpuModelId": offer.quota_key(),
        "renewableEnergy": true,
        "minVcpu": 1,
        "minMemoryGib": 1,
        "minVcpuPerGpu": 1,
        "maxVcpuPerGpu": MOST_VCPUS_A_GPU,
        "minVcpuPerMemoryGib": 1.0 / MOST_GIB_A_VCPU as f64,
        "maxVcpuPerMemoryGib": 1,
        "gpuPriceHr": decimal(gpu_micros(offer)),
        "vcpuPriceHr": decimal(VCPU_MICROS),
        "memoryGibPriceHr": decimal(MEMORY_GIB_MICROS),
        "minStorageGibPriceHr": decimal(DISK_GIB_MICROS),
        "ipv4PriceHr": decimal(ADDRESS_MICROS),
        "prices": [],
    });
    for (part, free) in [("Gpu", gpus), ("Vcpu", 64), ("MemoryGib", 256), ("StorageGib", 4000)] {
        body[format!("max{part}Free")] = json!(free);
        body[format!("total{part}Free")] = json!(free * 2);
    }
    body
}

fn decimal(micros: u64) -> Value {
    json!({"value": format!("{}.{:06}", micros / 1_000_000, micros % 1_000_000)})
}

fn answer<T>(outcome: Result<T, Rejection>, success: impl FnOnce(T) -> Response) -> Response {
    outcome.map_or_else(|rejection| rejected(rejection, refused), success)
}

fn refused(kind: ErrorKind, words: &str) -> Response {
    // In the form of Cudo's guide. The others are in that of its description.
    let exhausted = |detail: &str| {
        let details = [json!({"@type": format!("type.googleapis.com/google.rpc.{detail}")})];
        let status = "RESOURCE_EXHAUSTED";
        reply(429, json!({"code": 429, "status": status, "message": words, "details": details}))
    };
    match kind {
        ErrorKind::NoCapacity => {
            invalid("There are no hosts available for your specified virtual machine")
        }
        ErrorKind::QuotaExceeded => exhausted("QuotaFailure"),
        ErrorKind::RateLimited => exhausted("RetryInfo"),
        // Cudo documents no such answer.
        ErrorKind::NoCredit => failure(400, 9, words),
        ErrorKind::CredentialRefused => failure(401, 16, words),
        ErrorKind::NotFound => not_found(),
        ErrorKind::InvalidConfig | ErrorKind::Unsupported => invalid(words),
        _ => failure(500, 13, words),
    }
}

fn invalid(words: &str) -> Response {
    failure(400, 3, words)
}

fn not_found() -> Response {
    failure(404, 5, "Not found")
}

fn failure(status: u16, code: u8, message: &str) -> Response {
    reply(status, json!({"code": code, "message": message, "details": []}))
}
