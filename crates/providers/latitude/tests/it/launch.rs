//! Tests of launches.

use serde_json::json;
use stado_core::gpu_cloud::LaunchRequest;
use stado_core::{ErrorKind, GpuCloud, Retry};
use stado_latitude::{Config, descriptor};
use testkit::requests;
use wiremock::ResponseTemplate;

use crate::{connect, data, machine_in, refusal, user_data};

fn request(name: &str, offer: usize) -> LaunchRequest {
    let mut request = LaunchRequest::new(name, descriptor().offers[offer].clone());
    request.script = Some("#!/bin/sh\n".into());
    request
}

fn stored() -> (&'static str, &'static str, ResponseTemplate) {
    ("POST", "/user_data", data(user_data("ud_1", "")))
}

#[tokio::test]
async fn a_launch_stores_the_script_and_orders_the_cheapest_plan_by_the_hour() {
    let routes = [stored(), ("POST", "/virtual_machines", machine_in("Scheduling"))];
    let (server, latitude) = connect(|_| {}, routes).await;
    latitude.launch(&request("worker", 0), None).await.unwrap();
    insta::assert_snapshot!(requests(&server).await, @r#"
    GET /plans/virtual_machines?filter%5Bgpu%5D=true
    POST /user_data {
      "data": {
        "attributes": {
          "content": "I2Nsb3VkLWNvbmZpZwp3cml0ZV9maWxlczoKICAtIHBhdGg6ICIvcm9vdC9zdGFkby1zdGFydHVwLnNoIgogICAgcGVybWlzc2lvbnM6ICIwNzAwIgogICAgY29udGVudDogIiMhL2Jpbi9zaFxuIgpydW5jbWQ6CiAgLSAiL3Jvb3Qvc3RhZG8tc3RhcnR1cC5zaCIK",
          "description": "Stado startup script of worker",
          "project": "proj_1"
        },
        "type": "user_data"
      }
    }
    POST /virtual_machines {
      "data": {
        "attributes": {
          "billing": "hourly",
          "name": "worker",
          "plan": "plan_small",
          "project": "proj_1",
          "site": "DAL",
          "user_data": "ud_1"
        },
        "type": "virtual_machines"
      }
    }
    "#);
}

#[tokio::test]
async fn the_optional_settings_are_sent() {
    let adjust = |config: &mut Config| {
        config.operating_system = Some("debian_13".into());
        config.ssh_key = Some("ssh_1".into());
    };
    let routes = [stored(), ("POST", "/virtual_machines", machine_in("Scheduling"))];
    let (server, latitude) = connect(adjust, routes).await;
    latitude.launch(&request("worker", 0), None).await.unwrap();
    let order = server.received_requests().await.unwrap().pop().unwrap();
    let order = &order.body_json::<serde_json::Value>().unwrap()["data"]["attributes"];
    assert_eq!(
        json!([order["operating_system"], order["ssh_keys"]]),
        json!(["debian_13", ["ssh_1"]])
    );
}

#[tokio::test]
async fn a_bad_name_or_a_stock_out_stores_nothing() {
    let (server, latitude) = connect(|_| {}, []).await;
    for (request, kind) in [
        (request("My worker", 0), ErrorKind::Unsupported),
        (request("worker", 1), ErrorKind::NoCapacity),
    ] {
        assert_eq!(latitude.launch(&request, None).await.unwrap_err().kind(), kind);
    }
    assert!(!requests(&server).await.contains("POST"));
}

#[tokio::test]
async fn a_script_stored_without_an_answer_is_deleted_and_no_machine_is_ordered() {
    let records =
        json!([user_data("ud_1", "Stado startup script of worker"), user_data("ud_2", "worker")]);
    let routes =
        [("POST", "/user_data", ResponseTemplate::new(502)), ("GET", "/user_data", data(records))];
    let (server, latitude) = connect(|_| {}, routes).await;
    let error = latitude.launch(&request("worker", 0), None).await.unwrap_err();
    assert_ne!(error.retry(), Retry::OutcomeUnknown);
    let sent = requests(&server).await;
    assert!(
        sent.ends_with("DELETE /user_data/ud_1\n") && !sent.contains("POST /virtual"),
        "{sent}"
    );
}

#[tokio::test]
async fn launch_errors_are_classified_and_only_an_unknown_outcome_keeps_the_script() {
    for (status, code, kind) in [
        (422, "SERVERS_OUT_OF_STOCK", ErrorKind::NoCapacity),
        (403, "QUOTA_EXCEEDED", ErrorKind::QuotaExceeded),
        (422, "QUOTA_ERROR", ErrorKind::Unexpected),
        (403, "USER_AUTHORIZATION_ERROR", ErrorKind::CredentialRefused),
        (404, "not_found", ErrorKind::InvalidConfig),
        (409, "CONFLICT", ErrorKind::Unexpected),
    ] {
        let routes = [stored(), ("POST", "/virtual_machines", refusal(status, code))];
        let (server, latitude) = connect(|_| {}, routes).await;
        let error = latitude.launch(&request("worker", 0), None).await.unwrap_err();
        let kept = !requests(&server).await.contains("DELETE /user_data/ud_1");
        let uncertain = error.retry() == Retry::OutcomeUnknown;
        assert_eq!((error.kind(), uncertain, kept), (kind, status == 409, status == 409), "{code}");
    }
}
