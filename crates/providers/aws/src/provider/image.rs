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

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ImageDescription {
    image_id: String,
    image_state: String,
    root_device_name: String,
    #[serde(default)]
    creation_date: String,
    #[serde(default)]
    block_device_mapping: Set<Device>,
}

#[derive(Deserialize, Default)]
#[serde(default, rename_all = "camelCase")]
struct Device {
    device_name: String,
    ebs: Ebs,
}

#[derive(Deserialize, Default)]
#[serde(default, rename_all = "camelCase")]
struct Ebs {
    volume_size: String,
}

#[derive(Clone)]
pub(crate) struct Image {
    pub(crate) id: String,
    pub(crate) root_device: String,
    /// EC2 refuses a smaller root volume.
    pub(crate) min_gib: u64,
    /// The image's other volumes, which may be marked to outlive the instance.
    pub(crate) other_devices: Vec<String>,
}

impl Aws {
    pub(crate) async fn image(&self) -> Result<Image> {
        self.image.get(self.read_image()).await
    }

    async fn read_image(&self) -> Result<Image> {
        let lookup = LOOK_UP.json(&self.config.region, &json!({"Name": PARAMETER}))?;
        let form = match &self.config.ami_id {
            Some(id) => Form::new("ImageId.1", id),
            // Fall back to a search by name, for a key that may not read parameters.
            None => match self.client.json::<String>(&lookup.select("Parameter.Value")).await {
                Ok(id) => Form::new("ImageId.1", id),
                Err(_) => Form::new("Owner.1", PUBLISHER).pattern("name", [NAMES]),
            },
        };
        let images = self.all::<ImageDescription>(&IMAGES, form).await?.into_iter();
        let available = images.filter(|image| image.image_state == "available");
        let newest = available.max_by_key(|image| image.creation_date.clone());
        newest.map(Image::from).ok_or_else(|| {
            let image = self.config.ami_id.as_deref().unwrap_or("the Deep Learning Base image");
            let region = &self.config.region;
            let problem =
                format!("{image} is not available in {region}; set aws.ami_id to one that is");
            descriptor().invalid_config(problem)
        })
    }
}

impl From<ImageDescription> for Image {
    fn from(image: ImageDescription) -> Self {
        let devices = image.block_device_mapping.item.into_iter();
        let (root, others): (Vec<_>, Vec<_>) = devices
            .filter(|device| !device.ebs.volume_size.is_empty())
            .partition(|device| device.device_name == image.root_device_name);
        Self {
            id: image.image_id,
            root_device: image.root_device_name,
            min_gib: root.first().and_then(|it| it.ebs.volume_size.parse().ok()).unwrap_or(0),
            other_devices: others.into_iter().map(|device| device.device_name).collect(),
        }
    }
}
