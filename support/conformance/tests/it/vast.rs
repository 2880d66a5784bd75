//! The adapter that hosts on Vast.ai against a fake and against the vendor's description.

use std::sync::Arc;

use conformance::vast::{Host, MACHINE_ID};
use jiff::Timestamp;
use serde_json::{Value, json};
use stado_core::credential::Credential;
use stado_core::marketplace::{Marketplace, Terms};
use stado_core::settings::ProviderSettings;
use stado_core::{ErrorKind, Money, Retry};

use crate::openapi::{OpenApi, spec_file};

const KEY: &str = "host-key";
const END: i64 = 1_900_000_000;

fn settings(host: &Host, values: Value) -> ProviderSettings {
    let mut settings = ProviderSettings::default();
    settings.common = testkit::settings(&host.endpoint());
    settings.values.insert("machine_id".into(), MACHINE_ID.into());
    settings.values.extend(values.as_object().unwrap().clone());
    settings
}

fn adapter(host: &Host, key: &str, values: Value) -> Arc<dyn Marketplace> {
    let built = stado_vast::build(&settings(host, values), Arc::new(Credential::api_key(key)));
    built.unwrap().marketplace.unwrap()
}

fn terms() -> Terms {
    Terms::new(Money::cents(40), Timestamp::from_second(END).unwrap())
}

fn every_term() -> Value {
    json!({
        "min_bid": 0.2, "disk_price": 0.15, "upload_price": 0.01, "download_price": 0.02,
        "min_gpus": 2, "prepay_discount": 10, "volume_gb": 500, "volume_price": 0.3,
    })
}

#[tokio::test]
async fn a_key_that_fails_two_factor_login_is_refused_and_unlists_nothing() {
    let host = Host::start(KEY).unwrap();
    for key in [conformance::vast::ONE_FACTOR_KEY, conformance::vast::EXPIRED_SESSION_KEY] {
        let error = adapter(&host, key, json!({})).unlist().await.unwrap_err();
        assert_eq!(error.kind(), stado_core::ErrorKind::CredentialRefused);
        assert!(error.to_string().contains("console session that passed"), "{error}");
    }
}

#[tokio::test]
async fn a_listing_ends_and_gives_away_no_disk_or_discount_unless_told_to() {
    let host = Host::start(KEY).unwrap();
    adapter(&host, KEY, json!({})).list(&terms()).await.unwrap();
    let safe = json!({
        "machine": MACHINE_ID, "price_gpu": 0.4, "price_min_bid": 0.4, "min_chunk": 1,
        "end_date": END, "credit_discount_max": 0.0, "vol_size": 0,
    });
    assert_eq!(host.listing(), Some(safe));
    adapter(&host, KEY, every_term()).list(&terms()).await.unwrap();
    let chosen = json!({
        "machine": MACHINE_ID, "price_gpu": 0.4, "price_min_bid": 0.2, "min_chunk": 2,
        "end_date": END, "credit_discount_max": 0.1, "vol_size": 500, "vol_price": 0.3,
        "price_disk": 0.15, "price_inetu": 0.01, "price_inetd": 0.02,
    });
    assert_eq!(host.listing(), Some(chosen));
}

#[tokio::test]
async fn a_machine_that_is_taken_as_it_is_unlisted_is_not_free() {
    let host = Host::start(KEY).unwrap();
    let vast = adapter(&host, KEY, json!({}));
    assert!(vast.standing().await.unwrap().is_free());
    vast.list(&terms()).await.unwrap();
    let listed = vast.standing().await.unwrap();
    assert_eq!((listed.price, listed.until), (Some(terms().price), Some(terms().until)));
    assert_eq!((listed.is_free(), &*listed.machine), (false, "attic, 1x RTX 4090"));
    host.rent_on_unlist();
    vast.unlist().await.unwrap();
    let taken = vast.standing().await.unwrap();
    assert_eq!((taken.listed, taken.rentals, taken.price), (false, 1, None));
    host.set_rentals(0);
    assert!(vast.standing().await.unwrap().is_free());
}

#[tokio::test]
async fn a_bad_key_another_s_machine_and_an_outage_are_told_apart() {
    let host = Host::start(KEY).unwrap();
    let refused = adapter(&host, "wrong-key", json!({})).standing().await.unwrap_err();
    assert_eq!(refused.kind(), ErrorKind::CredentialRefused);
    assert!(!refused.to_string().contains("wrong-key"), "{refused}");
    let other = adapter(&host, KEY, json!({"machine_id": 1}));
    assert_eq!(other.list(&terms()).await.unwrap_err().kind(), ErrorKind::InvalidConfig);
    assert_eq!(other.unlist().await.unwrap_err().kind(), ErrorKind::InvalidConfig);
    host.set_failing(true);
    let outage = adapter(&host, KEY, json!({})).standing().await.unwrap_err();
    assert!(matches!(outage.retry(), Retry::After(_)), "{outage}");
}

#[tokio::test]
async fn the_guide_offers_the_account_s_machines() {
    let host = Host::start(KEY).unwrap();
    let build = stado_vast::descriptor().guide.unwrap();
    let guide = build(&settings(&host, json!({})), Arc::new(Credential::api_key(KEY))).unwrap();
    let machines = guide.choices("machine_id").await.unwrap().unwrap();
    assert!(machines.is_complete && machines.lists("4242"), "{machines:?}");
}

#[tokio::test]
#[ignore = "needs the vendors' API descriptions in STADO_VENDOR_SPECS"]
async fn requests_agree_with_the_description_in_vendor_specs() {
    let host = Host::start(KEY).unwrap();
    let vast = adapter(&host, KEY, every_term());
    vast.list(&terms()).await.unwrap();
    vast.standing().await.unwrap();
    vast.unlist().await.unwrap();
    vast.earnings(Timestamp::UNIX_EPOCH, terms().until).await.unwrap();

    // Where the description is known to differ from what the vendor's own SDK sends.
    let mut document: Value = spec_file("vast/openapi.json").parse().unwrap();
    let paths = &mut document["paths"];
    let list = &mut paths["/api/v0/machines/create_asks"]["put"]["requestBody"];
    let fields = &mut list["content"]["application/json"]["schema"]["properties"];
    (fields["vol_size"], fields["vol_price"]) =
        (json!({"type": "integer"}), json!({"type": "number"}));
    paths["/api/v0/machines"]["get"]["parameters"] = json!([{"in": "query", "name": "owner"}]);
    paths["/api/v0/machines/{machine_id}/asks"]["delete"]["requestBody"] =
        json!({"content": {"application/json": {"schema": {"const": {}}}}});
    let mut description = OpenApi::new(&document.to_string());
    for mut call in host.calls() {
        if call.method != "GET" {
            assert_eq!(call.path.pop(), Some('/'));
        }
        description.check_request(&call);
        description.check_query_names(&call);
        // The description leaves out nearly every field of a machine.
        if call.path != "/api/v0/machines" {
            description.check_answer(&call, &serde_json::from_slice(&call.answer).unwrap());
        }
    }
    assert_eq!(description.checked().count(), 5, "two bodies and three answers are checked");
}
