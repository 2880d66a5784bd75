//! What `stado azure repair-rbac` arranges, and how an Azure machine then stops its own bill.

use conformance::azure::{
    DIALECT, PRINCIPAL, SUBSCRIPTION, serve, serve_new_subscription, token_of_machine,
};
use conformance::cloud_init::CloudConfig;
use conformance::isolation::{Machine, Network};
use conformance::{Dialect, Server};
use serde_json::json;
use stado_azure::login::{Login, PUBLIC_CLIENT_ID};
use stado_azure::rbac::{Plan, RegistrationState, Repair};
use stado_azure::{Azure, Config, descriptor};
use stado_core::gpu_cloud::{Launch, LaunchRequest, MachineRef, MachineState};
use stado_core::{ErrorKind, GpuCloud, Result};
use stado_sim::{Fault, Operation};

use crate::azure::{cloud, release, states};

pub async fn repair(server: &Server) -> Plan {
    let mut config = Config::new(SUBSCRIPTION, "ssh-ed25519 AAAA");
    config.common = testkit::settings(&server.endpoint());
    let login = Login::new(&config.common, "organizations", PUBLIC_CLIENT_ID).unwrap();
    let repair = Repair::new(config, &login.by_device_code(|_, _| {}).await.unwrap()).unwrap();
    let mut plan = repair.plan(PRINCIPAL).await.unwrap();
    repair.apply(&mut plan).await.unwrap();
    plan
}

fn request(name: &str) -> LaunchRequest {
    let mut request = LaunchRequest::new(name, descriptor().offers[0].clone());
    request.script = Some("#!/bin/sh\n".into());
    request
}

async fn launch(server: &Server, name: &str) -> Result<()> {
    let (cloud, request) = (cloud(server), request(name));
    let Launch::Pending(pending) = cloud.launch(&request, None).await? else {
        unreachable!("an order is not a machine")
    };
    assert!(matches!(cloud.launch(&request, Some(&pending)).await?, Launch::Accepted(_)));
    Ok(())
}

/// The status that a `POST` to this address of Azure's gets.
async fn post(server: &Server, url: &str, token: &str) -> u16 {
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
    let path = url.strip_prefix("https://management.azure.com").unwrap();
    let call = client.post(server.endpoint() + path).bearer_auth(token);
    let call = call.header("host", "management.azure.com").header("content-length", "0");
    call.send().await.unwrap().status().as_u16()
}

async fn deallocate(server: &Server, caller: &str, target: &str) -> u16 {
    let url = format!(
        "https://management.azure.com/subscriptions/{SUBSCRIPTION}/resourceGroups/wisent-compute/\
         providers/Microsoft.Compute/virtualMachines/{target}/deallocate?api-version=1"
    );
    post(server, &url, &token_of_machine(caller)).await
}

#[tokio::test]
async fn a_machine_may_deallocate_itself_and_no_other_and_its_role_goes_with_it() {
    let (vendor, _) = DIALECT.vendor();
    let server = serve(&vendor).unwrap();
    repair(&server).await;
    launch(&server, "first").await.unwrap();
    vendor.inject(Operation::Launch, [Fault::LoseAnswer]);
    launch(&server, "second").await.unwrap_err();
    cloud(&server).find("second").await.unwrap();

    assert_eq!(deallocate(&server, "first", "second").await, 403);
    for name in ["first", "second"] {
        assert_eq!(deallocate(&server, name, name).await, 202);
        assert_eq!(states(&server).await[0], (name.into(), MachineState::Stopped));
        assert!(release(&server, &mut MachineRef::new(name), 3).await);
    }
    assert_eq!(server.leftovers(), [""; 0]);
}

#[tokio::test]
async fn without_the_right_to_assign_roles_a_machine_is_still_launched_and_released() {
    let server = serve(&DIALECT.vendor().0).unwrap();
    launch(&server, "worker").await.unwrap();
    assert_eq!(deallocate(&server, "worker", "worker").await, 403);
    assert!(release(&server, &mut MachineRef::new("worker"), 3).await);
}

#[tokio::test]
async fn a_new_subscription_is_told_to_repair_and_then_rents_without_what_it_refuses() {
    let (vendor, _) = DIALECT.vendor();
    let server = serve_new_subscription(&vendor).unwrap();
    let error = launch(&server, "worker").await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidConfig);
    assert!(error.to_string().contains("run `stado azure repair-rbac`"), "{error}");

    let plan = repair(&server).await;
    assert_eq!(
        Vec::from_iter(plan.registrations.iter().map(|it| it.state)),
        [RegistrationState::Registered; 3]
    );
    launch(&server, "worker").await.unwrap();
    assert_eq!(vendor.history().len(), 1);
}

#[tokio::test]
#[ignore = "needs root, unshare, ip and sshd"]
async fn the_self_stop_line_deallocates_the_machine_with_its_own_token() {
    let Some(network) = Network::enter().unwrap() else { return };
    let (vendor, _) = DIALECT.vendor();
    let server = serve(&vendor).unwrap();
    repair(&server).await;
    let mut config = Config::new(SUBSCRIPTION, "ssh-ed25519 AAAA");
    config.common = testkit::settings(&server.endpoint());
    config.common.identity_endpoint = server.endpoint().parse().unwrap();
    let credential = std::sync::Arc::new(DIALECT.credential_of(Dialect::KEY).unwrap());
    let azure = Azure::new(config, credential).unwrap();
    azure.launch(&request("worker"), None).await.unwrap();
    azure.find("worker").await.unwrap();

    let user_data = CloudConfig::parse(vendor.machines()[0].user_data.as_ref().unwrap()).unwrap();
    let program = user_data.program(descriptor().self_stop.unwrap()).unwrap();
    // This curl answers as the metadata service, and prints any other call, to be made from here.
    let answer = json!({"access_token": token_of_machine("worker"), "expires_in": "3599"});
    let metadata = server.endpoint();
    let curl = format!(
        r#"curl() {{ case $* in
            *'Metadata: true {metadata}/metadata/identity/'*) echo '{answer}' ;;
            *) cat; printf '%s\n' "$@" ;;
        esac; }}"#
    );
    let machine = Machine::standalone(&network, &descriptor().offers[0]).unwrap();
    let call = machine.run(&format!("{curl}\n{program}")).unwrap();
    let [header, .., "-d", "", url] = Vec::from_iter(call.lines())[..] else { panic!("{call}") };
    let token = header.strip_prefix("Authorization: Bearer ").unwrap();
    assert_eq!(post(&server, url, token).await, 202);
    assert!(vendor.machines()[0].is_halted);
}
