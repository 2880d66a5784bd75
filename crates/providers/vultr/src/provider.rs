use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use base64::prelude::{BASE64_STANDARD, Engine};
use http::Method;
use serde::de::DeserializeOwned;
use serde_json::json;
use stado_core::cache::{Cached, if_prompt};
use stado_core::client::{Client, Request};
use stado_core::cloud_config::CloudConfig;
use stado_core::credential::CredentialSource;
use stado_core::gpu_cloud::{Launch, LaunchRequest, Machine, MachineRef, Release, release_by};
use stado_core::{Descriptor, ErrorKind, GpuCloud, Need, Offer, Result};
use url::Url;

use crate::wire::{self, Answer, Availability, Instance, Page, Plan, VultrApi};
use crate::{Config, descriptor, offers};

const BASE_URL: &str = "https://api.vultr.com/v2";
const LONGEST_NAME: usize = 64;
const PAGE_SIZE: &str = "500";
const PLANS_REMEMBERED_FOR: Duration = Duration::from_mins(10);

/// The machines of one Vultr account.
pub struct Vultr {
    pub(crate) client: Client,
    pub(crate) base: Url,
    pub(crate) config: Config,
    plans: Cached<Vec<Plan>>,
}

impl Vultr {
    /// Builds the adapter. This makes no call and reads no credential.
    pub fn new(config: Config, credentials: Arc<dyn CredentialSource>) -> Result<Self> {
        Self::unchecked(config.checked()?, credentials)
    }

    pub(crate) fn unchecked(
        config: Config,
        credentials: Arc<dyn CredentialSource>,
    ) -> Result<Self> {
        Ok(Self {
            client: Client::new(descriptor(), &config.common, credentials, VultrApi)?,
            base: descriptor().url(BASE_URL)?,
            config,
            plans: Cached::new(PLANS_REMEMBERED_FOR),
        })
    }

    pub(crate) async fn all<T: DeserializeOwned>(
        &self,
        call: &'static str,
        what: &str,
    ) -> Result<Vec<T>> {
        let page = |cursor: Option<String>| async move {
            let mut request = Request::get(call, &self.base, &[what]).query("per_page", PAGE_SIZE);
            if let Some(cursor) = cursor {
                request = request.query("cursor", &cursor);
            }
            let page: Page<T> = self.client.json(&request).await?;
            Ok((page.items, page.meta.links.next))
        };
        self.client.pages(call, page).await
    }

    /// Not filtered by `type`, which Vultr has changed under the same plan ids.
    async fn plans_in_stock(&self) -> Result<Vec<String>> {
        let path = ["regions", &self.config.region, "availability"];
        let request = Request::get(wire::STOCK, &self.base, &path);
        Ok(self.client.json::<Availability>(&request).await?.available_plans)
    }

    /// Stock that cannot be read leaves it to the launch to tell.
    async fn check_stock(&self, plan: &String) -> Result<()> {
        if if_prompt(self.plans_in_stock()).await.is_none_or(|stocked| stocked.contains(plan)) {
            return Ok(());
        }
        let problem = format!("{plan} is not available in {}", self.config.region);
        Err(descriptor().error(ErrorKind::NoCapacity, problem))
    }

    fn launch_body(&self, request: &LaunchRequest) -> Result<serde_json::Value> {
        let mut body = json!({
            "region": self.config.region,
            "plan": request.offer.instance_type,
            "os_id": self.config.os_id,
            "label": request.name_within(descriptor(), LONGEST_NAME)?,
            // Both are paid extras.
            "backups": "disabled",
            "ddos_protection": false,
        });
        if let Some(name) = request.hostname() {
            body["hostname"] = json!(name);
        }
        if let Some(id) = &self.config.ssh_key_id {
            body["sshkey_id"] = json!([id]);
        }
        if let Some(text) = CloudConfig::new(request, descriptor().ssh_user).text() {
            body["user_data"] = json!(BASE64_STANDARD.encode(text));
        }
        Ok(body)
    }
}

#[async_trait]
impl GpuCloud for Vultr {
    fn descriptor(&self) -> &'static Descriptor {
        descriptor()
    }

    async fn offers(&self, _: &Need) -> Result<Vec<Offer>> {
        let plans = if_prompt(self.plans.get(self.all("list plans", "plans")));
        let (stocked, plans) = tokio::join!(self.plans_in_stock(), plans);
        let (stocked, mut offers) = (stocked?, self.config.common.all_offers(descriptor()));
        // Vultr renames and adds GPU plans without notice.
        let live = plans.iter().flatten().filter_map(|plan| offers::of_plan(&plan.id));
        let mut undeclared: Vec<_> = live
            .filter(|it| offers.iter().all(|known| known.instance_type != it.instance_type))
            .collect();
        undeclared.sort_by_key(|offer| offer.gpus);
        offers.extend(undeclared);
        for offer in &mut offers {
            offer.stock = stocked.contains(&offer.instance_type).into();
            if let Some(plan) = plans.iter().flatten().find(|it| it.id == offer.instance_type) {
                plan.quote(offer);
            }
        }
        Ok(offers)
    }

    async fn launch(&self, request: &LaunchRequest, resume: Option<&MachineRef>) -> Result<Launch> {
        request.check_single_step(descriptor(), resume)?;
        let call = Request::new(wire::LAUNCH, Method::POST, &self.base, &["instances"]);
        let call = call.json(&self.launch_body(request)?).launching();
        self.check_stock(&request.offer.instance_type).await?;
        let answer = self.client.send(&call).await?;
        let id = self.client.decode::<Answer>(&call, &answer)?.instance.id;
        if id.is_empty() {
            return Err(self.client.unreadable(&call, &answer, "it names no instance"));
        }
        Ok(request.accepted(MachineRef::new(id)))
    }

    async fn get(&self, machine: &MachineRef) -> Result<Option<Machine>> {
        let request = Request::get(wire::READ, &self.base, &["instances", &machine.id]);
        let found = self.client.json_if_found::<Answer>(&request).await?;
        Ok(found.map(|answer| answer.instance.into_machine()))
    }

    async fn list(&self) -> Result<Vec<Machine>> {
        let instances = self.all("list instances", "instances").await?;
        Ok(instances.into_iter().map(Instance::into_machine).collect())
    }

    async fn release(&self, machine: &MachineRef) -> Result<Release> {
        let path = ["instances", &machine.id];
        let call = Request::new(wire::DELETE, Method::DELETE, &self.base, &path);
        let delete = async {
            match self.client.send(&call).await {
                // The release stays pending, and its next step asks again.
                Err(error) if error.code() == Some(wire::LOCKED) => Ok(()),
                answer => answer.map(drop),
            }
        };
        release_by(self, machine, delete).await
    }
}

impl fmt::Debug for Vultr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Vultr").field("config", &self.config).finish_non_exhaustive()
    }
}
