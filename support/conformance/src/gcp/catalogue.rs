//! Compute Engine's types, and its lists over all zones.

use axum::Router;
use axum::extract::Query;
use axum::response::Response;
use axum::routing::get;
use serde::Deserialize;
use serde_json::{Value, json};
use stado_core::Offer;

use super::{Caller, Cloud, ZONE_WITHOUT_GPUS, ZONES, answer, invalid};
use crate::server::reply;

const PAGE: usize = 100;
pub(super) const ATTACHED_GPU: &str = "nvidia-tesla-t4";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct Listing {
    filter: Option<String>,
    #[serde(default)]
    page_token: usize,
}

pub(super) fn routes() -> Router<Cloud> {
    Router::new()
        .route("/compute/v1/projects/{project}/aggregated/machineTypes", get(machine_types))
        .route("/compute/v1/projects/{project}/aggregated/acceleratorTypes", get(accelerator_types))
}

async fn machine_types(api: Caller, Query(listing): Query<Listing>) -> Response {
    answer(api.offers().await, |offers| {
        let entries = offers.iter().flat_map(|offer| {
            let elsewhere = offer.instance_type.starts_with("n1-").then_some(ZONE_WITHOUT_GPUS);
            ZONES.into_iter().chain(elsewhere).map(|zone| (zone.to_owned(), machine_type(offer)))
        });
        aggregated("machineType", entries.collect(), &listing)
    })
}

async fn accelerator_types(Query(listing): Query<Listing>) -> Response {
    let entries = ZONES.map(|zone| (zone.to_owned(), json!({"name": ATTACHED_GPU})));
    aggregated("acceleratorType", entries.into(), &listing)
}

pub(super) fn has_local_ssd(kind: &str) -> bool {
    kind.starts_with("a2-ultragpu") || kind.starts_with("a3-")
}

/// Its cores, MiB of memory, and local SSDs of 375 GiB.
pub(super) fn size(offer: &Offer) -> (u32, u64, u32) {
    let ssds = match &*offer.instance_type {
        "a2-ultragpu-1g" => 1,
        "a3-highgpu-1g" => 2,
        _ => 0,
    };
    (offer.cpus.unwrap_or(4), offer.memory.map_or(16384, |memory| memory.as_mib()), ssds)
}

fn machine_type(offer: &Offer) -> Value {
    let (cpus, memory, ssds) = size(offer);
    let mut body = json!({"name": offer.instance_type, "guestCpus": cpus, "memoryMb": memory});
    if ssds > 0 {
        body["bundledLocalSsds"] = json!({"partitionCount": ssds});
    }
    body
}

/// One page. Every zone is on it, and one that has nothing there holds a warning.
pub(super) fn aggregated(
    kind: &str,
    mut entries: Vec<(String, Value)>,
    listing: &Listing,
) -> Response {
    if let Some(filter) = &listing.filter {
        let name = |term: &str| Some(json!(term.strip_prefix("(name = \"")?.strip_suffix("\")")?));
        let Some(names) = filter.split(" OR ").map(name).collect::<Option<Vec<_>>>() else {
            return invalid("Invalid list filter expression.");
        };
        entries.retain(|(_, entry)| names.contains(&entry["name"]));
    }
    let scope = |zone: &str| {
        let page = entries.iter().skip(listing.page_token).take(PAGE);
        let there: Vec<_> = page.filter(|(at, _)| at == zone).map(|(_, entry)| entry).collect();
        let nothing = json!({"warning": {"code": "NO_RESULTS_ON_PAGE", "message": "No results."}});
        let scope = if there.is_empty() { nothing } else { json!({format!("{kind}s"): there}) };
        (format!("zones/{zone}"), scope)
    };
    let items: Value = ZONES.into_iter().chain([ZONE_WITHOUT_GPUS]).map(scope).collect();
    let mut body = json!({"kind": format!("compute#{kind}AggregatedList"), "items": items});
    if entries.len() > listing.page_token + PAGE {
        body["nextPageToken"] = json!((listing.page_token + PAGE).to_string());
    }
    reply(200, body)
}
