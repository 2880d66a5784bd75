//! The adapter's settings and their validation.

use stado_core::prelude::*;

use crate::arm::Id;
use crate::descriptor;

const RESOURCE_GROUP: &str = "wisent-compute";
const LOCATIONS: &str = "eastus,westus3,westus2,northeurope";
const VNET: &str = "wisent-compute-vnet";
const SUBNET: &str = "wisent-compute-subnet";
const NSG: &str = "wisent-compute-nsg";
const IMAGE_URN: &str = "microsoft-dsvm:ubuntu-hpc:2204:latest";
pub(crate) const VM_USERNAME: &str = "wisent";

/// The settings of the Azure adapter.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(default = "Config::blank")]
#[non_exhaustive]
pub struct Config {
    /// The subscription that pays.
    pub subscription_id: String,
    /// A line of `authorized_keys`. Azure makes no Linux machine without a key or a password.
    pub ssh_public_key: String,
    /// The resource group of the machines and their networks, which must exist.
    pub resource_group: String,
    /// The locations to rent in, in order of preference.
    pub locations: Vec<String>,
    /// The virtual network. In each location its name is this, a hyphen and the location.
    pub vnet: String,
    /// The subnet of each virtual network.
    pub subnet: String,
    /// The network security group, named in each location as the virtual network is.
    pub nsg: String,
    /// The image, as `publisher:offer:sku:version`. It must run cloud-init.
    pub image_urn: String,
    /// The account that Azure makes on each machine.
    pub vm_username: String,
    /// The resource id of a user-assigned identity for the machines. Every job can act as it.
    pub vm_identity_id: Option<String>,
    /// The settings common to all vendors.
    #[serde(skip)]
    pub common: CommonSettings,
}

pub(crate) fn settings() -> Vec<Setting> {
    let with_default =
        |key, default, meaning| Setting::optional(key, meaning).with_default(default);
    vec![
        Setting::required("subscription_id", "The subscription that pays.").scoping(),
        Setting::required("ssh_public_key", "A public SSH key, as a line of authorized_keys.")
            .holding(SshKey::Line),
        with_default("resource_group", RESOURCE_GROUP, "The resource group, which must exist.")
            .scoping()
            .proposing(RESOURCE_GROUP),
        with_default("locations", LOCATIONS, "The locations to rent in, in order of preference.")
            .of_kind(SettingKind::List)
            .proposing(LOCATIONS),
        with_default("vnet", VNET, "The virtual network; a hyphen and the location are added."),
        with_default("subnet", SUBNET, "The subnet of each virtual network."),
        with_default(
            "nsg",
            NSG,
            "The network security group; a hyphen and the location are added.",
        ),
        with_default("image_urn", IMAGE_URN, "A cloud-init image, as publisher:offer:sku:version."),
        with_default("vm_username", VM_USERNAME, "The account that Azure makes on each machine."),
        Setting::optional(
            "vm_identity_id",
            "The resource id of a user-assigned identity for the machines, which every job can \
             act as.",
        ),
    ]
}

impl Config {
    /// Takes the required settings, and uses defaults for the others.
    pub fn new(subscription_id: impl Into<String>, ssh_public_key: impl Into<String>) -> Self {
        Self {
            subscription_id: subscription_id.into(),
            ssh_public_key: ssh_public_key.into(),
            resource_group: RESOURCE_GROUP.to_owned(),
            locations: LOCATIONS.split(',').map(str::to_owned).collect(),
            vnet: VNET.to_owned(),
            subnet: SUBNET.to_owned(),
            nsg: NSG.to_owned(),
            image_urn: IMAGE_URN.to_owned(),
            vm_username: VM_USERNAME.to_owned(),
            vm_identity_id: None,
            common: CommonSettings::default(),
        }
    }

    /// The defaults for serde. Validation rejects a required setting that stays blank.
    fn blank() -> Self {
        Self::new("", "")
    }

    /// Reads Azure's section of a profile.
    #[doc(hidden)]
    pub fn read(settings: &ProviderSettings) -> Result<Self> {
        Ok(Self { common: settings.common.clone(), ..settings.parse(descriptor())? })
    }

    pub(crate) fn validated(self) -> Result<Self> {
        let mut locations = Vec::new();
        for typed in &self.locations {
            let location = location(typed)?;
            if !locations.contains(&location) {
                locations.push(location);
            }
        }
        if locations.is_empty() {
            let fix = "name at least one, such as eastus";
            return Err(descriptor().invalid_setting("locations", "[]", fix));
        }
        let validated = Self {
            subscription_id: descriptor().host_label("subscription_id", &self.subscription_id)?,
            ssh_public_key: descriptor().required("ssh_public_key", &self.ssh_public_key)?,
            resource_group: name("resource_group", &self.resource_group)?,
            locations,
            vnet: name("vnet", &self.vnet)?,
            subnet: name("subnet", &self.subnet)?,
            nsg: name("nsg", &self.nsg)?,
            image_urn: self.image_urn.trim().to_owned(),
            vm_username: name("vm_username", &self.vm_username)?,
            vm_identity_id: non_blank(self.vm_identity_id),
            common: self.common,
        };
        validated.image()?;
        validated.vm_identity()?;
        Ok(validated)
    }

    pub(crate) fn subscription(&self) -> Id {
        Id::new(&["subscriptions", &self.subscription_id])
    }

    pub(crate) fn group(&self) -> Id {
        self.subscription().join(&["resourceGroups", &self.resource_group])
    }

    pub(crate) fn location_or_first(&self, chosen: Option<&str>) -> Result<String> {
        location(chosen.or(self.locations.first().map(String::as_str)).unwrap_or_default())
    }

    /// The image's publisher, offer, SKU and version.
    pub(crate) fn image(&self) -> Result<[&str; 4]> {
        let parts: Vec<_> = self.image_urn.split(':').collect();
        let parts = <[&str; 4]>::try_from(parts).ok().filter(|parts| !parts.contains(&""));
        let fix = "write publisher:offer:sku:version";
        parts.ok_or_else(|| descriptor().invalid_setting("image_urn", &self.image_urn, fix))
    }

    pub(crate) fn vm_identity(&self) -> Result<Option<Id>> {
        let Some(id) = &self.vm_identity_id else { return Ok(None) };
        let segments: Vec<_> = id.trim_matches('/').split('/').collect();
        let is_identity = matches!(segments[..], [_, _, _, _, _, _, kind, _]
            if kind.eq_ignore_ascii_case("userAssignedIdentities"));
        if is_identity && segments.iter().all(|segment| is_name(segment)) {
            return Ok(Some(Id::new(&segments)));
        }
        let fix = "write /subscriptions/ID/resourceGroups/GROUP/providers/\
                   Microsoft.ManagedIdentity/userAssignedIdentities/NAME";
        Err(descriptor().invalid_setting("vm_identity_id", id, fix))
    }
}

/// Normalises a location, since the portal writes `eastus` as "East US".
fn location(typed: &str) -> Result<String> {
    descriptor().host_label("locations", &typed.replace(' ', ""))
}

/// Validates a name for use in resource ids, where a slash or `..` would name another resource.
fn name(key: &str, value: &str) -> Result<String> {
    let name = descriptor().required(key, value)?;
    if is_name(&name) {
        return Ok(name);
    }
    let fix = "write letters, digits and any of -_.(), and do not end in a dot";
    Err(descriptor().invalid_setting(key, value, fix))
}

fn is_name(text: &str) -> bool {
    !text.is_empty()
        && !text.ends_with('.')
        && text.chars().all(|c| c.is_alphanumeric() || "-_.()".contains(c))
}
