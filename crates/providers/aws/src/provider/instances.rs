//! Reading, starting, stopping and terminating instances, and their state names.

use stado_core::account::Asset;
use stado_core::prelude::*;

use crate::provider::calls::{Action, Form, Page, Set, Tag};
use crate::{Aws, descriptor, vendor_api};

const READ: Action = Action::new(vendor_api::READ_INSTANCE, "ec2:DescribeInstances");
const TERMINATE: Action = Action::new(vendor_api::TERMINATE, "ec2:TerminateInstances");
pub(crate) const START: Action = Action::new(vendor_api::START, "ec2:StartInstances");
pub(crate) const STOP: Action = Action::new(vendor_api::STOP, "ec2:StopInstances");
const LIST: Action = Action::new("list instances", "ec2:DescribeInstances");

const TERMINATED: &str = "terminated";
/// The note that a release has already returned `Pending`.
const KNOWN: &str = "known";

/// The instances of one launch.
type Reservation = Page<Instance>;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Instance {
    pub(crate) instance_id: String,
    /// The response to a start, a stop or a termination has the second spelling.
    #[serde(default, alias = "currentState")]
    instance_state: State,
    #[serde(default)]
    state_reason: Reason,
    instance_type: Option<String>,
    #[serde(default)]
    launch_time: String,
    #[serde(default)]
    placement: Placement,
    #[serde(default)]
    ip_address: String,
    #[serde(default)]
    tag_set: Set<Tag>,
}

#[derive(Deserialize, Default)]
#[serde(default)]
struct State {
    name: String,
}

#[derive(Deserialize, Default)]
#[serde(default)]
struct Reason {
    code: String,
    message: String,
}

#[derive(Deserialize, Default)]
#[serde(default, rename_all = "camelCase")]
struct Placement {
    availability_zone: String,
}

impl Instance {
    pub(crate) fn name(&self) -> &str {
        self.tag_set.name()
    }

    pub(crate) fn is_terminated(&self) -> bool {
        self.instance_state.name == TERMINATED
    }

    pub(crate) fn asset(&self) -> Asset {
        let name = Some(self.name()).filter(|it| !it.is_empty()).unwrap_or(&self.instance_id);
        Asset::new("machine", name, &self.placement.availability_zone, &self.instance_state.name)
    }

    fn state(&self) -> MachineState {
        match self.instance_state.name.as_str() {
            "pending" => MachineState::Starting,
            "running" => MachineState::Running,
            "stopping" | "stopped" => MachineState::Stopped,
            "shutting-down" => MachineState::Ending,
            TERMINATED => MachineState::Ended,
            _ => MachineState::Unknown,
        }
    }
}

impl Aws {
    pub(crate) fn machine(&self, instance: &Instance, region: &str) -> Machine {
        let state = self.failure(instance).map_or_else(|| instance.state(), MachineState::Failed);
        let reference = Self::reference(&instance.instance_id, region);
        let mut machine =
            Machine::new(reference, instance.name(), state, &instance.instance_state.name);
        machine.instance_type.clone_from(&instance.instance_type);
        machine.created_at = instance.launch_time.parse().ok();
        machine.ssh = SshAddress::of(&instance.ip_address, descriptor().ssh_user);
        machine
    }

    /// Why the instance failed to start. EC2 has no such state: it terminates it with a reason.
    fn failure(&self, instance: &Instance) -> Option<Failure> {
        let is_ended = matches!(instance.state(), MachineState::Ending | MachineState::Ended);
        if !is_ended || self.released_failures.lock().contains(&instance.instance_id) {
            return None;
        }
        let Reason { code, message } = &instance.state_reason;
        match code.as_str() {
            "Server.InsufficientInstanceCapacity" => Some(Failure::NoCapacity),
            "Server.InternalError" | "Client.InternalError" | "Client.VolumeLimitExceeded" => {
                let summary = if message.is_empty() { code } else { message };
                Some(Failure::Other(self.client.quote(summary)))
            }
            _ => None,
        }
    }

    pub(crate) async fn instances(&self, filters: Form) -> Result<Vec<Instance>> {
        let reservations = self.all::<Reservation>(&LIST, filters.with("MaxResults", 1000)).await?;
        Ok(reservations.into_iter().flat_map(|reservation| reservation.set.item).collect())
    }

    pub(crate) async fn instance(&self, machine: &MachineRef) -> Result<Option<Instance>> {
        let pick =
            |found: Reservation| found.set.item.into_iter().find(|it| it.instance_id == machine.id);
        self.one(&self.instance_request(&READ, machine)?, pick).await
    }

    /// Starts, stops or terminates an instance, and returns it in its new state.
    pub(crate) async fn change_state(
        &self,
        action: &Action,
        machine: &MachineRef,
    ) -> Result<Option<Instance>> {
        let pick = |found: Instance| (found.instance_id == machine.id).then_some(found);
        self.one(&self.instance_request(action, machine)?, pick).await
    }

    /// Names a single instance, since one unknown id fails a whole batch.
    fn instance_request(&self, action: &Action, machine: &MachineRef) -> Result<Request> {
        action.ec2(self.region_of(machine), &Form::new("InstanceId.1", &machine.id))
    }

    pub(crate) async fn release_instance(&self, machine: &MachineRef) -> Result<Release> {
        let pending = Release::Pending(machine.clone().with_note(KNOWN, "yes"));
        // Read first: a terminated instance loses its tags, and with them any permission to
        // terminate it that a policy grants by tag.
        let instance = match self.instance(machine).await {
            Ok(None) => return Ok(Release::Gone),
            Ok(Some(it)) if matches!(it.state(), MachineState::Ending | MachineState::Ended) => it,
            read => match self.change_state(&TERMINATE, machine).await? {
                Some(instance) => instance,
                // The read has just shown it, so one not-found does not prove that it is gone.
                None if read.is_ok() => return Ok(pending),
                None => return Ok(Release::Gone),
            },
        };
        // Always return `Pending` once, as proof that reads have caught up with the launch.
        if !instance.is_terminated() || machine.note(KNOWN).is_none() {
            return Ok(pending);
        }
        if self.failure(&instance).is_some() {
            self.released_failures.lock().insert(instance.instance_id);
        }
        Ok(Release::Gone)
    }
}
