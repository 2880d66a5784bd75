//! What is done to a rented machine before its first job, and what `run` says meanwhile.

use std::net::Ipv4Addr;

use conformance::isolation::{Machine, Network};

use super::fixture::{DEFAULT_VENDOR, Fixture};
use crate::support::{assert_contains, wait_until};

/// An image whose Python lacks `venv` until apt-get has run, and whose disk is not grown.
const BARE_IMAGE: &str = r#"
    mv /usr/lib/python3.*/ensurepip /var/lib/ensurepip
    install /dev/stdin /usr/bin/apt-get <<'END'
#!/bin/sh
case $* in *install*python3-venv) sleep 2; mv /var/lib/ensurepip /usr/lib/python3/dist-packages; esac
END
    printf '#!/bin/sh\necho "$@" >/var/tmp/grown\n' | install -D /dev/stdin /usr/libexec/oci-growfs
"#;

#[test]
#[ignore = "needs root, unshare, ip, curl, sshd and /usr/bin/python3"]
fn the_disk_is_grown_a_restricted_key_replaced_and_a_setup_waits_for_venv() {
    let Some(network) = Network::enter().unwrap() else { return };
    let fixture = Fixture::of(DEFAULT_VENDOR, None).behind_nat();
    let setup = "/usr/bin/python3 -c 'import ensurepip'";
    let run =
        fixture.stado.spawn(&["run", "--vram", "24", "--setup", setup, "--", "cat /var/tmp/grown"]);
    let instance = fixture.launched(0);
    let script = instance.script.as_ref().unwrap();
    let key = script.split_once("key='").unwrap().1.split('\'').next().unwrap();
    let machine = Machine::standalone(&network, &instance.offer).unwrap();
    machine.run(BARE_IMAGE).unwrap();
    let keys = "/home/ubuntu/.ssh/authorized_keys";
    machine.run(&format!("echo 'restrict {key}' | install -Dm600 /dev/stdin {keys}")).unwrap();
    machine.run(&format!("sh <<'SCRIPT'\n{script}\nSCRIPT")).unwrap();
    fixture.vendor.set_address(&instance.id, machine.address().into());
    assert_eq!(run.finish().success().stdout, "-y\n");
    assert_eq!(fixture.job("b1")["attempts"], 1);
}

#[test]
#[ignore = "needs root, unshare and ip"]
fn run_says_why_a_machine_cannot_be_reached_and_why_its_boot_failed() {
    let Some(_network) = Network::enter().unwrap() else { return };
    let fixture = Fixture::of(DEFAULT_VENDOR, None).behind_nat();
    let run = fixture.stado.spawn(&["run", "--vram", "24", "--", "true"]);
    let first = fixture.launched(0);
    // Nothing listens on this network's own port 22.
    fixture.vendor.set_address(&first.id, Ipv4Addr::LOCALHOST.into());
    let mut note = String::new();
    wait_until("status has a note", || {
        let machines = fixture.stado.json(&["status"])["machines"].take();
        machines[0]["trouble"].as_str().map(|it| it.clone_into(&mut note)).is_some()
    });
    wait_until("run prints that note", || {
        run.stderr().contains(&format!("{}: {note}", first.name))
    });

    fixture.set("machines.boot_timeout", "2s");
    let failure = format!("{} failed to boot", first.name);
    wait_until("run tells of the first failed boot", || run.stderr().contains(&failure));
    assert_contains(&fixture.stado.run(&["status", "b1"]).success().stdout, "failed to boot");
    assert_eq!(run.stderr().matches(&failure).count(), 1);
}
