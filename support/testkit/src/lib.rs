//! Helpers shared by the adapters' tests.

#![allow(clippy::unwrap_used)]

pub mod rsa;

use std::time::Duration;

use serde_json::Value;
use stado_core::settings::{CommonSettings, IdentityEndpoint};
use wiremock::{MockServer, ResponseTemplate};

/// Sends every call to `endpoint`, unpaced, and asks no metadata service.
pub fn settings(endpoint: &str) -> CommonSettings {
    let mut common = CommonSettings::default();
    common.endpoint = Some(endpoint.parse().unwrap());
    common.identity_endpoint = IdentityEndpoint::Off;
    common.launch_interval = Some(Duration::ZERO);
    common.request_interval = Some(Duration::ZERO);
    common
}

/// The text of `fixtures/<vendor>/<file>`.
pub fn fixture_text(vendor: &str, file: &str) -> String {
    let path = format!("{}/../../fixtures/{vendor}/{file}", env!("CARGO_MANIFEST_DIR"));
    std::fs::read_to_string(path).unwrap()
}

/// The JSON of `fixtures/<vendor>/<name>.json`.
pub fn fixture(vendor: &str, name: &str) -> Value {
    serde_json::from_str(&fixture_text(vendor, &format!("{name}.json"))).unwrap()
}

pub fn answer(status: u16, body: Value) -> ResponseTemplate {
    ResponseTemplate::new(status).set_body_json(body)
}

/// The requests received, each as one line followed by its JSON body, if any.
pub async fn requests(server: &MockServer) -> String {
    let describe = |request: wiremock::Request| {
        let body = request.body_json().map(|body: Value| format!(" {body:#}")).unwrap_or_default();
        format!("{} {}{body}\n", request.method, &request.url[url::Position::BeforePath..])
    };
    server.received_requests().await.unwrap().into_iter().map(describe).collect()
}
