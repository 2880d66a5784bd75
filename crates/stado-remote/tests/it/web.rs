//! Files on the web.

use stado_remote::{Listing, RemoteError};
use wiremock::matchers::{header, method, path};
use wiremock::{Mock, ResponseTemplate};

use crate::support::*;

async fn list_without_head(answer: ResponseTemplate) -> Result<Listing, RemoteError> {
    let (server, setup) = mock().await;
    Mock::given(method("HEAD")).respond_with(ResponseTemplate::new(403)).mount(&server).await;
    Mock::given(header("range", "bytes=0-0")).respond_with(answer).expect(1..).mount(&server).await;
    setup.open().list(&url(&format!("{}/a?sig=1", server.uri())), None).await
}

#[tokio::test]
async fn the_owners_file_is_measured_through_a_redirect_and_pinned_to_its_etag() {
    let (server, setup) = mock().await;
    let moved = ResponseTemplate::new(302).insert_header("location", "/b");
    Mock::given(path("/a")).respond_with(moved).mount(&server).await;
    let found = ResponseTemplate::new(200).insert_header("etag", "\"v1\"").set_body_string("12345");
    Mock::given(method("HEAD")).respond_with(found).mount(&server).await;
    let source = url(&format!("{}/a", server.uri()));
    let listing = setup.open().list(&source, None).await.unwrap();
    assert_eq!(listing.files, [file("", 5, "v1")]);
    let get = direct(setup.open().download(&source, None, None, &listing.files[0]).await);
    assert_eq!((get.url, get.headers["if-match"].as_str()), (source.to_string(), "\"v1\""));
}

#[tokio::test]
async fn a_server_without_head_is_asked_for_one_byte() {
    let status = ResponseTemplate::new;
    let partial =
        || status(206).insert_header("content-range", "bytes 0-0/77").set_body_string("x");
    for (answer, expected) in [
        (partial().insert_header("etag", "\"v1\""), file("", 77, "v1")),
        (partial().insert_header("etag", "W/\"weak\""), file("", 77, "")),
        (status(200).set_body_string("whole"), file("", 5, "")),
        (status(416), file("", 0, "")),
    ] {
        assert_eq!(list_without_head(answer).await.unwrap().files, [expected]);
    }
}

#[tokio::test]
async fn a_failure_is_classified() {
    let status = ResponseTemplate::new;
    let moved = |to| status(302).insert_header("location", to);
    assert!(assert_error(list_without_head(status(404)).await, "does not exist").is_not_found());
    assert!(assert_error(list_without_head(status(503)).await, "HTTP 503").is_outage());
    assert_error(list_without_head(status(401)).await, "needs no login");
    assert_error(list_without_head(moved("/a")).await, "too many redirects");
    assert_error(list_without_head(moved("data:,a")).await, "does not lead to an https");
}

#[tokio::test]
async fn a_remote_users_address_is_never_requested() {
    let (server, setup) = mock().await;
    let remotes = setup.open();
    let source = url(&format!("{}/a", server.uri()));
    let listing = remotes.list(&source, ALICE).await.unwrap();
    assert_eq!(listing.files[0].bytes, None);
    let get = direct(remotes.download(&source, ALICE, None, &listing.files[0]).await);
    assert_eq!((get.url, get.headers.len()), (source.to_string(), 0));
    assert!(remotes.read(&source, ALICE, None, &file("", 1, ""), 0..1).await.is_err());
    assert!(server.received_requests().await.unwrap().is_empty());
}
