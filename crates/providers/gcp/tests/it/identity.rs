//! Tests of signing in.

use stado_core::credential::NoCredentials;
use stado_core::{ErrorKind, GpuCloud};

use super::*;

const METADATA: &str = "/computeMetadata/v1/instance/service-accounts/default/token";

fn host_token() -> ResponseTemplate {
    ok(json!({"access_token": "token-of-the-host", "expires_in": 3599}))
}

async fn metadata_service(response: ResponseTemplate) -> MockServer {
    let server = MockServer::builder().start().await;
    let asked = Mock::given(path(METADATA)).and(header("metadata-flavor", "Google"));
    asked.respond_with(response).expect(1).mount(&server).await;
    server
}

/// The paths and tokens of the calls that a list makes on a host with this metadata service.
async fn calls_with_service(metadata: ResponseTemplate) -> Vec<String> {
    let service = metadata_service(metadata).await;
    let google =
        Google::with(|it| it.common.identity_endpoint = service.uri().parse().unwrap()).await;
    let list = Mock::given(method("GET")).respond_with(ok(json!({"kind": "list"})));
    list.mount(&google.server).await;
    google.gcp.list().await.unwrap();
    let line = |call: wiremock::Request| match call.headers.get("authorization") {
        Some(bearer) => bearer.to_str().unwrap().to_owned(),
        None => call.url.path().to_owned(),
    };
    google.server.received_requests().await.unwrap().into_iter().map(line).collect()
}

#[tokio::test]
async fn the_hosts_identity_comes_before_a_stored_key() {
    let googles = host_token().insert_header("metadata-flavor", "Google");
    assert_eq!(calls_with_service(googles).await, ["Bearer token-of-the-host"]);
}

#[tokio::test]
async fn the_key_is_used_where_the_service_is_not_googles_or_has_no_identity() {
    let no_identity = ResponseTemplate::new(404).insert_header("metadata-flavor", "Google");
    for metadata in [host_token(), no_identity] {
        assert_eq!(calls_with_service(metadata).await, ["/token", "Bearer token-of-the-key"]);
    }
}

#[tokio::test]
async fn without_either_identity_both_causes_are_given() {
    let service = metadata_service(host_token()).await;
    let mut config = Config::new("lab");
    config.common = testkit::settings(&service.uri());
    config.common.identity_endpoint = service.uri().parse().unwrap();
    let error = Gcp::new(config, Arc::new(NoCredentials)).unwrap().list().await.unwrap_err();
    assert_says(&error, "gave no credential");
    assert_says(&error, "is not Google's metadata service");
}

#[tokio::test]
async fn the_assertion_is_signed_for_googles_token_address_whatever_the_file_names() {
    let google = Google::start().await;
    google.on_worker("GET", [no_worker()]).await;
    google.gcp.get(&worker()).await.unwrap();
    let sign_in = google.server.received_requests().await.unwrap().remove(0);
    assert_eq!(sign_in.headers["host"], "oauth2.googleapis.com");
    let form: Vec<_> = url::form_urlencoded::parse(&sign_in.body).collect();
    assert_eq!(form[0].1, "urn:ietf:params:oauth:grant-type:jwt-bearer");
    let (head, claims) = testkit::rsa::read_jwt(&form[1].1).unwrap();
    assert_eq!(head["kid"], "key-id-41");
    assert_eq!(claims["iss"], "stado@lab.iam.gserviceaccount.com");
    assert_eq!(claims["aud"], "https://oauth2.googleapis.com/token");
}

#[tokio::test]
async fn a_file_that_is_no_key_is_refused_without_being_quoted() {
    let server = MockServer::builder().start().await;
    for file in ["\"a-secret\"", r#"{"type": "authorized_user", "refresh_token": "a-secret"}"#] {
        let mut config = Config::new("lab");
        config.common = testkit::settings(&server.uri());
        let stored = Credential::new("the test").with_field("service_account_json", file);
        let error = Gcp::new(config, Arc::new(stored)).unwrap().list().await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::CredentialRefused);
        assert_says(&error, "store the whole JSON key file");
        assert!(!error.to_string().contains("a-secret"));
    }
    assert_eq!(testkit::requests(&server).await, "");
}

#[test]
fn a_project_or_region_that_could_change_a_path_is_refused() {
    let build = |project: &str, region: &str| {
        let mut config = Config::new(project);
        config.regions = vec![region.into()];
        config.common = testkit::settings("http://127.0.0.1:9");
        Gcp::new(config, Arc::new(NoCredentials))
    };
    for project in ["", "..", "lab/zones", "lab?alt=x", "My Project", "lab`"] {
        assert_says(build(project, "us-east1").unwrap_err(), "gcp.project");
    }
    for region in ["..", "us-east1/x", "us\" OR \""] {
        assert_says(build("lab", region).unwrap_err(), "gcp.regions");
    }
    build(" Example.com:lab ", "US-East1").unwrap();
}
