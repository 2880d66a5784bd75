//! Tests of reading and listing machines.

use serde_json::json;
use stado_core::GpuCloud;
use stado_core::gpu_cloud::{MachineRef, MachineState, SshAddress};
use testkit::{answer, requests};
use wiremock::matchers::query_param;

use crate::{ID, INSTANCE, connect, connect_with, hidden, instance_in, on, refusal};

#[tokio::test]
async fn every_documented_status_is_mapped_and_a_denied_address_hides_no_machine() {
    use MachineState::{Ending, Running, Starting, Stopped};
    let states = [
        ("PROVISIONING", Starting),
        ("STARTING", Starting),
        ("RUNNING", Running),
        ("MOVING", Running),
        ("CREATING_IMAGE", Running),
        ("STOPPING", Stopped),
        ("STOPPED", Stopped),
        ("TERMINATING", Ending),
    ];
    let (server, oracle) = connect().await;
    let listed = states.iter().map(|(word, _)| *word).chain(["TERMINATED"]).map(instance_in);
    on("GET", "instances").respond_with(answer(200, listed.collect())).mount(&server).await;
    on("GET", "vnicAttachments").respond_with(hidden()).mount(&server).await;
    let machines = oracle.list().await.unwrap();
    assert_eq!(Vec::from_iter(machines.iter().map(|it| (&*it.word, it.state.clone()))), states);
}

#[tokio::test]
async fn an_empty_page_does_not_end_a_list_and_a_public_address_is_read_once() {
    let (server, oracle) = connect_with(|config| config.ssh_user = Some("opc".into())).await;
    let last = answer(200, json!([instance_in("RUNNING")]));
    on("GET", "instances").and(query_param("page", "p=2")).respond_with(last).mount(&server).await;
    let empty = answer(200, json!([])).insert_header("opc-next-page", "p=2");
    on("GET", "instances").respond_with(empty).mount(&server).await;
    let attachments = answer(200, json!([{"lifecycleState": "ATTACHED", "vnicId": "v1"}]));
    on("GET", "vnicAttachments").respond_with(attachments).mount(&server).await;
    let vnic = answer(200, json!({"publicIp": "203.0.113.7", "privateIp": "10.0.0.7"}));
    on("GET", "vnics/v1").respond_with(vnic).mount(&server).await;
    for _ in 0..2 {
        assert_eq!(oracle.list().await.unwrap()[0].ssh, SshAddress::of("203.0.113.7", "opc"));
    }
    insta::assert_snapshot!(requests(&server).await, @r"
    GET /20160918/instances?compartmentId=ocid1.compartment.oc1..c1&limit=100
    GET /20160918/instances?compartmentId=ocid1.compartment.oc1..c1&limit=100&page=p%3D2
    GET /20160918/vnicAttachments?compartmentId=ocid1.compartment.oc1..c1&instanceId=ocid1.instance.oc1.phx.a1
    GET /20160918/vnics/v1
    GET /20160918/instances?compartmentId=ocid1.compartment.oc1..c1&limit=100
    GET /20160918/instances?compartmentId=ocid1.compartment.oc1..c1&limit=100&page=p%3D2
    ");
}

#[tokio::test]
async fn a_404_is_a_missing_machine_only_if_a_list_is_read_and_lacks_it() {
    let empty = answer(200, json!([]));
    let showing = answer(200, json!([instance_in("STOPPED")]));
    for (read, list, is_found) in [
        (hidden(), empty.clone(), Some(false)),
        (hidden(), showing, Some(true)),
        (hidden(), hidden(), None),
        (refusal(404, "NotFound", "No such path."), empty, None),
    ] {
        let (server, oracle) = connect().await;
        on("GET", INSTANCE).respond_with(read).mount(&server).await;
        on("GET", "instances").respond_with(list).mount(&server).await;
        assert_eq!(oracle.get(&MachineRef::new(ID)).await.ok().map(|it| it.is_some()), is_found);
    }
}
