//! Vast.ai's quirks. The behaviour that all adapters share is tested in `conformance`.

#![allow(clippy::unwrap_used)]

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use stado_core::container::{self, Entrance};
use stado_core::credential::Credential;
use stado_core::gpu_cloud::{Failure, LaunchRequest, MachineRef, MachineState, Release};
use stado_core::settings::ProviderSettings;
use stado_core::{ErrorKind, GpuCloud, Money, Need, Retry, Size, Stock, ladder};
use stado_vast_rental::{Config, VastRental, descriptor};
use wiremock::matchers::{header, method, path};
use wiremock::{Mock, MockServer, ResponseTemplate};

const SEARCH: &str = "POST v0/bundles/";

/// A server that gives each authorized call, written as [`SEARCH`] is, its status and body.
async fn connect<const N: usize>(answers: [(&str, u16, Value); N]) -> (MockServer, VastRental) {
    let server = MockServer::start().await;
    for (call, status, body) in answers {
        on(&server, call, ResponseTemplate::new(status).set_body_json(body)).await;
    }
    let mut config = Config::new("ubuntu:22.04");
    config.common = testkit::settings(&server.uri());
    (server, VastRental::new(config, Arc::new(Credential::api_key("secret-key"))).unwrap())
}

async fn on(server: &MockServer, call: &str, answer: ResponseTemplate) {
    let (verb, route) = call.split_once(' ').unwrap();
    let mock = Mock::given(method(verb)).and(path(format!("/api/{route}")));
    mock.and(header("authorization", "Bearer secret-key")).respond_with(answer).mount(server).await;
}

/// Asks at these prices, with the ids 1, 2 and so on.
fn asks(prices: &[f64]) -> Value {
    let ask = |(price, id)| json!({"id": id, "machine_id": id, "dph_total": price});
    json!({"offers": Vec::from_iter(prices.iter().zip(1..).map(ask))})
}

async fn count_of_calls(server: &MockServer) -> usize {
    server.received_requests().await.unwrap().len()
}

fn request() -> LaunchRequest {
    LaunchRequest::new("worker", descriptor().offers[0].clone())
}

fn login(password: &str) -> Option<Credential> {
    Some(
        Credential::new("the test")
            .with_field("username", "puller")
            .with_field("password", password),
    )
}

/// A need that only the B200 covers.
fn one_rung() -> Need {
    Need::vram(Size::gib(180))
}

#[tokio::test]
async fn a_launch_searches_for_what_was_needed_and_accepts_the_cheapest() {
    let rented = json!({"success": true, "new_contract": 101});
    let (server, vast) =
        connect([(SEARCH, 200, asks(&[4.2, 4.1])), ("PUT v0/asks/2/", 200, rented)]).await;
    let mut need = one_rung();
    need.cpus = 8;
    need.memory = Size::gib(32);
    need.disk = Size::gib(178);
    let offers = vast.offers(&need).await.unwrap();
    let mut request = LaunchRequest::new("worker", ladder::rungs(&offers, &need)[0].clone());
    request.image = Some("ghcr.io/team/app".into());
    request.registry_login = login("token");
    request.disk = need.boot_disk();
    vast.launch(&request, None).await.unwrap();

    let requests = server.received_requests().await.unwrap();
    let [mut quote, search, mut accept] =
        [0, 1, 2].map(|n| requests[n].body_json::<Value>().unwrap());
    assert_eq!(std::mem::replace(&mut quote["limit"], search["limit"].clone()), 1);
    assert_eq!(quote, search);
    assert_eq!(accept["args"].take(), json!(["-c", container::script(&request, Entrance::Tcp)]));
    insta::assert_snapshot!(format!("{search:#}\n{accept:#}"));
}

#[tokio::test]
async fn a_price_far_above_the_quote_is_not_accepted_and_becomes_the_next_quote() {
    let (server, vast) = connect([(SEARCH, 200, asks(&[4.0]))]).await;
    let quote =
        async || ladder::rungs(&vast.offers(&one_rung()).await.unwrap(), &one_rung())[0].clone();
    let request = LaunchRequest::new("worker", quote().await);
    server.reset().await;
    on(&server, SEARCH, ResponseTemplate::new(200).set_body_json(asks(&[5.01]))).await;
    let error = vast.launch(&request, None).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::NoCapacity);
    assert!(error.to_string().contains("quoted at $4.00 and now costs $5.01"), "{error}");
    assert_eq!((quote().await.price, count_of_calls(&server).await), (Some(Money::cents(501)), 1));
}

#[tokio::test]
async fn a_running_host_is_excluded_only_if_its_boot_failed() {
    let running = json!({"id": 101, "machine_id": 1, "actual_status": "running"});
    let rented = json!({"success": true, "new_contract": 102});
    let idle = MachineRef::new("101");
    for (released, price) in
        [(idle.clone(), 100), (idle.with_note(MachineRef::FAILED_BOOT, ""), 200)]
    {
        let (_server, vast) = connect([
            ("GET v0/instances/101/", 200, json!({"instances": running})),
            ("DELETE v0/instances/101/", 200, json!({"success": true})),
            (SEARCH, 200, asks(&[1.0, 2.0])),
            ("PUT v0/asks/1/", 200, rented.clone()),
            ("PUT v0/asks/2/", 200, rented.clone()),
        ])
        .await;
        vast.release(&released).await.unwrap();
        let launch = vast.launch(&request(), None).await.unwrap();
        let stado_core::gpu_cloud::Launch::Accepted(machine) = launch else { panic!("{launch:?}") };
        assert_eq!(machine.price, Some(stado_core::Money::cents(price)));
    }
}

#[tokio::test]
async fn an_empty_search_is_sold_out_and_is_not_repeated_at_once() {
    let (server, vast) = connect([(SEARCH, 200, asks(&[]))]).await;
    for _ in 0..2 {
        let offers = vast.offers(&one_rung()).await.unwrap();
        assert_eq!(ladder::rungs(&offers, &one_rung())[0].stock, Stock::SoldOut);
    }
    assert_eq!(count_of_calls(&server).await, 1);
}

#[tokio::test]
async fn a_spent_search_allowance_stops_searches_and_nothing_else() {
    let spent = json!({"error": "search_quota_exceeded", "retry_after": 7200, "remaining": 0});
    let (server, vast) =
        connect([(SEARCH, 429, spent), ("GET v0/instances/101/", 200, json!({"instances": null}))])
            .await;
    let errors = [
        vast.offers(&one_rung()).await.unwrap_err(),
        vast.launch(&request(), None).await.unwrap_err(),
    ];
    for error in errors {
        assert_eq!(error.kind(), ErrorKind::RateLimited);
        assert!(matches!(error.retry(), Retry::After(wait) if wait > Duration::from_hours(1)));
    }
    assert_eq!(count_of_calls(&server).await, 1);
    assert_eq!(vast.release(&MachineRef::new("101")).await.unwrap(), Release::Gone);
}

#[tokio::test]
async fn a_taken_offer_is_no_capacity_and_an_unclear_response_tries_no_other() {
    let taken = (ErrorKind::NoCapacity, Retry::Never, 3);
    let unknown = (ErrorKind::Unexpected, Retry::OutcomeUnknown, 2);
    for (status, body, expected) in [
        (410, json!({"error": "no_such_ask"}), taken),
        (404, json!({"error": "invalid_args", "msg": "error 404: no_such_ask 1"}), taken),
        (200, json!({"success": false, "error": "no_such_ask"}), taken),
        (200, json!({"success": false}), unknown),
        (200, json!({"success": false, "new_contract": 101}), unknown),
        (403, json!({"msg": "host"}), (ErrorKind::CredentialRefused, Retry::Never, 2)),
    ] {
        let (server, vast) = connect([
            (SEARCH, 200, asks(&[0.3, 0.4])),
            ("PUT v0/asks/1/", status, body.clone()),
            ("PUT v0/asks/2/", status, body),
        ])
        .await;
        let error = vast.launch(&request(), None).await.unwrap_err();
        assert_eq!(
            (error.kind(), error.retry(), count_of_calls(&server).await),
            expected,
            "{error}"
        );
    }
}

#[tokio::test]
async fn an_unsupported_request_is_refused_before_any_call() {
    let (server, vast) = connect([]).await;
    let mut long = request();
    let mut spaced = request();
    long.script = Some("#".repeat(15_000));
    spaced.registry_login = login("hidden -u other");
    for (request, cause) in [(long, "16,384"), (spaced, "one word")] {
        let error = vast.launch(&request, None).await.unwrap_err().to_string();
        assert!(error.contains(cause) && !error.contains("hidden"), "{error}");
    }
    assert_eq!(count_of_calls(&server).await, 0);
}

#[tokio::test]
async fn a_list_with_absent_null_and_new_fields_parses() {
    let page = testkit::fixture("vast-rental", "instances");
    let (_server, vast) = connect([("GET v1/instances/", 200, page)]).await;
    let lines = vast.list().await.unwrap().into_iter().map(|machine| format!("{machine:?}\n"));
    insta::assert_snapshot!(lines.collect::<String>());
}

#[tokio::test]
async fn the_state_depends_on_what_the_instance_is_meant_to_do() {
    let failed = |words: &str| MachineState::Failed(Failure::Other(words.into()));
    for (actual, intended, message, state) in [
        ("created", "running", "", MachineState::Starting),
        (
            "created",
            "running",
            "OCI runtime create failed",
            failed("created: OCI runtime create failed"),
        ),
        ("loading", "running", "0a1b: Pull complete", MachineState::Starting),
        ("loading", "running", "manifest unknown", failed("loading: manifest unknown")),
        ("loading", "stopped", "No disk.", failed("loading: No disk.")),
        ("", "stopped", "", failed("it was stopped before it started")),
        ("rebooting", "running", "", MachineState::Running),
        ("frozen", "running", "", MachineState::Stopped),
        ("exited", "stopped", "", MachineState::Stopped),
        ("exited", "running", "", failed("exited")),
        ("unknown", "running", "", failed("unknown")),
        ("offline", "running", "", failed("offline")),
    ] {
        let instance = json!({"id": 101, "actual_status": actual, "intended_status": intended, "status_msg": message});
        let (_server, vast) =
            connect([("GET v0/instances/101/", 200, json!({"instances": instance}))]).await;
        assert_eq!(vast.get(&MachineRef::new("101")).await.unwrap().unwrap().state, state);
    }
}

#[tokio::test]
async fn only_a_404_that_names_the_instance_as_missing_is_gone() {
    for (status, body, outcome) in [
        (404, json!({"error": "no_such_instance"}), Ok(Release::Gone)),
        (404, json!({"error": "not_found"}), Ok(Release::Gone)),
        (404, json!({"error": "auth_error"}), Err(ErrorKind::CredentialRefused)),
        (404, json!("Not Found"), Err(ErrorKind::Unexpected)),
        (308, Value::Null, Err(ErrorKind::Unexpected)),
        (200, json!({"success": false}), Err(ErrorKind::Unexpected)),
    ] {
        let (_server, vast) = connect([("DELETE v0/instances/101/", status, body)]).await;
        assert_eq!(
            vast.release(&MachineRef::new("101")).await.map_err(|error| error.kind()),
            outcome
        );
    }
}

#[tokio::test]
async fn the_log_is_fetched_without_the_key_once_it_is_uploaded() {
    let link = json!({"success": true, "result_url": "https://files.example/logs/a.log?sig=1"});
    let (server, vast) = connect([("PUT v0/instances/request_logs/101/", 200, link)]).await;
    let file = || Mock::given(path("/logs/a.log"));
    file().respond_with(ResponseTemplate::new(403)).up_to_n_times(1).mount(&server).await;
    file()
        .respond_with(ResponseTemplate::new(200).set_body_string("pulled\n"))
        .mount(&server)
        .await;
    assert_eq!(vast.boot_log(&MachineRef::new("101")).await.unwrap(), "pulled\n");
    for fetch in &server.received_requests().await.unwrap()[1..] {
        assert_eq!((fetch.headers.get("authorization"), fetch.url.query()), (None, Some("sig=1")));
    }
}

#[test]
fn a_wrong_setting_is_named_with_its_fix() {
    for (key, value) in
        [("image", "two words"), ("min_cuda_version", "latest"), ("network_filter", "no")]
    {
        let mut settings = ProviderSettings::default();
        settings.values.insert(key.into(), json!(value));
        let problem = settings.offers(descriptor()).unwrap_err().to_string();
        assert!(
            problem.starts_with(&format!("vast-rental.{key} cannot be `{value}`; write")),
            "{problem}"
        );
    }
}

#[tokio::test]
async fn reads_are_two_seconds_apart_and_deletions_three() {
    let (server, _) = connect([
        ("GET v0/instances/101/", 200, json!({"instances": {"id": 101}})),
        ("DELETE v0/instances/101/", 200, json!({"success": true})),
    ])
    .await;
    let mut config = Config::new("ubuntu:22.04");
    config.common = testkit::settings(&server.uri());
    config.common.request_interval = Some(Duration::from_millis(1));
    let adapter = || VastRental::new(config.clone(), Arc::new(Credential::api_key("secret-key")));
    let reader = adapter().unwrap();
    let releaser = adapter().unwrap();
    let machine = MachineRef::new("101");
    let began = std::time::Instant::now();
    let reads = async {
        tokio::try_join!(reader.get(&machine), reader.get(&machine)).unwrap();
        assert!(began.elapsed() >= Duration::from_secs(2));
    };
    let releases = async {
        tokio::try_join!(releaser.release(&machine), releaser.release(&machine)).unwrap();
        assert!(began.elapsed() >= Duration::from_secs(3));
    };
    tokio::join!(reads, releases);
}
