use std::sync::LazyLock;
use std::time::Duration;

use stado_core::gpu_cloud::{LaunchRequest, Patience, release_confirmed, rent};
use stado_core::{Descriptor, ErrorKind, GpuCloud, Need, Size, gpus};
use stado_sim::{Fault, Operation, SimProvider, SystemClock, Vendor};

static ACME: LazyLock<Descriptor> = LazyLock::new(|| Descriptor::new("acme", "Acme"));
static BOLT: LazyLock<Descriptor> = LazyLock::new(|| Descriptor::new("bolt", "Bolt"));

fn vendor() -> Vendor {
    let offers = vec![gpus::L40S.offer("large", 1), gpus::A10.offer("small", 1)];
    let vendor = Vendor::new(offers, SystemClock);
    vendor.add_key("the-key", "account");
    vendor
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (acme, bolt) = (vendor(), vendor());
    acme.inject_until_lifted(&[Operation::Launch], Fault::Refuse(ErrorKind::NoCapacity));
    bolt.inject(Operation::Launch, [Fault::LoseAnswer]);
    let clouds: [&dyn GpuCloud; 2] =
        [&SimProvider::new(&ACME, &acme, "the-key"), &SimProvider::new(&BOLT, &bolt, "the-key")];

    let mut patience = Patience::default();
    patience.poll = Duration::from_millis(10);
    let mut tried = Vec::new();
    let rented = rent(&clouds, &Need::vram(Size::gib(24)), patience, |offer| {
        tried.push(offer.instance_type.clone());
        LaunchRequest::new(format!("example-{}", tried.len()), offer.clone())
    })
    .await?;
    assert_eq!(tried, ["small", "large", "small"]);
    assert_eq!((acme.machines().len(), bolt.machines().len()), (0, 1));

    release_confirmed(clouds[rented.cloud], &rented.machine.reference, patience).await?;
    assert!(bolt.machines().is_empty());
    Ok(())
}
