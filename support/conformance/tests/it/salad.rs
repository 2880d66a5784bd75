//! The Salad adapter against Salad's dialect, and both against Salad's own description.

use std::sync::Arc;
use std::time::Duration;

use conformance::Server;
use conformance::salad::{DIALECT, ORGANIZATION, PROJECT, Salad as Dialect, serve};
use serde_json::{Value, json};
use stado_core::credential::Credential;
use stado_core::gpu_cloud::{
    Failure, Launch, LaunchRequest, Machine, MachineState, Patience, Release, rent,
};
use stado_core::settings::ProviderSettings;
use stado_core::{ErrorKind, GpuCloud, Money, Need, Size};
use stado_salad::{Config, Salad, descriptor};
use stado_sim::{Clock, SystemClock, Vendor, VirtualClock};

use crate::openapi::{OpenApi, spec_file};

pub const KEY: &str = "test-key";

/// It sells the GPU classes and the CPU sizes.
pub fn vendor(clock: impl Clock) -> Vendor {
    let vendor = Vendor::new(ProviderSettings::default().offers(descriptor()).unwrap(), clock);
    vendor.add_key(KEY, "ours");
    vendor
}

pub fn adapter(server: &Server, key: &str, adjust: impl FnOnce(&mut Config)) -> Salad {
    let mut config = Config::new(ORGANIZATION, PROJECT);
    config.common = testkit::settings(&server.endpoint());
    adjust(&mut config);
    Salad::new(config, Arc::new(Credential::api_key(key))).unwrap()
}

pub fn request(name: &str) -> LaunchRequest {
    LaunchRequest::new(name, descriptor().offers[0].clone())
}

pub async fn launch(salad: &Salad, request: &LaunchRequest) -> stado_core::Result<Machine> {
    let mut pending = None;
    for _ in 0..5 {
        match salad.launch(request, pending.as_ref()).await? {
            Launch::Accepted(machine) => return Ok(*machine),
            Launch::Pending(reference) => pending = Some(reference),
        }
    }
    unreachable!("the launch never ends")
}

#[tokio::test]
async fn five_cpus_and_seven_gib_buy_exactly_that() {
    let vendor = vendor(SystemClock);
    let server = serve(&vendor).unwrap();
    let (mut need, mut patience) = (Need::default(), Patience::default());
    (need.cpus, need.memory, patience.poll) = (5, Size::gib(7), Duration::ZERO);
    let request = |offer: &stado_core::Offer| LaunchRequest::new("worker", offer.clone());
    rent(&[&adapter(&server, KEY, |_| {})], &need, patience, request).await.unwrap();
    let sold = vendor.machines().remove(0).offer;
    let expected = (0, Some(5), Some(Size::gib(7)), Some(Money::micros(32_000)));
    assert_eq!((sold.gpus, sold.cpus, sold.memory, sold.price), expected);
}

#[tokio::test]
async fn a_dropped_autostart_is_made_good() {
    let vendor = vendor(SystemClock);
    let dialect = Dialect::new(&vendor);
    let server = dialect.serve().unwrap();
    dialect.drop_next_autostart();
    let machine = launch(&adapter(&server, KEY, |_| {}), &request("worker")).await.unwrap();
    assert_eq!((machine.state, vendor.machines().len()), (MachineState::Running, 1));
}

#[tokio::test]
async fn a_repeated_launch_adopts_its_group_until_the_name_is_spent() {
    let vendor = vendor(SystemClock);
    let server = serve(&vendor).unwrap();
    let salad = adapter(&server, KEY, |_| {});
    let first = launch(&salad, &request("worker")).await.unwrap();
    assert_eq!(launch(&salad, &request("worker")).await.unwrap().reference, first.reference);
    salad.release(&first.reference).await.unwrap();
    let error = launch(&salad, &request("worker")).await.unwrap_err();
    assert!(error.to_string().contains("never freed"), "{error}");
    assert_eq!(vendor.history().len(), 1);
}

#[tokio::test]
async fn a_stock_out_is_only_endless_allocating_and_must_be_released() {
    let vendor = vendor(SystemClock);
    let dialect = Dialect::new(&vendor);
    let server = dialect.serve().unwrap();
    vendor.set_stock(&request("").offer.instance_type, 0);
    let waiting = launch(&adapter(&server, KEY, |_| {}), &request("worker")).await.unwrap();
    assert_eq!((waiting.state, &*waiting.word), (MachineState::Starting, "allocating"));
    let impatient = adapter(&server, KEY, |config| config.allocation_timeout = Duration::ZERO);
    assert_eq!(impatient.list().await.unwrap()[0].state, MachineState::Failed(Failure::NoCapacity));
    assert_ne!(impatient.release(&waiting.reference).await.unwrap(), Release::Gone);
    assert_eq!(impatient.release(&waiting.reference).await.unwrap(), Release::Gone);
    assert_eq!(dialect.idle_groups(), [""; 0]);
}

#[tokio::test]
async fn a_moved_replica_starts_again_behind_the_same_gateway() {
    let clock = VirtualClock::default();
    let vendor = vendor(clock.clone());
    let dialect = Dialect::new(&vendor);
    let server = dialect.serve().unwrap();
    let salad = adapter(&server, KEY, |_| {});
    let before = launch(&salad, &request("worker")).await.unwrap();
    vendor.set_boot_delay(Duration::from_mins(1));
    dialect.move_replica("worker").unwrap();
    let moving = salad.list().await.unwrap().remove(0);
    assert_eq!((moving.state, &*moving.word), (MachineState::Starting, "downloading"));
    clock.advance(Duration::from_mins(1));
    assert_eq!(salad.list().await.unwrap(), [before]);
}

#[tokio::test]
async fn a_wrong_project_is_named_and_never_reads_as_a_missing_machine() {
    let server = serve(&vendor(SystemClock)).unwrap();
    let machine = launch(&adapter(&server, KEY, |_| {}), &request("worker")).await.unwrap();
    let astray = adapter(&server, KEY, |config| config.project = "other".into());
    assert!(astray.get(&machine.reference).await.unwrap().is_some());
    let mut bare = machine.reference;
    bare.notes.clear();
    for error in [
        astray.get(&bare).await.unwrap_err(),
        astray.release(&bare).await.unwrap_err(),
        astray.find("worker").await.unwrap_err(),
        launch(&astray, &request("second")).await.unwrap_err(),
    ] {
        assert_eq!(error.kind(), ErrorKind::InvalidConfig);
        assert!(error.to_string().contains("salad.project"), "{error}");
    }
}

#[tokio::test]
#[ignore = "needs the vendors' API descriptions in STADO_VENDOR_SPECS"]
async fn requests_and_answers_agree_with_the_description_in_vendor_specs() {
    let mut servers = DIALECT.run_suite(json!({})).await.unwrap();
    let vendor = vendor(SystemClock);
    let dialect = Dialect::new(&vendor);
    let server = dialect.serve().unwrap();
    let salad = adapter(&server, KEY, |config| config.country_codes = vec!["US".into()]);
    let mut request = request("worker");
    request.offer = salad.offers(&Need::default()).await.unwrap().pop().unwrap();
    let login = Credential::new("the test").with_field("username", "me");
    request.registry_login = Some(login.with_field("password", "token"));
    dialect.drop_next_autostart();
    let machine = launch(&salad, &request).await.unwrap();
    vendor.append_log(&vendor.machines()[0].id, "one\ntwo\n");
    assert_eq!(salad.boot_log(&machine.reference).await.unwrap(), "one\ntwo\n");
    servers.push(server);

    let mut document: Value = serde_json::from_str(&spec_file("salad/openapi.json")).unwrap();
    let whole = document.clone();
    inline_messages(&mut document["paths"], &whole);
    let mut description = OpenApi::new(&document.to_string());
    for mut exchange in servers.iter().flat_map(Server::exchanges) {
        exchange.path = exchange.path.strip_prefix("/api/public").unwrap().to_owned();
        description.check_request(&exchange);
        let text = String::from_utf8_lossy(&exchange.answer);
        let broken_on_purpose = matches!(&*text, "" | "{}")
            || ["levitating", r#""name":"""#, "machine-100"].iter().any(|odd| text.contains(odd));
        if !broken_on_purpose && exchange.status < 300 {
            description.check_answer(&exchange, &serde_json::from_str(&text).unwrap());
        }
    }
    let successes = description.checked().filter(|pointer| pointer.contains("/responses/"));
    assert_eq!(successes.count(), 6, "every route that answers with a body is checked");
}

/// Salad's description keeps its request bodies and answers apart from its paths.
fn inline_messages(value: &mut Value, document: &Value) {
    match value["$ref"].as_str().filter(|target| !target.contains("/schemas/")) {
        Some(target) => *value = document.pointer(&target[1..]).unwrap().clone(),
        None => {
            let children = value.as_object_mut().into_iter().flat_map(|it| it.values_mut());
            children.for_each(|child| inline_messages(child, document));
        }
    }
}
