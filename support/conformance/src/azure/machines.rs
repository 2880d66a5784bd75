//! The resource group: virtual machines, and the operations on them.

use std::net::IpAddr;

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use jiff::Timestamp;
use serde_json::{Value, json};
use stado_core::ErrorKind;
use stado_sim::{Instance, Rejection, Status};

use super::parts::{ADDRESSES, DISKS, INTERFACES, interface_of, planted_name, shown_part};
use super::roles::principal_of;
use super::{Azure, Call, Caller, LOCATIONS, MANAGEMENT, SUBSCRIPTION};
use super::{answer, failure, group_id, no_route};
use crate::server::reply;

pub(super) const VMS: &str = "Microsoft.Compute/virtualMachines";
const NO_CAPACITY: &str = "We do not have sufficient capacity for the requested VM size.";

/// A virtual machine resource, which is a machine of the model or a [`Wreck`].
pub(super) struct Vm {
    pub(super) name: String,
    /// Its id in the model.
    id: Option<String>,
    size: String,
    location: String,
    status: Status,
    word: Option<String>,
    pub(super) address: Option<IpAddr>,
    created: Option<Timestamp>,
    is_deallocated: bool,
    has_own_identity: bool,
}

impl From<&Instance> for Vm {
    fn from(it: &Instance) -> Self {
        Self {
            name: it.name.clone(),
            id: Some(it.id.clone()),
            size: it.offer.instance_type.clone(),
            location: it.labels.get("location").map_or(LOCATIONS[0], String::as_str).to_owned(),
            status: it.status,
            word: it.word.clone(),
            address: it.address,
            created: Some(it.launched_at),
            is_deallocated: it.is_halted,
            has_own_identity: it.labels.get("identity").is_some_and(|it| it == "SystemAssigned"),
        }
    }
}

/// What an allocation leaves that the model had no stock for.
#[derive(Clone)]
pub(super) struct Wreck {
    account: String,
    pub(super) name: String,
    size: String,
    location: String,
}

impl Wreck {
    pub(super) fn new(account: &str, name: &str, size: &str, location: &str) -> Self {
        let [account, name, size, location] = [account, name, size, location].map(str::to_owned);
        Self { account, name, size, location }
    }

    pub(super) fn vm(&self) -> Vm {
        let Self { name, size, location, .. } = self.clone();
        let status = Status::OutOfStock;
        Vm {
            name,
            id: None,
            size,
            location,
            status,
            word: None,
            address: None,
            created: None,
            is_deallocated: false,
            has_own_identity: false,
        }
    }
}

/// An operation, with the id of its machine in the model; a wreck has none.
pub(super) enum Work {
    Allocation(Option<String>),
    Deletion(Option<String>),
}

impl Azure {
    pub(super) async fn in_group(&self, call: &Call, caller: &Caller, path: &[&str]) -> Response {
        let named = |name: &str| self.existing(caller).into_iter().find(|vm| vm.name == name);
        let kind = |collection: &str| {
            [DISKS, INTERFACES, ADDRESSES].into_iter().find(|kind| kind.ends_with(collection))
        };
        match (call.method.as_str(), path) {
            ("GET", ["virtualMachines"]) => answer(caller.api.list().await, |listed| {
                let vms = listed.iter().filter(|it| is_resource(it)).map(Vm::from);
                call.page(vms.chain(self.wrecks(caller)).map(|vm| self.shown(&vm, false)).collect())
            }),
            ("PUT", ["virtualMachines", name]) => self.create(call, caller, name).await,
            ("GET", ["virtualMachines", name]) => self.read(call, caller, name, named(name)).await,
            ("DELETE", ["virtualMachines", name]) => self.delete(caller, named(name)).await,
            ("POST", ["virtualMachines", name, "start"]) => self.start(caller, named(name)).await,
            ("POST", ["virtualMachines", name, "deallocate"]) => {
                deallocate(caller, named(name)).await
            }
            (
                "PATCH",
                ["virtualMachines", name, "providers", "Microsoft.Resources", "tags", "default"],
            ) => self.merge_tags(call, name),
            ("GET", [collection]) => kind(collection).map_or_else(no_route, |kind| {
                let (vms, parts) = (self.existing(caller), self.parts_of(caller));
                let listed = parts.iter().filter(|part| part.kind == kind);
                call.page(listed.map(|part| shown_part(part, &parts, &vms)).collect())
            }),
            ("DELETE", [collection, name]) => {
                kind(collection).map_or_else(no_route, |kind| self.delete_part(caller, kind, name))
            }
            _ => no_route(),
        }
    }

    async fn read(&self, call: &Call, caller: &Caller, name: &str, vm: Option<Vm>) -> Response {
        let id = vm.as_ref().and_then(|vm| vm.id.as_deref()).unwrap_or(name);
        let was_evicted = |it: &Instance| it.name == name && it.status == Status::Preempted;
        answer(caller.api.get(id).await, |found| {
            match found.as_ref().map(Vm::from).or(vm.filter(|vm| vm.id.is_none())) {
                Some(vm) => reply(200, self.shown(&vm, call.query("$expand") == "instanceView")),
                None if self.vendor.history().iter().any(was_evicted) => {
                    failure(404, "NotFound", "The entity was not found in this Azure location.")
                }
                None => failure(404, "ResourceNotFound", "The resource was not found."),
            }
        })
    }

    /// One that finds no capacity is accepted, and then leaves the machine's provisioning failed.
    async fn start(&self, caller: &Caller, vm: Option<Vm>) -> Response {
        let Some(Vm { id: Some(id), name, .. }) = vm else {
            return failure(404, "ResourceNotFound", "The resource was not found.");
        };
        self.books().failed_starts.remove(&name);
        match caller.api.start(&id).await {
            Err(Rejection::Refused(ErrorKind::NoCapacity, _)) => {
                self.books().failed_starts.insert(name);
                StatusCode::ACCEPTED.into_response()
            }
            started => answer(started, |_| StatusCode::ACCEPTED.into_response()),
        }
    }

    fn merge_tags(&self, call: &Call, name: &str) -> Response {
        let body = call.json();
        let more = body["properties"]["tags"].as_object().filter(|_| body["operation"] == "Merge");
        let Some(more) = more else { return no_route() };
        self.books().tags.entry(name.to_owned()).or_default().extend(more.clone());
        reply(200, json!({"name": "default", "properties": body["properties"]}))
    }

    async fn delete(&self, caller: &Caller, vm: Option<Vm>) -> Response {
        let Some(vm) = vm else { return StatusCode::NO_CONTENT.into_response() };
        let accepted = || {
            let answer = StatusCode::ACCEPTED.into_response();
            self.begin(Work::Deletion(vm.id.clone()), &vm.location, answer)
        };
        let Some(id) = &vm.id else {
            self.books().wrecks.retain(|it| it.name != vm.name || it.account != caller.account);
            return accepted();
        };
        answer(caller.api.release(id).await, |known| match known {
            None => StatusCode::NO_CONTENT.into_response(),
            Some(_) if vm.status == Status::Ending => {
                failure(409, "OperationNotAllowed", "The VM is marked for deletion.")
            }
            Some(_) => accepted(),
        })
    }

    /// Adds the link to a new operation to `answer`.
    pub(super) fn begin(&self, work: Work, location: &str, answer: Response) -> Response {
        let operations = &mut self.books().operations;
        let link = format!(
            "https://{MANAGEMENT}/subscriptions/{SUBSCRIPTION}/providers/Microsoft.Compute/locations/\
             {location}/operations/{}?api-version=2026-04-01",
            operations.len()
        );
        operations.push(work);
        ([("azure-asyncoperation", link)], answer).into_response()
    }

    pub(super) fn operation(&self, number: &str) -> Response {
        let (history, books) = (self.vendor.history(), self.books());
        let status = |id: &str| history.iter().find(|it| it.id == id).map(|it| it.status);
        let is_over = match number.parse().ok().and_then(|n: usize| books.operations.get(n)) {
            None => return failure(404, "NotFound", "The operation was not found."),
            Some(Work::Deletion(id)) => id.as_deref().and_then(status) != Some(Status::Ending),
            Some(Work::Allocation(id)) => match id.as_deref().map(status) {
                None | Some(Some(Status::OutOfStock)) => {
                    let error = json!({"code": "AllocationFailed", "message": NO_CAPACITY});
                    return reply(200, json!({"status": "Failed", "error": error}));
                }
                Some(status) => status != Some(Status::Booting),
            },
        };
        reply(200, json!({"status": if is_over { "Succeeded" } else { "InProgress" }}))
    }

    /// The answer to `statusOnly`, which writes the group's name in capitals.
    pub(super) fn statuses(&self, caller: &Caller) -> Vec<Value> {
        let status = |vm: Vm| {
            let id = resource_id(VMS, &vm.name).replace(super::GROUP, &super::GROUP.to_uppercase());
            json!({"id": id, "name": vm.name, "properties": {"instanceView": self.instance_view(&vm)}})
        };
        self.existing(caller).into_iter().map(status).collect()
    }

    pub(super) fn shown(&self, vm: &Vm, with_instance_view: bool) -> Value {
        let interface = interface_of(&vm.name, &self.books().parts);
        let interface = interface.unwrap_or(resource_id(INTERFACES, &planted_name(vm, INTERFACES)));
        let mut properties = json!({
            "provisioningState": self.words(vm).0,
            "hardwareProfile": {"vmSize": vm.size},
            "networkProfile": {"networkInterfaces": [{"id": interface}]},
        });
        if let Some(created) = vm.created {
            properties["timeCreated"] = json!(created);
        }
        if with_instance_view {
            properties["instanceView"] = self.instance_view(vm);
        }
        let id = resource_id(VMS, &vm.name);
        let mut shown =
            json!({"id": id, "name": vm.name, "location": vm.location, "properties": properties});
        if let Some(tags) = self.books().tags.get(&vm.name) {
            shown["tags"] = json!(tags);
        }
        if vm.has_own_identity {
            shown["identity"] =
                json!({"type": "SystemAssigned", "principalId": principal_of(&vm.name)});
        }
        shown
    }

    /// The account's virtual machines, whether or not reads show them yet.
    pub(super) fn existing(&self, caller: &Caller) -> Vec<Vm> {
        let all = self.vendor.history();
        let ours = all.iter().filter(|it| it.account == caller.account && is_resource(it));
        ours.map(Vm::from).chain(self.wrecks(caller)).collect()
    }

    fn wrecks(&self, caller: &Caller) -> Vec<Vm> {
        self.books()
            .wrecks
            .iter()
            .filter(|it| it.account == caller.account)
            .map(Wreck::vm)
            .collect()
    }

    pub(super) fn leftovers(&self) -> Vec<String> {
        let parts = self.settled_parts().into_iter().map(|part| resource_id(part.kind, &part.name));
        let parts = parts.chain(self.roles_of_machines());
        parts.chain(self.books().wrecks.iter().map(|it| resource_id(VMS, &it.name))).collect()
    }

    /// The machine's provisioning state, and its power state if it has one.
    fn words<'a>(&self, vm: &'a Vm) -> (&'a str, Option<&'a str>) {
        let start_failed = self.books().failed_starts.contains(&vm.name);
        match (&vm.word, vm.status) {
            (Some(word), _) => ("Succeeded", Some(word)),
            (_, Status::DiskOnly | Status::Booting) => ("Creating", Some("starting")),
            (_, Status::Running) => ("Succeeded", Some("running")),
            (_, Status::Stopped) if start_failed => ("Failed", Some("deallocated")),
            (_, Status::Stopped) if vm.is_deallocated => ("Succeeded", Some("deallocated")),
            (_, Status::Stopped) => ("Succeeded", Some("stopped")),
            (_, Status::Preempted) => ("Succeeded", Some("deallocated")),
            (_, Status::OutOfStock) => ("Failed", None),
            (_, Status::Ending | Status::Ended) => ("Deleting", Some("running")),
        }
    }

    fn instance_view(&self, vm: &Vm) -> Value {
        let (provisioning, power) = self.words(vm);
        let mut statuses = vec![match provisioning {
            "Failed" => {
                json!({"code": "ProvisioningState/failed/AllocationFailed", "message": NO_CAPACITY})
            }
            word => json!({"code": format!("ProvisioningState/{}", word.to_lowercase())}),
        }];
        statuses.extend(power.map(|word| json!({"code": format!("PowerState/{word}")})));
        json!({"statuses": statuses})
    }
}

async fn deallocate(caller: &Caller, vm: Option<Vm>) -> Response {
    let Some(id) = vm.and_then(|vm| vm.id) else {
        return failure(404, "ResourceNotFound", "The resource was not found.");
    };
    answer(caller.api.stop(&id).await, |_| StatusCode::ACCEPTED.into_response())
}

/// An evicted machine stays, deallocated, unless its order said to delete it.
pub(super) fn is_resource(machine: &Instance) -> bool {
    match machine.status {
        Status::Preempted => machine.labels.get("eviction").is_none_or(|it| it != "Delete"),
        status => status != Status::Ended,
    }
}

pub(super) fn resource_id(kind: &str, name: &str) -> String {
    format!("{}/providers/{kind}/{name}", group_id())
}
