//! Tests of reading and listing machines.

use serde_json::json;
use stado_core::gpu_cloud::MachineState::{Ending, Running, Starting, Stopped, Unknown};
use stado_core::settings::ProviderSettings;
use stado_core::{GpuCloud, Money, Need, Stock};
use stado_scaleway::descriptor;
use testkit::answer;

use crate::{
    SERVER, SERVERS, STOCK, adapter, by_type, config, connect, not_found, reference, server_in,
};

#[tokio::test]
async fn every_status_maps_to_its_state_and_the_address_is_the_ipv4_one() {
    for (word, detail, state) in [
        ("starting", "allocating node", Starting),
        ("running", "booting kernel", Running),
        ("stopping", "rebooting", Running),
        ("stopping", "terminating", Ending),
        ("stopping", "", Stopped),
        ("stopped", "", Stopped),
        ("stopped in place", "", Stopped),
        ("locked", "", Stopped),
        ("migrating", "", Unknown),
    ] {
        let (_server, scaleway) = connect([("GET", SERVER, server_in(word, detail))]).await;
        let machine = scaleway.get(&reference()).await.unwrap().unwrap();
        assert_eq!((machine.state, &*machine.ssh.unwrap().host), (state, "203.0.113.7"), "{word}");
    }
}

#[tokio::test]
async fn only_a_not_found_about_the_server_is_a_missing_machine() {
    let older = |message| answer(404, json!({"type": "unknown_resource", "message": message}));
    for (response, is_missing) in [
        (not_found("instance_server"), true),
        (not_found("instance_image"), false),
        (older("Instance \"server-1\" not found"), true),
        (older("Zone not found"), false),
    ] {
        let (_server, scaleway) = connect([("GET", SERVER, response)]).await;
        assert_eq!(scaleway.get(&reference()).await.ok(), is_missing.then_some(None));
    }
}

#[tokio::test]
async fn a_list_that_ends_before_its_total_is_an_error() {
    let short = answer(200, json!({"servers": []})).insert_header("x-total-count", "3");
    let (_server, scaleway) = connect([("GET", SERVERS, short)]).await;
    assert!(scaleway.list().await.unwrap_err().to_string().contains("before its total"));
}

#[tokio::test]
async fn prices_are_shown_as_converted_and_stay_dated_when_they_cannot_be_read() {
    let stock = || {
        let stock = |word| json!({"availability": word});
        by_type(json!({"L4-1-24G": stock("available"), "L40S-1-48G": stock("available")}))
    };
    let prices =
        by_type(json!({"L4-1-24G": {"hourly_price": 0.5}, "L40S-1-48G": {"end_of_service": true}}));
    let products = STOCK.trim_end_matches("/availability");
    let (_server, scaleway) = connect([("GET", STOCK, stock()), ("GET", products, prices)]).await;
    let offers = scaleway.offers(&Need::default()).await.unwrap();
    assert_eq!(offers[0].price, Some(Money::cents(60)));
    assert_eq!(offers[0].price_date.as_deref(), Some("live, converted from EUR 0.5 at 1.2"));
    let stocks = Vec::from_iter(offers[..3].iter().map(|offer| offer.stock));
    assert_eq!(stocks, [Stock::Available, Stock::SoldOut, Stock::SoldOut]);

    let (_server, scaleway) = connect([("GET", STOCK, stock())]).await;
    let date = scaleway.offers(&Need::default()).await.unwrap().remove(0).price_date;
    assert_eq!(date.as_deref(), Some("2026-07-30, converted from EUR 0.7875 at 1.2"));
}

#[test]
fn the_rate_is_a_setting_and_zero_is_refused() {
    let mut settings = ProviderSettings::default();
    settings.values.insert("usd_per_eur".into(), json!(2));
    assert_eq!(settings.offers(descriptor()).unwrap()[0].price, Money::dollars(1.575));
    let mut config = config();
    config.usd_per_eur = 0.0;
    assert!(adapter(config).unwrap_err().to_string().contains("scaleway.usd_per_eur"));
}
