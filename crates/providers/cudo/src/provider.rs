//! The [`GpuCloud`] implementation: offers, launches, reads and releases.

use stado_core::prelude::*;

use crate::wire::{self, API, Found, Listed};
use crate::{Config, Shape, descriptor, offers};

pub(crate) const BASE_URL: &str = "https://rest.compute.cudo.org/v1";
/// The longest duration that protobuf has.
const MAX_TTL_SECONDS: u128 = 315_576_000_000;

/// The machines of one Cudo Compute project.
#[derive(Debug)]
pub struct Cudo {
    client: RestClient,
    config: Config,
}

impl Cudo {
    /// Builds the adapter. This makes no call and reads no credential.
    pub fn new(config: Config, credentials: SharedCredentials) -> Result<Self> {
        let config = config.validated()?;
        let client = RestClient::new(descriptor(), BASE_URL, &config.common, credentials, API)?;
        Ok(Self { client, config })
    }

    fn call(&self, operation: &'static str, method: Method, path: &[&str]) -> Request {
        let path = [&["projects", &self.config.project_id], path].concat();
        self.client.request(operation, method, &path)
    }

    fn launch_body(&self, request: &LaunchRequest) -> Result<Value> {
        let shape = Shape::new(&request.offer, request.disk_gib(), &self.config);
        let mut body = json!({
            "vmId": machine_id(request)?,
            "dataCenterId": self.config.data_center,
            "machineType": request.offer.instance_type,
            "gpus": shape.gpus,
            "vcpus": shape.vcpus,
            "memoryGib": shape.memory_gib,
            "bootDiskImageId": self.config.image_id,
            "bootDisk": {"sizeGib": shape.disk_gib},
            "sshKeySource": "SSH_KEY_SOURCE_PROJECT",
        });
        if let Some(key) = &request.ssh_public_key {
            body["sshKeySource"] = json!("SSH_KEY_SOURCE_NONE");
            body["customSshKeys"] = json!([key]);
        }
        set_opt(&mut body, "startScript", request.script.as_deref());
        // Round up, so that no machine ends early. Zero could be read as no deadline.
        let seconds = request.lifetime.map(|time| time.as_millis().div_ceil(1000).max(1));
        if let Some(seconds) = seconds.filter(|seconds| *seconds <= MAX_TTL_SECONDS) {
            body["ttl"] = json!(format!("{seconds}s"));
        }
        Ok(body)
    }

    async fn is_starting(&self, machine: &MachineRef) -> bool {
        matches!(self.get(machine).await, Ok(Some(Machine { state: MachineState::Starting, .. })))
    }
}

#[async_trait]
impl GpuCloud for Cudo {
    fn descriptor(&self) -> &'static Descriptor {
        descriptor()
    }

    async fn offers(&self, need: &Need) -> Result<Vec<Offer>> {
        let request = self.client.get("list machine types", &["vms", "machine-types"]);
        let request = request.query("projectId", &self.config.project_id).select("machineTypes");
        let types: Vec<_> = self.client.json(&request).await?;
        // The disk is billed, so a quote is for the one that a launch would order.
        offers::live(&self.config, &types, need.disk_gib())
    }

    async fn launch(&self, request: &LaunchRequest, resume: Option<&MachineRef>) -> Result<Launch> {
        request.check_single_step(descriptor(), resume)?;
        let body = self.launch_body(request)?;
        let call = self.call(wire::LAUNCH, Method::POST, &["vm"]).json(&body).launching();
        let response = self.client.send(&call).await?;
        let id: String = self.client.decode_at(&call, &response, "id")?;
        if id != request.name {
            return Err(self.client.unreadable(&call, &response, "it does not name the machine"));
        }
        Ok(request.accepted(MachineRef::new(id)))
    }

    async fn get(&self, machine: &MachineRef) -> Result<Option<Machine>> {
        let request = self.call(wire::READ, Method::GET, &["vms", &machine.id]);
        match self.client.json_if_found::<Found>(&request).await? {
            Some(found) => Ok(Some(found.into_machine())),
            // Cudo returns the same error for a project that the key cannot see, so check the list.
            None => Ok(self.find(&machine.id).await?.pop()),
        }
    }

    async fn list(&self) -> Result<Vec<Machine>> {
        let request = self.call("list machines", Method::GET, &["vms"]);
        let response = self.client.send(&request).await?;
        let machines = self.client.decode::<Listed>(&request, &response)?.into_machines();
        machines.ok_or_else(|| self.client.unreadable(&request, &response, "missing field `VMs`"))
    }

    async fn release(&self, machine: &MachineRef) -> Result<Release> {
        let path = ["vms", &machine.id, "terminate"];
        let call = self.call(wire::TERMINATE, Method::POST, &path).json(&json!({}));
        let release = release_by(self, machine, self.client.send(&call)).await;
        let refused = release
            .as_ref()
            .is_err_and(|it| it.kind() == ErrorKind::Unexpected && it.retry() == Retry::Never);
        // Cudo may refuse until the machine has booted, with an undocumented message.
        if refused && self.is_starting(machine).await {
            return Ok(Release::Pending(machine.clone()));
        }
        release
    }
}

fn machine_id(request: &LaunchRequest) -> Result<&str> {
    let id = request.hostname().filter(|name| name.starts_with(|c: char| c.is_ascii_lowercase()));
    id.ok_or_else(|| {
        let problem = format!(
            "`{}` cannot be a machine's id; use 2 to 63 lowercase letters, digits and hyphens, \
             with a letter first and no hyphen last",
            request.name
        );
        descriptor().unsupported(problem)
    })
}
