//! Tests of the simulated vendor and the behaviour suite.

#![allow(clippy::unwrap_used)]

mod released;
mod rent;
mod suite;
mod vendor;

use std::sync::LazyLock;

use stado_core::{Accelerator, Descriptor, Money, Offer, Size};
use stado_sim::{Clock, SimProvider, Vendor};

static ACME: LazyLock<Descriptor> = LazyLock::new(|| {
    let offer = |name: &str, gib, cents| {
        let mut offer = Offer::gpu(name, 1, Accelerator::new(name, Size::gib(gib)));
        offer.price = Some(Money::cents(cents));
        offer
    };
    let mut acme = Descriptor::new("acme", "Acme");
    acme.offers = vec![offer("a10", 24, 60), offer("h100", 80, 300), offer("l40", 48, 120)];
    acme
});

fn acme(clock: impl Clock) -> (Vendor, SimProvider) {
    let vendor = Vendor::new(ACME.offers.clone(), clock);
    vendor.add_key("secret", "ours");
    let provider = SimProvider::new(&ACME, &vendor, "secret");
    (vendor, provider)
}
