//! The [`GpuCloud`] implementation: offers, launches, reads and releases.

use std::collections::BTreeMap;

use base64::prelude::*;
use stado_core::prelude::*;

use crate::wire::{self, API, Catalogue, Details, Envelope, Instance, Stocks};
use crate::{Config, descriptor};

const BASE_URL: &str = "https://api.oblivus.com/v2/cloud";
const KNOWN_SITES: [&str; 2] = ["MON1", "OSL1"];
const MIN_NAME_LENGTH: usize = 3;
const MAX_NAME_LENGTH: usize = 64;
/// No limit is known. This fits the usual 64 KiB of user data after base64 twice over.
const MAX_SCRIPT_BYTES: usize = 32_000;
const SCRIPT_PATH: &str = "/root/stado-startup.sh";
const PRICES_TTL: Duration = Duration::from_mins(10);

/// The machines of one Oblivus Cloud account.
#[derive(Debug)]
pub struct Oblivus {
    client: RestClient,
    config: Config,
    catalogue: Cached<Catalogue>,
    /// Cached details, by id, of running machines whose address the list omits.
    details: Mutex<BTreeMap<String, Details>>,
}

impl Oblivus {
    /// Builds the adapter. This makes no call and reads no credential.
    pub fn new(config: Config, credentials: SharedCredentials) -> Result<Self> {
        Self::unvalidated(config.validated()?, credentials)
    }

    pub(crate) fn unvalidated(config: Config, credentials: SharedCredentials) -> Result<Self> {
        Ok(Self {
            client: RestClient::new(descriptor(), BASE_URL, &config.common, credentials, API)?,
            config,
            catalogue: Cached::new(PRICES_TTL),
            details: Mutex::default(),
        })
    }

    /// Builds a request. Every path ends in a slash.
    fn call(&self, operation: &'static str, method: Method, path: &[&str]) -> Request {
        self.client.request(operation, method, &[path, &[""]].concat())
    }

    fn machine_request(&self, operation: &'static str, action: &str, id: &str) -> Request {
        self.call(operation, Method::GET, &["virtualserver", action]).query("vmID", id).once()
    }

    /// Detects the errors that Oblivus returns under HTTP 200. Their status is not known, so any
    /// status but success leaves the outcome of a launch unknown.
    fn check_success(&self, request: &Request, response: &Response) -> Result<()> {
        let Envelope { status, message } = self.client.decode(request, response)?;
        if status == "SUCCESS" {
            return Ok(());
        }
        let summary = self.client.quote(&format!("{status} {message}"));
        let kind = wire::kind_in(&summary).unwrap_or(ErrorKind::Unexpected);
        let call = request.operation();
        let status = response.status();
        let retry = if call == wire::LAUNCH { Retry::OutcomeUnknown } else { Retry::Never };
        Err(descriptor().error(kind, format!("{call}: HTTP {status}: {summary}")).with_retry(retry))
    }

    async fn data<T: DeserializeOwned>(&self, request: Request) -> Result<T> {
        let response = self.client.send(&request).await?;
        self.check_success(&request, &response)?;
        self.client.decode_at(&request, &response, "data")
    }

    pub(crate) async fn read_stocks(&self) -> Result<Stocks> {
        self.data(self.call("list stock", Method::GET, &["stock", "list"])).await
    }

    async fn stocks(&self) -> Result<Stocks> {
        let stocks = self.read_stocks().await?;
        let site = self.config.location.as_str();
        if KNOWN_SITES.contains(&site) || stocks.sites().contains(site) {
            return Ok(stocks);
        }
        let known = KNOWN_SITES.join(" or ");
        let problem =
            format!("`{site}` is not a site; set oblivus.location to one such as {known}");
        Err(descriptor().invalid_config(problem))
    }

    /// A stock list that cannot be read blocks no launch.
    async fn check_stock(&self, offer: &Offer) -> Result<()> {
        let flavor = &offer.instance_type;
        let site = &self.config.location;
        if self.stocks().await.is_ok_and(|stocks| stocks.stock(offer, site) == Stock::SoldOut) {
            let problem = format!("{}: {flavor} is out of stock at {site}", wire::LAUNCH);
            return Err(descriptor().no_capacity(problem));
        }
        Ok(())
    }

    async fn deploy(&self, request: &LaunchRequest) -> Result<MachineRef> {
        let name = request.name_within(descriptor(), MAX_NAME_LENGTH)?;
        if name.chars().count() < MIN_NAME_LENGTH {
            let problem = format!("the name `{name}` needs {MIN_NAME_LENGTH} characters at least");
            return Err(descriptor().unsupported(problem));
        }
        let script = request.script_within(descriptor(), MAX_SCRIPT_BYTES)?;
        let script = script.map(|script| BASE64_STANDARD.encode(script));
        let commands = script.as_ref().map(|script| {
            [format!("echo {script} | base64 -d > {SCRIPT_PATH}"), format!("bash {SCRIPT_PATH}")]
        });
        let mut form = vec![
            ("name", name),
            ("flavor", &request.offer.instance_type),
            ("location", &self.config.location),
            ("OS", &self.config.os_label),
            ("OSName", &self.config.os_name),
            ("authentication", "sshpublickey"),
            ("sshpublickey", &self.config.ssh_public_key),
        ];
        form.extend(commands.iter().flatten().map(|command| ("runcmd[]", command.as_str())));
        let secret =
            script.as_deref().map(|it| Credential::new("the script").with_field("text", it));
        let call = self.call(wire::LAUNCH, Method::POST, &["virtualserver", "deploy"]);
        let call = call.form(&form).carrying(secret.as_ref()).launching();

        self.check_stock(&request.offer).await?;
        let response = match self.client.send(&call).await {
            // A stock-out is an ordinary 400, and the last machine may just have been taken.
            Err(refusal) if refusal.kind() == ErrorKind::InvalidConfig => {
                return self.check_stock(&request.offer).await.and(Err(refusal));
            }
            response => response?,
        };
        // An id means that a machine is billed, whatever else the response says.
        if let Some(id) = wire::launched_id(&self.client.decode::<Value>(&call, &response)?) {
            return Ok(MachineRef::new(id));
        }
        self.check_success(&call, &response).map_err(|error| match &script {
            Some(script) => error.redacting(script),
            None => error,
        })?;
        Err(self.client.unreadable(&call, &response, "it names no instance"))
    }

    /// The listed machines, or the one with this id.
    async fn machines(&self, only: Option<&str>) -> Result<Vec<Machine>> {
        let list = self.call("list instances", Method::GET, &["virtualserver", "list"]);
        let mut instances: Vec<Instance> = self.data(list).await?;
        let runs = |instance: &Instance| instance.state() == MachineState::Running;
        self.details.lock().retain(|id, _| instances.iter().any(|it| it.id == *id && runs(it)));
        instances.retain(|instance| only.is_none_or(|id| instance.id == id));
        let user = self.config.ssh_user.as_deref().unwrap_or(descriptor().ssh_user);
        let mut machines = Vec::new();
        let mut is_responding = true;
        for instance in instances {
            let needs_details = runs(&instance) && instance.details.address().is_none();
            if needs_details && is_responding && !self.details.lock().contains_key(&instance.id) {
                is_responding = self.read_details(&instance.id).await;
            }
            let cached = self.details.lock();
            let more = cached.get(&instance.id).filter(|_| needs_details);
            machines.push(instance.into_machine(more, user));
        }
        Ok(machines)
    }

    /// Caches an instance's details, and returns whether Oblivus responded. The endpoint may not
    /// exist, so a failure hides no machine.
    async fn read_details(&self, id: &str) -> bool {
        match self.data::<Details>(self.machine_request("read instance", "details", id)).await {
            Ok(details) => {
                if details.address().is_some() {
                    self.details.lock().insert(id.to_owned(), details);
                }
                true
            }
            Err(error) => error.retry() == Retry::Never,
        }
    }
}

#[async_trait]
impl GpuCloud for Oblivus {
    fn descriptor(&self) -> &'static Descriptor {
        descriptor()
    }

    async fn offers(&self, _: &Need) -> Result<Vec<Offer>> {
        let prices = self.data(self.call("list prices", Method::GET, &["metadata"]));
        let catalogue = best_effort(self.catalogue.get(prices));
        let (stocks, catalogue) = tokio::join!(self.stocks(), catalogue);
        let stocks = stocks?;
        let mut offers = self.config.common.all_offers(descriptor());
        for offer in &mut offers {
            offer.stock = stocks.stock(offer, &self.config.location);
            if let Some(catalogue) = &catalogue {
                catalogue.quote(offer);
            }
        }
        Ok(offers)
    }

    /// The state names for starting and failed are not known, so a launch is pending until the
    /// machine runs or the caller's deadline passes.
    async fn launch(&self, request: &LaunchRequest, resume: Option<&MachineRef>) -> Result<Launch> {
        request.check(descriptor())?;
        let Some(reference) = resume else {
            return Ok(Launch::Pending(self.deploy(request).await?));
        };
        // A failed list proves nothing about the machine, so keep trying.
        let again = Retry::After(Duration::from_secs(5));
        let read = self.get(reference).await.map_err(|error| match error.retry() {
            Retry::Never => error.with_retry(again),
            _ => error,
        })?;
        Ok(match read {
            Some(it) if it.state == MachineState::Running => Launch::Accepted(Box::new(it)),
            _ => Launch::Pending(reference.clone()),
        })
    }

    async fn get(&self, machine: &MachineRef) -> Result<Option<Machine>> {
        Ok(self.machines(Some(&machine.id)).await?.pop())
    }

    async fn list(&self) -> Result<Vec<Machine>> {
        self.machines(None).await
    }

    async fn release(&self, machine: &MachineRef) -> Result<Release> {
        // A GET that deletes must not be served from a cache on the way.
        let call = self.machine_request("delete instance", "delete", &machine.id);
        let call = call.with_header(descriptor(), "cache-control", "no-cache, no-store")?;
        let delete = async { self.check_success(&call, &self.client.send(&call).await?) };
        release_by(self, machine, delete).await
    }
}
