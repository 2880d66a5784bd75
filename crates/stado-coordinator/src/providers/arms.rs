//! Each vendor has an arm, which makes the engine's calls and reports the answers. Each call runs
//! in its own task, so a slow or broken vendor delays nothing else.

use std::collections::BTreeMap;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::OptionFuture;
use stado_core::descriptor::Boots;
use stado_core::registry::Provider;
use stado_core::{Descriptor, Error, ErrorKind, Retry};
use stado_driver::perform;
use stado_engine::{Answer, Call, Event};
use stado_vault::{Store, VaultError};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::lease::LeaseGuard;

/// The limit for one vendor. Each launch takes a connection, and some must be left for releases.
const MAX_CONCURRENT_LAUNCHES: usize = 100;

/// An adapter bound to one credential, so that each answer is known to be that account's.
pub(crate) struct Adapter {
    pub provider: Provider,
    pub account: String,
    /// The vendor's `image` setting.
    pub image: Option<String>,
    /// Where registry logins are kept.
    pub logins: Store,
    launch_permits: Semaphore,
}

impl Adapter {
    pub fn new(provider: Provider, account: String, image: Option<String>, logins: Store) -> Self {
        let launch_permits = Semaphore::new(MAX_CONCURRENT_LAUNCHES);
        Self { provider, account, image, logins, launch_permits }
    }

    /// A registry login is added here, so that the engine never sees one.
    async fn perform(&self, mut call: Call) -> Answer {
        let vendor = self.provider.cloud.descriptor();
        let is_launch = matches!(call, Call::Launch { .. });
        let _permit = OptionFuture::from(is_launch.then(|| self.launch_permits.acquire())).await;
        if let Call::Launch { request, .. } = &mut call
            && vendor.boots == Boots::Container
            && let Some(image) = request.image.as_ref().or(self.image.as_ref())
        {
            match self.logins.registry_login(image).await {
                Ok(login) => request.registry_login = login,
                Err(outage @ VaultError::Unavailable(_)) => {
                    return call.failed(outage.for_vendor(vendor));
                }
                Err(error) => {
                    return call.failed(Error::new(vendor, ErrorKind::InvalidConfig, error));
                }
            }
        }
        perform(&self.provider, &call).await
    }
}

pub(crate) type Adapters = BTreeMap<&'static str, Arc<Adapter>>;

pub(crate) struct Arms {
    lease_guard: LeaseGuard,
    arms: BTreeMap<&'static str, Arm>,
    calls: JoinSet<Event>,
}

struct Arm {
    adapter: Arc<Adapter>,
    /// Cancelled when the provider is fenced, which ends its open calls.
    fenced: CancellationToken,
}

impl Arms {
    pub fn new(lease_guard: LeaseGuard) -> Self {
        Self { lease_guard, arms: BTreeMap::new(), calls: JoinSet::new() }
    }

    pub fn replace(&mut self, adapters: Adapters) {
        let mut old = std::mem::take(&mut self.arms);
        for (id, adapter) in adapters {
            let fenced = old.remove(id).map(|arm| arm.fenced).unwrap_or_default();
            self.arms.insert(id, Arm { adapter, fenced });
        }
        old.values().for_each(|arm| arm.fenced.cancel());
    }

    pub fn adapter(&self, provider: &str) -> Option<Arc<Adapter>> {
        self.arms.get(provider).map(|arm| arm.adapter.clone())
    }

    pub fn call(&mut self, vendor: &'static Descriptor, call: Call) {
        let arm = self.arms.get(vendor.id).map(|arm| (arm.adapter.clone(), arm.fenced.clone()));
        let lease_guard = self.lease_guard.clone();
        self.calls.spawn(async move {
            let account =
                arm.as_ref().map(|(adapter, _)| adapter.account.clone()).unwrap_or_default();
            let result = async {
                let (adapter, fenced) = arm?;
                let result = AssertUnwindSafe(adapter.perform(call.clone())).catch_unwind();
                fenced.run_until_cancelled(lease_guard.run(result)).await??.ok()
            };
            let answer = result.await.unwrap_or_else(|| {
                let error = Error::new(vendor, ErrorKind::Unexpected, "the call was cut short");
                call.failed(error.with_retry(Retry::OutcomeUnknown))
            });
            Event::Answer { provider: vendor.id.to_owned(), account, answer }
        });
    }

    /// Returns None immediately if no call is open.
    pub async fn next_answer(&mut self) -> Option<Event> {
        self.calls.join_next().await?.ok()
    }

    pub fn ready_answer(&mut self) -> Option<Event> {
        self.calls.try_join_next()?.ok()
    }

    pub fn is_idle(&self) -> bool {
        self.calls.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::LazyLock;
    use std::sync::atomic::{AtomicUsize, Ordering};

    use stado_core::gpu_cloud::{Launch, LaunchRequest, Machine, MachineRef, Release};
    use stado_core::{Accelerator, GpuCloud, Need, Offer, Result, Size};
    use stado_model::MachineId;

    use super::*;

    static ACME: LazyLock<Descriptor> = LazyLock::new(|| Descriptor::new("acme", "Acme"));

    /// A vendor whose launches hang until they are allowed to proceed.
    struct Slow {
        started: AtomicUsize,
        proceed: Semaphore,
    }

    #[async_trait::async_trait]
    impl GpuCloud for Slow {
        fn descriptor(&self) -> &'static Descriptor {
            &ACME
        }

        async fn offers(&self, _: &Need) -> Result<Vec<Offer>> {
            Ok(Vec::new())
        }

        async fn launch(&self, request: &LaunchRequest, _: Option<&MachineRef>) -> Result<Launch> {
            self.started.fetch_add(1, Ordering::Relaxed);
            self.proceed.acquire().await.unwrap().forget();
            Ok(Launch::Pending(MachineRef::new(&request.name)))
        }

        async fn get(&self, _: &MachineRef) -> Result<Option<Machine>> {
            Ok(None)
        }

        async fn list(&self) -> Result<Vec<Machine>> {
            Ok(Vec::new())
        }

        async fn release(&self, _: &MachineRef) -> Result<Release> {
            Ok(Release::Gone)
        }
    }

    #[tokio::test]
    async fn only_a_hundred_launches_are_under_way_and_a_release_passes_those_that_wait() {
        let vendor = Arc::new(Slow { started: 0.into(), proceed: Semaphore::new(0) });
        let adapter =
            Adapter::new(Provider::sharing(vendor.clone()), String::new(), None, Store::Env);
        let mut arms = Arms::new(LeaseGuard::default());
        arms.replace([(ACME.id, Arc::new(adapter))].into());
        let offer = Offer::gpu("a10", 1, Accelerator::new("nvidia-a10", Size::gib(24)));
        for machine in (1..=150).map(MachineId) {
            let request = Box::new(LaunchRequest::new("m", offer.clone()));
            arms.call(&ACME, Call::Launch { machine, request, resume: None });
        }
        let reference = MachineRef::new("i-0");
        arms.call(&ACME, Call::Release(MachineId(0), reference));
        let mut next_answer = async || {
            let Some(Event::Answer { answer, .. }) = arms.next_answer().await else { panic!() };
            answer
        };

        // Tasks run in order, so every launch has been polled before this is answered.
        assert!(matches!(next_answer().await, Answer::Released(_, Ok(Release::Gone))));
        assert_eq!(vendor.started.load(Ordering::Relaxed), 100);

        vendor.proceed.add_permits(150);
        for _ in 0..150 {
            assert!(matches!(next_answer().await, Answer::Launched(_, Ok(_))));
        }
    }
}
