//! What `run` owes its batch: to cancel or detach on a signal, and under `--rm` to leave no machine.

use std::pin::pin;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use serde_json::json;
use stado_client::Session;
use stado_model::{BatchId, MachineId, Target};
use stado_protocol::ReleaseRequest;
use tokio::time::sleep;

use crate::commands::instances;
use crate::context::Context;
use crate::jobs::unattended;
use crate::signals::{Signals, Stop};
use crate::{input, output};

/// What a job has to stop and deliver before its machine goes. A CI runner kills us within ten
/// seconds of its first signal, and the vendor needs most of those.
const LAST_WORDS: Duration = Duration::from_secs(2);

pub struct Custody<'a> {
    context: &'a Context,
    session: &'a Session,
    batch: BatchId,
    /// `--rm`.
    releases: bool,
    pub cancelled_by: Option<Stop>,
    /// Whether the cancel came from something that will not wait.
    is_hurried: bool,
}

#[derive(PartialEq)]
enum Wish {
    Cancel,
    CancelAtOnce,
    Detach,
}

impl<'a> Custody<'a> {
    pub fn new(context: &'a Context, session: &'a Session, batch: BatchId, releases: bool) -> Self {
        Self { context, session, batch, releases, cancelled_by: None, is_hurried: false }
    }

    /// The next signal. Meanwhile, a job that is slow to stop loses its machine.
    pub async fn next_stop(&self, signals: &mut Signals) -> Stop {
        let hurry = async {
            if self.releases && self.is_hurried {
                sleep(LAST_WORDS).await;
                if let Err(error) = self.order_release().await {
                    output::warn(format!("cannot release the machines of {}: {error}", self.batch));
                }
            }
            std::future::pending().await
        };
        tokio::select! {
            stop = signals.next() => stop,
            never = hurry => never,
        }
    }

    /// Cancels or detaches. Returns the exit code if `run` is to leave now.
    pub async fn obey(
        &mut self,
        stop: Stop,
        signals: &mut Signals,
        mut note: impl FnMut(String),
    ) -> Result<Option<ExitCode>> {
        let batch = self.batch;
        let is_second = self.cancelled_by.is_some();
        let wish = if is_second { Wish::Detach } else { self.wish(stop, signals).await };
        if wish != Wish::Detach {
            self.session.write(async |api| api.cancel(Target::Batch(batch)).await).await?;
            note(format!("Cancelling {batch}."));
            (self.cancelled_by, self.is_hurried) = (Some(stop), wish == Wish::CancelAtOnce);
            return Ok(None);
        }
        if self.releases && self.is_hurried {
            self.order_release().await?;
        }
        let fate = if is_second { "is being cancelled" } else { "goes on" };
        note(format!("Detached; {batch} {fate}. See `stado status {batch}`."));
        unattended::warn_of_sleep(self.context, self.session, batch).await;
        self.context.output.report(&json!({"batch": batch, "detached": true}), String::new)?;
        Ok(Some(stop.exit_code().into()))
    }

    /// For a batch that has ended. Under `--rm` its machines are released while `fetch` runs, and
    /// this returns once the vendor has confirmed. A signal ends the fetch, and a second one the
    /// wait for the vendor.
    pub async fn release_during<T>(
        &mut self,
        fetch: impl Future<Output = Result<T>>,
        signals: &mut Signals,
    ) -> Result<Result<T, Stop>> {
        let numbers = if self.releases { self.order_release().await } else { Ok(Vec::new()) };
        let mut stops = usize::from(self.cancelled_by.is_some());
        let fetched = tokio::select! {
            fetched = fetch => fetched.map(Ok),
            stop = signals.next() => {
                stops += 1;
                Ok(Err(stop))
            }
        };
        let numbers = numbers?;
        let mut confirmed =
            pin!(instances::await_release(self.session, |it| numbers.contains(&it.number)));
        while self.releases && stops < 2 {
            let stop = tokio::select! {
                confirmed = &mut confirmed => return confirmed.and(fetched),
                stop = signals.next() => stop,
            };
            stops += 1;
            if stops == 2 {
                return Ok(Err(stop));
            }
            self.cancelled_by = Some(stop);
        }
        fetched
    }

    async fn order_release(&self) -> Result<Vec<MachineId>> {
        let request = ReleaseRequest { left_by: Some(self.batch), ..ReleaseRequest::default() };
        Ok(self.session.write(async |api| api.release(&request).await).await?.machines)
    }

    /// Without a terminal to ask on, an interrupt cancels: nobody is there to stop the bill later.
    async fn wish(&self, stop: Stop, signals: &mut Signals) -> Wish {
        if stop == Stop::Terminate {
            return Wish::CancelAtOnce;
        }
        let question = format!("\nCancel {}, or detach and leave it running? [C/d]", self.batch);
        // "No" must not be taken for the default, which ends the job.
        let answer = async {
            loop {
                match input::ask(&question).await.as_deref() {
                    None => return Wish::CancelAtOnce,
                    Some("" | "c" | "cancel") => return Wish::Cancel,
                    Some("d" | "detach") => return Wish::Detach,
                    Some(_) => {}
                }
            }
        };
        tokio::select! {
            wish = answer => wish,
            next = signals.next() => {
                output::note("");
                if next == Stop::Terminate { Wish::CancelAtOnce } else { Wish::Cancel }
            }
        }
    }
}
