//! The Box adapter against Box's dialect, and both against the description of its API.

use conformance::r#box::{DIALECT, serve};
use conformance::isolation::{Machine, Network};
use conformance::{Dialect, Server};
use serde_json::{Value, json};
use stado_core::Offer;
use stado_core::gpu_cloud::{Launch, LaunchRequest};

use crate::openapi::{OpenApi, spec_file};

async fn launch(script: &str) -> Server {
    let server = serve(&DIALECT.vendor().0).unwrap();
    let cloud = DIALECT.connect(&server, Dialect::KEY, json!({})).unwrap().cloud;
    let mut request = LaunchRequest::new("worker", stado_box::descriptor().offers[0].clone());
    (request.script, request.ssh_public_key) =
        (Some(script.into()), Some("ssh-ed25519 AAAA".into()));
    let Launch::Pending(pending) = cloud.launch(&request, None).await.unwrap() else {
        unreachable!("the key is a step of its own");
    };
    assert!(matches!(cloud.launch(&request, Some(&pending)).await, Ok(Launch::Accepted(_))));
    server
}

#[tokio::test]
#[ignore = "needs root, unshare, ip and sshd"]
async fn the_setup_script_runs_ours_unchanged_under_its_own_interpreter() {
    let Some(network) = Network::enter().unwrap() else { return };
    let server = launch("#!/bin/sed -e 1d\nEND\n'$HOME' `id`\n").await;
    let sent: Value = serde_json::from_slice(&server.exchanges()[0].request).unwrap();
    let machine = Machine::standalone(&network, &Offer::cpu("small")).unwrap();
    let sudo = r#"sudo() { [ "$1" = -H ] && shift && "$@"; }"#;
    let printed = machine.run(&format!("{sudo}\n{}", sent["setupScript"].as_str().unwrap()));
    assert_eq!(printed.unwrap(), "END\n'$HOME' `id`\n");
}

#[tokio::test]
#[ignore = "needs the vendors' API descriptions in STADO_VENDOR_SPECS"]
async fn requests_and_answers_agree_with_the_description_in_vendor_specs() {
    let mut servers = DIALECT.run_suite(json!({"org": "team"})).await.unwrap();
    servers.push(launch("#!/bin/sh\n").await);
    let mut description = OpenApi::new(&spec_file("box/openapi.json"));
    // The trimmed description lacks the call that resumes a sandbox.
    let exchanges = servers.iter().flat_map(Server::exchanges);
    for mut exchange in exchanges.filter(|it| !it.path.ends_with("/resume")) {
        exchange.path = exchange.path.replace("/api/v1", "");
        description.check_request(&exchange);
        let answer = serde_json::from_slice::<Value>(&exchange.answer).ok();
        let is_well_meant =
            |it: &Value| exchange.status < 300 && !it.to_string().contains("levitating");
        if let Some(answer) = answer.filter(is_well_meant) {
            description.check_answer(&exchange, &answer);
        }
    }
    let successes = description.checked().filter(|pointer| pointer.contains("/responses/20"));
    assert_eq!(successes.count(), 7, "every route of the dialect is checked");
}
