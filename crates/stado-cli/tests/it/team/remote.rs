//! `STADO_SERVER` and `STADO_TOKEN`.

use std::fs;

use serde_json::json;

use super::{free_address, listen, remote_user, start_coordinator, token};
use crate::rented::fixture::Fixture;
use crate::support::{Stado, assert_contains};

#[test]
#[ignore = "needs root, unshare, ip and curl"]
fn two_remote_users_get_separate_machines_and_separate_costs() {
    let Some(fixture) = Fixture::booting() else { return };
    let _coordinator = start_coordinator(&fixture.stado, fixture.address, "acting");
    let [mut ana, bo] = ["ana", "bo"]
        .map(|it| remote_user(&[fixture.address], &token(&fixture.stado, it, "submit")));
    ana.env("HF_TOKEN", "hf_of_ana");
    fs::write(ana.working_folder().join("note"), "sent along").unwrap();
    let line = "cat note; echo $HF_TOKEN | rev >$STADO_OUTPUT_DIR/out";
    let run = ana.run(&["run", "--vram", "24", "--secret", "HF_TOKEN", "--", line]).success();
    assert_eq!(run.stdout, "sent along");
    let output = fs::read_to_string(ana.working_folder().join("stado-results/b1/out"));
    assert_eq!(output.unwrap(), "ana_fo_fh\n");
    assert!(!run.stderr.contains("this computer sleeps") && !ana.home().exists(), "{run:?}");

    // Ana's machine is idle, and Bo is given another.
    bo.run(&["run", "--provider", "Lambda-Labs", "--vram", "24", "--rm", "--", "true"]).success();
    assert_eq!((fixture.vendor.history().len(), fixture.billed().len()), (2, 1));
    assert_eq!(bo.run(&["logs", "b1"]).success().stdout, "sent along");
    assert_contains(&bo.refusal(&["rerun", "b1"], ""), "b1 was submitted by ana; ask them");

    let cost = bo.json(&["cost", "--by", "user"]);
    let rows = cost["rows"].as_array().unwrap();
    assert_eq!(Vec::from_iter(rows.iter().map(|row| row["key"].clone())), ["ana", "bo"]);
    assert!(rows.iter().all(|row| row["cost_usd"].as_f64().unwrap() > 0.0), "{cost}");
}

#[test]
fn a_users_job_never_runs_on_the_coordinators_host_even_as_an_admin() {
    let mut stado = Stado::new();
    let address = free_address();
    // A port with no public address, as where machines are reached by tunnels.
    stado.env("STADO_COORDINATOR_LISTEN", address.to_string());
    stado.env("WC_PROVIDERS", "local");
    let _coordinator = start_coordinator(&stado, address, "acting");
    let admin = remote_user(&[address], &token(&stado, "root", "admin"));
    stado.run(&["run", "--no-workdir", "--", "echo mine"]).success();
    for command in [&["run", "--", "true"][..], &["rerun", "b1"]] {
        assert_contains(&admin.refusal(command, ""), "could read the coordinator's vault");
    }
    assert_eq!(admin.run(&["logs", "b1"]).success().stdout, "mine\n");
}

#[test]
fn a_token_is_replaced_only_after_revocation_and_its_budget_limits_its_jobs() {
    let fixture = Fixture::new();
    let _coordinator = start_coordinator(&fixture.stado, fixture.address, "acting");
    let made = fixture.stado.json(&["token", "create", "Ana", "--daily-budget", "$0.01"]);
    let ana = remote_user(&[fixture.address], made["token"].as_str().unwrap());
    ana.json(&["submit", "--vram", "24", "--", "true"]);
    let reason = fixture.waiting_for("b1", "the daily budget of ana ($0.01)");
    assert_contains(&reason, "`stado token budget ana DOLLARS`");
    assert_contains(&ana.refusal(&["token", "budget", "ana", "none"], ""), "the role admin");
    assert_eq!(fixture.vendor.history().len(), 0);
    fixture.stado.json(&["token", "budget", "ana", "20"]);
    fixture.launched(0);

    let again = fixture.stado.run(&["token", "create", "ana"]);
    assert_contains(&again.stderr, "first run `stado token revoke ana`");
    for name in ["owner", "../x", "-x", ""] {
        assert_eq!(fixture.stado.run(&["token", "create", "--", name]).code, Some(1), "{name}");
    }
    fixture.stado.json(&["token", "revoke", "ana"]);
    assert_contains(&ana.refusal(&["status"], ""), "the token has been revoked");
    let renewed = remote_user(&[fixture.address], &token(&fixture.stado, "ana", "submit"));
    assert_eq!(renewed.json(&["cancel", "b1"])["counts"]["cancelled"], 1);
    assert_contains(&ana.refusal(&["status"], ""), "has been replaced");
}

#[test]
fn a_client_says_what_is_wrong_and_sends_its_token_to_no_other_deployment() {
    let [(ours, here), (_theirs, there)] = [(); 2].map(|()| {
        let mut stado = Stado::new();
        let address = free_address();
        listen(&mut stado, address);
        ((start_coordinator(&stado, address, "acting"), stado), address)
    });
    let ana = token(&ours.1, "ana", "admin");
    let nobody = free_address().to_string();
    let plain = format!("http://{here}");
    for (server, token, code, words) in [
        (&there.to_string(), &*ana, 1, "its certificate is not the one that the token names"),
        (&nobody, &ana, 69, "no leader answers"),
        (&plain, &ana, 1, "STADO_SERVER: write https"),
        (&here.to_string(), "", 1, "STADO_TOKEN: STADO_SERVER needs it"),
        (&here.to_string(), &ana[..60], 1, "STADO_TOKEN: it is not a whole token"),
        (&format!("{nobody}, https://{here}/"), &format!(" {ana}\r\n"), 0, ""),
    ] {
        let mut client = Stado::new();
        client.env("STADO_SERVER", server);
        client.env("STADO_TOKEN", token);
        let finished = client.run(&["status"]);
        assert_eq!(finished.code, Some(code), "{finished:?}");
        assert_contains(&finished.stderr, words);
        assert!(!finished.stderr.contains(&ana[40..60]));
    }
    let admin = remote_user(&[here], &ana);
    for command in [
        &["config", "set", "budget.daily", "5"][..],
        &["credentials", "item", "ls"],
        &["coordinator"],
    ] {
        assert_contains(&admin.refusal(command, ""), "run it on the coordinator's host");
    }
    assert_eq!(admin.json(&["queue", "pause"])["queue"], json!("paused"));

    let pem = admin.run(&["coordinator", "certificate"]).success().stdout;
    let client = reqwest::Client::builder().no_proxy().resolve("stado-coordinator", here);
    let client = client.tls_certs_only([reqwest::Certificate::from_pem(pem.as_bytes()).unwrap()]);
    let health =
        client.build().unwrap().get(format!("https://stado-coordinator:{}/healthz", here.port()));
    assert!(crate::support::block_on(async { health.send().await }).unwrap().status().is_success());
}
