//! Tests of reading and listing machines.

use serde_json::json;
use stado_core::gpu_cloud::{MachineRef, MachineState};
use stado_core::{ErrorKind, GpuCloud};
use wiremock::ResponseTemplate;
use wiremock::matchers::{query_param, query_param_is_missing};

use crate::{ID, answer, connect, fixture, instance_in, not_found, on, refusal, requests};

#[tokio::test]
async fn a_list_with_absent_null_and_new_fields_parses() {
    let (server, lambda) = connect().await;
    on("instances").respond_with(answer(fixture("instances"))).mount(&server).await;
    insta::assert_debug_snapshot!(lambda.list().await.unwrap());
    assert_eq!(requests(&server).await, "GET /api/v1/instances\n");
}

#[tokio::test]
async fn each_status_maps_to_its_state_and_is_kept() {
    for (status, state) in [
        (json!("booting"), MachineState::Starting),
        (json!("active"), MachineState::Running),
        (json!("unhealthy"), MachineState::Running),
        (json!("terminating"), MachineState::Ending),
        (json!("terminated"), MachineState::Ended),
        (json!("preempted"), MachineState::Ended),
        (json!("migrating"), MachineState::Unknown),
        (json!(null), MachineState::Unknown),
    ] {
        let (server, lambda) = connect().await;
        let response = instance_in(status.clone());
        on(&format!("instances/{ID}")).respond_with(response).mount(&server).await;
        let machine = lambda.get(&MachineRef::new(ID)).await.unwrap().unwrap();
        assert_eq!((machine.state, &*machine.word), (state, status.as_str().unwrap_or_default()));
    }
}

#[tokio::test]
async fn a_page_token_is_followed() {
    let (server, lambda) = connect().await;
    let first = answer(json!({"data": [{"id": "one"}], "page_token": "a&b"}));
    on("instances")
        .and(query_param_is_missing("page_token"))
        .respond_with(first)
        .mount(&server)
        .await;
    let second = answer(json!({"data": [{"id": "two"}]}));
    on("instances").and(query_param("page_token", "a&b")).respond_with(second).mount(&server).await;
    let ids: Vec<_> = lambda.list().await.unwrap().into_iter().map(|m| m.reference.id).collect();
    assert_eq!(ids, ["one", "two"]);
}

#[tokio::test]
async fn only_lambdas_own_not_found_is_a_missing_machine() {
    let read = async |response| {
        let (server, lambda) = connect().await;
        on(&format!("instances/{ID}")).respond_with(response).expect(1).mount(&server).await;
        lambda.get(&MachineRef::new(ID)).await.map_err(|error| error.kind())
    };
    assert_eq!(read(not_found()).await, Ok(None));
    for response in [
        refusal(404, "global/not-found", "No such resource."),
        refusal(400, "global/object-does-not-exist", "No such instance."),
        ResponseTemplate::new(404),
    ] {
        assert_eq!(read(response).await, Err(ErrorKind::Unexpected));
    }
}

#[tokio::test]
async fn a_refused_list_is_an_error_and_a_proxy_403_is_not_a_bad_key() {
    for (response, kind) in [
        (refusal(404, "global/not-found", "No such resource."), ErrorKind::Unexpected),
        (not_found(), ErrorKind::Unexpected),
        (refusal(403, "global/forbidden", "Not allowed."), ErrorKind::CredentialRefused),
        (ResponseTemplate::new(403).set_body_string("error code: 1010"), ErrorKind::Unexpected),
    ] {
        let (server, lambda) = connect().await;
        on("instances").respond_with(response).expect(1).mount(&server).await;
        assert_eq!(lambda.list().await.unwrap_err().kind(), kind);
    }
}

#[tokio::test]
async fn an_unreadable_instance_is_not_quoted() {
    let (server, lambda) = connect().await;
    let mut body = fixture("instance");
    body["data"]["tags"] = body["data"]["jupyter_url"].clone();
    on(&format!("instances/{ID}")).respond_with(answer(body)).mount(&server).await;
    let error = format!("{:?}", lambda.get(&MachineRef::new(ID)).await.unwrap_err());
    assert!(error.contains("data.tags") && !error.contains("jupyter-secret"), "{error}");
}
