//! Locating and creating the home.

use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use stado_config::{Environment, Home};

use crate::support::{Fixture, assert_refused};

fn mode(path: &Path) -> u32 {
    fs::metadata(path).unwrap().permissions().mode() & 0o7777
}

#[test]
fn the_home_is_the_variable_made_absolute_or_else_under_the_users_own() {
    let locate = |stado_home: &str| {
        let environment = Environment::from_iter([("STADO_HOME", stado_home), ("HOME", "/u")]);
        Home::locate(&environment).unwrap().root().to_owned()
    };
    assert_eq!(locate(""), Path::new("/u/.stado"));
    assert_eq!(locate("~/work"), Path::new("/u/work"));
    assert_eq!(locate("./here"), std::env::current_dir().unwrap().join("here"));
    assert_refused(Home::locate(&Environment::default()), &["STADO_HOME", "HOME is set"]);
}

#[test]
fn the_home_is_owner_only_unless_all_users_share_it() {
    let fixture = Fixture::new();
    let (home, root) = (&fixture.home, fixture.home.root());
    home.create().unwrap();
    assert_eq!(mode(root), 0o700);

    fs::set_permissions(root, Permissions::from_mode(0o755)).unwrap();
    home.create().unwrap();
    assert_eq!(mode(root), 0o700);

    fs::set_permissions(root, Permissions::from_mode(0o1777)).unwrap();
    assert_refused(home.create(), &["all users share it", "STADO_HOME"]);
    assert_eq!(mode(root), 0o1777);
}

#[test]
fn a_variable_that_is_not_text_matters_only_when_it_is_ours() {
    let mut fixture = Fixture::new();
    let bytes = OsStr::from_bytes(b"\xff");
    fixture.environment = Environment::from_iter([(bytes, bytes), (OsStr::new("OTHER"), bytes)]);
    assert!(fixture.load().is_ok());
    fixture.environment = Environment::from_iter([("ACME_REGION", bytes)]);
    assert_refused(fixture.load(), &["ACME_REGION", "not UTF-8"]);
}
