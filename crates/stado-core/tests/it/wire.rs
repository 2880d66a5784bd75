//! Tests of the helpers that parse vendors' responses.

use stado_core::prelude::*;

#[test]
fn a_lenient_field_is_its_default_when_absent_null_or_of_another_type() {
    #[derive(Deserialize)]
    struct Row {
        count: Lenient<u32>,
    }
    let count = |row| serde_json::from_value::<Row>(row).unwrap().count.into_inner();
    let rows = [json!({"count": 3}), json!({}), json!({"count": null}), json!({"count": ["x"]})];
    assert_eq!(rows.map(count), [3, 0, 0, 0]);
}

#[test]
fn a_nested_detail_is_found_through_arrays_and_skipped_when_odd() {
    #[derive(Deserialize)]
    struct Row {
        interfaces: Nested,
    }
    let interfaces = |row| serde_json::from_value::<Row>(row).unwrap().interfaces;
    let listed = interfaces(json!({"interfaces": [
        {"ips": [{"address": 7}, {"address": "a"}]},
        {"ips": null},
        {"ips": {"address": ["b", "c"]}},
    ]}));
    assert_eq!(listed.all::<&str>("ips.address"), ["a", "b", "c"]);
    assert_eq!(listed.at("ips.address"), Some(7));
    assert_eq!(listed.text("ips.address"), "a");
    for row in [json!({}), json!({"interfaces": null}), json!({"interfaces": "x"})] {
        assert_eq!(interfaces(row).text("ips.address"), "");
    }
}
