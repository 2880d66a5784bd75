//! Tests of token sessions, and of links that could leak a token to another host.

use stado_core::client::Grant;
use wiremock::matchers::{header, path};

use super::*;

struct SigningIn;

#[async_trait]
impl VendorApi for SigningIn {
    async fn authorize(&self, request: &mut Request, credential: &Credential) -> Result<()> {
        request.set_bearer(&ACME, credential.expose(Grant::TOKEN))
    }

    fn classify(&self, _: &Request, response: &Response) -> Refusal {
        Refusal::by_status(response, response.text())
    }

    async fn sign_in(&self, client: &Client, stored: &Credential) -> Result<Option<Grant>> {
        let request = call(&["token"]).form(&[("key", stored.expose("api_key"))]);
        client.request_token(request, stored).await.map(Some)
    }
}

/// It hands out `first-token` and then `second-token`, each good for `seconds`.
async fn signing_in(seconds: u32) -> (MockServer, Client) {
    let server = MockServer::start().await;
    for token in ["first-token", "second-token"] {
        let grant = json!({"access_token": token, "expires_in": seconds.to_string()});
        let answer = ResponseTemplate::new(200).set_body_json(grant);
        Mock::given(path("/v1/token")).respond_with(answer).up_to_n_times(1).mount(&server).await;
    }
    let mut settings = CommonSettings::default();
    settings.endpoint = Some(server.uri().parse().unwrap());
    let client = Client::new(&ACME, &settings, Arc::new(Credential::api_key(KEY)), SigningIn);
    (server, client.unwrap())
}

async fn answer_to(server: &MockServer, token: &str, status: u16, times: u64) {
    let answer = ResponseTemplate::new(status).set_body_string(format!("{token} for {KEY}"));
    let authorized = header("authorization", format!("Bearer {token}"));
    Mock::given(authorized).respond_with(answer).expect(times).mount(server).await;
}

#[tokio::test]
async fn a_token_is_kept_while_it_lasts_and_no_longer() {
    for (seconds, [first, second]) in [(3600, [2, 0]), (0, [1, 1])] {
        let (server, client) = signing_in(seconds).await;
        answer_to(&server, "first-token", 200, first).await;
        answer_to(&server, "second-token", 200, second).await;
        for _ in 0..2 {
            client.send(&read()).await.unwrap();
        }
    }
}

#[tokio::test]
async fn a_refused_token_is_replaced_once_but_a_launch_is_not_sent_again() {
    for (request, again) in [(read(), 1), (launch(), 0)] {
        let (server, client) = signing_in(3600).await;
        answer_to(&server, "first-token", 401, 1).await;
        answer_to(&server, "second-token", 200, again).await;
        assert_eq!(client.send(&request).await.is_ok(), again == 1);
    }
}

#[tokio::test]
async fn a_denial_names_the_permission_and_shows_neither_the_token_nor_the_key() {
    let (server, client) = signing_in(3600).await;
    answer_to(&server, "first-token", 403, 1).await;
    let error = client.send(&read().needing("machines.list")).await.err().unwrap();
    assert_eq!(
        error.to_string(),
        "Acme: count: the credential in the calling program was refused (HTTP 403): [redacted] \
         for [redacted]; the call needs the permission machines.list"
    );
}

#[test]
fn a_link_is_followed_only_within_its_origin() {
    let base = "https://api.acme.invalid/v1".parse().unwrap();
    let follows = |link| Request::following(&ACME, "list machines", &base, link).is_ok();
    assert!(follows("https://API.acme.invalid:443/v1/machines?page=2") && follows("/v1/next"));
    for link in [
        "https://api.acme.invalid.other.invalid/",
        "https://api.acme.invalid@other.invalid/",
        "https://user@api.acme.invalid/",
        "https://api.acme.invalid:8443/",
        "http://api.acme.invalid/",
        "//other.invalid/",
    ] {
        assert!(!follows(link), "{link}");
    }
}

/// It stops each call before it is sent, with the address that it would have signed.
struct Signer;

#[async_trait]
impl VendorApi for Signer {
    async fn authorize(&self, request: &mut Request, _: &Credential) -> Result<()> {
        Err(ACME.error(ErrorKind::Unsupported, request.url()))
    }

    fn classify(&self, _: &Request, response: &Response) -> Refusal {
        Refusal::foreign(response)
    }
}

#[tokio::test]
async fn the_host_to_sign_is_the_one_that_is_sent() {
    for (endpoint, signed) in [
        ("https://realm.acme.invalid", "Acme: https://realm.acme.invalid/v1/machines"),
        ("http://127.0.0.1:9", "Acme: https://api.acme.invalid/v1/machines"),
    ] {
        let mut settings = CommonSettings::default();
        settings.endpoint = Some(endpoint.parse().unwrap());
        let client = Client::new(&ACME, &settings, Arc::new(Credential::api_key(KEY)), Signer);
        assert_eq!(client.unwrap().send(&read()).await.err().unwrap().to_string(), signed);
    }
}
