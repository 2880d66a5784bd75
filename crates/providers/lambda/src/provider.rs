//! The [`GpuCloud`] implementation: offers, launches, reads and releases.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};

use stado_core::prelude::*;

use crate::wire::{self, API, CatalogueEntry, Instance, Region};
use crate::{Config, descriptor, image_family};

const BASE_URL: &str = "https://cloud.lambda.com/api/v1";
const MAX_NAME_LENGTH: usize = 64;
const MAX_USER_DATA_BYTES: usize = 1_000_000;

/// The machines of one Lambda Cloud account.
#[derive(Debug)]
pub struct Lambda {
    pub(crate) client: RestClient,
    pub(crate) config: Config,
    region_exists: AtomicBool,
}

impl Lambda {
    /// Builds the adapter. This makes no call and reads no credential.
    pub fn new(config: Config, credentials: SharedCredentials) -> Result<Self> {
        Self::unvalidated(config.validated()?, credentials)
    }

    pub(crate) fn unvalidated(config: Config, credentials: SharedCredentials) -> Result<Self> {
        Ok(Self {
            client: RestClient::new(descriptor(), BASE_URL, &config.common, credentials, API)?,
            config,
            region_exists: AtomicBool::new(false),
        })
    }

    pub(crate) async fn read<T: DeserializeOwned>(
        &self,
        call: &'static str,
        path: &str,
    ) -> Result<T> {
        self.client.json(&self.client.get(call, &[path]).select("data")).await
    }

    /// In the catalogue, a misspelt region looks like one where everything is sold out.
    async fn check_region(&self) -> Result<()> {
        // This check is optional, so its failure does not hide the catalogue.
        let Ok(regions) = self.read::<Vec<Region>>("list regions", "regions").await else {
            return Ok(());
        };
        let names: Vec<_> = regions.into_iter().map(|region| region.name).collect();
        if names.contains(&self.config.region) {
            self.region_exists.store(true, Ordering::Relaxed);
            return Ok(());
        }
        let region = &self.config.region;
        let names = names.join(", ");
        let problem = format!("`{region}` is not a region; set lambda.region to one of {names}");
        Err(descriptor().invalid_config(problem))
    }

    fn launch_body(&self, request: &LaunchRequest, now: Timestamp) -> Result<Value> {
        let name = request.name_within(descriptor(), MAX_NAME_LENGTH)?;
        let mut body = json!({
            "region_name": self.config.region,
            "instance_type_name": request.offer.instance_type,
            "ssh_key_names": [self.config.ssh_key_name],
            "name": name,
            "tags": [{"key": wire::LAUNCHED_AT_TAG, "value": format!("{now:.0}")}],
        });
        set_opt(&mut body, "hostname", request.hostname());
        if let Some(family) = &self.config.image_family {
            body["image"] = json!({"family": image_family(&request.offer, family)});
        }
        let user_data = CloudConfig::new(request, descriptor().ssh_user);
        set_opt(&mut body, "user_data", user_data.text_within(descriptor(), MAX_USER_DATA_BYTES)?);
        Ok(body)
    }
}

#[async_trait]
impl GpuCloud for Lambda {
    fn descriptor(&self) -> &'static Descriptor {
        descriptor()
    }

    async fn offers(&self, _: &Need) -> Result<Vec<Offer>> {
        let catalogue: BTreeMap<String, CatalogueEntry> =
            self.read("list instance types", "instance-types").await?;
        let region = &self.config.region;
        let any_stock = catalogue.values().any(|entry| entry.in_stock(region));
        if !any_stock && !self.region_exists.load(Ordering::Relaxed) {
            self.check_region().await?;
        }
        let mut offers = self.config.common.all_offers(descriptor());
        for offer in &mut offers {
            let entry = catalogue.get(&offer.instance_type);
            offer.update_from(entry, |entry, offer| entry.quote(offer, region));
        }
        Ok(offers)
    }

    async fn launch(&self, request: &LaunchRequest, resume: Option<&MachineRef>) -> Result<Launch> {
        request.check_single_step(descriptor(), resume)?;
        let body = self.launch_body(request, Timestamp::now())?;
        let call = self.client.post(wire::LAUNCH, &["instance-operations", "launch"]);
        let call = call.json(&body).launching().select("data.instance_ids");
        let response = self.client.send(&call).await?;
        let id = |ids: Vec<String>| ids.into_iter().find(|id| !id.is_empty());
        Ok(request.accepted(self.client.decode_id(&call, &response, id)?))
    }

    async fn get(&self, machine: &MachineRef) -> Result<Option<Machine>> {
        let request = self.client.get(wire::READ, &["instances", &machine.id]);
        Ok(self.client.json_if_found(&request.select("data")).await?.map(Instance::into_machine))
    }

    async fn list(&self) -> Result<Vec<Machine>> {
        let request = self.client.get("list instances", &["instances"]).select("data");
        let instances = self.client.cursor_pages(&request, "page_token", "page_token").await?;
        Ok(instances.into_iter().map(Instance::into_machine).collect())
    }

    async fn release(&self, machine: &MachineRef) -> Result<Release> {
        let call = self.client.post(wire::TERMINATE, &["instance-operations", "terminate"]);
        let call = call.json(&json!({"instance_ids": [machine.id]}));
        release_by(self, machine, self.client.send(&call)).await
    }
}
