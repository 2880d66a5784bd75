//! The [`GpuCloud`] implementation: offers, launches, reads and releases.

use base64::prelude::*;
use stado_core::prelude::*;

use crate::wire::{self, API, Instance, Plan};
use crate::{Config, descriptor, plan_offer};

const BASE_URL: &str = "https://api.vultr.com/v2";
const MAX_NAME_LENGTH: usize = 64;
const PAGE_SIZE: &str = "500";
const PLANS_TTL: Duration = Duration::from_mins(10);

/// The machines of one Vultr account.
#[derive(Debug)]
pub struct Vultr {
    pub(crate) client: RestClient,
    pub(crate) config: Config,
    plans: Cached<Vec<Plan>>,
}

impl Vultr {
    /// Builds the adapter. This makes no call and reads no credential.
    pub fn new(config: Config, credentials: SharedCredentials) -> Result<Self> {
        Self::unvalidated(config.validated()?, credentials)
    }

    pub(crate) fn unvalidated(config: Config, credentials: SharedCredentials) -> Result<Self> {
        Ok(Self {
            client: RestClient::new(descriptor(), BASE_URL, &config.common, credentials, API)?,
            config,
            plans: Cached::new(PLANS_TTL),
        })
    }

    pub(crate) async fn all<T: DeserializeOwned>(
        &self,
        call: &'static str,
        what: &str,
    ) -> Result<Vec<T>> {
        let request = self.client.get(call, &[what]).query("per_page", PAGE_SIZE);
        let request = request.select(&what.replace('-', "_"));
        self.client.cursor_pages(&request, "cursor", "meta.links.next").await
    }

    /// Not filtered by `type`, which Vultr has changed under the same plan ids.
    async fn plans_in_stock(&self) -> Result<Vec<String>> {
        let path = ["regions", &self.config.region, "availability"];
        let request = self.client.get(wire::STOCK, &path);
        self.client.json(&request.select("available_plans")).await
    }

    /// Fails if the plan is out of stock. If stock cannot be read, the launch goes ahead.
    async fn check_stock(&self, plan: &String) -> Result<()> {
        if best_effort(self.plans_in_stock()).await.is_none_or(|stocked| stocked.contains(plan)) {
            return Ok(());
        }
        Err(descriptor().no_capacity(format!("{plan} is not available in {}", self.config.region)))
    }

    fn launch_body(&self, request: &LaunchRequest) -> Result<Value> {
        let mut body = json!({
            "region": self.config.region,
            "plan": request.offer.instance_type,
            "os_id": self.config.os_id,
            "label": request.name_within(descriptor(), MAX_NAME_LENGTH)?,
            // Both are paid extras.
            "backups": "disabled",
            "ddos_protection": false,
        });
        set_opt(&mut body, "hostname", request.hostname());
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
        let plans = best_effort(self.plans.get(self.all("list plans", "plans")));
        let (stocked, plans) = tokio::join!(self.plans_in_stock(), plans);
        let stocked = stocked?;
        let mut offers = self.config.common.all_offers(descriptor());
        // Vultr renames and adds GPU plans without notice.
        let live = plans.iter().flatten().filter_map(|plan| plan_offer(&plan.id));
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
        let call = self.client.post(wire::LAUNCH, &["instances"]);
        let call = call.json(&self.launch_body(request)?).launching().select("instance.id");
        self.check_stock(&request.offer.instance_type).await?;
        let response = self.client.send(&call).await?;
        Ok(request.accepted(self.client.decode_id(&call, &response, Some)?))
    }

    async fn get(&self, machine: &MachineRef) -> Result<Option<Machine>> {
        let request = self.client.get(wire::READ, &["instances", &machine.id]);
        let found = self.client.json_if_found(&request.select("instance")).await?;
        Ok(found.map(Instance::into_machine))
    }

    async fn list(&self) -> Result<Vec<Machine>> {
        let instances = self.all("list instances", "instances").await?;
        Ok(instances.into_iter().map(Instance::into_machine).collect())
    }

    async fn release(&self, machine: &MachineRef) -> Result<Release> {
        let call = self.client.delete(wire::DELETE, &["instances", &machine.id]);
        match release_by(self, machine, self.client.send(&call)).await {
            // The next step retries.
            Err(error) if error.code() == Some(wire::LOCKED) => {
                Ok(Release::Pending(machine.clone()))
            }
            release => release,
        }
    }
}
