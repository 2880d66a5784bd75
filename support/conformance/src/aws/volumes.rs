//! Root volumes. One outlives its instance where the model has separate disks.

use serde_json::{Value, json};
use stado_sim::{Instance, Vendor};

use super::launch::{KEEPS_VOLUME_LABEL, VOLUME_TAG_PREFIX};
use super::wire::{Answer, Form, Stop};
use super::{Call, REGION, instances};

/// The volumes of ended instances whose launch did not ask for their deletion.
pub(super) fn never_deleted(vendor: &Vendor) -> Vec<String> {
    let is_kept = |it: &&Instance| !it.exists() && it.labels.contains_key(KEEPS_VOLUME_LABEL);
    vendor.history().iter().filter(is_kept).map(id).collect()
}

pub(super) fn describe(call: &Call, form: &Form) -> Answer<Value> {
    let machines = match form.get("VolumeId.1") {
        Some(wanted) => vec![owner(call, wanted)?],
        None => owners(call)?,
    };
    let volumes = machines.iter().map(volume).collect();
    form.page("volumeSet", form.filtered(volumes, &[("status", "status")])?)
}

pub(super) async fn delete(call: &Call<'_>, form: &Form) -> Answer<Value> {
    let machine = owner(call, form.required("VolumeId")?)?;
    if machine.ended_at.is_none() {
        return Err(Stop::bad("VolumeInUse", "The volume is attached."));
    }
    call.api.release(&machine.id).await?;
    Ok(json!({"return": true}))
}

fn owners(call: &Call) -> Answer<Vec<Instance>> {
    let (account, mut machines) = (call.api.account()?, call.cloud.vendor.machines());
    machines.retain(|machine| machine.account == account && call.region == REGION);
    Ok(machines)
}

fn owner(call: &Call, volume: &str) -> Answer<Instance> {
    let owner = owners(call)?.into_iter().find(|machine| id(machine) == volume);
    owner.ok_or_else(|| Stop::bad("InvalidVolume.NotFound", format!("No volume is {volume}.")))
}

fn id(machine: &Instance) -> String {
    machine.id.replacen("i-", "vol-", 1)
}

fn volume(machine: &Instance) -> Value {
    let tag = |(label, value): (&String, &String)| {
        Some(json!({"key": label.strip_prefix(VOLUME_TAG_PREFIX)?, "value": value}))
    };
    json!({
        "volumeId": id(machine),
        "status": if machine.ended_at.is_some() { "available" } else { "in-use" },
        "availabilityZone": instances::zone(machine),
        "createTime": format!("{:.3}", machine.launched_at),
        "tagSet": Vec::from_iter(machine.labels.iter().filter_map(tag)),
    })
}
