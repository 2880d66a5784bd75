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
