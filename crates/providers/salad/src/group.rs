//! A container group and its one instance, read as a machine.

use std::collections::BTreeMap;

use stado_core::prelude::*;

use crate::wire::{self, GpuClass};
use crate::{Priority, descriptor, offers};

#[derive(Deserialize)]
pub(crate) struct Group {
    pub(crate) name: String,
    create_time: Lenient<Option<Timestamp>>,
    replicas: Option<u32>,
    #[serde(default, deserialize_with = "wire::priority")]
    priority: Option<Priority>,
    current_state: Option<State>,
    container: Option<Container>,
    networking: Nested,
}

#[derive(Deserialize)]
struct State {
    status: Option<String>,
    description: Option<String>,
    start_time: Lenient<Option<Timestamp>>,
    instance_status_counts: Nested,
}

#[derive(Deserialize)]
struct Container {
    resources: Option<Resources>,
    environment_variables: Option<BTreeMap<String, Option<String>>>,
}

#[derive(Deserialize)]
struct Resources {
    cpu: Option<u32>,
    memory: Option<u64>,
    gpu_classes: Option<Vec<String>>,
}

#[derive(Deserialize)]
pub(crate) struct Instance {
    state: Option<String>,
    update_time: Lenient<Option<Timestamp>>,
}

impl Group {
    pub(crate) fn status(&self) -> &str {
        self.current_state.as_ref().and_then(|state| state.status.as_deref()).unwrap_or_default()
    }

    /// Whether its instance is starting, and so has a more detailed state than the group.
    pub(crate) fn is_starting_instance(&self) -> bool {
        self.replicas == Some(1)
            && matches!(self.status(), "deploying" | "running")
            && self.counted_state() != Some("running")
    }

    pub(crate) fn class_id(&self) -> Option<&String> {
        self.resources()?.gpu_classes.as_ref()?.first()
    }

    /// Whether it was created with these variables, which contain one launch's key and script.
    pub(crate) fn has_variables(&self, variables: &BTreeMap<String, String>) -> bool {
        let stored = |name| self.container.as_ref()?.environment_variables.as_ref()?.get(name);
        variables.iter().all(|(name, value)| stored(name).and_then(Option::as_ref) == Some(value))
    }

    pub(crate) fn to_machine(
        &self,
        reference: MachineRef,
        instance: Option<&Instance>,
        class: Option<&GpuClass>,
        allocation_timeout: Duration,
    ) -> Machine {
        let (state, state_name) = self.state(instance, allocation_timeout);
        let mut machine = Machine::new(reference, &self.name, state, state_name);
        machine.created_at = *self.create_time;
        let cpu_type =
            |size: &Resources| Some(offers::cpu_type(size.cpu?, Size::mib(size.memory?)));
        machine.instance_type = match self.class_id() {
            Some(_) => class.map(|class| class.name.clone()),
            None => self.resources().and_then(cpu_type),
        };
        machine.price = class.zip(self.priority).and_then(|(class, at)| class.price(at));
        machine.ssh = SshAddress::on_port(self.networking.text("dns"), 443, descriptor().ssh_user);
        machine
    }

    fn state<'a>(
        &'a self,
        instance: Option<&'a Instance>,
        allocation_timeout: Duration,
    ) -> (MachineState, &'a str) {
        let status = self.status();
        let state = match status {
            "pending" => MachineState::Starting,
            // The group reports `running` also while its instance is moved to another machine.
            "deploying" | "running" => {
                let reported = instance.and_then(|instance| instance.state.as_deref());
                let state_name = reported.or(self.counted_state()).unwrap_or("deploying");
                let waited_out = || self.allocating_for(instance) >= Some(allocation_timeout);
                let state = match state_name {
                    "running" => MachineState::Running,
                    "allocating" if waited_out() => MachineState::Failed(Failure::NoCapacity),
                    // In a group that is meant to run, another instance follows one that stops.
                    "deploying" | "allocating" | "downloading" | "creating" | "stopping" => {
                        MachineState::Starting
                    }
                    _ => MachineState::Unknown,
                };
                return (state, state_name);
            }
            "stopped" | "succeeded" => MachineState::Stopped,
            "failed" => {
                let cause = self.current_state.as_ref().and_then(|s| s.description.as_deref());
                let cause = cause.filter(|cause| !cause.is_empty());
                let cause = cause.unwrap_or("the image could not be pulled or stored");
                MachineState::Failed(Failure::Other(cause.to_owned()))
            }
            _ => MachineState::Unknown,
        };
        (state, status)
    }

    fn allocating_for(&self, instance: Option<&Instance>) -> Option<Duration> {
        let since = match instance {
            Some(instance) => instance.update_time.into_inner()?,
            // A group that has run does not report when its move began.
            None if self.status() == "running" => return None,
            None => self.create_time.max(*self.current_state.as_ref()?.start_time)?,
        };
        Some(Timestamp::now().duration_since(since).try_into().unwrap_or_default())
    }

    fn counted_state(&self) -> Option<&'static str> {
        let counts = &self.current_state.as_ref()?.instance_status_counts;
        let has_any = |state: &&str| counts.at(&format!("{state}_count")) > Some(0_u32);
        ["running", "creating", "allocating", "stopping"].into_iter().find(has_any)
    }

    fn resources(&self) -> Option<&Resources> {
        self.container.as_ref()?.resources.as_ref()
    }
}

/// Picks the current instance, since during a move the old one is listed beside the new.
pub(crate) fn current_instance(instances: Vec<Instance>) -> Option<Instance> {
    let rank = |it: &Instance| (it.state.as_deref() != Some("stopping"), *it.update_time);
    instances.into_iter().max_by_key(rank)
}
