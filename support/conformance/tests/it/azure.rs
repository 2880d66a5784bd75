//! The Azure adapter against Azure's dialect.

use std::sync::Arc;
use std::time::Duration;

use conformance::azure::{CLOSED_NSG, DIALECT, serve, serve_leaving_parts, serve_with_few_rights};
use conformance::{Dialect, Server};
use serde_json::json;
use stado_azure::descriptor;
use stado_core::account::{QuotaAsk, Reading, RequestState, Subject};
use stado_core::gpu_cloud::{Failure, Launch, LaunchRequest, MachineRef, MachineState, Release};
use stado_core::registry::Provider;
use stado_core::{ErrorKind, GpuCloud};
use stado_sim::{Fault, Operation};

pub const MINUTE: Duration = Duration::from_mins(1);

pub fn provider(server: &Server) -> Provider {
    DIALECT.connect(server, Dialect::KEY, json!({})).unwrap()
}

/// A new adapter, which knows no more than one does after a restart.
pub fn cloud(server: &Server) -> Arc<dyn GpuCloud> {
    provider(server).cloud
}

fn request() -> LaunchRequest {
    LaunchRequest::new("worker", descriptor().offers[0].clone())
}

async fn order(server: &Server, request: &LaunchRequest) -> MachineRef {
    match cloud(server).launch(request, None).await.unwrap() {
        Launch::Pending(reference) => reference,
        Launch::Accepted(_) => unreachable!("an order is not a machine"),
    }
}

/// Whether it is gone within `steps` calls, with no time passing.
pub async fn release(server: &Server, reference: &mut MachineRef, steps: usize) -> bool {
    for _ in 0..steps {
        match cloud(server).release(reference).await.unwrap() {
            Release::Pending(next) => *reference = next,
            Release::Gone => return true,
        }
    }
    false
}

pub async fn states(server: &Server) -> Vec<(String, MachineState)> {
    cloud(server).list().await.unwrap().into_iter().map(|it| (it.name, it.state)).collect()
}

#[tokio::test]
async fn the_wreck_of_a_failed_allocation_is_listed_and_deleted_with_its_parts() {
    let (vendor, _) = DIALECT.vendor();
    let server = serve(&vendor).unwrap();
    vendor.set_stock(&request().offer.instance_type, 0);
    let mut pending = order(&server, &request()).await;
    let error = cloud(&server).launch(&request(), Some(&pending)).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::NoCapacity);
    assert_eq!(
        states(&server).await,
        [("worker".into(), MachineState::Failed(Failure::NoCapacity))]
    );
    assert_eq!(server.leftovers().len(), 4);
    assert!(release(&server, &mut pending, 2).await);
    assert_eq!(server.leftovers(), [""; 0]);
}

#[tokio::test]
async fn a_stock_out_after_the_launch_was_accepted_shows_in_the_list() {
    let (vendor, clock) = DIALECT.vendor();
    let server = serve(&vendor).unwrap();
    vendor.set_boot_delay(MINUTE);
    vendor.inject(Operation::Launch, [Fault::LateStockOut]);
    order(&server, &request()).await;
    assert_eq!(states(&server).await, [("worker".into(), MachineState::Starting)]);
    clock.advance(MINUTE);
    assert_eq!(
        states(&server).await,
        [("worker".into(), MachineState::Failed(Failure::NoCapacity))]
    );
}

#[tokio::test]
async fn a_machine_that_is_not_visible_yet_is_neither_a_leftover_nor_gone() {
    let (vendor, clock) = DIALECT.vendor();
    let server = serve(&vendor).unwrap();
    vendor.set_boot_delay(MINUTE);
    vendor.set_read_lag(MINUTE * 2);
    let mut pending = order(&server, &request()).await;
    let resumed = cloud(&server).launch(&request(), Some(&pending)).await.unwrap();
    assert_eq!(resumed, Launch::Pending(pending.clone()));
    cloud(&server).release(&pending).await.unwrap_err();
    clock.advance(MINUTE);
    assert_eq!(states(&server).await, []);
    assert!(!release(&server, &mut pending, 5).await);
    clock.advance(MINUTE);
    assert!(release(&server, &mut pending, 2).await);
    assert_eq!((vendor.machines(), server.leftovers()), (vec![], vec![]));
}

#[tokio::test]
async fn parts_that_lost_their_machine_are_released_once_the_interface_is_free() {
    let (vendor, clock) = DIALECT.vendor();
    let server = serve_leaving_parts(&vendor).unwrap();
    order(&server, &request()).await;
    vendor.lose(&vendor.machines()[0].id);
    assert_eq!(states(&server).await, [("worker".into(), MachineState::Ended)]);
    let mut listed = cloud(&server).list().await.unwrap().remove(0).reference;
    assert!(!release(&server, &mut listed, 5).await);
    clock.advance(MINUTE * 3);
    assert!(release(&server, &mut listed, 4).await);
    assert_eq!((states(&server).await, server.leftovers()), (vec![], vec![]));
}

#[tokio::test]
async fn an_evicted_machine_leaves_nothing() {
    let (vendor, _) = DIALECT.vendor();
    let (server, mut request) = (serve(&vendor).unwrap(), request());
    request.spot = true;
    let reference = order(&server, &request).await;
    vendor.preempt(&vendor.machines()[0].id);
    assert_eq!(cloud(&server).get(&reference).await.unwrap(), None);
    assert_eq!((states(&server).await, server.leftovers()), (vec![], vec![]));
}

#[tokio::test]
async fn a_wrong_setting_is_named_and_rents_nothing() {
    let (vendor, _) = DIALECT.vendor();
    let server = serve(&vendor).unwrap();
    for (key, value) in [
        ("subscription_id", json!("other")),
        ("resource_group", json!("other")),
        ("locations", json!(["atlantis"])),
        ("vnet", json!("other")),
        ("nsg", json!("other")),
        ("image_urn", json!("a:b:c:d")),
        ("vm_username", json!("root")),
        ("ssh_public_key", json!("id_rsa.pub")),
    ] {
        let cloud = DIALECT.connect(&server, Dialect::KEY, json!({key: value})).unwrap().cloud;
        let error = cloud.launch(&request(), None).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidConfig);
        assert!(error.to_string().contains(&format!("azure.{key}")), "{error}");
    }
    assert_eq!((vendor.history(), server.leftovers()), (vec![], vec![]));
}

#[tokio::test]
async fn ssh_gets_in_only_through_a_security_group_that_allows_it() {
    for (settings, is_blocked) in [(json!({}), false), (json!({"nsg": CLOSED_NSG}), true)] {
        let (vendor, _) = DIALECT.vendor();
        let server = serve(&vendor).unwrap();
        let cloud = DIALECT.connect(&server, Dialect::KEY, settings).unwrap().cloud;
        cloud.launch(&request(), None).await.unwrap();
        assert_eq!(vendor.machines()[0].access.blocked, is_blocked);
    }
}

/// Uses every account trait, against a dialect that allows it.
pub async fn read_the_account(server: &Server) {
    order(server, &request()).await;
    let Provider { limits, quota_requests, billing, assets, .. } = provider(server);
    let limits = limits.unwrap().limits().await;
    assert!(limits.iter().all(|limit| limit.machines.as_ref().is_ok_and(|n| *n > 0)), "{limits:?}");
    let quota_requests = quota_requests.unwrap();
    let filed = quota_requests.request(&QuotaAsk::new(request().offer, 3)).await.unwrap();
    assert_eq!((filed.state, filed.requested), (RequestState::Pending, Some(12.0)));
    assert_eq!(quota_requests.requests().await.unwrap(), [filed]);
    let figures = billing.unwrap().figures().await;
    assert!(!figures.iter().any(|it| matches!(it.reading, Reading::Unknown { .. })), "{figures:?}");
    let kinds = assets.unwrap().assets().await.unwrap().into_iter().map(|asset| asset.kind);
    assert_eq!(Vec::from_iter(kinds), ["machine", "interface", "address", "disk"]);
}

#[tokio::test]
async fn limits_requests_billing_and_assets_are_all_readable() {
    read_the_account(&serve(&DIALECT.vendor().0).unwrap()).await;
}

#[tokio::test]
async fn with_few_rights_machines_work_and_each_figure_names_its_permission() {
    let server = serve_with_few_rights(&DIALECT.vendor().0).unwrap();
    order(&server, &request()).await;
    assert_eq!(states(&server).await, [("worker".into(), MachineState::Running)]);
    let Provider { limits, billing, .. } = provider(&server);
    for limit in limits.unwrap().limits().await {
        let reason = limit.machines.unwrap_err().reason;
        assert!(reason.ends_with("permission Microsoft.Compute/locations/usages/read"), "{reason}");
    }
    let figures = billing.unwrap().figures().await;
    assert_eq!(figures.len(), 3 + descriptor().offers.len());
    for figure in figures {
        let Reading::Unknown { reason } = figure.reading else { unreachable!("{figure:?}") };
        assert_eq!(reason.contains("needs the permission"), figure.subject != Subject::Price);
    }
}

#[tokio::test]
async fn a_machine_that_is_only_powered_off_is_deallocated_on_request() {
    let vendor = DIALECT.vendor().0;
    let server = serve(&vendor).unwrap();
    let azure = cloud(&server);
    azure.launch(&request(), None).await.unwrap();
    vendor.stop(&vendor.machines()[0].id);
    let machine = azure.list().await.unwrap().remove(0);
    assert_eq!(machine.word, "stopped");
    azure.stop(&machine.reference).await.unwrap();
    assert!(vendor.machines()[0].is_halted);
}
