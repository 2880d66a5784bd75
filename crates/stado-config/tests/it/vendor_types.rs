//! Vendors' settings that are not text.

use serde_json::{Value, json};

use crate::support::{Fixture, assert_refused};

fn values(fixture: &Fixture) -> Value {
    json!(fixture.load().unwrap().vendors["sized"].as_ref().unwrap().values)
}

#[test]
fn an_adapter_gets_typed_values_and_its_defaults() {
    let fixture = Fixture::with_file(r#"{"providers": "sized"}"#);
    assert_eq!(values(&fixture), json!({"cores": 4, "rate": 0.005}));
    for (path, value) in [("cores", "8.0"), ("rate", "$0.004"), ("tier", "FAST")] {
        fixture.editor().set(&format!("sized.{path}"), value).unwrap();
    }
    assert_eq!(
        values(&fixture.env(&[("SIZED_PLACES", "us, ca")])),
        json!({"cores": 8, "rate": 0.004, "tier": "fast", "places": ["us", "ca"]})
    );
}

#[test]
fn a_value_of_the_wrong_type_is_not_saved() {
    let fixture = Fixture::new();
    for (path, value, fix) in [
        ("sized.cores", "0", "whole number"),
        ("sized.cores", "1.5", "whole number"),
        ("sized.rate", "-1", "dollars"),
        ("sized.tier", "fats", "did you mean `fast`"),
        ("sized.places", "[1]", "list of words"),
    ] {
        assert_refused(fixture.editor().set(path, value), &[path, fix]);
    }
    assert!(!fixture.file().exists());
}

#[test]
fn another_spelling_replaces_the_default_but_must_agree_with_a_set_value() {
    let fixture = Fixture::with_file(r#"{"providers": "sized", "sized": {"threads": 8}}"#);
    assert_eq!(values(&fixture), json!({"threads": 8, "rate": 0.005}));
    let both = fixture.env(&[("SIZED_CORES", "4")]);
    assert_refused(both.load().unwrap().validate(), &["they disagree"]);
}
