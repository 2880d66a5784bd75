use std::time::Duration;

use stado_core::{Money, Offer};
use stado_sim::{Fault, Operation, Order, Vendor, VirtualClock};

#[tokio::main]
async fn main() {
    let mut offer = Offer::cpu("small");
    offer.price = Some(Money::cents(60));
    let clock = VirtualClock::default();
    let vendor = Vendor::new(vec![offer], clock.clone());
    vendor.add_key("key", "account");

    vendor.inject(Operation::Launch, [Fault::LoseAnswer]);
    assert!(vendor.api("key").launch(Order::new("worker", "small")).await.is_err());

    clock.advance(Duration::from_mins(30));
    assert_eq!(vendor.machines()[0].name, "worker");
    assert_eq!(vendor.bill(), Money::cents(30));
}
