//! Lists the data centres and the public images.

use stado_core::prelude::*;

use crate::descriptor;
use crate::provider::BASE_URL;
use crate::refusal::API;

struct SetupGuide(RestClient);

#[derive(Deserialize)]
struct List {
    #[serde(rename = "dataCenters", alias = "images")]
    items: Vec<Item>,
}

#[derive(Deserialize)]
struct Item {
    id: String,
    #[serde(default)]
    name: String,
}

pub(crate) fn build(
    settings: &ProviderSettings,
    credentials: SharedCredentials,
) -> Result<Box<dyn Guide>> {
    Ok(Box::new(SetupGuide(RestClient::new(
        descriptor(),
        BASE_URL,
        &settings.common,
        credentials,
        API,
    )?)))
}

impl SetupGuide {
    async fn read(&self, operation: &'static str, what: &str) -> Result<Vec<Choice>> {
        let request = self.0.get(operation, &["vms", what]);
        let items = self.0.json::<List>(&request).await?.items;
        Ok(items.into_iter().map(|it| Choice::new(it.id, self.0.quote(&it.name))).collect())
    }
}

#[async_trait]
impl Guide for SetupGuide {
    fn descriptor(&self) -> &'static Descriptor {
        descriptor()
    }

    async fn choices(&self, key: &str) -> Result<Option<Choices>> {
        Ok(Some(match key {
            "data_center" => Choices::all(self.read("list data centres", "data-centers").await?),
            "image_id" => {
                let mut images = self.read("list images", "public-images").await?;
                images.sort_by_key(|image| !image.value.contains("nvidia"));
                // A project can have images of its own.
                Choices::some(images)
            }
            _ => return Ok(None),
        }))
    }
}
