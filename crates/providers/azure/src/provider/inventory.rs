//! Lists the resource group's machines and their parts: disks, interfaces and addresses.

use std::collections::{BTreeMap, BTreeSet};

use stado_core::account::{Asset, Assets};
use stado_core::prelude::*;

use crate::Azure;
use crate::arm::{COMPUTE_VERSION, Id};
use crate::vendor_api::READ;
use crate::wire::{Part, Vm};

const READ_PERMISSION: &str = "Microsoft.Compute/virtualMachines/read";

/// A kind of resource that is made with a machine, and can outlive it.
pub(crate) struct PartKind {
    name: &'static str,
    listing: &'static str,
    namespace: &'static str,
    collection: &'static str,
    pub(crate) version: &'static str,
    read_permission: &'static str,
    pub(crate) delete_permission: &'static str,
}

const INTERFACE: PartKind = PartKind {
    name: "interface",
    listing: "list network interfaces",
    namespace: "Microsoft.Network",
    collection: "networkInterfaces",
    version: "2026-05-01",
    read_permission: "Microsoft.Network/networkInterfaces/read",
    delete_permission: "Microsoft.Network/networkInterfaces/delete",
};

pub(crate) const ADDRESS: PartKind = PartKind {
    name: "address",
    listing: "list public addresses",
    collection: "publicIPAddresses",
    read_permission: "Microsoft.Network/publicIPAddresses/read",
    delete_permission: "Microsoft.Network/publicIPAddresses/delete",
    ..INTERFACE
};

const DISK: PartKind = PartKind {
    name: "disk",
    listing: "list disks",
    namespace: "Microsoft.Compute",
    collection: "disks",
    version: "2026-03-02",
    read_permission: "Microsoft.Compute/disks/read",
    delete_permission: "Microsoft.Compute/disks/delete",
};

/// All kinds, in the order of deletion.
pub(crate) const PART_KINDS: [&PartKind; 3] = [&INTERFACE, &ADDRESS, &DISK];

impl Azure {
    pub(crate) fn vm_id(&self, name: &str) -> Id {
        virtual_machines(&self.config.group()).join(&[name])
    }

    pub(crate) fn collection(&self, kind: &PartKind) -> Id {
        self.config.group().with_provider(kind.namespace, &[kind.collection])
    }

    pub(crate) async fn vm(&self, name: &str) -> Result<Option<Vm>> {
        let request = self.arm.get(READ, &self.vm_id(name), COMPUTE_VERSION);
        let request = request.query("$expand", "instanceView").needing(READ_PERMISSION);
        self.arm.client.json_if_found(&request).await
    }

    pub(crate) async fn parts(&self, kind: &PartKind) -> Result<Vec<Part>> {
        let request = self.arm.get(kind.listing, &self.collection(kind), kind.version);
        self.arm.list(request.needing(kind.read_permission)).await
    }

    /// The first of the parts made for the machine `name`, in the order of their deletion.
    pub(crate) async fn first_part(&self, name: &str) -> Result<Option<(&PartKind, Part)>> {
        for kind in PART_KINDS {
            let mut parts = self.parts(kind).await?.into_iter();
            if let Some(part) = parts.find(|part| part.owner() == Some(name)) {
                return Ok(Some((kind, part)));
            }
        }
        Ok(None)
    }

    /// Lists the group's machines, and then a leftover for each machine of which only parts remain.
    pub(crate) async fn machines(&self) -> Result<Vec<Machine>> {
        let vms = self.vms().await?;
        let (interfaces, addresses, disks) =
            tokio::try_join!(self.parts(&INTERFACE), self.parts(&ADDRESS), self.parts(&DISK))?;
        let describe = |vm: &Vm| vm.to_machine(&addresses, &self.config.vm_username);
        let mut machines: Vec<_> = vms.iter().map(describe).collect();
        let loose = interfaces.iter().chain(&addresses).chain(&disks).filter(|p| !p.is_attached());
        let owners: BTreeSet<_> = loose.filter_map(Part::owner).collect();
        for owner in owners.into_iter().filter(|owner| !vms.iter().any(|vm| vm.name == *owner)) {
            // Parts are unattached while their machine is created, and the list can lag.
            machines.push(self.vm(owner).await?.as_ref().map_or_else(|| leftover(owner), describe));
        }
        Ok(machines)
    }

    /// Lists the VMs with their power states. Only the subscription's list has those, and a role on
    /// the group may not allow reading it. In that case each machine is read.
    async fn vms(&self) -> Result<Vec<Vm>> {
        let listing = |operation, scope: Id| {
            let request = self.arm.get(operation, &virtual_machines(&scope), COMPUTE_VERSION);
            request.needing(READ_PERMISSION)
        };
        let listed: Vec<Vm> =
            self.arm.list(listing("list virtual machines", self.config.group())).await?;
        let mut views = BTreeMap::new();
        if listed.iter().any(Vm::needs_instance_view) {
            let request = listing("list power states", self.config.subscription());
            let all = self.arm.list::<Vm>(request.query("statusOnly", "true")).await;
            let view = |vm: Vm| {
                Some((vm.id.to_lowercase(), vm.properties.into_inner().instance_view.into_inner()?))
            };
            views.extend(all.into_iter().flatten().filter_map(view));
        }
        let mut vms = Vec::new();
        for mut vm in listed {
            if vm.needs_instance_view() {
                let Some(view) = views.remove(&vm.id.to_lowercase()) else {
                    vms.extend(self.vm(&vm.name).await?);
                    continue;
                };
                *vm.properties.instance_view = Some(view);
            }
            vms.push(vm);
        }
        Ok(vms)
    }
}

#[async_trait]
impl Assets for Azure {
    async fn assets(&self) -> Result<Vec<Asset>> {
        let machine = |vm: &Vm| Asset::new("machine", &vm.name, &vm.location, vm.state().1);
        let mut assets: Vec<_> = self.vms().await?.iter().map(machine).collect();
        for kind in PART_KINDS {
            assets.extend(self.parts(kind).await?.iter().map(|part| {
                let state = if part.is_attached() { "Attached" } else { "Unattached" };
                Asset::new(kind.name, &part.name, &part.location, state)
            }));
        }
        Ok(assets)
    }
}

pub(crate) fn leftover(name: &str) -> Machine {
    Machine::leftover(MachineRef::new(name), name, "deleted")
}

fn virtual_machines(scope: &Id) -> Id {
    scope.with_provider("Microsoft.Compute", &["virtualMachines"])
}
