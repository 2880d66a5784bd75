//! Tests of reading and listing machines.

use stado_core::GpuCloud;
use stado_core::gpu_cloud::{Machine, MachineRef, MachineState, SshAddress};
use wiremock::matchers::{query_param, query_param_is_missing};

use super::*;

async fn read(reply: ResponseTemplate) -> stado_core::Result<Option<Machine>> {
    let (server, vultr) = connect().await;
    on_instance("GET").respond_with(reply).mount(&server).await;
    vultr.get(&MachineRef::new(ID)).await
}

#[tokio::test]
async fn an_instance_has_its_plan_time_and_address() {
    let machine = read(answer(200, fixture("instance"))).await.unwrap().unwrap();
    assert_eq!((&*machine.name, &*machine.word), ("worker", "active/ok/running"));
    assert_eq!(machine.instance_type.as_deref(), Some(HALF_A40));
    assert_eq!(machine.created_at, Some("2026-11-03T09:15:00Z".parse().unwrap()));
    assert_eq!(machine.ssh, SshAddress::of("203.0.113.41", "root"));
}

#[tokio::test]
async fn three_statuses_decide_the_state_and_installing_is_not_stopped() {
    use MachineState::*;
    for (status, server, power, state) in [
        ("pending", "none", "running", Starting),
        ("installing", "ok", "stopped", Starting),
        ("active", "locked", "stopped", Starting),
        ("active", "installingbooting", "running", Starting),
        ("active", "isomounting", "stopped", Starting),
        ("active", "none", "stopped", Starting),
        ("active", "none", "running", Running),
        ("active", "ok", "running", Running),
        ("active", "ok", "stopped", Stopped),
        ("resizing", "ok", "running", Running),
        ("resizing", "ok", "stopped", Starting),
        ("suspended", "ok", "running", Stopped),
        ("closed", "none", "stopped", Ended),
        ("levitating", "ok", "running", Unknown),
        ("active", "migrating", "stopped", Unknown),
        ("active", "ok", "", Unknown),
    ] {
        let instance =
            json!({"id": ID, "status": status, "server_status": server, "power_status": power});
        let machine = read(answer(200, json!({"instance": instance}))).await.unwrap().unwrap();
        assert_eq!(machine.state, state, "{status} {server} {power}");
    }
}

#[tokio::test]
async fn only_a_message_about_the_instance_means_that_it_is_missing() {
    assert_eq!(read(refusal(404, "Instance not found.")).await.unwrap(), None);
    assert_eq!(read(refusal(400, "invalid instance ID")).await.unwrap(), None);
    assert!(read(refusal(404, "Not found.")).await.is_err());
}

#[tokio::test]
async fn a_list_follows_its_escaped_cursor_and_survives_odd_fields() {
    let (server, vultr) = connect().await;
    let page = |instance, next| {
        answer(200, json!({"instances": [instance], "meta": {"links": {"next": next}}}))
    };
    let odd = json!({"id": "odd", "label": null, "main_ip": "0.0.0.0", "date_created": ""});
    let first = on("GET", "instances").and(query_param_is_missing("cursor"));
    first.respond_with(page(odd, "a+b/c==")).mount(&server).await;
    let second = on("GET", "instances").and(query_param("cursor", "a+b/c=="));
    second.respond_with(page(fixture("instance")["instance"].take(), "")).mount(&server).await;
    let listed = vultr.list().await.unwrap();
    assert_eq!(listed[0], Machine::new(MachineRef::new("odd"), "", MachineState::Unknown, ""));
    assert_eq!(listed[1].reference.id, ID);
    insta::assert_snapshot!(requests(&server).await, @r"
    GET /v2/instances?per_page=500
    GET /v2/instances?per_page=500&cursor=a%2Bb%2Fc%3D%3D
    ");
}

#[tokio::test]
async fn a_page_that_does_not_say_whether_another_follows_is_an_error() {
    let (server, vultr) = connect().await;
    on("GET", "instances").respond_with(answer(200, json!({"instances": []}))).mount(&server).await;
    assert!(vultr.list().await.unwrap_err().to_string().contains("meta"));
}
