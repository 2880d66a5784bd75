//! Voltage Park's quirks. The behaviour that all adapters share is tested in `conformance`.

#![allow(clippy::unwrap_used)]

use std::sync::Arc;

use serde_json::{Value, json};
use stado_core::credential::Credential;
use stado_core::gpu_cloud::{LaunchRequest, MachineRef, MachineState, Release};
use stado_core::{ErrorKind, GpuCloud, Money, Need, Retry, Size, Stock};
use stado_voltage_park::{Config, VoltagePark, descriptor};
use testkit::{answer, requests};
use wiremock::matchers::{header, method, path, query_param};
use wiremock::{Mock, MockBuilder, MockServer, ResponseTemplate};

const ID: &str = "11111111-1111-4111-8111-111111111111";
const PRESETS: &str = "instant/locations";
const SCRIPT_IN_BASE64: &str = "IyEvYmluL3NoCg==";

fn build(server: &MockServer, location: &str) -> stado_core::Result<VoltagePark> {
    let mut config = Config::default();
    config.location = Some(location.into());
    config.common = testkit::settings(&server.uri());
    VoltagePark::new(config, Arc::new(Credential::api_key("secret-key")))
}

async fn connect(routes: Vec<(&str, ResponseTemplate)>) -> (MockServer, VoltagePark) {
    let server = MockServer::start().await;
    for (route, response) in routes {
        on(route).respond_with(response).mount(&server).await;
    }
    let park = build(&server, "").unwrap();
    (server, park)
}

async fn stocked(launch: ResponseTemplate) -> (MockServer, VoltagePark) {
    connect(vec![(PRESETS, answer(200, fixture("locations"))), ("instant", launch)]).await
}

/// Matches an authorized call to this path of the API.
fn on(route: &str) -> MockBuilder {
    Mock::given(path(format!("/api/v1/virtual-machines/{route}")))
        .and(header("authorization", "Bearer secret-key"))
}

fn fixture(name: &str) -> Value {
    testkit::fixture("voltage-park", name)
}

fn page(ids: &[&str], total: usize, has_next: bool) -> ResponseTemplate {
    let results = Value::from_iter(ids.iter().map(|id| json!({"id": id})));
    answer(200, json!({"results": results, "total_result_count": total, "has_next": has_next}))
}

fn launched() -> ResponseTemplate {
    answer(201, json!({"vm_id": ID}))
}

fn request() -> LaunchRequest {
    let mut request = LaunchRequest::new("worker", descriptor().offers[0].clone());
    request.script = Some("#!/bin/sh\n".to_owned());
    request.ssh_public_key = Some("ssh-ed25519 AAAA".to_owned());
    request
}

async fn last_body(server: &MockServer) -> Value {
    server.received_requests().await.unwrap().pop().unwrap().body_json().unwrap()
}

#[tokio::test]
async fn a_launch_takes_the_cheapest_linux_preset_of_its_count_and_no_members_key() {
    let (server, park) = stocked(launched()).await;
    park.launch(&request(), None).await.unwrap();
    let mut body = last_body(&server).await;
    body.sort_all_objects();
    insta::assert_snapshot!(format!("{body:#}"), @r#"
    {
      "cloud_init": {
        "runcmd": [
          "bash /root/stado-startup.sh"
        ],
        "write_files": [
          {
            "content": "IyEvYmluL3NoCg==",
            "encoding": "b64",
            "path": "/root/stado-startup.sh",
            "permissions": "0600"
          }
        ]
      },
      "config_id": "cheap",
      "name": "worker",
      "organization_ssh_keys": {
        "mode": "none"
      },
      "ssh_keys": [
        "ssh-ed25519 AAAA"
      ]
    }
    "#);
}

#[tokio::test]
async fn a_location_or_a_disk_narrows_the_presets() {
    const LOCATION: &str = "00000000-0000-4000-8000-00000000000a";
    let (server, park) = stocked(launched()).await;
    build(&server, &LOCATION.to_uppercase()).unwrap().launch(&request(), None).await.unwrap();
    let body = last_body(&server).await;
    assert_eq!([&body["config_id"], &body["location_id"]], ["dear", LOCATION]);
    let mut roomy = request();
    roomy.disk = Some(Size::gib(3000));
    park.launch(&roomy, None).await.unwrap();
    assert_eq!(last_body(&server).await["config_id"], "dear");
    assert!(build(&server, "Dallas").unwrap_err().to_string().contains("voltage-park.location"));
}

#[tokio::test]
async fn presets_give_stock_and_the_price_with_storage() {
    let (_server, park) = stocked(launched()).await;
    let offers = park.offers(&Need::default()).await.unwrap();
    use Stock::{Available, SoldOut};
    let stock = Vec::from_iter(offers.iter().map(|offer| offer.stock));
    assert_eq!(stock, [Available, SoldOut, SoldOut, SoldOut, Available]);
    assert_eq!((offers[0].price, &offers[0].price_date), (Some(Money::cents(205)), &None));
    assert_eq!((offers[4].price, offers[4].cpus), (Some(Money::cents(1592)), Some(208)));
}

#[tokio::test]
async fn a_refusal_is_no_capacity_if_the_preset_has_just_gone() {
    let (server, park) = connect(vec![("instant", answer(409, json!({"detail": "No."})))]).await;
    let presets = answer(200, fixture("locations"));
    on(PRESETS).respond_with(presets).up_to_n_times(1).mount(&server).await;
    on(PRESETS).respond_with(page(&[], 0, false)).mount(&server).await;
    assert_eq!(park.launch(&request(), None).await.unwrap_err().kind(), ErrorKind::NoCapacity);
    assert!(requests(&server).await.contains("POST"));
}

#[tokio::test]
async fn an_error_is_reported_without_the_script() {
    let detail = json!({"detail": [{"msg": "Too long", "input": SCRIPT_IN_BASE64}]});
    let (_server, park) = stocked(answer(422, detail)).await;
    let error = park.launch(&request(), None).await.unwrap_err().to_string();
    assert!(error.contains("Too long") && !error.contains(SCRIPT_IN_BASE64), "{error}");
}

#[tokio::test]
async fn a_launch_answered_without_an_id_may_have_rented() {
    for (status, body) in [(201, json!({"vm_id": ""})), (200, json!({})), (500, json!("quota"))] {
        let (_server, park) = stocked(answer(status, body)).await;
        let error = park.launch(&request(), None).await.unwrap_err();
        assert_eq!(error.retry(), Retry::OutcomeUnknown);
    }
}

#[tokio::test]
async fn a_machine_is_read_with_its_forwarded_port_and_a_time_in_either_form() {
    for time in ["2026-08-25T10:00:00.250000", "2026-08-25T12:00:00.25+02:00"] {
        let mut body = fixture("machine");
        body["timestamp_creation"] = json!(time);
        let (_server, park) = connect(vec![(ID, answer(200, body))]).await;
        let machine = park.get(&MachineRef::new(ID)).await.unwrap().unwrap();
        assert_eq!(machine.created_at, "2026-08-25T10:00:00.25Z".parse().ok());
        assert_eq!(machine.instance_type.unwrap(), "h100-sxm5-80gb.2x");
        let ssh = machine.ssh.unwrap();
        assert_eq!((ssh.port, &*ssh.user, machine.price), (20002, "user", Some(Money::cents(398))));
    }
}

#[tokio::test]
async fn every_status_maps_to_its_state() {
    use MachineState::{Ended, Running, Starting, Stopped, Unknown};
    for (word, state) in [
        ("Relocating", Starting),
        ("Running", Running),
        ("Stopped", Stopped),
        ("StoppedDisassociated", Stopped),
        ("Outbid", Stopped),
        ("Terminated", Ended),
        ("Paused", Unknown),
    ] {
        let body = json!({"id": ID, "status": word, "public_ip": null});
        let (_server, park) = connect(vec![(ID, answer(200, body))]).await;
        assert_eq!(park.get(&MachineRef::new(ID)).await.unwrap().unwrap().state, state);
    }
}

#[tokio::test]
async fn pages_that_repeat_stall_or_shrink_are_an_error() {
    for (second, whole) in [
        (page(&["b", "c"], 4, false), true),
        (page(&["a", "b"], 3, true), false),
        (page(&[], 3, true), false),
        (page(&[], 2, false), false),
    ] {
        let (server, park) = connect(vec![]).await;
        for (offset, page) in [("0", page(&["a", "b"], 3, true)), ("2", second)] {
            on("").and(query_param("offset", offset)).respond_with(page).mount(&server).await;
        }
        assert_eq!(park.list().await.ok().map(|all| all.len()), whole.then_some(3));
        assert_eq!(requests(&server).await.lines().count(), 2);
    }
}

#[tokio::test]
async fn a_404_is_gone_only_if_the_list_agrees() {
    let missing = || answer(404, json!({"detail": "Not Found"}));
    for (list, release) in [
        (page(&[], 0, false), Some(Release::Gone)),
        (page(&[ID], 1, false), None),
        (missing(), None),
    ] {
        let (_server, park) = connect(vec![(ID, missing()), ("", list)]).await;
        assert_eq!(park.release(&MachineRef::new(ID)).await.ok(), release);
    }
}

#[tokio::test]
async fn a_release_deletes_one_machine_and_never_the_collection() {
    let (server, park) = connect(vec![]).await;
    let read = answer(200, fixture("machine"));
    on(ID).and(method("GET")).respond_with(read).mount(&server).await;
    on(ID).respond_with(ResponseTemplate::new(204)).mount(&server).await;
    let machine = MachineRef::new(ID);
    assert_eq!(park.release(&machine).await.unwrap(), Release::Pending(machine));
    for id in ["", ".."] {
        park.release(&MachineRef::new(id)).await.unwrap_err();
    }
    insta::assert_snapshot!(requests(&server).await, @r"
    GET /api/v1/virtual-machines/11111111-1111-4111-8111-111111111111
    DELETE /api/v1/virtual-machines/11111111-1111-4111-8111-111111111111
    ");
}
