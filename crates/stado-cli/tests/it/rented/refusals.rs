//! A job that no machine could be rented for is refused at submit, with the reason and the fix.

use std::fs;
use std::path::Path;

use super::fixture::DEFAULT_VENDOR;
use super::fixture::Fixture;
use crate::support::assert_contains;

/// A submit with `flags` must fail with `code` and all of `parts`, and queue and rent nothing.
#[track_caller]
fn check_refused(fixture: &Fixture, flags: &[&str], code: &str, parts: &[&str]) {
    let refused = fixture.stado.run(&[&["--json", "submit"], flags, &["--", "true"]].concat());
    let envelope = refused.json();
    assert_eq!((refused.code, envelope["error_code"].as_str()), (Some(1), Some(code)));
    for part in parts {
        assert_contains(envelope["message"].as_str().unwrap(), part);
    }
    assert_eq!(fixture.stado.json(&["status"])["batches"].as_array().unwrap().len(), 0);
    assert_eq!(fixture.vendor.history(), []);
}

#[test]
fn a_job_that_no_offer_covers_is_refused() {
    let fixture = Fixture::new();
    for (flags, part) in [
        (&["--vram", "4000"][..], "its largest GPU has"),
        (&["--gpu", "h100:64"], "none of its machines"),
        (&["--gpu", "h1000"], "did you mean `h100`?"),
        (&["--vram", "24", "--spot"], "leave out --spot"),
        (&["--vram", "24", "--timeout", "30d"], "machines.max_lifetime"),
        (&[], "--gpu or --vram"),
    ] {
        check_refused(&fixture, flags, "refused", &[fixture.descriptor.id, part]);
    }
}

#[test]
fn a_setting_that_renting_needs_is_named() {
    let required = format!(
        "{}.{}",
        (DEFAULT_VENDOR.descriptor)().id,
        (DEFAULT_VENDOR.descriptor)().settings[0].key
    );
    let fixture = Fixture::new();
    fixture.stado.json(&["config", "unset", &required]);
    check_refused(&fixture, &["--vram", "24"], "config", &[&required]);
    assert_contains(&fixture.stado.run(&["config", "validate"]).stderr, &required);
}

#[test]
fn an_agent_build_that_no_machine_could_run_is_refused() {
    let fixture = Fixture::new();
    let build = fixture.stado.home().join("agent-build");
    let path = build.to_str().unwrap();
    fixture.set("agent.binary", path);
    check_refused(&fixture, &["--vram", "24"], "config", &[path, "set agent.binary"]);
    fs::write(&build, "#!/bin/sh\n").unwrap();
    check_refused(&fixture, &["--vram", "24"], "config", &[path, "not built for 64-bit Linux"]);
}

#[test]
fn a_port_that_is_taken_is_named() {
    let fixture = Fixture::new();
    let taken = fixture.server.endpoint().replace("http://", "");
    fixture.set("coordinator.listen", &taken);
    check_refused(&fixture, &["--vram", "24"], "config", &[&taken, "change coordinator.listen"]);
}

#[test]
fn a_broken_overlay_is_named_with_its_line() {
    let fixture = Fixture::new();
    fs::write(fixture.overlay(), "{\n\"cut short\"").unwrap();
    let path = fixture.overlay();
    check_refused(&fixture, &["--vram", "24"], "config", &[path.to_str().unwrap(), "line 2"]);
    assert_contains(&fixture.stado.run(&["config", "validate"]).stderr, path.to_str().unwrap());
}

/// While `file` is broken a queued job gets no machine, and an orphan is still released.
fn check_only_reaps_while_broken(fixture: &Fixture, file: &Path) {
    fixture.set("machines.launch_grace", "0");
    let offers = fixture.descriptor.offers.iter().map(|offer| &offer.instance_type);
    offers.clone().for_each(|kind| fixture.vendor.set_stock(kind, 0));
    let batch = fixture.submit("true");
    let good = fs::read(file).unwrap();
    fs::write(file, "{").unwrap();
    fixture.waiting_for(&batch, file.to_str().unwrap());
    let status_note = fixture.stado.json(&["status"])["providers"][0]["error"].to_string();
    assert_contains(&status_note, file.to_str().unwrap());

    offers.for_each(|kind| fixture.vendor.set_stock(kind, 1));
    // Each takes a tick, so that by the end the vendor would have been asked for its stock again.
    for _ in 0..6 {
        fixture.add_orphan();
        fixture.wait_until_nothing_is_billed();
    }
    assert!(fixture.vendor.history().iter().all(|machine| machine.planted));
    fs::write(file, good).unwrap();
    fixture.launched(6);
}

#[test]
fn a_profile_that_breaks_under_a_coordinator_stops_launches_but_not_reaping() {
    let fixture = Fixture::new();
    check_only_reaps_while_broken(&fixture, &fixture.stado.home().join("config.json"));
}

#[test]
fn an_overlay_that_breaks_under_a_coordinator_stops_launches_but_not_reaping() {
    let fixture = Fixture::new();
    check_only_reaps_while_broken(&fixture, &fixture.overlay());
}
