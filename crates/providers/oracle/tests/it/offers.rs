//! Tests of offers, prices and stock.

use serde_json::json;
use stado_core::{GpuCloud, Need, Offer, Size, Stock};
use testkit::{answer, requests};
use wiremock::ResponseTemplate;

use crate::{connect, hidden, on};

/// The first three offers where two of them are sold, and the requests that it took.
async fn offers(report: ResponseTemplate) -> (Vec<Offer>, String) {
    let (server, oracle) = connect().await;
    let a10 = json!({"shape": "VM.GPU.A10.1", "ocpus": 15.0, "memoryInGBs": 240.0});
    let shapes = answer(200, json!([a10, {"shape": "VM.GPU3.1"}]));
    on("GET", "shapes").respond_with(shapes).mount(&server).await;
    on("POST", "computeCapacityReports").respond_with(report).mount(&server).await;
    (oracle.offers(&Need::default()).await.unwrap()[..3].to_vec(), requests(&server).await)
}

fn stock(offers: &[Offer]) -> Vec<Stock> {
    offers.iter().map(|offer| offer.stock).collect()
}

#[tokio::test]
async fn stock_is_asked_of_the_tenancy_for_the_shapes_that_the_domain_lists() {
    let rows = [
        ("VM.GPU.A10.1", "OUT_OF_HOST_CAPACITY"),
        ("VM.GPU.A10.1", "AVAILABLE"),
        ("VM.GPU3.1", "HARDWARE_NOT_SUPPORTED"),
    ];
    let rows =
        rows.map(|(shape, word)| json!({"instanceShape": shape, "availabilityStatus": word}));
    let (offers, sent) = offers(answer(200, json!({"shapeAvailabilities": rows}))).await;
    assert_eq!(stock(&offers), [Stock::Available, Stock::SoldOut, Stock::SoldOut]);
    assert_eq!((offers[0].cpus, offers[0].memory), (Some(30), Some(Size::gib(240))));
    insta::assert_snapshot!(sent, @r#"
    GET /20160918/shapes?compartmentId=ocid1.compartment.oc1..c1&availabilityDomain=Uocm%3APHX-AD-1&imageId=ocid1.image.oc1.phx.i1
    POST /20160918/computeCapacityReports {
      "availabilityDomain": "Uocm:PHX-AD-1",
      "compartmentId": "ocid1.tenancy.oc1..t1",
      "shapeAvailabilities": [
        {
          "instanceShape": "VM.GPU.A10.1"
        },
        {
          "instanceShape": "VM.GPU3.1"
        }
      ]
    }
    "#);
}

#[tokio::test]
async fn without_permission_for_a_report_a_listed_shape_has_unknown_stock() {
    assert_eq!(stock(&offers(hidden()).await.0), [Stock::Unknown, Stock::Unknown, Stock::SoldOut]);
}
