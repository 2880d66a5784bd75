//! The dashboard on loopback. A browser would balk at the coordinator's own certificate, and a
//! laptop's coordinator has no port, so the page's reads are passed on through the session.

use std::net::{Ipv4Addr, SocketAddr};

use axum::Router;
use axum::body::Bytes;
use axum::extract::State;
use axum::http::header::{CACHE_CONTROL, X_CONTENT_TYPE_OPTIONS};
use axum::http::{HeaderMap, Uri};
use axum::response::IntoResponse;
use axum::routing::get;
use futures_util::StreamExt;
use serde_json::json;
use stado_protocol::{ApiError, ErrorCode, Token};
use tokio::net::TcpListener;
use tokio::sync::{mpsc, oneshot};

use super::Session;
use crate::http::{self, Failure};
use crate::{Result, identity};

const HEALTH: &str = "/healthz";
const READS: [&str; 6] = [
    HEALTH,
    "/v1/status",
    "/v1/status/{target}",
    "/v1/spend",
    "/v1/attempts/{attempt}/log",
    "/v1/attempts/{attempt}/log-size",
];

type Question = (Uri, oneshot::Sender<Result<Bytes>>);

pub struct Dashboard {
    listener: TcpListener,
    address: SocketAddr,
    /// Other accounts on this host can reach the port. It opens nothing but these reads.
    token: String,
}

impl Dashboard {
    /// Port 0 is any that is free.
    pub async fn bind(port: u16) -> Result<Self> {
        let cannot = |error| {
            ApiError::misconfigured(format!(
                "cannot listen on port {port}: {error}; choose another"
            ))
        };
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await.map_err(cannot)?;
        let address = listener.local_addr().map_err(cannot)?;
        Ok(Self { listener, address, token: identity::random_hex()? })
    }

    /// With the token in its fragment, which a browser sends to no server.
    pub fn url(&self) -> String {
        format!("http://{}/#token={}", self.address, self.token)
    }

    /// Never returns.
    pub async fn serve(self, session: &Session) {
        let (questions, mut asked) = mpsc::channel::<Question>(16);
        let reads =
            READS.iter().fold(Router::new(), |router, path| router.route(path, get(pass_on)));
        let reads = reads.with_state((Token::digest_of(&self.token), questions));
        let _server = http::serve(self.listener, reads.merge(http::dashboard::page()));
        let answer = async |(uri, reply): Question| drop(reply.send(answer(session, &uri).await));
        futures_util::stream::poll_fn(|context| asked.poll_recv(context))
            .for_each_concurrent(8, answer)
            .await;
    }
}

async fn answer(session: &Session, uri: &Uri) -> Result<Bytes> {
    let path = uri.path_and_query().and_then(|path| path.as_str().strip_prefix("/v1/"));
    let Some(path) = path else {
        let role = if session.is_attended().await { "acting" } else { "none" };
        return Ok(json!({"status": "ok", "role": role}).to_string().into());
    };
    session.read(async |api| api.get(path).await).await
}

async fn pass_on(
    State((digest, questions)): State<(String, mpsc::Sender<Question>)>,
    headers: HeaderMap,
    uri: Uri,
) -> Result<impl IntoResponse, Failure> {
    if http::bearer(&headers).map(Token::digest_of) != Some(digest) {
        let problem =
            "this needs the token at the end of the address that `stado dashboard` printed";
        return Err(ApiError::new(ErrorCode::Auth, problem).into());
    }
    let (reply, replied) = oneshot::channel();
    let _ = questions.send((uri, reply)).await;
    let bytes = replied.await.map_err(ApiError::broken)??;
    Ok(([(CACHE_CONTROL, "no-store"), (X_CONTENT_TYPE_OPTIONS, "nosniff")], bytes))
}
