//! What all dialects share: a loopback server that records what passes through it.

use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use anyhow::Result;
use axum::body::{Body, Bytes, to_bytes};
use axum::extract::{Request, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json, Router};
use serde_json::Value;
use stado_core::ErrorKind;
use stado_sim::Rejection;
use tokio::sync::oneshot;

use crate::lock;

#[derive(Clone, Default)]
struct Shared {
    log: Arc<Mutex<Vec<Exchange>>>,
    damage: Arc<Mutex<Option<Damage>>>,
}

/// Turns the status and body of an answer into what the caller gets.
pub type Damage = fn(u16, &[u8]) -> (u16, Vec<u8>);

/// An HTTP server on a free loopback port. It has a thread of its own, so a test may block, and
/// it stops when it is dropped.
pub struct Server {
    address: SocketAddr,
    shared: Shared,
    leftovers: Box<dyn Fn() -> Vec<String> + Send + Sync>,
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

/// A request, and the answer that was made for it.
#[derive(Debug, Clone)]
pub struct Exchange {
    pub method: String,
    pub path: String,
    pub query: String,
    pub headers: HeaderMap,
    pub request: Bytes,
    pub status: u16,
    pub answer: Bytes,
}

impl Server {
    pub fn start(routes: Router) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        listener.set_nonblocking(true)?;
        let address = listener.local_addr()?;
        let shared = Shared::default();
        let routes = routes.layer(middleware::from_fn_with_state(shared.clone(), record));
        let (stop, stopped) = oneshot::channel();
        let serve = move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            runtime.block_on(async {
                let listener = tokio::net::TcpListener::from_std(listener)?;
                tokio::select! {
                    served = axum::serve(listener, routes) => served,
                    _ = stopped => Ok(()),
                }
            })
        };
        let thread = std::thread::spawn(|| {
            if let Err(error) = serve() {
                eprintln!("the dialect's server failed: {error}");
            }
        });
        Ok(Self { address, shared, leftovers: Box::new(Vec::new), running: Some((stop, thread)) })
    }

    /// The value for `<provider>.endpoint`.
    pub fn endpoint(&self) -> String {
        format!("http://{}", self.address)
    }

    /// Every request answered so far, also those refused before they reached the vendor's model.
    pub fn exchanges(&self) -> Vec<Exchange> {
        lock(&self.shared.log).clone()
    }

    /// Names how to list what the dialect keeps beside the model's machines and disks, such as
    /// addresses and stored scripts.
    #[must_use]
    pub fn keeping(mut self, leftovers: impl Fn() -> Vec<String> + Send + Sync + 'static) -> Self {
        self.leftovers = Box::new(leftovers);
        self
    }

    /// What the dialect [keeps](Self::keeping) now. Releases must leave none of it.
    pub fn leftovers(&self) -> Vec<String> {
        (self.leftovers)()
    }

    /// Damages every later answer.
    pub fn damage(&self, damage: Damage) {
        *lock(&self.shared.damage) = Some(damage);
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}

#[derive(Clone)]
struct HangUp;

/// In place of an answer, drops the connection.
pub(crate) fn hang_up() -> Response {
    Extension(HangUp).into_response()
}

/// A JSON answer.
pub(crate) fn reply(status: u16, body: Value) -> Response {
    (StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR), Json(body))
        .into_response()
}

/// What the caller gets for a call that the model rejected. `refused` words a refusal as the
/// vendor does.
pub(crate) fn rejected(
    rejection: Rejection,
    refused: impl FnOnce(ErrorKind, &str) -> Response,
) -> Response {
    match rejection {
        Rejection::Refused(kind, words) => refused(kind, &words),
        // A listener cannot refuse the connection for one kind of call, so the edge answers.
        Rejection::Unreachable => {
            (StatusCode::SERVICE_UNAVAILABLE, "<html>Origin is unreachable</html>").into_response()
        }
        Rejection::Lost => hang_up(),
        Rejection::Garbled => {
            ([(header::CONTENT_TYPE, "application/json")], "{\"da").into_response()
        }
    }
}

/// The text of a header; empty if there is none.
pub(crate) fn header_text<'a>(headers: &'a HeaderMap, name: &str) -> &'a str {
    headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

pub(crate) fn bearer(headers: &HeaderMap) -> &str {
    header_text(headers, "authorization").strip_prefix("Bearer ").unwrap_or_default()
}

async fn record(State(shared): State<Shared>, request: Request, next: Next) -> Response {
    let (head, body) = request.into_parts();
    let (method, path) = (head.method.to_string(), head.uri.path().to_owned());
    let (query, headers) = (head.uri.query().unwrap_or_default().to_owned(), head.headers.clone());
    let request = to_bytes(body, usize::MAX).await.unwrap_or_default();
    // A vendor finishes what it has begun, also for a caller that has gone.
    let handled = tokio::spawn(async move {
        let response = next.run(Request::from_parts(head, request.clone().into())).await;
        let (mut head, body) = response.into_parts();
        let mut answer = to_bytes(body, usize::MAX).await.unwrap_or_default();
        if let Some(damage) = *lock(&shared.damage) {
            let (status, body) = damage(head.status.as_u16(), &answer);
            (head.status, answer) = (status.try_into().unwrap_or_default(), body.into());
            head.headers.remove(header::CONTENT_LENGTH);
        }
        let (status, sent) = (head.status.as_u16(), answer.clone());
        lock(&shared.log).push(Exchange {
            method,
            path,
            query,
            headers,
            request,
            status,
            answer: sent,
        });
        Response::from_parts(head, answer.into())
    });
    match handled.await {
        Ok(response) if response.extensions().get::<HangUp>().is_none() => response,
        _ => {
            let broken: [io::Result<Bytes>; 1] = [Err(io::ErrorKind::ConnectionAborted.into())];
            Response::new(Body::from_stream(futures_util::stream::iter(broken)))
        }
    }
}
