//! Tests of launches.

use serde_json::{Value, json};
use stado_core::gpu_cloud::{Launch, LaunchRequest, MachineRef, MachineState};
use stado_core::{Error, ErrorKind, GpuCloud, Retry, Size};
use stado_lambda::{Config, descriptor};
use wiremock::ResponseTemplate;

use crate::{ID, answer, connect, connect_with, on, refusal, requests};

const LAUNCH: &str = "instance-operations/launch";

fn request(instance_type: &str) -> LaunchRequest {
    let offer = descriptor().offers.iter().find(|offer| offer.instance_type == instance_type);
    LaunchRequest::new("wisent-agent-a10-1800000000-1-k7x2", offer.unwrap().clone())
}

fn accepted() -> ResponseTemplate {
    answer(json!({"data": {"instance_ids": [ID]}}))
}

async fn body_sent(request: &LaunchRequest, adjust: impl FnOnce(&mut Config)) -> Value {
    let (server, lambda) = connect_with(adjust).await;
    on(LAUNCH).respond_with(accepted()).mount(&server).await;
    lambda.launch(request, None).await.unwrap();
    server.received_requests().await.unwrap()[0].body_json().unwrap()
}

/// The error of a launch that gets this answer, and is sent exactly once.
async fn failure(response: ResponseTemplate) -> Error {
    let (server, lambda) = connect().await;
    on(LAUNCH).respond_with(response).expect(1).mount(&server).await;
    lambda.launch(&request("gpu_1x_a10"), None).await.unwrap_err()
}

#[tokio::test]
async fn a_launch_sends_a_cloud_config_and_its_time_but_no_quantity_or_disk() {
    let (server, lambda) = connect().await;
    on(LAUNCH).respond_with(accepted()).mount(&server).await;
    let mut request = request("gpu_1x_a10");
    request.script = Some("#!/bin/bash\necho \"up\"\n".to_owned());
    request.disk = Some(Size::gib(100));
    let Launch::Accepted(machine) = lambda.launch(&request, None).await.unwrap() else {
        panic!("a launch has one step");
    };
    assert_eq!((&*machine.reference.id, &machine.state), (ID, &MachineState::Starting));
    let sent: Value = server.received_requests().await.unwrap()[0].body_json().unwrap();
    let launched_at = sent["tags"][0]["value"].as_str().unwrap();
    insta::assert_snapshot!(requests(&server).await.replace(launched_at, "[launch time]"));
}

#[tokio::test]
async fn a_v100_gets_its_own_image_family_in_place_of_the_configured_one() {
    let family = |config: &mut Config| config.image_family = Some("gpu-base-24-04".to_owned());
    let a10 = request("gpu_1x_a10");
    let v100 = request("gpu_8x_v100");
    assert_eq!(body_sent(&a10, family).await["image"], json!({"family": "gpu-base-24-04"}));
    assert_eq!(body_sent(&v100, family).await["image"]["family"], "lambda-stack-legacy-22-04");
    assert_eq!(body_sent(&v100, |_| {}).await.get("image"), None);
}

#[tokio::test]
async fn a_name_that_is_no_hostname_is_sent_as_the_name_alone() {
    let mut request = request("gpu_1x_a10");
    request.name = "My \"first\" machine".to_owned();
    let body = body_sent(&request, |_| {}).await;
    assert_eq!((body["name"].as_str(), body.get("hostname")), (Some(&*request.name), None));
}

#[tokio::test]
async fn what_lambda_cannot_take_is_refused_before_any_request() {
    let (server, lambda) = connect().await;
    let plain = request("gpu_1x_a10");
    let mut long_name = plain.clone();
    let mut long_script = plain.clone();
    long_name.name = "n".repeat(65);
    long_script.script = Some("#".repeat(1_000_001));
    let earlier = MachineRef::new(ID);
    for (request, resume) in [(long_name, None), (long_script, None), (plain, Some(&earlier))] {
        let error = lambda.launch(&request, resume).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Unsupported);
    }
    assert_eq!(requests(&server).await, "");
}

#[tokio::test]
async fn a_refusal_is_classified_by_its_code_alone() {
    for (status, code, kind) in [
        (400, "instance-operations/launch/insufficient-capacity", ErrorKind::NoCapacity),
        (400, "global/quota-exceeded", ErrorKind::QuotaExceeded),
        (403, "global/account-inactive", ErrorKind::NoCredit),
        (403, "global/invalid-address", ErrorKind::NoCredit),
        (401, "global/invalid-api-key", ErrorKind::CredentialRefused),
        (400, "global/invalid-parameters", ErrorKind::InvalidConfig),
        (400, "global/object-does-not-exist", ErrorKind::InvalidConfig),
        (400, "global/never-seen", ErrorKind::Unexpected),
    ] {
        let error = failure(refusal(status, code, "Not enough capacity.")).await;
        assert_eq!((error.kind(), error.retry()), (kind, Retry::Never), "{code}");
    }
}

#[tokio::test]
async fn a_launch_that_names_something_missing_names_the_setting() {
    for (message, settings) in [
        ("SSH key not found.", "lambda.ssh_key_name"),
        ("Region not found.", "lambda.region"),
        ("Image not found.", "lambda.image_family"),
        ("Not found.", "lambda.ssh_key_name, lambda.region, lambda.image_family"),
    ] {
        let error = failure(refusal(404, "global/object-does-not-exist", message)).await;
        assert_eq!(error.kind(), ErrorKind::InvalidConfig);
        assert!(error.to_string().contains(&format!("check {settings}: {message}")), "{error}");
    }
}

#[tokio::test]
async fn an_upstream_fault_or_a_success_without_an_id_has_an_unknown_outcome() {
    for response in [
        refusal(400, "provider/internal-unavailable", "Try later."),
        refusal(400, "global/unknown", "Something failed."),
        ResponseTemplate::new(524).set_body_string("<html>A timeout occurred</html>"),
        answer(json!({"data": {"instance_ids": []}})),
    ] {
        assert_eq!(failure(response).await.retry(), Retry::OutcomeUnknown);
    }
}
