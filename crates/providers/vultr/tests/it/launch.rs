//! Tests of launches.

use stado_core::gpu_cloud::{Launch, LaunchRequest, MachineRef};
use stado_core::{ErrorKind, GpuCloud, Retry};
use stado_vultr::descriptor;

use super::*;

fn request() -> LaunchRequest {
    LaunchRequest::new("worker", descriptor().offers[1].clone())
}

async fn accept(server: &MockServer) {
    on("POST", "instances").respond_with(answer(202, fixture("instance"))).mount(server).await;
}

#[tokio::test]
async fn a_launch_checks_stock_sends_no_paid_extra_and_reads_nothing_back() {
    let (server, vultr) = connect_with(|config| {
        config.region = " EWR ".into();
        config.ssh_key_id = Some("key-1".into());
    })
    .await;
    stock(&server, &[HALF_A40]).await;
    accept(&server).await;
    let mut request = request();
    request.script = Some("#!/bin/sh\ntrue\n".into());
    assert_eq!(vultr.launch(&request, None).await.unwrap(), request.accepted(MachineRef::new(ID)));
    insta::assert_snapshot!(requests(&server).await, @r#"
    GET /v2/regions/ewr/availability
    POST /v2/instances {
      "backups": "disabled",
      "ddos_protection": false,
      "hostname": "worker",
      "label": "worker",
      "os_id": 1743,
      "plan": "vcg-a40-12c-60g-24vram",
      "region": "ewr",
      "sshkey_id": [
        "key-1"
      ],
      "user_data": "I2Nsb3VkLWNvbmZpZwp3cml0ZV9maWxlczoKICAtIHBhdGg6ICIvcm9vdC9zdGFkby1zdGFydHVwLnNoIgogICAgcGVybWlzc2lvbnM6ICIwNzAwIgogICAgY29udGVudDogIiMhL2Jpbi9zaFxudHJ1ZVxuIgpydW5jbWQ6CiAgLSAiL3Jvb3Qvc3RhZG8tc3RhcnR1cC5zaCIK"
    }
    "#);
}

#[tokio::test]
async fn a_plan_that_the_region_lacks_is_not_ordered() {
    let (server, vultr) = connect().await;
    stock(&server, &["vc2-1c-1gb"]).await;
    let error = vultr.launch(&request(), None).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::NoCapacity);
    assert_eq!(requests(&server).await, "GET /v2/regions/ewr/availability\n");
}

#[tokio::test]
async fn stock_that_cannot_be_read_does_not_stop_a_launch() {
    let (server, vultr) = connect().await;
    accept(&server).await;
    assert!(matches!(vultr.launch(&request(), None).await, Ok(Launch::Accepted(_))));
}

#[tokio::test]
async fn errors_are_classified_by_their_message() {
    use ErrorKind::*;
    for (status, words, kind, advice) in [
        (400, "Plan is not available in the selected region.", NoCapacity, ""),
        (400, "That PLAN is NOT AVAILABLE in this datacenter", NoCapacity, ""),
        (400, "You have reached the maximum monthly fee limit", QuotaExceeded, "portal"),
        (400, "You have reached the maximum number of instances", QuotaExceeded, "portal"),
        (400, "A minimum deposit is required", NoCredit, ""),
        (403, "The account does not have any additional credit", NoCredit, ""),
        (401, "Invalid API token.", CredentialRefused, ""),
        (401, "Unauthorized IP address: 192.0.2.7", CredentialRefused, "allow list"),
        (400, "The image is not available", InvalidConfig, "vultr.os_id"),
    ] {
        let (server, vultr) = connect().await;
        on("POST", "instances").respond_with(refusal(status, words)).mount(&server).await;
        let error = vultr.launch(&request(), None).await.unwrap_err();
        assert_eq!((error.kind(), error.retry()), (kind, Retry::Never), "{words}");
        assert!([words, advice].iter().all(|it| error.to_string().contains(it)), "{error}");
    }
}

#[tokio::test]
async fn a_server_error_or_an_answer_without_an_id_leaves_the_outcome_unknown() {
    let nameless = json!({"instance": {"id": "", "default_password": "made-up-password"}});
    for reply in [refusal(500, "The plan is not available"), answer(202, nameless)] {
        let (server, vultr) = connect().await;
        on("POST", "instances").respond_with(reply).expect(1).mount(&server).await;
        let error = vultr.launch(&request(), None).await.unwrap_err();
        assert_eq!(error.retry(), Retry::OutcomeUnknown);
        assert!(!error.to_string().contains("made-up-password"), "{error}");
    }
}

#[test]
fn a_setting_that_is_blank_or_no_region_is_named() {
    for (region, os_id, setting) in
        [(" ", 1743, "vultr.region"), ("../ewr", 1743, "vultr.region"), ("ewr", 0, "vultr.os_id")]
    {
        let key = Arc::new(Credential::api_key("secret-key"));
        let error = Vultr::new(Config::new(region, os_id), key).unwrap_err();
        assert!(error.to_string().contains(setting), "{error}");
    }
}
