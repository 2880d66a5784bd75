//! Cudo's quirks. The behaviour that all adapters share is tested in `conformance`.

#![allow(clippy::unwrap_used)]

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use stado_core::credential::Credential;
use stado_core::gpu_cloud::{Failure, LaunchRequest, MachineRef, MachineState, Release};
use stado_core::settings::ProviderSettings;
use stado_core::{ErrorKind, GpuCloud, Money, Need, Offer, Retry, Size, Stock, gpus};
use stado_cudo::{Config, Cudo, descriptor};
use testkit::{answer, requests};
use wiremock::matchers::{header, path};
use wiremock::{Mock, MockServer, ResponseTemplate};

const CREATE: &str = "projects/lab/vm";
const LIST: &str = "projects/lab/vms";
const READ: &str = "projects/lab/vms/worker-1";
const TERMINATE: &str = "projects/lab/vms/worker-1/terminate";
const TYPES: &str = "vms/machine-types";

fn fixture(name: &str) -> Value {
    testkit::fixture("cudo", name)
}

fn config() -> Config {
    Config::new("lab", "se-stockholm-1", "ubuntu-2204", 8, 32)
}

/// An adapter, and a server that gives these answers to authorized calls.
async fn connect<const N: usize>(
    mut config: Config,
    answers: [(&str, ResponseTemplate); N],
) -> (MockServer, Cudo) {
    let server = MockServer::start().await;
    for (route, answer) in answers {
        let call = Mock::given(path(format!("/v1/{route}")));
        let call = call.and(header("authorization", "Bearer secret-key"));
        call.respond_with(answer).mount(&server).await;
    }
    let added = std::mem::take(&mut config.common.offers);
    config.common = testkit::settings(&server.uri());
    config.common.offers = added;
    (server, Cudo::new(config, Arc::new(Credential::api_key("secret-key"))).unwrap())
}

fn refusal(status: u16, code: u16, message: &str) -> ResponseTemplate {
    answer(status, json!({"code": code, "message": message, "details": []}))
}

fn created() -> (&'static str, ResponseTemplate) {
    (CREATE, answer(200, json!({"id": "worker-1"})))
}

fn machine_in(state: Value) -> ResponseTemplate {
    let mut body = fixture("vm");
    body["VM"]["state"] = state;
    answer(200, body)
}

fn request() -> LaunchRequest {
    LaunchRequest::new("worker-1", gpus::RTX_A6000.offer("ice-lake-rtx-a6000", 1))
}

fn worker() -> MachineRef {
    MachineRef::new("worker-1")
}

async fn sent(request: &LaunchRequest) -> Value {
    let (server, cudo) = connect(config(), [created()]).await;
    cudo.launch(request, None).await.unwrap();
    server.received_requests().await.unwrap()[0].body_json().unwrap()
}

async fn offers(config: Config, types: Value, need: &Need) -> stado_core::Result<Vec<Offer>> {
    let (_server, cudo) = connect(config, [(TYPES, answer(200, types))]).await;
    cudo.offers(need).await
}

#[tokio::test]
async fn a_launch_sends_the_name_as_the_id_and_the_lifetime_as_the_deadline() {
    let (server, cudo) = connect(config(), [created()]).await;
    let mut request = request();
    request.script = Some("#!/bin/sh\necho hello\n".into());
    request.ssh_public_key = Some("ssh-ed25519 AAAA".into());
    request.lifetime = Some(Duration::from_hours(2));
    request.disk = Some(Size::gib(150));
    assert_eq!(cudo.launch(&request, None).await.unwrap(), request.accepted(worker()));
    insta::assert_snapshot!(requests(&server).await, @r##"
    POST /v1/projects/lab/vm {
      "bootDisk": {
        "sizeGib": 150
      },
      "bootDiskImageId": "ubuntu-2204",
      "customSshKeys": [
        "ssh-ed25519 AAAA"
      ],
      "dataCenterId": "se-stockholm-1",
      "gpus": 1,
      "machineType": "ice-lake-rtx-a6000",
      "memoryGib": 32,
      "sshKeySource": "SSH_KEY_SOURCE_NONE",
      "startScript": "#!/bin/sh\necho hello\n",
      "ttl": "7200s",
      "vcpus": 8,
      "vmId": "worker-1"
    }
    "##);
}

#[tokio::test]
async fn a_deadline_is_never_early_or_zero_and_comes_only_with_a_lifetime() {
    for (lifetime, ttl) in [
        (None, None),
        (Some(Duration::ZERO), Some("1s")),
        (Some(Duration::from_millis(60_001)), Some("61s")),
        (Some(Duration::MAX), None),
    ] {
        let mut request = request();
        request.lifetime = lifetime;
        assert_eq!(sent(&request).await["ttl"].as_str(), ttl);
    }
}

#[tokio::test]
async fn an_offer_with_a_size_of_its_own_is_ordered_at_that_size() {
    let offer = gpus::H100.offer("sapphire-rapids-h100", 4).with_host(48, 192);
    let body = sent(&LaunchRequest::new("worker-1", offer)).await;
    assert_eq!(json!([body["gpus"], body["vcpus"], body["memoryGib"]]), json!([4, 48, 192]));
}

#[tokio::test]
async fn a_name_that_cannot_be_an_id_is_refused_before_any_call() {
    let (server, cudo) = connect(config(), []).await;
    for name in ["", "1st", "Worker", "worker-", "a/b", &"n".repeat(64)] {
        let error = cudo.launch(&LaunchRequest::new(name, request().offer), None).await;
        assert_eq!(error.unwrap_err().kind(), ErrorKind::Unsupported, "{name}");
    }
    assert_eq!(requests(&server).await, "");
}

#[tokio::test]
async fn launch_errors_are_classified_in_both_formats() {
    use ErrorKind::*;
    let named = |code, status, message| {
        answer(code, json!({"code": code, "status": status, "message": message}))
    };
    let exhausted = |detail| {
        let details = json!([{"@type": format!("type.googleapis.com/google.rpc.{detail}")}]);
        answer(429, json!({"code": 8, "message": "Exhausted", "details": details}))
    };
    for (refused, kind) in [
        (refusal(400, 3, "There are no hosts available for your machine"), NoCapacity),
        (refusal(400, 3, "Invalid vCPU count"), InvalidConfig),
        (refusal(400, 9, "No address is left in the network"), NoCapacity),
        (named(400, "FAILED_PRECONDITION", "The billing account is suspended"), NoCredit),
        (refusal(404, 5, "Image not found"), InvalidConfig),
        (named(429, "RESOURCE_EXHAUSTED", "Exhausted"), NoCapacity),
        (exhausted("QuotaFailure"), QuotaExceeded),
        (exhausted("RetryInfo"), RateLimited),
        (refusal(429, 8, "Exhausted").insert_header("retry-after", "3"), RateLimited),
        (ResponseTemplate::new(429), RateLimited),
        (named(401, "UNAUTHENTICATED", "No"), CredentialRefused),
        (refusal(403, 7, "No"), CredentialRefused),
    ] {
        let (_server, cudo) = connect(config(), [(CREATE, refused)]).await;
        let error = cudo.launch(&request(), None).await.unwrap_err();
        assert_eq!(error.kind(), kind, "{error}");
        assert_ne!(error.retry(), Retry::OutcomeUnknown, "{error}");
    }
}

#[tokio::test]
async fn a_taken_name_or_an_answer_without_ours_leaves_the_outcome_unknown() {
    for answered in [refusal(409, 6, "Exists"), answer(200, json!({"id": ""}))] {
        let (server, cudo) = connect(config(), [(CREATE, answered)]).await;
        let error = cudo.launch(&request(), None).await.unwrap_err();
        assert_eq!(error.retry(), Retry::OutcomeUnknown, "{error}");
        assert_eq!(server.received_requests().await.unwrap().len(), 1);
    }
}

fn a6000(offers: Vec<stado_core::Offer>) -> stado_core::Offer {
    offers.into_iter().find(|offer| offer.instance_type == "ice-lake-rtx-a6000").unwrap()
}

#[test]
fn the_settings_size_and_price_the_declared_offers() {
    let first = |vcpus: u32, memory_gib: u32| {
        let mut settings = ProviderSettings::default();
        settings.values.insert("vcpus".into(), json!(vcpus));
        settings.values.insert("memory_gib".into(), json!(memory_gib));
        let offer = a6000(settings.offers(descriptor()).unwrap());
        (offer.cpus.unwrap(), offer.memory.unwrap(), offer.price.unwrap().as_micros())
    };
    assert_eq!(first(2, 4), (2, Size::gib(4), 469_800));
    assert_eq!(first(4, 8), (4, Size::gib(8), 489_600));
    assert_eq!(first(2, 16), (2, Size::gib(16), 529_200));
}

#[test]
fn a_setting_that_is_blank_zero_or_no_id_is_named() {
    for (config, setting) in [
        (Config::new("..", "here", "image", 2, 4), "cudo.project_id"),
        (Config::new("lab", " ", "image", 2, 4), "cudo.data_center"),
        (Config::new("lab", "here", "", 2, 4), "cudo.image_id"),
        (Config::new("lab", "here", "image", 0, 4), "cudo.vcpus"),
        (Config::new("lab", "here", "image", 2, 0), "cudo.memory_gib"),
    ] {
        let error = Cudo::new(config, Arc::new(Credential::api_key("key"))).unwrap_err();
        assert!(error.to_string().contains(setting), "{error}");
    }
}

#[tokio::test]
async fn a_quote_adds_up_the_parts_in_the_configured_data_centre() {
    let mut config = config();
    config.common.offers = vec![gpus::RTX_A6000.offer("ice-lake-rtx-a6000", 2)];
    let (server, cudo) = connect(config, [(TYPES, answer(200, fixture("machine-types")))]).await;
    let mut need = Need::default();
    need.disk = Size::gib(140);
    let offers = cudo.offers(&need).await.unwrap();
    let stocked = offers.iter().filter(|offer| offer.stock != Stock::SoldOut);
    let quotes: Vec<_> = stocked.map(|it| (it.gpus, it.cpus, it.price, &it.price_date)).collect();
    // 0.50 a GPU, 8 × 0.002, 32 × 0.003, 200 × 0.0001 and 0.004.
    let quote = |gpus, micros| (gpus, Some(8), Some(Money::micros(micros)), &None);
    assert_eq!(quotes, [quote(1, 636_000), quote(2, 1_136_000)]);
    insta::assert_snapshot!(requests(&server).await, @"GET /v1/vms/machine-types?projectId=lab");
}

#[tokio::test]
async fn a_type_is_sold_out_when_any_part_runs_short() {
    for (field, free, stock) in [
        ("maxGpuFree", json!(0), Stock::SoldOut),
        ("maxVcpuFree", json!(7), Stock::SoldOut),
        ("maxMemoryGibFree", json!(31), Stock::SoldOut),
        ("maxStorageGibFree", json!(99), Stock::SoldOut),
        ("maxStorageGibFree", json!(100), Stock::Available),
        ("maxGpuFree", Value::Null, Stock::Unknown),
    ] {
        let mut types = fixture("machine-types");
        types["machineTypes"][1][field] = free;
        assert_eq!(a6000(offers(config(), types, &Need::default()).await.unwrap()).stock, stock);
    }
}

#[tokio::test]
async fn an_unreadable_part_of_a_price_keeps_the_estimate() {
    let mut types = fixture("machine-types");
    types["machineTypes"][1]["gpuPriceHr"] = json!({"value": ""});
    let offer = a6000(offers(config(), types, &Need::default()).await.unwrap());
    assert_eq!(offer.price, Some(Money::micros(608_400)));
    assert_eq!((offer.price_date.as_deref(), offer.stock), (Some("undated"), Stock::Available));
}

#[tokio::test]
async fn settings_under_which_nothing_is_sold_are_an_error_with_the_fix() {
    let mut errors = String::new();
    for (place, vcpus, memory_gib) in [
        ("se-stokholm-1", 8, 32),
        ("za-centurion-1", 8, 32),
        ("se-stockholm-1", 16, 32),
        ("se-stockholm-1", 4, 32),
    ] {
        let config = Config::new("lab", place, "image", vcpus, memory_gib);
        let error = offers(config, fixture("machine-types"), &Need::default()).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidConfig);
        errors += &format!("{error}\n");
    }
    insta::assert_snapshot!(errors, @r"
    Cudo Compute: `se-stokholm-1` has no machine types; set cudo.data_center to one of ca-montreal-3, se-stockholm-1, za-centurion-1
    Cudo Compute: za-centurion-1 has only next-generation; add one to cudo.offers, or change cudo.data_center
    Cudo Compute: change cudo.vcpus or cudo.memory_gib: in se-stockholm-1, ice-lake-rtx-a6000 takes at most 12 vCPUs a GPU
    Cudo Compute: change cudo.vcpus or cudo.memory_gib: in se-stockholm-1, ice-lake-rtx-a6000 takes at least 0.25 vCPUs a GiB
    ");
}

#[tokio::test]
async fn a_machine_is_read_with_its_type_price_age_and_address() {
    let (_server, cudo) = connect(config(), [(READ, answer(200, fixture("vm")))]).await;
    let machine = cudo.get(&worker()).await.unwrap().unwrap();
    assert_eq!((machine.reference, &*machine.name), (worker(), "worker-1"));
    assert_eq!(machine.instance_type.unwrap(), "ice-lake-rtx-a6000");
    assert_eq!(machine.price, Some(Money::micros(626_000)));
    assert_eq!(machine.created_at.unwrap().to_string(), "2026-03-01T12:00:00Z");
    let ssh = machine.ssh.unwrap();
    assert_eq!((&*ssh.user, &*ssh.host), ("root", "203.0.113.7"));
}

#[tokio::test]
async fn every_status_maps_to_its_state() {
    use MachineState::*;
    let placed = [
        ("PENDING CLONING STARTING RECREATING", Starting),
        ("ACTIVE MIGRATING HOTPLUGGING RESIZING RESIZING_DISK", Running),
        ("CREATING_SNAPSHOT DELETING_SNAPSHOT REVERTING_SNAPSHOT", Running),
        ("STOPPING STOPPED SUSPENDING SUSPENDED", Stopped),
        ("FAILED", Failed(Failure::Other("Cudo reports it as FAILED".into()))),
        ("DELETING", Ending),
        ("DELETED", Ended),
        ("UNKNOWN runn", Unknown),
    ];
    let words = placed.iter().flat_map(|(words, state)| words.split(' ').map(move |w| (w, state)));
    let (mut vms, mut states): (Vec<_>, Vec<_>) =
        words.map(|(word, state)| (json!({"id": "a", "state": word}), state.clone())).unzip();
    vms.push(json!({"id": "a", "shortState": "runn", "createTime": "", "price": null}));
    states.push(Unknown);
    let (_server, cudo) = connect(config(), [(LIST, answer(200, json!({"VMs": vms})))]).await;
    assert_eq!(Vec::from_iter(cudo.list().await.unwrap().into_iter().map(|it| it.state)), states);
}

#[tokio::test]
async fn only_an_empty_object_is_a_list_without_its_array() {
    let (_server, cudo) = connect(config(), [(LIST, answer(200, json!({})))]).await;
    assert_eq!(cudo.list().await.unwrap(), []);
    let renamed = json!({"vms": [{"id": "worker-1"}]});
    let (_server, cudo) = connect(config(), [(LIST, answer(200, renamed))]).await;
    insta::assert_snapshot!(cudo.list().await.unwrap_err(), @"Cudo Compute: list machines: HTTP 200: the answer could not be read: missing field `VMs`");
}

#[tokio::test]
async fn a_machine_is_missing_only_if_the_list_lacks_it_too() {
    let named = || answer(404, json!({"code": 404, "status": "NOT_FOUND", "message": "No"}));
    for missing in [refusal(404, 5, "No"), named()] {
        let answers = [(READ, missing), (LIST, answer(200, json!({"VMs": []})))];
        let (_server, cudo) = connect(config(), answers).await;
        assert_eq!(cudo.get(&worker()).await.unwrap(), None);
    }
    let listed = answer(200, json!({"VMs": [fixture("vm")["VM"]]}));
    let (_server, cudo) = connect(config(), [(READ, named()), (LIST, listed)]).await;
    assert_eq!(cudo.get(&worker()).await.unwrap().unwrap().state, MachineState::Running);
}

#[tokio::test]
async fn a_project_that_the_key_cannot_see_is_not_a_released_machine() {
    let hidden = [READ, LIST, TERMINATE].map(|route| (route, refusal(404, 5, "Not found")));
    let (_server, cudo) = connect(config(), hidden).await;
    let error = cudo.get(&worker()).await.unwrap_err();
    assert!(error.to_string().contains("check cudo.project_id"), "{error}");
    cudo.release(&worker()).await.unwrap_err();
}

#[tokio::test]
async fn a_stopped_machine_is_terminated() {
    let answers = [(READ, machine_in(json!("STOPPED"))), (TERMINATE, answer(200, json!({})))];
    let (server, cudo) = connect(config(), answers).await;
    assert_eq!(cudo.release(&worker()).await.unwrap(), Release::Pending(worker()));
    insta::assert_snapshot!(requests(&server).await, @r"
    GET /v1/projects/lab/vms/worker-1
    POST /v1/projects/lab/vms/worker-1/terminate {}
    ");
}

#[tokio::test]
async fn a_refused_release_is_pending_only_while_the_machine_boots() {
    for (state, release) in [("STARTING", Some(Release::Pending(worker()))), ("ACTIVE", None)] {
        let answers = [(READ, machine_in(json!(state))), (TERMINATE, refusal(400, 9, "Not now"))];
        let (_server, cudo) = connect(config(), answers).await;
        assert_eq!(cudo.release(&worker()).await.ok(), release);
    }
}
