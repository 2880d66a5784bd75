//! Lambda's quirks. The behaviour that all adapters share is tested in `conformance`.

#![allow(clippy::unwrap_used)]

mod launch;
mod offers;
mod read;
mod release;

use std::sync::Arc;

use serde_json::{Value, json};
use stado_core::credential::Credential;
use stado_lambda::{Config, Lambda};
use testkit::requests;
use wiremock::matchers::{header, header_exists, path};
use wiremock::{Mock, MockBuilder, MockServer, ResponseTemplate};

const ID: &str = "a1a1a1a1a1a1a1a1a1a1a1a1a1a1a1a1";

fn fixture(name: &str) -> Value {
    testkit::fixture("lambda", name)
}

async fn connect() -> (MockServer, Lambda) {
    connect_with(|_| {}).await
}

async fn connect_with(adjust: impl FnOnce(&mut Config)) -> (MockServer, Lambda) {
    let server = MockServer::start().await;
    let mut config = Config::new("us-east-1", "laptop");
    config.common = testkit::settings(&server.uri());
    adjust(&mut config);
    (server, Lambda::new(config, Arc::new(Credential::api_key("secret-key"))).unwrap())
}

/// Matches an authorized call to this path of the API.
fn on(route: &str) -> MockBuilder {
    Mock::given(path(format!("/api/v1/{route}")))
        .and(header("authorization", "Bearer secret-key"))
        .and(header_exists("user-agent"))
}

fn answer(body: Value) -> ResponseTemplate {
    ResponseTemplate::new(200).set_body_json(body)
}

fn refusal(status: u16, code: &str, message: &str) -> ResponseTemplate {
    ResponseTemplate::new(status)
        .set_body_json(json!({"error": {"code": code, "message": message}}))
}

fn not_found() -> ResponseTemplate {
    refusal(404, "global/object-does-not-exist", "No such instance.")
}

fn instance_in(status: Value) -> ResponseTemplate {
    let mut body = fixture("instance");
    body["data"]["status"] = status;
    answer(body)
}
