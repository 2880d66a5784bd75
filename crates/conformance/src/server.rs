//! What all dialects share: a loopback server that records what passes through it.

use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use anyhow::Result;
use axum::body::{Body, Bytes, to_bytes};
use axum::extract::{Request, State};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Router};
use tokio::sync::oneshot;

use crate::lock;

type Log = Arc<Mutex<Vec<Exchange>>>;

/// An HTTP server on a free loopback port. It has a thread of its own, so a test may block, and
/// it stops when it is dropped.
pub struct Server {
    address: SocketAddr,
    log: Log,
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

/// A request, and the answer that was made for it.
#[derive(Debug, Clone)]
pub struct Exchange {
    pub method: String,
    pub path: String,
    pub request: Bytes,
    pub status: u16,
    pub answer: Bytes,
}

impl Server {
    pub fn start(routes: Router) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        listener.set_nonblocking(true)?;
        let address = listener.local_addr()?;
        let log = Log::default();
        let routes = routes.layer(middleware::from_fn_with_state(log.clone(), record));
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
        Ok(Self { address, log, running: Some((stop, thread)) })
    }

    /// The value for `<provider>.endpoint`.
    pub fn endpoint(&self) -> String {
        format!("http://{}", self.address)
    }

    /// Every request answered so far, also those refused before they reached the vendor's model.
    pub fn exchanges(&self) -> Vec<Exchange> {
        lock(&self.log).clone()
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

async fn record(State(log): State<Log>, request: Request, next: Next) -> Response {
    let (head, body) = request.into_parts();
    let (method, path) = (head.method.to_string(), head.uri.path().to_owned());
    let request = to_bytes(body, usize::MAX).await.unwrap_or_default();
    // A vendor finishes what it has begun, also for a caller that has gone.
    let handled = tokio::spawn(async move {
        let response = next.run(Request::from_parts(head, request.clone().into())).await;
        let (head, body) = response.into_parts();
        let answer = to_bytes(body, usize::MAX).await.unwrap_or_default();
        let status = head.status.as_u16();
        lock(&log).push(Exchange { method, path, request, status, answer: answer.clone() });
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
