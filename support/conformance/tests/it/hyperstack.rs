//! The Hyperstack adapter against Hyperstack's dialect, and against Hyperstack's own description.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;
use std::time::Duration;

use axum::routing::get;
use conformance::hyperstack::{DIALECT, ENVIRONMENT, IMAGE, KEY_NAME, SINGLE_GPU_IMAGE, serve};
use conformance::{Dialect, Server};
use serde_json::{Value, json};
use stado_core::gpu_cloud::{Launch, LaunchRequest, MachineRef, Release};
use stado_core::names::Naming;
use stado_core::{ErrorKind, GpuCloud, Need, Size, Stock};
use stado_hyperstack::descriptor;
use stado_sim::Status;

use crate::openapi::{OpenApi, spec_file};

async fn launch(cloud: &dyn GpuCloud, name: &str) -> stado_core::Result<MachineRef> {
    match cloud.launch(&LaunchRequest::new(name, descriptor().offers[0].clone()), None).await? {
        Launch::Accepted(machine) => Ok(machine.reference),
        Launch::Pending(_) => unreachable!("a launch at Hyperstack has one step"),
    }
}

#[tokio::test]
async fn a_release_during_the_boot_stays_pending_until_the_delete_is_taken() {
    let (vendor, clock) = DIALECT.vendor();
    vendor.set_boot_delay(Duration::from_mins(5));
    let server = serve(&vendor).unwrap();
    let cloud = DIALECT.connect(&server, Dialect::KEY, json!({})).unwrap().cloud;
    let machine = launch(&*cloud, "worker").await.unwrap();
    let pending = Release::Pending(machine.clone());
    assert_eq!(cloud.release(&machine).await.unwrap(), pending);
    assert_eq!(vendor.machines()[0].status, Status::Booting);
    clock.advance(Duration::from_mins(5));
    assert_eq!(cloud.release(&machine).await.unwrap(), pending);
    assert_eq!(cloud.release(&machine).await.unwrap(), Release::Gone);
    assert_eq!(vendor.machines(), []);
}

#[tokio::test]
async fn the_name_of_an_agent_fits_whatever_its_gpu() {
    let (vendor, _) = DIALECT.vendor();
    let server = serve(&vendor).unwrap();
    let cloud = DIALECT.connect(&server, Dialect::KEY, json!({})).unwrap().cloud;
    let naming = Naming { prefix: "wisent-agent".parse().unwrap(), mark: "k7x2".parse().unwrap() };
    for (serial, offer) in (100_000..).zip(&descriptor().offers) {
        launch(&*cloud, &naming.name(offer, vendor.now(), serial)).await.unwrap();
    }
    assert_eq!(vendor.machines().iter().map(|machine| machine.name.len()).max(), Some(50));
}

#[tokio::test]
async fn a_wrong_setting_is_named_and_rents_nothing() {
    let (vendor, _) = DIALECT.vendor();
    let server = serve(&vendor).unwrap();
    for setting in ["environment", "image", "key_name"] {
        let cloud =
            DIALECT.connect(&server, Dialect::KEY, json!({setting: "other"})).unwrap().cloud;
        let error = launch(&*cloud, "worker").await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidConfig);
        assert!(error.to_string().contains(&format!("hyperstack.{setting}")), "{error}");
    }
    assert_eq!(vendor.history(), []);
}

#[tokio::test]
async fn an_image_that_does_not_suit_a_flavor_rules_out_that_flavor_alone() {
    let (vendor, _) = DIALECT.vendor();
    let server = serve(&vendor).unwrap();
    for (image, flavor, is_usable) in [
        (IMAGE, "n3-H100x8", true),
        (IMAGE, "n3-RTX-PRO6000-SEx1", false),
        (SINGLE_GPU_IMAGE, "n3-RTX-PRO6000-SEx1", true),
        (SINGLE_GPU_IMAGE, "n3-H100x8", false),
    ] {
        let cloud = DIALECT.connect(&server, Dialect::KEY, json!({"image": image})).unwrap().cloud;
        let offer = descriptor().offers.iter().find(|it| it.instance_type == flavor).unwrap();
        let launched = cloud.launch(&LaunchRequest::new("worker", offer.clone()), None).await;
        let refusal = launched.err().map(|error| error.kind());
        assert_eq!(refusal, (!is_usable).then_some(ErrorKind::OfferUnusable), "{image}, {flavor}");
    }
    assert_eq!(vendor.history().len(), 2);
}

#[tokio::test]
async fn ssh_gets_in_to_the_adapters_machine_and_not_to_one_with_the_defaults() {
    let (vendor, _) = DIALECT.vendor();
    let server = serve(&vendor).unwrap();
    let cloud = DIALECT.connect(&server, Dialect::KEY, json!({})).unwrap().cloud;
    launch(&*cloud, "ours").await.unwrap();
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).user_agent("test");
    let url = format!("{}/v1/core/virtual-machines", server.endpoint());
    let plain = client.build().unwrap().post(url).header("api_key", Dialect::KEY).json(&json!({
        "name": "plain",
        "environment_name": ENVIRONMENT,
        "flavor_name": "n3-L40x1",
        "image_name": IMAGE,
        "key_name": KEY_NAME,
        "count": 1,
    }));
    plain.send().await.unwrap().error_for_status().unwrap();
    let machines = vendor.machines();
    for machine in &machines {
        vendor.set_address(&machine.id, Ipv4Addr::LOCALHOST.into());
    }
    let listed = cloud.list().await.unwrap();
    assert_eq!(Vec::from_iter(listed.iter().map(|it| it.ssh.is_some())), [true, false]);
    assert_eq!(Vec::from_iter(machines.iter().map(|it| it.access.blocked)), [false, true]);
}

#[tokio::test]
#[ignore = "needs the vendors' API descriptions in STADO_VENDOR_SPECS"]
async fn requests_agree_with_the_description_in_vendor_specs() {
    let mut servers = DIALECT.run_suite(json!({})).await.unwrap();
    servers.push(crate::guides::guided(&DIALECT).await);
    let mut file: Value = serde_json::from_str(&spec_file("hyperstack/openapi.json")).unwrap();
    // A rule requires a field that it does not define, and that Hyperstack's SDK does not send.
    let required = &mut file["components"]["schemas"]["Create_Security_Rule_Payload"]["required"];
    required.as_array_mut().unwrap().retain(|field| field != "virtual_machine_id");
    let mut description = OpenApi::new(&file.to_string());
    let mut called = BTreeSet::new();
    for mut exchange in servers.iter().flat_map(Server::exchanges) {
        exchange.path = exchange.path.strip_prefix("/v1").unwrap().to_owned();
        description.check_request(&exchange);
        description.check_query_names(&exchange);
        called.insert(description.operation(&exchange));
    }
    assert_eq!(called.len(), 10, "every route of the dialect is checked: {called:?}");
}

#[tokio::test]
#[ignore = "needs the vendors' recorded answers in STADO_VENDOR_SPECS"]
async fn the_flavors_in_vendor_specs_parse_and_are_read_for_one_region() {
    let recorded = spec_file("hyperstack/recorded/flavors-2026-autumn.json");
    let environments: Value =
        json!({"environments": [{"name": ENVIRONMENT, "region": "CANADA-1"}]});
    let routes = axum::Router::new()
        .route("/v1/core/flavors", get(async move || recorded))
        .route("/v1/core/environments", get(async move || environments.to_string()));
    let server = Server::start(routes).unwrap();
    let cloud = DIALECT.connect(&server, Dialect::KEY, json!({})).unwrap().cloud;
    let offers = cloud.offers(&Need::default()).await.unwrap();
    let stocked = offers.iter().filter(|offer| offer.stock == Stock::Available);
    let stocked: Vec<_> = stocked.map(|offer| &offer.instance_type).collect();
    assert_eq!(stocked, ["n3-RTX-A6000x1", "n3-L40x1", "n3-A100x1"]);
    let eight = offers.iter().find(|offer| offer.instance_type == "n3-H100-SXM5x8").unwrap();
    assert_eq!((eight.cpus, eight.memory), (Some(192), Some(Size::gib(1800))));
}
