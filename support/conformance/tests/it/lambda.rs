//! The Lambda adapter against Lambda's dialect, and both against Lambda's own description.

use std::sync::Arc;
use std::time::Duration;

use conformance::Server;
use conformance::lambda::{DIALECT, REGION, SSH_KEY_NAME, serve, serve_with_limits};
use jiff::Timestamp;
use serde_json::{Value, json};
use stado_core::credential::Credential;
use stado_core::gpu_cloud::{Launch, LaunchRequest, Machine};
use stado_core::{ErrorKind, GpuCloud, Need, Retry, Stock};
use stado_lambda::{Config, Lambda, descriptor};
use stado_sim::{Fault, Gate, Operation, Vendor, VirtualClock};

use crate::openapi::{OpenApi, spec_file};

pub const KEY: &str = "test-key";

pub fn vendor() -> (Vendor, VirtualClock) {
    let clock = VirtualClock::default();
    let vendor = Vendor::new(descriptor().offers.clone(), clock.clone());
    vendor.add_key(KEY, "ours");
    (vendor, clock)
}

pub fn adapter(server: &Server, key: &str, adjust: impl FnOnce(&mut Config)) -> Lambda {
    let mut config = Config::new(REGION, SSH_KEY_NAME);
    config.common = testkit::settings(&server.endpoint());
    adjust(&mut config);
    Lambda::new(config, Arc::new(Credential::api_key(key))).unwrap()
}

pub async fn launch(lambda: &Lambda, kind: &str, script: &str) -> stado_core::Result<Machine> {
    let offer = descriptor().offers.iter().find(|offer| offer.instance_type == kind).unwrap();
    let mut request = LaunchRequest::new("worker", offer.clone());
    request.script = Some(script.to_owned());
    match lambda.launch(&request, None).await? {
        Launch::Accepted(machine) => Ok(*machine),
        Launch::Pending(_) => unreachable!("a launch at Lambda has one step"),
    }
}

fn plain_client() -> reqwest::ClientBuilder {
    reqwest::Client::builder().no_proxy().tls_certs_only([])
}

#[tokio::test]
async fn a_wrong_setting_is_named_and_rents_nothing() {
    let (vendor, _) = vendor();
    let server = serve(&vendor).unwrap();
    let check = async |setting: &str, adjust: fn(&mut Config)| {
        let error = launch(&adapter(&server, KEY, adjust), "gpu_1x_a10", "").await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidConfig);
        assert!(error.to_string().contains(&format!("check {setting}:")), "{error}");
    };
    check("lambda.region", |config| config.region = "atlantis-1".into()).await;
    check("lambda.ssh_key_name", |config| config.ssh_key_name = "other".into()).await;
    check("lambda.image_family", |config| config.image_family = Some("other".into())).await;
    assert_eq!(vendor.history(), []);
}

#[tokio::test]
async fn the_launch_time_is_read_back_from_its_tag() {
    let server = serve(&vendor().0).unwrap();
    let lambda = adapter(&server, KEY, |_| {});
    let before = Timestamp::now().as_second();
    launch(&lambda, "gpu_1x_a10", "").await.unwrap();
    let listed = lambda.list().await.unwrap()[0].created_at.unwrap();
    assert!((before..=Timestamp::now().as_second()).contains(&listed.as_second()));
}

#[tokio::test]
async fn a_second_launch_within_twelve_seconds_is_told_how_long_to_wait() {
    let (vendor, clock) = vendor();
    let server = serve_with_limits(&vendor).unwrap();
    let attempt = async || launch(&adapter(&server, KEY, |_| {}), "gpu_1x_a10", "").await;
    attempt().await.unwrap();
    clock.advance(Duration::from_secs(2));
    assert_eq!(attempt().await.unwrap_err().retry(), Retry::After(Duration::from_secs(10)));
    clock.advance(Duration::from_secs(10));
    attempt().await.unwrap();
    assert_eq!(vendor.machines().len(), 2);
}

#[tokio::test]
async fn a_launch_can_be_found_while_its_answer_is_held() {
    let (vendor, _) = vendor();
    let server = serve(&vendor).unwrap();
    let (lambda, gate) = (adapter(&server, KEY, |_| {}), Gate::default());
    vendor.inject(Operation::Launch, [Fault::HoldAnswer(gate.clone())]);
    let (launched, found) = tokio::join!(launch(&lambda, "gpu_1x_a10", ""), async {
        gate.reached().await;
        let found = lambda.find("worker").await;
        gate.open();
        found
    });
    assert_eq!(launched.unwrap().reference, found.unwrap()[0].reference);
}

#[tokio::test]
async fn the_dialect_refuses_what_a_careless_client_sends() {
    let (vendor, _) = vendor();
    let server = serve(&vendor).unwrap();
    let url = format!("{}/api/v1/instance-operations/launch", server.endpoint());
    let status = async |client: &reqwest::Client, key, (field, value): (&str, Value)| {
        let mut body = json!({
            "region_name": REGION,
            "instance_type_name": "gpu_1x_a10",
            "ssh_key_names": [SSH_KEY_NAME],
        });
        body[field] = value;
        client.post(&url).bearer_auth(key).json(&body).send().await.unwrap().status().as_u16()
    };
    let (anonymous, named) = (plain_client().build(), plain_client().user_agent("test").build());
    let (anonymous, named) = (anonymous.unwrap(), named.unwrap());
    let fine = || ("name", json!("worker"));
    assert_eq!(status(&anonymous, KEY, fine()).await, 403);
    assert_eq!(status(&named, "other", fine()).await, 401);
    for wrong in [
        ("quantity", json!(1)),
        ("name", json!("n".repeat(65))),
        ("hostname", json!("Worker")),
        ("ssh_key_names", json!([])),
        ("tags", json!([{"key": "launched_at", "value": ""}])),
    ] {
        assert_eq!(status(&named, KEY, wrong.clone()).await, 400, "{wrong:?}");
    }
    assert_eq!(status(&named, KEY, fine()).await, 200);
    assert_eq!(vendor.history().len(), 1);
}

#[tokio::test]
#[ignore = "needs the vendors' API descriptions in STADO_VENDOR_SPECS"]
async fn requests_and_answers_agree_with_the_description_in_vendor_specs() {
    let mut servers = DIALECT.run_suite(json!({"image_family": "gpu-base-24-04"})).await.unwrap();
    let server = serve(&vendor().0).unwrap();
    let sold_out = adapter(&server, KEY, |config| config.region = "us-west-1".into());
    sold_out.offers(&Need::default()).await.unwrap();
    let keyless = adapter(&server, KEY, |config| config.ssh_key_name = "other".into());
    launch(&keyless, "gpu_1x_a10", "").await.unwrap_err();
    servers.extend([server, crate::guides::guided(&DIALECT).await]);

    let mut description = OpenApi::new(&spec_file("lambda/openapi.json"));
    for exchange in servers.iter().flat_map(Server::exchanges) {
        description.check_request(&exchange);
        let text = String::from_utf8_lossy(&exchange.answer);
        let broken_on_purpose = matches!(&*text, "" | "{\"da") || text.contains("levitating");
        // The description has neither these statuses nor the page token, which came later.
        if !broken_on_purpose && exchange.status != 429 && exchange.status < 500 {
            let mut answer: Value = serde_json::from_str(&text).unwrap();
            answer.as_object_mut().unwrap().remove("page_token");
            description.check_answer(&exchange, &answer);
        }
    }
    let successes = description.checked().filter(|pointer| pointer.contains("/responses/200/"));
    assert_eq!(successes.count(), 9, "every route of the dialect is checked");
}

#[tokio::test]
#[ignore = "needs the vendors' recorded answers in STADO_VENDOR_SPECS"]
async fn the_catalogues_in_vendor_specs_parse_and_the_later_one_is_what_is_declared() {
    let offers = async |date: &str| {
        let recorded = spec_file(&format!("lambda/recorded/instance-types-{date}.json"));
        let route = axum::routing::get(async move || recorded);
        let server = Server::start(axum::Router::new().route("/api/v1/instance-types", route));
        adapter(&server.unwrap(), KEY, |_| {}).offers(&Need::default()).await.unwrap()
    };
    let earlier = offers("2025-11").await;
    let stocked = earlier.iter().filter(|offer| offer.stock == Stock::Available);
    assert_eq!(
        stocked.map(|offer| &offer.instance_type).collect::<Vec<_>>(),
        [
            "gpu_1x_a10",
            "gpu_1x_a100_sxm4",
            "gpu_8x_a100_80gb_sxm4",
            "gpu_8x_a100",
            "gpu_8x_b200_sxm6"
        ]
    );

    let mut declared = descriptor().offers.clone();
    for offer in &mut declared {
        let stocked = offer.instance_type == "gpu_1x_a10";
        offer.stock = if stocked { Stock::Available } else { Stock::SoldOut };
        offer.price_date = None;
    }
    assert_eq!(offers("2026-autumn").await, declared);
}
