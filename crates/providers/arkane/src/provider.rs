use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use http::Method;
use stado_core::client::{Client, Request};
use stado_core::credential::CredentialSource;
use stado_core::gpu_cloud::{Launch, LaunchRequest, Machine, MachineRef, Release, release_by};
use stado_core::{Descriptor, ErrorKind, GpuCloud, Need, Offer, Result};
use url::Url;

use crate::wire::{self, ArkaneApi, Instance};
use crate::{Config, descriptor};

const BASE_URL: &str = "https://console.arkanecloud.com/api/compute/instances";

/// The machines of one Arkane Cloud account.
pub struct Arkane {
    client: Client,
    base: Url,
}

impl Arkane {
    /// Builds the adapter. This makes no call and reads no credential.
    pub fn new(config: Config, credentials: Arc<dyn CredentialSource>) -> Result<Self> {
        let client = Client::new(descriptor(), &config.common, credentials, ArkaneApi)?;
        Ok(Self { client, base: descriptor().url(BASE_URL)? })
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
        Err(descriptor().error(ErrorKind::Unsupported, "no machine is launched here"))
    }

    async fn get(&self, machine: &MachineRef) -> Result<Option<Machine>> {
        let request = Request::get(wire::READ, &self.base, &[&machine.id]);
        match self.client.json_if_found::<Instance>(&request).await? {
            Some(instance) => Ok(Some(instance.into_machine())),
            // The route is unverified, and a wrong one would answer 404 too.
            None => Ok(self.list().await?.into_iter().find(|it| it.reference.id == machine.id)),
        }
    }

    async fn list(&self) -> Result<Vec<Machine>> {
        let request = Request::get("list instances", &self.base, &[]);
        let instances: Vec<Instance> = self.client.json(&request).await?;
        Ok(instances.into_iter().map(Instance::into_machine).collect())
    }

    async fn release(&self, machine: &MachineRef) -> Result<Release> {
        // A 404 here stays an error: only the next read can tell it from a wrong route.
        let request = Request::new("delete instance", Method::DELETE, &self.base, &[&machine.id]);
        release_by(self, machine, self.client.send(&request)).await
    }
}

impl fmt::Debug for Arkane {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Arkane").finish_non_exhaustive()
    }
}
