//! Tests of signing in.

use std::collections::BTreeMap;

use serde_json::json;
use stado_core::{ErrorKind, GpuCloud};
use testkit::{answer, requests};

use crate::{EXCHANGE, config, connect_with, on, token};

#[tokio::test]
async fn a_signed_jwt_of_the_configured_lifetime_is_exchanged() {
    let mut config = config();
    config.jwt_lifetime_seconds = 90;
    let (server, nebius) = connect_with(config, token(43_200)).await;
    on("GET", "").respond_with(answer(200, json!({}))).mount(&server).await;
    nebius.list().await.unwrap();

    let sent = server.received_requests().await.unwrap().remove(0);
    assert_eq!(sent.headers["host"], "auth.eu.nebius.com");
    let mut form: BTreeMap<_, _> = url::form_urlencoded::parse(&sent.body).collect();
    let (header, mut claims) =
        testkit::rsa::read_jwt(&form.remove("subject_token").unwrap()).unwrap();
    let mut take = |claim: &str| claims.as_object_mut().unwrap().remove(claim).unwrap().as_i64();
    assert_eq!(take("exp"), take("iat").map(|issued| issued + 90));
    let described = json!({"form": form, "header": header, "claims": claims});
    insta::assert_snapshot!(format!("{described:#}"), @r#"
    {
      "claims": {
        "aud": "token-service.iam.new.nebiuscloud.net",
        "iss": "serviceaccount-e00x",
        "sub": "serviceaccount-e00x"
      },
      "form": {
        "grant_type": "urn:ietf:params:oauth:grant-type:token-exchange",
        "requested_token_type": "urn:ietf:params:oauth:token-type:access_token",
        "subject_token_type": "urn:ietf:params:oauth:token-type:jwt"
      },
      "header": {
        "alg": "RS256",
        "kid": "publickey-e00k",
        "typ": "JWT"
      }
    }
    "#);
}

#[tokio::test]
async fn a_token_is_kept_until_it_needs_renewal() {
    for (lasts, exchanges) in [(43_200, 1), (0, 2)] {
        let (server, nebius) = connect_with(config(), token(lasts)).await;
        on("GET", "").respond_with(answer(200, json!({}))).mount(&server).await;
        nebius.list().await.unwrap();
        nebius.list().await.unwrap();
        assert_eq!(requests(&server).await.matches(EXCHANGE).count(), exchanges);
    }
}

#[tokio::test]
async fn a_refused_token_exchange_is_a_credential_error_with_secrets_redacted() {
    let body = json!({"error": "invalid_request", "error_description": "no key publickey-e00k"});
    let (_server, nebius) = connect_with(config(), answer(400, body)).await;
    let error = nebius.list().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::CredentialRefused);
    assert!(error.to_string().contains("no key [redacted]"), "{error}");
}
