//! The demo's simulated vendors.

use std::sync::LazyLock;
use std::time::Duration;

use stado_core::registry::{Provider, Registry};
use stado_core::{Accelerator, Descriptor, Metering, Money, Offer, Size};
use stado_sim::{Operation, SimProvider, SystemClock, Vendor};

pub(crate) const VRAM: Size = Size::gib(24);
/// The budget allows three concurrent machines, but not a fourth.
pub(crate) const BUDGET: Money = Money::cents(200);
const MINUTE: Duration = Duration::from_mins(1);
const HOUR: Duration = Duration::from_hours(1);

/// The first on the ladder is the most expensive, and the lowest price is billed by the whole hour.
static VENDORS: LazyLock<[Descriptor; 4]> = LazyLock::new(|| {
    [
        descriptor("sim-east", "nvidia-l40s", 48, 100, MINUTE),
        descriptor("sim-north", "nvidia-a5000", 24, 55, HOUR),
        descriptor("sim-south", "nvidia-a10", 24, 85, MINUTE),
        descriptor("sim-west", "nvidia-l4", 24, 60, MINUTE),
    ]
});

/// A vendor with one machine type that costs `cents` an hour.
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

/// One vendor, and the quota that is declared for it.
pub(crate) struct DemoVendor {
    pub descriptor: &'static Descriptor,
    pub sim: Vendor,
    pub quota: u32,
}

/// In the order of the `providers` setting. The cheapest vendor has less stock than quota.
pub(crate) fn all() -> [DemoVendor; 4] {
    let [east, north, south, west] = &*VENDORS;
    let west = DemoVendor::new(west, 2);
    west.sim.set_stock("standard", 1);
    [DemoVendor::new(east, 2), DemoVendor::new(north, 1), DemoVendor::new(south, 1), west]
}

pub(crate) fn registry(vendors: &[DemoVendor]) -> Registry {
    let mut registry = Registry::default();
    for DemoVendor { descriptor, sim: vendor, .. } in vendors {
        let provider = SimProvider::new(descriptor, vendor, "");
        registry.add(descriptor, move |_, _| Ok(Provider::new(provider.clone())));
    }
    registry
}

impl DemoVendor {
    fn new(descriptor: &'static Descriptor, quota: u32) -> Self {
        let vendor = Vendor::new(descriptor.offers.clone(), SystemClock);
        // A vendor without credential fields is called with an empty key.
        vendor.add_key("", "demo");
        vendor.set_boot_delay(Duration::from_secs(1));
        vendor.set_billing_increment(descriptor.metering.increment);
        vendor.set_ended_shown_for(MINUTE);
        Self { descriptor, sim: vendor, quota }
    }

    pub fn increment(&self) -> &'static str {
        if self.descriptor.metering.increment == HOUR { "hour" } else { "minute" }
    }

    pub fn has_refused(&self) -> bool {
        self.sim.call_count(Operation::Launch) > self.sim.history().len()
    }

    pub fn lose(&self, name: &str) {
        for machine in self.sim.machines().iter().filter(|machine| machine.name == name) {
            self.sim.lose(&machine.id);
        }
    }
}
