//! Uploads to a bucket that misbehaves.

use stado_model::MultipartUpload;
use wiremock::matchers::{any, header_exists, method};
use wiremock::{Mock, ResponseTemplate};

use crate::support::*;

fn upload(id: &str) -> MultipartUpload {
    MultipartUpload { id: id.into(), tag: "ab".into(), bytes: 1 }
}

#[tokio::test]
async fn a_failure_to_complete_that_comes_with_status_200_is_a_failure() {
    let cut_short = ResponseTemplate::new(200).set_body_string("<?xml version=\"1.0\"?>\n  ");
    for answer in [s3_error(200, "InternalError"), cut_short] {
        let (server, setup) = mock().await;
        Mock::given(method("POST")).respond_with(answer).expect(1).mount(&server).await;
        let remotes = setup.s3_key("data-s3").open();
        let completed =
            remotes.complete_upload(&url("s3://b/a"), None, &upload("1"), &["e".into()]).await;
        assert!(assert_error(completed, "try again").is_outage());
    }
}

#[tokio::test]
async fn a_lost_upload_is_complete_only_if_the_object_has_its_tag() {
    for (tag, is_complete) in [("ab", true), ("of-an-earlier-upload", false)] {
        let (server, setup) = mock().await;
        Mock::given(method("POST"))
            .respond_with(s3_error(404, "NoSuchUpload"))
            .mount(&server)
            .await;
        let object = ResponseTemplate::new(200).insert_header("x-amz-meta-stado-upload", tag);
        Mock::given(method("HEAD")).respond_with(object).expect(1).mount(&server).await;
        let remotes = setup.s3_key("data-s3").open();
        let completed =
            remotes.complete_upload(&url("s3://b/a"), None, &upload("1"), &["e".into()]).await;
        assert_eq!(completed.is_ok(), is_complete);
    }
}

#[tokio::test]
async fn a_malformed_upload_is_refused_without_a_request() {
    let (server, setup) = mock().await;
    let remotes = setup.s3_key("data-s3").open();
    let object = url("s3://b/a");
    assert_error(remotes.abort_upload(&object, None, &upload("")).await, "no id");
    assert_error(remotes.sign_part(&object, None, &upload(""), 0).await, "no id");
    assert_error(remotes.sign_part(&object, None, &upload("1"), u32::MAX).await, "no such part");
    assert_error(remotes.complete_upload(&object, None, &upload("1"), &[]).await, "each part");
    assert_error(remotes.begin_upload(&object, None, u64::MAX).await, "5 TiB");
    assert!(server.received_requests().await.unwrap().is_empty());
}

#[tokio::test]
async fn a_remote_user_writes_only_where_an_upload_cannot_become_a_copy() {
    for (answer_to_copy, is_safe) in [
        (s3_error(403, "AccessDenied"), true),
        (s3_error(400, "AccessDenied"), true),
        (s3_error(400, "InvalidArgument"), false),
    ] {
        let (server, setup) = mock().await;
        Mock::given(header_exists("x-amz-copy-source"))
            .respond_with(answer_to_copy)
            .mount(&server)
            .await;
        Mock::given(any())
            .respond_with(s3_error(404, "NoSuchUpload"))
            .expect(1)
            .mount(&server)
            .await;
        let remotes = setup.s3_key("data-s3").allow(&[], &["s3://b"]).open();
        let object = url("s3://b/a");
        assert_eq!(remotes.begin_upload(&object, ALICE, 1).await.is_ok(), is_safe);
        assert_eq!(remotes.sign_part(&object, ALICE, &upload("1"), 0).await.is_ok(), is_safe);
        let part = remotes.sign_part(&object, None, &upload("1"), 0).await.unwrap();
        assert_eq!(Vec::from_iter(part.headers.keys()), ["content-length"]);
    }
}
