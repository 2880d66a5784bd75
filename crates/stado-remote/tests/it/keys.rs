//! Which key, endpoint and region a bucket is reached with.

use stado_remote::{Remotes, Upload};
use wiremock::matchers::{any, method, path, query_param_is_missing};
use wiremock::{Mock, ResponseTemplate};

use crate::support::*;

async fn signed_put(remotes: &Remotes, object: &str) -> String {
    match remotes.begin_upload(&url(object), None, 1).await.unwrap() {
        Upload::Single(request) => request.url,
        parts => panic!("{parts:?}"),
    }
}

#[tokio::test]
async fn the_stores_key_is_used_for_the_stores_bucket_alone() {
    let (server, setup) = mock().await;
    let setup = setup.store(&server.uri(), "own", "stado").s3_key("storage-s3");
    let remotes = setup.open();
    let put = signed_put(&remotes, "s3://own/data/a").await;
    assert!(put.contains("Credential=storage-s3%2F") && put.contains("store-region"), "{put}");
    assert_error(remotes.begin_upload(&url("s3://other/a"), None, 1).await, "--role data-s3");

    let remotes = setup.s3_key("data-s3").open();
    assert!(signed_put(&remotes, "s3://own/data/a").await.contains("Credential=data-s3%2F"));
}

#[tokio::test]
async fn neither_key_is_sent_to_the_others_server() {
    let (server, setup) = mock().await;
    let (store, _) = mock().await;
    let mut setup = setup.store(&store.uri(), "own", "stado").s3_key("storage-s3");
    assert_error(setup.open().begin_upload(&url("s3://own/a"), None, 1).await, "--role data-s3");
    setup = setup.s3_key("data-s3");
    let put = signed_put(&setup.open(), "s3://own/a").await;
    assert!(put.starts_with(&server.uri()) && put.contains("Credential=data-s3%2F"), "{put}");

    // The key for data is now for AWS, and the store's bucket is still where the store is.
    setup.settings.s3_endpoint = None;
    let put = signed_put(&setup.open(), "s3://own/a").await;
    assert!(put.starts_with(&store.uri()) && put.contains("Credential=storage-s3%2F"), "{put}");
}

#[tokio::test]
async fn the_region_is_asked_for_once() {
    let (server, mut setup) = mock().await;
    setup.settings.s3_region = None;
    let moved = ResponseTemplate::new(301).insert_header("x-amz-bucket-region", "eu-west-3");
    Mock::given(method("HEAD")).and(path("/b")).respond_with(moved).expect(1).mount(&server).await;
    let remotes = setup.s3_key("data-s3").open();
    for object in ["s3://b/one", "s3://b/two"] {
        assert!(signed_put(&remotes, object).await.contains("%2Feu-west-3%2Fs3%2F"));
    }
}

#[tokio::test]
async fn a_public_bucket_is_read_without_a_key_and_despite_a_refused_one() {
    let (server, setup) = mock().await;
    let unsigned = Mock::given(query_param_is_missing("X-Amz-Signature"));
    unsigned.respond_with(s3_page(&[("a", 1)], None)).mount(&server).await;
    Mock::given(any()).respond_with(s3_error(403, "AccessDenied")).mount(&server).await;
    let source = url("s3://public");
    for setup in [Setup::at(&server.uri()), setup.s3_key("data-s3")] {
        let listing = setup.open().list(&source, None).await.unwrap();
        let get = direct(setup.open().download(&source, None, None, &listing.files[0]).await);
        assert_eq!(get.url, format!("{}/public/a", server.uri()));
    }
}

#[tokio::test]
async fn a_key_that_is_incomplete_or_unreadable_is_never_taken_for_none() {
    let (server, setup) = mock().await;
    let mut setup = setup.key("data-s3", &[("access_key_id", "id")]);
    assert_error(setup.open().list(&url("s3://b"), None).await, "has no secret_access_key");
    setup.keys.is_down = true;
    for source in ["s3://b", "hf://org/model"] {
        assert!(assert_error(setup.open().list(&url(source), None).await, "is down").is_outage());
    }
    assert!(server.received_requests().await.unwrap().is_empty());
}

#[tokio::test]
async fn google_gets_signed_requests_that_bind_the_size_and_the_version() {
    let (server, setup) = mock().await;
    let pem = rcgen::KeyPair::generate_for(&rcgen::PKCS_RSA_SHA256).unwrap().serialize_pem();
    let key = [("client_email", "a@b.test"), ("private_key", &pem), ("private_key_id", "1")];
    let remotes = setup.key("data-gcs", &key).open();
    Mock::given(any()).respond_with(s3_page(&[("d/a b%", 3)], None)).mount(&server).await;

    let source = url("gs://b/d/");
    let listing = remotes.list(&source, None).await.unwrap();
    let get = direct(remotes.download(&source, None, None, &listing.files[0]).await);
    assert_eq!(get.location(), format!("{}/b/d/a%20b%25", server.uri()));
    assert!(get.url.contains("X-Goog-SignedHeaders=host%3Bif-match&"), "{}", get.url);
    assert_eq!(get.headers["accept-encoding"], "gzip");
    let put = signed_put(&remotes, "gs://b/out").await;
    assert!(put.contains("X-Goog-SignedHeaders=host%3Bx-goog-content-length-range&"), "{put}");
    for request in server.received_requests().await.unwrap() {
        assert!(request.url.query().unwrap().contains("X-Goog-Signature="));
    }
}
