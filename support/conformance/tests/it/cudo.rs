//! The Cudo adapter against Cudo's dialect, and both against Cudo's own description.

use std::sync::Arc;
use std::time::Duration;

use conformance::cudo::{DIALECT, serve};
use conformance::{Dialect, Server};
use serde_json::{Value, json};
use stado_core::gpu_cloud::{LaunchRequest, MachineRef, Release};
use stado_core::{ErrorKind, GpuCloud, Need, Retry, Stock, gpus};
use stado_sim::Status;

use crate::openapi::{OpenApi, spec_file};

const MINUTE: Duration = Duration::from_mins(1);

fn adapter(server: &Server, settings: Value) -> Arc<dyn GpuCloud> {
    DIALECT.connect(server, Dialect::KEY, settings).unwrap().cloud
}

fn request() -> LaunchRequest {
    let mut request = LaunchRequest::new("worker", gpus::RTX_A6000.offer("ice-lake-rtx-a6000", 1));
    request.ssh_public_key = Some("ssh-ed25519 AAAA".into());
    request.lifetime = Some(MINUTE * 60);
    request
}

#[tokio::test]
async fn the_vendor_ends_a_machine_when_its_lifetime_is_over() {
    let (vendor, clock) = DIALECT.vendor();
    let server = serve(&vendor).unwrap();
    let cudo = adapter(&server, json!({}));
    cudo.launch(&request(), None).await.unwrap();
    clock.advance(MINUTE * 59);
    assert_eq!(cudo.list().await.unwrap().len(), 1);
    clock.advance(MINUTE);
    assert_eq!(cudo.get(&MachineRef::new("worker")).await.unwrap(), None);
    assert_eq!(vendor.machines(), []);
}

#[tokio::test]
async fn a_repeated_launch_rents_no_second_machine_and_finds_the_first() {
    let (vendor, _) = DIALECT.vendor();
    let server = serve(&vendor).unwrap();
    let cudo = adapter(&server, json!({}));
    cudo.launch(&request(), None).await.unwrap();
    assert_eq!(cudo.launch(&request(), None).await.unwrap_err().retry(), Retry::OutcomeUnknown);
    assert_eq!(cudo.find("worker").await.unwrap()[0].reference.id, "worker");
    assert_eq!(vendor.history().len(), 1);
}

#[tokio::test]
async fn a_release_that_is_refused_during_the_boot_goes_through_after_it() {
    let (vendor, clock) = DIALECT.vendor();
    vendor.set_boot_delay(MINUTE);
    let server = serve(&vendor).unwrap();
    let (cudo, worker) = (adapter(&server, json!({})), MachineRef::new("worker"));
    cudo.launch(&request(), None).await.unwrap();
    assert_eq!(cudo.release(&worker).await.unwrap(), Release::Pending(worker.clone()));
    assert_eq!(vendor.machines()[0].status, Status::Booting);
    clock.advance(MINUTE);
    cudo.release(&worker).await.unwrap();
    assert_eq!(cudo.release(&worker).await.unwrap(), Release::Gone);
    assert_eq!(vendor.machines(), []);
}

#[tokio::test]
async fn a_wrong_setting_is_named_and_rents_nothing() {
    let (vendor, _) = DIALECT.vendor();
    let server = serve(&vendor).unwrap();
    for (key, value) in [
        ("project_id", json!("other")),
        ("data_center", json!("atlantis-1")),
        ("image_id", json!("other")),
        ("vcpus", json!(13)),
        ("memory_gib", json!(9)),
    ] {
        let error = adapter(&server, json!({key: value})).launch(&request(), None).await;
        let error = error.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidConfig);
        assert!(error.to_string().contains(key), "{error}");
    }
    assert_eq!(vendor.history(), []);
}

#[tokio::test]
async fn stock_in_another_data_centre_does_not_count() {
    let server = serve(&DIALECT.vendor().0).unwrap();
    let cudo = adapter(&server, json!({"data_center": "ca-montreal-3"}));
    let offers = cudo.offers(&Need::default()).await.unwrap();
    assert_eq!(offers[0].stock, Stock::SoldOut);
    assert_eq!(cudo.launch(&request(), None).await.unwrap_err().kind(), ErrorKind::NoCapacity);
}

#[tokio::test]
#[ignore = "needs the vendors' API descriptions in STADO_VENDOR_SPECS"]
async fn requests_and_answers_agree_with_the_description_in_vendor_specs() {
    let mut servers = DIALECT.run_suite(json!({})).await.unwrap();
    let server = serve(&DIALECT.vendor().0).unwrap();
    adapter(&server, json!({})).launch(&request(), None).await.unwrap();
    servers.extend([server, crate::guides::guided(&DIALECT).await]);

    let mut description = OpenApi::new(&spec_file("cudo/openapi.json"));
    for mut exchange in servers.iter().flat_map(Server::exchanges) {
        // The description gives this call no body, and Cudo's SDK sends an empty object.
        if exchange.path.ends_with("/terminate") {
            assert_eq!(std::mem::take(&mut exchange.request), "{}");
        }
        description.check_request(&exchange);
        description.check_query_names(&exchange);
        let text = String::from_utf8_lossy(&exchange.answer);
        let broken_on_purpose = matches!(&*text, "" | "{\"da") || text.contains("levitating");
        if exchange.status == 200 && !broken_on_purpose {
            description.check_answer(&exchange, &serde_json::from_str(&text).unwrap());
        }
    }
    let successes = description.checked().filter(|pointer| pointer.contains("/responses/200/"));
    assert_eq!(successes.count(), 7, "every route of the dialect is checked");
}
