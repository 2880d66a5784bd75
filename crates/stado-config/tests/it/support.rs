//! A temporary home and two imaginary vendors.

use std::fs;
use std::path::PathBuf;
use std::sync::LazyLock;

use serde_json::Value;
use stado_config::{ConfigError, Editor, Environment, Home, Profile, ProfileSource};
use stado_core::descriptor::{Setting, SettingKind};
use stado_core::registry::Registry;
use stado_core::{Descriptor, Error, ErrorKind};
use tempfile::TempDir;

static ACME: LazyLock<Descriptor> = LazyLock::new(|| {
    let mut acme = Descriptor::new("acme", "Acme Cloud");
    acme.aliases = &["acme-cloud"];
    acme.settings =
        vec![Setting::required("region", "Where."), Setting::optional("image", "What.")];
    acme
});

static SIZED: LazyLock<Descriptor> = LazyLock::new(|| {
    let setting = |key, kind| Setting::optional(key, "A setting.").of_kind(kind);
    let mut sized = Descriptor::new("sized", "Sized Cloud");
    sized.settings = vec![
        setting("cores", SettingKind::Count).with_default("4"),
        setting("threads", SettingKind::Count).standing_for("cores"),
        setting("rate", SettingKind::Dollars).with_default("0.005"),
        setting("tier", SettingKind::Choice(&["fast", "slow"])),
        setting("places", SettingKind::List),
    ];
    sized.offers_under = |_, settings| match ["cores", "threads"].map(|k| settings.values.get(k)) {
        [Some(cores), Some(threads)] if cores != threads => {
            Err(stado_core::settings::SettingError::new("sized.cores", "they disagree"))
        }
        _ => Ok(Vec::new()),
    };
    sized
});

/// A home that does not exist yet, in a build that has `acme` and `sized` and leaves out `absent`.
pub struct Fixture {
    pub folder: TempDir,
    pub home: Home,
    pub environment: Environment,
    registry: Registry,
}

impl Fixture {
    pub fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let mut registry = Registry::default();
        registry.add(&ACME, |_, _| Err(Error::new(&ACME, ErrorKind::Unsupported, "never built")));
        registry.add(&SIZED, |_, _| Err(Error::new(&SIZED, ErrorKind::Unsupported, "never built")));
        registry.add_left_out("absent", &["absent-cloud"]);
        let home = Home::at(folder.path().join("home"));
        Self { folder, home, environment: Environment::default(), registry }
    }

    pub fn with_file(contents: impl AsRef<[u8]>) -> Self {
        let fixture = Self::new();
        fixture.home.create().unwrap();
        fs::write(fixture.file(), contents).unwrap();
        fixture
    }

    pub fn env(self, variables: &[(&str, &str)]) -> Self {
        Self { environment: variables.iter().copied().collect(), ..self }
    }

    pub fn file(&self) -> PathBuf {
        self.home.root().join("config.json")
    }

    pub fn saved(&self) -> Value {
        serde_json::from_slice(&fs::read(self.file()).unwrap()).unwrap()
    }

    pub fn load(&self) -> Result<Profile, ConfigError> {
        Profile::load(&self.home, &self.environment, &self.registry)
    }

    pub fn source(&self) -> ProfileSource<'_> {
        ProfileSource { home: &self.home, environment: &self.environment, registry: &self.registry }
    }

    pub fn editor(&self) -> Editor<'_> {
        Editor::new(self.source()).unwrap()
    }
}

#[track_caller]
pub fn assert_refused<T: std::fmt::Debug>(result: Result<T, ConfigError>, parts: &[&str]) {
    let message = result.unwrap_err().to_string();
    assert!(parts.iter().all(|part| message.contains(part)), "{message}\nlacks one of {parts:?}");
}
