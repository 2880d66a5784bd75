//! The overlay is the ceiling on machines.

use std::fs;

use serde_json::json;

use super::fixture::Fixture;
use crate::support::assert_contains;

#[test]
fn machines_stop_at_the_total_less_the_reserved_and_follow_when_it_is_raised() {
    let fixture = Fixture::new();
    let id = fixture.descriptor.id;
    let accel = fixture.accelerator();
    fixture.stado.json(&["quota", "set", id, accel, "--total", "2", "--reserved", "1"]);
    fixture.stado.json(&["submit", "--vram", "24", "--array", "1-5", "--", "true"]);
    fixture.launched(0);
    fixture.waiting_for("b1", "quota");
    let row = |total, used| {
        json!([{
            "provider": id, "accel": accel,
            "total": total, "reserved": 1, "used": used, "available": 0,
        }])
    };
    assert_eq!(fixture.stado.json(&["quota"])["quotas"], row(2, 1));

    fixture.stado.json(&[
        "quota",
        "set",
        &id.to_uppercase(),
        &accel.to_uppercase(),
        "--total",
        "3",
    ]);
    fixture.launched(1);
    assert_eq!(fixture.stado.json(&["quota", "show"])["quotas"], row(3, 2));
}

#[test]
fn a_vendor_without_a_section_dispatches_nothing_and_says_so() {
    let fixture = Fixture::new();
    fs::remove_file(fixture.overlay()).unwrap();
    let id = fixture.descriptor.id;
    let sentence = format!(
        "{id}: has no quota API, and config/quotas.json in the queue store declares no {id} \
         section, so no {id} machine is ever dispatched"
    );
    assert_contains(&fixture.stado.run(&["quota"]).success().stderr, &sentence);
    assert_contains(&fixture.waiting_for(&fixture.submit("true"), &sentence), "stado quota set");
    assert_eq!(fixture.vendor.history(), []);
}

#[test]
fn a_bad_limit_is_refused_and_a_broken_overlay_is_not_overwritten() {
    let fixture = Fixture::new();
    let id = fixture.descriptor.id;
    let accel = fixture.accelerator();
    let refusal = |provider: &str, accel: &str, reserved: &str| {
        let set = ["quota", "set", provider, accel, "--total", "1", "--reserved", reserved];
        fixture.stado.refusal(&set, "")
    };
    assert_contains(&refusal(id, accel, "2"), "lower --reserved");
    assert_contains(&refusal(&format!("{id}x"), accel, "0"), &format!("did you mean `{id}`?"));
    assert_contains(&refusal(id, &format!("{accel}q"), "0"), &format!("did you mean `{accel}`?"));
    assert_contains(&refusal("local", accel, "0"), "local");

    fs::write(fixture.overlay(), json!({id: {accel: {"total": "many"}}}).to_string()).unwrap();
    let refusal = refusal(id, accel, "0");
    assert_contains(&refusal, fixture.overlay().to_str().unwrap());
    assert_contains(&refusal, "write a whole number");
}
