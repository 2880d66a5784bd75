//! The connection to the coordinator, as a pipe for frames that is opened again whenever it breaks.

mod endpoint;

use std::time::Duration;

use futures_util::future::{OptionFuture, select_ok};
use futures_util::stream::{SplitSink, SplitStream};
use futures_util::{SinkExt, StreamExt};
use stado_model::Enrolment;
use stado_protocol::link::{self, Chunk, ToAgent, ToCoordinator};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{Instant, sleep, timeout};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::protocol::WebSocketConfig;
use tokio_tungstenite::tungstenite::{self, Message};

pub use self::endpoint::Endpoint;
use self::endpoint::{Pipe, Place};

const DIAL_LIMIT: Duration = Duration::from_secs(8);
const FIRST_PAUSE: Duration = Duration::from_millis(20);
/// After so long without a frame, it is asked whether another coordinator has taken over.
const SUSPICIOUS_SILENCE: Duration = link::HEARTBEAT.saturating_add(Duration::from_secs(2));
/// A refusal lasts until someone acts on it, and the coordinator logs each.
const PAUSE_AFTER_REFUSAL: Duration = Duration::from_secs(5);
/// A link that ends sooner than this has probably met the same trouble as the last.
const SHORT_LINK: Duration = Duration::from_secs(5);
const MAX_PAUSE_AFTER_SHORT_LINK: Duration = Duration::from_secs(5);
const REFUSAL: &str = "it refuses this agent";
const QUEUED_FRAMES: usize = 16;
/// A chunk is queued only while so many places are free, so no message waits behind more than two.
const FREE_FOR_CHUNK: usize = QUEUED_FRAMES - 1;

type Socket = WebSocketStream<Box<dyn Pipe>>;

pub enum Event {
    Opened(Outlet),
    Message(ToAgent),
    Chunk(Chunk),
    Closed,
}

/// The sending end of one connection. Dropping it hangs up.
pub struct Outlet {
    frames: mpsc::Sender<Message>,
    _open: oneshot::Sender<()>,
}

impl Outlet {
    pub fn has_room_for_message(&self) -> bool {
        self.frames.capacity() > 0
    }

    pub fn has_room_for_chunk(&self) -> bool {
        self.frames.capacity() >= FREE_FOR_CHUNK
    }

    /// Waits until there is room for anything.
    pub async fn room(&self) {
        if self.frames.reserve_many(FREE_FOR_CHUNK).await.is_err() {
            std::future::pending().await
        }
    }

    /// There must be room for it.
    pub fn send(&self, message: &ToCoordinator) {
        let _ = self.frames.try_send(Message::text(serde_json::json!(message).to_string()));
    }

    /// There must be room for it.
    pub fn send_chunk(&self, chunk: &Chunk) {
        let _ = self.frames.try_send(Message::Binary(chunk.encode()));
    }
}

/// Keeps a connection open until the receiver is dropped.
pub fn open(endpoint: Endpoint) -> mpsc::Receiver<Event> {
    let (events, receiver) = mpsc::channel(8);
    tokio::spawn(async move {
        tokio::select! {
            // An agent that is leaving hangs up too, which is not worth a warning.
            biased;
            () = events.closed() => {}
            () = keep_connecting(&endpoint, &events) => {}
        }
    });
    receiver
}

async fn keep_connecting(endpoint: &Endpoint, events: &mpsc::Sender<Event>) {
    let (mut pause, mut last_trouble) = (FIRST_PAUSE, String::new());
    let mut successor = None;
    let mut pause_after_short_link = FIRST_PAUSE;
    loop {
        let connected = match successor.take() {
            Some(connected) => Ok(connected),
            None => connect_any(endpoint, endpoint.places()).await,
        };
        let trouble = match connected {
            Ok((place, socket)) => {
                let (opened, heard) = (Instant::now(), watch::Sender::new(()));
                let trouble = tokio::select! {
                    trouble = carry(socket, events, &heard) => trouble,
                    found = find_successor(endpoint, &place, heard.subscribe()) => {
                        successor = Some(found);
                        "it is silent, and another has taken over".to_owned()
                    }
                };
                let _ = events.send(Event::Closed).await;
                // A coordinator that accepts and hangs up at once is not dialled any faster.
                if opened.elapsed() > endpoint.longest_pause() {
                    pause = FIRST_PAUSE;
                    last_trouble.clear();
                }
                if opened.elapsed() < SHORT_LINK {
                    pause = pause.max(pause_after_short_link);
                    pause_after_short_link =
                        MAX_PAUSE_AFTER_SHORT_LINK.min(pause_after_short_link * 2);
                } else {
                    pause_after_short_link = FIRST_PAUSE;
                }
                trouble
            }
            Err(trouble) => trouble,
        };
        if trouble.starts_with(REFUSAL) {
            pause = PAUSE_AFTER_REFUSAL;
        }
        if trouble != last_trouble {
            tracing::warn!("no link to the coordinator: {trouble}");
            last_trouble = trouble;
        }
        // A fleet that was cut off together should not come back together.
        sleep(pause.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
        pause = endpoint.longest_pause().min(pause * 2);
    }
}

/// All at once, since a tunnel or a coordinator that hung accepts and never answers. One that
/// stands by refuses the link.
async fn connect_any(endpoint: &Endpoint, places: Vec<Place>) -> Result<(Place, Socket), String> {
    if places.is_empty() {
        return Err("the enrolment names no address".to_owned());
    }
    let dial = async |place: Place| connect(endpoint, &place).await.map(|socket| (place, socket));
    let first =
        timeout(DIAL_LIMIT, select_ok(places.into_iter().map(|it| Box::pin(dial(it))))).await;
    Ok(first.map_err(|_| "it does not answer")?.map_err(|error| error.to_string())?.0)
}

/// A coordinator that has frozen does not hang up.
async fn find_successor(
    endpoint: &Endpoint,
    present: &Place,
    mut heard: watch::Receiver<()>,
) -> (Place, Socket) {
    let mut patience = SUSPICIOUS_SILENCE;
    loop {
        if timeout(patience, heard.changed()).await.is_ok() {
            patience = SUSPICIOUS_SILENCE;
            continue;
        }
        let others = endpoint.places().into_iter().filter(|place| place != present);
        // The frozen one may be among them, under another address.
        if let Ok(Ok(found)) =
            timeout(DIAL_LIMIT / 4, connect_any(endpoint, others.collect())).await
        {
            return found;
        }
        patience = Duration::from_millis(500);
    }
}

async fn connect(endpoint: &Endpoint, place: &Place) -> tungstenite::Result<Socket> {
    let config = WebSocketConfig::default()
        .read_buffer_size(32 << 10)
        .max_message_size(Some(link::MAX_TO_AGENT_BYTES))
        .max_frame_size(Some(link::MAX_TO_AGENT_BYTES));
    let url = format!("ws://{}{}", Enrolment::SERVER_NAME, link::PATH);
    let pipe = endpoint.dial(place).await?;
    Ok(tokio_tungstenite::client_async_with_config(url, pipe, Some(config)).await?.0)
}

/// Carries frames both ways, and returns why the connection ended.
async fn carry(socket: Socket, events: &mpsc::Sender<Event>, heard: &watch::Sender<()>) -> String {
    let (sink, stream) = socket.split();
    let (frames, mut queued) = mpsc::channel(QUEUED_FRAMES);
    let (open, hung_up) = oneshot::channel();
    let _ = events.send(Event::Opened(Outlet { frames, _open: open })).await;
    let writing = async {
        // A failed write leaves the end to the reader, which may yet find a dismissal.
        let _ = write(sink, &mut queued).await;
        std::future::pending().await
    };
    tokio::select! {
        trouble = read(stream, events, heard) => trouble,
        trouble = writing => trouble,
        _ = hung_up => "the agent hung up".to_owned(),
    }
}

async fn write(
    mut sink: SplitSink<Socket, Message>,
    queued: &mut mpsc::Receiver<Message>,
) -> tungstenite::Result<()> {
    while let Some(frame) = queued.recv().await {
        sink.feed(frame).await?;
        if queued.is_empty() {
            sink.flush().await?;
        }
    }
    Ok(())
}

async fn read(
    mut stream: SplitStream<Socket>,
    events: &mpsc::Sender<Event>,
    heard: &watch::Sender<()>,
) -> String {
    loop {
        let frame = timeout(link::SILENCE, stream.next()).await;
        heard.send_replace(());
        let event = match frame {
            Ok(Some(Ok(Message::Text(text)))) => match serde_json::from_str(&text) {
                Ok(ToAgent::Refuse { reason }) => return format!("{REFUSAL}: {reason}"),
                Ok(message) => Event::Message(message),
                Err(error) => return format!("it sent a message that cannot be read: {error}"),
            },
            Ok(Some(Ok(Message::Binary(frame)))) => match Chunk::decode(&frame) {
                Some(chunk) => Event::Chunk(chunk),
                // A stream of a later version.
                None => continue,
            },
            Ok(None | Some(Ok(Message::Close(_)))) => return "it hung up".to_owned(),
            Ok(Some(Ok(_))) => continue,
            Ok(Some(Err(error))) => return error.to_string(),
            Err(_) => return "it has gone silent".to_owned(),
        };
        // The hang-up that follows either is no trouble to an agent that has left by then.
        let quiet_for = match event {
            Event::Message(ToAgent::Shutdown { .. }) => Some(Duration::MAX),
            Event::Message(ToAgent::ShutdownWhenIdle) => Some(Duration::from_secs(1)),
            _ => None,
        };
        let _ = events.send(event).await;
        OptionFuture::from(quiet_for.map(sleep)).await;
    }
}
