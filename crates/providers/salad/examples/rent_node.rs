//! Rents a node with no Stado agent on it, reaches its SSH server, and releases it. This costs
//! money.
//!
//! ```sh
//! export SALAD_API_KEY=... SALAD_ORGANIZATION=my-org SALAD_PROJECT=training
//! cargo run -p stado-salad --example rent_node -- ~/.ssh/id_ed25519.pub [VRAM]
//! ```
//!
//! Without VRAM the node has no GPU. `SALAD_ENDPOINT` replaces Salad's hosts.

use std::error::Error;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use stado_salad::stado_core::credential::EnvCredentials;
use stado_salad::stado_core::gpu_cloud::{
    LaunchRequest, MachineRef, MachineState, Patience, release_confirmed, rent,
};
use stado_salad::stado_core::{GpuCloud, Need, ladder};
use stado_salad::{Config, Salad};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

type Outcome<T = ()> = Result<T, Box<dyn Error>>;

const PREFIX: &str = "example-node";
const POLL: Duration = Duration::from_secs(2);

#[tokio::main]
async fn main() -> Outcome {
    let mut arguments = std::env::args().skip(1);
    let key_file = arguments.next().ok_or("usage: rent_node PUBLIC_KEY_FILE [VRAM]")?;
    let public_key = std::fs::read_to_string(key_file)?.trim().to_owned();
    let need = arguments.next().map(|vram| vram.parse().map(Need::vram)).transpose()?;
    let need = need.unwrap_or_default();

    let mut config = Config::from_env();
    config.common.endpoint = std::env::var("SALAD_ENDPOINT").ok().map(|e| e.parse()).transpose()?;
    let salad = Salad::new(config, Arc::new(EnvCredentials))?;

    for offer in ladder::rungs(&salad.offers(&need).await?, &need).iter().take(5) {
        let price = offer.price.map_or("no price".into(), |price| format!("{price} an hour"));
        println!("offer: {} at {price}", offer.instance_type);
    }

    let mut patience = Patience::default();
    patience.poll = POLL;
    let rented = rent(&[&salad], &need, patience, |offer| {
        // Salad never frees a name.
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis();
        let mut request = LaunchRequest::new(format!("{PREFIX}-{now}"), offer.clone());
        request.ssh_public_key = Some(public_key.clone());
        request
    })
    .await?;
    let node = rented.machine.reference;
    println!("rented {} as {}", rented.offer.instance_type, node.id);

    // The node is released whatever the result of the visit.
    let visited = tokio::select! {
        visited = timeout(salad.descriptor().boot_timeout, visit(&salad, &node)) => {
            visited.unwrap_or_else(|_| Err("the node did not come up in time".into()))
        }
        _ = tokio::signal::ctrl_c() => Err("interrupted".into()),
    };
    release_confirmed(&salad, &node, patience).await?;
    println!("released {}", node.id);
    visited
}

async fn visit(salad: &Salad, node: &MachineRef) -> Outcome {
    let machine = loop {
        match salad.get(node).await? {
            Some(machine) if machine.state == MachineState::Running => break machine,
            Some(machine) if machine.state != MachineState::Starting => {
                return Err(format!("the node will not start: {:?}", machine.state).into());
            }
            _ => sleep(POLL).await,
        }
    };
    // Any SSH client can dial this address for as long as `reach` is kept.
    let reach = salad.reach(&machine).await?;
    let address = reach.address();
    loop {
        let connection = TcpStream::connect((address.host.as_str(), address.port)).await?;
        if let Ok(Some(greeting)) = BufReader::new(connection).lines().next_line().await {
            println!("reached {}@{}:{}: {greeting}", address.user, address.host, address.port);
            return Ok(());
        }
        sleep(POLL).await;
    }
}
