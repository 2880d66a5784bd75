//! Tests of launches.

use std::sync::Arc;

use serde_json::{Value, json};
use stado_azure::{Azure, Config, descriptor};
use stado_core::gpu_cloud::{Launch, LaunchRequest, MachineState};
use stado_core::{ErrorKind, GpuCloud, Retry, Size};
use testkit::answer;
use wiremock::ResponseTemplate;

use crate::{OPERATION, VM, calls, config, connect, connect_with, not_found, on, principal};
use crate::{refusal, server, vm_in, worker};

fn request() -> LaunchRequest {
    LaunchRequest::new("worker", descriptor().offers[0].clone())
}

fn created(link: &str) -> ResponseTemplate {
    answer(201, vm_in("Creating", &[])).insert_header("azure-asyncoperation", link)
}

async fn resume(operation: ResponseTemplate, vm: ResponseTemplate) -> stado_core::Result<Launch> {
    let (server, azure) = connect().await;
    on(&server, "GET", "operations/1", operation).await;
    on(&server, "GET", VM, vm).await;
    let launch = azure.launch(&request(), Some(&worker().with_note("creation", OPERATION))).await;
    assert_eq!(calls(&server, "PUT").await, [""; 0]);
    launch
}

fn status(word: &str) -> ResponseTemplate {
    answer(200, json!({"status": word}))
}

#[tokio::test]
async fn one_call_orders_a_spot_machine_whose_parts_all_go_with_it() {
    let identity = "/subscriptions/sub-1/resourceGroups/ids/providers/Microsoft.ManagedIdentity/\
                    userAssignedIdentities/agent";
    let (server, azure) = connect_with(|it| it.vm_identity_id = Some(identity.into())).await;
    on(&server, "PUT", VM, created(OPERATION)).await;
    let mut request = request();
    request.spot = true;
    request.disk = Some(Size::gib(250));
    request.script = Some("#!/bin/sh\n".into());
    request.offer.location = Some("westus3".into());
    let launch = azure.launch(&request, None).await.unwrap();
    assert_eq!(launch, Launch::Pending(worker().with_note("creation", OPERATION)));
    insta::assert_snapshot!(testkit::requests(&server).await);
}

#[tokio::test]
async fn a_plain_machine_has_no_identity_and_is_on_demand_in_the_first_location() {
    let (server, azure) = connect().await;
    on(&server, "PUT", VM, created(OPERATION)).await;
    azure.launch(&request(), None).await.unwrap();
    let body: Value = server.received_requests().await.unwrap()[1].body_json().unwrap();
    assert_eq!((body.get("identity"), body["properties"].get("priority")), (None, None));
    assert_eq!(body["location"], "eastus");
}

#[tokio::test]
async fn a_stock_out_that_shows_only_in_the_operation_ends_the_launch() {
    let cause = json!({"code": "ZonalAllocationFailed", "message": "No room."});
    let error = json!({"code": "DeploymentFailed", "message": "It failed.", "details": [cause]});
    let failed = answer(200, json!({"status": "Failed", "error": error}));
    let error = resume(failed, not_found()).await.unwrap_err();
    assert_eq!((error.kind(), error.retry()), (ErrorKind::NoCapacity, Retry::Never));
    insta::assert_snapshot!(error, @"Azure: create virtual machine: It failed. (DeploymentFailed); No room. (ZonalAllocationFailed)");
}

#[tokio::test]
async fn a_launch_is_pending_until_its_machine_has_a_host() {
    let creating = |power: &[&str]| answer(200, vm_in("Creating", power));
    for vm in [not_found(), creating(&[]), creating(&["PowerState/stopped"])] {
        assert!(matches!(resume(status("InProgress"), vm).await, Ok(Launch::Pending(_))));
    }
    let starting = resume(status("Queued"), creating(&["PowerState/starting"])).await;
    assert!(matches!(starting, Ok(Launch::Accepted(_))));
}

#[tokio::test]
async fn a_new_machine_that_no_read_shows_yet_is_accepted_as_starting() {
    let unreadable = refusal(403, "AuthorizationFailed", "Not at this scope.");
    for operation in [status("Succeeded"), not_found(), unreadable] {
        let Ok(Launch::Accepted(machine)) = resume(operation, not_found()).await else {
            unreachable!("the launch is over")
        };
        assert_eq!((&*machine.reference.id, machine.state), ("worker", MachineState::Starting));
    }
}

#[tokio::test]
async fn an_operation_on_another_origin_is_never_followed() {
    let ((server, azure), elsewhere) = (connect().await, server().await);
    let link = format!("{}/operations/1", elsewhere.uri());
    on(&server, "PUT", VM, created(&link)).await;
    assert_eq!(azure.launch(&request(), None).await.unwrap(), Launch::Pending(worker()));
    on(&server, "GET", VM, answer(200, crate::fixture("vm"))).await;
    on(&server, "DELETE", VM, ResponseTemplate::new(202)).await;
    azure.release(&worker().with_note("deletion", link)).await.unwrap();
    assert_eq!(calls(&server, "DELETE").await.len(), 1, "the link must not hold up the release");
    assert!(calls(&server, "GET").await.iter().all(|call| !call.contains("operations")));
    assert_eq!(testkit::requests(&elsewhere).await, "");
}

#[tokio::test]
async fn a_conflict_is_classified_by_its_code_and_message() {
    let quota = "It results in exceeding approved LowPriorityCores quota.";
    for (status, code, message, kind) in [
        (409, "SkuNotAvailable", "", ErrorKind::NoCapacity),
        (409, "OperationNotAllowed", quota, ErrorKind::QuotaExceeded),
        (409, "OperationNotAllowed", "It is being deleted.", ErrorKind::Unexpected),
        (429, "OperationNotAllowed", quota, ErrorKind::RateLimited),
        (409, "OperationPreempted", "", ErrorKind::NoCapacity),
        (
            400,
            "BadRequest",
            "The size cannot boot Hypervisor Generation 2.",
            ErrorKind::OfferUnusable,
        ),
        (404, "PlatformImageNotFound", "", ErrorKind::InvalidConfig),
        (404, "NotFound", "No such image.", ErrorKind::Unexpected),
    ] {
        let (server, azure) = connect().await;
        on(&server, "PUT", VM, refusal(status, code, message)).await;
        assert_eq!(azure.launch(&request(), None).await.unwrap_err().kind(), kind, "{code}");
    }
}

#[tokio::test]
async fn a_setting_that_would_name_another_resource_is_refused() {
    let server = server().await;
    let check = |setting: &str, adjust: fn(&mut Config)| {
        let mut config = config(&server);
        adjust(&mut config);
        let error = Azure::new(config, Arc::new(principal())).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidConfig);
        assert!(error.to_string().contains(&format!("azure.{setting} is")), "{error}");
    };
    check("subscription_id", |it| it.subscription_id = "sub-1/resourceGroups/x".into());
    check("resource_group", |it| it.resource_group = "..".into());
    check("resource_group", |it| it.resource_group = "a?api-version=1".into());
    check("locations", |it| it.locations = vec!["eastus' or 'a' eq 'a".into()]);
    check("locations", |it| it.locations.clear());
    check("vnet", |it| it.vnet = "a/subnets/b".into());
    check("subnet", |it| it.subnet = "../other".into());
    check("nsg", |it| it.nsg = "a#b".into());
    check("vm_username", |it| it.vm_username = "../root".into());
    check("image_urn", |it| it.image_urn = "ubuntu".into());
    check("vm_identity_id", |it| it.vm_identity_id = Some("https://example.com/a".into()));
}
