//! What cloud-init makes of user data.

use serde::Deserialize;
use stado_sim::Order;

/// The parts of a `#cloud-config` document that are modelled.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct CloudConfig {
    pub write_files: Vec<File>,
    pub runcmd: Vec<String>,
    pub ssh_authorized_keys: Vec<String>,
    pub disable_root: Option<bool>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct File {
    pub path: String,
    pub permissions: String,
    pub content: String,
}

impl CloudConfig {
    /// `None` unless `user_data` is a YAML mapping under cloud-init's header.
    pub fn parse(user_data: &str) -> Option<Self> {
        let document: serde_norway::Mapping =
            serde_norway::from_str(user_data.strip_prefix("#cloud-config\n")?).ok()?;
        serde_norway::from_value(document.into()).ok()
    }

    /// The text of the file at `path`, if root can run it.
    pub fn program(&self, path: &str) -> Option<&str> {
        let file = self.write_files.iter().find(|file| file.path == path)?;
        file.permissions.starts_with("07").then_some(&file.content)
    }

    /// The model runs one script, so the one command must be a file that was written.
    pub fn script(&self) -> Option<&str> {
        let [command] = &self.runcmd[..] else { return None };
        self.program(command)
    }
}

/// The script that `user_data` runs. cloud-init ignores what it does not understand.
pub(crate) fn script_in(user_data: &str) -> Option<String> {
    if user_data.starts_with("#!") {
        return Some(user_data.to_owned());
    }
    CloudConfig::parse(user_data)?.script().map(str::to_owned)
}

pub(crate) fn set_user_data(order: &mut Order, user_data: Option<String>) {
    order.script = user_data.as_deref().and_then(script_in);
    order.user_data = user_data;
}
