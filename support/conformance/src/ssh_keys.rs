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
/// In the order of their ids; `None` once deleted.
pub(crate) struct SshKeys(Arc<Mutex<Vec<Option<SshKey>>>>);

impl SshKeys {
    /// With the one key that every account starts with.
    pub(crate) fn starting_with(id: &str, name: &str) -> Self {
        let key = SshKey { id: id.into(), name: name.into(), line: "ssh-ed25519 AAAA".into() };
        Self(Arc::new(Mutex::new(vec![Some(key)])))
    }

    pub(crate) fn all(&self) -> Vec<SshKey> {
        lock(&self.0).iter().flatten().cloned().collect()
    }

    /// None if the name is taken, or the line is no public key.
    pub(crate) fn add(&self, name: &Value, line: &Value) -> Option<SshKey> {
        let (name, line) = (name.as_str()?.to_owned(), line.as_str()?.to_owned());
        let mut all = lock(&self.0);
        let is_good = line.starts_with("ssh-") && all.iter().flatten().all(|key| key.name != name);
        let key = is_good.then(|| SshKey { id: format!("ssh_{}", all.len()), name, line })?;
        all.push(Some(key.clone()));
        Some(key)
    }

    /// Says whether there was such a key.
    pub(crate) fn remove(&self, id: &str) -> bool {
        lock(&self.0).iter_mut().any(|slot| slot.take_if(|key| key.id == id).is_some())
    }
}
