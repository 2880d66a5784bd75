//! The adapter that rents from Vast.ai against its dialect and against the vendor's description.

use std::sync::Arc;
use std::time::Duration;

use axum::http::StatusCode;
use axum::routing::{post, put};
use conformance::isolation::{self, Network};
use conformance::vast::{EXPIRED_SESSION_KEY, ONE_FACTOR_KEY};
use conformance::vast_rental::{DEAR_TRAFFIC_GPU, DIALECT, MISSING_IMAGE, SLOW_GPU, serve};
use conformance::{Server, own_key};
use serde_json::{Value, json};
use stado_core::credential::Credential;
use stado_core::gpu_cloud::{Failure, Launch, LaunchRequest, Machine, MachineRef, MachineState};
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
async fn an_image_that_cannot_be_pulled_fails_at_once_and_its_host_is_chosen_again() {
    let (vendor, _server, vast) = connect();
    let mut request = LaunchRequest::new("worker", descriptor().offers[0].clone());
    request.image = Some(MISSING_IMAGE.into());
    vast.launch(&request, None).await.unwrap();
    let failed = vast.list().await.unwrap().remove(0);
    let MachineState::Failed(Failure::Other(words)) = failed.state else { panic!("{failed:?}") };
    assert!(words.ends_with("pull access denied for team/misspelt"), "{words}");
    vast.release(&failed.reference.with_note(MachineRef::FAILED_BOOT, "")).await.unwrap();
    launch(&vast).await.unwrap();
    assert_eq!(vendor.machines()[0].labels["host"], "0");
}

#[tokio::test]
async fn slow_hosts_and_dear_traffic_are_left_out_unless_a_setting_allows_them() {
    let (_, server, _) = connect();
    let need = Need::vram(Size::gib(94));
    for (settings, expected) in [
        (json!({}), [false, false]),
        (json!({"min_download_mbps": 30}), [true, false]),
        (json!({"max_download_price": 0.1}), [false, true]),
        (json!({"max_download_price": 0.1, "max_upload_price": 0.001}), [false, false]),
        (json!({"network_filter": "off"}), [true, true]),
    ] {
        let cloud = DIALECT.connect(&server, KEY, settings.clone()).unwrap().cloud;
        let offers = cloud.offers(&need).await.unwrap();
        let is_offered =
            |name| offers.iter().any(|it| it.instance_type == name && it.stock == Stock::Available);
        assert_eq!([SLOW_GPU, DEAR_TRAFFIC_GPU].map(is_offered), expected, "{settings}");
    }
}

#[tokio::test]
async fn an_offer_has_the_price_of_traffic_and_a_machine_what_it_has_cost() {
    let (vendor, _server, vast) = connect();
    let offer = vast.offers(&Need::vram(Size::gib(24))).await.unwrap().remove(0);
    let prices = offer.traffic.map(|it| [it.inbound_per_gib, it.outbound_per_gib]);
    assert_eq!(prices, Some([Money::micros(4000), Money::micros(2000)]));
    launch_offer(&vast, &offer).await.unwrap();
    assert_eq!(vast.list().await.unwrap()[0].traffic_cost, None);
    vendor.add_traffic(&vendor.machines()[0].id, Money::cents(50));
    assert_eq!(vast.list().await.unwrap()[0].traffic_cost, Some(Money::cents(50)));
}

#[tokio::test]
async fn a_key_that_fails_two_factor_login_is_refused_and_no_instance_reads_as_gone() {
    let (_, server, vast) = connect();
    let machine = launch(&vast).await.unwrap().reference;
    for key in [ONE_FACTOR_KEY, EXPIRED_SESSION_KEY] {
        let vast = adapter(&server, key);
        for error in
            [vast.get(&machine).await.unwrap_err(), vast.release(&machine).await.unwrap_err()]
        {
            assert_eq!(error.kind(), ErrorKind::CredentialRefused);
            assert!(error.to_string().contains("console session that passed"), "{error}");
        }
    }
}

#[tokio::test]
async fn an_instance_that_is_started_again_does_not_read_as_failed_meanwhile() {
    let (vendor, _server, vast) = connect();
    let machine = launch(&vast).await.unwrap().reference;
    vendor.halt(&vendor.machines()[0].id);
    vendor.set_boot_delay(Duration::from_mins(1));
    vast.start(&machine).await.unwrap();
    let read = vast.list().await.unwrap().remove(0);
    assert_eq!((read.state, &*read.word), (MachineState::Starting, "exited"));
}

#[tokio::test]
#[ignore = "needs root, unshare, ip and sshd"]
async fn an_instance_stops_itself_with_its_own_key() {
    let Some(network) = Network::enter().unwrap() else { return };
    let (vendor, server, vast) = connect();
    let reference = launch(&vast).await.unwrap().reference;
    let key = own_key(&vendor.machines()[0].id);
    let machine = isolation::Machine::standalone(&network, &descriptor().offers[0]).unwrap();
    // The call is printed, and then made from here.
    let (id, line) = (&reference.id, descriptor().self_stop.unwrap());
    let curl = r#"curl() { cat; printf '%s\n' "$@"; }"#;
    let call = machine.run(&format!("{curl}; CONTAINER_ID={id} CONTAINER_API_KEY={key}; {line}"));
    let call = call.unwrap();
    let [bearer, .., "-X", method, "-H", header, "-d", body, url] =
        Vec::from_iter(call.lines())[..]
    else {
        panic!("{call}")
    };
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
    let path = url.strip_prefix("https://console.vast.ai").unwrap();
    let mut request = client.request(method.parse().unwrap(), server.endpoint() + path);
    for (name, value) in [bearer, header].map(|it| it.split_once(':').unwrap()) {
        request = request.header(name, value.trim());
    }
    request.body(body.to_owned()).send().await.unwrap().error_for_status().unwrap();
    assert!(vendor.machines()[0].is_halted);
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
    assert_eq!(description.checked().count(), 4, "the search, launch, start and log are checked");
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
