//! Tests of releases.

use stado_core::GpuCloud;
use stado_core::gpu_cloud::Release;

use super::*;

fn created() -> MachineRef {
    worker().with_note("creation", "op-create")
}

fn deleted() -> MachineRef {
    worker().with_note("deletion", "op-delete")
}

#[tokio::test]
async fn a_release_follows_its_operation_and_ends_only_with_a_404() {
    let google = Google::start().await;
    google.on_worker("DELETE", [operation("op-delete", "PENDING"), no_worker()]).await;
    let deletion = ["RUNNING", "DONE"].map(|status| operation("op-delete", status));
    google.on_operation("op-delete", deletion).await;
    assert_eq!(google.gcp.release(&worker()).await.unwrap(), Release::Pending(deleted()));
    assert_eq!(google.gcp.release(&deleted()).await.unwrap(), Release::Pending(deleted()));
    assert_eq!(google.calls("DELETE").await.len(), 1);
    assert_eq!(google.gcp.release(&deleted()).await.unwrap(), Release::Gone);
}

#[tokio::test]
async fn a_release_is_pending_while_the_creation_runs_and_once_after_it_fails() {
    let google = Google::start().await;
    let creation = [operation("op-create", "RUNNING"), ok(fixture("operation-stock-out"))];
    google.on_operation("op-create", creation).await;
    google.on_worker("DELETE", [no_worker()]).await;
    assert_eq!(google.gcp.release(&created()).await.unwrap(), Release::Pending(created()));
    assert_eq!(google.gcp.release(&created()).await.unwrap(), Release::Pending(worker()));
    assert_eq!(google.gcp.release(&worker()).await.unwrap(), Release::Gone);
}

#[tokio::test]
async fn an_expired_creation_proves_nothing() {
    let google = Google::start().await;
    google.on_operation("op-create", [expired("op-create")]).await;
    google.on_worker("DELETE", [no_worker()]).await;
    assert_eq!(google.gcp.release(&created()).await.unwrap(), Release::Gone);
}

#[tokio::test]
async fn an_unreadable_creation_allows_a_deletion_but_not_gone() {
    let google = Google::start().await;
    google.on_operation("op-create", [denied()]).await;
    let not_ready = refusal(400, "resourceNotReady", "It is not ready.");
    google.on_worker("DELETE", [not_ready, operation("op-delete", "PENDING"), no_worker()]).await;
    let release = async || google.gcp.release(&created()).await;
    assert_eq!(release().await.unwrap(), Release::Pending(created()));
    assert_eq!(release().await.unwrap(), Release::Pending(deleted()));
    assert_says(release().await.unwrap_err(), "compute.zoneOperations.get");
}

#[tokio::test]
async fn a_failed_deletion_is_reported_and_tried_again() {
    let google = Google::start().await;
    google
        .on_operation("op-delete", [failed("op-delete", 503, "INTERNAL_ERROR", "It broke.")])
        .await;
    google.on_worker("DELETE", [operation("op-again", "PENDING"), no_worker()]).await;
    assert_says(google.gcp.release(&deleted()).await.unwrap_err(), "It broke.");
    assert_eq!(google.gcp.release(&deleted()).await.unwrap(), Release::Gone);
}
