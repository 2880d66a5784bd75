//! Reading, starting, stopping and terminating instances, and their state names.

use stado_core::account::Asset;
use stado_core::prelude::*;

use crate::provider::calls::{Action, Form};
use crate::wire::{Page, Set, Tag, page};
use crate::{Aws, descriptor, refusal};

const READ: Action = Action::new(refusal::READ_INSTANCE, "ec2:DescribeInstances");
const TERMINATE: Action = Action::new(refusal::TERMINATE, "ec2:TerminateInstances");
const START: Action = Action::new(refusal::START, "ec2:StartInstances");
const STOP: Action = Action::new(refusal::STOP, "ec2:StopInstances");
const LIST: Action = Action::new("list instances", "ec2:DescribeInstances");

const TERMINATED: &str = "terminated";
/// The note that a release has already returned `Pending`.
const KNOWN: &str = "known";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Reservations {
    reservation_set: Set<Reservation>,
    next_token: Option<String>,
}

impl Page for Reservations {
    type Item = Instance;

    fn into_parts(self) -> (Vec<Instance>, Option<String>) {
        let reservations = self.reservation_set.item.into_iter();
        (reservations.flat_map(|it| it.into_parts().0).collect(), self.next_token)
    }
}

page!(Reservation, "instancesSet", Instance);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Instance {
    pub(crate) instance_id: String,
    /// The answer to a start, a stop or a termination has the second spelling.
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
        self.all::<Reservations>(&LIST, filters.with("MaxResults", 1000)).await
    }

    pub(crate) async fn instance(&self, machine: &MachineRef) -> Result<Option<Instance>> {
        self.machine_request::<Reservations>(&READ, machine).await
    }

    pub(crate) async fn start_instance(&self, machine: &MachineRef) -> Result<()> {
        self.machine_request::<Reservation>(&START, machine).await.map(|_| ())
    }

    pub(crate) async fn stop_instance(&self, machine: &MachineRef) -> Result<()> {
        self.machine_request::<Reservation>(&STOP, machine).await.map(|_| ())
    }

    pub(crate) async fn release_instance(&self, machine: &MachineRef) -> Result<Release> {
        let pending = Release::Pending(machine.clone().with_note(KNOWN, "yes"));
        // Read first: a terminated instance loses its tags, and with them any permission to
        // terminate it that a policy grants by tag.
        let instance = match self.instance(machine).await {
            Ok(None) => return Ok(Release::Gone),
            Ok(Some(it)) if matches!(it.state(), MachineState::Ending | MachineState::Ended) => it,
            read => match self.machine_request::<Reservation>(&TERMINATE, machine).await? {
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

    /// Calls `action` for one instance, since one unknown id fails a whole batch.
    async fn machine_request<P: Page<Item = Instance>>(
        &self,
        action: &Action,
        machine: &MachineRef,
    ) -> Result<Option<Instance>> {
        let call = action.ec2(self.region_of(machine), &Form::of("InstanceId.1", &machine.id))?;
        self.one::<P>(&call, |instance| instance.instance_id == machine.id).await
    }
}
