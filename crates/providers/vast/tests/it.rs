//! Vast.ai's quirks as a host's marketplace. A whole listing is tested in `conformance`.

#![allow(clippy::unwrap_used)]

use std::sync::Arc;

use jiff::Timestamp;
use serde_json::{Value, json};
use stado_core::credential::Credential;
use stado_core::marketplace::{Marketplace, Terms};
use stado_core::settings::ProviderSettings;
use stado_core::{ErrorKind, Money};
use stado_vast::{Config, VastHost, descriptor};
use wiremock::matchers::{header, method, path};
use wiremock::{Mock, MockServer};

const MACHINES: &str = "GET machines";
const LIST: &str = "PUT machines/create_asks/";
const UNLIST: &str = "DELETE machines/7/asks/";
const EARNINGS: &str = "GET users/me/machine-earnings";

async fn connect<const N: usize>(answers: [(&str, u16, Value); N]) -> (MockServer, VastHost) {
    let server = MockServer::start().await;
    for (call, status, body) in answers {
        let (verb, route) = call.split_once(' ').unwrap();
        let mock = Mock::given(method(verb)).and(path(format!("/api/v0/{route}")));
        let mock = mock.and(header("authorization", "Bearer secret-key"));
        mock.respond_with(testkit::answer(status, body)).mount(&server).await;
    }
    let mut config = Config::new(7);
    config.common = testkit::settings(&server.uri());
    (server, VastHost::new(config, Arc::new(Credential::api_key("secret-key"))).unwrap())
}

fn machines(listed: bool) -> Value {
    json!({"machines": [{"id": 7, "listed": listed, "current_rentals_running": 0}]})
}

fn day(days: i64, seconds: i64) -> Timestamp {
    Timestamp::from_second(days * 86_400 + seconds).unwrap()
}

#[tokio::test]
async fn a_machine_is_free_only_on_an_answer_that_says_so() {
    let rentals = async |fields: Value| {
        let mut machine = json!({"id": "7"});
        machine.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        let (_server, host) = connect([(MACHINES, 200, json!({"machines": [machine]}))]).await;
        host.standing().await.ok().map(|it| (it.rentals, it.stopped_rentals))
    };
    let running = "current_rentals_running";
    let resident = "current_rentals_resident";
    for (fields, expected) in [
        (json!({"listed": false, running: 1, resident: 3}), Some((1, 2))),
        (json!({"listed": false, running: null, resident: null}), Some((0, 0))),
        (json!({"listed": false, running: null, resident: 2}), Some((2, 0))),
        (json!({"listed": false, running: "many"}), None),
        (json!({"listed": false}), None),
        (json!({"listed": null, running: 0}), None),
    ] {
        assert_eq!(rentals(fields.clone()).await, expected, "{fields}");
    }
}

#[tokio::test]
async fn a_machine_of_another_account_is_refused_with_those_of_this_one() {
    let (_server, host) = connect([(MACHINES, 200, json!({"machines": [{"id": 8}]}))]).await;
    let error = host.standing().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidConfig);
    assert!(error.to_string().ends_with("no machine 7; set vast.machine_id to 8"), "{error}");
}

#[tokio::test]
async fn a_redirected_read_is_repeated_with_a_final_slash() {
    let answers = [(MACHINES, 308, json!({})), ("GET machines/", 200, machines(true))];
    let (_server, host) = connect(answers).await;
    assert!(host.standing().await.unwrap().listed);
}

#[tokio::test]
async fn a_refusal_in_a_200_is_an_error_without_the_key() {
    let refusal = json!({"success": false, "msg": "secret-key may not list"});
    let (_server, host) = connect([(LIST, 200, refusal)]).await;
    let error = host.list(&Terms::new(Money::cents(40), day(20_000, 0))).await.unwrap_err();
    assert!(error.to_string().ends_with("confirm it: [redacted] may not list"), "{error}");
}

#[tokio::test]
async fn a_404_unlists_only_a_machine_that_then_reads_as_unlisted() {
    for listed in [true, false] {
        let answers = [(UNLIST, 404, json!({})), (MACHINES, 200, machines(listed))];
        let (_server, host) = connect(answers).await;
        assert_eq!(host.unlist().await.is_err(), listed);
    }
}

#[tokio::test]
async fn earnings_cover_this_machine_over_whole_days() {
    let rows = json!([
        {"machine_id": 7, "gpu_earn": 3.5, "sto_earn": null, "bwu_earn": 0.25, "bwd_earn": 0.5},
        {"machine_id": 8, "gpu_earn": 100},
    ]);
    let (server, host) = connect([(EARNINGS, 200, json!({"per_machine": rows}))]).await;
    let earned = host.earnings(day(20_000, 60), day(20_007, 60)).await.unwrap();
    assert_eq!((earned.gpu_usd, earned.storage_usd, earned.bandwidth_usd), (3.5, 0.0, 0.75));
    assert_eq!(earned.balance_usd, None);
    assert!(testkit::requests(&server).await.ends_with("?sday=20000&eday=20008&machid=7\n"));
}

#[tokio::test]
async fn no_error_about_earnings_quotes_the_answer() {
    for (status, body) in [
        (200, json!({"fullname": "Ann Private"})),
        (200, json!({"per_machine": "Ann Private"})),
        (400, json!({"fullname": "Ann Private"})),
        (403, json!({"error": "Private", "msg": "Ann Private may not"})),
    ] {
        let (_server, host) = connect([(EARNINGS, status, body)]).await;
        let error = host.earnings(day(0, 0), day(1, 0)).await.unwrap_err();
        assert!(!format!("{error} {error:?}").contains("Private"), "{error}");
    }
}

#[test]
fn a_discount_of_the_whole_price_is_refused() {
    let mut config = Config::new(7);
    config.prepay_discount = 100;
    let error = VastHost::new(config, Arc::new(Credential::api_key("k"))).unwrap_err();
    assert!(error.to_string().contains("vast.prepay_discount cannot be 100"), "{error}");
}

#[test]
fn a_negative_price_is_refused_by_its_name() {
    let mut settings = ProviderSettings::default();
    settings.values.insert("disk_price".into(), json!(-0.1));
    let problem = settings.offers(descriptor()).unwrap_err().to_string();
    assert!(problem.contains("disk_price: `-0.1` is not an amount of dollars"), "{problem}");
}
