//! The Voltage Park adapter against its dialect. There is no description to check it against.

use conformance::Dialect;
use conformance::voltage_park::{DIALECT, LOCATION, serve};
use serde_json::json;
use stado_core::gpu_cloud::LaunchRequest;
use stado_core::{ErrorKind, Need, Stock};
use stado_sim::Operation;
use stado_voltage_park::descriptor;

fn request() -> LaunchRequest {
    LaunchRequest::new("worker", descriptor().offers[0].clone())
}

#[tokio::test]
async fn each_offer_rents_its_own_count_of_gpus_and_is_listed_as_that_type() {
    let (vendor, _) = DIALECT.vendor();
    let server = serve(&vendor).unwrap();
    let cloud =
        DIALECT.connect(&server, Dialect::KEY, json!({"location": LOCATION})).unwrap().cloud;
    for offer in &descriptor().offers {
        cloud.launch(&LaunchRequest::new("worker", offer.clone()), None).await.unwrap();
        assert_eq!(vendor.machines().pop().unwrap().offer.gpus, offer.gpus);
        let listed = cloud.list().await.unwrap().pop().unwrap();
        assert_eq!(listed.instance_type.as_ref(), Some(&offer.instance_type));
    }
}

#[tokio::test]
async fn no_larger_preset_stands_in_and_an_empty_page_is_no_capacity() {
    let (vendor, _) = DIALECT.vendor();
    let server = serve(&vendor).unwrap();
    let cloud = DIALECT.connect(&server, Dialect::KEY, json!({})).unwrap().cloud;
    for offer in &descriptor().offers {
        vendor.set_stock(&offer.instance_type, 0);
        assert_eq!(cloud.launch(&request(), None).await.unwrap_err().kind(), ErrorKind::NoCapacity);
    }
    assert_eq!(vendor.call_count(Operation::Launch), 0);
    let offers = cloud.offers(&Need::default()).await.unwrap();
    assert!(offers.iter().all(|offer| offer.stock == Stock::SoldOut));
    assert!(offers[0].price.is_some() && offers[0].price_date.is_some());
}

#[tokio::test]
async fn a_bad_token_sees_the_presets_and_is_refused_a_launch() {
    let (vendor, _) = DIALECT.vendor();
    let server = serve(&vendor).unwrap();
    let cloud = DIALECT.connect(&server, "expired-token", json!({})).unwrap().cloud;
    assert_eq!(cloud.offers(&Need::default()).await.unwrap()[0].stock, Stock::Available);
    let error = cloud.launch(&request(), None).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::CredentialRefused);
    assert!(!error.to_string().contains("the script"), "{error}");
}
