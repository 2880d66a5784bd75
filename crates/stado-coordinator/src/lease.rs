//! The leader's lease on a shared database: renewing it, and stopping work once it has expired.

use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant, SystemTime};

use parking_lot::Mutex;
use stado_protocol::link::own_login;
use stado_store::{Lease, LeaseHolder, Standby, Store, StoreError};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

const RENEW_INTERVAL: Duration = Duration::from_secs(1);
/// The leader stops a second before its lease ends, in case its clock runs slow.
const SAFE_LENGTH: Duration = Lease::LENGTH.saturating_sub(Duration::from_secs(1));
/// How often a coordinator [registers](register_if_due) its address.
pub(crate) const REGISTER_INTERVAL: Duration = Duration::from_mins(1);
/// Agents are sent a standby's address for this long after it was last seen, as it may come back.
pub(crate) const STANDBY_EXPIRY: Duration = Duration::from_hours(24);

/// A lease that this coordinator has taken.
#[derive(Clone)]
pub(crate) struct HeldLease {
    pub lease: Lease,
    pub guard: LeaseGuard,
    pub holder: LeaseHolder,
    /// Connections that are used only for the lease, so that no read delays it. None on SQLite.
    pub store: Option<Store>,
}

impl HeldLease {
    /// A lease on SQLite, where the home's lock keeps other coordinators out.
    pub fn permanent(lease: Lease) -> Self {
        Self { lease, guard: LeaseGuard::default(), holder: LeaseHolder::default(), store: None }
    }

    /// Renews the lease until the task is dropped, and keeps `standbys` up to date.
    pub fn start_renewing(
        &self,
        holder: watch::Receiver<LeaseHolder>,
        standbys: watch::Sender<Vec<Standby>>,
    ) -> Option<AbortOnDropHandle<()>> {
        let task = renew(self.clone(), self.store.clone()?, holder, standbys);
        Some(AbortOnDropHandle::new(tokio::spawn(task)))
    }

    /// Lets a standby take over immediately. If this fails, the lease expires as usual.
    pub async fn give_up(&self) {
        if let Some(store) = &self.store {
            let _ = store.renew_lease(&self.lease, &self.holder, Duration::ZERO).await;
        }
    }
}

/// Decides by the local clocks whether the lease is still valid. The default never expires.
#[derive(Clone, Default)]
pub(crate) struct LeaseGuard {
    renewed_at: Arc<Mutex<Option<Moment>>>,
    lost: CancellationToken,
}

/// A time on both clocks. One stops while the host is suspended, and the other can be set back.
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

impl LeaseGuard {
    /// `requested_at` must have been read before the lease was requested.
    pub fn starting_at(requested_at: Moment) -> Self {
        Self { renewed_at: Arc::new(Some(requested_at).into()), lost: CancellationToken::new() }
    }

    /// Once this is false, it stays false.
    fn is_valid(&self) -> bool {
        if self.renewed_at.lock().is_some_and(|moment| moment.elapsed() >= SAFE_LENGTH) {
            self.lost.cancel();
        }
        !self.lost.is_cancelled()
    }

    pub async fn lost(&self) {
        self.lost.cancelled().await;
    }

    /// Runs `work`, or returns None once the lease has expired. The lease is checked at each poll,
    /// since a process that wakes from a freeze runs its tasks in any order.
    pub async fn run<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let mut work = pin!(work);
        std::future::poll_fn(|context| {
            if self.is_valid() { work.as_mut().poll(context).map(Some) } else { Poll::Ready(None) }
        })
        .await
    }
}

async fn renew(
    HeldLease { lease, guard, .. }: HeldLease,
    store: Store,
    holder: watch::Receiver<LeaseHolder>,
    standbys: watch::Sender<Vec<Standby>>,
) {
    let mut registered_at = None;
    while guard.is_valid() {
        let requested_at = Moment::now();
        let holder = holder.borrow().clone();
        match timeout(SAFE_LENGTH / 2, store.renew_lease(&lease, &holder, Lease::LENGTH)).await {
            Ok(Ok(())) if guard.is_valid() => {
                *guard.renewed_at.lock() = Some(requested_at);
                let read_standbys = async {
                    register_if_due(&store, holder.address.as_deref(), &mut registered_at).await?;
                    store.standbys(STANDBY_EXPIRY).await
                };
                if let Ok(Ok(seen)) = timeout(SAFE_LENGTH / 4, read_standbys).await
                    && seen != *standbys.borrow()
                {
                    standbys.send_replace(seen);
                }
            }
            Ok(Ok(()) | Err(StoreError::LeaseLost)) => return guard.lost.cancel(),
            Ok(Err(error)) => tracing::warn!("cannot renew the lease: {error}"),
            Err(_) => tracing::warn!("cannot renew the lease: the database does not answer"),
        }
        sleep(RENEW_INTERVAL).await;
    }
}

/// Records this coordinator's address and account. The others give the address to agents, and keep
/// users' jobs off the account.
pub(crate) async fn register_if_due(
    store: &Store,
    address: Option<&str>,
    registered_at: &mut Option<Instant>,
) -> Result<(), StoreError> {
    if let Some(address) = address
        && registered_at.is_none_or(|at| at.elapsed() > REGISTER_INTERVAL)
    {
        store.register_standby(&Standby { address: address.into(), login: own_login() }).await?;
        *registered_at = Some(Instant::now());
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn waiting_work_does_not_continue_once_either_clock_has_passed_the_lease() {
        let Moment(instant, time) = Moment::now();
        for expired in [Moment(instant - SAFE_LENGTH, time), Moment(instant, time - SAFE_LENGTH)] {
            let guard = LeaseGuard::starting_at(Moment::now());
            assert_eq!(guard.run(async { 1 }).await, Some(1));
            let mut steps = 0;
            let frozen_midway = async {
                steps += 1;
                *guard.renewed_at.lock() = Some(expired);
                tokio::task::yield_now().await;
                steps += 1;
            };
            assert_eq!((guard.run(frozen_midway).await, steps), (None, 1));
            *guard.renewed_at.lock() = Some(Moment::now());
            assert!(!guard.is_valid());
        }
    }
}
