//! Removes private values, which a vendor's answer or a boot log may repeat, from a launch report.
//!
//! The machine's token is not handled here: the coordinator removes it before it stores a log.

use std::cmp::Reverse;
use std::path::Path;

use stado_core::Descriptor;
use stado_model::MachineRecord;

use crate::Operator;
use crate::doctor::providers::value_texts;

/// A shorter value tells little, and would be found inside ordinary words.
const MIN_LENGTH: usize = 6;

/// Each private value with its placeholder. The longest is first, since it may contain another.
pub(super) struct Redactor(Vec<(String, String)>);

impl Redactor {
    fn new(words: impl IntoIterator<Item = (String, String)>) -> Self {
        let mut words =
            Vec::from_iter(words.into_iter().filter(|(text, _)| text.len() >= MIN_LENGTH));
        words.sort_by_key(|(text, _)| Reverse(text.len()));
        Self(words)
    }

    pub fn redact(&self, text: &str) -> String {
        self.0.iter().fold(text.to_owned(), |text, (private, mask)| text.replace(private, mask))
    }
}

impl Operator {
    pub(super) async fn redactor(
        &self,
        vendor: &Descriptor,
        machines: &[MachineRecord],
    ) -> Redactor {
        let mut private = Vec::new();
        let mut add = |text: &str, mask: &str| private.push((text.to_owned(), mask.to_owned()));
        if let Ok(credential) = self.credentials().credential(vendor).await {
            vendor.credential_fields.iter().for_each(|it| add(credential.expose(it), "[redacted]"));
        }
        // A required setting is specific to the account: a project, a subscription or a key's name.
        for setting in vendor.settings.iter().filter(|it| it.required && !is_location(it.key)) {
            let mask = format!("[{}.{}]", vendor.id, setting.key);
            self.setting_texts(vendor, setting.key).iter().for_each(|value| add(value, &mask));
        }
        if let Some(address) = &self.profile.coordinator.public_address {
            add(address.rsplit_once(':').map_or(address, |(host, _)| host), "[coordinator]");
        }
        machines.iter().flat_map(|machine| &machine.ssh).for_each(|it| add(&it.host, "[machine]"));
        let mut add_path = |path: &Path, mask| add(&path.to_string_lossy(), mask);
        add_path(&self.profile.path, "[profile]");
        add_path(self.home.root(), "$STADO_HOME");
        self.profile.agent_binary.iter().for_each(|path| add_path(path, "[agent.binary]"));
        std::env::home_dir().iter().for_each(|path| add_path(path, "~"));
        Redactor::new(private)
    }

    /// The location from the settings, for a vendor whose offers name none.
    pub(super) fn configured_location(&self, vendor: &Descriptor) -> Option<String> {
        let keys = vendor.settings.iter().map(|setting| setting.key).filter(|key| is_location(key));
        let places = Vec::from_iter(keys.flat_map(|key| self.setting_texts(vendor, key)));
        (!places.is_empty()).then(|| places.join(", "))
    }

    fn setting_texts(&self, vendor: &Descriptor, key: &str) -> Vec<String> {
        let settings = self.settings(vendor.id).ok();
        settings.and_then(|it| it.values.get(key).map(value_texts)).unwrap_or_default()
    }
}

fn is_location(key: &str) -> bool {
    ["region", "zone", "location"].iter().any(|word| key.contains(word))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_text_that_holds_another_is_hidden_whole_and_a_short_one_is_left() {
        let words =
            [("/home/ann", "~"), ("/home/ann/.stado", "$STADO_HOME"), ("/", "~"), ("", "?")];
        let private = Redactor::new(words.map(|(text, mask)| (text.into(), mask.into())));
        let hidden = private.redact("/home/ann/.stado/vault.age, /home/ann/key, /etc");
        assert_eq!(hidden, "$STADO_HOME/vault.age, ~/key, /etc");
    }
}
