//! The adapter that rents from Vast.ai against its dialect and against the vendor's description.

use std::sync::Arc;
use std::time::Duration;

use axum::http::StatusCode;
use axum::routing::{post, put};
use conformance::Server;
use conformance::vast_rental::{DIALECT, serve};
use serde_json::{Value, json};
use stado_core::credential::Credential;
use stado_core::gpu_cloud::{Launch, LaunchRequest, Machine, MachineState};
use stado_core::{ErrorKind, GpuCloud, GpuNeed, Money, Need, Retry, Size, Stock, ladder};
use stado_sim::{Fault, Operation, Vendor, VirtualClock};
use stado_vast_rental::{Config, VastRental, descriptor};

use crate::openapi::{OpenApi, spec_file};

const KEY: &str = "test-key";

fn adapter(server: &Server, key: &str) -> VastRental {
    let mut config = Config::new("ubuntu:22.04");
    config.common = testkit::settings(&server.endpoint());
    VastRental::new(config, Arc::new(Credential::api_key(key))).unwrap()
}

fn connect() -> (Vendor, Server, VastRental) {
    let vendor = Vendor::new(descriptor().offers.clone(), VirtualClock::default());
    vendor.add_key(KEY, "ours");
    let server = serve(&vendor).unwrap();
    let vast = adapter(&server, KEY);
    (vendor, server, vast)
}

async fn launch_offer(vast: &VastRental, offer: &stado_core::Offer) -> stado_core::Result<Machine> {
    match vast.launch(&LaunchRequest::new("worker", offer.clone()), None).await? {
        Launch::Accepted(machine) => Ok(*machine),
        Launch::Pending(_) => unreachable!("a launch at Vast.ai has one step"),
    }
}

async fn launch(vast: &VastRental) -> stado_core::Result<Machine> {
    launch_offer(vast, &descriptor().offers[0]).await
}

#[tokio::test]
async fn a_job_gets_the_gpus_and_the_cores_that_it_needs() {
    let (vendor, _server, vast) = connect();
    let mut need = Need::default();
    (need.gpu, need.cpus) = (Some(GpuNeed::new(None, Size::gib(48), 2)), 16);
    let offers = vast.offers(&need).await.unwrap();
    let machine = launch_offer(&vast, ladder::rungs(&offers, &need)[0]).await.unwrap();
    assert_eq!(machine.price, Some(Money::cents(80)));
    assert_eq!(vendor.machines()[0].offer.instance_type, "2x RTX A6000");
    need.cpus = 17;
    let offers = vast.offers(&need).await.unwrap();
    assert!(ladder::rungs(&offers, &need).iter().all(|offer| offer.stock == Stock::SoldOut));
}

#[tokio::test]
async fn an_offer_taken_since_the_search_gives_way_to_the_next_at_its_own_price() {
    let (vendor, _server, vast) = connect();
    vendor.inject(Operation::Launch, [Fault::Refuse(ErrorKind::NoCapacity)]);
    let machine = launch(&vast).await.unwrap();
    assert_eq!(machine.price, Some(Money::cents(41)));
    assert_eq!(vast.get(&machine.reference).await.unwrap().unwrap().price, machine.price);
}

#[tokio::test]
async fn a_host_that_failed_or_never_started_is_not_chosen_again() {
    let (vendor, _server, vast) = connect();
    let hosts = || Vec::from_iter(vendor.history().into_iter().map(|it| it.labels["host"].clone()));
    let healthy = launch(&vast).await.unwrap();
    vast.release(&healthy.reference).await.unwrap();
    launch(&vast).await.unwrap();
    vendor.set_word(&vendor.machines()[0].id, Some("offline"));
    assert!(matches!(vast.list().await.unwrap()[0].state, MachineState::Failed(_)));
    vendor.set_boot_delay(Duration::from_hours(1));
    let stuck = launch(&vast).await.unwrap();
    vast.release(&stuck.reference).await.unwrap();
    launch(&vast).await.unwrap();
    assert_eq!(hosts(), ["0", "0", "1", "2"]);
}

#[tokio::test]
async fn the_boot_log_is_what_the_container_printed() {
    let (vendor, _server, vast) = connect();
    let machine = launch(&vast).await.unwrap().reference;
    vendor.append_log(&vendor.machines()[0].id, "pulled\nstarted\n");
    assert_eq!(vast.boot_log(&machine).await.unwrap(), "pulled\nstarted\n");
}

#[tokio::test]
#[ignore = "needs the vendors' API descriptions in STADO_VENDOR_SPECS"]
async fn requests_agree_with_the_description_in_vendor_specs() {
    let mut servers = DIALECT.run_suite(json!({})).await.unwrap();
    let (_, server, vast) = connect();
    vast.boot_log(&launch(&vast).await.unwrap().reference).await.unwrap();
    let mut need = Need::vram(Size::gib(141));
    (need.cpus, need.memory) = (4, Size::gib(16));
    vast.offers(&need).await.unwrap();
    servers.push(server);

    // Where the description is known to differ from what the vendor's own SDK sends.
    let mut document: Value = spec_file("vast-rental/openapi.json").parse().unwrap();
    let accept = &mut document["paths"]["/api/v0/asks/{id}"]["put"]["requestBody"];
    let fields = &mut accept["content"]["application/json"]["schema"]["properties"];
    (fields["env"], fields["client_id"]) = (json!({"type": "object"}), json!({"const": "me"}));
    let mut description = OpenApi::new(&document.to_string());
    let exchanges = servers.iter().flat_map(Server::exchanges);
    for mut exchange in exchanges.filter(|exchange| exchange.path.starts_with("/api/")) {
        assert_eq!(exchange.path.pop(), Some('/'));
        description.check_request(&exchange);
    }
    assert_eq!(description.checked().count(), 3, "the search, the launch and the log are checked");
}

#[tokio::test]
#[ignore = "needs the vendors' recorded answers in STADO_VENDOR_SPECS"]
async fn the_recorded_refusals_in_vendor_specs_are_understood() {
    let recorded = |name: &str, status| {
        let body = spec_file(&format!("vast-rental/recorded/{name}.json"));
        async move || (status, body)
    };
    let refusal = async |routes| {
        let server = Server::start(routes).unwrap();
        let error = launch(&adapter(&server, KEY)).await.unwrap_err();
        (error.kind(), error.retry())
    };
    let searching = |route| axum::Router::new().route("/api/v0/bundles/", route);
    for (name, kind) in [
        ("create-400-no-credit", ErrorKind::NoCredit),
        ("create-400-args-too-long", ErrorKind::InvalidConfig),
    ] {
        let routes = searching(post(async || r#"{"offers": [{"id": 1, "dph_total": 0.4}]}"#))
            .route("/api/v0/asks/1/", put(recorded(name, StatusCode::BAD_REQUEST)));
        assert_eq!(refusal(routes).await, (kind, Retry::Never));
    }
    let spent = searching(post(recorded("search-429-daily-quota", StatusCode::TOO_MANY_REQUESTS)));
    let renewal = Retry::After(Duration::from_secs(21_527));
    assert_eq!(refusal(spent).await, (ErrorKind::RateLimited, renewal));
}
