//! Latitude's quirks. The behaviour that all adapters share is tested in `conformance`.

#![allow(clippy::unwrap_used)]

mod launch;
mod read;

use std::sync::Arc;

use serde_json::{Value, json};
use stado_core::credential::Credential;
use stado_latitude::{Config, Latitude};
use testkit::answer;
use wiremock::matchers::{header, method, path, query_param};
use wiremock::{Mock, MockServer, ResponseTemplate};

/// An adapter whose authorized calls get these answers, by method and path. Every list has one
/// page.
async fn connect<const N: usize>(
    adjust: impl FnOnce(&mut Config),
    routes: [(&str, &str, ResponseTemplate); N],
) -> (MockServer, Latitude) {
    let server = MockServer::start().await;
    Mock::given(query_param("page[number]", "2"))
        .respond_with(data(json!([])))
        .mount(&server)
        .await;
    let plans =
        ("GET", "/plans/virtual_machines", answer(200, testkit::fixture("latitude", "plans")));
    let keys = ("GET", "/ssh_keys", data(json!([])));
    for (verb, route, response) in routes.into_iter().chain([plans, keys]) {
        let call = Mock::given(method(verb)).and(path(route));
        call.and(header("authorization", "Bearer key-77"))
            .respond_with(response)
            .mount(&server)
            .await;
    }
    let mut config = Config::new("proj_1", "dal");
    config.common = testkit::settings(&server.uri());
    adjust(&mut config);
    (server, Latitude::new(config, Arc::new(Credential::api_key("key-77"))).unwrap())
}

fn data(content: Value) -> ResponseTemplate {
    answer(200, json!({"data": content}))
}

fn user_data(id: &str, description: &str) -> Value {
    json!({"id": id, "attributes": {"description": description}})
}

fn machine_in(status: &str) -> ResponseTemplate {
    let mut body = testkit::fixture("latitude", "machine");
    body["data"]["attributes"]["status"] = json!(status);
    answer(200, body)
}

fn refusal(status: u16, code: &str) -> ResponseTemplate {
    answer(status, json!({"errors": [{"code": code, "status": "a word"}]}))
}
