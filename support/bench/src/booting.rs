//! From a vendor listing a machine's address to its job's start, by way of an SSH tunnel.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr, TcpListener};
use std::sync::mpsc;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use conformance::isolation::{Machines, Network};
use jiff::Timestamp;

use crate::Bench;
use crate::home::Home;
use crate::lambda::Lambda;
use crate::measure::{median, show, show_times, wait_until};

const MACHINES: u8 = 100;
const WATCHED_FOR: Duration = Duration::from_mins(1);
const DIAL_TIMEOUT: Duration = Duration::from_mins(2);

pub fn run(bench: &Bench) -> Result<()> {
    let Some(network) = bench.enter_network("booting")? else { return Ok(()) };
    let mut agent_bytes = 0;
    median("SSH accepted to the job's start", 7, || ssh_to_job(bench, &network, &mut agent_bytes))?;
    show("The agent's download", format!("{:.2} MiB", agent_bytes as f64 / f64::from(1 << 20)));
    addresses_to_dials(bench)
}

fn ssh_to_job(bench: &Bench, network: &Network, agent_bytes: &mut u64) -> Result<Duration> {
    let lambda = Lambda::start()?;
    lambda.vendor.set_boot_delay(Duration::ZERO);
    let machines = Machines::start(network, &lambda.vendor);
    let home = Home::renting_by_tunnel(bench, &lambda, 1)?;
    let _coordinator = home.start_coordinator()?;
    home.run("submit --vram 24 -- date +%s%N")?;

    // Its address is seen at the next list, some seconds from now. Until then SSH is turned off.
    let machine = machines.nth(0)?;
    machine.run(
        "until [ -e /etc/ssh/sshd_config.d/00-stado.conf ]; do sleep 0.01; done; sleep 0.2
         kill $(cat /run/sshd.pid)",
    )?;
    wait_until("a dial is refused", || {
        let status = home.json("status")?;
        let record = &status["machines"][0];
        ensure!(record["state"] != "ready", "the machine was dialled before SSH was turned off");
        Ok(record["trouble"].is_string())
    })?;
    // So that SSH comes up at any point between two dials, once their pauses have grown.
    sleep(Duration::from_millis(fastrand::u64(3000..5000)));
    let accepted = nanoseconds(&machine.run("date +%s%N; /usr/sbin/sshd -E /var/log/sshd.log")?)?;

    home.run("wait b1")?;
    *agent_bytes = machine.run("stat -c %s /var/lib/stado/stado")?.trim().parse()?;
    let started = nanoseconds(&home.run("logs b1")?)?;
    Ok(started.duration_since(accepted).try_into()?)
}

fn nanoseconds(printed: &str) -> Result<Timestamp> {
    let number = printed.trim().parse().with_context(|| format!("`{printed}` is no time"))?;
    Ok(Timestamp::from_nanosecond(number)?)
}

/// The addresses appear one by one over a minute. Each is on loopback, where a dial is only noted.
fn addresses_to_dials(bench: &Bench) -> Result<()> {
    let listener = TcpListener::bind((Ipv4Addr::UNSPECIFIED, 22))?;
    let (dialled, dials) = mpsc::channel();
    std::thread::spawn(move || {
        for address in listener.incoming().flatten().flat_map(|dial| dial.local_addr()) {
            let _ = dialled.send((address.ip(), Instant::now()));
        }
    });
    let lambda = Lambda::start()?;
    let home = Home::renting_by_tunnel(bench, &lambda, MACHINES.into())?;
    let _coordinator = home.start_coordinator()?;
    let submit = format!("submit --vram 24 --array 1-{MACHINES} -- true");
    lambda.time_launches(MACHINES.into(), || home.run(&submit))?;
    wait_until("every machine exists", || {
        Ok(lambda.vendor.machines().len() == usize::from(MACHINES))
    })?;

    let (began, calls_before) = (Instant::now(), lambda.call_count());
    let mut listed_at = HashMap::new();
    for (machine, number) in lambda.vendor.machines().iter().zip(1..=MACHINES) {
        sleep(
            (WATCHED_FOR * u32::from(number) / u32::from(MACHINES)).saturating_sub(began.elapsed()),
        );
        let address = IpAddr::from([127, 0, 1, number]);
        listed_at.insert(address, Instant::now());
        lambda.vendor.set_address(&machine.id, address);
    }
    let calls = lambda.call_count() - calls_before;

    let mut delays = Vec::new();
    while !listed_at.is_empty() {
        let left = (WATCHED_FOR + DIAL_TIMEOUT).saturating_sub(began.elapsed());
        let dial = dials.recv_timeout(left).ok().filter(|_| !left.is_zero());
        let (address, at) =
            dial.with_context(|| format!("{} were never dialled", listed_at.len()))?;
        delays.extend(listed_at.remove(&address).map(|listed| at.duration_since(listed)));
    }
    show_times("An address listed to its first dial, while 100 machines boot", delays);
    show("Calls a minute while 100 machines await their addresses", calls);
    Ok(())
}
