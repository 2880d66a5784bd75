//! A machine that boots Debian under `systemd-nspawn`, with the real systemd, cloud-init and sshd.

use std::fs;
use std::net::Ipv4Addr;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use stado_sim::Instance;

use super::machine::{Holder, NVIDIA_SMI, gpu_listing};
use super::network::Link;
use super::{Network, output, program};

/// What a machine boots.
pub struct SystemImage<'a> {
    /// A Debian release that `.ci/images` has built, such as `bookworm`.
    pub release: &'a str,
    /// The account that cloud-init makes.
    pub account: &'a str,
    /// Lines of bash that change the image before its first boot.
    pub changes: &'a str,
}

/// It ends when it is dropped.
pub struct SystemdMachine {
    power: Holder,
    link: Link,
    disk: Holder,
}

impl SystemdMachine {
    /// Returns before it has booted. cloud-init is given the instance's user data, or where the
    /// vendor takes a plain startup script, that script.
    pub fn power_on(network: &Network, image: &SystemImage, instance: &Instance) -> Result<Self> {
        let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../target/images");
        let root = root.join(image.release);
        ensure!(root.is_dir(), "there is no image of {}; run .ci/images", image.release);
        let user_data = instance.user_data.as_ref().or(instance.script.as_ref());
        let mut unshare = program("unshare");
        unshare.args(["--mount", "--net"]).env("IMAGE", root).envs([
            ("ACCOUNT", image.account),
            ("CHANGES", image.changes),
            ("USER_DATA", user_data.context("the instance has no user data")?),
            ("GPUS", &gpu_listing(&instance.offer)),
            ("NVIDIA_SMI", NVIDIA_SMI),
        ]);
        let disk = Holder::start(unshare, include_str!("systemd_disk.sh"))?;
        let link = network.join(disk.id())?;
        Ok(Self { power: boot(&disk)?, link, disk })
    }

    /// Boots it from the disk that it had when it powered off.
    pub fn power_on_again(&mut self) -> Result<()> {
        ensure!(!self.is_on(), "the machine is on");
        self.power = boot(&self.disk)?;
        Ok(())
    }

    pub fn address(&self) -> Ipv4Addr {
        self.link.address
    }

    pub fn is_on(&self) -> bool {
        self.init().is_some()
    }

    /// Runs a line of bash in it as root, and returns what that printed, or an error if it failed.
    pub fn run(&self, line: &str) -> Result<String> {
        let target = format!("--target={}", self.init().context("the machine is off")?);
        output(program("nsenter").args([&target, "--all", "bash", "-c", line]))
    }

    /// The id of its systemd, as this host counts processes.
    fn init(&self) -> Option<u32> {
        let mut pid = self.power.id();
        while fs::read_to_string(format!("/proc/{pid}/comm")).ok()? != "systemd\n" {
            let children = fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).ok()?;
            pid = children.split_whitespace().next()?.parse().ok()?;
        }
        Some(pid)
    }
}

fn boot(disk: &Holder) -> Result<Holder> {
    let mut nsenter = program("nsenter");
    nsenter.args([&format!("--target={}", disk.id()), "--mount", "--net"]);
    Holder::start(nsenter, include_str!("systemd_power.sh"))
}
