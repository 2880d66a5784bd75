//! The simulated vendors.

use std::sync::LazyLock;
use std::time::Duration;

use stado_core::registry::{Provider, Registry};
use stado_core::{Accelerator, Descriptor, Money, Offer, Size};
use stado_sim::{SimProvider, SystemClock, Vendor};

pub(crate) const VRAM: Size = Size::gib(24);

static EAST: LazyLock<Descriptor> = LazyLock::new(|| {
    descriptor("sim-east", &[("small", "nvidia-a10", 24, 75), ("large", "nvidia-l40s", 48, 140)])
});
static WEST: LazyLock<Descriptor> =
    LazyLock::new(|| descriptor("sim-west", &[("standard", "nvidia-l4", 24, 80)]));

/// Each offer is a type, its GPU, that GPU's GiB, and cents an hour.
fn descriptor(id: &'static str, offers: &[(&str, &str, u64, u64)]) -> Descriptor {
    let mut descriptor = Descriptor::new(id, id);
    descriptor.credential_fields = &[];
    descriptor.offers.extend(offers.iter().map(|&(instance_type, gpu, gib, cents)| {
        let mut offer = Offer::gpu(instance_type, 1, Accelerator::new(gpu, Size::gib(gib)));
        offer.price = Some(Money::cents(cents));
        offer
    }));
    descriptor
}

pub(crate) struct Scene {
    /// In order of preference.
    pub stalls: [Stall; 2],
}

/// One vendor, and what the operator has declared for it.
pub(crate) struct Stall {
    pub descriptor: &'static Descriptor,
    pub vendor: Vendor,
    /// For each of its offers in turn.
    pub quotas: &'static [u32],
}

impl Scene {
    /// The preferred vendor has quota for more small machines than it has in stock.
    pub fn new() -> Self {
        let stalls = [Stall::new(&EAST, &[2, 1]), Stall::new(&WEST, &[1])];
        stalls[0].vendor.set_stock("small", 1);
        Self { stalls }
    }

    pub fn registry(&self) -> Registry {
        let mut registry = Registry::default();
        for Stall { descriptor, vendor, .. } in &self.stalls {
            let provider = SimProvider::new(descriptor, vendor, "");
            registry.add(descriptor, move |_, _| Ok(Provider::new(provider.clone())));
        }
        registry
    }

    pub fn lose(&self, name: &str) {
        for Stall { vendor, .. } in &self.stalls {
            vendor.machines().iter().filter(|m| m.name == name).for_each(|m| vendor.lose(&m.id));
        }
    }
}

impl Stall {
    fn new(descriptor: &'static Descriptor, quotas: &'static [u32]) -> Self {
        let vendor = Vendor::new(descriptor.offers.clone(), SystemClock);
        // A vendor without credential fields is called with an empty key.
        vendor.add_key("", "demo");
        vendor.set_boot_delay(Duration::from_secs(1));
        vendor.set_billing_increment(Duration::from_mins(1));
        vendor.set_ended_shown_for(Duration::from_mins(1));
        Self { descriptor, vendor, quotas }
    }
}
