//! The same cases on a folder and on a real bucket.

use std::time::{Duration, SystemTime};

use stado_core::credential::Credential;
use stado_model::{BatchId, Bucket, Bundle, Service, Storage};
use stado_store::{Key, ObjectKind, Objects};

macro_rules! on_both_backends {
    ($($case:ident),* $(,)?) => {
        mod folder {$(
            #[tokio::test]
            async fn $case() {
                let folder = tempfile::tempdir().unwrap();
                super::$case(|| super::Objects::in_folder(folder.path().into())).await;
            }
        )*}
        mod bucket {$(
            #[tokio::test]
            #[ignore = "needs a bucket, named by STADO_TEST_BUCKET"]
            async fn $case() {
                let (bucket, spool) = (super::new_bucket_prefix(), tempfile::tempdir().unwrap());
                super::$case(|| super::open(&bucket, spool.path(), super::key())).await;
            }
        )*}
    };
}

on_both_backends!(
    a_log_that_two_coordinators_wrote_reads_the_same_from_any_offset,
    edits_at_the_same_time_are_all_kept,
    an_overlay_that_was_emptied_is_broken_and_a_missing_one_is_not,
    an_overlay_saved_as_utf16_is_read,
    a_large_object_is_read_in_ranges_and_an_old_part_expires,
    chunks_are_found_read_and_deleted_in_batches,
    a_batch_is_deleted_without_its_neighbours,
);

fn variable(name: &str) -> String {
    std::env::var(name).expect(name)
}

pub fn new_bucket_prefix() -> Bucket {
    let (url, backend) = (variable("STADO_TEST_BUCKET"), variable("STADO_TEST_BUCKET_BACKEND"));
    let (endpoint, name) = url.rsplit_once('/').unwrap();
    assert!(endpoint.starts_with("http://127.0.0.1:"), "the bucket must be on loopback");
    Bucket {
        service: Service::ALL.into_iter().find(|service| service.as_str() == backend).unwrap(),
        endpoint: Some(endpoint.into()),
        name: name.into(),
        prefix: format!("{:x}", fastrand::u64(..)),
        region: "us-east-1".into(),
    }
}

pub fn key() -> Credential {
    let fields: serde_json::Map<_, _> =
        serde_json::from_str(&variable("STADO_TEST_BUCKET_KEY")).unwrap();
    let with = |key: Credential, (name, value): (&String, &serde_json::Value)| {
        key.with_field(name, value.as_str().unwrap())
    };
    fields.iter().fold(Credential::new("the test"), with)
}

pub fn open(bucket: &Bucket, spool: &std::path::Path, key: Credential) -> Objects {
    let keys = move |_| std::future::ready(std::io::Result::Ok(key.clone()));
    Objects::new(&Storage::Bucket(bucket.clone()), spool.into(), keys)
}

fn log(attempt: &str) -> Key {
    Key::log("n", attempt.parse().unwrap())
}

async fn a_log_that_two_coordinators_wrote_reads_the_same_from_any_offset(
    open: impl Fn() -> Objects,
) {
    let mut random = fastrand::Rng::with_seed(7);
    let (whole, key) = (Vec::from_iter((0..3000).map(|_| random.u8(..))), log("b1.0.1"));
    let mut writers = [(open(), 0), (open(), 0)];
    while writers.iter().any(|(_, at)| *at < whole.len()) {
        let (objects, at) = &mut writers[random.usize(0..2)];
        if random.u8(0..8) == 0 {
            // A restart forgets what was not stored, and the agent is told where to resume.
            *objects = open();
            *at = objects.size(&key).await.unwrap() as usize;
        }
        let from = at.saturating_sub(random.usize(0..20));
        *at = whole.len().min(*at + random.usize(1..200));
        objects.write_at(&key, from as u64, whole[from..*at].to_vec()).await.unwrap();
        assert_eq!(objects.read(&key, *at as u64 - 1, 1).await.unwrap(), [whole[*at - 1]]);
        if random.bool() {
            objects.flush(Duration::ZERO).await.unwrap();
        }
    }
    assert_eq!(writers[0].0.sync(&key).await.unwrap(), 3000);
    assert!(open().write_at(&key, 3001, "late").await.is_err());
    for offset in (0..3100).step_by(155) {
        let read = open().read(&key, offset as u64, 700).await.unwrap();
        assert_eq!(read, whole[offset.min(3000)..(offset + 700).min(3000)], "{offset}");
    }
    assert_eq!(open().read(&key, 3000, 1).await.unwrap(), [0; 0]);
}

async fn edits_at_the_same_time_are_all_kept(open: impl Fn() -> Objects) {
    let add = async |digit| {
        open().edit(&Key::overlay(), |old| (Some([old, &[digit]].concat()), ())).await.unwrap();
    };
    futures_util::future::join_all((1..=6).map(add)).await;
    let mut kept = open().read(&Key::overlay(), 0, 99).await.unwrap();
    kept.sort_unstable();
    assert_eq!(kept, [1, 2, 3, 4, 5, 6]);
}

async fn an_overlay_that_was_emptied_is_broken_and_a_missing_one_is_not(
    open: impl Fn() -> Objects,
) {
    let (objects, registry) = (open(), Default::default());
    objects.overlay(&registry).await.unwrap();
    for text in ["", " \r\n", "\u{feff}"] {
        objects.put(&Key::overlay(), |to| to.write_all(text.as_bytes())).await.unwrap();
        let error = objects.overlay(&registry).await.unwrap_err().to_string();
        assert!(error.contains("it is empty"), "{error}");
    }
}

async fn an_overlay_saved_as_utf16_is_read(open: impl Fn() -> Objects) {
    let objects = open();
    objects.put(&Key::overlay(), |to| to.write_all(b"\xff\xfe{\0}\0")).await.unwrap();
    assert_eq!(objects.overlay(&Default::default()).await.unwrap(), Default::default());
}

async fn a_large_object_is_read_in_ranges_and_an_old_part_expires(open: impl Fn() -> Objects) {
    let (objects, bytes) = (open(), 17 << 20);
    let key = Key::legacy_part(&Bundle { sha256: "12".into(), bytes });
    objects.put(&key, move |to| to.write_all(&vec![7; bytes as usize])).await.unwrap();
    assert_eq!(objects.read(&key, bytes - 2, 9).await.unwrap(), [7, 7]);
    assert_eq!(objects.read(&key, bytes, 9).await.unwrap(), [0; 0]);

    let (now, day) = (SystemTime::now(), Duration::from_hours(24));
    objects.expire_legacy_parts(now - day).await.unwrap();
    assert_eq!(objects.size(&key).await.unwrap(), bytes);
    objects.expire_legacy_parts(now + day).await.unwrap();
    assert_eq!(objects.size(&key).await.unwrap(), 0);
}

async fn chunks_are_found_read_and_deleted_in_batches(open: impl Fn() -> Objects) {
    let objects = open();
    // The shared ones are each alone in a folder, and the others fill one.
    for scope in ["", "b1.0.1"] {
        let keys =
            Vec::from_iter((0..20).map(|n| Key::chunk("n", scope, stado_model::ChunkId([n; 32]))));
        let even = keys.iter().step_by(2).map(|key| (key.clone(), key.as_str().to_owned().into()));
        objects.put_new(even.collect()).await.unwrap();
        objects.sync_names(&keys[..1]).await.unwrap();
        assert_eq!(open().exist(&keys).await.unwrap(), [true, false].repeat(10));
        let read = objects.read_each(&keys[1..3], 1000).await.unwrap();
        assert_eq!(read, [None, Some(keys[2].as_str().to_owned().into())]);
        objects.delete_each(&keys[..19]).await.unwrap();
        assert_eq!(objects.exist(&keys).await.unwrap(), [false; 20]);
    }
}

async fn a_batch_is_deleted_without_its_neighbours(open: impl Fn() -> Objects) {
    let objects = open();
    objects.check().await.unwrap();
    objects.check_operations().await.unwrap();
    for key in [log("b1.0.1"), log("b1.1.1"), log("b10.0.1")] {
        objects.write_at(&key, 0, "text").await.unwrap();
        objects.sync(&key).await.unwrap();
    }
    objects.delete_all(&Key::batch_prefix(ObjectKind::Logs, "n", BatchId(1))).await.unwrap();
    // SeaweedFS keeps listing a folder for a while once it is empty.
    assert!(objects.batches_with(ObjectKind::Logs, "n").await.unwrap().contains(&BatchId(10)));
    assert_eq!(objects.batches_with(ObjectKind::Outputs, "n").await.unwrap(), []);
    assert_eq!(objects.size(&log("b1.0.1")).await.unwrap(), 0);
    assert_eq!(objects.size(&log("b10.0.1")).await.unwrap(), 4);
}

#[tokio::test]
#[ignore = "needs a bucket, named by STADO_TEST_BUCKET"]
async fn a_wrong_key_or_bucket_is_an_error_and_never_an_empty_overlay() {
    let (bucket, spool) = (new_bucket_prefix(), tempfile::tempdir().unwrap());
    let wrong_key = key().with_field(bucket.service.fields()[1], "d3Jvbmc=");
    let no_bucket = Bucket { name: "missing".into(), ..bucket.clone() };
    for (bucket, key) in [(&bucket, wrong_key), (&no_bucket, key())] {
        let error = open(bucket, spool.path(), key)
            .overlay(&Default::default())
            .await
            .unwrap_err()
            .to_string();
        assert!(error.starts_with(&bucket.to_string()) && !error.contains("d3Jvbmc"), "{error}");
    }
}
