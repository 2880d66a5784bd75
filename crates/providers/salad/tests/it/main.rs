//! Salad's quirks. The behaviour that all adapters share is tested in `conformance`.

#![allow(clippy::unwrap_used)]

mod gateway;
mod launch;
mod offers;
mod read;
mod settings;

use std::sync::Arc;

use serde_json::{Value, json};
use stado_core::credential::Credential;
use stado_salad::{Config, Salad};
use wiremock::matchers::{header, header_exists, method, path};
use wiremock::{Mock, MockServer, ResponseTemplate};

const GROUPS: &str = "projects/training/containers";
const WORKER: &str = "projects/training/containers/worker";

fn fixture(name: &str) -> Value {
    testkit::fixture("salad", name)
}

fn adapter(endpoint: &str, adjust: impl FnOnce(&mut Config)) -> Salad {
    let mut config = Config::new("my-org", "Training");
    config.common = testkit::settings(endpoint);
    adjust(&mut config);
    Salad::new(config, Arc::new(Credential::api_key("secret-key"))).unwrap()
}

/// The server has the catalogue, and nothing else yet.
async fn connect(adjust: impl FnOnce(&mut Config)) -> (MockServer, Salad) {
    let server = MockServer::start().await;
    on(&server, "GET", "gpu-classes", answer(fixture("gpu-classes"))).await;
    let salad = adapter(&server.uri(), adjust);
    (server, salad)
}

/// Answers an authorized call to this path of the organization.
async fn on(server: &MockServer, verb: &str, route: &str, response: ResponseTemplate) {
    Mock::given(method(verb))
        .and(path(format!("/api/public/organizations/my-org/{route}")))
        .and(header("salad-api-key", "secret-key"))
        .and(header_exists("user-agent"))
        .respond_with(response)
        .mount(server)
        .await;
}

fn answer(body: Value) -> ResponseTemplate {
    ResponseTemplate::new(200).set_body_json(body)
}

fn problem(status: u16, code: &str) -> ResponseTemplate {
    ResponseTemplate::new(status).set_body_json(json!({"type": code, "title": "Refused."}))
}

/// The group `worker`, with one instance that is counted as `counted`.
fn group(status: &str, counted: &str) -> Value {
    let mut group = fixture("group");
    group["current_state"]["status"] = json!(status);
    group["current_state"]["instance_status_counts"] = json!({format!("{counted}_count"): 1});
    group
}

/// The body of the last request that had one.
async fn sent(server: &MockServer) -> Value {
    let requests = server.received_requests().await.unwrap();
    requests.iter().rev().find_map(|request| request.body_json().ok()).unwrap()
}
