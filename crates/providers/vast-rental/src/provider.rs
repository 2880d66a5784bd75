use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use http::Method;
use jiff::Timestamp;
use serde_json::{Value, json};
use stado_core::client::{Client, Request};
use stado_core::container::{self, Entrance};
use stado_core::credential::{Credential, CredentialSource};
use stado_core::gpu_cloud::{
    Launch, LaunchRequest, Machine, MachineRef, MachineState, Release, start_by, stop_by,
};
use stado_core::{
    Descriptor, ErrorKind, GpuCloud, Need, Offer, Result, Retry, Size, Stock, ladder,
};
use url::Url;

use crate::instance::Instance;
use crate::market::{Market, Wanted};
use crate::wire::{self, Ask, InstancePage, LogLink, OneInstance, Outcome, VastApi};
use crate::{Config, descriptor};

const BASE_URL: &str = "https://console.vast.ai/api";
const LONGEST_LABEL: usize = 256;
const LONGEST_ARGS: usize = 16_384;
const ASKS_TRIED: usize = 3;
/// Once the cheap asks are taken, the next can cost any amount.
const MOST_PERCENT_OF_QUOTE: u64 = 125;
/// Vast.ai limits each of these two calls by itself.
const READ_INTERVAL: Duration = Duration::from_secs(2);
const DESTROY_INTERVAL: Duration = Duration::from_secs(3);
/// How long an instance that was started again may still read as exited.
const RESTART_TIMEOUT: Duration = Duration::from_mins(10);
const LOG_LINES: &str = "200";
const LOG_LOOKS: u32 = 10;
const BETWEEN_LOG_LOOKS: Duration = Duration::from_millis(500);
const LOG_READING_TIME: Duration = Duration::from_secs(5);

/// The instances that one Vast.ai account rents.
pub struct VastRental {
    pub(crate) client: Client,
    pub(crate) config: Config,
    pub(crate) market: Mutex<Market>,
    /// When each instance was last told to start, by its id.
    restarts: Mutex<BTreeMap<String, Instant>>,
    base: Url,
}

impl VastRental {
    /// Builds the adapter. This makes no call and reads no credential.
    pub fn new(config: Config, credentials: Arc<dyn CredentialSource>) -> Result<Self> {
        let config =
            config.checked().map_err(|it| descriptor().error(ErrorKind::InvalidConfig, it))?;
        Ok(Self {
            client: Client::new(descriptor(), &config.common, credentials, VastApi)?,
            base: descriptor().url(BASE_URL)?,
            config,
            market: Mutex::default(),
            restarts: Mutex::default(),
        })
    }

    /// The path gets a final slash, without which Vast.ai redirects and does nothing.
    pub(crate) fn request(
        &self,
        operation: &'static str,
        method: Method,
        path: &[&str],
    ) -> Request {
        Request::new(operation, method, &self.base, &[path, &[""]].concat())
    }

    fn launch_body(&self, request: &LaunchRequest) -> Result<Value> {
        let args = json!(["-c", container::script(request, Entrance::Tcp)]);
        if args.to_string().len() > LONGEST_ARGS {
            let problem = "the startup script does not fit in the 16,384 characters of a \
                           container's arguments; have it download the rest";
            return Err(descriptor().error(ErrorKind::Unsupported, problem));
        }
        let name = request.name_within(descriptor(), LONGEST_LABEL)?;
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
            outcome if outcome.new_contract.is_none() && outcome.says(wire::ASK_TAKEN) => {
                let problem = format!("{}: the offer has been taken", wire::LAUNCH);
                return Err(descriptor().error(ErrorKind::NoCapacity, problem));
            }
            // Vast.ai has been seen to rent the machine although it answers so.
            _ => {
                let problem = format!("{}: the answer does not confirm a rental", wire::LAUNCH);
                return Err(descriptor()
                    .error(ErrorKind::Unexpected, problem)
                    .with_retry(Retry::OutcomeUnknown));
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
        const LIST: &str = "list instances";
        let page = |token: Option<String>| async move {
            let mut request =
                self.request(LIST, Method::GET, &["v1", "instances"]).query("limit", "25");
            if let Some(filters) = filters {
                request = request.query("select_filters", &filters.to_string());
            }
            if let Some(token) = token {
                request = request.query("after_token", &token);
            }
            let page: InstancePage = self.client.json(&request).await?;
            Ok((page.instances, page.next_token))
        };
        Ok(self.client.pages(LIST, page).await?.into_iter().map(|it| self.observe(it)).collect())
    }

    fn observe(&self, instance: Instance) -> Machine {
        let state = self.state_of(&instance);
        if matches!(state, MachineState::Failed(_)) && !instance.has_bad_image() {
            self.shun(instance.machine_id);
        }
        instance.into_machine(state)
    }

    fn state_of(&self, instance: &Instance) -> MachineState {
        let mut restarts = self.restarts();
        restarts.retain(|_, told_at| told_at.elapsed() < RESTART_TIMEOUT);
        instance.state(restarts.contains_key(&instance.id.to_string()))
    }

    fn restarts(&self) -> MutexGuard<'_, BTreeMap<String, Instant>> {
        self.restarts.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn restart(&self, machine: &MachineRef) -> Result<()> {
        // Noted first, since a call whose answer is lost may take effect.
        self.restarts().insert(machine.id.clone(), Instant::now());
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
            _ if outcome.says(wire::GPUS_TAKEN) => {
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
        let cuda = self.config.least_cuda(need.gpu.as_ref().and_then(|gpu| gpu.min_cuda));
        let disk_gb = need.disk_gib();
        for offer in offers.iter_mut().filter(|offer| rungs.contains(offer)) {
            // Hosts differ, so an offer promises what was needed, and a launch asks for that.
            offer.cpus = offer.cpus.or(Some(need.cpus).filter(|cpus| *cpus > 1));
            offer.memory = offer.memory.or(Some(need.memory).filter(|size| *size > Size::ZERO));
            match self.quote(&Wanted::new(offer, disk_gb, cuda)).await? {
                None => offer.stock = Stock::SoldOut,
                Some(ask) => {
                    offer.stock = Stock::Available;
                    offer.traffic = ask.traffic;
                    offer.quote(Some(ask.price));
                }
            }
        }
        Ok(offers)
    }

    async fn launch(&self, request: &LaunchRequest, resume: Option<&MachineRef>) -> Result<Launch> {
        request.check_single_step(descriptor(), resume)?;
        let (offer, body) = (&request.offer, self.launch_body(request)?);
        let cuda = self.config.least_cuda(request.min_cuda);
        let wanted = Wanted::new(offer, request.disk_gib(), cuda);
        let quote = offer.price.filter(|_| offer.price_date.is_none());
        let mut problem = format!("no host offers {}", offer.instance_type);
        for ask in self.search(&wanted, ASKS_TRIED).await? {
            if let Some(quote) = quote
                && ask.price.as_micros()
                    > quote.as_micros().saturating_mul(MOST_PERCENT_OF_QUOTE) / 100
            {
                problem = format!(
                    "{} was quoted at {quote} and now costs {}",
                    offer.instance_type, ask.price
                );
                break;
            }
            match self.accept(&ask, request, &body).await {
                Err(error) if error.kind() == ErrorKind::NoCapacity => {
                    problem = format!("the offers of {} were taken", offer.instance_type);
                }
                accepted => return Ok(Launch::Accepted(Box::new(accepted?))),
            }
        }
        Err(descriptor().error(ErrorKind::NoCapacity, problem))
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
            // One that is given up before it has started is most often on a host that is stuck.
            Ok(Some(instance)) => {
                let state = self.state_of(instance);
                let never_ran = machine.notes.contains_key(MachineRef::FAILED_BOOT)
                    || matches!(state, MachineState::Starting | MachineState::Failed(_));
                if never_ran && !instance.has_bad_image() {
                    self.shun(instance.machine_id);
                }
            }
            // A failed read must not hold up the call that stops the bill.
            Err(_) => {}
        }
        let request =
            self.request(wire::DESTROY, Method::DELETE, &["v0", "instances", &machine.id]);
        match self.client.json::<Outcome>(&request.paced(DESTROY_INTERVAL)).await {
            Ok(Outcome { success: Some(true), .. }) => Ok(Release::Pending(machine.clone())),
            Ok(_) => {
                let problem = format!("{}: the answer does not confirm it", wire::DESTROY);
                let retry = Retry::After(DESTROY_INTERVAL);
                Err(descriptor().error(ErrorKind::Unexpected, problem).with_retry(retry))
            }
            Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
            // The read has just shown it, so one not-found does not settle the matter.
            Err(_) if read.is_ok() => Ok(Release::Pending(machine.clone())),
            Err(_) => Ok(Release::Gone),
        }
    }

    async fn boot_log(&self, machine: &MachineRef) -> Result<String> {
        let path = ["v0", "instances", "request_logs", &machine.id];
        let request = self.request(wire::REQUEST_LOG, Method::PUT, &path);
        let link = match self.client.json(&request.json(&json!({"tail": LOG_LINES}))).await {
            Ok(LogLink { result_url }) => result_url.parse::<Url>().ok(),
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(String::new()),
            Err(error) => return Err(error),
        };
        let link = link.filter(|link| link.scheme() == "https").ok_or_else(|| {
            descriptor()
                .error(ErrorKind::Unexpected, format!("{}: no HTTPS link came", wire::REQUEST_LOG))
        })?;
        let fetch = Request::new(wire::FETCH_LOG, Method::GET, &link, &[]);
        let fetch = fetch.anonymous().read_for(LOG_READING_TIME);
        for _ in 0..LOG_LOOKS {
            match self.client.send(&fetch).await {
                Err(error) if error.kind() == ErrorKind::NotFound => {
                    tokio::time::sleep(BETWEEN_LOG_LOOKS).await;
                }
                answer => return Ok(answer?.text()),
            }
        }
        let problem = format!("{}: the host has not uploaded it", wire::FETCH_LOG);
        Err(descriptor()
            .error(ErrorKind::Unexpected, problem)
            .with_retry(Retry::After(LOG_READING_TIME)))
    }
}

impl fmt::Debug for VastRental {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("VastRental").field("config", &self.config).finish_non_exhaustive()
    }
}

/// The arguments of `docker login` in one string, for which Vast.ai documents no quoting.
fn docker_login(login: &Credential, image: &str) -> Result<String> {
    let (username, password) = (login.expose("username"), login.expose("password"));
    let is_word = |text: &str| {
        !text.is_empty() && !text.contains(|c: char| c.is_whitespace() || "'\"\\".contains(c))
    };
    if !is_word(username) || !is_word(password) {
        let problem = format!(
            "the username and password of {login:?} must each be one word, without quotes or \
             backslashes; store an access token of the registry instead"
        );
        return Err(descriptor().error(ErrorKind::InvalidConfig, problem));
    }
    Ok(format!("-u {username} -p {password} {}", container::registry_of(image)))
}
