//! Tests of launches.

use serde_json::json;
use stado_core::gpu_cloud::{Launch, LaunchRequest};
use stado_core::{ErrorKind, GpuCloud, Size};
use stado_scaleway::descriptor;
use testkit::{answer, requests};

use crate::{ACTION, SERVER, SERVERS, STOCK, VOLUME, by_type, connect, done, reference, server_in};

fn request() -> LaunchRequest {
    let mut request = LaunchRequest::new("worker", descriptor().offers[0].clone());
    request.script = Some("#!/bin/sh\n".into());
    request.ssh_public_key = Some("ssh-ed25519 AAAA a comment".into());
    request
}

#[tokio::test]
async fn a_server_is_created_labelled_given_its_script_and_then_powered_on() {
    let (server, scaleway) = connect([
        ("GET", STOCK, by_type(json!({"L4-1-24G": {"availability": "scarce"}}))),
        ("POST", SERVERS, server_in("stopped", "")),
        ("GET", SERVER, server_in("stopped", "")),
        ("PATCH", VOLUME, done()),
        ("PATCH", &format!("{SERVER}/user_data/cloud-init"), done()),
        ("POST", ACTION, done()),
    ])
    .await;
    assert_eq!(scaleway.launch(&request(), None).await.unwrap(), Launch::Pending(reference()));
    let launch = scaleway.launch(&request(), Some(&reference())).await.unwrap();
    assert_eq!(launch, request().accepted(reference()));
    insta::assert_snapshot!(requests(&server).await, @r#"
    GET /instance/v1/zones/fr-par-2/products/servers/availability?page=1&per_page=100
    POST /instance/v1/zones/fr-par-2/servers {
      "commercial_type": "L4-1-24G",
      "dynamic_ip_required": true,
      "image": "ubuntu_jammy_gpu_os_12",
      "name": "worker",
      "project": "project-1",
      "tags": [
        "AUTHORIZED_KEY=ssh-ed25519_AAAA"
      ],
      "volumes": {
        "0": {
          "size": 125000000000,
          "volume_type": "sbs_volume"
        }
      }
    }
    GET /instance/v1/zones/fr-par-2/servers/server-1
    PATCH /block/v1/zones/fr-par-2/volumes/boot-1 {
      "name": "worker",
      "tags": [
        "stado-server=server-1"
      ]
    }
    PATCH /instance/v1/zones/fr-par-2/servers/server-1/user_data/cloud-init
    POST /instance/v1/zones/fr-par-2/servers/server-1/action {
      "action": "poweron"
    }
    "#);
}

#[tokio::test]
async fn a_large_disk_is_rounded_up_to_gigabytes_and_unreadable_stock_stops_nothing() {
    let (server, scaleway) = connect([("POST", SERVERS, server_in("stopped", ""))]).await;
    let mut request = request();
    request.disk = Some(Size::gib(200));
    scaleway.launch(&request, None).await.unwrap();
    assert!(requests(&server).await.contains("\"size\": 215000000000"));
}

#[tokio::test]
async fn a_script_over_the_limit_is_refused_before_a_server_exists() {
    let (server, scaleway) = connect([]).await;
    let mut request = request();
    request.script = Some("#".repeat(127_999));
    assert_eq!(scaleway.launch(&request, None).await.unwrap_err().kind(), ErrorKind::Unsupported);
    assert_eq!(requests(&server).await, "");
}

#[tokio::test]
async fn errors_are_classified_by_their_type() {
    for (status, kind, message, expected) in [
        (412, "out_of_stock", "", ErrorKind::NoCapacity),
        (403, "quotas_exceeded", "", ErrorKind::QuotaExceeded),
        (
            403,
            "invalid_request_error",
            "Quota exceeded for this resource",
            ErrorKind::QuotaExceeded,
        ),
        (403, "permissions_denied", "", ErrorKind::CredentialRefused),
        (403, "locked", "", ErrorKind::Unexpected),
        (404, "unknown_resource", "", ErrorKind::InvalidConfig),
    ] {
        let refusal = answer(status, json!({"type": kind, "message": message}));
        let (_server, scaleway) = connect([("POST", SERVERS, refusal)]).await;
        assert_eq!(scaleway.launch(&request(), None).await.unwrap_err().kind(), expected, "{kind}");
    }
}
