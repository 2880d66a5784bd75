//! The file's format version.

use std::fs;

use crate::support::{Fixture, assert_refused};

fn text(fixture: &Fixture) -> String {
    fs::read_to_string(fixture.file()).unwrap()
}

#[test]
fn a_new_profile_says_its_version() {
    let fixture = Fixture::new();
    assert_eq!(fixture.editor().init(), Ok(true));
    assert_eq!(text(&fixture), "{\n  \"providers\": [],\n  \"version\": 1\n}\n");
    assert_eq!(fixture.editor().unset("providers"), Ok(true));
    assert_eq!(text(&fixture), "{\n  \"version\": 1\n}\n");
}

#[test]
fn the_first_version_reads_however_it_is_written_and_only_a_change_rewrites_it() {
    for version in ["", r#""version": 1,"#, r#""Version": "1","#, r#""version": null,"#] {
        let written = format!(r#"{{{version} "providers": ["local"]}}"#);
        let fixture = Fixture::with_file(&written);
        assert_eq!(fixture.load().unwrap().selection.enabled, ["local"]);
        assert_eq!(fixture.editor().init(), Ok(false));
        fixture.editor().set("providers", "local").unwrap();
        assert_eq!(text(&fixture), written);
        fixture.editor().set("providers", "[]").unwrap();
        assert_eq!(text(&fixture), "{\n  \"providers\": [],\n  \"version\": 1\n}\n");
    }
}

#[test]
fn the_version_is_not_a_setting_and_has_no_variable() {
    let written = r#"{"version": 1}"#;
    let fixture = Fixture::with_file(written).env(&[("STADO_VERSION", "2")]);
    assert!(!fixture.load().unwrap().values.contains_key("version"));
    assert_refused(fixture.editor().set("version", "2"), &["the file's format"]);
    assert_refused(fixture.editor().unset("Version"), &["the file's format"]);
    assert_eq!(text(&fixture), written);
}

#[test]
fn a_later_version_that_is_saved_during_an_edit_is_not_overwritten() {
    let fixture = Fixture::with_file("{}");
    let (editor, later) = (fixture.editor(), r#"{"version": 2}"#);
    fs::write(fixture.file(), later).unwrap();
    assert_refused(editor.set("providers", "local"), &["upgrade Stado"]);
    assert_eq!(text(&fixture), later);
}

#[test]
fn a_version_that_is_not_a_whole_number_is_refused_with_the_fix() {
    for version in ["0", "-1", "1.5", "true", "[1]", r#""two""#, r#"{"major": 1}"#] {
        let fixture = Fixture::with_file(format!(r#"{{"new": 1, "version": {version}}}"#));
        let parts = ["config.json: its format version is not a whole number", r#""version": 1"#];
        assert_refused(fixture.load(), &parts);
    }
}

#[test]
fn an_empty_file_is_a_broken_profile_that_only_init_replaces() {
    for blank in ["", " \r\n", "\u{feff}"] {
        let fixture = Fixture::with_file(blank);
        assert!(fixture.load().err().unwrap().to_string().contains("it is empty"));
        assert!(fixture.editor().set("providers", "local").is_err());
        assert_eq!(text(&fixture), blank);
        assert_eq!(fixture.editor().init(), Ok(true));
        fixture.load().unwrap();
    }
}
