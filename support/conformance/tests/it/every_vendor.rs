//! What every adapter must do against its vendor's dialect.

use conformance::{Damage, Dialect};
use serde_json::{Value, json};
use stado_core::gpu_cloud::Release;

macro_rules! cases {
    ($vendor:ident) => {
        mod $vendor {
            use conformance::$vendor::DIALECT;

            #[tokio::test]
            async fn passes_the_behaviour_suite() {
                DIALECT.run_suite(serde_json::json!({})).await.unwrap();
            }

            #[tokio::test]
            async fn takes_no_broken_answer_for_an_empty_fleet_or_a_missing_machine() {
                super::check_broken_answers(&DIALECT).await;
            }
        }
    };
}

conformance::for_each_dialect!(cases);

#[test]
fn each_descriptor_claims_exactly_what_its_adapter_has() {
    for dialect in conformance::dialects() {
        let (vendor, server) = ((dialect.descriptor)(), (dialect.serve)(&dialect.vendor().0));
        let built = dialect.connect(&server.unwrap(), Dialect::KEY, json!({})).unwrap();
        assert_eq!(
            [vendor.billing.is_some(), vendor.assets.is_some(), vendor.quota_requests],
            [built.billing.is_some(), built.assets.is_some(), built.quota_requests.is_some()],
            "{}",
            vendor.id
        );
    }
}

#[test]
fn a_vendor_whose_machines_stop_themselves_starts_them_again_and_prices_their_disks() {
    let mut stopping = Vec::new();
    for vendor in conformance::dialects().into_iter().map(|dialect| (dialect.descriptor)()) {
        if vendor.self_stop.is_some() {
            let disk_price = vendor.stopped_disk_price.max(vendor.metering.disk_gib_month);
            assert!(vendor.restarts && disk_price > stado_core::Money::ZERO, "{}", vendor.id);
            stopping.push(vendor.id);
        }
    }
    assert_eq!(stopping, ["aws", "azure", "crusoe", "gcp", "nebius", "vast-rental"]);
}

const PAGE: &[u8] = b"<!DOCTYPE html><html><body><h1>Something went wrong</h1></body></html>";

async fn check_broken_answers(dialect: &Dialect) {
    let unreadable: [(&str, Damage); 6] = [
        ("a page", |status, _| (status, PAGE.into())),
        ("a page of not found", |_, _| (404, PAGE.into())),
        ("a page of forbidden", |_, _| (403, PAGE.into())),
        ("no body", |status, _| (status, Vec::new())),
        ("no body and not found", |_, _| (404, Vec::new())),
        ("half a body", |status, body| (status, body[..body.len() / 2].into())),
    ];
    let no_array = (!dialect.omits_empty_lists).then_some(("no array", without_lists as Damage));
    let cases = unreadable.into_iter().map(|case| (case, true));
    let cases = cases.chain(no_array.map(|case| (case, false)));
    let checks = cases.map(|((name, damage), reads_too)| check(dialect, name, damage, reads_too));
    futures_util::future::join_all(checks).await;
}

async fn check(dialect: &Dialect, case: &str, damage: Damage, breaks_reads_too: bool) {
    let (descriptor, (vendor, _)) = ((dialect.descriptor)(), dialect.vendor());
    let server = (dialect.serve)(&vendor).unwrap();
    let cloud = dialect.connect(&server, Dialect::KEY, json!({})).unwrap().cloud;
    let offer = descriptor.offers.first().cloned().unwrap_or(stado_core::Offer::cpu("any"));
    vendor.plant("ours", "worker", &offer);
    vendor.set_release_delay(std::time::Duration::from_mins(1));
    let machine = cloud.list().await.unwrap().remove(0).reference;

    server.damage(damage);
    let mut errors = vec![cloud.list().await.expect_err(case)];
    if breaks_reads_too {
        errors.push(cloud.get(&machine).await.expect_err(case));
    } else {
        assert!(!matches!(cloud.get(&machine).await, Ok(None)), "{case}");
    }
    assert!(!matches!(cloud.release(&machine).await, Ok(Release::Gone)), "{case}");

    let status = format!("HTTP {}", damage(200, b"{}").0);
    for error in errors.iter().map(ToString::to_string) {
        let [title, call, rest] = error.splitn(3, ": ").collect::<Vec<_>>()[..] else {
            unreachable!("{case}: {error}")
        };
        let names_a_call = call.starts_with(|c: char| c.is_ascii_lowercase()) && call.contains(' ');
        assert!(
            title == descriptor.title && names_a_call && rest.contains(&status),
            "{case}: {error}"
        );
    }
}

/// Takes the outermost arrays out of JSON, or the outermost set out of EC2's XML.
fn without_lists(status: u16, body: &[u8]) -> (u16, Vec<u8>) {
    fn strip(value: Value) -> Value {
        let Value::Object(fields) = value else { return value };
        let kept = fields.into_iter().filter(|(_, value)| !value.is_array());
        kept.map(|(name, value)| (name, strip(value))).collect()
    }
    let stripped = match serde_json::from_slice(body) {
        Ok(Value::Array(_)) => "{}".to_owned(),
        Ok(value) => strip(value).to_string(),
        Err(_) => String::from_utf8_lossy(body).replace("reservationSet", "somethingElse"),
    };
    (status, stripped.into())
}
