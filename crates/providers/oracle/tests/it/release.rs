//! Tests of releases.

use stado_core::gpu_cloud::{MachineRef, Release};
use stado_core::{ErrorKind, GpuCloud, Result};
use testkit::{answer, requests};
use wiremock::ResponseTemplate;

use crate::{ID, INSTANCE, connect, hidden, instance_in, on, refusal};

/// The release of a running machine whose termination gets this answer, and its requests.
async fn release(response: ResponseTemplate) -> (Result<Release>, String) {
    let (server, oracle) = connect().await;
    on("GET", INSTANCE).respond_with(answer(200, instance_in("RUNNING"))).mount(&server).await;
    on("DELETE", INSTANCE).respond_with(response).mount(&server).await;
    (oracle.release(&MachineRef::new(ID)).await, requests(&server).await)
}

#[tokio::test]
async fn terminating_takes_the_boot_volume_and_is_pending() {
    let (release, sent) = release(ResponseTemplate::new(204)).await;
    assert_eq!(release.unwrap(), Release::Pending(MachineRef::new(ID)));
    insta::assert_snapshot!(sent, @r"
    GET /20160918/instances/ocid1.instance.oc1.phx.a1
    DELETE /20160918/instances/ocid1.instance.oc1.phx.a1?preserveBootVolume=false
    ");
}

#[tokio::test]
async fn a_busy_machine_is_pending() {
    let (release, _) = release(refusal(409, "IncorrectState", "It is being modified.")).await;
    assert_eq!(release.unwrap(), Release::Pending(MachineRef::new(ID)));
}

#[tokio::test]
async fn a_404_on_terminating_a_machine_that_was_just_read_is_a_missing_permission() {
    assert_eq!(release(hidden()).await.0.unwrap_err().kind(), ErrorKind::CredentialRefused);
}
