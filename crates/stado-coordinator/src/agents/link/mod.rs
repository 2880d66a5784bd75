//! The coordinator's end of an agent's link. Logs, checkpoints and outputs go straight to the
//! object store; the engine hears of a result only once they are durable.

mod outages;
mod sending;
mod starts;
#[cfg(test)]
mod tests;

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use axum::extract::ws::{Message, WebSocket};
use futures_util::stream::{SplitSink, SplitStream};
use futures_util::{SinkExt, StreamExt};
use stado_core::text;
use stado_engine::{Caller, Event, LinkId, secrets};
use stado_model::{Activity, Bundle, Stage, WorkerId};
use stado_protocol::link::{
    Chunk, HelloHeader, Identity, SILENCE, ToAgent, ToCoordinator, VERSION,
};
use tokio::sync::mpsc;
use tokio::time::timeout;

pub(crate) use self::outages::probe;
use crate::agents::grants::{Grants, invalid};
use crate::listeners::ListenerKind;
use crate::state::{AppState, Input};

const FORMER_LEADER: &str = "its host's coordinator is no longer the leader";

type Sink = SplitSink<WebSocket, Message>;

struct Link {
    state: Arc<AppState>,
    id: LinkId,
    grants: Grants,
    listener: ListenerKind,
    /// Whether the agent runs on a former leader's host. It finishes its jobs, and gets no more.
    is_former_leaders: bool,
    /// Whether the agent speaks an earlier version of the link, under which a job could give other
    /// results. It also gets no more jobs.
    is_outdated: bool,
    /// Whether the engine may have a store error on record for this agent, which must be cleared.
    store_error_reported: AtomicBool,
}

pub(crate) async fn serve(socket: WebSocket, state: Arc<AppState>, listener: ListenerKind) {
    let _open = state.links.token();
    let (mut sink, mut source) = socket.split();
    let Ok(Message::Text(first)) = receive(&mut source).await else { return };
    let Ok(HelloHeader { version, identity }) = serde_json::from_str(&first) else { return };
    let caller = match listener {
        ListenerKind::OwnerSocket => Some(Caller::ThisHost),
        _ => identity.and_then(|identity| caller_of(&state.deployment.secret, &identity)),
    };
    if version > VERSION {
        return refuse_later_version(&mut sink, &state, caller, version).await;
    }
    let Ok(ToCoordinator::Hello { mut greeting, .. }) = read_message(&first) else { return };
    let is_former_leaders =
        listener != ListenerKind::OwnerSocket && caller == Some(Caller::ThisHost);
    let is_late = is_former_leaders && state.local_links.borrow().own > 0;
    let Some(caller) = caller.filter(|_| !is_late) else {
        let reason = if is_late { FORMER_LEADER } else { "its token is not of this deployment" };
        let _ = send(&mut sink, &ToAgent::Shutdown { reason: reason.to_owned() }).await;
        return;
    };
    let is_outdated = version < VERSION;
    greeting.capacity.is_leaving |= is_former_leaders || is_outdated;

    let link = Link {
        id: state.new_link_id(),
        grants: Grants::new(state.clone()),
        state,
        listener,
        is_former_leaders,
        is_outdated,
        store_error_reported: AtomicBool::new(!greeting.attempts.is_empty()),
    };
    let (orders, order_queue) = mpsc::unbounded_channel();
    let (fetches, fetch_queue) = mpsc::channel(64);
    let (name, is_local) = (greeting.name.clone(), caller == Caller::ThisHost);
    let (own, former) =
        (u32::from(listener == ListenerKind::OwnerSocket), u32::from(is_former_leaders));
    link.state.send(Input::Hello { link: link.id, caller, greeting, is_outdated, orders }).await;
    link.state.local_links.send_if_modified(|links| {
        links.own += own;
        links.former += former;
        is_local
    });
    let ended = tokio::select! {
        ended = link.read(&mut source, fetches) => ended,
        ended = link.write(&mut sink, version, order_queue, fetch_queue) => ended,
    };
    if let Err(error) = ended {
        tracing::info!(agent = name, "the link ended: {error}");
    }
    link.state.local_links.send_if_modified(|links| {
        links.own -= own;
        links.former -= former;
        if is_local {
            links.awaits_former = is_former_leaders && !link.grants.is_empty();
        }
        is_local
    });
    link.state.send(Input::Event(Event::Disconnected { link: link.id })).await;
}

/// `Shutdown` would make the agent end its jobs, so it is only refused. A machine that is still
/// booting could never take a job, so its boot fails at once.
async fn refuse_later_version(
    sink: &mut Sink,
    state: &AppState,
    caller: Option<Caller>,
    version: u32,
) {
    let reason = format!(
        "the agent speaks version {version} of the link, and the coordinator only {VERSION}; \
         upgrade the coordinator, or set agent.binary to a build of its release"
    );
    let _ = send(sink, &ToAgent::Refuse { reason: reason.clone() }).await;
    let worker = match caller {
        Some(Caller::Machine { id, .. }) => WorkerId::Machine(id),
        Some(Caller::Host(id)) => WorkerId::Host(id),
        Some(Caller::ThisHost) => WorkerId::ThisHost,
        None => return,
    };
    tracing::warn!(?worker, "{reason}");
    state.send(Input::Event(Event::BootFailed { worker, log: reason })).await;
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
            let event = match receive(source).await? {
                Message::Binary(frame) => {
                    let chunk =
                        Chunk::decode(&frame).ok_or_else(|| invalid("an unreadable chunk"))?;
                    match self.retry_store(|| self.grants.write(chunk.clone())).await? {
                        Some(attempt) => Event::Checkpointed { link, attempt },
                        None => continue,
                    }
                }
                Message::Text(text) => match read_message(&text)? {
                    ToCoordinator::Capacity { mut capacity } => {
                        capacity.is_leaving |= self.is_former_leaders || self.is_outdated;
                        Event::Capacity { link, capacity }
                    }
                    ToCoordinator::Finished { attempt, report } => {
                        let finish = || self.grants.finish(attempt, report.clone());
                        let Some(report) = self.retry_store(finish).await? else {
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
                        let stage = activity.stage;
                        self.grants.update_activity(attempt, |current| {
                            // A download ends with its stage, and must not be mistaken for an
                            // upload.
                            let known =
                                current.transfer.filter(|_| current.stage == activity.stage);
                            *current =
                                Activity { transfer: activity.transfer.or(known), ..activity };
                        });
                        if stage != Stage::Running || !self.grants.mark_running(attempt) {
                            continue;
                        }
                        Event::Running { link, attempt }
                    }
                    ToCoordinator::Transfer { attempt, transfer } => {
                        self.grants
                            .update_activity(attempt, |current| current.transfer = Some(transfer));
                        continue;
                    }
                    ToCoordinator::RestartOutputs { attempt } => {
                        self.retry_store(|| self.grants.restart_outputs(attempt)).await?;
                        continue;
                    }
                    ToCoordinator::Hello { .. } | ToCoordinator::Unknown => continue,
                },
                Message::Close(_) => return Ok(()),
                Message::Ping(_) | Message::Pong(_) => continue,
            };
            self.send_event(event).await;
        }
    }

    async fn send_event(&self, event: Event) {
        self.state.send(Input::Event(event)).await;
    }
}

fn read_message(text: &str) -> serde_json::Result<ToCoordinator> {
    let mut message = serde_json::from_str(text)?;
    crate::agents::limits::limit_message(&mut message);
    Ok(message)
}

async fn receive(source: &mut SplitStream<WebSocket>) -> io::Result<Message> {
    let frame = timeout(SILENCE, source.next()).await?;
    frame.unwrap_or(Ok(Message::Close(None))).map_err(io::Error::other)
}

async fn send(sink: &mut Sink, message: &ToAgent) -> io::Result<()> {
    sink.send(to_text(message)?).await.map_err(io::Error::other)
}

fn to_text(message: &ToAgent) -> io::Result<Message> {
    Ok(Message::text(serde_json::to_string(message)?))
}
