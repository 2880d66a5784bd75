//! The [`GpuCloud`] implementation: offers, launches, reads and releases.

use std::collections::HashSet;

use stado_core::prelude::*;

use crate::wire::{self, API, Envelope, Environment, Flavor, FlavorGroup, Instance, Page, Price};
use crate::{Config, check_driver, descriptor};

const BASE_URL: &str = "https://infrahub-api.nexgencloud.com/v1";
const MACHINES: &str = "virtual-machines";
const MAX_NAME_LENGTH: usize = 50;
/// OpenStack takes 65,535 bytes after base64.
const MAX_USER_DATA_BYTES: usize = 48_000;
const PAGE_SIZE: usize = 100;
const CACHE_TTL: Duration = Duration::from_mins(10);

/// The machines of one Hyperstack account.
#[derive(Debug)]
pub struct Hyperstack {
    pub(crate) client: RestClient,
    pub(crate) config: Config,
    region: Cached<String>,
    prices: Cached<Vec<Price>>,
}

impl Hyperstack {
    /// Builds the adapter. This makes no call and reads no credential.
    pub fn new(config: Config, credentials: SharedCredentials) -> Result<Self> {
        Self::unvalidated(config.validated()?, credentials)
    }

    pub(crate) fn unvalidated(config: Config, credentials: SharedCredentials) -> Result<Self> {
        Ok(Self {
            client: RestClient::new(descriptor(), BASE_URL, &config.common, credentials, API)?,
            config,
            region: Cached::new(CACHE_TTL),
            prices: Cached::new(CACHE_TTL),
        })
    }

    /// Sends a request, and detects the errors that Hyperstack returns under HTTP 200.
    async fn send(&self, request: &Request) -> Result<Response> {
        let response = self.client.send(request).await?;
        let Some(refusal) = response.json::<Envelope>().filter(|it| it.status == Some(false))
        else {
            return Ok(response);
        };
        let summary = self.client.quote(&refusal.summary());
        let call = request.operation();
        let status = response.status();
        Err(match refusal.shortage() {
            Some(kind) => descriptor().error(kind, format!("{call}: HTTP {status}: {summary}")),
            None => {
                self.client.unreadable(request, &response, format!("it is a failure: {summary}"))
            }
        })
    }

    pub(crate) async fn json<T: DeserializeOwned>(&self, request: &Request) -> Result<T> {
        self.client.decode(request, &self.send(request).await?)
    }

    /// Lists all pages. Responses have no total, so a short page is the last.
    pub(crate) async fn all<T: DeserializeOwned>(
        &self,
        call: &'static str,
        what: &str,
    ) -> Result<Vec<T>> {
        let page = |number: usize| async move {
            let request = self.client.get(call, &["core", what]).query("page", &number.to_string());
            let request = request.query("pageSize", &PAGE_SIZE.to_string());
            let Page { items, page_size } = self.json::<Page<T>>(&request).await?;
            // The largest size is not documented, and may be less than was requested.
            let full = if (1..PAGE_SIZE).contains(&page_size) { *page_size } else { PAGE_SIZE };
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
        Err(descriptor().invalid_config(format!("`{wanted}` is not an environment; {fix}")))
    }

    /// The flavors of the environment's region.
    async fn flavors(&self) -> Result<Vec<Flavor>> {
        let region = self.region.get(self.read_region()).await?;
        let request = self.client.get("list flavors", &["core", "flavors"]);
        let groups: Vec<FlavorGroup> =
            self.json(&request.query("region", &region).select("data")).await?;
        let flavors = groups.into_iter().flat_map(|group| group.flavors);
        Ok(flavors.filter(|flavor| flavor.region_name == region).collect())
    }

    /// Returns nothing if the price list fails or is slow, which leaves the declared estimates.
    async fn prices(&self) -> Vec<Price> {
        let request = self.client.get("list prices", &["pricebook"]);
        best_effort(self.prices.get(self.client.json(&request))).await.unwrap_or_default()
    }

    fn launch_body(&self, request: &LaunchRequest) -> Result<Value> {
        let mut body = json!({
            "name": request.name_within(descriptor(), MAX_NAME_LENGTH)?,
            "environment_name": self.config.environment,
            "flavor_name": request.offer.instance_type,
            "image_name": self.config.image,
            "key_name": self.config.key_name,
            "count": 1,
            // A volume would outlive the machine.
            "create_bootable_volume": false,
            // Outbound traffic may need it too.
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
        set_opt(&mut body, "user_data", user_data.text_within(descriptor(), MAX_USER_DATA_BYTES)?);
        Ok(body)
    }

    /// A stock-out has no code or known wording, so this checks the catalogue for one.
    async fn explain(&self, refusal: Error, flavor: &str) -> Error {
        let may_have = |it: &Flavor| it.name == flavor && it.stock_available != Some(false);
        if refusal.code() == Some(wire::MAY_BE_SOLD_OUT)
            && self.flavors().await.is_ok_and(|flavors| !flavors.iter().any(may_have))
        {
            let problem = format!("{}: HTTP 400: {flavor} is out of stock", wire::LAUNCH);
            return descriptor().no_capacity(problem);
        }
        refusal
    }

    fn machine_request(
        &self,
        call: &'static str,
        method: Method,
        machine: &MachineRef,
    ) -> Result<Request> {
        let id = &machine.id;
        if id.parse::<u64>().is_err() {
            let problem = format!("{call}: `{id}` is not a machine's id, which is a number");
            return Err(descriptor().invalid_config(problem));
        }
        Ok(self.client.request(call, method, &["core", MACHINES, id]))
    }
}

#[async_trait]
impl GpuCloud for Hyperstack {
    fn descriptor(&self) -> &'static Descriptor {
        descriptor()
    }

    async fn offers(&self, _: &Need) -> Result<Vec<Offer>> {
        let (flavors, prices) = tokio::join!(self.flavors(), self.prices());
        let flavors = flavors?;
        let mut offers = self.config.common.all_offers(descriptor());
        for offer in &mut offers {
            let flavor = flavors.iter().find(|flavor| flavor.name == offer.instance_type);
            offer.update_from(flavor, |flavor, offer| flavor.quote(offer, &prices));
        }
        Ok(offers)
    }

    async fn launch(&self, request: &LaunchRequest, resume: Option<&MachineRef>) -> Result<Launch> {
        request.check_single_step(descriptor(), resume)?;
        check_driver(&request.offer, &self.config.image)?;
        let call = self.client.post(wire::LAUNCH, &["core", MACHINES]);
        let call = call.json(&self.launch_body(request)?).launching();
        let response = match self.send(&call).await {
            Ok(response) => response,
            Err(refusal) => return Err(self.explain(refusal, &request.offer.instance_type).await),
        };
        let id = |page: Page<Instance>| Some(page.items.first()?.id.to_string());
        Ok(request.accepted(self.client.decode_id(&call, &response, id)?))
    }

    async fn get(&self, machine: &MachineRef) -> Result<Option<Machine>> {
        let request = self.machine_request(wire::READ, Method::GET, machine)?;
        match self.json::<Instance>(&request.select("instance")).await {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            read => Ok(Some(read?.into_machine())),
        }
    }

    async fn list(&self) -> Result<Vec<Machine>> {
        let instances: Vec<Instance> = self.all("list instances", MACHINES).await?;
        // Concurrent launches and releases shift the pages, so a machine can appear twice.
        let mut seen = HashSet::new();
        let distinct = instances.into_iter().filter(|instance| seen.insert(instance.id));
        Ok(distinct.map(Instance::into_machine).collect())
    }

    async fn release(&self, machine: &MachineRef) -> Result<Release> {
        let call = self.machine_request(wire::DELETE, Method::DELETE, machine)?;
        let delete = async {
            match self.send(&call).await {
                // It cannot be deleted until it has booted, so the next step tries again.
                Err(error) if error.code() == Some(wire::STILL_CREATING) => Ok(()),
                response => response.map(|_| ()),
            }
        };
        release_by(self, machine, delete).await
    }
}
