//! The Salad adapter's own container command starts the real sshd and the real bridge, and
//! OpenSSH's client dials the adapter's listener.

use std::path::PathBuf;
use std::process::{Output, Stdio};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use conformance::Server;
use conformance::isolation::{Machine, Machines, Network, image};
use conformance::salad::{ORGANIZATION, PROJECT, Salad as Dialect};
use stado_core::gpu_cloud::{MachineRef, Reach};
use stado_core::{GpuCloud, container};
use stado_salad::Salad;
use stado_sim::{SystemClock, Vendor};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;
use tokio::time::{sleep, timeout};

use crate::salad::{KEY, adapter, launch, request, vendor};

const PATIENCE: Duration = Duration::from_mins(2);

struct Cloud {
    salad: Salad,
    dialect: Dialect,
    server: Server,
    vendor: Vendor,
    machines: Machines,
    keys: TempDir,
}

impl Cloud {
    fn enter() -> Result<Option<Self>> {
        let Some(network) = Network::enter()? else { return Ok(None) };
        let (vendor, keys) = (vendor(SystemClock), tempfile::tempdir()?);
        for name in ["right", "wrong"] {
            let mut keygen = std::process::Command::new("ssh-keygen");
            keygen.args(["-q", "-t", "ed25519", "-N", "", "-f"]).arg(keys.path().join(name));
            assert!(keygen.status()?.success());
        }
        let dialect = Dialect::new(&vendor);
        let server = dialect.serve()?;
        let salad = adapter(&server, KEY, |it| it.ping_interval = Duration::from_millis(100));
        let machines = Machines::start(&network, &vendor);
        Ok(Some(Self { salad, dialect, server, vendor, machines, keys }))
    }

    /// Rents a node, and reaches it without waiting for it to boot.
    async fn rent(&self, image: &str) -> Result<(MachineRef, Reach, Arc<Machine>)> {
        let mut request = request("worker");
        let key = std::fs::read_to_string(self.keys.path().join("right.pub"))?;
        (request.ssh_public_key, request.image) = (Some(key.trim().into()), Some(image.into()));
        let node = launch(&self.salad, &request).await?;
        let reach = self.salad.reach(&node).await?;
        Ok((node.reference, reach, self.machines.nth(0)?))
    }

    fn ssh(&self, reach: &Reach, key: &str, line: &str) -> Command {
        let (address, mut ssh) = (reach.address(), Command::new("ssh"));
        ssh.current_dir(&self.keys).env_clear().stdin(Stdio::null()).kill_on_drop(true);
        ssh.args(["-F/dev/null", "-oUserKnownHostsFile=known", "-oBatchMode=yes", "-i", key]);
        ssh.args(["-oStrictHostKeyChecking=accept-new", "-oIdentitiesOnly=yes"]);
        ssh.arg(format!("-p{}", address.port)).arg(format!("{}@{}", address.user, address.host));
        ssh.arg(line);
        ssh
    }

    /// Tries again while the bridge is up before sshd is.
    async fn log_in(&self, reach: &Reach, key: &str, line: &str) -> Result<Output> {
        let attempts = async {
            loop {
                let output = self.ssh(reach, key, line).output().await?;
                if !String::from_utf8_lossy(&output.stderr).contains("kex_exchange_identif") {
                    return Ok(output);
                }
            }
        };
        timeout(PATIENCE, attempts).await?
    }

    async fn admits_only_the_key(&self, reach: &Reach, machine: &Machine) -> Result<()> {
        let output = self.log_in(reach, "right", "id -un; head -c 3000000 /dev/zero").await?;
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(output.stdout.starts_with(b"root\n") && output.stdout.len() == 3_000_005, "{said}");
        let refused = self.log_in(reach, "wrong", "true").await?;
        let said = String::from_utf8_lossy(&refused.stderr);
        assert!(said.contains("Permission denied (publickey)"), "{said}");
        // The real gateway comes over IPv6, to the bridge's port on any address.
        let sockets = machine.read("/proc/net/tcp6")?;
        assert!(sockets.contains(&format!("{:032}:{:04X}", 0, 8722)), "{sockets}");
        Ok(())
    }
}

/// A file that the build, or CI's setup, leaves in the target folder.
fn built(path: &str) -> PathBuf {
    let file = std::env::current_exe().unwrap().ancestors().nth(2).unwrap().join(path);
    assert!(file.exists(), "{} is missing; see .ci/run", file.display());
    file
}

#[tokio::test]
#[ignore = "needs root, unshare, ip, OpenSSH, curl and websockify"]
async fn a_debian_image_installs_websockify_and_admits_only_the_key() -> Result<()> {
    let Some(cloud) = Cloud::enter()? else { return Ok(()) };
    let (_, reach, machine) = cloud.rent(image::DEBIAN).await?;
    cloud.admits_only_the_key(&reach, &machine).await?;
    assert!(machine.stub_calls()?.contains("openssh-server curl websockify"));
    Ok(())
}

#[tokio::test]
#[ignore = "needs root, unshare, ip, OpenSSH, curl and websocat in target/tools"]
async fn an_image_with_websocat_is_used_as_it_is() -> Result<()> {
    let Some(cloud) = Cloud::enter()? else { return Ok(()) };
    let (_, reach, machine) = cloud.rent(image::WITH_TOOLS).await?;
    machine.install(&built("../tools/bin/websocat"), "/usr/bin/websocat")?;
    machine.run("rm \"$(command -v websockify)\"")?;
    machine.reboot()?;
    cloud.admits_only_the_key(&reach, &machine).await
}

#[tokio::test]
#[ignore = "needs root, unshare, ip, OpenSSH, curl and websockify"]
async fn pings_outlast_the_idle_limit_and_the_listener_outlasts_a_cut() -> Result<()> {
    let Some(cloud) = Cloud::enter()? else { return Ok(()) };
    cloud.dialect.cut_idle_websockets_after(Duration::from_secs(3));
    let (node, reach, _machine) = cloud.rent(image::WITH_TOOLS).await?;
    assert_eq!(cloud.log_in(&reach, "right", "sleep 6; echo awake").await?.stdout, b"awake\n");

    let mute = adapter(&cloud.server, KEY, |config| config.ping_interval = PATIENCE);
    let unpinged = mute.reach(&mute.get(&node).await?.unwrap()).await?;
    assert_eq!(cloud.log_in(&unpinged, "right", "sleep 9; echo awake").await?.stdout, b"");

    let mut held =
        cloud.ssh(&reach, "right", "echo in; sleep 600").stdout(Stdio::piped()).spawn()?;
    BufReader::new(held.stdout.take().unwrap()).lines().next_line().await?;
    assert!(cloud.dialect.cut_websockets() > 0);
    assert_eq!(timeout(PATIENCE, held.wait()).await??.code(), Some(255));
    assert_eq!(cloud.log_in(&reach, "right", "echo again").await?.stdout, b"again\n");
    Ok(())
}

#[tokio::test]
#[ignore = "needs root, unshare, ip, OpenSSH, curl and websockify"]
async fn any_other_image_fails_and_its_log_says_why() -> Result<()> {
    let Some(cloud) = Cloud::enter()? else { return Ok(()) };
    let (node, _, machine) = cloud.rent(image::NO_TOOLS).await?;
    let fails_with = async |reason: &str| {
        let says_why = |log: &str| container::failure_in(log).is_some_and(|it| it.contains(reason));
        while !says_why(&cloud.salad.boot_log(&node).await.unwrap()) {
            sleep(Duration::from_millis(50)).await;
        }
    };
    timeout(PATIENCE, fails_with("websockify and has no apt-get")).await?;
    machine.run("rm \"$(command -v base64)\"")?;
    machine.reboot()?;
    Ok(timeout(PATIENCE, fails_with("lacks base64 or gzip")).await?)
}

#[tokio::test]
#[ignore = "needs root, unshare, ip, OpenSSH, curl, websockify and stado-salad's example built"]
async fn the_example_rents_reaches_and_releases_a_node() -> Result<()> {
    let Some(cloud) = Cloud::enter()? else { return Ok(()) };
    let mut example = Command::new(built("examples/rent_node"));
    example.arg(cloud.keys.path().join("right.pub")).arg("24GB").env_clear().envs([
        ("SALAD_API_KEY", KEY),
        ("SALAD_ORGANIZATION", ORGANIZATION),
        ("SALAD_PROJECT", &PROJECT.to_uppercase()),
        ("SALAD_ENDPOINT", &cloud.server.endpoint()),
    ]);
    let output = timeout(PATIENCE, example.output()).await??;
    let printed = String::from_utf8_lossy(&output.stdout);
    let steps = ["offer: RTX 3090", " as example-node-", "SSH-2.0-OpenSSH", "released"];
    assert!(output.status.success() && steps.iter().all(|it| printed.contains(it)), "{output:?}");
    assert_eq!((cloud.vendor.history().len(), cloud.vendor.machines().len()), (1, 0));
    Ok(())
}
