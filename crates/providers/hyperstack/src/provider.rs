use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use http::Method;
use serde::de::DeserializeOwned;
use serde_json::json;
use stado_core::cache::{Cached, if_prompt};
use stado_core::client::{Client, Request, Response};
use stado_core::cloud_config::CloudConfig;
use stado_core::credential::CredentialSource;
use stado_core::gpu_cloud::{Launch, LaunchRequest, Machine, MachineRef, Release, release_by};
use stado_core::{Descriptor, Error, ErrorKind, GpuCloud, Need, Offer, Result, Stock};
use url::Url;

use crate::wire::{
    self, Catalogue, Envelope, Environment, Flavor, HyperstackApi, Instance, Page, Price, Read,
};
use crate::{Config, descriptor, offers};

const BASE_URL: &str = "https://infrahub-api.nexgencloud.com/v1";
const MACHINES: &str = "virtual-machines";
const LONGEST_NAME: usize = 50;
/// OpenStack takes 65,535 bytes after base64.
const MAX_USER_DATA_BYTES: usize = 48_000;
const PAGE_SIZE: usize = 100;
const REMEMBERED_FOR: Duration = Duration::from_mins(10);

/// The machines of one Hyperstack account.
pub struct Hyperstack {
    client: Client,
    pub(crate) base: Url,
    pub(crate) config: Config,
    region: Cached<String>,
    prices: Cached<Vec<Price>>,
}

impl Hyperstack {
    /// Builds the adapter. This makes no call and reads no credential.
    pub fn new(config: Config, credentials: Arc<dyn CredentialSource>) -> Result<Self> {
        Self::unchecked(config.checked()?, credentials)
    }

    pub(crate) fn unchecked(
        config: Config,
        credentials: Arc<dyn CredentialSource>,
    ) -> Result<Self> {
        Ok(Self {
            client: Client::new(descriptor(), &config.common, credentials, HyperstackApi)?,
            base: descriptor().url(BASE_URL)?,
            config,
            region: Cached::new(REMEMBERED_FOR),
            prices: Cached::new(REMEMBERED_FOR),
        })
    }

    /// Hyperstack can refuse under HTTP 200.
    async fn send(&self, request: &Request) -> Result<Response> {
        let answer = self.client.send(request).await?;
        let Some(refusal) = answer.json::<Envelope>().filter(|it| it.status == Some(false)) else {
            return Ok(answer);
        };
        let words = self.client.quote(&refusal.words());
        let (call, status) = (request.operation(), answer.status());
        Err(match refusal.shortage() {
            Some(kind) => descriptor().error(kind, format!("{call}: HTTP {status}: {words}")),
            None => self.client.unreadable(request, &answer, format!("it is a failure: {words}")),
        })
    }

    pub(crate) async fn json<T: DeserializeOwned>(&self, request: &Request) -> Result<T> {
        self.client.decode(request, &self.send(request).await?)
    }

    /// No answer has a total, so a short page is the last.
    pub(crate) async fn all<T: DeserializeOwned>(
        &self,
        call: &'static str,
        what: &str,
    ) -> Result<Vec<T>> {
        let page = |number: usize| async move {
            let request = Request::get(call, &self.base, &["core", what])
                .query("page", &number.to_string())
                .query("pageSize", &PAGE_SIZE.to_string());
            let Page { items, page_size } = self.json::<Page<T>>(&request).await?;
            // The largest size is not documented, and may be less than was asked for.
            let full = if (1..PAGE_SIZE).contains(&page_size) { page_size } else { PAGE_SIZE };
            let more = items.len() >= full;
            Ok((items, more))
        };
        self.client.numbered_pages(call, page).await
    }

    pub(crate) async fn read_region(&self) -> Result<String> {
        let all: Vec<Environment> = self.all("list environments", "environments").await?;
        let wanted = &self.config.environment;
        if let Some(environment) = all.iter().find(|environment| environment.name == *wanted) {
            return Ok(environment.region.clone());
        }
        let names: Vec<_> = all.into_iter().map(|environment| environment.name).collect();
        let fix = if names.is_empty() {
            "create it, or correct hyperstack.environment".to_owned()
        } else {
            format!("set hyperstack.environment to one of {}", self.client.quote(&names.join(", ")))
        };
        let problem = format!("`{wanted}` is not an environment; {fix}");
        Err(descriptor().error(ErrorKind::InvalidConfig, problem))
    }

    /// The flavors of the environment's region.
    async fn flavors(&self) -> Result<Vec<Flavor>> {
        let region = self.region.get(self.read_region()).await?;
        let request = Request::get("list flavors", &self.base, &["core", "flavors"]);
        let catalogue: Catalogue = self.json(&request.query("region", &region)).await?;
        let flavors = catalogue.data.into_iter().flat_map(|group| group.flavors);
        Ok(flavors.filter(|flavor| flavor.region_name == region).collect())
    }

    /// Empty if the price book fails or is slow, which leaves the declared estimates.
    async fn prices(&self) -> Vec<Price> {
        let request = Request::get("list prices", &self.base, &["pricebook"]);
        if_prompt(self.prices.get(self.client.json(&request))).await.unwrap_or_default()
    }

    fn launch_body(&self, request: &LaunchRequest) -> Result<serde_json::Value> {
        let mut body = json!({
            "name": request.name_within(descriptor(), LONGEST_NAME)?,
            "environment_name": self.config.environment,
            "flavor_name": request.offer.instance_type,
            "image_name": self.config.image,
            "key_name": self.config.key_name,
            "count": 1,
            // A volume would outlive the machine.
            "create_bootable_volume": false,
            // Traffic out may depend on it too.
            "assign_floating_ip": true,
            "enable_port_randomization": false,
            "security_rules": [{
                "direction": "ingress",
                "ethertype": "IPv4",
                "protocol": "tcp",
                "remote_ip_prefix": "0.0.0.0/0",
                "port_range_min": 22,
                "port_range_max": 22,
            }],
        });
        let user_data = CloudConfig::new(request, descriptor().ssh_user);
        if let Some(text) = user_data.text_within(descriptor(), MAX_USER_DATA_BYTES)? {
            body["user_data"] = json!(text);
        }
        Ok(body)
    }

    /// A stock-out has no code or known wording, so the catalogue is asked whether this is one.
    async fn explain(&self, refusal: Error, flavor: &str) -> Error {
        let may_have = |it: &Flavor| it.name == flavor && it.stock_available != Some(false);
        if refusal.code() == Some(wire::MAY_BE_SOLD_OUT)
            && self.flavors().await.is_ok_and(|flavors| !flavors.iter().any(may_have))
        {
            let problem = format!("{}: HTTP 400: {flavor} is out of stock", wire::LAUNCH);
            return descriptor().error(ErrorKind::NoCapacity, problem);
        }
        refusal
    }

    fn about(&self, call: &'static str, method: Method, machine: &MachineRef) -> Result<Request> {
        let id = &machine.id;
        if id.parse::<u64>().is_err() {
            let problem = format!("{call}: `{id}` is not a machine's id, which is a number");
            return Err(descriptor().error(ErrorKind::InvalidConfig, problem));
        }
        Ok(Request::new(call, method, &self.base, &["core", MACHINES, id]))
    }
}

#[async_trait]
impl GpuCloud for Hyperstack {
    fn descriptor(&self) -> &'static Descriptor {
        descriptor()
    }

    async fn offers(&self, _: &Need) -> Result<Vec<Offer>> {
        let (flavors, prices) = tokio::join!(self.flavors(), self.prices());
        let (flavors, mut offers) = (flavors?, self.config.common.all_offers(descriptor()));
        for offer in &mut offers {
            match flavors.iter().find(|flavor| flavor.name == offer.instance_type) {
                Some(flavor) => flavor.quote(offer, &prices),
                None => offer.stock = Stock::SoldOut,
            }
        }
        Ok(offers)
    }

    async fn launch(&self, request: &LaunchRequest, resume: Option<&MachineRef>) -> Result<Launch> {
        request.check_single_step(descriptor(), resume)?;
        offers::check_driver(&request.offer, &self.config.image)?;
        let call = Request::new(wire::LAUNCH, Method::POST, &self.base, &["core", MACHINES]);
        let call = call.json(&self.launch_body(request)?).launching();
        let answer = match self.send(&call).await {
            Ok(answer) => answer,
            Err(refusal) => return Err(self.explain(refusal, &request.offer.instance_type).await),
        };
        let launched: Page<Instance> = self.client.decode(&call, &answer)?;
        let id = launched.items.first().map(|instance| instance.id.to_string());
        let id =
            id.ok_or_else(|| self.client.unreadable(&call, &answer, "it names no instance"))?;
        Ok(request.accepted(MachineRef::new(id)))
    }

    async fn get(&self, machine: &MachineRef) -> Result<Option<Machine>> {
        match self.json::<Read>(&self.about(wire::READ, Method::GET, machine)?).await {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            read => Ok(Some(read?.instance.into_machine())),
        }
    }

    async fn list(&self) -> Result<Vec<Machine>> {
        let instances: Vec<Instance> = self.all("list instances", MACHINES).await?;
        // Pages shift under other launches and releases.
        let mut seen = HashSet::new();
        let distinct = instances.into_iter().filter(|instance| seen.insert(instance.id));
        Ok(distinct.map(Instance::into_machine).collect())
    }

    async fn release(&self, machine: &MachineRef) -> Result<Release> {
        let call = self.about(wire::DELETE, Method::DELETE, machine)?;
        let delete = async {
            match self.send(&call).await {
                // It will bill once it has booted, and the next call asks again.
                Err(error) if error.code() == Some(wire::STILL_CREATING) => Ok(()),
                answer => answer.map(drop),
            }
        };
        release_by(self, machine, delete).await
    }
}

impl fmt::Debug for Hyperstack {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Hyperstack").field("config", &self.config).finish_non_exhaustive()
    }
}
