//! Tests of releases.

use serde_json::json;
use stado_core::gpu_cloud::{MachineRef, Release};
use stado_core::{ErrorKind, GpuCloud};
use wiremock::ResponseTemplate;

use crate::{ID, answer, connect, instance_in, not_found, on, refusal, requests};

/// One release call, whose reads get `reads` in turn, and the requests that it made.
async fn release<const N: usize>(
    reads: [ResponseTemplate; N],
    terminate: Option<ResponseTemplate>,
) -> (Result<Release, ErrorKind>, String) {
    let (server, lambda) = connect().await;
    for read in reads {
        let mock = on(&format!("instances/{ID}")).respond_with(read);
        mock.up_to_n_times(1).expect(1).mount(&server).await;
    }
    let route = on("instance-operations/terminate");
    match terminate {
        Some(response) => route.respond_with(response).expect(1..),
        None => route.respond_with(terminated()).expect(0),
    }
    .mount(&server)
    .await;
    let release = lambda.release(&MachineRef::new(ID)).await.map_err(|error| error.kind());
    (release, requests(&server).await)
}

fn pending() -> Result<Release, ErrorKind> {
    Ok(Release::Pending(MachineRef::new(ID)))
}

fn read(status: &str) -> ResponseTemplate {
    instance_in(json!(status))
}

fn terminated() -> ResponseTemplate {
    answer(json!({"data": {"terminated_instances": [{"id": ID, "status": "terminated"}]}}))
}

#[tokio::test]
async fn the_call_that_terminates_names_one_id_and_is_pending() {
    let (outcome, requests) = release([read("active")], Some(terminated())).await;
    assert_eq!(outcome, pending());
    insta::assert_snapshot!(requests);
}

#[tokio::test]
async fn an_instance_that_is_terminating_is_not_terminated_again() {
    assert_eq!(release([read("terminating")], None).await.0, pending());
}

#[tokio::test]
async fn an_ended_status_or_a_not_found_is_gone() {
    for response in [read("terminated"), read("preempted"), not_found()] {
        assert_eq!(release([response], None).await.0, Ok(Release::Gone));
    }
}

#[tokio::test]
async fn a_failed_terminate_call_is_read_back_before_it_is_reported() {
    let unknown = || Some(refusal(400, "global/unknown", "Something failed."));
    assert_eq!(release([read("active"), read("terminating")], unknown()).await.0, pending());
    let (outcome, _) = release([read("active"), read("active")], unknown()).await;
    assert_eq!(outcome, Err(ErrorKind::Unexpected));
}

#[tokio::test]
async fn a_failed_read_does_not_block_the_terminate_call() {
    let forbidden = || refusal(403, "global/forbidden", "Not allowed.");
    assert_eq!(release([forbidden()], Some(terminated())).await.0, pending());
    assert_eq!(release([forbidden()], Some(not_found())).await.0, Ok(Release::Gone));
}

#[tokio::test]
async fn a_not_found_that_the_read_contradicts_is_not_gone() {
    assert_eq!(release([read("active")], Some(not_found())).await.0, pending());
}
