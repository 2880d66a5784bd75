//! Tests of reading and listing machines.

use std::sync::Arc;

use stado_aws::{Aws, descriptor};
use stado_core::gpu_cloud::{Failure, Machine, MachineState};
use stado_core::{ErrorKind, GpuCloud};
use wiremock::ResponseTemplate;
use wiremock::matchers::body_string_contains;

use crate::{
    calls, config, connect, connect_with, described, fixture, header, last_form, machine, on,
    refusal, stored_key, xml,
};

async fn read(answer: ResponseTemplate) -> stado_core::Result<Option<Machine>> {
    let (server, aws) = connect().await;
    on("DescribeInstances").respond_with(answer).mount(&server).await;
    aws.get(&machine()).await
}

#[tokio::test]
async fn a_list_is_read_by_path_past_an_empty_page() {
    let (server, aws) = connect().await;
    let second = on("DescribeInstances").and(body_string_contains("NextToken=a%2B%3D"));
    second.respond_with(fixture("instances")).mount(&server).await;
    let first = xml("<reservationSet/><nextToken>a+=</nextToken>");
    on("DescribeInstances").respond_with(first).mount(&server).await;
    let line = |it: &Machine| {
        let Machine { name, state, instance_type, created_at, .. } = it;
        let ssh = it.ssh.as_ref().map(|ssh| format!("{}@{}", ssh.user, ssh.host));
        format!("{} {name:?} {state:?} {instance_type:?} {created_at:?} {ssh:?}\n", it.reference.id)
    };
    insta::assert_snapshot!(aws.list().await.unwrap().iter().map(line).collect::<String>(), @r#"
    i-0a1 "r&d worker" Running Some("g6.xlarge") Some(2026-12-01T08:30:00Z) Some("ubuntu@192.0.2.5")
    i-0a2 "" Stopped Some("t3.micro") None None
    i-0a3 "" Unknown None None None
    "#);
}

#[tokio::test]
async fn every_status_maps_to_its_state() {
    use MachineState::{Ended, Ending, Failed, Running, Starting, Stopped};
    const NO_STOCK: &str = "Server.InsufficientInstanceCapacity";
    let cases = [
        ("pending", "", Starting),
        ("running", "", Running),
        ("stopping", "", Stopped),
        ("stopped", "Server.SpotInstanceShutdown", Stopped),
        ("stopped", NO_STOCK, Stopped),
        ("shutting-down", "", Ending),
        ("terminated", "Server.SpotInstanceTermination", Ended),
        ("terminated", "Client.InstanceInitiatedShutdown", Ended),
        ("shutting-down", NO_STOCK, Failed(Failure::NoCapacity)),
        ("terminated", NO_STOCK, Failed(Failure::NoCapacity)),
        (
            "terminated",
            "Client.InternalError",
            Failed(Failure::Other("Client.InternalError".into())),
        ),
    ];
    for (word, reason, state) in cases {
        let machine = read(described(word, reason)).await.unwrap().unwrap();
        assert_eq!((machine.state, &*machine.word), (state, word), "{reason}");
    }
}

#[tokio::test]
async fn an_unknown_or_missing_status_is_undecidable_whatever_the_reason() {
    for (word, shown) in [("rebooting", "rebooting"), ("Running", "Running"), ("", "<none>")] {
        let machine = read(described(word, "Server.InternalError")).await.unwrap().unwrap();
        assert_eq!(
            machine.undecidable(descriptor()).unwrap(),
            format!(
                "EC2 instance i-0a1 returned unknown state {shown}; existence cannot be decided"
            )
        );
    }
}

#[tokio::test]
async fn only_the_not_found_of_the_instance_itself_reads_as_no_machine() {
    assert_eq!(read(refusal(400, "InvalidInstanceID.NotFound")).await.unwrap(), None);
    let other = "<reservationSet><item><instancesSet><item><instanceId>i-other</instanceId>\
                 </item></instancesSet></item></reservationSet>";
    let false_ones = [
        ResponseTemplate::new(404),
        refusal(404, "InvalidInstanceID.NotFound"),
        refusal(400, "InvalidInstanceID.Malformed"),
        refusal(400, "InvalidAMIID.NotFound"),
        refusal(400, "InvalidSubnetID.NotFound"),
        refusal(400, "InvalidGroup.NotFound"),
        refusal(400, "InvalidVolume.NotFound"),
        xml("<reservationSet/>"),
        xml(other),
    ];
    for (index, answer) in false_ones.into_iter().enumerate() {
        assert_ne!(read(answer).await.unwrap_err().kind(), ErrorKind::NotFound, "{index}");
    }
}

#[tokio::test]
async fn a_machine_is_read_in_its_own_region_after_the_setting_has_changed() {
    let (server, before) = connect_with(|config| config.region = " EU-West-1 ".into()).await;
    on("DescribeInstances").respond_with(described("running", "")).mount(&server).await;
    let reference = before.list().await.unwrap().remove(0).reference;
    let after = Aws::new(config(&server), Arc::new(stored_key())).unwrap();
    after.get(&reference).await.unwrap();
    let call = calls(&server, "DescribeInstances").await.pop().unwrap();
    assert_eq!(header(&call, "host"), "ec2.eu-west-1.amazonaws.com");
    assert!(header(&call, "authorization").contains("/eu-west-1/ec2/aws4_request"));
}

#[tokio::test]
async fn a_region_that_would_change_the_host_is_refused() {
    let (server, aws) = connect().await;
    for region in ["example.com/", "us-east-1.example.com#", "a@b", ""] {
        let mut config = config(&server);
        config.region = region.into();
        let error = Aws::new(config, Arc::new(stored_key())).unwrap_err();
        assert!(error.to_string().contains("aws.region"), "{error}");
        let error = aws.get(&machine().with_note("region", region)).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidConfig);
    }
    assert!(server.received_requests().await.unwrap().is_empty());
}

#[tokio::test]
async fn find_escapes_wildcards_and_matches_the_exact_name() {
    let (server, aws) = connect().await;
    on("DescribeInstances").respond_with(described("running", "")).mount(&server).await;
    assert_eq!(aws.find(r"w*k?\").await.unwrap(), []);
    for action in ["DescribeInstances", "DescribeVolumes"] {
        assert_eq!(last_form(&server, action).await["Filter.1.Value.1"], r"w\*k\?\\");
    }
}

#[tokio::test]
async fn a_throttled_read_is_tried_again() {
    let (server, aws) = connect().await;
    let throttled = refusal(503, "RequestLimitExceeded").insert_header("retry-after", "0");
    on("DescribeInstances").respond_with(throttled).up_to_n_times(1).mount(&server).await;
    on("DescribeInstances").respond_with(described("running", "")).mount(&server).await;
    assert_eq!(aws.list().await.unwrap().len(), 1);
}
