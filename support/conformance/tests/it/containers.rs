//! The script that containers start with, on each kind of image, and OpenSSH's client against the
//! servers of containers and of virtual machines.

use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Output, Stdio};
use std::sync::Arc;

use anyhow::Result;
use conformance::isolation::{Machine, Machines, Network, image};
use conformance::wait_for;
use stado_core::Offer;
use stado_core::container::{self, Entrance};
use stado_core::gpu_cloud::LaunchRequest;
use stado_sim::{Container, Order, SystemClock, Vendor};
use tempfile::TempDir;

struct Cloud {
    vendor: Vendor,
    machines: Machines,
    network: Network,
    keys: TempDir,
}

impl Cloud {
    fn enter() -> Result<Option<Self>> {
        let Some(network) = Network::enter()? else { return Ok(None) };
        let vendor = Vendor::new(vec![Offer::cpu("small")], SystemClock);
        vendor.add_key("key", "ours");
        let keys = tempfile::tempdir()?;
        for name in ["right", "wrong"] {
            let mut keygen = Command::new("ssh-keygen");
            keygen.args(["-q", "-t", "ed25519", "-N", "", "-f"]).arg(keys.path().join(name));
            assert!(keygen.status()?.success());
        }
        let askpass = keys.path().join("askpass");
        std::fs::write(&askpass, format!("#!/bin/sh\necho {}\n", Machine::PASSWORD))?;
        std::fs::set_permissions(askpass, PermissionsExt::from_mode(0o700))?;
        Ok(Some(Self { machines: Machines::start(&network, &vendor), vendor, network, keys }))
    }

    fn public_key(&self) -> String {
        std::fs::read_to_string(self.keys.path().join("right.pub")).unwrap().trim().to_owned()
    }

    async fn launch(&self, container: Option<Container>) -> Result<Arc<Machine>> {
        let mut order = Order::new("worker", "small");
        order.container = container;
        self.vendor.api("key").launch(order).await.unwrap();
        self.machines.nth(self.vendor.history().len() - 1)
    }

    async fn boot(&self, image: &str, script: &str) -> Result<Arc<Machine>> {
        let mut request = LaunchRequest::new("worker", Offer::cpu("small"));
        (request.ssh_public_key, request.script) = (Some(self.public_key()), Some(script.into()));
        let command = shell(&container::script(&request, Entrance::Tcp));
        self.launch(Some(Container::new(image, command))).await
    }

    fn wait_for_log(&self, machine: &Machine, wanted: impl Fn(&str) -> bool) -> Result<String> {
        wait_for("a line in the log", || {
            let mut instances = self.vendor.history().into_iter();
            let log = instances.find(|it| it.id == machine.instance().id).unwrap().log;
            Ok(wanted(&log).then_some(log))
        })
    }

    /// Runs `id -un` by SSH with the named key, or else with the owner's password.
    fn ssh(&self, machine: &Machine, user: &str, key: Option<&str>) -> Output {
        let mut ssh = Command::new("ssh");
        ssh.current_dir(&self.keys).env_clear().stdin(Stdio::null());
        ssh.env("SSH_ASKPASS", "./askpass").env("SSH_ASKPASS_REQUIRE", "force");
        ssh.args(["-F/dev/null", "-oUserKnownHostsFile=known", "-oNumberOfPasswordPrompts=1"]);
        ssh.args(["-oStrictHostKeyChecking=accept-new", "-oConnectionAttempts=60"]);
        match key {
            Some(key) => ssh.args(["-oBatchMode=yes", "-oIdentitiesOnly=yes", "-i", key]),
            None => ssh.arg("-oPubkeyAuthentication=no"),
        };
        ssh.arg(format!("{user}@{}", machine.address())).arg("id -un").output().unwrap()
    }

    #[track_caller]
    fn logs_in(&self, machine: &Machine, user: &str, key: Option<&str>) {
        let output = self.ssh(machine, user, key);
        assert_eq!(String::from_utf8_lossy(&output.stdout), format!("{user}\n"), "{output:?}");
    }

    #[track_caller]
    fn is_refused(&self, machine: &Machine, user: &str, key: Option<&str>, reason: &str) {
        let output = self.ssh(machine, user, key);
        assert!(String::from_utf8_lossy(&output.stderr).contains(reason), "{output:?}");
    }
}

fn shell(script: &str) -> Vec<String> {
    ["sh", "-c", script].map(String::from).into()
}

#[tokio::test]
#[ignore = "needs root, unshare, ip, OpenSSH and curl"]
async fn an_image_with_the_tools_admits_the_requests_key_and_nothing_else() -> Result<()> {
    let Some(cloud) = Cloud::enter()? else { return Ok(()) };
    let machine = cloud.boot(image::WITH_TOOLS, "echo \"it's\" running").await?;
    cloud.wait_for_log(&machine, |log| log.contains("it's running\n"))?;
    cloud.logs_in(&machine, "root", Some("right"));

    let wrong = std::fs::read_to_string(cloud.keys.path().join("wrong.pub"))?;
    machine.run(&format!("mkdir /root/.ssh; echo '{wrong}' >/root/.ssh/authorized_keys"))?;
    machine.run(&format!("echo root:{} | chpasswd --crypt-method SHA512", Machine::PASSWORD))?;
    cloud.is_refused(&machine, "root", Some("wrong"), "Permission denied (publickey)");
    cloud.is_refused(&machine, "root", None, "Permission denied (publickey)");

    machine.reboot()?;
    cloud.wait_for_log(&machine, |log| log.matches("it's running\n").count() == 2)?;
    cloud.logs_in(&machine, "root", Some("right"));
    Ok(())
}

#[tokio::test]
#[ignore = "needs root, unshare, ip, OpenSSH and curl"]
async fn a_packed_script_runs_without_the_variables_that_carried_it() -> Result<()> {
    let Some(cloud) = Cloud::enter()? else { return Ok(()) };
    let mut request = LaunchRequest::new("worker", Offer::cpu("small"));
    request.script = Some("echo \"packed variables: $(env | grep -c STADO_BOOT).\"".into());
    let packed = container::PackedScript::new(stado_runpod::descriptor(), &request, Entrance::Tcp)?;
    let mut container = Container::new(image::WITH_TOOLS, shell(&packed.command));
    container.environment = packed.variables;
    let machine = cloud.launch(Some(container)).await?;
    let log = cloud.wait_for_log(&machine, |log| log.contains("packed variables"))?;
    assert!(log.contains("packed variables: 0."), "{log}");
    Ok(())
}

#[tokio::test]
#[ignore = "needs root, unshare, ip, OpenSSH, curl and websockify"]
async fn a_debian_image_installs_the_tools_and_outwaits_the_lock() -> Result<()> {
    let Some(cloud) = Cloud::enter()? else { return Ok(()) };
    for (image, calls) in [(image::DEBIAN, 2), (image::DEBIAN_LOCKED, 4)] {
        let machine = cloud.boot(image, "curl --version").await?;
        cloud.wait_for_log(&machine, |log| log.contains("libcurl"))?;
        cloud.logs_in(&machine, "root", Some("right"));
        assert_eq!(machine.stub_calls()?.lines().count(), calls);
        assert!(machine.run("command -v websockify").is_err());
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs root, unshare, ip, OpenSSH, curl and websockify"]
async fn a_container_that_cannot_boot_says_why_in_its_log() -> Result<()> {
    let Some(cloud) = Cloud::enter()? else { return Ok(()) };
    for (image, reason) in [
        (image::NO_TOOLS, "the image lacks openssh-server curl and has no apt-get"),
        (image::NOT_ROOT, "the image does not run as root"),
        (image::WITH_TOOLS, "the startup script failed"),
    ] {
        let machine = cloud.boot(image, "printf unfinished; exit 3").await?;
        let log = cloud.wait_for_log(&machine, |log| log.contains("stado-boot-failed"))?;
        assert!(container::failure_in(&log).is_some_and(|it| it.starts_with(reason)), "{log}");
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs root, unshare, ip and OpenSSH"]
async fn a_container_has_its_variables_and_is_started_again_when_it_exits() -> Result<()> {
    let Some(cloud) = Cloud::enter()? else { return Ok(()) };
    let script = "hostname other 2>/dev/null || ls /run/sshd 2>/dev/null || echo \"$POD\"";
    let mut container = Container::new(image::WITH_TOOLS, shell(script));
    container.environment.insert("POD".into(), format!("pod {}", Container::ID));
    let machine = cloud.launch(Some(container)).await?;
    let log = cloud.wait_for_log(&machine, |log| log.lines().count() >= 2)?;
    assert!(log.starts_with("pod i-0001\npod i-0001\n"), "{log}");
    Ok(())
}

#[tokio::test]
#[ignore = "needs root, unshare, ip and OpenSSH"]
async fn a_virtual_machine_takes_key_logins_also_after_a_reboot() -> Result<()> {
    let Some(cloud) = Cloud::enter()? else { return Ok(()) };
    let machine = cloud.launch(None).await?;
    cloud.is_refused(&machine, "ubuntu", Some("right"), "Permission denied (publickey)");
    let key = cloud.public_key();
    machine.run(&format!(
        "for home in ~ ~ubuntu; do mkdir $home/.ssh; echo {key} >$home/.ssh/authorized_keys; done"
    ))?;
    cloud.logs_in(&machine, "ubuntu", Some("right"));
    machine.reboot()?;
    cloud.logs_in(&machine, "root", Some("right"));
    Ok(())
}

#[test]
#[ignore = "needs root, unshare, ip and OpenSSH"]
fn a_standalone_machine_takes_its_owners_password_and_can_change_its_host_keys() -> Result<()> {
    let Some(cloud) = Cloud::enter()? else { return Ok(()) };
    let machine = Machine::standalone(&cloud.network, &Offer::cpu("small"))?;
    cloud.logs_in(&machine, Machine::OWNER, None);
    machine.replace_host_keys()?;
    cloud.is_refused(&machine, Machine::OWNER, None, "Host key verification failed");
    Ok(())
}
