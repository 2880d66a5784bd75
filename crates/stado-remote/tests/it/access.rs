//! Who may use which address.

use stado_model::MultipartUpload;
use stado_remote::Access::{Read, Write};

use crate::support::*;

#[tokio::test]
async fn a_remote_user_reaches_only_whole_segments_of_what_is_allowed() {
    let (_server, setup) = mock().await;
    let remotes = setup.allow(&["s3://team/data", "gs://open"], &["s3://team/out/"]).open();
    for (text, may_read, may_write) in [
        ("s3://team/data", true, false),
        ("s3://team/data/a/b", true, false),
        ("s3://team/out", false, true),
        ("s3://team/out/a", false, true),
        ("gs://open/any", true, false),
        ("s3://team/database", false, false),
        ("s3://team/output", false, false),
        ("s3://team", false, false),
        ("s3://team2/data", false, false),
        ("gs://team/data", false, false),
        ("hf://org/model", true, false),
        ("https://example.com/a", true, false),
    ] {
        let may = |access| remotes.check_access(&url(text), ALICE, access).is_ok();
        assert_eq!((may(Read), may(Write)), (may_read, may_write), "{text}");
        assert!(remotes.check_access(&url(text), None, Read).is_ok());
    }
    assert_error(remotes.check_access(&url("s3://other"), ALICE, Write), "data.allow_write");
    assert_error(remotes.check_access(&url("hf://org/model"), None, Write), "read-only");
}

#[tokio::test]
async fn nobody_writes_to_the_store_and_only_the_owner_reads_it() {
    let (server, setup) = mock().await;
    let all = ["s3://own", "s3://OWN", "gs://own"];
    let remotes = setup.store(&server.uri(), "own", "a/stado").allow(&all, &all).open();
    for text in [
        "s3://own",
        "s3://own/a",
        "s3://own/a/stado/keys/x",
        "s3://OWN/a/stado",
        "s3://own/a\\stado\\keys",
        "s3://own/a/stado./keys",
        // The profile has both services at one endpoint.
        "gs://own/a/stado",
    ] {
        for (user, access) in [(None, Write), (ALICE, Write), (ALICE, Read)] {
            assert_error(remotes.check_access(&url(text), user, access), "own store");
        }
        remotes.check_access(&url(text), None, Read).unwrap();
    }
    for text in ["s3://own/a/stado-data", "s3://own/b"] {
        remotes.check_access(&url(text), ALICE, Write).unwrap();
    }
}

#[tokio::test]
async fn every_call_applies_the_rules_before_any_request() {
    let (server, setup) = mock().await;
    let remotes = setup.s3_key("data-s3").open();
    let object = url("s3://team/a");
    let upload = MultipartUpload { id: "1".into(), tag: "1".into(), bytes: 1 };
    // They run in a task, as in the coordinator, which needs them to be `Send`.
    let calls = async move {
        [
            remotes.list(&object, ALICE).await.err(),
            remotes.download(&object, ALICE, None, &file("", 1, "v")).await.err(),
            remotes.read(&object, ALICE, None, &file("", 1, "v"), 0..1).await.err(),
            remotes.check_writable(&object, ALICE).await.err(),
            remotes.begin_upload(&object, ALICE, 1).await.err(),
            remotes.sign_part(&object, ALICE, &upload, 0).await.err(),
            remotes.complete_upload(&object, ALICE, &upload, &["e".into()]).await.err(),
            remotes.abort_upload(&object, ALICE, &upload).await.err(),
            remotes.delete(&object, ALICE).await.err(),
        ]
    };
    let results = tokio::spawn(calls).await.unwrap();
    assert!(results.iter().all(|error| error.as_ref().unwrap().is_forbidden()), "{results:?}");
    assert!(server.received_requests().await.unwrap().is_empty());
}

#[tokio::test]
async fn a_download_cannot_leave_its_folder_or_name_the_bucket() {
    let (server, setup) = mock().await;
    let remotes = setup.s3_key("data-s3").allow(&["s3://team/data", "s3://all"], &[]).open();
    for (source, path, cause) in [
        ("s3://team/data", "../secret", "`..`"),
        ("s3://team/data", "a\\..\\..\\secret", "`..`"),
        ("s3://all", "", "names a folder"),
    ] {
        assert_error(remotes.download(&url(source), ALICE, None, &file(path, 1, "")).await, cause);
    }
    assert_error(remotes.delete(&url("s3://all"), None).await, "names a folder");
    assert_error(remotes.begin_upload(&url("s3://all/a/"), None, 1).await, "names a folder");
    assert!(server.received_requests().await.unwrap().is_empty());
}
