//! Changing the file with `Editor`.

use std::fs;
use std::sync::Barrier;

use serde_json::json;

use crate::support::{Fixture, assert_refused};

#[test]
fn set_replaces_every_spelling_and_keeps_the_rest() {
    let fixture = Fixture::with_file(
        r#"{"Acme-Cloud": {"Region": "a", "image": "x"}, "acme.region": "b", "absent": {"k": 1}}"#,
    );
    fixture.editor().set("ACME_cloud.region", "24.10").unwrap();
    fixture.editor().set("providers", "acme-cloud,local").unwrap();
    let expected = json!({
        "Acme-Cloud": {"region": "24.10", "image": "x"},
        "absent": {"k": 1},
        "providers": ["acme", "local"],
        "version": 1,
    });
    assert_eq!(fixture.saved(), expected);
}

#[test]
fn a_broken_profile_is_fixed_one_setting_at_a_time() {
    let fixture =
        Fixture::with_file(r#"{"coordinator": {"tick": "soon"}, "acne": {"a": 1}, "fleet": 3}"#);
    let editor = fixture.editor();
    editor.set("coordinator.tick", "30").unwrap();
    assert_refused(editor.set("fleet.instance_prefix", "lab"), &["stado config unset fleet"]);
    assert_eq!(editor.unset("fleet"), Ok(true));
    assert_eq!(editor.unset("acne.a"), Ok(true));
    assert_eq!(fixture.saved(), json!({"coordinator": {"tick": "30s"}, "version": 1}));
}

#[test]
fn a_refused_or_unnecessary_edit_does_not_create_the_home() {
    let fixture = Fixture::new();
    let editor = fixture.editor();
    assert_refused(editor.set("coordinator.tick", "0s"), &["coordinator.tick", "zero"]);
    assert_refused(editor.set("acme.region", " "), &["stado config unset acme.region"]);
    assert_refused(editor.set("absent.region", "eu"), &["cargo feature `absent`"]);
    assert_refused(editor.unset("acme.regoin"), &["did you mean `acme.region`?"]);
    assert_eq!(editor.unset("acme.region"), Ok(false));
    assert!(!fixture.home.root().exists());
}

#[test]
fn a_linked_file_stays_linked() {
    let fixture = Fixture::new();
    let target = fixture.folder.path().join("dotfiles.json");
    fs::write(&target, "{}").unwrap();
    fixture.home.create().unwrap();
    std::os::unix::fs::symlink(&target, fixture.file()).unwrap();
    fixture.editor().set("acme.region", "eu").unwrap();
    assert!(fixture.file().is_symlink());
    assert_eq!(fixture.saved(), json!({"acme": {"region": "eu"}, "version": 1}));
}

#[test]
fn concurrent_edits_are_all_kept() {
    let fixture = Fixture::new();
    let paths = [
        "coordinator.tick",
        "machines.idle_timeout",
        "machines.launch_grace",
        "machines.boot_timeout",
        "machines.agent_timeout",
        "machines.max_lifetime",
        "acme.launch_interval",
        "acme.request_timeout",
    ];
    let start = Barrier::new(paths.len());
    std::thread::scope(|scope| {
        for path in paths {
            scope.spawn(|| {
                start.wait();
                fixture.editor().set(path, "42s").unwrap();
            });
        }
    });
    let values = fixture.load().unwrap().values;
    assert_eq!(paths.map(|path| values.get(path).map(String::as_str)), [Some("42s"); 8]);
}

#[test]
fn a_path_of_three_parts_is_saved_as_nested_sections() {
    let fixture = Fixture::with_file(r#"{"agent": {"skarbiec.roles": ["old"]}}"#);
    fixture.editor().set("agent.skarbiec.roles", "hub").unwrap();
    let expected = json!({"agent": {"skarbiec": {"roles": ["hub"]}}, "version": 1});
    assert_eq!(fixture.saved(), expected);
}
