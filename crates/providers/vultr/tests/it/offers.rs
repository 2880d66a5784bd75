//! Tests of offers, prices and stock.

use stado_core::{Accelerator, ErrorKind, GpuCloud, GpuNeed, Money, Need, Size, Stock};
use stado_vultr::descriptor;

use super::*;

#[tokio::test]
async fn stock_and_prices_are_read_whatever_the_type_and_gpu_fields_of_a_plan() {
    let (server, vultr) = connect().await;
    stock(&server, &[HALF_A40, "vcg-l40s-16c-180g-48vram"]).await;
    on("GET", "plans").respond_with(answer(200, fixture("plans"))).mount(&server).await;
    let offers = vultr.offers(&Need::default()).await.unwrap();
    let quotes = offers[..3]
        .iter()
        .map(|it| (it.quota_key(), it.gpus, it.stock, it.price.unwrap(), it.price_date.is_some()));
    assert_eq!(
        Vec::from_iter(quotes),
        [
            ("nvidia-a40-16gb", 1, Stock::SoldOut, Money::cents(60), false),
            ("nvidia-a40-24gb", 1, Stock::Available, Money::cents(90), false),
            ("nvidia-l40s", 1, Stock::SoldOut, Money::micros(1_671_000), true),
        ]
    );
    assert_eq!((offers[1].memory, offers[1].disk), (Some(Size::gib(60)), Some(Size::gib(1100))));

    vultr.offers(&Need::default()).await.unwrap();
    let requests = requests(&server).await;
    let mut lines = Vec::from_iter(requests.lines());
    lines.sort_unstable();
    insta::assert_snapshot!(lines.join("\n"), @r"
    GET /v2/plans?per_page=500
    GET /v2/regions/ewr/availability
    GET /v2/regions/ewr/availability
    ");
}

#[tokio::test]
async fn prices_that_cannot_be_read_leave_the_estimates() {
    let (server, vultr) = connect().await;
    stock(&server, &[HALF_A40]).await;
    let mut declared = descriptor().offers[1].clone();
    declared.stock = Stock::Available;
    assert_eq!(vultr.offers(&Need::default()).await.unwrap()[1], declared);
}

#[tokio::test]
async fn a_region_that_is_refused_names_its_setting() {
    let (server, vultr) = connect().await;
    let refused = refusal(400, "Invalid region.");
    on("GET", "regions/ewr/availability").respond_with(refused).mount(&server).await;
    let error = vultr.offers(&Need::default()).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidConfig);
    assert!(error.to_string().contains("vultr.region"), "{error}");
}

#[test]
fn the_device_that_a_slice_shows_is_the_gpu_that_was_offered() {
    let devices = [("NVIDIA A40-16Q", 16_384), ("NVIDIA A40-24Q", 24_576)];
    for (offer, (name, mib)) in descriptor().offers.iter().zip(devices) {
        let offered = offer.accelerator.as_ref().unwrap();
        let need = GpuNeed::new(Some(offered.id.parse().unwrap()), offered.memory, 1);
        assert!(need.accepts(&Accelerator::from_device(name, Size::mib(mib))), "{name}");
    }
}
