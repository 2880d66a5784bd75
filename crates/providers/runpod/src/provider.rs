use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use http::Method;
use serde_json::{Value, json};
use stado_core::client::{Client, Request};
use stado_core::container::{Entrance, PackedScript};
use stado_core::credential::CredentialSource;
use stado_core::gpu_cloud::{Launch, LaunchRequest, Machine, MachineRef, MachineState, Release};
use stado_core::{Descriptor, ErrorKind, GpuCloud, Need, Offer, Result, Retry, Stock};
use url::Url;

use crate::wire::{self, Catalogue, Pod, PodPage, RunPodApi};
use crate::{CloudType, Config, descriptor, logins, offers};

const BASE_URL: &str = "https://api.runpod.io/v2";
const LOG_LINES: &str = "200";
/// The log is a stream that starts with the past lines and never ends.
const LOG_READING_TIME: Duration = Duration::from_secs(2);

/// The pods of one RunPod account.
pub struct RunPod {
    pub(crate) client: Client,
    base: Url,
    config: Config,
}

impl RunPod {
    /// Builds the adapter. This makes no call and reads no credential.
    pub fn new(config: Config, credentials: Arc<dyn CredentialSource>) -> Result<Self> {
        let config = config.checked()?;
        Ok(Self {
            client: Client::new(descriptor(), &config.common, credentials, RunPodApi)?,
            base: descriptor().url(BASE_URL)?,
            config,
        })
    }

    pub(crate) fn request(
        &self,
        operation: &'static str,
        method: Method,
        path: &[&str],
    ) -> Request {
        Request::new(operation, method, &self.base, path)
    }

    fn launch_body(
        &self,
        request: &LaunchRequest,
        script: &PackedScript,
        login: Option<&str>,
    ) -> Value {
        // A bare string would be split into words and handed to the image's own entrypoint.
        let args = json!({"entrypoint": ["/bin/sh", "-c"], "cmd": [script.command]});
        let mut body = json!({
            "name": request.name,
            "image": request.image.as_ref().unwrap_or(&self.config.image),
            "cloud": self.config.cloud_type.word(),
            "gpu": {"id": offers::gpu_id(&request.offer), "count": request.offer.gpus},
            "disk": request.disk_gib(),
            "ports": ["22/tcp"],
            "args": args.to_string(),
            "env": script.variables,
        });
        if let Some(version) = self.config.least_cuda(request.min_cuda) {
            body["gpu"]["minCudaVersion"] = json!(version);
        }
        if let Some(login) = login {
            body["registry"] = json!(login);
        }
        body
    }

    async fn pods(&self) -> Result<Vec<Machine>> {
        const LIST: &str = "list pods";
        let page = |cursor: Option<String>| async move {
            let mut request = self.request(LIST, Method::GET, &["pods"]);
            if let Some(cursor) = cursor {
                request = request.query("cursor", &cursor);
            }
            let PodPage { pods, pagination } = self.client.json(&request).await?;
            let more = pagination.filter(|pagination| pagination.has_next_page);
            let next = more.map(|more| {
                more.next_cursor.filter(|cursor| !cursor.is_empty()).ok_or_else(|| {
                    descriptor().error(
                        ErrorKind::Unexpected,
                        format!("{LIST}: the next page has no cursor"),
                    )
                })
            });
            Ok((pods, next.transpose()?))
        };
        Ok(self.client.pages(LIST, page).await?.into_iter().map(Pod::into_machine).collect())
    }

    /// The reference to go on with, or none once the pod is gone.
    async fn delete_pod(&self, pod: &MachineRef) -> Result<Option<MachineRef>> {
        let mut reference = pod.clone();
        let seen = match self.get(pod).await {
            Ok(None | Some(Machine { state: MachineState::Ended, .. })) => return Ok(None),
            Ok(Some(read)) => {
                reference.notes.extend(read.reference.notes);
                true
            }
            // A failed read must not hold up the call that stops the bill.
            Err(_) => false,
        };
        let request = self.request(wire::DELETE, Method::DELETE, &["pods", &pod.id]);
        let known = self.client.send_if_found(&request).await?.is_some();
        Ok((known || seen).then_some(reference))
    }
}

#[async_trait]
impl GpuCloud for RunPod {
    fn descriptor(&self) -> &'static Descriptor {
        descriptor()
    }

    async fn offers(&self, need: &Need) -> Result<Vec<Offer>> {
        let count = need.gpu.as_ref().map_or(1, |gpu| gpu.count.max(1));
        let mut request = (self.request("list GPU types", Method::GET, &["catalog", "gpus"]))
            .query("include", "AVAILABILITY")
            .query("product", "POD")
            .query("cloud", self.config.cloud_type.word())
            .query("count", &count.to_string());
        if let Some(version) = self.config.least_cuda(need.gpu.as_ref().and_then(|it| it.min_cuda))
        {
            request = request.query("minCudaVersion", &version.to_string());
        }
        let catalogue: Catalogue = self.client.json(&request).await?;
        let mut offers = self.config.common.all_offers(descriptor());
        for offer in &mut offers {
            match catalogue.gpus.iter().find(|gpu| gpu.id == offers::gpu_id(offer)) {
                Some(gpu) => gpu.quote(offer, self.config.cloud_type, count),
                None => offer.stock = Stock::SoldOut,
            }
        }
        Ok(offers)
    }

    async fn launch(&self, request: &LaunchRequest, resume: Option<&MachineRef>) -> Result<Launch> {
        request.check_single_step(descriptor(), resume)?;
        if request.needs_ssh && self.config.cloud_type == CloudType::Community {
            let problem = "a Community Cloud pod may have no public address, and the tunnel needs \
                           one; set runpod.cloud_type to SECURE, or set coordinator.public_url";
            return Err(descriptor().error(ErrorKind::InvalidConfig, problem));
        }
        // Other clients work around a limit of 4,000 characters on the start command.
        let script = PackedScript::new(descriptor(), request, Entrance::Tcp)?;
        let login = match &request.registry_login {
            Some(login) => Some(self.store_login(&request.name, login).await?),
            None => None,
        };
        let call = (self.request(wire::LAUNCH, Method::POST, &["pods"]))
            .json(&self.launch_body(request, &script, login.as_deref()))
            .carrying(request.registry_login.as_ref())
            .launching();
        match self.client.json::<Pod>(&call).await {
            Ok(pod) => {
                let mut machine = pod.into_machine();
                machine.reference.notes.extend(login.map(|id| (logins::NOTE.to_owned(), id)));
                Ok(Launch::Accepted(Box::new(machine)))
            }
            Err(error) => {
                if let Some(login) = login.filter(|_| error.retry() != Retry::OutcomeUnknown) {
                    // If this fails too, a later list shows the login as left over.
                    let _ = self.delete_login(&login).await;
                }
                Err(error)
            }
        }
    }

    async fn get(&self, machine: &MachineRef) -> Result<Option<Machine>> {
        if machine.id.starts_with(logins::LEFTOVER) {
            return Ok(self.list().await?.into_iter().find(|it| it.reference.id == machine.id));
        }
        let request = self.request(wire::READ, Method::GET, &["pods", &machine.id]);
        Ok(self.client.json_if_found(&request).await?.map(Pod::into_machine))
    }

    async fn list(&self) -> Result<Vec<Machine>> {
        let mut machines = self.pods().await?;
        let logins = self.logins().await?;
        let left: Vec<_> = logins.iter().filter_map(|login| login.left_over(&machines)).collect();
        machines.extend(left);
        Ok(machines)
    }

    async fn find(&self, name: &str) -> Result<Vec<Machine>> {
        Ok(self.pods().await?.into_iter().filter(|pod| pod.name == name).collect())
    }

    async fn release(&self, machine: &MachineRef) -> Result<Release> {
        // RunPod deletes no login that a pod still uses.
        if !machine.id.starts_with(logins::LEFTOVER)
            && let Some(reference) = self.delete_pod(machine).await?
        {
            return Ok(Release::Pending(reference));
        }
        let noted = machine.notes.get(logins::NOTE).map(String::as_str);
        match machine.id.strip_prefix(logins::LEFTOVER).or(noted) {
            Some(login) if self.delete_login(login).await? => Ok(Release::Pending(machine.clone())),
            _ => Ok(Release::Gone),
        }
    }

    async fn boot_log(&self, machine: &MachineRef) -> Result<String> {
        let request = (self.request(wire::READ_LOG, Method::GET, &["pods", &machine.id, "logs"]))
            .query("source", "container")
            .query("tail", LOG_LINES)
            .read_for(LOG_READING_TIME);
        let events = self.client.send_if_found(&request).await?;
        Ok(events.map(|events| wire::log_lines(&events.text())).unwrap_or_default())
    }
}

impl fmt::Debug for RunPod {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RunPod").field("config", &self.config).finish_non_exhaustive()
    }
}
