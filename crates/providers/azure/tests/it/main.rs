//! Azure's quirks. The behaviour that all adapters share is tested in `conformance`.

#![allow(clippy::unwrap_used)]

mod account;
mod identity;
mod launch;
mod offers;
mod operator;
mod read;
mod release;

use std::sync::Arc;

use serde_json::{Value, json};
use stado_azure::{Azure, Config};
use stado_core::credential::Credential;
use stado_core::gpu_cloud::MachineRef;
use testkit::answer;
use wiremock::matchers::{header, method, path, path_regex};
use wiremock::{Mock, MockServer, ResponseTemplate};

const VM: &str = "virtualMachines/worker";
const OPERATION: &str = "https://management.azure.com/operations/1?api-version=2026-04-01";

fn fixture(name: &str) -> Value {
    testkit::fixture("azure", name)
}

fn config(server: &MockServer) -> Config {
    let mut config = Config::new("sub-1", "ssh-ed25519 AAAA");
    config.locations = vec!["East US".into(), "westus3".into()];
    config.common = testkit::settings(&server.uri());
    config
}

fn principal() -> Credential {
    Credential::new("the test")
        .with_field("tenant_id", "tenant-1")
        .with_field("client_id", "client-1")
        .with_field("client_secret", "s3cret&=")
}

/// It signs the principal in, and its lists are empty unless a test says otherwise.
async fn server() -> MockServer {
    let server = MockServer::start().await;
    let token = answer(200, json!({"access_token": "arm-token", "expires_in": 3599}));
    Mock::given(path("/tenant-1/oauth2/v2.0/token")).respond_with(token).mount(&server).await;
    Mock::given(path_regex("/(virtualMachines|disks|networkInterfaces|publicIPAddresses)$"))
        .respond_with(list([]))
        .with_priority(9)
        .mount(&server)
        .await;
    server
}

async fn connect() -> (MockServer, Azure) {
    connect_with(|_| {}).await
}

async fn connect_with(adjust: impl FnOnce(&mut Config)) -> (MockServer, Azure) {
    let server = server().await;
    let mut config = config(&server);
    adjust(&mut config);
    (server, Azure::new(config, Arc::new(principal())).unwrap())
}

/// Answers the authorized calls whose path ends in `ending`.
async fn on(server: &MockServer, verb: &str, ending: &str, response: ResponseTemplate) {
    Mock::given(method(verb))
        .and(path_regex(format!("/{ending}$")))
        .and(header("authorization", "Bearer arm-token"))
        .respond_with(response)
        .mount(server)
        .await;
}

/// The calls made with this method, with the path of the resource group shortened.
async fn calls(server: &MockServer, verb: &str) -> Vec<String> {
    let all = testkit::requests(server).await;
    let all = all.replace("/subscriptions/sub-1/resourceGroups/wisent-compute/providers", "…");
    all.lines().filter(|line| line.starts_with(verb)).map(str::to_owned).collect()
}

fn list(items: impl IntoIterator<Item = Value>) -> ResponseTemplate {
    answer(200, json!({"value": Vec::from_iter(items)}))
}

fn refusal(status: u16, code: &str, message: &str) -> ResponseTemplate {
    answer(status, json!({"error": {"code": code, "message": message}}))
}

fn not_found() -> ResponseTemplate {
    refusal(404, "ResourceNotFound", "The resource was not found.")
}

fn vm_in(provisioning: &str, statuses: &[&str]) -> Value {
    let mut vm = fixture("vm");
    vm["properties"]["provisioningState"] = json!(provisioning);
    vm["properties"]["instanceView"]["statuses"] =
        statuses.iter().map(|code| json!({"code": code, "message": "Words."})).collect();
    vm
}

fn worker() -> MachineRef {
    MachineRef::new("worker")
}
