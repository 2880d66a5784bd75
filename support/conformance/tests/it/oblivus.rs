//! The Oblivus adapter against Oblivus's dialect. There is no description to check it against.

use std::time::Duration;

use conformance::Dialect;
use conformance::oblivus::{DIALECT, serve};
use serde_json::json;
use stado_core::gpu_cloud::{Launch, LaunchRequest, Patience, RentError, rent};
use stado_core::{ErrorKind, Need, Size};
use stado_oblivus::descriptor;
use stado_sim::{Fault, Operation};

fn request() -> LaunchRequest {
    LaunchRequest::new("worker", descriptor().offers[0].clone())
}

#[tokio::test]
async fn a_launch_is_pending_while_the_machine_is_unlisted_or_in_an_unknown_state() {
    let (vendor, clock) = DIALECT.vendor();
    vendor.set_read_lag(Duration::from_mins(1));
    vendor.set_boot_delay(Duration::from_mins(2));
    let server = serve(&vendor).unwrap();
    let cloud = DIALECT.connect(&server, Dialect::KEY, json!({})).unwrap().cloud;
    let first = cloud.launch(&request(), None).await.unwrap();
    let Launch::Pending(machine) = &first else { unreachable!("{first:?}") };
    for _ in 0..2 {
        assert_eq!(cloud.launch(&request(), Some(machine)).await.unwrap(), first);
        clock.advance(Duration::from_mins(1));
    }
    let last = cloud.launch(&request(), Some(machine)).await.unwrap();
    assert!(matches!(last, Launch::Accepted(it) if it.reference == *machine));
    assert_eq!(vendor.history().len(), 1);
}

#[tokio::test]
async fn a_machine_that_never_runs_is_released_at_the_deadline() {
    let (vendor, _) = DIALECT.vendor();
    vendor.inject(Operation::Launch, [Fault::LateStockOut]);
    let server = serve(&vendor).unwrap();
    let cloud = DIALECT.connect(&server, Dialect::KEY, json!({})).unwrap().cloud;
    let mut patience = Patience::default();
    (patience.poll, patience.deadline) = (Duration::ZERO, Duration::ZERO);
    let rented = rent(&[&*cloud], &Need::vram(Size::gib(24)), patience, |_| request()).await;
    assert!(matches!(rented, Err(RentError::Unsettled { .. } | RentError::NoMachine(_))));
    assert_eq!((vendor.history().len(), vendor.machines().len()), (1, 0));
}

#[tokio::test]
async fn a_stock_out_is_found_without_a_launch() {
    let (vendor, _) = DIALECT.vendor();
    vendor.set_stock(&request().offer.instance_type, 0);
    let server = serve(&vendor).unwrap();
    let cloud = DIALECT.connect(&server, Dialect::KEY, json!({})).unwrap().cloud;
    assert_eq!(cloud.launch(&request(), None).await.unwrap_err().kind(), ErrorKind::NoCapacity);
    assert_eq!(vendor.call_count(Operation::Launch), 0);
}

#[tokio::test]
async fn a_wrong_image_is_not_taken_for_a_stock_out() {
    let (vendor, _) = DIALECT.vendor();
    let server = serve(&vendor).unwrap();
    let cloud = DIALECT.connect(&server, Dialect::KEY, json!({"os_name": "other"})).unwrap().cloud;
    let error = cloud.launch(&request(), None).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidConfig);
    assert!(error.to_string().contains("os_name"), "{error}");
}

#[tokio::test]
async fn the_key_is_in_no_url_and_no_body() {
    let (vendor, _) = DIALECT.vendor();
    let server = serve(&vendor).unwrap();
    let cloud = DIALECT.connect(&server, Dialect::KEY, json!({})).unwrap().cloud;
    cloud.offers(&Need::default()).await.unwrap();
    cloud.launch(&request(), None).await.unwrap();
    cloud.release(&cloud.list().await.unwrap()[0].reference).await.unwrap();
    assert_eq!(vendor.machines(), []);
    for sent in server.exchanges() {
        let text = format!("{}?{} {:?}", sent.path, sent.query, sent.request);
        assert!(!text.contains(Dialect::KEY), "{text}");
    }
}
