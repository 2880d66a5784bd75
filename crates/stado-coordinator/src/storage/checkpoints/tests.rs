//! Tests of the checkpoint index.

use std::fs;

use stado_core::text;
use stado_model::{Command, JobSpec, Lineage, Rerun};
use stado_store::{Objects, Store};
use tempfile::TempDir;

use super::*;

async fn empty() -> (TempDir, Checkpoints) {
    let folder = TempDir::new().unwrap();
    let (store, objects) = (Store::in_memory().await, Objects::in_folder(folder.path().into()));
    (
        folder,
        Checkpoints(Records {
            store: store.unwrap(),
            objects,
            namespace: "n".into(),
            activities: Default::default(),
            budgets: Default::default(),
            commit_error: Default::default(),
        }),
    )
}

fn spec() -> BatchSpec {
    JobSpec::new(Command::Shell("true".into())).into()
}

fn attempt(number: u32) -> AttemptId {
    AttemptId { job: "b1.0".parse().unwrap(), number }
}

fn save(number: u32, content: &str) -> SavedCheckpoint {
    let sha256 = text::sha256_hex(content.as_bytes());
    SavedCheckpoint {
        attempt: attempt(number),
        archive: Bundle { sha256, bytes: content.len() as u64 },
    }
}

async fn begin(checkpoints: &Checkpoints, save: &SavedCheckpoint, bytes: &'static str) {
    assert!(checkpoints.begin_upload(save).await.unwrap());
    checkpoints.0.objects.write_at(&checkpoints.key(save), 0, bytes).await.unwrap();
}

async fn send(checkpoints: &Checkpoints, number: u32, content: &'static str) -> SavedCheckpoint {
    let save = save(number, content);
    begin(checkpoints, &save, content).await;
    checkpoints.finish_upload(&save).await.unwrap();
    save
}

fn archives(folder: &TempDir) -> usize {
    fs::read_dir(folder.path().join("checkpoints/n/b1/b1.0")).unwrap().count() - 1
}

#[tokio::test]
async fn only_a_complete_and_undamaged_upload_replaces_the_last() {
    let (folder, checkpoints) = empty().await;
    assert_eq!(checkpoints.claim(attempt(2), &spec()).await.unwrap(), None);
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
    send(&checkpoints, 1, "first").await;
    let good = send(&checkpoints, 1, "second").await;
    assert!(!checkpoints.begin_upload(&good).await.unwrap());
    assert_eq!(checkpoints.progress(attempt(1)).await.1, Some((good.archive.clone(), 6)));

    let damaged = save(1, "third");
    begin(&checkpoints, &damaged, "thirb").await;
    assert_eq!(checkpoints.progress(attempt(1)).await.1, Some((damaged.archive.clone(), 4)));
    checkpoints.finish_upload(&damaged).await.unwrap();
    let cut = save(1, "fourth");
    begin(&checkpoints, &cut, "fou").await;
    assert_eq!(checkpoints.progress(attempt(1)).await.1, Some((cut.archive, 3)));

    assert_eq!(checkpoints.claim(attempt(2), &spec()).await.unwrap(), Some(good));
    assert_eq!(archives(&folder), 1);
}

#[tokio::test]
async fn an_earlier_attempt_changes_nothing_once_a_later_one_has_started() {
    let (folder, checkpoints) = empty().await;
    let restored = send(&checkpoints, 1, "first").await;
    let late = save(1, "late");
    begin(&checkpoints, &late, "late").await;
    assert_eq!(checkpoints.claim(attempt(2), &spec()).await.unwrap(), Some(restored.clone()));
    checkpoints.finish_upload(&late).await.unwrap();
    assert_eq!(checkpoints.progress(attempt(2)).await, (Some(restored), None));

    let newer = send(&checkpoints, 2, "newer").await;
    assert!(!checkpoints.begin_upload(&late).await.unwrap());
    assert_eq!(checkpoints.claim(attempt(3), &spec()).await.unwrap(), Some(newer));
    assert!(checkpoints.claim(attempt(2), &spec()).await.is_err());
    assert_eq!(archives(&folder), 1);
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
    for (number, content, sent, is_progress) in [
        (1, "first", "first", true),
        (2, "first", "first", false),
        (2, "other", "otheR", false),
        (2, "newer", "newer", true),
    ] {
        let save = save(number, content);
        begin(&checkpoints, &save, sent).await;
        assert_eq!(checkpoints.finish_upload(&save).await.unwrap(), is_progress, "{number} {sent}");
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
    assert_eq!(checkpoints.progress(id("b2.5.1")).await, (Some(old.clone()), None));

    let new = SavedCheckpoint { attempt: id("b2.5.1"), ..save(1, "new") };
    begin(&checkpoints, &new, "new").await;
    assert!(checkpoints.finish_upload(&new).await.unwrap());
    assert_eq!(checkpoints.claim(id("b2.5.2"), &spec).await.unwrap(), Some(new));
    assert_eq!(archives(&folder), 1);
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
