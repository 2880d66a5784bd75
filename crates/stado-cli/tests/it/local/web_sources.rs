//! Inputs from a web server and a Hugging Face hub, both mocked on loopback.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use axum::Router;
use axum::body::{Body, Bytes};
use axum::extract::Request;
use axum::http::{Method, StatusCode};
use axum::response::{IntoResponse, Redirect, Response};
use futures_util::{StreamExt, stream};
use serde_json::json;
use stado_core::text::sha256_hex;

use super::local;
use crate::support::{assert_contains, wait_until};

const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";

struct Server {
    url: String,
    _runtime: tokio::runtime::Runtime,
}

fn serve(answer: impl Fn(&Request) -> Response + Send + Sync + 'static) -> Server {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let answer = Arc::new(answer);
    let router =
        Router::new().fallback(move |request: Request| std::future::ready(answer(&request)));
    runtime.spawn(async move { axum::serve(listener, router).await });
    Server { url, _runtime: runtime }
}

fn header<'a>(request: &'a Request, name: &str) -> Option<&'a str> {
    request.headers().get(name)?.to_str().ok()
}

fn random(bytes: usize) -> Bytes {
    let mut content = vec![0; bytes];
    fastrand::Rng::with_seed(1).fill(&mut content);
    content.into()
}

/// Answers as a server with ranges does. The connection is cut after `max_bytes`.
fn file(request: &Request, content: &Bytes, etag: &str, max_bytes: usize) -> Response {
    if header(request, "if-match").is_some_and(|wanted| wanted != etag) {
        return StatusCode::PRECONDITION_FAILED.into_response();
    }
    let mut response = Response::builder().header("etag", etag);
    let mut body = content.clone();
    if let Some((first, last)) = header(request, "range").and_then(|it| it[6..].split_once('-')) {
        let (first, last) = (first.parse().unwrap(), last.parse().unwrap_or(content.len() - 1));
        let range = format!("bytes {first}-{last}/{}", content.len());
        response = response.status(206).header("content-range", range);
        body = content.slice(first..=last);
    }
    response = response.header("content-length", body.len());
    // The pause lets the server send what it has before it cuts the connection.
    let cut = stream::iter((body.len() > max_bytes).then_some(())).then(async |()| {
        tokio::task::yield_now().await;
        Err(std::io::Error::other("cut"))
    });
    body.truncate(max_bytes);
    response.body(Body::from_stream(stream::iter([Ok(body)]).chain(cut))).unwrap()
}

#[test]
fn a_large_file_comes_in_ranges_that_continue_after_a_cut_and_is_kept_for_the_next_batch() {
    let content = random(40 << 20);
    let ranges = Arc::new(Mutex::new(Vec::new()));
    let (served, seen) = (content.clone(), ranges.clone());
    let server = serve(move |request| {
        if request.uri().path() == "/latest" {
            return Redirect::temporary("/v1").into_response();
        }
        seen.lock().unwrap().extend(header(request, "range").map(str::to_owned));
        file(request, &served, "\"one\"", 12 << 20)
    });
    let stado = local();
    let input = format!("--input=a={}/latest?token=hidden", server.url);

    let dry_run = stado.json(&["run", "--dry-run", &input, "--", "true"]);
    let source = format!("{}/latest", server.url);
    assert_eq!(dry_run["downloads"], json!([{"source": source, "bytes": 40 << 20}]));
    assert_eq!(dry_run["download_bytes_per_machine"], 40 << 20);
    let text = stado.run(&["run", "--dry-run", &input, "--", "true"]).success().stdout;
    assert_contains(&text, &format!("40.00 MiB from {source}\n"));

    for is_first in [true, false] {
        let run = stado.run(&["run", &input, "--", "sha256sum <$STADO_INPUT_DIR/a"]).success();
        assert_contains(&run.stdout, &sha256_hex(&content));
        let ranges = std::mem::take(&mut *ranges.lock().unwrap());
        let starts = ranges.iter().filter(|range| range.starts_with("bytes=0-")).count();
        assert_eq!((starts, ranges.len() > 3), (usize::from(is_first), is_first), "{ranges:?}");
    }
}

#[test]
fn a_server_without_ranges_or_etags_is_read_again_for_each_batch() {
    let downloads = AtomicUsize::new(0);
    let server = serve(move |request| match *request.method() {
        Method::HEAD => "0".into_response(),
        _ => (downloads.fetch_add(1, Ordering::Relaxed) + 1).to_string().into_response(),
    });
    let stado = local();
    let mount = format!("--mount=data/count={}/count", server.url);
    for count in ["1", "2"] {
        assert_eq!(stado.run(&["run", &mount, "--", "cat data/count"]).success().stdout, count);
    }
}

#[test]
fn a_missing_file_is_refused_and_one_that_changes_or_vanishes_fails_its_job_once() {
    let server = serve(|request| match (request.uri().path(), request.method()) {
        ("/changes" | "/vanishes", &Method::HEAD) => file(request, &random(9), "\"one\"", 9),
        ("/changes", _) => file(request, &random(9), "\"two\"", 9),
        _ => StatusCode::NOT_FOUND.into_response(),
    });
    let stado = local();
    let run = |name| {
        let input = format!("--input=a={}/{name}?token=hidden", server.url);
        let run = stado.run(&["run", "--retries=2", &input, "--", "true"]);
        assert!(run.code != Some(0) && !run.stderr.contains("hidden"), "{run:?}");
        run.stderr
    };
    assert_contains(&run("missing"), "it does not exist");
    assert_contains(&run("changes"), "has changed since it was listed");
    assert_contains(&run("vanishes"), "has been deleted");
    for batch in ["b1", "b2"] {
        assert_eq!(stado.json(&["status", batch])["jobs"][0]["attempts"], 1);
    }
}

#[test]
fn a_private_repository_comes_by_renewed_urls_and_its_small_files_by_relay() {
    let (weights, config) = (random(3 << 20), random(5 << 20));
    let served = weights.clone();
    let cdn = serve(move |request| match request.uri().query() {
        _ if header(request, "authorization").is_some() => StatusCode::NOT_FOUND.into_response(),
        // The first URL has expired by the time that it is used.
        Some("signature=1") => StatusCode::FORBIDDEN.into_response(),
        _ => file(request, &served, "\"blob\"", usize::MAX),
    });
    let (cdn_url, served, signatures) = (cdn.url.clone(), config.clone(), AtomicUsize::new(1));
    let hub = serve(move |request| {
        let path = request.uri().path();
        let entry = |path, size| json!({"type": "file", "path": path, "size": size, "oid": path});
        if header(request, "authorization") != Some("Bearer hf_private") {
            StatusCode::UNAUTHORIZED.into_response()
        } else if path.ends_with("/revision/main") {
            axum::Json(json!({"sha": COMMIT})).into_response()
        } else if path.contains("/tree/") {
            axum::Json([entry("config", 5 << 20), entry("v1/weights", 3 << 20)]).into_response()
        } else if path == format!("/org/model/resolve/{COMMIT}/config") {
            file(request, &served, "\"config\"", usize::MAX)
        } else {
            let signature = signatures.fetch_add(1, Ordering::Relaxed);
            Redirect::temporary(&format!("{cdn_url}/blob?signature={signature}")).into_response()
        }
    });
    let stado = local();
    stado.json(&["config", "set", "data.huggingface.endpoint", &hub.url]);
    let line = "cd $STADO_INPUT_DIR/model; sha256sum config v1/weights";
    let run = ["run", "--input=model=hf://org/model", "--", line];
    assert_contains(&stado.run(&run).stderr, "--role data-huggingface");

    stado.json(&["coordinator", "stop"]);
    let put = ["credentials", "item", "put", "--role", "data-huggingface", "--type", "bundle"];
    stado.run_with_input(&put, r#"{"token": "hf_private"}"#).success();
    let sums = format!("{}  config\n{}  v1/weights\n", sha256_hex(&config), sha256_hex(&weights));
    assert_eq!(stado.run(&run).success().stdout, sums);
}

#[test]
fn a_machine_downloads_through_its_proxy() {
    let tunnels = Arc::new(Mutex::new(Vec::new()));
    let seen = tunnels.clone();
    let proxy = serve(move |request| {
        seen.lock().unwrap().push(format!("{} {}", request.method(), request.uri()));
        StatusCode::BAD_GATEWAY.into_response()
    });
    let cdn = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = cdn.local_addr().unwrap();
    let hub = serve(move |request| match request.uri().path() {
        path if path.ends_with("/main") => axum::Json(json!({"sha": COMMIT})).into_response(),
        path if path.contains("/tree/") => {
            axum::Json(json!([{"type": "file", "path": "a", "size": 1, "oid": "a"}]))
                .into_response()
        }
        _ => Redirect::temporary(&format!("https://{address}/a")).into_response(),
    });
    let mut stado = local();
    stado.env("HTTPS_PROXY", &proxy.url);
    stado.json(&["config", "set", "data.huggingface.endpoint", &hub.url]);
    // This host's agent otherwise starts without the shell's variables, unlike a machine's.
    let _agent = stado.spawn(&["agent", "--keep-environment"]);
    wait_until("the agent runs", || stado.agent_pid().is_some());
    stado.json(&["submit", "--input=model=hf://org/model", "--", "true"]);
    wait_until("the proxy is asked", || {
        tunnels.lock().unwrap().contains(&format!("CONNECT {address}"))
    });
    stado.run(&["cancel", "b1"]).success();
}

#[test]
fn an_outage_of_a_source_is_reported_to_the_submitter_as_retryable() {
    let server = serve(|_| StatusCode::SERVICE_UNAVAILABLE.into_response());
    let input = format!("--input=a={}/file", server.url);
    let error = local().run(&["--json", "submit", &input, "--", "true"]).json();
    assert_eq!(error["retryable"], true);
    assert_contains(error["message"].as_str().unwrap(), "the server is unavailable (HTTP 503)");
}
