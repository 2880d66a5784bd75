//! Tests of reading and listing machines.

use std::sync::Arc;

use serde_json::{Value, json};
use stado_core::credential::NoCredentials;
use stado_core::gpu_cloud::{Failure, MachineRef, MachineState};
use stado_core::{GpuCloud, Need, Stock};
use stado_nebius::Nebius;
use testkit::answer;
use wiremock::matchers::{path, query_param};
use wiremock::{Mock, ResponseTemplate};

use crate::{ID, config, connect, connect_with, fixture, instance_with, on, refusal, token};

#[tokio::test]
async fn a_machine_has_its_joined_type_and_an_address_without_the_prefix() {
    let (server, nebius) = connect().await;
    on("GET", ID).respond_with(answer(200, fixture("instance"))).mount(&server).await;
    let machine = nebius.get(&MachineRef::new(ID)).await.unwrap().unwrap();
    assert_eq!(machine.instance_type.unwrap(), "gpu-l40s-a/1gpu-8vcpu-32gb");
    assert_eq!(machine.ssh.unwrap().host, "203.0.113.7");
    assert_eq!(machine.created_at.unwrap().to_string(), "2026-11-02T09:30:00.25Z");
}

#[tokio::test]
async fn every_documented_status_maps_to_its_state() {
    use MachineState::{Ending, Failed, Running, Starting, Stopped};
    for (status, state) in [
        (json!({}), Starting),
        (json!({"state": "CREATING"}), Starting),
        (json!({"state": "STARTING"}), Starting),
        (json!({"state": "STOPPED", "reconciling": true}), Starting),
        (json!({"state": "RUNNING"}), Running),
        (json!({"state": "UPDATING"}), Running),
        (json!({"state": "STOPPING", "reconciling": true}), Stopped),
        (json!({"state": "STOPPED"}), Stopped),
        (json!({"state": "ERROR"}), Failed(Failure::Other("its state is ERROR".into()))),
        (json!({"state": "DELETING"}), Ending),
    ] {
        let (server, nebius) = connect().await;
        on("GET", ID).respond_with(instance_with(status.clone())).mount(&server).await;
        let machine = nebius.get(&MachineRef::new(ID)).await.unwrap().unwrap();
        assert_eq!(machine.state, state, "{status}");
    }
}

#[tokio::test]
async fn code_5_is_a_missing_machine_unless_it_is_about_the_path() {
    for (message, is_missing) in [("instance not found by id", true), ("Not Found", false)] {
        let (server, nebius) = connect().await;
        on("GET", ID).respond_with(refusal(404, 5, message)).mount(&server).await;
        assert_eq!(matches!(nebius.get(&MachineRef::new(ID)).await, Ok(None)), is_missing);
    }
}

/// The stock of the first four offers.
async fn stock(advice: ResponseTemplate) -> Vec<Stock> {
    let mut config = config();
    config.tenant_id = Some("tenant-e00t".into());
    config.region = Some("eu-north1".into());
    let (server, nebius) = connect_with(config, token(43_200)).await;
    let call = Mock::given(path("/capacity/v1/resource-advice"));
    call.and(query_param("parentId", "tenant-e00t")).respond_with(advice).mount(&server).await;
    nebius.offers(&Need::default()).await.unwrap().iter().take(4).map(|it| it.stock).collect()
}

#[tokio::test]
async fn only_fresh_advice_for_the_region_or_a_platform_it_lacks_rules_a_type_out() {
    let row = |region: &str, platform: &str, preset: &str, on_demand: &Value| {
        let kind = json!({"platform": platform, "preset": {"name": preset}});
        let spec = json!({"region": region, "computeInstance": kind});
        json!({"spec": spec, "status": {"onDemand": on_demand}})
    };
    let none = json!({"dataState": "DATA_STATE_FRESH"});
    let some = json!({"available": 3});
    let stale = json!({"dataState": "DATA_STATE_STALE"});
    let items = [
        row("eu-north1", "gpu-l40s-a", "1gpu-8vcpu-32gb", &none),
        row("eu-west1", "gpu-l40s-a", "1gpu-8vcpu-32gb", &some),
        row("eu-north1", "gpu-h100-sxm", "1gpu-16vcpu-200gb", &none),
        row("eu-north1", "gpu-h100-sxm", "1gpu-16vcpu-200gb", &some),
        row("eu-north1", "gpu-h200-sxm", "1gpu-16vcpu-200gb", &stale),
    ];
    assert_eq!(
        stock(answer(200, json!({"items": items}))).await,
        [Stock::SoldOut, Stock::Available, Stock::Unknown, Stock::SoldOut]
    );
}

#[tokio::test]
async fn advice_that_is_denied_or_empty_leaves_stock_unknown() {
    for advice in [refusal(403, 7, "permission denied"), answer(200, json!({}))] {
        assert_eq!(stock(advice).await, [Stock::Unknown; 4]);
    }
}

#[test]
fn a_tenant_without_a_region_is_refused() {
    let mut config = config();
    config.tenant_id = Some("tenant-e00t".into());
    let error = Nebius::new(config, Arc::new(NoCredentials)).unwrap_err();
    assert!(error.to_string().contains("nebius.region"), "{error}");
}
