//! One loopback listener for each node, whose connections become WebSockets to its gateway.

use std::collections::HashMap;
use std::net::Ipv4Addr;
use std::sync::Weak;

use backon::{ExponentialBuilder, Retryable};
use futures_util::{SinkExt, StreamExt};
use http::HeaderMap;
use http::header::{
    CONNECTION, HeaderValue, SEC_WEBSOCKET_ACCEPT, SEC_WEBSOCKET_KEY, SEC_WEBSOCKET_VERSION,
    UPGRADE,
};
use stado_core::client::Upgrader;
use stado_core::gpu_cloud::Reach;
use stado_core::prelude::*;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{Instant, MissedTickBehavior, interval, sleep, timeout};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::handshake::{client::generate_key, derive_accept_key};
use tokio_tungstenite::tungstenite::protocol::{Role, WebSocketConfig};
use tokio_tungstenite::tungstenite::{Bytes, Error as SocketError, Message};

use crate::{Config, descriptor};

/// The gateway returns 503 until the bridge listens, and for about a minute after.
const CONNECT_TIMEOUT: Duration = Duration::from_mins(3);
const MAX_BACKOFF: Duration = Duration::from_secs(2);
const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(250))
    .with_max_delay(MAX_BACKOFF)
    .without_max_times()
    .with_jitter();
/// The node counts as dead if a ping is unanswered for this long.
const PONG_TIMEOUT: Duration = Duration::from_secs(90);
const CLOSE_TIMEOUT: Duration = Duration::from_secs(10);
const CHUNK_BYTES: usize = 64 << 10;
const MAX_MESSAGE_BYTES: usize = 16 << 20;

/// The listeners that some [`Reach`] still uses, by the id of their node.
#[derive(Debug, Default)]
pub(crate) struct Listeners(Mutex<HashMap<String, Weak<Listener>>>);

struct Listener {
    port: u16,
    task: AbortHandle,
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl Listeners {
    pub(crate) fn reach(&self, id: &str, gateway: &SshAddress, config: &Config) -> Result<Reach> {
        let mut open = self.0.lock();
        open.retain(|_, listener| listener.strong_count() > 0);
        let listener = match open.get(id).and_then(Weak::upgrade) {
            Some(listener) => listener,
            None => Arc::new(Gateway::new(&gateway.host, config)?.listen()?),
        };
        open.insert(id.to_owned(), Arc::downgrade(&listener));
        let host = Ipv4Addr::LOCALHOST.to_string();
        let user = gateway.user.clone();
        Ok(Reach::through(SshAddress::new(host, listener.port, user), listener))
    }

    /// Ends a node's listener and its connections, even if a [`Reach`] still uses it.
    pub(crate) fn close(&self, id: &str) {
        if let Some(listener) = self.0.lock().remove(id).and_then(|listener| listener.upgrade()) {
            listener.task.abort();
        }
    }
}

#[derive(Clone)]
struct Gateway {
    upgrader: Upgrader,
    url: Url,
    ping_interval: Duration,
}

impl Gateway {
    fn new(domain: &str, config: &Config) -> Result<Self> {
        let url = Url::parse(&format!("https://{domain}/")).map_err(|cause| {
            descriptor().unexpected(format!("the gateway's domain is not usable: {cause}"))
        })?;
        let upgrader = Upgrader::new(descriptor(), &config.common)?;
        Ok(Self { upgrader, url, ping_interval: config.ping_interval })
    }

    fn listen(self) -> Result<Listener> {
        let bind = || {
            let socket = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
            socket.set_nonblocking(true)?;
            std::io::Result::Ok((socket.local_addr()?.port(), TcpListener::from_std(socket)?))
        };
        let (port, socket) = bind().map_err(|cause| {
            descriptor().unexpected(format!("cannot listen on loopback: {cause}"))
        })?;
        Ok(Listener { port, task: tokio::spawn(self.accept(socket)).abort_handle() })
    }

    async fn accept(self, socket: TcpListener) {
        let mut connections = JoinSet::new();
        loop {
            match socket.accept().await {
                Ok((caller, _)) => {
                    connections.spawn(self.clone().serve(caller));
                }
                // Most likely out of file descriptors, which may be temporary.
                Err(_) => sleep(MAX_BACKOFF).await,
            }
            while connections.try_join_next().is_some() {}
        }
    }

    async fn serve(self, mut caller: TcpStream) {
        let _ = caller.set_nodelay(true);
        let mut early = Vec::new();
        let connected = tokio::select! {
            connected = self.connect_with_retries() => connected,
            () = wait_for_disconnect(&mut caller, &mut early) => return,
        };
        match connected {
            Ok(socket) => self.relay(caller, &early, socket).await,
            Err(error) => tracing::warn!("{error}"),
        }
    }

    async fn connect_with_retries(&self) -> Result<WebSocketStream<impl Pipe>> {
        let started = Instant::now();
        let may_retry = |error: &Error| {
            matches!(error.retry(), Retry::After(_)) && started.elapsed() < CONNECT_TIMEOUT
        };
        (|| self.connect()).retry(BACKOFF).when(may_retry).await
    }

    async fn connect(&self) -> Result<WebSocketStream<impl Pipe>> {
        let key = generate_key();
        let mut headers = HeaderMap::from_iter([
            (CONNECTION, HeaderValue::from_static("Upgrade")),
            (UPGRADE, HeaderValue::from_static("websocket")),
            (SEC_WEBSOCKET_VERSION, HeaderValue::from_static("13")),
        ]);
        headers.extend(HeaderValue::from_str(&key).ok().map(|key| (SEC_WEBSOCKET_KEY, key)));
        let (response, pipe) = self.upgrader.upgrade(&self.url, headers).await?;
        let accept = derive_accept_key(key.as_bytes());
        if response.get(SEC_WEBSOCKET_ACCEPT).is_none_or(|answered| answered != accept.as_str()) {
            return Err(descriptor().unexpected("the gateway did not open a WebSocket"));
        }
        let limits = WebSocketConfig::default()
            .read_buffer_size(CHUNK_BYTES)
            .max_message_size(Some(MAX_MESSAGE_BYTES));
        Ok(WebSocketStream::from_raw_socket(pipe, Role::Client, Some(limits)).await)
    }

    /// Relays bytes both ways. Each direction buffers one message, and never waits for the other.
    async fn relay(&self, mut caller: TcpStream, early: &[u8], socket: WebSocketStream<impl Pipe>) {
        let (from_caller, mut to_caller) = caller.split();
        let (mut to_node, mut from_node) = socket.split();
        let outward = async {
            let mut from_caller = early.chain(from_caller);
            let mut chunk = vec![0; CHUNK_BYTES];
            let mut pings = interval(self.ping_interval);
            pings.set_missed_tick_behavior(MissedTickBehavior::Delay);
            loop {
                let message = tokio::select! {
                    read = from_caller.read(&mut chunk) => match read? {
                        0 => return to_node.close().await,
                        length => Message::Binary(Bytes::copy_from_slice(&chunk[..length])),
                    },
                    _ = pings.tick() => Message::Ping(Bytes::new()),
                };
                to_node.send(message).await?;
            }
        };
        let inward = async {
            let silence = self.ping_interval.saturating_add(PONG_TIMEOUT);
            while let Ok(Some(message)) = timeout(silence, from_node.next()).await {
                match message? {
                    Message::Binary(bytes) => to_caller.write_all(&bytes).await?,
                    Message::Close(_) => break,
                    _ => {}
                }
            }
            Ok::<_, SocketError>(to_caller.shutdown().await?)
        };
        tokio::pin!(inward);
        let ended = tokio::select! {
            ended = &mut inward => ended,
            // What the node has already sent is still delivered.
            ended = outward => timeout(CLOSE_TIMEOUT, inward).await.unwrap_or(ended),
        };
        if let Err(cause) = ended {
            tracing::debug!("a connection through Salad's gateway ended: {cause}");
        }
    }
}

trait Pipe: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Pipe for T {}

/// Returns when the caller disconnects. That shows only after the data that it has sent, so the
/// data is read into `early`, up to a limit.
async fn wait_for_disconnect(caller: &mut TcpStream, early: &mut Vec<u8>) {
    while early.len() < CHUNK_BYTES {
        if !matches!(caller.read_buf(early).await, Ok(1..)) {
            return;
        }
    }
    std::future::pending().await
}
