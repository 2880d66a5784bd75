//! Hyperstack's quirks. The behaviour that all adapters share is tested in `conformance`.

#![allow(clippy::unwrap_used)]

mod launch;
mod offers;
mod read;
mod release;

use std::sync::Arc;

use serde_json::{Value, json};
use stado_core::credential::Credential;
use stado_hyperstack::{Config, Hyperstack};
use testkit::answer;
use wiremock::matchers::{header, method, path};
use wiremock::{Mock, MockBuilder, MockServer, ResponseTemplate};

const MACHINES: &str = "core/virtual-machines";
const MACHINE: &str = "core/virtual-machines/4711";

fn fixture(name: &str) -> Value {
    testkit::fixture("hyperstack", name)
}

async fn connect() -> (MockServer, Hyperstack) {
    let server = MockServer::start().await;
    let mut config = Config::new("training", "Ubuntu with CUDA", "laptop");
    config.common = testkit::settings(&server.uri());
    (server, Hyperstack::new(config, Arc::new(Credential::api_key("secret-key"))).unwrap())
}

/// Matches an authorized call to this path of the API.
fn on(verb: &str, route: &str) -> MockBuilder {
    Mock::given(path(format!("/v1/{route}"))).and(method(verb)).and(header("api_key", "secret-key"))
}

/// Serves the flavors, and one environment of this name.
async fn sell_in(server: &MockServer, environment: &str) {
    let all = json!({"environments": [{"name": environment, "region": "CANADA-1"}]});
    on("GET", "core/environments").respond_with(answer(200, all)).mount(server).await;
    on("GET", "core/flavors").respond_with(answer(200, fixture("flavors"))).mount(server).await;
}

fn refusal(status: u16, reason: &str, message: &str) -> ResponseTemplate {
    answer(status, json!({"status": false, "message": message, "error_reason": reason}))
}

fn instance_in(status: &str) -> ResponseTemplate {
    let mut body = fixture("instance");
    body["instance"]["status"] = json!(status);
    answer(200, body)
}
