//! Scaleway's quirks. The behaviour that all adapters share is tested in `conformance`.

#![allow(clippy::unwrap_used)]

mod launch;
mod read;
mod release;

use std::sync::Arc;

use serde_json::{Value, json};
use stado_core::credential::Credential;
use stado_core::gpu_cloud::MachineRef;
use stado_scaleway::{Config, Scaleway};
use testkit::answer;
use wiremock::matchers::{header, method, path};
use wiremock::{Mock, MockServer, ResponseTemplate};

const SERVERS: &str = "/instance/v1/zones/fr-par-2/servers";
const SERVER: &str = "/instance/v1/zones/fr-par-2/servers/server-1";
const ACTION: &str = "/instance/v1/zones/fr-par-2/servers/server-1/action";
const STOCK: &str = "/instance/v1/zones/fr-par-2/products/servers/availability";
const VOLUME: &str = "/block/v1/zones/fr-par-2/volumes/boot-1";

fn config() -> Config {
    Config::new("FR-PAR-2", "project-1", "ubuntu_jammy_gpu_os_12")
}

fn adapter(config: Config) -> stado_core::Result<Scaleway> {
    Scaleway::new(config, Arc::new(Credential::new("the test").with_field("secret_key", "key-77")))
}

/// An adapter whose authorized calls get these answers, by method and path.
async fn connect<const N: usize>(
    routes: [(&str, &str, ResponseTemplate); N],
) -> (MockServer, Scaleway) {
    let server = MockServer::start().await;
    for (verb, route, response) in routes {
        let call = Mock::given(method(verb)).and(path(route)).and(header("x-auth-token", "key-77"));
        call.respond_with(response).mount(&server).await;
    }
    let mut config = config();
    config.common = testkit::settings(&server.uri());
    (server, adapter(config).unwrap())
}

fn reference() -> MachineRef {
    MachineRef::new("server-1").with_note("zone", "fr-par-2").with_note("volume", "boot-1")
}

fn server_in(state: &str, detail: &str) -> ResponseTemplate {
    let mut body = testkit::fixture("scaleway", "server");
    body["server"]["state"] = json!(state);
    body["server"]["state_detail"] = json!(detail);
    answer(200, body)
}

fn not_found(resource: &str) -> ResponseTemplate {
    answer(404, json!({"type": "not_found", "resource": resource}))
}

fn by_type(types: Value) -> ResponseTemplate {
    answer(200, json!({"servers": types}))
}

fn done() -> ResponseTemplate {
    ResponseTemplate::new(204)
}
