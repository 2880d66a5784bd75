//! The body of a launch. One call makes the machine with its disk, interface and address.

use base64::prelude::*;
use stado_core::prelude::*;

use crate::wire::{PART_SEPARATOR, SELF_STOP_TAG};
use crate::{Config, descriptor, vendor_api};

/// Where cloud-init writes the program that deallocates the machine.
pub(crate) const DEALLOCATE_PATH: &str = "/root/stado-deallocate.sh";
/// The name of a part may have 80 characters, with the suffix that Azure adds to ours.
const MAX_NAME_LENGTH: usize = 60;
const MAX_USER_DATA_BYTES: usize = 65_535;

/// Builds the body. `deallocation` is the program with which the machine stops its own billing.
pub(crate) fn body(
    config: &Config,
    request: &LaunchRequest,
    deallocation: String,
) -> Result<Value> {
    let name = request.name_within(descriptor(), MAX_NAME_LENGTH)?;
    let location = config.location_or_first(request.offer.location.as_deref())?;
    let [publisher, offer, sku, version] = config.image()?;
    let mut properties = json!({
        "hardwareProfile": {"vmSize": request.offer.instance_type},
        "storageProfile": {
            "imageReference":
                {"publisher": publisher, "offer": offer, "sku": sku, "version": version},
            "osDisk": {
                "name": format!("{name}{PART_SEPARATOR}disk"),
                "createOption": "FromImage",
                "deleteOption": "Delete",
                "diskSizeGB": request.disk_gib(),
                "managedDisk": {"storageAccountType": "StandardSSD_LRS"},
            },
        },
        "osProfile": {
            "computerName": name,
            "adminUsername": config.vm_username,
            "linuxConfiguration": {
                "disablePasswordAuthentication": true,
                "ssh": {"publicKeys": [{
                    "path": format!("/home/{}/.ssh/authorized_keys", config.vm_username),
                    "keyData": config.ssh_public_key,
                }]},
            },
        },
        // Under Trusted Launch, which may be the default, an unsigned GPU driver does not load.
        "securityProfile": {"securityType": "Standard"},
        "networkProfile": network(config, name, &location),
    });
    let mut user_data = CloudConfig::new(request, &config.vm_username);
    // Only a startup script could run the program.
    let stops_itself = request.script.is_some();
    if stops_itself {
        user_data = user_data.with_program(DEALLOCATE_PATH, deallocation);
    }
    if let Some(text) = user_data.text_within(descriptor(), MAX_USER_DATA_BYTES)? {
        properties["osProfile"]["customData"] = json!(BASE64_STANDARD.encode(text));
    }
    if request.spot {
        properties["priority"] = json!("Spot");
        // A machine that is only deallocated keeps its quota, and its disk bills.
        properties["evictionPolicy"] = json!("Delete");
        properties["billingProfile"] = json!({"maxPrice": -1});
    }
    let mut body = json!({"location": location, "properties": properties});
    if let Some(id) = config.vm_identity()? {
        body["identity"] =
            json!({"type": "UserAssigned", "userAssignedIdentities": {id.to_string(): {}}});
    } else if stops_itself {
        body["identity"] = json!({"type": "SystemAssigned"});
        body["tags"] = json!({SELF_STOP_TAG: "true"});
    }
    Ok(body)
}

/// Removes the optional part of `body` that Azure refused, and returns whether there was one.
pub(crate) fn remove_refused(body: &mut Value, refusal: &Error) -> bool {
    let remove = |object: &mut Value, key| object.as_object_mut().and_then(|it| it.remove(key));
    let removed = match refusal.code() {
        Some(vendor_api::SECURITY_TYPE) => remove(&mut body["properties"], "securityProfile"),
        Some("FailedIdentityOperation" | "RequestDisallowedByPolicy") => {
            remove(body, "tags").and_then(|_| remove(body, "identity"))
        }
        _ => None,
    };
    removed.is_some()
}

fn network(config: &Config, name: &str, location: &str) -> Value {
    let id = |path: &[&str]| config.group().with_provider("Microsoft.Network", path).to_string();
    let [vnet, nsg] = [&config.vnet, &config.nsg].map(|name| format!("{name}-{location}"));
    let ip_configuration = json!({
        "name": "primary",
        "properties": {
            "subnet": {"id": id(&["virtualNetworks", &vnet, "subnets", &config.subnet])},
            "publicIPAddressConfiguration": {
                "name": format!("{name}{PART_SEPARATOR}ip"),
                "sku": {"name": "Standard"},
                "properties": {"deleteOption": "Delete", "publicIPAllocationMethod": "Static"},
            },
        },
    });
    json!({
        "networkApiVersion": "2022-11-01",
        "networkInterfaceConfigurations": [{
            "name": format!("{name}{PART_SEPARATOR}nic"),
            "properties": {
                "primary": true,
                "deleteOption": "Delete",
                "networkSecurityGroup": {"id": id(&["networkSecurityGroups", &nsg])},
                "ipConfigurations": [ip_configuration],
            },
        }],
    })
}
