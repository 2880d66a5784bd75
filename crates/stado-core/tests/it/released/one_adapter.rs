use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use stado_core::credential::Credential;
use stado_core::gpu_cloud::{LaunchRequest, Patience, release_confirmed, rent};
use stado_core::{GpuCloud, Need, Size};
use stado_lambda::{Config, Lambda};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut config = Config::new("us-east-1", "stado-test");
    let mut patience = Patience::default();

    // A simulated Lambda. Without these lines the machine is real.
    let offers = stado_lambda::descriptor().offers.clone();
    let vendor = stado_sim::Vendor::new(offers, stado_sim::SystemClock);
    vendor.add_key("the-key", "account");
    let server = conformance::lambda::serve(&vendor)?;
    config.common.endpoint = Some(server.endpoint().parse()?);
    config.common.request_interval = Some(Duration::ZERO);
    patience.poll = Duration::from_millis(10);

    let lambda = Lambda::new(config, Arc::new(Credential::api_key("the-key")))?;
    let rented = rent(&[&lambda], &Need::vram(Size::gib(24)), patience, |offer| {
        let name = format!("example-{}", UNIX_EPOCH.elapsed().unwrap_or_default().as_millis());
        let mut request = LaunchRequest::new(name, offer.clone());
        request.script = Some("#!/bin/sh\nnvidia-smi >/var/tmp/gpus\n".to_owned());
        request
    })
    .await?;
    assert_eq!(rented.offer.instance_type, "gpu_1x_a10");
    assert!(lambda.get(&rented.machine.reference).await?.is_some());

    release_confirmed(&lambda, &rented.machine.reference, patience).await?;
    assert!(vendor.machines().is_empty());
    Ok(())
}
