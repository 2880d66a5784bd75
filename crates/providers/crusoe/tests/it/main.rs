//! Crusoe's quirks. The behaviour that all adapters share is tested in `conformance`.

#![allow(clippy::unwrap_used)]

mod launch;
mod read;
mod release;

use std::sync::Arc;

use serde_json::{Value, json};
use stado_core::credential::Credential;
use stado_core::gpu_cloud::MachineRef;
use stado_crusoe::{Config, Crusoe};
use testkit::answer;
use wiremock::matchers::{header_exists, method, path};
use wiremock::{Mock, MockServer, ResponseTemplate};

const PROJECT: &str = "0b6f1c2e-7d41-4a58-9c33-5e8a2f4d6b10";
const ID: &str = "7c1d9a40-52be-4f06-8d17-3a90e6b5c2f4";

fn config() -> Config {
    Config::new(PROJECT, "us-east1-a", "ssh-ed25519 AAAA laptop")
}

fn credential(secret: &str) -> Arc<Credential> {
    let credential = Credential::new("the test").with_field("access_key_id", "key-id");
    Arc::new(credential.with_field("secret_key", secret))
}

async fn connect() -> (MockServer, Crusoe) {
    connect_with(config()).await
}

async fn connect_with(mut config: Config) -> (MockServer, Crusoe) {
    let server = MockServer::start().await;
    config.common = testkit::settings(&server.uri());
    (server, Crusoe::new(config, credential("c2VjcmV0LWtleQ")).unwrap())
}

/// Answers signed calls to the project's instances, or to `rest` below them.
async fn on(server: &MockServer, verb: &str, rest: &str, response: ResponseTemplate) {
    let route = path(format!("/v1/projects/{PROJECT}/compute/vms/instances{rest}"));
    let signed = Mock::given(route).and(header_exists("x-crusoe-timestamp"));
    signed.and(method(verb)).respond_with(response).mount(server).await;
}

async fn requests(server: &MockServer) -> String {
    testkit::requests(server).await.replace(PROJECT, "[project]").replace(ID, "[id]")
}

fn launching() -> MachineRef {
    MachineRef::new(ID).with_note("creation", "op")
}

fn operation(state: &str, result: Value) -> Value {
    json!({"operation_id": "op", "state": state, "metadata": {"id": ID}, "result": result})
}

fn started() -> ResponseTemplate {
    answer(200, json!({"operation": operation("IN_PROGRESS", Value::Null)}))
}

fn listing(states: &[&str]) -> ResponseTemplate {
    let instance = |state| {
        let mut instance = testkit::fixture("crusoe", "instance");
        instance["state"] = json!(state);
        instance
    };
    answer(200, json!({"items": Vec::from_iter(states.iter().map(instance))}))
}

fn refusal(status: u16, message: &str) -> ResponseTemplate {
    answer(status, json!({"code": status.to_string(), "message": message}))
}
