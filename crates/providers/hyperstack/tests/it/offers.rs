//! Tests of offers, prices and stock.

use std::time::Duration;

use stado_core::{GpuCloud, Money, Need, Offer, Size, Stock};
use testkit::answer;
use wiremock::ResponseTemplate;

use crate::{connect, fixture, on, refusal, sell_in};

async fn offers(pricebook: ResponseTemplate) -> Vec<Offer> {
    let (server, hyperstack) = connect().await;
    sell_in(&server, "training").await;
    on("GET", "pricebook").respond_with(pricebook).mount(&server).await;
    hyperstack.offers(&Need::default()).await.unwrap()
}

#[tokio::test]
async fn stock_is_the_regions_and_a_price_is_that_of_all_the_gpus() {
    let offers = offers(answer(200, fixture("pricebook"))).await;
    for (flavor, stock, cents, live) in [
        ("n3-RTX-A6000x1", Stock::Available, 55, true),
        ("n3-RTX-A6000x2", Stock::SoldOut, 110, true),
        ("n3-L40x1", Stock::Available, 100, false),
        ("n3-H100-SXM5x8", Stock::SoldOut, 2560, false),
    ] {
        let offer = offers.iter().find(|offer| offer.instance_type == flavor).unwrap();
        let quoted = (offer.stock, offer.price, offer.price_date.is_none());
        assert_eq!(quoted, (stock, Some(Money::cents(cents)), live), "{flavor}");
    }
    assert_eq!((offers[0].cpus, offers[0].memory), (Some(28), Some(Size::gib(58))));
}

#[tokio::test]
async fn a_price_list_that_fails_or_hangs_leaves_the_estimates() {
    let hanging = answer(200, fixture("pricebook")).set_delay(Duration::from_secs(20));
    for pricebook in [refusal(403, "forbidden", "No."), hanging] {
        let offer = offers(pricebook).await.remove(0);
        assert_eq!((offer.stock, offer.price), (Stock::Available, Some(Money::cents(50))));
        assert!(offer.price_date.is_some());
    }
}

#[tokio::test]
async fn an_environment_must_match_whole_or_the_setting_is_named() {
    let (server, hyperstack) = connect().await;
    sell_in(&server, "training-2").await;
    let error = hyperstack.offers(&Need::default()).await.unwrap_err().to_string();
    assert!(error.contains("set hyperstack.environment to one of training-2"), "{error}");
}
