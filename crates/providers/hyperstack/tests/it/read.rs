//! Tests of reading and listing machines.

use serde_json::json;
use stado_core::GpuCloud;
use stado_core::gpu_cloud::{Failure, MachineRef, MachineState, SshAddress};
use testkit::{answer, requests};
use wiremock::matchers::query_param;

use crate::{MACHINE, MACHINES, connect, instance_in, on, refusal};

#[tokio::test]
async fn a_machine_has_its_floating_address_and_a_time_in_utc() {
    let (server, hyperstack) = connect().await;
    on("GET", MACHINE).respond_with(instance_in("ACTIVE")).mount(&server).await;
    let machine = hyperstack.get(&MachineRef::new("4711")).await.unwrap().unwrap();
    assert_eq!(machine.ssh, SshAddress::of("203.0.113.9", "ubuntu"));
    assert_eq!(machine.created_at, "2026-11-02T09:30:00Z".parse().ok());
    assert_eq!(machine.instance_type.as_deref(), Some("n3-RTX-A6000x1"));
}

#[tokio::test]
async fn every_documented_status_maps_to_its_state() {
    for (words, state) in [
        ("CREATING BUILD STARTING RESTORING REBOOTING", MachineState::Starting),
        ("ACTIVE", MachineState::Running),
        ("STOPPING SHUTOFF HIBERNATING HIBERNATED", MachineState::Stopped),
        ("ERROR", MachineState::Failed(Failure::Other("ERROR".into()))),
        ("DELETING", MachineState::Ending),
        ("DELETED", MachineState::Ended),
        ("UNKNOWN SOFT_DELETED", MachineState::Unknown),
    ] {
        for word in words.split(' ') {
            let (server, hyperstack) = connect().await;
            on("GET", MACHINE).respond_with(instance_in(word)).mount(&server).await;
            let machine = hyperstack.get(&MachineRef::new("4711")).await.unwrap().unwrap();
            assert_eq!(machine.state, state, "{word}");
        }
    }
}

#[tokio::test]
async fn pages_smaller_than_asked_for_are_all_read_and_a_repeated_machine_is_dropped() {
    let (server, hyperstack) = connect().await;
    for (page, ids) in [("1", &[1, 2][..]), ("2", &[2, 3]), ("3", &[])] {
        let instances: Vec<_> = ids.iter().map(|id| json!({"id": id, "flavor": null})).collect();
        let body = json!({"instances": instances, "page_size": 2, "count": ids.len()});
        let mock = on("GET", MACHINES).and(query_param("page", page));
        mock.respond_with(answer(200, body)).mount(&server).await;
    }
    let listed = hyperstack.list().await.unwrap();
    assert_eq!(Vec::from_iter(listed.iter().map(|it| &it.reference.id)), ["1", "2", "3"]);
    insta::assert_snapshot!(requests(&server).await, @r"
    GET /v1/core/virtual-machines?page=1&pageSize=100
    GET /v1/core/virtual-machines?page=2&pageSize=100
    GET /v1/core/virtual-machines?page=3&pageSize=100
    ");
}

#[tokio::test]
async fn a_failure_under_http_200_is_not_an_empty_list_or_a_missing_machine() {
    let (server, hyperstack) = connect().await;
    let failed = json!({"status": false, "message": "Try later.", "instances": []});
    on("GET", MACHINES).respond_with(answer(200, failed)).mount(&server).await;
    on("GET", MACHINE).respond_with(refusal(200, "not_found", "No.")).mount(&server).await;
    assert!(hyperstack.list().await.unwrap_err().to_string().contains("Try later."));
    hyperstack.get(&MachineRef::new("4711")).await.unwrap_err();
}
