//! Registry logins, which RunPod keeps in the account and not in the pod that uses one.

use http::Method;
use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;
use serde_json::json;
use stado_core::credential::Credential;
use stado_core::gpu_cloud::{Machine, MachineRef};
use stado_core::{ErrorKind, Result};

use crate::RunPod;
use crate::wire::{self};

/// The note of a reference that holds the id of its login.
pub(crate) const NOTE: &str = "login";
/// What the id of a login without a pod starts with, where it is listed as a machine.
pub(crate) const LEFTOVER: &str = "login:";
/// Followed by the second of its making and the name of its pod.
const NAME_PREFIX: &str = "stado-login-";
/// A younger login may belong to a pod that is still being made, or is not listed yet.
const LEFT_OVER_AFTER: SignedDuration = SignedDuration::from_mins(15);

#[derive(Deserialize)]
pub(crate) struct Login {
    pub(crate) id: String,
    name: Option<String>,
}

#[derive(Deserialize)]
struct Logins {
    registries: Vec<Login>,
}

impl Login {
    /// When and for which pod it was made, if this adapter made it.
    fn origin(&self) -> Option<(Timestamp, &str)> {
        let (second, pod) = self.name.as_ref()?.strip_prefix(NAME_PREFIX)?.split_once('-')?;
        Some((Timestamp::from_second(second.parse().ok()?).ok()?, pod))
    }

    /// It as a machine that has ended, if it is ours and none of `pods` has come to use it.
    pub(crate) fn left_over(&self, pods: &[Machine]) -> Option<Machine> {
        let (made_at, name) = self.origin()?;
        let in_use = pods.iter().any(|pod| pod.reference.notes.get(NOTE) == Some(&self.id));
        if in_use || Timestamp::now().duration_since(made_at) < LEFT_OVER_AFTER {
            return None;
        }
        let reference = MachineRef::new(format!("{LEFTOVER}{}", self.id));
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
        let request = self.request(wire::STORE_LOGIN, Method::POST, &["registries"]);
        Ok(self.client.json::<Login>(&request.json(&body).carrying(Some(login))).await?.id)
    }

    pub(crate) async fn logins(&self) -> Result<Vec<Login>> {
        let request = self.request("list registry logins", Method::GET, &["registries"]);
        match self.client.json::<Logins>(&request).await {
            // A key that is restricted to pods has stored none.
            Err(error) if error.kind() == ErrorKind::CredentialRefused => Ok(Vec::new()),
            answer => Ok(answer?.registries),
        }
    }

    /// Deletes a login if it exists and this adapter made it, and says whether that was so.
    pub(crate) async fn delete_login(&self, id: &str) -> Result<bool> {
        let read = self.request(wire::READ_LOGIN, Method::GET, &["registries", id]);
        let login = self.client.json_if_found::<Login>(&read).await?;
        if login.is_none_or(|login| login.origin().is_none()) {
            return Ok(false);
        }
        let delete = self.request(wire::DELETE_LOGIN, Method::DELETE, &["registries", id]);
        self.client.send_if_found(&delete).await.map(|_| true)
    }
}
