//! The coordinator's end of an agent's link. Logs, checkpoints and outputs go straight to the
//! object store; the engine hears of a result only once they are durable.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use axum::extract::ws::{Message, WebSocket};
use futures_util::stream::{SplitSink, SplitStream};
use futures_util::{SinkExt, StreamExt};
use stado_api::link::{
    Chunk, HEARTBEAT, Identity, SILENCE, Stream, ToAgent, ToCoordinator, VERSION,
};
use stado_core::text;
use stado_engine::{Caller, Event, LinkId, Order, secrets};
use stado_model::{AttemptId, Bundle, Outcome, Report, SecretValues, WorkerId};
use tokio::sync::mpsc;
use tokio::time::{interval, timeout};

use crate::grants::{Grants, invalid};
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
    grants: Grants,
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

    let link = Link { id: hub.next_link(), grants: Grants::new(hub.clone()), hub };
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
                    self.grants.write(chunk).await?;
                    continue;
                }
                Message::Text(text) => match serde_json::from_str(&text)? {
                    ToCoordinator::Capacity { capacity } => Event::Capacity { link, capacity },
                    ToCoordinator::Finished { attempt, report } => {
                        self.grants.seal(attempt, &report).await?;
                        Event::Finished { link, attempt, report }
                    }
                    ToCoordinator::Fetch { bundle, offset } => {
                        fetches.send((bundle, offset)).await.map_err(io::Error::other)?;
                        continue;
                    }
                    ToCoordinator::Activity { attempt, activity } => {
                        self.grants.note(attempt, |told| *told = activity);
                        continue;
                    }
                    ToCoordinator::Transfer { attempt, transfer } => {
                        self.grants.note(attempt, |told| told.transfer = Some(transfer));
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
                mut order = orders.recv() => {
                    if self.ends_without_row(order.as_mut()).await
                        || self.holds_back(order.as_ref(), &mut starts).await
                    {
                        sink.flush().await.map_err(io::Error::other)?;
                        continue;
                    }
                    let Some(message) = self.message_for(order, version).await? else { return Ok(()) };
                    sink.feed(text_of(&message)?).await.map_err(io::Error::other)?;
                    if orders.is_empty() {
                        sink.flush().await.map_err(io::Error::other)?;
                    }
                    if let ToAgent::Dismiss { .. } | ToAgent::Adjourn = message {
                        return sink.flush().await.map_err(io::Error::other);
                    }
                }
                Some((ready, secrets)) = starts.next() => for start in ready {
                    match &secrets {
                        Ok(secrets) => send(sink, &self.start(start, secrets.clone()).await).await?,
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

    /// Narrows a start to its job's own part of the sweep, or ends it if that cannot be read.
    async fn ends_without_row(&self, order: Option<&mut Order>) -> bool {
        let Some(Order::Start { attempt, spec, .. }) = order else { return false };
        let narrowed = crate::rows::narrow(&self.hub.records.objects, attempt.job, spec).await;
        let Err(problem) = narrowed else { return false };
        self.end(*attempt, Outcome::Broke(problem)).await;
        true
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

    /// A job whose checkpoint cannot be read must not start from nothing, so its attempt is ended
    /// here and the agent gets only a heartbeat.
    async fn start(&self, start: Start, secrets: SecretValues) -> ToAgent {
        match self.grants.start(start.attempt, &start.spec).await {
            Ok(checkpoint) => start.with(secrets, checkpoint),
            Err(error) => {
                let problem = format!("cannot restore the checkpoint: {error}");
                self.end(start.attempt, Outcome::Broke(problem)).await;
                ToAgent::Heartbeat
            }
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
                let mut received = Vec::new();
                for (attempt, spec) in attempts {
                    received.push(self.grants.resume(attempt, &spec).await?);
                }
                ToAgent::Welcome { version, received }
            }
            Some(Order::Start { attempt, spec, gpus }) => {
                self.start(Start { attempt, spec, gpus }, SecretValues::default()).await
            }
            Some(Order::Forget(attempt)) => {
                self.grants.revoke(attempt);
                ToAgent::Forget { attempt }
            }
            Some(Order::Stop(attempt)) => ToAgent::Stop { attempt },
            Some(Order::Discard(batch)) => ToAgent::Discard { batch },
            Some(Order::Funded(funding)) => ToAgent::Funded { funding },
            Some(Order::Adjourn) => ToAgent::Adjourn,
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
        let bytes = self.grants.read(&bundle, offset).await?;
        let end = offset.saturating_add(bytes.len() as u64);
        if !bytes.is_empty() {
            let chunk =
                Chunk { stream: Stream::Bundle(bundle.clone()), offset, bytes: bytes.into() };
            sink.send(Message::Binary(chunk.encode())).await.map_err(io::Error::other)?;
            return Ok((end < bundle.bytes).then_some((bundle, end)));
        }
        if end < bundle.bytes {
            let reason = "it is not in the coordinator's store".to_owned();
            send(sink, &ToAgent::NoBundle { bundle, reason }).await?;
        }
        Ok(None)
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
