//! The vendor, clock and adapter that one case works with, and helpers to drive them.

use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use stado_core::gpu_cloud::{Launch, LaunchRequest, Machine, MachineRef, Release};
use stado_core::registry::Provider;
use stado_core::{Descriptor, Error, ErrorKind, GpuCloud, Need, Offer};

use crate::{Vendor, VirtualClock};

pub(super) const KEY: &str = "suite-key-5f1c09d7";
pub(super) const ACCOUNT: &str = "suite";
pub(super) const NAME: &str = "wisent-agent-suite-1800000000-1-k7x2";
/// How long the vendor takes over a boot or a release.
pub(super) const DELAY: Duration = Duration::from_mins(1);
const MAX_STEPS: usize = 20;

pub(super) type Outcome<T = ()> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

pub(super) struct Fixture {
    pub(super) vendor: Vendor,
    pub(super) clock: VirtualClock,
    pub(super) cloud: Arc<dyn GpuCloud>,
    /// The first declared offer, or a stand-in where the vendor declares none.
    pub(super) offer: Offer,
}

impl Fixture {
    pub(super) fn new(
        descriptor: &Descriptor,
        connect: &mut impl FnMut(&Vendor, &str) -> Provider,
    ) -> Self {
        let clock = VirtualClock::default();
        let vendor = Vendor::new(descriptor.offers.clone(), clock.clone());
        vendor.add_key(KEY, ACCOUNT);
        vendor.set_boot_delay(DELAY);
        vendor.set_release_delay(DELAY);
        let cloud = connect(&vendor, KEY).cloud;
        let offer = descriptor.offers.first().cloned().unwrap_or_else(|| Offer::cpu("any"));
        Self { vendor, clock, cloud, offer }
    }

    /// Adds a running machine to the account, and reads its reference as a caller would.
    pub(super) async fn plant(&self, name: &str) -> Outcome<MachineRef> {
        self.vendor.plant(ACCOUNT, name, &self.offer);
        let found = self.cloud.find(name).await?.pop();
        Ok(found.ok_or_else(|| format!("the machine named `{name}` is not found"))?.reference)
    }

    /// The vendor's id of the newest machine.
    pub(super) fn newest(&self) -> Outcome<String> {
        Ok(self.vendor.history().pop().ok_or("the vendor has made no machine")?.id)
    }

    /// The first declared offer as the adapter quotes it.
    pub(super) async fn quote(&self) -> Outcome<Offer> {
        let offers = self.cloud.offers(&Need::default()).await?;
        let quote = offers.into_iter().find(|o| o.instance_type == self.offer.instance_type);
        Ok(quote.ok_or("the first declared offer is not among the offers")?)
    }

    pub(super) async fn request(&self) -> Outcome<LaunchRequest> {
        Ok(LaunchRequest::new(NAME, self.quote().await?))
    }

    /// Takes a launch through all its steps.
    pub(super) async fn launch(&self, request: &LaunchRequest) -> Result<Machine, Error> {
        let mut pending = None;
        for _ in 0..MAX_STEPS {
            match self.cloud.launch(request, pending.as_ref()).await? {
                Launch::Accepted(machine) => return Ok(*machine),
                // A step that changes nothing is waiting for the vendor.
                Launch::Pending(same) if pending.as_ref() == Some(&same) => {
                    self.clock.advance(DELAY / 4);
                }
                Launch::Pending(reference) => pending = Some(reference),
            }
        }
        Err(Error::new(self.cloud.descriptor(), ErrorKind::Unexpected, "the launch never ends"))
    }

    /// Takes a release through all its steps, and checks that `Gone` is true when it is returned.
    pub(super) async fn release(&self, machine: &MachineRef) -> Outcome {
        let before = self.vendor.machines().len();
        let mut reference = machine.clone();
        for _ in 0..MAX_STEPS {
            match self.cloud.release(&reference).await? {
                Release::Pending(next) => reference = next,
                Release::Gone => {
                    let left = self.vendor.machines().len();
                    ensure!(left + 1 == before, "Gone with {left} of {before} machines left");
                    return Ok(());
                }
            }
            self.clock.advance(DELAY / 2);
        }
        Err("the release never ends".into())
    }

    pub(super) async fn read(&self, machine: &MachineRef) -> Outcome<Machine> {
        Ok(self.cloud.get(machine).await?.ok_or("a machine that exists reads as missing")?)
    }
}

/// The error of a call that must fail.
pub(super) fn refusal<T: Debug>(response: Result<T, Error>) -> Outcome<Error> {
    match response {
        Ok(value) => Err(format!("a call that must fail gave {value:?}").into()),
        Err(error) => Ok(error),
    }
}
