//! Accidental changes to the profile. It is a real file, read by the coordinator's own code.

use std::collections::BTreeSet;

use serde_json::json;
use stado_config::{Environment, Home, ProfileSource};
use stado_core::ErrorKind;
use stado_core::registry::Registry;
use stado_engine::{ConfigError, Policy};

use super::World;

impl World {
    /// Replaces the file with `text` until it is [restored](Self::restore_profile).
    pub fn overwrite_profile(&mut self, text: &str) {
        if self.policy_before_accident.is_some() {
            return;
        }
        self.policy_before_accident = Some(self.policy.clone());
        let folder = tempfile::tempdir().unwrap();
        let home = Home::at(folder.path().to_owned());
        let environment = Environment::default();
        let mut registry = Registry::default();
        for vendor in self.vendors().map(|vendor| vendor.descriptor) {
            registry.add(vendor, |_, _| Err(vendor.error(ErrorKind::Unsupported, "never built")));
        }
        let open = self.records.machines.values().filter(|record| record.is_open());
        let held = BTreeSet::from_iter(open.map(|record| record.provider.clone()));
        let load = |text: &str| {
            std::fs::write(home.root().join("config.json"), text).unwrap();
            let source =
                ProfileSource { home: &home, environment: &environment, registry: &registry };
            source.load_and_back_up(&held).0
        };
        let hourly = self.policy.budgets.hourly.map(|limit| limit.as_dollars());
        let good =
            json!({"providers": self.policy.selection.enabled, "budget": {"hourly": hourly}});
        load(&good.to_string()).unwrap();

        // The temporary folder's name differs between runs, and must stay out of the trace.
        let to_error =
            |text: String| ConfigError::new(text.replace(&*home.root().to_string_lossy(), ""));
        match load(text) {
            Ok(profile) => {
                self.trace
                    .note(format!("the profile is `{text}`, and retains {:?}", profile.retained));
                self.change_policy(|policy| {
                    policy.vendors.retain(|it| profile.vendors.contains_key(it.descriptor.id));
                    for vendor in &mut policy.vendors {
                        vendor.misconfigured =
                            profile.retention_notice(vendor.descriptor.id).map(to_error);
                    }
                    policy.selection.enabled = profile.selection.enabled;
                    policy.retained = profile.retained;
                    policy.budgets.hourly = profile.budgets.hourly;
                });
            }
            Err(error) => {
                self.trace.note("the profile no longer loads");
                self.change_policy(|policy| policy.overlay = Err(to_error(error.to_string())));
            }
        }
    }

    pub fn restore_profile(&mut self) {
        let Some(Policy { selection, overlay, budgets, .. }) = self.policy_before_accident.take()
        else {
            return;
        };
        self.change_policy(|policy| {
            for vendor in &mut policy.vendors {
                vendor.misconfigured = None;
            }
            policy.selection.enabled = selection.enabled;
            policy.retained.clear();
            policy.budgets.hourly = budgets.hourly;
            policy.overlay = overlay;
        });
        self.restore_vendors();
    }
}
