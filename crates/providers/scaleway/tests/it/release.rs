//! Tests of releases.

use serde_json::json;
use stado_core::GpuCloud;
use stado_core::gpu_cloud::Release;
use testkit::{answer, requests};

use crate::{ACTION, SERVER, VOLUME, connect, done, not_found, reference, server_in};

#[tokio::test]
async fn a_running_server_is_terminated() {
    let (server, scaleway) =
        connect([("GET", SERVER, server_in("running", "")), ("POST", ACTION, done())]).await;
    assert_eq!(scaleway.release(&reference()).await.unwrap(), Release::Pending(reference()));
    insta::assert_snapshot!(requests(&server).await, @r#"
    GET /instance/v1/zones/fr-par-2/servers/server-1
    POST /instance/v1/zones/fr-par-2/servers/server-1/action {
      "action": "terminate"
    }
    "#);
}

#[tokio::test]
async fn a_stopped_server_is_deleted_even_if_its_volume_takes_no_label() {
    let (server, scaleway) =
        connect([("GET", SERVER, server_in("stopped", "")), ("DELETE", SERVER, done())]).await;
    assert_eq!(scaleway.release(&reference()).await.unwrap(), Release::Pending(reference()));
    assert!(requests(&server).await.ends_with(&format!("DELETE {SERVER}\n")));
}

#[tokio::test]
async fn a_server_between_two_states_is_waited_for() {
    for state in ["starting", "stopping"] {
        let (server, scaleway) = connect([("GET", SERVER, server_in(state, ""))]).await;
        assert_eq!(scaleway.release(&reference()).await.unwrap(), Release::Pending(reference()));
        assert_eq!(requests(&server).await, format!("GET {SERVER}\n"));
    }
}

#[tokio::test]
async fn a_volume_is_deleted_once_detached_and_never_while_another_server_uses_it() {
    for (status, holder, deletes, is_gone) in [
        ("available", None, true, false),
        ("in_use", Some("server-1"), false, false),
        ("deleting", None, false, false),
        ("deleted", None, false, true),
        ("in_use", Some("server-2"), false, true),
    ] {
        let holders = Vec::from_iter(holder.map(|id| json!({"product_resource_id": id})));
        let volume = json!({"id": "boot-1", "status": status, "references": holders});
        let (server, scaleway) = connect([
            ("GET", SERVER, not_found("instance_server")),
            ("GET", VOLUME, answer(200, volume)),
            ("DELETE", VOLUME, done()),
        ])
        .await;
        let gone = scaleway.release(&reference()).await.unwrap() == Release::Gone;
        let deleted = requests(&server).await.contains("DELETE");
        assert_eq!((deleted, gone), (deletes, is_gone), "{status}, {holder:?}");
    }
}
