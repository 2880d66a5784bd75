//! How long a coordinator that shares its database may go on acting, by its own clocks.

use std::pin::pin;
use std::sync::{Arc, Mutex, PoisonError};
use std::task::Poll;
use std::time::{Duration, Instant, SystemTime};

use stado_store::{Holder, Lease, Standby, Store, StoreError};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::standby::{BETWEEN_SIGNS_OF_LIFE, register};

const BETWEEN_RENEWALS: Duration = Duration::from_secs(1);
/// It ends a second before the lease does, for a clock that runs slow.
const LENGTH: Duration = Lease::LENGTH.saturating_sub(Duration::from_secs(1));
/// A standby that is being upgraded or mended is still worth telling agents of.
pub(crate) const STANDBY_MEMORY: Duration = Duration::from_hours(24);

/// The default never ends, as on SQLite, where the home's lock keeps others out.
#[derive(Clone, Default)]
pub(crate) struct Tenure {
    renewed_at: Arc<Mutex<Option<Moment>>>,
    lost: CancellationToken,
}

/// By both clocks: one stands still while a host is suspended, and the other can be set back.
#[derive(Clone, Copy)]
pub(crate) struct Moment(Instant, SystemTime);

impl Moment {
    pub fn now() -> Self {
        Self(Instant::now(), SystemTime::now())
    }

    fn elapsed(self) -> Duration {
        self.0.elapsed().max(self.1.elapsed().unwrap_or_default())
    }
}

impl Tenure {
    /// `asked_at` is from before the lease was asked for.
    pub fn since(asked_at: Moment) -> Self {
        Self { renewed_at: Arc::new(Some(asked_at).into()), lost: CancellationToken::new() }
    }

    /// Once this is false it stays so.
    pub fn holds(&self) -> bool {
        let renewed_at = *self.renewed_at.lock().unwrap_or_else(PoisonError::into_inner);
        if renewed_at.is_some_and(|moment| moment.elapsed() >= LENGTH) {
            self.lost.cancel();
        }
        !self.lost.is_cancelled()
    }

    pub async fn lost(&self) {
        self.lost.cancelled().await;
    }

    /// Takes `work` no step further once the tenure has ended. This is checked at each step, since
    /// a process that wakes from a freeze runs its tasks in any order.
    pub async fn guard<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let mut work = pin!(work);
        let step = |context: &mut std::task::Context| match self.holds() {
            true => work.as_mut().poll(context).map(Some),
            false => Poll::Ready(None),
        };
        std::future::poll_fn(step).await
    }

    /// Renews the lease until it is lost, and learns who stands by.
    pub async fn keep(
        self,
        store: Store,
        lease: Lease,
        holder: watch::Receiver<Holder>,
        standbys: watch::Sender<Vec<Standby>>,
    ) {
        let mut registered_at = None::<Instant>;
        while self.holds() {
            let (asked_at, holder) = (Moment::now(), holder.borrow().clone());
            let renewal = store.renew_lease(&lease, &holder, Lease::LENGTH);
            match timeout(LENGTH / 2, renewal).await {
                Ok(Ok(())) if self.holds() => {
                    *self.renewed_at.lock().unwrap_or_else(PoisonError::into_inner) =
                        Some(asked_at);
                    let meet = async {
                        if registered_at.is_none_or(|at| at.elapsed() > BETWEEN_SIGNS_OF_LIFE) {
                            register(&store, holder.address.as_deref()).await?;
                            registered_at = Some(Instant::now());
                        }
                        store.standbys(STANDBY_MEMORY).await
                    };
                    if let Ok(Ok(seen)) = timeout(LENGTH / 4, meet).await {
                        standbys.send_if_modified(|known| {
                            std::mem::replace(known, seen.clone()) != seen
                        });
                    }
                }
                Ok(Ok(()) | Err(StoreError::Deposed)) => return self.lost.cancel(),
                Ok(Err(error)) => tracing::warn!("cannot renew the lease: {error}"),
                Err(_) => tracing::warn!("cannot renew the lease: the database does not answer"),
            }
            sleep(BETWEEN_RENEWALS).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn work_that_was_waiting_goes_no_further_once_either_clock_has_passed_the_lease() {
        let Moment(instant, time) = Moment::now();
        for late in [Moment(instant - LENGTH, time), Moment(instant, time - LENGTH)] {
            let tenure = Tenure::since(Moment::now());
            assert_eq!(tenure.guard(async { 1 }).await, Some(1));
            let mut steps = 0;
            let frozen_midway = async {
                steps += 1;
                *tenure.renewed_at.lock().unwrap() = Some(late);
                tokio::task::yield_now().await;
                steps += 1;
            };
            assert_eq!((tenure.guard(frozen_midway).await, steps), (None, 1));
            *tenure.renewed_at.lock().unwrap() = Some(Moment::now());
            assert!(!tenure.holds());
        }
    }
}
