//! The vendor client, against a mock server.

#![allow(clippy::unwrap_used)]

mod identity;
mod properties;
mod released;
mod wire;

use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use http::{HeaderName, Method};
use serde::Deserialize;
use serde_json::json;
use stado_core::client::{Client, Refusal, Request, Response, VendorApi};
use stado_core::credential::Credential;
use stado_core::settings::CommonSettings;
use stado_core::{Descriptor, Error, ErrorKind, Result, Retry};
use wiremock::matchers::any;
use wiremock::{Mock, MockServer, ResponseTemplate};

const KEY: &str = "sk-0123456789abcdef";

static ACME: LazyLock<Descriptor> = LazyLock::new(|| Descriptor::new("acme", "Acme"));

struct AcmeApi;

#[async_trait]
impl VendorApi for AcmeApi {
    async fn authorize(&self, request: &mut Request, credential: &Credential) -> Result<()> {
        request.set_secret_header(
            &ACME,
            HeaderName::from_static("x-key"),
            credential.expose("api_key"),
        )
    }

    fn classify(&self, _: &Request, response: &Response) -> Refusal {
        let kind = match response.status() {
            401 => ErrorKind::CredentialRefused,
            _ => ErrorKind::Unexpected,
        };
        Refusal::new(kind, response.text())
    }
}

#[derive(Debug, Deserialize, PartialEq)]
struct Count {
    count: u32,
}

fn client_with(endpoint: &str, key: &str, adjust: impl FnOnce(&mut CommonSettings)) -> Client {
    let mut settings = CommonSettings::default();
    settings.endpoint = Some(endpoint.parse().unwrap());
    adjust(&mut settings);
    Client::new(&ACME, &settings, Arc::new(Credential::api_key(key)), AcmeApi).unwrap()
}

fn client(server: &MockServer) -> Client {
    client_with(&server.uri(), KEY, |_| {})
}

fn call(path: &[&str]) -> Request {
    Request::new("count", Method::POST, &"https://api.acme.invalid/v1".parse().unwrap(), path)
}

fn read() -> Request {
    call(&["machines"])
}

fn launch() -> Request {
    call(&["launch"]).launching()
}

fn success() -> ResponseTemplate {
    ResponseTemplate::new(200).set_body_json(json!({"count": 1}))
}

fn status(status: u16, body: &str) -> ResponseTemplate {
    ResponseTemplate::new(status).set_body_string(body)
}

fn rate_limit(retry_after: &str) -> ResponseTemplate {
    ResponseTemplate::new(429).insert_header("retry-after", retry_after)
}

/// A server that gives these answers in turn, and the last from then on.
async fn serve<const N: usize>(answers: [ResponseTemplate; N]) -> MockServer {
    let server = MockServer::start().await;
    for (index, answer) in answers.into_iter().enumerate() {
        let times = if index + 1 == N { u64::MAX } else { 1 };
        Mock::given(any()).respond_with(answer).up_to_n_times(times).mount(&server).await;
    }
    server
}

async fn received(server: &MockServer) -> Vec<wiremock::Request> {
    server.received_requests().await.unwrap()
}

/// The error of a call that always gets `answer`, and how many times the call was sent.
async fn failure(request: Request, answer: ResponseTemplate) -> (Error, usize) {
    let server = serve([answer]).await;
    let error = client(&server).json::<Count>(&request).await.unwrap_err();
    (error, received(&server).await.len())
}

#[tokio::test]
async fn a_safe_call_is_repeated_after_a_server_error_but_not_for_ever() {
    let server = serve([status(500, ""), status(503, ""), success()]).await;
    assert_eq!(client(&server).json::<Count>(&read()).await.unwrap(), Count { count: 1 });

    let (error, sent) = failure(read(), status(502, "")).await;
    assert!(matches!(error.retry(), Retry::After(_)));
    assert_eq!(sent, 3);
}

#[tokio::test]
async fn a_plain_refusal_is_not_repeated() {
    for request in [read(), launch()] {
        let (error, sent) = failure(request, status(400, "bad\n  request")).await;
        assert_eq!((error.retry(), sent), (Retry::Never, 1));
        assert_eq!(error.to_string(), "Acme: count: HTTP 400: bad request");
    }
}

#[tokio::test]
async fn a_launch_without_a_usable_answer_is_sent_once_and_its_outcome_is_unknown() {
    for answer in [status(500, ""), status(408, ""), status(200, "{\"cou"), status(200, "{}")] {
        let (error, sent) = failure(launch(), answer).await;
        assert_eq!((error.retry(), sent), (Retry::OutcomeUnknown, 1), "{error}");
    }
}

#[tokio::test]
async fn a_launch_that_times_out_has_an_unknown_outcome() {
    let server = serve([success().set_delay(Duration::from_mins(10))]).await;
    let timeout = Some(Duration::from_secs(1));
    let client = client_with(&server.uri(), KEY, |settings| settings.request_timeout = timeout);
    let error = client.json::<Count>(&launch()).await.unwrap_err();
    assert_eq!(error.retry(), Retry::OutcomeUnknown);
}

#[tokio::test]
async fn a_launch_whose_connection_is_refused_is_known_to_have_had_no_effect() {
    // Bound and not listening, so that the port is ours and refuses.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let client = client_with(&format!("http://{}", socket.local_addr().unwrap()), KEY, |_| {});
    let error = client.json::<Count>(&launch()).await.unwrap_err();
    assert!(matches!(error.retry(), Retry::After(_)), "{error:?}");
}

#[tokio::test]
async fn a_short_retry_after_is_waited_out() {
    let server = serve([rate_limit("1"), success()]).await;
    let started = Instant::now();
    client(&server).json::<Count>(&read()).await.unwrap();
    assert!(started.elapsed() >= Duration::from_secs(1));
}

#[tokio::test]
async fn a_long_retry_after_is_reported_and_holds_back_later_calls() {
    let server = serve([rate_limit("120"), success()]).await;
    let client = client(&server);
    let error = client.json::<Count>(&read()).await.unwrap_err();
    assert_eq!(error.retry(), Retry::After(Duration::from_mins(2)));
    let later = client.json::<Count>(&launch()).await.unwrap_err();
    assert_eq!((later.kind(), received(&server).await.len()), (ErrorKind::RateLimited, 1));
}

#[tokio::test]
async fn a_rate_limited_launch_is_not_resent_and_a_huge_retry_after_is_capped() {
    for (header, seconds) in [("99999999", 300), ("Fri, 01 Jan 2100 00:00:00 GMT", 300), ("?", 1)] {
        let (error, sent) = failure(launch(), rate_limit(header)).await;
        assert_eq!((error.retry(), sent), (Retry::After(Duration::from_secs(seconds)), 1));
    }
}

#[tokio::test]
async fn the_launch_interval_counts_from_when_a_launch_was_sent() {
    let between_calls = Duration::from_millis(200);
    let between_launches = Duration::from_millis(500);
    let server = serve([success()]).await;
    let client = client_with(&server.uri(), KEY, |settings| {
        settings.request_interval = Some(between_calls);
        settings.launch_interval = Some(between_launches);
    });
    let started = Instant::now();
    for request in [read(), launch(), launch()] {
        client.json::<Count>(&request).await.unwrap();
    }
    assert!(started.elapsed() >= between_calls + between_launches);
}

#[tokio::test]
async fn a_redirect_is_not_followed() {
    let elsewhere = serve([success()]).await;
    let redirect = ResponseTemplate::new(307).insert_header("location", elsewhere.uri());
    let (error, _) = failure(read(), redirect).await;
    assert!(error.to_string().contains("HTTP 307"), "{error}");
    assert!(received(&elsewhere).await.is_empty());
}

#[tokio::test]
async fn a_loopback_endpoint_gets_the_vendors_host_and_an_escaped_path() {
    let server = serve([success()]).await;
    let request = call(&["machines", "a/b?c"]).query("name", "x&y=z");
    client(&server).json::<Count>(&request).await.unwrap();
    let sent = &received(&server).await[0];
    assert_eq!(sent.headers["host"], "api.acme.invalid");
    assert_eq!(sent.headers["x-key"], KEY);
    assert_eq!(&sent.url[url::Position::BeforePath..], "/v1/machines/a%2Fb%3Fc?name=x%26y%3Dz");
}

#[tokio::test]
async fn paging_that_loops_or_fails_is_an_error_and_never_a_shorter_list() {
    let server = serve([status(400, "no")]).await;
    let client = &client(&server);
    let walk = |after_second: Option<&'static str>| {
        client.pages("list", move |cursor| async move {
            match cursor.as_deref() {
                None => Ok((vec![1], Some("second".to_owned()))),
                Some("second") => Ok((vec![2], after_second.map(str::to_owned))),
                Some(_) => client.json(&read()).await,
            }
        })
    };
    assert_eq!(walk(None).await.unwrap(), [1, 2]);
    assert_eq!(walk(Some("")).await.unwrap(), [1, 2]);
    assert!(walk(Some("second")).await.unwrap_err().to_string().ends_with("the pages do not end"));
    assert!(walk(Some("third")).await.unwrap_err().to_string().ends_with("HTTP 400: no"));
}

#[tokio::test]
async fn an_echoed_key_is_redacted_also_where_the_quote_is_cut() {
    let (error, _) = failure(read(), status(401, &format!("{KEY} is not valid"))).await;
    assert_eq!(
        error.to_string(),
        "Acme: count: the credential in the calling program was refused (HTTP 401): [redacted] is \
         not valid"
    );
    let (error, _) = failure(read(), status(400, &format!("{}{KEY}", "ż".repeat(290)))).await;
    assert!(error.to_string().ends_with("ż[redacted]"), "{error}");
}

#[tokio::test]
async fn a_key_with_a_line_break_inside_is_refused_and_not_sent() {
    let server = serve([success()]).await;
    let client = client_with(&server.uri(), "one\r\nx-other: two", |_| {});
    let error = client.json::<Count>(&read()).await.unwrap_err();
    assert_eq!((error.kind(), received(&server).await.len()), (ErrorKind::CredentialRefused, 0));
}

#[tokio::test]
async fn a_decoding_error_says_what_is_wrong_and_quotes_nothing() {
    for (body, cause) in [
        (r#"{"count": "token-123"}"#, "`count` has an unexpected value"),
        (r#"{"other": "token-123"}"#, "missing field `count`"),
        ("<html>token-123</html>", "it is not whole JSON"),
    ] {
        let error = format!("{:?}", failure(read(), status(200, body)).await.0);
        assert!(error.contains(cause) && !error.contains("token-123"), "{error}");
    }
}

#[tokio::test]
async fn a_selected_field_may_be_absent_only_if_it_is_optional_and_its_parent_is_there() {
    let decode = async |body: &str| {
        let server = serve([status(200, body)]).await;
        let client = client_with(&server.uri(), "key", |_| {});
        client.json::<Option<u32>>(&read().once().select("page.next")).await
    };
    assert_eq!(decode(r#"{"page": {"next": 2}}"#).await.unwrap(), Some(2));
    assert_eq!(decode(r#"{"page": {}}"#).await.unwrap(), None);
    for (body, cause) in [
        ("{}", "missing field `page`"),
        (r#"{"page": null}"#, "missing field `next`"),
        (r#"{"page": {"next": "token-123"}}"#, "`page.next` has an unexpected value"),
    ] {
        let error = decode(body).await.unwrap_err().to_string();
        assert!(error.ends_with(cause), "{error}");
    }
    let error = failure(read().select("items"), status(200, "{}")).await.0;
    assert!(error.to_string().ends_with("missing field `items`"), "{error}");
}
