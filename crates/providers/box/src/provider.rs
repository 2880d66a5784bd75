use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use http::Method;
use serde_json::json;
use stado_core::client::{Client, Request};
use stado_core::credential::CredentialSource;
use stado_core::gpu_cloud::{
    Failure, Launch, LaunchRequest, Machine, MachineRef, MachineState, Release, start_by, stop_by,
};
use stado_core::settings::given;
use stado_core::signing::derived_uuid;
use stado_core::{Descriptor, ErrorKind, GpuCloud, Need, Offer, Result, Retry, Stock};
use url::Url;

use crate::wire::{self, BoxApi, Deletion, One, Page, Sandbox};
use crate::{Config, descriptor, order};

const BASE_URL: &str = "https://boat.dev/api/v1";
/// The note that a deletion has been accepted.
const DELETED: &str = "deleted";

/// The machines of one Box wallet.
pub struct BoxCloud {
    pub(crate) client: Client,
    base: Url,
    config: Config,
}

impl BoxCloud {
    /// Builds the adapter. This makes no call and reads no credential.
    pub fn new(config: Config, credentials: Arc<dyn CredentialSource>) -> Result<Self> {
        let client = Client::new(descriptor(), &config.common, credentials, BoxApi)?;
        Ok(Self {
            client,
            base: descriptor().url(BASE_URL)?,
            config: Config { org: given(config.org), ..config },
        })
    }

    /// A call about the wallet as a whole.
    pub(crate) fn of_wallet(&self, operation: &'static str, method: Method, path: &str) -> Request {
        let request = Request::new(operation, method, &self.base, &[path]);
        self.config.org.iter().fold(request, |request, org| request.query("org", org))
    }

    async fn create(&self, request: &LaunchRequest) -> Result<Launch> {
        let call = (self.of_wallet(wire::CREATE, Method::POST, "sandboxes"))
            .with_header(descriptor(), "idempotency-key", &derived_uuid(&[&request.name]))?
            .json(&order::body(request)?)
            .launching();
        let created: One = self.client.json(&call).await?;
        Ok(Launch::Pending(created.sandbox.into_machine(&self.client).reference))
    }

    /// The script installs the key too, but Box documents SSH only by way of this call.
    async fn admit_key(&self, request: &LaunchRequest, pending: &MachineRef) -> Result<Launch> {
        let machine = self.get(pending).await?.ok_or_else(|| {
            let problem = format!("{} is not shown yet", request.name);
            let retry = Retry::After(Duration::from_secs(5));
            descriptor().error(ErrorKind::Unexpected, problem).with_retry(retry)
        })?;
        match (&machine.state, &request.ssh_public_key) {
            (MachineState::Failed(Failure::NoCapacity), _) => {
                let problem = format!("no machine came free for {}", request.name);
                return Err(descriptor().error(ErrorKind::NoCapacity, problem));
            }
            (MachineState::Starting, Some(_)) => return Ok(Launch::Pending(pending.clone())),
            (MachineState::Running, Some(key)) => {
                let path = ["sandboxes", &pending.id, "sshkey"];
                let call = Request::new("add SSH key", Method::POST, &self.base, &path);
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
        // A launch tells as much, so unreadable limits withhold no offer.
        let barred = self.account().await.map(|account| account.barred_types()).unwrap_or_default();
        let mut offers = self.config.common.all_offers(descriptor());
        for offer in offers.iter_mut().filter(|offer| barred.contains(&offer.instance_type)) {
            offer.stock = Stock::SoldOut;
        }
        Ok(offers)
    }

    async fn launch(&self, request: &LaunchRequest, resume: Option<&MachineRef>) -> Result<Launch> {
        request.check(descriptor())?;
        match resume {
            None => self.create(request).await,
            Some(pending) => self.admit_key(request, pending).await,
        }
    }

    async fn get(&self, machine: &MachineRef) -> Result<Option<Machine>> {
        let request = Request::get(wire::READ, &self.base, &["sandboxes", &machine.id]);
        let found = self.client.json_if_found::<One>(&request).await?;
        Ok(found.map(|one| one.sandbox.into_machine(&self.client)))
    }

    async fn list(&self) -> Result<Vec<Machine>> {
        const LIST: &str = "list sandboxes";
        let page = |cursor: Option<String>| async move {
            let mut request = self.of_wallet(LIST, Method::GET, "sandboxes").query("limit", "200");
            if let Some(cursor) = cursor {
                request = request.query("cursor", &cursor);
            }
            let answer = self.client.send(&request).await?;
            let Page { sandboxes, page_info } = self.client.decode(&request, &answer)?;
            let next = page_info.filter(|info| info.has_more).map(|info| {
                let cursor = info.next_cursor.filter(|cursor| !cursor.is_empty());
                cursor.ok_or_else(|| self.client.unreadable(&request, &answer, "it has no cursor"))
            });
            Ok((sandboxes, next.transpose()?))
        };
        let sandboxes: Vec<Sandbox> = self.client.pages(LIST, page).await?;
        Ok(sandboxes.into_iter().map(|sandbox| sandbox.into_machine(&self.client)).collect())
    }

    async fn start(&self, machine: &MachineRef) -> Result<()> {
        let path = ["sandboxes", &machine.id, "resume"];
        let call = Request::new(wire::RESUME, Method::POST, &self.base, &path);
        let call = call.json(&json!({"failFast": true}));
        start_by(self, machine, self.client.send(&call)).await
    }

    async fn stop(&self, machine: &MachineRef) -> Result<()> {
        let path = ["sandboxes", &machine.id, "stop"];
        let call = Request::new(wire::STOP, Method::POST, &self.base, &path);
        // A forced stop goes ahead even if the disk could not be saved.
        let call = call.json(&json!({"force": false}));
        stop_by(self, machine, self.client.send(&call)).await
    }

    async fn release(&self, machine: &MachineRef) -> Result<Release> {
        let call =
            Request::new(wire::DELETE, Method::DELETE, &self.base, &["sandboxes", &machine.id])
                .with_header(descriptor(), "x-ascii-confirm-delete", &machine.id)?;
        let is_repeated = machine.note(DELETED).is_some();
        match self.client.json_if_found::<Deletion>(&call).await {
            Ok(None) => Ok(Release::Gone),
            Ok(Some(deletion)) if is_repeated && deletion.is_complete() => Ok(Release::Gone),
            Ok(Some(_)) => Ok(Release::Pending(machine.clone().with_note(DELETED, "yes"))),
            // What a second deletion is answered with is not documented.
            Err(error) if error.retry() == Retry::Never => {
                self.get(machine).await?.map_or(Ok(Release::Gone), |_| Err(error))
            }
            Err(error) => Err(error),
        }
    }
}

impl fmt::Debug for BoxCloud {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BoxCloud").field("config", &self.config).finish_non_exhaustive()
    }
}
