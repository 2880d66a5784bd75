//! Registry logins, which RunPod keeps in the account and not in the pod that uses one.

use jiff::SignedDuration;
use stado_core::prelude::*;

use crate::RunPod;
use crate::wire::{self, LEFTOVER_PREFIX, LOGIN_NOTE};

/// The start of a login's name, followed by its creation second and its pod's name.
const NAME_PREFIX: &str = "stado-login-";
/// A younger login may belong to a pod that is still being made, or is not listed yet.
const LEFTOVER_MIN_AGE: SignedDuration = SignedDuration::from_mins(15);

#[derive(Deserialize)]
pub(crate) struct Login {
    pub(crate) id: String,
    name: Option<String>,
}

impl Login {
    /// The login's creation time and pod, if this adapter created it.
    fn origin(&self) -> Option<(Timestamp, &str)> {
        let (second, pod) = self.name.as_ref()?.strip_prefix(NAME_PREFIX)?.split_once('-')?;
        Some((Timestamp::from_second(second.parse().ok()?).ok()?, pod))
    }

    /// The login as a leftover, if it is ours and none of `pods` uses it.
    pub(crate) fn as_leftover(&self, pods: &[Machine]) -> Option<Machine> {
        let (made_at, name) = self.origin()?;
        let in_use = pods.iter().any(|pod| pod.reference.notes.get(LOGIN_NOTE) == Some(&self.id));
        if in_use || Timestamp::now().duration_since(made_at) < LEFTOVER_MIN_AGE {
            return None;
        }
        let reference = MachineRef::new(format!("{LEFTOVER_PREFIX}{}", self.id));
        let mut machine = Machine::leftover(reference, name, "registry login");
        machine.created_at = Some(made_at);
        Some(machine)
    }
}

impl RunPod {
    /// Stores `login` for the pod called `pod`, and returns its id.
    pub(crate) async fn store_login(&self, pod: &str, login: &Credential) -> Result<String> {
        let body = json!({
            "name": format!("{NAME_PREFIX}{}-{pod}", Timestamp::now().as_second()),
            "username": login.expose("username"),
            "password": login.expose("password"),
        });
        let request = self.client.post(wire::STORE_LOGIN, &["registries"]);
        Ok(self.client.json::<Login>(&request.json(&body).carrying(Some(login))).await?.id)
    }

    pub(crate) async fn logins(&self) -> Result<Vec<Login>> {
        let request = self.client.get("list registry logins", &["registries"]);
        match self.client.json(&request.select("registries")).await {
            // A key that is restricted to pods has stored none.
            Err(error) if error.kind() == ErrorKind::CredentialRefused => Ok(Vec::new()),
            logins => logins,
        }
    }

    /// Deletes a login if it exists and this adapter created it. Returns whether it did.
    pub(crate) async fn delete_login(&self, id: &str) -> Result<bool> {
        let read = self.client.get(wire::READ_LOGIN, &["registries", id]);
        let login = self.client.json_if_found::<Login>(&read).await?;
        if login.is_none_or(|login| login.origin().is_none()) {
            return Ok(false);
        }
        let delete = self.client.delete(wire::DELETE_LOGIN, &["registries", id]);
        self.client.send_if_found(&delete).await.map(|_| true)
    }
}
