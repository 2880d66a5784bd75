//! The image that machines boot, and its root device.

use stado_core::prelude::*;

use crate::provider::calls::{Action, Form, Set};
use crate::{Aws, descriptor};

const LOOK_UP: Action = Action::new("look up image", "ssm:GetParameter");
const IMAGES: Action = Action::new("read image", "ec2:DescribeImages");

const PARAMETER: &str =
    "/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-22.04/latest/ami-id";
const PUBLISHER: &str = "898082745236";
const NAMES: &str = "Deep Learning Base OSS Nvidia Driver GPU AMI (Ubuntu 22.04) *";

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Image {
    pub(crate) image_id: String,
    image_state: String,
    root_device_name: String,
    #[serde(default)]
    creation_date: String,
    #[serde(default)]
    block_device_mapping: Set<Device>,
}

#[derive(Clone, Deserialize, Default)]
#[serde(default, rename_all = "camelCase")]
struct Device {
    device_name: String,
    ebs: Ebs,
}

#[derive(Clone, Deserialize, Default)]
#[serde(default, rename_all = "camelCase")]
struct Ebs {
    volume_size: String,
}

impl Image {
    /// EC2 refuses a smaller root volume.
    pub(crate) fn min_gib(&self) -> u64 {
        let root = self.volumes().find(|it| it.device_name == self.root_device_name);
        root.and_then(|it| it.ebs.volume_size.parse().ok()).unwrap_or(0)
    }

    /// The root device, and then the other volumes, which may be marked to outlive the instance.
    pub(crate) fn device_names(&self) -> impl Iterator<Item = &String> {
        let root = &self.root_device_name;
        let others = self.volumes().map(|it| &it.device_name).filter(move |name| *name != root);
        std::iter::once(root).chain(others)
    }

    fn volumes(&self) -> impl Iterator<Item = &Device> {
        self.block_device_mapping.item.iter().filter(|it| !it.ebs.volume_size.is_empty())
    }
}

impl Aws {
    pub(crate) async fn read_image(&self) -> Result<Image> {
        let lookup = LOOK_UP.json(&self.config.region, &json!({"Name": PARAMETER}))?;
        let form = match &self.config.ami_id {
            Some(id) => Form::new("ImageId.1", id),
            // Fall back to a search by name, for a key that may not read parameters.
            None => match self.client.json::<String>(&lookup.select("Parameter.Value")).await {
                Ok(id) => Form::new("ImageId.1", id),
                Err(_) => Form::new("Owner.1", PUBLISHER).pattern("name", [NAMES]),
            },
        };
        let images = self.all::<Image>(&IMAGES, form).await?.into_iter();
        let available = images.filter(|image| image.image_state == "available");
        let newest = available.max_by_key(|image| image.creation_date.clone());
        newest.ok_or_else(|| {
            let image = self.config.ami_id.as_deref().unwrap_or("the Deep Learning Base image");
            let region = &self.config.region;
            let problem =
                format!("{image} is not available in {region}; set aws.ami_id to one that is");
            descriptor().invalid_config(problem)
        })
    }
}
