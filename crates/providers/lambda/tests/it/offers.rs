//! Tests of offers, prices and stock.

use std::sync::Arc;

use serde_json::json;
use stado_core::credential::Credential;
use stado_core::settings::ProviderSettings;
use stado_core::{Accelerator, Arch, ErrorKind, GpuCloud, Money, Need, Offer, Size, Stock, ladder};
use stado_lambda::{Config, Lambda, descriptor};
use wiremock::{MockServer, ResponseTemplate};

use crate::{answer, connect_with, fixture, on};

async fn with_catalogue(adjust: impl FnOnce(&mut Config)) -> (MockServer, Lambda) {
    let (server, lambda) = connect_with(adjust).await;
    on("instance-types").respond_with(answer(fixture("instance-types"))).mount(&server).await;
    (server, lambda)
}

fn regions() -> ResponseTemplate {
    answer(json!({"data": [{"name": "us-east-1"}, {"name": "me-west-1"}]}))
}

#[test]
fn the_ladder_goes_by_memory_and_keeps_both_h100s() {
    let rungs = |gib| {
        let rungs = ladder::rungs(&descriptor().offers, &Need::vram(Size::gib(gib)));
        rungs.iter().map(|o| format!("{} {}\n", o.instance_type, o.quota_key())).collect::<String>()
    };
    insta::assert_snapshot!(rungs(16));
    assert!(rungs(17).starts_with("gpu_1x_a10 "));
}

#[tokio::test]
async fn price_and_stock_are_live_and_for_the_configured_region() {
    let (_server, lambda) = with_catalogue(|config| config.region = " US-East-1\n".into()).await;
    let offers = lambda.offers(&Need::default()).await.unwrap();
    let quote = |name: &str| {
        let offer = offers.iter().find(|offer| offer.instance_type == name).unwrap();
        (offer.stock, offer.price.unwrap(), offer.price_date.is_some())
    };
    assert_eq!(quote("gpu_1x_a10"), (Stock::Available, Money::cents(135), false));
    assert_eq!(quote("gpu_1x_h100_pcie"), (Stock::SoldOut, Money::cents(379), false));
    assert_eq!(quote("gpu_1x_h100_sxm5"), (Stock::Available, Money::cents(489), false));
    assert_eq!(quote("gpu_1x_a6000"), (Stock::SoldOut, Money::cents(109), true));
    assert_eq!(offers.len(), descriptor().offers.len());
}

#[tokio::test]
async fn an_added_offer_comes_last_and_is_filled_in_from_the_catalogue() {
    let added = Offer::gpu("gpu_1x_next", 1, Accelerator::new("nvidia-next", Size::gib(300)));
    let (_server, lambda) = with_catalogue(|config| config.common.offers = vec![added]).await;
    let last = lambda.offers(&Need::default()).await.unwrap().pop().unwrap();
    assert_eq!((last.quota_key(), last.stock), ("nvidia-next", Stock::Available));
    assert_eq!((last.arch, last.cpus, last.disk), (Arch::Aarch64, Some(72), Some(Size::gib(4000))));
}

#[tokio::test]
async fn a_misspelt_region_is_a_bad_setting_and_not_a_stock_out() {
    let (server, lambda) = with_catalogue(|config| config.region = "us-east1".into()).await;
    on("regions").respond_with(regions()).mount(&server).await;
    let error = lambda.offers(&Need::default()).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidConfig);
    assert!(error.to_string().ends_with("set lambda.region to one of us-east-1, me-west-1"));
}

#[tokio::test]
async fn a_region_that_is_sold_out_is_looked_up_once() {
    let (server, lambda) = with_catalogue(|config| config.region = "me-west-1".into()).await;
    on("regions").respond_with(regions()).expect(1).mount(&server).await;
    for _ in 0..2 {
        let offers = lambda.offers(&Need::default()).await.unwrap();
        assert!(offers.iter().all(|offer| offer.stock == Stock::SoldOut));
    }
}

#[test]
fn a_missing_or_blank_setting_is_named_with_its_override() {
    let build = |values: serde_json::Value| {
        let mut settings = ProviderSettings::default();
        settings.values = serde_json::from_value(values).unwrap();
        let built = stado_lambda::build(&settings, Arc::new(Credential::api_key("unused")));
        built.err().unwrap().to_string()
    };
    let missing = build(json!({"ssh_key_name": "laptop"}));
    assert!(missing.ends_with("needs lambda.region (environment override LAMBDA_REGION)"));
    let blank = build(json!({"region": "us-east-1", "ssh_key_name": " "}));
    assert!(blank.contains("needs lambda.ssh_key_name"), "{blank}");
}
