//! The variables that a setup exported or unset, which its batch's jobs inherit.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::environment::{CHECKPOINT_VARIABLE, Environment, OUTPUT_VARIABLE, parse_listing};

/// Every shell sets these itself.
const SHELL_VARIABLES: [&str; 3] = ["_", "OLDPWD", "SHLVL"];

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct SetupVariables {
    /// The value is `None` for a variable that the setup unset.
    pub changes: Vec<(OsString, Option<OsString>)>,
    /// The folders of the attempt that ran the setup. The values may contain these paths.
    pub outputs: PathBuf,
    pub checkpoint: PathBuf,
}

impl SetupVariables {
    /// `after` is the output of `env -0`. It is empty if the setup left no such list.
    pub fn between(before: &Environment, after: &[u8]) -> Self {
        let after = parse_listing(after);
        // Some shells drop a variable whose name is not an identifier.
        let is_plain =
            |name: &OsStr| name.as_bytes().iter().all(|c| c.is_ascii_alphanumeric() || *c == b'_');
        let unset = before.keys().filter(|name| !after.is_empty() && !after.contains_key(*name));
        let unset = unset.filter(|name| is_plain(name)).map(|name| (name.clone(), None));
        let set = after.iter().filter(|(name, value)| before.get(*name) != Some(value));
        let set = set.map(|(name, value)| (name.clone(), Some(value.clone())));
        let changes =
            unset.chain(set).filter(|(name, _)| !SHELL_VARIABLES.iter().any(|it| name == it));
        let folder =
            |name: &str| before.get(OsStr::new(name)).map(PathBuf::from).unwrap_or_default();
        Self {
            changes: changes.collect(),
            outputs: folder(OUTPUT_VARIABLE),
            checkpoint: folder(CHECKPOINT_VARIABLE),
        }
    }

    pub fn values(&self) -> impl Iterator<Item = &OsStr> {
        self.changes.iter().filter_map(|(_, value)| value.as_deref())
    }
}
