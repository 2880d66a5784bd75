//! A provider that drops out of the profile by accident stays enabled while it has machines.

use std::collections::BTreeSet;
use std::fs;

use stado_config::Profile;
use stado_core::Money;

use crate::support::{Fixture, assert_refused};

const PROFILE: &str =
    r#"{"providers": ["local", "acme"], "acme": {"region": "north"}, "budget": {"daily": 5}}"#;

/// Loads the profile as a coordinator does at each tick.
fn tick(fixture: &Fixture, held: &[&str]) -> Profile {
    let held = BTreeSet::from_iter(held.iter().map(|id| id.to_string()));
    let (profile, backed_up) = fixture.source().load_and_back_up(&held);
    backed_up.unwrap();
    profile.unwrap()
}

fn holding_a_machine() -> Fixture {
    let fixture = Fixture::with_file(PROFILE);
    assert!(tick(&fixture, &["acme"]).retained.is_empty());
    fixture
}

#[test]
fn a_dropped_provider_keeps_its_settings_and_the_budgets_until_its_last_machine_is_gone() {
    for accident in [Some("{}"), Some(r#"{"providers": ["sized"]}"#), None] {
        let fixture = holding_a_machine();
        match accident {
            Some(text) => fs::write(fixture.file(), text).unwrap(),
            None => fs::remove_file(fixture.file()).unwrap(),
        }
        let restarted = fixture.source().load_or_restore().unwrap();
        for profile in [restarted, tick(&fixture, &["acme"]), fixture.load().unwrap()] {
            assert_eq!(profile.selection.check("acme"), Ok(()));
            assert_eq!(profile.vendors["acme"].as_ref().unwrap().values["region"], "north");
            assert_eq!(profile.budgets.daily, Some(Money::cents(500)));
            assert_refused(profile.validate(), &["acme has dropped out of providers"]);
        }
        let profile = tick(&fixture, &[]);
        assert!(profile.selection.check("acme").is_err() && profile.budgets.daily.is_none());
    }
}

#[test]
fn a_broken_file_stops_a_coordinator_from_starting_only_if_no_machine_is_held() {
    for held in [&["acme"][..], &[]] {
        let fixture = Fixture::with_file(PROFILE);
        tick(&fixture, held);
        fs::write(fixture.file(), "{ broken").unwrap();
        let restored = fixture.source().load_or_restore();
        let daily = restored.ok().and_then(|profile| profile.budgets.daily);
        assert_eq!(daily, held.first().map(|_| Money::cents(500)));
        assert!(fixture.load().is_err());
    }
}

#[test]
fn a_deliberate_change_fences_the_provider() {
    let changes: [fn(&Fixture); 4] = [
        |it| fs::write(it.file(), r#"{"providers_disabled": ["acme"]}"#).unwrap(),
        |it| _ = it.editor().set("providers", "local").unwrap(),
        |it| _ = it.editor().unset("providers").unwrap(),
        |it| {
            fs::write(it.file(), r#"{"providers": ["local"]}"#).unwrap();
            it.editor().set("providers", "local").unwrap();
        },
    ];
    for change in changes {
        let fixture = holding_a_machine();
        change(&fixture);
        assert!(tick(&fixture, &["acme"]).selection.check("acme").is_err());
        fs::write(fixture.file(), "{}").unwrap();
        assert!(tick(&fixture, &["acme"]).selection.check("acme").is_err());
    }
}

#[test]
fn a_setting_that_is_changed_meanwhile_takes_effect() {
    let fixture = holding_a_machine();
    fs::write(fixture.file(), "{}").unwrap();
    fixture.editor().set("budget.daily", "9").unwrap();
    assert_eq!(tick(&fixture, &["acme"]).budgets.daily, Some(Money::cents(900)));
    fixture.editor().unset("budget").unwrap();
    let profile = tick(&fixture, &["acme"]);
    assert_eq!((profile.budgets.daily, profile.retained), (None, vec!["acme"]));
}

#[test]
fn a_variable_limits_a_command_and_not_a_coordinator_and_its_secret_is_not_saved() {
    let hook = "https://hooks.example/very-secret";
    let fixture =
        holding_a_machine().env(&[("WC_PROVIDERS", "local"), ("STADO_WEBHOOK_URL", hook)]);
    assert!(fixture.load().unwrap().selection.check("acme").is_err());
    let profile = tick(&fixture, &["acme"]);
    assert_eq!((profile.retained, profile.webhook.is_some()), (vec!["acme"], true));
    assert!(!fs::read_to_string(fixture.home.settings_backup()).unwrap().contains("very-secret"));
}
