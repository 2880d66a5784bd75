//! Tests of launches.

use serde_json::json;
use stado_core::gpu_cloud::{LaunchRequest, MachineRef};
use stado_core::{Error, ErrorKind, GpuCloud, Retry};
use stado_hyperstack::descriptor;
use testkit::{answer, requests};
use wiremock::ResponseTemplate;

use crate::{MACHINES, connect, on, refusal, sell_in};

const IN_STOCK: &str = "n3-RTX-A6000x1";
const SOLD_OUT: &str = "n3-RTX-A6000x2";

fn request(flavor: &str) -> LaunchRequest {
    let offer = descriptor().offers.iter().find(|offer| offer.instance_type == flavor);
    LaunchRequest::new("worker", offer.unwrap().clone())
}

/// The error of a launch that gets this answer, and is sent exactly once.
async fn failure(flavor: &str, response: ResponseTemplate) -> Error {
    let (server, hyperstack) = connect().await;
    sell_in(&server, "training").await;
    on("POST", MACHINES).respond_with(response).expect(1).mount(&server).await;
    hyperstack.launch(&request(flavor), None).await.unwrap_err()
}

#[tokio::test]
async fn a_launch_sends_a_cloud_config_and_asks_for_an_address_and_ssh_but_no_volume() {
    let (server, hyperstack) = connect().await;
    let launched = json!({"status": true, "instances": [{"id": 4711, "status": "CREATING"}]});
    on("POST", MACHINES).respond_with(answer(200, launched)).mount(&server).await;
    let mut request = request(IN_STOCK);
    request.script = Some("#!/bin/sh\necho up\n".to_owned());
    let launch = hyperstack.launch(&request, None).await.unwrap();
    assert_eq!(launch, request.accepted(MachineRef::new("4711")));
    insta::assert_snapshot!(requests(&server).await, @r##"
    POST /v1/core/virtual-machines {
      "assign_floating_ip": true,
      "count": 1,
      "create_bootable_volume": false,
      "enable_port_randomization": false,
      "environment_name": "training",
      "flavor_name": "n3-RTX-A6000x1",
      "image_name": "Ubuntu with CUDA",
      "key_name": "laptop",
      "name": "worker",
      "security_rules": [
        {
          "direction": "ingress",
          "ethertype": "IPv4",
          "port_range_max": 22,
          "port_range_min": 22,
          "protocol": "tcp",
          "remote_ip_prefix": "0.0.0.0/0"
        }
      ],
      "user_data": "#cloud-config\nwrite_files:\n  - path: \"/root/stado-startup.sh\"\n    permissions: \"0700\"\n    content: \"#!/bin/sh\\necho up\\n\"\nruncmd:\n  - \"/root/stado-startup.sh\"\n"
    }
    "##);
}

#[tokio::test]
async fn what_hyperstack_cannot_take_is_refused_before_any_request() {
    let (server, hyperstack) = connect().await;
    let mut long_name = request(IN_STOCK);
    let mut long_script = request(IN_STOCK);
    long_name.name = "n".repeat(51);
    long_script.script = Some("#".repeat(48_001));
    for request in [long_name, long_script] {
        let error = hyperstack.launch(&request, None).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Unsupported);
    }
    assert_eq!(requests(&server).await, "");
}

#[tokio::test]
async fn only_an_unexplained_400_for_a_sold_out_flavor_is_no_capacity() {
    const BROKE: &str = "Insufficient balance to create the resource";
    for (flavor, response, kind) in [
        (SOLD_OUT, refusal(400, "bad_request", "No."), ErrorKind::NoCapacity),
        (SOLD_OUT, answer(400, json!({"message": "No."})), ErrorKind::NoCapacity),
        (IN_STOCK, refusal(400, "bad_request", "No."), ErrorKind::InvalidConfig),
        (SOLD_OUT, refusal(400, "bad_request", BROKE), ErrorKind::NoCredit),
        (SOLD_OUT, refusal(200, "bad_request", BROKE), ErrorKind::NoCredit),
        (SOLD_OUT, refusal(400, "compatibility_blocked", "No."), ErrorKind::OfferUnusable),
        (SOLD_OUT, refusal(404, "not_found", "No key pair."), ErrorKind::InvalidConfig),
        (SOLD_OUT, refusal(403, "forbidden", "No."), ErrorKind::CredentialRefused),
    ] {
        let error = failure(flavor, response).await;
        assert_eq!((error.kind(), error.retry()), (kind, Retry::Never), "{error}");
    }
}

#[tokio::test]
async fn a_taken_name_or_a_success_without_a_machine_has_an_unknown_outcome() {
    for response in [
        refusal(409, "already_exist", "The name is taken."),
        refusal(200, "internal", "Something failed."),
        answer(200, json!({"status": true, "instances": []})),
    ] {
        assert_eq!(failure(IN_STOCK, response).await.retry(), Retry::OutcomeUnknown);
    }
}
