//! Tests of launches.

use serde_json::json;
use stado_core::gpu_cloud::{Launch, LaunchRequest, MachineRef};
use stado_core::{Error, ErrorKind, GpuCloud, Retry, Size};
use stado_nebius::descriptor;
use testkit::{answer, requests};
use wiremock::ResponseTemplate;

use crate::{ID, connect, fixture, on, refusal};

fn request() -> LaunchRequest {
    LaunchRequest::new("worker", descriptor().offers[0].clone())
}

fn pending() -> MachineRef {
    MachineRef::new(ID).with_note("creation", "computeoperation-e00c")
}

/// The error of a launch that gets this answer, and is sent exactly once.
async fn failure(response: ResponseTemplate) -> Error {
    let (server, nebius) = connect().await;
    on("POST", "").respond_with(response).expect(1).mount(&server).await;
    nebius.launch(&request(), None).await.unwrap_err()
}

#[tokio::test]
async fn a_launch_orders_a_managed_disk_and_no_recovery() {
    let (server, nebius) = connect().await;
    let creation = json!({"id": "computeoperation-e00c", "resourceId": ID});
    on("POST", "").respond_with(answer(200, creation)).mount(&server).await;
    let mut request = request();
    request.script = Some("#!/bin/sh\necho up\n".to_owned());
    request.disk = Some(Size::gib(250));
    assert_eq!(nebius.launch(&request, None).await.unwrap(), Launch::Pending(pending()));
    insta::assert_snapshot!(requests(&server).await, @r##"
    POST /oauth2/token/exchange
    POST /compute/v1/instances {
      "metadata": {
        "labels": {
          "managed-by": "stado"
        },
        "name": "worker",
        "parentId": "project-e00p"
      },
      "spec": {
        "bootDisk": {
          "attachMode": "READ_WRITE",
          "managedDisk": {
            "name": "worker-boot",
            "spec": {
              "sizeGibibytes": "250",
              "sourceImageFamily": {
                "imageFamily": "ubuntu24.04-cuda13.0"
              },
              "type": "NETWORK_SSD"
            }
          }
        },
        "cloudInitUserData": "#cloud-config\nwrite_files:\n  - path: \"/root/stado-startup.sh\"\n    permissions: \"0700\"\n    content: \"#!/bin/sh\\necho up\\n\"\nruncmd:\n  - \"/root/stado-startup.sh\"\n",
        "hostname": "worker",
        "networkInterfaces": [
          {
            "ipAddress": {},
            "name": "eth0",
            "publicIpAddress": {},
            "subnetId": "vpcsubnet-e00s"
          }
        ],
        "recoveryPolicy": "FAIL",
        "resources": {
          "platform": "gpu-l40s-a",
          "preset": "1gpu-8vcpu-32gb"
        }
      }
    }
    "##);
}

#[tokio::test]
async fn a_launch_is_pending_until_its_operation_has_a_status_however_empty() {
    for (status, is_accepted) in [(None, false), (Some(json!({})), true)] {
        let (server, nebius) = connect().await;
        let creation = answer(200, json!({"id": "computeoperation-e00c", "status": status}));
        on("GET", "operations/computeoperation-e00c").respond_with(creation).mount(&server).await;
        let launch = nebius.launch(&request(), Some(&pending())).await.unwrap();
        assert_eq!(matches!(launch, Launch::Accepted(_)), is_accepted);
    }
}

#[tokio::test]
async fn a_creation_that_has_failed_at_once_still_gives_the_reference_to_release() {
    let (server, nebius) = connect().await;
    let failed = answer(200, fixture("failed-creation"));
    on("POST", "").respond_with(failed.clone()).mount(&server).await;
    on("GET", "operations/computeoperation-e00c").respond_with(failed).mount(&server).await;
    assert_eq!(nebius.launch(&request(), None).await.unwrap(), Launch::Pending(pending()));
    let error = nebius.launch(&request(), Some(&pending())).await.unwrap_err();
    assert_eq!((error.kind(), error.retry()), (ErrorKind::NoCapacity, Retry::Never));
}

#[tokio::test]
async fn a_429_is_classified_by_its_detail_and_then_by_its_message() {
    for (message, details, kind) in [
        ("", json!([{"code": "QuotaFailure"}]), ErrorKind::QuotaExceeded),
        ("", json!([{"code": "NotEnoughResources"}]), ErrorKind::NoCapacity),
        ("Quota limit exceeded", json!([{"tooManyRequests": {}}]), ErrorKind::RateLimited),
        ("Quota limit exceeded", json!(null), ErrorKind::QuotaExceeded),
        ("VM schedule timeout", json!(null), ErrorKind::NoCapacity),
        ("Slow down", json!(null), ErrorKind::RateLimited),
    ] {
        let body = json!({"code": 8, "message": message, "details": details});
        assert_eq!(failure(answer(429, body.clone())).await.kind(), kind, "{body}");
    }
}

#[tokio::test]
async fn a_quota_refusal_names_the_quota() {
    let details = json!([{"quotaFailure": {"violations": [{"quota": "vpc.ipv4-address"}]}}]);
    let error = failure(answer(429, json!({"code": 8, "details": details}))).await;
    assert!(error.to_string().ends_with("raise the quota vpc.ipv4-address"), "{error}");
}

#[tokio::test]
async fn a_taken_name_or_an_operation_without_a_machine_has_an_unknown_outcome() {
    for response in [refusal(409, 6, "exists"), answer(200, json!({"id": "o"}))] {
        assert_eq!(failure(response).await.retry(), Retry::OutcomeUnknown);
    }
}

#[tokio::test]
async fn what_nebius_cannot_take_is_refused_before_any_request() {
    let (server, nebius) = connect().await;
    let mut long_script = request();
    let mut no_preset = request();
    long_script.script = Some("#".repeat(32_769));
    no_preset.offer.instance_type = "gpu-l40s-a".to_owned();
    for (request, words) in [(long_script, "over 32768 bytes"), (no_preset, "a slash")] {
        let error = nebius.launch(&request, None).await.unwrap_err();
        assert!(error.to_string().contains(words), "{error}");
    }
    assert_eq!(requests(&server).await, "");
}
