//! Disks, network interfaces and public addresses.

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::machines::{VMS, Vm, is_resource, resource_id};
use super::{Azure, Caller, LOCATIONS, failure};

pub(super) const DISKS: &str = "Microsoft.Compute/disks";
pub(super) const INTERFACES: &str = "Microsoft.Network/networkInterfaces";
pub(super) const ADDRESSES: &str = "Microsoft.Network/publicIPAddresses";
const INTERFACE_HOLD: SignedDuration = SignedDuration::from_secs(180);

#[derive(Clone)]
pub(super) struct Part {
    pub(super) account: String,
    pub(super) vm: String,
    pub(super) kind: &'static str,
    pub(super) name: String,
    pub(super) location: String,
    pub(super) outlives_vm: bool,
    /// When its machine was first seen to be gone.
    pub(super) freed_at: Option<Timestamp>,
}

impl Part {
    pub(super) fn new(account: &str, vm: &str, kind: &'static str, name: String) -> Self {
        let [account, vm, location] = [account, vm, LOCATIONS[0]].map(str::to_owned);
        Self { account, vm, kind, name, location, outlives_vm: false, freed_at: None }
    }
}

impl Azure {
    pub(super) fn delete_part(&self, caller: &Caller, kind: &str, name: &str) -> Response {
        let parts = self.parts_of(caller);
        let Some(part) = parts.iter().find(|part| part.kind == kind && part.name == name) else {
            return StatusCode::NO_CONTENT.into_response();
        };
        match (kind, part.freed_at) {
            (INTERFACES, None) => failure(400, "NicInUse", "The interface is in use."),
            (INTERFACES, Some(at)) if self.vendor.now() < at + INTERFACE_HOLD => failure(
                400,
                "NicReservedForAnotherVm",
                "The interface is reserved for 180 seconds.",
            ),
            (ADDRESSES, _) if interface_of(&part.vm, &parts).is_some() => {
                failure(400, "PublicIPAddressCannotBeDeleted", "The address is allocated.")
            }
            (_, None) => failure(409, "OperationNotAllowed", "The disk is attached."),
            _ => {
                self.books().parts.retain(|it| it.name != name || it.account != caller.account);
                StatusCode::OK.into_response()
            }
        }
    }

    pub(super) fn parts_of(&self, caller: &Caller) -> Vec<Part> {
        let mut parts = self.settled_parts();
        for planted in self.vendor.machines().iter().filter(|it| it.planted) {
            parts.extend([DISKS, INTERFACES, ADDRESSES].map(|kind| {
                Part::new(
                    &planted.account,
                    &planted.name,
                    kind,
                    planted_name(&planted.into(), kind),
                )
            }));
        }
        parts.retain(|part| part.account == caller.account);
        parts
    }

    /// The parts that calls made, less those that have gone with their machine.
    pub(super) fn settled_parts(&self) -> Vec<Part> {
        let (machines, now, books) = (self.vendor.history(), self.vendor.now(), &mut *self.books());
        for part in &mut books.parts {
            let has_vm = machines.iter().any(|it| it.name == part.vm && is_resource(it))
                || books.wrecks.iter().any(|wreck| wreck.name == part.vm);
            part.freed_at = part.freed_at.or((!has_vm).then_some(now));
        }
        books.parts.retain(|part| part.freed_at.is_none() || part.outlives_vm);
        books.parts.clone()
    }
}

pub(super) fn shown_part(part: &Part, parts: &[Part], vms: &[Vm]) -> Value {
    let mut shown = json!({
        "id": resource_id(part.kind, &part.name),
        "name": part.name,
        "location": part.location,
        "properties": {"provisioningState": "Succeeded"},
    });
    let vm = vms.iter().find(|vm| vm.name == part.vm);
    match (part.kind, vm.map(|vm| resource_id(VMS, &vm.name))) {
        (DISKS, Some(id)) => shown["managedBy"] = json!(id),
        (INTERFACES, Some(id)) => shown["properties"]["virtualMachine"] = json!({"id": id}),
        (ADDRESSES, _) => {
            if let Some(interface) = interface_of(&part.vm, parts) {
                let id = format!("{interface}/ipConfigurations/primary");
                shown["properties"]["ipConfiguration"] = json!({"id": id});
            }
            if let Some(address) = vm.and_then(|vm| vm.address) {
                shown["properties"]["ipAddress"] = json!(address);
            }
        }
        _ => {}
    }
    shown
}

pub(super) fn interface_of(vm: &str, parts: &[Part]) -> Option<String> {
    let interface = parts.iter().find(|part| part.vm == vm && part.kind == INTERFACES)?;
    Some(resource_id(INTERFACES, &interface.name))
}

/// As other tools name the parts of a machine.
pub(super) fn planted_name(vm: &Vm, kind: &str) -> String {
    let suffix = match kind {
        DISKS => "_OsDisk_1",
        INTERFACES => "VMNic",
        _ => "PublicIP",
    };
    format!("{}{suffix}", vm.name)
}
