//! The [`GpuCloud`] implementation: offers, launches, reads and releases.

mod market;

use std::collections::BTreeMap;
use std::time::Instant;

use backon::{ConstantBuilder, Retryable};
use stado_core::container::{self, Entrance, required_image};
use stado_core::ladder;
use stado_core::prelude::*;

use self::market::{Market, Requirements};
use crate::instance::Instance;
use crate::wire::{self, API, Ask, OneInstance, Outcome};
use crate::{Config, descriptor};

const BASE_URL: &str = "https://console.vast.ai/api";
const MAX_LABEL_LENGTH: usize = 256;
const MAX_ARGS_LENGTH: usize = 16_384;
const ASKS_TRIED: usize = 3;
/// The cap on an ask's price, since the next one after the cheap ones can cost any amount.
const MAX_PERCENT_OF_QUOTE: u64 = 125;
/// Vast.ai has a separate rate limit for each of these two calls.
const READ_INTERVAL: Duration = Duration::from_secs(2);
const DESTROY_INTERVAL: Duration = Duration::from_secs(3);
/// How long an instance that was started again may still read as exited.
const RESTART_TIMEOUT: Duration = Duration::from_mins(10);
const LOG_LINES: &str = "200";
/// Polls for a log until the host has uploaded it.
const LOG_POLLING: ConstantBuilder =
    ConstantBuilder::new().with_delay(Duration::from_millis(500)).with_max_times(9).with_jitter();
const LOG_READ_TIMEOUT: Duration = Duration::from_secs(5);

/// The instances that one Vast.ai account rents.
#[derive(Debug)]
pub struct VastRental {
    client: RestClient,
    config: Config,
    market: Mutex<Market>,
    /// When each instance was last restarted, by its id.
    restarts: Mutex<BTreeMap<String, Instant>>,
}

impl VastRental {
    /// Builds the adapter. This makes no call and reads no credential.
    pub fn new(config: Config, credentials: SharedCredentials) -> Result<Self> {
        let config = Config { image: required_image(descriptor(), &config.image)?, ..config };
        Ok(Self {
            client: RestClient::new(descriptor(), BASE_URL, &config.common, credentials, API)?,
            config,
            market: Mutex::default(),
            restarts: Mutex::default(),
        })
    }

    /// Builds a request with a final slash, without which Vast.ai redirects and does nothing.
    fn request(&self, operation: &'static str, method: Method, path: &[&str]) -> Request {
        self.client.request(operation, method, &[path, &[""]].concat())
    }

    fn launch_body(&self, request: &LaunchRequest) -> Result<Value> {
        let args = json!(["-c", container::script(request, Entrance::Tcp)]);
        if args.to_string().len() > MAX_ARGS_LENGTH {
            let problem = "the startup script does not fit in the 16,384 characters of a \
                           container's arguments; have it download the rest";
            return Err(descriptor().unsupported(problem));
        }
        let name = request.name_within(descriptor(), MAX_LABEL_LENGTH)?;
        let image = request.image.as_ref().unwrap_or(&self.config.image);
        let mut body = json!({
            "client_id": "me",
            "label": name,
            "image": image,
            "disk": request.disk_gib(),
            "runtype": "args",
            // With this run type, `onstart` replaces the image's entrypoint.
            "onstart": "bash",
            "args": args,
            "user": "root",
            "env": {"-p 22:22": "1"},
            "cancel_unavail": true,
        });
        if let Some(login) = &request.registry_login {
            body["image_login"] = json!(docker_login(login, image)?);
        }
        Ok(body)
    }

    async fn accept(&self, ask: &Ask, request: &LaunchRequest, body: &Value) -> Result<Machine> {
        let call = (self.request(wire::LAUNCH, Method::PUT, &["v0", "asks", &ask.id.to_string()]))
            .json(body)
            .carrying(request.registry_login.as_ref())
            .launching();
        let id = match self.client.json(&call).await? {
            Outcome { success: Some(true), new_contract: Some(id), .. } => id,
            outcome if outcome.new_contract.is_none() && outcome.has_code(wire::ASK_TAKEN) => {
                let problem = format!("{}: the offer has been taken", wire::LAUNCH);
                return Err(descriptor().no_capacity(problem));
            }
            // Vast.ai has been seen to rent the machine despite such a response.
            _ => {
                let problem = format!("{}: the answer does not confirm a rental", wire::LAUNCH);
                return Err(descriptor().unexpected(problem).with_retry(Retry::OutcomeUnknown));
            }
        };
        let reference = MachineRef::new(id.to_string());
        let mut machine = Machine::new(reference, &request.name, MachineState::Starting, "");
        machine.instance_type = Some(request.offer.instance_type.clone());
        machine.price = Some(ask.price);
        machine.created_at = Some(Timestamp::now());
        Ok(machine)
    }

    async fn read(&self, machine: &MachineRef) -> Result<Option<Instance>> {
        let request = self.request(wire::READ, Method::GET, &["v0", "instances", &machine.id]);
        let request = request.paced(READ_INTERVAL);
        Ok(self.client.json_if_found::<OneInstance>(&request).await?.and_then(|one| one.instances))
    }

    async fn instances(&self, filters: Option<&Value>) -> Result<Vec<Machine>> {
        let request = (self.request("list instances", Method::GET, &["v1", "instances"]))
            .query("limit", "25")
            .query_opt("select_filters", filters.map(Value::to_string))
            .select("instances");
        let instances = self.client.cursor_pages(&request, "after_token", "next_token").await?;
        Ok(instances.into_iter().map(|instance| self.observe(instance)).collect())
    }

    /// Converts an instance, and excludes its host from searches if the host has failed.
    fn observe(&self, instance: Instance) -> Machine {
        let state = self.state_of(&instance);
        if matches!(state, MachineState::Failed(_)) && !instance.has_bad_image() {
            self.exclude_host(instance.machine_id);
        }
        instance.into_machine(state)
    }

    fn state_of(&self, instance: &Instance) -> MachineState {
        let mut restarts = self.restarts.lock();
        restarts.retain(|_, started_at| started_at.elapsed() < RESTART_TIMEOUT);
        instance.state(restarts.contains_key(&instance.id.to_string()))
    }

    async fn restart(&self, machine: &MachineRef) -> Result<()> {
        // Record it first, since a call whose response is lost may still take effect.
        self.restarts.lock().insert(machine.id.clone(), Instant::now());
        self.set_state(wire::START, machine, "running").await
    }

    async fn set_state(
        &self,
        title: &'static str,
        machine: &MachineRef,
        state: &str,
    ) -> Result<()> {
        let request = self.request(title, Method::PUT, &["v0", "instances", &machine.id]);
        let outcome: Outcome = self.client.json(&request.json(&json!({"state": state}))).await?;
        let (kind, problem) = match outcome.success {
            Some(true) => return Ok(()),
            _ if outcome.has_code(wire::GPUS_TAKEN) => {
                (ErrorKind::NoCapacity, "another renter has its GPUs; it starts once they are free")
            }
            _ => (ErrorKind::Unexpected, "the answer does not confirm it"),
        };
        Err(descriptor().error(kind, format!("{title}: {problem}")))
    }
}

#[async_trait]
impl GpuCloud for VastRental {
    fn descriptor(&self) -> &'static Descriptor {
        descriptor()
    }

    /// Only the rungs for `need` are searched for. The other offers have an unknown stock.
    async fn offers(&self, need: &Need) -> Result<Vec<Offer>> {
        let mut offers = self.config.common.all_offers(descriptor());
        let rungs: Vec<_> = ladder::rungs(&offers, need).into_iter().cloned().collect();
        let cuda = self.config.min_cuda(need.gpu.as_ref().and_then(|gpu| gpu.min_cuda));
        let disk_gb = need.disk_gib();
        for offer in offers.iter_mut().filter(|offer| rungs.contains(offer)) {
            // Hosts differ, so an offer promises what was needed, and a launch requires that.
            offer.cpus = offer.cpus.or(Some(need.cpus).filter(|cpus| *cpus > 1));
            offer.memory = offer.memory.or(Some(need.memory).filter(|size| *size > Size::ZERO));
            let ask = self.quote(&Requirements::new(offer, disk_gb, cuda)).await?;
            offer.update_from(ask, |ask, offer| {
                offer.stock = Stock::Available;
                offer.traffic = ask.traffic;
                offer.quote(Some(ask.price));
            });
        }
        Ok(offers)
    }

    async fn launch(&self, request: &LaunchRequest, resume: Option<&MachineRef>) -> Result<Launch> {
        request.check_single_step(descriptor(), resume)?;
        let offer = &request.offer;
        let body = self.launch_body(request)?;
        let cuda = self.config.min_cuda(request.min_cuda);
        let requirements = Requirements::new(offer, request.disk_gib(), cuda);
        let quote = offer.price.filter(|_| offer.price_date.is_none());
        let kind = &offer.instance_type;
        let mut problem = format!("no host offers {kind}");
        let max_micros =
            |quote: Money| quote.as_micros().saturating_mul(MAX_PERCENT_OF_QUOTE) / 100;
        for ask in self.search(&requirements, ASKS_TRIED).await? {
            if let Some(quote) = quote.filter(|quote| ask.price.as_micros() > max_micros(*quote)) {
                problem = format!("{kind} was quoted at {quote} and now costs {}", ask.price);
                break;
            }
            match self.accept(&ask, request, &body).await {
                Err(error) if error.kind() == ErrorKind::NoCapacity => {
                    problem = format!("the offers of {kind} were taken");
                }
                accepted => return Ok(Launch::Accepted(Box::new(accepted?))),
            }
        }
        Err(descriptor().no_capacity(problem))
    }

    async fn get(&self, machine: &MachineRef) -> Result<Option<Machine>> {
        Ok(self.read(machine).await?.map(|instance| self.observe(instance)))
    }

    async fn list(&self) -> Result<Vec<Machine>> {
        self.instances(None).await
    }

    async fn find(&self, name: &str) -> Result<Vec<Machine>> {
        let found = self.instances(Some(&json!({"label": {"eq": name}}))).await?;
        Ok(found.into_iter().filter(|machine| machine.name == name).collect())
    }

    async fn start(&self, machine: &MachineRef) -> Result<()> {
        start_by(self, machine, self.restart(machine)).await
    }

    async fn stop(&self, machine: &MachineRef) -> Result<()> {
        stop_by(self, machine, self.set_state(wire::STOP, machine, "stopped")).await
    }

    async fn release(&self, machine: &MachineRef) -> Result<Release> {
        let read = self.read(machine).await;
        match &read {
            Ok(None) => return Ok(Release::Gone),
            // An instance that is released before it has started is usually on a stuck host.
            Ok(Some(instance)) => {
                let state = self.state_of(instance);
                let never_ran = machine.notes.contains_key(MachineRef::FAILED_BOOT)
                    || matches!(state, MachineState::Starting | MachineState::Failed(_));
                if never_ran && !instance.has_bad_image() {
                    self.exclude_host(instance.machine_id);
                }
            }
            // A failed read must not block the call that stops the bill.
            Err(_) => {}
        }
        let request =
            self.request(wire::DESTROY, Method::DELETE, &["v0", "instances", &machine.id]);
        match self.client.json::<Outcome>(&request.paced(DESTROY_INTERVAL)).await {
            Ok(Outcome { success: Some(true), .. }) => Ok(Release::Pending(machine.clone())),
            Ok(_) => {
                let problem = format!("{}: the answer does not confirm it", wire::DESTROY);
                let retry = Retry::After(DESTROY_INTERVAL);
                Err(descriptor().unexpected(problem).with_retry(retry))
            }
            Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
            // The read has just shown it, so one not-found does not prove that it is gone.
            Err(_) if read.is_ok() => Ok(Release::Pending(machine.clone())),
            Err(_) => Ok(Release::Gone),
        }
    }

    async fn boot_log(&self, machine: &MachineRef) -> Result<String> {
        let path = ["v0", "instances", "request_logs", &machine.id];
        let request = self.request(wire::REQUEST_LOG, Method::PUT, &path);
        let request = request.json(&json!({"tail": LOG_LINES})).select("result_url");
        let Some(result_url) = self.client.json_if_found::<String>(&request).await? else {
            return Ok(String::new());
        };
        let link = result_url.parse::<Url>().ok();
        let link = link.filter(|link| link.scheme() == "https").ok_or_else(|| {
            descriptor().unexpected(format!("{}: the answer has no HTTPS link", wire::REQUEST_LOG))
        })?;
        let fetch = Request::new(wire::FETCH_LOG, Method::GET, &link, &[]);
        let fetch = fetch.anonymous().read_for(LOG_READ_TIMEOUT);
        let is_missing = |error: &Error| error.kind() == ErrorKind::NotFound;
        match (|| self.client.send(&fetch)).retry(LOG_POLLING).when(is_missing).await {
            Err(error) if is_missing(&error) => {
                let problem = format!("{}: the host has not uploaded it", wire::FETCH_LOG);
                Err(descriptor().unexpected(problem).with_retry(Retry::After(LOG_READ_TIMEOUT)))
            }
            response => Ok(response?.text()),
        }
    }
}

/// The arguments of `docker login` in one string, for which Vast.ai documents no quoting.
fn docker_login(login: &Credential, image: &str) -> Result<String> {
    let username = login.expose("username");
    let password = login.expose("password");
    let is_word = |text: &str| {
        !text.is_empty() && !text.contains(|c: char| c.is_whitespace() || "'\"\\".contains(c))
    };
    if !is_word(username) || !is_word(password) {
        let problem = format!(
            "the username and password of {login:?} must each be one word, without quotes or \
             backslashes; store an access token of the registry instead"
        );
        return Err(descriptor().invalid_config(problem));
    }
    Ok(format!("-u {username} -p {password} {}", container::registry_of(image)))
}
