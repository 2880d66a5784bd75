//! Tests of reading and listing machines.

use stado_core::gpu_cloud::{MachineState, Release};
use stado_core::{ErrorKind, GpuCloud};

use super::*;

fn instance_in(status: Value) -> Value {
    let mut body = fixture("instance");
    body["status"] = status;
    body
}

async fn on_list<const N: usize>(google: &Google, pages: [Value; N]) {
    google.on("GET", &format!("{PROJECT}/aggregated/instances"), pages.map(ok)).await;
}

fn page(items: Value) -> Value {
    json!({"kind": "compute#instanceAggregatedList", "items": items})
}

#[tokio::test]
async fn every_status_maps_to_its_state_and_terminated_means_stopped() {
    use MachineState::{Running, Starting, Stopped};
    let expected = [
        ("PENDING", Starting),
        ("PROVISIONING", Starting),
        ("STAGING", Starting),
        ("RUNNING", Running),
        ("REPAIRING", Running),
        ("PENDING_STOP", Running),
        ("STOPPING", Stopped),
        ("STOPPED", Stopped),
        ("SUSPENDING", Stopped),
        ("SUSPENDED", Stopped),
        ("TERMINATED", Stopped),
        ("DEPROVISIONING", Stopped),
    ];
    let google = Google::start().await;
    let instances = expected.each_ref().map(|(word, _)| instance_in(json!(word)));
    on_list(&google, [page(json!({"zones/us-central1-a": {"instances": instances}}))]).await;
    let listed = google.gcp.list().await.unwrap();
    assert_eq!(Vec::from_iter(listed.iter().map(|it| (&*it.word, it.state.clone()))), expected);
}

#[tokio::test]
async fn an_unknown_or_missing_status_is_undecidable() {
    let google = Google::start().await;
    google.on_worker("GET", [json!("running"), Value::Null].map(|it| ok(instance_in(it)))).await;
    for word in ["running", "<none>"] {
        let machine = google.gcp.get(&worker()).await.unwrap().unwrap();
        let expected = format!(
            "GCE instance us-central1-a/worker returned unknown state {word}; existence cannot be \
             decided"
        );
        assert_eq!(machine.undecidable(descriptor()), Some(expected));
    }
}

#[tokio::test]
async fn a_machine_has_its_type_time_and_external_address() {
    let google = Google::start().await;
    google.on_worker("GET", [ok(fixture("instance"))]).await;
    let machine = google.gcp.get(&worker()).await.unwrap().unwrap();
    assert!(!format!("{machine:?}").contains("script-secret"));
    assert_eq!(machine.instance_type.unwrap(), "g2-standard-4");
    assert_eq!(machine.created_at.unwrap().to_string(), "2026-11-03T16:15:30.25Z");
    assert_eq!(machine.ssh.unwrap().host, "198.51.100.7");
}

#[tokio::test]
async fn only_a_404_that_quotes_this_very_instance_means_that_it_is_gone() {
    let quoted = "'projects/lab/zones/us-central1-a/instances/worker'";
    for not_proof in [
        missing("projects/lab"),
        missing("projects/lab/zones/us-central1-a"),
        missing("projects/lab/zones/us-central1-b/instances/worker"),
        missing("projects/lab/zones/us-central1-a/instances/worker-2"),
        missing("projects/lab/global/images/family/old"),
        missing("projects/lab/regions/us-central1/subnetworks/gpus"),
        expired("op-create"),
        refusal(404, "other", quoted),
        refusal(403, "notFound", quoted),
        ResponseTemplate::new(404).set_body_string(format!("<html>notFound {quoted}</html>")),
    ] {
        let google = Google::start().await;
        google.on_worker("GET", [not_proof.clone()]).await;
        google.on_worker("DELETE", [not_proof]).await;
        assert_ne!(google.gcp.get(&worker()).await.unwrap_err().kind(), ErrorKind::NotFound);
        google.gcp.release(&worker()).await.unwrap_err();
    }
    let google = Google::start().await;
    google.on_worker("GET", [no_worker()]).await;
    google.on_worker("DELETE", [no_worker()]).await;
    assert_eq!(google.gcp.get(&worker()).await.unwrap(), None);
    assert_eq!(google.gcp.release(&worker()).await.unwrap(), Release::Gone);
}

#[tokio::test]
async fn a_new_machine_that_is_not_yet_visible_is_starting_until_its_creation_ends() {
    let google = Google::start().await;
    let creation = [operation("op-create", "PENDING"), denied(), operation("op-create", "DONE")];
    google.on_operation("op-create", creation).await;
    google.on_worker("GET", [no_worker()]).await;
    let read = async || google.gcp.get(&worker().with_note("creation", "op-create")).await;
    assert_eq!(read().await.unwrap().unwrap().state, MachineState::Starting);
    assert_says(read().await.unwrap_err(), "compute.zoneOperations.get");
    assert_eq!(read().await.unwrap(), None);
}

#[tokio::test]
async fn a_partial_list_is_an_error_that_names_the_zone() {
    let mut first = page(json!({"zones/us-central1-a": {"instances": [fixture("instance")]}}));
    first["nextPageToken"] = json!("2");
    let mut unreachable = page(json!({}));
    unreachable["unreachables"] = json!(["zones/us-east1-b"]);
    let warned = page(json!({"zones/us-east1-b": {"warning": {"code": "UNREACHABLE"}}}));
    for last in [unreachable, warned] {
        let google = Google::start().await;
        on_list(&google, [first.clone(), last]).await;
        assert_says(
            google.gcp.list().await.unwrap_err(),
            "partial, as Google cannot reach us-east1-b",
        );
    }
}

#[tokio::test]
async fn an_empty_project_is_an_empty_list_and_other_json_is_not() {
    let google = Google::start().await;
    let empty = page(json!({"zones/us-east1-b": {"warning": {"code": "NO_RESULTS_ON_PAGE"}}}));
    on_list(&google, [empty, json!({})]).await;
    assert_eq!(google.gcp.list().await.unwrap(), []);
    assert_says(google.gcp.list().await.unwrap_err(), "could not be read");
}
