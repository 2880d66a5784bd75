//! The call that makes a virtual machine.

use axum::response::Response;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};
use stado_core::ErrorKind;
use stado_sim::{Order, Rejection};

use super::machines::{Work, Wreck};
use super::parts::{ADDRESSES, DISKS, INTERFACES, Part};
use super::{Azure, CLOSED_NSG, Call, Caller, LOCATIONS, Quirk, failure, group_id, refused, text};
use crate::cloud_init::set_user_data;
use crate::server::{rejected, reply};

const DISK: &str = "/properties/storageProfile/osDisk";
const INTERFACE: &str = "/properties/networkProfile/networkInterfaceConfigurations/0";
const SUBNET: &str = "/properties/ipConfigurations/0/properties/subnet/id";
const ADDRESS: &str = "/properties/ipConfigurations/0/properties/publicIPAddressConfiguration";
const NSG: &str = "/properties/networkSecurityGroup/id";

impl Azure {
    pub(super) async fn create(&self, call: &Call, caller: &Caller, name: &str) -> Response {
        let body = call.json();
        if let Some(refusal) = refusal(&body) {
            return refusal;
        }
        let is_standard = text(&body, "/properties/securityProfile/securityType") == "Standard";
        match self.quirk {
            Quirk::NewSubscription if is_standard => {
                let words = "The value of securityType needs the feature UseStandardSecurityType.";
                return failure(400, "BadRequest", words);
            }
            Quirk::NewSubscription if body.get("identity").is_some() => {
                return failure(403, "RequestDisallowedByPolicy", "A policy forbids the identity.");
            }
            Quirk::NewSubscription => {}
            // Azure takes this, and the machine then loads no unsigned driver.
            _ if !is_standard => {
                return failure(400, "BadRequest", "No adapter should ask for Trusted Launch.");
            }
            _ => {}
        }
        // The name is the key, so a second call updates what the first made.
        if let Some(existing) = self.existing(caller).into_iter().find(|vm| vm.name == name) {
            return reply(200, self.shown(&existing, false));
        }
        let tags = body["tags"].as_object().cloned().unwrap_or_default();
        self.books().tags.insert(name.to_owned(), tags);
        let location = text(&body, "/location");
        let size = text(&body, "/properties/hardwareProfile/vmSize");
        let (vm, work) = match caller.api.launch(order(name, &body)).await {
            Err(Rejection::Refused(ErrorKind::NoCapacity, _)) => {
                let wreck = Wreck::new(&caller.account, name, size, location);
                self.books().wrecks.push(wreck.clone());
                (wreck.vm(), Work::Allocation(None))
            }
            Ok(launched) => ((&launched).into(), Work::Allocation(Some(launched.id))),
            // The machine may have been made, and then it has its parts.
            Err(rejection) => {
                if self.existing(caller).iter().any(|vm| vm.name == name) {
                    self.make_parts(caller, name, &body);
                }
                return rejected(rejection, refused);
            }
        };
        self.make_parts(caller, name, &body);
        let mut shown = self.shown(&vm, false);
        shown["properties"]["provisioningState"] = json!("Creating");
        self.begin(work, location, reply(201, shown))
    }

    fn make_parts(&self, caller: &Caller, name: &str, body: &Value) {
        let asked = [
            (DISKS, DISK.to_owned(), "/deleteOption", ""),
            (INTERFACES, INTERFACE.to_owned(), "/properties/deleteOption", "-5f3a9c1e"),
            (ADDRESSES, format!("{INTERFACE}{ADDRESS}"), "/properties/deleteOption", "-5f3a9c1e"),
        ];
        for (kind, pointer, option, suffix) in asked {
            let Some(part) = body.pointer(&pointer) else { continue };
            self.books().parts.push(Part {
                outlives_vm: text(part, option) != "Delete" || self.quirk == Quirk::LeavesParts,
                location: text(body, "/location").to_owned(),
                ..Part::new(&caller.account, name, kind, format!("{}{suffix}", text(part, "/name")))
            });
        }
    }
}

fn order(name: &str, body: &Value) -> Order {
    let (properties, location) = (&body["properties"], text(body, "/location"));
    let mut order = Order::new(name, text(properties, "/hardwareProfile/vmSize"));
    order.spot = properties["priority"] == "Spot";
    set_user_data(&mut order, custom_data(body).filter(|text| !text.is_empty()));
    order.access.user = Some(text(properties, "/osProfile/adminUsername").to_owned());
    // A standard address lets nothing in but what a security group allows.
    order.access.blocked = body.pointer(&format!("{INTERFACE}{ADDRESS}")).is_none()
        || text(body, &format!("{INTERFACE}{NSG}")) != nsg("wisent-compute-nsg", location);
    order.labels.insert("location".to_owned(), location.to_owned());
    order.labels.insert("identity".to_owned(), text(body, "/identity/type").to_owned());
    order.labels.insert("eviction".to_owned(), text(properties, "/evictionPolicy").to_owned());
    order
}

fn custom_data(body: &Value) -> Option<String> {
    let bytes = STANDARD.decode(text(body, "/properties/osProfile/customData")).ok()?;
    String::from_utf8(bytes).ok().filter(|script| script.len() <= 65_535)
}

fn refusal(body: &Value) -> Option<Response> {
    let location = text(body, "/location");
    let of_os = |pointer: &str| text(&body["properties"]["osProfile"], pointer);
    let of_interface = |pointer: &str| text(body, &format!("{INTERFACE}{pointer}"));
    let subnet = format!(
        "{}/providers/Microsoft.Network/virtualNetworks/wisent-compute-vnet-{location}/subnets/\
         wisent-compute-subnet",
        group_id()
    );
    let groups = [String::new(), nsg("wisent-compute-nsg", location), nsg(CLOSED_NSG, location)];
    let invalid = |target: &str| {
        let error = json!({"code": "InvalidParameter", "message": "Not valid.", "target": target});
        reply(400, json!({"error": error}))
    };
    Some(if !LOCATIONS.contains(&location) {
        failure(400, "LocationNotAvailableForResourceType", "The location is not available.")
    } else if of_interface(SUBNET) != subnet || !groups.iter().any(|id| id == of_interface(NSG)) {
        failure(400, "InvalidResourceReference", "A resource that is referenced was not found.")
    } else if text(body, "/properties/storageProfile/imageReference/publisher") != "microsoft-dsvm"
    {
        failure(404, "PlatformImageNotFound", "The platform image is not available.")
    } else if ["", "admin", "root", "user"].contains(&of_os("/adminUsername")) {
        invalid("adminUsername")
    } else if !of_os("/linuxConfiguration/ssh/publicKeys/0/keyData").starts_with("ssh-") {
        invalid("linuxConfiguration.ssh.publicKeys.keyData")
    } else if !(1..=64).contains(&of_os("/computerName").len()) {
        invalid("computerName")
    } else if custom_data(body).is_none() {
        invalid("customData")
    } else {
        return None;
    })
}

fn nsg(name: &str, location: &str) -> String {
    format!("{}/providers/Microsoft.Network/networkSecurityGroups/{name}-{location}", group_id())
}
