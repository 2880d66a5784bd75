//! Arkane's quirks. The behaviour that all adapters share is tested in `conformance`.

#![allow(clippy::unwrap_used)]

use std::sync::Arc;

use serde_json::{Value, json};
use stado_arkane::{Arkane, Config};
use stado_core::credential::{Credential, NoCredentials};
use stado_core::gpu_cloud::{LaunchRequest, MachineRef, Release};
use stado_core::{GpuCloud, Offer};
use testkit::{answer, requests};
use wiremock::matchers::{header, method, path};
use wiremock::{Mock, MockServer};

/// Any other call is answered with a bare 404, as a wrong route would be.
async fn connect<const N: usize>(answers: [(&str, &str, Value); N]) -> (MockServer, Arkane) {
    let server = MockServer::start().await;
    for (verb, id, body) in answers {
        let call = Mock::given(method(verb)).and(path(format!("/api/compute/instances{id}")));
        call.and(header("x-api-key", "secret-key"))
            .respond_with(answer(200, body))
            .mount(&server)
            .await;
    }
    let mut config = Config::default();
    config.common = testkit::settings(&server.uri());
    (server, Arkane::new(config, Arc::new(Credential::api_key("secret-key"))).unwrap())
}

fn running() -> Value {
    json!({"id": "i1", "type": "B300.2x", "status": "running", "createdAt": "2026-12-01T08:00:00Z"})
}

#[tokio::test]
async fn a_launch_is_refused_before_any_request_or_credential() {
    let server = MockServer::start().await;
    let mut config = Config::default();
    config.common = testkit::settings(&server.uri());
    let arkane = Arkane::new(config, Arc::new(NoCredentials)).unwrap();
    let error = arkane.launch(&LaunchRequest::new("a", Offer::cpu("any")), None).await.unwrap_err();
    assert_eq!(
        error.to_string(),
        "Arkane Cloud: the vendor's deploy API takes no startup script, so Stado cannot boot an \
         agent on a machine it rents there; arkane machines are listed, read and released but \
         never dispatched"
    );
    assert_eq!(requests(&server).await, "");
}

#[tokio::test]
async fn a_release_reads_and_then_deletes() {
    let (server, arkane) = connect([("GET", "/i1", running()), ("DELETE", "/i1", json!({}))]).await;
    let machine = MachineRef::new("i1");
    assert_eq!(arkane.release(&machine).await.unwrap(), Release::Pending(machine));
    insta::assert_snapshot!(requests(&server).await, @r"
    GET /api/compute/instances/i1
    DELETE /api/compute/instances/i1
    ");
}

#[tokio::test]
async fn a_404_means_gone_only_when_a_list_agrees() {
    let machine = MachineRef::new("i1");
    let (_server, no_route) = connect([]).await;
    assert!(no_route.get(&machine).await.is_err() && no_route.release(&machine).await.is_err());

    let (_server, listing_it) = connect([("GET", "", json!([running()]))]).await;
    let read = listing_it.get(&machine).await.unwrap().unwrap();
    assert_eq!(read.instance_type.as_deref(), Some("B300.2x"));
    assert!(listing_it.release(&machine).await.is_err());

    let (_server, without_it) = connect([("GET", "", json!([]))]).await;
    assert_eq!(without_it.release(&machine).await.unwrap(), Release::Gone);
}

#[tokio::test]
async fn a_wrapped_list_is_not_an_empty_fleet() {
    let (_server, arkane) = connect([("GET", "", json!({"instances": [running()]}))]).await;
    assert!(arkane.list().await.is_err());
}

#[tokio::test]
async fn every_known_status_maps_to_its_state() {
    let words = "running stopping stopped suspended hibernated error failed terminating deleting \
                 terminated deleted provisioning";
    let instances = words.split(' ').map(|word| json!({"id": word, "status": word})).collect();
    let (_server, arkane) = connect([("GET", "", instances)]).await;
    let listed = arkane.list().await.unwrap();
    let states: String = listed.iter().map(|it| format!("{} {:?}\n", it.word, it.state)).collect();
    insta::assert_snapshot!(states, @r#"
    running Running
    stopping Stopped
    stopped Stopped
    suspended Stopped
    hibernated Stopped
    error Failed(Other("error"))
    failed Failed(Other("failed"))
    terminating Ending
    deleting Ending
    terminated Ended
    deleted Ended
    provisioning Unknown
    "#);
}
