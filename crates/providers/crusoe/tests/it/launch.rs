//! Tests of launches.

use serde_json::{Value, json};
use stado_core::gpu_cloud::{Launch, LaunchRequest};
use stado_core::{ErrorKind, GpuCloud, Retry};
use stado_crusoe::descriptor;
use testkit::answer;

use crate::{
    config, connect, connect_with, launching, listing, on, operation, refusal, requests, started,
};

fn request(instance_type: &str) -> LaunchRequest {
    let offer = descriptor().offers.iter().find(|offer| offer.instance_type == instance_type);
    LaunchRequest::new("worker", offer.unwrap().clone())
}

#[tokio::test]
async fn a_launch_is_on_demand_with_drivers_and_no_monitoring_agent_and_stays_pending() {
    let (server, crusoe) = connect().await;
    on(&server, "POST", "", started()).await;
    let mut request = request("l40s-48gb.1x");
    request.script = Some("#!/bin/sh\necho up\n".to_owned());
    assert_eq!(crusoe.launch(&request, None).await.unwrap(), Launch::Pending(launching()));
    insta::assert_snapshot!(requests(&server).await, @r##"
    POST /v1/projects/[project]/compute/vms/instances {
      "image": "ubuntu22.04-nvidia-pcie-docker:latest",
      "install_crusoe_watch_agent": false,
      "location": "us-east1-a",
      "name": "worker",
      "reservation_specification": {
        "selection_strategy": "on_demand"
      },
      "ssh_public_key": "ssh-ed25519 AAAA laptop",
      "startup_script": "#!/bin/sh\necho up\n",
      "type": "l40s-48gb.1x"
    }
    "##);
}

#[tokio::test]
async fn an_sxm_type_gets_its_own_image_unless_one_is_set() {
    for (set, sent) in [(None, "ubuntu22.04-nvidia-sxm-docker:latest"), (Some("own:1"), "own:1")] {
        let mut config = config();
        config.image = set.map(str::to_owned);
        let (server, crusoe) = connect_with(config).await;
        on(&server, "POST", "", started()).await;
        crusoe.launch(&request("h100-80gb-sxm-ib.8x"), None).await.unwrap();
        let body: Value = server.received_requests().await.unwrap()[0].body_json().unwrap();
        assert_eq!(body["image"], sent);
    }
}

#[tokio::test]
async fn what_crusoe_cannot_take_is_refused_before_any_request() {
    let (server, crusoe) = connect().await;
    let mut long_name = request("l40s-48gb.1x");
    let mut cloud_init = request("l40s-48gb.1x");
    long_name.name = "n".repeat(64);
    cloud_init.script = Some("#cloud-config\n".to_owned());
    for request in [long_name, cloud_init] {
        assert_eq!(crusoe.launch(&request, None).await.unwrap_err().kind(), ErrorKind::Unsupported);
    }
    assert_eq!(requests(&server).await, "");
}

#[tokio::test]
async fn an_operation_that_names_no_machine_has_an_unknown_outcome() {
    let (server, crusoe) = connect().await;
    let nameless = json!({"operation_id": "op", "state": "IN_PROGRESS", "metadata": {}});
    on(&server, "POST", "", answer(200, json!({"operation": nameless}))).await;
    let error = crusoe.launch(&request("l40s-48gb.1x"), None).await.unwrap_err();
    assert_eq!(error.retry(), Retry::OutcomeUnknown);
}

#[tokio::test]
async fn a_failed_operation_is_classified_by_either_field() {
    for (code, message, kind) in [
        ("out_of_stock", "none left", ErrorKind::NoCapacity),
        ("400", "out_of_stock", ErrorKind::NoCapacity),
        ("bad_request", "Quota exceeded", ErrorKind::QuotaExceeded),
        ("internal_error", "the host broke", ErrorKind::Unexpected),
    ] {
        let (server, crusoe) = connect().await;
        let failed = operation("FAILED", json!({"code": code, "message": message}));
        on(&server, "GET", "/operations/op", answer(200, failed)).await;
        let error = crusoe.launch(&request("l40s-48gb.1x"), Some(&launching())).await.unwrap_err();
        assert_eq!((error.kind(), error.retry()), (kind, Retry::Never), "{code}");
        assert!(error.to_string().contains(message), "{error}");
    }
}

#[tokio::test]
async fn once_the_operation_has_expired_the_list_decides() {
    let resume = async |states| {
        let (server, crusoe) = connect().await;
        on(&server, "GET", "/operations/op", refusal(403, "unauthorized")).await;
        on(&server, "GET", "", listing(states)).await;
        crusoe.launch(&request("l40s-48gb.1x"), Some(&launching())).await
    };
    assert!(matches!(resume(&["STATE_RUNNING"]).await, Ok(Launch::Accepted(_))));
    let error = resume(&[]).await.unwrap_err();
    assert_eq!((error.kind(), error.retry()), (ErrorKind::Unexpected, Retry::Never));
}
