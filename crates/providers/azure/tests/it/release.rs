//! Tests of releases.

use serde_json::json;
use stado_core::gpu_cloud::Release;
use stado_core::{GpuCloud, Retry};
use testkit::answer;
use wiremock::ResponseTemplate;

use crate::{OPERATION, VM, calls, connect, fixture, list, not_found, on, refusal, worker};

fn accepted() -> ResponseTemplate {
    ResponseTemplate::new(202).insert_header("azure-asyncoperation", OPERATION)
}

#[tokio::test]
async fn a_deletion_is_asked_for_once_and_then_followed() {
    let (server, azure) = connect().await;
    on(&server, "GET", VM, answer(200, fixture("vm"))).await;
    on(&server, "DELETE", VM, accepted()).await;
    on(&server, "GET", "operations/1", answer(200, json!({"status": "InProgress"}))).await;
    let pending = worker().with_note("deletion", OPERATION);
    for reference in [&worker(), &pending] {
        assert_eq!(azure.release(reference).await.unwrap(), Release::Pending(pending.clone()));
    }
    insta::assert_snapshot!(calls(&server, "DELETE").await.join("\n"), @"DELETE …/Microsoft.Compute/virtualMachines/worker?api-version=2026-04-01");
}

#[tokio::test]
async fn a_deletion_that_failed_is_reported_and_asked_for_again() {
    let (server, azure) = connect().await;
    let failed = json!({"status": "Failed", "error": {"code": "Stuck", "message": "Try later."}});
    on(&server, "GET", "operations/1", answer(200, failed)).await;
    on(&server, "GET", VM, answer(200, fixture("vm"))).await;
    on(&server, "DELETE", VM, accepted()).await;
    let error = azure.release(&worker().with_note("deletion", OPERATION)).await.unwrap_err();
    insta::assert_snapshot!(error, @"Azure: delete resource: Try later. (Stuck)");
    assert_eq!(calls(&server, "DELETE").await.len(), 1);
}

#[tokio::test]
async fn a_missing_machine_is_not_gone_while_its_creation_runs() {
    let release = async |status: &str| {
        let (server, azure) = connect().await;
        on(&server, "GET", VM, not_found()).await;
        on(&server, "GET", "operations/1", answer(200, json!({"status": status}))).await;
        azure.release(&worker().with_note("creation", OPERATION)).await
    };
    assert!(matches!(release("InProgress").await.unwrap_err().retry(), Retry::After(_)));
    // Pending would say that reads have caught up, which only a failure proves.
    assert_eq!(release("Succeeded").await.unwrap(), Release::Gone);
    assert_eq!(release("Failed").await.unwrap(), Release::Pending(worker()));
}

#[tokio::test]
async fn a_held_interface_keeps_the_release_pending_and_others_parts_are_left_alone() {
    let (server, azure) = connect().await;
    let names = ["worker2_stado-nic-1", "workerVMNic", "worker_stado-nic-1"];
    on(&server, "GET", VM, not_found()).await;
    on(&server, "GET", "networkInterfaces", list(names.map(|name| json!({"name": name})))).await;
    on(&server, "DELETE", names[2], refusal(400, "NicReservedForAnotherVm", "180 seconds")).await;
    assert_eq!(azure.release(&worker()).await.unwrap(), Release::Pending(worker()));
    insta::assert_snapshot!(calls(&server, "DELETE").await.join("\n"), @"DELETE …/Microsoft.Network/networkInterfaces/worker_stado-nic-1?api-version=2026-05-01");
}

#[tokio::test]
async fn a_machine_is_not_gone_while_its_parts_cannot_be_listed() {
    let (server, azure) = connect().await;
    on(&server, "GET", VM, not_found()).await;
    on(&server, "GET", "disks", refusal(403, "AuthorizationFailed", "")).await;
    let error = azure.release(&worker()).await.unwrap_err().to_string();
    assert!(error.ends_with("needs the permission Microsoft.Compute/disks/read"), "{error}");
}
