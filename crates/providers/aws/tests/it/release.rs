//! Tests of releases.

use stado_core::gpu_cloud::{MachineRef, MachineState, Release};
use stado_core::{ErrorKind, GpuCloud};
use wiremock::ResponseTemplate;

use crate::{ID, calls, connect, described, last_form, machine, on, refusal, set, xml};

const OURS: &str = "<item><key>stado-root-volume</key><value>true</value></item>";

fn terminated_to(word: &str) -> ResponseTemplate {
    let change = format!(
        "<instanceId>{ID}</instanceId><currentState><name>{word}</name></currentState>\
         <previousState><name>running</name></previousState>"
    );
    set("instancesSet", &[change])
}

fn volume(status: &str, tags: &str) -> ResponseTemplate {
    let volume = format!(
        "<volumeId>vol-1</volumeId><status>{status}</status>\
         <tagSet><item><key>Name</key><value>worker</value></item>{tags}</tagSet>"
    );
    set("volumeSet", &[volume])
}

/// The results of two releases in a row, and how often they asked EC2 to terminate.
async fn releases(
    read: ResponseTemplate,
    terminate: ResponseTemplate,
) -> ([&'static str; 2], usize) {
    let (server, aws) = connect().await;
    on("DescribeInstances").respond_with(read).mount(&server).await;
    on("TerminateInstances").respond_with(terminate).mount(&server).await;
    let (mut reference, mut said) = (machine(), ["error"; 2]);
    for word in &mut said {
        match aws.release(&reference).await {
            Ok(Release::Pending(next)) => (reference, *word) = (next, "pending"),
            Ok(Release::Gone) => *word = "gone",
            Err(_) => {}
        }
    }
    (said, calls(&server, "TerminateInstances").await.len())
}

#[tokio::test]
async fn a_release_is_gone_only_when_ec2_confirms_it() {
    let ending = || terminated_to("shutting-down");
    let missing = || refusal(400, "InvalidInstanceID.NotFound");
    let silent = || xml("<reservationSet/>");
    let running = || described("running", "");
    let cases = [
        (described("stopped", ""), ending(), ["pending"; 2], 2),
        (described("shutting-down", ""), ending(), ["pending"; 2], 0),
        (described("terminated", ""), ending(), ["pending", "gone"], 0),
        (missing(), ending(), ["gone"; 2], 0),
        (running(), missing(), ["pending"; 2], 2),
        (running(), refusal(400, "OperationNotPermitted"), ["error"; 2], 2),
        (silent(), missing(), ["gone"; 2], 2),
        (silent(), terminated_to("terminated"), ["pending", "gone"], 2),
        (ResponseTemplate::new(404), ResponseTemplate::new(404), ["error"; 2], 2),
    ];
    let checks =
        cases.into_iter().enumerate().map(async |(index, (read, terminate, said, calls))| {
            assert_eq!(releases(read, terminate).await, (said, calls), "case {index}");
        });
    futures_util::future::join_all(checks).await;
}

#[tokio::test]
async fn a_volume_is_a_leftover_only_if_it_is_ours_and_its_machine_has_ended() {
    for (word, volumes, expected) in [
        ("terminated", volume("available", OURS), true),
        ("pending", volume("available", OURS), false),
        ("terminated", volume("available", ""), false),
        ("terminated", volume("in-use", OURS), false),
    ] {
        let (server, aws) = connect().await;
        on("DescribeInstances").respond_with(described(word, "")).mount(&server).await;
        on("DescribeVolumes").respond_with(volumes).mount(&server).await;
        let leftover = aws.list().await.unwrap().into_iter().find(|it| it.reference.id == "vol-1");
        let leftover = leftover.map(|it| (it.name, it.state));
        assert_eq!(leftover, expected.then(|| ("worker".into(), MachineState::Ended)), "{word}");
    }
}

#[tokio::test]
async fn a_list_without_its_volumes_is_an_error_that_names_the_permission() {
    let (server, aws) = connect().await;
    on("DescribeInstances").respond_with(described("running", "")).mount(&server).await;
    on("DescribeVolumes").respond_with(refusal(403, "UnauthorizedOperation")).mount(&server).await;
    assert!(aws.list().await.unwrap_err().to_string().ends_with("permission ec2:DescribeVolumes"));
}

#[tokio::test]
async fn no_volume_is_deleted_but_a_detached_one_of_ours() {
    let leftover = MachineRef::new("vol-1");
    let pending = Ok(Release::Pending(leftover.clone()));
    for (read, expected, deleted) in [
        (volume("available", OURS), pending.clone(), true),
        (volume("deleting", OURS), pending, false),
        (volume("in-use", OURS), Err(ErrorKind::Unsupported), false),
        (volume("available", ""), Err(ErrorKind::Unsupported), false),
        (refusal(400, "InvalidVolume.NotFound"), Ok(Release::Gone), false),
    ] {
        let (server, aws) = connect().await;
        on("DescribeVolumes").respond_with(read).mount(&server).await;
        on("DeleteVolume").respond_with(xml("")).expect(u64::from(deleted)).mount(&server).await;
        assert_eq!(aws.release(&leftover).await.map_err(|error| error.kind()), expected);
        if deleted {
            assert_eq!(last_form(&server, "DeleteVolume").await["VolumeId"], "vol-1");
        }
    }
}
