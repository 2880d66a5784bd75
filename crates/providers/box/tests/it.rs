//! Box's quirks. The behaviour that all adapters share is tested in `conformance`.

#![allow(clippy::unwrap_used)]

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use stado_box::{BoxCloud, Config, descriptor};
use stado_core::account::{Billing, Limits, Reading};
use stado_core::credential::Credential;
use stado_core::gpu_cloud::{Launch, LaunchRequest, MachineRef, Release};
use stado_core::{ErrorKind, GpuCloud, Need, Retry, Size, Stock, ladder};
use testkit::{answer, requests};
use wiremock::matchers::{header, method, path};
use wiremock::{Mock, MockServer};

const ONE: &str = "GET sandboxes/bx_23456789";
const DELETE: &str = "DELETE sandboxes/bx_23456789";

async fn connect<const N: usize>(answers: [(&str, u16, Value); N]) -> (MockServer, BoxCloud) {
    let server = MockServer::start().await;
    for (call, status, body) in answers {
        let (verb, route) = call.split_once(' ').unwrap();
        let call = Mock::given(method(verb)).and(path(format!("/api/v1/{route}")));
        let call = call.and(header("authorization", "Bearer boat_secret"));
        call.respond_with(answer(status, body)).mount(&server).await;
    }
    let mut config = Config::default();
    config.org = Some("a&b".into());
    config.common = testkit::settings(&server.uri());
    (server, BoxCloud::new(config, Arc::new(Credential::api_key("boat_secret"))).unwrap())
}

fn request() -> LaunchRequest {
    LaunchRequest::new("worker", descriptor().offers[0].clone())
}

fn machine() -> MachineRef {
    MachineRef::new("bx_23456789")
}

fn sandbox(state: &str) -> Value {
    json!({"sandbox": {"id": machine().id, "state": state}})
}

fn problem(code: &str) -> Value {
    json!({"ok": false, "code": code, "message": "No."})
}

#[tokio::test]
async fn a_launch_keeps_the_owners_logins_out_and_adds_the_key_once_the_machine_is_ready() {
    let key = ("POST sandboxes/bx_23456789/sshkey", 200, json!({}));
    let created = ("POST sandboxes", 202, sandbox("provisioning"));
    let (server, cloud) = connect([created, (ONE, 200, sandbox("ready")), key]).await;
    let mut request = request();
    request.script = Some("#!/bin/sh\nid\n".into());
    request.ssh_public_key = Some("ssh-ed25519 AAAA".into());
    request.lifetime = Some(Duration::from_hours(2));
    assert_eq!(cloud.launch(&request, None).await.unwrap(), Launch::Pending(machine()));
    assert!(matches!(cloud.launch(&request, Some(&machine())).await, Ok(Launch::Accepted(_))));
    insta::assert_snapshot!(requests(&server).await, @r#"
    POST /api/v1/sandboxes?org=a%26b {
      "failFast": true,
      "name": "worker",
      "noEnv": true,
      "setupScript": "sudo -H sh -c 'f=$(mktemp) && base64 -d >\"$f\" && chmod 700 \"$f\" && exec \"$f\"' <<'END'\nIyEvYmluL3NoCmlkCg==\nEND\n",
      "snapshots": true,
      "ttlSeconds": 7200,
      "type": "small"
    }
    GET /api/v1/sandboxes/bx_23456789
    POST /api/v1/sandboxes/bx_23456789/sshkey {
      "key": "ssh-ed25519 AAAA"
    }
    "#);
}

#[tokio::test]
async fn no_lifetime_or_one_beyond_the_longest_lease_is_not_the_default_hour() {
    for lifetime in [None, Some(Duration::from_hours(31 * 24))] {
        let (server, cloud) = connect([("POST sandboxes", 202, sandbox("init"))]).await;
        let mut request = request();
        request.lifetime = lifetime;
        cloud.launch(&request, None).await.unwrap();
        assert!(requests(&server).await.contains(r#""ttlSeconds": null"#));
    }
}

#[tokio::test]
async fn errors_are_classified_by_their_code() {
    use ErrorKind::*;
    let later = Retry::After(Duration::from_secs(1));
    for (status, code, kind, retry) in [
        (503, "no_ready_machine", NoCapacity, Retry::Never),
        (503, "out_of_capacity", NoCapacity, Retry::Never),
        (503, "unavailable", Unexpected, Retry::OutcomeUnknown),
        (429, "limit_reached", QuotaExceeded, Retry::Never),
        (429, "member_limit_reached", QuotaExceeded, Retry::Never),
        (429, "rate_limited", RateLimited, later),
        (402, "credit_required", NoCredit, Retry::Never),
        (403, "machine_class_plan_required", QuotaExceeded, Retry::Never),
        (400, "trial_auto_stop_required", InvalidConfig, Retry::Never),
        (409, "ambiguous_org", InvalidConfig, Retry::Never),
        (409, "idempotency_in_progress", Unexpected, Retry::OutcomeUnknown),
        (404, "not_found", Unexpected, Retry::Never),
    ] {
        let (_server, cloud) = connect([("POST sandboxes", status, problem(code))]).await;
        let error = cloud.launch(&request(), None).await.unwrap_err();
        assert_eq!((error.kind(), error.retry()), (kind, retry), "{code}");
    }
}

#[tokio::test]
async fn a_launch_that_is_cancelled_is_a_stock_out() {
    let (_server, cloud) = connect([(ONE, 200, sandbox("cancelled"))]).await;
    let error = cloud.launch(&request(), Some(&machine())).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::NoCapacity);
}

#[tokio::test]
async fn every_status_maps_to_its_state_and_a_failed_script_fails_its_machine() {
    let words = "init provisioning provisioned cloning ready idle running archiving archived \
                 stopped error cancelled asleep";
    let mut all: Vec<_> = words.split(' ').map(|word| sandbox(word)["sandbox"].take()).collect();
    all.push(json!({"id": "b", "state": "ready", "setupStatus": "failed", "setupError": "exit 1"}));
    let (_server, cloud) = connect([("GET sandboxes", 200, json!({"sandboxes": all}))]).await;
    let listed = cloud.list().await.unwrap();
    let states: String = listed.iter().map(|it| format!("{} {:?}\n", it.word, it.state)).collect();
    insta::assert_snapshot!(states, @r#"
    init Starting
    provisioning Starting
    provisioned Starting
    cloning Starting
    ready Running
    idle Running
    running Running
    archiving Stopped
    archived Stopped
    stopped Stopped
    error Failed(Other("error:"))
    cancelled Failed(NoCapacity)
    asleep Unknown
    ready Failed(Other("its setup script failed: exit 1"))
    "#);
}

#[tokio::test]
async fn a_forwarded_port_is_preferred_to_the_address() {
    for (endpoint, expected) in
        [(json!("[2001:db8::1]:2201"), ("2001:db8::1", 2201)), (Value::Null, ("2001:db8::7", 22))]
    {
        let mut body = sandbox("ready");
        body["sandbox"]["ip"] = json!("2001:db8::7");
        body["sandbox"]["sshEndpoint"] = endpoint;
        let (_server, cloud) = connect([(ONE, 200, body)]).await;
        let ssh = cloud.get(&machine()).await.unwrap().unwrap().ssh.unwrap();
        assert_eq!((&*ssh.host, ssh.port), expected);
    }
}

#[tokio::test]
async fn a_repeated_deletion_ends_whatever_box_answers_it_with() {
    let purged = json!({"operation": {"status": "completed"}});
    let (_server, cloud) = connect([(DELETE, 202, purged)]).await;
    let Release::Pending(next) = cloud.release(&machine()).await.unwrap() else {
        panic!("the first answer must prove that Box knew the machine");
    };
    assert_eq!(cloud.release(&next).await.unwrap(), Release::Gone);

    for (read, is_gone) in
        [((ONE, 404, problem("not_found")), true), ((ONE, 200, sandbox("idle")), false)]
    {
        let (_server, cloud) = connect([(DELETE, 409, problem("conflict")), read]).await;
        assert_eq!(cloud.release(&next).await.ok(), is_gone.then_some(Release::Gone));
    }
}

#[tokio::test]
async fn the_limits_show_the_total_the_availability_and_the_disallowed_types() {
    let limits = json!({
        "canStart": true, "activeSandboxes": 3, "maxActiveSandboxes": 100, "billingStatus": "active",
        "starts": {"minute": {"remaining": 12}, "hour": {"remaining": 7}, "day": null},
        "machineTypes": [{"type": "xlarge", "available": false}],
    });
    let (_server, cloud) = connect([("GET limits", 200, limits)]).await;
    let limit = cloud.limits().await.remove(0);
    assert_eq!(
        (limit.machines, &*limit.detail),
        (Ok(100), "3 of 100 boxes active, 7 available now")
    );
    assert!(matches!(cloud.figures().await[1].reading, Reading::Unknown { .. }));

    let offers = cloud.offers(&Need::default()).await.unwrap();
    assert_eq!(
        Vec::from_iter(offers.iter().map(|it| it.stock == Stock::SoldOut)),
        [false, false, false, true]
    );
    assert!(ladder::rungs(&offers, &Need::vram(Size::mib(1))).is_empty());
}
