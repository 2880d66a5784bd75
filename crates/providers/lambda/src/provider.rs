use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use async_trait::async_trait;
use http::Method;
use jiff::Timestamp;
use serde_json::json;
use stado_core::client::{Client, Request};
use stado_core::cloud_config::CloudConfig;
use stado_core::credential::CredentialSource;
use stado_core::gpu_cloud::{Launch, LaunchRequest, Machine, MachineRef, Release, release_by};
use stado_core::{Descriptor, ErrorKind, GpuCloud, Need, Offer, Result, Stock};
use url::Url;

use crate::wire::{self, Answer, CatalogueEntry, Instance, LambdaApi, Launched, Region};
use crate::{Config, descriptor, offers};

const BASE_URL: &str = "https://cloud.lambda.com/api/v1";
const LONGEST_NAME: usize = 64;
const MAX_USER_DATA_BYTES: usize = 1_000_000;

/// The machines of one Lambda Cloud account.
pub struct Lambda {
    pub(crate) client: Client,
    pub(crate) base: Url,
    pub(crate) config: Config,
    region_exists: AtomicBool,
}

impl Lambda {
    /// Builds the adapter. This makes no call and reads no credential.
    pub fn new(config: Config, credentials: Arc<dyn CredentialSource>) -> Result<Self> {
        Self::unchecked(config.checked()?, credentials)
    }

    pub(crate) fn unchecked(
        config: Config,
        credentials: Arc<dyn CredentialSource>,
    ) -> Result<Self> {
        Ok(Self {
            client: Client::new(descriptor(), &config.common, credentials, LambdaApi)?,
            base: descriptor().url(BASE_URL)?,
            config,
            region_exists: AtomicBool::new(false),
        })
    }

    pub(crate) fn reading(&self, operation: &'static str, path: &[&str]) -> Request {
        Request::get(operation, &self.base, path)
    }

    fn acting(&self, operation: &'static str, action: &str, body: &serde_json::Value) -> Request {
        Request::new(operation, Method::POST, &self.base, &["instance-operations", action])
            .json(body)
    }

    /// In the catalogue, a misspelt region looks like one where everything is sold out.
    async fn check_region(&self) -> Result<()> {
        let request = self.reading("list regions", &["regions"]);
        // The catalogue was read, and is not withheld for want of this second opinion.
        let Ok(regions) = self.client.json::<Answer<Vec<Region>>>(&request).await else {
            return Ok(());
        };
        let names: Vec<_> = regions.data.into_iter().map(|region| region.name).collect();
        if names.contains(&self.config.region) {
            self.region_exists.store(true, Ordering::Relaxed);
            return Ok(());
        }
        let (region, names) = (&self.config.region, names.join(", "));
        let problem = format!("`{region}` is not a region; set lambda.region to one of {names}");
        Err(descriptor().error(ErrorKind::InvalidConfig, problem))
    }

    fn launch_body(&self, request: &LaunchRequest, now: Timestamp) -> Result<serde_json::Value> {
        let name = request.name_within(descriptor(), LONGEST_NAME)?;
        let mut body = json!({
            "region_name": self.config.region,
            "instance_type_name": request.offer.instance_type,
            "ssh_key_names": [self.config.ssh_key_name],
            "name": name,
            "tags": [{"key": wire::LAUNCHED_AT_TAG, "value": format!("{now:.0}")}],
        });
        if let Some(name) = request.hostname() {
            body["hostname"] = json!(name);
        }
        if let Some(family) = &self.config.image_family {
            body["image"] = json!({"family": offers::image_family(&request.offer, family)});
        }
        let user_data = CloudConfig::new(request, descriptor().ssh_user);
        if let Some(text) = user_data.text_within(descriptor(), MAX_USER_DATA_BYTES)? {
            body["user_data"] = json!(text);
        }
        Ok(body)
    }
}

#[async_trait]
impl GpuCloud for Lambda {
    fn descriptor(&self) -> &'static Descriptor {
        descriptor()
    }

    async fn offers(&self, _: &Need) -> Result<Vec<Offer>> {
        let request = self.reading("list instance types", &["instance-types"]);
        let catalogue: BTreeMap<String, CatalogueEntry> =
            self.client.json::<Answer<_>>(&request).await?.data;
        let region = &self.config.region;
        let any_stock = catalogue.values().any(|entry| entry.in_stock(region));
        if !any_stock && !self.region_exists.load(Ordering::Relaxed) {
            self.check_region().await?;
        }
        let mut offers = self.config.common.all_offers(descriptor());
        for offer in &mut offers {
            match catalogue.get(&offer.instance_type) {
                Some(entry) => entry.quote(offer, region),
                None => offer.stock = Stock::SoldOut,
            }
        }
        Ok(offers)
    }

    async fn launch(&self, request: &LaunchRequest, resume: Option<&MachineRef>) -> Result<Launch> {
        request.check_single_step(descriptor(), resume)?;
        let body = self.launch_body(request, Timestamp::now())?;
        let call = self.acting(wire::LAUNCH, "launch", &body).launching();
        let answer = self.client.send(&call).await?;
        let launched: Answer<Launched> = self.client.decode(&call, &answer)?;
        let id = launched.data.instance_ids.into_iter().find(|id| !id.is_empty());
        let id =
            id.ok_or_else(|| self.client.unreadable(&call, &answer, "it names no instance"))?;
        Ok(request.accepted(MachineRef::new(id)))
    }

    async fn get(&self, machine: &MachineRef) -> Result<Option<Machine>> {
        let request = self.reading(wire::READ, &["instances", &machine.id]);
        let found = self.client.json_if_found::<Answer<Instance>>(&request).await?;
        Ok(found.map(|answer| answer.data.into_machine()))
    }

    async fn list(&self) -> Result<Vec<Machine>> {
        const LIST: &str = "list instances";
        let page = |token: Option<String>| async move {
            let mut request = self.reading(LIST, &["instances"]);
            if let Some(token) = token {
                request = request.query("page_token", &token);
            }
            let page: Answer<Vec<Instance>> = self.client.json(&request).await?;
            Ok((page.data, page.page_token))
        };
        Ok(self.client.pages(LIST, page).await?.into_iter().map(Instance::into_machine).collect())
    }

    async fn release(&self, machine: &MachineRef) -> Result<Release> {
        let body = json!({"instance_ids": [machine.id]});
        let call = self.acting(wire::TERMINATE, "terminate", &body);
        release_by(self, machine, self.client.send(&call)).await
    }
}

impl fmt::Debug for Lambda {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Lambda").field("config", &self.config).finish_non_exhaustive()
    }
}
