//! The coordinator's end of an agent's link. Logs and outputs go straight to the object store;
//! the engine hears of a result only once they are durable.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use axum::extract::ws::{Message, WebSocket};
use futures_util::stream::{SplitSink, SplitStream};
use futures_util::{SinkExt, StreamExt};
use stado_api::link::{
    CHUNK_BYTES, Chunk, HEARTBEAT, Identity, Received, SILENCE, Stream, ToAgent, ToCoordinator,
    VERSION,
};
use stado_core::text;
use stado_engine::{Caller, Event, LinkId, Order, secrets};
use stado_model::{AttemptId, Bundle, Outcome, Report, WorkerId};
use stado_store::Key;
use tokio::sync::mpsc;
use tokio::time::{interval, timeout};

use crate::hub::{Hub, Input};
use crate::job_secrets::{Start, Starts};

/// Where a connection came in.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Door {
    OwnerSocket,
    Network,
}

type Sink = SplitSink<WebSocket, Message>;

struct Link {
    hub: Arc<Hub>,
    id: LinkId,
    /// The attempts that this agent may write to, each with the bundle that it may read.
    grants: Mutex<BTreeMap<AttemptId, Option<Bundle>>>,
}

pub(crate) async fn serve(socket: WebSocket, hub: Arc<Hub>, door: Door) {
    let _open = hub.links.token();
    let (mut sink, mut source) = socket.split();
    let Ok(Message::Text(first)) = next(&mut source).await else { return };
    let Ok(ToCoordinator::Hello { version, identity, greeting }) = serde_json::from_str(&first)
    else {
        return;
    };
    let caller = match door {
        Door::OwnerSocket => Some(Caller::ThisHost),
        Door::Network => identity.and_then(|identity| caller_of(&hub.secret, &identity)),
    };
    let Some(caller) = caller else {
        let reason = "its token is not of this deployment".to_owned();
        return drop(send(&mut sink, &ToAgent::Dismiss { reason }).await);
    };

    let link = Link { id: hub.next_link(), hub, grants: Mutex::default() };
    let (orders, ordered) = mpsc::unbounded_channel();
    let (fetches, fetched) = mpsc::channel(64);
    let (name, on_this_host) = (greeting.name.clone(), u32::from(door == Door::OwnerSocket));
    link.hub.send(Input::Hello { link: link.id, caller, greeting, orders }).await;
    link.hub.this_host_links.send_modify(|links| *links += on_this_host);
    let ended = tokio::select! {
        ended = link.read(&mut source, fetches) => ended,
        ended = link.write(&mut sink, version.min(VERSION), ordered, fetched) => ended,
    };
    match ended {
        Err(error) if error.kind() == io::ErrorKind::StorageFull => {
            tracing::error!(agent = name, "its results must wait on its machine: {error}");
        }
        Err(error) => tracing::info!(agent = name, "the link ended: {error}"),
        Ok(()) => {}
    }
    link.hub.this_host_links.send_modify(|links| *links -= on_this_host);
    link.hub.send(Input::Event(Event::Disconnected { link: link.id })).await;
}

fn caller_of(secret: &str, identity: &Identity) -> Option<Caller> {
    match secrets::worker_of(secret, &identity.token)? {
        WorkerId::Machine(id) => {
            Some(Caller::Machine { id, key_digest: text::sha256_hex(identity.key.as_bytes()) })
        }
        WorkerId::Host(id) => Some(Caller::Host(id)),
        WorkerId::ThisHost => None,
    }
}

impl Link {
    async fn read(
        &self,
        source: &mut SplitStream<WebSocket>,
        fetches: mpsc::Sender<(Bundle, u64)>,
    ) -> io::Result<()> {
        let link = self.id;
        loop {
            let event = match next(source).await? {
                Message::Binary(frame) => {
                    let chunk =
                        Chunk::decode(&frame).ok_or_else(|| invalid("an unreadable chunk"))?;
                    self.store(chunk).await?;
                    continue;
                }
                Message::Text(text) => match serde_json::from_str(&text)? {
                    ToCoordinator::Capacity { capacity } => Event::Capacity { link, capacity },
                    ToCoordinator::Finished { attempt, report } => {
                        self.seal(attempt, &report).await?;
                        Event::Finished { link, attempt, report }
                    }
                    ToCoordinator::Fetch { bundle, offset } => {
                        fetches.send((bundle, offset)).await.map_err(io::Error::other)?;
                        continue;
                    }
                    ToCoordinator::Hello { .. } | ToCoordinator::Unknown => continue,
                },
                Message::Close(_) => return Ok(()),
                Message::Ping(_) | Message::Pong(_) => continue,
            };
            self.hub.send(Input::Event(event)).await;
        }
    }

    /// A chunk of an attempt that is no longer this agent's is dropped.
    async fn store(&self, chunk: Chunk) -> io::Result<()> {
        let records = &self.hub.records;
        let (attempt, key) = match chunk.stream {
            Stream::Log(attempt) => (attempt, Key::log(&records.namespace, attempt)),
            Stream::Outputs(attempt) => (attempt, Key::outputs(&records.namespace, attempt)),
            Stream::Bundle(_) => return Err(invalid("a chunk of a bundle")),
        };
        if self.grants().contains_key(&attempt) {
            records.objects.write_at(&key, chunk.offset, chunk.bytes).await?;
            self.hub.note_change();
        }
        Ok(())
    }

    /// Makes what the attempt left durable, and closes it to further writes.
    async fn seal(&self, attempt: AttemptId, report: &Report) -> io::Result<()> {
        if self.grants().remove(&attempt).is_none() {
            return Ok(());
        }
        let records = &self.hub.records;
        let log = (Key::log(&records.namespace, attempt), report.log_bytes);
        let outputs = (Key::outputs(&records.namespace, attempt), report.output_bytes);
        for (key, bytes) in [log, outputs] {
            if bytes > 0 && records.objects.sync(&key).await? < bytes {
                return Err(invalid("a result before all of its bytes"));
            }
        }
        Ok(())
    }

    /// Orders go ahead of bundles, which are sent a chunk at a time in between.
    async fn write(
        &self,
        sink: &mut Sink,
        version: u32,
        mut orders: mpsc::UnboundedReceiver<Order>,
        mut fetches: mpsc::Receiver<(Bundle, u64)>,
    ) -> io::Result<()> {
        let (mut sending, mut starts) = (VecDeque::new(), Starts::default());
        let mut heartbeat = interval(HEARTBEAT);
        heartbeat.reset();
        loop {
            tokio::select! {
                biased;
                order = orders.recv() => {
                    if self.holds_back(order.as_ref(), &mut starts).await {
                        sink.flush().await.map_err(io::Error::other)?;
                        continue;
                    }
                    let Some(message) = self.message_for(order, version).await? else { return Ok(()) };
                    sink.feed(text_of(&message)?).await.map_err(io::Error::other)?;
                    if orders.is_empty() {
                        sink.flush().await.map_err(io::Error::other)?;
                    }
                    if let ToAgent::Dismiss { .. } = message {
                        return sink.flush().await.map_err(io::Error::other);
                    }
                }
                Some((ready, secrets)) = starts.next() => for start in ready {
                    match &secrets {
                        Ok(secrets) => {
                            self.grants().insert(start.attempt, start.spec.bundle.clone());
                            send(sink, &start.with(secrets.clone())).await?;
                        }
                        Err(error) => self.end(start.attempt, Outcome::Broke(error.to_string())).await,
                    }
                },
                _ = heartbeat.tick() => send(sink, &ToAgent::Heartbeat).await?,
                Some((bundle, offset)) = fetches.recv() => {
                    sending.retain(|(other, _)| *other != bundle);
                    sending.push_back((bundle, offset));
                }
                () = std::future::ready(()), if !sending.is_empty() => {
                    if let Some((bundle, offset)) = sending.pop_front() {
                        sending.extend(self.send_chunk(sink, bundle, offset).await?);
                    }
                }
            }
        }
    }

    /// A start waits here while its secrets are read, and other orders pass it. The agent has not
    /// heard of such an attempt, so a stop is answered for it.
    async fn holds_back(&self, order: Option<&Order>, starts: &mut Starts) -> bool {
        match order {
            Some(Order::Start { attempt, spec, gpus }) if !spec.secrets.is_empty() => {
                let start = Start { attempt: *attempt, spec: spec.clone(), gpus: gpus.clone() };
                starts.add(start, self.hub.boot.borrow().job_secrets.clone());
                true
            }
            Some(&Order::Stop(attempt)) if starts.withdraw(attempt) => {
                self.end(attempt, Outcome::Cancelled).await;
                true
            }
            Some(&Order::Forget(attempt)) => starts.withdraw(attempt),
            _ => false,
        }
    }

    /// Ends an attempt that was never sent.
    async fn end(&self, attempt: AttemptId, outcome: Outcome) {
        let report = Report { outcome, log_bytes: 0, output_bytes: 0 };
        self.hub.send(Input::Event(Event::Finished { link: self.id, attempt, report })).await;
    }

    /// None when the connection is to be closed.
    async fn message_for(&self, order: Option<Order>, version: u32) -> io::Result<Option<ToAgent>> {
        Ok(Some(match order {
            Some(Order::Welcome(attempts)) => {
                let (records, mut received) = (&self.hub.records, Vec::new());
                for (attempt, spec) in attempts {
                    self.grants().insert(attempt, spec.bundle.clone());
                    let size = async |key| records.objects.size(&key).await;
                    received.push(Received {
                        attempt,
                        log_bytes: size(Key::log(&records.namespace, attempt)).await?,
                        output_bytes: size(Key::outputs(&records.namespace, attempt)).await?,
                    });
                }
                ToAgent::Welcome { version, received }
            }
            Some(Order::Start { attempt, spec, gpus }) => {
                self.grants().insert(attempt, spec.bundle.clone());
                Start { attempt, spec, gpus }.with(Default::default())
            }
            Some(Order::Forget(attempt)) => {
                self.grants().remove(&attempt);
                ToAgent::Forget { attempt }
            }
            Some(Order::Stop(attempt)) => ToAgent::Stop { attempt },
            Some(Order::Discard(batch)) => ToAgent::Discard { batch },
            Some(Order::Funded(funding)) => ToAgent::Funded { funding },
            Some(Order::Dismiss(reason)) => ToAgent::Dismiss { reason },
            Some(Order::HangUp) | None => return Ok(None),
        }))
    }

    /// Returns where to go on from, unless the bundle has been sent or cannot be.
    async fn send_chunk(
        &self,
        sink: &mut Sink,
        bundle: Bundle,
        offset: u64,
    ) -> io::Result<Option<(Bundle, u64)>> {
        let granted = self.grants().values().flatten().any(|granted| *granted == bundle);
        let bytes = if granted {
            self.hub.records.objects.read(&Key::bundle(&bundle), offset, CHUNK_BYTES).await?
        } else {
            Vec::new()
        };
        let end = offset.saturating_add(bytes.len() as u64);
        if !bytes.is_empty() {
            let chunk =
                Chunk { stream: Stream::Bundle(bundle.clone()), offset, bytes: bytes.into() };
            sink.send(Message::Binary(chunk.encode())).await.map_err(io::Error::other)?;
            return Ok((end < bundle.bytes).then_some((bundle, end)));
        }
        if end < bundle.bytes {
            let reason = "its working folder is not in the coordinator's store".to_owned();
            send(sink, &ToAgent::NoBundle { bundle, reason }).await?;
        }
        Ok(None)
    }

    fn grants(&self) -> MutexGuard<'_, BTreeMap<AttemptId, Option<Bundle>>> {
        self.grants.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

async fn next(source: &mut SplitStream<WebSocket>) -> io::Result<Message> {
    let frame = timeout(SILENCE, source.next()).await?;
    frame.unwrap_or(Ok(Message::Close(None))).map_err(io::Error::other)
}

async fn send(sink: &mut Sink, message: &ToAgent) -> io::Result<()> {
    sink.send(text_of(message)?).await.map_err(io::Error::other)
}

fn text_of(message: &ToAgent) -> io::Result<Message> {
    Ok(Message::text(serde_json::to_string(message)?))
}

fn invalid(what: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("the agent sent {what}"))
}
