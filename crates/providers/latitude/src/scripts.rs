//! Startup scripts, which Latitude stores as user data that outlives the machine.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::Method;
use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;
use serde_json::json;
use stado_core::gpu_cloud::{Machine, MachineRef};
use stado_core::wire::lenient;
use stado_core::{Result, Retry};

use crate::Latitude;
use crate::wire::{self, Document, Resource};

/// Followed by the machine's name. User data described otherwise is never touched.
const DESCRIPTION: &str = "Stado startup script of ";
/// Until then a script without a machine may belong to a launch that reads do not show yet. It is
/// shorter than the five minutes for which callers look for a lost launch, so they see the script.
const LAUNCH_LAG: SignedDuration = SignedDuration::from_mins(4);

#[derive(Deserialize)]
pub(crate) struct Script {
    #[serde(default, deserialize_with = "lenient")]
    description: String,
    #[serde(default, deserialize_with = "lenient")]
    created_at: Option<Timestamp>,
}

/// Whether this is the reference of a [leftover](Resource::leftover).
pub(crate) fn is_leftover(machine: &MachineRef) -> bool {
    machine.id.starts_with("ud_")
}

impl Resource<Script> {
    fn machine_name(&self) -> Option<&str> {
        self.attributes.description.strip_prefix(DESCRIPTION)
    }

    /// How it is listed if no machine has its name.
    pub(crate) fn leftover(&self) -> Option<Machine> {
        let (name, created_at) = (self.machine_name()?, self.attributes.created_at);
        let reference = MachineRef::new(&self.id).with_note(wire::NAME, name);
        let mut machine = Machine::leftover(reference, name, "user data left");
        machine.created_at = created_at;
        created_at
            .is_none_or(|at| Timestamp::now().duration_since(at) >= LAUNCH_LAG)
            .then_some(machine)
    }
}

impl Latitude {
    /// Returns the id of the record.
    pub(crate) async fn store_script(&self, name: &str, script: &str) -> Result<String> {
        let attributes = json!({
            "description": format!("{DESCRIPTION}{name}"),
            "project": self.config.project,
            "content": STANDARD.encode(script),
        });
        let call = self.creating("store user data", "user_data", attributes).once();
        match self.client.json::<Document<Resource<Script>>>(&call).await {
            Ok(stored) => Ok(stored.data.id),
            Err(error) if error.retry() == Retry::OutcomeUnknown => {
                // If this fails too, a later list shows the record as a leftover.
                let _ = self.delete_scripts_of(name).await;
                // No machine was ordered, so there is none to look for.
                Err(error.with_retry(Retry::After(std::time::Duration::from_secs(1))))
            }
            Err(error) => Err(error),
        }
    }

    pub(crate) async fn scripts(&self) -> Result<Vec<Resource<Script>>> {
        self.all("list user data", "user_data").await
    }

    pub(crate) async fn read_leftover(&self, id: &str) -> Result<Option<Machine>> {
        let call = self.call(wire::READ_SCRIPT, Method::GET, &["user_data", id]);
        let found = self.client.json_if_found::<Document<Resource<Script>>>(&call).await?;
        Ok(found.and_then(|found| found.data.leftover()))
    }

    /// Deletes the record `id`, and before it the SSH key of the machine `name` that it is for.
    pub(crate) async fn delete_script(&self, id: &str, name: &str) -> Result<()> {
        self.delete_machine_key(name).await?;
        let call = self.call(wire::DELETE_SCRIPT, Method::DELETE, &["user_data", id]);
        self.client.send_if_found(&call).await.map(drop)
    }

    /// Goes by the description, since the `user_data` of a machine can be a record that a team
    /// shares, and is not known after a lost answer.
    pub(crate) async fn delete_scripts_of(&self, name: &str) -> Result<()> {
        for script in self.scripts().await? {
            if script.machine_name() == Some(name) {
                self.delete_script(&script.id, name).await?;
            }
        }
        Ok(())
    }
}
