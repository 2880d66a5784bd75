//! Tests of signing in.

use std::sync::Arc;

use serde_json::json;
use stado_azure::Azure;
use stado_core::credential::{CredentialSource, NoCredentials};
use stado_core::{ErrorKind, GpuCloud};
use testkit::answer;
use wiremock::matchers::{header, path};
use wiremock::{Mock, MockServer, ResponseTemplate};

use crate::{config, principal, server};

/// The vendor's server, the metadata service, and the outcome of a list.
async fn list_as(
    identity: ResponseTemplate,
    stored: impl CredentialSource + 'static,
) -> (MockServer, MockServer, stado_core::Result<()>) {
    let server = server().await;
    let metadata = MockServer::start().await;
    Mock::given(header("metadata", "true")).respond_with(identity).mount(&metadata).await;
    let mut config = config(&server);
    config.common.identity_endpoint = metadata.uri().parse().unwrap();
    let listed = Azure::new(config, Arc::new(stored)).unwrap().list().await.map(drop);
    (server, metadata, listed)
}

async fn tokens_sent(server: &MockServer) -> Vec<String> {
    let requests = server.received_requests().await.unwrap();
    let token = |it: &wiremock::Request| match it.headers.get("authorization") {
        Some(token) => token.to_str().unwrap().to_owned(),
        None => String::from_utf8_lossy(&it.body).into_owned(),
    };
    let mut tokens: Vec<_> = requests.iter().map(token).collect();
    tokens.dedup();
    tokens
}

#[tokio::test]
async fn a_managed_identity_comes_before_the_stored_principal() {
    let token = answer(200, json!({"access_token": "host-token", "expires_in": "86399"}));
    let (server, metadata, listed) = list_as(token, principal()).await;
    listed.unwrap();
    assert_eq!(tokens_sent(&server).await, ["Bearer host-token"]);
    insta::assert_snapshot!(testkit::requests(&metadata).await, @"GET /metadata/identity/oauth2/token?api-version=2018-02-01&resource=https%3A%2F%2Fmanagement.azure.com");
}

#[tokio::test]
async fn without_a_managed_identity_the_principal_signs_in_once() {
    let (server, metadata, listed) = list_as(ResponseTemplate::new(400), principal()).await;
    listed.unwrap();
    assert_eq!(metadata.received_requests().await.unwrap().len(), 1);
    insta::assert_snapshot!(tokens_sent(&server).await.join("\n"), @"
    grant_type=client_credentials&client_id=client-1&client_secret=s3cret%26%3D&scope=https%3A%2F%2Fmanagement.azure.com%2F.default
    Bearer arm-token
    ");
}

#[tokio::test]
async fn with_neither_identity_both_are_named_and_azure_is_not_called() {
    let (server, _, listed) = list_as(ResponseTemplate::new(400), NoCredentials).await;
    insta::assert_snapshot!(listed.unwrap_err(), @"Azure: the calling program gave no credential; this host has no platform identity: its metadata service answered HTTP 400");
    assert_eq!(tokens_sent(&server).await, [""; 0]);
}

#[tokio::test]
async fn a_rejected_secret_is_reported_with_azures_message_and_redacted() {
    let server = MockServer::start().await;
    let words = json!({"error": "invalid_client", "error_description": "AADSTS7000215: s3cret&="});
    let token = path("/tenant-1/oauth2/v2.0/token");
    Mock::given(token).respond_with(answer(400, words)).expect(1).mount(&server).await;
    let azure = Azure::new(config(&server), Arc::new(principal())).unwrap();
    let error = azure.list().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::CredentialRefused);
    insta::assert_snapshot!(error, @"Azure: sign in: the credential in the test was refused (HTTP 400): AADSTS7000215: [redacted] (invalid_client)");
}
