//! SSH keys. A launch takes only the ids of stored keys, and those outlive the machine.

use stado_core::prelude::*;

use crate::Latitude;
use crate::wire::{self, Resource};

const KEYS: &str = "ssh_keys";

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct SshKey {
    name: Lenient<String>,
    pub(crate) public_key: Lenient<String>,
}

/// The name of the key stored for a machine. A key with any other name is never deleted.
fn machine_key_name(machine_name: &str) -> String {
    format!("stado-key-of-{machine_name}")
}

impl Latitude {
    pub(crate) async fn keys(&self) -> Result<Vec<Resource<SshKey>>> {
        self.all("list SSH keys", KEYS).await
    }

    /// Stores a key and returns its id.
    pub(crate) async fn create_key(&self, name: &str, public_key: &str) -> Result<String> {
        let fields =
            json!({"name": name, "project": self.config.project, "public_key": public_key});
        let call = self.create_request("create SSH key", KEYS, fields).once();
        Ok(self.client.json::<Data<Resource<SshKey>>>(&call).await?.data.id)
    }

    /// Stores the request's key and returns its id. The user data has the key too, so a failure
    /// does not stop the launch.
    pub(crate) async fn store_machine_key(&self, request: &LaunchRequest) -> Option<String> {
        let key = request.ssh_public_key.as_ref()?;
        let stored = self.create_key(&machine_key_name(&request.name), key).await;
        stored.inspect_err(|error| tracing::warn!(machine = request.name, "{error}")).ok()
    }

    pub(crate) async fn delete_machine_key(&self, machine_name: &str) -> Result<()> {
        let keys = match self.keys().await {
            // A credential without rights to keys has stored none.
            Err(error) if error.kind() == ErrorKind::CredentialRefused => return Ok(()),
            keys => keys?,
        };
        let name = machine_key_name(machine_name);
        for key in keys.iter().filter(|key| key.attributes.name == name) {
            let call = self.client.delete(wire::DELETE_KEY, &[KEYS, &key.id]);
            self.client.send_if_found(&call).await?;
        }
        Ok(())
    }
}
