//! Lists the data centres and the public images.

use stado_core::prelude::*;

use crate::descriptor;
use crate::provider::BASE_URL;
use crate::wire::API;

struct SetupGuide(RestClient);

#[derive(Deserialize)]
struct Entry {
    id: String,
    #[serde(default)]
    name: String,
}

pub(crate) fn build(
    settings: &ProviderSettings,
    credentials: SharedCredentials,
) -> Result<Box<dyn Guide>> {
    let client = RestClient::new(descriptor(), BASE_URL, &settings.common, credentials, API)?;
    Ok(Box::new(SetupGuide(client)))
}

impl SetupGuide {
    async fn read(&self, operation: &'static str, what: &str, field: &str) -> Result<Vec<Choice>> {
        let request = self.0.get(operation, &["vms", what]).select(field);
        let entries: Vec<Entry> = self.0.json(&request).await?;
        Ok(entries.into_iter().map(|it| Choice::new(it.id, self.0.quote(&it.name))).collect())
    }
}

#[async_trait]
impl Guide for SetupGuide {
    fn descriptor(&self) -> &'static Descriptor {
        descriptor()
    }

    async fn choices(&self, key: &str) -> Result<Option<Choices>> {
        Ok(Some(match key {
            "data_center" => {
                Choices::all(self.read("list data centres", "data-centers", "dataCenters").await?)
            }
            "image_id" => {
                let mut images = self.read("list images", "public-images", "images").await?;
                images.sort_by_key(|image| !image.value.contains("nvidia"));
                // A project can have images of its own.
                Choices::some(images)
            }
            _ => return Ok(None),
        }))
    }
}
