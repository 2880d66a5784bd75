//! Serves the dashboard on loopback, and forwards its reads through a session. A browser would
//! reject the coordinator's own certificate, and a laptop's coordinator has no port.

use std::net::{Ipv4Addr, SocketAddr};

use axum::body::Bytes;
use axum::extract::State;
use axum::http::header::{CACHE_CONTROL, X_CONTENT_TYPE_OPTIONS};
use axum::http::{HeaderMap, Uri};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use futures_util::StreamExt;
use stado_protocol::{
    ApiError, CoordinatorRole, ErrorCode, Health, Token, bearer_token, random_key,
};
use tokio::net::TcpListener;
use tokio::sync::{mpsc, oneshot};

use crate::Result;
use crate::session::Session;

const READS: [&str; 6] = [
    "/healthz",
    "/v1/status",
    "/v1/status/{target}",
    "/v1/spend",
    "/v1/attempts/{attempt}/log",
    "/v1/attempts/{attempt}/log-size",
];

/// A read, and where to send its result.
type Forwarded = (Uri, oneshot::Sender<Result<Bytes>>);

pub struct DashboardProxy {
    listener: TcpListener,
    address: SocketAddr,
    /// Keeps out other accounts on this host. It is valid only for these reads.
    token: String,
}

impl DashboardProxy {
    /// Port 0 picks a free one.
    pub async fn bind(port: u16) -> Result<Self> {
        let cannot = |error| {
            ApiError::misconfigured(format!(
                "cannot listen on port {port}: {error}; choose another"
            ))
        };
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await.map_err(cannot)?;
        let address = listener.local_addr().map_err(cannot)?;
        Ok(Self { listener, address, token: random_key()? })
    }

    /// The token is in the fragment, which a browser does not send to any server.
    pub fn url(&self) -> String {
        format!("http://{}/#token={}", self.address, self.token)
    }

    /// Serves `page` and the reads that it makes. This never returns.
    pub async fn serve(self, session: &Session, page: Router) {
        let (sender, mut requests) = mpsc::channel::<Forwarded>(16);
        let reads =
            READS.iter().fold(Router::new(), |router, path| router.route(path, get(handle)));
        let router = reads.with_state((Token::digest_of(&self.token), sender)).merge(page);
        let forward = futures_util::stream::poll_fn(|context| requests.poll_recv(context))
            .for_each_concurrent(8, async |(uri, reply)| _ = reply.send(read(session, &uri).await));
        let _ = tokio::join!(axum::serve(self.listener, router).into_future(), forward);
    }
}

async fn read(session: &Session, uri: &Uri) -> Result<Bytes> {
    let path = uri.path_and_query().and_then(|path| path.as_str().strip_prefix("/v1/"));
    let Some(path) = path else {
        let has_leader = session.has_leader().await;
        let role = if has_leader { CoordinatorRole::Leader } else { CoordinatorRole::None };
        return Ok(serde_json::to_vec(&Health::ok(role)).map_err(ApiError::broken)?.into());
    };
    session.read(async |api| api.get(path).await).await
}

async fn handle(
    State((token_digest, requests)): State<(String, mpsc::Sender<Forwarded>)>,
    headers: HeaderMap,
    uri: Uri,
) -> Response {
    let result = async {
        if bearer_token(&headers).map(Token::digest_of) != Some(token_digest) {
            let problem =
                "this needs the token at the end of the address that `stado dashboard` printed";
            return Err(ApiError::new(ErrorCode::Auth, problem));
        }
        let (sender, reply) = oneshot::channel();
        let _ = requests.send((uri, sender)).await;
        reply.await.map_err(ApiError::broken)?
    };
    match result.await {
        Ok(bytes) => ([(CACHE_CONTROL, "no-store"), (X_CONTENT_TYPE_OPTIONS, "nosniff")], bytes)
            .into_response(),
        Err(error) => (error.http_status(), Json(error)).into_response(),
    }
}
