//! The sending half of a link: the engine's orders, and the bundles that the agent asks for.

use std::collections::VecDeque;
use std::io;

use axum::body::Bytes;
use axum::extract::ws::Message;
use futures_util::SinkExt;
use stado_engine::{Dependency, Event, Order, secrets};
use stado_model::{AttemptId, BatchSpec, Bundle, Outcome, Report, SecretValues, WorkerId};
use stado_protocol::link::{
    AgentJob, CHUNK_BYTES, Chunk, Coordinators, HEARTBEAT, MAX_TO_AGENT_BYTES, StartOrder, Stream,
    ToAgent,
};
use stado_vault::VaultError;
use tokio::sync::mpsc;
use tokio::time::interval;

use super::starts::{PendingStarts, Start};
use super::{FORMER_LEADER, Link, Sink, send, to_text};
use crate::agents::grants::is_store_failure;
use crate::listeners::ListenerKind;
use crate::secrets::env;
use crate::storage::sweep_rows;

const MAX_CONCURRENT_BUNDLES: usize = 256;

/// A bundle that is being sent. `read` holds the bytes from `offset` that are read but not sent.
struct BundleSend {
    bundle: Bundle,
    offset: u64,
    read: Bytes,
}

impl Link {
    /// Orders have priority. Bundles are sent between them, one chunk at a time.
    pub(super) async fn write(
        &self,
        sink: &mut Sink,
        version: u32,
        mut orders: mpsc::UnboundedReceiver<Order>,
        mut fetches: mpsc::Receiver<(Bundle, u64)>,
    ) -> io::Result<()> {
        let (mut sending, mut starts) = (VecDeque::new(), PendingStarts::default());
        let mut heartbeat = interval(HEARTBEAT);
        heartbeat.reset();
        let (mut standbys, mut is_welcomed) = (self.state.standbys.subscribe(), false);
        // Over a tunnel, the next leader dials the agent, so the agent needs no addresses.
        let sends_standbys =
            self.listener != ListenerKind::Tunnel && self.state.profile.borrow().database.is_some();
        standbys.mark_changed();
        loop {
            let is_done =
                is_welcomed && orders.is_empty() && starts.is_empty() && self.grants.is_empty();
            if self.is_former_leaders && is_done {
                return send(sink, &ToAgent::Shutdown { reason: FORMER_LEADER.to_owned() }).await;
            }
            tokio::select! {
                biased;
                order = orders.recv() => {
                    if self.defers(order.as_ref(), &mut starts).await
                    {
                        sink.flush().await.map_err(io::Error::other)?;
                        continue;
                    }
                    let Some(message) = self.message_for(order, version).await? else { return Ok(()) };
                    is_welcomed |= matches!(message, ToAgent::Welcome { .. });
                    sink.feed(to_text(&message)?).await.map_err(io::Error::other)?;
                    if orders.is_empty() {
                        sink.flush().await.map_err(io::Error::other)?;
                    }
                    if let ToAgent::Shutdown { .. } | ToAgent::ShutdownWhenIdle = message {
                        return sink.flush().await.map_err(io::Error::other);
                    }
                }
                Some((ready, secrets)) = starts.next() => for start in ready {
                    match &secrets {
                        Ok(secrets) => send(sink, &self.start(start, secrets.clone()).await?).await?,
                        Err(error) => self.fail_for_secret(start.attempt, error).await,
                    }
                },
                _ = heartbeat.tick() => send(sink, &ToAgent::Heartbeat).await?,
                Ok(()) = standbys.changed(), if is_welcomed && sends_standbys => {
                    send(sink, &ToAgent::Coordinators { coordinators: self.coordinators() }).await?;
                }
                Some((bundle, offset)) = fetches.recv(), if sending.len() < MAX_CONCURRENT_BUNDLES => {
                    sending.retain(|other: &BundleSend| other.bundle != bundle);
                    sending.push_back(BundleSend { bundle, offset, read: Bytes::new() });
                }
                () = std::future::ready(()), if !sending.is_empty() => {
                    let Some(first) = sending.pop_front() else { continue };
                    match self.send_chunk(sink, first).await? {
                        // Only one bundle at a time keeps read-ahead data in memory.
                        Some(rest) if !rest.read.is_empty() => sending.push_front(rest),
                        rest => sending.extend(rest),
                    }
                }
            }
        }
    }

    fn coordinators(&self) -> Coordinators {
        let (deployment, mut addresses) = (&self.state.deployment, self.state.other_addresses());
        if self.listener == ListenerKind::OwnerSocket {
            let token = secrets::token(&deployment.secret, WorkerId::ThisHost);
            return Coordinators { addresses, pass: Some((deployment.certificate.clone(), token)) };
        }
        addresses.extend(self.state.profile.borrow().coordinator.public_address.clone());
        Coordinators { addresses, pass: None }
    }

    /// Returns true if the order is not to be sent now. A start waits while its secrets are read.
    /// The agent does not know such an attempt, so a stop for it is answered here.
    async fn defers(&self, order: Option<&Order>, starts: &mut PendingStarts) -> bool {
        match order {
            Some(&Order::Start { attempt, ref spec, ref gpus, max_running })
                if !spec.secrets.is_empty() =>
            {
                let start = Start { attempt, spec: spec.clone(), gpus: gpus.clone(), max_running };
                starts.add(start, self.state.job_secrets());
                true
            }
            Some(&Order::Stop(attempt)) if starts.withdraw(attempt) => {
                self.end(attempt, Outcome::Cancelled).await;
                true
            }
            Some(&Order::AckResult(attempt)) => starts.withdraw(attempt),
            Some(Order::DiscardFiles(batch, patterns)) => {
                starts.set_discard(*batch, patterns);
                false
            }
            _ => false,
        }
    }

    /// Builds the message that starts an attempt. If that fails, the attempt is ended or postponed
    /// here, and the agent gets only a heartbeat.
    async fn start(&self, start: Start, mut secrets: SecretValues) -> io::Result<ToAgent> {
        let Start { attempt, spec, gpus, max_running } = start;
        let mut job = AgentJob::from(BatchSpec::clone(&spec));
        let objects = &self.state.records.objects;
        if let Err(error) = sweep_rows::apply_row(objects, &spec.sweep, attempt.job, &mut job).await
        {
            self.fail(attempt, "cannot read its part of the sweep", &error).await;
            return Ok(ToAgent::Heartbeat);
        }
        if let Err(error) =
            env::decrypt(&self.state.job_secrets(), &spec, &mut job.env, &mut secrets)
        {
            self.fail_for_secret(attempt, &error).await;
            return Ok(ToAgent::Heartbeat);
        }
        let checkpoint = match self.grants.start(attempt, &spec).await {
            Ok(checkpoint) => checkpoint,
            Err(error) => {
                self.fail(attempt, "cannot restore the checkpoint", &error).await;
                return Ok(ToAgent::Heartbeat);
            }
        };
        let message = ToAgent::Start(StartOrder {
            attempt,
            spec: job.into(),
            gpus,
            secrets,
            checkpoint,
            max_running,
            max_result_bytes: self.grants.limits().max_outputs,
        });
        // The agent would drop the link for a larger message, and be sent it again on the next.
        if serde_json::to_vec(&message)?.len() <= MAX_TO_AGENT_BYTES {
            return Ok(message);
        }
        let problem = "its command, variables and secrets come to more than 4 MiB";
        self.end(attempt, Outcome::Rejected(problem.to_owned())).await;
        Ok(ToAgent::Heartbeat)
    }

    /// A damaged object fails the job. An outage only postpones it.
    async fn fail(&self, attempt: AttemptId, what: &str, error: &io::Error) {
        if is_store_failure(error) {
            self.postpone(attempt, Dependency::ObjectStore, error.to_string()).await;
        } else {
            self.end(attempt, Outcome::Rejected(format!("{what}: {error}"))).await;
        }
    }

    async fn fail_for_secret(&self, attempt: AttemptId, error: &VaultError) {
        if matches!(error, VaultError::Unavailable(_)) {
            self.postpone(attempt, Dependency::SecretStore, error.to_string()).await;
        } else {
            self.end(attempt, Outcome::Rejected(error.to_string())).await;
        }
    }

    async fn postpone(&self, attempt: AttemptId, dependency: Dependency, cause: String) {
        tracing::warn!("{} must wait: {cause}", attempt.job);
        self.send_event(Event::NotSent { link: self.id, attempt, dependency, cause }).await;
    }

    /// Ends an attempt that was never sent.
    async fn end(&self, attempt: AttemptId, outcome: Outcome) {
        let report = Report::new(outcome);
        self.send_event(Event::Finished { link: self.id, attempt, report }).await;
    }

    /// None when the connection is to be closed.
    async fn message_for(&self, order: Option<Order>, version: u32) -> io::Result<Option<ToAgent>> {
        Ok(Some(match order {
            Some(Order::Welcome(attempts)) => {
                let mut received = Vec::new();
                for (attempt, spec) in attempts {
                    received.push(self.check_read(self.grants.resume(attempt, &spec).await).await?);
                }
                ToAgent::Welcome { version, received }
            }
            Some(Order::Start { attempt, spec, gpus, max_running }) => {
                self.start(Start { attempt, spec, gpus, max_running }, SecretValues::default())
                    .await?
            }
            Some(Order::AckResult(attempt)) => {
                self.grants.revoke(attempt);
                ToAgent::AckResult { attempt }
            }
            Some(Order::Stop(attempt)) => ToAgent::Stop { attempt },
            Some(Order::Discard(batch)) => ToAgent::Discard { batch },
            Some(Order::DiscardFiles(batch, patterns)) => ToAgent::DiscardFiles { batch, patterns },
            Some(Order::BudgetDeadline(funding)) => ToAgent::BudgetDeadline { funding },
            Some(Order::ShutdownWhenIdle) => ToAgent::ShutdownWhenIdle,
            Some(Order::Shutdown(reason)) => ToAgent::Shutdown { reason },
            Some(Order::HangUp) | None => return Ok(None),
        }))
    }

    /// Sends one chunk, and returns the rest of the bundle if there is any.
    async fn send_chunk(
        &self,
        sink: &mut Sink,
        sending: BundleSend,
    ) -> io::Result<Option<BundleSend>> {
        let BundleSend { bundle, offset, mut read } = sending;
        if read.is_empty() {
            read = self.check_read(self.grants.read(&bundle, offset).await).await?.into();
        }
        let bytes = read.split_to(read.len().min(CHUNK_BYTES));
        let end = offset.saturating_add(bytes.len() as u64);
        if !bytes.is_empty() {
            let chunk = Chunk { stream: Stream::Bundle(bundle.clone()), offset, bytes };
            sink.send(Message::Binary(chunk.encode())).await.map_err(io::Error::other)?;
            return Ok((end < bundle.bytes).then_some(BundleSend { bundle, offset: end, read }));
        }
        if end < bundle.bytes {
            self.grants.note_missing(&bundle).await;
            let reason = "it is not in the coordinator's store".to_owned();
            send(sink, &ToAgent::NoBundle { bundle, reason }).await?;
        }
        Ok(None)
    }
}
