//! What the port for rented machines exposes to an unauthenticated caller.

use std::fs;

use reqwest::{Client, Method, StatusCode};
use stado_model::Enrolment;

use super::fixture::{Fixture, enrolment};
use crate::support::assert_contains;

fn anonymous_client() -> Client {
    Client::builder().no_proxy().tls_danger_accept_invalid_certs(true).build().unwrap()
}

#[tokio::test]
async fn a_machines_token_gives_no_access_to_the_job_api() {
    let fixture = Fixture::new();
    fixture.submit("true");
    let token = enrolment(&fixture.launched(0)).token;
    for (method, path, expected) in [
        (Method::HEAD, "agent/binary", StatusCode::OK),
        (Method::GET, "status", StatusCode::UNAUTHORIZED),
        (Method::GET, "attempts/b1.0.1/log", StatusCode::UNAUTHORIZED),
        (Method::POST, "batches", StatusCode::UNAUTHORIZED),
        (Method::PUT, "chunks?upload=a", StatusCode::UNAUTHORIZED),
        (Method::POST, "cancel/b1", StatusCode::UNAUTHORIZED),
        (Method::POST, "machines/release", StatusCode::UNAUTHORIZED),
        (Method::POST, "coordinator/stop", StatusCode::NOT_FOUND),
    ] {
        let request =
            anonymous_client().request(method, format!("https://{}/v1/{path}", fixture.address));
        assert_eq!(request.bearer_auth(&token).send().await.unwrap().status(), expected, "{path}");
    }
}

#[tokio::test]
async fn a_wrong_token_can_neither_enrol_nor_fail_a_boot() {
    let fixture = Fixture::new();
    fixture.submit("true");
    let machine = fixture.launched(0);
    let right = enrolment(&machine);
    let wrong = format!("1.{}", "0".repeat(64));

    // This agent runs on the test's own host, so it gets no line that ends its machine.
    let forged = Enrolment { token: wrong.clone(), self_release: None, ..right.clone() };
    let file = fixture.stado.working_folder().join(Enrolment::FILE);
    fs::write(file, serde_json::to_vec(&forged).unwrap()).unwrap();
    let agent = fixture.stado.spawn(&["agent", "--enrolled", "."]).finish();
    assert_contains(&agent.stderr, "its token is not of this deployment");

    let report = async |token: &str| {
        let request =
            anonymous_client().post(format!("https://{}/v1/agent/boot-failure", fixture.address));
        request.bearer_auth(token).body("no disk").send().await.unwrap().status()
    };
    assert_eq!(report(&wrong).await, StatusCode::UNAUTHORIZED);
    assert_eq!(fixture.stado.json(&["status"])["machines"][0]["state"], "booting");
    assert_eq!(report(&right.token).await, StatusCode::OK);
    fixture.launched(1);
    let shown = fixture.stado.run(&["instances", "show", &machine.name]).success();
    assert_contains(&shown.stdout, "its boot log ends: no disk");
}
