//! A network path with a delay, on which the kernel counts the bytes.

use std::fs;
use std::io::{BufRead, BufReader};
use std::net::Ipv4Addr;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use conformance::isolation::Network;

use crate::process::{Daemon, bare, output};

const DEVICE: &str = "delayed";

/// It is removed when this is dropped.
pub struct Wire {
    _delay: Daemon,
}

impl Wire {
    /// Where a server listens.
    pub const NEAR: Ipv4Addr = Ipv4Addr::new(198, 19, 0, 1);
    /// Where a client reaches that server, by way of the delay.
    pub const FAR: Ipv4Addr = Ipv4Addr::new(198, 19, 0, 2);

    /// The device is added to `_network`, and so never to the host's own.
    pub fn new(_network: &Network, round_trip: Duration) -> Result<Self> {
        let mut delay = bare("python3");
        delay.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tools/delay.py"));
        delay.args([DEVICE, &(round_trip / 2).as_millis().to_string()]);
        let mut delay = Daemon(delay.stdout(Stdio::piped()).spawn()?);
        let printed = BufReader::new(delay.0.stdout.take().context("it has no output")?);
        ensure!(printed.lines().next().is_some(), "the delay needs /dev/net/tun");
        let ip = |line: String| output(bare("ip").args(line.split(' ')));
        ip(format!("address add {} peer {} dev {DEVICE}", Self::NEAR, Self::FAR))?;
        ip(format!("link set {DEVICE} txqueuelen 10000 up"))?;
        Ok(Self { _delay: delay })
    }

    /// All that has passed in either direction, with the headers of IP, TCP, SSH and TLS.
    pub fn bytes(&self) -> Result<u64> {
        let devices = fs::read_to_string("/proc/self/net/dev")?;
        let counters = devices.lines().find_map(|line| line.trim().strip_prefix(DEVICE));
        let received = counters.and_then(|counters| counters.split_whitespace().nth(1));
        Ok(received.context("the device is gone")?.parse()?)
    }
}
