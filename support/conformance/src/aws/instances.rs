//! Reading, starting, stopping and terminating instances.

use serde_json::{Value, json};
use stado_sim::{Instance, Status};

use super::launch::{NO_ADDRESS_LABEL, ZONE_LABEL};
use super::wire::{Answer, Form, Stop};
use super::{Call, REGION, ZONES};
use crate::lock;

pub(super) async fn describe(call: &Call<'_>, form: &Form) -> Answer<Value> {
    call.end_failed_starts().await;
    let machines = match form.list("InstanceId")[..] {
        [] => call.list().await?,
        [id] if form.get("MaxResults").is_none() => Vec::from_iter(call.get(id).await?),
        _ => {
            return Err(Stop::bad("InvalidParameterCombination", "Name one id, and no page size."));
        }
    };
    let items = form.filtered(machines.iter().map(|it| call.instance(it)).collect(), &[])?;
    form.page("reservationSet", items.into_iter().map(reservation).collect())
}

pub(super) async fn start(call: &Call<'_>, form: &Form) -> Answer<Value> {
    let id = only_id(form)?;
    let before = call.state(&call.get(id).await?.ok_or_else(|| not_found(id))?);
    Ok(state_change(id, &before, &call.state(&call.api.start(id).await?)))
}

pub(super) async fn stop(call: &Call<'_>, form: &Form) -> Answer<Value> {
    let id = only_id(form)?;
    let before = call.get(id).await?.ok_or_else(|| not_found(id))?;
    if before.spot {
        return Err(Stop::bad("UnsupportedOperation", "A one-time Spot instance cannot stop."));
    }
    if !matches!(before.status, Status::Running | Status::Stopped) {
        return Err(Stop::bad("IncorrectInstanceState", "The instance cannot stop in its state."));
    }
    Ok(state_change(id, &call.state(&before), &call.state(&call.api.stop(id).await?)))
}

pub(super) async fn terminate(call: &Call<'_>, form: &Form) -> Answer<Value> {
    let id = only_id(form)?;
    let before = call.cloud.vendor.history().into_iter().find(|it| it.id == id);
    let before = before.filter(|_| call.region == REGION).ok_or_else(|| not_found(id))?;
    let after = match before.status {
        // The model would go on to delete the disk.
        Status::Ended => call.api.get(id).await?,
        _ => call.api.release(id).await?,
    };
    let (after, before) = (call.state(&after.ok_or_else(|| not_found(id))?), call.state(&before));
    Ok(state_change(id, &before, &after))
}

/// EC2 takes several, and fails them all for one that is unknown. No adapter should risk it.
fn only_id(form: &Form) -> Answer<&str> {
    match form.list("InstanceId")[..] {
        [id] => Ok(id),
        _ => Err(Stop::bad("InvalidParameterCombination", "Name exactly one instance.")),
    }
}

fn state_change(id: &str, before: &Value, after: &Value) -> Value {
    json!({"instancesSet": [{"instanceId": id, "currentState": after, "previousState": before}]})
}

pub(super) fn zone(machine: &Instance) -> &str {
    machine.labels.get(ZONE_LABEL).map_or(ZONES[0], String::as_str)
}

fn not_found(id: &str) -> Stop {
    Stop::bad("InvalidInstanceID.NotFound", format!("No instance is {id}."))
}

fn reservation(instance: Value) -> Value {
    json!({"reservationId": "r-1", "groupSet": [], "instancesSet": [instance]})
}

impl Call<'_> {
    /// The model keeps a machine that found no stock until it is released. EC2 ends it unasked.
    async fn end_failed_starts(&self) {
        let Ok(account) = self.api.account() else { return };
        for machine in self.cloud.vendor.machines() {
            if machine.status == Status::OutOfStock
                && machine.account == account
                && let Ok(Some(_)) = self.api.release(&machine.id).await
            {
                lock(&self.cloud.failed_starts).insert(machine.id.clone(), machine);
            }
        }
    }

    fn failed_start(&self, id: &str) -> Option<Instance> {
        lock(&self.cloud.failed_starts).get(id).cloned()
    }

    async fn list(&self) -> Answer<Vec<Instance>> {
        let (mut machines, account) = (self.api.list().await?, self.api.account()?);
        let failed = lock(&self.cloud.failed_starts);
        machines.retain(|machine| !failed.contains_key(&machine.id));
        machines.extend(failed.values().filter(|it| it.account == account).cloned());
        Ok(if self.region == REGION { machines } else { Vec::new() })
    }

    /// Another account's instance is left out of the answer, where an unknown one is refused.
    async fn get(&self, id: &str) -> Answer<Option<Instance>> {
        let (shown, account) = (self.api.get(id).await?, self.api.account()?);
        let is_foreign = |it: &Instance| it.id == id && it.account != account;
        match shown.or(self.failed_start(id)) {
            _ if self.region != REGION => Err(not_found(id)),
            _ if self.cloud.vendor.history().iter().any(is_foreign) => Ok(None),
            None => Err(not_found(id)),
            found => Ok(found),
        }
    }

    pub(super) fn reservation(&self, machine: &Instance) -> Value {
        reservation(self.instance(machine))
    }

    fn status(&self, machine: &Instance) -> Status {
        self.failed_start(&machine.id).map_or(machine.status, |failed| failed.status)
    }

    fn state(&self, machine: &Instance) -> Value {
        let (code, name) = match self.status(machine) {
            Status::DiskOnly | Status::Booting => (0, "pending"),
            Status::Running => (16, "running"),
            Status::Ending => (32, "shutting-down"),
            Status::Ended | Status::Preempted | Status::OutOfStock => (48, "terminated"),
            Status::Stopped => (80, "stopped"),
        };
        // The high byte of the code is EC2's own business.
        json!({"code": code + 256, "name": machine.word.as_deref().unwrap_or(name)})
    }

    fn instance(&self, machine: &Instance) -> Value {
        let mut item = json!({
            "instanceId": machine.id,
            "instanceState": self.state(machine),
            "instanceType": machine.offer.instance_type,
            "launchTime": format!("{:.3}", machine.launched_at),
            "placement": {"availabilityZone": zone(machine), "groupName": null},
            "dnsName": null,
            "privateIpAddress": "10.0.0.12",
            "groupSet": [{"groupId": "sg-1", "groupName": "workers"}],
        });
        let reason = match self.status(machine) {
            Status::OutOfStock => Some("Server.InsufficientInstanceCapacity"),
            Status::Preempted => Some("Server.SpotInstanceTermination"),
            Status::Stopped | Status::Ending | Status::Ended => {
                Some("Client.UserInitiatedShutdown")
            }
            _ => None,
        };
        let has_address = reason.is_none() && !machine.labels.contains_key(NO_ADDRESS_LABEL);
        if let Some(address) = machine.address.filter(|_| has_address) {
            item["ipAddress"] = json!(address);
        }
        if let Some(code) = reason {
            item["stateReason"] = json!({"code": code, "message": code});
        }
        if machine.spot {
            item["instanceLifecycle"] = json!("spot");
        }
        if !machine.name.is_empty() {
            item["tagSet"] = json!([{"key": "Name", "value": machine.name}]);
        }
        item
    }
}
