//! Tests of the checkpoint index.

use std::fs;

use stado_model::{Command, JobSpec, Lineage, Rerun};
use tempfile::TempDir;

use super::*;
use crate::storage::testing::{inline_manifest, records_in};

async fn empty() -> (TempDir, Checkpoints) {
    let folder = TempDir::new().unwrap();
    let checkpoints = Checkpoints(records_in(folder.path()).await);
    (folder, checkpoints)
}

fn spec() -> BatchSpec {
    JobSpec::new(Command::Shell("true".into())).into()
}

fn attempt(number: u32) -> AttemptId {
    AttemptId { job: "b1.0".parse().unwrap(), number }
}

/// Returns the job's checkpoint if this became it.
async fn try_send(
    checkpoints: &Checkpoints,
    attempt: AttemptId,
    number: u32,
    content: &str,
) -> Option<SavedCheckpoint> {
    let manifest = inline_manifest(content).await;
    let saved = checkpoints.save(attempt, SaveNumber { number }, &manifest, Allowed::HeldBy(&[]));
    let (saved, current) = saved.await.unwrap();
    current.filter(|_| saved.is_progress)
}

async fn send(checkpoints: &Checkpoints, number: u32, content: &str) -> SavedCheckpoint {
    try_send(checkpoints, attempt(number), 1, content).await.unwrap()
}

fn manifests(folder: &TempDir) -> usize {
    fs::read_dir(folder.path().join("checkpoints/n/b1/b1.0")).unwrap().count() - 1
}

#[tokio::test]
async fn a_save_replaces_the_last_unless_it_was_made_before_it() {
    let (folder, checkpoints) = empty().await;
    assert_eq!(checkpoints.claim(attempt(2), &spec()).await.unwrap(), None);
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
    send(&checkpoints, 1, "first").await;
    let good = try_send(&checkpoints, attempt(1), 3, "third").await.unwrap();
    assert_eq!(try_send(&checkpoints, attempt(1), 2, "second").await, None);

    assert_eq!(checkpoints.claim(attempt(2), &spec()).await.unwrap(), Some(good));
    assert_eq!(manifests(&folder), 1);
}

#[tokio::test]
async fn an_earlier_attempt_changes_nothing_once_a_later_one_has_started() {
    let (folder, checkpoints) = empty().await;
    let restored = send(&checkpoints, 1, "first").await;
    assert_eq!(checkpoints.claim(attempt(2), &spec()).await.unwrap(), Some(restored.clone()));
    assert_eq!(try_send(&checkpoints, attempt(1), 2, "late").await, None);
    assert_eq!(checkpoints.current(attempt(2).job).await, Some(restored));

    let newer = send(&checkpoints, 2, "newer").await;
    assert_eq!(try_send(&checkpoints, attempt(1), 3, "late").await, None);
    assert_eq!(checkpoints.claim(attempt(3), &spec()).await.unwrap(), Some(newer));
    assert!(checkpoints.claim(attempt(2), &spec()).await.is_err());
    assert_eq!(manifests(&folder), 1);
}

#[tokio::test]
async fn a_damaged_index_is_not_taken_for_no_checkpoint() {
    let (folder, checkpoints) = empty().await;
    send(&checkpoints, 1, "first").await;
    fs::write(folder.path().join("checkpoints/n/b1/b1.0/index.json"), "{").unwrap();
    let error = checkpoints.claim(attempt(2), &spec()).await.unwrap_err().to_string();
    assert!(error.contains("index.json is damaged"), "{error}");
}

#[tokio::test]
async fn only_a_stored_checkpoint_with_new_content_counts_as_progress() {
    let (_folder, checkpoints) = empty().await;
    for (number, content, is_progress) in
        [(1, "first", true), (2, "first", false), (2, "newer", true)]
    {
        let saved = try_send(&checkpoints, attempt(number), 1, content).await;
        assert_eq!(saved.is_some(), is_progress, "{number} {content}");
    }
}

#[tokio::test]
async fn a_rerun_starts_from_an_earlier_jobs_checkpoint_and_never_changes_it() {
    let (folder, checkpoints) = empty().await;
    let old = send(&checkpoints, 1, "old").await;
    let sources = [None, Some(old.attempt.job), Some("b1.9".parse().unwrap())];
    let resume = Some(checkpoints.store_sources(4, &sources).await.unwrap());
    let lineage = Lineage { batch: BatchId(1), submitted_at: Timestamp::now(), is_sweep: true };
    let spec = BatchSpec { rerun: Some(Rerun { lineage, resume }), ..spec() };
    let id = |text: &str| text.parse::<AttemptId>().unwrap();
    assert_eq!(checkpoints.claim(id("b2.4.1"), &spec).await.unwrap(), None);
    let gone = checkpoints.claim(id("b2.6.1"), &spec).await.unwrap_err().to_string();
    assert!(gone.contains("b1.9 is no longer in the store"), "{gone}");
    assert_eq!(checkpoints.claim(id("b2.5.1"), &spec).await.unwrap(), Some(old.clone()));
    // An agent that reconnects in mid-restore may still be reading it.
    assert_eq!(checkpoints.current(id("b2.5.1").job).await, Some(old.clone()));

    let new = try_send(&checkpoints, id("b2.5.1"), 1, "new").await.unwrap();
    assert_eq!(checkpoints.claim(id("b2.5.2"), &spec).await.unwrap(), Some(new));
    assert_eq!(manifests(&folder), 1);
    assert_eq!(
        checkpoints.last(old.attempt.job, &spec).await.unwrap().unwrap().archive,
        old.archive
    );
}

#[tokio::test]
async fn an_index_without_a_time_still_names_its_checkpoint() {
    let (folder, checkpoints) = empty().await;
    let save = send(&checkpoints, 1, "first").await;
    let index = serde_json::json!({"holder": 1, "whole": save, "arriving": null}).to_string();
    fs::write(folder.path().join("checkpoints/n/b1/b1.0/index.json"), index).unwrap();
    let last = checkpoints.last(save.attempt.job, &spec()).await.unwrap().unwrap();
    assert_eq!((last.archive, last.saved_at), (save.archive, None));
}
