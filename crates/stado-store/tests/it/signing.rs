//! Signed URLs for Stado's own store.

use std::time::Duration;

use reqwest::{Method, RequestBuilder};
use stado_core::credential::Credential;
use stado_model::{Bucket, Service, SignedRequest};
use stado_store::{Key, Objects, http_client};
use wiremock::matchers::{any, header_exists};
use wiremock::{Mock, MockServer, ResponseTemplate};

use crate::objects::{key, new_bucket_prefix, open};

const TTL: Duration = Duration::from_mins(5);

fn request(method: Method, signed: &SignedRequest) -> RequestBuilder {
    let request = http_client(true).build().unwrap().request(method, &signed.url);
    signed.headers.iter().fold(request, |request, (name, value)| request.header(name, value))
}

async fn put(signed: &SignedRequest, body: &'static str) -> u16 {
    request(Method::PUT, signed).body(body).send().await.unwrap().status().as_u16()
}

fn bucket_at(service: Service) -> Bucket {
    let endpoint = Some("http://127.0.0.1:9".to_owned());
    Bucket { service, endpoint, name: "b".into(), prefix: "p".into(), region: "r".into() }
}

#[tokio::test]
async fn a_folder_signs_nothing() {
    let objects = Objects::in_folder("unused".into());
    assert_eq!(objects.sign_get(&Key::overlay(), TTL).await.unwrap(), None);
    assert_eq!(objects.sign_put(&Key::overlay(), 1, TTL).await.unwrap(), None);
}

#[tokio::test]
async fn a_log_is_not_signed_since_it_is_stored_in_segments() {
    let key = Credential::new("a test").with_field("access_key_id", "id");
    let objects = open(&bucket_at(Service::S3), "unused".as_ref(), key);
    let log = Key::log("n", "b1.0.1".parse().unwrap());
    assert_eq!(objects.sign_get(&log, TTL).await.unwrap(), None);
}

#[cfg(feature = "azure-blob")]
#[tokio::test]
async fn azure_signs_a_download_but_no_upload() {
    let key = Credential::new("a test").with_field("account", "a").with_field("access_key", "a2V5");
    let objects = open(&bucket_at(Service::Azure), "unused".as_ref(), key);
    let get = objects.sign_get(&Key::overlay(), TTL).await.unwrap().unwrap();
    assert!(get.url.contains("&sr=b&sp=r&"), "{}", get.url);
    assert_eq!(objects.sign_put(&Key::overlay(), 1, TTL).await.unwrap(), None);
}

#[tokio::test]
#[ignore = "needs a bucket, named by STADO_TEST_BUCKET"]
async fn a_signed_upload_has_one_size_and_cannot_overwrite() {
    let spool = tempfile::tempdir().unwrap();
    let objects = open(&new_bucket_prefix(), spool.path(), key());
    // This has retries, which SeaweedFS needs for a while after it starts.
    objects.put(&Key::sealing_key("n"), |to| to.write_all(b"other")).await.unwrap();
    let object = Key::overlay();
    let signed = objects.sign_put(&object, 5, TTL).await.unwrap().unwrap();
    for body in ["four", "longer"] {
        let mut resized = signed.clone();
        resized.headers.insert("content-length".into(), body.len().to_string());
        assert_eq!(put(&resized, body).await, 403, "{body}");
    }
    let mut without_length = signed.clone();
    without_length.headers.remove("content-length");
    let chunks = futures_util::stream::iter([std::io::Result::Ok("of any length")]);
    let chunked = request(Method::PUT, &without_length).body(reqwest::Body::wrap_stream(chunks));
    assert!(chunked.send().await.unwrap().status().is_client_error());
    assert_eq!(objects.size(&object).await.unwrap(), 0);

    assert_eq!(put(&signed, "first").await, 200);
    assert_eq!(put(&signed, "again").await, 412);
    let mut unconditional = signed.clone();
    unconditional.headers.remove("if-none-match");
    assert_eq!(put(&unconditional, "again").await, 403);
    assert_eq!(objects.read(&object, 0, 99).await.unwrap(), b"first");

    let get = objects.sign_get(&object, TTL).await.unwrap().unwrap();
    let part = request(Method::GET, &get).header("range", "bytes=1-3").send().await.unwrap();
    assert_eq!(part.text().await.unwrap(), "irs");
    assert_eq!(put(&get, "other").await, 403);
}

#[tokio::test]
#[ignore = "needs a bucket, named by STADO_TEST_BUCKET"]
async fn a_signed_upload_cannot_be_turned_into_a_copy() {
    let (bucket, spool) = (new_bucket_prefix(), tempfile::tempdir().unwrap());
    let objects = open(&bucket, spool.path(), key());
    objects.put(&Key::sealing_key("n"), |to| to.write_all(b"other")).await.unwrap();
    let signed = objects.sign_put(&Key::overlay(), 1, TTL).await.unwrap().unwrap();
    let source = format!("/{}/{}/keys/n/secrets.key", bucket.name, bucket.prefix);
    let repeated = request(Method::PUT, &signed).header("x-amz-copy-source", &source).body("x");
    assert_eq!(repeated.send().await.unwrap().status(), 403);
    let mut replaced = signed;
    replaced.headers.insert("x-amz-copy-source".into(), source);
    assert_eq!(put(&replaced, "x").await, 403);
    assert_eq!(objects.size(&Key::overlay()).await.unwrap(), 0);
}

#[tokio::test]
async fn no_upload_is_signed_for_a_service_that_cannot_be_kept_from_copying() {
    let server = MockServer::start().await;
    let bucket = Bucket { endpoint: Some(server.uri()), ..bucket_at(Service::S3) };
    let objects = open(
        &bucket,
        "unused".as_ref(),
        Credential::new("a test").with_field("access_key_id", "id"),
    );
    Mock::given(any())
        .respond_with(ResponseTemplate::new(503))
        .up_to_n_times(1)
        .mount(&server)
        .await;
    assert!(Objects::is_outage(&objects.sign_put(&Key::overlay(), 1, TTL).await.unwrap_err()));

    Mock::given(header_exists("x-amz-copy-source"))
        .respond_with(ResponseTemplate::new(400))
        .expect(2)
        .mount(&server)
        .await;
    Mock::given(any()).respond_with(ResponseTemplate::new(404)).expect(1).mount(&server).await;
    for _ in 0..2 {
        assert_eq!(objects.sign_put(&Key::overlay(), 1, TTL).await.unwrap(), None);
    }
}
