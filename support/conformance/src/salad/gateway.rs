//! The Container Gateway. It passes an upgrade on, and then bytes, so the two ends of a WebSocket
//! meet each other's own handshake and frames.
//!
//! The real one dials a container over IPv6, which the isolation's network does not have.

use std::net::SocketAddr;
use std::sync::Mutex;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use axum::extract::Request;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use hyper_util::rt::TokioIo;
use stado_sim::Status;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::Notify;
use tokio::task::AbortHandle;
use tokio::time::timeout;

use super::Salad;
use super::answers::uuid;
use crate::lock;

pub(super) const DOMAIN: &str = ".gateway.invalid";
const IDLE_LIMIT: Duration = Duration::from_secs(100);

#[derive(Default)]
pub(super) struct Gateway {
    open: Mutex<Vec<AbortHandle>>,
    idle_limit: Mutex<Option<Duration>>,
}

impl Gateway {
    pub fn cut_all(&self) -> usize {
        let mut open = lock(&self.open);
        open.drain(..).filter(|task| !task.is_finished()).inspect(AbortHandle::abort).count()
    }

    pub fn set_idle_limit(&self, limit: Duration) {
        *lock(&self.idle_limit) = Some(limit);
    }
}

pub(super) fn domain(group: &str) -> String {
    format!("g{}{DOMAIN}", uuid(group))
}

pub(super) async fn serve(salad: &Salad, request: Request) -> Response {
    let host = request.headers()[header::HOST].clone();
    let books = lock(&salad.books).created.clone();
    let Some((name, created)) = books.iter().find(|(name, _)| host == domain(name)) else {
        return StatusCode::NOT_FOUND.into_response();
    };
    let networking = &created.body["networking"];
    if networking["auth"] != false {
        return StatusCode::FORBIDDEN.into_response();
    }
    let target = || {
        let machine = salad.machine(name).filter(|machine| machine.status == Status::Running)?;
        Some(SocketAddr::new(machine.address?, networking["port"].as_u64()?.try_into().ok()?))
    };
    let passed =
        async { pass_on(&salad.gateway, target().context("nothing runs")?, request).await };
    passed.await.unwrap_or_else(|_| StatusCode::SERVICE_UNAVAILABLE.into_response())
}

async fn pass_on(gateway: &Gateway, target: SocketAddr, mut request: Request) -> Result<Response> {
    let client =
        reqwest::Client::builder().no_proxy().tls_certs_only([]).http1_title_case_headers();
    let client = client.timeout(Duration::from_secs(20)).build()?;
    let sent = client.get(format!("http://{target}/")).headers(request.headers().clone());
    let answer = sent.send().await?;
    ensure!(answer.status() == StatusCode::SWITCHING_PROTOCOLS, "it is not a WebSocket");
    let headers = answer.headers().clone();
    let (container, caller) = (answer.upgrade().await?, hyper::upgrade::on(&mut request));
    let idle_limit = lock(&gateway.idle_limit).unwrap_or(IDLE_LIMIT);
    let task = tokio::spawn(async move {
        let Ok(caller) = caller.await else { return };
        let (from_caller, to_caller) = tokio::io::split(TokioIo::new(caller));
        let (from_container, to_container) = tokio::io::split(container);
        let traffic = Notify::new();
        tokio::select! {
            _ = copy(from_caller, to_container, &traffic) => {}
            _ = copy(from_container, to_caller, &traffic) => {}
            () = async { while timeout(idle_limit, traffic.notified()).await.is_ok() {} } => {}
        }
    });
    lock(&gateway.open).push(task.abort_handle());
    Ok((StatusCode::SWITCHING_PROTOCOLS, headers).into_response())
}

async fn copy(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    traffic: &Notify,
) -> std::io::Result<()> {
    let mut chunk = vec![0; 64 << 10];
    while let length @ 1.. = from.read(&mut chunk).await? {
        traffic.notify_one();
        to.write_all(&chunk[..length]).await?;
    }
    Ok(())
}
