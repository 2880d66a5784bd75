//! Tests of reading and listing machines.

use serde_json::json;
use stado_core::GpuCloud;
use stado_core::gpu_cloud::{Failure, MachineState, SshAddress};
use testkit::answer;
use wiremock::ResponseTemplate;

use crate::{VM, calls, connect, fixture, list, not_found, on, refusal, server, vm_in, worker};

const IN_GROUP: &str = "wisent-compute/providers/Microsoft.Compute/virtualMachines";
const IN_SUBSCRIPTION: &str = "sub-1/providers/Microsoft.Compute/virtualMachines";

fn without_instance_view() -> serde_json::Value {
    let mut vm = fixture("vm");
    vm["properties"].as_object_mut().unwrap().remove("instanceView");
    vm
}

#[tokio::test]
async fn provisioning_is_read_first_and_then_power() {
    use MachineState::{Ending, Failed, Running, Starting, Stopped, Unknown};
    let timed_out = Failed(Failure::Other("Words. (OSProvisioningTimedOut)".into()));
    let cases: [(&str, &[&str], MachineState, &str); 14] = [
        ("Creating", &["PowerState/stopped"], Starting, "Creating"),
        ("Succeeded", &["PowerState/starting"], Starting, "starting"),
        ("updating", &["powerstate/Running"], Running, "Running"),
        ("Migrating", &["PowerState/running"], Running, "running"),
        ("Succeeded", &["PowerState/stopping"], Stopped, "stopping"),
        ("Succeeded", &["PowerState/deallocated"], Stopped, "deallocated"),
        ("Deleting", &["PowerState/running"], Ending, "Deleting"),
        (
            "Failed",
            &["ProvisioningState/failed/AllocationFailed"],
            Failed(Failure::NoCapacity),
            "Failed",
        ),
        ("Failed", &["ProvisioningState/failed/OSProvisioningTimedOut"], timed_out, "Failed"),
        ("Failed", &["ProvisioningState/failed/X", "PowerState/running"], Running, "running"),
        ("Failed", &["PowerState/unknown"], Unknown, "unknown"),
        ("Succeeded", &["PowerState/levitating"], Unknown, "levitating"),
        ("Succeeded", &["ProvisioningState/succeeded"], Unknown, ""),
        ("Melting", &["PowerState/running"], Unknown, "Melting"),
    ];
    for (provisioning, statuses, state, word) in cases {
        let (server, azure) = connect().await;
        on(&server, "GET", VM, answer(200, vm_in(provisioning, statuses))).await;
        let machine = azure.get(&worker()).await.unwrap().unwrap();
        assert_eq!((machine.state, &*machine.word), (state, word), "{provisioning} {statuses:?}");
    }
}

#[tokio::test]
async fn an_unknown_or_missing_status_is_undecidable() {
    for (statuses, word) in [(&["PowerState/levitating"][..], "levitating"), (&[], "<none>")] {
        let (server, azure) = connect().await;
        on(&server, "GET", VM, answer(200, vm_in("Succeeded", statuses))).await;
        let machine = azure.get(&worker()).await.unwrap().unwrap();
        assert_eq!(
            machine.undecidable(azure.descriptor()).unwrap(),
            format!(
                "Azure instance worker returned unknown state {word}; existence cannot be decided"
            )
        );
    }
}

#[tokio::test]
async fn only_two_codes_on_the_machines_own_url_mean_that_it_is_gone() {
    let read = async |response| {
        let (server, azure) = connect().await;
        on(&server, "GET", VM, response).await;
        azure.get(&worker()).await.map_err(|error| error.to_string())
    };
    for code in ["ResourceNotFound", "NotFound"] {
        assert_eq!(read(refusal(404, code, "")).await, Ok(None));
    }
    for (response, words) in [
        (refusal(404, "SubscriptionNotFound", ""), "check azure.subscription_id"),
        (refusal(404, "ResourceGroupNotFound", ""), "check azure.resource_group"),
        (refusal(404, "ImageNotFound", ""), "check azure.image_urn"),
        (refusal(400, "NotFound", ""), "HTTP 400"),
        (refusal(403, "AuthorizationFailed", ""), "Microsoft.Compute/virtualMachines/read"),
        (ResponseTemplate::new(404).set_body_string("NotFound"), "HTTP 404"),
    ] {
        let error = read(response).await.unwrap_err();
        assert!(error.contains(words), "{error}");
    }
    let (server, azure) = connect().await;
    on(&server, "GET", IN_GROUP, not_found()).await;
    azure.list().await.unwrap_err();
}

#[tokio::test]
async fn a_list_has_power_and_address_without_a_call_for_each_machine() {
    let (server, azure) = connect().await;
    let mut status = fixture("vm");
    status["id"] = json!(status["id"].as_str().unwrap().to_uppercase());
    let mut namesake = vm_in("Succeeded", &["PowerState/deallocated"]);
    namesake["id"] = json!("/subscriptions/sub-1/resourceGroups/other/virtualMachines/worker");
    on(&server, "GET", IN_GROUP, list([without_instance_view()])).await;
    on(&server, "GET", IN_SUBSCRIPTION, list([status, namesake])).await;
    on(&server, "GET", "publicIPAddresses", answer(200, fixture("addresses"))).await;
    let [machine] = &azure.list().await.unwrap()[..] else { unreachable!("the group has one") };
    assert_eq!(machine.state, MachineState::Running);
    assert_eq!(machine.ssh, SshAddress::of("192.0.2.7", "wisent"));
    assert_eq!(machine.created_at, "2026-11-02T09:30:00.1234567Z".parse().ok());
    let mut calls = calls(&server, "GET").await;
    calls.sort();
    insta::assert_snapshot!(calls.join("\n"), @"
    GET /subscriptions/sub-1/providers/Microsoft.Compute/virtualMachines?api-version=2026-04-01&statusOnly=true
    GET …/Microsoft.Compute/disks?api-version=2026-03-02
    GET …/Microsoft.Compute/virtualMachines?api-version=2026-04-01
    GET …/Microsoft.Network/networkInterfaces?api-version=2026-05-01
    GET …/Microsoft.Network/publicIPAddresses?api-version=2026-05-01
    ");
}

#[tokio::test]
async fn with_a_role_on_the_group_alone_each_machine_is_read() {
    let (server, azure) = connect().await;
    on(&server, "GET", IN_GROUP, list([without_instance_view()])).await;
    on(&server, "GET", IN_SUBSCRIPTION, refusal(403, "AuthorizationFailed", "")).await;
    on(&server, "GET", VM, answer(200, vm_in("Succeeded", &["PowerState/stopped"]))).await;
    assert_eq!(azure.list().await.unwrap()[0].state, MachineState::Stopped);
}

#[tokio::test]
async fn an_unattached_part_is_a_leftover_only_if_its_machine_is_missing() {
    let (server, azure) = connect().await;
    let disks = ["lost_stado-disk", "worker_stado-disk", "someone_OsDisk_1"];
    on(&server, "GET", "disks", list(disks.map(|name| json!({"name": name})))).await;
    on(&server, "GET", "virtualMachines/lost", not_found()).await;
    on(&server, "GET", VM, answer(200, vm_in("Creating", &[]))).await;
    let listed = azure.list().await.unwrap().into_iter().map(|it| (it.name, it.state));
    let expected =
        [("lost".into(), MachineState::Ended), ("worker".into(), MachineState::Starting)];
    assert_eq!(Vec::from_iter(listed), expected);
    assert_eq!(azure.find("lost").await.unwrap()[0].state, MachineState::Ended);
}

#[tokio::test]
async fn a_next_page_on_another_origin_is_never_followed() {
    let ((server, azure), elsewhere) = (connect().await, server().await);
    let page = json!({"value": [], "nextLink": format!("{}/virtualMachines", elsewhere.uri())});
    on(&server, "GET", IN_GROUP, answer(200, page)).await;
    insta::assert_snapshot!(azure.list().await.unwrap_err(), @"Azure: list virtual machines: the answer links outside https://management.azure.com; not followed");
    assert_eq!(calls(&server, "GET").await.len(), 1);
    assert_eq!(testkit::requests(&elsewhere).await, "");
}
