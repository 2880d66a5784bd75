//! The WebSocket connection to the coordinator, which is reopened whenever it breaks.

mod delivery;
mod endpoint;

use std::sync::Arc;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder, Retryable};
use futures_util::StreamExt;
use futures_util::future::{OptionFuture, select_ok};
use futures_util::stream::{self, SplitStream};
use stado_model::Enrolment;
use stado_protocol::link::{self, Segment, ToAgent, ToCoordinator};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{Instant, sleep, timeout};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::protocol::WebSocketConfig;
use tokio_tungstenite::tungstenite::{self, Message};

pub use self::delivery::PendingUploads;
use self::endpoint::{Address, Transport};
pub use self::endpoint::{Endpoint, Route};
use crate::data::transfer::Peer;
use crate::util::warn_once;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(8);
const MIN_RETRY_DELAY: Duration = Duration::from_millis(20);
/// After this long without a frame, the agent checks whether another coordinator has taken over.
const FAILOVER_CHECK_AFTER: Duration = link::HEARTBEAT.saturating_add(Duration::from_secs(2));
/// A refusal lasts until someone acts on it, and the coordinator logs each one.
const DELAY_AFTER_REFUSAL: Duration = Duration::from_secs(5);
/// A connection that ends sooner than this has probably hit the same problem as the last one.
const SHORT_LINK: Duration = Duration::from_secs(5);
const MAX_DELAY_AFTER_SHORT_LINK: Duration = Duration::from_secs(5);

const MAX_QUEUED_FRAMES: usize = 16;
/// A segment is queued only while this many slots are free, so no message waits behind more than two
/// segments.
const FREE_SLOTS_FOR_SEGMENT: usize = MAX_QUEUED_FRAMES - 1;

type Socket = WebSocketStream<Box<dyn Transport>>;
/// A connection, with the address that was dialled and the one that answered.
type Connected = (Address, Peer, Socket);

pub enum Event {
    Opened(Sender),
    Message(ToAgent),
    Closed,
}

/// Why there is no connection. In the messages, "it" is the coordinator.
#[derive(Debug, thiserror::Error)]
enum LinkError {
    #[error("the enrolment names no address")]
    NoAddress,
    #[error("it does not answer")]
    NoAnswer,
    #[error("it refuses this agent: {0}")]
    Refused(String),
    #[error("it sent a message that cannot be read: {0}")]
    BadMessage(serde_json::Error),
    #[error("it hung up")]
    Closed,
    #[error("the agent hung up")]
    ClosedByAgent,
    #[error("it has gone silent")]
    Silent,
    #[error("it is silent, and another has taken over")]
    Replaced,
    #[error(transparent)]
    Socket(#[from] tungstenite::Error),
}

/// The sending end of one connection. Dropping it closes the connection.
pub struct Sender {
    pub peer: Peer,
    frames: mpsc::Sender<Message>,
    _open: oneshot::Sender<()>,
}

impl Sender {
    pub fn has_room_for_message(&self) -> bool {
        self.frames.capacity() > 0
    }

    pub fn has_room_for_segment(&self) -> bool {
        self.frames.capacity() >= FREE_SLOTS_FOR_SEGMENT
    }

    /// Waits until there is room for a segment.
    pub async fn room(&self) {
        if self.frames.reserve_many(FREE_SLOTS_FOR_SEGMENT).await.is_err() {
            std::future::pending().await
        }
    }

    /// The message is dropped unless the caller has checked for room.
    pub fn send(&self, message: &ToCoordinator) {
        let _ = self.frames.try_send(Message::text(serde_json::json!(message).to_string()));
    }

    /// The segment is dropped unless the caller has checked for room.
    pub fn send_segment(&self, segment: &Segment) {
        let _ = self.frames.try_send(Message::Binary(segment.encode()));
    }
}

/// Keeps a connection open until the receiver is dropped.
pub fn open(endpoint: Arc<Endpoint>) -> mpsc::Receiver<Event> {
    let (events, receiver) = mpsc::channel(8);
    let link = Link { endpoint, events, frame_received: watch::Sender::new(()) };
    tokio::spawn(async move {
        tokio::select! {
            // An agent that is shutting down closes the connection too, which needs no warning.
            biased;
            () = link.events.closed() => {}
            () = link.connect_loop() => {}
        }
    });
    receiver
}

struct Link {
    endpoint: Arc<Endpoint>,
    events: mpsc::Sender<Event>,
    frame_received: watch::Sender<()>,
}

impl Link {
    async fn connect_loop(&self) {
        let Self { endpoint, events, .. } = self;
        let short_link_backoff = backoff(MIN_RETRY_DELAY, MAX_DELAY_AFTER_SHORT_LINK);
        let mut short_link_delays = short_link_backoff.build();
        let mut refusal_delays = backoff(DELAY_AFTER_REFUSAL, DELAY_AFTER_REFUSAL).build();
        let mut delay = MIN_RETRY_DELAY;
        let warning = |error: &LinkError| format!("no link to the coordinator: {error}");
        let mut last_warning = String::new();
        let mut successor = None;
        loop {
            let reconnect = (|| self.connect_any(endpoint.addresses()))
                .retry(backoff(delay, endpoint.max_retry_delay()))
                .notify(|error, _| warn_once(warning(error), &mut last_warning));
            let connected = match successor.take() {
                Some(connected) => Ok(connected),
                None => reconnect.await,
            };
            let Ok((address, peer, socket)) = connected else { continue };
            let opened = Instant::now();
            let error = tokio::select! {
                error = self.forward(peer, socket) => error,
                found = self.find_successor(&address) => {
                    successor = Some(found);
                    LinkError::Replaced
                }
            };
            let _ = events.send(Event::Closed).await;
            if opened.elapsed() > endpoint.max_retry_delay() {
                last_warning.clear();
            }
            warn_once(warning(&error), &mut last_warning);
            if opened.elapsed() >= SHORT_LINK {
                short_link_delays = short_link_backoff.build();
            }
            let delays = match error {
                LinkError::Refused(_) => &mut refusal_delays,
                _ => &mut short_link_delays,
            };
            delay = delays.next().unwrap_or(MIN_RETRY_DELAY);
            sleep(delay).await;
        }
    }

    /// Tries all addresses concurrently, since a hung tunnel or coordinator accepts and never
    /// answers. A standby refuses the connection.
    async fn connect_any(&self, addresses: Vec<Address>) -> Result<Connected, LinkError> {
        if addresses.is_empty() {
            return Err(LinkError::NoAddress);
        }
        let first = select_ok(addresses.into_iter().map(|address| Box::pin(self.connect(address))));
        Ok(timeout(CONNECT_TIMEOUT, first).await.map_err(|_| LinkError::NoAnswer)??.0)
    }

    /// Looks for a new leader whenever the current one is silent, since a frozen coordinator does
    /// not close its connections.
    async fn find_successor(&self, current: &Address) -> Connected {
        let mut frame_received = self.frame_received.subscribe();
        let mut wait = FAILOVER_CHECK_AFTER;
        loop {
            if timeout(wait, frame_received.changed()).await.is_ok() {
                wait = FAILOVER_CHECK_AFTER;
                continue;
            }
            let others = self.endpoint.addresses().into_iter().filter(|address| address != current);
            // The frozen coordinator may be among them, under another address.
            let connected = timeout(CONNECT_TIMEOUT / 4, self.connect_any(others.collect()));
            if let Ok(Ok(found)) = connected.await {
                return found;
            }
            wait = Duration::from_millis(500);
        }
    }

    async fn connect(&self, address: Address) -> tungstenite::Result<Connected> {
        let config = WebSocketConfig::default()
            .read_buffer_size(32 << 10)
            .max_message_size(Some(link::MAX_TO_AGENT_BYTES))
            .max_frame_size(Some(link::MAX_TO_AGENT_BYTES));
        let url = format!("ws://{}{}", Enrolment::SERVER_NAME, link::PATH);
        let (peer, pipe) = self.endpoint.dial(&address).await?;
        let (socket, _) =
            tokio_tungstenite::client_async_with_config(url, pipe, Some(config)).await?;
        Ok((address, peer, socket))
    }

    /// Forwards frames both ways, and returns why the connection ended.
    async fn forward(&self, peer: Peer, socket: Socket) -> LinkError {
        let (sink, source) = socket.split();
        let (frames, mut queued) = mpsc::channel(MAX_QUEUED_FRAMES);
        let (open, closed) = oneshot::channel();
        let _ = self.events.send(Event::Opened(Sender { peer, frames, _open: open })).await;
        let writing = async {
            // After a failed write the reader continues, since a shutdown message may be unread.
            let _ = stream::poll_fn(|cx| queued.poll_recv(cx)).map(Ok).forward(sink).await;
            std::future::pending().await
        };
        tokio::select! {
            error = self.read(source) => error,
            error = writing => error,
            _ = closed => LinkError::ClosedByAgent,
        }
    }

    async fn read(&self, mut source: SplitStream<Socket>) -> LinkError {
        loop {
            let frame = timeout(link::SILENCE, source.next()).await;
            self.frame_received.send_replace(());
            let event = match frame {
                Ok(Some(Ok(Message::Text(text)))) => match serde_json::from_str(&text) {
                    Ok(ToAgent::Refuse { reason }) => return LinkError::Refused(reason),
                    Ok(message) => Event::Message(message),
                    Err(error) => return LinkError::BadMessage(error),
                },
                Ok(None | Some(Ok(Message::Close(_)))) => return LinkError::Closed,
                Ok(Some(Ok(_))) => continue,
                Ok(Some(Err(error))) => return error.into(),
                Err(_) => return LinkError::Silent,
            };
            // The coordinator closes the connection after either message. Waiting lets the agent
            // exit without a warning about that.
            let quiet_for = match event {
                Event::Message(ToAgent::Shutdown { .. }) => Some(Duration::MAX),
                Event::Message(ToAgent::ShutdownWhenIdle) => Some(Duration::from_secs(1)),
                _ => None,
            };
            let _ = self.events.send(event).await;
            OptionFuture::from(quiet_for.map(sleep)).await;
        }
    }
}

/// Delays that double from `min` to `max`, without end. The jitter keeps a fleet that was cut off
/// together from reconnecting together. It can double a delay, so both bounds are halved.
fn backoff(min: Duration, max: Duration) -> ExponentialBuilder {
    let builder = ExponentialBuilder::new().with_jitter().without_max_times();
    builder.with_min_delay(min / 2).with_max_delay(max / 2)
}
