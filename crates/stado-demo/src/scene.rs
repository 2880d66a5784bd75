//! The simulated vendors.

use std::sync::LazyLock;
use std::time::Duration;

use stado_core::registry::{Provider, Registry};
use stado_core::{Accelerator, Descriptor, Metering, Money, Offer, Size};
use stado_sim::{Operation, SimProvider, SystemClock, Vendor};

pub(crate) const VRAM: Size = Size::gib(24);
/// It keeps three machines for as long as a budget must be able to, and not a fourth.
pub(crate) const BUDGET: Money = Money::cents(200);
const MINUTE: Duration = Duration::from_mins(1);
const HOUR: Duration = Duration::from_hours(1);

/// The one that the ladder would take first is the dearest, and the lowest price is for whole hours.
static VENDORS: LazyLock<[Descriptor; 4]> = LazyLock::new(|| {
    [
        descriptor("sim-east", "nvidia-l40s", 48, 100, MINUTE),
        descriptor("sim-north", "nvidia-a5000", 24, 55, HOUR),
        descriptor("sim-south", "nvidia-a10", 24, 85, MINUTE),
        descriptor("sim-west", "nvidia-l4", 24, 60, MINUTE),
    ]
});

/// A vendor of one type of machine, at so many `cents` an hour.
fn descriptor(
    id: &'static str,
    gpu: &str,
    gib: u64,
    cents: u64,
    increment: Duration,
) -> Descriptor {
    let mut offer = Offer::gpu("standard", 1, Accelerator::new(gpu, Size::gib(gib)));
    offer.price = Some(Money::cents(cents));
    let mut descriptor = Descriptor::new(id, id);
    descriptor.credential_fields = &[];
    descriptor.offers.push(offer);
    descriptor.metering = Metering::by(increment);
    descriptor
}

pub(crate) struct Scene {
    /// In the order of `providers`.
    pub stalls: [Stall; 4],
}

/// One vendor, and what the operator has declared for it.
pub(crate) struct Stall {
    pub descriptor: &'static Descriptor,
    pub vendor: Vendor,
    pub quota: u32,
}

impl Scene {
    /// The cheapest vendor has quota for more machines than it has in stock.
    pub fn new() -> Self {
        let [east, north, south, west] = &*VENDORS;
        let west = Stall::new(west, 2);
        west.vendor.set_stock("standard", 1);
        Self { stalls: [Stall::new(east, 2), Stall::new(north, 1), Stall::new(south, 1), west] }
    }

    pub fn registry(&self) -> Registry {
        let mut registry = Registry::default();
        for Stall { descriptor, vendor, .. } in &self.stalls {
            let provider = SimProvider::new(descriptor, vendor, "");
            registry.add(descriptor, move |_, _| Ok(Provider::new(provider.clone())));
        }
        registry
    }

    /// The dearest vendor, so that the budget can pay for another of the same.
    pub fn unlucky(&self) -> &Stall {
        &self.stalls[0]
    }
}

impl Stall {
    fn new(descriptor: &'static Descriptor, quota: u32) -> Self {
        let vendor = Vendor::new(descriptor.offers.clone(), SystemClock);
        // A vendor without credential fields is called with an empty key.
        vendor.add_key("", "demo");
        vendor.set_boot_delay(Duration::from_secs(1));
        vendor.set_billing_increment(descriptor.metering.increment);
        vendor.set_ended_shown_for(MINUTE);
        Self { descriptor, vendor, quota }
    }

    pub fn increment(&self) -> &'static str {
        if self.descriptor.metering.increment == HOUR { "hour" } else { "minute" }
    }

    pub fn has_refused(&self) -> bool {
        self.vendor.call_count(Operation::Launch) > self.vendor.history().len()
    }

    pub fn lose(&self, name: &str) {
        self.vendor
            .machines()
            .iter()
            .filter(|m| m.name == name)
            .for_each(|m| self.vendor.lose(&m.id));
    }
}
