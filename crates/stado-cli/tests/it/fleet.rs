//! Registered hosts and their keys. The tests with a host need root.

use std::fs;

use conformance::isolation::{Machine, Network};
use rustix::process::{Signal, kill_process};
use serde_json::{Value, json};
use stado_tunnel::Key;

use crate::rented::fixture::{BLOCKED_JOB, Fixture, unblock_job};
use crate::support::{Finished, Stado, assert_contains, wait_until};

const AUTHORIZED_KEYS: &str = "/home/owner/.ssh/authorized_keys";

/// A home that has `local` enabled but runs no jobs itself, and a host that it has not contacted
/// yet.
struct FleetFixture {
    stado: Stado,
    host: Machine,
    address: String,
}

impl FleetFixture {
    fn new(network: &Network) -> Self {
        let mut offers = stado_lambda::descriptor().offers.iter();
        let offer = offers.find(|offer| offer.quota_key() == "nvidia-a10").unwrap();
        let host = Machine::standalone(network, offer).unwrap();
        let stado = Stado::new();
        let profile = json!({"providers": ["local"], "local": {"this_host": false}});
        stado.write_profile(&profile.to_string());
        Self { stado, address: format!("{}@{}", Machine::OWNER, host.address()), host }
    }

    fn install(&self, flags: &[&str], input: &str) -> Finished {
        let command = [&["fleet", "key", "install", "box", &self.address], flags].concat();
        self.stado.run_with_input(&command, input)
    }

    fn add(&self, flags: &[&str]) -> Finished {
        self.stado.run(&[&["--json", "fleet", "add", "box", &self.address], flags].concat())
    }

    fn listed(&self) -> Value {
        self.stado.json(&["fleet", "ls"])["hosts"][0].clone()
    }

    fn key(&self) -> Value {
        self.stado.json(&["fleet", "key", "ls"])["keys"][0].clone()
    }

    fn fingerprint(&self) -> String {
        let shown = self.host.run("ssh-keygen -lf /etc/ssh/ssh_host_ed25519_key.pub").unwrap();
        shown.split(' ').nth(1).unwrap().to_owned()
    }

    fn job(&self, batch: &str) -> Value {
        self.stado.json(&["status", batch])["jobs"][0].take()
    }

    fn submit(&self, line: &str) -> String {
        self.stado.json(&["submit", "--", line])["batch"].as_str().unwrap().to_owned()
    }

    fn has_started(&self, batch: &str) -> bool {
        self.stado.run(&["logs", batch]).stdout.contains("started")
    }

    fn wait_for_reason(&self, batch: &str, part: &str) {
        wait_until(&format!("{batch} waits for `{part}`"), || {
            self.job(batch)["waiting"].as_str().is_some_and(|reason| reason.contains(part))
        });
    }

    fn has_stado_processes(&self) -> bool {
        let commands = self.host.run("cat /proc/[0-9]*/cmdline | tr '\\0' ' '").unwrap_or_default();
        commands.contains("stado")
    }
}

impl Drop for FleetFixture {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = fs::read_to_string(self.stado.home().join("coordinator.log"));
            println!("the coordinator's log:\n{}", log.unwrap_or_default());
            println!("the host's: {:?}", self.host.run("cat /home/*/.stado-agent/*/boot.log"));
        }
    }
}

#[track_caller]
fn assert_fails(finished: &Finished, part: &str) {
    assert_eq!(finished.code, Some(1), "{finished:?}");
    assert_contains(&format!("{}{}", finished.stdout, finished.stderr), part);
}

#[test]
fn a_key_is_generated_once_and_only_its_public_half_is_shown() {
    let stado = Stado::new();
    let line = stado.run(&["fleet", "key", "generate", "box"]).success().stdout;
    assert!(line.starts_with("ssh-ed25519 ") && line.ends_with(" stado-box\n"), "{line}");
    let again = stado.run(&["fleet", "key", "generate", "box"]).success();
    assert_eq!(again.stdout, line);
    assert_contains(&again.stderr, "stado fleet key rotate box");
    assert_ne!(
        stado.run(&["fleet", "key", "generate", "other"]).success().stdout[..80],
        line[..80]
    );

    let fingerprint = line.parse::<stado_tunnel::PublicKey>().unwrap().fingerprint();
    let expected = json!({
        "name": "box", "public_key": line.trim(), "fingerprint": fingerprint, "host_fingerprint": null,
    });
    assert_eq!(stado.json(&["fleet", "key", "ls"])["keys"][0], expected);
    stado.json(&["fleet", "key", "rm", "box"]);
    assert_eq!(stado.json(&["fleet", "key", "ls"])["keys"][0]["name"], "other");
}

#[test]
fn a_refused_fleet_command_names_the_fix_and_changes_nothing() {
    let stado = Stado::new();
    for (command, part) in [
        ("add box me@127.0.0.1:1", "`stado fleet key install box me@127.0.0.1:1`"),
        ("key install box me@127.0.0.1:1", "--password-stdin"),
        ("key install box me@127.0.0.1:1 --identity-stdin", "without a passphrase"),
        ("key generate ../box", "cannot name a host"),
        ("key check box", "box is not registered"),
        ("drain box", "no host is registered as `box`"),
        ("rm box", "no host is registered as `box`"),
    ] {
        let args = Vec::from_iter(["fleet"].into_iter().chain(command.split(' ')));
        assert_contains(&stado.refusal(&args, ""), part);
    }
    assert_eq!(stado.json(&["fleet", "ls"]), json!({"hosts": []}));
    assert!(!stado.home().exists());
}

#[test]
fn the_env_store_is_read_and_names_the_variable_that_it_cannot_change() {
    let mut stado = Stado::new();
    stado.write_profile(r#"{"credentials": {"store": "env"}}"#);
    let variable = "HOST_GPU_1_PRIVATE_KEY";
    assert_contains(&stado.refusal(&["fleet", "key", "generate", "gpu-1"], ""), variable);

    let key = Key::from_seed(&[1; 32]);
    stado.env(variable, key.expose().unwrap());
    let listed = &stado.json(&["fleet", "key", "ls"])["keys"][0];
    assert_eq!(
        (&listed["name"], &listed["fingerprint"]),
        (&json!("gpu-1"), &json!(key.fingerprint()))
    );
    for action in ["rotate", "rm"] {
        assert_contains(&stado.refusal(&["fleet", "key", action, "gpu-1"], ""), variable);
    }
}

#[test]
#[ignore = "needs root, unshare, ip and sshd"]
fn a_key_is_installed_only_on_a_trusted_host_and_rotation_keeps_access() {
    let Some(network) = Network::enter().unwrap() else { return };
    let mut fleet = FleetFixture::new(&network);
    fleet.stado.json(&["config", "unset", "providers"]);
    let fingerprint = fleet.fingerprint();
    let password = format!("{}\r\n", Machine::PASSWORD);

    // The caller's own key would log in to the account, and its line has no final line break.
    let personal = Key::from_seed(&[2; 32]);
    let planted = fleet.stado.working_folder().join(".ssh");
    fs::create_dir(&planted).unwrap();
    fs::write(planted.join("id_ed25519"), personal.expose().unwrap()).unwrap();
    let host_key = fleet.host.read("/etc/ssh/ssh_host_ed25519_key.pub").unwrap();
    fs::write(planted.join("known_hosts"), format!("{} {host_key}", fleet.host.address())).unwrap();
    fleet.stado.env("HOME", fleet.stado.working_folder());
    let theirs = personal.public();
    let add_machine =
        format!("mkdir ~owner/.ssh; printf '{theirs}' >{AUTHORIZED_KEYS}; chown -R owner ~owner");
    fleet.host.run(&add_machine).unwrap();

    assert_fails(&fleet.install(&["--password-stdin"], &password), &fingerprint);
    let other = ["--password-stdin", "--yes", "--host-key", &personal.fingerprint()];
    assert_fails(&fleet.install(&other, &password), "nothing was sent");
    assert!(!fleet.host.read("/var/log/sshd.log").unwrap().contains("password"));
    assert_eq!(fleet.key(), Value::Null);

    assert_fails(
        &fleet.install(&["--password-stdin", "--yes"], "wrong"),
        "check the user and the password",
    );
    assert_eq!(fleet.key()["host_fingerprint"], fingerprint);
    assert_fails(&fleet.add(&[]), "run `stado fleet key install box");
    fleet.install(&["--password-stdin"], &password).success();
    fleet.install(&["--identity-stdin"], &personal.expose().unwrap()).success();
    let line = || fleet.key()["public_key"].as_str().unwrap().to_owned();
    assert_eq!(fleet.host.read(AUTHORIZED_KEYS).unwrap(), format!("{theirs}\n{}\n", line()));

    assert_contains(&fleet.add(&[]).success().stderr, "until local is enabled");
    assert_fails(&fleet.stado.run(&["fleet", "key", "rm", "box"]), "`stado fleet rm box`");

    // First the file cannot be written, and then the server does not read it.
    let old = line();
    let rotate = ["fleet", "key", "rotate", "box"];
    fleet.host.run(&format!("sed -i '2s/^/no-X11-forwarding /' {AUTHORIZED_KEYS}")).unwrap();
    let elsewhere = "/etc/ssh/sshd_config.d/elsewhere.conf";
    for (fault, repair) in [
        (format!("chmod 400 {AUTHORIZED_KEYS}"), format!("chmod 600 {AUTHORIZED_KEYS}")),
        (
            format!(
                "cp -p {AUTHORIZED_KEYS} ~owner/keys; echo AuthorizedKeysFile keys >{elsewhere}"
            ),
            format!("rm {elsewhere}"),
        ),
    ] {
        fleet.host.run(&fault).unwrap();
        fleet.host.reboot().unwrap();
        assert_fails(&fleet.stado.run(&rotate), "the old key stays valid");
        assert_eq!(line(), old);
        fleet.stado.json(&["fleet", "key", "check", "box"]);
        fleet.host.run(&repair).unwrap();
    }
    fleet.host.reboot().unwrap();

    let vault = fleet.stado.home().join("vault.age");
    let with_old_key = fs::read(&vault).unwrap();
    fleet.stado.json(&rotate);
    fleet.stado.json(&["fleet", "key", "check", "box"]);
    let expected = format!("{theirs}\nno-X11-forwarding {}\n", line());
    assert_eq!(fleet.host.read(AUTHORIZED_KEYS).unwrap(), expected);
    fs::write(&vault, with_old_key).unwrap();
    assert_fails(&fleet.stado.run(&["fleet", "key", "check", "box"]), "refused the SSH login");

    let removed = fleet.stado.run(&["credentials", "item", "rm", "--role", "host-box"]).success();
    assert_contains(&removed.stderr, "box is registered");
}

#[test]
#[ignore = "needs root, unshare, ip, curl and sshd"]
fn a_host_survives_a_reboot_a_killed_coordinator_and_a_new_host_key() {
    let Some(network) = Network::enter().unwrap() else { return };
    let fleet = FleetFixture::new(&network);
    let stado = &fleet.stado;
    let hostname = fleet.host.run("hostname").unwrap();
    fleet.install(&["--password-stdin", "--yes"], Machine::PASSWORD).success();
    fleet.host.run("touch ~owner/.stado-agent").unwrap();
    assert_contains(&fleet.add(&[]).stdout, "did not come up: its agent cannot be started: mkdir");
    fleet.host.run("rm ~owner/.stado-agent").unwrap();
    let added = fleet.add(&[]).success().json();
    assert_eq!(added["host"]["connected"], true);
    assert_eq!(added["host"]["capacity"]["gpus"][0]["name"], "NVIDIA A10");

    let line = "(id -un; hostname) >$STADO_OUTPUT_DIR/who";
    stado.spawn(&["run", "--vram", "16", "--", line]).finish().success();
    let who = fs::read_to_string(stado.working_folder().join("stado-results/b1/who")).unwrap();
    assert_eq!(who, format!("{}\n{hostname}", Machine::OWNER));

    fleet.host.reboot().unwrap();
    let held = fleet.submit(BLOCKED_JOB);
    wait_until("the rebooted host takes a job", || fleet.has_started(&held));
    assert_fails(&stado.run(&["fleet", "rm", "box"]), "--force");

    let attempts = fleet.job(&held)["attempts"].take();
    kill_process(stado.coordinator_pid().unwrap(), Signal::KILL).unwrap();
    wait_until("the coordinator is gone", || stado.coordinator_pid().is_none());
    assert_eq!(fleet.listed()["connected"], false);
    assert_eq!(stado.coordinator_pid(), None);
    unblock_job(&fleet.host);
    stado.spawn(&["wait", &held]).finish().success();
    assert_eq!(stado.run(&["logs", &held]).stdout, "started\nended\n");
    assert_eq!(fleet.job(&held)["attempts"], attempts);

    stado.json(&["fleet", "drain", "box"]);
    let queued = fleet.submit("true");
    fleet.wait_for_reason(&queued, "drain");
    fleet.host.replace_host_keys().unwrap();
    let fingerprint = fleet.fingerprint();
    wait_until("the coordinator refuses the new host key", || {
        fleet.listed()["trouble"]
            .as_str()
            .is_some_and(|status_note| status_note.contains(&fingerprint))
    });
    stado.json(&["fleet", "drain", "box", "--undo"]);
    fleet.wait_for_reason(&queued, &fingerprint);
    for refused in [
        stado.run(&["ssh", "box", "--", "true"]),
        stado.run(&["fleet", "key", "rotate", "box"]),
        fleet.install(&["--password-stdin", "--yes"], Machine::PASSWORD),
        fleet.add(&["--yes"]),
    ] {
        assert_fails(&refused, &format!("{fingerprint} is not the one on record"));
    }
    fleet.add(&["--host-key", &fingerprint]).success();
    stado.spawn(&["wait", &queued]).finish().success();
    assert_eq!(stado.run(&["ssh", "box", "--", "id -un"]).success().stdout.trim(), Machine::OWNER);

    // The coordinator that removes the host has not connected yet, so it cannot shut down the
    // agent.
    let last = fleet.submit("echo started; sleep 1000");
    wait_until("the last job starts", || fleet.has_started(&last));
    stado.json(&["coordinator", "stop"]);
    assert!(fleet.has_stado_processes());
    let left = stado.json(&["fleet", "rm", "box", "--force"])["left"].take();
    assert_eq!(left["agent_trouble"], Value::Null);
    wait_until("the agent is gone", || !fleet.has_stado_processes());
    let folder = left["folder"].as_str().unwrap().replace('~', "~owner");
    fleet.host.run(&format!("test -x {folder}/stado")).unwrap();
    assert_eq!((fleet.job(&last)["state"].take(), fleet.listed()), (json!("queued"), Value::Null));
    stado.json(&["fleet", "key", "rm", "box"]);
}

#[test]
fn removing_the_credential_of_a_vendor_names_the_machines_that_it_holds() {
    let fixture = Fixture::new();
    fixture.submit("true");
    let machine = fixture.launched(0);
    let role = fixture.descriptor.credential_role();
    let removed = fixture.stado.run(&["credentials", "item", "rm", "--role", &role]).success();
    assert_contains(&removed.stderr, &format!("{} keeps billing", machine.name));
}

/// The simulated host shares this kernel, so its root stands for the coordinator's own account.
#[test]
#[ignore = "needs root, unshare, ip, curl and sshd"]
fn a_users_job_runs_on_a_registered_host_unless_that_account_could_read_the_vault() {
    let Some(network) = Network::enter().unwrap() else { return };
    let mut fleet = FleetFixture::new(&network);
    fleet.stado.env("STADO_COORDINATOR_LISTEN", "127.0.0.1:8443");
    let _coordinator = fleet.stado.spawn(&["coordinator"]);
    wait_until("it runs", || fleet.stado.home().join("stado.sock").exists());
    let mut ana = Stado::new();
    ana.env("STADO_SERVER", "127.0.0.1:8443");
    ana.env("STADO_TOKEN", fleet.stado.run(&["token", "create", "ana"]).success().stdout);
    let key = fleet.stado.run(&["fleet", "key", "generate", "same"]).success().stdout;
    fleet
        .host
        .run(&format!("mkdir -p /root/.ssh; echo '{key}' >>/root/.ssh/authorized_keys"))
        .unwrap();
    fleet.stado.json(&["fleet", "add", "same", &format!("root@{}", fleet.host.address()), "--yes"]);
    assert_fails(
        &ana.run(&["run", "--", "id -un"]),
        "same takes no job that came with a token, since a job there could read",
    );

    fleet.install(&["--password-stdin", "--yes"], Machine::PASSWORD).success();
    fleet.add(&["--owner-only"]).success();
    assert_fails(&ana.run(&["run", "--", "id -un"]), "since it was added with --owner-only");
    fleet.add(&[]).success();
    let run = ana.run(&["run", "--array", "1-6", "--", "id -un"]).success();
    assert_eq!(run.stdout, "owner\n".repeat(6));
}

#[test]
#[ignore = "needs root, unshare, ip, curl and sshd"]
fn a_job_on_a_host_gets_a_login_environment_and_leaves_the_host_unchanged() {
    let Some(network) = Network::enter().unwrap() else { return };
    let mut fleet = FleetFixture::new(&network);
    fleet.address = format!("root@{}", fleet.host.address());
    let key = fleet.stado.run(&["fleet", "key", "generate", "box"]).success().stdout;
    let prepare = format!(
        "echo '{key}' | install -Dm600 /dev/stdin /root/.ssh/authorized_keys
         echo 'echo Welcome; export FROM_PROFILE=yes' >/root/.profile"
    );
    fleet.host.run(&prepare).unwrap();
    let system = || {
        let files = "find /etc /usr/local /var/lib -type f -print0 | sort -z | xargs -0 cksum";
        (fleet.host.run(files).unwrap(), fleet.host.stub_calls().unwrap())
    };
    let before = system();
    fleet.add(&["--host-key", &fleet.fingerprint()]).success();
    let job = fleet.stado.run(&["run", "--", "echo $FROM_PROFILE $USER ${SSH_CONNECTION-none}"]);
    assert_eq!(job.success().stdout, "yes root none\n");
    assert_eq!(system(), before);
}
