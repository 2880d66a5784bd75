//! Jobs from behind NAT at the vendors whose containers can end themselves.

use std::net::{TcpListener, TcpStream};

use conformance::isolation::{Machine, Network, image};
use conformance::own_key;
use serde_json::json;
use stado_sim::Instance;

use super::fixture::Fixture;
use crate::support::{assert_contains, wait_until};

fn at_each_vendor(test: impl Fn(&Fixture)) {
    let Some(network) = Network::enter().unwrap() else { return };
    for dialect in [&conformance::runpod::DIALECT, &conformance::vast_rental::DIALECT] {
        println!("at {}", (dialect.descriptor)().id);
        test(&Fixture::of(dialect, Some(&network)).behind_nat());
    }
}

/// Puts a curl wrapper first on the machine's PATH. It refuses the machine's key as an argument,
/// and redirects the vendor's host to the dialect. The machine has no route to anything else.
fn redirect_curl_to_simulator(fixture: &Fixture, machine: &Machine) {
    let listener = TcpListener::bind((Network::ADDRESS, 0)).unwrap();
    let relay = listener.local_addr().unwrap();
    let dialect = fixture.server.endpoint().replace("http://", "");
    std::thread::spawn(move || {
        for near in listener.incoming().flatten() {
            let Ok(far) = TcpStream::connect(&dialect) else { return };
            let back = (far.try_clone().unwrap(), near.try_clone().unwrap());
            for (mut from, mut to) in [(near, far), back] {
                std::thread::spawn(move || std::io::copy(&mut from, &mut to));
            }
        }
    });
    let key = own_key(&machine.instance().id);
    let curl = format!(
        r#"#!/bin/bash
        if [[ $* == *{key}* ]]; then exit 1; fi
        set -- "${{@/#https:\/\/api.runpod.io/http://{relay}}}"
        exec /usr/bin/curl "${{@/#https:\/\/console.vast.ai/http://{relay}}}""#
    );
    machine.run(&format!("install /dev/stdin /usr/local/bin/curl <<'END'\n{curl}\nEND")).unwrap();
}

#[test]
#[ignore = "needs root, unshare, ip, OpenSSH and curl"]
fn an_abandoned_container_releases_itself_with_its_own_key() {
    at_each_vendor(|fixture| {
        fixture.set("machines.abandon_after", "15s");
        fixture.stado.spawn(&["run", "--vram", "24", "--", "true"]).finish().success();
        let machine = fixture.machine(0);
        redirect_curl_to_simulator(fixture, &machine);
        fixture.stado.json(&["coordinator", "stop"]);
        assert_eq!(fixture.billed().len(), 1);
        fixture.wait_until_nothing_is_billed();
    });
}

#[test]
#[ignore = "needs root, unshare, ip, OpenSSH and curl"]
fn a_container_whose_coordinator_left_before_it_booted_releases_itself_without_an_agent() {
    at_each_vendor(|fixture| {
        fixture.set("machines.abandon_after", "1s");
        fixture.set("machines.boot_timeout", "10s");
        fixture.vendor.set_boot_delay(std::time::Duration::from_secs(3));
        fixture.submit("true");
        wait_until("it is launched", || fixture.billed().len() == 1);
        fixture.stado.json(&["coordinator", "stop"]);
        let machine = fixture.machine(0);
        redirect_curl_to_simulator(fixture, &machine);
        assert_eq!(fixture.billed().len(), 1);
        fixture.wait_until_nothing_is_billed();
    });
}

#[test]
#[ignore = "needs root, unshare, ip, OpenSSH and curl"]
fn a_container_job_gets_the_vendors_worker_name_and_never_the_machines_key() {
    at_each_vendor(|fixture| {
        let run = fixture.stado.spawn(&["run", "--vram", "24", "--", "env"]).finish().success();
        let machine = fixture.machine(0);
        let Instance { id, name, .. } = machine.instance();
        let (id_variable, worker) = match fixture.descriptor.id {
            "runpod" => ("RUNPOD_POD_ID", id),
            _ => ("CONTAINER_ID", name),
        };
        let agents = "cat $(grep -ls '^Name:.stado' /proc/[0-9]*/status | sed s/status/environ/)";
        let agent = machine.run(agents).unwrap();
        assert_contains(&agent, &format!("STADO_WORKER_NAME={worker}\0"));
        assert_contains(&agent, &own_key(id));
        assert_contains(&run.stdout, &format!("{id_variable}={id}\n"));
        assert!(!run.stdout.contains(&own_key(id)), "{}", run.stdout);
    });
}

#[test]
#[ignore = "needs root, unshare, ip, OpenSSH and curl"]
fn a_jobs_image_and_the_login_of_its_registry_reach_the_vendor() {
    at_each_vendor(|fixture| {
        let put = ["credentials", "item", "put", "--role", "registry-ghcr.io", "--type", "login"];
        let login = json!({"username": "puller", "password": "pull-token"});
        fixture.stado.run_with_input(&put, &login.to_string()).success();
        let flags = ["run", "--vram", "24", "--rm", "--image", "ghcr.io/team/app:1", "--", "true"];
        fixture.stado.spawn(&flags).finish().success();

        let container = fixture.vendor.history().remove(0).container.unwrap();
        assert_eq!(container.image, "ghcr.io/team/app:1");
        assert_eq!(container.login, Some(("puller".into(), "pull-token".into())));
        let exchanges = fixture.server.exchanges();
        let on_logins = |status| {
            exchanges
                .iter()
                .filter(|it| it.path.contains("registries") && it.status == status)
                .count()
        };
        assert_eq!(on_logins(201), on_logins(204), "each stored login is deleted");
    });
}

#[test]
#[ignore = "needs root, unshare, ip, OpenSSH, curl and websockify"]
fn an_image_without_the_tools_fails_fast_with_the_reason_and_is_released() {
    at_each_vendor(|fixture| {
        fixture.set(&format!("{}.image", fixture.descriptor.id), image::NO_TOOLS);
        fixture.submit("true");
        let machine = fixture.machine(0);
        wait_until("it is released", || !machine.is_on());
        let shown = fixture.stado.json(&["instances", "show", &machine.instance().name]);
        let reason = shown["record"]["release_reason"].as_str().unwrap();
        assert_contains(reason, "the image lacks openssh-server curl and has no apt-get");
    });
}
