//! Reading, starting, stopping and terminating instances, and their state words.

use serde::Deserialize;
use stado_core::Result;
use stado_core::account::Asset;
use stado_core::gpu_cloud::{Failure, Machine, MachineRef, MachineState, Release, SshAddress};

use crate::calls::{Action, Form};
use crate::wire::{Page, Set, Tag, page};
use crate::{Aws, descriptor};

pub(crate) const READ: Action = Action::new("read instance", "ec2:DescribeInstances");
pub(crate) const TERMINATE: Action = Action::new("terminate instance", "ec2:TerminateInstances");
pub(crate) const START: Action = Action::new("start instance", "ec2:StartInstances");
pub(crate) const STOP: Action = Action::new("stop instance", "ec2:StopInstances");
const LIST: Action = Action::new("list instances", "ec2:DescribeInstances");

const TERMINATED: &str = "terminated";
/// The note that a release has been answered `Pending`.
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

    /// EC2 has no word for a failed start: it ends the instance, and gives a reason.
    fn failure(&self, instance: &Instance) -> Option<Failure> {
        let is_ended = matches!(instance.state(), MachineState::Ending | MachineState::Ended);
        if !is_ended || self.released_failures().contains(&instance.instance_id) {
            return None;
        }
        let Reason { code, message } = &instance.state_reason;
        match code.as_str() {
            "Server.InsufficientInstanceCapacity" => Some(Failure::NoCapacity),
            "Server.InternalError" | "Client.InternalError" | "Client.VolumeLimitExceeded" => {
                let words = if message.is_empty() { code } else { message };
                Some(Failure::Other(self.client.quote(words)))
            }
            _ => None,
        }
    }

    pub(crate) async fn instances(&self, filters: Form) -> Result<Vec<Instance>> {
        self.all::<Reservations>(&LIST, filters.with("MaxResults", 1000)).await
    }

    pub(crate) async fn instance(&self, machine: &MachineRef) -> Result<Option<Instance>> {
        self.about::<Reservations>(&READ, machine).await
    }

    pub(crate) async fn start_instance(&self, machine: &MachineRef) -> Result<()> {
        self.about::<Reservation>(&START, machine).await.map(drop)
    }

    pub(crate) async fn stop_instance(&self, machine: &MachineRef) -> Result<()> {
        self.about::<Reservation>(&STOP, machine).await.map(drop)
    }

    pub(crate) async fn release_instance(&self, machine: &MachineRef) -> Result<Release> {
        let pending = Release::Pending(machine.clone().with_note(KNOWN, "yes"));
        // Read first: an ended instance loses its tags, and with them a right to terminate it
        // that a policy grants by tag.
        let instance = match self.instance(machine).await {
            Ok(None) => return Ok(Release::Gone),
            Ok(Some(it)) if matches!(it.state(), MachineState::Ending | MachineState::Ended) => it,
            read => match self.about::<Reservation>(&TERMINATE, machine).await? {
                Some(instance) => instance,
                // The read has just shown it, so one not-found does not settle the matter.
                None if read.is_ok() => return Ok(pending),
                None => return Ok(Release::Gone),
            },
        };
        // `Pending` comes once even so, as the proof that reads have caught up with the launch.
        if !instance.is_terminated() || machine.note(KNOWN).is_none() {
            return Ok(pending);
        }
        if self.failure(&instance).is_some() {
            self.released_failures().insert(instance.instance_id);
        }
        Ok(Release::Gone)
    }

    /// One id a call, since one that is unknown fails a whole batch.
    async fn about<P: Page<Item = Instance>>(
        &self,
        action: &Action,
        machine: &MachineRef,
    ) -> Result<Option<Instance>> {
        let call = action.ec2(self.region_of(machine), &Form::of("InstanceId.1", &machine.id))?;
        self.one::<P>(&call, |instance| instance.instance_id == machine.id).await
    }
}
