//! Vultr's quirks. The behaviour that all adapters share is tested in `conformance`.

#![allow(clippy::unwrap_used)]

mod launch;
mod offers;
mod read;
mod release;

use std::sync::Arc;

use serde_json::{Value, json};
use stado_core::credential::Credential;
use stado_vultr::{Config, Vultr};
use testkit::{answer, requests};
use wiremock::matchers::{header, method, path};
use wiremock::{Mock, MockBuilder, MockServer, ResponseTemplate};

const ID: &str = "7d1e5a90-3c42-4b6f-9a18-0e2f4c6d8b01";
const HALF_A40: &str = "vcg-a40-12c-60g-24vram";

fn fixture(name: &str) -> Value {
    testkit::fixture("vultr", name)
}

async fn connect() -> (MockServer, Vultr) {
    connect_with(|_| {}).await
}

async fn connect_with(adjust: impl FnOnce(&mut Config)) -> (MockServer, Vultr) {
    let server = MockServer::start().await;
    let mut config = Config::new("ewr", 1743);
    config.common = testkit::settings(&server.uri());
    adjust(&mut config);
    (server, Vultr::new(config, Arc::new(Credential::api_key("secret-key"))).unwrap())
}

/// Matches an authorized call to this path of the API.
fn on(verb: &str, route: &str) -> MockBuilder {
    Mock::given(method(verb))
        .and(path(format!("/v2/{route}")))
        .and(header("authorization", "Bearer secret-key"))
}

fn on_instance(verb: &str) -> MockBuilder {
    on(verb, &format!("instances/{ID}"))
}

async fn stock(server: &MockServer, plans: &[&str]) {
    let available = answer(200, json!({"available_plans": plans}));
    on("GET", "regions/ewr/availability").respond_with(available).mount(server).await;
}

fn refusal(status: u16, words: &str) -> ResponseTemplate {
    answer(status, json!({"error": words, "status": status}))
}
