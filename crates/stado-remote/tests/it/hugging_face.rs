//! A hub that is modelled on the requests and error handling of `huggingface_hub` 2.9.

use futures_util::TryStreamExt;
use serde_json::{Value, json};
use stado_remote::{Download, RemoteError, Remotes};
use wiremock::matchers::{any, body_string, header, path, path_regex, query_param};
use wiremock::{Mock, MockBuilder, MockServer, ResponseTemplate};

use crate::support::*;

const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";

fn ok(body: Value) -> ResponseTemplate {
    ResponseTemplate::new(200).set_body_json(body)
}

fn refusal(status: u16, code: &str) -> ResponseTemplate {
    ResponseTemplate::new(status).insert_header("x-error-code", code)
}

fn redirect(to: &str) -> ResponseTemplate {
    ResponseTemplate::new(302).insert_header("location", to)
}

fn entry(path: &str, size: u64) -> Value {
    json!({"type": "file", "path": path, "size": size, "oid": "blob"})
}

fn with_token(route: &str) -> MockBuilder {
    Mock::given(path(route)).and(header("authorization", format!("Bearer {TOKEN}")))
}

async fn answer(server: &MockServer, pattern: &str, answer: ResponseTemplate) {
    Mock::given(path_regex(pattern)).respond_with(answer).mount(server).await;
}

async fn saw_token(server: &MockServer) -> bool {
    let requests = server.received_requests().await.unwrap();
    assert!(!requests.is_empty());
    requests.iter().any(|request| request.headers.contains_key("authorization"))
}

async fn read(remotes: &Remotes, range: std::ops::Range<u64>) -> Result<Vec<u8>, RemoteError> {
    let stream =
        remotes.read(&url("hf://o/m"), None, Some(COMMIT), &file("a", 10, ""), range).await?;
    Ok(stream.try_collect::<Vec<_>>().await?.concat())
}

#[tokio::test]
async fn a_folder_is_listed_page_by_page_at_one_commit() {
    let (hub, setup) = mock().await;
    let (other, _) = mock().await;
    answer(&hub, "^/api/datasets/o/d/revision/refs%2Fpr%2F1$", ok(json!({"sha": COMMIT}))).await;
    answer(&hub, "/paths-info/", ok(json!([{"type": "directory", "path": "x/y"}]))).await;
    let tree = format!("/api/datasets/o/d/tree/{COMMIT}/x%2Fy");
    let large = json!({"type": "file", "path": "x/y/z/w", "size": 9, "oid": "pointer", "lfs": {"oid": "sha"}});
    let second = with_token(&tree).and(query_param("cursor", "2"));
    second.respond_with(ok(json!([large]))).mount(&hub).await;
    let link = format!("<{}{tree}?recursive=true&cursor=2>; rel=\"next\"", other.uri());
    let first = ok(json!([{"type": "directory", "path": "x/y/z"}, entry("x/y/a", 1)]));
    with_token(&tree).respond_with(first.insert_header("link", link)).mount(&hub).await;
    answer(&hub, &format!("^/datasets/o/d/resolve/{COMMIT}/x/y/z/w$"), redirect(&other.uri()))
        .await;

    let source = url("hf://datasets/o/d@refs/pr/1/x/y");
    let listing = setup.token().open().list(&source, None).await.unwrap();
    assert_eq!(listing.files, [file("a", 1, "blob"), file("z/w", 9, "sha")]);
    assert_eq!(listing.revision.unwrap(), COMMIT);
    assert!(other.received_requests().await.unwrap().is_empty());
}

#[tokio::test]
async fn one_file_of_a_renamed_repository_is_found() {
    let (hub, setup) = mock().await;
    answer(&hub, "/o/old/revision/main$", redirect("/api/models/o/new/revision/main")).await;
    answer(&hub, "/o/new/revision/main$", ok(json!({"sha": COMMIT}))).await;
    let found = ok(json!([entry("a b+%#", 4)]));
    Mock::given(body_string("paths=a+b%2B%25%23")).respond_with(found).mount(&hub).await;
    answer(&hub, &format!("/resolve/{COMMIT}/a%20b\\+%25%23$"), ResponseTemplate::new(200)).await;
    let listing = setup.open().list(&url("hf://o/old/a b+%#"), None).await.unwrap();
    assert_eq!(listing.files, [file("", 4, "blob")]);
}

#[tokio::test]
async fn a_machine_gets_an_address_that_needs_no_token_or_else_a_relay() {
    let (hub, setup) = mock().await;
    let (cdn, _) = mock().await;
    let at = |name| format!("/o/m/resolve/{COMMIT}/{name}");
    let signed = format!("{}/blob?Signature=1", cdn.uri());
    with_token(&at("large")).respond_with(redirect(&signed)).mount(&hub).await;
    with_token(&at("private")).respond_with(ResponseTemplate::new(200)).mount(&hub).await;
    answer(&hub, "/public$", redirect("/api/resolve-cache/file")).await;
    answer(&hub, "/resolve-cache/", ResponseTemplate::new(200)).await;
    answer(&hub, "", refusal(401, "GatedRepo")).await;

    let remotes = setup.token().open();
    let download = async |name, commit| {
        remotes.download(&url("hf://o/m"), None, commit, &file(name, 1, "v")).await
    };
    let large = direct(download("large", Some(COMMIT)).await);
    assert_eq!((large.url, large.headers.len()), (signed, 0));
    let public = direct(download("public", Some(COMMIT)).await);
    assert_eq!((public.url, public.headers.len()), (hub.uri() + "/api/resolve-cache/file", 0));
    assert_eq!(download("private", Some(COMMIT)).await.unwrap(), Download::Relay);
    assert_error(download("large", Some("main")).await, "the listing's commit");
    assert!(cdn.received_requests().await.unwrap().is_empty());
}

#[tokio::test]
async fn a_relay_has_exactly_the_range_and_keeps_the_token_from_another_origin() {
    let (hub, setup) = mock().await;
    let (cdn, _) = mock().await;
    let route = with_token(&format!("/o/m/resolve/{COMMIT}/a"));
    route.respond_with(redirect(&format!("{}/blob", cdn.uri()))).mount(&hub).await;
    let partial = |range, body| {
        ResponseTemplate::new(206).insert_header("content-range", range).set_body_string(body)
    };
    for (range, answer) in [
        ("bytes=2-4", partial("bytes 2-4/10", "234")),
        ("bytes=3-4", partial("bytes 4-4/10", "4")),
        ("bytes=4-6", partial("bytes 4-5/10", "45")),
    ] {
        Mock::given(header("range", range)).respond_with(answer).mount(&cdn).await;
    }
    answer(&cdn, "", ResponseTemplate::new(200).set_body_string("0123456789")).await;

    let remotes = setup.token().open();
    assert_eq!(read(&remotes, 2..5).await.unwrap(), b"234");
    assert_eq!(read(&remotes, 5..8).await.unwrap(), b"567");
    assert_eq!(read(&remotes, 7..u64::MAX).await.unwrap(), b"789");
    assert_eq!(read(&remotes, 10..20).await.unwrap(), b"");
    assert_error(read(&remotes, 3..5).await, "the wrong range");
    assert!(assert_error(read(&remotes, 4..7).await, "ended early").is_outage());
    assert!(!saw_token(&cdn).await);
}

#[tokio::test]
async fn a_remote_user_has_the_token_only_for_what_is_allowed() {
    for (source, has_token) in [
        ("hf://Org/Model@v2/a", true),
        ("hf://org/part@v1/open/a", true),
        ("hf://org/model-2", false),
        ("hf://datasets/org/model", false),
        ("hf://org/part@v1/opened", false),
        ("hf://org/part@v1", false),
        ("hf://org/part/open", false),
    ] {
        let (hub, setup) = mock().await;
        answer(&hub, "", refusal(401, "RepoNotFound")).await;
        let remotes = setup.token().allow(&["hf://org/model", "hf://org/part@v1/open"], &[]).open();
        let listed = remotes.list(&url(source), ALICE).await;
        assert_error(listed, if has_token { "token's permissions" } else { "data.allow_read" });
        let download = remotes.download(&url(source), ALICE, Some(COMMIT), &file("a", 1, "")).await;
        assert!(download.is_err());
        assert_eq!(saw_token(&hub).await, has_token, "{source}");
    }
}

#[tokio::test]
async fn a_gated_repository_is_refused_when_it_is_listed() {
    let (hub, setup) = mock().await;
    answer(&hub, "/revision/", ok(json!({"sha": COMMIT}))).await;
    answer(&hub, "/tree/", ok(json!([entry("README.md", 1), entry("weights", 9)]))).await;
    answer(&hub, "/README.md$", ResponseTemplate::new(200)).await;
    answer(&hub, "/weights$", refusal(403, "GatedRepo")).await;
    assert_error(setup.open().list(&url("hf://o/m"), None).await, "--role data-huggingface");
    assert_error(setup.token().open().list(&url("hf://o/m"), None).await, "accept its terms");
}

#[tokio::test]
async fn a_failure_is_classified() {
    let bad_token = "Invalid credentials in Authorization header";
    for (answer, message) in [
        (refusal(404, "RevisionNotFound"), "no such revision"),
        (refusal(404, "EntryNotFound"), "does not exist, or is empty"),
        (refusal(404, "RepoNotFound"), "repository does not exist"),
        (ResponseTemplate::new(401).insert_header("x-error-message", bad_token), "refused the key"),
        (ResponseTemplate::new(429), "try again later"),
        (ok(json!({"sha": "../main"})), "malformed commit"),
        (ok(json!([])), "other than the hub's JSON"),
    ] {
        let (hub, setup) = mock().await;
        Mock::given(any()).respond_with(answer).expect(1..).mount(&hub).await;
        assert_error(setup.token().open().list(&url("hf://o/m"), None).await, message);
    }
}
