//! Tests of signing in.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use serde_json::json;
use stado_aws::{Aws, descriptor};
use stado_core::credential::{CredentialSource, NoCredentials};
use stado_core::{Error, ErrorKind, GpuCloud};
use wiremock::matchers::{header as has_header, header_exists, method, path};
use wiremock::{Mock, MockServer, ResponseTemplate};

use crate::{calls, config, connect, described, header, machine, on, stored_key};

const ROLES: &str = "/latest/meta-data/iam/security-credentials/";

struct Host {
    ec2: MockServer,
    metadata: MockServer,
    aws: Aws,
}

/// An instance whose role has keys for `minutes` more.
async fn host(store: impl CredentialSource + 'static, minutes: i64) -> Host {
    let ((ec2, _), metadata) = (connect().await, MockServer::start().await);
    on("DescribeInstances").respond_with(described("running", "")).mount(&ec2).await;
    let text = |text| ResponseTemplate::new(200).set_body_string(text);
    Mock::given(method("PUT"))
        .and(path("/latest/api/token"))
        .and(header_exists("x-aws-ec2-metadata-token-ttl-seconds"))
        .respond_with(text("metadata-token"))
        .mount(&metadata)
        .await;
    let keys = json!({
        "Code": "Success",
        "AccessKeyId": "ASIAROLE",
        "SecretAccessKey": "role-secret",
        "Token": "role-token",
        "Expiration": Timestamp::now() + SignedDuration::from_mins(minutes),
    });
    let answers = [("", text("coordinator\n")), ("coordinator", testkit::answer(200, keys))];
    for (role, answer) in answers {
        Mock::given(path(format!("{ROLES}{role}")))
            .and(has_header("x-aws-ec2-metadata-token", "metadata-token"))
            .respond_with(answer)
            .mount(&metadata)
            .await;
    }
    let mut config = config(&ec2);
    config.common.identity_endpoint = metadata.uri().parse().unwrap();
    Host { aws: Aws::new(config, Arc::new(store)).unwrap(), ec2, metadata }
}

impl Host {
    /// The key id and session token of a new call.
    async fn signer(&self) -> (String, String) {
        self.aws.get(&machine()).await.unwrap();
        let call = calls(&self.ec2, "DescribeInstances").await.pop().unwrap();
        let id = header(&call, "authorization").split(['=', '/']).nth(1).unwrap();
        (id.to_owned(), header(&call, "x-amz-security-token").to_owned())
    }

    async fn refusal(&self) -> Error {
        let error = self.aws.get(&machine()).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::CredentialRefused);
        assert!(self.ec2.received_requests().await.unwrap().is_empty());
        error
    }

    async fn metadata_calls(&self) -> usize {
        self.metadata.received_requests().await.unwrap().len()
    }
}

#[tokio::test]
async fn a_stored_key_is_used_without_asking_the_metadata_service() {
    let plain = host(stored_key(), 60).await;
    assert_eq!(plain.signer().await, ("AKIASTORED".into(), String::new()));
    let temporary = host(stored_key().with_field("session_token", "stored-token"), 60).await;
    assert_eq!(temporary.signer().await, ("AKIASTORED".into(), "stored-token".into()));
    assert_eq!((plain.metadata_calls().await, temporary.metadata_calls().await), (0, 0));
}

#[tokio::test]
async fn with_nothing_stored_the_role_of_the_instance_signs_and_its_keys_are_kept() {
    let host = host(NoCredentials, 60).await;
    for _ in 0..2 {
        assert_eq!(host.signer().await, ("ASIAROLE".into(), "role-token".into()));
    }
    assert_eq!(host.metadata_calls().await, 3);
}

#[tokio::test]
async fn a_store_that_cannot_be_read_is_not_replaced_by_the_role() {
    let locked = descriptor().error(ErrorKind::CredentialRefused, "the vault is locked");
    let host = host(Err(locked), 60).await;
    assert_eq!(host.refusal().await.to_string(), "AWS: the vault is locked");
    assert_eq!(host.metadata_calls().await, 0);
}

#[tokio::test]
async fn a_host_without_a_usable_role_says_why_and_never_asks_without_a_token() {
    let expired = host(NoCredentials, -1).await;
    assert!(expired.refusal().await.to_string().ends_with("have expired; check the clock"));

    let tokenless = host(NoCredentials, 60).await;
    tokenless.metadata.reset().await;
    insta::assert_snapshot!(tokenless.refusal().await, @"AWS: the calling program gave no credential; this host has no platform identity: its metadata service answered HTTP 404");
    assert_eq!(testkit::requests(&tokenless.metadata).await, "PUT /latest/api/token\n");
}

#[tokio::test]
async fn a_key_with_a_line_break_is_rejected_without_being_sent_or_shown() {
    for field in ["access_key_id", "session_token"] {
        let host = host(stored_key().with_field(field, "pasted\nbadly"), 60).await;
        let error = host.refusal().await.to_string();
        assert!(error.ends_with("store it again") && !error.contains("pasted"), "{error}");
    }
}
