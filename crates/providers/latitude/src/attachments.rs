//! Startup scripts and SSH keys. A launch takes only the ids of stored ones, which outlive the
//! machine.

use base64::prelude::*;
use jiff::SignedDuration;
use stado_core::prelude::*;

use crate::Latitude;
use crate::wire::{self, Resource};

/// The start of a script's description, followed by the machine's name. Other user data is never
/// touched.
const DESCRIPTION: &str = "Stado startup script of ";
/// A younger script without a machine may belong to a launch that reads do not show yet. This is
/// under the five minutes for which callers look for a lost launch, so that they see the script.
const LAUNCH_LAG: SignedDuration = SignedDuration::from_mins(4);

#[derive(Deserialize)]
pub(crate) struct Script {
    description: Lenient<String>,
    created_at: Lenient<Option<Timestamp>>,
}

impl Resource<Script> {
    fn machine_name(&self) -> Option<&str> {
        self.attributes.description.strip_prefix(DESCRIPTION)
    }

    /// The script as a leftover, unless it is not ours or is too young.
    pub(crate) fn leftover(&self) -> Option<Machine> {
        let name = self.machine_name()?;
        let created_at = self.attributes.created_at;
        let reference = MachineRef::new(&self.id).with_note(wire::NAME, name);
        let mut machine = Machine::leftover(reference, name, "user data left");
        machine.created_at = created_at.into_inner();
        created_at
            .is_none_or(|at| Timestamp::now().duration_since(at) >= LAUNCH_LAG)
            .then_some(machine)
    }
}

const KEYS: &str = "ssh_keys";

#[derive(Deserialize)]
pub(crate) struct SshKey {
    name: Lenient<String>,
    pub(crate) public_key: Lenient<String>,
}

/// The name of the key stored for a machine. A key with any other name is never deleted.
fn machine_key_name(machine_name: &str) -> String {
    format!("stado-key-of-{machine_name}")
}

impl Latitude {
    /// Stores a script and returns its id.
    pub(crate) async fn store_script(&self, name: &str, script: &str) -> Result<String> {
        let attributes = json!({
            "description": format!("{DESCRIPTION}{name}"),
            "project": self.config.project,
            "content": BASE64_STANDARD.encode(script),
        });
        let call = self.create_request("store user data", "user_data", attributes).once();
        match self.client.json(&call.select("data.id")).await {
            Err(error) if error.retry() == Retry::OutcomeUnknown => {
                // If this fails too, a later list shows the record as a leftover.
                let _ = self.delete_scripts_of(name).await;
                // No machine was ordered, so there is none to look for.
                Err(error.with_retry(Retry::After(Duration::from_secs(1))))
            }
            stored => stored,
        }
    }

    pub(crate) async fn scripts(&self) -> Result<Vec<Resource<Script>>> {
        self.all("list user data", "user_data").await
    }

    pub(crate) async fn read_leftover(&self, id: &str) -> Result<Option<Machine>> {
        let call = self.client.get(wire::READ_SCRIPT, &["user_data", id]);
        let found = self.client.json_if_found::<Resource<Script>>(&call.select("data")).await?;
        Ok(found.and_then(|found| found.leftover()))
    }

    /// Deletes the SSH key of the machine `name`, and then the script `id`.
    pub(crate) async fn delete_script(&self, id: &str, name: &str) -> Result<()> {
        self.delete_machine_key(name).await?;
        let call = self.client.delete(wire::DELETE_SCRIPT, &["user_data", id]);
        self.client.send_if_found(&call).await.map(|_| ())
    }

    /// Finds scripts by their description, since a machine's `user_data` can be shared by a team
    /// and is unknown after a lost response.
    pub(crate) async fn delete_scripts_of(&self, name: &str) -> Result<()> {
        for script in self.scripts().await? {
            if script.machine_name() == Some(name) {
                self.delete_script(&script.id, name).await?;
            }
        }
        Ok(())
    }

    pub(crate) async fn keys(&self) -> Result<Vec<Resource<SshKey>>> {
        self.all("list SSH keys", KEYS).await
    }

    /// Stores a key and returns its id.
    pub(crate) async fn create_key(&self, name: &str, public_key: &str) -> Result<String> {
        let fields =
            json!({"name": name, "project": self.config.project, "public_key": public_key});
        let call = self.create_request("create SSH key", KEYS, fields).once();
        self.client.json(&call.select("data.id")).await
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
