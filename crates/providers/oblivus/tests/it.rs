//! Oblivus's quirks. The behaviour that all adapters share is tested in `conformance`.

#![allow(clippy::unwrap_used)]

use std::sync::Arc;

use serde_json::{Value, json};
use stado_core::credential::Credential;
use stado_core::gpu_cloud::{Launch, LaunchRequest, MachineRef, MachineState, Release};
use stado_core::gpus::L40;
use stado_core::{ErrorKind, GpuCloud, Money, Need, Retry, Size, Stock};
use stado_oblivus::{Config, Oblivus};
use testkit::{answer, requests};
use wiremock::matchers::{header, path};
use wiremock::{Mock, MockBuilder, MockServer, ResponseTemplate};

const ID: &str = "vm00000000000a1";
const DEPLOY: &str = "virtualserver/deploy";
const LIST: &str = "virtualserver/list";
const SCRIPT: &str = "#!/bin/sh\n:>>>~~";
const SCRIPT_IN_BASE64: &str = "IyEvYmluL3NoCjo+Pj5+fg==";

async fn connect_at(site: &str) -> (MockServer, Oblivus) {
    let server = MockServer::start().await;
    let mut config = Config::new(site, "UBUNTU", "ubuntu2204", "ssh-ed25519 AAAA+b");
    config.common = testkit::settings(&server.uri());
    config.common.offers = vec![L40.offer("L40_x4", 4)];
    (server, Oblivus::new(config, Arc::new(Credential::api_key("secret-key"))).unwrap())
}

async fn connect(routes: Vec<(&str, ResponseTemplate)>) -> (MockServer, Oblivus) {
    let (server, oblivus) = connect_at("mon1").await;
    for (route, response) in routes {
        on(route).respond_with(response).mount(&server).await;
    }
    (server, oblivus)
}

/// Matches an authorized call to this path of the API.
fn on(route: &str) -> MockBuilder {
    Mock::given(path(format!("/v2/cloud/{route}/"))).and(header("apiKey", "secret-key"))
}

fn fixture(name: &str) -> ResponseTemplate {
    answer(200, testkit::fixture("oblivus", name))
}

fn success(data: Value) -> ResponseTemplate {
    answer(200, json!({"status": "SUCCESS", "code": 200, "data": data}))
}

fn failure(status: u16, message: &str) -> ResponseTemplate {
    answer(status, json!({"status": "ERROR", "message": message}))
}

fn request() -> LaunchRequest {
    let mut request = LaunchRequest::new("worker", L40.offer("L40_x1", 1));
    request.script = Some(SCRIPT.to_owned());
    request
}

async fn launch(deploy: ResponseTemplate) -> stado_core::Result<Launch> {
    let (_server, oblivus) =
        connect(vec![("stock/list", fixture("stock")), (DEPLOY, deploy)]).await;
    oblivus.launch(&request(), None).await
}

#[tokio::test]
async fn a_launch_reads_the_stock_and_sends_a_form_that_keeps_plus_signs() {
    let deploy = success(json!({"instanceID": ID}));
    let (server, oblivus) = connect(vec![("stock/list", fixture("stock")), (DEPLOY, deploy)]).await;
    let launched = oblivus.launch(&request(), None).await.unwrap();
    assert_eq!(launched, Launch::Pending(MachineRef::new(ID)));
    let form = server.received_requests().await.unwrap().pop().unwrap().body;
    let form = String::from_utf8(form).unwrap().replace('&', "\n");
    insta::assert_snapshot!(requests(&server).await + &form, @r"
    GET /v2/cloud/stock/list/
    POST /v2/cloud/virtualserver/deploy/
    name=worker
    flavor=L40_x1
    location=MON1
    OS=UBUNTU
    OSName=ubuntu2204
    authentication=sshpublickey
    sshpublickey=ssh-ed25519+AAAA%2Bb
    runcmd%5B%5D=echo+IyEvYmluL3NoCjo%2BPj5%2Bfg%3D%3D+%7C+base64+-d+%3E+%2Froot%2Fstado-startup.sh
    runcmd%5B%5D=bash+%2Froot%2Fstado-startup.sh
    ");
}

#[tokio::test]
async fn an_id_at_the_top_level_is_kept_whatever_the_status() {
    let launched = launch(answer(200, json!({"status": "QUEUED", "instanceID": ID}))).await;
    assert_eq!(launched.unwrap(), Launch::Pending(MachineRef::new(ID)));
}

#[tokio::test]
async fn a_launch_answered_without_an_id_may_have_rented() {
    for deploy in [success(json!([])), failure(200, "Low balance"), failure(500, "quota service")] {
        assert_eq!(launch(deploy).await.unwrap_err().retry(), Retry::OutcomeUnknown);
    }
}

#[tokio::test]
async fn an_error_is_reported_without_the_script() {
    for status in [400, 200] {
        let echo = failure(status, &format!("Bad command: echo {SCRIPT_IN_BASE64}"));
        let error = launch(echo).await.unwrap_err().to_string();
        assert!(error.contains("Bad command") && !error.contains(SCRIPT_IN_BASE64), "{error}");
    }
}

#[tokio::test]
async fn a_refusal_is_no_capacity_if_the_stock_has_just_run_out() {
    let (server, oblivus) = connect(vec![(DEPLOY, failure(400, "Failed."))]).await;
    on("stock/list").respond_with(fixture("stock")).up_to_n_times(1).mount(&server).await;
    on("stock/list").respond_with(success(json!({"gpu": {}}))).mount(&server).await;
    assert_eq!(oblivus.launch(&request(), None).await.unwrap_err().kind(), ErrorKind::NoCapacity);
    assert!(requests(&server).await.contains("deploy"));
}

#[tokio::test]
async fn a_name_or_script_out_of_bounds_is_refused_before_any_call() {
    let (server, oblivus) = connect(vec![]).await;
    for (name, script) in [(2, 0), (65, 0), (3, 32_001)] {
        let mut request = request();
        request.name = "n".repeat(name);
        request.script = Some("#".repeat(script));
        let error = oblivus.launch(&request, None).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Unsupported);
    }
    assert_eq!(requests(&server).await, "");
}

#[tokio::test]
async fn a_refused_list_does_not_end_a_launch() {
    let (_server, oblivus) = connect(vec![(LIST, failure(400, "Try later."))]).await;
    let error = oblivus.launch(&request(), Some(&MachineRef::new(ID))).await.unwrap_err();
    assert!(matches!(error.retry(), Retry::After(_)), "{error:?}");
}

#[tokio::test]
async fn stock_is_read_for_the_site_and_prices_for_the_whole_machine() {
    let routes = vec![("stock/list", fixture("stock")), ("metadata", fixture("metadata"))];
    let (_server, oblivus) = connect(routes).await;
    let offers = oblivus.offers(&Need::default()).await.unwrap();
    use Stock::{Available, SoldOut, Unknown};
    let stock = Vec::from_iter(offers.iter().map(|offer| offer.stock));
    assert_eq!(stock, [SoldOut, SoldOut, Available, Unknown, SoldOut, Unknown]);
    let four = &offers[5];
    assert_eq!((four.price, &four.price_date), (Some(Money::cents(440)), &None));
    assert_eq!((four.cpus, four.disk), (Some(112), Some(Size::gib(100))));
}

#[tokio::test]
async fn unreadable_prices_leave_the_estimates() {
    let (_server, oblivus) = connect(vec![("stock/list", fixture("stock"))]).await;
    let l40 = oblivus.offers(&Need::default()).await.unwrap().remove(2);
    assert_eq!((l40.stock, l40.price), (Stock::Available, Some(Money::cents(105))));
    assert!(l40.price_date.is_some());
}

#[tokio::test]
async fn a_misspelt_site_names_the_setting() {
    let (server, oblivus) = connect_at("montreal").await;
    on("stock/list").respond_with(fixture("stock")).mount(&server).await;
    let error = oblivus.offers(&Need::default()).await.unwrap_err();
    assert!(error.to_string().contains("oblivus.location"), "{error}");
}

#[tokio::test]
async fn only_known_statuses_are_mapped_and_missing_details_hide_no_machine() {
    let (_server, oblivus) = connect(vec![(LIST, fixture("list"))]).await;
    let listed = oblivus.list().await.unwrap();
    use MachineState::{Running, Stopped, Unknown};
    let states = Vec::from_iter(listed.iter().map(|it| it.state.clone()));
    assert_eq!(states, [Running, Stopped, Unknown, Unknown]);
    assert_eq!((&*listed[2].word, listed[0].created_at), ("Deploying", None));
}

#[tokio::test]
async fn an_address_that_the_list_lacks_is_read_once() {
    let details =
        json!({"resources": {"IPAddress": "192.0.2.7"}, "billing": {"hourlyCost": "1.1"}});
    let routes = vec![(LIST, fixture("list")), ("virtualserver/details", success(details))];
    let (server, oblivus) = connect(routes).await;
    for _ in 0..2 {
        let machine = oblivus.list().await.unwrap().remove(0);
        assert_eq!(machine.ssh.unwrap().host, "192.0.2.7");
        assert_eq!(machine.price, Some(Money::cents(110)));
    }
    insta::assert_snapshot!(requests(&server).await, @r"
    GET /v2/cloud/virtualserver/list/
    GET /v2/cloud/virtualserver/details/?vmID=vm00000000000a1
    GET /v2/cloud/virtualserver/list/
    ");
}

#[tokio::test]
async fn only_a_successful_list_says_that_a_machine_is_gone() {
    let failed = answer(200, json!({"status": "ERROR", "data": []}));
    for list in [failure(400, "No virtual servers found."), failed, success(Value::Null)] {
        let delete = ("virtualserver/delete", failure(400, "Virtual server not found."));
        let (_server, oblivus) = connect(vec![(LIST, list), delete]).await;
        oblivus.get(&MachineRef::new(ID)).await.unwrap_err();
        oblivus.release(&MachineRef::new(ID)).await.unwrap_err();
    }
    let (_server, oblivus) = connect(vec![(LIST, success(json!([])))]).await;
    assert_eq!(oblivus.release(&MachineRef::new(ID)).await.unwrap(), Release::Gone);
}

#[tokio::test]
async fn a_failed_delete_is_neither_cached_repeated_nor_redirected() {
    let redirect = ResponseTemplate::new(302).insert_header("location", "/elsewhere");
    for delete in [failure(503, "Busy."), failure(200, "Busy."), redirect] {
        let routes = vec![(LIST, fixture("list")), ("virtualserver/delete", delete)];
        let (server, oblivus) = connect(routes).await;
        oblivus.release(&MachineRef::new("vm00000000000a2")).await.unwrap_err();
        let sent = server.received_requests().await.unwrap();
        assert_eq!(sent[1].headers["cache-control"], "no-cache, no-store");
        let requests = requests(&server).await;
        insta::allow_duplicates! {
            insta::assert_snapshot!(requests, @r"
            GET /v2/cloud/virtualserver/list/
            GET /v2/cloud/virtualserver/delete/?vmID=vm00000000000a2
            GET /v2/cloud/virtualserver/list/
            ");
        }
    }
}
