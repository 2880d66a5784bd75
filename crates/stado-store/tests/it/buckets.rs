//! Buckets that misbehave.

use stado_core::credential::Credential;
use stado_model::{Bucket, Bundle, Service, Storage};
use stado_store::{Key, Objects};
use wiremock::matchers::{header_exists, method, query_param};
use wiremock::{Mock, MockServer, ResponseTemplate};

fn objects(server: &MockServer, spool: &tempfile::TempDir) -> Objects {
    let bucket = Bucket {
        service: Service::S3,
        endpoint: Some(server.uri()),
        name: "stado".to_owned(),
        prefix: String::new(),
        region: "us-east-1".to_owned(),
    };
    let key = |_| async {
        let key = Credential::new("a test").with_field("access_key_id", "id");
        std::io::Result::Ok(key.with_field("secret_access_key", "secret"))
    };
    Objects::new(&Storage::Bucket(bucket), spool.path().into(), key)
}

fn ok(body: &str) -> ResponseTemplate {
    ResponseTemplate::new(200).insert_header("etag", "\"1\"").set_body_string(body)
}

#[tokio::test]
async fn a_part_is_sent_again_after_the_clients_own_retries_are_exhausted() {
    let (server, spool) = (MockServer::start().await, tempfile::tempdir().unwrap());
    let second_part = Mock::given(query_param("partNumber", "2"));
    second_part.respond_with(ResponseTemplate::new(503)).up_to_n_times(5).mount(&server).await;
    Mock::given(method("PUT")).respond_with(ok("")).expect(2).mount(&server).await;
    let result = ok(r#"<Result><UploadId>7</UploadId><ETag>"1"</ETag></Result>"#);
    Mock::given(method("POST")).respond_with(result).expect(2).mount(&server).await;

    let content = Vec::from_iter((0..9 << 20).map(|n: u32| (n % 251) as u8));
    let key = Key::legacy_part(&Bundle { sha256: "12".into(), bytes: content.len() as u64 });
    let sent = content.clone();
    objects(&server, &spool).put(&key, move |to| to.write_all(&sent)).await.unwrap();

    let requests = server.received_requests().await.unwrap();
    let parts = Vec::from_iter(requests.iter().filter(|request| request.method == "PUT"));
    assert_eq!(parts.len(), 7);
    assert!([&parts[0].body[..], &parts[6].body[..]].concat() == content);
}

#[tokio::test]
async fn the_check_names_a_missing_list_and_a_missing_conditional_write() {
    let (server, spool) = (MockServer::start().await, tempfile::tempdir().unwrap());
    let problem =
        async || objects(&server, &spool).check_operations().await.unwrap_err().to_string();
    let list = || Mock::given(query_param("list-type", "2"));
    list().respond_with(ResponseTemplate::new(403)).up_to_n_times(1).mount(&server).await;
    assert!(problem().await.contains("s3:ListBucket"));

    list().respond_with(ok("<ListBucketResult></ListBucketResult>")).mount(&server).await;
    let conditional = Mock::given(header_exists("if-none-match"));
    conditional.respond_with(ResponseTemplate::new(400)).up_to_n_times(1).mount(&server).await;
    assert!(problem().await.contains("a conditional write failed"));

    let object = ok("first").insert_header("last-modified", "Fri, 01 Jan 2027 00:00:00 GMT");
    Mock::given(method("GET")).respond_with(object).mount(&server).await;
    Mock::given(method("PUT")).respond_with(ok("")).mount(&server).await;
    assert!(problem().await.contains("it ignores a write's condition"));
}
