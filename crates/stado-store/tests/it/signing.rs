//! Signed URLs for Stado's own store.

use std::time::Duration;

use reqwest::{Method, RequestBuilder};
use stado_core::credential::Credential;
use stado_model::{Bucket, Service, SignedRequest};
use stado_store::{Key, Objects, http_client};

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
