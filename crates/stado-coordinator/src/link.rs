//! The coordinator's end of an agent's link. Logs, checkpoints and outputs go straight to the
//! object store; the engine hears of a result only once they are durable.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Bytes;
use axum::extract::ws::{Message, WebSocket};
use futures_util::stream::{SplitSink, SplitStream};
use futures_util::{SinkExt, StreamExt};
use stado_api::link::{
    CHUNK_BYTES, Chunk, Coordinators, HEARTBEAT, Identity, LARGEST_MESSAGE, SILENCE, Stream,
    ToAgent, ToCoordinator, VERSION,
};
use stado_core::text;
use stado_engine::{Caller, Event, LinkId, Order, secrets};
use stado_model::{AttemptId, Bundle, Outcome, Report, SecretValues, WorkerId};
use stado_store::Objects;
use tokio::sync::mpsc;
use tokio::time::{interval, sleep, timeout};

use crate::doors::Door;
use crate::grants::{Grants, invalid};
use crate::hub::{Hub, Input};
use crate::job_secrets::{Start, Starts};

const MOST_SENT_AT_ONCE: usize = 256;
const NO_LONGER_ACTS: &str = "its host's coordinator no longer acts";

type Sink = SplitSink<WebSocket, Message>;

struct Link {
    hub: Arc<Hub>,
    id: LinkId,
    grants: Grants,
    door: Door,
    /// Whether it is the agent of an earlier coordinator's host. It finishes the jobs that it has,
    /// and is given no more.
    is_visitor: bool,
}

/// A bundle that is being sent, with what has been read of it from `offset` on.
struct Sending {
    bundle: Bundle,
    offset: u64,
    read: Bytes,
}

pub(crate) async fn serve(socket: WebSocket, hub: Arc<Hub>, door: Door) {
    let _open = hub.links.token();
    let (mut sink, mut source) = socket.split();
    let Ok(Message::Text(first)) = next(&mut source).await else { return };
    let Ok(ToCoordinator::Hello { version, identity, mut greeting }) = read_message(&first) else {
        return;
    };
    let caller = match door {
        Door::OwnerSocket => Some(Caller::ThisHost),
        _ => identity.and_then(|identity| caller_of(&hub.deployment.secret, &identity)),
    };
    let is_visitor = door != Door::OwnerSocket && caller == Some(Caller::ThisHost);
    let is_late = is_visitor && hub.this_host_links.borrow().own > 0;
    let Some(caller) = caller.filter(|_| !is_late) else {
        let reason = if is_late { NO_LONGER_ACTS } else { "its token is not of this deployment" };
        return drop(send(&mut sink, &ToAgent::Dismiss { reason: reason.to_owned() }).await);
    };
    greeting.capacity.is_leaving |= is_visitor;

    let link =
        Link { id: hub.next_link(), grants: Grants::new(hub.clone()), hub, door, is_visitor };
    let (orders, ordered) = mpsc::unbounded_channel();
    let (fetches, fetched) = mpsc::channel(64);
    let (name, is_host) = (greeting.name.clone(), caller == Caller::ThisHost);
    let (own, visitors) = (u32::from(door == Door::OwnerSocket), u32::from(is_visitor));
    link.hub.send(Input::Hello { link: link.id, caller, greeting, orders }).await;
    link.hub.this_host_links.send_if_modified(|links| {
        (links.own, links.visitors) = (links.own + own, links.visitors + visitors);
        is_host
    });
    let ended = tokio::select! {
        ended = link.read(&mut source, fetches) => ended,
        ended = link.write(&mut sink, version.min(VERSION), ordered, fetched) => ended,
    };
    match ended {
        Err(error)
            if error.kind() == io::ErrorKind::StorageFull || Objects::is_out_of_order(&error) =>
        {
            tracing::error!(agent = name, "its work must wait for the object store: {error}");
            // The agent would be back at once, to meet the same.
            link.hub.stop.run_until_cancelled(sleep(Duration::from_secs(2))).await;
        }
        Err(error) => tracing::info!(agent = name, "the link ended: {error}"),
        Ok(()) => {}
    }
    link.hub.this_host_links.send_if_modified(|links| {
        (links.own, links.visitors) = (links.own - own, links.visitors - visitors);
        if is_host {
            links.awaits_visitor = is_visitor && !link.grants.is_empty();
        }
        is_host
    });
    link.hub.send(Input::Event(Event::Disconnected { link: link.id })).await;
}

fn caller_of(secret: &str, identity: &Identity) -> Option<Caller> {
    match secrets::worker_of(secret, &identity.token)? {
        WorkerId::Machine(id) => {
            Some(Caller::Machine { id, key_digest: text::sha256_hex(identity.key.as_bytes()) })
        }
        WorkerId::Host(id) => Some(Caller::Host(id)),
        WorkerId::ThisHost => Some(Caller::ThisHost),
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
                Message::Text(text) => match read_message(&text)? {
                    ToCoordinator::Capacity { mut capacity } => {
                        capacity.is_leaving |= self.is_visitor;
                        Event::Capacity { link, capacity }
                    }
                    ToCoordinator::Finished { attempt, report } => {
                        let Some(report) = self.grants.seal(attempt, report).await? else {
                            continue;
                        };
                        Event::Finished { link, attempt, report }
                    }
                    ToCoordinator::HandBack { attempt } => {
                        self.grants.revoke(attempt);
                        Event::HandedBack { link, attempt }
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
        let (mut standbys, mut is_welcomed) = (self.hub.standbys.subscribe(), false);
        // Over a tunnel it is the next coordinator that comes to the agent.
        let has_successors =
            self.door != Door::Tunnel && self.hub.profile.borrow().database.is_some();
        standbys.mark_changed();
        loop {
            let is_done =
                is_welcomed && orders.is_empty() && starts.is_empty() && self.grants.is_empty();
            if self.is_visitor && is_done {
                return send(sink, &ToAgent::Dismiss { reason: NO_LONGER_ACTS.to_owned() }).await;
            }
            tokio::select! {
                biased;
                mut order = orders.recv() => {
                    if self.ends_without_row(order.as_mut()).await?
                        || self.holds_back(order.as_ref(), &mut starts).await
                    {
                        sink.flush().await.map_err(io::Error::other)?;
                        continue;
                    }
                    let Some(message) = self.message_for(order, version).await? else { return Ok(()) };
                    is_welcomed |= matches!(message, ToAgent::Welcome { .. });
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
                        Ok(secrets) => send(sink, &self.start(start, secrets.clone()).await?).await?,
                        Err(error) => self.end(start.attempt, Outcome::Broke(error.to_string())).await,
                    }
                },
                _ = heartbeat.tick() => send(sink, &ToAgent::Heartbeat).await?,
                Ok(()) = standbys.changed(), if is_welcomed && has_successors => {
                    send(sink, &ToAgent::Coordinators { coordinators: self.coordinators() }).await?;
                }
                Some((bundle, offset)) = fetches.recv(), if sending.len() < MOST_SENT_AT_ONCE => {
                    sending.retain(|other: &Sending| other.bundle != bundle);
                    sending.push_back(Sending { bundle, offset, read: Bytes::new() });
                }
                () = std::future::ready(()), if !sending.is_empty() => {
                    let Some(first) = sending.pop_front() else { continue };
                    match self.send_chunk(sink, first).await? {
                        // Only one at a time holds what was read ahead.
                        Some(rest) if !rest.read.is_empty() => sending.push_front(rest),
                        rest => sending.extend(rest),
                    }
                }
            }
        }
    }

    fn coordinators(&self) -> Coordinators {
        let (deployment, mut addresses) = (&self.hub.deployment, self.hub.other_addresses());
        if self.door == Door::OwnerSocket {
            let token = secrets::token(&deployment.secret, WorkerId::ThisHost);
            return Coordinators { addresses, pass: Some((deployment.certificate.clone(), token)) };
        }
        addresses.extend(self.hub.profile.borrow().coordinator.public_address.clone());
        Coordinators { addresses, pass: None }
    }

    /// Narrows a start to its job's own part of the sweep, or ends it if that cannot be read.
    async fn ends_without_row(&self, order: Option<&mut Order>) -> io::Result<bool> {
        let Some(Order::Start { attempt, spec, .. }) = order else { return Ok(false) };
        let narrowed = crate::rows::narrow(&self.hub.records.objects, attempt.job, spec).await;
        let Err(error) = narrowed else { return Ok(false) };
        self.fail(*attempt, "cannot read its part of the sweep", error).await.map(|()| true)
    }

    /// A start waits here while its secrets are read, and other orders pass it. The agent has not
    /// heard of such an attempt, so a stop is answered for it.
    async fn holds_back(&self, order: Option<&Order>, starts: &mut Starts) -> bool {
        match order {
            Some(&Order::Start { attempt, ref spec, ref gpus, among })
                if !spec.secrets.is_empty() =>
            {
                let start = Start { attempt, spec: spec.clone(), gpus: gpus.clone(), among };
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
    async fn start(&self, start: Start, secrets: SecretValues) -> io::Result<ToAgent> {
        match self.grants.start(start.attempt, &start.spec).await {
            Ok(checkpoint) => {
                let (attempt, message) = (start.attempt, start.with(secrets, checkpoint));
                // The agent would drop the link, and be sent the same on the next.
                if serde_json::to_vec(&message)?.len() <= LARGEST_MESSAGE {
                    return Ok(message);
                }
                let problem = "its command, variables and secrets come to more than 4 MiB";
                self.end(attempt, Outcome::Broke(problem.to_owned())).await;
                Ok(ToAgent::Heartbeat)
            }
            Err(error) => {
                self.fail(start.attempt, "cannot restore the checkpoint", error).await?;
                Ok(ToAgent::Heartbeat)
            }
        }
    }

    /// A bucket that is down is not held against the job. The link ends in its place, and the
    /// start is tried again when the agent is back.
    async fn fail(&self, attempt: AttemptId, what: &str, error: io::Error) -> io::Result<()> {
        if Objects::is_out_of_order(&error) {
            return Err(error);
        }
        self.end(attempt, Outcome::Broke(format!("{what}: {error}"))).await;
        Ok(())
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
            Some(Order::Start { attempt, spec, gpus, among }) => {
                self.start(Start { attempt, spec, gpus, among }, SecretValues::default()).await?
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

    /// Returns what is left, unless the bundle has been sent or cannot be.
    async fn send_chunk(&self, sink: &mut Sink, sending: Sending) -> io::Result<Option<Sending>> {
        let Sending { bundle, offset, mut read } = sending;
        if read.is_empty() {
            read = self.grants.read(&bundle, offset).await?.into();
        }
        let bytes = read.split_to(read.len().min(CHUNK_BYTES));
        let end = offset.saturating_add(bytes.len() as u64);
        if !bytes.is_empty() {
            let chunk = Chunk { stream: Stream::Bundle(bundle.clone()), offset, bytes };
            sink.send(Message::Binary(chunk.encode())).await.map_err(io::Error::other)?;
            return Ok((end < bundle.bytes).then_some(Sending { bundle, offset: end, read }));
        }
        if end < bundle.bytes {
            let reason = "it is not in the coordinator's store".to_owned();
            send(sink, &ToAgent::NoBundle { bundle, reason }).await?;
        }
        Ok(None)
    }
}

fn read_message(text: &str) -> serde_json::Result<ToCoordinator> {
    let mut message = serde_json::from_str(text)?;
    crate::claims::bound(&mut message);
    Ok(message)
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
