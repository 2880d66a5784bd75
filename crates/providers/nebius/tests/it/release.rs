//! Tests of releases.

use serde_json::json;
use stado_core::GpuCloud;
use stado_core::gpu_cloud::{MachineRef, Release};
use testkit::{answer, requests};

use crate::{ID, connect, fixture, instance_with, on, refusal};

#[tokio::test]
async fn a_delete_in_progress_is_not_sent_again() {
    let (server, nebius) = connect().await;
    let deletion = answer(200, json!({"id": "d1", "resourceId": ID}));
    on("GET", ID).respond_with(answer(200, fixture("instance"))).mount(&server).await;
    on("DELETE", ID).respond_with(deletion.clone()).mount(&server).await;
    on("GET", "operations/d1").respond_with(deletion).mount(&server).await;
    let deleting = MachineRef::new(ID).with_note("deletion", "d1");
    for machine in [&MachineRef::new(ID), &deleting] {
        assert_eq!(nebius.release(machine).await.unwrap(), Release::Pending(deleting.clone()));
    }
    insta::assert_snapshot!(requests(&server).await, @r"
    POST /oauth2/token/exchange
    GET /compute/v1/instances/computeinstance-e00a1
    DELETE /compute/v1/instances/computeinstance-e00a1
    GET /compute/v1/instances/operations/d1
    ");
}

#[tokio::test]
async fn a_delete_that_failed_is_reported_and_sent_again() {
    let (server, nebius) = connect().await;
    let failed = json!({"id": "d1", "status": {"code": 13, "message": "the host is stuck"}});
    on("GET", "operations/d1").respond_with(answer(200, failed)).mount(&server).await;
    on("GET", ID).respond_with(instance_with(json!({"state": "STOPPED"}))).mount(&server).await;
    on("DELETE", ID).respond_with(answer(200, json!({"id": "d2"}))).expect(1).mount(&server).await;
    let error = nebius.release(&MachineRef::new(ID).with_note("deletion", "d1")).await.unwrap_err();
    assert!(error.to_string().contains("the host is stuck"), "{error}");
}

#[tokio::test]
async fn a_missing_machine_is_not_gone_while_its_creation_runs() {
    let (server, nebius) = connect().await;
    on("GET", "operations/c1").respond_with(answer(200, json!({"id": "c1"}))).mount(&server).await;
    on("GET", ID).respond_with(refusal(404, 5, "no such instance")).mount(&server).await;
    let machine = MachineRef::new(ID).with_note("creation", "c1");
    assert_eq!(nebius.release(&machine).await.unwrap(), Release::Pending(machine));
}
