//! Serves the dashboard on loopback, and forwards its reads through a session. A browser would
//! reject the coordinator's own certificate, and a laptop's coordinator has no port.

use std::net::Ipv4Addr;
use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::State;
use axum::http::header::{CACHE_CONTROL, X_CONTENT_TYPE_OPTIONS};
use axum::http::{HeaderMap, Uri};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use stado_protocol::{
    ApiError, CoordinatorRole, ErrorCode, Health, Token, bearer_token, random_key,
};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;

use crate::session::Session;
use crate::{Result, routes};

const READS: [&str; 6] = [
    "/healthz",
    "/v1/status",
    "/v1/status/{target}",
    "/v1/spend",
    "/v1/attempts/{attempt}/log",
    "/v1/attempts/{attempt}/log-size",
];
const MAX_CONCURRENT_READS: usize = 8;

struct Proxy {
    token_digest: String,
    session: Session,
    reads: Semaphore,
}

/// Listens on `port`, or on a free one if it is 0. Returns the URL to open, and the future that
/// serves `page` and the reads that it makes.
pub async fn serve_dashboard(
    session: Session,
    page: Router,
    port: u16,
) -> Result<(String, impl Future)> {
    let cannot = |error| {
        ApiError::misconfigured(format!("cannot listen on port {port}: {error}; choose another"))
    };
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await.map_err(cannot)?;
    // The token keeps out other accounts on this host, and is valid only for these reads. It is in
    // the fragment, which a browser does not send to any server.
    let token = random_key()?;
    let url = format!("http://{}/#token={token}", listener.local_addr().map_err(cannot)?);
    let reads = READS.iter().fold(Router::new(), |router, path| router.route(path, get(handle)));
    let token_digest = Token::digest_of(&token);
    let proxy = Proxy { token_digest, session, reads: Semaphore::new(MAX_CONCURRENT_READS) };
    let router = reads.with_state(Arc::new(proxy)).merge(page);
    Ok((url, axum::serve(listener, router).into_future()))
}

async fn handle(State(proxy): State<Arc<Proxy>>, headers: HeaderMap, uri: Uri) -> Response {
    let Proxy { token_digest, session, reads } = &*proxy;
    let path = uri.path_and_query().and_then(|path| path.as_str().strip_prefix("/v1/"));
    let body = if bearer_token(&headers).map(Token::digest_of).as_ref() != Some(token_digest) {
        let problem =
            "this needs the token at the end of the address that `stado dashboard` printed";
        Err(ApiError::new(ErrorCode::Auth, problem))
    } else if let Some(path) = path {
        let _permit = reads.acquire().await;
        session.call(routes::download("{}").at(path), &()).await
    } else {
        let _permit = reads.acquire().await;
        let has_leader = session.has_leader().await;
        let role = if has_leader { CoordinatorRole::Leader } else { CoordinatorRole::None };
        serde_json::to_vec(&Health::ok(role)).map(Bytes::from).map_err(ApiError::internal)
    };
    let headers = [(CACHE_CONTROL, "no-store"), (X_CONTENT_TYPE_OPTIONS, "nosniff")];
    match body {
        Ok(bytes) => (headers, bytes).into_response(),
        Err(error) => (error.http_status(), Json(error)).into_response(),
    }
}
