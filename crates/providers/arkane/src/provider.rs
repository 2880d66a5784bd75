//! The [`GpuCloud`] implementation: offers, launches, reads and releases.

use stado_core::prelude::*;

use crate::wire::{self, API, Instance};
use crate::{Config, descriptor};

const BASE_URL: &str = "https://console.arkanecloud.com/api/compute/instances";

/// The machines of one Arkane Cloud account.
#[derive(Debug)]
pub struct Arkane {
    client: RestClient,
}

impl Arkane {
    /// Builds the adapter. This makes no call and reads no credential.
    pub fn new(config: Config, credentials: SharedCredentials) -> Result<Self> {
        Ok(Self {
            client: RestClient::new(descriptor(), BASE_URL, &config.common, credentials, API)?,
        })
    }
}

#[async_trait]
impl GpuCloud for Arkane {
    fn descriptor(&self) -> &'static Descriptor {
        descriptor()
    }

    async fn offers(&self, _: &Need) -> Result<Vec<Offer>> {
        Ok(Vec::new())
    }

    async fn launch(&self, request: &LaunchRequest, _: Option<&MachineRef>) -> Result<Launch> {
        request.check(descriptor())?;
        Err(descriptor().unsupported("no machine is launched here"))
    }

    async fn get(&self, machine: &MachineRef) -> Result<Option<Machine>> {
        let request = self.client.get(wire::READ, &[&machine.id]);
        match self.client.json_if_found::<Instance>(&request).await? {
            Some(instance) => Ok(Some(instance.into_machine())),
            // The route is unverified, and a wrong route would return 404 too.
            None => Ok(self.list().await?.into_iter().find(|it| it.reference.id == machine.id)),
        }
    }

    async fn list(&self) -> Result<Vec<Machine>> {
        let request = self.client.get("list instances", &[]);
        let instances: Vec<Instance> = self.client.json(&request).await?;
        Ok(instances.into_iter().map(Instance::into_machine).collect())
    }

    async fn release(&self, machine: &MachineRef) -> Result<Release> {
        // A 404 here stays an error: only the next read can tell it from a wrong route.
        let request = self.client.delete("delete instance", &[&machine.id]);
        release_by(self, machine, self.client.send(&request)).await
    }
}
