//! Oracle's quirks. The behaviour that all adapters share is tested in `conformance`.

#![allow(clippy::unwrap_used)]

mod launch;
mod offers;
mod read;
mod release;

use std::sync::Arc;

use serde_json::{Value, json};
use stado_core::credential::Credential;
use stado_oracle::{Config, Oracle};
use testkit::answer;
use wiremock::matchers::{header, header_exists, method, path};
use wiremock::{Mock, MockBuilder, MockServer, ResponseTemplate};

const ID: &str = "ocid1.instance.oc1.phx.a1";
const INSTANCE: &str = "instances/ocid1.instance.oc1.phx.a1";

fn config() -> Config {
    Config::new(
        "us-phoenix-1",
        "ocid1.compartment.oc1..c1",
        "Uocm:PHX-AD-1",
        "ocid1.subnet.oc1.phx.s1",
        "ocid1.image.oc1.phx.i1",
    )
}

async fn connect() -> (MockServer, Oracle) {
    connect_with(|_| {}).await
}

async fn connect_with(adjust: impl FnOnce(&mut Config)) -> (MockServer, Oracle) {
    let server = MockServer::start().await;
    let mut config = config();
    config.common = testkit::settings(&server.uri());
    adjust(&mut config);
    let credential = Credential::new("the test")
        .with_field("tenancy", "ocid1.tenancy.oc1..t1")
        .with_field("user", "ocid1.user.oc1..u1")
        .with_field("fingerprint", "20:3b:97:13")
        .with_field("private_key", &testkit::rsa::private_key_in_pkcs1());
    (server, Oracle::new(config, Arc::new(credential)).unwrap())
}

/// Matches a signed call to this path of the region's API.
fn on(verb: &str, route: &str) -> MockBuilder {
    Mock::given(path(format!("/20160918/{route}")))
        .and(method(verb))
        .and(header("host", "iaas.us-phoenix-1.oraclecloud.com"))
        .and(header_exists("authorization"))
}

fn refusal(status: u16, code: &str, message: &str) -> ResponseTemplate {
    answer(status, json!({"code": code, "message": message})).insert_header("opc-request-id", "R1")
}

fn hidden() -> ResponseTemplate {
    refusal(404, "NotAuthorizedOrNotFound", "Authorization failed or resource not found.")
}

fn instance_in(state: &str) -> Value {
    let mut instance = testkit::fixture("oracle", "instance");
    instance["lifecycleState"] = json!(state);
    instance
}
