use std::fs;

use stado_core::text;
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
            stalled: Default::default(),
        }),
    )
}

fn attempt(number: u32) -> AttemptId {
    AttemptId { job: "b1.0".parse().unwrap(), number }
}

fn save(number: u32, content: &str) -> Save {
    let sha256 = text::sha256_hex(content.as_bytes());
    Save { attempt: attempt(number), archive: Bundle { sha256, bytes: content.len() as u64 } }
}

async fn begin(kept: &Checkpoints, save: &Save, bytes: &'static str) {
    assert!(kept.expect(save).await.unwrap());
    kept.0.objects.write_at(&kept.key(save), 0, bytes).await.unwrap();
}

async fn send(kept: &Checkpoints, number: u32, content: &'static str) -> Save {
    let save = save(number, content);
    begin(kept, &save, content).await;
    kept.complete(&save).await.unwrap();
    save
}

fn archives(folder: &TempDir) -> usize {
    fs::read_dir(folder.path().join("checkpoints/n/b1/b1.0")).unwrap().count() - 1
}

#[tokio::test]
async fn only_a_whole_and_sound_upload_replaces_the_last() {
    let (folder, kept) = empty().await;
    assert_eq!(kept.hand_over(attempt(2)).await.unwrap(), None);
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
    send(&kept, 1, "first").await;
    let good = send(&kept, 1, "second").await;
    assert!(!kept.expect(&good).await.unwrap());
    assert_eq!(kept.progress(attempt(1)).await.1, Some((good.archive.clone(), 6)));

    let damaged = save(1, "third");
    begin(&kept, &damaged, "thirb").await;
    assert_eq!(kept.progress(attempt(1)).await.1, Some((damaged.archive.clone(), 4)));
    kept.complete(&damaged).await.unwrap();
    let cut = save(1, "fourth");
    begin(&kept, &cut, "fou").await;
    assert_eq!(kept.progress(attempt(1)).await.1, Some((cut.archive, 3)));

    assert_eq!(kept.hand_over(attempt(2)).await.unwrap(), Some(good));
    assert_eq!(archives(&folder), 1);
}

#[tokio::test]
async fn an_earlier_attempt_changes_nothing_once_a_later_one_has_started() {
    let (folder, kept) = empty().await;
    let restored = send(&kept, 1, "first").await;
    let late = save(1, "late");
    begin(&kept, &late, "late").await;
    assert_eq!(kept.hand_over(attempt(2)).await.unwrap(), Some(restored.clone()));
    kept.complete(&late).await.unwrap();
    assert_eq!(kept.progress(attempt(2)).await, (Some(restored), None));

    let newer = send(&kept, 2, "newer").await;
    assert!(!kept.expect(&late).await.unwrap());
    assert_eq!(kept.hand_over(attempt(3)).await.unwrap(), Some(newer));
    assert!(kept.hand_over(attempt(2)).await.is_err());
    assert_eq!(archives(&folder), 1);
}

#[tokio::test]
async fn a_damaged_index_is_not_taken_for_no_checkpoint() {
    let (folder, kept) = empty().await;
    send(&kept, 1, "first").await;
    fs::write(folder.path().join("checkpoints/n/b1/b1.0/index.json"), "{").unwrap();
    let error = kept.hand_over(attempt(2)).await.unwrap_err().to_string();
    assert!(error.contains("index.json is damaged"), "{error}");
}
