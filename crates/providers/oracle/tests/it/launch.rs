//! Tests of launches.

use std::sync::Arc;

use stado_core::credential::NoCredentials;
use stado_core::gpu_cloud::{LaunchRequest, MachineRef};
use stado_core::{ErrorKind, GpuCloud, Retry, Size};
use stado_oracle::{Oracle, descriptor};
use testkit::{answer, requests};

use crate::{ID, config, connect, connect_with, instance_in, on, refusal};

fn request() -> LaunchRequest {
    LaunchRequest::new("worker", descriptor().offers[0].clone())
}

#[tokio::test]
async fn a_launch_sends_the_encoded_script_and_the_key_as_metadata() {
    let (server, oracle) =
        connect_with(|it| it.ssh_public_key = Some("ssh-ed25519 AAAA".into())).await;
    let accepted = answer(200, instance_in("PROVISIONING"));
    on("POST", "instances").respond_with(accepted).mount(&server).await;
    let mut request = request();
    request.script = Some("#!/bin/sh\necho up\n".to_owned());
    request.disk = Some(Size::gib(250));
    assert_eq!(oracle.launch(&request, None).await.unwrap(), request.accepted(MachineRef::new(ID)));
    insta::assert_snapshot!(requests(&server).await, @r#"
    POST /20160918/instances {
      "availabilityDomain": "Uocm:PHX-AD-1",
      "compartmentId": "ocid1.compartment.oc1..c1",
      "createVnicDetails": {
        "subnetId": "ocid1.subnet.oc1.phx.s1"
      },
      "displayName": "worker",
      "freeformTags": {
        "managed-by": "stado"
      },
      "metadata": {
        "ssh_authorized_keys": "ssh-ed25519 AAAA",
        "user_data": "I2Nsb3VkLWNvbmZpZwp3cml0ZV9maWxlczoKICAtIHBhdGg6ICIvcm9vdC9zdGFkby1zdGFydHVwLnNoIgogICAgcGVybWlzc2lvbnM6ICIwNzAwIgogICAgY29udGVudDogIiMhL2Jpbi9zaFxuZWNobyB1cFxuIgpydW5jbWQ6CiAgLSAiL3Jvb3Qvc3RhZG8tc3RhcnR1cC5zaCIK"
      },
      "shape": "VM.GPU.A10.1",
      "sourceDetails": {
        "bootVolumeSizeInGBs": 250,
        "imageId": "ocid1.image.oc1.phx.i1",
        "sourceType": "image"
      }
    }
    "#);
}

#[tokio::test]
async fn only_the_500_about_capacity_is_known_to_have_rented_nothing() {
    use ErrorKind::{CredentialRefused, InvalidConfig, NoCapacity, QuotaExceeded, Unexpected};
    for (status, code, message, kind, retry) in [
        (500, "InternalError", "Out of host capacity.", NoCapacity, Retry::Never),
        (500, "InternalError", "Internal error.", Unexpected, Retry::OutcomeUnknown),
        (400, "LimitExceeded", "gpu-a10-count", QuotaExceeded, Retry::Never),
        (400, "QuotaExceeded", "gpu-a10-count", QuotaExceeded, Retry::Never),
        (401, "NotAuthenticated", "", CredentialRefused, Retry::Never),
        (404, "NotAuthorizedOrNotFound", "", InvalidConfig, Retry::Never),
    ] {
        let (server, oracle) = connect().await;
        let refused = refusal(status, code, message);
        on("POST", "instances").respond_with(refused).expect(1).mount(&server).await;
        let error = oracle.launch(&request(), None).await.unwrap_err();
        assert_eq!((error.kind(), error.retry()), (kind, retry), "{error}");
        assert!(error.to_string().contains("opc-request-id R1"), "{error}");
    }
}

#[tokio::test]
async fn a_script_that_does_not_fit_beside_the_key_is_refused_before_any_request() {
    let (server, oracle) = connect_with(|it| it.ssh_public_key = Some("k".repeat(700))).await;
    let mut request = request();
    request.script = Some("#".repeat(23_500));
    assert_eq!(oracle.launch(&request, None).await.unwrap_err().kind(), ErrorKind::Unsupported);
    assert_eq!(requests(&server).await, "");
}

#[test]
fn a_region_that_would_change_the_host_is_refused() {
    let mut config = config();
    config.region = "example.com/".into();
    let error = Oracle::new(config, Arc::new(NoCredentials)).unwrap_err();
    assert!(error.to_string().contains("oracle.region"), "{error}");
}

#[test]
fn a_missing_setting_names_its_oci_variable() {
    let mut config = config();
    config.compartment_id.clear();
    let error = Oracle::new(config, Arc::new(NoCredentials)).unwrap_err();
    assert!(error.to_string().contains("OCI_COMPARTMENT_ID"), "{error}");
}
