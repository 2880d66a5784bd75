//! Tests of releases.

use serde_json::{Value, json};
use stado_core::GpuCloud;
use stado_core::gpu_cloud::{MachineRef, Release};
use testkit::answer;

use crate::{ID, connect, launching, listing, on, operation, refusal, requests, started};

fn deleting() -> MachineRef {
    MachineRef::new(ID).with_note("deletion", "op")
}

#[tokio::test]
async fn a_delete_is_sent_once_while_its_operation_runs() {
    let (server, crusoe) = connect().await;
    on(&server, "GET", "", listing(&["STATE_RUNNING"])).await;
    on(&server, "DELETE", &format!("/{ID}"), started()).await;
    on(&server, "GET", "/operations/op", answer(200, operation("IN_PROGRESS", Value::Null))).await;
    for machine in [MachineRef::new(ID), deleting()] {
        assert_eq!(crusoe.release(&machine).await.unwrap(), Release::Pending(deleting()));
    }
    insta::assert_snapshot!(requests(&server).await, @r"
    GET /v1/projects/[project]/compute/vms/instances?limit=100&ids=[id]
    DELETE /v1/projects/[project]/compute/vms/instances/[id]
    GET /v1/projects/[project]/compute/vms/instances?limit=100&ids=[id]
    GET /v1/projects/[project]/compute/vms/instances/operations/op
    ");
}

#[tokio::test]
async fn a_failed_delete_is_reported_and_sent_again() {
    let (server, crusoe) = connect().await;
    let failed = operation("FAILED", json!({"code": "internal_error", "message": "host is busy"}));
    on(&server, "GET", "", listing(&["STATE_RUNNING"])).await;
    on(&server, "GET", "/operations/op", answer(200, failed)).await;
    on(&server, "DELETE", &format!("/{ID}"), started()).await;
    let error = crusoe.release(&deleting()).await.unwrap_err();
    assert!(error.to_string().contains("host is busy"), "{error}");
    assert_eq!(requests(&server).await.matches("DELETE").count(), 1);
}

#[tokio::test]
async fn an_unlisted_machine_is_gone_only_when_its_operations_allow_it() {
    let in_state = |state| answer(200, operation(state, Value::Null));
    for (machine, read, expected) in [
        (launching(), in_state("IN_PROGRESS"), Some(Release::Pending(launching()))),
        (launching(), in_state("QUEUED"), Some(Release::Pending(launching()))),
        (launching(), in_state("FAILED"), Some(Release::Pending(MachineRef::new(ID)))),
        (launching(), in_state("SUCCEEDED"), Some(Release::Pending(deleting()))),
        (launching(), refusal(403, "unauthorized"), Some(Release::Gone)),
        (launching(), refusal(400, "bad_request"), None),
        (deleting(), in_state("IN_PROGRESS"), Some(Release::Pending(deleting()))),
        (deleting(), in_state("SUCCEEDED"), Some(Release::Gone)),
    ] {
        let (server, crusoe) = connect().await;
        on(&server, "GET", "", listing(&[])).await;
        on(&server, "GET", "/operations/op", read).await;
        on(&server, "DELETE", &format!("/{ID}"), started()).await;
        assert_eq!(crusoe.release(&machine).await.ok(), expected, "{machine:?}");
    }
}

#[tokio::test]
async fn a_listed_machine_is_deleted_although_its_launch_cannot_be_read() {
    let (server, crusoe) = connect().await;
    on(&server, "GET", "", listing(&["STATE_RUNNING"])).await;
    on(&server, "GET", "/operations/op", refusal(400, "bad_request")).await;
    on(&server, "DELETE", &format!("/{ID}"), started()).await;
    let both = launching().with_note("deletion", "op");
    assert_eq!(crusoe.release(&launching()).await.unwrap(), Release::Pending(both));
}
