//! Tests of releases.

use stado_core::GpuCloud;
use stado_core::gpu_cloud::{MachineRef, Release};

use super::*;

async fn release(reply: ResponseTemplate) -> (stado_core::Result<Release>, String) {
    let (server, vultr) = connect().await;
    on_instance("GET").respond_with(answer(200, fixture("instance"))).mount(&server).await;
    on_instance("DELETE").respond_with(reply).mount(&server).await;
    (vultr.release(&MachineRef::new(ID)).await, requests(&server).await)
}

#[tokio::test]
async fn an_accepted_deletion_is_pending_until_a_read_confirms_it() {
    let (release, requests) = release(ResponseTemplate::new(204)).await;
    assert_eq!(release.unwrap(), Release::Pending(MachineRef::new(ID)));
    insta::assert_snapshot!(requests, @r"
    GET /v2/instances/7d1e5a90-3c42-4b6f-9a18-0e2f4c6d8b01
    DELETE /v2/instances/7d1e5a90-3c42-4b6f-9a18-0e2f4c6d8b01
    ");
}

#[tokio::test]
async fn a_locked_instance_is_pending_under_any_status_and_is_asked_once_a_step() {
    for status in [400, 409, 500] {
        let (release, requests) = release(refusal(status, "Server is currently locked")).await;
        assert_eq!(release.unwrap(), Release::Pending(MachineRef::new(ID)));
        assert_eq!(requests.matches("DELETE").count(), 1, "{status}");
    }
}

#[tokio::test]
async fn any_other_refusal_is_an_error() {
    for reply in [refusal(404, "Not found."), refusal(403, "The key may not delete.")] {
        assert!(release(reply).await.0.is_err());
    }
}
