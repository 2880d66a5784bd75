//! A machine runs the script that the adapter sent, and the host does not notice.

use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use conformance::isolation::{Machine, Machines, Network};
use conformance::{Server, wait_for};
use stado_core::GpuCloud;
use stado_core::gpu_cloud::MachineRef;
use stado_lambda::Lambda;

use crate::lambda::{KEY, adapter, launch, vendor};

const DAEMON: &str = "#!/bin/bash\nsetsid --fork bash -c 'exec -a test-daemon sleep 9999'\n";

struct Cloud {
    lambda: Lambda,
    machines: Machines,
    _server: Server,
}

impl Cloud {
    fn enter() -> Result<Option<Self>> {
        let Some(network) = Network::enter()? else { return Ok(None) };
        let (vendor, _) = vendor();
        let server = conformance::lambda::serve(&vendor)?;
        let (lambda, machines) =
            (adapter(&server, KEY, |_| {}), Machines::start(&network, &vendor));
        Ok(Some(Self { lambda, machines, _server: server }))
    }

    async fn boot(&self, index: usize, kind: &str, script: &str) -> Result<Arc<Machine>> {
        launch(&self.lambda, kind, script).await?;
        let machine = self.machines.nth(index)?;
        machine.wait_for_script()?;
        Ok(machine)
    }
}

/// How many daemons of [`DAEMON`] run. The test sees the processes of all its machines.
fn daemons() -> Result<usize> {
    let processes = std::fs::read_dir("/proc")?.flatten();
    let commands =
        processes.filter_map(|process| std::fs::read(process.path().join("cmdline")).ok());
    Ok(commands.filter(|command| command.starts_with(b"test-daemon\0")).count())
}

fn wait_for_daemons(count: usize) -> Result<()> {
    wait_for("the daemons", || Ok((daemons()? == count).then_some(())))
}

fn reaches(machine: &Machine, address: Ipv4Addr, listener: &TcpListener) -> bool {
    let port = listener.local_addr().unwrap().port();
    machine.run(&format!("timeout 3 bash -c ': </dev/tcp/{address}/{port}'")).is_ok()
}

#[tokio::test]
#[ignore = "needs root, unshare, ip, curl and /usr/bin/python3"]
async fn a_script_acts_as_root_on_its_machine_and_leaves_the_host_as_it_was() -> Result<()> {
    let Some(cloud) = Cloud::enter()? else { return Ok(()) };
    let host = || {
        ["/proc/sys/kernel/hostname", "/etc/hostname", "/etc/passwd", "/usr/sbin/shutdown"]
            .map(|path| std::fs::read(path).ok())
    };
    let (before, private) = (host(), tempfile::NamedTempFile::new()?);
    // Only once the machine is known to be apart is it given anything to change.
    let machine = cloud.boot(0, "gpu_2x_a6000", "#!/bin/bash\nid -u\n").await?;
    assert_eq!(machine.wait_for_script()?, "0\n");
    assert!(machine.read(&private.path().to_string_lossy()).is_err());
    assert!(machine.read("/usr/sbin/shutdown")?.contains("stub-calls.log"));
    let gpus = "nvidia-smi --query-gpu=index,name,memory.total,memory.free,utilization.gpu --format=csv,noheader,nounits";
    assert_eq!(
        machine.run(gpus)?,
        "0, NVIDIA RTX A6000 48GB, 46202, 45277, 0\n1, NVIDIA RTX A6000 48GB, 46202, 45277, 0\n"
    );

    let script = "#!/bin/bash -e
        hostname rented; echo rented >/etc/hostname; echo '# rented' >>/etc/passwd
        touch /etc/rented /usr/local/bin/rented /usr/bin/rented /var/lib/rented /root/rented
        systemctl enable rented; /sbin/shutdown -h now
        curl --version >/dev/null; python3 -c 'import os; print(os.uname().nodename)'";
    let machine = cloud.boot(1, "gpu_1x_a10", script).await?;
    assert_eq!(machine.wait_for_script()?, "rented\n");
    assert_eq!(machine.stub_calls()?, "systemctl enable rented\nshutdown -h now\n");
    assert!(machine.run("test -w /proc/sys/vm/swappiness").is_err());
    assert_eq!(host(), before);
    for folder in ["/etc", "/usr/local/bin", "/usr/bin", "/var/lib", "/root"] {
        assert!(!Path::new(folder).join("rented").exists(), "{folder}");
    }
    assert_eq!(cloud.machines.nth(0)?.run("hostname")?, "unnamed\n");
    Ok(())
}

#[tokio::test]
#[ignore = "needs root, unshare, ip and /usr/bin/python3"]
async fn a_machine_reaches_the_bridge_address_alone_and_only_while_its_link_is_whole() -> Result<()>
{
    let Some(cloud) = Cloud::enter()? else { return Ok(()) };
    let script = "#!/bin/bash\nsetsid --fork python3 -m http.server 8000\n";
    let machine = cloud.boot(0, "gpu_1x_a10", script).await?;
    let on_loopback = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let on_bridge = TcpListener::bind((Network::ADDRESS, 0))?;
    assert!(reaches(&machine, Network::ADDRESS, &on_bridge));
    assert!(!reaches(&machine, Ipv4Addr::LOCALHOST, &on_loopback));

    let reported = cloud.lambda.list().await?.remove(0).ssh.unwrap().host;
    assert_eq!(reported, machine.address().to_string());
    wait_for("the machine's server", || Ok(TcpStream::connect((&*reported, 8000)).ok()))?;

    machine.cut_link()?;
    assert!(!reaches(&machine, Network::ADDRESS, &on_bridge));
    machine.restore_link()?;
    wait_for("the link", || Ok(reaches(&machine, Network::ADDRESS, &on_bridge).then_some(())))
}

#[tokio::test]
#[ignore = "needs root, unshare and ip"]
async fn a_reboot_ends_the_processes_and_keeps_the_disk_and_the_address() -> Result<()> {
    let Some(cloud) = Cloud::enter()? else { return Ok(()) };
    let machine = cloud.boot(0, "gpu_1x_a10", DAEMON).await?;
    wait_for_daemons(1)?;
    machine.run("echo kept | tee /var/lib/state /etc/hostname /run/state")?;
    machine.reboot()?;
    assert_eq!(daemons()?, 0);
    assert_eq!(
        machine.run("cat /var/lib/state; hostname; ls /run")?,
        "kept\nkept\nsshd\nsshd.pid\n"
    );
    assert!(reaches(&machine, Network::ADDRESS, &TcpListener::bind((Network::ADDRESS, 0))?));
    Ok(())
}

#[tokio::test]
#[ignore = "needs root, unshare and ip"]
async fn a_machine_ends_with_its_release_or_when_the_test_drops_it() -> Result<()> {
    let Some(cloud) = Cloud::enter()? else { return Ok(()) };
    let released = cloud.boot(0, "gpu_1x_a10", DAEMON).await?;
    let dropped = cloud.boot(1, "gpu_1x_a10", DAEMON).await?;
    wait_for_daemons(2)?;
    cloud.lambda.release(&MachineRef::new(&released.instance().id)).await?;
    wait_for("the power to go off", || Ok((!released.is_on()).then_some(())))?;
    assert_eq!((daemons()?, dropped.is_on()), (1, true));
    drop(cloud);
    assert_eq!(daemons()?, 0);
    Ok(())
}
