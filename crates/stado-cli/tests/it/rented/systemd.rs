//! The user data that adapters send, under the real systemd, cloud-init and sshd.

use conformance::Dialect;
use conformance::isolation::{Network, SystemImage, SystemdMachine};
use rustix::process::Signal;

use super::checkpoints::saved_count;
use super::fixture::Fixture;
use crate::support::{Running, assert_contains, wait_until};

/// Counts in its checkpoint how often it has been stopped.
const JOB: &str = r#"cd "$STADO_CHECKPOINT_DIR"; n=$(cat count 2>/dev/null || echo 0)
    trap 'echo $((n + 1)) >count; exit' TERM
    { env; command -v nvcc conda tool; grep SigIgn /proc/self/status; } >/var/tmp/seen || :
    cat /proc/self/limits >/var/tmp/limits
    echo "started $n"; until [ -e /var/tmp/go ]; do sleep 0.1; done 2>/dev/null
    hostname >"$STADO_OUTPUT_DIR/ran-on""#;

/// Forbids forwarding in each way, and puts a program on `PATH` in each way.
const AWKWARD_IMAGE: &str = r#"
    sed -i '1i DisableForwarding yes' /etc/ssh/sshd_config
    printf 'Match all\n  AllowTcpForwarding no\n' >>/etc/ssh/sshd_config
    echo 'AllowTcpForwarding no' >/etc/ssh/sshd_config.d/00-hardening.conf
    for program in cuda/nvcc conda/conda other/tool; do install -D /bin/true /opt/$program; done
    echo 'PATH=/opt/cuda:$PATH' >/etc/profile.d/cuda.sh
    echo 'PATH=/opt/conda:$PATH' | tee -a /etc/skel/.bashrc >>/root/.bashrc
    printf 'PATH="/opt/other:/usr/sbin:/usr/bin:/sbin:/bin"\nFROM_IMAGE=1\n' >/etc/environment
"#;

/// As on Oracle Linux.
const UNIT_NAMED_SSHD: &str = "
    systemctl -q disable ssh
    sed /^Alias/d /lib/systemd/system/ssh.service >/lib/systemd/system/sshd.service
    rm /lib/systemd/system/ssh.service /etc/init.d/ssh
    systemctl -q enable sshd
";

macro_rules! cases {
    ($($name:ident: $test:ident($vendor:ident, $release:literal),)*) => {$(
        #[test]
        #[ignore = "needs root, systemd-nspawn and the images of .ci/images"]
        fn $name() {
            $test(&conformance::$vendor::DIALECT, $release);
        }
    )*};
}

cases! {
    cloud_config_on_debian_11: a_job_survives(lambda, "bullseye"),
    cloud_config_on_debian_12: a_job_survives(lambda, "bookworm"),
    startup_script_on_debian_11: a_job_survives(crusoe, "bullseye"),
    startup_script_on_debian_12: a_job_survives(crusoe, "bookworm"),
    cloud_config_for_root_on_debian_11: a_job_survives(scaleway, "bullseye"),
    cloud_config_for_root_on_debian_12: a_job_survives(scaleway, "bookworm"),
    write_files_field_on_debian_11: a_job_starts(voltage_park, "bullseye"),
    write_files_field_on_debian_12: a_job_starts(voltage_park, "bookworm"),
    runcmd_field_on_debian_11: a_job_starts(oblivus, "bullseye"),
    runcmd_field_on_debian_12: a_job_starts(oblivus, "bookworm"),
    per_boot_program_on_debian_11: a_shutdown_is_scheduled(aws, "bullseye"),
    per_boot_program_on_debian_12: a_shutdown_is_scheduled(aws, "bookworm"),
    self_stop_on_debian_12: a_stopped_machines_result_is_collected(gcp, "bookworm"),
    selinux_on_debian_12: the_agent_starts_although_its_unit_never_does(lambda, "bookworm"),
}

struct Rented {
    run: Running,
    machine: SystemdMachine,
    fixture: Fixture,
}

impl Rented {
    /// Returns once [`JOB`] runs. It is `None` in the outer run of the test.
    fn start(dialect: &'static Dialect, release: &str, changes: &str) -> Option<Self> {
        Self::abandoned_after(dialect, release, changes, "1h")
    }

    fn abandoned_after(
        dialect: &'static Dialect,
        release: &str,
        changes: &str,
        abandon_after: &str,
    ) -> Option<Self> {
        let network = Network::enter().unwrap()?;
        let fixture = Fixture::of(dialect, None).behind_nat();
        fixture.set("machines.abandon_after", abandon_after);
        let run = fixture.stado.spawn(&["run", "--vram", "24", "--", JOB]);
        let instance = fixture.launched(0);
        wait_until("the vendor has its user data", || fixture.vendor.history()[0].script.is_some());
        let account =
            Some(fixture.descriptor.ssh_user).filter(|it| *it != "root").unwrap_or("debian");
        let image = SystemImage { release, account, changes };
        let machine =
            SystemdMachine::power_on(&network, &image, &fixture.vendor.history()[0]).unwrap();
        fixture.vendor.set_address(&instance.id, machine.address().into());
        let rented = Self { run, machine, fixture };
        rented.wait_for_start(0);
        Some(rented)
    }

    #[track_caller]
    fn wait_for_start(&self, stops: u32) {
        let line = format!("started {stops}\n");
        wait_until(&format!("the job prints {line}"), || self.run.stdout().contains(&line));
    }

    #[track_caller]
    fn run(&self, line: &str) -> String {
        self.machine.run(line).unwrap()
    }
}

impl Drop for Rented {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let logs = "tail -n 30 /var/lib/stado/*.log /var/log/cloud-init-output.log
                journalctl -n 60 --no-pager";
            println!(
                "{}{:?}",
                self.run.stdout(),
                self.machine.run(logs).map(|it| println!("{it}"))
            );
        }
    }
}

fn a_job_survives(dialect: &'static Dialect, release: &str) {
    let rename = if release == "bullseye" { UNIT_NAMED_SSHD } else { "" };
    let Some(rented) = Rented::start(dialect, release, &[AWKWARD_IMAGE, rename].concat()) else {
        return;
    };
    check_environment(&rented);
    assert_eq!(rented.run("systemctl is-active stado-agent"), "active\n");
    assert_eq!(rented.run("systemctl is-active apt-daily-upgrade.timer || :"), "inactive\n");

    let agent = rented.run("cat /var/lib/stado/agent.lock");
    // needrestart can die of a broken pipe to its notifiers, once it has done its work.
    let restarts = rented.run(
        "libc=$(realpath /lib/*/libc.so.6); cp $libc $libc.new; mv $libc.new $libc
         needrestart -l -r a 2>&1 || :",
    );
    assert_contains(restarts.split_once("deferred").unwrap().1, "stado-agent.service");
    assert_eq!(rented.run("cat /var/lib/stado/agent.lock"), agent);
    assert_eq!(rented.run.stdout(), "started 0\n");

    rented.run("systemctl restart stado-agent");
    rented.wait_for_start(1);
    // The command can be ended before it returns.
    let _ = rented.machine.run("systemctl reboot");
    rented.wait_for_start(2);
    check_environment(&rented);
    assert_eq!(rented.fixture.vendor.history().len(), 1, "a second machine was rented");

    let _ = rented.machine.run("shutdown -h now");
    wait_until("the machine is off", || !rented.machine.is_on());
    assert_eq!(saved_count(&rented.fixture).as_deref(), Some("3\n"));
}

fn a_job_starts(dialect: &'static Dialect, release: &str) {
    let Some(rented) = Rented::start(dialect, release, AWKWARD_IMAGE) else { return };
    assert_eq!(rented.run("systemctl is-active stado-agent"), "active\n");
}

fn a_shutdown_is_scheduled(dialect: &'static Dialect, release: &str) {
    let Some(rented) = Rented::start(dialect, release, AWKWARD_IMAGE) else { return };
    assert_contains(&rented.run("cat /run/systemd/shutdown/scheduled"), "MODE=poweroff");
}

fn a_stopped_machines_result_is_collected(dialect: &'static Dialect, release: &str) {
    let Some(mut rented) = Rented::abandoned_after(dialect, release, "", "20s") else { return };
    rented.run.signal(Signal::KILL);
    rented.fixture.kill_coordinator();
    rented.run("touch /var/tmp/go");
    wait_until("the machine powers itself off", || !rented.machine.is_on());
    let (fixture, instance) = (&rented.fixture, rented.fixture.vendor.history().remove(0));
    fixture.vendor.halt(&instance.id);

    fixture.set("machines.abandon_after", "1h");
    let wait = fixture.stado.spawn(&["wait", "b1"]);
    wait_until("it is started again", || fixture.vendor.history()[0].restarts == 1);
    rented.machine.power_on_again().unwrap();
    fixture.vendor.set_address(&instance.id, rented.machine.address().into());
    wait.finish().success();
    fixture.stado.run(&["results", "b1", "fetched"]).success();
    let ran_on = std::fs::read_to_string(fixture.stado.working_folder().join("fetched/ran-on"));
    assert_eq!(ran_on.unwrap().trim(), instance.name);
    assert_eq!(
        (fixture.job("b1")["attempts"].as_u64(), fixture.vendor.history().len()),
        (Some(1), 1)
    );
    fixture.set("machines.idle_timeout", "1s");
    fixture.wait_until_all_released();
}

fn check_environment(rented: &Rented) {
    let seen = format!("\n{}", rented.run("cat /var/tmp/seen"));
    for line in [
        "/opt/cuda/nvcc",
        "/opt/conda/conda",
        "/opt/other/tool",
        "FROM_IMAGE=1",
        "HOME=/root",
        "USER=root",
        "LOGNAME=root",
        "SHELL=/bin/bash",
    ] {
        assert_contains(&seen, &format!("\n{line}\n"));
    }
    // The C library keeps the signals from 32 on for itself.
    let ignored = u64::from_str_radix(seen.split_once("SigIgn:").unwrap().1.trim(), 16).unwrap();
    assert_eq!(ignored % (1 << 31), 0);
    for leak in ["INVOCATION_ID", "JOURNAL_STREAM", "SYSTEMD_EXEC_PID", "STADO_WORKER"] {
        assert!(!seen.contains(leak), "{seen}");
    }
    // A nested sandbox does not let even root raise a hard limit.
    let limits = rented.run("grep -E 'open files|locked memory' /var/tmp/limits");
    for limit in limits.lines() {
        let words = Vec::from_iter(limit.split_whitespace());
        assert!(words[3] == words[4] || words[3] == "1048576", "{limit}");
    }
}

/// As where a security policy lets systemd accept the unit and not run it.
fn the_agent_starts_although_its_unit_never_does(dialect: &'static Dialect, release: &str) {
    let changes = "mkdir /etc/systemd/system/stado-agent.service.d
        printf '[Service]\\nInaccessiblePaths=/var/lib/stado\\n' >$_/policy.conf";
    let Some(rented) = Rented::start(dialect, release, changes) else { return };
    assert_ne!(rented.run("systemctl is-active stado-agent || :"), "active\n");
}
