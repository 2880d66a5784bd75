//! Machines at the three large clouds, whose launches and releases take time and can be taken back.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use conformance::isolation::Network;
use conformance::{Dialect, aws, azure, gcp};
use serde_json::json;
use stado_sim::{Operation, Status};

use super::rig::{HELD_JOB, KEY, Rig, let_go};
use crate::support::{assert_contains, wait_until};

pub const CLOUDS: [&Dialect; 3] = [&gcp::DIALECT, &azure::DIALECT, &aws::DIALECT];

fn at_each_cloud(test: impl Fn(Rig)) {
    let Some(network) = Network::enter().unwrap() else { return };
    for dialect in CLOUDS {
        println!("at {}", (dialect.descriptor)().id);
        test(Rig::of(dialect, Some(&network)).behind_nat());
    }
}

#[test]
#[ignore = "needs root, unshare, ip, curl and sshd"]
fn a_preempted_job_finishes_on_another_machine() {
    at_each_cloud(|rig| {
        let run = rig.stado.spawn(&["run", "--vram", "24", "--spot", "--rm", "--", HELD_JOB]);
        wait_until("the job starts", || run.stdout() == "started\n");
        rig.set("machines.agent_timeout", "3s");
        rig.vendor.preempt(&rig.machine(0).instance().id);
        let_go(&rig.machine(1));

        let run = run.finish().success();
        assert_eq!(run.stdout, "started\nstarted\nended\n");
        assert_contains(&run.stderr, "attempt 1 was lost: Spot preempted");
        assert_eq!(Vec::from_iter(rig.vendor.history().iter().map(|it| it.spot)), [true, true]);
        rig.wait_until_nothing_is_held();
    });
}

#[test]
#[ignore = "needs root, unshare, ip, curl and sshd"]
fn the_job_of_a_stopped_machine_is_put_back_with_the_clouds_word() {
    at_each_cloud(|rig| {
        let run = rig.start(HELD_JOB);
        let stopped = rig.machine(0).instance().id.clone();
        rig.vendor.stop(&stopped);
        let word = if rig.descriptor.id == "gcp" { "TERMINATED" } else { "stopped" };
        wait_until("the job is requeued", || run.stderr().contains("attempt 1 was lost"));
        assert_contains(&run.stderr(), &format!("instance gone (lifecycle={word})"));
        wait_until("it is deleted", || !rig.billed().contains(&stopped));
    });
}

#[test]
#[ignore = "needs root, unshare, ip, curl and sshd"]
fn a_machine_that_is_not_yet_visible_is_rented_once_through_restarts_in_its_launch_and_release() {
    at_each_cloud(|rig| {
        let slow = Duration::from_secs(4);
        rig.vendor.set_read_lag(slow);
        rig.vendor.set_boot_delay(slow);
        rig.vendor.set_release_delay(slow);
        rig.set("machines.idle_timeout", "0");
        let batch = rig.submit("echo ran");
        rig.launched(0);
        rig.kill_coordinator();
        rig.stado.spawn(&["wait", &batch]).finish().success();
        assert_eq!(rig.stado.run(&["logs", &batch]).stdout, "ran\n");

        wait_until("its deletion begins", || rig.vendor.history()[0].status == Status::Ending);
        rig.kill_coordinator();
        let _coordinator = rig.stado.spawn(&["coordinator"]);
        rig.wait_until_nothing_is_held();
        assert_eq!((rig.vendor.call_count(Operation::Launch), rig.vendor.history().len()), (1, 1));
    });
}

#[test]
fn every_zone_is_tried_before_the_next_rung() {
    for dialect in CLOUDS {
        let rig = Rig::of(dialect, None);
        let [first, next, ..] = rig.rungs()[..] else { unreachable!("the ladder has two rungs") };
        rig.vendor.set_stock(&first.instance_type, 0);
        rig.allow(next);
        rig.submit("true");
        let is_rented =
            || rig.vendor.machines().iter().any(|it| it.offer.instance_type == next.instance_type);
        wait_until("the next rung is rented", is_rented);
        let launches = rig.server.exchanges().into_iter().filter(|exchange| {
            let sent = String::from_utf8_lossy(&exchange.request);
            sent.contains(&first.instance_type) && sent.contains("wisent-agent")
        });
        assert!(launches.count() >= 2, "{} tried one zone only", rig.descriptor.id);
    }
}

#[test]
#[ignore = "needs root, unshare, ip, curl and sshd"]
fn a_firewall_that_keeps_the_tunnel_out_is_named() {
    let Some(network) = Network::enter().unwrap() else { return };
    let closed = [
        (&aws::DIALECT, "aws.security_group", aws::CLOSED_GROUP),
        (&azure::DIALECT, "azure.nsg", azure::CLOSED_NSG),
    ];
    for (dialect, setting, value) in closed {
        let rig = Rig::of(dialect, Some(&network)).behind_nat();
        rig.set(setting, value);
        rig.submit("true");
        let trouble = || rig.stado.json(&["status"])["machines"][0]["trouble"].to_string();
        wait_until("the remedy is shown", || trouble().contains(setting));
    }
}

#[test]
fn an_unknown_state_word_stops_the_reaper_on_that_machine() {
    for (dialect, service) in CLOUDS.into_iter().zip(["GCE", "Azure", "EC2"]) {
        let rig = Rig::of(dialect, None);
        rig.submit("true");
        let machine = rig.launched(0);
        rig.vendor.set_word(&machine.id, Some("levitating"));
        let record = || rig.stado.json(&["status"])["machines"][0].take();
        wait_until("the word is read", || record()["trouble"].is_string());
        let id = record()["id"].as_str().unwrap().to_owned();
        let message = format!(
            "{service} instance {id} returned unknown state levitating; existence cannot be decided"
        );
        assert_eq!((&record()["trouble"], rig.billed()), (&json!(message), vec![machine.id]));
    }
}

#[test]
fn no_ambient_credential_and_no_cloud_program_is_used() {
    for dialect in CLOUDS {
        let mut rig = Rig::of(dialect, None);
        let folder = rig.stado.working_folder();
        let marker = folder.join("a-program-ran");
        for name in ["gcloud", "gsutil", "az", "aws"] {
            fs::write(folder.join(name), format!("#!/bin/sh\n: >'{}'\n", marker.display()))
                .unwrap();
            fs::set_permissions(folder.join(name), fs::Permissions::from_mode(0o755)).unwrap();
        }
        rig.stado.env("PATH", format!("{}:/usr/bin:/bin", folder.display()));
        // Each of these would be accepted, if it were read.
        let key_file = (gcp::DIALECT.credential)(KEY)["service_account_json"].take();
        fs::write(folder.join("key.json"), key_file.as_str().unwrap()).unwrap();
        rig.stado.env("GOOGLE_APPLICATION_CREDENTIALS", folder.join("key.json"));
        for cloud in CLOUDS {
            for (field, value) in (cloud.credential)(KEY).as_object().unwrap() {
                rig.stado.env(&(cloud.descriptor)().env_var(field), value.as_str().unwrap());
            }
        }
        let role = rig.descriptor.credential_role();
        rig.stado.json(&["credentials", "item", "rm", "--role", &role]);

        for (store, words) in
            [("env", "never read from the environment"), ("builtin", "never read")]
        {
            rig.set("credentials.store", store);
            assert_contains(&rig.stado.run(&["instances", "list"]).stderr, words);
            assert_contains(&rig.stado.run(&["quota"]).stdout, words);
            rig.stado.run(&["billing"]).success();
            rig.waiting_for(&rig.submit("true"), words);
        }
        // Azure's price list is public.
        assert!(rig.server.exchanges().iter().all(|it| it.path == "/api/retail/prices"));

        // The item's name stands for the role.
        let item = format!("stado-{}", rig.descriptor.id);
        let put = ["credentials", "item", "put", "--role", &item, "--type", "key"];
        rig.stado.run_with_input(&put, &(dialect.credential)(KEY).to_string()).success();
        rig.launched(0);
        assert!(!marker.exists());
    }
}

#[test]
fn a_key_file_is_stored_as_google_hands_it_out() {
    let rig = Rig::of(&gcp::DIALECT, None);
    let file = (gcp::DIALECT.credential)(KEY)["service_account_json"].take();
    let saved = format!("\u{feff}{}\r\n", file.as_str().unwrap());
    rig.store_key("a-key-that-was-revoked");
    let put = ["credentials", "item", "put", "--role", "cloud-gcp", "--type", "service-account"];
    rig.stado.run_with_input(&put, &saved).success();
    rig.stado.run(&["instances", "list"]).success();
}

#[test]
fn the_coordinator_rents_with_a_platform_identity_and_nothing_stored() {
    let rig = Rig::of(&gcp::DIALECT, None);
    let answer = async || {
        let body = axum::Json(json!({"access_token": KEY, "expires_in": 3600}));
        ([("metadata-flavor", "Google")], body)
    };
    let path = "/computeMetadata/v1/instance/service-accounts/default/token";
    let routes = axum::Router::new().route(path, axum::routing::get(answer));
    let metadata = conformance::Server::start(routes).unwrap();
    rig.stado.json(&["credentials", "item", "rm", "--role", "cloud-gcp"]);
    rig.set("gcp.identity_endpoint", &metadata.endpoint());
    rig.submit("true");
    rig.launched(0);
    assert_eq!(metadata.exchanges().len(), 1);
}
