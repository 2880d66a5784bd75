//! Tests of releases.

use serde_json::json;
use stado_core::gpu_cloud::{MachineRef, Release};
use stado_core::{ErrorKind, GpuCloud};
use testkit::{answer, requests};

use crate::{MACHINE, connect, instance_in, on, refusal};

#[tokio::test]
async fn a_delete_that_comes_too_early_is_pending_and_other_refusals_are_errors() {
    const EARLY: &str = "The machine is currently being created.";
    let machine = MachineRef::new("4711");
    for (response, pending) in [
        (answer(200, json!({"status": true, "message": "Deleting."})), true),
        (refusal(400, "bad_request", EARLY), true),
        (refusal(409, "conflict", EARLY), true),
        (refusal(404, "not_found", "No such machine."), true),
        (refusal(409, "conflict", "The machine is locked."), false),
        (refusal(200, "bad_request", "The machine is locked."), false),
    ] {
        let (server, hyperstack) = connect().await;
        on("GET", MACHINE).respond_with(instance_in("BUILD")).mount(&server).await;
        on("DELETE", MACHINE).respond_with(response).expect(1).mount(&server).await;
        let release = hyperstack.release(&machine).await.ok();
        assert_eq!(release, pending.then(|| Release::Pending(machine.clone())));
    }
}

#[tokio::test]
async fn a_machine_that_is_being_deleted_is_only_read() {
    let (server, hyperstack) = connect().await;
    on("GET", MACHINE).respond_with(instance_in("DELETING")).mount(&server).await;
    assert_ne!(hyperstack.release(&MachineRef::new("4711")).await.unwrap(), Release::Gone);
    insta::assert_snapshot!(requests(&server).await, @"GET /v1/core/virtual-machines/4711");
}

#[tokio::test]
async fn an_id_that_is_no_number_is_not_sent() {
    let (server, hyperstack) = connect().await;
    let error = hyperstack.release(&MachineRef::new("..")).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidConfig);
    assert_eq!(requests(&server).await, "");
}
