//! Root volumes that outlived their instance, although the launch asked EC2 to delete them.

use stado_core::account::Asset;
use stado_core::prelude::*;

use crate::provider::calls::{Action, Form, Set, Tag};
use crate::{Aws, descriptor, vendor_api};

const READ: Action = Action::new(vendor_api::READ_VOLUME, "ec2:DescribeVolumes");
const DELETE: Action = Action::new(vendor_api::DELETE_VOLUME, "ec2:DeleteVolume");
const LIST: Action = Action::new("list volumes", "ec2:DescribeVolumes");

/// The tag of a volume that a launch made. No other volume is listed as a machine or deleted.
pub(crate) const OURS_TAG: &str = "stado-root-volume";
const DETACHED: [&str; 2] = ["available", "error"];

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Volume {
    volume_id: String,
    #[serde(default)]
    status: String,
    #[serde(default)]
    availability_zone: String,
    #[serde(default)]
    create_time: String,
    #[serde(default)]
    tag_set: Set<Tag>,
}

pub(crate) fn is_volume(machine: &MachineRef) -> bool {
    machine.id.starts_with("vol-")
}

impl Volume {
    pub(crate) fn name(&self) -> &str {
        self.tag_set.name()
    }

    pub(crate) fn asset(&self) -> Asset {
        let name = Some(self.name()).filter(|it| !it.is_empty()).unwrap_or(&self.volume_id);
        Asset::new("disk", name, &self.availability_zone, &self.status)
    }

    pub(crate) fn leftover(&self, region: &str) -> Machine {
        let reference = Aws::reference(&self.volume_id, region);
        let mut machine = Machine::leftover(reference, self.name(), &self.status);
        machine.created_at = self.create_time.parse().ok();
        machine
    }

    fn is_stray(&self) -> bool {
        self.tag_set.get(OURS_TAG).is_some() && DETACHED.contains(&self.status.as_str())
    }
}

impl Aws {
    pub(crate) async fn volumes(&self, filters: Form) -> Result<Vec<Volume>> {
        self.all(&LIST, filters.with("MaxResults", 500)).await
    }

    pub(crate) async fn stray_volumes(&self, filters: Form) -> Result<Vec<Volume>> {
        let filters = filters.filter("tag-key", [OURS_TAG]).filter("status", DETACHED);
        Ok(self.volumes(filters).await?.into_iter().filter(Volume::is_stray).collect())
    }

    pub(crate) async fn volume(&self, leftover: &MachineRef) -> Result<Option<Volume>> {
        let call = READ.ec2(self.region_of(leftover), &Form::new("VolumeId.1", &leftover.id))?;
        self.one(&call, |volume: Volume| (volume.volume_id == leftover.id).then_some(volume)).await
    }

    pub(crate) async fn release_volume(&self, leftover: &MachineRef) -> Result<Release> {
        let id = &leftover.id;
        let volume = self.volume(leftover).await?;
        let Some(volume) = volume.filter(|it| it.status != "deleted") else {
            return Ok(Release::Gone);
        };
        if volume.is_stray() {
            let call = DELETE.ec2(self.region_of(leftover), &Form::new("VolumeId", id))?;
            self.client.send_if_found(&call).await?;
        } else if volume.status != "deleting" {
            let problem = format!(
                "volume {id} is attached or lacks the tag {OURS_TAG}, so it is left alone; delete \
                 it yourself when you are done with it"
            );
            return Err(descriptor().unsupported(problem));
        }
        Ok(Release::Pending(leftover.clone()))
    }
}
