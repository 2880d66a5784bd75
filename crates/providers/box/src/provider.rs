//! The [`GpuCloud`] implementation: offers, launches, reads and releases.

use base64::prelude::*;
use stado_core::prelude::*;
use stado_core::signing::derived_uuid;

use crate::wire::{self, API, PageInfo, Sandbox};
use crate::{Config, descriptor};

const BASE_URL: &str = "https://boat.dev/api/v1";
/// The note that records an accepted deletion.
const DELETED: &str = "deleted";

/// The machines of one Box wallet.
#[derive(Debug)]
pub struct BoxCloud {
    pub(crate) client: RestClient,
    config: Config,
}

impl BoxCloud {
    /// Builds the adapter. This makes no call and reads no credential.
    pub fn new(config: Config, credentials: SharedCredentials) -> Result<Self> {
        let client = RestClient::new(descriptor(), BASE_URL, &config.common, credentials, API)?;
        Ok(Self { client, config: Config { org: non_blank(config.org), ..config } })
    }

    /// Builds a request that is scoped to the configured wallet.
    pub(crate) fn wallet_request(
        &self,
        operation: &'static str,
        method: Method,
        path: &str,
    ) -> Request {
        self.client.request(operation, method, &[path]).query_opt("org", self.config.org.as_ref())
    }

    async fn create(&self, request: &LaunchRequest) -> Result<Launch> {
        let call = (self.wallet_request(wire::CREATE, Method::POST, "sandboxes"))
            .with_header(descriptor(), "idempotency-key", &derived_uuid(&[&request.name]))?
            .json(&launch_body(request)?)
            .launching();
        let created: Sandbox = self.client.json(&call.select("sandbox")).await?;
        Ok(Launch::Pending(created.into_machine(&self.client).reference))
    }

    /// The script installs the key too, but Box documents SSH only by way of this call.
    async fn add_ssh_key(&self, request: &LaunchRequest, pending: &MachineRef) -> Result<Launch> {
        let not_shown = || descriptor().not_yet(format!("{} is not shown yet", request.name));
        let machine = self.get(pending).await?.ok_or_else(not_shown)?;
        match (&machine.state, &request.ssh_public_key) {
            (MachineState::Failed(Failure::NoCapacity), _) => {
                let problem = format!("no machine became available for {}", request.name);
                return Err(descriptor().no_capacity(problem));
            }
            (MachineState::Starting, Some(_)) => return Ok(Launch::Pending(pending.clone())),
            (MachineState::Running, Some(key)) => {
                let call = self.client.post("add SSH key", &["sandboxes", &pending.id, "sshkey"]);
                self.client.send(&call.json(&json!({"key": key}))).await?;
            }
            _ => {}
        }
        Ok(Launch::Accepted(Box::new(machine)))
    }
}

#[async_trait]
impl GpuCloud for BoxCloud {
    fn descriptor(&self) -> &'static Descriptor {
        descriptor()
    }

    async fn offers(&self, _: &Need) -> Result<Vec<Offer>> {
        // A launch reveals a disallowed type too, so all offers stay if the limits are unreadable.
        let disallowed =
            self.account().await.map(|account| account.disallowed_types()).unwrap_or_default();
        let mut offers = self.config.common.all_offers(descriptor());
        for offer in offers.iter_mut().filter(|offer| disallowed.contains(&offer.instance_type)) {
            offer.stock = Stock::SoldOut;
        }
        Ok(offers)
    }

    async fn launch(&self, request: &LaunchRequest, resume: Option<&MachineRef>) -> Result<Launch> {
        request.check(descriptor())?;
        match resume {
            None => self.create(request).await,
            Some(pending) => self.add_ssh_key(request, pending).await,
        }
    }

    async fn get(&self, machine: &MachineRef) -> Result<Option<Machine>> {
        let request = self.client.get(wire::READ, &["sandboxes", &machine.id]);
        let found = self.client.json_if_found::<Sandbox>(&request.select("sandbox")).await?;
        Ok(found.map(|sandbox| sandbox.into_machine(&self.client)))
    }

    async fn list(&self) -> Result<Vec<Machine>> {
        const LIST: &str = "list sandboxes";
        let page = |cursor: Option<String>| async move {
            let request = self.wallet_request(LIST, Method::GET, "sandboxes").query("limit", "200");
            let request = request.query_opt("cursor", cursor);
            let response = self.client.send(&request).await?;
            let sandboxes = self.client.decode_at(&request, &response, "sandboxes")?;
            let page_info: Option<PageInfo> =
                self.client.decode_at(&request, &response, "pageInfo")?;
            let next = page_info.filter(|info| info.has_more).map(|info| {
                let cursor = info.next_cursor.filter(|cursor| !cursor.is_empty());
                cursor
                    .ok_or_else(|| self.client.unreadable(&request, &response, "it has no cursor"))
            });
            Ok((sandboxes, next.transpose()?))
        };
        let sandboxes: Vec<Sandbox> = self.client.pages(LIST, page).await?;
        Ok(sandboxes.into_iter().map(|sandbox| sandbox.into_machine(&self.client)).collect())
    }

    async fn start(&self, machine: &MachineRef) -> Result<()> {
        let call = self.client.post(wire::RESUME, &["sandboxes", &machine.id, "resume"]);
        let call = call.json(&json!({"failFast": true}));
        start_by(self, machine, self.client.send(&call)).await
    }

    async fn stop(&self, machine: &MachineRef) -> Result<()> {
        let call = self.client.post(wire::STOP, &["sandboxes", &machine.id, "stop"]);
        // A forced stop goes ahead even if the disk could not be saved.
        let call = call.json(&json!({"force": false}));
        stop_by(self, machine, self.client.send(&call)).await
    }

    async fn release(&self, machine: &MachineRef) -> Result<Release> {
        let call = self.client.delete(wire::DELETE, &["sandboxes", &machine.id]);
        let call = call.with_header(descriptor(), "x-ascii-confirm-delete", &machine.id)?;
        let is_repeated = machine.note(DELETED).is_some();
        match self.client.json_if_found::<String>(&call.select("operation.status")).await {
            Ok(None) => Ok(Release::Gone),
            Ok(Some(status)) if is_repeated && status == "completed" => Ok(Release::Gone),
            Ok(Some(_)) => Ok(Release::Pending(machine.clone().with_note(DELETED, "yes"))),
            // The response to a second deletion is not documented.
            Err(error) if error.retry() == Retry::Never => {
                self.get(machine).await?.map_or(Ok(Release::Gone), |_| Err(error))
            }
            Err(error) => Err(error),
        }
    }
}

const MAX_NAME_LENGTH: usize = 120;
/// The most that fits in 64 KiB of base64.
const MAX_SCRIPT_BYTES: usize = 48_000;
const MAX_LEASE: Duration = Duration::from_hours(30 * 24);

fn launch_body(request: &LaunchRequest) -> Result<Value> {
    // Null means no lease, and omitting it means an hour. Shortening a lease that is too long would
    // end a job early.
    let lease = request.lifetime.filter(|time| *time <= MAX_LEASE);
    let mut body = json!({
        "name": request.name_within(descriptor(), MAX_NAME_LENGTH)?,
        "type": request.offer.instance_type,
        "ttlSeconds": lease.map(|time| time.as_secs().max(1)),
        // Otherwise the owner's GitHub token and other logins are copied into the machine.
        "noEnv": true,
        // Otherwise the end of the lease erases the disk, which may contain a result.
        "snapshots": true,
        "failFast": true,
    });
    if let Some(script) = request.script_within(descriptor(), MAX_SCRIPT_BYTES)? {
        body["setupScript"] = json!(as_root(script));
    }
    Ok(body)
}

/// Box runs its setup script as `user`, under bash whatever its first line says.
fn as_root(script: &str) -> String {
    const RUN: &str = r#"f=$(mktemp) && base64 -d >"$f" && chmod 700 "$f" && exec "$f""#;
    format!("sudo -H sh -c '{RUN}' <<'END'\n{}\nEND\n", BASE64_STANDARD.encode(script))
}
