//! Listings of buckets that hold odd keys, or that misbehave.

use stado_remote::{Listing, RemoteError};
use wiremock::matchers::{any, method, query_param, query_param_is_missing};
use wiremock::{Mock, ResponseTemplate};

use crate::support::*;

async fn list(answer: ResponseTemplate) -> Result<Listing, RemoteError> {
    let (server, setup) = mock().await;
    Mock::given(any()).respond_with(answer).expect(1..).mount(&server).await;
    setup.s3_key("data-s3").open().list(&url("s3://b/d/"), None).await
}

#[tokio::test]
async fn folder_markers_are_skipped_and_empty_files_are_kept() {
    let keys = [("d/", 0), ("d/a/", 0), ("d/b", 0), ("d/b/c", 1), ("d/e", 0), ("d/f_$folder$", 0)];
    let listing = list(s3_page(&keys, None)).await.unwrap();
    assert_eq!(listing.files, [file("b/c", 1, "v1"), file("e", 0, "v1")]);
    assert!(list(s3_page(&[("d/", 0)], None)).await.unwrap_err().is_not_found());
}

#[tokio::test]
async fn a_key_keeps_its_spaces_and_escaped_characters() {
    let listing = list(s3_page(&[("d/a &amp; b ", 1), ("d/ ", 1)], None)).await.unwrap();
    assert_eq!(paths(&listing), [" ", "a & b "]);
}

#[tokio::test]
async fn a_key_that_cannot_be_a_path_is_refused_with_the_cause() {
    let long = format!("d/{}", "x".repeat(256));
    for (keys, cause) in [
        (&[("d/../x", 1)][..], "\"d/../x\" cannot be a file's path, since it has a `.` or `..`"),
        (&[("d//x", 1)], "doubled slash"),
        (&[("d/a&#10;b", 1)], "control character"),
        (&[("d/a", 1), ("d/a.txt", 1), ("d/a/b", 1)], "\"d/a\" is both a file and a folder"),
        (&[("d/a/", 1)], "both a file and a folder"),
        (&[(&long, 1)], "255 bytes"),
        (&[("data/x", 1)], "outside the folder"),
    ] {
        assert!(!assert_error(list(s3_page(keys, None)).await, cause).is_outage());
    }
}

#[tokio::test]
async fn a_failure_is_classified_and_is_never_an_empty_folder() {
    let page = |body: &str| ResponseTemplate::new(200).set_body_string(body);
    for (answer, message, is_outage) in [
        (s3_error(404, "NoSuchBucket"), "the bucket does not exist", false),
        (
            s3_error(403, "InvalidAccessKeyId"),
            "key in data-s3 (HTTP 403 InvalidAccessKeyId)",
            false,
        ),
        (s3_error(400, "ExpiredToken"), "refused the key", false),
        (s3_error(400, "AuthorizationQueryParametersError"), "data.* settings", false),
        (s3_error(503, "SlowDown"), "try again later", true),
        (ResponseTemplate::new(404), "other than a bucket's listing", false),
        (page("<html><body>Welcome</body></html>"), "other than a bucket's listing", false),
        (page("<R><IsTruncated>true</IsTruncated></R>"), "no way to get the rest", false),
        (s3_page(&[], Some("again")), "does not end", false),
    ] {
        let error = assert_error(list(answer).await, message);
        assert_eq!((error.is_outage(), error.is_not_found()), (is_outage, false), "{error}");
    }
}

#[tokio::test]
async fn a_server_that_hangs_up_is_an_outage() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let setup = Setup::at(&format!("http://{}", listener.local_addr().unwrap())).s3_key("data-s3");
    tokio::spawn(async move { while listener.accept().await.is_ok() {} });
    assert!(
        assert_error(setup.open().list(&url("s3://b/a"), None).await, "cannot reach").is_outage()
    );
}

#[tokio::test]
async fn pages_are_followed_until_the_limit_on_files() {
    let (server, mut setup) = mock().await;
    let cursor = "continuation-token";
    Mock::given(method("HEAD")).respond_with(ResponseTemplate::new(200)).mount(&server).await;
    let first = s3_page(&[("a", 1), ("b", 1)], Some("x+/="));
    Mock::given(query_param_is_missing(cursor)).respond_with(first).mount(&server).await;
    let second = Mock::given(query_param(cursor, "x+/="));
    second.respond_with(s3_page(&[("c", 1)], None)).expect(1).mount(&server).await;
    assert_eq!(paths(&setup.open().list(&url("s3://b"), None).await.unwrap()), ["a", "b", "c"]);
    setup.settings.max_files = 1;
    assert_error(setup.open().list(&url("s3://b"), None).await, "raise data.max_files");
}

#[tokio::test]
async fn a_key_that_may_list_and_not_read_is_refused_at_once() {
    let (server, setup) = mock().await;
    Mock::given(method("GET")).respond_with(s3_page(&[("a", 1)], None)).mount(&server).await;
    Mock::given(method("HEAD")).respond_with(ResponseTemplate::new(403)).mount(&server).await;
    assert_error(
        setup.s3_key("data-s3").open().list(&url("s3://b"), None).await,
        "refused the key",
    );
}

/// Modelled on the List Blobs reference, for an account with a hierarchical namespace.
#[tokio::test]
async fn azures_directories_are_skipped() {
    let (server, setup) = mock().await;
    let xml = "\u{feff}<?xml version=\"1.0\"?><EnumerationResults><Blobs>\
        <Blob><Name>a</Name><Properties><Etag>0x1</Etag><ResourceType>directory</ResourceType>\
        <Content-Length>0</Content-Length></Properties></Blob>\
        <Blob><Name>b</Name><Properties><Etag>0x2</Etag><ResourceType>file</ResourceType>\
        <Content-Length>7</Content-Length></Properties></Blob>\
        </Blobs><NextMarker /></EnumerationResults>";
    Mock::given(any())
        .respond_with(ResponseTemplate::new(200).set_body_string(xml))
        .mount(&server)
        .await;
    let listing = setup.open().list(&url("az://c"), None).await.unwrap();
    assert_eq!(listing.files, [file("b", 7, "0x2")]);
}
