//! Spreads requests for files over the data ports of a tunnel, each an SSH connection of its own.
//! A port may not listen yet, or ever, so the link's own address remains the fallback.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use reqwest::{Client, RequestBuilder, Response};
use tokio::time::Instant;

/// A closed port refuses at once. One that takes this long belongs to a connection that has hung.
const MAX_REFUSAL_TIME: Duration = Duration::from_secs(1);

pub(super) struct DataPorts(Vec<Arc<Port>>);

struct Port {
    http: Client,
    has_hung: AtomicBool,
}

/// A request counts towards its port's load until this is dropped.
pub(super) struct InFlight {
    _port: Arc<Port>,
}

impl DataPorts {
    pub fn new(clients: Vec<Client>) -> Self {
        let port = |http| Arc::new(Port { http, has_hung: AtomicBool::new(false) });
        Self(clients.into_iter().map(port).collect())
    }

    /// Sends a request to the least busy port that listens. Returns `None` if none does.
    pub async fn send(
        &self,
        build: impl Fn(&Client) -> RequestBuilder,
    ) -> Option<(reqwest::Result<Response>, InFlight)> {
        let mut ports = Vec::from_iter(&self.0);
        ports.sort_by_cached_key(|port| Arc::strong_count(port));
        for port in ports.into_iter().filter(|port| !port.has_hung.load(Ordering::Relaxed)) {
            let in_flight = InFlight { _port: port.clone() };
            let began = Instant::now();
            let response = build(&port.http).send().await;
            if !response.as_ref().is_err_and(reqwest::Error::is_connect) {
                return Some((response, in_flight));
            }
            port.has_hung.fetch_or(began.elapsed() > MAX_REFUSAL_TIME, Ordering::Relaxed);
        }
        None
    }
}
