//! Nebius's quirks. The behaviour that all adapters share is tested in `conformance`.

#![allow(clippy::unwrap_used)]

mod launch;
mod read;
mod release;
mod sign_in;

use std::sync::Arc;

use serde_json::{Value, json};
use stado_core::credential::Credential;
use stado_nebius::{Config, Nebius};
use testkit::answer;
use wiremock::matchers::{header, method, path};
use wiremock::{Mock, MockBuilder, MockServer, ResponseTemplate};

const ID: &str = "computeinstance-e00a1";
const EXCHANGE: &str = "/oauth2/token/exchange";

fn fixture(name: &str) -> Value {
    testkit::fixture("nebius", name)
}

fn config() -> Config {
    Config::new("project-e00p", "vpcsubnet-e00s", "ubuntu24.04-cuda13.0")
}

async fn connect() -> (MockServer, Nebius) {
    connect_with(config(), token(43_200)).await
}

async fn connect_with(mut config: Config, exchange: ResponseTemplate) -> (MockServer, Nebius) {
    let server = MockServer::start().await;
    Mock::given(path(EXCHANGE)).respond_with(exchange).mount(&server).await;
    config.common = testkit::settings(&server.uri());
    let credential = Credential::new("the test")
        .with_field("service_account_id", "serviceaccount-e00x")
        .with_field("key_id", "publickey-e00k")
        .with_field("private_key", &testkit::rsa::private_key_in_pkcs1());
    (server, Nebius::new(config, Arc::new(credential)).unwrap())
}

fn token(seconds: u32) -> ResponseTemplate {
    answer(200, json!({"access_token": "secret-token", "expires_in": seconds}))
}

/// Matches an authorized call to this path under that of the instances.
fn on(verb: &str, route: &str) -> MockBuilder {
    Mock::given(path(format!("/compute/v1/instances/{route}").trim_end_matches('/')))
        .and(method(verb))
        .and(header("authorization", "Bearer secret-token"))
}

fn refusal(status: u16, code: u32, message: &str) -> ResponseTemplate {
    answer(status, json!({"code": code, "message": message}))
}

fn instance_with(status: Value) -> ResponseTemplate {
    let mut body = fixture("instance");
    body["status"] = status;
    answer(200, body)
}
