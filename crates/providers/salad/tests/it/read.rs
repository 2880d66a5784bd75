//! Tests of reading and listing machines.

use jiff::Timestamp;
use serde_json::{Value, json};
use stado_core::GpuCloud;
use stado_core::gpu_cloud::{Failure, MachineRef, MachineState, Release};
use wiremock::ResponseTemplate;

use crate::{GROUPS, WORKER, answer, connect, fixture, group, on, problem, sent};

const LONG_AGO: &str = "2026-09-01T10:00:30.1234567+00:00";

async fn state(group: Value, instances: ResponseTemplate) -> (MachineState, String) {
    let (server, salad) = connect(|_| {}).await;
    on(&server, "GET", WORKER, answer(group)).await;
    on(&server, "GET", &format!("{WORKER}/instances"), instances).await;
    let machine = salad.find("worker").await.unwrap().remove(0);
    (machine.state, machine.word)
}

fn instances(states: &[&str], since: &str) -> ResponseTemplate {
    let instances = states.iter().map(|state| json!({"state": state, "update_time": since}));
    answer(json!({"instances": Vec::from_iter(instances)}))
}

#[tokio::test]
async fn a_list_with_numbers_for_words_and_stray_nulls_parses() {
    let (server, salad) = connect(|_| {}).await;
    let bare = json!({"name": "bare", "current_state": null, "priority": null, "new": 1});
    on(&server, "GET", GROUPS, answer(json!({"items": [fixture("group"), bare]}))).await;
    insta::assert_debug_snapshot!(salad.list().await.unwrap());
}

#[tokio::test]
async fn each_step_of_a_replica_is_shown_also_when_it_is_moved() {
    use MachineState::{Running, Starting, Stopped, Unknown};
    let now = Timestamp::now().to_string();
    for (status, counted, states, expected, word) in [
        ("pending", "no", &[][..], Starting, "pending"),
        ("deploying", "no", &[], Starting, "deploying"),
        ("deploying", "allocating", &["allocating"], Starting, "allocating"),
        ("deploying", "creating", &["downloading"], Starting, "downloading"),
        ("deploying", "creating", &["creating"], Starting, "creating"),
        ("running", "running", &["running"], Running, "running"),
        ("running", "stopping", &["stopping"], Starting, "stopping"),
        ("running", "allocating", &["allocating", "stopping"], Starting, "allocating"),
        ("running", "no", &["levitating"], Unknown, "levitating"),
        ("stopped", "no", &[], Stopped, "stopped"),
        ("succeeded", "no", &[], Stopped, "succeeded"),
    ] {
        let read = state(group(status, counted), instances(states, &now)).await;
        assert_eq!(read, (expected, word.to_owned()), "{status} {states:?}");
    }
}

#[tokio::test]
async fn only_long_allocating_is_a_stock_out() {
    let out = MachineState::Failed(Failure::NoCapacity);
    let starting = MachineState::Starting;
    for (status, read, expected) in [
        ("deploying", instances(&["allocating"], LONG_AGO), &out),
        ("deploying", instances(&[], ""), &out),
        ("running", instances(&["allocating"], LONG_AGO), &out),
        ("running", instances(&[], ""), &starting),
        ("deploying", instances(&["downloading"], LONG_AGO), &starting),
        ("deploying", ResponseTemplate::new(400), &starting),
    ] {
        assert_eq!(state(group(status, "allocating"), read).await.0, *expected);
    }
}

#[tokio::test]
async fn a_failed_group_says_why() {
    let mut failed = group("failed", "no");
    failed["current_state"]["description"] = json!("Image Not Found");
    let expected = MachineState::Failed(Failure::Other("Image Not Found".into()));
    assert_eq!(state(failed, instances(&[], "")).await.0, expected);
}

#[tokio::test]
async fn a_list_at_salads_cap_may_be_cut_and_is_an_error() {
    let (server, salad) = connect(|_| {}).await;
    on(&server, "GET", GROUPS, answer(json!({"items": vec![fixture("group"); 100]}))).await;
    assert!(salad.list().await.unwrap_err().to_string().contains("some may be hidden"));
}

#[tokio::test]
async fn a_group_that_the_list_omits_is_found_and_released_by_name() {
    let (server, salad) = connect(|_| {}).await;
    on(&server, "GET", GROUPS, answer(json!({"items": []}))).await;
    on(&server, "GET", WORKER, answer(fixture("group"))).await;
    on(&server, "DELETE", WORKER, ResponseTemplate::new(202)).await;
    let found = salad.find("worker").await.unwrap().remove(0).reference;
    assert_eq!(salad.release(&found).await.unwrap(), Release::Pending(found));
}

#[tokio::test]
async fn a_404_is_a_missing_group_only_if_the_api_says_it_and_the_project_agrees() {
    let edge = ResponseTemplate::new(404).set_body_string("<html>Not here</html>");
    let missing = || problem(404, "https://tools.ietf.org/html/rfc9110#section-15.5.5");
    for (response, list, is_gone) in [
        (missing(), answer(json!({"items": []})), true),
        (missing(), answer(json!({"items": [fixture("group")]})), false),
        (missing(), missing(), false),
        (edge, answer(json!({"items": []})), false),
    ] {
        let ((server, salad), node) = (connect(|_| {}).await, MachineRef::new("worker"));
        on(&server, "GET", WORKER, response.clone()).await;
        on(&server, "DELETE", WORKER, response).await;
        on(&server, "GET", GROUPS, list).await;
        assert_eq!(matches!(salad.get(&node).await, Ok(None)), is_gone);
        assert_eq!(matches!(salad.release(&node).await, Ok(Release::Gone)), is_gone);
    }
}

#[tokio::test]
async fn the_boot_log_is_the_newest_entries_oldest_first() {
    let (server, salad) = connect(|_| {}).await;
    let items = json!([{"text_log": "last\n"}, {"text_log": "", "json_log": {"first": 1}}, {}]);
    on(&server, "POST", "log-entries", answer(json!({"items": items}))).await;
    assert_eq!(salad.boot_log(&MachineRef::new("worker")).await.unwrap(), "{\"first\":1}\nlast\n");
    let query = format!("{:#}", sent(&server).await);
    insta::with_settings!({filters => [(r"[\d-]{10}T[\d:]{8}\.\d{3}Z", "[milliseconds]")]}, {
        insta::assert_snapshot!(query);
    });
}
