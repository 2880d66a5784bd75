//! Machines at the three large clouds, where launches and releases take time and machines can be
//! preempted.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use conformance::isolation::Network;
use conformance::{Dialect, aws, azure, gcp};
use serde_json::json;
use stado_sim::{Operation, Status};

use super::fixture::{BLOCKED_JOB, Fixture, KEY, unblock_job};
use crate::support::{assert_contains, wait_until};

pub const CLOUDS: [&Dialect; 3] = [&gcp::DIALECT, &azure::DIALECT, &aws::DIALECT];

fn at_each_cloud(test: impl Fn(Fixture)) {
    let Some(network) = Network::enter().unwrap() else { return };
    for dialect in CLOUDS {
        println!("at {}", (dialect.descriptor)().id);
        test(Fixture::of(dialect, Some(&network)).behind_nat());
    }
}

#[test]
#[ignore = "needs root, unshare, ip, curl and sshd"]
fn a_preempted_job_finishes_on_another_machine() {
    at_each_cloud(|fixture| {
        let run =
            fixture.stado.spawn(&["run", "--vram", "24", "--spot", "--rm", "--", BLOCKED_JOB]);
        wait_until("the job starts", || run.stdout() == "started\n");
        fixture.set("machines.agent_timeout", "3s");
        fixture.vendor.preempt(&fixture.machine(0).instance().id);
        unblock_job(&fixture.machine(1));

        let run = run.finish().success();
        assert_eq!(run.stdout, "started\nstarted\nended\n");
        assert_contains(&run.stderr, "attempt 1 was lost: Spot preempted");
        assert_eq!(Vec::from_iter(fixture.vendor.history().iter().map(|it| it.spot)), [true, true]);
        fixture.wait_until_all_released();
    });
}

#[test]
#[ignore = "needs root, unshare, ip, curl and sshd"]
fn the_job_of_a_stopped_machine_is_requeued_with_the_clouds_state() {
    at_each_cloud(|fixture| {
        let run = fixture.start(BLOCKED_JOB);
        let stopped = fixture.machine(0).instance().id.clone();
        fixture.vendor.stop(&stopped);
        let word = if fixture.descriptor.id == "gcp" { "TERMINATED" } else { "stopped" };
        wait_until("the job is requeued", || run.stderr().contains("attempt 1 was lost"));
        assert_contains(&run.stderr(), &format!("instance gone (lifecycle={word})"));
        wait_until("it is deleted", || !fixture.billed().contains(&stopped));
    });
}

#[test]
#[ignore = "needs root, unshare, ip, curl and sshd"]
fn a_machine_not_yet_listed_is_rented_once_despite_coordinator_restarts() {
    at_each_cloud(|fixture| {
        let slow = Duration::from_secs(4);
        fixture.vendor.set_read_lag(slow);
        fixture.vendor.set_boot_delay(slow);
        fixture.vendor.set_release_delay(slow);
        fixture.set("machines.idle_timeout", "0");
        let batch = fixture.submit("echo ran");
        fixture.launched(0);
        fixture.kill_coordinator();
        fixture.stado.spawn(&["wait", &batch]).finish().success();
        assert_eq!(fixture.stado.run(&["logs", &batch]).stdout, "ran\n");

        wait_until("its deletion begins", || fixture.vendor.history()[0].status == Status::Ending);
        fixture.kill_coordinator();
        let _coordinator = fixture.stado.spawn(&["coordinator"]);
        fixture.wait_until_all_released();
        assert_eq!(
            (fixture.vendor.call_count(Operation::Launch), fixture.vendor.history().len()),
            (1, 1)
        );
    });
}

#[test]
fn every_zone_is_tried_before_the_next_rung() {
    for dialect in CLOUDS {
        let fixture = Fixture::of(dialect, None);
        let [first, next, ..] = fixture.rungs()[..] else {
            unreachable!("the ladder has two rungs")
        };
        fixture.vendor.set_stock(&first.instance_type, 0);
        fixture.allow(next);
        fixture.submit("true");
        let is_rented = || {
            fixture.vendor.machines().iter().any(|it| it.offer.instance_type == next.instance_type)
        };
        wait_until("the next rung is rented", is_rented);
        let launches = fixture.server.exchanges().into_iter().filter(|exchange| {
            let sent = String::from_utf8_lossy(&exchange.request);
            sent.contains(&first.instance_type) && sent.contains("wisent-agent")
        });
        assert!(launches.count() >= 2, "{} tried one zone only", fixture.descriptor.id);
    }
}

#[test]
#[ignore = "needs root, unshare, ip, curl and sshd"]
fn a_firewall_that_blocks_the_tunnel_is_reported() {
    let Some(network) = Network::enter().unwrap() else { return };
    let closed = [
        (&aws::DIALECT, "aws.security_group", aws::CLOSED_GROUP),
        (&azure::DIALECT, "azure.nsg", azure::CLOSED_NSG),
    ];
    for (dialect, setting, value) in closed {
        let fixture = Fixture::of(dialect, Some(&network)).behind_nat();
        fixture.set(setting, value);
        fixture.submit("true");
        let status_note = || fixture.stado.json(&["status"])["machines"][0]["trouble"].to_string();
        wait_until("the remedy is shown", || status_note().contains(setting));
    }
}

#[test]
fn an_unknown_vendor_state_stops_the_reaper_on_that_machine() {
    for (dialect, service) in CLOUDS.into_iter().zip(["GCE", "Azure", "EC2"]) {
        let fixture = Fixture::of(dialect, None);
        fixture.submit("true");
        let machine = fixture.launched(0);
        fixture.vendor.set_word(&machine.id, Some("levitating"));
        let record = || fixture.stado.json(&["status"])["machines"][0].take();
        wait_until("the word is read", || record()["trouble"].is_string());
        let id = record()["id"].as_str().unwrap().to_owned();
        let message = format!(
            "{service} instance {id} returned unknown state levitating; existence cannot be decided"
        );
        assert_eq!((&record()["trouble"], fixture.billed()), (&json!(message), vec![machine.id]));
    }
}

#[test]
fn no_ambient_credential_and_no_cloud_program_is_used() {
    for dialect in CLOUDS {
        let mut fixture = Fixture::of(dialect, None);
        let folder = fixture.stado.working_folder();
        let marker = folder.join("a-program-ran");
        for name in ["gcloud", "gsutil", "az", "aws"] {
            fs::write(folder.join(name), format!("#!/bin/sh\n: >'{}'\n", marker.display()))
                .unwrap();
            fs::set_permissions(folder.join(name), fs::Permissions::from_mode(0o755)).unwrap();
        }
        fixture.stado.env("PATH", format!("{}:/usr/bin:/bin", folder.display()));
        // Each of these would be accepted, if it were read.
        let key_file = (gcp::DIALECT.credential)(KEY)["service_account_json"].take();
        fs::write(folder.join("key.json"), key_file.as_str().unwrap()).unwrap();
        fixture.stado.env("GOOGLE_APPLICATION_CREDENTIALS", folder.join("key.json"));
        for cloud in CLOUDS {
            for (field, value) in (cloud.credential)(KEY).as_object().unwrap() {
                fixture.stado.env(&(cloud.descriptor)().env_var(field), value.as_str().unwrap());
            }
        }
        let role = fixture.descriptor.credential_role();
        fixture.stado.json(&["credentials", "item", "rm", "--role", &role]);

        for (store, words) in
            [("env", "never read from the environment"), ("builtin", "never read")]
        {
            fixture.set("credentials.store", store);
            assert_contains(&fixture.stado.run(&["instances", "list"]).stderr, words);
            assert_contains(&fixture.stado.run(&["quota"]).stdout, words);
            fixture.stado.run(&["billing"]).success();
            fixture.waiting_for(&fixture.submit("true"), words);
        }
        // Azure's price list is public.
        assert!(fixture.server.exchanges().iter().all(|it| it.path == "/api/retail/prices"));

        // The item's name stands for the role.
        let item = format!("stado-{}", fixture.descriptor.id);
        let put = ["credentials", "item", "put", "--role", &item, "--type", "key"];
        fixture.stado.run_with_input(&put, &(dialect.credential)(KEY).to_string()).success();
        fixture.launched(0);
        assert!(!marker.exists());
    }
}

#[test]
fn a_google_key_file_is_accepted_unchanged() {
    let fixture = Fixture::of(&gcp::DIALECT, None);
    let file = (gcp::DIALECT.credential)(KEY)["service_account_json"].take();
    let saved = format!("\u{feff}{}\r\n", file.as_str().unwrap());
    fixture.store_key("a-key-that-was-revoked");
    let put = ["credentials", "item", "put", "--role", "cloud-gcp", "--type", "service-account"];
    fixture.stado.run_with_input(&put, &saved).success();
    fixture.stado.run(&["instances", "list"]).success();
}

#[test]
fn the_coordinator_rents_with_a_platform_identity_and_nothing_stored() {
    let fixture = Fixture::of(&gcp::DIALECT, None);
    let answer = async || {
        let body = axum::Json(json!({"access_token": KEY, "expires_in": 3600}));
        ([("metadata-flavor", "Google")], body)
    };
    let path = "/computeMetadata/v1/instance/service-accounts/default/token";
    let routes = axum::Router::new().route(path, axum::routing::get(answer));
    let metadata = conformance::Server::start(routes).unwrap();
    fixture.stado.json(&["credentials", "item", "rm", "--role", "cloud-gcp"]);
    fixture.set("gcp.identity_endpoint", &metadata.endpoint());
    fixture.submit("true");
    fixture.launched(0);
    assert_eq!(metadata.exchanges().len(), 1);
}
