//! The [`GpuCloud`] implementation: offers, launches, reads and releases.

use std::collections::BTreeSet;

use stado_core::prelude::*;

use crate::wire::{self, Capacity, CrusoeApi, Instance, Operation, Stage};
use crate::{Config, default_image, descriptor};

pub(crate) const BASE_URL: &str = "https://api.cloud.crusoe.ai/v1";
/// A name becomes a DNS label.
const MAX_NAME_LENGTH: usize = 63;
const PAGE_SIZE: &str = "100";

/// The notes that store the ids of a machine's operations.
const CREATION: &str = "creation";
const DELETION: &str = "deletion";

/// The machines of one Crusoe Cloud project.
#[derive(Debug)]
pub struct Crusoe {
    client: RestClient,
    instances: Url,
    config: Config,
}

impl Crusoe {
    /// Builds the adapter. This makes no call and reads no credential.
    pub fn new(config: Config, credentials: SharedCredentials) -> Result<Self> {
        let config = config.validated()?;
        let instances = format!("{BASE_URL}/projects/{}/compute/vms/instances", config.project_id);
        let client =
            RestClient::new(descriptor(), BASE_URL, &config.common, credentials, CrusoeApi)?;
        Ok(Self { client, instances: descriptor().url(&instances)?, config })
    }

    async fn machines(&self, call: &'static str, id: Option<&str>) -> Result<Vec<Machine>> {
        let request = Request::get(call, &self.instances, &[]).query("limit", PAGE_SIZE);
        let request = request.query_opt("ids", id).select("items");
        let instances = self.client.cursor_pages(&request, "next_token", "next_page_token").await?;
        Ok(instances.into_iter().map(Instance::into_machine).collect())
    }

    /// Reads the operation that `note` names. Returns `None` if there is none or it has expired.
    async fn operation(&self, machine: &MachineRef, note: &str) -> Result<Option<Operation>> {
        let Some(id) = machine.note(note) else { return Ok(None) };
        let request = Request::get(wire::READ_OPERATION, &self.instances, &["operations", id]);
        self.client.json_if_found(&request).await
    }

    fn failure(&self, call: &str, kind: ErrorKind, operation: &Operation) -> Error {
        let summary = self.client.quote(&operation.result.summary());
        descriptor().error(kind, format!("{call}: the operation failed: {summary}"))
    }

    fn launch_body(&self, request: &LaunchRequest) -> Result<Value> {
        let image = self.config.image.as_deref().unwrap_or(default_image(&request.offer));
        let mut body = json!({
            "name": request.name_within(descriptor(), MAX_NAME_LENGTH)?,
            "type": request.offer.instance_type,
            "location": self.config.location,
            "ssh_public_key": self.config.ssh_public_key,
            "image": image,
            // The default would use up the owner's reservations.
            "reservation_specification": {"selection_strategy": "on_demand"},
            "install_crusoe_watch_agent": false,
        });
        if let Some(script) = &request.script {
            if !script.starts_with("#!") {
                let problem =
                    "the startup script is not run by cloud-init; begin it with #!/bin/sh";
                return Err(descriptor().unsupported(problem));
            }
            body["startup_script"] = json!(script);
        }
        Ok(body)
    }

    async fn start_launch(&self, request: &LaunchRequest) -> Result<Launch> {
        let call = Request::new(wire::LAUNCH, Method::POST, &self.instances, &[]);
        let call = call.json(&self.launch_body(request)?).launching();
        let response = self.client.send(&call).await?;
        let operation: Operation = self.client.decode_at(&call, &response, "operation")?;
        let id = operation.metadata.text("id");
        if id.is_empty() || operation.operation_id.is_empty() {
            let problem = "it names no instance or operation";
            return Err(self.client.unreadable(&call, &response, problem));
        }
        Ok(Launch::Pending(MachineRef::new(id).with_note(CREATION, operation.operation_id)))
    }

    async fn resume_launch(&self, request: &LaunchRequest, machine: &MachineRef) -> Result<Launch> {
        let Some(operation) = self.operation(machine, CREATION).await? else {
            let problem = "launch instance: its operation has expired, and left no instance";
            let made = self.get(machine).await?.map(|made| Launch::Accepted(Box::new(made)));
            return made.ok_or_else(|| descriptor().unexpected(problem));
        };
        match operation.state {
            Stage::InProgress => Ok(Launch::Pending(machine.clone())),
            Stage::Succeeded => Ok(request.accepted(machine.clone())),
            Stage::Failed => {
                let kind = operation.result.shortage().unwrap_or(ErrorKind::Unexpected);
                Err(self.failure(wire::LAUNCH, kind, &operation))
            }
        }
    }

    /// Starts a deletion and notes its operation. Returns `None` if Crusoe does not know the
    /// machine.
    async fn delete(&self, machine: &MachineRef) -> Result<Option<MachineRef>> {
        let request = Request::new(wire::DELETE, Method::DELETE, &self.instances, &[&machine.id]);
        let started = self.client.json_if_found::<Operation>(&request.select("operation")).await?;
        Ok(started.map(|it| machine.clone().with_note(DELETION, it.operation_id)))
    }

    async fn release_listed(&self, machine: MachineRef) -> Result<Release> {
        // An unreadable operation must not prevent the deletion.
        let earlier = self.operation(&machine, DELETION).await.ok().flatten();
        if earlier.as_ref().is_some_and(|earlier| earlier.state == Stage::InProgress) {
            return Ok(Release::Pending(machine));
        }
        let deleting = self.delete(&machine).await?;
        match earlier.filter(|earlier| earlier.state == Stage::Failed) {
            Some(failed) => {
                let error = self.failure(wire::DELETE, ErrorKind::Unexpected, &failed);
                let retry = Retry::After(Duration::from_secs(5));
                Err(error.adding("it was sent again").with_retry(retry))
            }
            None => Ok(Release::Pending(deleting.unwrap_or(machine))),
        }
    }
}

#[async_trait]
impl GpuCloud for Crusoe {
    fn descriptor(&self) -> &'static Descriptor {
        descriptor()
    }

    async fn offers(&self, _: &Need) -> Result<Vec<Offer>> {
        // Do not filter, since a misspelt location would then look sold out.
        let request = self.client.get("list capacities", &["capacities"]);
        let rows = self.client.json::<Vec<Capacity>>(&request.select("items")).await?;
        let location = self.config.location.as_str();
        let locations: BTreeSet<_> = rows.iter().map(|row| row.location.as_str()).collect();
        if !locations.is_empty() && !locations.contains(location) {
            let names = self.client.quote(&Vec::from_iter(locations).join(", "));
            let problem =
                format!("nothing is sold in `{location}`; set crusoe.location to one of {names}");
            return Err(descriptor().invalid_config(problem));
        }
        let stocked = rows.iter().filter(|row| row.location == location && row.quantity.0 > 0.0);
        let stocked: BTreeSet<_> = stocked.map(|row| &row.instance_type).collect();
        let mut offers = self.config.common.all_offers(descriptor());
        for offer in &mut offers {
            offer.stock = stocked.contains(&offer.instance_type).into();
        }
        Ok(offers)
    }

    async fn launch(&self, request: &LaunchRequest, resume: Option<&MachineRef>) -> Result<Launch> {
        request.check(descriptor())?;
        match resume {
            None => self.start_launch(request).await,
            Some(machine) => self.resume_launch(request, machine).await,
        }
    }

    async fn get(&self, machine: &MachineRef) -> Result<Option<Machine>> {
        // A read by id has no documented 404, so only an empty list proves that it is gone.
        let listed = self.machines("read instance", Some(&machine.id)).await?;
        Ok(listed.into_iter().find(|listed| listed.reference.id == machine.id))
    }

    async fn list(&self) -> Result<Vec<Machine>> {
        self.machines("list instances", None).await
    }

    async fn find(&self, name: &str) -> Result<Vec<Machine>> {
        // Read operations first, so that one which ends between the reads has its machine listed.
        let request = Request::get("list operations", &self.instances, &["operations"]);
        let request = request.query("state", "IN_PROGRESS");
        let operations = self.client.json::<Vec<Operation>>(&request.select("items")).await;
        let (named, others): (Vec<_>, Vec<_>) =
            self.list().await?.into_iter().partition(|machine| machine.name == name);
        let could_make_it = |operation: &Operation| {
            operation.state == Stage::InProgress
                && !others.iter().any(|other| other.reference.id == operation.metadata.text("id"))
        };
        if named.is_empty() && operations?.iter().any(could_make_it) {
            let problem = format!("find instance: a running operation may still create {name}");
            return Err(descriptor().not_yet(problem));
        }
        Ok(named)
    }

    async fn start(&self, machine: &MachineRef) -> Result<()> {
        let request = Request::new(wire::START, Method::PATCH, &self.instances, &[&machine.id]);
        let request = request.json(&json!({"action": "START"})).select("operation");
        start_by(self, machine, self.client.json::<Operation>(&request)).await
    }

    async fn stop(&self, machine: &MachineRef) -> Result<()> {
        let request = Request::new(wire::STOP, Method::PATCH, &self.instances, &[&machine.id]);
        let request = request.json(&json!({"action": "STOP"})).select("operation");
        stop_by(self, machine, self.client.json::<Operation>(&request)).await
    }

    async fn release(&self, machine: &MachineRef) -> Result<Release> {
        // Read the operation first, so that a machine created between the reads is listed.
        let launch = self.operation(machine, CREATION).await;
        let launch = launch.map(|launch| launch.map(|operation| operation.state));
        let mut next = machine.clone();
        if !matches!(launch, Err(_) | Ok(Some(Stage::InProgress))) {
            next.notes.remove(CREATION);
        }
        let read = match self.get(machine).await {
            Ok(read) => read,
            // A failed read must not block the call that stops the bill.
            Err(error) => return self.delete(&next).await?.map(Release::Pending).ok_or(error),
        };
        match read.map(|found| found.state) {
            Some(MachineState::Ending) => Ok(Release::Pending(next)),
            None | Some(MachineState::Ended) => match launch? {
                // Report `Pending` once for a failed launch, as proof that it is over.
                Some(Stage::InProgress | Stage::Failed) => Ok(Release::Pending(next)),
                // The list may not have caught up with the launch.
                Some(Stage::Succeeded) => {
                    Ok(self.delete(&next).await?.map_or(Release::Gone, Release::Pending))
                }
                None => match self.operation(machine, DELETION).await? {
                    Some(Operation { state: Stage::InProgress, .. }) => Ok(Release::Pending(next)),
                    _ => Ok(Release::Gone),
                },
            },
            Some(_) => self.release_listed(next).await,
        }
    }
}
