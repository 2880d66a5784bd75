//! Tests of launches.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::json;
use stado_core::credential::Credential;
use stado_core::gpu_cloud::{Launch, LaunchRequest, MachineRef};
use stado_core::{ErrorKind, GpuCloud, Need, Retry, Size};
use stado_salad::{Priority, Salad};
use wiremock::ResponseTemplate;

use crate::{GROUPS, WORKER, answer, connect, group, on, problem, sent};

async fn request(salad: &Salad, instance_type: &str) -> LaunchRequest {
    let offers = salad.offers(&Need::default()).await.unwrap();
    let offer = offers.into_iter().find(|offer| offer.instance_type == instance_type);
    LaunchRequest::new("worker", offer.unwrap())
}

/// Text that barely compresses, and that contains words which Salad's firewall blocks.
fn script(bytes: usize) -> String {
    let noise = std::iter::successors(Some(1_u64), |n| Some(n.wrapping_mul(6364136223846793005)));
    let noise: Vec<u8> = noise.map(|n| (n >> 56) as u8).take(bytes / 4 * 3).collect();
    format!("ls /etc/ssh; curl x\n{}", BASE64_STANDARD.encode(noise))
}

#[tokio::test]
async fn a_node_is_one_replica_at_the_size_of_its_offer_behind_an_open_gateway() {
    let (server, salad) = connect(|config| {
        config.cpus = 8;
        config.priority = Priority::Batch;
        config.country_codes = vec!["US".into(), "ca".into()];
    })
    .await;
    on(&server, "POST", GROUPS, answer(group("pending", "no"))).await;
    for (name, instance_type, image) in
        [("gpu_node", "RTX 4090 (24 GB)", None), ("cpu_node", "cpu-5x7gb", Some("ghcr.io/me/app"))]
    {
        let mut request = request(&salad, instance_type).await;
        let login = Credential::new("the test").with_field("username", "me");
        request.registry_login = Some(login.with_field("password", "token"));
        request.image = image.map(Into::into);
        request.disk = image.map(|_| Size::gib(80));
        assert!(matches!(salad.launch(&request, None).await.unwrap(), Launch::Pending(_)));
        let mut body = sent(&server).await;
        body["container"]["environment_variables"] = json!("[the packed script]");
        let command = body["container"]["command"][2].as_str().unwrap();
        let before = command.split('"').next().unwrap();
        let after = command.splitn(3, '"').last();
        body["container"]["command"][2] =
            json!(format!("{before}[its variables]{}", after.unwrap()));
        insta::assert_snapshot!(name, format!("{body:#}"));
    }
}

#[tokio::test]
async fn the_default_image_follows_the_gpu_and_one_that_is_set_does_not() {
    for (setting, class, expected) in [
        (None, "nvidia-rtx-4090", "nvidia/cuda:12.0.1-runtime-ubuntu22.04"),
        (None, "nvidia-rtx-5000-16gb", "nvidia/cuda:12.0.1-runtime-ubuntu22.04"),
        (None, "nvidia-rtx-5090-32gb", "nvidia/cuda:12.8.1-runtime-ubuntu22.04"),
        (Some("team/app"), "nvidia-rtx-5090-32gb", "team/app"),
    ] {
        let (server, salad) = connect(|config| {
            if let Some(image) = setting {
                config.image = image.into();
            }
        })
        .await;
        on(&server, "POST", GROUPS, answer(group("pending", "no"))).await;
        let mut request = request(&salad, "RTX 4090 (24 GB)").await;
        request.offer.accelerator = Some(stado_core::Accelerator::new(class, Size::gib(24)));
        salad.launch(&request, None).await.unwrap();
        assert_eq!(sent(&server).await["container"]["image"], expected, "{class}");
    }
}

#[tokio::test]
async fn a_script_of_4_kb_keeps_within_the_limits_and_past_the_firewall() {
    let (server, salad) = connect(|_| {}).await;
    on(&server, "POST", GROUPS, answer(group("pending", "no"))).await;
    let mut request = request(&salad, "cpu-1x1gb").await;
    request.script = Some(script(4096));
    salad.launch(&request, None).await.unwrap();
    let body = sent(&server).await;
    let command = body["container"]["command"].as_array().unwrap();
    let variables = body["container"]["environment_variables"].as_object().unwrap();
    assert!(variables.len() > 4 && variables.keys().all(|name| name.starts_with("STADO_")));
    for text in command.iter().chain(variables.values()).map(|value| value.as_str().unwrap()) {
        assert!((1..=1000).contains(&text.len()), "{text}");
        assert!(!["\n", "/etc/ssh", "; curl"].iter().any(|words| text.contains(words)), "{text}");
    }
    assert_eq!(body.get("country_codes"), None);
}

#[tokio::test]
async fn what_salad_cannot_do_is_refused_with_the_reason_before_any_create() {
    let (server, salad) = connect(|_| {}).await;
    let usual = request(&salad, "cpu-1x1gb").await;
    let check = async |reason: &str, adjust: fn(&mut LaunchRequest)| {
        let mut request = usual.clone();
        adjust(&mut request);
        let error = salad.launch(&request, None).await.unwrap_err();
        assert!(error.kind() == ErrorKind::Unsupported && error.to_string().contains(reason));
    };
    check("on demand only", |request| request.spot = true).await;
    check("cannot reach each other", |request| request.cluster = true).await;
    check("cannot name a container group", |request| request.name = "Worker_1".into()).await;
    check("download the rest", |request| request.script = Some(script(100_000))).await;
    assert_eq!(server.received_requests().await.unwrap().len(), 1);
}

#[tokio::test]
async fn errors_are_classified_by_their_type() {
    let fields = json!({"errors": {"CountryCodes": ["zz is not valid"]}});
    let invalid = ResponseTemplate::new(400).set_body_json(fields);
    let edge = ResponseTemplate::new(403).set_body_string("error code: 1010");
    let never = Retry::Never;
    let unknown = Retry::OutcomeUnknown;
    for (response, kind, retry, words) in [
        (problem(400, "created_replicas_quota_exceeded"), ErrorKind::QuotaExceeded, never, "quota"),
        (problem(400, "no_credits_available"), ErrorKind::NoCredit, never, "no_credits"),
        (invalid, ErrorKind::InvalidConfig, never, "zz is not valid"),
        (ResponseTemplate::new(403), ErrorKind::CredentialRefused, never, "was refused"),
        (edge, ErrorKind::Unexpected, never, "not from Salad's API"),
        (problem(408, "connection_timeout"), ErrorKind::Unexpected, unknown, "408"),
        (ResponseTemplate::new(504), ErrorKind::Unexpected, unknown, "504"),
    ] {
        let (server, salad) = connect(|_| {}).await;
        on(&server, "POST", GROUPS, response).await;
        let error = salad.launch(&request(&salad, "cpu-1x1gb").await, None).await.unwrap_err();
        assert_eq!((error.kind(), error.retry()), (kind, retry), "{error}");
        assert!(error.to_string().contains(words), "{error}");
    }
}

#[tokio::test]
async fn a_group_of_the_same_name_is_not_adopted_unless_it_is_this_launchs() {
    let taken = answer(group("running", "running"));
    let unreadable = ResponseTemplate::new(500);
    for (read, retry) in [(taken, Retry::Never), (unreadable, Retry::OutcomeUnknown)] {
        let (server, salad) = connect(|_| {}).await;
        on(&server, "POST", GROUPS, problem(400, "name_conflict")).await;
        on(&server, "GET", WORKER, read).await;
        let error = salad.launch(&request(&salad, "cpu-1x1gb").await, None).await.unwrap_err();
        assert_eq!(error.retry(), retry, "{error}");
    }
}

#[tokio::test]
async fn a_start_that_is_refused_says_why_the_autostart_was_dropped() {
    let (server, salad) = connect(|_| {}).await;
    on(&server, "GET", WORKER, answer(group("stopped", "no"))).await;
    on(&server, "POST", &format!("{WORKER}/start"), problem(400, "replicas_quota_exceeded")).await;
    let request = request(&salad, "cpu-1x1gb").await;
    let error = salad.launch(&request, Some(&MachineRef::new("worker"))).await.unwrap_err();
    assert_eq!((error.kind(), error.retry()), (ErrorKind::QuotaExceeded, Retry::Never));
}
