//! Tests of launches.

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use stado_aws::{Aws, descriptor};
use stado_core::gpu_cloud::{Launch, LaunchRequest, MachineState};
use stado_core::{Error, ErrorKind, GpuCloud, Retry, Size};
use wiremock::{MockServer, ResponseTemplate};

use crate::{
    Form, calls, connect, connect_with, instance_in, json_refusal, last_form, on, refusal, xml,
};

fn request() -> LaunchRequest {
    let mut offer = descriptor().offers[1].clone();
    offer.location = Some("us-east-1b".into());
    LaunchRequest::new("worker", offer)
}

async fn order(server: &MockServer, aws: &Aws, request: &LaunchRequest) -> Form {
    on("RunInstances").respond_with(xml(&instance_in("pending", ""))).mount(server).await;
    aws.launch(request, None).await.unwrap();
    last_form(server, "RunInstances").await
}

async fn failure(answer: ResponseTemplate) -> Error {
    let (server, aws) = connect().await;
    on("RunInstances").respond_with(answer).expect(1).mount(&server).await;
    aws.launch(&request(), None).await.unwrap_err()
}

#[tokio::test]
async fn a_spot_launch_sizes_the_root_device_and_leaves_nothing_to_outlive_the_machine() {
    let (server, aws) = connect_with(|config| config.iam_profile = Some("agent".into())).await;
    let mut request = request();
    request.spot = true;
    request.script = Some("#!/bin/sh\n>>>???\n".into());
    let form = order(&server, &aws, &request).await;
    let lines: String = form.iter().map(|(key, value)| format!("{key}={value}\n")).collect();
    insta::assert_snapshot!(lines, @r"
    Action=RunInstances
    BlockDeviceMapping.1.DeviceName=/dev/xvda
    BlockDeviceMapping.1.Ebs.DeleteOnTermination=true
    BlockDeviceMapping.1.Ebs.VolumeSize=120
    BlockDeviceMapping.1.Ebs.VolumeType=gp3
    BlockDeviceMapping.2.DeviceName=/dev/sdf
    BlockDeviceMapping.2.Ebs.DeleteOnTermination=true
    ClientToken=211b4866-9d28-455f-ae9c-6bf306edd6e7
    IamInstanceProfile.Name=agent
    ImageId=ami-new
    InstanceInitiatedShutdownBehavior=terminate
    InstanceMarketOptions.MarketType=spot
    InstanceMarketOptions.SpotOptions.InstanceInterruptionBehavior=terminate
    InstanceMarketOptions.SpotOptions.SpotInstanceType=one-time
    InstanceType=g6.xlarge
    MaxCount=1
    MetadataOptions.HttpTokens=required
    MinCount=1
    NetworkInterface.1.AssociatePublicIpAddress=true
    NetworkInterface.1.DeleteOnTermination=true
    NetworkInterface.1.DeviceIndex=0
    NetworkInterface.1.SecurityGroupId.1=sg-1
    NetworkInterface.1.SubnetId=subnet-b-public
    TagSpecification.1.ResourceType=instance
    TagSpecification.1.Tag.1.Key=Name
    TagSpecification.1.Tag.1.Value=worker
    TagSpecification.2.ResourceType=volume
    TagSpecification.2.Tag.1.Key=Name
    TagSpecification.2.Tag.1.Value=worker
    TagSpecification.2.Tag.2.Key=stado-root-volume
    TagSpecification.2.Tag.2.Value=true
    UserData=I2Nsb3VkLWNvbmZpZwp3cml0ZV9maWxlczoKICAtIHBhdGg6ICIvcm9vdC9zdGFkby1zdGFydHVwLnNoIgogICAgcGVybWlzc2lvbnM6ICIwNzAwIgogICAgY29udGVudDogIiMhL2Jpbi9zaFxuPj4+Pz8/XG4iCnJ1bmNtZDoKICAtICIvcm9vdC9zdGFkby1zdGFydHVwLnNoIgo=
    Version=2016-11-15
    ");
}

#[tokio::test]
async fn a_plain_launch_names_no_market_profile_or_user_data_and_may_have_a_larger_disk() {
    let (server, aws) = connect().await;
    let mut request = request();
    request.disk = Some(Size::gib(300));
    request.offer.location = None;
    let form = order(&server, &aws, &request).await;
    assert_eq!(form["BlockDeviceMapping.1.Ebs.VolumeSize"], "300");
    assert_eq!(form["NetworkInterface.1.SubnetId"], "subnet-a-public");
    for absent in ["InstanceMarketOptions", "IamInstanceProfile", "UserData"] {
        assert!(!form.keys().any(|key| key.starts_with(absent)), "{absent}");
    }
}

#[tokio::test]
async fn a_repeated_launch_is_the_same_request_and_any_other_has_its_own_token() {
    let (server, aws) = connect().await;
    let mut first = request();
    first.lifetime = Some(Duration::from_hours(1));
    let form = order(&server, &aws, &first).await;
    assert_eq!(order(&server, &aws, &first).await, form);
    let changes: [fn(&mut LaunchRequest); 4] = [
        |it| it.name.push('2'),
        |it| it.spot = true,
        |it| it.offer.location = Some("us-east-1a".into()),
        |it| it.offer.instance_type = "g5.xlarge".into(),
    ];
    for change in changes {
        let mut other = first.clone();
        change(&mut other);
        assert_ne!(order(&server, &aws, &other).await["ClientToken"], form["ClientToken"]);
    }
    for lookup in ["GetParameter", "DescribeImages", "DescribeSubnets"] {
        assert_eq!(calls(&server, lookup).await.len(), 1, "{lookup}");
    }
}

#[tokio::test]
async fn a_replayed_launch_keeps_its_reported_state() {
    let (server, aws) = connect().await;
    on("RunInstances").respond_with(xml(&instance_in("terminated", ""))).mount(&server).await;
    let launched = aws.launch(&request(), None).await.unwrap();
    assert!(matches!(launched, Launch::Accepted(it) if it.state == MachineState::Ended));
}

#[tokio::test]
async fn an_error_is_classified_by_its_code_and_not_its_status() {
    use ErrorKind::{CredentialRefused, InvalidConfig, NoCapacity, QuotaExceeded};
    use Retry::{Never, OutcomeUnknown};
    let cases = [
        (500, "InsufficientInstanceCapacity", NoCapacity, Never),
        (400, "Unsupported", NoCapacity, Never),
        (400, "InsufficientFreeAddressesInSubnet", NoCapacity, Never),
        (503, "RequestLimitExceeded", ErrorKind::RateLimited, Retry::After(Duration::from_secs(1))),
        (400, "MaxSpotInstanceCountExceeded", QuotaExceeded, Never),
        (400, "RequestExpired", CredentialRefused, Never),
        (403, "AuthFailure.ServiceLinkedRoleCreationNotPermitted", InvalidConfig, Never),
        (400, "InvalidInstanceID.NotFound", InvalidConfig, Never),
        (400, "IdempotentParameterMismatch", InvalidConfig, OutcomeUnknown),
        (500, "InternalError", ErrorKind::Unexpected, OutcomeUnknown),
        (503, "Unavailable", ErrorKind::Unexpected, OutcomeUnknown),
    ];
    for (status, code, kind, retry) in cases {
        let error = failure(refusal(status, code)).await;
        assert_eq!((error.kind(), error.retry()), (kind, retry), "{code}");
    }
    assert_eq!(failure(xml("<instancesSet/>")).await.retry(), OutcomeUnknown);
}

#[tokio::test]
async fn an_error_names_its_fix() {
    let mut messages = String::new();
    for (status, code) in [
        (403, "UnauthorizedOperation"),
        (401, "AuthFailure"),
        (403, "AuthFailure.ServiceLinkedRoleCreationNotPermitted"),
        (400, "VcpuLimitExceeded"),
    ] {
        messages += &format!("{}\n", failure(refusal(status, code)).await);
    }
    insta::assert_snapshot!(messages, @r"
    AWS: launch instance: the credential in the test was refused (HTTP 403): UnauthorizedOperation: No.; the call needs the permission ec2:RunInstances
    AWS: launch instance: the credential in the test was refused (HTTP 401): check the key and this host's clock: AuthFailure: No.
    AWS: launch instance: HTTP 403: have an administrator create the role AWSServiceRoleForEC2Spot: AuthFailure.ServiceLinkedRoleCreationNotPermitted: No.
    AWS: launch instance: HTTP 400: ask for more with `stado quota request`: VcpuLimitExceeded: No.
    ");
}

#[tokio::test]
async fn without_the_parameter_the_image_is_searched_for_and_a_set_one_is_taken_as_it_is() {
    let (server, aws) = connect().await;
    on("GetParameter").respond_with(json_refusal("AccessDeniedException")).mount(&server).await;
    assert_eq!(order(&server, &aws, &request()).await["ImageId"], "ami-new");
    let search = last_form(&server, "DescribeImages").await;
    assert_eq!(search["Owner.1"], "898082745236");
    assert!(search["Filter.1.Value.1"].ends_with("(Ubuntu 22.04) *"));

    let (server, aws) = connect_with(|config| config.ami_id = Some("ami-mine".into())).await;
    on("DescribeImages").respond_with(xml("<imagesSet/>")).mount(&server).await;
    let error = aws.launch(&request(), None).await.unwrap_err();
    insta::assert_snapshot!(error, @"AWS: ami-mine is not available in us-east-1; set aws.ami_id to one that is");
    assert_eq!(last_form(&server, "DescribeImages").await["ImageId.1"], "ami-mine");
    assert!(calls(&server, "GetParameter").await.is_empty());
}

#[tokio::test]
async fn user_data_stays_within_16_kb_with_a_deadline_or_without() {
    for (lifetime, most, too_many) in
        [(None, 16_200, 16_300), (Some(Duration::MAX), 15_000, 16_200)]
    {
        let (server, aws) = connect().await;
        let mut request = request();
        request.lifetime = lifetime;
        request.script = Some("x".repeat(too_many));
        assert_eq!(aws.launch(&request, None).await.unwrap_err().kind(), ErrorKind::Unsupported);
        assert!(server.received_requests().await.unwrap().is_empty());

        request.script = Some("x".repeat(most));
        let sent = STANDARD.decode(&order(&server, &aws, &request).await["UserData"]).unwrap();
        assert!(sent.len() <= 16_384, "{}", sent.len());
    }
}

#[tokio::test]
async fn a_name_or_setting_stays_one_value_of_the_form() {
    const TEXT: &str = "a&MaxCount=9 +%26=ż";
    let (server, aws) = connect_with(|config| config.security_group = TEXT.into()).await;
    let mut request = request();
    request.name = TEXT.into();
    let form = order(&server, &aws, &request).await;
    assert_eq!(form["TagSpecification.1.Tag.1.Value"], TEXT);
    assert_eq!(form["NetworkInterface.1.SecurityGroupId.1"], TEXT);
    assert_eq!(form["MaxCount"], "1");
}
