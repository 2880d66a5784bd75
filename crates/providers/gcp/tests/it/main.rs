//! Google Cloud's quirks. The behaviour that all adapters share is tested in `conformance`.

#![allow(clippy::unwrap_used)]

mod billing;
mod identity;
mod launch;
mod offers;
mod quota;
mod read;
mod release;

use std::sync::Arc;

use serde_json::{Value, json};
use stado_core::Offer;
use stado_core::credential::Credential;
use stado_core::gpu_cloud::MachineRef;
use stado_gcp::{Config, Gcp, descriptor};
use testkit::answer;
use wiremock::matchers::{header, method, path};
use wiremock::{Mock, MockServer, ResponseTemplate};

const TOKEN: &str = "token-of-the-key";
const PROJECT: &str = "/compute/v1/projects/lab";
const ZONE: &str = "/compute/v1/projects/lab/zones/us-central1-a";

/// A server that signs the adapter in, and answers what it is told to.
struct Google {
    server: MockServer,
    gcp: Gcp,
}

impl Google {
    async fn start() -> Self {
        Self::with(|_| {}).await
    }

    async fn with(adjust: impl FnOnce(&mut Config)) -> Self {
        // Not from the pool, where another test's price read could still arrive.
        let server = MockServer::builder().start().await;
        let grant = ok(json!({"access_token": TOKEN, "expires_in": 3599}));
        Mock::given(path("/token")).respond_with(grant).mount(&server).await;
        let mut config = Config::new("lab");
        config.common = testkit::settings(&server.uri());
        adjust(&mut config);
        Self { gcp: Gcp::new(config, Arc::new(key_file())).unwrap(), server }
    }

    /// Gives each of `answers` once, and the last from then on.
    async fn on<const N: usize>(&self, verb: &str, route: &str, answers: [ResponseTemplate; N]) {
        for (index, response) in answers.into_iter().enumerate() {
            let mock = Mock::given(method(verb)).and(path(route));
            let mock = mock.and(header("authorization", format!("Bearer {TOKEN}")));
            let times = if index + 1 < N { 1 } else { u64::MAX };
            mock.respond_with(response).up_to_n_times(times).mount(&self.server).await;
        }
    }

    async fn on_worker<const N: usize>(&self, verb: &str, answers: [ResponseTemplate; N]) {
        self.on(verb, &format!("{ZONE}/instances/worker"), answers).await;
    }

    async fn on_operation<const N: usize>(&self, name: &str, answers: [ResponseTemplate; N]) {
        self.on("GET", &format!("{ZONE}/operations/{name}"), answers).await;
    }

    /// The calls with this method, except the sign-in.
    async fn calls(&self, verb: &str) -> Vec<wiremock::Request> {
        let mut calls = self.server.received_requests().await.unwrap();
        calls.retain(|call| call.method == verb && call.url.path() != "/token");
        calls
    }

    async fn bodies(&self, verb: &str) -> Vec<Value> {
        self.calls(verb).await.iter().map(|call| call.body_json().unwrap()).collect()
    }
}

fn key_file() -> Credential {
    let file = json!({
        "client_email": "stado@lab.iam.gserviceaccount.com",
        "private_key": testkit::rsa::private_key(),
        "private_key_id": "key-id-41",
        "token_uri": "https://elsewhere.example/other-token",
    });
    Credential::new("the test").with_field("service_account_json", &file.to_string())
}

fn fixture(name: &str) -> Value {
    testkit::fixture("gcp", name)
}

fn offer(instance_type: &str) -> Offer {
    let mut offers = descriptor().offers.iter();
    let mut offer = offers.find(|it| it.instance_type == instance_type).unwrap().clone();
    offer.location = Some("us-central1-a".into());
    offer
}

fn worker() -> MachineRef {
    MachineRef::new("us-central1-a/worker")
}

fn ok(body: Value) -> ResponseTemplate {
    answer(200, body)
}

fn operation(name: &str, status: &str) -> ResponseTemplate {
    ok(json!({"name": name, "status": status}))
}

fn failed(name: &str, status: u16, code: &str, message: &str) -> ResponseTemplate {
    let error = json!({"errors": [{"code": code, "message": message}]});
    ok(json!({"name": name, "status": "DONE", "httpErrorStatusCode": status, "error": error}))
}

fn refusal(status: u16, reason: &str, message: &str) -> ResponseTemplate {
    answer(status, json!({"error": {"message": message, "errors": [{"reason": reason}]}}))
}

fn denied() -> ResponseTemplate {
    answer(403, json!({"error": {"message": "No permission", "status": "PERMISSION_DENIED"}}))
}

fn missing(resource: &str) -> ResponseTemplate {
    refusal(404, "notFound", &format!("The resource '{resource}' was not found"))
}

fn no_worker() -> ResponseTemplate {
    missing("projects/lab/zones/us-central1-a/instances/worker")
}

fn expired(operation: &str) -> ResponseTemplate {
    missing(&format!("projects/lab/zones/us-central1-a/operations/{operation}"))
}

/// A region or project with these limits.
fn place(limits: &[(&str, f64)]) -> ResponseTemplate {
    let quota = |(metric, limit): &(_, _)| json!({"metric": metric, "limit": limit, "usage": 1.0});
    ok(json!({"name": "place", "quotas": Vec::from_iter(limits.iter().map(quota))}))
}

#[track_caller]
fn assert_says(words: impl ToString, part: &str) {
    assert!(words.to_string().contains(part), "`{part}` is not in: {}", words.to_string());
}
