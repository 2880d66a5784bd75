//! The SSH keys that a vendor keeps for its accounts.

use std::sync::{Arc, Mutex};

use serde_json::Value;

use crate::lock;

#[derive(Clone)]
pub(crate) struct SshKey {
    pub id: String,
    pub name: String,
    pub line: String,
}

#[derive(Clone)]
pub(crate) struct SshKeys(Arc<Mutex<Vec<SshKey>>>);

impl SshKeys {
    /// With the one key that every account starts with.
    pub(crate) fn starting_with(id: &str, name: &str) -> Self {
        let key = SshKey { id: id.into(), name: name.into(), line: "ssh-ed25519 AAAA".into() };
        Self(Arc::new(Mutex::new(vec![key])))
    }

    pub(crate) fn all(&self) -> Vec<SshKey> {
        lock(&self.0).clone()
    }

    /// None if the name is taken, or the line is no public key.
    pub(crate) fn add(&self, name: &Value, line: &Value) -> Option<SshKey> {
        let (name, line) = (name.as_str()?.to_owned(), line.as_str()?.to_owned());
        let mut all = lock(&self.0);
        let is_good = line.starts_with("ssh-") && all.iter().all(|key| key.name != name);
        let key = is_good.then(|| SshKey { id: format!("ssh_{}", all.len()), name, line })?;
        all.push(key.clone());
        Some(key)
    }
}
