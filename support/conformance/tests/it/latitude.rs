//! The Latitude.sh adapter against Latitude's dialect, and against Latitude's own examples.

use std::sync::Arc;
use std::time::Duration;

use axum::http::{Method, StatusCode, Uri};
use conformance::latitude::{DIALECT, KEYS_LABEL, RESERVED_PROJECT};
use conformance::{Dialect, Server};
use serde_json::{Value, json};
use stado_core::gpu_cloud::{Launch, LaunchRequest, MachineRef, MachineState, Release};
use stado_core::{ErrorKind, GpuCloud, Money, Need, Size, Stock};
use stado_latitude::descriptor;
use stado_sim::{Fault, Operation, Vendor, VirtualClock};

use crate::openapi::spec_file;

fn start(settings: Value) -> (Vendor, VirtualClock, Server, Arc<dyn GpuCloud>) {
    let (vendor, clock) = DIALECT.vendor();
    let server = (DIALECT.serve)(&vendor).unwrap();
    let cloud = DIALECT.connect(&server, Dialect::KEY, settings).unwrap().cloud;
    (vendor, clock, server, cloud)
}

fn request(name: &str) -> LaunchRequest {
    let mut request = LaunchRequest::new(name, descriptor().offers[1].clone());
    request.script = Some("#!/bin/sh\n".into());
    request
}

async fn launch(cloud: &dyn GpuCloud, name: &str) -> MachineRef {
    let launch = cloud.launch(&request(name), None).await.unwrap();
    let Launch::Accepted(machine) = launch else { unreachable!("{launch:?}") };
    machine.reference
}

async fn release(cloud: &dyn GpuCloud, machine: &MachineRef) {
    let Release::Pending(next) = cloud.release(machine).await.unwrap() else {
        unreachable!("the machine exists")
    };
    assert_eq!(cloud.release(&next).await.unwrap(), Release::Gone);
}

#[tokio::test]
async fn a_release_by_id_deletes_the_machines_user_data_and_no_other() {
    let (_, _, server, cloud) = start(json!({}));
    let id = launch(&*cloud, "worker-1").await.id;
    launch(&*cloud, "worker-10").await;
    release(&*cloud, &MachineRef::new(id)).await;
    assert_eq!(server.leftovers(), ["ud_1"]);
}

#[tokio::test]
async fn the_machines_key_is_sent_beside_the_operators_and_goes_with_the_machine() {
    let (vendor, clock, server, cloud) = start(json!({"ssh_key": "ssh_0"}));
    let mut request = request("worker");
    request.ssh_public_key = Some("ssh-ed25519 BBBB".into());
    cloud.launch(&request, None).await.unwrap();
    assert_eq!(vendor.machines()[0].labels[KEYS_LABEL], "ssh_0,ssh_1");
    release(&*cloud, &cloud.list().await.unwrap()[0].reference).await;
    assert!(server.leftovers().is_empty());

    for kind in [ErrorKind::NoCapacity, ErrorKind::Unexpected] {
        vendor.inject(Operation::Launch, [Fault::Refuse(kind)]);
        cloud.launch(&request, None).await.unwrap_err();
    }
    assert_eq!(server.leftovers(), ["ud_2", "ssh_3"], "only an uncertain launch keeps them");
    clock.advance(Duration::from_mins(5));
    cloud.release(&cloud.list().await.unwrap()[0].reference).await.unwrap();
    assert!(server.leftovers().is_empty());
}

#[tokio::test]
async fn the_login_is_that_of_the_machines_system_even_after_the_setting_changes() {
    for (system, user) in [("ubuntu_24_04_x64_lts", "ubuntu"), ("debian_13", "debian")] {
        let (vendor, _, server, cloud) = start(json!({"operating_system": system}));
        let machine = launch(&*cloud, "worker").await;
        vendor.set_address(&machine.id, [127, 0, 0, 1].into());
        let cloud = DIALECT.connect(&server, Dialect::KEY, json!({})).unwrap().cloud;
        let read = cloud.get(&machine).await.unwrap().unwrap();
        let listed = cloud.list().await.unwrap().remove(0);
        assert_eq!([read, listed].map(|it| it.ssh.unwrap().user), [user, user]);
    }
}

#[tokio::test]
async fn a_refused_launch_deletes_its_user_data() {
    let (vendor, _, server, cloud) = start(json!({}));
    vendor.inject(Operation::Launch, [Fault::Refuse(ErrorKind::NoCapacity)]);
    let error = cloud.launch(&request("worker"), None).await.unwrap_err();
    assert_eq!((error.kind(), server.leftovers()), (ErrorKind::NoCapacity, vec![]));
}

#[tokio::test]
async fn after_a_lost_answer_the_user_data_stays_until_its_machine_is_released() {
    let (vendor, clock, server, cloud) = start(json!({}));
    vendor.inject(Operation::Launch, [Fault::LoseAnswer]);
    cloud.launch(&request("worker"), None).await.unwrap_err();
    clock.advance(Duration::from_hours(1));
    let [found] = &cloud.find("worker").await.unwrap()[..] else { unreachable!("one machine") };
    assert_eq!(server.leftovers(), ["ud_0"]);
    release(&*cloud, &found.reference).await;
    assert!(server.leftovers().is_empty());
}

#[tokio::test]
async fn user_data_whose_machine_never_came_is_listed_once_no_launch_can_be_lagging() {
    let (vendor, clock, server, cloud) = start(json!({}));
    vendor.inject(Operation::Launch, [Fault::Refuse(ErrorKind::Unexpected)]);
    cloud.launch(&request("worker"), None).await.unwrap_err();
    assert_eq!(cloud.list().await.unwrap(), []);
    clock.advance(Duration::from_mins(5));
    let [left] = &cloud.find("worker").await.unwrap()[..] else { unreachable!("one leftover") };
    assert_eq!(left.state, MachineState::Ended);
    assert_eq!(cloud.release(&left.reference).await.unwrap(), Release::Gone);
    assert!(server.leftovers().is_empty());
}

#[tokio::test]
async fn a_release_does_not_vouch_for_a_machine_that_reads_do_not_show_yet() {
    let (vendor, clock, _server, cloud) = start(json!({}));
    vendor.set_read_lag(Duration::from_mins(1));
    let machine = launch(&*cloud, "worker").await;
    assert_eq!(cloud.release(&machine).await.unwrap(), Release::Gone);
    clock.advance(Duration::from_mins(1));
    release(&*cloud, &machine).await;
    assert_eq!(vendor.machines(), []);
}

#[tokio::test]
async fn a_machine_that_is_not_billed_hourly_fails_its_launch_and_is_the_last() {
    let (vendor, _, _server, cloud) = start(json!({"project": RESERVED_PROJECT}));
    let launch = cloud.launch(&request("first"), None).await.unwrap();
    let Launch::Pending(machine) = launch else { unreachable!("{launch:?}") };
    for (name, resume) in [("first", Some(&machine)), ("second", None)] {
        let error = cloud.launch(&request(name), resume).await.unwrap_err();
        assert!(error.to_string().contains("billed yearly"), "{error}");
    }
    release(&*cloud, &machine).await;
    assert_eq!((vendor.history().len(), vendor.machines().len()), (1, 0));
}

#[tokio::test]
#[ignore = "needs the vendors' examples and recorded answers in STADO_VENDOR_SPECS"]
async fn the_examples_in_vendor_specs_parse_and_have_the_fields_that_are_sent() {
    let file = |name: &str| serde_json::from_str::<Value>(&spec_file(name)).unwrap();
    let examples = file("latitude/spec-examples.json");
    let (answers, missing) =
        (examples.clone(), file("latitude/recorded/get-bare-metal-server-404.json"));
    let replay = async move |method: Method, uri: Uri| {
        let (operation, case, status) = match (method.as_str(), uri.path()) {
            _ if uri.query().is_some_and(|query| query.ends_with("=2")) => {
                return (StatusCode::OK, json!({"data": []}).to_string());
            }
            ("POST", "/user_data") => ("post-user-data", "Created", "201"),
            ("POST", _) => ("create-virtual-machine", "Created", "201"),
            (_, "/user_data") => ("get-users-data", "Success", "200"),
            (_, "/virtual_machines") => ("index-virtual-machine", "Success", "200"),
            (_, "/virtual_machines/vm_1") => ("show-virtual-machine", "Success", "200"),
            (_, "/plans/virtual_machines") => ("get-vm-plans", "Success", "200"),
            _ => return (StatusCode::NOT_FOUND, missing["body"].to_string()),
        };
        let body = &answers[operation][case]["responses"][status]["application/vnd.api+json"];
        (StatusCode::OK, body.to_string())
    };
    let server = Server::start(axum::Router::new().fallback(replay)).unwrap();
    let cloud = DIALECT.connect(&server, Dialect::KEY, json!({})).unwrap().cloud;

    let offers = cloud.offers(&Need::default()).await.unwrap();
    assert_eq!([offers[0].stock, offers[1].stock], [Stock::SoldOut, Stock::Available]);
    assert_eq!((offers[1].price, offers[1].disk), (Some(Money::cents(100)), Some(Size::gib(150))));
    let [listed] = &cloud.list().await.unwrap()[..] else { unreachable!("one machine") };
    assert!(listed.state == MachineState::Running && listed.ssh.is_some(), "{listed:?}");
    let read = cloud.get(&MachineRef::new("vm_1")).await.unwrap();
    assert_eq!(read.unwrap().state, MachineState::Starting);
    assert_eq!(cloud.get(&MachineRef::new("vm_2")).await.unwrap(), None);
    // The example is billed monthly.
    assert!(matches!(cloud.launch(&request("worker"), None).await, Ok(Launch::Pending(_))));

    let posts: Vec<_> = server.exchanges().into_iter().filter(|it| it.method == "POST").collect();
    let cases = [("post-user-data", "Created"), ("create-virtual-machine", "CreatedWithUserData")];
    assert_eq!(posts.len(), cases.len());
    for (post, (operation, case)) in posts.iter().zip(cases) {
        let sent: Value = serde_json::from_slice(&post.request).unwrap();
        let example = &examples[operation][case]["requestBody"]["application/json"];
        let shape = |body: &Value| {
            let fields = body["data"]["attributes"].as_object().unwrap().keys().cloned();
            // No example names a plan.
            let fields = std::collections::BTreeSet::from_iter(fields.filter(|it| it != "plan"));
            (body["data"]["type"].clone(), fields)
        };
        assert_eq!(shape(&sent), shape(example));
    }
}
