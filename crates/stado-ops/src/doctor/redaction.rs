//! Removes private values from a launch report.

use std::cmp::Reverse;
use std::path::Path;

use stado_core::Descriptor;
use stado_model::MachineRecord;

use crate::Operator;
use crate::doctor::launch::is_location;

/// A shorter value reveals little, and would be found inside ordinary words.
const MIN_PRIVATE_LENGTH: usize = 6;

/// Each private value with its placeholder.
type Masks = Vec<(String, String)>;

impl Operator {
    /// The private values that a vendor's response or a boot log may repeat. The machine's token is
    /// not among them: the coordinator removes it before it stores a log.
    pub(super) async fn private_values(
        &self,
        vendor: &Descriptor,
        machines: &[MachineRecord],
    ) -> Masks {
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
        add_path(&self.profile.agent_binary.clone().unwrap_or_default(), "[agent.binary]");
        add_path(&std::env::home_dir().unwrap_or_default(), "~");
        private
    }
}

/// Replaces each private value with its placeholder. The longest goes first, since it may contain
/// another.
pub(super) fn redact(text: &str, private: &Masks) -> String {
    let mut private = Vec::from_iter(private.iter().filter(|it| it.0.len() >= MIN_PRIVATE_LENGTH));
    private.sort_by_key(|(value, _)| Reverse(value.len()));
    private.into_iter().fold(text.to_owned(), |text, (value, mask)| text.replace(value, mask))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_text_that_holds_another_is_hidden_whole_and_a_short_one_is_left() {
        let words =
            [("/home/ann", "~"), ("/home/ann/.stado", "$STADO_HOME"), ("/", "~"), ("", "?")];
        let private = words.map(|(text, mask)| (text.into(), mask.into())).into();
        let hidden = redact("/home/ann/.stado/vault.age, /home/ann/key, /etc", &private);
        assert_eq!(hidden, "$STADO_HOME/vault.age, ~/key, /etc");
    }
}
